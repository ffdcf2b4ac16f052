"""Events and decisions as Perfetto's track events. The tests read them with its definitions.

Only a few small messages are written, which is not worth a protobuf library on every node.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from giveway.actions import ACTION_NAMES
from giveway.recording.measures import read_events
from giveway.recording.reader import Recording
from giveway.recording.schema import unescape
from giveway.text import printable
from monitor.events import EVENT, KINDS, Events
from monitor.histogram import Integers

# Field numbers, by message.
_PACKET = 1  # Trace
_TIMESTAMP, _SEQUENCE, _EVENT, _TRACK = 8, 10, 11, 60  # TracePacket
_UUID, _TRACK_NAME, _PARENT, _COUNTER = 1, 2, 5, 8  # TrackDescriptor
_ANNOTATION, _TYPE, _ON_TRACK, _NAME, _COUNT = 4, 9, 11, 23, 30  # TrackEvent
_KEY, _VALUES = 10, {int: 4, float: 5, str: 6}  # DebugAnnotation
_BEGIN, _END, _INSTANT, _COUNTED = 1, 2, 3, 4  # TrackEvent.Type

# Events that agree in these differ in the trace only by their times.
_LIKENESS = ("kind", "cpu", "tid", "cgroup_id", "other_id", "batch_id", "throttled_us", "pages")
_TIME_DIGITS = 9  # Of seven bits each.
_BATCH_ROWS = 1 << 16
_remembered = lru_cache(1 << 14, typed=True)


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    digits.append(number)
    return bytes(digits)


_small_varint = _remembered(_varint)


def _field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _small_varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _small_varint(number << 3 | 1) + struct.pack("<d", value)
    data = printable(value).encode() if isinstance(value, str) else value
    return _small_varint(number << 3 | 2) + _small_varint(len(data)) + data


_ONE_SEQUENCE = _field(_SEQUENCE, 1)


@_remembered
def _note(key: str, value: int | float | str) -> bytes:
    note = _field(_KEY, key) + _field(_VALUES.get(type(value), _VALUES[int]), value)
    return _field(_ANNOTATION, note)


def _event(track: int, type_: int, name: str | None, **notes: int | float | str | None) -> bytes:
    fields = [_field(_TYPE, type_), _field(_ON_TRACK, track), _field(_NAME, name) if name else b""]
    fields += (_note(key, value) for key, value in notes.items() if value is not None)
    return _field(_EVENT, b"".join(fields))


def _packet(at_ns: int, event: bytes) -> bytes:
    return _field(_PACKET, _ONE_SEQUENCE + event + _field(_TIMESTAMP, at_ns))


@_remembered
def _untimed(track: int, type_: int, name: str | None, **notes: int | str | None) -> bytes:
    """A packet that lacks its last _TIME_DIGITS bytes."""
    fields = _ONE_SEQUENCE + _event(track, type_, name, **notes) + _varint(_TIMESTAMP << 3)
    return _field(_PACKET, fields + bytes(_TIME_DIGITS))[:-_TIME_DIGITS]


def _rows_as_bytes(matrix: NDArray[Any]) -> pa.Array:
    kind = pa.binary(matrix[0].nbytes)
    return pa.Array.from_buffers(kind, len(matrix), [None, pa.py_buffer(matrix.tobytes())])


def _times(times_ns: Integers) -> pa.Array:
    """As varints of one length, which protobuf allows."""
    digits = (times_ns[:, None] >> 7 * np.arange(_TIME_DIGITS)).astype(np.uint8)
    digits[:, :-1] |= 128
    return _rows_as_bytes(digits).cast(pa.binary())


class _Tracks:
    def __init__(self) -> None:
        self._uuids: dict[tuple[int, str], int] = {}
        self.packets: list[bytes] = []  # Each new track's, which must come before its events.

    def uuid(self, parent: int, name: str, counter: bool = False) -> int:
        if (parent, name) not in self._uuids:
            uuid = self._uuids[parent, name] = len(self._uuids) + 1
            track = _field(_UUID, uuid) + _field(_TRACK_NAME, name)
            track += _field(_PARENT, parent) if parent else b""
            track += _field(_COUNTER, b"") if counter else b""
            self.packets.append(_field(_PACKET, _field(_TRACK, track)))
        return self._uuids[parent, name]

    def before(self, events: bytes) -> bytes:
        described, self.packets = b"".join(self.packets), []
        return described + events


def _slice(like: Sequence[int], paths: Mapping[int, str], tracks: _Tracks) -> tuple[bytes, bytes]:
    """Its beginning and its end, without their times."""

    def path(id_: int) -> str | None:
        return paths.get(id_) or f"#{id_}" if id_ else None

    number, cpu, tid, cgroup_id, other, batch, throttled_us, pages = like
    kind = KINDS[number]
    # Slices of one track must nest, so each kind has its own.
    name = f"overlap on CPU {cpu}" if kind == "overlap" else f"{kind} of thread {tid}"
    track = tracks.uuid(tracks.uuid(0, path(cgroup_id) or "#0"), name)
    notes: dict[str, int | str | None]
    if kind == "wait":
        notes = {"behind": path(other), "batch": path(batch), "throttled_us": throttled_us}
    else:
        notes = {"beside": path(other)} if kind == "overlap" else {"pages": pages}
    return _untimed(track, _BEGIN, kind, cpu=cpu, **notes), _untimed(track, _END, None)


def _events(events: Events, paths: Mapping[int, str], tracks: _Tracks) -> bytes:
    """Most are alike, so Python sees one of each sort, and Arrow puts the packets together."""
    likes = np.column_stack([events[name].astype(np.int64) for name in _LIKENESS])
    sorts = _rows_as_bytes(likes).dictionary_encode().indices
    firsts = np.unique(sorts.to_numpy(), return_index=True)[1]
    slices = (_slice(like, paths, tracks) for like in likes[firsts].tolist())
    begins, ends = (pa.array(own, pa.binary()).take(sorts) for own in zip(*slices, strict=True))
    ends_ns = events["at_ns"].astype(np.int64)
    begins_ns = (ends_ns - events["length_ns"].astype(np.int64)).clip(0)
    packets = pc.binary_join_element_wise(begins, _times(begins_ns), ends, _times(ends_ns), b"")
    return b"".join(packets.to_numpy(zero_copy_only=False))


def _encode_counter(at_ns: int, track: int, value: int) -> bytes:
    fields = _field(_TYPE, _COUNTED) + _field(_ON_TRACK, track) + _field(_COUNT, value)
    return _packet(at_ns, _field(_EVENT, fields))


def _decisions(recording: Recording, window: int, tracks: _Tracks) -> Iterator[bytes]:
    for one in recording.decisions(window):
        top = tracks.uuid(0, "decisions")
        notes = {f"why_{name}": value for name, value in one.figures.items()}
        about = {"path": one.path, "knob": one.knob, "value": one.text, **notes}
        yield _packet(
            one.at_ns, _event(tracks.uuid(top, one.policy), _INSTANT, one.reason, **about)
        )
        if one.knob == "quota" and one.value is not None:
            track = tracks.uuid(top, f"{one.policy} millicores of {one.path}", counter=True)
            yield _encode_counter(one.at_ns, track, one.value)
        elif one.policy == "reflex" and one.reason in ACTION_NAMES:
            # The count covers the window. A counter keeps its value, so it needs a 0 at the end.
            track = tracks.uuid(top, f"{ACTION_NAMES[one.reason]} for {one.path}", counter=True)
            head = recording.head(window)
            yield _encode_counter(head["start_ns"], track, int(one.figures["count"]))
            yield _encode_counter(head["end_ns"], track, 0)


def trace(recording: Recording) -> Iterator[bytes]:
    tracks, paths = _Tracks(), {}
    with recording.checked():
        events = recording.parts("events", EVENT.names)
        for cgroups, part in zip(recording.parts("cgroups"), events, strict=True):
            known = cgroups.group_by(["id", "path"], use_threads=False).aggregate([]).to_pylist()
            paths.update({row["id"]: unescape(row["path"]) for row in known})
            for first in range(0, len(part), _BATCH_ROWS):
                batch = read_events(part.slice(first, _BATCH_ROWS))
                yield tracks.before(_events(batch, paths, tracks))
        for window in range(len(recording)):
            yield tracks.before(b"".join(_decisions(recording, window, tracks)))
