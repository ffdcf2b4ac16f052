"""What the control loop reports about the fast path's process."""

from itertools import takewhile

from giveway.config.model import Config
from giveway.policy.workloads import Notice
from monitor.fast_path import Limitation
from monitor.probes import Probes

# Limitation -> code, cause and fix.
_OF_PREEMPTION = {
    Limitation.NO_REALTIME_PRIORITY: (
        "reflex-not-real-time",
        "the fast path was refused real-time priority. Static priority and the batch floor still "
        "apply, preemption may come a tick late, and no thread is migrated.",
        "grant CAP_SYS_NICE, and run giveway in a cpu cgroup that has a real-time budget "
        "(cpu.rt_runtime_us), such as the root.",
    ),
    Limitation.NO_PREEMPTION: (
        "no-preemption",
        "a forced wake-up preempted nothing in the fast path's start-up test, so only static "
        "priority and the batch floor apply.",
        "report the kernel's version and configuration as a bug.",
    ),
    Limitation.SLOW_PREEMPTION: (
        "slow-preemption",
        "this kernel wakes a BPF ring's readers only for input, so each preemption runs Python, "
        "and no thread is migrated.",
        "report the kernel's version as a bug.",
    ),
    Limitation.SCHED_EXT: (
        "sched-ext",
        "a sched_ext scheduler is running. The fast path is off, and that scheduler may ignore "
        "weights too.",
        "stop that scheduler; the fast path resumes within a second.",
    ),
    Limitation.UNCOVERED_CPUS: (
        "cpus-outside-cpuset",
        "giveway's own cpuset lacks some online CPUs, on which the fast path cannot act.",
        "run giveway in a cpuset that has every CPU that batch work may use.",
    ),
}
_OF_MIGRATION = {
    Limitation.PID_NAMESPACE: (
        "migration-pid-namespace",
        "giveway is not in the host's PID namespace, so it cannot name a thread to migrate.",
        "run it in the host's PID namespace (hostPID: true, or docker run --pid host).",
    ),
    Limitation.NO_JOURNAL: (
        "migration-no-journal",
        "affinity.journal cannot be created in the state directory, so no thread is migrated.",
        "free space there; giveway retries every 10 s.",
    ),
    Limitation.DROPS_OFFLINE_CPUS: (
        "migration-offline-cpus",
        "some possible CPUs are offline, and restoring a mask would drop them from it. Threads in "
        "the root cpuset are therefore not migrated.",
        "put the protected workload in a cpuset (systemd: AllowedCPUs=), or use Linux 6.12.",
    ),
}


def get_fast_path_diagnostics(probes: Probes, config: Config) -> list[Notice]:
    if not config.reflex:
        return []
    limitations = Limitation(probes.settings().fast_path.limitations)
    texts = _OF_PREEMPTION | _OF_MIGRATION if config.migration else _OF_PREEMPTION
    return [
        Notice(code, "", cause, fix)
        for limitation, (code, cause, fix) in texts.items()
        if limitation in limitations
    ]


def get_fast_path_pids(probes: Probes) -> list[int]:
    """Return the pids of the migration workers."""
    groups = probes.array("cpu_groups", "cpu_group", probes.cpu_count)
    return list(takewhile(bool, (group.worker_pid for group in groups)))
