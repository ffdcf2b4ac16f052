"""From runs to one row for each cell and arm, and to the comparison with the targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.bench import Result, Target
from benchmarks.matrix import statistics
from benchmarks.matrix.arms import ALONE, BASELINE_ARMS, IDLE, WEIGHTS
from benchmarks.matrix.cells import HELD_OUT, LOCK_JOB, TUNING, Cell, Run
from benchmarks.matrix.jobs import WORK_UNITS
from benchmarks.matrix.run_file import Header
from benchmarks.matrix.services import SYNTHETIC_SERVICES
from benchmarks.matrix.statistics import ArmStatistics, Estimate, compute_interval
from monitor.errors import GivewayError

_RIVAL_FAILURE_RATIO = 2.3  # Where a rival is this many times slower than alone, halve its figure.
_BUSY_SHARE = 0.05
_PERCENTILES = {"p99": "p99_us", "p99.9": "p999_us"}

CellStatistics = Mapping[Cell, Mapping[str, ArmStatistics]]  # By arm.
Ratios = Mapping[Cell, Estimate]


def _divide(arms: Mapping[str, ArmStatistics], field: str, arm: str, reference: str) -> Estimate:
    # A job that was starved in every resampled run has done no work.
    numerator, denominator = (np.maximum(getattr(arms[a], field), 1e-9) for a in (arm, reference))
    return np.asarray(numerator / denominator)


def _build_row(cell: Cell, arms: Mapping[str, ArmStatistics], arm: str) -> dict[str, Any]:
    own, p99_ratio = arms[arm], _divide(arms, "p99_us", arm, ALONE)
    row = {
        **cell._asdict(),
        "arm": arm,
        **{field: round(getattr(own, field)[0]) for field in ("p50_us", "p99_us", "p999_us")},
        "worst_run_p99_us": round(own.worst_run_p99_us),
        "p99_over_alone": round(float(p99_ratio[0]), 2),
        "interval": compute_interval(p99_ratio),
        "service_cores": round(own.service_cores, 2),
        "batch_cores": round(own.batch_cores, 2),
        "other_cores": round(own.other_cores, 2),
        "work_per_s": round(float(own.batch_work_per_s[0]), 1),
        "work_over_idle": None,
        "work_interval": None,
    }
    if IDLE in arms and arm != ALONE:
        work_ratio = _divide(arms, "batch_work_per_s", arm, IDLE)
        row["work_over_idle"] = round(float(work_ratio[0]), 3)
        row["work_interval"] = compute_interval(work_ratio)
    return row


def _judge_mean(what: str, ratios: Ratios, **bound: float) -> list[Target]:
    if not ratios:
        return []
    mean = np.exp(np.log(list(ratios.values())).mean(axis=0))
    detail = f"geometric mean of {len(ratios)} cells, interval {compute_interval(mean)}"
    return [Target(f"{what}, {detail}", float(mean[0]), **bound)]


def _judge_each(what: str, ratios: Ratios, **bound: float) -> list[Target]:
    if not ratios:
        return []
    values = {cell: float(ratio[0]) for cell, ratio in ratios.items()}
    worst = (max if "at_most" in bound else min)(values, key=values.__getitem__)
    met_count = sum(Target("", value, **bound).met for value in values.values())
    detail = f"met in {met_count} of {len(values)} cells, worst {worst.service}/{worst.job}"
    return [Target(f"{what}, {detail}", values[worst], **bound)]


def _judge_arm(header: Header, cells: CellStatistics, arm: str, title: str) -> list[Target]:
    def divide(selected: Sequence[Cell], field: str, reference: str, dividend: str = arm) -> Ratios:
        return {cell: _divide(cells[cell], field, dividend, reference) for cell in selected}

    lock_cells = [cell for cell in cells if cell.job == LOCK_JOB]
    # Under icount a real program is faster alone for no other reason than that the other CPUs idle.
    cpu_cells = [
        cell
        for cell in cells
        if cell.job != LOCK_JOB and (cell.service in SYNTHETIC_SERVICES or not header.icount)
    ]
    over_alone = divide(cpu_cells, "p99_us", ALONE)
    mean_bound = 1.35 if header.icount and header.cpu_count >= 8 else 1.15
    targets = _judge_mean(f"{title}: p99 over alone", over_alone, at_most=mean_bound)
    targets += _judge_each(f"{title}: p99 over alone", over_alone, at_most=1.5)
    for rival in (name for name in (IDLE, WEIGHTS) if name in header.arms):
        for label, field in _PERCENTILES.items():
            what = f"{title}: {label} over {rival}"
            lower_bounds = {
                cell: np.array(compute_interval(ratio))
                for cell, ratio in divide(list(cells), field, rival).items()
            }
            targets += _judge_each(f"{what} at the interval's low end", lower_bounds, at_most=1)
            rival_ratios = divide(cpu_cells, field, ALONE, dividend=rival)
            failed = [cell for cell in cpu_cells if rival_ratios[cell][0] > _RIVAL_FAILURE_RATIO]
            what += f" where that is over {_RIVAL_FAILURE_RATIO} x alone"
            targets += _judge_each(what, divide(failed, field, rival), at_most=0.5)
    if IDLE in header.arms:
        work = divide(list(cells), "batch_work_per_s", IDLE)
        targets += _judge_mean(f"{title}: batch work over {IDLE}", work, at_least=0.95)
        targets += _judge_each(f"{title}: batch work over {IDLE}", work, at_least=0.9)
        beside_lock = divide(lock_cells, "p99_us", IDLE)
        targets += _judge_each(f"{title}: p99 over {IDLE} beside a lock", beside_lock, at_most=0.5)
    return targets


def summarize_runs(header: Header, runs: Sequence[Run]) -> Result:
    """An invalid cell gets rows from all its repetitions, and counts toward no target."""
    generator = np.random.default_rng(1)
    rows: list[dict[str, Any]] = []
    valid_cells: dict[Cell, dict[str, ArmStatistics]] = {}
    cell_notes = []
    grouped = statistics.group_repetitions(runs, header.arms)
    for cell, repetitions in grouped.items():
        if not repetitions:
            continue
        undisturbed = statistics.select_undisturbed(repetitions)
        # An interrupted benchmark is judged by the repetitions that it completed.
        is_valid = len(undisturbed) >= min(header.run_count, len(repetitions))
        pooled = undisturbed if is_valid else repetitions
        arms = statistics.compute_statistics(pooled, generator)
        if is_valid:
            valid_cells[cell] = arms
        validity = {"runs": len(pooled), "valid": is_valid}
        rows += [_build_row(cell, arms, arm) | validity for arm in header.arms]
        if len(undisturbed) < len(repetitions):
            p99s_us = [round(statistics.compute_p99_us(each[ALONE])) for each in repetitions]
            outcome = "repeated" if is_valid else "INVALID"
            cell_notes.append(f"{cell.name}: {outcome}; p99 of its alone runs in us: {p99s_us}")
    if not rows:
        raise GivewayError("no cell has a run of every arm.", "let one repetition finish.")

    targets = [Target("invalid cells", len(grouped) - len(valid_cells), at_most=0)]
    for half in (TUNING, HELD_OUT):
        cells = {cell: arms for cell, arms in valid_cells.items() if cell.half == half}
        for arm in (name for name in header.arms if name not in BASELINE_ARMS):
            targets += _judge_arm(header, cells, arm, f"{half}, {arm}")
    units = ", ".join(dict.fromkeys(f"{cell.job}: {WORK_UNITS[cell.job]}" for cell in grouped))
    notes = [
        f"Percentiles are pooled. Intervals are 90%, from resampling whole runs. Work is {units}.",
        f"A repetition whose alone p99 is over {statistics.MAX_ALONE_SPREAD} times the cell's "
        f"lowest is dropped for all arms and repeated. A cell left with under {header.run_count} "
        "is invalid and counts toward no target.",
    ]
    busy_cores = _BUSY_SHARE * header.cpu_count
    busy_count = sum(run.other_cores > busy_cores for run in runs if run.arm == ALONE)
    if busy_count:
        notes.append(
            f"WARNING: in {busy_count} alone runs, other work or steal time took over "
            f"{busy_cores:g} cores. A busy machine makes every ratio to alone look better."
        )
    if header.icount:
        notes.append(
            "Under icount a CPU is faster while others idle, so only the synthetic services, "
            "whose work is CPU time, count toward the targets that refer to alone."
        )
    return Result(rows, targets, (*notes, *cell_notes))
