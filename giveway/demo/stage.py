"""A service cgroup beside a batch cgroup, and timed runs of them."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from giveway.demo.scratch import Scratch
from monitor import processes
from monitor.errors import GivewayError

# Migration skips a process for 1 s after its exec, and real services are long-lived.
MIN_PROCESS_AGE_S = 1.25

_REDIS_BUSY_SHARE = 0.6
_WARM_UP_S = 0.3
_REDIS_PATIENCE_S = 60

# Given seconds and a seed, does one run and returns its latencies in microseconds.
Load = Callable[[float, int], list[float]]


@dataclass(frozen=True)
class Run:
    latencies_us: list[float]
    service_cores: float
    batch_cores: float


def require_programs() -> None:
    if missing := [name for name in ("redis-server", "stress-ng") if not shutil.which(name)]:
        raise GivewayError(
            f"the demo needs {' and '.join(missing)}.", f"sudo apt install {' '.join(missing)}"
        )


def start_redis(scratch: Scratch, folder: str) -> Load:
    """An unmodified server, on a socket in `folder`. Its client shares its cgroup."""
    socket_path = f"{folder}/redis.sock"
    options = ["--port", "0", "--unixsocket", socket_path, "--save", "", "--dir", folder]
    server = scratch.spawn("service", ["redis-server", *options])
    deadline_s = time.monotonic() + _REDIS_PATIENCE_S
    while not os.path.exists(socket_path):
        if server.poll() is not None or time.monotonic() > deadline_s:
            raise GivewayError("redis-server did not start.", "run it by hand to see why.")
        time.sleep(0.01)
    command = [sys.executable, "-I", "-m", "giveway.demo.client", socket_path]
    client = scratch.spawn("service", command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    started_s = time.monotonic()

    def run_client(rate: float, seconds: float, seed: int) -> list[float]:
        assert client.stdin and client.stdout
        with suppress(BrokenPipeError):  # Its output has ended too.
            os.write(client.stdin.fileno(), f"{rate} {seconds} {seed}\n".encode())
        if not (output := client.stdout.readline()):
            raise GivewayError("the load generator failed.", "see its message above.")
        return list(json.loads(output))

    # The same load on a slow machine as on a fast one.
    before_s = processes.cpu_seconds(server.pid) or 0
    answered = len(run_client(1000, 0.3, 0))
    rate = _REDIS_BUSY_SHARE * answered / ((processes.cpu_seconds(server.pid) or 0) - before_s)
    time.sleep(max(started_s + MIN_PROCESS_AGE_S - time.monotonic(), 0))
    return partial(run_client, rate)


def start_batch(scratch: Scratch, name: str = "batch") -> None:
    workers = 2 * len(os.sched_getaffinity(0))
    command = ["stress-ng", "--quiet", "--cpu", str(workers), "--cpu-method", "int64"]
    scratch.spawn(name, command, cwd="/tmp")
    time.sleep(_WARM_UP_S)


def measure_run(scratch: Scratch, load: Load, seconds: float, seed: int, with_batch: bool) -> Run:
    if with_batch:
        start_batch(scratch)
    start_s = time.monotonic()
    before_s = [scratch.cpu_seconds(name) for name in ("service", "batch")]
    latencies_us = load(seconds, seed)
    after_s = [scratch.cpu_seconds(name) for name in ("service", "batch")]
    length_s = time.monotonic() - start_s
    scratch.kill("batch")
    cores = ((after - before) / length_s for before, after in zip(before_s, after_s, strict=True))
    return Run(latencies_us, *cores)


def summarise(name: str, runs: Sequence[Run]) -> dict[str, Any]:
    """Samples are pooled, and the worst run shown, since a median of runs hides bad bursts."""
    pooled_us = np.concatenate([run.latencies_us for run in runs])
    p50_us, p99_us, p999_us = np.percentile(pooled_us, [50, 99, 99.9]).round(1).tolist()
    return {
        "name": name,
        "requests": len(pooled_us),
        "p50_us": p50_us,
        "p99_us": p99_us,
        "p999_us": p999_us,
        "worst_run_p99_us": round(max(float(np.percentile(r.latencies_us, 99)) for r in runs), 1),
        "service_cores": round(float(np.mean([run.service_cores for run in runs])), 3),
        "batch_cores": round(float(np.mean([run.batch_cores for run in runs])), 3),
    }
