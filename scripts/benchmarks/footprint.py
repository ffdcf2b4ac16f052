"""The daemon's CPU and memory over all its processes, with 200 workloads, scraped every 15 s."""

import json
import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, Result, Target, progress, scrape, scraping
from benchmarks.crowd import start_crowd
from giveway.demo import stage
from giveway.demo.daemon import GIVEWAY, ChildDaemon
from monitor import processes

_MAPPING = re.compile(
    r"([^ \n]*)\nSize:.*?\nRss: +(\d+).*?\nAnonymous: +(\d+)",
    re.DOTALL,
)
_ANONYMOUS_PSS = re.compile(r"Pss_Anon: +(\d+)")


def _seconds_for_help() -> float:
    times_s = []
    for _ in range(11):
        start_s = time.monotonic()
        subprocess.run([*GIVEWAY, "--help"], stdout=subprocess.DEVNULL, check=True)
        times_s.append(time.monotonic() - start_s)
    return sorted(times_s)[len(times_s) // 2]


def compute_unshared_pss_bytes(pids: Iterable[int]) -> int:
    """PSS as if nobody else, such as this process with its numpy, shared any of the pages."""
    anonymous_kib = 0
    file_kib: Counter[str] = Counter()
    for pid in pids:
        # Proportional, since the migration workers share pages with their parent.
        anonymous_kib += int(
            _ANONYMOUS_PSS.findall(Path(f"/proc/{pid}/smaps_rollup").read_text())[0]
        )
        mine: Counter[str] = Counter()
        for name, resident, anonymous in _MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
            mine[name] += int(resident) - int(anonymous)
        file_kib |= mine  # The larger of each.
    return 1024 * (anonymous_kib + file_kib.total())


def measure(daemon: ChildDaemon, phase: str, seconds: float) -> dict[str, Any]:
    progress(f"footprint: {phase}")
    pids = daemon.ask()["processes"]
    workers = Path(f"/proc/{pids['reflex']}/task/{pids['reflex']}/children").read_text().split()
    pids |= {f"migrate{number}": int(pid) for number, pid in enumerate(workers)}
    before_s = {role: processes.cpu_seconds(pid) or 0 for role, pid in pids.items()}
    with scraping(daemon, 15):
        time.sleep(seconds - 0.1)
    used = {
        r: 100 * ((processes.cpu_seconds(p) or 0) - before_s[r]) / seconds for r, p in pids.items()
    }
    memory = sum(processes.pss_bytes(pid) or 0 for pid in pids.values())
    return {
        "phase": phase,
        "cpu_percent": round(sum(used.values()), 2),
        **{f"{role}_percent": round(percent, 2) for role, percent in used.items()},
        "pss_mib": round(memory / 2**20, 1),
        "pss_alone_mib": round(compute_unshared_pss_bytes(pids.values()) / 2**20, 1),
    }


def run(bench: Bench) -> Result:
    """Every workload is named, exported, and wakes ten times a second."""
    scratch, seconds = bench.scratch, 15 * len(bench.runs(4))
    workloads = start_crowd(bench)
    config = bench.folder / "config.json"
    config.write_text(json.dumps({"workloads": workloads}))
    help_s = _seconds_for_help()

    start_s = time.monotonic()
    with ChildDaemon("--config", str(config)) as daemon:
        ready_s = time.monotonic() - start_s
        time.sleep(2)
        calm = measure(daemon, "calm", seconds)
        stage.start_batch(scratch, "batch/0")
        scratch.spawn("service/0", bench.service(seconds, 1))
        contended = measure(daemon, "contended", seconds)
        if b"\ngiveway_reaction_seconds_count 0.0" in scrape(daemon.ask()["listen"]):
            raise RuntimeError("the fast path never acted under the load")
    targets = [
        Target("percent of a core, calm", calm["cpu_percent"], at_most=1),
        Target("percent of a core, contended", contended["cpu_percent"], at_most=5),
        Target("PSS, MiB", max(calm["pss_alone_mib"], contended["pss_alone_mib"]), at_most=72),
        Target("start to ready, s", ready_s, at_most=2),
        Target("--help, s", help_s, at_most=0.15),
    ]
    return Result([calm, contended], targets)
