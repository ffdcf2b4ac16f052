"""Preemption, and the fast path's threads as the machine changes."""

import os
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from daemon_client import read_metric
from fast_path_helpers import find_worker_pids, get_notice_codes, start_daemon
from giveway.daemon.preemption import PreemptionThreads, get_ring_bytes
from monitor.fast_path import FastPathControl
from monitor.loader import load_probes
from monitor.rules import Rule, Rules
from rig import CPUS, Rig
from support import MS, eventually

# SCHED_BATCH never preempts on wake-up, so without help each wait lasts until a tick.
NON_PREEMPTING_SERVICE = """
import os, time
os.sched_setaffinity(0, [{cpu}])
os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
for _ in range({count}): time.sleep(0.003)
"""


def get_thread_cpus(daemon):
    """Return the CPU of each pinned thread of the fast path and its workers."""
    pids = [daemon.ask()["processes"]["reflex"], *find_worker_pids(daemon)]
    try:
        tids = [int(tid) for pid in pids for tid in os.listdir(f"/proc/{pid}/task")]
        masks = [os.sched_getaffinity(tid) for tid in tids]
    except (FileNotFoundError, ProcessLookupError):  # It is restarting them.
        return []
    return sorted(min(mask) for mask in masks if len(mask) == 1)


def wait_for_preemption(rig, daemon, cpu):
    count = read_metric(daemon, "nudges_total")
    rig.spin("batch", cpu)
    rig.python("service", NON_PREEMPTING_SERVICE.format(cpu=cpu, count=10**6))
    eventually(lambda: read_metric(daemon, "nudges_total") > count)
    rig.kill("service")
    rig.kill("batch")


@pytest.mark.parametrize("in_kernel", [True, False])
def test_startup_test_sees_preemption_and_identifies_the_flag(probes, in_kernel):
    with closing(PreemptionThreads(probes, CPUS, in_kernel)) as threads:
        test = threads.run_test()
    assert test.preempts and test.shares_pid_namespace
    # TIF_NEED_RESCHED on x86-64, before and from Linux 6.18.
    assert test.need_resched_mask in ((1 << 3, 1 << 4) if in_kernel else (0, 1 << 3, 1 << 4))


@pytest.mark.native
def test_waking_task_runs_without_waiting_for_a_tick(rig, tmp_path):
    rig.set_weight("", 10_000)
    with start_daemon(rig, tmp_path) as daemon:
        rig.spin("batch", CPUS[0])
        rig.python("service", NON_PREEMPTING_SERVICE.format(cpu=CPUS[0], count=1200)).wait()
        acted_count = read_metric(daemon, "reaction_seconds_count")
        fast_count = read_metric(daemon, "reaction_seconds_bucket", le="0.0005")
        assert read_metric(daemon, "nudges_total") > 1000
    assert fast_count > 0.8 * acted_count > 600


@pytest.mark.native
def test_preemption_goes_on_after_more_requests_than_a_ring_holds(rig, tmp_path):
    capacity = get_ring_bytes(len(CPUS)) // 8
    with start_daemon(rig, tmp_path, standing=False) as daemon:
        rig.demote("service")  # So that each wait takes many attempts.
        for cpu in CPUS:
            rig.spin("batch", cpu)
            code = NON_PREEMPTING_SERVICE.format(cpu=cpu, count=10**6).replace("0.003", "0.0001")
            for _ in range(4):
                rig.python("service", code)
        eventually(lambda: read_metric(daemon, "nudges_total") > len(CPUS) * capacity + 1000, 90)


@pytest.mark.native
def test_attempts_for_one_wait_are_capped(hierarchy, rig):
    with closing(load_probes(hierarchy)) as probes:
        rules = {"service": Rule("protect", MS), "batch": Rule("batch")}
        Rules(probes).replace({rig.cgroup(name).id: rule for name, rule in rules.items()})
        control = FastPathControl(probes)
        control.configure(preemption=True, migration=False, lock_boost=False, floor_percent=0)
        rig.demote("service")  # So that the scheduler picks batch work every time.
        rig.set_weight("batch", 10_000)
        rig.spin("batch", CPUS[0])
        rig.spin("service", CPUS[0])
        time.sleep(0.2)
        with closing(PreemptionThreads(probes, CPUS, in_kernel=True)):
            probes.settings().fast_path.can_preempt = 1
            time.sleep(0.5)
            counters = control.read_counters()
    assert 32 <= counters.preemption_count <= 32 * (sum(counters.reaction_counts) + 1)


@pytest.mark.native
def test_realtime_batch_work_is_not_preempted(rig, tmp_path):
    with start_daemon(rig, tmp_path) as daemon:
        for name in ("", "batch"):
            if (budget := rig.folder(name) / "cpu.rt_runtime_us").exists():
                budget.write_text("300000")
        code = f"""import os, time
os.sched_setaffinity(0, [{CPUS[0]}])
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
print(flush=True)
while True:
    time.sleep(0.02)
    end_s = time.monotonic() + 0.005
    while time.monotonic() < end_s: pass"""
        assert rig.python("batch", code, stdout=subprocess.PIPE).stdout.readline()
        rig.python("service", NON_PREEMPTING_SERVICE.format(cpu=CPUS[0], count=200)).wait()
        assert read_metric(daemon, "nudges_total") == 0


@pytest.mark.native
def test_without_realtime_priority_status_says_what_is_left(rig, tmp_path):
    prefix = ("setpriv", "--bounding-set", "-sys_nice")
    with start_daemon(rig, tmp_path, {"prefix": prefix}) as daemon:
        assert "reflex-not-real-time" in get_notice_codes(daemon)
        assert rig.is_demoted("batch")
        assert find_worker_pids(daemon) == []


@pytest.mark.native
def test_fast_path_is_off_while_a_sched_ext_scheduler_runs(rig, tmp_path):
    """The scheduler is simulated, by its state file under --root."""
    root = tmp_path / "root"
    (root / "sys/kernel/sched_ext").mkdir(parents=True)
    for path in ("proc", "sys/fs", "sys/devices", "sys/kernel/btf"):
        (root / path).symlink_to(f"/{path}")
    state_file = root / "sys/kernel/sched_ext/state"
    state_file.write_text("disabled\n")
    arguments = ("--protect", rig.make("service"), "--batch", rig.make("batch"))
    with rig.daemon(*arguments, "--root", str(root)) as daemon:
        state_file.write_text("enabled\n")
        eventually(lambda: "sched-ext" in get_notice_codes(daemon))
        assert get_thread_cpus(daemon) == []
        state_file.write_text("disabled\n")
        eventually(lambda: "sched-ext" not in get_notice_codes(daemon))
        wait_for_preemption(rig, daemon, CPUS[0])


@pytest.mark.guest
def test_threads_follow_cpu_hotplug_and_cpuset_changes(hierarchy, tmp_path):
    online_file = Path(f"/sys/devices/system/cpu/cpu{CPUS[-1]}/online")
    with Rig(hierarchy, ("cpu", "cpuset")) as rig:
        rig.make("daemon")
        enter = f'echo 0 > {rig.folder("daemon")}/cgroup.procs && exec "$@"'
        with start_daemon(rig, tmp_path, {"prefix": ("sh", "-c", enter, "sh")}) as daemon:
            eventually(lambda: get_thread_cpus(daemon) == sorted(2 * CPUS))
            try:
                online_file.write_text("0")
                eventually(lambda: get_thread_cpus(daemon) == sorted(2 * CPUS[:-1]))
            finally:
                online_file.write_text("1")
            eventually(lambda: get_thread_cpus(daemon) == sorted(2 * CPUS))
            wait_for_preemption(rig, daemon, CPUS[-1])

            (rig.folder("daemon") / "cpuset.cpus").write_text(f"{CPUS[0]},{CPUS[1]}")
            eventually(lambda: get_thread_cpus(daemon) == sorted(2 * CPUS[:2]))
            eventually(lambda: "cpus-outside-cpuset" in get_notice_codes(daemon))
            wait_for_preemption(rig, daemon, CPUS[1])
