"""What this machine supports, what each lack costs, and the fix. Nothing is changed."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

from enforcer import coresched, identity
from enforcer.kernel import Kernel
from giveway.daemon.urgency import set_realtime_priority
from monitor import kernel_fields
from monitor.btf import Btf, btf_path
from monitor.cgroups import Hierarchy, read_text
from monitor.errors import GivewayError
from monitor.loader import load_probes, signals
from monitor.probes import STALL_KINDS
from monitor.processes import require_root
from monitor.topology import is_sched_ext_enabled, sibling_threads


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    required: bool
    detail: str
    fix: str | None = None


def _required(name: str, attempt: Callable[[], str]) -> Check:
    try:
        return Check(name, True, True, attempt())
    except GivewayError as error:
        return Check(name, False, True, error.cause, error.fix)


def _optional(name: str, ok: bool, gives: str, costs: str, fix: str) -> Check:
    return Check(name, ok, False, gives if ok else costs, None if ok else fix)


def _root() -> str:
    require_root("loading probes and writing cgroups")
    return "running as root"


def _cgroups(root: str) -> str:
    hierarchy = Hierarchy.find(root)
    hierarchy.require_writable()
    if hierarchy.version == 1:
        kind = "hybrid" if "" in hierarchy.mounts else "v1"
    elif "cpu" in (read_text(f"{hierarchy.mount}/cgroup.controllers") or "").split():
        kind = "v2"
    else:
        raise GivewayError(
            f"{hierarchy.mount} does not offer the cpu controller.",
            "remove cgroup_disable=cpu from the kernel's command line; in a container, mount the "
            "host's cgroups.",
        )
    return f"cgroup {kind}, cpu controller writable at {hierarchy.mount}"


def _probes(root: str) -> str:
    with closing(load_probes(Hierarchy.find(root))) as probes:
        return f"compiled by bcc and attached, with {probes.map_bytes() / 2**20:.0f} MiB of maps"


def _kernel_features(btf: Btf) -> Iterator[Check]:
    yield _optional(
        "cpu-idle",
        btf.field("task_group.idle") is not None,
        "BestEffort pods and `giveway exec` jobs can be marked idle",
        "no cpu.idle: BestEffort pods and `giveway exec` jobs get the minimum weight",
        "use Linux 5.15 or newer.",
    )
    yield _optional(
        "cpu-quota",
        btf.field("cfs_rq.runtime_remaining") is not None,
        "the suppress and burst rules can set quotas",
        "no CPU quotas: suppression works by cpuset only, and CPU burst not at all",
        "use a kernel built with CONFIG_CFS_BANDWIDTH=y.",
    )
    yield _optional(
        "migration",
        bool(kernel_fields.find_affinity_fields(btf)),
        "a waiting thread can be moved to a CPU that batch work holds",
        "no cpusets: a thread's own affinity cannot be recognised, so none is migrated",
        "use a kernel built with CONFIG_CPUSETS=y.",
    )
    lacking = [kind for kind in STALL_KINDS if kind not in signals(btf)]
    yield _optional(
        "reclaim",
        not lacking,
        "memory stalls are measured; sleep over memory.high has no tracepoint, and shows in PSI",
        f"these kinds of memory stall are absent: {', '.join(lacking)}",
        "use a kernel built with CONFIG_MEMCG=y and CONFIG_COMPACTION=y.",
    )
    clock = kernel_fields.throttle_fields(btf)
    yield _optional(
        "throttle-clock",
        "queue_throttled_total" in clock,
        "time throttled by a cgroup's own quota is told apart exactly",
        "throttled time can read short on a CPU below full speed; the rest counts as delay"
        if clock
        else "throttled time is absent, and counts as delay",
        "use Linux 6.6 or newer.",
    )


def _machine_features(root: str) -> Iterator[Check]:
    yield _optional(
        "smt",
        os.path.isdir(os.path.join(root, "sys/devices/system/cpu"))
        and any(sibling_threads(root).values()),
        "overlap with sibling threads is measured",
        "no CPU has a sibling thread: SMT figures are absent, and there is no overlap to prevent",
        "none is needed; to study SMT, use scripts/vm.",
    )
    yield _optional(
        "pressure",
        read_text(os.path.join(root, "proc/pressure/cpu")) is not None,
        "pressure figures are given for cgroups of the v2 tree",
        "PSI is off: pressure figures are absent",
        "boot with psi=1.",
    )
    with ThreadPoolExecutor(1) as short_lived:  # Priority belongs to a thread, and ends with it.
        real_time = short_lived.submit(set_realtime_priority).result()
    yield _optional(
        "real-time",
        real_time,
        "the fast path can take real-time priority",
        "real-time priority is refused: preemption may come a tick late, and no thread is migrated",
        "run as root with CAP_SYS_NICE, in a cpu cgroup that has a real-time budget.",
    )
    yield _optional(
        "scheduler",
        not is_sched_ext_enabled(root),
        "the kernel's own scheduler is in charge",
        "a sched_ext scheduler is running: it may ignore weights, and the fast path is off",
        "stop that scheduler.",
    )


def _smt_controls(hierarchy: Hierarchy) -> Iterator[Check]:
    kernel = Kernel(hierarchy)
    for name, lack, gives in (
        ("core-scheduling", coresched.lack(kernel), "cookies can be given"),
        ("group-identity", identity.lack(kernel), "cpu.bvt_warp_ns can be set"),
    ):
        yield Check(
            name, not lack, False, lack.cause if lack else gives, lack.fix if lack else None
        )


def run_checks(root: str) -> list[Check]:
    checks = [
        _required("root", _root),
        _required("cgroups", lambda: _cgroups(root)),
        _required("btf", lambda: f"kernel types at {btf_path(root)}"),
        _required("probes", lambda: _probes(root)),
    ]
    with suppress(GivewayError), closing(Btf(root)) as btf:  # A required check has said why.
        checks += _kernel_features(btf)
    with suppress(GivewayError):
        checks += _smt_controls(Hierarchy.find(root))
    return [*checks, *_machine_features(root)]
