"""Turns what the policies answer each time into what they changed, live and in a replay alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from enforcer.plan import Knob, Plan, Reason, Setting
from giveway.daemon.history import describe
from giveway.policy.evictions import Fate, Release, take
from giveway.policy.latency import RELEASED as RELEASED
from giveway.policy.latency import LatencyDecision
from giveway.policy.ruling import Ruling, Wish
from monitor.paths import Cgroup


class Decision(NamedTuple):
    at_ns: int
    policy: str  # reflex, standing, smt, cpusets, or a colocation rule.
    path: str  # A cgroup; an evicted pod's UID; an offered resource. Empty for a rule's verdict.
    knob: str | None  # None for a rule's verdict, and for the reflex since format 2.
    value: int | None  # None if released, and for cpusets and cookies.
    text: str  # The value as `status` shows it.
    reason: str
    figures: Mapping[str, int | float | str]


def _decided(at_ns: int, policy: str, setting: Setting) -> Decision:
    value = None if setting.knob in ("cpuset", "cookie") else setting.value
    path, text, reason = setting.cgroup.path, describe(setting)["value"], setting.reason
    return Decision(at_ns, policy, path, setting.knob, value, text, reason.code, reason.figures)


def _released(at_ns: int, policy: str, path: str, knob: str) -> Decision:
    return Decision(at_ns, policy, path, knob, None, "", RELEASED, {})


def convert_latency_decisions(at_ns: int, decisions: Sequence[LatencyDecision]) -> list[Decision]:
    return [
        Decision(at_ns, "reflex", path, None, None, "", reason.code, reason.figures)
        for path, reason in decisions
    ]


def _as_setting(wish: Wish) -> Setting:
    return Setting(Cgroup(wish.path, 0), wish.knob, wish.value, wish.reason, extra=wish.extra)


def _evictions(at_ns: int, ruling: Ruling) -> list[Decision]:
    """Those who would go if nobody were refused."""
    chosen = []

    def choose(release: Release, uid: str) -> Fate:
        amount, why = dict(release.victims)[uid], release.reason
        chosen.append(
            Decision(at_ns, ruling.rule, uid, "eviction", amount, "evict", why.code, why.figures)
        )
        return "dry-run"

    take(ruling.releases, choose)
    return chosen


class Changes:
    """A new value or reason is a decision; new figures alone are not. At first, all is new."""

    def __init__(self) -> None:
        self._answers: dict[str, object] = {}
        self._in_force: dict[str, dict[tuple[str, Knob], object]] = {}
        self._verdicts: dict[str, set[str]] = {}

    def of_plans(self, at_ns: int, plans: Mapping[str, Plan]) -> Iterator[Decision]:
        for policy, plan in plans.items():
            if self._is_new(policy, plan):
                yield from self._compare(at_ns, policy, plan)

    def of_rulings(self, at_ns: int, rulings: Sequence[Ruling]) -> Iterator[Decision]:
        by_rule: dict[str, list[Ruling]] = {rule: [] for rule in self._verdicts}
        for ruling in rulings:
            by_rule.setdefault(ruling.rule, []).append(ruling)
        for rule, own in by_rule.items():
            yield from self._of_rule(at_ns, rule, own)

    def _of_rule(self, at_ns: int, rule: str, rulings: list[Ruling]) -> Iterator[Decision]:
        before = self._verdicts.get(rule, ())
        reasons = [ruling.reason for ruling in rulings] or [Reason("off")]
        self._verdicts[rule] = {reason.code for reason in reasons}
        for reason in reasons:
            if reason.code not in before:
                yield Decision(at_ns, rule, "", None, None, "", reason.code, reason.figures)
        if self._is_new(rule, [(ruling.wishes, ruling.offer) for ruling in rulings]):
            wishes = [wish for ruling in rulings for wish in ruling.wishes]
            wishes += (
                Wish(resource, "offer", amount, ruling.reason)
                for ruling in rulings
                for resource, amount in (ruling.offer or {}).items()
            )
            yield from self._compare(at_ns, rule, wishes)
        for ruling in rulings:
            yield from _evictions(at_ns, ruling)

    def _is_new(self, policy: str, answer: object) -> bool:
        before, self._answers[policy] = self._answers.get(policy), answer
        return answer is not before and answer != before

    def _compare(
        self, at_ns: int, policy: str, wanted: Sequence[Setting | Wish]
    ) -> Iterator[Decision]:
        before = self._in_force.get(policy, {})
        now = self._in_force[policy] = {}
        for one in wanted:
            path, group = (
                (one.path, None) if isinstance(one, Wish) else (one.cgroup.path, one.group)
            )
            essence = now[path, one.knob] = (one.value, one.extra, group, one.reason.code)
            if before.get((path, one.knob)) != essence:
                yield _decided(at_ns, policy, _as_setting(one) if isinstance(one, Wish) else one)
        yield from (_released(at_ns, policy, *key) for key in before if key not in now)
