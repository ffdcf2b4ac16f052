"""Diagnoses protected workloads that miss their target for a cause that giveway cannot act on.

A cause counts in a window if it accounts for over half of the workload's waiting time. Its
diagnostic is raised after three such windows in a row, and cleared after five without.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from giveway.config.model import Config
from giveway.policy.latency import exceeds_late_limit
from giveway.policy.workloads import Notice, Workload
from monitor.delays import Delays

# Durations and not window counts, because `sync` and reloads end windows early.
RAISE_AFTER_NS = 2_500_000_000
CLEAR_AFTER_NS = 4_500_000_000
_MAX_GAP_NS = 400_000_000  # Time without the cause that does not interrupt a streak.
_STALL_NS = 100_000_000  # One wait this long misses the target, however many short ones follow.


class CauseStreak(NamedTuple):
    first_ns: int
    last_ns: int
    notice: Notice  # Fixed once raised, so that it is logged once.

    @property
    def is_raised(self) -> bool:
        return self.last_ns - self.first_ns >= RAISE_AFTER_NS


Streaks = Mapping[tuple[str, str], CauseStreak]  # By workload path and diagnostic code.


class CauseInputs(NamedTuple):
    start_ns: int
    end_ns: int
    delays: Delays  # With one row for each workload's subtree.
    workloads: Collection[Workload]
    realtime_batch_ids: Collection[int]  # Of batch workloads that ran real-time tasks.


def _describe_realtime_batch(path: str, batch_path: str) -> Notice:
    return Notice(
        "batch-is-real-time",
        path,
        f"{path} misses its delay target behind real-time tasks of {batch_path}, which neither "
        "a cgroup weight nor preemption can displace.",
        f"run {batch_path} under SCHED_OTHER: remove its `chrt` or CPUSchedulingPolicy=, or set "
        "RestrictRealtime=yes in its unit.",
    )


def _describe_own_quota(path: str) -> Notice:
    return Notice(
        "throttled-by-own-quota",
        path,
        f"{path} waits mostly for the CPU quota of its own cgroup or an ancestor, not for batch "
        "work.",
        "raise or remove that limit (cpu.max, cpu.cfs_quota_us, CPUQuota= or limits.cpu), or "
        "enable CPU burst.",
    )


def _describe_unmanaged_work(path: str, interferer_path: str) -> Notice:
    return Notice(
        "delayed-by-unmanaged-work",
        path,
        f"{path} misses its delay target behind work that is neither protected nor batch, "
        f"mostly in {interferer_path}.",
        f"if that work can wait, make it a batch workload; otherwise raise the CPU weight of "
        f"{path} or move one of them to other CPUs.",
    )


def _find_cause(
    inputs: CauseInputs, row: int, workloads: Mapping[str, Workload], config: Config
) -> Notice | None:
    """Return the diagnostic for the protected workload at `row` of `inputs.delays`, if any."""
    delays = inputs.delays
    path = delays.paths[row]
    wait_count = int(delays.histogram[row].sum())
    throttled_ns = int(delays.throttled_ns[row])
    half_ns = (int(delays.sum_ns[row]) + throttled_ns) / 2
    if throttled_ns > half_ns:
        # late_count excludes throttled time, so count that time in multiples of the target.
        late_count = throttled_ns // workloads[path].target_ns
        is_late = exceeds_late_limit(late_count, wait_count, config)
        return _describe_own_quota(path) if is_late else None

    has_stalled = delays.max_ns[row] >= _STALL_NS
    if not (has_stalled or exceeds_late_limit(int(delays.late_count[row]), wait_count, config)):
        return None
    realtime_ns, unmanaged_ns = {}, {}
    for interferer_path, time_ns in delays.behind(row).items():  # In descending order.
        if interferer_path not in workloads:
            unmanaged_ns[interferer_path] = time_ns
        elif workloads[interferer_path].cgroup.id in inputs.realtime_batch_ids:
            realtime_ns[interferer_path] = time_ns
    if sum(realtime_ns.values()) > half_ns:
        return _describe_realtime_batch(path, next(iter(realtime_ns)))
    if sum(unmanaged_ns.values()) > half_ns:
        return _describe_unmanaged_work(path, next(iter(unmanaged_ns)))
    return None


def _find_causes(inputs: CauseInputs, config: Config) -> list[Notice]:
    delays = inputs.delays
    rows = np.flatnonzero(delays.late_count | delays.throttled_ns).tolist()
    if not rows:
        return []
    workloads = {workload.path: workload for workload in inputs.workloads}
    notices = []
    for row in rows:
        workload = workloads.get(delays.paths[row])
        is_protected = workload is not None and workload.class_ == "protect"
        if is_protected and (notice := _find_cause(inputs, row, workloads, config)):
            notices.append(notice)
    return notices


def update_streaks(inputs: CauseInputs, config: Config, streaks: Streaks) -> Streaks:
    """Return `streaks` after the window in `inputs`."""
    notices = {(notice.path, notice.code): notice for notice in _find_causes(inputs, config)}
    # A wait's cause is known only once it ends, so a long open wait does not interrupt a streak.
    stalled_rows = np.flatnonzero(inputs.delays.open_ns >= _STALL_NS).tolist()
    stalled_paths = {inputs.delays.paths[row] for row in stalled_rows}
    stalled_paths -= {notice.path for notice in notices.values()}
    updated = {}
    for key, streak in streaks.items():
        timeout_ns = CLEAR_AFTER_NS if streak.is_raised else _MAX_GAP_NS
        if inputs.end_ns - streak.last_ns < timeout_ns or streak.notice.path in stalled_paths:
            updated[key] = streak
    for key, notice in notices.items():
        streak = streaks.get(key, CauseStreak(inputs.start_ns, inputs.start_ns, notice))
        kept_notice = streak.notice if streak.is_raised else notice
        updated[key] = CauseStreak(streak.first_ns, inputs.end_ns, kept_notice)
    return updated


def get_diagnostics(streaks: Streaks) -> list[Notice]:
    return [streak.notice for _, streak in sorted(streaks.items()) if streak.is_raised]
