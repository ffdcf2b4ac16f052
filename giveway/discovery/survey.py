"""Reads the facts about batch cgroups and their ancestors that the policies need."""

import os
from collections.abc import Sequence

from enforcer.quota import limit_millicores
from giveway.discovery.kubelet import is_pod
from giveway.policy.cpu_limits import QuotaCgroup
from giveway.policy.standing import Layout
from giveway.policy.workloads import Workload
from monitor import paths
from monitor.cgroups import Hierarchy
from monitor.paths import Cgroup
from monitor.tree import Tree


class Survey:
    """Made for one tree and set of workloads. What can change without them is read each time."""

    def __init__(self, hierarchy: Hierarchy, tree: Tree, workloads: Sequence[Workload]) -> None:
        self._hierarchy, self._tree = hierarchy, tree
        self._batch = {w.path for w in workloads if w.class_ == "batch"}
        mixed = {a for w in workloads if w.class_ == "protect" for a in paths.ancestors(w.path)}
        self._above = {a for path in self._batch for a in paths.ancestors(path)} - mixed - {"/"}
        # Siblings have the same controllers, so one speaks for all.
        self._spokesmen = {paths.parent(path): path for path in self._batch | self._above}
        # A v1 parent's limit would make the kernel refuse a new child's, so there only leaves.
        self._limitable_paths = self._batch
        self._inner: set[str] = set()
        if hierarchy.version == 1:
            parents = {paths.parent(path) for path in tree}
            self._limitable_paths = {  # An empty pod is about to be a parent.
                p for p in tree.keys() - parents if paths.nearest(p, self._batch) and not is_pod(p)
            }
            self._inner = {p for p in parents if paths.nearest(p, self._batch)}
        self.batch_cgroups = [self._cgroup(path) for path in sorted(self._limitable_paths)]
        self._quota_parents = {paths.parent(path) for path in self._limitable_paths}
        self._limitable: tuple[object, dict[int, QuotaCgroup]] = (None, {})

    def layout(self) -> Layout:
        hierarchy = self._hierarchy
        lacking = {p for p, one in self._spokesmen.items() if not hierarchy.has_cpu_controller(one)}
        able = [one for parent, one in self._spokesmen.items() if parent not in lacking]
        return Layout(
            self._tree,
            with_own_tasks=frozenset(p for p in self._above if hierarchy.first_task(p) is not None),
            without_cpu_controller=frozenset(
                p
                for p in (self._batch | self._above if lacking else ())
                if paths.parent(p) in lacking
            ),
            # The last is for the case that every batch cgroup has just vanished.
            has_idle_file=any(hierarchy.has_file(path, "cpu.idle") for path in able)
            or not any(hierarchy.has_file(path, "cgroup.procs") for path in able),
        )

    def limitable(self, layout: Layout) -> dict[int, QuotaCgroup]:
        """Returns the same object for as long as nothing has changed."""
        ceilings = self._ceilings() if self._hierarchy.version == 1 else {}
        inputs = (ceilings, layout.without_cpu_controller)
        if inputs != self._limitable[0]:
            usable = self._limitable_paths - layout.without_cpu_controller
            found = [QuotaCgroup(self._cgroup(p), ceilings.get(paths.parent(p))) for p in usable]
            self._limitable = (inputs, {limitable.cgroup.id: limitable for limitable in found})
        return self._limitable[1]

    def cpusets(self) -> tuple[list[Cgroup], list[str]]:
        """The cpusets that confine batch work, and the cgroups that have none.

        On v1 a narrowed parent refuses a new child more, so it is narrowed only if it holds tasks.
        So is a workload's top: runtimes copy its set into a new container, which would keep it.
        """
        occupied = {path for path in self._inner if self._hierarchy.first_task(path) is not None}
        chosen = self._limitable_paths | {p for p in self._inner if paths.nearest(p, occupied)}
        if self._hierarchy.version == 1:
            chosen -= {p for p in chosen & self._batch if self._hierarchy.first_task(p) is None}
        found, lacking = [], []
        for path in sorted(chosen):
            try:
                twin = self._hierarchy.twin(path, "cpuset") or path
                folder = self._hierarchy.folder(twin, "cpuset")
                os.stat(f"{folder}/cpuset.cpus")
                found.append(Cgroup(twin, os.stat(folder).st_ino))
            except (KeyError, OSError):
                lacking.append(path)
        return found, lacking

    def _cgroup(self, path: str) -> Cgroup:
        return Cgroup(path, self._tree[path])

    def _ceilings(self) -> dict[str, int]:
        """The tightest quota at or above each parent. v1 refuses a child anything larger."""
        chains = {path: (path, *paths.ancestors(path))[:-1] for path in self._quota_parents}
        own = {
            path: limit
            for path in {path for chain in chains.values() for path in chain}
            if (limit := limit_millicores(self._hierarchy, self._cgroup(path)))
        }
        limits = {path: [own[p] for p in chain if p in own] for path, chain in chains.items()}
        return {path: min(found) for path, found in limits.items() if found}
