"""What the matrix requires of a service, and the measurement of one run."""

import os
import time
from abc import ABC, abstractmethod
from pathlib import Path

from benchmarks.bench import CPUS, Bench
from benchmarks.matrix import arms
from benchmarks.matrix.cells import Cell, Run
from benchmarks.matrix.jobs import WARM_UP_S, BatchJob
from giveway.demo.stage import MIN_PROCESS_AGE_S


class Service(ABC):
    """A server and its load generator, which share a cgroup. It is idle between runs."""

    def __init__(self, bench: Bench, directory: Path) -> None:
        self.bench, self.directory = bench, directory
        self.log_path = directory / "requests.log"
        self.started_s = time.monotonic()  # Of its youngest process.

    @abstractmethod
    def configure_load(self, cgroup: str, full_rate: float, duration_s: float) -> None:
        """Set the load of later runs. `full_rate` requests a second would keep one CPU busy."""

    def prepare_run(self, cgroup: str, seed: int) -> None:  # noqa: B027
        """Start a load generator that cannot be kept between runs."""

    @abstractmethod
    def run_load(self, seed: int) -> None:
        """Block for the measured interval."""

    @abstractmethod
    def collect_latencies_us(self) -> list[float]:
        """Return the latency of each request of the last run, from its scheduled arrival."""

    def stop_server(self) -> None:  # noqa: B027
        """Stop a server that would leave something behind if it were killed."""


def _read_idle_seconds() -> float:
    """Return the idle and iowait time of the CPUs that the benchmark may use."""
    names = {f"cpu{cpu}" for cpu in CPUS}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)
    return ticks / os.sysconf("SC_CLK_TCK")


def measure_run(bench: Bench, service: Service, cell: Cell, arm: arms.Arm, repetition: int) -> Run:
    """Measure `cell` once, inside `apply_arm`. This process sleeps during the interval."""
    scratch, layout = bench.scratch, arm.layout

    def sleep_until_age(age_s: float) -> None:
        time.sleep(max(service.started_s + age_s - time.monotonic(), 0))

    service.prepare_run(layout.service, repetition)
    job = None
    if arm.name != arms.ALONE:
        sleep_until_age(MIN_PROCESS_AGE_S - WARM_UP_S)
        job = BatchJob(bench, cell.job, layout.batch, service.directory, service.log_path)
    sleep_until_age(MIN_PROCESS_AGE_S)

    def read_counters() -> tuple[float, ...]:
        cpu_s = scratch.cpu_seconds(layout.service), scratch.cpu_seconds(layout.batch)
        return time.monotonic(), *cpu_s, job.read_progress() if job else 0, _read_idle_seconds()

    before = read_counters()
    service.run_load(repetition)
    length_s, *deltas = (end - start for start, end in zip(before, read_counters(), strict=True))
    scratch.kill(layout.batch)
    service_cores, batch_cores, work_per_s, idle_cores = (delta / length_s for delta in deltas)
    return Run(
        cell,
        arm.name,
        repetition,
        service.collect_latencies_us(),
        service_cores,
        batch_cores,
        work_per_s,
        other_cores=max(len(CPUS) - service_cores - batch_cores - idle_cores, 0),
    )
