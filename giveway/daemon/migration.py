"""The worker processes that move a waiting protected thread to a CPU that batch work holds.

Each serves one group of CPUs and runs nothing else, so no migration waits long for the interpreter
lock. They are children of the process that has the preemption threads, so that the hold on a thread
(see bpf/migration.c) outlasts a worker that is killed in the middle of its migration.
"""

import gc
import mmap
import os
import select
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from enforcer.affinity import AffinityJournal, restore_affinity
from giveway.daemon.fast_path_threads import CpuThread, RingSpec, start_cpu_threads
from giveway.daemon.worker import die_with_parent, set_process_name
from monitor.layout import CONSTANTS
from monitor.probes import Probes

_REQUEST_MIGRATE = CONSTANTS["REQUEST_MIGRATE"]
_REQUEST_RING = RingSpec("migration_rings", mmap.PAGESIZE)
_PINNING_CHECK_INTERVAL_S = 2
UNPINNED_STATUS = 3


class Migrator:
    def __init__(self, probes: Probes, journal: AffinityJournal) -> None:
        self._journal = journal
        self._stamps = probes.array("stamps", "stamp", probes.entries("stamps"))
        self._all_cpus = tuple(range(probes.cpu_count))
        # Held during a migration, so that one thread is never moved twice at once.
        self.lock = threading.Lock()

    def serve(self, thread: CpuThread) -> None:
        ring = thread.map_ring("migration_request")
        poller, cpu = thread.create_poller(select.POLLIN), thread.cpu
        while True:
            poller.poll()
            for request in ring.decode(ring.take()):
                with self.lock:
                    if request.kind == _REQUEST_MIGRATE:
                        self._migrate(request, cpu)
                    else:
                        restore_affinity(request.tid, cpu, self._all_cpus)

    def _migrate(self, request: Any, cpu: int) -> None:
        """Move the thread of `request` to `cpu`, unless its wait has ended."""
        stamp, tid = self._stamps[request.stamp_index], request.tid
        if not _is_still_queued(stamp, request):
            return
        stamp.hold = 1
        try:
            # Also the memory barrier between setting the hold and checking the wait.
            allowed = os.sched_getaffinity(tid)
            if len(allowed) == request.allowed_count and _is_still_queued(stamp, request):
                self._journal.begin_migration(cpu, tid)
                os.sched_setaffinity(tid, (cpu,))
                self._restore(tid, cpu)
        except (ProcessLookupError, PermissionError):  # Nothing was changed.
            pass
        except OSError:  # A concurrent cpuset change fails the call after it has taken effect.
            restore_affinity(tid, cpu, self._all_cpus)
        self._journal.end_migration(cpu)
        stamp.hold = 0

    def _restore(self, tid: int, cpu: int) -> None:
        if restore_affinity(tid, cpu, self._all_cpus):
            return
        # Another process changed the mask or the cpuset. After a cpuset change the kernel still
        # remembers our request, so replace that, and keep a mask that the cpuset does not explain.
        foreign = os.sched_getaffinity(tid)
        os.sched_setaffinity(tid, self._all_cpus)
        if os.sched_getaffinity(tid) != foreign:
            os.sched_setaffinity(tid, foreign)


def _is_still_queued(stamp: Any, request: Any) -> bool:
    return bool(
        stamp.since_ns == request.since_ns
        and stamp.tid == request.tid
        and stamp.cpu == request.source_cpu
    )


def _exit_after_thread_error(arguments: threading.ExceptHookArgs) -> NoReturn:
    """The parent finishes the migration and starts new workers."""
    traceback.print_exception(arguments.exc_value)
    os._exit(1)


def _run_worker(
    probes: Probes, journal: AffinityJournal, cpus: Sequence[int], shutdown_fd: int
) -> int:
    set_process_name("giveway-migrate")
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # Only the parent stops it.
    die_with_parent(signal.SIGCONT)
    threading.excepthook = _exit_after_thread_error
    gc.disable()  # It makes no cycles, and a collection would copy the parent's pages.
    # A thread that lost the interpreter lock in the middle of a migration would prolong the hold.
    sys.setswitchinterval(1)
    migrator = Migrator(probes, journal)
    threads = start_cpu_threads(probes, _REQUEST_RING, cpus, migrator.serve)
    cpu_states = probes.array("cpus", "cpu", probes.cpu_count)
    for thread in threads:
        cpu_states[thread.cpu].migration_tid = thread.native_id
    poller, status = select.poll(), 0
    poller.register(shutdown_fd, select.POLLIN)
    while not status and not poller.poll(1000 * _PINNING_CHECK_INTERVAL_S):
        status = 0 if all(thread.is_pinned() for thread in threads) else UNPINNED_STATUS
    migrator.lock.acquire()
    return status


def fork_worker(
    probes: Probes, journal: AffinityJournal, cpus: Sequence[int], shutdown_pipe: tuple[int, int]
) -> int:
    """Return the worker's pid. It exits once the write end of `shutdown_pipe` is closed."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.close(shutdown_pipe[1])
        status = _run_worker(probes, journal, cpus, shutdown_pipe[0])
    except BaseException:
        with suppress(OSError):
            traceback.print_exc()
    finally:
        os._exit(status)
