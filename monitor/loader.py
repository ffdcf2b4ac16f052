"""Builds the probes for the running kernel and attaches them."""

import platform
import resource
from contextlib import ExitStack, closing, suppress

from monitor import kernel_fields, syscall
from monitor.btf import Btf
from monitor.cgroups import Hierarchy
from monitor.compiler import compile_probes
from monitor.errors import GivewayError
from monitor.fast_path import REACTION_BOUNDS_NS
from monitor.layout import CONSTANTS, read_source
from monitor.probes import MAPS, Probes
from monitor.processes import require_root
from monitor.topology import possible_cpu_count, sibling_threads

# bcc rewrites only the text it is given, not includes, so the files are joined in this order.
_SOURCES = (
    *("layout.h", "kernel.h", "identity.c", "events.c", "throttle.c", "holders.c", "smt.c"),
    *("waiters.c", "late_waits.c", "preemption.c", "lock_boost.c", "migration.c"),
    *("batch_floor.c", "runqueue.c", "reclaim.c"),
)
# Ends are attached before beginnings, so that nothing is begun that would never be ended.
_SCHEDULER_TRACEPOINTS = (
    *("sched_switch", "sched_migrate_task", "sched_wakeup", "sched_wakeup_new"),
    *("hrtimer_expire_entry", "sched_process_exec"),
)
_STALL_TRACEPOINTS = {
    "mm_vmscan_direct_reclaim": "direct",
    "mm_vmscan_node_reclaim": "direct",
    "mm_vmscan_memcg_reclaim": "memcg",
    "mm_compaction": "compaction",
}
_MAX_SHARDS = 8


def sizes(cpu_count: int, online_count: int) -> dict[str, int]:
    """How the maps grow with the machine.

    Neighbouring CPUs share a shard, as they tend to share a cache. Only those online count, or in
    a virtual machine with room for hundreds, all that it has would fall into the first shard.
    """
    shards = min(cpu_count, _MAX_SHARDS)
    return {
        "CPUS": cpu_count,
        "SHARDS": shards,
        "CPUS_PER_SHARD": -(-online_count // shards),
        "STAMP_BITS": max(15, min(17, (512 * cpu_count - 1).bit_length())),
    }


def _stall_tracepoints(btf: Btf) -> dict[str, str]:
    return {
        name: kind for name, kind in _STALL_TRACEPOINTS.items() if btf.tracepoint_id(f"{name}_end")
    }


def _hooks(btf: Btf) -> dict[str, str]:
    """Tracepoint -> function, in the order of attaching."""
    return {name: f"on_{name}" for name in _SCHEDULER_TRACEPOINTS} | {
        f"{name}_{side}": f"on_{kind}_{side}"
        for name, kind in _stall_tracepoints(btf).items()
        for side in ("end", "begin")
    }


def signals(btf: Btf) -> list[str]:
    """Those that only some kernels can give."""
    optional = {
        "throttling": kernel_fields.throttle_fields(btf),
        "forced_idle": kernel_fields.core_scheduling_fields(btf),
    }
    return sorted(
        {*(name for name in optional if optional[name]), *_stall_tracepoints(btf).values()}
    )


def load_probes(hierarchy: Hierarchy, event_pages: int = 1, cpu_count: int | None = None) -> Probes:
    """Attach the probes, with `event_pages` (a power of two) of ring for streamed events."""
    require_root("loading BPF probes")
    if platform.machine() != "x86_64":
        raise GivewayError(
            f"the probes are read in ways that are safe on x86-64 only, not {platform.machine()}.",
            "use an x86-64 machine.",
        )
    with suppress(ValueError):  # Only Linux 5.10 charges programs and maps to this limit.
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY,) * 2)
    with closing(Btf(hierarchy.root)) as btf:
        macros = kernel_fields.definitions(btf)
        hooks, given = _hooks(btf), signals(btf)
        tracepoint_ids = {name: btf.tracepoint_id(name) for name in hooks}
    siblings = sibling_threads(hierarchy.root)
    shape = sizes(cpu_count or possible_cpu_count(hierarchy.root), len(siblings))
    # Each costs the verifier a copy of a loop, so only as many as a core has.
    most_siblings = max(1, *map(len, siblings.values()))
    macros |= shape | {"MOST_SIBLINGS": min(most_siblings, CONSTANTS["SIBLINGS"])}
    macros |= {"EVENT_PAGES": event_pages, "CGROUP_V2": int(hierarchy.version == 2)}
    macros["REACTION_BOUNDS_NS"] = ", ".join(map(str, REACTION_BOUNDS_NS))
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    source += "".join(map(read_source, _SOURCES))
    maps, code = compile_probes(source, MAPS, sorted(set(hooks.values())))

    probes = Probes(maps, {}, [], shape["CPUS"], shape["SHARDS"], given)
    with ExitStack() as on_failure:
        on_failure.callback(probes.close)
        probes.initialise()
        for name, btf_id in tracepoint_ids.items():
            try:
                program = syscall.load_program(f"gw_{name}", code[hooks[name]], btf_id or 0)
                probes.programs[name] = program
                probes.links.append(syscall.attach(program))
            except OSError as error:
                raise GivewayError(
                    f"the kernel refused the probe on {name}: {error.strerror}.",
                    "check for CAP_BPF and CAP_PERFMON, for CONFIG_BPF_EVENTS, and that "
                    "/sys/kernel/security/lockdown is not set to confidentiality.",
                ) from None
        on_failure.pop_all()
    return probes
