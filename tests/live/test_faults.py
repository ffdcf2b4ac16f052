"""What the daemon does, and what is lost, when its surroundings fail."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

from daemon_client import (
    read_action_count,
    wait_for_decision,
    wait_for_fast_path_action,
    wait_for_static_priority,
    write_suppress_config,
)
from giveway.daemon.state import StateDir
from giveway.demo.daemon import ChildDaemon
from rig import CPUS, crash
from support import eventually, giveway
from watch import Watch

# Mounts a small state folder that only the daemon's processes can see.
MOUNTED = (
    "unshare",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs -o size=1m,mode=700 x "$0" && exec "$@"',
)


def selection(rig):
    return "--protect", rig.make("service"), "--batch", rig.make("batch")


def restarts(daemon):
    return daemon.events("worker-died") + daemon.events("worker-hung")


@pytest.fixture
def small(rig, tmp_path):
    """A daemon under contention whose state folder is a file system of its own."""
    rig.start_contention()
    before = rig.settings()
    with ChildDaemon(
        *selection(rig), state_dir=str(tmp_path), prefix=(*MOUNTED, str(tmp_path))
    ) as daemon:
        daemon.state = StateDir(f"/proc/{daemon.process.pid}/root{tmp_path}")
        wait_for_fast_path_action(daemon)
        yield daemon
        assert restarts(daemon) == []
        assert daemon.stop() == 0
    assert rig.settings() == before


@pytest.mark.native
def test_with_a_full_state_folder_it_protects_on_and_pause_still_works(rig, small):
    filler = Path(small.state.file("filler"))
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 << 20))
    small.process.send_signal(signal.SIGHUP)
    eventually(lambda: small.events("reload-rejected"))
    wait_for_static_priority(rig, small, "batch")
    wait_for_fast_path_action(small)
    small.set_paused(True)
    assert not rig.is_demoted("batch")
    action_count = read_action_count(small)
    time.sleep(0.3)
    assert read_action_count(small) == action_count
    filler.unlink()
    small.set_paused(False)
    wait_for_static_priority(rig, small, "batch")
    wait_for_fast_path_action(small)


@pytest.mark.native
def test_a_read_only_state_folder_is_refused_before_anything_changes(rig, tmp_path):
    chosen, before = selection(rig), rig.settings()
    prefix = (*MOUNTED[:-1], MOUNTED[-1].replace("-o ", "-o ro,"), tmp_path)
    own = ("--state-dir", tmp_path, "--exec-parent", tmp_path, "--listen", "off")
    assert "Read-only" in giveway("run", *chosen, *own, status=1, prefix=prefix).stderr
    assert rig.settings() == before


@pytest.mark.native
def test_a_journal_that_is_emptied_or_deleted_under_it_is_written_again(rig):
    # No batch task runs, or the batch floor could have suspended the priority at the crash.
    rig.make("service")
    rig.make("batch")
    before = rig.settings()
    with ChildDaemon(*selection(rig)) as daemon:
        journal = Path(daemon.state.journal("round"))
        for damage in (lambda: os.truncate(journal, 70), journal.unlink):
            damage()
            eventually(lambda: journal.exists() and rig.path("batch") in journal.read_text())
        crash(daemon)
        assert rig.is_demoted("batch")
        giveway("restore", "--state-dir", daemon.state.path)
    assert rig.settings() == before


@pytest.mark.native
def test_fast_path_acts_while_the_control_loop_is_stopped(rig):
    rig.start_contention()
    with ChildDaemon(*selection(rig)) as daemon:
        control_loop_pid = daemon.ask()["processes"]["round"]
        wait_for_fast_path_action(daemon)
        start_s, initial_count = time.monotonic(), read_action_count(daemon)
        time.sleep(0.5)
        action_count = read_action_count(daemon)
        actions_per_s = (action_count - initial_count) / (time.monotonic() - start_s)
        os.kill(control_loop_pid, signal.SIGSTOP)
        time.sleep(2)
        os.kill(control_loop_pid, signal.SIGCONT)
        resumed_ns = time.monotonic_ns()
        # More than the two scrapes around the stop could account for.
        assert read_action_count(daemon) - action_count > actions_per_s / 2
        wait_for_decision(daemon, "preempted", rig.path("service"), resumed_ns)
        assert restarts(daemon) == []


@pytest.mark.native
def test_undrained_late_wait_events_are_counted_as_dropped(rig, probes):
    watch = Watch(probes, rig)
    watch.classify("service", "batch", target_ns=10_000)
    rig.spin("batch", count=2 * len(CPUS))
    for _ in range(4 * len(CPUS)):
        rig.python("service", "import time\nwhile True: time.sleep(0.0002)")
    eventually(lambda: watch.measure(0.2).losses["alarms_dropped"], 60)
    assert watch.read_late_waits()
    drained_ns = time.monotonic_ns()
    eventually(lambda: any(event.at_ns > drained_ns for event in watch.read_late_waits()))


@pytest.mark.native
def test_a_writer_that_fights_over_a_file_wins_and_is_reported(rig, tmp_path):
    rig.start_contention()
    done = threading.Event()

    def rival():
        while not done.wait(0.05):
            rig.set_quota("batch", 90_000 * len(CPUS))

    with ChildDaemon(*selection(rig), "--config", write_suppress_config(tmp_path, 25)) as daemon:
        thread = threading.Thread(target=rival)
        thread.start()
        try:
            eventually(
                lambda: any(t["result"] == "contested" for t in daemon.ask()["troubles"]), 30
            )
        finally:
            done.set()
            thread.join()
        wait_for_static_priority(rig, daemon, "batch")
    assert rig.quota("batch") == (90_000 * len(CPUS), 100_000)


@pytest.mark.guest
def test_clock_jumps_and_a_cpu_going_offline_cost_nothing(rig, tmp_path):
    """In one test, since an emulated guest takes long to start a daemon."""
    rig.start_contention()
    before, online = rig.settings(), Path(f"/sys/devices/system/cpu/cpu{CPUS[1]}/online")
    (tmp_path / "config.yaml").write_text("colocation: {enable: true}")

    def wait_for_preemption():
        wait_for_decision(daemon, "preempted", rig.path("service"), time.monotonic_ns())

    def offered_milli():
        offers = next(rule for rule in daemon.ask("sync")["rules"] if rule["rule"] == "offers")
        return offers["reason"] == "offering" and offers["figures"]["mid_offer_milli"]

    with rig.daemon(*selection(rig), "--config", str(tmp_path / "config.yaml")) as daemon:
        whole_milli = eventually(offered_milli)
        for jump_s in (86_400, -86_400):
            time.clock_settime(time.CLOCK_REALTIME, time.time() + jump_s)
            wait_for_preemption()
            assert offered_milli() == whole_milli
        try:
            online.write_text("0")
            wait_for_preemption()
            eventually(lambda: offered_milli() == whole_milli - 1000)
        finally:
            online.write_text("1")
        eventually(lambda: offered_milli() == whole_milli)
        assert restarts(daemon) == []
    assert rig.settings() == before
