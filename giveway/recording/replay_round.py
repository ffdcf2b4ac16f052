"""The round's policies, run again on recorded inputs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from enforcer.plan import Plan
from giveway.config.model import Config
from giveway.policy import cpu_limits, latency, rulebook, siblings, standing, stewardship
from giveway.policy.evictions import Evicted
from giveway.policy.node import Node
from giveway.policy.pods import Pod
from giveway.policy.ruling import Sample, View, Wish
from giveway.policy.switches import RuleName, rules_on
from giveway.policy.workloads import Workload
from giveway.recording.decisions import Changes, Decision, convert_latency_decisions
from monitor.paths import Cgroup

# The rows of the `inputs` table, but for `states`. Each holds until the next of its name.
SHAPES: Mapping[str, Any] = {
    "pods": tuple[Pod, ...],
    "layout": standing.Layout,
    "limitable": dict[int, cpu_limits.QuotaCgroup],
    "has_identity": bool,
    "cpusets": list[Cgroup] | None,  # None while nothing confined batch work.
    "reserved_cores": list[tuple[siblings.Core, int]],
    "node": Node,
    "sample": Sample,  # The rules ran in just those rounds that have one.
    "evicted": tuple[Evicted, ...],
    "unfed": frozenset[str],  # The rules that would have needed more than the sample has.
    "floor_counts": dict[str, int],
    "episodes": dict[str, int],
}


class RoundReplay:
    def __init__(self) -> None:
        self.on: tuple[RuleName, ...] = ()
        self.verdict = rulebook.Verdict()
        self.reserved_cores: siblings.State = {}
        self.episodes: latency.Episodes = {}
        self._changes = Changes()
        self._basis: object = None
        self._marks: Plan = ()
        self._smt: Plan = ()

    def follow(
        self,
        config: Config,
        workloads: Sequence[Workload],
        pods: Sequence[Pod],
        inputs: Mapping[str, Any],
    ) -> None:
        """Redo what depends on the settings and the cgroups alone, if they have changed."""
        layout, has_identity = inputs["layout"], inputs["has_identity"]
        if (basis := (config, workloads, pods, layout, has_identity)) != self._basis:
            self._basis, self._config, self._pods = basis, config, pods
            self.on = rules_on(config, pods)
            self._marks = standing.decide(workloads, layout)[0]
            self._smt = stewardship.smt_plan(config, pods, self._marks, layout.tree, has_identity)

    def rule(self, at_ns: int, inputs: Mapping[str, Any], paused: bool) -> Iterator[Decision]:
        view = View(inputs["node"], self._pods, inputs["sample"], inputs["evicted"])
        fed = [rule for rule in self.on if rule not in inputs["unfed"]]
        self.verdict = rulebook.decide(view, self._config, fed, self.verdict)
        return self._changes.of_rulings(at_ns, () if paused else self.verdict.rulings)

    def steer(
        self, load: siblings.Load, inputs: Mapping[str, Any], paused: bool
    ) -> Iterator[Decision]:
        plans: dict[str, Plan] = dict.fromkeys(("standing", "smt", "cpusets"), ())
        if not paused:
            config, wishes = self._config, self.verdict.wishes
            plans["standing"], plans["smt"] = self._marks if config.standing else (), self._smt
            plans["cpusets"] = self._cpusets(load, wishes, inputs)
        return self._changes.of_plans(load.end_ns, plans)

    def decide_latency(self, inputs: latency.LatencyInputs) -> list[Decision]:
        decisions, self.episodes = latency.decide(inputs, self._config, self.episodes)
        return convert_latency_decisions(inputs.end_ns, decisions)

    def _cpusets(
        self, load: siblings.Load, wishes: Sequence[Wish], inputs: Mapping[str, Any]
    ) -> Plan:
        if (cgroups := inputs["cpusets"]) is None:
            cgroups = [limitable.cgroup for limitable in inputs["limitable"].values()]
        plan: Plan = ()
        if cgroups and self._config.keep_batch_off_siblings:
            plan, self.reserved_cores, _ = siblings.decide(load, cgroups, self.reserved_cores)
        return cpu_limits.cpusets(wishes, cgroups, plan)
