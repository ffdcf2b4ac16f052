"""How long a protected thread waits while batch work holds a CPU, from perf's trace."""

import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks import perf
from benchmarks.bench import CPUS, Bench, Result, Target, progress
from benchmarks.matrix import arms
from giveway.demo.stage import MIN_PROCESS_AGE_S

TARGET_P99_MS = 0.2
_ARM_NAMES = (arms.IDLE, arms.PLAIN, arms.KUBELET)
_RUN_S = 3


class Reaction(NamedTuple):
    """The part of a wait from the first moment at which batch work held a CPU."""

    length_ns: int
    is_whole_wait: bool  # Batch work already held a CPU when the thread became runnable.


def find_reactions(
    events: Iterable[perf.Event], protected_tids: Collection[int], batch_tids: Collection[int]
) -> list[Reaction]:
    """Return one reaction for each wait during which batch work held any CPU."""
    reactions = []
    batch_cpus: set[int] = set()
    running_tids: set[int] = set()
    # By waiting thread: when its reaction began, and is_whole_wait. None until it has begun.
    waits: dict[int, tuple[int, bool] | None] = {}
    for event in events:
        runnable_tid: int | None = event.tid
        if event.prev is not None:
            running_tids.discard(event.prev)
            running_tids.add(event.tid)
            runnable_tid = event.prev if event.prev_runnable else None
            if start := waits.pop(event.tid, None):
                reactions.append(Reaction(event.at_ns - start[0], start[1]))
            if event.tid in batch_tids:
                batch_cpus.add(event.cpu)
                waits = {tid: begun or (event.at_ns, False) for tid, begun in waits.items()}
            else:
                batch_cpus.discard(event.cpu)
        if runnable_tid and runnable_tid in protected_tids and runnable_tid not in running_tids:
            waits.setdefault(runnable_tid, (event.at_ns, True) if batch_cpus else None)
    return reactions


def _list_tids(pid: int) -> set[int]:
    return set(map(int, os.listdir(f"/proc/{pid}/task")))


def measure_reactions(
    bench: Bench, service_cgroup: str, batch_cgroup: str, duration_s: float, seed: int
) -> list[Reaction]:
    """Trace the synthetic service beside spinners. Its threads may use every CPU."""
    command = bench.service(duration_s, "-", work_us=500, loads=(0.1, 0.4))
    pipe = subprocess.PIPE
    service = bench.scratch.spawn(service_cgroup, command, stdin=pipe, stdout=pipe)
    batch = bench.scratch.spawn(batch_cgroup, [bench.load, "spin", str(2 * len(CPUS)), "1e6"])
    time.sleep(MIN_PROCESS_AGE_S)
    protected_tids, batch_tids = _list_tids(service.pid), _list_tids(batch.pid)
    with perf.recording(bench.folder) as events:
        service.communicate(b"%d\n" % seed)
        batch.kill()
        batch.wait()
    reactions = find_reactions(events, protected_tids, batch_tids)
    if service.returncode or not reactions:
        raise RuntimeError(f"the service exited with {service.returncode}: {len(reactions)} waits")
    return reactions


def compute_percentile_ms(reactions: Iterable[Reaction], percent: float) -> float:
    return round(float(np.percentile([each.length_ns for each in reactions], percent)) / 1e6, 3)


def _build_row(arm: str, runs: Sequence[Sequence[Reaction]]) -> dict[str, Any]:
    pooled = [reaction for reactions in runs for reaction in reactions]
    slow_count = sum(reaction.length_ns > TARGET_P99_MS * 1e6 for reaction in pooled)
    percents = {"p50_ms": 50, "p99_ms": 99, "p999_ms": 99.9, "max_ms": 100}
    return {
        "arm": arm,
        "waits": len(pooled),
        "batch_came_later": sum(not reaction.is_whole_wait for reaction in pooled),
        **{name: compute_percentile_ms(pooled, percent) for name, percent in percents.items()},
        "worst_run_p99_ms": max(compute_percentile_ms(reactions, 99) for reactions in runs),
        "over_target_percent": round(100 * slow_count / len(pooled), 2),
    }


def run(bench: Bench) -> Result:
    runs: dict[str, list[list[Reaction]]] = defaultdict(list)
    for seed in bench.runs(5):
        for arm in (arms.ARMS[name] for name in _ARM_NAMES):
            progress(f"reaction: run {seed + 1}, {arm.name}")
            with arms.apply_arm(bench, arm):
                cgroups = arm.layout.service, arm.layout.batch
                runs[arm.name].append(measure_reactions(bench, *cgroups, _RUN_S, seed))
    rows = [_build_row(name, runs[name]) for name in _ARM_NAMES]
    targets = [
        Target(f"{row['arm']}: runnable to running, p99 ms", row["p99_ms"], at_most=TARGET_P99_MS)
        for row in rows
        if row["arm"] != arms.IDLE
    ]
    note = "Where batch work got a CPU only during a wait, the wait counts from that moment."
    return Result(rows, targets, (note,))
