"""Starts and supervises the migration workers, and finishes the migrations of one that dies."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress

from enforcer.affinity import AffinityJournal, get_boot_time_ns, restore_affinity
from giveway.daemon.log import log
from giveway.daemon.migration import UNPINNED_STATUS, fork_worker
from monitor.fast_path import install_cpu_groups
from monitor.probes import Probes

_MIGRATION_TIMEOUT_NS = 500_000_000


class MigrationPool:
    """Forks, so construct it before starting any thread."""

    def __init__(
        self, probes: Probes, journal: AffinityJournal, groups: Sequence[Sequence[int]]
    ) -> None:
        self._journal = journal
        self._all_cpus = range(probes.cpu_count)
        self._cpus_by_pid: dict[int, Sequence[int]] = {}
        self._group_count = len(groups)
        records = install_cpu_groups(probes, groups)
        shutdown_pipe = os.pipe()
        for record, cpus in zip(records, groups, strict=True):
            record.worker_pid = fork_worker(probes, journal, cpus, shutdown_pipe)
            self._cpus_by_pid[record.worker_pid] = cpus
        os.close(shutdown_pipe[0])
        self._shutdown_fd = shutdown_pipe[1]

    def has_workers(self) -> bool:
        return bool(self._cpus_by_pid)

    def is_healthy(self) -> bool:
        return len(self._cpus_by_pid) == self._group_count and self._journal.is_intact()

    def supervise_workers(self) -> None:
        """Kill workers that are stopped or stuck in a migration, and clean up after dead ones."""
        deadline_ns = get_boot_time_ns() - _MIGRATION_TIMEOUT_NS
        stuck = {m.cpu for m in self._journal.read_open_migrations() if m.started_ns < deadline_ns}
        for pid, cpus in list(self._cpus_by_pid.items()):
            changed, wait_status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            if changed and not os.WIFSTOPPED(wait_status):
                del self._cpus_by_pid[pid]
                self._finish_migrations(cpus)
                status = os.waitstatus_to_exitcode(wait_status)
                if status not in (0, UNPINNED_STATUS):
                    log("warning", "worker-died", worker="migrate", status=status)
            elif changed or stuck.intersection(cpus):
                os.kill(pid, signal.SIGKILL)

    def _finish_migrations(self, cpus: Sequence[int]) -> None:
        """The threads are still held, so they have neither forked nor set a mask of their own."""
        for migration in self._journal.read_open_migrations():
            if migration.cpu in cpus:
                restore_affinity(migration.tid, migration.cpu, self._all_cpus)
                self._journal.end_migration(migration.cpu)

    def request_shutdown(self) -> None:
        os.close(self._shutdown_fd)

    def kill_workers(self) -> None:
        for pid in self._cpus_by_pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
