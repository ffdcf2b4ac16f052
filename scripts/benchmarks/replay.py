"""Replay of an hour, stretched from a real recording of 200 workloads with a fight among them."""

import json
import re
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Result, Target, progress
from benchmarks.crowd import start_crowd
from giveway.demo import stage
from giveway.demo.daemon import GIVEWAY, ChildDaemon
from giveway.policy.ruling import Sample
from giveway.recording.attached import Attached
from giveway.recording.takes import Take
from giveway.recording.writer import Writer
from monitor import processes

_RULES = {
    "reflex": True,
    "resourceUsedThresholdWithBE": {"cpuSuppressPolicy": "cfsQuota", "cpuSuppressMinPercent": 75},
    "colocation": {"enable": True},
    "memoryHeadroom": {"enable": True},
    "cpuBurstStrategy": {"policy": "auto"},
}


def _record(bench: Bench, config: Path, windows: int) -> list[Take]:
    with (
        ChildDaemon("--config", str(config)) as daemon,
        Attached(daemon.state.path, events_from_us=1000) as source,
    ):
        service = bench.scratch.spawn("service/0", bench.service(windows, 1))
        takes = list(islice(source.takes(), windows))
    service.wait()
    return takes


def _later(take: Take, by_ns: int) -> Take:
    """The rules go on from lap to lap, and the same contention recurs."""
    frame, sample = take.frame, take.inputs.get("sample")
    window = replace(
        frame.window, start_ns=frame.window.start_ns + by_ns, end_ns=frame.window.end_ns + by_ns
    )
    inputs = {}
    if isinstance(sample, Sample):
        inputs["sample"] = replace(sample, at_ns=window.end_ns, wall_s=sample.wall_s + by_ns / 1e9)
    return take._replace(frame=replace(frame, window=window), inputs=inputs)


def _stretch(takes: Sequence[Take], path: Path, windows: int) -> None:
    lap_ns = takes[-1].frame.window.end_ns - takes[0].frame.window.start_ns
    writer = Writer(str(path), {"source": "daemon"})
    for number in range(windows):
        lap, index = divmod(number, len(takes))
        writer.add(*(_later(takes[index], lap * lap_ns) if lap else takes[index]))
    writer.flush()


def _timed(command: str, path: Path, *arguments: str) -> dict[str, Any]:
    start_s, peak_kib, cpu_s = time.monotonic(), 0, 0.0
    process = subprocess.Popen(
        [*GIVEWAY, command, "--json", path, *arguments], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:  # getrusage's peak would be ours, from before the exec.
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        cpu_s = processes.cpu_seconds(process.pid) or cpu_s
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"giveway {command} failed")
    return {
        "seconds": round(time.monotonic() - start_s, 1),
        "cpu_seconds": round(cpu_s, 1),
        "peak_mib": peak_kib >> 10,
    }


def run(bench: Bench) -> Result:
    scratch, hour = bench.scratch, len(bench.runs(3600))
    workloads = start_crowd(bench)
    stage.start_batch(scratch, "batch/0")
    recorded = {}
    for name, rules in (("none", {}), ("three", _RULES)):
        progress(f"replay: recording with rules: {name}")
        document = {"workloads": workloads, **rules}
        (bench.folder / name).write_text(json.dumps(document))
        recorded[name] = _record(bench, bench.folder / name, min(20, max(hour // 10, 2)))
        (bench.folder / name).write_text(json.dumps(document | {"lateWaitsPercent": 5}))
    scratch.remove("batch")
    scratch.remove("service")

    rows: list[dict[str, Any]] = []
    for name, takes in recorded.items():
        for windows in (hour // 10, hour):
            progress(f"replay: {windows} windows with rules: {name}")
            _stretch(takes, path := bench.folder / f"{name}-{windows}", windows)
            size_mib = sum(file.stat().st_size for file in path.glob("*/*")) >> 20
            calls = [
                ("replay",),
                ("replay", "--config", str(bench.folder / name)),
                ("report", "--output", f"{path}.html"),
                ("report", "--trace", f"{path}.pftrace"),
                ("top", "--window", str(windows - 1)),
            ]
            about = {"rules": name, "windows": windows, "size_mib": size_mib}
            for command, *arguments in calls[: 2 if name == "three" else None]:
                call = " ".join([command, *arguments[:1]])
                rows.append(about | {"command": call} | _timed(command, path, *arguments))
    replays = [row for row in rows if row["windows"] == hour and "replay" in row["command"]]
    slowest_s = max(row["seconds"] * 3600 / hour for row in replays)
    return Result(rows, [Target("seconds to replay an hour", slowest_s, at_most=30)])
