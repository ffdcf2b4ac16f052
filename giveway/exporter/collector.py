"""Builds each scrape from the latest snapshot, so that a removed cgroup's series go with it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from giveway.actions import ACTION_NAMES
from giveway.daemon.fast_path_diagnostics import get_fast_path_pids
from giveway.daemon.history import History
from giveway.daemon.pulse import Pulse
from giveway.daemon.snapshot import Snapshot
from giveway.exporter.rules import rule_metrics
from giveway.exporter.workloads import bucket_bounds, workload_metrics
from giveway.policy.latency import CALM_AGAIN, LATE_WAITS
from monitor import processes
from monitor.fast_path import REACTION_BOUNDS_NS, FastPathControl
from monitor.probes import Probes

_STALE_AFTER_NS = 3 * 10**9
# Exported from 0, or rate() would miss each reason's first decision.
_INITIAL_DECISION_COUNTS = dict.fromkeys((*ACTION_NAMES, LATE_WAITS, CALM_AGAIN), 0)


def _family(name: str, text: str, labels: list[str], values: Mapping[Any, float | None]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"giveway_{name}", text, labels=labels)
    for key, value in dict(values).items():  # A copy, since the round's thread goes on counting.
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


def _sum_usage(read_usage: Callable[[int], float | None], pids: Iterable[int]) -> float | None:
    """Sum `read_usage` over the `pids` that still exist. Return None if none does."""
    values = [value for value in map(read_usage, pids) if value is not None]
    return sum(values) if values else None


class Collector:
    snapshot: Snapshot
    api_requests: Mapping[tuple[str, str, str], int] = {}

    def __init__(self, probes: Probes, pulse: Pulse, history: History) -> None:
        self._probes, self._pulse, self._history = probes, pulse, history
        self._fast_path = FastPathControl(probes)

    def ailment(self) -> str | None:
        now_ns = time.monotonic_ns()
        if now_ns > self.snapshot.at_ns + _STALE_AFTER_NS:
            return "the round is late"
        late = now_ns > self._pulse.beaten_ns("reflex") + _STALE_AFTER_NS
        return "the reflex does not answer" if late else None

    def collect(self) -> Iterator[Metric]:
        snapshot = self.snapshot
        yield from workload_metrics(snapshot.page)
        yield from rule_metrics(snapshot.rulings)
        yield from self._situation(snapshot)
        yield from self._collect_fast_path_metrics()
        yield from self._activity()
        yield from self._cost()

    def _situation(self, snapshot: Snapshot) -> Iterator[Metric]:
        states = {s: int(s == snapshot.state) for s in ("enforcing", "paused", "dry-run")}
        yield _family("state", "1 for the state that the daemon is in.", ["state"], states)
        workloads: Counter[tuple[str, str]] = Counter()
        workloads.update((w.class_, "running") for w in snapshot.page.workloads)
        workloads.update((s.class_, "pending") for s in snapshot.pending)
        yield _family("workloads", "Workloads found or awaited.", ["class", "state"], workloads)
        limits = Counter((setting.knob, setting.reason.code) for setting in snapshot.plan)
        yield _family("limits", "Settings in force.", ["knob", "reason"], limits)
        notices = Counter(notice.code for notice in snapshot.notices)
        notices.update(outcome.result for outcome in snapshot.troubles)
        yield _family("notices", "Problems that `giveway status` explains.", ["code"], notices)

    def _collect_fast_path_metrics(self) -> Iterator[Metric]:
        counters = self._fast_path.read_counters()
        yield _family(
            "alarms_total",
            "Late waits that batch work could have caused, sampled at up to about 500 a second.",
            [],
            {(): self._history.late_wait_count},
        )
        yield _family(
            "nudges_total",
            "Preemptions of batch work on the CPU of a waiting protected thread.",
            [],
            {(): counters.preemption_count},
        )
        yield _family(
            "migrations_total",
            "Migrations of a waiting protected thread to another CPU.",
            [],
            {(): counters.migration_count},
        )
        bounds = bucket_bounds(REACTION_BOUNDS_NS)
        yield HistogramMetricFamily(
            "giveway_reaction_seconds",
            "Time from runnable to running, for protected waits on which the fast path acted.",
            buckets=list(zip(bounds, accumulate(counters.reaction_counts), strict=True)),
            sum_value=counters.reaction_sum_ns / 1e9,
        )

    def _activity(self) -> Iterator[Metric]:
        history = self._history
        yield _family(
            "decisions_total",
            "Decisions of the fast path and the batch floor: one per reason, workload and window.",
            ["reason"],
            _INITIAL_DECISION_COUNTS | history.decisions,
        )
        yield _family("writes_total", "Changes to knobs.", ["knob", "result"], history.outcomes)
        yield _family("reloads_total", "Reloads of the settings.", ["result"], history.reloads)
        yield _family("probe_losses_total", "What went unrecorded.", ["cause"], history.losses)
        if requests := self.api_requests:
            labels = ["verb", "resource", "status"]
            yield _family("api_requests_total", "Requests to the API server.", labels, requests)

    def _cost(self) -> Iterator[Metric]:
        pids = {role: [pid] for role, pid in self._pulse.pids().items()}
        if "reflex" in pids:
            pids["reflex"] = list({*pids["reflex"], *get_fast_path_pids(self._probes)})
        cpu_s = {role: _sum_usage(processes.cpu_seconds, pids[role]) for role in pids}
        yield _family("daemon_cpu_seconds_total", "CPU time used.", ["process"], cpu_s)
        memory = {role: _sum_usage(processes.pss_bytes, pids[role]) for role in pids}
        yield _family("daemon_memory_bytes", "Proportional set size.", ["process"], memory)
        yield _family("bpf_map_bytes", "Kernel memory in maps.", [], {(): self._probes.map_bytes()})
        yield _family(
            "bpf_run_seconds_total",
            "Time in the probes. Absent until the kernel's BPF statistics are switched on.",
            [],
            {(): self._probes.program_total("run_time_ns") / 1e9 or None},
        )
