"""Real cgroups and loads for the live tests."""

import os
import select
import signal
import stat
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from enforcer.files import Files
from enforcer.quota import Quota
from giveway.demo.daemon import ChildDaemon
from giveway.demo.scratch import Scratch
from monitor.paths import Cgroup
from support import EMULATED, eventually

CPUS = sorted(os.sched_getaffinity(0))
_PERIOD_S = 0.1
_COUNTERS = ("procs", "threads", "tasks", "pressure", "usage", "peak")
_WAKING_SERVICE = """
import time
while True:
    time.sleep({sleep_s})
    sum(range(10_000))
"""


def exited(pidfds):
    return len(select.select(pidfds, (), (), 0)[0]) == len(pidfds)


def crash(daemon):
    """Kills all its processes so that none cleans up, and waits until they have let go the lock."""
    pids = daemon.ask()["processes"]
    # The guardian goes last, since its death would wake the workers.
    pidfds = [os.pidfd_open(pids[role]) for role in ("round", "reflex", "guardian")]
    for pidfd in reversed(pidfds):
        signal.pidfd_send_signal(pidfd, signal.SIGSTOP)
    for pidfd in pidfds:
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    eventually(lambda: exited(pidfds))
    for pidfd in pidfds:
        os.close(pidfd)


class Rig(Scratch):
    def make(self, name):
        path = super().make(name)
        if not name and "cpuset" in self._tops:  # On v1 a new cpuset is empty, and takes no task.
            top = self.folder("", "cpuset")
            (top / "cgroup.clone_children").write_text("1")
            for file in ("cpuset.cpus", "cpuset.mems"):
                (top / file).write_text((top.parent / file).read_text())
        return path

    @property
    def v1(self):
        return self.hierarchy.version == 1

    @property
    def has_idle(self):
        return (self.folder("") / "cpu.idle").exists()

    @property
    def min_weight(self):
        return 2 if self.v1 else 1

    @property
    def default_weight(self):
        return 1024 if self.v1 else 100

    def cgroup(self, name):
        return Cgroup(self.make(name), self.folder(name).stat().st_ino)

    def spin(self, name, cpu=None, count=1):
        self.make(name)
        for _ in range(count):
            spinner = self.spawn(name, ["sh", "-c", "while :; do :; done"])
            if cpu is not None:
                os.sched_setaffinity(spinner.pid, [cpu])

    def python(self, name, code, **options):
        self.make(name)
        return self.spawn(name, [sys.executable, "-I", "-S", "-c", code], **options)

    def _weight_file(self, name):
        return self.folder(name) / ("cpu.shares" if self.v1 else "cpu.weight")

    def weight(self, name):
        return int(self._weight_file(name).read_text())

    def set_weight(self, name, weight):
        """As systemd does it."""
        if self.has_idle:
            (self.folder(name) / "cpu.idle").write_text("0")
        self.write_weight(name, weight)

    def write_weight(self, name, weight):
        """As a container runtime does it, which fails under cpu.idle."""
        self._weight_file(name).write_text(str(weight))

    def demote(self, name):
        self.make(name)
        if self.has_idle:
            (self.folder(name) / "cpu.idle").write_text("1")
        else:
            self.set_weight(name, self.min_weight)

    def is_demoted(self, name):
        return self.is_idle(name) or self.weight(name) == self.min_weight

    def is_idle(self, name):
        return self.has_idle and (self.folder(name) / "cpu.idle").read_text() == "1\n"

    def _burst_file(self, name):
        return self.folder(name) / ("cpu.cfs_burst_us" if self.v1 else "cpu.max.burst")

    def burst_us(self, name):
        """None on a kernel without bursts."""
        file = self._burst_file(name)
        return int(file.read_text()) if file.exists() else None

    def set_burst(self, name, burst_us):
        if self.burst_us(name) is not None:
            self._burst_file(name).write_text(str(burst_us))

    def quota(self, name):
        files = Files(str(self.folder(name)), self.folder(name).stat().st_ino, writable=False)
        try:
            values = Quota(self.hierarchy.version).read(files)
        finally:
            files.close()
        return values["quota"], values["period"]

    def cores(self, name):
        quota_us, period_us = self.quota(name)
        return float("inf") if quota_us < 0 else quota_us / period_us

    def cores_used(self, name, seconds):
        """To hold against a quota. Counts one period more, since it may start with a full one."""
        start_s, used_s = time.monotonic(), self.cpu_seconds(name)
        time.sleep(seconds)
        return (self.cpu_seconds(name) - used_s) / (time.monotonic() - start_s + _PERIOD_S)

    def settings(self):
        """Every file that can be set, of every scratch cgroup."""
        return {
            str(path): path.read_text()
            for folder, _, names in os.walk(self.folder(""))
            for path in (Path(folder, name) for name in names)
            if stat.S_IMODE(path.stat().st_mode) == 0o644
            and not any(word in path.name for word in _COUNTERS)
        }

    @contextmanager
    def daemon(self, *arguments, **options):
        """Under emulation the loads are stopped while it starts, which saves most of a minute."""
        loads = self._children if EMULATED else []
        with ExitStack() as stack:
            for load in loads:
                load.send_signal(signal.SIGSTOP)
            daemon = stack.enter_context(ChildDaemon(*arguments, **options))
            for load in loads:
                load.send_signal(signal.SIGCONT)
            yield daemon

    def start_contention(self, *batch):
        """Start a service that wakes often beside batch busy loops, so that the fast path acts.

        "service" gets the minimum weight, or a recent kernel would preempt batch work by itself.
        """
        self.make("service")
        self.set_weight("service", self.min_weight)
        # An emulator runs its CPUs in turn, so each busy one slows everything else.
        cpus = CPUS[-1:] if EMULATED else CPUS
        service = self.python(
            "service", _WAKING_SERVICE.format(sleep_s=0.02 if EMULATED else 0.002)
        )
        if EMULATED:
            os.sched_setaffinity(service.pid, cpus)
        for name in batch or ["batch"]:
            for cpu in cpus:
                self.spin(name, cpu)
