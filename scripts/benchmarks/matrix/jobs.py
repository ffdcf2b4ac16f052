"""The batch jobs. Each can use every CPU, and counts the work that it has done."""

import os
import sys
import time
from pathlib import Path

from benchmarks.bench import CPUS, ICOUNT, Bench, wait_until
from benchmarks.matrix.cells import LOCK_JOB

WORK_UNITS = {
    "spinners": "iterations",
    "xz": "bytes",
    "compile": "compilations",
    "sleepers": "wake-ups",
    LOCK_JOB: "iterations",
}
WARM_UP_S = 0.2

_SLEEPER_COUNT, _SLEEPER_WORK_US = 2000, 20
_FOREVER_S = "1e6"
# Small, so that a run completes enough compilations to count.
_C_SOURCE = """
void sort(long *values, int count)
{
    for (int i = 1; i < count; i++)
        for (int j = i; j && values[j] < values[j - 1]; j--) {
            long value = values[j];
            values[j] = values[j - 1];
            values[j - 1] = value;
        }
}
"""


def _build_arguments(bench: Bench, job: str, directory: Path, log_path: Path) -> list[str]:
    size = [str(2 * len(CPUS)), _FOREVER_S]
    if job == "spinners":
        return ["spin", *size]
    if job == "xz":
        return ["feed", *size, "exec xz -1 --threads=1 >/dev/null"]
    if job == "compile":
        source = directory / "sort.c"
        source.write_text(_C_SOURCE)
        return ["repeat", *size, "gcc", "-O2", "-pipe", "-c", "-o", "/dev/null", str(source)]
    if job == "sleepers":
        # Short enough to fill the machine. Under icount all CPUs together are as fast as one.
        nap_s = _SLEEPER_COUNT * _SLEEPER_WORK_US / 1e6 / (1 if ICOUNT else len(CPUS))
        turns = bench.turns(_SLEEPER_WORK_US)
        return ["nap", str(_SLEEPER_COUNT), _FOREVER_S, str(turns), str(nap_s)]
    if job == LOCK_JOB:
        return ["churn", *size, str(bench.turns(100)), str(log_path)]
    raise ValueError(f"unknown job {job}")


class BatchJob:
    """A running job. The lock job writes to `log_path`, the file that the service appends to."""

    def __init__(
        self, bench: Bench, job: str, cgroup: str, directory: Path, log_path: Path
    ) -> None:
        self._job, self._counter_path = job, directory / "progress"
        self._counter_path.write_bytes(bytes(8))
        self._process = bench.scratch.spawn(
            cgroup,
            [bench.load, *_build_arguments(bench, job, directory, log_path)],
            env=os.environ | {"PROGRESS_FILE": str(self._counter_path)},
        )
        wait_until(self.read_progress, f"progress of the job {job}")
        time.sleep(WARM_UP_S)

    def read_progress(self) -> int:
        if self._process.poll() is not None:
            raise RuntimeError(f"the job {self._job} exited with {self._process.returncode}")
        return int.from_bytes(self._counter_path.read_bytes(), sys.byteorder)
