"""How much CPU batch work as a whole is really allowed."""

from collections.abc import Collection, Mapping, Sequence

from giveway.policy.pods import Pod
from giveway.policy.ruling import View
from monitor import paths

Groups = Mapping[str, Sequence[str]]


def grouped(limited: Collection[str], batch: Sequence[Pod]) -> Groups:
    """The limited cgroups, by the outermost pod or limited cgroup that holds them."""
    tops = {*limited, *(pod.path for pod in batch)}
    outermost: dict[str, str | None] = {}  # By parent, which thousands may share.
    groups: dict[str, list[str]] = {}
    for path in limited:
        if (parent := paths.parent(path)) not in outermost:
            above = [top for top in paths.ancestors(path) if top in tops]
            outermost[parent] = above[-1] if above else None
        groups.setdefault(outermost[parent] or path, []).append(path)
    # A cgroup with no work in it has no use for its allowance.
    parents = {paths.parent(pod.path) for pod in batch}
    in_use = {pod.path for pod in batch}
    in_use.update(parents, *map(paths.ancestors, parents))
    return {top: members for top, members in groups.items() if top in in_use}


def real_limit_milli(groups: Groups, view: View) -> int:
    """A group runs on its smallest cpuset, since a sandbox's wider one is of no use to it."""
    limits, used = view.sample.batch_limits, view.sample.cpu_milli
    capacity = view.node.capacity.cpu_milli
    every_cpu = (1 << -(-capacity // 1000)) - 1

    def quota_milli(path: str) -> int:
        quota = limits[path].quota_milli
        # A quota that the last window's use exceeded was not in force throughout that window.
        return capacity if quota is None or used.get(path, 0) * 4 > quota * 5 else quota

    cpus = total = 0
    for top, members in groups.items():
        if len(members) == 1:
            mask, quota = limits[members[0]].cpus or every_cpu, quota_milli(members[0])
        else:
            mask = min((limits[path].cpus or every_cpu for path in members), key=int.bit_count)
            quota = quota_milli(top) if top in limits else sum(map(quota_milli, members))
        cpus |= mask
        total += min(quota, 1000 * mask.bit_count())
    limit = min(total, 1000 * cpus.bit_count(), capacity) if groups else capacity
    suppress = view.earlier.get("suppress")
    return min(limit, int(suppress.reason.figures.get("limit_milli", limit))) if suppress else limit
