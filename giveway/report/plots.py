"""The page's picture: panels over time, with a column of them for each recording."""

import io
import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from giveway.report.digest import Digest
from giveway.report.timeline import BATCH, OTHER, PROTECT
from giveway.report.waits import CLASS
from giveway.text import duration, printable
from monitor.histogram import EDGES_NS

WHOSE = {PROTECT: "protected work", OTHER: "work other than batch"}

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.fonttype": "none",  # The browser has the glyphs of any name.
    "svg.hashsalt": "giveway",
}
_MARKS = {
    "other": ("d", "#009e73"),
    "late waits": ("^", "#b00020"),
    "cut": ("v", "#1e90ff"),
    "eviction": ("X", "#000000"),
}
_COLOURS = ("#0072b2", "#999999", "#e69f00")
_DURATION = FuncFormatter(lambda ns, _: duration(ns).replace(".0 ", " "))
_NAME_LENGTH = 26
_BUCKETS_A_ROW = 2
_BOTTOM_NS = 500


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _NAME_LENGTH else f"…{name[1 - _NAME_LENGTH :]}"


def _spaced(values: Any) -> Any:
    """With NaN between columns, where there may be a gap in time."""
    return np.insert(values.astype(float), np.arange(1, values.shape[-1]), np.nan, axis=-1)


def _legend(axes: Axes) -> None:
    tight: dict[str, Any] = {"columnspacing": 0.8, "handlelength": 1, "handletextpad": 0.3}
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=6, borderpad=0, **tight)


def _mark(axes: Axes, digest: Digest, on_rows: bool) -> None:
    middles_s = digest.timeline.bounds_s.mean(axis=1)
    for level, (kind, (marker, colour)) in enumerate(_MARKS.items()):
        if marks := sorted(m for m in digest.marks[kind] if (m[0] != CLASS) == on_rows):
            rows, columns = np.array(marks).T
            heights = rows if on_rows else np.full(len(rows), 0.97 - 0.035 * level)
            place = axes.transData if on_rows else axes.get_xaxis_transform()
            style: dict[str, Any] = {"color": colour, "markersize": 4, "transform": place}
            axes.plot(middles_s[columns], heights, marker, label=kind, **style)


def _waits(figure: Figure, row: Sequence[Axes], digests: Sequence[Digest]) -> None:
    starts = np.arange(0, len(EDGES_NS) - 1, _BUCKETS_A_ROW)
    edges_ns = np.append(EDGES_NS[starts], EDGES_NS[-1]).clip(_BOTTOM_NS)
    rates = [
        np.add.reduceat(d.waits.histograms[CLASS].T, starts) * 1e9 / d.timeline.covered_ns
        for d in digests
    ]
    least = min(own.min(initial=1, where=own > 0) for own in rates)
    norm = LogNorm(least / 2, max(10, *(own.max() for own in rates)))
    top_ns = 4 * max(max([10**6, d.waits.max_ns[CLASS].max(), *d.targets_ns]) for d in digests)
    for axes, digest, own in zip(row, digests, rates, strict=True):
        edges_s, shades = digest.timeline.bounds_s.ravel(), _spaced(np.where(own, own, np.nan))
        mesh = axes.pcolormesh(edges_s, edges_ns, shades, norm=norm, cmap="YlOrRd", rasterized=True)
        axes.stairs(_spaced(digest.p99s_ns[CLASS]), edges_s, baseline=None, color="k", label="p99")
        for target_ns in digest.targets_ns[:1]:
            label = "target" if len(digest.targets_ns) == 1 else "lowest target"
            axes.axhline(target_ns, color="k", linestyle=":", linewidth=1, label=label)
        _mark(axes, digest, on_rows=False)
        _pauses(axes, digest)
        axes.set(yscale="log", ylim=(_BOTTOM_NS, top_ns), title=f"Waits of {WHOSE[digest.class_]}")
        axes.yaxis.set(major_formatter=_DURATION, minor_locator=NullLocator())
        _legend(axes)
    bar = figure.colorbar(mesh, row[-1].inset_axes((1.01, 0, 0.015, 1)), format="{x:g}")
    bar.set_label("waits a second")
    bar.minorticks_off()


def _p99s(figure: Figure, row: Sequence[Axes], digests: Sequence[Digest]) -> None:
    names, norm = digests[0].names, LogNorm(10**4, 10**8)
    for axes, digest in zip(row, digests, strict=True):
        axes.set(title="p99 wait", ylim=(max(len(names), 1) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), map(_short, names))
        edges = (digest.timeline.bounds_s.ravel(), np.arange(len(names) + 2) - 0.5)
        shades = _spaced(digest.p99s_ns.clip(1))
        shades[CLASS] = np.nan
        mesh = axes.pcolormesh(*edges, shades, norm=norm, cmap="YlOrRd", rasterized=True)
        _mark(axes, digest, on_rows=True)
    bar = figure.colorbar(mesh, row[-1].inset_axes((1.01, 0, 0.015, 1)), format=_DURATION)
    bar.minorticks_off()


def _stack(axes: Axes, digest: Digest, title: str, layers: dict[str, Any], lack: str) -> None:
    """`lack` is said if there are no layers."""
    edges_s, below = digest.timeline.bounds_s.ravel(), np.zeros(len(digest.timeline.firsts))
    axes.set_title(title)
    for (label, values), colour in zip(layers.items(), _COLOURS, strict=False):
        tops, floors = _spaced(below + values), _spaced(below)
        style: dict[str, Any] = {"color": colour, "antialiased": False, "rasterized": True}
        axes.stairs(tops, edges_s, baseline=floors, fill=True, label=label, **style)
        below = below + values
    if layers:
        _legend(axes)
    if not below.any():
        text = "none" if layers else f"absent: {lack}"
        axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color="#555")


def _stacks(cpu: Axes, actions: Axes, smt: Axes, stalls: Axes, digest: Digest) -> None:
    sums, covered_ns = digest.totals.by_class, digest.timeline.covered_ns
    labels = {PROTECT: "protected", OTHER: "other", BATCH: "batch, harvested"}
    layers = {label: sums["run_ns"][class_] / covered_ns for class_, label in labels.items()}
    _stack(cpu, digest, "CPU, in cores", layers, "")
    counts = digest.actions if digest.has_actions else {}
    layers = {name.replace("_", " "): own * 1e9 / covered_ns for name, own in counts.items()}
    _stack(actions, digest, "Actions a second", layers, "a format-1 recording does not count them")
    run_ns = sums["run_ns"][digest.class_].clip(1)
    sides = ("batch", "other") if digest.has_smt else ()
    layers = {f"beside {s}": 100 * sums[f"beside_{s}_ns"][digest.class_] / run_ns for s in sides}
    title = f"SMT overlap, % of {'protected' if digest.class_ == PROTECT else 'non-batch'} CPU time"
    _stack(smt, digest, title, layers, "the machine had no sibling threads")
    layers = {k: 1000 * sums[f"stall_{k}_ns"].sum(axis=0) / covered_ns for k in digest.stall_kinds}
    _stack(stalls, digest, "Reclaim stalls, ms a second", layers, "the kernel gave no such signal")


def _pauses(axes: Axes, digest: Digest) -> None:
    timeline = digest.timeline
    columns, label = range(len(timeline.firsts)), "paused"
    for state, run in groupby(columns, lambda column: timeline.states[timeline.firsts[column]]):
        if state == "paused":
            from_s, to_s = timeline.bounds_s[list(run)].flat[[0, -1]]
            axes.axvspan(from_s, to_s, color="#e0e0e0", zorder=0, linewidth=0, label=label)
            label = ""  # Once in the legend is enough.


def svg(digests: Sequence[Digest]) -> bytes:
    """Each row of panels has one scale."""
    signals = (
        any(d.has_actions for d in digests),
        any(d.has_smt for d in digests),
        any(d.stall_kinds for d in digests),
    )
    heights = [2.4, max(0.17 * len(digests[0].names), 0.8), 0.9]
    heights += [0.7 if given else 0.3 for given in signals]
    size = (12 if len(digests) == 1 else 15, sum(heights) + 2.6)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure(size)
        # A fixed layout, as a computed one would double the time.
        place = {"left": 2.3 / size[0], "right": 1 - 0.9 / size[0], "wspace": 0.04}
        place |= {"top": 1 - 0.5 / size[1], "bottom": 0.45 / size[1], "hspace": 2.0 / sum(heights)}
        grid = figure.subplots(
            len(heights),
            len(digests),
            sharex=True,
            sharey="row",
            squeeze=False,
            height_ratios=heights,
            gridspec_kw=place,
        )
        _waits(figure, grid[0], digests)
        _p99s(figure, grid[1], digests)
        for panels, digest in zip(grid.T, digests, strict=True):
            _stacks(panels[2], panels[3], panels[4], panels[5], digest)
            panels[-1].set_xlabel("seconds")
            if len(digests) > 1:
                path = _short(digest.timeline.recording.path)
                panels[0].text(0, 1.11, path, transform=panels[0].transAxes, weight="bold")
        for row, given in zip(grid[2:], (True, *signals), strict=True):
            row[0].set_ylim(0, 1.05 * max(0, *(axes.dataLim.y1 for axes in row)) or 1)
            row[0].tick_params(left=given, labelleft=given)
        grid[0, 0].set_xlim(0, max(d.timeline.bounds_s[-1, 1] for d in digests))
        figure.savefig(file := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    return file.getvalue()
