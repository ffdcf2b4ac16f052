"""The colocation rules in a round: sample, decide, and have the rulings carried out."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from enforcer.plan import Outcome, Plan
from giveway.config.model import Config
from giveway.daemon.arms.arm import Arm
from giveway.daemon.arms.declared import Declarer
from giveway.daemon.arms.evict import Evictor
from giveway.daemon.arms.network import Shaper
from giveway.daemon.arms.offers import Forecaster
from giveway.daemon.launch import Launch
from giveway.daemon.sampler import Sampler
from giveway.daemon.scribe import Scribe
from giveway.policy import rulebook as policy
from giveway.policy.pods import Pod
from giveway.policy.ruling import View, Wish
from giveway.policy.switches import RuleName
from giveway.policy.workloads import Notice
from giveway.recording.tape import Tape
from monitor.paths import Cgroup
from monitor.window import Window

if TYPE_CHECKING:
    from giveway.kube.cluster import Cluster

_ARMS: Mapping[RuleName, Callable[[Launch], Arm]] = {
    "offers": Forecaster,
    "evict": Evictor,
    "declared": Declarer,
    "network": Shaper,
}
_NEED_MEMORY = {"offers", "evict", "squeeze"}
_NEED_LIMITS = {"suppress", "evict"}


class Rulebook:
    def __init__(self, launch: Launch, tape: Tape, cluster: "Cluster | None" = None) -> None:
        self._launch, self._tape, self._cluster = launch, tape, cluster
        self._makers = dict(_ARMS)
        if cluster:
            self._makers["evict"] = partial(Evictor, cluster=cluster.remover)
        self._sampler = Sampler(launch.hierarchy)
        self._scribe = Scribe(launch)
        self._arms: dict[RuleName, Arm] = {}
        self._inputs: object = None
        self._wishes: tuple[Wish, ...] = ()
        self._for_scribe: Sequence[Wish] = ()
        self.verdict = policy.Verdict()
        self.view: View | None = None
        # Quotas and cpusets, which have other suitors and so other writers.
        self.cpu_wishes: Sequence[Wish] = ()

    @property
    def plan(self) -> Plan:
        return self._scribe.plan

    @property
    def notices(self) -> list[Notice]:
        ruled = [notice for ruling in self.verdict.rulings for notice in ruling.notices]
        return ruled + self._scribe.notices + [n for a in self._arms.values() for n in a.notices()]

    @property
    def troubles(self) -> list[Outcome]:
        return self._scribe.troubles + [t for arm in self._arms.values() for t in arm.troubles()]

    @property
    def evictions(self) -> Sequence[Mapping[str, object]]:
        arm = self._arms.get("evict")
        return arm.recent() if isinstance(arm, Evictor) else ()

    def turn(
        self,
        config: Config,
        on: Sequence[RuleName],
        pods: Sequence[Pod],
        limitable: Collection[Cgroup],
        window: Window,
        floor_count: int,
        cannot_preempt: bool,
        paused: bool,
    ) -> list[Outcome]:
        """An early round decides only if something has changed, and then without rates."""
        inputs = (config, pods, paused)
        if not self._sampler.note(window, floor_count, cannot_preempt) and inputs == self._inputs:
            return []
        self._inputs = inputs
        # A recording gets what any rule would need, so that a replay can switch it on.
        needs = _NEED_MEMORY | _NEED_LIMITS if self._tape.followed else set(on)
        limitable = () if _NEED_LIMITS.isdisjoint(needs) else limitable
        sample = self._sampler.sample(window.end_ns, pods, limitable, bool(_NEED_MEMORY & needs))
        last = self._with_first_states(config, on)
        self._tape.note_states(last.states)
        if "network" in on:
            sample = replace(sample, link_bps=self._arms["network"].link_bps())
        evicted = tuple(eviction for arm in self._arms.values() for eviction in arm.evicted())
        node = self._sampler.node(config.node, sample)
        node = self._cluster.node(node) if self._cluster else node
        self.view = view = View(node, pods, sample, evicted)
        self.verdict = verdict = policy.decide(view, config, on, last)
        unfed = {
            rule for rules in (_NEED_MEMORY, _NEED_LIMITS) if not rules & needs for rule in rules
        }
        self._tape.note_view(view, unfed if "network" in on else {*unfed, "network"})

        self._sort(() if paused else verdict.wishes)
        outcomes = self._scribe.write(self._for_scribe, window.end_ns)
        for rule, arm in self._arms.items():
            rulings = () if paused else verdict.by_rule.get(rule, ())
            outcomes += arm.carry_out(rulings, verdict.states.get(rule), view, config)
        return outcomes

    def restore(self) -> list[Outcome]:
        return [o for arm in self._arms.values() for o in arm.restore()] + self._scribe.restore()

    def _with_first_states(self, config: Config, on: Sequence[RuleName]) -> policy.Verdict:
        states = dict(self.verdict.states)
        for rule in on:
            if rule in _ARMS and rule not in states:
                if rule not in self._arms:
                    self._arms[rule] = self._makers[rule](self._launch)
                states[rule] = self._arms[rule].first_state(config)
        return self.verdict._replace(states=states)

    def _sort(self, wishes: tuple[Wish, ...]) -> None:
        if wishes is not self._wishes:
            self._wishes = wishes
            self.cpu_wishes = [w for w in wishes if w.knob in ("quota", "cpuset")]
            self._for_scribe = [w for w in wishes if w.knob.startswith(("memory.", "burst"))]
