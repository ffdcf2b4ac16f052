"""A board as lines of text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from giveway.cli.trace_text import render, shared
from giveway.text import duration, figure, printable, table, width_of
from giveway.top.board import Board
from monitor import paths

_COLUMNS = ("NAME", "BEHIND", "P50", "P99", "TARGET", "THROT", "SMT", "STALL", "LIMIT")
_WIDE_COLUMNS = (*_COLUMNS[:2], "CORES", "WAITS", *_COLUMNS[2:4], "MAX", *_COLUMNS[4:])
_ALL_COLUMNS = (*_WIDE_COLUMNS[:4], "PREEMPT", "MIGRATE", "FLOOR", *_WIDE_COLUMNS[4:])
_WIDE_FROM = 110
_ALL_COLUMNS_FROM = 135
_LIMIT_WIDTH = 8
_DECISIONS_SHOWN = 50


def fit(text: str, width: int, keep_end: bool = False) -> str:
    """Exactly `width` cells of a terminal. `~` marks a cut."""
    text = printable(text)
    taken = width_of(text)
    if taken <= width or width < 1:
        return text + " " * (width - taken) if width > 0 else ""
    kept, room = "", width - 1
    for character in reversed(text) if keep_end else text:
        if width_of(character) > room:
            break
        kept, room = kept + character, room - width_of(character)
    return (f"~{kept[::-1]}" if keep_end else f"{kept}~") + " " * room


def _name(name: str, width: int) -> str:
    """A long path gives way to its last part, such as a unit, and a container's id is short."""
    if name.startswith("/") and width_of(name) > width:
        name = re.sub("([0-9a-f]{12})[0-9a-f]{52}", r"\1", paths.name(name))
    return fit(name, width, keep_end=True)


def _short(ns: int | None) -> str:
    return duration(ns).replace(" ", "") if ns != 0 else "0"


def _limit(limits: Sequence[Mapping[str, Any]]) -> str:
    if not limits:
        return "-"
    first = limits[0]
    text = first["text"] if first["knob"] in ("quota", "cpuset", "priority") else first["knob"]
    return f"{'?' if first['trouble'] else ''}{text}{'+' if len(limits) > 1 else ''}"


def _cells(row: Mapping[str, Any]) -> dict[str, str]:
    runqueue, smt, reclaim = row["runqueue"], row["smt"], row["reclaim"]
    starved = runqueue["p99_ns"] is None and runqueue["open_ns"]
    p99 = f">{_short(runqueue['open_ns'])}" if starved else _short(runqueue["p99_ns"])
    return {
        "NAME": row["name"],
        "BEHIND": row["culprit"] or "-",
        "CORES": f"{row['cpu_cores']:.2f}",
        "WAITS": str(runqueue["count"]),
        "PREEMPT": str(row["preemptions"] or "-"),
        "MIGRATE": str(row["migrations"] or "-"),
        "FLOOR": str(row["floor_suspensions"] or "-"),
        "P50": _short(runqueue["p50_ns"]),
        "P99": f"!{p99}" if row["over_target"] else p99,
        "MAX": _short(runqueue["max_ns"] if runqueue["count"] else None),
        "TARGET": "batch" if row["class"] == "batch" else _short(row["target_ns"]),
        "THROT": _short(runqueue["throttled_ns"]),
        "SMT": shared(smt) or "-",
        "STALL": _short(reclaim and reclaim["sum_ns"]),
        "LIMIT": _limit(row["limits"]),
    }


def heading(board: Board) -> str:
    window = board.frame.window
    time = f"{board.time(window.end_ns).astimezone():%Y-%m-%d %H:%M:%S}"
    lost = {"windows": board.frame.skipped, **window.losses}
    losses = "".join(f"  lost: {cause} {count}" for cause, count in lost.items() if count)
    return f"{time}  {window.length_ns / 1e9:.2f} s  {board.frame.state}  {board.host}{losses}"


def snapshot(board: Board, sort: str, wanted: str) -> str:
    """Every row, with whole names."""
    cells = (_cells(board.describe(row)) for row in board.order(sort, wanted))
    rows = [[own[column] for column in _ALL_COLUMNS] for own in cells]
    return f"{printable(heading(board))}\n{table(_ALL_COLUMNS, rows, left=2)}"


def _select_columns(width: int) -> Sequence[str]:
    if width >= _ALL_COLUMNS_FROM:
        return _ALL_COLUMNS
    return _WIDE_COLUMNS if width >= _WIDE_FROM else _COLUMNS


def fitted(rows: Sequence[Mapping[str, Any]], width: int) -> list[str]:
    """The header and the rows. Names get what the figures leave, and keep their ends."""
    columns = _select_columns(width)
    cells = [{column: column for column in columns}, *map(_cells, rows)]
    least = {"SMT": 4, "P99": 7}  # So that columns rarely move.
    widths = {c: max(least.get(c, 6), *(len(own[c]) for own in cells)) for c in columns[2:-1]}
    limit_width = _LIMIT_WIDTH * (2 if width >= _WIDE_FROM else 1)
    room = max(width - sum(widths.values()) - limit_width - len(columns) + 1, 12)
    return [
        " ".join(
            [
                _name(own["NAME"], room - room * 2 // 5),
                _name(own["BEHIND"], room * 2 // 5),
                *(own[column].rjust(size) for column, size in widths.items()),
                fit(own["LIMIT"], limit_width),
            ]
        )
        for own in cells
    ]


def _decision(one: Mapping[str, Any], path: str) -> str:
    where = "" if one["path"] == path else f" on {one['path']}"
    if one["knob"] is None:
        return f"{one['policy']}, {one['reason']}{where}"
    return f"{one['knob']} {one['text'] or '-'}{where}: {one['policy']}, {one['reason']}"


def opened(board: Board, path: str, width: int) -> Iterator[str]:
    """All that is known of one row."""
    yield path
    if path in board.delays.paths:
        row = board.describe(board.delays.paths.index(path))
        yield from fitted([row], width)
        yield ""
        yield from render({"cgroups": [row], "losses": {}}, 1).split("\n")[4:]
        yield from ("", "In force:") if row["limits"] else ()
        for one in row["limits"]:
            trouble = f" (the write: {one['trouble']})" if one["trouble"] else ""
            yield f"  {_decision(one, path)}{trouble}"
    else:
        yield "It neither ran nor waited in this window."
    decisions = board.decisions(path)[:_DECISIONS_SHOWN]
    yield from ("", "Recent decisions:" if decisions else "No recent decisions.")
    for one in decisions:
        time = board.time(one.at_ns).astimezone().time().isoformat("milliseconds")
        yield f"  {time} {_decision(one._asdict(), path)}"
        if figures := [figure(n, v) for n, v in one.figures.items() if not n.endswith("at_ns")]:
            yield f"    {', '.join(figures)}"
