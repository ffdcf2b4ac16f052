"""Migration never leaves a thread with a mask that its owner did not set."""

import ctypes
import json
import os
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from daemon_client import read_metric
from enforcer.affinity import AffinityJournal
from fast_path_helpers import find_worker_pids, start_daemon
from giveway.daemon.launch import Launch
from monitor.topology import possible_cpu_count
from rig import CPUS
from support import EMULATED, eventually, giveway

# The full stress test: GIVEWAY_MIGRATIONS=1000000 scripts/test -s tests/live/test_migration.py
MIGRATION_COUNT = int(os.environ.get("GIVEWAY_MIGRATIONS", 100 if EMULATED else 10_000))

SYS_PIDFD_GETFD = 438

# Each action follows a wake-up directly, which is when a migration may be in progress.
STRESS_LOAD = """
import json, os, random, signal, sys, time
rng, cpus = random.Random({seed}), sorted(os.sched_getaffinity(0))
expected, counts = set(cpus), dict(reads=0, sets=0, forks=0, wrong_reads=0, wrong_children=0)
signal.signal(signal.SIGTERM, lambda *_: counts.update(stop=1))
open("/proc/self/timerslack_ns", "w").write("1")
print(flush=True)
while "stop" not in counts:
    choice = rng.random()
    narrow = set(rng.sample(cpus, rng.randint(1, len(cpus) - 1)))
    time.sleep(rng.random() * {sleep_s})
    if choice < (0.1 if len(expected) == len(cpus) else 0.7):
        is_narrowing = len(expected) == len(cpus) and choice < 0.07
        os.sched_setaffinity(0, narrow if is_narrowing else range({possible_count}))
        expected = narrow if is_narrowing else set(cpus)
        counts["sets"] += 1
    elif choice > 0.996:
        if not (pid := os.fork()):
            os._exit(os.sched_getaffinity(0) != expected)
        counts["forks"] += 1
        counts["wrong_children"] += bool(os.waitpid(pid, 0)[1])
    for _ in range(40):
        counts["reads"] += 1
        counts["wrong_reads"] += os.sched_getaffinity(0) != expected
print(json.dumps(counts | dict(is_right_at_end=os.sched_getaffinity(0) == expected)))
"""

pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="migration needs two CPUs")


def start_stress_load(rig, seed):
    code = STRESS_LOAD.format(
        seed=seed, sleep_s=0.02 if EMULATED else 0.0004, possible_count=possible_cpu_count()
    )
    load = rig.python("service", code, stdout=subprocess.PIPE)
    load.stdout.readline()
    return load


@contextmanager
def lift_request_budget(daemon):
    """Keep refilling every CPU's budget, under which a million migrations take half an hour."""
    pid = daemon.process.pid
    launch = Launch.parse(Path(f"/proc/{pid}/cmdline").read_text().split("\0")[-2])
    pidfd = os.pidfd_open(pid)
    map_fd = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, pidfd, launch.probes.maps["cpus"], 0)
    probes = replace(launch.probes, maps={"cpus": map_fd})
    cpu_states, done = probes.array("cpus", "cpu", probes.cpu_count), threading.Event()
    os.close(pidfd)
    os.close(map_fd)

    def refill_budgets():
        while not done.wait(0.05):
            for cpu_state in cpu_states:
                cpu_state.migrations_paid_ns = 0

    with ThreadPoolExecutor(1) as executor:
        executor.submit(refill_budgets)
        try:
            yield
        finally:
            done.set()


def test_masks_stay_as_their_owners_set_them_while_workers_are_killed(rig, tmp_path):
    rng, kill_count = random.Random(1), 0
    with start_daemon(rig, tmp_path, batchFloorPercent=0) as daemon, lift_request_budget(daemon):
        loads = [start_stress_load(rig, seed) for seed in range(4 * len(CPUS))]
        for cpu in CPUS:
            rig.spin("batch", cpu)
        count = 0
        while count < MIGRATION_COUNT:
            time.sleep(0.1 + rng.random() * 0.5)
            eventually(lambda last=count: read_metric(daemon, "migrations_total") > last, 60)
            for pid in find_worker_pids(daemon):
                with suppress(ProcessLookupError):
                    os.kill(pid, rng.choice([signal.SIGKILL] * 4 + [signal.SIGSTOP]))
                    kill_count += 1
            count = read_metric(daemon, "migrations_total")
        failed_hold_count = read_metric(daemon, "probe_losses_total", cause="holds_failed")
    for load in loads:
        load.terminate()
    results = [json.loads(load.communicate()[0]) for load in loads]
    totals = {key: sum(result[key] for result in results) for key in results[0]}
    print(f"{count:.0f} migrations, {kill_count} kills, {failed_hold_count} failed holds: {totals}")
    assert (totals["wrong_reads"], totals["wrong_children"]) == (0, 0)
    assert totals["is_right_at_end"] == len(loads)
    assert kill_count and totals["sets"]


WAKING_LOAD = """
import os, time
{setup}
while True:
    time.sleep(0.0005)
    sum(range(10_000))
"""


def start_waking_threads(rig, setup=""):
    return [rig.python("service", WAKING_LOAD.format(setup=setup)) for _ in range(2 * len(CPUS))]


@pytest.mark.native
def test_process_is_not_migrated_within_a_second_of_its_exec(rig, tmp_path):
    with start_daemon(rig, tmp_path) as daemon:
        rig.spin("batch", count=2 * len(CPUS))
        exec_s = time.monotonic()
        start_waking_threads(rig)
        eventually(lambda: read_metric(daemon, "migrations_total"))
        assert time.monotonic() > exec_s + 1


@pytest.mark.native
def test_setting_migration_false_leaves_only_preemption(rig, tmp_path):
    with start_daemon(rig, tmp_path, migration=False) as daemon:
        rig.start_contention()
        start_waking_threads(rig)
        time.sleep(2)
        assert read_metric(daemon, "nudges_total") > 0
        assert read_metric(daemon, "migrations_total") == 0


@pytest.mark.guest
def test_thread_with_its_own_mask_is_not_migrated(rig, tmp_path):
    with start_daemon(rig, tmp_path) as daemon:
        rig.spin("batch", CPUS[0])
        rig.spin("batch", CPUS[1])
        loads = start_waking_threads(rig, f"os.sched_setaffinity(0, {CPUS[:2]})")
        eventually(lambda: all(os.sched_getaffinity(load.pid) == {*CPUS[:2]} for load in loads))
        time.sleep(1)
        count = read_metric(daemon, "migrations_total")
        time.sleep(3)
        assert read_metric(daemon, "migrations_total") == count
        for load in loads:
            os.sched_setaffinity(load.pid, CPUS)
        eventually(lambda: read_metric(daemon, "migrations_total") > count)


def test_restore_finishes_a_migration_of_a_daemon_that_died_whole(rig, tmp_path):
    code = """import os, signal, sys
for _ in sys.stdin:
    print(os.fork() or signal.pause(), flush=True)"""
    service = rig.python("service", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def fork_child():
        service.stdin.write(b"\n")
        return int(service.stdout.readline())

    pinned_child = fork_child()
    os.sched_setaffinity(pinned_child, CPUS[-1:])
    time.sleep(0.05)  # Start times are known to a clock tick.
    if not (pid := os.fork()):
        journal = AffinityJournal(str(tmp_path / "affinity.journal"), "/", possible_cpu_count())
        journal.begin_migration(CPUS[-1], service.pid)
        os.sched_setaffinity(service.pid, CPUS[-1:])
        os._exit(0)
    os.waitpid(pid, 0)
    inheriting_child = fork_child()

    giveway("restore", "--state-dir", tmp_path)
    assert os.sched_getaffinity(service.pid) == set(CPUS)
    assert os.sched_getaffinity(inheriting_child) == set(CPUS)
    assert os.sched_getaffinity(pinned_child) == set(CPUS[-1:])
    assert not (tmp_path / "affinity.journal").exists()
