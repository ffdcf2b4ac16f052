"""What live probes, a running daemon and a recording all yield."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from enforcer.plan import Outcome
from giveway.policy.workloads import Workload
from giveway.recording.decisions import Decision
from monitor import paths
from monitor.delays import Delays, merge
from monitor.events import NO_EVENTS, Events, Kind
from monitor.window import Window

S = TypeVar("S", bound="Source")


def merge_by_workload(delays: Delays, workloads: Iterable[Workload]) -> Delays:
    tops = {workload.path for workload in workloads}
    return merge([delays], lambda path: paths.nearest(path, tops) or path)


@dataclass(frozen=True, eq=False)
class Frame:
    """One window, and all else that is known of it. Times in ns are CLOCK_MONOTONIC."""

    window: Window
    time_s: float  # Unix time at the window's end.
    cgroups: Mapping[int, str]  # Paths by the ids that events have.
    workloads: tuple[Workload, ...]
    settings: Mapping[str, Any]  # As in the YAML file.
    state: Literal["watching", "enforcing", "dry-run", "paused"] = "watching"
    events: Events = field(default_factory=lambda: NO_EVENTS)
    events_from_ns: int | None = None  # Shorter events are left out. None: all are.
    decisions: tuple[Decision, ...] = ()
    outcomes: tuple[Outcome, ...] = ()
    skipped: int = 0  # Windows that were lost just before this one.
    reflex_from_ns: int | None = None  # When the fast path started, if that is new in this frame.

    def select(self, kind: Kind, path: str = "/") -> Events:
        """The events of one kind in a cgroup's subtree."""
        chosen = self.events["kind"] == kind
        if path != "/":
            ids = [id_ for id_, known in self.cgroups.items() if paths.is_within(known, path)]
            chosen &= np.isin(self.events["cgroup_id"], ids)
        return self.events.compress(chosen)

    def by_workload(self) -> Delays:
        """Each workload's subtree as one row. Other cgroups keep their own."""
        return merge_by_workload(self.window.delays, self.workloads)


class Source:
    """Yields frames. Use it in a `with`."""

    def __iter__(self) -> Iterator[Frame]:
        raise NotImplementedError

    def frames(self, duration_s: float) -> Iterator[Frame]:
        """As many frames as it takes to cover that long."""
        end_ns = None
        for frame in self:
            end_ns = end_ns or frame.window.start_ns + duration_s * 1e9
            yield frame
            if frame.window.end_ns >= end_ns:
                return

    def close(self) -> None:
        pass

    def __enter__(self: S) -> S:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
