"""`tune`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from giveway.cli import options
from giveway.text import printable, table
from monitor.errors import BadInputError, GivewayError

if TYPE_CHECKING:
    from giveway.config.sources import Sources

_BAR_WIDTH = 14


def _bar(mean: float, margin: float, top: float) -> str:
    """Solid up to the interval, and dashed across it."""
    low, high = (round(_BAR_WIDTH * max(x, 0) / (top or 1)) for x in (mean - margin, mean + margin))
    return ("#" * low + "-" * (high - low))[:_BAR_WIDTH].ljust(_BAR_WIDTH)


def _render(arms: Sequence[dict[str, Any]], chosen: str, title: str) -> str:
    from giveway.tuning.trials import plain

    columns = ("latency", "batch_cores")
    # The unmanaged arm can be a hundred times worse, which would flatten the others.
    tops = {
        c: max(a[c] + a[f"{c}_margin"] for a in arms if a["changes"] is not None) for c in columns
    }
    rows = [
        [
            f"{'*' if arm['name'] == chosen else ' '} {arm['name']}",
            f"{plain(arm['latency'])} ± {plain(arm['latency_margin'], 2)}",
            _bar(arm["latency"], arm["latency_margin"], tops["latency"]),
            f"{arm['batch_cores']:.2f} ± {arm['batch_cores_margin']:.2f}",
        ]
        for arm in arms
    ]
    return table(["  SETTINGS", title, "", "BATCH CORES"], rows)


def _refuse_output(output: str) -> None:
    folder = os.path.dirname(output) or "."
    if os.path.lexists(output) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise BadInputError(
            f"{output} exists, or its folder cannot be written.", "pass another --output."
        )


@click.command()
@options.protect_option
@options.batch_option
@options.config_option
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar="KEY=VALUE,...",
    help="Values of a setting. Repeated, it makes a grid.  "
    "[default: reflex, migration, standing and cpuSuppressPolicy, one at a time]",
)
@click.option(
    "--rounds",
    type=click.IntRange(2, 1000),
    default=5,
    show_default=True,
    help="How often to try each.",
)
@click.option("--trial-seconds", type=click.IntRange(1, 3600), default=3, show_default=True)
@click.option(
    "--latency-command", metavar="COMMAND", help="Prints the service's latency, after each trial."
)
@click.option("--latency-query", metavar="PROMQL", help="Gives it. $__range is the trial's length.")
@click.option("--prometheus", metavar="URL", help="Where to send that query.")
@click.option(
    "--latency-goal",
    type=click.FloatRange(0),
    callback=options.a_number,
    help="The latency that is good enough.",
)
@click.option(
    "--slack-percent",
    type=click.IntRange(0, 10_000),
    default=10,
    show_default=True,
    help="With no goal, how much latency over the lowest is good enough.",
)
@click.option(
    "--output",
    default="giveway-tuned.yaml",
    show_default=True,
    metavar="FILE",
    callback=options.named_file,
    help="For the recommended settings.",
)
@options.root_option
@options.json_option
def tune(
    protect: tuple[str, ...],
    batch: tuple[str, ...],
    config: "Sources",
    tries: tuple[str, ...],
    rounds: int,
    trial_seconds: int,
    latency_command: str | None,
    latency_query: str | None,
    prometheus: str | None,
    latency_goal: float | None,
    slack_percent: int,
    output: str,
    root: str,
    as_json: bool,
) -> None:
    """Try settings on your running workloads, and write the best.

    Some trials leave the service unprotected. Nothing is evicted, and everything is restored.
    """
    from giveway.config.effective import as_yaml
    from giveway.config.load import Arguments, select_arguments
    from giveway.daemon.settings import checked_settings
    from giveway.tuning import candidates, choice, gauges, trials
    from monitor.cgroups import Hierarchy
    from monitor.processes import require_root
    from monitor.tree import scan

    if bool(latency_query) != bool(prometheus) or (latency_query and latency_command):
        raise click.UsageError("give --latency-command, or --latency-query with --prometheus.")
    _refuse_output(output)
    hierarchy = Hierarchy.find(root)
    tree = scan(hierarchy)
    arguments = Arguments(select_arguments(protect, batch, hierarchy, tree))
    settings, found = checked_settings(config, arguments, hierarchy, tree)
    tried = {each.name: each for each in candidates.candidates(settings.config, tries)}
    if len({workload.class_ for workload in found.workloads if not workload.implied}) < 2:
        raise BadInputError(
            "tuning takes a protected and a batch workload that are running.",
            "name them with --protect and --batch, or in --config.",
        )
    require_root("`giveway tune`")
    gauge = gauges.from_command(latency_command) if latency_command else None
    if prometheus and latency_query:
        gauge = gauges.from_prometheus(prometheus, latency_query)

    options.interrupt_on_stop()
    try:
        results = trials.run(
            list(tried.values()),
            rounds,
            trial_seconds,
            gauge,
            root,
            lambda line: options.progress(printable(line)),
        )
    except KeyboardInterrupt:
        cause = "interrupted. Everything is restored, and no settings were written."
        raise GivewayError(cause, "for a shorter run, lower --rounds.") from None

    chosen, why = choice.recommend(results, slack_percent / 100, latency_goal)
    arms: list[dict[str, Any]] = []
    for name, own in results.items():
        arm: dict[str, Any] = {
            "name": name,
            "changes": tried[name].changes if name in tried else None,
        }
        for figure, values in zip(trials.Trial._fields, zip(*own, strict=True), strict=True):
            arm[figure], arm[f"{figure}_margin"] = choice.estimate(values)
        arms.append(arm | {"trials": [trial._asdict() for trial in own]})
    arms.sort(key=lambda arm: arm["latency"])
    if as_json:
        options.print_json({"arms": arms, "recommended": chosen, "why": why, "output": output})
    else:
        click.echo(_render(arms, chosen, "LATENCY" if gauge else "P99 WAIT us"))
        click.echo(f"\nMeans of {rounds} trials, with 95% intervals.")
        click.echo(printable(f"* {why}"))
    with open(output, "x", encoding="utf-8") as file:
        file.write(as_yaml(candidates.document(tried[chosen].config)))
    options.progress(printable(f"wrote {output}"))
