"""Throwaway cgroups beneath the one that this process is in."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from giveway.daemon.worker import die_with_parent
from monitor import paths
from monitor.cgroups import Hierarchy, read_text
from monitor.errors import GivewayError

_EMPTYING_PATIENCE_S = 30


class Scratch:
    """On leaving, everything in the cgroups is killed and they are removed.

    They get each of `controllers`, where "" is the v2 tree of a hybrid machine.
    """

    def __init__(
        self, hierarchy: Hierarchy, controllers: Sequence[str] = ("cpu", "cpuacct")
    ) -> None:
        self.hierarchy = hierarchy
        own = hierarchy.memberships("self")
        name = f"giveway-scratch-{os.getpid()}-{os.urandom(3).hex()}"
        wanted = (
            [c for c in controllers if c in hierarchy.mounts] if hierarchy.version == 1 else [""]
        )
        self._tops = {c: Path(hierarchy.mounts[c] + paths.child(own[c], name)) for c in wanted}
        self.top = paths.child(own[hierarchy.cpu_controller], name)
        self._children: list[subprocess.Popen[Any]] = []
        self._stepped_aside = False
        self._v2_controllers = set(controllers) - {"cpuacct", ""}

    def __enter__(self) -> "Scratch":
        self.hierarchy.require_writable()
        try:
            self.make("")
            if self.hierarchy.version == 2 and not self._has_controllers(self.folder("")):
                self._step_aside()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _has_controllers(self, folder: Path) -> bool:
        return self._v2_controllers <= set((folder / "cgroup.controllers").read_text().split())

    def _hand_down(self, folder: Path, sign: str) -> None:
        changes = " ".join(sign + controller for controller in self._v2_controllers)
        (folder / "cgroup.subtree_control").write_text(changes)

    def _step_aside(self) -> None:
        """On v2, a cgroup hands its controllers down only once it holds no process itself."""
        own = self.folder("").parent
        alone = (own / "cgroup.procs").read_text().split() == [str(os.getpid())]
        if not (alone or self.hierarchy.folder("/") == str(own)) or not self._has_controllers(own):
            raise GivewayError(
                f"cannot make cgroups with the cpu controller beneath {paths.parent(self.top)}.",
                "run it in a cgroup of its own: systemd-run --scope -p Delegate=yes COMMAND",
            )
        if alone:
            self._aside().mkdir()
            self._stepped_aside = True
            (self._aside() / "cgroup.procs").write_text("0")
        self._hand_down(own, "+")

    def _aside(self) -> Path:
        return Path(f"{self.folder('')}-main")

    def __exit__(self, *_: object) -> None:
        self.remove("")
        for child in self._children:
            with child:
                child.kill()
        if self._stepped_aside:
            own = self.folder("").parent
            self._hand_down(own, "-")
            (own / "cgroup.procs").write_text("0")
            self._aside().rmdir()

    def path(self, name: str) -> str:
        return paths.child(self.top, name).rstrip("/")

    def folder(self, name: str, controller: str | None = None) -> Path:
        return (
            self._tops[self.hierarchy.cpu_controller if controller is None else controller] / name
        )

    def _folders(self, name: str) -> set[Path]:
        return {top / name for top in self._tops.values()}

    def make(self, name: str) -> str:
        """Make a cgroup, and any parents it lacks, and return its path."""
        for folder in self._folders(name):
            if name and not folder.parent.exists():
                self.make(os.path.dirname(name))
            if name and self.hierarchy.version == 2:
                self._hand_down(folder.parent, "+")
            folder.mkdir(exist_ok=True)
        return self.path(name)

    def spawn(self, name: str, command: Sequence[str], **options: Any) -> "subprocess.Popen[Any]":
        folders = self._folders(name)

        def enter() -> None:
            die_with_parent(signal.SIGKILL)
            for folder in folders:
                (folder / "cgroup.procs").write_text("0")

        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL} | options
        child = subprocess.Popen(command, preexec_fn=enter, start_new_session=True, **options)
        self._children = [*(c for c in self._children if c.poll() is None or c.stdout), child]
        return child

    def move_processes(self, source: str, destination: str) -> None:
        while pids := (self.folder(source) / "cgroup.procs").read_text().split():
            for directory in self._folders(destination):
                for pid in pids:
                    with suppress(ProcessLookupError):
                        (directory / "cgroup.procs").write_text(pid)

    def set_idle(self, name: str, is_idle: bool) -> None:
        (self.folder(name) / "cpu.idle").write_text(str(int(is_idle)))

    def set_quota(self, name: str, quota_us: int, period_us: int = 100_000) -> None:
        """As a container runtime does it. A quota of -1 is none."""
        if self.hierarchy.version == 1:
            (self.folder(name) / "cpu.cfs_period_us").write_text(str(period_us))
            (self.folder(name) / "cpu.cfs_quota_us").write_text(str(quota_us))
        else:
            quota = "max" if quota_us < 0 else quota_us
            (self.folder(name) / "cpu.max").write_text(f"{quota} {period_us}")

    def cpu_seconds(self, name: str) -> float:
        """By the kernel's own accounting, so that it does not rest on our probes."""
        if self.hierarchy.version == 1:
            return int((self.folder(name, "cpuacct") / "cpuacct.usage").read_text()) / 1e9
        return int((self.folder(name) / "cpu.stat").read_text().split()[1]) / 1e6

    def kill(self, name: str) -> None:
        """End every process in the subtree, all of which we started, and wait until it is empty."""
        deadline_s = time.monotonic() + _EMPTYING_PATIENCE_S
        while time.monotonic() < deadline_s:
            listings = (f"{folder}/cgroup.procs" for folder, _, _ in os.walk(self.folder(name)))
            pids = [int(pid) for file in listings for pid in (read_text(file) or "").split()]
            if not pids:
                return
            for pid in filter(None, pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.005)

    def remove(self, name: str) -> None:
        self.kill(name)
        deadline_s = time.monotonic() + _EMPTYING_PATIENCE_S
        for top in self._folders(name):
            for folder, _, _ in os.walk(top, topdown=False):
                while True:
                    try:
                        os.rmdir(folder)
                        break
                    except OSError:  # An exiting task is unlisted a moment before it has left.
                        if time.monotonic() > deadline_s:
                            raise
                        time.sleep(0.005)
