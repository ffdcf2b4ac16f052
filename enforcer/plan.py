"""What policies want, and what came of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from monitor.paths import Cgroup

Knob = Literal[
    "priority",
    "quota",
    "cpuset",
    "cookie",
    "affinity",
    "identity",
    "sysctl",
    "cpu-controller",
    "cpuset-controller",
    "burst",
    "network",
    "declared-shares",
    "declared-quota",
    "declared-memory",
    "eviction",
    "prediction",
    "offer",
    "memory.min",
    "memory.low",
    "memory.high",
    "memory.oom.group",
    "memory.wmark_ratio",
    "memory.wmark_scale_factor",
    "memory.wmark_min_adj",
    "memory.priority",
    "memory.use_priority_oom",
    "memory.pagecache_limit.enable",
    "memory.pagecache_limit.size",
    "memory.pagecache_limit.sync",
]

# The quota knob takes millicores, cpuset a mask, identity a bvt, and burst millionths of the
# owner's quota. These are the priority knob's values.
IDLE = 0
LOWEST_WEIGHT = 1
SUSPENDED = 2  # The owner's own priority. Only `Enforcer.suspend_priorities` uses it.
UNLIMITED = -1  # As the value of a quota or of a memory file.

MIN_QUOTA_US = 1000  # The kernel's limit.
LONG_PERIOD_US = 100_000  # The kernel's default period.
MILLION = 10**6


@dataclass(frozen=True)
class Reason:
    code: str
    figures: Mapping[str, int | float | str] = field(default_factory=dict)


class Goal(NamedTuple):
    """The part of a setting that decides what is written."""

    value: int
    extra: int | None = None


@dataclass(frozen=True)
class Setting:
    cgroup: Cgroup
    knob: Knob
    value: int
    reason: Reason
    group: str | None = None  # What the cookie knob takes in place of a value. None is no cookie.
    extra: int | None = None  # For a burst, its us per LONG_PERIOD_US.


# Everything that should be in force, one setting per knob. Knobs left out are restored.
Plan = tuple[Setting, ...]

Result = Literal["written", "repaired", "restored", "gone", "contested", "failed", "dry-run"]


@dataclass(frozen=True)
class Outcome:
    path: str
    knob: Knob
    result: Result
    detail: str = ""
    written_ns: int | None = None  # When a setting's last write returned.
