"""`scripts/bench`."""

import json
import platform
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks import (
    accuracy,
    colocation,
    commands,
    fast_path_size,
    flight,
    footprint,
    kube,
    layouts,
    overhead,
    reaction,
    replay,
    ring,
    rules,
    soak,
    squeeze,
)
from benchmarks import scale as scaling
from benchmarks.bench import CPUS, Bench, Result
from benchmarks.matrix import run_file, summary
from giveway.demo.scratch import Scratch
from giveway.text import problem, table
from monitor.cgroups import Hierarchy
from monitor.errors import GivewayError
from monitor.processes import require_root

_PARTS: dict[str, Callable[..., Result]] = {
    "overhead": overhead.run,
    "accuracy": accuracy.run,
    "ring": ring.run,
    "reaction": reaction.run,
    "colocation": colocation.run,
    "footprint": footprint.run,
    "fast-path-size": fast_path_size.run,
    "flight": flight.run,
    "replay": replay.run,
    "commands": commands.run,
    "rules": rules.run,
    "scale": scaling.run,
    "soak": soak.run,
    "layouts": layouts.run,
    "squeeze": squeeze.run,
    "kube": kube.run,
}
_ONLY_WHEN_NAMED = {"flight", "layouts", "soak", "squeeze"}


def _render(name: str, result: Result) -> str:
    lines = [f"== {name}", table(list(result.rows[0]), [list(row.values()) for row in result.rows])]
    lines += result.notes
    for target in result.targets:
        bound = f">= {target.at_least}" if target.at_most is None else f"<= {target.at_most}"
        verdict = "met   " if target.met else "MISSED"
        lines.append(f"{verdict} {target.what}: {target.value:.3g} (target {bound})")
    return "\n".join(lines) + "\n"


def _run_part(name: str, function: Callable[[Bench], Result], scale: float) -> Result:
    controllers = ["cpu", "cpuacct"]
    if name in ("footprint", "kube", "scale", "soak", "squeeze"):
        controllers += ["memory", ""]  # So that the daemon reads all the files that it would.
    scratch = Scratch(Hierarchy.find(), controllers)
    with tempfile.TemporaryDirectory(prefix="giveway-") as directory, ExitStack() as stack:
        if name != "layouts":  # There systemd makes the cgroups.
            stack.enter_context(scratch)
        return function(Bench(scratch, Path(directory), scale))


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--scale", type=click.FloatRange(0.01, 100), default=1, help="Run longer or shorter.")
@colocation.add_options
def main(
    parts: tuple[str, ...], as_json: bool, scale: float, summarize: Path | None, **options: Any
) -> None:
    """Run these benchmarks, or all but the soak and those for a guest.

    The options from --only on are those of `colocation`.
    """
    report: dict[str, object] = {"kernel": platform.release(), "cpus": len(CPUS)}

    def add_result(name: str, result: Result) -> None:
        targets = [asdict(target) | {"met": target.met} for target in result.targets]
        report[name] = {"rows": result.rows, "targets": targets, "notes": result.notes}
        if not as_json:
            click.echo(_render(name, result))

    if summarize:
        header, runs = run_file.read_runs(summarize)
        report.update(kernel=header.kernel, cpus=header.cpu_count)
        add_result("colocation", summary.summarize_runs(header, runs))
    else:
        matrix_options = colocation.parse_options(**options)
        functions = _PARTS | {"colocation": partial(colocation.run, options=matrix_options)}
        require_root("benchmarking")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        for name in parts or [name for name in _PARTS if name not in _ONLY_WHEN_NAMED]:
            add_result(name, _run_part(name, functions[name], scale))
    if as_json:
        click.echo(json.dumps(report))


try:
    main(prog_name="scripts/bench")
except GivewayError as error:
    sys.exit(problem("error", error.cause, error.fix))
