"""Reads a BPF ring of equal-sized records in bulk, through mapped memory.

The accesses are ordered only by program order, which is enough on x86-64 alone.
"""

import ctypes
import mmap
from typing import Any

from monitor.layout import RECORDS

_HEADER_BYTES = 8
_FLAGS_BYTE = 3  # The top byte of the length, which holds the busy bit. We never discard.


class Ring:
    """The one consumer of a ring. `entry` is a record together with its header."""

    def __init__(self, fd: int, size_bytes: int, record: str) -> None:
        self.fd = fd
        fields = [("header", ctypes.c_uint64), *RECORDS[record]._fields_]
        self.entry: Any = type(record, (ctypes.Structure,), {"_fields_": fields})
        self._stride = _HEADER_BYTES + ctypes.sizeof(RECORDS[record])
        self._size_bytes = size_bytes
        page = mmap.PAGESIZE
        self._consumed = memoryview(mmap.mmap(fd, page)).cast("Q")
        # The kernel maps the data twice in a row, so a batch that wraps is still one slice.
        self._data = mmap.mmap(fd, page + 2 * size_bytes, prot=mmap.PROT_READ, offset=page)
        self._produced = memoryview(self._data).cast("Q")

    def take(self) -> bytes:
        """Every complete entry, up to the first that a CPU is still writing."""
        consumed = self._consumed[0]
        start = mmap.PAGESIZE + consumed % self._size_bytes
        end = start + self._produced[0] - consumed
        flags = self._data[start + _FLAGS_BYTE : end : self._stride]
        complete = len(flags) - len(flags.lstrip(b"\0"))
        entries = self._data[start : start + complete * self._stride]
        self._consumed[0] = consumed + len(entries)
        return entries

    def discard_all(self) -> None:
        self._consumed[0] = self._produced[0]

    def decode(self, entries: bytes) -> list[Any]:
        starts = range(0, len(entries), self._stride)
        return [self.entry.from_buffer_copy(entries, start) for start in starts]
