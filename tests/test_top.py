import os
import signal
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import giveway as api
from enforcer.plan import Outcome
from giveway.cli.top import SORTS
from giveway.policy.workloads import Workload
from giveway.top import lines
from giveway.top.board import Board
from giveway.top.feeds import Stepping, boards
from giveway.top.limits import Limits
from giveway.top.view import View
from monitor.paths import Cgroup
from scenes import ODD, WORKLOADS, build_fast_path_decisions, frame, quota, recorded
from support import MS, TOP, giveway, giveway_json
from terminal import top_in_terminal


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    decided = {2: [quota(2, 700)], 40: [quota(40, 900)], 69: [quota(69, None, "released")]}
    frames = (frame(n, decisions=decided.get(n, ())) for n in range(1, 71))
    return recorded(tmp_path_factory.mktemp("top") / "rec", frames)


def rows_of(board, sort="worst", wanted=""):
    return {row["name"]: row for row in board.document(sort, wanted)["cgroups"]}


def cells(text):
    visible = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in visible)


def test_a_snapshot_has_the_worst_first_by_name(recording):
    web, asleep, *others, etl = giveway_json("top", recording, "--window", 5)["cgroups"]
    assert (web["name"], web["culprit"], web["over_target"]) == ("shop/web", "jobs/etl", True)
    assert (web["runqueue"]["count"], web["reclaim"]["sum_ns"]) == (200, 3 * MS)
    assert web["runqueue"]["p99_ns"] == pytest.approx(2 * MS, rel=0.07)
    assert (asleep["runqueue"]["p99_ns"], asleep["over_target"]) == (None, False)
    assert {row["name"] for row in others} == set(ODD)
    assert [limit["text"] for limit in etl["limits"]] == ["700m"]


def test_what_is_absent_is_a_dash_and_names_stay_text():
    text = lines.snapshot(Board(frame(1, signals=frozenset()), Limits(), "\x1b"), "worst", "")
    assert text.splitlines()[2].split()[-5:] == ["500us", "-", "-", "-", "-"]
    assert text.replace("\n", "").isprintable()


def test_a_snapshots_columns_line_up_beside_wide_names():
    table = lines.snapshot(Board(frame(1), Limits(), ""), "worst", "").splitlines()[1:]
    assert len({cells(line) for line in table}) == 1


def test_a_long_path_shows_its_unit_or_container():
    others = ["/system.slice/redis.service", "/docker/" + "0123456789abcdef" * 4]
    rows = rows_of(Board(frame(1, others=others), Limits(), ""))
    shown = lines.fitted([rows[path] for path in others], 80)
    assert [line.split()[0] for line in shown] == ["NAME", "redis.service", "0123456789ab"]


def test_sorts_and_filters():
    board = Board(frame(1), Limits(), "")
    firsts = {sort: next(iter(rows_of(board, sort))) for sort in SORTS if sort != "throttled"}
    assert firsts == {
        **dict.fromkeys(("worst", "smt", "stalled"), "shop/web"),
        **dict.fromkeys(("p99", "cpu"), "jobs/etl"),
        "name": ODD[1],
    }
    assert list(rows_of(board, wanted="SHOP")) == ["shop/web", "shop/asleep"]
    assert list(rows_of(board, wanted="batch")) == ["jobs/etl"]


def test_a_limit_above_counts_and_a_failed_write_is_marked():
    failed = [Outcome("/jobs", "quota", "failed")]
    frames = [
        frame(1, decisions=[quota(1, 700, path="/jobs")], outcomes=failed),
        frame(2, outcomes=[Outcome("/jobs", "quota", "written")]),
        frame(9, skipped=6),
    ]
    shown = [lines.snapshot(board, "worst", "etl").split()[-1] for board in boards(frames)]
    assert shown == ["?700m", "700m", "-"]


def test_a_limit_elsewhere_in_a_workload_above_does_not_count():
    above = Workload("jobs", "batch", Cgroup("/jobs", 4), 500_000)
    one = frame(1, workloads=(*WORKLOADS, above), decisions=[quota(1, 700, path="/jobs/other")])
    rows = rows_of(next(boards([one])))
    assert (len(rows["jobs"]["limits"]), rows["jobs/etl"]["limits"]) == (1, [])


def test_format_1_quota_is_dropped_when_its_reflex_restarts():
    frames = [frame(1, decisions=[quota(1, 700)]), frame(2), frame(3, reflex_from_ns=3 * 10**9)]
    assert [len(board.limits.in_force) for board in boards(frames)] == [1, 1, 0]


def test_format_1_recording_shows_its_quota_decisions_and_no_action_counts():
    recording = api.Recording(TOP / "tests/recordings/format-1")
    rows = [row for board in boards(recording) for row in rows_of(board).values()]
    limits = {(limit["policy"], limit["knob"]) for row in rows for limit in row["limits"]}
    assert ("reflex", "quota") in limits
    assert {row["preemptions"] for row in rows} == {None}


def test_fast_path_actions_are_counted_per_window_and_are_not_limits():
    active, following = boards([frame(1, decisions=build_fast_path_decisions(1)), frame(2)])
    web, etl = rows_of(active)["shop/web"], rows_of(active)["jobs/etl"]
    assert (web["preemptions"], web["migrations"], etl["floor_suspensions"]) == (120, 30, 4)
    assert web["limits"] == etl["limits"] == []
    assert rows_of(following)["shop/web"]["preemptions"] is None
    header, row = (line.split() for line in lines.fitted([web], 135))
    assert (header[4:7], row[4:7]) == (["PREEMPT", "MIGRATE", "FLOOR"], ["120", "30", "-"])
    opened = "\n".join(lines.opened(following, "/web", 80))
    assert "reflex, preempted\n    count 120" in opened
    assert "reflex, late-waits" in opened and "None" not in opened


def test_steps_in_any_order_give_the_limits_of_that_window(recording):
    stepping = Stepping(api.Recording(recording), -1)
    for window, values in [(69, []), (65, [900]), (1, [700]), (0, []), (39, [900]), (38, [700])]:
        stepping.go(window)
        assert [d.value for d in stepping.board().limits.in_force.values()] == values


@given(st.text(st.characters(exclude_categories=())), st.integers(0, 30), st.booleans())
def test_any_name_fits_its_cells(name, width, keep_end):
    fitted = lines.fit(name, width, keep_end)
    assert fitted.isprintable() and cells(fitted) == width


KEYS = [*"sS/x []{}", "up", "down", "left", "right", "end", "pageup", "enter", "escape"]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(KEYS), max_size=12), st.integers(1, 150), st.integers(1, 30))
def test_any_keys_fill_any_screen(recording, keys, width, height):
    view = View(Stepping(api.Recording(recording), 2), SORTS, "worst", "")
    for key in ["other", *keys]:
        view.press(key)
        view.refresh()
        assert [cells(text) for text, _ in view.lines(width, height)] == [width] * height


def test_in_a_terminal(recording, tmp_path):
    with top_in_terminal(tmp_path, recording) as terminal:
        screen = terminal.showing("q quit")
        assert screen[2].split()[-1] == "LIMIT" and screen[23].endswith("{ } ends")
        assert screen[3].split() == [
            *("shop/web", "jobs/etl", "2.0ms", "!2.0ms", "500us", "0", "25%", "3.0ms", "-")
        ]
        assert {cells(line) for line in screen[3:10]} == {cells(screen[3])}
        assert terminal.tmux("display", "-p", "#{pane_title}") != "title\n"
        terminal.press("Right", "/", "etl", "Enter")
        assert terminal.showing("1 of 7 rows")[3].endswith("700m")
        terminal.press("Escape")
        terminal.showing("7 of 7 rows")
        terminal.press("Enter")
        opened = "\n".join(terminal.showing("Esc back"))
        assert "200  ####" in opened and "quota 700m on /jobs/etl: reflex, late-waits" in opened
        terminal.tmux("resize-window", "-x", 130, "-y", 10)
        terminal.showing("CORES")
        terminal.press("q")
        terminal.assert_restored()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_restores_the_terminal(recording, tmp_path, number):
    with top_in_terminal(tmp_path, recording) as terminal:
        terminal.showing("q quit")
        os.kill(terminal.pid(), number)
        terminal.assert_restored()


def test_bad_calls(recording):
    assert "0 to 69" in giveway("top", recording, "--window", 70, status=2).stderr
    assert "needs a RECORDING" in giveway("top", "--window", 1, status=2).stderr
    assert "takes no --protect" in giveway("top", recording, "--batch", "/a", status=2).stderr
