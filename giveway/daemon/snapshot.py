"""The daemon at the end of a round, as `status` and the exporter show it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from enforcer.plan import IDLE, Outcome, Plan, Setting
from giveway.config.model import Selector
from giveway.daemon.history import describe
from giveway.daemon.ledger import COLUMNS, Page
from giveway.policy.ruling import Ruling
from giveway.policy.workloads import Notice

_CULPRITS_SHOWN = 3


def _mechanism(setting: Setting) -> str | None:
    if setting.knob == "priority":
        return "cpu.idle" if setting.value == IDLE else "cpu.weight"
    return {"cookie": "cookies", "identity": "cpu.bvt_warp_ns", "cpuset": "cpuset"}.get(
        setting.knob
    )


@dataclass(frozen=True)
class Snapshot:
    at_ns: int
    state: str  # enforcing, paused or dry-run
    page: Page
    plan: Plan
    pending: tuple[Selector, ...]
    notices: tuple[Notice, ...]
    troubles: tuple[Outcome, ...]
    rulings: Sequence[Ruling] = ()

    def status(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "window_ns": self.page.length_ns,
            "workloads": self._workloads(),
            "pending": [selector.describe() for selector in self.pending],
            "standing": sorted(set(filter(None, map(_mechanism, self.plan)))),
            "rules": [
                {"rule": r.rule, "reason": r.reason.code, "figures": dict(r.reason.figures)}
                for r in self.rulings
            ],
            "limits": [describe(setting) for setting in self.plan],
            "notices": [asdict(notice) for notice in self.notices],
            "troubles": [asdict(outcome) for outcome in self.troubles],
        }

    def _workloads(self) -> list[dict[str, Any]]:
        page, delays = self.page, self.page.delays
        rows = {path: row for row, path in enumerate(delays.paths)}
        described = []
        for workload, values in zip(page.workloads, page.latest.tolist(), strict=True):
            figures = {n: int(v) if v == v else None for n, v in zip(COLUMNS, values, strict=True)}
            row = rows.get(workload.path)
            behind = {} if row is None else delays.behind(row)
            protected = workload.class_ == "protect"
            described.append(
                {
                    "name": workload.name,
                    "path": workload.path,
                    "class": workload.class_,
                    "target_ns": workload.target_ns if protected else None,
                    "waits": figures["count"],
                    "late_waits": figures["late_count"] if protected else None,
                    "preemptions": figures["preemption_count"] if protected else None,
                    "migrations": figures["migration_count"] if protected else None,
                    "p99_ns": None if row is None else delays.percentile_ns(row, 99),
                    "open_wait_ns": figures["open_ns"],
                    "behind_ns": dict(list(behind.items())[:_CULPRITS_SHOWN]),
                    "cpu_cores": round((figures["run_ns"] or 0) / page.length_ns, 3),
                    "memory_bytes": figures["memory_bytes"],
                }
            )
        return described
