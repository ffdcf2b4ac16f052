import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import giveway as api
from giveway.policy.workloads import Workload
from giveway.recording import codec, packing
from giveway.recording.record import summary
from giveway.recording.schema import SCHEMAS, escape, unescape
from giveway.recording.writer import Writer
from monitor.delays import SHAPES
from monitor.errors import BadInputError
from monitor.layout import RECORDS
from monitor.paths import Cgroup
from support import TOP, giveway
from taping import Taping, window_of, write

FORMAT_1 = TOP / "tests/recordings/format-1"
FORMAT_2 = TOP / "tests/recordings/format-2"
ODD = ["/a\udcff\udc80", "/\ufffddcff", "/b\\x2dc é", '/"<i>,\x1b']


def assert_same_window(a, b):
    assert replace(a, delays=None, usage=None) == replace(b, delays=None, usage=None)
    assert (a.delays.paths, a.usage.paths) == (b.delays.paths, b.usage.paths)
    np.testing.assert_array_equal(a.usage.values, b.usage.values, strict=True)
    for name in SHAPES:
        np.testing.assert_array_equal(getattr(a.delays, name), getattr(b.delays, name), strict=True)
    for row in range(len(a.delays.paths)):
        assert a.delays.behind(row) == b.delays.behind(row)
        assert a.delays.beside(row) == b.delays.beside(row)


def frame_of(second, paths, **more):
    events = np.zeros(second, api.EVENT)
    events["at_ns"], events["kind"] = 2**62 + np.arange(second), np.arange(second) % 5
    events["cgroup_id"] = np.arange(second) % 6
    workloads = tuple(Workload(p, "batch", Cgroup(p, 2**40 + i), 9) for i, p in enumerate(paths))
    decisions = tuple(api.Decision(1, "x", p, None, None, p, "r", {p: p}) for p in paths)
    about = (dict(enumerate(paths)), workloads, {"paths": paths}, "paused", events, 0, decisions)
    return api.Frame(window_of(second, paths, **more), second + 0.25, *about)


def written(path, frames):
    writer = Writer(str(path), {})
    for frame in frames:
        writer.add(frame)
    writer.flush()
    return api.Recording(path)


def row_counts(path, table):
    files = f"{path}/{table}/*.parquet"
    return {
        len(pd.read_parquet(path / table)),
        len(pl.read_parquet(files)),
        duckdb.sql(f"select count(*) from '{files}'").fetchall()[0][0],
    }


def test_frames_come_back_as_they_were_written_in_any_order(tmp_path):
    paths = [ODD, ODD, [], ["/"], ODD[:2], ODD[:2], ODD[:2]]
    frames = [frame_of(second, own) for second, own in enumerate(paths, 1)]
    recording = written(tmp_path / "r\udcff", frames)
    assert len(recording) == len(frames)
    for number in (6, 0, 3, 2, -3, 1, 5):
        frame, read = frames[number], recording[number]
        assert_same_window(frame.window, read.window)
        np.testing.assert_array_equal(frame.events, read.events, strict=True)
        assert {**vars(frame), "window": 0, "events": 0} == {**vars(read), "window": 0, "events": 0}
    assert len(recording.events()) == 28
    assert [frame.window.end_ns // 10**9 for frame in recording.frames(2.5)] == [1, 2, 3]
    assert recording[6].select(api.Kind.MEMCG, ODD[1])["at_ns"].tolist() == [2**62 + 1]


@pytest.mark.parametrize("paths", [[], ODD])
def test_a_packed_window_loses_nothing(paths):
    window = window_of(3, paths)
    unpacked = packing.unpack(packing.pack(window), tuple(paths), tuple(paths), window.siblings)
    assert_same_window(window, unpacked)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.sampled_from("\ufffd\udcff\ud800dcf0é\\/")))
def test_any_name_survives_as_utf_8(name):
    assert unescape(escape(name).encode().decode()) == name


def test_three_tools_open_every_table_and_an_absent_signal_is_null(tmp_path):
    path = tmp_path / "r"
    recording = written(path, [frame_of(n, ODD, signals=frozenset({"memcg"})) for n in range(1, 6)])
    (path / ".partial").write_bytes(b"PAR1 cut short")
    for table in SCHEMAS:
        assert row_counts(path, table) == {len(recording.table(table))}
    delays = pd.read_parquet(path / "delays")
    assert delays[["beside_batch_ns", "throttled_ns", "stall_direct_pages"]].isna().all(axis=None)
    assert delays["stall_memcg_ns"].notna().all()
    assert [sum(counts) for counts in delays["wait_counts"]] == delays["count"].tolist()
    figures = duckdb.sql(f"select json_valid(figures) from '{path}/decisions/*.parquet'")
    assert set(figures.fetchall()) == {(True,)}


@pytest.mark.parametrize(("path", "format_number"), [(FORMAT_1, 1), (FORMAT_2, 2)])
def test_a_real_recording_opens(path, format_number):
    recording = api.Recording(path)
    assert recording.about["format"] == format_number
    for table in SCHEMAS:
        assert row_counts(path, table) == {len(recording.table(table))}
    frames = list(recording)
    assert [workload.class_ for workload in frames[0].workloads] == ["protect", "batch"]
    waits = sum(int(frame.window.delays.histogram.sum()) for frame in frames)
    assert waits == pd.read_parquet(path / "delays")["count"].sum() > 0
    assert len(recording.events()) > 0
    assert all((f.events["length_ns"] >= f.events_from_ns).all() for f in frames)
    assert "late-waits" in {decision.reason for frame in frames for decision in frame.decisions}


def test_columns_that_format_1_lacks_are_null_or_zero():
    recording = api.Recording(FORMAT_1)
    delays = recording.table("delays", ["migration_count", "preemption_count"]).to_pydict()
    assert (set(delays["migration_count"]), set(delays["preemption_count"])) == ({0}, {None})
    assert len(recording.table("moments")) == 31
    assert [bool(frame.reflex_from_ns) for frame in recording] == [True, False]


def test_fast_path_restart_is_a_gap_and_late_wait_events_are_kept(tmp_path):
    taping = Taping()
    event = RECORDS["late_wait_event"](at_ns=5, wait_ns=2**40, tid=77, cpu=3, still_open=1)
    taping.late_wait_entries = 2 * (bytes(8) + bytes(event))
    taping.run(1)  # The tape starts with the second iteration.
    for started_ns in (100, 100, 0, 200, 200):
        taping.fast_path_started_ns = started_ns
        taping.run(1)
    recording = api.Recording(write(tmp_path, taping.held()))
    assert [frame.reflex_from_ns for frame in recording] == [100, None, None, 200, None]
    stretches = recording.table("stretches").to_pydict()
    assert stretches["window"] == [0, 1, 3, 4]
    assert stretches["follows"] == [False, True, False, True]
    assert summary(str(tmp_path))["reflex_gaps"] == 1
    assert len(recording.table("moments")) == 0
    events = recording.table("alarms", ["wait_ns", "tid", "cpu", "still_open"]).to_pylist()
    assert events == [{"wait_ns": 2**40, "tid": 77, "cpu": 3, "still_open": 1}] * 10


def test_a_part_counts_only_once_its_windows_are_there(tmp_path):
    written(tmp_path, [frame_of(second, ODD) for second in range(1, 6)])
    (tmp_path / "windows/000000004.parquet").unlink()
    recording = api.Recording(tmp_path)
    assert (len(recording), len(recording.events())) == (4, 10)


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("recording.json", b'{"format": 3, "giveway": "9.0"}', "upgrade to giveway 9.0"),
        ("recording.json", b"[", "is not a recording"),
        ("recording.json", b'{"format": "1"}', "is not a recording"),
        ("inputs/000000000.parquet", b"PAR1", "inputs/000000000.parquet is damaged"),
        ("inputs/000000000.parquet", "topology/000000000.parquet", "is damaged"),
        ("settings/000000000.parquet", None, "is damaged"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path, file, content, complaint):
    path = shutil.copytree(FORMAT_1, tmp_path / "r")
    (path / file).unlink()
    if content:
        (path / file).write_bytes(
            (path / content).read_bytes() if type(content) is str else content
        )
    assert complaint in giveway("replay", path, status=2).stderr


def test_json_that_is_nested_too_deeply_is_no_crash(tmp_path):
    (tmp_path / "recording.json").write_text("[" * 60_000)
    with pytest.raises(BadInputError, match="is not a recording"):
        api.Recording(tmp_path)
    with pytest.raises(BadInputError, match="is damaged"), api.Recording(FORMAT_1).checked():
        json.loads("[" * 60_000)


def test_nothing_is_ever_replaced(tmp_path):
    (tmp_path / "theirs").write_text("kept")
    (tmp_path / "link").symlink_to("nowhere")
    for taken in (tmp_path, tmp_path / "theirs", tmp_path / "link"):
        with pytest.raises(BadInputError, match="never replaces"):
            Writer(str(taken), {})
    assert "never replaces" in giveway("record", "--output", tmp_path, status=2).stderr
    assert sorted(os.listdir(tmp_path)) == ["link", "theirs"]


@pytest.mark.parametrize(
    "tag", ["pathlib:Path", "giveway.policy.latency:decide", "giveway.policy.node:Mapping", "x"]
)
def test_a_state_makes_nothing_but_the_policies_data(tag):
    with pytest.raises(ValueError, match="no part of a policy's state"):
        codec.untagged([[tag, {}], ["list", [[0]]]])


def test_a_state_keeps_its_arrays_and_what_it_shares():
    shared = np.array([[0.1, np.nan]], np.float32)
    state = {(1, 2): [shared, frozenset({"\udcff"})], "b": (shared, Cgroup("/", 2**70))}
    read = codec.untagged(json.loads(codec.dumps(codec.tagged(state))))
    np.testing.assert_array_equal(read["b"][0], shared, strict=True)
    assert read["b"][0] is read[1, 2][0]
    assert (read["b"][1], read[1, 2][1]) == (state["b"][1], {"\udcff"})


@pytest.mark.parametrize("kibibytes", [64, 300])
def test_the_tape_stays_within_its_bytes(kibibytes):
    taping, most = Taping(max_kibibytes=kibibytes), 0
    for _ in range(80):
        taping.run(1)
        size = sum(os.fstat(fd).st_size for fd in taping.tape.segments().values())
        most = max(most, size)
    assert 1024 * kibibytes / 2 < most <= 1024 * kibibytes


def test_a_tape_that_is_off_runs_only_while_followed(tmp_path):
    taping = Taping(enable=False)
    taping.run(3)
    assert (taping.tape.mode, taping.held()) == (None, [])
    taping.tape.follow(joins=False)
    taping.run(3)
    assert len(api.Recording(write(tmp_path, taping.held()))) == 2


def test_the_package_is_free_to_import_and_has_all_that_it_names():
    code = "import sys, giveway; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "pyarrow", "monitor"}.isdisjoint(loaded)
    page = (TOP / "docs/api.md").read_text()
    assert all(getattr(api, name) is not None and name in page for name in api.__all__)
    manual = page + (TOP / "docs/recording.md").read_text()
    columns = {name for schema in SCHEMAS.values() for name in schema.names}
    assert [n for n in columns if f"`{n}`" not in manual and not n.startswith("stall_")] == []
