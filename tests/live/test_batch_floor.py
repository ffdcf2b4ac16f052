"""Batch work never starves, and cannot stall a service that waits for it."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from rig import CPUS
from support import eventually, need

STALL_ALLOWANCE_S = 0.15
MEASUREMENT_S = 2

LOCK_HOLDER = """
import fcntl, time
lock = open({path!r})
while True:
    fcntl.flock(lock, fcntl.LOCK_EX)
    until_s = time.process_time() + 0.02
    while time.process_time() < until_s:
        pass
    fcntl.flock(lock, fcntl.LOCK_UN)
    time.sleep(0.005)
"""
# Repeats `operation` for `duration_s` and prints the longest time that it took.
STALL_METER = """
import fcntl, os, time
{setup}
worst_s, end_s = 0, time.monotonic() + {duration_s}
while time.monotonic() < end_s:
    time.sleep(0.02)
    start_s = time.monotonic()
    {operation}
    worst_s = max(worst_s, time.monotonic() - start_s)
print(worst_s)
"""
HEALTH_CHECK = """
import time
while time.process_time() < 0.05:
    pass
"""


def start_daemon(rig):
    return rig.daemon("--protect", rig.make("service"), "--batch", rig.make("batch"))


def fill_cpus(rig, name):
    for cpu in CPUS:
        rig.spin(name, cpu)


def assert_stall_is_bounded(rig, setup, operation, **options):
    """Compare the service's worst stall beside unmanaged load with that under a paused daemon."""
    code = STALL_METER.format(setup=setup, operation=operation, duration_s=MEASUREMENT_S)

    def measure_worst_stall_s():
        service = rig.python("service", code, stdout=subprocess.PIPE, **options)
        return float(service.communicate(timeout=60)[0])

    with start_daemon(rig) as daemon:
        fill_cpus(rig, "unmanaged")
        managed_s = measure_worst_stall_s()
        daemon.set_paused(True)
        paused_s = measure_worst_stall_s()
    print(f"worst stall: {managed_s:.3f} s managed, {paused_s:.3f} s paused")
    assert managed_s <= max(2 * paused_s, STALL_ALLOWANCE_S)


@pytest.mark.native
def test_batch_lock_holder_does_not_stall_the_service(rig, tmp_path):
    lock_path = tmp_path / "lock"
    lock_path.touch()
    rig.python("batch", LOCK_HOLDER.format(path=str(lock_path)))
    assert_stall_is_bounded(
        rig,
        setup=f"lock = open({str(lock_path)!r})",
        operation="fcntl.flock(lock, fcntl.LOCK_EX); fcntl.flock(lock, fcntl.LOCK_UN)",
    )


@pytest.mark.native
def test_pipe_to_batch_gzip_does_not_stall_the_service(rig):
    rig.make("batch")
    pipe_fd = rig.spawn("batch", [need("gzip")], stdin=subprocess.PIPE).stdin.fileno()
    assert_stall_is_bounded(
        rig,
        setup="block = os.urandom(256 * 1024)",
        operation=f"os.write({pipe_fd}, block)",
        pass_fds=[pipe_fd],
    )


@pytest.mark.native
def test_batch_health_check_finishes_beside_a_saturating_service(rig):
    durations_s = []
    with start_daemon(rig):
        fill_cpus(rig, "service")
        for _ in range(3):
            start_s = time.monotonic()
            assert rig.python("batch", HEALTH_CHECK).wait(timeout=60) == 0
            durations_s.append(time.monotonic() - start_s)
    print("health checks:", *(f"{duration_s:.3f} s" for duration_s in durations_s))
    assert max(durations_s) < 1


@pytest.mark.native
def test_batch_gets_a_tenth_of_the_machine_without_log_or_journal_growth(rig):
    with start_daemon(rig) as daemon:
        journal = Path(daemon.state.journal("round"))
        fill_cpus(rig, "service")
        fill_cpus(rig, "batch")
        daemon.ask("sync")
        journal_before, written_before = journal.read_text(), daemon.events("written")
        start_s, used_s = time.monotonic(), rig.cpu_seconds("batch")
        time.sleep(2)
        cpu_seconds = (time.monotonic() - start_s) * os.cpu_count()
        share = (rig.cpu_seconds("batch") - used_s) / cpu_seconds
        print(f"batch share: {share:.3f}")
        assert journal.read_text() == journal_before
        assert daemon.events("written") == written_before != []
        assert "batch-floor" in {decision["reason"] for decision in daemon.ask()["decisions"]}
    assert 0.1 <= share < 0.25


def test_starved_batch_gets_the_owners_weight_until_it_stops_running(rig):
    rig.make("jobs/batch")
    rig.set_weight("jobs", 321)
    with rig.daemon("--protect", rig.make("service"), "--batch", rig.path("jobs/batch")) as daemon:
        assert rig.is_demoted("jobs")
        rig.spin("service", CPUS[-1])
        rig.spin("jobs/batch", CPUS[-1])
        eventually(lambda: rig.weight("jobs") == 321)
        assert daemon.ask("sync")["standing"] == ["cpu.weight"]
        rig.kill("jobs/batch")
        eventually(lambda: rig.is_demoted("jobs"))
    assert rig.weight("jobs") == 321
