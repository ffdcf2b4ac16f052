"""Tail latency against batch work: `python -m benchmarks.matrix.plot REPORT.json PICTURE`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from benchmarks.matrix.arms import IDLE, KUBELET, PLAIN, SUPPRESS, WEIGHTS
from benchmarks.matrix.cells import HELD_OUT, LOCK_JOB, TUNING

_MARKS = {
    WEIGHTS: ("x", "#999999"),
    SUPPRESS: ("^", "#e69f00"),
    IDLE: ("s", "#cc79a7"),
    KUBELET: ("D", "#56b4e9"),
    PLAIN: ("o", "#005a9c"),
}


def main(report: str, picture: str) -> None:
    rows = json.loads(Path(report).read_bytes())["colocation"]["rows"]
    rows = [row for row in rows if row["valid"] and row["job"] != LOCK_JOB]
    figure = Figure(figsize=(9, 4), layout="constrained")
    both = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, half in zip(both, (TUNING, HELD_OUT), strict=True):
        for arm, (marker, colour) in _MARKS.items():
            own = [row for row in rows if row["arm"] == arm and row["half"] == half]
            points = ([row[key] for row in own] for key in ("work_over_idle", "p99_over_alone"))
            axes.plot(*points, marker, color=colour, label=arm, markersize=6, alpha=0.75)
        axes.axhline(1.15, color="black", linewidth=0.5)
        axes.axvline(0.95, color="black", linewidth=0.5)
        axes.set(title=f"{half.capitalize()} cells", yscale="log")
        axes.set_xlabel("Batch work done, relative to static cpu.idle")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    both[0].set_ylabel("Service p99 over running alone")
    both[0].legend(fontsize="small")
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
