import base64
import json
import os
import re
import shutil
import signal
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import giveway as api
from giveway.demo.daemon import GIVEWAY
from giveway.report import perfetto, timeline
from giveway.report.digest import ROWS, digest
from giveway.report.output import refuse_unsafe, replacing
from giveway.report.page import render
from giveway.report.waits import CLASS
from monitor.errors import BadInputError, GivewayError
from scenes import ODD, WORKLOADS, build_fast_path_decisions, frame, quota, recorded
from support import MS, TOP, giveway, giveway_json


@pytest.fixture(scope="module")
def fight(tmp_path_factory):
    events = np.zeros(3, api.EVENT)
    events["kind"] = api.Kind.WAIT, api.Kind.OVERLAP, api.Kind.MEMCG
    events["cgroup_id"], events["other_id"], events["tid"] = [1, 1, 5], [3, 99, 0], [7, 0, 8]
    events["at_ns"], events["length_ns"] = 2 * 10**9 + 1, 1500
    eviction = quota(3, 1)._replace(policy="evict", knob="eviction", reason="memory")
    frames = [
        frame(1),
        frame(2, decisions=[quota(2, 700), quota(2, 600)], events=events),
        frame(3, decisions=[eviction]),
        frame(8, state="paused", skipped=4),
    ]
    return recorded(tmp_path_factory.mktemp("report") / "fight", frames)


def digests_of(*paths):
    return digest([api.Recording(path) for path in paths])


def picture_texts(page):
    svg = base64.b64decode(re.search(r'base64,([^"]*)', page)[1])
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_the_figures_add_up(fight):
    [own] = digests_of(fight)
    summary = own.summary()
    web = summary["rows"][0]
    assert (web["name"], web["waits"], web["stalled_ns"]) == ("shop/web", 800, 12 * MS)
    assert (web["behind_ns"], web["beside_ns"]) == ({"jobs/etl": 1600 * MS}, {"jobs/etl": 200 * MS})
    assert web["p99_ns"] == summary["overall"]["p99_ns"] == pytest.approx(2 * MS, rel=0.07)
    assert summary["batch"] == {"cpu_ns": 6000 * MS, "cores": 1.5, "spare_ratio": 15 / 18}
    assert summary["losses"] == {"skipped_windows": 4}
    assert [(d["reason"], d["count"]) for d in summary["decisions"]] == [
        *(("late-waits", 2), ("memory", 1))
    ]
    etl = own.names.index("jobs/etl")
    assert own.marks["cut"] == {(CLASS, 1), (etl, 1)}
    assert own.marks["eviction"] == {(CLASS, 2), (etl, 2)}


@pytest.fixture(scope="module")
def contention(tmp_path_factory):
    frames = [frame(s, decisions=build_fast_path_decisions(s) if s != 2 else ()) for s in (1, 2, 3)]
    return recorded(tmp_path_factory.mktemp("report") / "contention", frames)


def test_fast_path_actions_are_summed_and_late_waits_are_not_drawn_as_cuts(contention):
    [own] = digests_of(contention)
    summary = own.summary()
    rows = {row["name"]: row for row in summary["rows"]}
    names = ("preemptions", "migrations", "floor_suspensions")
    assert [summary["overall"][name] for name in names] == [240, 60, 8]
    assert [rows["shop/web"][name] for name in names] == [240, 60, 0]
    assert [rows["jobs/etl"][name] for name in names] == [0, 0, 8]
    assert own.actions["preemptions"].tolist() == [120, 0, 120]
    page = render([own], [summary])
    assert "<td>240</td><td>60</td>" in page
    texts = set(picture_texts(page))
    assert {"late waits", "preemptions", "floor suspensions"} <= texts and "cut" not in texts


def test_format_1_recording_has_its_cuts_and_no_action_counts():
    [own] = digests_of(TOP / "tests/recordings/format-1")
    assert own.marks["cut"] and not own.marks["late waits"]
    assert own.summary()["overall"]["preemptions"] is None


def test_trace_has_a_counter_of_each_windows_actions(contention):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    recording = api.Recording(contention)
    packets = Trace.FromString(b"".join(perfetto.trace(recording))).packet
    uuids = {packet.track_descriptor.name: packet.track_descriptor.uuid for packet in packets}
    samples = [
        (packet.timestamp, packet.track_event.counter_value)
        for packet in packets
        if packet.track_event.track_uuid == uuids["preemptions for /web"]
    ]
    first, _, last = (one.window for one in recording)
    assert samples == [
        (first.start_ns, 120),
        (first.end_ns, 0),
        (last.start_ns, 120),
        (last.end_ns, 0),
    ]
    assert {"migrations for /web", "floor_suspensions for /jobs/etl"} <= uuids.keys()


def test_two_recordings_on_one_page_with_names_as_text(fight, tmp_path):
    calm = recorded(tmp_path / "<b>", [frame(1, 10_000, signals=frozenset())])
    done = giveway("report", fight, calm, "--output", tmp_path / "page.html", "--json")
    assert not re.search("Warning|Glyph", done.stderr)
    overall = json.loads(done.stdout)["recordings"][1]["overall"]
    assert [overall[n] for n in ("throttled_ns", "beside_batch_ns", "stalled_ns")] == [None] * 3
    page = (tmp_path / "page.html").read_text()
    assert not re.search(r"<script|<b>|\x1b|https?:|href=", page)
    assert "&lt;script&gt;" in page and page.count("Absent: the machine had no sibling") == 1
    texts = picture_texts(page)
    assert {ODD[0], "cut", "eviction", "paused", "beside batch", "memcg"} <= set(texts)
    assert len([text for text in texts if text.startswith("absent: ")]) == 2


def test_a_scale_fits_the_recording_that_has_the_signal(fight, tmp_path):
    digests = digests_of(recorded(tmp_path / "bare", [frame(1, signals=frozenset())]), fight)
    page = render(digests, [own.summary() for own in digests])
    assert "20" in picture_texts(page)  # A tick below the overlap of 25%.


def test_a_real_recording_and_an_empty_one_are_drawn(tmp_path):
    empty = frame(1, workloads=())
    empty = replace(empty, window=replace(empty.window, delays=api.Delays.empty()))
    for path in (TOP / "tests/recordings/format-1", recorded(tmp_path / "empty", [empty])):
        digests = digests_of(path)
        page = render(digests, [digests[0].summary()])
        assert ("no batch work ran" in page) == (path.name == "empty")


def test_rows_and_columns_are_bounded_and_lose_no_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "COLUMNS", 5)
    seconds = [*range(1, 12), *range(50, 62)]
    frames = (frame(s, others=[f"/{s}/{n}" for n in range(9)], workloads=()) for s in seconds)
    [own] = digests_of(recorded(tmp_path / "rec", frames))
    assert len(own.names) == ROWS
    assert own.timeline.bounds_s.tolist() == [
        [0, 5],
        [5, 10],
        [10, 11],
        [49, 53],
        [53, 58],
        [58, 61],
    ]
    assert own.waits.histograms[CLASS].sum() == len(seconds) * 12 * 100


def test_a_cgroup_counts_in_the_class_that_it_had_then(tmp_path):
    frames = [frame(1), frame(2, workloads=WORKLOADS[:2])]
    [own] = digests_of(recorded(tmp_path / "rec", frames))
    assert own.summary()["batch"]["cpu_ns"] == 1500 * MS


def test_the_trace_by_perfettos_own_definitions(fight, tmp_path):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    giveway_json("report", fight, "--trace", tmp_path / "trace")
    trace, tracks, events = Trace.FromString((tmp_path / "trace").read_bytes()), {0: ()}, []
    for packet in trace.packet:
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            tracks[track.uuid] = (*tracks[track.parent_uuid], track.name)
        else:
            assert packet.trusted_packet_sequence_id
            event = packet.track_event
            notes = {n.name: n.string_value or n.int_value for n in event.debug_annotations}
            events.append((tracks[event.track_uuid], packet.timestamp, event, notes))

    def of(type_):
        return [found for found in events if found[2].type == type_]

    begins, ends = of(TrackEvent.TYPE_SLICE_BEGIN), of(TrackEvent.TYPE_SLICE_END)
    assert [track for track, *_ in begins] == [
        ("/web/a", "wait of thread 7"),
        ("/web/a", "overlap on CPU 0"),
        (r"/\x1b]0;title\x07\x1b[2J", "memcg of thread 8"),
    ]
    assert [end[:2] for end in ends] == [(track, 2 * 10**9 + 1) for track, *_ in begins]
    assert {begin[1] for begin in begins} == {2 * 10**9 - 1499}
    assert (begins[0][3]["behind"], begins[1][3]["beside"]) == ("/jobs/etl", "#99")
    instants = of(TrackEvent.TYPE_INSTANT)
    assert [found[2].name for found in instants] == ["late-waits", "late-waits", "memory"]
    assert (instants[0][3]["value"], instants[0][3]["why_wait_ns"]) == ("700m", 2 * MS)
    assert [found[2].counter_value for found in of(TrackEvent.TYPE_COUNTER)] == [700, 600]
    assert sum(packet.track_descriptor.HasField("counter") for packet in trace.packet) == 1


def test_alike_events_keep_their_own_times_and_order(tmp_path, monkeypatch):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    monkeypatch.setattr(perfetto, "_BATCH_ROWS", 7)
    events = np.zeros(15, api.EVENT)
    events["kind"], events["cgroup_id"], events["tid"] = api.Kind.WAIT, 1, np.arange(15) % 3
    events["at_ns"], events["length_ns"] = 2**6 << 4 * np.arange(15), np.arange(15)
    recording = api.Recording(recorded(tmp_path / "rec", [frame(1, events=events)]))
    packets = Trace.FromString(b"".join(perfetto.trace(recording))).packet
    names = {p.track_descriptor.uuid: p.track_descriptor.name for p in packets}
    timed = [p for p in packets if p.HasField("track_event")]
    assert [(names[p.track_event.track_uuid], p.timestamp) for p in timed] == [
        (f"wait of thread {tid}", time_ns)
        for tid, at_ns, length_ns in events[["tid", "at_ns", "length_ns"]].tolist()
        for time_ns in (at_ns - length_ns, at_ns)
    ]


def test_outputs_that_would_destroy_something_are_refused(fight, tmp_path):
    (tmp_path / "into").symlink_to(fight)
    (tmp_path / "link").symlink_to("elsewhere")
    os.mkfifo(tmp_path / "pipe")
    for names in (
        ["into/recording.json"],
        ["into"],
        ["link"],
        ["pipe"],
        [""],
        ["no/x"],
        ["a", "a"],
    ):
        with pytest.raises(BadInputError):
            refuse_unsafe([str(tmp_path / name) for name in names], [str(fight)])


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "page.html").write_text("old")
    path.chmod(0o600)
    with pytest.raises(GivewayError, match="No space"), replacing(str(path)) as file:
        file.write(b"half")
        raise OSError(28, os.strerror(28))
    assert (os.listdir(tmp_path), path.read_text()) == (["page.html"], "old")
    with replacing(str(path)) as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_hangup_leaves_no_partial_file(fight, tmp_path):
    slow = shutil.copytree(fight, tmp_path / "slow")
    (part := next((slow / "events").iterdir())).unlink()
    os.mkfifo(part)  # Holds the command while it writes the trace.
    command = ["env", "--default-signal", *GIVEWAY, "report", slow, "--trace", tmp_path / "trace"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process, open(part, "wb"):
        assert len(os.listdir(tmp_path)) == 2
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, os.listdir(tmp_path)) == (1, ["slow"])


def test_a_damaged_recording_writes_nothing(fight, tmp_path):
    damaged = shutil.copytree(fight, tmp_path / "damaged")
    next((damaged / "events").iterdir()).write_text("torn")
    outputs = ("--output", tmp_path / "page.html", "--trace", tmp_path / "trace")
    assert "is damaged" in giveway("report", damaged, *outputs, status=2).stderr
    assert os.listdir(tmp_path) == ["damaged"]
