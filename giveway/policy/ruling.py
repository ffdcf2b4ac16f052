"""What every colocation rule is given each round, and what it answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from enforcer.plan import Knob, Reason
from giveway.policy.evictions import Evicted, Release
from giveway.policy.node import Node
from giveway.policy.pods import Pod, Resource
from giveway.policy.workloads import Notice
from monitor.samples import CpuLimit, Memory, NodeMemory


class Harm(NamedTuple):
    """What the probes saw of one protected workload in one round."""

    waits: int = 0
    late_waits: int = 0
    batch_late_waits: int = 0  # The late ones that batch work could have caused.
    behind_ns: Mapping[str, int] = {}  # By the path of the batch workload that held the CPU.
    stall_ns: Mapping[str, int] = {}  # By the kinds of monitor.probes.STALL_KINDS.
    action_count: int = 0  # The fast path's preemptions and migrations for it.


@dataclass(frozen=True)
class Sample:
    """One round's measurements, by cgroup path. A missing key is a figure that is not known.

    The first round, and one that comes early, has a length of 0 and so no CPU use or harm.
    """

    at_ns: int = 0  # Monotonic.
    length_ns: int = 10**9
    wall_s: float = 0
    node_cpu_milli: int | None = None
    node_memory: NodeMemory | None = None
    # For pods, their containers and the limitable cgroups, each with its subtree.
    cpu_milli: Mapping[str, int] = field(default_factory=dict)
    throttled: frozenset[str] = frozenset()  # Those that waited on a quota.
    memory: Mapping[str, Memory] = field(default_factory=dict)  # For pods.
    # For each batch cgroup that takes a limit: a workload on v2, and its leaves on v1.
    batch_limits: Mapping[str, CpuLimit] = field(default_factory=dict)
    harm: Mapping[str, Harm] = field(default_factory=dict)  # For those that waited or stalled.
    # The cgroups above both protected and batch work whose memory limit caused reclaim.
    full: frozenset[str] = frozenset()
    # Suspensions of static priority by the batch floor. Format-1 recordings fix the name: there it
    # counts the quota reductions that reached the floor.
    floor_cuts: int = 0
    # The fast path is enabled and cannot preempt: batch work is real-time, or this is a dry run.
    cannot_preempt: bool = False
    link_bps: int | None = None  # The speed of the interface to shape. 0 if it reports none.


class Wish(NamedTuple):
    """A value for a knob of the cgroup at this path of the cpu hierarchy."""

    path: str
    knob: Knob
    value: int
    reason: Reason
    extra: int | None = None  # As in a Setting.


@dataclass(frozen=True)
class Ruling:
    """`status` and /metrics show the reason. Its figures end in _milli, _bytes, _ns or the like."""

    rule: str
    reason: Reason
    wishes: tuple[Wish, ...] = ()
    notices: tuple[Notice, ...] = ()
    releases: tuple[Release, ...] = ()
    offer: Mapping[Resource, int] | None = None


class View(NamedTuple):
    node: Node
    pods: Sequence[Pod]  # The same object for as long as no pod changes.
    sample: Sample
    evicted: tuple[Evicted, ...] = ()
    earlier: Mapping[str, Ruling] = {}  # This round's rulings so far, by rule.
