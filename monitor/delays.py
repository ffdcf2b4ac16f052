"""What slowed each cgroup over a span of time: waits, sibling threads and memory stalls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.histogram import BUCKETS, Integers, percentile_ns
from monitor.layout import CONSTANTS

ADDED = (
    *("sum_ns", "throttled_ns", "run_ns", "late_count", "batch_count", "batch_ns"),
    *("beside_batch_ns", "beside_other_ns", "forced_idle_ns"),
    *("preemption_count", "migration_count"),
)
PEAKS = ("max_ns", "open_ns")
# Every column, with the shape of one row's part of it.
SHAPES: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*ADDED, *PEAKS), ()),
    "histogram": (BUCKETS,),
    "stall_ns": (CONSTANTS["STALL_KINDS"],),
    "stall_pages": (CONSTANTS["STALL_KINDS"],),
    "stall_histogram": (CONSTANTS["STALL_KINDS"], CONSTANTS["STALL_BUCKETS"]),
}


@dataclass(frozen=True, eq=False)
class Pairs:
    """Row `victim` spent `time_ns` on account of row `culprit`. Once merged, sorted by victim."""

    victim: Integers
    culprit: Integers
    time_ns: Integers

    def __post_init__(self) -> None:
        for column in vars(self).values():
            column.flags.writeable = False


_NO_PAIRS = Pairs(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True, eq=False)
class Delays:
    """Read-only arrays. A cgroup that neither ran nor waited has no row."""

    paths: tuple[str, ...]
    waited_behind: Pairs
    ran_beside: Pairs
    histogram: Integers  # Finished waits, less the time throttled by the cgroup's own quota.
    sum_ns: Integers
    throttled_ns: Integers
    forced_idle_ns: Integers  # The part of sum_ns in which core scheduling kept the CPU idle.
    late_count: Integers  # Waits over a protected cgroup's target...
    batch_count: Integers  # ...during which batch held a CPU that the task may use...
    batch_ns: Integers  # ...and their length.
    preemption_count: Integers  # Preemptions of batch work for this cgroup's waiting threads.
    migration_count: Integers  # Moves of its waiting threads to another CPU.
    max_ns: Integers
    open_ns: Integers  # The longest wait still open at the end, throttled time included.
    run_ns: Integers  # CPU time used...
    beside_batch_ns: Integers  # ...while a sibling thread ran batch work...
    beside_other_ns: Integers  # ...or else other work.
    stall_histogram: Integers  # These three have a column for each of probes.STALL_KINDS.
    stall_ns: Integers
    stall_pages: Integers

    def __post_init__(self) -> None:
        for name in SHAPES:
            getattr(self, name).flags.writeable = False

    @classmethod
    def empty(cls, *paths: str) -> "Delays":
        columns = {name: np.zeros((len(paths), *shape), np.int64) for name, shape in SHAPES.items()}
        return cls(paths, _NO_PAIRS, _NO_PAIRS, **columns)

    def percentile_ns(self, row: int, percent: float) -> int | None:
        return percentile_ns(self.histogram[row], percent, int(self.max_ns[row]))

    def behind(self, row: int) -> dict[str, int]:
        """Whom a row waited behind, and for how many ns, the worst first."""
        return self._culprits(self.waited_behind, row)

    def beside(self, row: int) -> dict[str, int]:
        """Who ran on a sibling thread while a row ran, and for how many ns, the worst first."""
        return self._culprits(self.ran_beside, row)

    def _culprits(self, pairs: Pairs, row: int) -> dict[str, int]:
        start, stop = pairs.victim.searchsorted([row, row + 1])
        chosen = start + np.argsort(-pairs.time_ns[start:stop])
        names = [self.paths[culprit] for culprit in pairs.culprit[chosen].tolist()]
        return dict(zip(names, pairs.time_ns[chosen].tolist(), strict=True))


def _combiner(groups: Integers, count: int) -> Callable[[np.ufunc, list[Integers]], Integers]:
    """Reduces the rows of each group, given that groups 0 to count - 1 all occur."""
    order = groups.argsort(kind="stable")
    starts = groups[order].searchsorted(np.arange(count))
    as_they_are = np.array_equal(groups, np.arange(count))

    def combine(how: np.ufunc, parts: list[Integers]) -> Integers:
        values: Integers = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return values if as_they_are else how.reduceat(values[order], starts)

    return combine


def _merge_pairs(parts: list[Pairs], new_rows: list[Integers]) -> Pairs:
    if not any(len(part.victim) for part in parts):
        return _NO_PAIRS
    keys = [new[p.victim] << 32 | new[p.culprit] for p, new in zip(parts, new_rows, strict=True)]
    merged, groups = np.unique(np.concatenate(keys), return_inverse=True)
    time_ns = _combiner(groups, len(merged))(np.add, [part.time_ns for part in parts])
    return Pairs(merged >> 32, merged & 0xFFFFFFFF, time_ns)


def merge(parts: Sequence[Delays], rename: Callable[[str], str] = str) -> Delays:
    """Add up spans of time, and rows that `rename` gives one name, such as a whole subtree."""
    rows: dict[str, int] = {}
    new_rows = [
        np.array([rows.setdefault(rename(path), len(rows)) for path in part.paths], np.int64)
        for part in parts
    ]
    combine = _combiner(np.concatenate(new_rows), len(rows))
    return Delays(
        tuple(rows),
        _merge_pairs([part.waited_behind for part in parts], new_rows),
        _merge_pairs([part.ran_beside for part in parts], new_rows),
        **{
            name: combine(
                np.maximum if name in PEAKS else np.add, [getattr(p, name) for p in parts]
            )
            for name in SHAPES
        },
    )
