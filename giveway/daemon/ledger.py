"""Windows folded into workloads, and their running totals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from giveway.policy.workloads import Workload
from monitor import paths
from monitor.delays import ADDED, Delays, merge
from monitor.histogram import STALL_BOUNDS_NS, counts_below
from monitor.probes import STALL_KINDS
from monitor.usage import FIGURES
from monitor.window import Window

# Powers of two lie on the probe's bucket edges, so these counts are exact. 2^19 ns is 0.52 ms.
BOUNDS_NS = 2 ** np.array([13, 15, 17, 18, 19, 20, 21, 22, 23, 25, 27, 30])
STALL_BUCKETS = [5, 9, 12, 15, 19]  # Those that end at 66 us, 1 ms, 8 ms, 67 ms and 1.1 s.
CULPRITS = ("protect", "batch", "other", "self")
COLUMNS = (
    *(f"below_{bound}" for bound in BOUNDS_NS),
    *("count", *ADDED, "open_ns"),
    *(f"stalls_below_{bound}" for bound in STALL_BOUNDS_NS[STALL_BUCKETS]),
    *("stall_count", "stall_pages", *(f"stall_{kind}_ns" for kind in STALL_KINDS)),
    *(f"behind_{culprit}_ns" for culprit in CULPRITS),
    *FIGURES,
)
NEEDED_SIGNALS = {
    "throttled_ns": "throttling",
    "forced_idle_ns": "forced_idle",
    "beside_batch_ns": "smt",
    "beside_other_ns": "smt",
    **{f"stall_{kind}_ns": kind for kind in STALL_KINDS},
}
_GAUGES = [COLUMNS.index("open_ns"), COLUMNS.index("memory_bytes")]


@dataclass(frozen=True, eq=False)
class Page:
    """One round's figures: a row of COLUMNS per workload. NaN is an absent figure."""

    workloads: Sequence[Workload]
    length_ns: int
    delays: Delays  # Cgroups outside every workload keep their own rows here.
    latest: NDArray[np.float64]
    totals: NDArray[np.float64]


class Ledger:
    def __init__(self) -> None:
        self._workloads: Sequence[Workload] = ()
        self._rows: dict[str, int] = {}
        self._classes = np.zeros(0, np.int64)
        self._totals = np.zeros((0, len(COLUMNS)))

    def _follow(self, workloads: Sequence[Workload]) -> None:
        """Carry totals over by path, so that a restarted unit's series go on."""
        before = np.vstack([self._totals, np.zeros(len(COLUMNS))])
        self._totals = before[[self._rows.get(w.path, -1) for w in workloads]]
        self._workloads = workloads
        self._rows = {w.path: row for row, w in enumerate(workloads)}
        classes = [*(w.class_ for w in workloads), "other"]
        self._classes = np.array([CULPRITS.index(class_) for class_ in classes])

    def enter(self, window: Window, workloads: Sequence[Workload]) -> Page:
        if workloads is not self._workloads or not len(self._classes):
            self._follow(workloads)
        delays = window.delays
        owners = {path: paths.nearest(path, self._rows) or path for path in delays.paths}
        if tuple(owners.values()) != delays.paths:
            delays = merge([delays], owners.__getitem__)
        # Everything outside the workloads lands in one extra row, which is dropped.
        rows = np.array([self._rows.get(path, -1) for path in delays.paths], np.int64)
        measured = np.column_stack(
            [
                counts_below(delays.histogram, BOUNDS_NS),
                delays.histogram.sum(axis=1),
                *(getattr(delays, name) for name in (*ADDED, "open_ns")),
                delays.stall_histogram.sum(axis=1).cumsum(axis=1)[:, [*STALL_BUCKETS, -1]],
                delays.stall_pages.sum(axis=1),
                delays.stall_ns,
            ]
        )
        latest = np.zeros((len(workloads) + 1, len(COLUMNS)))
        latest[rows, : measured.shape[1]] = measured
        pairs = delays.waited_behind
        victims, culprits = rows[pairs.victim], rows[pairs.culprit]
        kinds = np.where(victims == culprits, CULPRITS.index("self"), self._classes[culprits])
        np.add.at(latest, (victims, measured.shape[1] + kinds), pairs.time_ns)
        latest = latest[:-1]
        latest[:, -len(FIGURES) :] = window.usage.values
        for column, signal in NEEDED_SIGNALS.items():
            if signal not in window.signals:
                latest[:, COLUMNS.index(column)] = np.nan

        self._totals = self._totals + np.nan_to_num(latest)
        totals = np.where(np.isnan(latest), np.nan, self._totals)
        totals[:, _GAUGES] = latest[:, _GAUGES]
        return Page(workloads, window.length_ns, delays, latest, totals)
