"""Keeps batch work off the cores on which protected work is busy, where cookies cannot be had."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from enforcer.plan import Plan, Reason, Setting
from giveway.policy.workloads import Notice
from monitor.cpulists import cpu_mask
from monitor.paths import Cgroup

BUSY_SHARE = 0.2
MIN_BATCH_CPU_SHARE = 0.1
HOLD_NS = 5 * 10**9  # Each change of a cpuset moves tasks, so a core is not given back at once.

Core = tuple[int, ...]
State = Mapping[Core, int]  # Until when each core stays reserved.

_CROWDED = Notice(
    "no-core-to-spare",
    "",
    "protected work is busy on so many cores that batch work shares the least busy of them.",
    "pin the protected work to fewer cores, or use `cpuPolicy: coreSched`.",
)


class Load(NamedTuple):
    end_ns: int
    length_ns: int
    siblings: Mapping[int, Sequence[int]]
    protected_ns: Sequence[int]  # By CPU.


def decide(load: Load, batch: Sequence[Cgroup], state: State) -> tuple[Plan, State, list[Notice]]:
    cores = {tuple(sorted([cpu, *others])) for cpu, others in load.siblings.items() if others}
    busy_ns = {core: sum(load.protected_ns[cpu] for cpu in core) for core in cores}
    held = {
        core: until_ns
        for core, until_ns in state.items()
        if until_ns > load.end_ns and core in cores
    }
    held |= {
        core: load.end_ns + HOLD_NS
        for core in cores
        if busy_ns[core] >= BUSY_SHARE * load.length_ns
    }

    allowed = set(load.siblings)
    least = math.ceil(MIN_BATCH_CPU_SHARE * len(allowed))
    reserved = 0
    for core in sorted(held, key=lambda core: (-busy_ns[core], core)):
        if len(allowed) - len(core) >= least:
            allowed -= set(core)
            reserved += 1
    reason = Reason("protected-cores-busy", {"busy_cores": len(held), "reserved_cores": reserved})
    mask = cpu_mask(allowed)
    plan = tuple(Setting(cgroup, "cpuset", mask, reason) for cgroup in batch) if reserved else ()
    return plan, held, [_CROWDED] if batch and reserved < len(held) else []


def no_cpuset(path: str) -> Notice:
    return Notice(
        "no-cpuset-controller",
        path,
        f"cannot confine {path} to some CPUs: it has no cpuset.",
        "enable the cpuset controller in its parent; on cgroup v1, give it a cpuset of that path.",
    )
