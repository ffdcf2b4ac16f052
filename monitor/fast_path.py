"""The control loop's side of the fast path: switches, counters and events, all in BPF maps."""

import ctypes
import math
import struct
from collections.abc import Sequence
from enum import IntFlag
from typing import Any, NamedTuple

from monitor import syscall
from monitor.cpulists import Cpu
from monitor.layout import CONSTANTS, RECORDS
from monitor.probes import Probes
from monitor.ring import Ring
from monitor.topology import online_cpus

REACTION_BOUNDS_NS = (50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000, 10_000_000)
# For the whole machine. The ring holds about two seconds at this rate.
_LATE_WAIT_EVENTS_PER_SECOND = 500


class Limitation(IntFlag):
    """Why the fast path does less than it was configured to."""

    NO_REALTIME_PRIORITY = 1
    NO_PREEMPTION = 2
    SLOW_PREEMPTION = 4
    SCHED_EXT = 8
    PID_NAMESPACE = 16
    NO_JOURNAL = 32
    UNCOVERED_CPUS = 64
    DROPS_OFFLINE_CPUS = 128


class FastPathCounters(NamedTuple):
    """Totals since the probes were attached."""

    preemption_count: int
    migration_count: int
    # Waits on which the fast path acted, per bucket of REACTION_BOUNDS_NS, and their total length.
    reaction_counts: tuple[int, ...]
    reaction_sum_ns: int


class FastPathControl:
    def __init__(self, probes: Probes) -> None:
        self._settings = probes.settings()
        self._cpus = list(probes.array("cpus", "cpu", probes.cpu_count))

    def configure(
        self, *, preemption: bool, migration: bool, lock_boost: bool, floor_percent: int
    ) -> None:
        """Takes effect at once. `migration` and `lock_boost` require `preemption`."""
        self._settings.preemption_enabled = preemption
        self._settings.migration_enabled = migration
        self._settings.boost_enabled = lock_boost
        self._settings.floor_percent = floor_percent

    def read_counters(self) -> FastPathCounters:
        buckets = zip(*(cpu.reaction_counts for cpu in self._cpus), strict=True)
        return FastPathCounters(
            sum(cpu.preemption_count for cpu in self._cpus),
            sum(cpu.migration_count for cpu in self._cpus),
            tuple(map(sum, buckets)),
            sum(cpu.reaction_sum_ns for cpu in self._cpus),
        )

    def get_started_ns(self) -> int:
        """Return when the current fast path process became ready, or 0 if there is none."""
        return int(self._settings.fast_path.started_ns)

    def get_realtime_batch_ids(self, since_ns: int) -> set[int]:
        """Return the cgroup ids of batch workloads that ran real-time tasks after `since_ns`."""
        return {cpu.realtime_batch_id for cpu in self._cpus if cpu.realtime_batch_ns > since_ns}

    def has_protected_waiter(self, cpu: int) -> bool:
        return bool(self._cpus[cpu].waiters[0].claims)


def disable_fast_path(probes: Probes) -> None:
    """Stop BPF's requests and release every hold. Call it once no migration is in progress."""
    state = probes.settings().fast_path
    state.can_preempt = state.can_migrate = state.test_tid = 0
    install_cpu_groups(probes, ())
    stamps = memoryview(probes.array("stamps", "stamp", probes.entries("stamps"))).cast("B")
    holds = stamps[RECORDS["stamp"].hold.offset :: ctypes.sizeof(RECORDS["stamp"])]
    holds[:] = bytes(len(holds))


def group_cpus(cpus: Sequence[Cpu]) -> list[list[int]]:
    """Split each NUMA node's CPUs into equal groups of up to GROUP_CPUS neighbouring ones."""
    groups = []
    for node in sorted({cpu.node for cpu in cpus}):
        ids = [id_ for *_, id_ in sorted((c.socket, c.core, c.id) for c in cpus if c.node == node)]
        group_count = math.ceil(len(ids) / CONSTANTS["GROUP_CPUS"])
        size = math.ceil(len(ids) / group_count)
        groups += [ids[start : start + size] for start in range(0, len(ids), size)]
    return groups


def install_cpu_groups(probes: Probes, groups: Sequence[Sequence[int]]) -> list[Any]:
    """Replace the groups, with no migration thread yet. Return a `struct cpu_group` for each."""
    cpu_states = probes.array("cpus", "cpu", probes.cpu_count)
    records = probes.array("cpu_groups", "cpu_group", probes.cpu_count)
    for cpu_state, record in zip(cpu_states, records, strict=True):
        cpu_state.migration_tid = record.worker_pid = 0
    for number, cpus in enumerate(groups):
        records[number].cpus[: len(cpus)] = cpus
        records[number].cpu_count = len(cpus)
        for index, cpu in enumerate(cpus):
            cpu_states[cpu].group, cpu_states[cpu].index_in_group = number, index
    return list(records[: len(groups)])


def create_cpu_ring(probes: Probes, cpu: int, map_name: str, size_bytes: int) -> int:
    """Install a new ring for `cpu` and return its descriptor. Blocks for an RCU grace period."""
    fd = syscall.create_ring(size_bytes)
    syscall.map_update(probes.maps[map_name], cpu, struct.pack("I", fd))
    return fd


def open_ring(probes: Probes, map_name: str, record: str) -> Ring:
    """Become the consumer of a ring, and discard what an earlier consumer left."""
    ring = Ring(probes.maps[map_name], probes.entries(map_name), record)
    ring.take()
    return ring


class LateWaitReader:
    """Constructing one enables late-wait events."""

    def __init__(self, probes: Probes) -> None:
        self._ring = open_ring(probes, "late_waits", "late_wait_event")
        self.entry_bytes = ctypes.sizeof(self._ring.entry)
        gap_ns = len(online_cpus()) * 10**9 // _LATE_WAIT_EVENTS_PER_SECOND
        probes.settings().late_wait_gap_ns = gap_ns

    def read_entries(self) -> bytes:
        """Each entry is an 8-byte header and a `struct late_wait_event`."""
        return self._ring.take()

    def decode(self, entries: bytes) -> list[Any]:
        return self._ring.decode(entries)


class StarvationEvent(NamedTuple):
    at_ns: int
    workload_id: int
    is_starved: bool


class StarvationReader:
    """A starved workload's event repeats every 20 ms for as long as the workload is runnable."""

    def __init__(self, probes: Probes) -> None:
        self._ring = open_ring(probes, "starvation_events", "starvation_event")

    def fileno(self) -> int:
        return self._ring.fd

    def read_events(self) -> list[StarvationEvent]:
        records = self._ring.decode(self._ring.take())
        return [StarvationEvent(r.at_ns, r.workload_id, bool(r.is_starved)) for r in records]
