import json
import os
import re
import signal
import stat
import subprocess
import time

import pytest

from daemon_client import (
    read_action_count,
    read_metric,
    wait_for_decision,
    wait_for_fast_path_action,
    write_no_floor_config,
    write_suppress_config,
)
from giveway.daemon import control
from giveway.daemon.state import StateDir
from giveway.demo.daemon import GIVEWAY, ChildDaemon
from monitor.errors import GivewayError
from rig import CPUS
from support import EMULATED, MS, eventually, giveway, giveway_json


def daemon_for(rig, *more):
    return rig.daemon("--protect", rig.make("service"), "--batch", rig.make("batch"), *more)


def ask(daemon, command):
    return giveway_json(command, "--state-dir", daemon.state.path)


def test_contention_is_explained_can_be_paused_and_leaves_no_trace(rig, tmp_path):
    rig.start_contention()
    rig.set_weight("batch", 321)
    before, service = rig.settings(), rig.path("service")
    with daemon_for(rig, "--config", write_no_floor_config(tmp_path)) as daemon:
        assert rig.weight("batch") == rig.min_weight and not rig.is_idle("batch")
        decision = wait_for_decision(daemon, "preempted", service)
        assert (decision["knob"], decision["value"]) == (None, None)
        assert 0 < decision["figures"]["count"] <= read_metric(daemon, "nudges_total")

        status = ask(daemon, "status")
        assert [limit["knob"] for limit in status["limits"]] == ["priority"]
        assert [workload["class"] for workload in status["workloads"]] == ["protect", "batch"]
        shown = giveway("status", "--state-dir", daemon.state.path).stdout
        assert re.search(rf"{re.escape(service)} +preempted +count \d+", shown)
        assert rig.quota("batch") == (-1, 100_000)
        assert read_metric(daemon, "writes_total", knob="quota") == 0

        assert ask(daemon, "pause") == {"state": "paused"}
        assert rig.settings() == before
        action_count = read_action_count(daemon)
        os.kill(status["processes"]["round"], signal.SIGKILL)
        eventually(lambda: daemon.events("worker-died"))
        assert daemon.ask("sync")["state"] == "paused"
        assert rig.settings() == before
        assert read_action_count(daemon) == action_count
        assert ask(daemon, "resume") == {"state": "enforcing"}
        assert rig.is_demoted("batch")
        wait_for_fast_path_action(daemon)

        for name in (".", *os.listdir(daemon.state.path)):
            assert not os.stat(daemon.state.file(name)).st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        assert "is running" in giveway("restore", "--state-dir", daemon.state.path, status=1).stderr
        assert daemon.stop() == 0
        assert rig.settings() == before
        assert os.listdir(daemon.state.path) == ["lock"]
        assert "no daemon" in giveway("status", "--state-dir", daemon.state.path, status=1).stderr


@pytest.mark.native
def test_a_dry_run_decides_but_writes_nothing(rig):
    rig.start_contention()
    before = rig.settings()
    with daemon_for(rig, "--dry-run") as daemon:
        started = eventually(lambda: daemon.events("fight-started"))[0]
        assert (started["path"], started["reason"]) == (rig.path("service"), "late-waits")
        status = daemon.ask()
        assert (status["state"], status["workloads"][0]["target_ns"]) == ("dry-run", MS // 2)
        assert read_metric(daemon, "alarms_total") > 0
        assert read_action_count(daemon) == 0
        assert [event["path"] for event in daemon.events("dry-run")] == [rig.path("batch")]
        assert all(rig.settings() == before for _ in range(20))
        assert not any("journal" in name for name in os.listdir(daemon.state.path))
        rig.kill("batch")
        wait_for_decision(daemon, "calm-again", rig.path("service"))
        eventually(lambda: daemon.events("fight-ended"))


@pytest.mark.native
def test_fast_path_does_not_act_when_the_service_only_delays_itself(rig):
    rig.spin("service", count=3 * len(CPUS))
    with daemon_for(rig) as daemon:
        time.sleep(2)
        assert daemon.ask("sync")["decisions"] == []
        assert read_metric(daemon, "nudges_total") == read_metric(daemon, "alarms_total") == 0
    assert daemon.process.returncode == 0


@pytest.mark.native
def test_status_and_metrics_report_the_batch_floor(rig):
    rig.spin("service", count=2 * len(CPUS))
    rig.spin("batch", count=len(CPUS))
    with daemon_for(rig) as daemon:
        decision = wait_for_decision(daemon, "batch-floor", rig.path("batch"))
        assert decision["figures"]["count"] > 0
        assert read_metric(daemon, "decisions_total", reason="batch-floor") > 0
        assert "batch floor" in giveway("status", "--state-dir", daemon.state.path).stdout


@pytest.mark.native
def test_suppress_does_not_let_batch_use_more_than_its_owner_allows(rig, tmp_path):
    rig.start_contention()
    rig.set_quota("batch", 50_000)
    with daemon_for(rig, "--config", write_suppress_config(tmp_path, 90)) as daemon:
        eventually(lambda: "quota" in {limit["knob"] for limit in daemon.ask()["limits"]})
        assert rig.cores_used("batch", 4) <= 0.5


def test_containers_start_under_contention_and_suppress_in_a_limited_parent(rig, tmp_path):
    rig.start_contention("batch/pod/running")
    rig.set_quota("batch", 100_000 * len(CPUS) - 10_000)
    with daemon_for(rig, "--config", write_suppress_config(tmp_path, 25)) as daemon:
        limited = "batch/pod/running" if rig.v1 else "batch"
        eventually(lambda: rig.cores(limited) <= 0.25 * os.cpu_count())
        for number in range(10 if EMULATED else 100):
            rig.make(f"batch/pod/{number}")
            rig.set_quota(f"batch/pod/{number}", 150_000)
            time.sleep(0.01)
        assert daemon.ask("sync")["troubles"] == []


def test_workloads_are_picked_up_and_a_reload_is_whole_or_not_at_all(rig, tmp_path):
    config = tmp_path / "giveway.yaml"
    service, nightly = rig.make("service"), f"nightly-{os.getpid()}.service"
    rig.make("jobs/bystander")

    def reload(*workloads, **settings):
        config.write_text(json.dumps({"workloads": workloads, **settings}))
        daemon.process.send_signal(signal.SIGHUP)

    def notices():
        return {notice["code"] for notice in daemon.ask()["notices"]} - {"reflex-not-real-time"}

    config.write_text(f"workloads: [{{class: batch, unit: {nightly}}}]")
    with ChildDaemon("--config", str(config), "--protect", service) as daemon:
        assert [pending["name"] for pending in daemon.ask()["pending"]] == [nightly]
        for _ in range(2):
            rig.remove(f"jobs/{nightly}")
            rig.make(f"jobs/{nightly}")
            eventually(lambda: rig.is_demoted(f"jobs/{nightly}"), 2)
        assert notices() == {"idle-cannot-bite"}

        for bad in ({"class": "bulk", "path": "/x"}, {"class": "batch", "path": service}):
            rejected = len(daemon.events("reload-rejected"))
            reload(bad)
            eventually(lambda known=rejected: len(daemon.events("reload-rejected")) > known)
        assert "reload-rejected" in notices()
        os.kill(daemon.ask()["processes"]["round"], signal.SIGKILL)
        eventually(lambda: daemon.events("worker-died"))
        daemon.ask("sync")
        assert rig.is_demoted(f"jobs/{nightly}")

        reload({"class": "batch", "glob": rig.path("jobs/*")}, delayTargetMicroseconds=70)
        eventually(lambda: rig.is_demoted("jobs") and not rig.is_demoted(f"jobs/{nightly}"))
        assert daemon.ask()["workloads"][0]["target_ns"] == 70_000
        assert notices() == set()

        rig.make("jobs/.newcomer")  # Matches too, so the mark stays.
        reload({"class": "batch", "path": rig.path("jobs/bystander")})
        eventually(lambda: not rig.is_demoted("jobs") and rig.is_demoted("jobs/bystander"))


@pytest.mark.native
def test_a_second_daemon_is_refused_the_same_cgroup_or_state(rig):
    rig.make("giveway-batch")
    with daemon_for(rig, "--exec-parent", rig.top) as first:
        with ChildDaemon("--batch", rig.make("other"), "--exec-parent", rig.top) as second:
            assert [workload["path"] for workload in second.ask()["workloads"]] == [
                rig.path("other")
            ]
        with pytest.raises(GivewayError, match="another giveway daemon manages"):
            ChildDaemon("--batch", rig.make("batch/inner")).__enter__()
        with pytest.raises(GivewayError, match="a daemon is running"):
            ChildDaemon(state_dir=first.state.path).__enter__()
        assert first.ask()["state"] == "enforcing"


def test_exec_runs_a_command_already_managed_and_its_cgroups_go_with_the_daemon(rig, tmp_path):
    file = "cpu.idle" if rig.has_idle else "cpu.shares" if rig.v1 else "cpu.weight"
    script = f"cat {rig.folder('giveway-batch')}/{file} /proc/self/cgroup; exit 7"
    config = write_no_floor_config(tmp_path)
    with ChildDaemon("--exec-parent", rig.top, "--config", config) as daemon:
        options = ["--state-dir", daemon.state.path, "--class", "batch"]
        done = giveway("exec", *options, "--", "sh", "-c", script, status=7)
        assert int(done.stdout.split()[0]) in (1, 2)
        assert f":{rig.path('giveway-batch')}\n" in done.stdout
        assert {w["class"] for w in daemon.ask()["workloads"]} == {"protect", "batch"}
        assert "no such command" in giveway("exec", *options, "no-such-thing", status=2).stderr
    assert not any(path.is_dir() for path in rig.folder("").iterdir())


@pytest.mark.native
def test_a_log_that_nobody_reads_cannot_block_the_daemon(rig, tmp_path):
    rig.start_contention()
    before = rig.settings()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    while True:
        try:
            os.write(writer, bytes(4096))
        except BlockingIOError:
            break
    os.set_blocking(writer, True)
    arguments = ["--protect", rig.path("service"), "--batch", rig.path("batch"), "--listen", "off"]
    command = [
        *GIVEWAY,
        "run",
        *arguments,
        "--verbose",
        "--config",
        write_no_floor_config(tmp_path),
        "--exec-parent",
        rig.top,
        "--state-dir",
        tmp_path / "state",
    ]
    with subprocess.Popen(command, stderr=writer) as daemon:
        try:
            eventually(lambda: rig.is_demoted("batch"), 60)  # With its start.
            state = StateDir(str(tmp_path / "state"))
            eventually(lambda: control.ask(state, "status")["decisions"])
        finally:
            daemon.terminate()
    assert (daemon.returncode, rig.settings()) == (0, before)
    os.close(reader)
    os.close(writer)
