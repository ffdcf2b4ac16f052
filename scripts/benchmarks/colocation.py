"""The colocation matrix: services beside batch jobs, under giveway and its rivals."""

import platform
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import yaml

from benchmarks.bench import CPUS, ICOUNT, Bench, Result, progress
from benchmarks.matrix import arms, run_file, statistics
from benchmarks.matrix.cells import CELLS, Cell, Run
from benchmarks.matrix.service import Service, measure_run
from benchmarks.matrix.services import start_services
from benchmarks.matrix.summary import summarize_runs

_DEFAULT_RUN_COUNT = 5
_OPTIONS = (
    click.option(
        "--only", default="", metavar="REGEX", help="Select cells, such as tuning/postgres/xz."
    ),
    click.option(
        "--arms",
        "arm_names",
        default=",".join(arms.DEFAULT_ARMS),
        metavar="NAME,...",
        help=f"Of {', '.join(arms.ARMS)}. By default all but the no-* arms; alone always runs.",
    ),
    click.option(
        "--extra-arm",
        "extra_arms",
        type=(str, click.Choice([arms.PLAIN, arms.KUBELET]), str),
        multiple=True,
        metavar="NAME BASE YAML",
        help=f"Add the arm BASE ({arms.PLAIN} or {arms.KUBELET}) with more settings. Repeatable.",
    ),
    click.option(
        "--runs",
        "run_count",
        type=click.IntRange(1),
        help=f"Runs of each arm in each cell.  [default: {_DEFAULT_RUN_COUNT} times --scale]",
    ),
    click.option(
        "--seconds",
        "duration_s",
        type=click.FloatRange(0.1, 600),
        default=2.0,
        show_default=True,
        help="Length of a run.",
    ),
    click.option(
        "--retries",
        "retry_count",
        type=click.IntRange(0),
        default=2,
        show_default=True,
        help="Extra repetitions for a cell whose alone runs disagree.",
    ),
    click.option(
        "--interleave/--no-interleave",
        default=True,
        help="Without it each arm does all its runs with one daemon. For --icount guests, where "
        "a daemon takes minutes to start and timings do not drift.",
    ),
    click.option(
        "--save",
        "save_path",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write each run to this new file as it ends.",
    ),
    click.option(
        "--summarize",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Measure nothing, and report the runs in a file from --save.",
    ),
)


@dataclass(frozen=True)
class Options:
    cells: list[Cell]
    arms: list[arms.Arm]
    run_count: int | None
    duration_s: float
    retry_count: int
    interleave: bool
    save_path: Path | None


def add_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def _parse_arms(arm_names: str, extra_arms: Sequence[tuple[str, str, str]]) -> list[arms.Arm]:
    names = dict.fromkeys([arms.ALONE, *filter(None, arm_names.split(","))])
    if unknown := names.keys() - arms.ARMS.keys():
        raise click.UsageError(f"--arms has {sorted(unknown)}; expected {', '.join(arms.ARMS)}.")
    selected = {name: arms.ARMS[name] for name in names}
    for name, base, text in extra_arms:
        if name in selected or name in arms.ARMS:
            raise click.UsageError(f"--extra-arm {name}: an arm has that name already.")
        try:
            settings = yaml.safe_load(text)
        except yaml.YAMLError:
            settings = None
        if not isinstance(settings, dict):
            raise click.UsageError(f"--extra-arm {name} has {text!r}; expected a YAML mapping.")
        selected[name] = arms.ARMS[base].derive_arm(name, settings)
    return list(selected.values())


def parse_options(
    only: str,
    arm_names: str,
    extra_arms: Sequence[tuple[str, str, str]],
    run_count: int | None,
    duration_s: float,
    retry_count: int,
    interleave: bool,
    save_path: Path | None,
) -> Options:
    try:
        cells = [cell for cell in CELLS if re.search(only, cell.name)]
    except re.error as error:
        raise click.UsageError(f"--only {only!r} is not a regular expression: {error}.") from error
    if not cells:
        names = ", ".join(cell.name for cell in CELLS)
        raise click.UsageError(f"--only {only!r} matches none of {names}.")
    if save_path and (save_path.exists() or not save_path.parent.is_dir()):
        raise click.UsageError(f"--save {save_path}: expected a new file in an existing directory.")
    selected_arms = _parse_arms(arm_names, extra_arms)
    return Options(cells, selected_arms, run_count, duration_s, retry_count, interleave, save_path)


def _select_retry_cells(
    header: run_file.Header, runs: Sequence[Run], remaining_count: int
) -> list[Cell]:
    """Return the cells that lack undisturbed repetitions, and can still get enough."""
    return [
        cell
        for cell, repetitions in statistics.group_repetitions(runs, header.arms).items()
        if 0 < header.run_count - len(statistics.select_undisturbed(repetitions)) <= remaining_count
    ]


def _measure_arms(
    bench: Bench,
    options: Options,
    services: Mapping[str, Service],
    cells: Sequence[Cell],
    repetitions: Sequence[int],
) -> Iterator[Run]:
    """Apply each arm once, and yield its runs of `cells` for each of `repetitions`."""
    first = repetitions[0] % len(options.arms)  # Rotates, so that no arm is always the first.
    for arm in options.arms[first:] + options.arms[:first]:
        with arms.apply_arm(bench, arm):
            if arm.name == arms.SUPPRESS:  # A warm-up: its budget follows the last window.
                measure_run(bench, services[cells[0].service], cells[0], arm, repetitions[0])
            for repetition, cell in product(repetitions, cells):
                measured = measure_run(bench, services[cell.service], cell, arm, repetition)
                if options.save_path:
                    run_file.append_record(options.save_path, measured)
                progress(
                    f"colocation: run {repetition + 1}, {arm.name}, {cell.name}: "
                    f"p99 {statistics.compute_p99_us(measured):.0f} us, "
                    f"batch {measured.batch_cores:.2f} cores, other {measured.other_cores:.2f}"
                )
                yield measured


def run(bench: Bench, options: Options) -> Result:
    run_count = options.run_count or len(bench.runs(_DEFAULT_RUN_COUNT))
    arm_names = [arm.name for arm in options.arms]
    header = run_file.Header(platform.release(), len(CPUS), ICOUNT, arm_names, run_count)
    if options.save_path:
        run_file.append_record(options.save_path, header)
    runs: list[Run] = []
    service_names = [cell.service for cell in options.cells]
    with start_services(bench, service_names, options.duration_s) as services:
        step = 1 if options.interleave else run_count
        for start in range(0, run_count, step):
            repetitions = range(start, start + step)
            runs += _measure_arms(bench, options, services, options.cells, repetitions)
        for retry in range(options.retry_count):
            if cells := _select_retry_cells(header, runs, options.retry_count - retry):
                runs += _measure_arms(bench, options, services, cells, [run_count + retry])
    return summarize_runs(header, runs)
