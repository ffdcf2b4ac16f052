"""The tables of a recording, as docs/recording.md describes them.

A recording is a folder: MANIFEST, and TABLE/FIRST.parquet, where FIRST is the number of a part's
first window. A part counts once its file in `windows` is there, so that one is written last.
"""

import re

import pyarrow as pa

from monitor.delays import ADDED, PEAKS
from monitor.events import EVENT, signed_dtype
from monitor.probes import STALL_KINDS
from monitor.usage import FIGURES

FORMAT = 2
MANIFEST = "recording.json"
LATE_WAIT_EVENT = signed_dtype("late_wait_event")
# The value of each `delays` column that format 1 lacks. It migrated no thread, and it did not count
# its preemptions by cgroup.
FORMAT_1_DELAY_DEFAULTS = {"preemption_count": None, "migration_count": 0}
# Written anew when they change. `windows` has a column TABLE_from that says which rows hold.
SNAPSHOTS = ("cgroups", "workloads", "topology", "settings")

_INT, _TEXT, _INTS = pa.int64(), pa.string(), pa.list_(pa.int64())


def _ints(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _INT)


def _texts(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, _TEXT)


_COLUMNS = {
    "delays": {
        "path": _TEXT,
        **_ints("count", "p50_ns", "p99_ns", *PEAKS, *ADDED),
        **_ints(*(f"stall_{kind}_{unit}" for kind in STALL_KINDS for unit in ("ns", "pages"))),
        **{
            f"{what}_{part}": _INTS
            for what in ("wait", *(f"stall_{kind}" for kind in STALL_KINDS))
            for part in ("buckets_ns", "counts")
        },
    },
    "culprits": {**_texts("kind", "victim", "culprit"), "time_ns": _INT},
    "usage": {"path": _TEXT, **_ints(*FIGURES)},
    "events": {**_ints(*EVENT.names or ()), **_texts("kind", "path")},
    "cgroups": {"id": _INT, "path": _TEXT},
    "workloads": {
        **_texts("name", "class", "path"),
        **_ints("inode", "target_ns"),
        "implied": pa.bool_(),
    },
    "topology": {"cpu": _INT, "siblings": _INTS},
    "settings": {"json": _TEXT},
    "decisions": {
        "at_ns": _INT,
        **_texts("policy", "path", "knob"),
        "value": _INT,
        **_texts("text", "reason", "figures"),
    },
    "outcomes": {**_texts("path", "knob", "result", "detail"), "written_ns": _INT},
    "inputs": _texts("name", "json"),
    "stretches": {
        "from_ns": _INT,
        "follows": pa.bool_(),
        "moments": _INT,
        **_texts("waits_per_second", "scene", "start"),
    },
    # Only format 1 has rows here.
    "moments": {**_ints("at_ns", "due_ns", "alarms"), "holders": _INTS},
    "alarms": _ints(*LATE_WAIT_EVENT.names or ()),
    "windows": {
        **_ints("start_ns", "end_ns"),
        "time": pa.timestamp("us", "UTC"),
        "state": _TEXT,
        **_ints("skipped", "events_from_ns"),
        "signals": pa.list_(_TEXT),
        "losses": _TEXT,
        "protected_ns": _INTS,
        **_ints(*(f"{table}_from" for table in SNAPSHOTS)),
    },
}
SCHEMAS = {name: pa.schema({"window": _INT, **columns}) for name, columns in _COLUMNS.items()}


def part_name(first_window: int) -> str:
    return f"{first_window:09}.parquet"


def escape(text: str) -> str:
    """Parquet's strings are UTF-8. A byte that is not, and U+FFFD itself, become U+FFFD + hex."""
    if text.isascii():
        return text
    return re.sub("[\ud800-\udfff\ufffd]", lambda found: f"\ufffd{ord(found[0]):04x}", text)


def unescape(text: str) -> str:
    if text.isascii():
        return text
    return re.sub("\ufffd([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), text)
