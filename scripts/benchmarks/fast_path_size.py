"""What the fast path's threads, processes and rings cost as the number of CPUs grows.

The threads, workers and rings are real. Only the pinning is simulated: the thread of CPU n is
pinned to one of this machine's CPUs.
"""

import mmap
import multiprocessing
import os
import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any
from unittest import mock

from benchmarks.bench import CPUS, Bench, Result, Target, wait_until
from benchmarks.footprint import compute_unshared_pss_bytes
from enforcer.affinity import AffinityJournal
from giveway.daemon.fast_path_diagnostics import get_fast_path_pids
from giveway.daemon.migration_pool import MigrationPool
from giveway.daemon.preemption import PreemptionThreads, get_ring_bytes
from monitor import syscall
from monitor.cgroups import Hierarchy
from monitor.cpulists import Cpu
from monitor.fast_path import group_cpus
from monitor.loader import load_probes

_CPU_COUNTS = (len(CPUS), 32, 256)
_set_affinity = os.sched_setaffinity


def _pin_to_real_cpu(tid: int, cpus: Iterable[int]) -> None:
    _set_affinity(tid, {CPUS[cpu % len(CPUS)] for cpu in cpus})


def _measure(cpu_count: int, journal_path: str) -> dict[str, Any]:
    probes = load_probes(Hierarchy.find(), cpu_count=cpu_count)
    cpu_states = probes.array("cpus", "cpu", cpu_count)
    groups = group_cpus([Cpu(cpu, cpu, 0, 0) for cpu in range(cpu_count)])
    before_bytes, start_s = compute_unshared_pss_bytes([os.getpid()]), time.monotonic()
    journal = AffinityJournal(journal_path, "/", cpu_count)
    with mock.patch("os.sched_setaffinity", _pin_to_real_cpu):
        pool = MigrationPool(probes, journal, groups)
        threads = PreemptionThreads(probes, range(cpu_count), in_kernel=True)
    with closing(threads):
        wait_until(lambda: all(state.migration_tid for state in cpu_states), "the workers")
        ready_s = time.monotonic() - start_s
        pids = [os.getpid(), *get_fast_path_pids(probes)]
        # The template is a one-page ring, like a migration thread's.
        small_ring_bytes = syscall.describe(probes.maps["cpu_ring_template"])["memlock"]
        ring_bytes = 2 * small_ring_bytes + get_ring_bytes(cpu_count) - mmap.PAGESIZE
        row = {
            "cpus": cpu_count,
            "processes": len(pids),
            "threads": sum(len(os.listdir(f"/proc/{pid}/task")) for pid in pids),
            "start_s": round(ready_s, 2),
            "added_pss_mib": round((compute_unshared_pss_bytes(pids) - before_bytes) / 2**20, 1),
            "maps_mib": round(probes.map_bytes() / 2**20, 1),
            "rings_mib": round(cpu_count * ring_bytes / 2**20, 1),
        }
        pool.request_shutdown()
    journal.remove()
    return row


def run(bench: Bench) -> Result:
    # A new interpreter each time, since forking copies the page tables of whatever is loaded.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        path = str(bench.folder / "affinity.journal")
        rows = [pool.apply(_measure, (cpu_count, path)) for cpu_count in _CPU_COUNTS]
    smallest, largest = rows[0], rows[-1]
    added_mib = largest["added_pss_mib"] - smallest["added_pss_mib"]
    targets = [
        Target("more MiB of PSS for 256 CPUs", added_mib, at_most=8),
        Target("MiB of maps and rings", largest["maps_mib"] + largest["rings_mib"], at_most=64),
    ]
    return Result(rows, targets)
