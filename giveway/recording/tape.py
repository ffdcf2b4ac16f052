"""The daemon's side of recording: the last rounds, in memory files that readers are handed.

The tape is a chain of segments, each of which can be read by itself: its first round has every
slot and the policies' states, and later rounds only the slots that changed. Readers poll and read
at their own pace, so none can hold the daemon up. Only root gets these files, so they hold pickles.
"""

import os
import pickle
import time
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from enforcer.plan import Outcome, Plan
from giveway.config.model import Config
from giveway.policy.latency import Episodes, LatencyDecision
from giveway.policy.ruling import Ruling, View
from giveway.policy.workloads import Workload
from giveway.recording.packing import pack
from monitor.tree import Tree
from monitor.window import Window

VERSION = 2
LENGTH_BYTES = 8
MAX_SEGMENTS = 32

_LEAST_BYTES = 2 << 20
_BYTES_PER_CGROUP = 16 << 10
_FOLLOWED_BYTES = 32 << 20  # So that a reader may fall some way behind.
_LEAST_ROUNDS = 8  # In a segment, because starting one is costly.
_LEASE_NS = 10 * 10**9


class FastPathActivity(NamedTuple):
    """The fast path's and the batch floor's part of one window."""

    started_ns: int  # When the fast path process became ready; 0 while there is none.
    late_wait_entries: bytes  # From LateWaitReader.read_entries.
    floor_counts: Mapping[str, int]
    episodes: Episodes  # The latency policy's state before `decisions`.
    decisions: Sequence[LatencyDecision]


class Turn(NamedTuple):
    """What one round saw and decided."""

    window: Window
    state: str
    config: Config
    tree: Tree
    workloads: tuple[Workload, ...]
    inputs: Mapping[str, object]  # By the names in replay_round.SHAPES.
    plans: Mapping[str, Plan]
    rulings: Sequence[Ruling]
    outcomes: Sequence[Outcome]
    fast_path: FastPathActivity


@dataclass
class _Segment:
    from_ns: int
    fd: int
    size_bytes: int = 0
    rounds: int = 0


def _slots(turn: Turn, view: Mapping[str, object]) -> dict[tuple[str, object], object]:
    window, fast_path = turn.window, turn.fast_path
    about = {
        "paths": window.delays.paths,
        "usage_paths": window.usage.paths,
        "siblings": dict(window.siblings),
        "state": turn.state,
        "config": turn.config,
        "tree": turn.tree,
        "workloads": turn.workloads,
        "fast_path_started_ns": fast_path.started_ns,
        "rulings": [replace(ruling, wishes=(), notices=()) for ruling in turn.rulings],
    }
    groups: dict[str, Mapping[Any, object]] = {
        "about": about,
        "inputs": {
            **turn.inputs,
            **view,
            "floor_counts": fast_path.floor_counts,
            "episodes": fast_path.episodes,
        },
        "plans": turn.plans,
        "wishes": {index: ruling.wishes for index, ruling in enumerate(turn.rulings)},
    }
    return {(group, key): v for group, slots in groups.items() for key, v in slots.items()}


def _dumps(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


class Tape:
    def __init__(self) -> None:
        # How the next round is written: as the first of a segment, as changes, or not at all.
        self.mode: Literal["checkpoint", "delta"] | None = None
        self.window_from_ns = 0  # When the window that is still open began.
        self._segments: deque[_Segment] = deque()
        self._slots: dict[tuple[str, object], object] = {}
        self._ruled: tuple[str, ...] | None = None
        self._view: dict[str, object] = {}
        self._states: bytes | None = None
        self._cut_after_ns = self._followed_until_ns = 0
        self._limit_bytes = self._resting_rounds = 0

    @property
    def followed(self) -> bool:
        return time.monotonic_ns() < self._followed_until_ns

    def follow(self, joins: bool) -> None:
        """For a reader that joins, a segment starts with the next window."""
        now_ns = time.monotonic_ns()
        self._followed_until_ns = now_ns + _LEASE_NS
        self._cut_after_ns = now_ns if joins else self._cut_after_ns

    def segments(self) -> dict[int, int]:
        """Their descriptors by when they start, the oldest first."""
        return {segment.from_ns: segment.fd for segment in self._segments}

    def note_states(self, states: Mapping[Any, object]) -> None:
        """The rules' states before they decide. A replay can work out all but the first."""
        if self.mode and self._ruled != tuple(states):
            self._ruled, self._states = tuple(states), _dumps(states)

    def note_view(self, view: View, unfed: Collection[str]) -> None:
        """`unfed` are the rules that need more than this sample has."""
        self._view = {"node": view.node, "sample": view.sample, "evicted": view.evicted}
        self._view["unfed"] = sorted(unfed)

    def add(self, turn: Turn) -> None:
        if self.mode == "checkpoint":
            self._segments.append(_Segment(turn.window.start_ns, os.memfd_create("giveway-tape")))
            self._slots = {}
        if self.mode and self._segments:
            before, self._slots = self._slots, _slots(turn, self._view)
            changed = {
                key: value
                for key, value in self._slots.items()
                if key not in before or (before[key] is not value and before[key] != value)
            }
            events = (turn.outcomes, turn.fast_path.decisions, turn.fast_path.late_wait_entries)
            self._write(_dumps((time.time(), pack(turn.window), changed, self._states, *events)))
        self._view, self._states, self.window_from_ns = {}, None, turn.window.end_ns
        self._plan_next(turn)

    def _plan_next(self, turn: Turn) -> None:
        settings, last = turn.config.flight_recorder, self._segments[-1] if self._segments else None
        fitting_bytes = max(_LEAST_BYTES, _BYTES_PER_CGROUP * len(turn.tree))
        self._limit_bytes = 1024 * (settings.max_kibibytes or 0) or fitting_bytes
        self._resting_rounds -= 1
        if not self.followed and (not settings.enable or self._resting_rounds > 0):
            self.mode, self._slots = None, {}
            self._drop_down_to(-1)
        elif (
            last is None
            or last.from_ns < self._cut_after_ns
            or last.size_bytes > self._limit_bytes // (4 if last.rounds > _LEAST_ROUNDS else 2)
        ):
            self.mode, self._ruled = "checkpoint", None
        else:
            self.mode = "delta"

    def _write(self, record: bytes) -> None:
        data = len(record).to_bytes(LENGTH_BYTES, "little") + record
        limit_bytes = self._limit_bytes + (_FOLLOWED_BYTES if self.followed else 0)
        self._drop_down_to(limit_bytes - len(data))
        with suppress(OSError):  # Out of memory.
            if self._segments and os.write(self._segments[-1].fd, data) == len(data):
                self._segments[-1].size_bytes += len(data)
                self._segments[-1].rounds += 1
                return
        self._drop_down_to(-1)
        self._resting_rounds = _LEAST_ROUNDS

    def _drop_down_to(self, size_bytes: int) -> None:
        segments = self._segments
        while segments and (
            len(segments) > MAX_SEGMENTS or sum(s.size_bytes for s in segments) > size_bytes
        ):
            os.close(segments.popleft().fd)
