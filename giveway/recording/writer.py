"""Writes a recording, a part at a time."""

import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from giveway.frames import Frame
from giveway.recording import codec, measures
from giveway.recording.schema import FORMAT, LATE_WAIT_EVENT, MANIFEST, SCHEMAS, escape, part_name
from monitor.errors import BadInputError

# A part lasts a tenth of the recording so far, so a crash loses little and a day has few files.
_MOST_PART_WINDOWS = 30
_PART_BYTES = 32 << 20
_RING_ENTRY = np.dtype([("header", np.uint64), ("event", LATE_WAIT_EVENT)])


def refuse_taken(path: str) -> None:
    if os.path.lexists(path) and not (os.path.isdir(path) and not os.listdir(path)):
        raise BadInputError(
            f"{path} exists, and a recording never replaces anything.",
            "name a folder that is empty or does not exist yet.",
        )


class Writer:
    """`about` joins the manifest. Nothing but the folder is made before the first part."""

    def __init__(self, path: str, about: Mapping[str, Any], least_part_windows: int = 2) -> None:
        refuse_taken(path)
        with suppress(FileExistsError):
            os.mkdir(path)
        os.mkdir(os.path.join(path, "windows"))  # Of two that race for a folder, one fails here.
        self.path, self._about, self._least = path, about, least_part_windows
        self._batches: dict[str, list[pa.RecordBatch]] = {name: [] for name in SCHEMAS}
        self._snapshots: dict[str, tuple[object, int]] = {}
        self._window = self._bytes = 0
        self.saved = 0  # Windows in complete parts.

    def add(
        self,
        frame: Frame,
        inputs: Mapping[str, object] | None = None,
        late_wait_entries: bytes = b"",
        has_fast_path: bool = False,
    ) -> None:
        """`inputs` are those of the policies' that have changed."""
        window = frame.window
        self._add_columns("delays", measures.delay_columns(window))
        self._add_columns("culprits", measures.culprit_columns(window.delays))
        self._add_columns("usage", measures.usage_columns(window.usage))
        self._add_columns("events", measures.event_columns(frame.events, frame.cgroups))
        self._add_rows("decisions", ((*d[:-1], codec.dumps(d.figures)) for d in frame.decisions))
        self._add_rows(
            "outcomes", ((o.path, o.knob, o.result, o.detail, o.written_ns) for o in frame.outcomes)
        )
        self._add_rows("inputs", ((n, codec.dumps(value)) for n, value in (inputs or {}).items()))
        self._add_late_waits(late_wait_entries)
        if has_fast_path or frame.reflex_from_ns:
            self._add_stretch(frame)
        row = (
            *(window.start_ns, window.end_ns, round(frame.time_s * 1e6), frame.state),
            *(frame.skipped, frame.events_from_ns, sorted(window.signals)),
            *(codec.dumps(dict(window.losses)), window.protected_ns),
            *self._add_snapshots(frame),
        )
        self._add_rows("windows", [row])
        self._window += 1
        due = self._window - self.saved >= max(
            min(self.saved // 10, _MOST_PART_WINDOWS), self._least
        )
        if due or self._bytes >= _PART_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._window == self.saved:
            return
        if not self.saved:
            about = {"format": FORMAT, "giveway": version("giveway"), "host": platform.node()}
            with self._create(MANIFEST) as file:
                file.write(
                    json.dumps({**about, "kernel": platform.release(), **self._about}).encode()
                )
        for name, batches in self._batches.items():
            if batches or not self.saved:  # So that every table can be opened.
                os.makedirs(os.path.join(self.path, name), exist_ok=True)
                with self._create(f"{name}/{part_name(self.saved)}") as file:
                    table = pa.Table.from_batches(batches, SCHEMAS[name])
                    pq.write_table(table, file, compression="zstd", store_schema=False)
                batches.clear()
        self.saved, self._bytes = self._window, 0

    @contextmanager
    def _create(self, name: str) -> Iterator[IO[bytes]]:
        """A file appears whole or not at all, and is made where no tool looks for tables."""
        partial = os.path.join(self.path, ".partial")
        try:
            with open(partial, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.rename(partial, os.path.join(self.path, name))
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def _add_snapshots(self, frame: Frame) -> Iterator[int]:
        workloads = (
            (w.name, w.class_, w.path, w.cgroup.inode, w.target_ns, w.implied)
            for w in frame.workloads
        )
        snapshots: dict[str, tuple[object, Iterable[Sequence[Any]]]] = {
            "cgroups": (frame.cgroups, frame.cgroups.items()),
            "workloads": (frame.workloads, workloads),
            "topology": (frame.window.siblings, frame.window.siblings.items()),
            "settings": (frame.settings, ([codec.dumps(s)] for s in [frame.settings])),
        }
        for name, (value, rows) in snapshots.items():
            if name not in self._snapshots or self._snapshots[name][0] != value:
                self._snapshots[name] = (value, self._window)
                self._add_rows(name, rows)
            yield self._snapshots[name][1]

    def _add_late_waits(self, entries: bytes) -> None:
        events = np.frombuffer(entries, _RING_ENTRY)["event"]
        names = LATE_WAIT_EVENT.names or ()
        self._add_columns("alarms", {name: events[name].astype(np.int64) for name in names})

    def _add_stretch(self, frame: Frame) -> None:
        """Add the row which says that the fast path ran in `frame`, and whether it restarted."""
        delays = frame.by_workload()
        wait_counts = dict(zip(delays.paths, delays.histogram.sum(axis=1).tolist(), strict=True))
        rates = {
            workload.cgroup.id: wait_counts[workload.path] * 1e9 / frame.window.length_ns
            for workload in frame.workloads
            if workload.class_ == "protect" and wait_counts.get(workload.path)
        }
        from_ns = frame.reflex_from_ns or frame.window.start_ns
        follows = frame.reflex_from_ns is None
        self._add_rows("stretches", [(from_ns, follows, 0, codec.dumps(rates), None, None)])

    def _add_rows(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        escaped = [[escape(cell) if type(cell) is str else cell for cell in row] for row in rows]
        if escaped:
            names = SCHEMAS[table].names[1:]
            self._add_columns(table, dict(zip(names, zip(*escaped, strict=True), strict=True)))

    def _add_columns(self, table: str, columns: measures.Columns) -> None:
        if count := len(next(iter(columns.values()))):
            columns["window"] = np.full(count, self._window)
            batch = pa.RecordBatch.from_pydict(columns, SCHEMAS[table])
            self._batches[table].append(batch)
            self._bytes += batch.nbytes
