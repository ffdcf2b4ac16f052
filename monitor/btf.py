"""Where the running kernel keeps a field, from its BTF, through libbpf."""

import ctypes
import ctypes.util
import os
from dataclasses import dataclass
from typing import Any

from monitor.errors import GivewayError

_POINTER, _ARRAY, _STRUCT, _UNION, _ENUM, _TYPEDEF = 2, 3, 4, 5, 6, 8
_QUALIFIERS = {_TYPEDEF, 9, 10, 11, 18}  # Also volatile, const, restrict and type tags.
_HEADER_WORDS = 3
_BIT_FIELD_SHIFT = 24  # A member's offset has the width of a bit field above this bit.


@dataclass(frozen=True)
class Field:
    offset_bytes: int
    size_bytes: int
    pointer_depth: int


def btf_path(root: str) -> str:
    path = os.path.join(root, "sys/kernel/btf/vmlinux")
    if not os.path.exists(path):
        raise GivewayError(
            f"the kernel does not describe its structures: {path} is missing.",
            "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, as those of Debian 11, "
            "Ubuntu 22.04 and RHEL 9 are.",
        )
    return path


def _load_libbpf() -> ctypes.CDLL:
    name = ctypes.util.find_library("bpf")
    if name is None:
        raise GivewayError(
            "bcc is not installed: its library libbpf is missing.",
            "sudo apt install python3-bpfcc (on RHEL: sudo dnf install python3-bcc)",
        )
    libbpf = ctypes.CDLL(name)
    handle, number, text = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_char_p
    signatures: tuple[tuple[Any, Any, Any], ...] = (
        (libbpf.btf__parse_raw, handle, [text]),
        (libbpf.libbpf_get_error, ctypes.c_long, [handle]),
        (libbpf.btf__free, None, [handle]),
        (libbpf.btf__find_by_name_kind, ctypes.c_int32, [handle, text, number]),
        (libbpf.btf__type_by_id, ctypes.POINTER(number), [handle, number]),
        (libbpf.btf__name_by_offset, text, [handle, number]),
        (libbpf.btf__resolve_size, ctypes.c_int64, [handle, number]),
    )
    for function, result, arguments in signatures:
        function.restype, function.argtypes = result, arguments
    return libbpf


class Btf:
    """One kernel's types. Each look-up gives None for what that kernel lacks."""

    def __init__(self, root: str = "/") -> None:
        path = btf_path(root)
        self._libbpf = _load_libbpf()
        self._handle = self._libbpf.btf__parse_raw(os.fsencode(path))
        if not self._handle or self._libbpf.libbpf_get_error(self._handle):
            raise GivewayError(f"libbpf cannot read {path}.", "upgrade libbpf.")

    def close(self) -> None:
        self._libbpf.btf__free(self._handle)

    def tracepoint_id(self, name: str) -> int | None:
        return self._find(f"btf_trace_{name}", _TYPEDEF)

    def first_argument_is_pointer(self, tracepoint: str) -> bool:
        if (typedef := self.tracepoint_id(tracepoint)) is None:
            return False
        prototype = self._words(self._unqualified(typedef))[2]
        # The tracepoint's own arguments follow a context pointer.
        _, first_type = self._entries(prototype, words_each=2)[1]
        return self._kind(self._unqualified(first_type)) == _POINTER

    def enumerator(self, enum: str, name: str) -> int | None:
        entries = self._entries(self._find(enum, _ENUM), words_each=2)
        return next((value for label, value in entries if self._name(label) == name), None)

    def find_bit(self, struct: str, member: str) -> tuple[Field, int] | None:
        """Return the byte that holds a one-bit field, and its mask on a little-endian machine."""
        found = self._member(self._find(struct, _STRUCT), member)
        if found is None:
            return None
        offset_bytes, bit = divmod(found[1] % (1 << _BIT_FIELD_SHIFT), 8)
        return Field(offset_bytes, 1, 0), 1 << bit

    def field(self, path: str) -> Field | None:
        """Look up `struct.member.member`. A bit field cannot be loaded whole and gives None."""
        struct, *members = path.split(".")
        type_id, offset_bits = self._find(struct, _STRUCT), 0
        for member in members:
            found = self._member(type_id, member)
            if found is None or found[1] >> _BIT_FIELD_SHIFT:
                return None
            type_id, offset_bits = found[0], offset_bits + found[1]
        assert type_id is not None
        size_bytes = self._libbpf.btf__resolve_size(self._handle, type_id)
        depth = 0
        while self._kind(type_id := self._unqualified(type_id)) == _POINTER:
            type_id, depth = self._words(type_id)[2], depth + 1
        return Field(offset_bits // 8, size_bytes, depth)

    def _find(self, name: str, kind: int) -> int | None:
        type_id = int(self._libbpf.btf__find_by_name_kind(self._handle, name.encode(), kind))
        return type_id if type_id > 0 else None

    def _words(self, type_id: int) -> "ctypes._Pointer[ctypes.c_uint32]":
        """A type's record: name, info, then its size or the type it refers to, then entries."""
        words: ctypes._Pointer[ctypes.c_uint32] = self._libbpf.btf__type_by_id(
            self._handle, type_id
        )
        return words

    def _kind(self, type_id: int) -> int:
        return int(self._words(type_id)[1]) >> 24 & 0x1F

    def _name(self, offset: int) -> str:
        return str(self._libbpf.btf__name_by_offset(self._handle, offset).decode())

    def _unqualified(self, type_id: int) -> int:
        while self._kind(type_id) in _QUALIFIERS:
            type_id = self._words(type_id)[2]
        return type_id

    def _entries(self, type_id: int | None, words_each: int) -> list[list[int]]:
        if type_id is None:
            return []
        words = self._words(type_id)
        starts = (_HEADER_WORDS + i * words_each for i in range(words[1] & 0xFFFF))
        return [words[start : start + words_each] for start in starts]

    def _member(self, type_id: int | None, name: str) -> tuple[int, int] | None:
        """A member's type and offset in bits, also from within anonymous members."""
        if type_id is None:
            return None
        type_id = self._unqualified(type_id)
        if self._kind(type_id) not in (_STRUCT, _UNION):
            return None
        for label, member_type, place in self._entries(type_id, words_each=3):
            if not label and (inner := self._member(member_type, name)):
                return inner[0], place + inner[1]
            if self._name(label) == name:
                return member_type, place
        return None
