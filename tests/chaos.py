"""Signals the daemon's processes at random moments under contention, and checks what is left.

Run it through scripts/chaos. A few trials are part of the test suite.
"""

import os
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import click

from daemon_client import wait_for_fast_path_action, wait_for_static_priority, write_suppress_config
from giveway.daemon.pulse import ROLES
from giveway.text import table
from monitor.cgroups import Hierarchy
from rig import CPUS, Rig, crash, exited
from support import eventually, giveway

FAULTS = [(role, f"SIG{name}") for role in ROLES for name in ("TERM", "KILL", "STOP")]
FAULTS.append(("all", "SIGKILL"))
BATCH = ("free", "limited")
_SUPPRESS_PERCENT = 50


def start_loads(rig):
    """Start the contending loads, and return the state that each trial must leave."""
    rig.start_contention(*BATCH)
    rig.set_weight("free", 321)
    rig.set_quota("limited", 80_000 * len(CPUS))
    rig.set_burst("limited", 20_000)
    # Not the default, so that a restore to 0 would be detected.
    for tid in _list_thread_ids(rig, "free"):
        os.setpriority(os.PRIO_PROCESS, tid, 3)
    return read_state(rig)


def _list_thread_ids(rig, name):
    listing = rig.folder(name) / ("tasks" if rig.v1 else "cgroup.threads")
    return [int(tid) for tid in listing.read_text().split()]


def read_state(rig):
    """Return every writable cgroup file, and each load thread's affinity, nice value and policy."""
    threads = {
        tid: (
            os.sched_getaffinity(tid),
            os.getpriority(os.PRIO_PROCESS, tid),
            os.sched_getscheduler(tid),
        )
        for name in ("service", *BATCH)
        for tid in _list_thread_ids(rig, name)
    }
    return {"files": rig.settings(), "threads": threads}


def _assert_unchanged(rig, expected_state):
    for kind, actual in read_state(rig).items():
        expected = expected_state[kind]
        differences = {
            key: {"expected": expected.get(key), "actual": actual.get(key)}
            for key in expected.keys() | actual.keys()
            if expected.get(key) != actual.get(key)
        }
        assert not differences, f"{kind} differ: {differences}"


def _read_quotas(rig):
    return [rig.quota(name) for name in BATCH]


def _assert_managed(rig, daemon, owner_quotas, has_suppress):
    """Static priority is set, the fast path acts, and only suppress changes a quota."""
    for name in BATCH:
        wait_for_static_priority(rig, daemon, name)
    wait_for_fast_path_action(daemon)
    if has_suppress:
        eventually(lambda: _read_quotas(rig) != owner_quotas)
    else:
        assert _read_quotas(rig) == owner_quotas


def has_successor(pids, role):
    """The guardian starts one only after it has restored."""
    guardian = pids["guardian"]
    children = Path(f"/proc/{guardian}/task/{guardian}/children").read_text().split()
    return str(pids[role]) not in children and len(children) == 2


def run_trial(rig, expected_state, fault, rng, suppress_config=None):
    """Inject `fault`, and return the seconds until batch work was free or managed again.

    Return None for a fault that needs no recovery. `suppress_config` is a settings file.
    """
    role, number = fault[0], signal.Signals[fault[1]]
    arguments = ["--protect", rig.path("service"), *(f"--batch={rig.path(n)}" for n in BATCH)]
    if suppress_config:
        arguments += ["--config", suppress_config]
    owner_quotas = _read_quotas(rig)
    with rig.daemon(*arguments) as daemon:
        pids = daemon.ask()["processes"]
        pidfds = [os.pidfd_open(pid) for pid in pids.values()]
        if rng.random() < 0.8:  # Otherwise the daemon may be just starting to act.
            _assert_managed(rig, daemon, owner_quotas, bool(suppress_config))
        time.sleep(rng.uniform(0, 0.3) ** 2 * 4)
        start_s = time.monotonic()
        if role == "all":
            crash(daemon)
        else:
            os.kill(pids[role], number)

        took_s = None
        if role == "all":
            journal = Path(daemon.state.journal("round")).read_text()
            assert all(rig.path(name) in journal for name in BATCH)
            check_leftovers_are_harmless(rig)
            if rng.random() < 0.5:
                for _ in range(2):
                    giveway("restore", "--state-dir", daemon.state.path)
            else:
                with rig.daemon(state_dir=daemon.state.path):
                    _assert_unchanged(rig, expected_state)
        elif role != "guardian":
            eventually(lambda: has_successor(pids, role))
            took_s = time.monotonic() - start_s
            if rng.random() < 0.7:  # Otherwise the stop comes while the successor is starting.
                daemon.ask("sync")
                _assert_managed(rig, daemon, owner_quotas, bool(suppress_config))
        elif number == signal.SIGSTOP:
            _assert_managed(rig, daemon, owner_quotas, bool(suppress_config))
        else:
            eventually(lambda: exited(pidfds))
            took_s = time.monotonic() - start_s
        daemon.stop()
    for pidfd in pidfds:
        os.close(pidfd)
    _assert_unchanged(rig, expected_state)
    return took_s


def check_leftovers_are_harmless(rig):
    for name in BATCH:
        used_s = rig.cpu_seconds(name)
        victim = rig.spawn(name, ["sleep", "600"])
        eventually(lambda name=name, used_s=used_s: rig.cpu_seconds(name) > used_s + 0.02)
        victim.kill()
        eventually(lambda victim=victim: victim.poll() is not None)


def promised_s(fault):
    return 5 if fault[1] == "SIGSTOP" else 1


def _get_slowest_s(times_s):
    return max(filter(None, times_s), default=0)


def _print_recovery_times(times_s):
    rows = []
    for fault, own_times_s in times_s.items():
        slowest_s = _get_slowest_s(own_times_s)
        rows.append([*fault, len(own_times_s), f"{slowest_s:.3f}" if slowest_s else None])
    click.echo(table(["PROCESS", "SIGNAL", "TRIALS", "SLOWEST RECOVERY s"], rows, left=2))


@click.command()
@click.option("--trials", "trial_count", type=click.IntRange(1), default=200, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(trial_count, seed):
    """Exit with 1 if a cgroup file or a thread differs afterwards, or a recovery was late.

    Every third trial enables suppress's quota. Recovery times are printed however the run ends.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rng, times_s = random.Random(seed), defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="giveway-") as directory, Rig(Hierarchy.find()) as rig:
        suppress_config = write_suppress_config(Path(directory), _SUPPRESS_PERCENT)
        expected_state = start_loads(rig)
        try:
            for index in range(trial_count):
                fault = FAULTS[index % len(FAULTS)]
                # 3 is coprime to len(FAULTS), so that each fault meets both configurations.
                config = suppress_config if index % 3 == 2 else None
                title = f"{fault[1]} to {fault[0]}{', with suppress' if config else ''}"
                click.echo(f"[{index + 1}/{trial_count}] {title}", err=True)
                took_s = run_trial(rig, expected_state, fault, rng, config)
                times_s[fault].append(took_s)
        finally:
            _print_recovery_times(times_s)
    click.echo(
        f"all {len(expected_state['files'])} cgroup files, and the affinity, nice value and policy "
        f"of all {len(expected_state['threads'])} threads, were as before after every trial"
    )
    sys.exit(any(_get_slowest_s(own) > promised_s(fault) for fault, own in times_s.items()))


if __name__ == "__main__":
    main(prog_name="scripts/chaos")
