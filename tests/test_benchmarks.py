"""The analysis behind the benchmarks' figures, on constructed runs and traces."""

import numpy as np
import pytest

from benchmarks.matrix import run_file
from benchmarks.matrix.cells import Cell, Run
from benchmarks.matrix.statistics import compute_pooled_quantile
from benchmarks.matrix.summary import summarize_runs
from benchmarks.perf import Event
from benchmarks.reaction import Reaction, find_reactions

HEADER = run_file.Header("6.1", 4, False, ["alone", "cpu.idle", "giveway"], run_count=3)
STABLE, NOISY = Cell("tuning", "redis", "compile"), Cell("tuning", "postgres", "xz")


def build_runs(cell, alone_us, giveway_us):
    """Return one repetition for each pair of latencies. Under cpu.idle they are 5,000 us."""
    return [
        Run(cell, arm, repetition, [latency_us] * 100, 0.5, 1.5, work_per_s, 0)
        for repetition, (alone, giveway) in enumerate(zip(alone_us, giveway_us, strict=True))
        for arm, latency_us, work_per_s in (
            ("alone", alone, 0),
            ("cpu.idle", 5000, 100),
            ("giveway", giveway, 97),
        )
    ]


def get_target_value(result, prefix):
    [target] = [target for target in result.targets if target.what.startswith(prefix)]
    return target.value


def get_giveway_row(result, cell):
    [row] = [row for row in result.rows if (row["job"], row["arm"]) == (cell.job, "giveway")]
    return row


@pytest.mark.parametrize("quantile", [0.5, 0.99, 0.999])
def test_pooled_quantile_equals_quantile_of_explicit_pool(quantile):
    generator = np.random.default_rng(0)
    runs = [np.sort(generator.exponential(size=size)) for size in (701, 1303, 2111)]
    weights = np.array([[1, 1, 1], [3, 0, 0], [0, 1, 2]])
    pools = [np.concatenate(list(map(np.tile, runs, row))) for row in weights]
    expected = [np.quantile(pool, quantile, method="inverted_cdf") for pool in pools]
    assert compute_pooled_quantile(runs, weights, quantile).tolist() == expected


def test_cell_with_disagreeing_alone_runs_is_excluded_from_targets():
    runs = build_runs(STABLE, [1000] * 3, [1100] * 3)
    runs += build_runs(NOISY, [1000, 1000, 9000], [1000] * 3)
    result = summarize_runs(HEADER, runs)
    assert not get_giveway_row(result, NOISY)["valid"]
    assert get_target_value(result, "invalid cells") == 1
    prefix = "tuning, giveway: "
    assert get_target_value(result, f"{prefix}p99 over alone, geometric") == pytest.approx(1.1)
    assert get_target_value(result, f"{prefix}batch work over cpu.idle, met") == pytest.approx(0.97)


def test_retry_replaces_disturbed_repetition_and_slow_giveway_run_is_kept():
    runs = build_runs(NOISY, [1000, 9000, 1000, 1000], [1000, 9000, 4000, 1000])
    row = get_giveway_row(summarize_runs(HEADER, runs), NOISY)
    assert (row["valid"], row["runs"], row["worst_run_p99_us"]) == (True, 3, 4000)
    assert row["interval"] == [1, 4]


def test_interrupted_file_is_summarized_from_complete_repetitions(tmp_path):
    path = tmp_path / "runs.jsonl"
    for record in (HEADER, *build_runs(STABLE, [1000] * 3, [1100] * 3)):
        run_file.append_record(path, record)
    path.write_text(path.read_text()[:-50])
    row = get_giveway_row(summarize_runs(*run_file.read_runs(path)), STABLE)
    assert (row["valid"], row["runs"], row["p99_us"]) == (True, 2, 1100)


def test_reaction_counts_from_first_moment_that_batch_holds_a_cpu():
    first, second, batch = 1, 2, 9

    def build_wakeup(at_ns, tid):
        return Event(at_ns, 0, tid, "", None, False)

    def build_switch(at_ns, cpu, previous_tid, tid):
        return Event(at_ns, cpu, tid, "", previous_tid, prev_runnable=previous_tid == batch)

    events = [
        build_switch(0, 0, 0, batch),
        build_wakeup(100, first),
        build_switch(130, 0, batch, first),
        build_wakeup(200, second),  # Batch work holds no CPU until 500.
        build_switch(500, 1, 0, batch),
        build_switch(570, 1, batch, second),
        build_switch(600, 0, first, 0),
        build_wakeup(700, first),  # Batch work holds no CPU during this wait.
        build_switch(900, 0, 0, first),
    ]
    expected = [Reaction(30, is_whole_wait=True), Reaction(70, is_whole_wait=False)]
    assert find_reactions(events, {first, second}, {batch}) == expected
