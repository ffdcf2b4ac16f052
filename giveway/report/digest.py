"""All that a page shows of each recording. Compared recordings share their rows."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np
import pyarrow.compute as pc

from giveway.actions import ACTION_NAMES
from giveway.policy.latency import LATE_WAITS
from giveway.recording.reader import Recording
from giveway.recording.schema import unescape
from giveway.report.timeline import BATCH, CLASSES, OTHER, PROTECT, Timeline
from giveway.report.totals import STALLS, Totals, culprits, worst
from giveway.report.waits import CLASS, Waits
from monitor.probes import STALL_KINDS

ROWS = 15
_KINDS = ("policy", "knob", "reason")
MARK_KINDS = ("other", "late waits", "cut", "eviction")


def _get_mark_kind(policy: str, knob: str | None, reason: str) -> str | None:
    """Return which of MARK_KINDS a decision is drawn as, or None if it gets no mark."""
    if knob == "eviction":
        return "eviction"
    if policy != "reflex":
        return "other" if knob else None
    if reason != LATE_WAITS:
        return None
    return "cut" if knob == "quota" else "late waits"  # Only format 1 has quota reductions.


class Digest:
    def __init__(self, timeline: Timeline, totals: Totals, names: list[str], class_: int) -> None:
        """`class_` is the one whose waits matter most."""
        self.timeline, self.totals, self.names, self.class_ = timeline, totals, names, class_
        self.waits = Waits(timeline, names, class_)
        self.p99s_ns = self.waits.p99s_ns()
        self.culprits = culprits(timeline, names)
        self.has_smt = "smt" in timeline.signals
        self.stall_kinds = [kind for kind in STALL_KINDS if kind in timeline.signals]
        self.targets_ns = sorted({who.target_ns for who in totals.who.values() if who.target_ns})
        self.decisions: Counter[tuple[str, ...]] = Counter()
        self.marks: dict[str, set[tuple[int, int]]] = {  # Row or CLASS, and column.
            kind: set() for kind in MARK_KINDS
        }
        self._read_decisions()
        self.has_actions = timeline.recording.about["format"] > 1
        # Counts of each of ACTION_NAMES: for each column, and in all for each workload name.
        self.actions = {name: np.zeros(len(timeline.firsts)) for name in ACTION_NAMES.values()}
        self._workload_actions: Counter[tuple[str, str]] = Counter()
        self._read_actions()

    def _read_decisions(self) -> None:
        keys, rows = ["window", "path", *_KINDS], {name: i for i, name in enumerate(self.names)}
        for piece, naming in self.timeline.pieces("decisions", keys[1:]):
            groups = piece.group_by(keys, use_threads=False).aggregate([("window", "count")])
            listed = (groups[name].to_pylist() for name in (*keys[1:], "window_count"))
            columns = self.timeline.columns(groups).tolist()
            for column, path, policy, knob, reason, count in zip(columns, *listed, strict=True):
                self.decisions[policy, knob, reason] += count
                if kind := _get_mark_kind(policy, knob, reason):
                    row = rows.get(naming.who(path).name, CLASS)
                    self.marks[kind] |= {(CLASS, column), (row, column)}

    def _read_actions(self) -> None:
        keys = ["path", "reason", "figures"]
        is_action = (pc.field("policy") == "reflex") & pc.field("reason").isin(list(ACTION_NAMES))
        for piece, naming in self.timeline.pieces("decisions", ["policy", *keys]):
            actions = piece.filter(is_action)
            columns = self.timeline.columns(actions).tolist()
            values = (actions[key].to_pylist() for key in keys)
            for column, path, reason, figures in zip(columns, *values, strict=True):
                action, count = ACTION_NAMES[reason], json.loads(figures)["count"]
                self.actions[action][column] += count
                self._workload_actions[naming.who(path).name, action] += count

    def _get_action_counts(self, name: str | None) -> dict[str, int | None]:
        """Return the counts for the workload `name`, or for all workloads if it is None."""
        if not self.has_actions:
            return dict.fromkeys(self.actions)
        if name is None:
            return {action: int(counts.sum()) for action, counts in self.actions.items()}
        return {action: self._workload_actions[name, action] for action in self.actions}

    def _figures(self, row: int, sums: dict[str, int], judged: bool) -> dict[str, Any]:
        signals, beside = self.timeline.signals, ("beside_batch_ns", "beside_other_ns")
        return {
            "waits": sums["count"],
            "p50_ns": self.waits.percentile_ns(row, 50),
            "p99_ns": self.waits.percentile_ns(row, 99),
            "max_ns": int(self.waits.max_ns[row].max()) if sums["count"] else None,
            "late_waits": sums["late_count"] if judged else None,
            "cpu_ns": sums["run_ns"],
            "throttled_ns": sums["throttled_ns"] if "throttling" in signals else None,
            **{name: sums[name] if self.has_smt else None for name in beside},
            "stalled_ns": sum(sums[name] for name in STALLS) if self.stall_kinds else None,
        }

    def _row(self, row: int, name: str) -> dict[str, Any]:
        who = self.totals.who[name]
        return {
            "name": name,
            "class": CLASSES[who.class_],
            "target_ns": who.target_ns,
            **self._figures(row, self.totals.of(name), who.class_ == PROTECT),
            **self._get_action_counts(name),
            **{
                f"{kind}_ns": {c: ns for (victim, c), ns in pairs.most_common() if victim == name}
                if kind == "behind" or self.has_smt
                else None
                for kind, pairs in self.culprits.items()
            },
        }

    def _batch(self) -> dict[str, Any] | None:
        if not self.totals.has(BATCH):
            return None
        run_ns = self.totals.by_class["run_ns"].sum(axis=1).tolist()
        spare_ns = max(
            self.timeline.capacity_ns - run_ns[PROTECT] - run_ns[OTHER], run_ns[BATCH], 1
        )
        return {
            "cpu_ns": int(run_ns[BATCH]),
            "cores": run_ns[BATCH] / int(self.timeline.lengths_ns.sum()),
            "spare_ratio": run_ns[BATCH] / spare_ns,
        }

    def summary(self) -> dict[str, Any]:
        timeline, about = self.timeline, self.timeline.recording.about
        sums = {name: int(own[self.class_].sum()) for name, own in self.totals.by_class.items()}
        began = datetime.fromtimestamp(timeline.began_s, timezone.utc)
        return {
            "path": timeline.recording.path,
            **{key: about.get(key) for key in ("host", "kernel", "source")},
            "time": began.isoformat(timespec="seconds"),
            "duration_ns": int(timeline.end_ns[-1] - timeline.start_ns[0]),
            "states": list(dict.fromkeys(timeline.states)),
            "losses": {cause: count for cause, count in timeline.losses.items() if count},
            "names": len(self.totals.who),
            "overall": {
                "class": CLASSES[self.class_],
                **self._figures(CLASS, sums, self.class_ == PROTECT),
                **self._get_action_counts(None),
            },
            "batch": self._batch(),
            "rows": [self._row(i, n) for i, n in enumerate(self.names) if n in self.totals.who],
            "decisions": [
                {**dict(zip(_KINDS, (k and unescape(k) for k in kind), strict=True)), "count": n}
                for kind, n in self.decisions.most_common()
            ],
        }


def digest(recordings: Sequence[Recording]) -> list[Digest]:
    timelines, totals, digests = [], [], []
    for recording in recordings:
        with recording.checked():
            timelines.append(Timeline(recording))
            totals.append(Totals(timelines[-1]))
    names = worst(totals, ROWS)
    class_ = PROTECT if any(own.has(PROTECT) for own in totals) else OTHER
    for timeline, own in zip(timelines, totals, strict=True):
        with timeline.recording.checked():
            digests.append(Digest(timeline, own, names, class_))
    return digests
