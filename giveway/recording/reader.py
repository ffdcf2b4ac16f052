"""Reads a recording, holding one part of it at a time."""

import bisect
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from enforcer.plan import Outcome
from giveway.frames import Frame, Source
from giveway.policy.workloads import Workload
from giveway.recording import measures
from giveway.recording.decisions import Decision
from giveway.recording.schema import (
    FORMAT,
    FORMAT_1_DELAY_DEFAULTS,
    MANIFEST,
    SCHEMAS,
    part_name,
    unescape,
)
from monitor.delays import Delays
from monitor.errors import BadInputError
from monitor.events import Events
from monitor.histogram import Integers
from monitor.paths import Cgroup
from monitor.window import Window

Row = tuple[Any, ...]

_SIGNS_OF_DAMAGE = (
    pa.ArrowException,
    msgspec.DecodeError,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    RecursionError,  # From deeply nested JSON.
)
_FROM_SNAPSHOT: dict[str, Callable[[list[Row]], Any]] = {
    "cgroups": lambda rows: MappingProxyType(dict(rows)),
    "topology": lambda rows: MappingProxyType(dict(rows)),
    "settings": lambda rows: json.loads(rows[0][0]),
    "workloads": lambda rows: tuple(
        Workload(name, class_, Cgroup(path, inode), *rest)
        for name, class_, path, inode, *rest in rows
    ),
}


def _read_manifest(path: str) -> dict[str, Any]:
    try:
        with open(os.path.join(path, MANIFEST), "rb") as file:
            about: dict[str, Any] = json.loads(file.read(1 << 16))
        newer = about["format"] > FORMAT
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError, RecursionError):
        lack = f"it has no valid {MANIFEST}" if os.path.exists(path) else "it does not exist"
        raise BadInputError(
            f"{path} is not a recording: {lack}.", "name a folder that `giveway record` made."
        ) from None
    if newer:
        raise BadInputError(
            f"{path} is in format {about['format']}, and this giveway reads up to {FORMAT}.",
            f"upgrade to giveway {about.get('giveway')}, which made it.",
        )
    return about


class Recording(Source):
    """The complete parts of a recording, as a sequence of frames. Needs no root."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.about = _read_manifest(self.path)
        self._parts: dict[str, tuple[int, pa.Table, Integers]] = {}
        self._snapshots: dict[str, tuple[int, Any]] = {}
        with self.checked():
            self._files = {name: set(os.listdir(f"{self.path}/{name}")) for name in SCHEMAS}
        found = (re.fullmatch(r"(\d{9})\.parquet", name) for name in self._files["windows"])
        self._firsts = sorted(int(match[1]) for match in found if match)
        if not self._firsts:
            raise BadInputError(f"{self.path} has no complete part.", "record again.")
        self._length = self._firsts[-1] + len(self._read("windows", self._firsts[-1]))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Frame:
        number = range(len(self))[index]
        with self.checked():
            head = self.head(number)
            window = Window(
                head["start_ns"],
                head["end_ns"],
                self.read_delays(number),
                measures.read_usage(self._slice("usage", number)),
                self.snapshot("topology", head),
                tuple(head["protected_ns"]),
                frozenset(head["signals"]),
                MappingProxyType(json.loads(head["losses"])),
            )
            return Frame(
                window,
                head["time"] / 1e6,
                self.snapshot("cgroups", head),
                self.snapshot("workloads", head),
                self.snapshot("settings", head),
                head["state"],
                measures.read_events(self._slice("events", number)),
                head["events_from_ns"],
                self.decisions(number),
                self.outcomes(number),
                head["skipped"],
                self.reflex_from_ns(number),
            )

    def parts(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """A table, or some of its columns, a part at a time. Its text is still escaped."""
        if table not in SCHEMAS:
            raise BadInputError(
                f"there is no table {table!r}.", f"use one of {', '.join(SCHEMAS)}."
            )
        return (self._read(table, first, columns) for first in self._firsts)

    def table(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        return pa.concat_tables(self.parts(table, columns))

    def events(self) -> Events:
        """All of them at once."""
        return measures.read_events(self.table("events", SCHEMAS["events"].names[1:-1]))

    def read_delays(self, window: int) -> Delays:
        return measures.read_delays(self._slice("delays", window), self._slice("culprits", window))

    def decisions(self, window: int) -> tuple[Decision, ...]:
        rows = self.rows("decisions", window)
        return tuple(Decision._make((*row[:-1], json.loads(row[-1]))) for row in rows)

    def outcomes(self, window: int) -> tuple[Outcome, ...]:
        return tuple(Outcome(*row) for row in self.rows("outcomes", window))

    def reflex_from_ns(self, window: int) -> int | None:
        stretches = self._slice("stretches", window)
        pairs = zip(stretches["from_ns"].to_pylist(), stretches["follows"].to_pylist(), strict=True)
        return max((from_ns for from_ns, follows in pairs if not follows), default=None)

    def head(self, window: int) -> dict[str, Any]:
        """A window's row of `windows`."""
        [row] = self.rows("windows", window)
        return dict(zip(SCHEMAS["windows"].names[1:], row, strict=True))

    def snapshot(self, table: str, head: dict[str, Any]) -> Any:
        """The same object for as long as it holds."""
        since = head[f"{table}_from"]
        if table not in self._snapshots or self._snapshots[table][0] != since:
            self._snapshots[table] = (since, _FROM_SNAPSHOT[table](self.rows(table, since)))
        return self._snapshots[table][1]

    def rows(self, table: str, window: int) -> list[Row]:
        """One window's rows, without the `window` column."""
        rows, columns = self._slice(table, window), []
        for column in rows.columns[1:] if len(rows) else ():
            if pa.types.is_string(column.type):
                columns.append([cell and unescape(cell) for cell in column.to_pylist()])
            else:
                timed = pa.types.is_timestamp(column.type)
                columns.append((column.cast(pa.int64()) if timed else column).to_pylist())
        return list(zip(*columns, strict=True))

    @contextmanager
    def checked(self, where: str = "") -> Iterator[None]:
        """Turns what damaged or foreign contents lead to into an error."""
        try:
            yield
        except PermissionError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            raise BadInputError(
                f"{self.path}{where} is damaged: {error}.",
                "copy the folder again; or remove that part and all later ones from windows/.",
            ) from None

    def _slice(self, table: str, window: int) -> pa.Table:
        first = self._firsts[bisect.bisect_right(self._firsts, window) - 1]
        if table not in self._parts or self._parts[table][0] != first:
            part = self._read(table, first)
            self._parts[table] = (first, part, measures.integers(part["window"]))
        _, part, windows = self._parts[table]
        start, stop = windows.searchsorted([window, window + 1])
        return part.slice(start, stop - start)

    def _read(self, table: str, first: int, columns: Sequence[str] | None = None) -> pa.Table:
        schema = pa.schema([SCHEMAS[table].field(name) for name in columns or SCHEMAS[table].names])
        if part_name(first) not in self._files[table]:
            return schema.empty_table()
        name = f"/{table}/{part_name(first)}"
        with self.checked(name), open(self.path + name, "rb") as file:
            parquet = pq.ParquetFile(pa.BufferReader(file.read()))
            if table == "delays" and self.about["format"] == 1:
                part = parquet.read(use_threads=False)
                for column, value in FORMAT_1_DELAY_DEFAULTS.items():
                    part = part.append_column(column, pa.array([value] * len(part), pa.int64()))
                return part.select(schema.names).cast(schema)
            return parquet.read(schema.names, False).cast(schema)
