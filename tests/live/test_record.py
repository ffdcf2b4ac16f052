import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import giveway as api
from giveway.demo.daemon import GIVEWAY
from giveway.recording.attached import handed
from monitor.layout import NEVER
from rig import Rig
from support import eventually, giveway, giveway_json, need

pytestmark = pytest.mark.native


def sql(query):
    import duckdb  # Not while tests are collected: it needs instructions that a guest lacks.

    return duckdb.sql(query)


def config_file(tmp_path, rig, **document):
    sizes = {"requests": {"cpu": "200m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}}
    workloads = [
        {"class": "protect", "path": rig.make("service"), **sizes},
        {"class": "batch", "glob": rig.path("batch*")},
    ]
    (path := tmp_path / "config.json").write_text(json.dumps({"workloads": workloads} | document))
    return str(path)


@contextmanager
def recorder(output, *arguments):
    command = [*GIVEWAY, "record", "--output", output, "--json", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def saved_windows(path):
    time.sleep(0.1)  # This is polled, and reads a file.
    return len(api.Recording(path)) if list(path.glob("windows/*")) else 0


def wait_for_more(process, path, windows):
    wanted = saved_windows(path) + windows
    eventually(lambda: process.poll() is not None or saved_windows(path) >= wanted, 60)
    assert process.poll() is None, process.stderr.read().decode()


def streams_events(daemon):
    with handed(daemon.state, "tape") as (_, probes, _):
        return probes.settings().stream_from_ns != NEVER


def exact_replay(path, **options):
    result = giveway_json("replay", path, **options)
    assert (result["differences"], result["notices"]) == ([], [])
    return {(row["policy"], row["reason"]) for row in result["by_reason"]}


def test_contention_with_rules_on_replays_exactly_across_pauses_and_restarts(rig, tmp_path):
    rig.start_contention("batch\udcff")
    rules = {
        "reflex": True,
        "resourceUsedThresholdWithBE": {
            "cpuSuppressPolicy": "cfsQuota",
            "cpuSuppressMinPercent": 50,
        },
        "colocation": {"enable": True},
        "memoryHeadroom": {"enable": True},
    }
    output = tmp_path / "recording"
    with rig.daemon("--config", config_file(tmp_path, rig, **rules)) as daemon:
        state, pids = ("--state-dir", daemon.state.path), daemon.ask()["processes"]
        with recorder(output, *state) as process:
            second = giveway("record", "--output", tmp_path / "second", *state, status=1)
            assert "somebody else is reading" in second.stderr
            process.send_signal(signal.SIGSTOP)
            for paused in (True, False):  # Each takes a round, so the daemon is not held up.
                daemon.set_paused(paused)
            process.send_signal(signal.SIGCONT)
            config_file(tmp_path, rig, **rules, lateWaitsPercent=2, memorySqueeze={"enable": True})
            daemon.process.send_signal(signal.SIGHUP)
            os.kill(pids["reflex"], signal.SIGKILL)
            wait_for_more(process, output, 4)
            while "preempted" not in api.Recording(output).table("decisions")["reason"].to_pylist():
                assert saved_windows(output) < 60
                wait_for_more(process, output, 1)
            giveway("record", "--flight", "--output", tmp_path / "flight", *state)
            assert "pyarrow" not in Path(f"/proc/{pids['round']}/maps").read_text()
            os.kill(pids["round"], signal.SIGKILL)
            assert process.stderr.readline().endswith(b"were missed\n")
            process.send_signal(signal.SIGINT)
            summary = json.load(process.stdout)
            assert process.wait() == 0

    frames = list(api.Recording(output))
    assert (summary["windows"], summary["source"]) == (len(frames), "daemon")
    assert summary["skipped_windows"] > 0 < summary["reflex_gaps"]
    assert {frame.state for frame in frames} == {"enforcing", "paused"}
    assert [frames[n].settings["lateWaitsPercent"] for n in (0, -1)] == [1, 2]
    batch = rig.path("batch\udcff")
    assert sum(frame.window.delays.preemption_count.sum() for frame in frames) > 0
    outcomes = {(o.path, o.knob, o.result) for frame in frames for o in frame.outcomes}
    assert (batch, "quota", "written") in outcomes
    waits = [frame.select(api.Kind.WAIT, rig.path("service")) for frame in frames]
    assert batch in {
        f.cgroups.get(id_)
        for f, w in zip(frames, waits, strict=True)
        for id_ in w["batch_id"].tolist()
    }
    powerless = (need("setpriv"), "--bounding-set=-all", "--inh-caps=-all")
    for path in (output, tmp_path / "flight"):
        decided = exact_replay(path, prefix=powerless)
        assert ("reflex", "preempted") in decided
        assert {policy for policy, _ in decided} >= {"standing", "suppress", "offers"}


def test_with_no_daemon_a_dry_run_is_recorded_and_outlasts_a_kill(rig, tmp_path):
    rig.start_contention()
    before, output = rig.settings(), tmp_path / "recording"
    named = ("--protect", rig.path("service"), "--batch", rig.path("batch"))
    with recorder(output, "--state-dir", tmp_path / "none", *named) as process:
        [child] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        wait_for_more(process, output, 2)
        assert rig.settings() == before
    eventually(lambda: not Path(f"/proc/{child}/fd/0").exists(), 30)
    assert ("standing", "batch-workload") in exact_replay(output)
    states = sql(f"select distinct state from '{output}/windows/*.parquet'")
    assert states.fetchall() == [("dry-run",)]


def test_an_eviction_is_saved_and_a_full_disk_keeps_what_was_complete(hierarchy, tmp_path):
    with Rig(hierarchy, ("cpu", "cpuacct", "memory")) as rig:
        settings = {"flightRecorder": {"keep": 1}}
        with rig.daemon("--config", config_file(tmp_path, rig, **settings)) as daemon:
            flights = Path(daemon.state.file("flights"))
            (flights / "eviction-20200101T000000.000Z").mkdir(parents=True)
            victim = rig.python("batch", "import time; x = b'x' * 2**24; time.sleep(600)")
            thresholds = {"memoryEvictThresholdPercent": 1, "memoryEvictLowerPercent": 0}
            evicting = {
                "evictors": {"memoryBatch": True},
                "resourceUsedThresholdWithBE": thresholds,
            }
            eventually(lambda: len(daemon.ask()["workloads"]) == 2, 30)
            config_file(tmp_path, rig, **settings, **evicting)
            daemon.process.send_signal(signal.SIGHUP)

            with recorder(tmp_path / "killed", "--state-dir", daemon.state.path):
                assert streams_events(daemon)
            eventually(lambda: not streams_events(daemon), 30)

            # The disk fills once a part is there. Meanwhile the eviction takes its course.
            script = """
                mount -t tmpfs -o size=4m none "$0" && cd "$0" || exit 9
                (until [ -n "$(ls r/windows 2>&-)" ]; do sleep 0.1; done; cat /dev/zero >f) 2>&- &
                "$@"; status=$?; kill $! 2>&-; cp -r r "$0.copy"; exit $status
            """
            (disk := tmp_path / "disk").mkdir()
            prefix = (need("unshare"), "--mount", "sh", "-c", script, disk)
            arguments = ("--output", "r", "--state-dir", daemon.state.path)
            assert "No space left" in giveway("record", *arguments, prefix=prefix, status=1).stderr
            assert len(list(api.Recording(f"{disk}.copy"))) >= 2
            assert sql(f"select count(*) from '{disk}.copy/delays/*.parquet'").fetchall()[0][0]

            [saved] = eventually(lambda: daemon.events("flight-saved"), 60)
            assert victim.wait() == -signal.SIGTERM
            assert list(flights.iterdir()) == [Path(saved["path"])]
            frames = list(api.Recording(saved["path"]))
            evictions = [
                n for n, f in enumerate(frames) for d in f.decisions if d.knob == "eviction"
            ]
            assert 0 < evictions[0] < len(frames) - 2
            exact_replay(saved["path"])


def test_live_probes_give_the_events_that_their_histograms_count(rig):
    # Not every nap makes a wait: its timer can fire before the task has left the CPU, and some
    # hosts hide the switches of their own agents from tracing. So there are naps to spare.
    pacer = "import time\nfor _ in range(250): time.sleep(0.001)\nprint(flush=True); time.sleep(99)"
    descriptors = len(os.listdir("/proc/self/fd"))
    with api.Live([rig.make("service")], window_s=0.1) as source:
        next(iter(source))
        child = rig.python("service", pacer, stdout=subprocess.PIPE)
        child.stdout.readline()
        # A task that has exited can still wait once more, in the middle of the cut.
        eventually(lambda: ") S " in Path(f"/proc/{child.pid}/stat").read_text())
        frame = source.cut()
    waits, delays = frame.select(api.Kind.WAIT, rig.path("service")), frame.by_workload()
    row = delays.paths.index(rig.path("service"))
    assert len(waits) == delays.histogram[row].sum() >= 200
    assert waits["length_ns"].sum() == delays.sum_ns[row]
    child.stdout.close()
    del source
    assert len(os.listdir("/proc/self/fd")) <= descriptors
