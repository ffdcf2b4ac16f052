"""giveway's own triggers: protected work that has been hurt for a whole window."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from giveway.config.model import Config
from giveway.policy.evictors.case import Case, Figures, Need, Verdict
from giveway.policy.evictors.order import by_priority
from giveway.policy.latency import exceeds_late_limit
from giveway.policy.pods import Pod
from giveway.policy.ruling import Harm, View
from giveway.policy.stalls import shortage
from monitor import paths

_S = 10**9
_MIN_BATCH_SHARE = 0.1  # Of the node's CPU. Batch work under it has nothing left to yield.
_LEAST_BLAME_SHARE = 0.2  # Of the time that the harmed waited behind batch work.
_LEAST_MEMORY_SHARE = 0.01  # Of the node's memory. A smaller workload is not the cause of stalls.
# A calm second undoes this many harmed ones, so harm must be there over 80% of the time.
_CALM_WEIGHT = 4


class Streak(NamedTuple):
    harmed_ns: int = 0
    behind_ns: Mapping[str, float] = {}  # By culprit, fading over the window.


Streaks = Mapping[str, Streak]  # By the path of a delayed workload, or of a cgroup short of memory.


def _at_floor(view: View, batch_milli: int) -> bool:
    """Whether limiting batch work has nothing more to give."""
    suppress = view.earlier.get("suppress")
    return (
        view.sample.floor_cuts > 0
        or view.sample.cannot_preempt
        or batch_milli <= _MIN_BATCH_SHARE * view.node.capacity.cpu_milli
        or (suppress is not None and suppress.reason.code == "at-floor")
    )


def _delayed(view: View, config: Config) -> set[str]:
    """Those that missed their target by the waits that batch work could have caused alone."""
    return {
        path
        for path, harm in view.sample.harm.items()
        if exceeds_late_limit(harm.batch_late_waits, harm.waits, config)
    }


def _lengthen(streaks: Streaks, harmed: set[str], view: View, window_ns: int) -> Streaks:
    # One long round, as after a suspend, is no proof of lasting harm.
    length_ns = min(view.sample.length_ns, window_ns // 2)
    after = {
        path: streak._replace(harmed_ns=left_ns)
        for path, streak in streaks.items()
        if (left_ns := streak.harmed_ns - _CALM_WEIGHT * length_ns) > 0
    }
    kept = 1 - length_ns / window_ns
    for path in sorted(harmed):
        streak = streaks.get(path, Streak())
        behind = {culprit: ns * kept for culprit, ns in streak.behind_ns.items() if ns > 1000}
        for culprit, ns in view.sample.harm.get(path, Harm()).behind_ns.items():
            behind[culprit] = behind.get(culprit, 0) + ns
        after[path] = Streak(min(streak.harmed_ns + length_ns, window_ns), behind)
    return after


def _lasting(
    case: Case,
    past: Streaks | None,
    harmed: set[str],
    window_s: int,
    suspects: Callable[[Streaks], Sequence[Pod]],
) -> tuple[Verdict, Streaks]:
    """One victim at a time, since nothing tells how much is enough."""
    streaks = _lengthen(past or {}, harmed, case.view, window_s * _S)
    figures: Figures = {"harmed_ns": 0, "window_ns": window_s * _S}
    if not harmed:
        return Verdict("calm", figures), streaks
    worst = max(sorted(harmed), key=lambda path: streaks[path].harmed_ns)
    figures |= {"harmed": worst, "harmed_ns": streaks[worst].harmed_ns}
    due = {p: streaks[p] for p in sorted(harmed) if streaks[p].harmed_ns >= window_s * _S}
    need = Need(1 if due else 0, lambda: suspects(due), lambda _: 1, "count")
    return Verdict("watching", figures, [need]), streaks


def delay(case: Case, past: Streaks | None) -> tuple[Verdict, Streaks]:
    def culprits(due: Streaks) -> list[Pod]:
        batch = {pod.path: pod for pod in case.roster.batch if pod.path}
        blame: dict[str | None, float] = {}
        for streak in due.values():
            for path, ns in streak.behind_ns.items():
                owner = paths.nearest(path, batch)
                blame[owner] = blame.get(owner, 0) + ns
        least = _LEAST_BLAME_SHARE * sum(blame.values())
        return [batch[path] for path, ns in Counter(blame).most_common() if path and ns > least]

    harmed = _delayed(case.view, case.config)
    if harmed and not _at_floor(case.view, case.batch_milli()):
        # Late waits that persist although the fast path acts are beyond protection too.
        harmed = {path for path in harmed if case.view.sample.harm[path].action_count}
    return _lasting(case, past, harmed, case.config.evictors.delay_window_seconds, culprits)


def stalls(case: Case, past: Streaks | None) -> tuple[Verdict, Streaks]:
    def held_bytes(pod: Pod) -> int:
        """With page cache, since filling that drives reclaim too."""
        memory = case.view.sample.memory.get(pod.path)
        return memory.anon_bytes + memory.file_bytes if memory else 0

    def hoarders(due: Streaks) -> list[Pod]:
        least = _LEAST_MEMORY_SHARE * case.view.node.capacity.memory_bytes
        large = (pod for pod in case.roster.batch if held_bytes(pod) > least)
        return by_priority((pod for pod in large if paths.nearest(pod.path, due)), held_bytes)

    sample, settings = case.view.sample, case.config.evictors
    stall_ns, short = shortage(sample, sample.length_ns * settings.stall_percent / 100)
    verdict, streaks = _lasting(case, past, short, settings.stall_window_seconds, hoarders)
    return verdict._replace(figures=verdict.figures | {"stall_ns": stall_ns}), streaks
