"""The cells of the matrix, and the result of one run."""

from dataclasses import dataclass
from typing import NamedTuple

TUNING, HELD_OUT = "tuning", "held-out"
LOCK_JOB = "lock"


class Cell(NamedTuple):
    half: str
    service: str
    job: str

    @property
    def name(self) -> str:
        return "/".join(self)


# The split is fixed in advance. Tune giveway on the first half only.
CELLS = (
    Cell(TUNING, "synthetic", "spinners"),
    Cell(TUNING, "synthetic-pool", "sleepers"),
    Cell(TUNING, "postgres", "xz"),
    Cell(TUNING, "redis", "compile"),
    Cell(TUNING, "synthetic-log", LOCK_JOB),
    Cell(HELD_OUT, "synthetic-pool", "xz"),
    Cell(HELD_OUT, "postgres", "compile"),
    Cell(HELD_OUT, "redis", "sleepers"),
    Cell(HELD_OUT, "nginx", "spinners"),
    Cell(HELD_OUT, "nginx", LOCK_JOB),
)


@dataclass(frozen=True)
class Run:
    cell: Cell
    arm: str
    repetition: int  # Also the seed, so every arm of a repetition gets the same arrivals.
    latencies_us: list[float]
    service_cores: float
    batch_cores: float
    batch_work_per_s: float  # In the unit of the job's progress counter.
    other_cores: float  # Neither cgroup's and not idle: the daemon, other processes and steal time.
