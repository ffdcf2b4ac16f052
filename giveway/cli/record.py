"""`record`."""

import math
import signal
from typing import TYPE_CHECKING

import click

from giveway.cli import options
from giveway.text import duration, printable, unrecorded

if TYPE_CHECKING:
    from giveway.config.sources import Sources


@click.command()
@click.option(
    "--output",
    required=True,
    metavar="PATH",
    callback=options.named_file,
    help="A new or empty folder.",
)
@click.option(
    "--duration",
    "duration_s",
    type=click.FloatRange(0, min_open=True),
    callback=options.a_number,
    metavar="SECONDS",
    help="Rounded up to whole windows.  [default: until Ctrl-C]",
)
@click.option("--flight", is_flag=True, help="Save the daemon's recent past instead.")
@click.option(
    "--events-from-us",
    type=click.IntRange(0, 10**12),
    default=100,
    show_default=True,
    help="Keep each wait, overlap and stall this long or longer. 0 keeps them all.",
)
@click.option("--no-events", is_flag=True, help="Keep none of them.")
@options.protect_option
@options.batch_option
@options.config_option
@options.state_option
@options.root_option
@options.json_option
def record(
    output: str,
    duration_s: float | None,
    flight: bool,
    events_from_us: int,
    no_events: bool,
    protect: tuple[str, ...],
    batch: tuple[str, ...],
    config: "Sources",
    state_dir: str,
    root: str,
    as_json: bool,
) -> None:
    """Keep windows, events and decisions as Parquet tables.

    Records the running daemon. If there is none, it records what a dry run with --protect, --batch
    and --config would decide, and changes nothing.
    """
    from giveway.daemon.state import StateDir
    from giveway.recording import record as recorder
    from giveway.recording.attached import Attached
    from giveway.recording.flight import save
    from giveway.recording.writer import Writer, refuse_taken
    from monitor.processes import require_root

    if flight and (duration_s or protect or batch or config.files):
        raise click.UsageError("--flight takes no --duration, --protect, --batch or --config.")
    refuse_taken(output)
    require_root("`giveway record`")
    state = StateDir(state_dir)
    if flight:
        save(state, output, "flight")
    else:
        from_us = None if no_events else events_from_us
        with (
            recorder.daemon_for(state, protect, batch, config, root) as found,
            Attached(found.path, events_from_us=from_us) as source,
        ):
            kind = "daemon" if found is state else "dry-run"
            writer = Writer(output, {"source": kind, "cgroup_version": source.cgroup_version})
            for number in options.stop_signals():
                signal.signal(number, lambda *_: source.stop())
            options.progress("ready")
            recorder.record(source, writer, duration_s or math.inf, options.progress)
    summary = recorder.summary(output)
    if as_json:
        options.print_json(summary)
        return
    of = "a dry run" if summary["source"] == "dry-run" else "the daemon"
    counts = ", ".join(f"{summary[name]} {name}" for name in ("windows", "events", "decisions"))
    click.echo(f"{printable(output)}: {duration(summary['duration_ns'])} of {of}, {counts}")
    causes = ("skipped_windows", "dropped_events")
    for line in unrecorded({cause: summary[cause] for cause in causes}):
        click.echo(line)
    if restart_count := summary["reflex_gaps"]:
        click.echo(f"restarts of the fast path: {restart_count}")
