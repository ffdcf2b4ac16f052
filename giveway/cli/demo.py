"""`demo`."""

import click

from giveway.cli import options
from giveway.text import table

_TITLES = {
    "alone": "redis alone",
    "unmanaged": "beside stress-ng",
    "cpu.idle": "beside stress-ng, with cpu.idle",
    "giveway": "beside stress-ng, with giveway",
}


@click.command()
@click.option(
    "--seconds",
    type=click.IntRange(1, 600),
    default=7,
    show_default=True,
    help="How long to measure each arm.",
)
@options.json_option
def demo(seconds: int, as_json: bool) -> None:
    """Watch redis-server keep its tail latency beside stress-ng.

    Runs in scratch cgroups, and removes them.
    """
    from giveway.demo.show import show

    options.interrupt_on_stop()
    arms = show(seconds, options.progress)
    if as_json:
        options.print_json({"arms": arms})
        return
    rows = [
        [
            _TITLES[arm["name"]],
            *(f"{arm[name]:,.0f}" for name in ("p50_us", "p99_us", "p999_us")),
            f"{arm['batch_cores']:.2f}",
        ]
        for arm in arms
    ]
    click.echo(table(["", "P50 us", "P99 us", "P99.9 us", "BATCH CORES"], rows))
