"""Gathers what the colocation rules see: the node, and a round's sample."""

import mmap
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from enforcer.quota import limit_millicores
from giveway.config.model import Host
from giveway.policy.node import Amount, Node
from giveway.policy.pods import Pod
from giveway.policy.quantity import resource_amount
from giveway.policy.ruling import Harm, Sample
from monitor import census, paths
from monitor.cgroups import Hierarchy
from monitor.delays import Delays, merge
from monitor.fullness import Fullness, shared_ancestors
from monitor.paths import Cgroup
from monitor.probes import STALL_KINDS
from monitor.samples import CpuLimit, Memory
from monitor.topology import describe_cpu, online_cpus
from monitor.window import Window

# Rounds also run on request, and /proc/stat counts in hundredths of a second.
_SHORTEST_NS = 7 * 10**8


class Sampler:
    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy = hierarchy
        self._windows: list[Window] = []
        self._busy_ns: int | None = None
        self._floor_count = 0
        self._cannot_preempt = False
        self._fullness = Fullness(hierarchy)
        self._shared: tuple[object, set[str]] = (None, set())
        self._node: tuple[object, Node] = (None, Node(Amount(), Amount()))

    def note(self, window: Window, floor_count: int, cannot_preempt: bool) -> bool:
        """Returns whether enough time has passed for the next sample to have rates."""
        if self._busy_ns is None:
            self._busy_ns = census.node_busy_ns(self._hierarchy.root)
            return False
        self._windows.append(window)
        self._floor_count += floor_count
        self._cannot_preempt |= cannot_preempt
        return self._length_ns() >= _SHORTEST_NS

    def node(self, host: Host, sample: Sample) -> Node:
        """The same object for as long as the machine and what it says of itself are the same."""
        root, memory = self._hierarchy.root, sample.node_memory
        online, total_bytes = online_cpus(root), memory.total_bytes if memory else 0
        if (host, online, total_bytes) != self._node[0]:
            capacity = Amount(1000 * len(online), total_bytes)
            allocatable = Amount(
                max(capacity[0] - resource_amount("cpu", host.reserved.get("cpu", "0")), 0),
                max(capacity[1] - resource_amount("memory", host.reserved.get("memory", "0")), 0),
            )
            cpus = tuple(describe_cpu(root, cpu) for cpu in online)
            node = Node(
                capacity, allocatable, cpus, host.labels, host.annotations, None, mmap.PAGESIZE
            )
            self._node = (host, online, total_bytes), node
        return self._node[1]

    def sample(
        self, now_ns: int, pods: Sequence[Pod], limitable: Collection[Cgroup], with_memory: bool
    ) -> Sample:
        root = self._hierarchy.root
        levels = Sample(
            now_ns,
            0,
            time.time(),
            node_memory=census.node_memory(root),
            memory=self._memory(pods) if with_memory else {},
            batch_limits={cgroup.path: self._limit(cgroup) for cgroup in limitable},
        )
        if (length_ns := self._length_ns()) < _SHORTEST_NS:
            return levels
        parts = [window.delays for window in self._windows]
        delays = parts[0] if len(parts) == 1 else merge(parts)
        before_ns, self._busy_ns = self._busy_ns, census.node_busy_ns(root)
        busy_ns = None if self._busy_ns is None or before_ns is None else self._busy_ns - before_ns
        wanted = {pod.path for pod in pods if pod.cgroup}
        wanted |= {c.cgroup.path for pod in pods for c in pod.containers if c.cgroup}
        run_ns, throttled = _roll_up(delays, wanted | levels.batch_limits.keys())
        sample = replace(
            levels,
            length_ns=length_ns,
            node_cpu_milli=None if busy_ns is None else 1000 * max(busy_ns, 0) // length_ns,
            cpu_milli={path: 1000 * ns // length_ns for path, ns in run_ns.items()},
            throttled=throttled,
            harm=_harm(delays, {pod.path: pod.class_ for pod in pods if pod.cgroup}),
            full=self._full(pods) if with_memory else frozenset(),
            floor_cuts=self._floor_count,
            cannot_preempt=self._cannot_preempt,
        )
        self._windows, self._floor_count, self._cannot_preempt = [], 0, False
        return sample

    def _length_ns(self) -> int:
        return sum(window.length_ns for window in self._windows)

    def _memory(self, pods: Sequence[Pod]) -> dict[str, Memory]:
        hierarchy = self._hierarchy
        return {
            pod.path: memory
            for pod in pods
            if pod.cgroup
            and (twin := hierarchy.twin(pod.path, "memory"))
            and (memory := census.cgroup_memory(hierarchy, twin))
        }

    def _full(self, pods: Sequence[Pod]) -> frozenset[str]:
        if pods is not self._shared[0]:
            classes = ([p.path for p in pods if p.class_ == c] for c in ("protect", "batch"))
            self._shared = pods, shared_ancestors(*classes)
        return self._fullness.read(self._shared[1])

    def _limit(self, cgroup: Cgroup) -> CpuLimit:
        twin = self._hierarchy.twin(cgroup.path, "cpuset")
        cpus = census.effective_cpus(self._hierarchy, twin) if twin else None
        return CpuLimit(cpus, limit_millicores(self._hierarchy, cgroup))


def _roll_up(delays: Delays, wanted: Collection[str]) -> tuple[dict[str, int], frozenset[str]]:
    """Each wanted subtree's CPU time, and those in which a task waited for a quota."""
    run_ns, throttled = dict.fromkeys(wanted, 0), set()
    columns = (delays.paths, delays.run_ns.tolist(), delays.throttled_ns.tolist())
    for path, ns, throttled_ns in zip(*columns, strict=True):
        for top in (path, *paths.ancestors(path)):
            if top in run_ns:
                run_ns[top] += ns
                if throttled_ns:
                    throttled.add(top)
    return run_ns, frozenset(throttled)


def _harm(delays: Delays, classes: Mapping[str, str]) -> dict[str, Harm]:
    delays = merge([delays], lambda path: paths.nearest(path, classes) or path)
    kinds = [classes.get(path) for path in delays.paths]
    behind: dict[int, dict[str, int]] = {}
    pairs = delays.waited_behind
    columns = (pairs.victim.tolist(), pairs.culprit.tolist(), pairs.time_ns.tolist())
    for victim, culprit, ns in zip(*columns, strict=True):
        if kinds[culprit] == "batch":
            behind.setdefault(victim, {})[delays.paths[culprit]] = ns
    counts = (
        delays.histogram.sum(axis=1),
        delays.late_count,
        delays.batch_count,
        delays.stall_ns,
        delays.preemption_count + delays.migration_count,
    )
    rows = zip(*(column.tolist() for column in counts), strict=True)
    return {
        delays.paths[row]: Harm(
            waits,
            late,
            by_batch,
            behind.get(row, {}),
            dict(zip(STALL_KINDS, stalls, strict=True)),
            action_count,
        )
        for row, (waits, late, by_batch, stalls, action_count) in enumerate(rows)
        if kinds[row] == "protect"
    }
