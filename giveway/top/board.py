"""One window's rows. Only those on show are described, so many cgroups cost little."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from giveway.actions import ACTION_NAMES
from giveway.discovery.kubelet import pod_uid
from giveway.figures import describe
from giveway.frames import Frame
from giveway.policy.workloads import Workload
from giveway.recording.decisions import Decision
from giveway.text import printable
from giveway.top.limits import Limits
from monitor import paths
from monitor.delays import Delays, merge

_RANKS = {"protect": 0, "other": 1, "batch": 2}  # Batch work is meant to wait.
_KNOBS_FIRST = {"quota": 0, "cpuset": 1, "memory.high": 2, "priority": 3}


@dataclass(frozen=True, eq=False)
class Board:
    frame: Frame
    limits: Limits
    host: str

    @cached_property
    def _workloads(self) -> dict[str, Workload]:
        return {workload.path: workload for workload in self.frame.workloads}

    @cached_property
    def delays(self) -> Delays:
        """A workload has a row even while it sleeps."""
        named = Delays.empty(*(w.path for w in self.frame.workloads if not w.implied))
        return merge([named, self.frame.window.delays], self._top)

    @cached_property
    def _limits(self) -> dict[str, list[Decision]]:
        """A container's limit counts as its pod's."""
        by_top = defaultdict(list)
        for one in self.limits.in_force.values():
            by_top[self._top(one.path)].append(one)
        return by_top

    @cached_property
    def _action_counts(self) -> dict[tuple[str, str], int]:
        """This window's counts, by workload path and decision reason."""
        return {
            (one.path, one.reason): int(one.figures["count"])
            for one in self.frame.decisions
            if one.policy == "reflex" and one.reason in ACTION_NAMES
        }

    def _top(self, path: str) -> str:
        return paths.nearest(path, self._workloads) or path

    def name(self, path: str) -> str:
        return self._workloads[path].name if path in self._workloads else path

    def _class(self, path: str) -> str:
        return self._workloads[path].class_ if path in self._workloads else "other"

    def _target_ns(self, path: str) -> int | None:
        return self._workloads[path].target_ns if self._class(path) == "protect" else None

    def time(self, at_ns: int) -> datetime:
        time_s = self.frame.time_s + (at_ns - self.frame.window.end_ns) / 1e9
        return datetime.fromtimestamp(time_s, timezone.utc)

    def order(self, sort: str, wanted: str) -> list[int]:
        """The rows whose name, path or class holds `wanted`."""
        delays, wanted = self.delays, wanted.casefold()
        rows = [
            row
            for row, path in enumerate(delays.paths)
            if not wanted
            or wanted in printable(f"{self.name(path)} {path} {self._class(path)}").casefold()
        ]
        rows.sort(key=lambda row: self.name(delays.paths[row]))
        if sort == "worst":
            rows.sort(key=self._badness)
        elif sort == "p99":
            rows.sort(key=self._tail_ns, reverse=True)
        elif sort != "name":
            values = {
                "cpu": delays.run_ns,
                "throttled": delays.throttled_ns,
                "smt": (delays.beside_batch_ns + delays.beside_other_ns) / delays.run_ns.clip(1),
                "stalled": delays.stall_ns.sum(axis=1),
            }[sort].tolist()
            rows.sort(key=values.__getitem__, reverse=True)
        return rows

    def _tail_ns(self, row: int) -> int:
        """A starved cgroup has finished no wait."""
        return self.delays.percentile_ns(row, 99) or int(self.delays.open_ns[row])

    def _badness(self, row: int) -> tuple[int, float]:
        path = self.delays.paths[row]
        return _RANKS[self._class(path)], -self._tail_ns(row) / (self._target_ns(path) or 1)

    def describe(self, row: int) -> dict[str, Any]:
        """What `trace` gives, and what the daemon knows."""
        path, signals = self.delays.paths[row], self.frame.window.signals
        target_ns = self._target_ns(path)
        figures = describe(self.delays, row, signals | {"lateness"} if target_ns else signals)
        culprit = next(iter(figures["runqueue"]["behind_ns"]), None)
        limits = [
            one
            for top in (path, *paths.ancestors(path))
            for one in self._limits.get(top, ())
            if top in (path, one.path)  # One elsewhere in a workload above does not bind this.
        ]
        limits.sort(key=lambda one: (_KNOBS_FIRST.get(one.knob or "", 9), one.value or 0))
        return {
            "name": self.name(path),
            "class": self._class(path),
            "target_ns": target_ns,
            "over_target": target_ns and self._tail_ns(row) > target_ns,
            "culprit": culprit and self.name(culprit),
            "cpu_cores": round(figures["cpu_ns"] / self.frame.window.length_ns, 3),
            **figures,
            **{
                name: self._action_counts.get((path, reason))
                for reason, name in ACTION_NAMES.items()
            },
            "limits": [
                one._asdict() | {"trouble": self.limits.troubles.get((one.path, one.knob))}
                for one in limits
            ],
        }

    def decisions(self, path: str) -> list[Decision]:
        """Those on a row or for its sake, the latest first."""
        own = {path, *paths.ancestors(path), pod_uid(path)}
        return [
            one
            for one in reversed(self.limits.recent)
            if one.path in own
            or one.figures.get("victim") == path
            or (one.path.startswith("/") and self._top(one.path) == path)
        ]

    def document(self, sort: str, wanted: str) -> dict[str, Any]:
        window = self.frame.window
        return {
            "time": self.time(window.end_ns).isoformat(timespec="milliseconds"),
            "host": self.host,
            "state": self.frame.state,
            "window_ns": window.length_ns,
            "losses": dict(window.losses),
            "cgroups": [self.describe(row) for row in self.order(sort, wanted)],
        }
