"""Restores the affinity of migrated threads, and journals each migration while it is in progress.

Format 1 of the journal is a header (magic, format, boot id) and then one record per CPU: the id of
the thread being moved there, or 0, and the CLOCK_BOOTTIME at which that began. Both are 64-bit.
"""

import fcntl
import glob
import mmap
import os
import struct
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from enforcer.plan import Outcome
from monitor.cgroups import Hierarchy, read_text
from monitor.errors import GivewayError
from monitor.topology import possible_cpu_count

FORMAT = 1
_MAGIC = b"giveway-affinity"
_HEADER = struct.Struct("16sQ40s")
# A cache line each, since every CPU writes its own.
_RECORD = struct.Struct("QQ48x")
_WORDS_PER_RECORD = _RECORD.size // 8
_LOCK_TIMEOUT_S = 0.25
_START_TIME_FIELD = 19  # In /proc/PID/stat, counted from the field after the command name.


class OpenMigration(NamedTuple):
    cpu: int
    tid: int
    started_ns: int


def get_boot_time_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def restore_affinity(tid: int, cpu: int, all_cpus: Collection[int]) -> bool:
    """Give thread `tid` its default mask if it is confined to `cpu`. Return whether it was.

    From Linux 6.2 the kernel remembers the requested mask, so restoring the effective one would
    keep the thread off CPUs that later join its cpuset.
    """
    try:
        if os.sched_getaffinity(tid) != {cpu}:
            return False
        os.sched_setaffinity(tid, all_cpus)
    except ProcessLookupError:
        return False
    return True


def _read_boot_id(root: str) -> bytes:
    return (read_text(os.path.join(root, "proc/sys/kernel/random/boot_id")) or "").strip().encode()


def _parse_records(data: bytes) -> list[OpenMigration]:
    end = len(data) - len(data) % _RECORD.size
    records = enumerate(_RECORD.iter_unpack(data[_HEADER.size : end]))
    return [OpenMigration(cpu, tid, started_ns) for cpu, (tid, started_ns) in records if tid]


class AffinityJournal:
    """Shared with forked workers, each of which keeps it locked until it exits."""

    def __init__(self, path: str, root: str, cpu_count: int) -> None:
        self._path = path
        contents = _HEADER.pack(_MAGIC, FORMAT, _read_boot_id(root))
        contents += bytes(cpu_count * _RECORD.size)
        self._size_bytes = len(contents)
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            # Allocated now, so that a full file system cannot fail a store through the mapping.
            os.posix_fallocate(self._fd, 0, len(contents))
            os.write(self._fd, contents)
        except OSError:
            self.remove()
            raise
        self._words = memoryview(mmap.mmap(self._fd, len(contents)))[_HEADER.size :].cast("Q")

    def begin_migration(self, cpu: int, tid: int) -> None:
        self._words[cpu * _WORDS_PER_RECORD + 1] = get_boot_time_ns()
        self._words[cpu * _WORDS_PER_RECORD] = tid

    def end_migration(self, cpu: int) -> None:
        self._words[cpu * _WORDS_PER_RECORD] = 0

    def read_open_migrations(self) -> list[OpenMigration]:
        """Reads the file, since the mapping would raise SIGBUS if it had been truncated."""
        return _parse_records(os.pread(self._fd, self._size_bytes, 0))

    def is_intact(self) -> bool:
        status = os.fstat(self._fd)
        return bool(status.st_nlink) and status.st_size == self._size_bytes

    def remove(self) -> None:
        with suppress(OSError):  # Without open migrations it undoes nothing.
            os.unlink(self._path)
        os.close(self._fd)


def _read_start_ns(tid: int) -> int | None:
    """Return the CLOCK_BOOTTIME of a thread's creation, rounded down to a clock tick."""
    fields = (read_text(f"/proc/{tid}/task/{tid}/stat") or "").rpartition(")")[2].split()
    return int(fields[_START_TIME_FIELD]) * 10**9 // os.sysconf("SC_CLK_TCK") if fields else None


def _find_related_threads(tid: int) -> Iterator[int]:
    """Yield the threads of the process of `tid` and of its descendants."""
    pending = [tid]
    while pending:
        for directory in glob.glob(f"/proc/{pending.pop()}/task/*"):
            yield int(os.path.basename(directory))
            pending += map(int, (read_text(f"{directory}/children") or "").split())


class AffinityRecovery:
    """Finishes the migrations of a fast path that died together with its workers."""

    def __init__(self, hierarchy: Hierarchy, path: str) -> None:
        self._root, self._path = hierarchy.root, path

    def restore(self) -> list[Outcome]:
        with open(self._path, "rb") as file:
            # A worker that outlived its parent finishes its own migration, and then exits.
            deadline_s = time.monotonic() + _LOCK_TIMEOUT_S
            while time.monotonic() < deadline_s:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.001)
            migrations = self._parse(file.read())
        outcomes = [outcome for migration in migrations for outcome in self._finish(migration)]
        os.unlink(self._path)
        return outcomes

    def _parse(self, data: bytes) -> list[OpenMigration]:
        if not data[: _HEADER.size].strip(b"\0") or len(data) < _HEADER.size:
            return []  # Its writer died before the first migration.
        magic, version, boot_id = _HEADER.unpack_from(data)
        if (magic, version) != (_MAGIC, FORMAT):
            raise GivewayError(
                f"{self._path} is damaged, or was written by a newer giveway.",
                "run `giveway restore` from the version that wrote it, or delete it.",
            )
        return _parse_records(data) if boot_id.rstrip(b"\0") == _read_boot_id(self._root) else []

    def _finish(self, migration: OpenMigration) -> Iterator[Outcome]:
        """Restore the thread, and the tasks that may have inherited its mask since."""
        start_ns = _read_start_ns(migration.tid)
        if start_ns is None or start_ns > migration.started_ns:  # Its id has been reused.
            return
        earliest_ns = migration.started_ns - 10**9 // os.sysconf("SC_CLK_TCK")
        all_cpus = range(possible_cpu_count(self._root))
        # The thread goes first, so that it makes no more such tasks.
        if not restore_affinity(migration.tid, migration.cpu, all_cpus):
            return
        yield _describe_restored(migration.tid, migration.cpu)
        for tid in _find_related_threads(migration.tid):
            is_new = (_read_start_ns(tid) or 0) >= earliest_ns
            if is_new and restore_affinity(tid, migration.cpu, all_cpus):
                yield _describe_restored(tid, migration.cpu)


def _describe_restored(tid: int, cpu: int) -> Outcome:
    return Outcome(f"/proc/{tid}", "affinity", "restored", f"it was confined to CPU {cpu}")
