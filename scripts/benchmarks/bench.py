"""What every benchmark is given, and what it hands back."""

import os
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from enforcer.priority import weight_of
from giveway.demo.daemon import ChildDaemon
from giveway.demo.scratch import Scratch

CPUS = sorted(os.sched_getaffinity(0))
SLOWDOWN = 16 if os.environ.get("GIVEWAY_GUEST") == "emulated" else 1
ICOUNT = os.environ.get("GIVEWAY_ICOUNT") == "1"


@dataclass(frozen=True)
class Target:
    what: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )


@dataclass(frozen=True)
class Result:
    rows: list[dict[str, Any]]
    targets: list[Target]
    notes: tuple[str, ...] = ()


@dataclass
class Bench:
    scratch: Scratch
    folder: Path
    scale: float  # Multiplies the number of runs, or the length of the one run.

    def runs(self, usual: int) -> range:
        return range(max(1, round(usual * self.scale)))

    @cached_property
    def load(self) -> str:
        program, source = self.folder / "load", Path(__file__).with_name("load.c")
        subprocess.run(["gcc", "-O2", "-pthread", "-o", program, source, "-lm"], check=True)
        return str(program)

    @cached_property
    def _turns_per_us(self) -> float:
        return float(subprocess.check_output([self.load, "calibrate"]))

    def turns(self, work_us: int) -> int:
        return round(work_us * self._turns_per_us)

    def service(
        self,
        seconds: float,
        seed: int | str,
        work_us: int = 200,
        loads: tuple[float, float] = (0.1, 0.6),
    ) -> list[str]:
        """The synthetic service, with a thread per CPU. `loads` are its calm and burst shares."""
        rates = [load * len(CPUS) * 1e6 / work_us for load in loads]
        figures = (len(CPUS), seconds, seed, self.turns(work_us), *rates)
        return [self.load, "serve", *map(str, figures)]

    def request(self, name: str, millicores: int) -> None:
        """Set the weight that the kubelet derives from a CPU request."""
        shares, folder = max(2, millicores * 1024 // 1000), self.scratch.folder(name)
        if self.scratch.hierarchy.version == 1:
            (folder / "cpu.shares").write_text(str(shares))
        else:
            (folder / "cpu.weight").write_text(str(weight_of(shares)))

    def daemon(self, *arguments: str) -> ChildDaemon:
        service, batch = self.scratch.make("service"), self.scratch.make("batch")
        return ChildDaemon("--protect", service, "--batch", batch, *arguments)


def progress(message: str) -> None:
    print(message, file=sys.stderr)


def wait_until(predicate: Callable[[], object], description: str, timeout_s: float = 120) -> None:
    deadline_s = time.monotonic() + timeout_s
    while not predicate():
        if time.monotonic() > deadline_s:
            raise RuntimeError(f"timed out after {timeout_s} s waiting for {description}")
        time.sleep(0.01)


def scrape(address: str) -> bytes:
    headers = {"Accept-Encoding": "gzip"}  # As Prometheus.
    request = urllib.request.Request(f"http://{address}/metrics", headers=headers)
    return bytes(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read())


@contextmanager
def scraping(daemon: ChildDaemon, every_s: float) -> Iterator[None]:
    address, done = daemon.ask()["listen"], threading.Event()

    def keep_scraping() -> None:
        while not done.is_set():
            scrape(address)
            done.wait(every_s)

    thread = threading.Thread(target=keep_scraping)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
