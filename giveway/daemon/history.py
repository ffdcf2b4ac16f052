"""Logs and counts what was decided and what came of it."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Any

from enforcer.plan import MILLION, UNLIMITED, Outcome, Plan, Setting
from giveway.config.model import Selector
from giveway.daemon.guardian import log_outcome
from giveway.daemon.log import log, timestamp
from giveway.policy.latency import CALM_AGAIN, LATE_WAITS, RELEASED, LatencyDecision
from giveway.policy.workloads import Notice, Workload
from monitor.cpulists import format_cpu_mask

_RECENT = 20
_EPISODE_EVENTS = {LATE_WAITS: "fight-started", CALM_AGAIN: "fight-ended", RELEASED: "fight-ended"}


def _value(setting: Setting) -> str:
    if setting.knob == "priority":
        return ("idle", "lowest weight")[setting.value]
    if setting.knob == "cookie":
        return "none" if setting.group is None else f'group "{setting.group}"'
    if setting.knob == "cpuset":
        return f"CPUs {format_cpu_mask(setting.value)}"
    if setting.knob == "identity":
        return f"bvt {setting.value}"
    if setting.knob == "quota":
        return f"{setting.value}m"
    if setting.knob == "burst":
        return f"quota x{setting.value / MILLION:.2f}, burst up to {setting.extra} us"
    unlimited = setting.value == UNLIMITED and setting.knob != "memory.wmark_min_adj"
    return "max" if unlimited else str(setting.value)


def describe(setting: Setting) -> dict[str, Any]:
    return {
        "path": setting.cgroup.path,
        "knob": setting.knob,
        "value": _value(setting),
        "reason": setting.reason.code,
        "figures": dict(setting.reason.figures),
    }


class History:
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._told: set[object] = set()
        self.recent: deque[dict[str, Any]] = deque(maxlen=_RECENT)
        self.decisions: Counter[str] = Counter()
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self.losses: Counter[str] = Counter()
        self.reloads: Counter[str] = Counter()
        self.late_wait_count = 0

    def note_outcomes(self, outcomes: Sequence[Outcome], plan: Plan) -> None:
        reasons = {(s.cgroup.path, s.knob): s.reason.code for s in plan} if outcomes else {}
        self.count_outcomes(outcomes)
        for outcome in outcomes:
            if outcome.knob != "quota":
                reason = reasons.get((outcome.path, outcome.knob))
                log_outcome(outcome, **({"reason": reason} if reason else {}))
            elif self._verbose or outcome.result not in ("written", "dry-run"):
                log_outcome(outcome)

    def count_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        """Count `outcomes` without logging them."""
        self.outcomes.update((outcome.knob, outcome.result) for outcome in outcomes)

    def add_decisions(self, at_ns: int, decisions: Iterable[LatencyDecision]) -> None:
        """Log the start and end of each contention episode, and other decisions if verbose."""
        for path, reason in decisions:
            fields = {
                "path": path,
                "knob": None,
                "value": None,
                "reason": reason.code,
                "figures": dict(reason.figures),
                "at_ns": at_ns,
            }
            time_s = time.time() - (time.monotonic_ns() - at_ns) / 1e9
            self.recent.append({"time": timestamp(time_s)} | fields)
            self.decisions[reason.code] += 1
            if event := _EPISODE_EVENTS.get(reason.code):
                log("info", event, **fields)
            if self._verbose:
                log("debug", "decision", **fields)

    def note_findings(self, findings: Iterable[Workload | Selector | Notice]) -> None:
        """Each is logged once, when it appears."""
        current = dict.fromkeys(findings)
        for finding in current:
            if finding in self._told:
                continue
            if isinstance(finding, Notice):
                log(
                    "warning", finding.code, path=finding.path, cause=finding.cause, fix=finding.fix
                )
            elif isinstance(finding, Selector):
                log("info", "pending", **finding.describe())
            else:
                log(
                    "info",
                    "found",
                    name=finding.name,
                    path=finding.path,
                    **{"class": finding.class_},
                )
        self._told = set(current)
