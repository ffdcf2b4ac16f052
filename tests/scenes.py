"""Small made-up recordings whose figures are known."""

from dataclasses import replace

import numpy as np

import giveway as api
from giveway.policy.workloads import Workload
from giveway.recording.writer import Writer
from monitor.delays import SHAPES, Delays, Pairs
from monitor.paths import Cgroup
from support import MS
from taping import SIGNALS, window_of

ODD = ["/<script>alert(1)&[b]$^$", "/\x1b]0;title\x07\x1b[2J", "/" + "日本語" * 20, "/a\udcff"]
WORKLOADS = (
    Workload("shop/web", "protect", Cgroup("/web", 1), 500_000),
    Workload("shop/asleep", "protect", Cgroup("/asleep", 2), 500_000),
    Workload("jobs/etl", "batch", Cgroup("/jobs/etl", 3), 500_000),
)


def quota(second, milli, reason="late-waits", path="/jobs/etl"):
    text = f"{milli}m" if milli else ""
    figures = {"victim": "/web", "wait_ns": 2 * MS}
    return api.Decision(second * 10**9, "reflex", path, "quota", milli, text, reason, figures)


def build_fast_path_decisions(second):
    """Return one decision of each kind that a window with contention has."""
    late_figures = {"victim": "/web", "late_count": 9, "wait_count": 200}
    return [
        api.Decision(second * 10**9, "reflex", path, None, None, "", reason, figures)
        for path, reason, figures in [
            ("/web", "late-waits", late_figures),
            ("/web", "preempted", {"count": 120}),
            ("/web", "migrated", {"count": 30}),
            ("/jobs/etl", "batch-floor", {"count": 4}),
        ]
    ]


def frame(second, wait_ns=2 * MS, others=ODD, signals=SIGNALS, **more):
    """Two containers of web each wait 100 times behind etl, which takes 1.5 of the 2 CPUs."""
    paths = ("/web/a", "/web/b", "/jobs/etl", *others)
    columns = {name: np.zeros((len(paths), *shape), np.int64) for name, shape in SHAPES.items()}
    waits_ns = np.array([wait_ns, wait_ns, 50 * MS, *[10_000] * len(others)])
    columns["histogram"][range(len(paths)), api.EDGES_NS.searchsorted(waits_ns, "right") - 1] = 100
    columns |= {"max_ns": waits_ns, "sum_ns": 100 * waits_ns}
    columns["run_ns"][:3] = 100 * MS, 100 * MS, 1500 * MS
    columns["beside_batch_ns"][:2] = 25 * MS
    columns["stall_ns"][0, 1] = 3 * MS
    behind, beside = (
        Pairs(np.array([0, 1]), np.array([2, 2]), np.array([time_ns] * 2))
        for time_ns in (100 * wait_ns, 25 * MS)
    )
    window = window_of(second, (), signals)
    window = replace(window, delays=Delays(paths, behind, beside, **columns), losses={})
    cgroups = dict(enumerate(paths, 1))
    return replace(api.Frame(window, 1.7e9 + second, cgroups, WORKLOADS, {}, "enforcing"), **more)


def recorded(path, frames):
    writer = Writer(str(path), {"source": "daemon"}, 30)
    for one in frames:
        writer.add(one)
    writer.flush()
    return path
