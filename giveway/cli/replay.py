"""`replay`."""

import textwrap
from typing import TYPE_CHECKING, Any

import click

from giveway.cli import options
from giveway.text import duration, problem, table

if TYPE_CHECKING:
    from giveway.config.sources import Sources

_DIFFERENCES_SHOWN = 10


def _render(result: dict[str, Any]) -> str:
    count, cut_ns = result["decisions"], result["cut_ns"]
    if result["identical"]:
        verdict = "every decision is the same"
    else:
        verdict = f"{count['replayed']} decisions, where {count['recorded']} were recorded"
    settings = "other" if result["settings"] == "other" else "the recorded"
    sections = [f"{result['windows']} windows with {settings} settings: {verdict}"]
    if rows := [[cell if cell != "" else None for cell in r.values()] for r in result["by_reason"]]:
        if any(cut_ns.values()):  # Only format 1 has quota reductions.
            rows.append(["reflex", "quota", "time under cuts", *map(duration, cut_ns.values())])
        sections.append(table(["POLICY", "KNOB", "REASON", "RECORDED", "REPLAYED"], rows, left=3))
    if shown := result["differences"][:_DIFFERENCES_SHOWN]:
        rows = [
            [
                f"{(d['at_ns'] - result['start_ns']) / 1e9:.3f} s",
                *(d[key] or None for key in ("only", "policy", "path", "knob", "text", "reason")),
            ]
            for d in shown
        ]
        header = ["AT", "ONLY", "POLICY", "PATH", "KNOB", "VALUE", "REASON"]
        title = f"The first {len(shown)} of {result['difference_count']} differences:"
        sections.append(f"{title}\n{table(header, rows, left=len(header))}")
    sections += [problem("notice", notice["cause"], notice["fix"]) for notice in result["notices"]]
    return "\n\n".join([*sections, textwrap.fill(result["caveat"], 80)])


@click.command()
@click.argument("path")
@options.config_option
@options.json_option
def replay(path: str, config: "Sources", as_json: bool) -> None:
    """Decide again from a recording, and show what differs.

    --config takes the place of the recorded settings. Needs no root.
    """
    from giveway.config.load import read_config
    from giveway.recording.reader import Recording
    from giveway.recording.replay import compare

    result = compare(Recording(path), read_config(config) if config.files else None)
    if as_json:
        options.print_json(result)
    else:
        click.echo(_render(result))
