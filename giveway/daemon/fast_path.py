"""The fast path process. BPF makes its decisions; this keeps the threads that carry them out.

Its main thread drains rings, supervises the migration workers, and starts everything anew when a
CPU comes or goes, its cpuset changes or a worker dies.
"""

import gc
import os
import re
import time
from contextlib import ExitStack

from enforcer.affinity import AffinityJournal, AffinityRecovery
from giveway.daemon.launch import Launch
from giveway.daemon.migration_pool import MigrationPool
from giveway.daemon.preemption import PreemptionTest, PreemptionThreads
from giveway.daemon.state import AFFINITY
from giveway.daemon.urgency import set_normal_priority, set_realtime_priority
from giveway.daemon.worker import Worker
from monitor.cgroups import read_text
from monitor.cpulists import parse_cpu_list
from monitor.fast_path import Limitation, disable_fast_path, group_cpus
from monitor.topology import describe_cpu, is_sched_ext_enabled, online_cpus

_CHECK_INTERVAL_NS = 10**9
_SHUTDOWN_TIMEOUT_NS = 200_000_000
_MIN_RESTART_INTERVAL_NS = 100_000_000
_JOURNAL_RETRY_NS = 10 * 10**9
# Above the per-CPU threads, so that it can drain rings while a dying worker holds its CPU.
_MAIN_THREAD_PRIORITY = 2


class FastPath:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._worker = Worker(launch, "reflex")
        self._probes, self._root = launch.probes, launch.hierarchy.root
        self._state = launch.probes.settings().fast_path
        self._threads: PreemptionThreads | None = None
        self._pool: MigrationPool | None = None
        self._limitations = Limitation(0)

    def run(self) -> None:
        gc.freeze()
        while not self._worker.stopping:
            restart_ns = time.monotonic_ns() + _MIN_RESTART_INTERVAL_NS
            machine = self._read_machine()
            with ExitStack() as stack:
                self._start(stack, *machine)
                self._state.started_ns = self._state.started_ns or time.monotonic_ns()
                self._serve(machine)
            while not self._worker.stopping and time.monotonic_ns() < restart_ns:
                self._worker.wait([], restart_ns)

    def _read_machine(self) -> tuple[list[int], list[int], bool]:
        """Return the online CPUs, those that our cpuset allows, and whether sched_ext is on."""
        os.sched_setaffinity(0, range(self._probes.cpu_count))  # An inherited mask may be narrower.
        usable = sorted(os.sched_getaffinity(0))
        return online_cpus(self._root), usable, is_sched_ext_enabled(self._root)

    def _start(
        self, stack: ExitStack, online: list[int], usable: list[int], has_sched_ext: bool
    ) -> None:
        state = self._state
        state.cpu_count = len(online)
        self._threads = self._pool = None
        self._limitations = Limitation(0)
        is_realtime = set_realtime_priority(_MAIN_THREAD_PRIORITY)
        self._add_limitation(Limitation.NO_REALTIME_PRIORITY, not is_realtime)
        self._add_limitation(Limitation.UNCOVERED_CPUS, len(usable) < len(online))
        self._add_limitation(Limitation.SCHED_EXT, has_sched_ext)
        if not (self._launch.dry_run or has_sched_ext):
            # In reverse: the workers stop while the preemption threads can still hold a thread.
            stack.callback(self._stop_threads)
            stack.callback(disable_fast_path, self._probes)
            if is_realtime and len(usable) > 1:
                self._start_pool(stack, usable)
            test = self._start_threads(usable)
            state.need_resched_mask, state.can_preempt = test.need_resched_mask, test.preempts
            if self._pool and test.preempts:
                self._enable_migration(test, online)
        state.limitations = self._limitations

    def _add_limitation(self, limitation: Limitation, applies: bool) -> None:
        if applies:
            self._limitations |= limitation

    def _start_pool(self, stack: ExitStack, cpus: list[int]) -> None:
        path = self._launch.state.journal(AFFINITY)
        try:
            if os.path.exists(path):
                AffinityRecovery(self._launch.hierarchy, path).restore()
            journal = AffinityJournal(path, self._root, self._probes.cpu_count)
        except OSError:
            self._limitations |= Limitation.NO_JOURNAL
            return
        groups = group_cpus([describe_cpu(self._root, cpu) for cpu in cpus])
        self._pool = MigrationPool(self._probes, journal, groups)
        stack.callback(self._stop_pool, self._pool, journal)

    def _start_threads(self, cpus: list[int]) -> PreemptionTest:
        for in_kernel in (True, False):
            self._stop_threads()
            self._threads = PreemptionThreads(self._probes, cpus, in_kernel)
            set_normal_priority()
            test = self._threads.run_test()
            set_realtime_priority(_MAIN_THREAD_PRIORITY)
            if test.preempts:
                self._add_limitation(Limitation.SLOW_PREEMPTION, not in_kernel)
                return test
        self._limitations |= Limitation.NO_PREEMPTION
        return test

    def _enable_migration(self, test: PreemptionTest, online: list[int]) -> None:
        self._add_limitation(Limitation.PID_NAMESPACE, not test.shares_pid_namespace)
        # `_read_machine` asked for every CPU. Unlike sched_getaffinity, this lists offline ones.
        allowed = re.search(r"Cpus_allowed_list:\s*(\S+)", read_text("/proc/self/status") or "")
        kept_count = len(parse_cpu_list(allowed[1])) if allowed else 0
        self._state.keeps_offline_cpus = kept_count > len(online)
        drops_offline_cpus = kept_count <= len(online) < self._probes.cpu_count
        self._add_limitation(Limitation.DROPS_OFFLINE_CPUS, drops_offline_cpus)
        unsafe = Limitation.PID_NAMESPACE | Limitation.SLOW_PREEMPTION
        self._state.can_migrate = not self._limitations & unsafe

    def _serve(self, machine: object) -> None:
        """Return when it is time to stop or to restart."""
        started_ns = checked_ns = time.monotonic_ns()
        while not self._worker.stopping:
            self._wait(checked_ns + _CHECK_INTERVAL_NS)
            if self._pool and not self._pool.is_healthy():
                return
            if (now_ns := time.monotonic_ns()) < checked_ns + _CHECK_INTERVAL_NS:
                continue
            checked_ns = now_ns
            lacks_journal = Limitation.NO_JOURNAL in self._limitations
            if (
                self._read_machine() != machine
                or (self._threads and not self._threads.are_pinned())
                or (lacks_journal and now_ns > started_ns + _JOURNAL_RETRY_NS)
            ):
                return

    def _wait(self, deadline_ns: int) -> None:
        """Wait for a filling ring or a signal. A thread that stays held fills its CPU's ring."""
        self._worker.wait([self._threads.drain_fd] if self._threads else [], deadline_ns)
        if self._threads:
            self._threads.drain_rings()
        if self._pool:
            self._pool.supervise_workers()

    def _stop_pool(self, pool: MigrationPool, journal: AffinityJournal) -> None:
        self._state.can_migrate = 0
        pool.request_shutdown()
        kill_ns = time.monotonic_ns() + _SHUTDOWN_TIMEOUT_NS
        while pool.has_workers():
            if time.monotonic_ns() > kill_ns:
                pool.kill_workers()
            self._wait(time.monotonic_ns() + _SHUTDOWN_TIMEOUT_NS)
        journal.remove()

    def _stop_threads(self) -> None:
        if self._threads:
            self._threads.close()
        self._threads = None


def main(launch: Launch) -> int:
    FastPath(launch).run()
    return 0
