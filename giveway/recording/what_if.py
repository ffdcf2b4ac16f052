"""Other settings, laid over the recorded workloads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from giveway.config.model import Config, Selector
from giveway.discovery.plain import pod_of
from giveway.policy.pods import Pod
from giveway.policy.workloads import Notice, Workload
from monitor.delays import Delays
from monitor.histogram import EDGES_NS


class Setup(NamedTuple):
    config: Config
    workloads: Sequence[Workload]
    pods: Sequence[Pod]


def _by_name(config: Config) -> dict[tuple[str, str], Selector]:
    return {(selector.class_, selector.label): selector for selector in reversed(config.workloads)}


def reconfigured(recorded: Setup, config: Config) -> Setup:
    """A workload takes the target, labels and resources of the new selector of its name."""
    old, new = _by_name(recorded.config), _by_name(config)
    default_ns = 1000 * recorded.config.delay_target_microseconds
    workloads, pods = [], {}
    for workload in recorded.workloads:
        key = (workload.class_, workload.name)
        if selector := new.get(key) or old.get(key):
            own_ns = 1000 * (selector.delay_target_microseconds or 0)
        else:
            own_ns = 0 if workload.target_ns == default_ns else workload.target_ns
        target_ns = own_ns or 1000 * config.delay_target_microseconds
        workloads.append(replace(workload, target_ns=target_ns))
        if selector and selector != old.get(key):
            pods[workload.path] = pod_of(selector, workload.cgroup)
    return Setup(config, tuple(workloads), tuple(pods.get(p.uid, p) for p in recorded.pods))


def apply_higher_targets(delays: Delays, recorded: Setup, other: Setup) -> Delays:
    """Cap each workload's `batch_count` at the number of waits that may exceed its new target."""
    targets_ns = {
        new.path: new.target_ns
        for old, new in zip(recorded.workloads, other.workloads, strict=True)
        if new.target_ns > old.target_ns
    }
    batch_count = delays.batch_count.copy()
    for row in np.flatnonzero(batch_count).tolist():
        if target_ns := targets_ns.get(delays.paths[row]):
            max_late_count = delays.histogram[row][EDGES_NS[1:] > target_ns].sum()
            batch_count[row] = min(batch_count[row], max_late_count)
    return replace(delays, batch_count=batch_count)


def lacks(recorded: Setup, other: Setup) -> Iterator[Notice]:
    """What the other settings need and the recording does not have."""
    again = "record with these settings; a dry run will do."
    if other.config.reflex and not recorded.config.reflex:
        cause = "`reflex` was off, so the recording has no preemptions or migrations."
        yield Notice("no-alarms", "", cause, again)
    pairs = zip(recorded.workloads, other.workloads, strict=True)
    changed = [(a, b) for a, b in pairs if a.class_ == "protect" and a.target_ns != b.target_ns]
    if lower := next((a for a, b in changed if b.target_ns < a.target_ns), None):
        cause = (
            f"waits of {lower.path} under its recorded target of {lower.target_ns // 1000} us "
            "were not counted as late, so the replay has too few `late-waits` decisions."
        )
        yield Notice("target-lowered", lower.path, cause, "record with the lowest target to try.")
    if changed:
        cause = "the colocation rules still see late waits as counted by the recorded target."
        yield Notice("late-counts", "", cause, again)
    old = _by_name(recorded.config)
    for key, selector in _by_name(other.config).items():
        if key not in old or old[key].pattern != selector.pattern:
            cause = f"{selector.label} was not recorded as this workload, so it is not looked for."
            yield Notice("workloads-differ", "", cause, again)
            break
    if other.config.node != recorded.config.node:
        yield Notice("node-differs", "", "the node stays as it was recorded.", again)


def unfed(rule: str) -> Notice:
    return Notice(
        f"no-samples-for-{rule}",
        "",
        f"`{rule}` was off and its inputs were not sampled, so the replay leaves it out.",
        "record with it on; a dry run will do. `giveway record` samples for all but `network`.",
    )
