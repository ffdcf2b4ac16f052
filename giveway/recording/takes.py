"""Turns the tape's segments back into frames, with what a replay needs beside each."""

import os
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from giveway.frames import Frame
from giveway.recording import codec
from giveway.recording.decisions import Changes, convert_latency_decisions
from giveway.recording.packing import unpack
from giveway.recording.tape import LENGTH_BYTES
from monitor.paths import id_of


class Take(NamedTuple):
    frame: Frame
    inputs: Mapping[str, object]  # Those that have changed.
    late_wait_entries: bytes
    has_fast_path: bool  # Whether its process was running at the window's end.


def records(fd: int, offset: int) -> Iterator[tuple[bytes, int]]:
    """A segment's complete rounds from this offset on, each with the offset after it."""
    while len(head := os.pread(fd, LENGTH_BYTES, offset)) == LENGTH_BYTES:
        length = int.from_bytes(head, "little")
        if len(data := os.pread(fd, length, offset + LENGTH_BYTES)) < length:
            return
        offset += LENGTH_BYTES + length
        yield data, offset


class Unpacker:
    """Takes rounds in order. After a gap, the next must be the first of a segment."""

    def __init__(self) -> None:
        self._slots: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
        self._changes = Changes()
        self._end_ns: int | None = None
        self._ruled: tuple[str, ...] | None = None
        self._fast_path_started_ns = 0
        self._ids: dict[int, str] = {}
        self._settings: dict[str, Any] = {}

    def take(self, record: bytes) -> Take:
        time_s, packed, changed, states, outcomes, latency_decisions, entries = pickle.loads(record)
        inputs = {}
        for (group, key), value in changed.items():
            slots = self._slots[group]
            if key not in slots or slots[key] != value:
                slots[key] = value
                inputs.update({key: value} if group == "inputs" else {})
        about, cgroups = self._slots["about"], self._ids
        window = unpack(packed, about["paths"], about["usage_paths"], about["siblings"])
        gap_ns = window.start_ns - (self._end_ns or window.start_ns)
        self._end_ns, self._ruled = window.end_ns, None if gap_ns else self._ruled
        if states and self._ruled != tuple(states := pickle.loads(states)):
            self._ruled, inputs["states"] = tuple(states), codec.tagged(states)
        if ("about", "tree") in changed:
            self._ids = {id_of(inode): path for path, inode in about["tree"].items()}
            cgroups = cgroups | self._ids  # One that has just gone may still have events.
        if ("about", "config") in changed:
            self._settings = msgspec.to_builtins(about["config"])

        started_ns = about["fast_path_started_ns"]
        has_restarted = started_ns not in (0, self._fast_path_started_ns)
        self._fast_path_started_ns = started_ns
        decisions = convert_latency_decisions(window.end_ns, latency_decisions)
        decisions += self._changes.of_plans(window.end_ns, self._slots["plans"])
        if "sample" in inputs:
            wishes = self._slots["wishes"]
            rulings = [replace(r, wishes=wishes[index]) for index, r in enumerate(about["rulings"])]
            paused = about["state"] == "paused"
            decisions += self._changes.of_rulings(window.end_ns, () if paused else rulings)
        frame = Frame(
            window,
            time_s,
            cgroups,
            about["workloads"],
            self._settings,
            about["state"],
            decisions=tuple(decisions),
            outcomes=tuple(outcomes),
            skipped=max(round(gap_ns / 1e9), 1) if gap_ns else 0,
            reflex_from_ns=started_ns if has_restarted else None,
        )
        return Take(frame, inputs, entries, bool(started_ns))
