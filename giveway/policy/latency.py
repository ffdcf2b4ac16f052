"""Reports what the fast path did in one window, and which workloads batch work still delays.

The fast path acts by itself in the kernel, so these decisions change nothing. They feed `status`,
the log, the metrics and recordings, and a replay derives them again from the same windows.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from enforcer.plan import Reason
from giveway.config.model import Config
from giveway.policy.workloads import Workload
from monitor.delays import Delays

LATE_WAITS = "late-waits"
CALM_AGAIN = "calm-again"
RELEASED = "released"
# An episode ends after this long under lateWaitsPercent: two windows, with room for timer jitter.
RECOVERY_NS = 1_900_000_000

# For each protected workload in a contention episode, by path: the end of its last late window.
Episodes = Mapping[str, int]


class LatencyInputs(NamedTuple):
    end_ns: int
    delays: Delays  # With one row for each workload's subtree.
    workloads: Sequence[Workload]
    floor_counts: Mapping[str, int]  # Suspensions of static priority, by batch workload path.
    paused: bool


class LatencyDecision(NamedTuple):
    path: str
    reason: Reason


def exceeds_late_limit(late_count: int, wait_count: int, config: Config) -> bool:
    """Return whether `late_count` is over lateWaitsPercent of `wait_count`."""
    return late_count * 100 > wait_count * config.late_waits_percent


def _find_late_workloads(inputs: LatencyInputs, config: Config) -> dict[str, Reason]:
    """Return a `late-waits` reason for each workload that batch work made miss its target."""
    delays = inputs.delays
    rows = np.flatnonzero(delays.batch_count).tolist()
    if not rows:
        return {}
    targets_ns = {w.path: w.target_ns for w in inputs.workloads if w.class_ == "protect"}
    reasons = {}
    for row in rows:
        path = delays.paths[row]
        late_count, wait_count = int(delays.batch_count[row]), int(delays.histogram[row].sum())
        if path in targets_ns and exceeds_late_limit(late_count, wait_count, config):
            figures: dict[str, int | float | str] = {
                "victim": path,
                "wait_ns": int(delays.max_ns[row]),
                "target_ns": targets_ns[path],
                "late_count": late_count,
                "wait_count": wait_count,
            }
            reasons[path] = Reason(LATE_WAITS, figures)
    return reasons


def _update_episodes(
    inputs: LatencyInputs, config: Config, episodes: Episodes
) -> tuple[list[LatencyDecision], Episodes]:
    if inputs.paused or not config.reflex:
        return [LatencyDecision(path, Reason(RELEASED)) for path in episodes], {}
    late = _find_late_workloads(inputs, config)
    decisions = [LatencyDecision(path, late[path]) for path in late if path not in episodes]
    updated = dict.fromkeys(late, inputs.end_ns)
    for path, last_late_ns in episodes.items():
        if path in late:
            continue
        if inputs.end_ns - last_late_ns < RECOVERY_NS:
            updated[path] = last_late_ns
        else:
            decisions.append(LatencyDecision(path, Reason(CALM_AGAIN)))
    return decisions, updated


def _list_actions(inputs: LatencyInputs, config: Config) -> Iterator[LatencyDecision]:
    """Leave out actions that `config` disables, so that a replay with other settings does too."""
    delays = inputs.delays
    for code, counts, is_enabled in (
        ("preempted", delays.preemption_count, config.reflex),
        ("migrated", delays.migration_count, config.reflex and config.migration),
    ):
        if is_enabled:
            for row in np.flatnonzero(counts).tolist():
                yield LatencyDecision(delays.paths[row], Reason(code, {"count": int(counts[row])}))
    if config.standing and config.batch_floor_percent:
        for path, count in inputs.floor_counts.items():
            yield LatencyDecision(path, Reason("batch-floor", {"count": count}))


def decide(
    inputs: LatencyInputs, config: Config, episodes: Episodes
) -> tuple[list[LatencyDecision], Episodes]:
    """Return the window's decisions, at most one per workload and reason, and the new state."""
    decisions, episodes = _update_episodes(inputs, config, episodes)
    return [*decisions, *_list_actions(inputs, config)], episodes
