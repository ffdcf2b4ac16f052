"""CPU time of each part as cgroups, threads and CPUs multiply. None may grow faster than they."""

import json
import resource
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.bench import Bench, Result, Target, progress, scrape
from benchmarks.siblings import as_one_core
from giveway.demo.daemon import GIVEWAY, ChildDaemon
from monitor import processes

_NOISE = 1.5  # What a ratio of two costs may exceed the ratio of their sizes by.
_RECORDED_S = 2
_ONE_ROUND_S = 1.4  # From just after one round until the next is surely over.


class _Case(NamedTuple):
    cgroups: int
    threads: int
    cpus: int  # Made up, unless 0.


_FEW, _SOME, _MANY = _Case(20, 20, 0), _Case(200, 200, 0), _Case(2000, 2000, 0)
_THREADS, _CPUS = _Case(200, 20_000, 0), _Case(200, 200, 256)
_LARGER = {
    "10 times the cgroups, from 20": (_FEW, _SOME, 10),
    "10 times the cgroups, from 200": (_SOME, _MANY, 10),
    "100 times the threads": (_SOME, _THREADS, 100),
    "8 times the CPUs": (_Case(200, 200, 32), _CPUS, 8),
}


def _as_two_sockets(root: Path, count: int) -> str:
    """A `--root` with two threads to a core. Only the CPUs that really exist run anything."""
    as_one_core(root, range(count))
    cpus = root / "sys/devices/system/cpu"
    for name in ("online", "possible"):
        (cpus / name).unlink()
        (cpus / name).write_text(f"0-{count - 1}")
    for cpu in range(count):
        topology, core = cpus / f"cpu{cpu}/topology", cpu % (count // 2)
        (topology / "thread_siblings_list").write_text(f"{core},{core + count // 2}")
        (topology / "core_id").write_text(str(core % (count // 4)))
        (topology / "physical_package_id").write_text(str(core // (count // 4)))
    return str(root)


def _cost_ms(daemon: ChildDaemon, action: Callable[[], object], times: int) -> float:
    """The round process's median, each time starting just after a round."""
    costs_s = []
    for _ in range(times):
        time.sleep(0.3)
        pid = daemon.ask("sync")["processes"]["round"]
        before_s = processes.cpu_seconds(pid) or 0
        action()
        costs_s.append((processes.cpu_seconds(pid) or 0) - before_s)
    return round(1000 * sorted(costs_s)[times // 2], 1)


def _command_ms(daemon: ChildDaemon, *arguments: str) -> float:
    """The whole command, its imports included."""
    before_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [*GIVEWAY, *arguments, "--state-dir", daemon.state.path]
    subprocess.run(command, capture_output=True, check=True)
    return round(1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s))


def _populate(bench: Bench, case: _Case) -> Path:
    """Some thread of every cgroup wakes about once a second. Returns the settings file."""
    each = case.threads // case.cgroups
    for number in range(case.cgroups):
        name = f"all/{('protect', 'batch')[number % 2]}/{number}"
        bench.scratch.make(name)
        bench.scratch.spawn(name, [bench.load, "nap", str(each), "3600", "100", str(each**0.25)])
    globs = {class_: bench.scratch.path(f"all/{class_}/*") for class_ in ("protect", "batch")}
    config = bench.folder / "config.json"
    config.write_text(
        json.dumps({"workloads": [{"class": c, "glob": g} for c, g in globs.items()]})
    )
    return config


def _daemon_costs(bench: Bench, case: _Case) -> dict[str, float]:
    arguments = ["--config", str(_populate(bench, case))]
    if case.cpus:
        arguments += ["--root", _as_two_sockets(bench.folder / "root", case.cpus)]
    with ChildDaemon(*arguments) as daemon:
        status, times = daemon.ask("sync"), len(bench.runs(5))
        if len(status["workloads"]) != case.cgroups:
            raise RuntimeError(f"the daemon found {len(status['workloads'])} workloads")
        tape = bench.folder / "-".join(map(str, case))

        def change() -> None:
            bench.scratch.make(f"all/batch/new{time.monotonic_ns()}")
            time.sleep(_ONE_ROUND_S)

        costs = {
            "round_ms": _cost_ms(daemon, lambda: time.sleep(_ONE_ROUND_S), times),
            "scrape_ms": _cost_ms(daemon, lambda: scrape(status["listen"]), times),
            "status_ms": _cost_ms(daemon, daemon.ask, times),
            "top_ms": _command_ms(daemon, "top"),
            "record_ms": _command_ms(
                daemon, "record", "--duration", str(_RECORDED_S), "--output", str(tape)
            ),
            "change_ms": _cost_ms(daemon, change, min(times, 3)),
            "pss_mib": sum(processes.pss_bytes(p) or 0 for p in status["processes"].values()) >> 20,
        }
    bench.scratch.remove("all")
    return costs


def run(bench: Bench) -> Result:
    costs: dict[_Case, dict[str, Any]] = {}
    for case in dict.fromkeys(case for sizes in _LARGER.values() for case in sizes[:2]):
        progress(f"scale: {case}")
        costs[case] = _daemon_costs(bench, case)
    targets = []
    for what, (small, large, factor) in _LARGER.items():
        ratios = {part: costs[large][part] / cost for part, cost in costs[small].items()}
        worst = max(ratios, key=ratios.__getitem__)
        targets.append(Target(f"{what}: growth of {worst}", ratios[worst], at_most=_NOISE * factor))
    return Result([case._asdict() | row for case, row in costs.items()], targets)
