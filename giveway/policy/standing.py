"""Static priority: which cgroups get the minimum weight or cpu.idle.

Either ranks a cgroup only against its siblings. So it goes on the highest cgroup that holds nothing
but batch work, and takes effect only for protected workloads under that cgroup's parent.

Under cpu.idle the kernel refuses every write of a weight, which aborts a container's start or
update. So cpu.idle goes only where nobody writes one: on the batch cgroup of `giveway exec`, and on
a BestEffort pod, which cannot be resized.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from enforcer.plan import IDLE, LOWEST_WEIGHT, Plan, Reason, Setting
from giveway.policy.kubepods import level_of
from giveway.policy.workloads import Notice, Workload
from monitor import paths
from monitor.paths import Cgroup


@dataclass(frozen=True)
class Layout:
    """Facts about the batch workloads and their ancestors."""

    tree: Mapping[str, int]
    with_own_tasks: frozenset[str]
    without_cpu_controller: frozenset[str]
    has_idle_file: bool


def _batch_only(batch: set[str], layout: Layout) -> set[str]:
    """The batch workloads, and the ancestors that hold nothing else and are not about to."""
    others = Counter(paths.parent(path) for path in layout.tree if path != "/")
    found, unvisited = set(batch), [path for path in batch if not level_of(path)]
    while unvisited:
        above = paths.parent(unvisited.pop())
        others[above] -= 1
        shared = above == "/" or above in layout.with_own_tasks
        if not others[above] and not shared and level_of(above) not in ("kubepods", "burstable"):
            found.add(above)
            unvisited.append(above)
    return found


def _kubelets_level(path: str) -> str | None:
    """The kubepods or QoS cgroup that is, or is closest above, this one."""
    if "kubepods" not in path:
        return None
    return next((top for top in (path, *paths.ancestors(path)) if level_of(top)), None)


def _best_effort_pods(batch: set[str], layout: Layout) -> list[str]:
    """Only those with a container, since the kubelet writes a pod's weight as it makes it."""
    parents = {paths.parent(path) for path in layout.tree if "besteffort" in path}
    return sorted(
        path
        for path in parents - layout.without_cpu_controller
        if level_of(paths.parent(path)) == "besteffort" and paths.nearest(path, batch)
    )


def _outside(top: str, ordered: Sequence[str]) -> str | None:
    """In sorted order, if any path is outside a subtree then the first or last is."""
    return next((p for p in (*ordered[:1], *ordered[-1:]) if not paths.is_within(p, top)), None)


def _no_controller(path: str) -> Notice:
    unit = paths.name(path)
    systemctl = "systemctl --user" if "/user@" in paths.parent(path) else "sudo systemctl"
    return Notice(
        "no-cpu-controller",
        path,
        f"cannot limit {path}: the cpu controller is not enabled in its parent.",
        f"{systemctl} set-property --runtime {unit} CPUWeight=100"
        if unit.endswith((".service", ".scope", ".slice"))
        else f"write +cpu to cgroup.subtree_control in {paths.parent(path)} and its ancestors.",
    )


def _cannot_bite(mark: str, protected: str) -> Notice:
    common = next(above for above in paths.ancestors(mark) if paths.is_within(protected, above))
    return Notice(
        "idle-cannot-bite",
        mark,
        f"the low priority of {mark} counts only within {paths.parent(mark)}, which holds other "
        f"work too. Only the fast path (`reflex`) protects {protected} from it.",
        f"move the batch work to a cgroup of its own directly under {common} "
        "(with systemd: a slice of its own; or start it with `giveway exec --class batch`).",
    )


def _weighs_as_burstable(level: str) -> Notice:
    return Notice(
        "batch-is-burstable",
        level,
        f"batch pods in {level} compete with Guaranteed pods at the weight of all Burstable pods. "
        "Only the fast path (`reflex`) protects those from them.",
        "make batch pods BestEffort: request nothing, or only batch-cpu and batch-memory.",
    )


def decide(workloads: Sequence[Workload], layout: Layout) -> tuple[Plan, list[Notice]]:
    batch = {workload.path for workload in workloads if workload.class_ == "batch"}
    protected = sorted(workload.path for workload in workloads if workload.class_ == "protect")
    exec_paths = {workload.path for workload in workloads if workload.implied}
    batch_only = _batch_only(batch, layout) if protected else batch
    marks = {
        next(top for top in (path, *paths.ancestors(path)) if paths.parent(top) not in batch_only)
        for path in batch
    }
    settings = [
        Setting(Cgroup(pod, layout.tree[pod]), "priority", IDLE, Reason("best-effort-pod"))
        for pod in (_best_effort_pods(batch, layout) if layout.has_idle_file else ())
    ]
    notices = [_no_controller(path) for path in sorted(batch & layout.without_cpu_controller)]
    levels = set()
    for mark in sorted(marks - layout.without_cpu_controller):
        if level := _kubelets_level(mark):
            if level != mark and level_of(level) == "besteffort":
                continue  # A weight here only divides besteffort's share, as the pods declare.
            value, why = LOWEST_WEIGHT, "kubelet-writes-weight"
            levels.add(level)
        elif mark not in exec_paths:
            value, why = LOWEST_WEIGHT, "batch-workload" if mark in batch else "holds-only-batch"
        elif layout.has_idle_file:
            value, why = IDLE, "batch-workload"
        else:
            value, why = LOWEST_WEIGHT, "kernel-lacks-cpu-idle"
        settings.append(Setting(Cgroup(mark, layout.tree[mark]), "priority", value, Reason(why)))
        if not level and (outsider := _outside(paths.parent(mark), protected)):
            notices.append(_cannot_bite(mark, outsider))
    for level in sorted(levels):
        if level_of(level) == "burstable" and _outside(level, protected):
            notices.append(_weighs_as_burstable(level))
    return tuple(settings), notices
