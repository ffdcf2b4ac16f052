"""Which runs count, and their pooled statistics with a bootstrap over whole runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.matrix.arms import ALONE
from benchmarks.matrix.cells import Cell, Run

MAX_ALONE_SPREAD = 2
_RESAMPLE_COUNT = 1000

Estimate = NDArray[np.float64]  # The measured value, and then one value for each resample.
Repetition = Mapping[str, Run]  # By arm.


class ArmStatistics(NamedTuple):
    p50_us: Estimate
    p99_us: Estimate
    p999_us: Estimate
    batch_work_per_s: Estimate
    worst_run_p99_us: float
    service_cores: float
    batch_cores: float
    other_cores: float


def compute_p99_us(run: Run) -> float:
    return float(np.percentile(run.latencies_us, 99, method="inverted_cdf"))


def group_repetitions(runs: Sequence[Run], arms: Sequence[str]) -> dict[Cell, list[Repetition]]:
    """Return each cell's complete repetitions, which are those with a run of every arm."""
    grouped: dict[Cell, dict[int, dict[str, Run]]] = defaultdict(lambda: defaultdict(dict))
    for run in runs:
        grouped[run.cell][run.repetition][run.arm] = run
    return {
        cell: [by_arm for by_arm in repetitions.values() if by_arm.keys() == set(arms)]
        for cell, repetitions in grouped.items()
    }


def select_undisturbed(repetitions: Sequence[Repetition]) -> list[Repetition]:
    """Return the repetitions whose `alone` p99 is within `MAX_ALONE_SPREAD` of the lowest.

    No other arm has a say, so a bad run of giveway or of a rival is never an outlier.
    """
    p99s_us = [compute_p99_us(repetition[ALONE]) for repetition in repetitions]
    return [
        repetition
        for repetition, p99_us in zip(repetitions, p99s_us, strict=True)
        if p99_us <= MAX_ALONE_SPREAD * min(p99s_us)
    ]


def compute_pooled_quantile(
    sorted_runs: Sequence[NDArray[np.float64]], weights: NDArray[np.int64], quantile: float
) -> Estimate:
    """Return, for each row of `weights`, the quantile of a pool with run i `weights[i]` times.

    A binary search over the sorted samples, since building each pool would take minutes in a guest.
    """
    samples = np.sort(np.concatenate(sorted_runs))
    ranks = quantile * (weights @ [len(run) for run in sorted_runs])
    low, high = np.zeros(len(weights), dtype=int), np.full(len(weights), len(samples) - 1)
    while (low < high).any():
        middle = (low + high) // 2
        counts = np.array([run.searchsorted(samples[middle], "right") for run in sorted_runs])
        is_reached = (weights * counts.T).sum(axis=1) >= ranks
        low, high = np.where(is_reached, low, middle + 1), np.where(is_reached, middle, high)
    return samples[low]


def _compute_arm_statistics(runs: Sequence[Run], weights: NDArray[np.int64]) -> ArmStatistics:
    sorted_runs = [np.sort(np.array(run.latencies_us, dtype=float)) for run in runs]
    return ArmStatistics(
        p50_us=compute_pooled_quantile(sorted_runs, weights, 0.5),
        p99_us=compute_pooled_quantile(sorted_runs, weights, 0.99),
        p999_us=compute_pooled_quantile(sorted_runs, weights, 0.999),
        batch_work_per_s=weights @ np.array([run.batch_work_per_s for run in runs]) / len(runs),
        worst_run_p99_us=max(map(compute_p99_us, runs)),
        service_cores=float(np.mean([run.service_cores for run in runs])),
        batch_cores=float(np.mean([run.batch_cores for run in runs])),
        other_cores=float(np.mean([run.other_cores for run in runs])),
    )


def compute_statistics(
    repetitions: Sequence[Repetition], generator: np.random.Generator
) -> dict[str, ArmStatistics]:
    """Return each arm's statistics. All arms share the resamples, so their ratios are paired."""
    count = len(repetitions)
    resamples = generator.multinomial(count, [1 / count] * count, _RESAMPLE_COUNT)
    weights = np.vstack([np.ones(count, dtype=np.int64), resamples])
    return {
        arm: _compute_arm_statistics([repetition[arm] for repetition in repetitions], weights)
        for arm in repetitions[0]
    }


def compute_interval(estimate: Estimate) -> list[float]:
    """Return the 90% interval."""
    return [round(float(bound), 2) for bound in np.percentile(estimate[1:], [5, 95])]
