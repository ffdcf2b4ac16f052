"""The settings, under the names that the YAML file uses."""

from typing import Annotated, Literal

from msgspec import Meta, field

from giveway import defaults
from giveway.config.evictors import Evictors
from giveway.config.fields import AbsolutePath, Int32, Name, Quantity, Section
from giveway.config.kubernetes import Kubernetes
from giveway.config.network import Network
from giveway.config.offers import Colocation, Headroom
from giveway.config.recorder import Recorder
from giveway.config.slo import CpuBurst, QosStrategy, SystemStrategy, Thresholds
from giveway.config.squeeze import Squeeze
from giveway.policy.pods import GROUP_LABEL, POLICY_LABEL, Class, Qos, Resource

MAX_WORKLOADS = 4096

Microseconds = Annotated[int, Meta(ge=10, le=1_000_000)]
LabelValue = Annotated[str, Meta(max_length=256)]
Annotation = Annotated[str, Meta(max_length=65536)]
UNIT_SUFFIXES = (".service", ".scope", ".slice", ".socket", ".mount", ".swap")
Kind = Literal["path", "glob", "unit", "container"]
_KINDS: tuple[Kind, ...] = ("path", "glob", "unit", "container")


class Selector(Section, frozen=True):
    """Names the cgroups of one workload, which need not be running."""

    class_: Class = field(name="class")
    name: Name | None = None
    path: AbsolutePath | None = None
    glob: AbsolutePath | None = None
    unit: Name | None = None
    container: Name | None = None
    delay_target_microseconds: Microseconds | None = None
    labels: dict[Name, LabelValue] = field(default_factory=dict)
    annotations: dict[Name, Annotation] = field(default_factory=dict)
    qos: Qos | None = None
    priority: Int32 | None = None
    requests: dict[Resource, Quantity] = field(default_factory=dict)
    limits: dict[Resource, Quantity] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.class_, self.name, self.pattern))  # A dict has no hash.

    def __post_init__(self) -> None:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError("Expected exactly one of `path`, `glob`, `unit` and `container`")
        if self.unit and "/" in self.unit:
            raise ValueError("Expected a unit's name, not a path, for `unit`")
        if self.class_ == "batch" and self.delay_target_microseconds:
            raise ValueError("Expected `delayTargetMicroseconds` only with `class: protect`")
        if self.qos and (self.qos == "BE") != (self.class_ == "batch"):
            raise ValueError("Expected `qos: BE` with `class: batch`, and only there")
        for key in self.labels.keys() - {GROUP_LABEL, POLICY_LABEL}:
            if "core-sched" in key:
                raise ValueError(f"Expected `{GROUP_LABEL}` or `{POLICY_LABEL}`, not `{key}`")

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @property
    def pattern(self) -> str:
        return str(getattr(self, self.kind))

    @property
    def label(self) -> str:
        return self.name or self.pattern

    def describe(self) -> dict[str, str]:
        return {"name": self.label, "class": self.class_, self.kind: self.pattern}


class Host(Section, frozen=True):
    """What a plain host says of itself in place of a Node object."""

    name: Name | None = None
    labels: dict[Name, LabelValue] = field(default_factory=dict)
    annotations: dict[Name, Annotation] = field(default_factory=dict)
    reserved: dict[Literal["cpu", "memory"], Quantity] = field(default_factory=dict)


class Config(Section, frozen=True):
    workloads: Annotated[tuple[Selector, ...], Meta(max_length=MAX_WORKLOADS)] = ()
    delay_target_microseconds: Microseconds = defaults.DELAY_TARGET_US
    late_waits_percent: Annotated[float, Meta(ge=0, le=50)] = 1
    standing: bool = True
    reflex: bool = True
    migration: bool = True
    lock_boost: bool = True
    batch_floor_percent: Annotated[int, Meta(ge=0, le=50)] = 10
    keep_batch_off_siblings: bool = False
    listen: str = defaults.LISTEN
    exec_parent: AbsolutePath = "/"
    docker_socket: AbsolutePath = "/run/docker.sock"
    node: Host = field(default_factory=Host)
    thresholds: Thresholds = field(default=Thresholds(), name="resourceUsedThresholdWithBE")
    qos: QosStrategy = field(default=QosStrategy(), name="resourceQOSStrategy")
    cpu_burst: CpuBurst = field(default=CpuBurst(), name="cpuBurstStrategy")
    system: SystemStrategy = field(default=SystemStrategy(), name="systemStrategy")
    evictors: Evictors = field(default_factory=Evictors)
    memory_squeeze: Squeeze = field(default_factory=Squeeze)
    memory_headroom: Headroom = field(default_factory=Headroom)
    colocation: Colocation = field(default_factory=Colocation)
    network: Network = field(default_factory=Network)
    kubernetes: Kubernetes = field(default_factory=Kubernetes)
    flight_recorder: Recorder = field(default_factory=Recorder)
