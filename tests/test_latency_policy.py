"""The reflex decisions and the delay diagnostics, from windows with known figures."""

import numpy as np
import pytest

from giveway.config.model import Config
from giveway.policy import delay_causes, latency
from giveway.policy.workloads import Workload
from monitor.delays import SHAPES, Delays, Pairs
from monitor.paths import Cgroup
from support import MS

SECOND_NS = 10**9
PATHS = ("/service", "/batch", "/unmanaged", "/database")
BATCH_ID = 2
WORKLOADS = (
    Workload("service", "protect", Cgroup("/service", 1), 500_000),
    Workload("batch", "batch", Cgroup("/batch", BATCH_ID), 500_000),
    Workload("database", "protect", Cgroup("/database", 4), 500_000),
)


def make_delays(behind_ms=None, path="/service", **values):
    """Return a window in which `path` waits 1,000 times, with `values` in its row."""
    row, behind_ms = PATHS.index(path), behind_ms or {}
    columns = {name: np.zeros((len(PATHS), *shape), np.int64) for name, shape in SHAPES.items()}
    columns["histogram"][row, 0] = 1000
    columns["sum_ns"][row] = sum(behind_ms.values()) * MS
    for name, value in values.items():
        columns[name][row] = value
    pairs = [(row, PATHS.index(other), time_ms * MS) for other, time_ms in behind_ms.items()]
    behind = Pairs(*np.array(pairs, np.int64).reshape(-1, 3).T)
    return Delays(PATHS, behind, Delays.empty().ran_beside, **columns)


IDLE = Delays.empty()
LATE = make_delays({"/batch": 50}, late_count=11, batch_count=11, max_ns=3 * MS)
BEHIND_UNMANAGED = make_delays({"/unmanaged": 90, "/batch": 10}, late_count=50)
THROTTLED = make_delays({"/batch": 1}, throttled_ns=400 * MS)


def decide_once(delays, config=None, episodes=None, floor_counts=None, paused=False):
    inputs = latency.LatencyInputs(SECOND_NS, delays, WORKLOADS, floor_counts or {}, paused)
    return latency.decide(inputs, config or Config(), episodes or {})


def list_reasons(windows):
    episodes, reasons = {}, []
    for second, delays in enumerate(windows, 1):
        inputs = latency.LatencyInputs(second * SECOND_NS, delays, WORKLOADS, {}, False)
        decisions, episodes = latency.decide(inputs, Config(), episodes)
        reasons.append(" ".join(decision.reason.code for decision in decisions))
    return reasons


def list_diagnostics(windows, realtime_batch_ids=(), length_ns=SECOND_NS):
    """Return the diagnostics after each of `windows`."""
    streaks, diagnostics = {}, []
    for index, delays in enumerate(windows):
        inputs = delay_causes.CauseInputs(
            index * length_ns, (index + 1) * length_ns, delays, WORKLOADS, realtime_batch_ids
        )
        streaks = delay_causes.update_streaks(inputs, Config(), streaks)
        diagnostics.append(delay_causes.get_diagnostics(streaks))
    return diagnostics


def test_episode_starts_once_and_ends_after_two_windows_under_the_limit():
    reasons = list_reasons([IDLE, LATE, LATE, IDLE, LATE, IDLE, IDLE, IDLE, LATE])
    assert reasons == ["", "late-waits", "", "", "", "", "calm-again", "", "late-waits"]


def test_late_waits_decision_has_the_measurements():
    [(path, reason)], _ = decide_once(LATE)
    assert path == "/service"
    assert reason.figures == {
        "victim": "/service",
        "wait_ns": 3 * MS,
        "target_ns": 500_000,
        "late_count": 11,
        "wait_count": 1000,
    }


@pytest.mark.parametrize(
    ("delays", "config"),
    [
        (make_delays(late_count=10, batch_count=10), Config()),
        (make_delays(late_count=900, batch_count=1), Config()),
        (make_delays(path="/unmanaged", late_count=900, batch_count=900), Config()),
        (LATE, Config(late_waits_percent=2)),
        (LATE, Config(reflex=False)),
    ],
)
def test_no_episode_starts_unless_batch_work_causes_too_many_late_waits(delays, config):
    assert decide_once(delays, config) == ([], {})


def test_pause_releases_an_episode():
    [(path, reason)], episodes = decide_once(LATE, episodes={"/service": 1}, paused=True)
    assert (path, reason.code, episodes) == ("/service", "released", {})


@pytest.mark.parametrize(
    ("config", "expected_reasons"),
    [
        (Config(), {"preempted", "migrated", "batch-floor"}),
        (Config(migration=False), {"preempted", "batch-floor"}),
        (Config(reflex=False), {"batch-floor"}),
        (Config(batch_floor_percent=0), {"preempted", "migrated"}),
    ],
)
def test_enabled_actions_are_reported_with_their_counts(config, expected_reasons):
    delays = make_delays(preemption_count=7, migration_count=3)
    decisions, _ = decide_once(delays, config, floor_counts={"/batch": 5})
    actions = {
        "preempted": ("/service", {"count": 7}),
        "migrated": ("/service", {"count": 3}),
        "batch-floor": ("/batch", {"count": 5}),
    }
    actual = {reason.code: (path, reason.figures) for path, reason in decisions}
    assert actual == {code: actions[code] for code in expected_reasons}


@pytest.mark.parametrize(
    ("delays", "code", "named_path"),
    [
        (LATE, "batch-is-real-time", "/batch"),
        (
            make_delays({"/batch": 950}, late_count=1, max_ns=950 * MS),
            "batch-is-real-time",
            "/batch",
        ),
        (THROTTLED, "throttled-by-own-quota", "/service"),
        (BEHIND_UNMANAGED, "delayed-by-unmanaged-work", "/unmanaged"),
    ],
)
def test_diagnostic_is_raised_after_three_windows_and_cleared_after_five(delays, code, named_path):
    diagnostics = list_diagnostics([delays] * 3 + [IDLE] * 5, {BATCH_ID})
    assert [len(notices) for notices in diagnostics] == [0, 0, 1, 1, 1, 1, 1, 0]
    [notice] = diagnostics[2]
    assert (notice.code, notice.path) == (code, "/service")
    assert named_path in notice.cause


@pytest.mark.parametrize(
    "windows",
    [
        [LATE] * 5,
        [BEHIND_UNMANAGED, BEHIND_UNMANAGED, IDLE] * 3,
        [BEHIND_UNMANAGED, THROTTLED] * 4,
        [make_delays({"/unmanaged": 90}, late_count=10)] * 5,
        [make_delays({"/unmanaged": 40, "/database": 30, "/service": 30}, late_count=50)] * 5,
        [make_delays(throttled_ns=2 * MS)] * 5,
        [make_delays(path="/batch", throttled_ns=400 * MS)] * 5,
    ],
    ids=[
        "normal-batch",
        "intermittent",
        "alternating-causes",
        "target-met",
        "behind-protected-work",
        "brief-throttling",
        "batch-throttled",
    ],
)
def test_no_diagnostic_without_a_persistent_dominant_cause(windows):
    assert not any(list_diagnostics(windows))


def test_short_windows_neither_hasten_nor_interrupt_a_streak():
    diagnostics = list_diagnostics([THROTTLED, IDLE] * 15, length_ns=100 * MS)
    assert [bool(notices) for notices in diagnostics] == [False] * 24 + [True] * 6


def test_wait_that_spans_windows_does_not_interrupt_a_streak():
    still_waiting = make_delays(open_ns=SECOND_NS)
    diagnostics = list_diagnostics([BEHIND_UNMANAGED, still_waiting, BEHIND_UNMANAGED])
    assert [len(notices) for notices in diagnostics] == [0, 0, 1]


def test_raised_diagnostic_keeps_its_text_when_the_interferer_changes():
    other = Delays(
        ("/service", "/batch", "/other", "/database"),
        **{name: value for name, value in vars(BEHIND_UNMANAGED).items() if name != "paths"},
    )
    diagnostics = list_diagnostics([BEHIND_UNMANAGED] * 3 + [other])
    assert diagnostics[3] == diagnostics[2] != []
