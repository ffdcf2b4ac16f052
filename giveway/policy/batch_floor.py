"""The batch floor: which static priorities to suspend while batch workloads are starved.

BPF repeats a workload's starvation event until its deficit is repaid, and then sends one that ends
it. A workload that stops being runnable gets no final event, so its entry expires.
"""

from collections.abc import Iterable, Mapping

from enforcer.plan import Plan
from giveway.policy.kubepods import level_of
from monitor import paths
from monitor.paths import Cgroup

EVENT_TIMEOUT_NS = 100_000_000

# The id of each starved workload, and when its entry expires.
Starved = Mapping[int, int]


def update_starved(
    starved: Starved, events: Iterable[tuple[int, int, bool]], now_ns: int
) -> Starved:
    """Apply `events`, each (at_ns, workload_id, is_starved), and drop the expired entries."""
    expiry_ns = dict(starved)
    for at_ns, workload_id, is_starved in events:
        expiry_ns[workload_id] = at_ns + EVENT_TIMEOUT_NS if is_starved else now_ns
    return {id_: until_ns for id_, until_ns in expiry_ns.items() if until_ns > now_ns}


def index_suspendable(priorities: Plan) -> dict[str, Cgroup]:
    """Return the cgroups of `priorities` by path, except where a suspension gains nothing.

    The kubelet itself gives the minimum weight to its besteffort cgroup and to each pod in it.
    """
    return {
        setting.cgroup.path: setting.cgroup
        for setting in priorities
        if setting.reason.code != "best-effort-pod"
        and level_of(setting.cgroup.path) != "besteffort"
    }


def select_suspensions(
    starved: Starved, batch_paths: Mapping[int, str], suspendable: Mapping[str, Cgroup]
) -> dict[str, Cgroup]:
    """Map each starved workload's path to the cgroup that carries its static priority."""
    starved_paths = (batch_paths[id_] for id_ in starved if id_ in batch_paths)
    return {
        path: suspendable[carrier]
        for path in starved_paths
        if (carrier := paths.nearest(path, suspendable))
    }
