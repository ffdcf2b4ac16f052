"""The few commands of bpf(2) that giveway uses."""

import ctypes
import os
import struct

_SYS_BPF = 321  # x86-64
_MAP_CREATE, _MAP_TYPE_RING = 0, 27
_MAP_UPDATE, _MAP_DELETE, _MAP_NEXT_KEY, _PROG_LOAD, _RAW_TRACEPOINT_OPEN = 2, 3, 4, 5, 17
_GET_INFO, _ENABLE_STATS = 15, 32
_PROGRAM_COUNTERS = struct.Struct("192xQQQ")  # The end of struct bpf_prog_info, as of Linux 5.12.
_PROG_TYPE_CLASSIFIER, _PROG_TYPE_TRACING, _ATTACH_TYPED_TRACEPOINT = 3, 26, 23
_LOG_BYTES = 1 << 24

_libc = ctypes.CDLL(None, use_errno=True)


def _bpf(command: int, layout: str, *fields: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    values = [ctypes.addressof(f) if isinstance(f, ctypes.Array) else f for f in fields]
    attribute = struct.pack(f"={layout}", *values)
    result = int(_libc.syscall(_SYS_BPF, command, attribute, len(attribute)))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def _buffer(data: bytes) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(data)


def _key(key: int | bytes) -> ctypes.Array[ctypes.c_char]:
    return _buffer(struct.pack("I", key) if isinstance(key, int) else key)


def create_ring(size_bytes: int) -> int:
    return _bpf(_MAP_CREATE, "I8xI", _MAP_TYPE_RING, size_bytes)


def map_update(fd: int, key: int | bytes, value: bytes) -> None:
    _bpf(_MAP_UPDATE, "I4xQQ", fd, _key(key), _buffer(value))


def map_push(fd: int, value: int) -> None:
    _bpf(_MAP_UPDATE, "I12xQ", fd, _key(value))


def map_delete(fd: int, key: int | bytes) -> None:
    """Remove an entry, if it is there."""
    try:
        _bpf(_MAP_DELETE, "I4xQ", fd, _key(key))
    except FileNotFoundError:
        return


def map_keys(fd: int) -> list[int]:
    keys: list[int] = []
    found = _key(0)
    while True:
        try:
            _bpf(_MAP_NEXT_KEY, "I4xQQ", fd, _key(keys[-1]) if keys else 0, found)
        except FileNotFoundError:
            return keys
        keys.append(struct.unpack_from("I", found.raw)[0])


def load_program(name: str, code: bytes, tracepoint_btf_id: int | None) -> int:
    """Load a tracepoint's program, or with None a tc classifier. A refusal carries its log."""
    kind, hook = _PROG_TYPE_TRACING, _ATTACH_TYPED_TRACEPOINT
    if tracepoint_btf_id is None:
        kind, hook = _PROG_TYPE_CLASSIFIER, 0

    def load(log: ctypes.Array[ctypes.c_char] | None) -> int:
        log_level, log_bytes = (1, len(log)) if log else (0, 0)
        return _bpf(
            _PROG_LOAD,
            "IIQQIIQ8x16s4xI36xI",
            *(kind, len(code) // 8, _buffer(code), _buffer(b"GPL")),
            *(log_level, log_bytes, log or 0),
            *(name.encode()[:15], hook, tracepoint_btf_id or 0),
        )

    try:
        return load(None)
    except OSError as error:
        log = ctypes.create_string_buffer(_LOG_BYTES)
        try:
            return load(log)
        except OSError:
            tail = log.value.decode(errors="replace").splitlines()[-3:]
            raise OSError(error.errno, " | ".join([str(error.strerror), *tail])) from None


def attach(program_fd: int) -> int:
    """The program runs until the last copy of the returned descriptor is closed."""
    return _bpf(_RAW_TRACEPOINT_OPEN, "8xI", program_fd)


def enable_statistics() -> int:
    """The kernel times every BPF program until the returned descriptor is closed."""
    return _bpf(_ENABLE_STATS, "I", 0)


def program_counters(fd: int) -> dict[str, int]:
    """A counter that the kernel lacks, or does not keep at present, stays 0."""
    info = ctypes.create_string_buffer(_PROGRAM_COUNTERS.size)
    _bpf(_GET_INFO, "IIQ", fd, len(info), info)
    names = ("run_time_ns", "runs", "recursion_misses")
    return dict(zip(names, _PROGRAM_COUNTERS.unpack(info), strict=True))


def describe(fd: int) -> dict[str, int]:
    """The numbers that the kernel lists for a map, such as memlock and max_entries."""
    with open(f"/proc/self/fdinfo/{fd}", encoding="ascii") as file:
        pairs = [line.split(":", 1) for line in file]
    return {key: int(value) for key, value in pairs if value.strip().isdigit()}
