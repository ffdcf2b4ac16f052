"""A daemon's tape without a daemon: made-up windows and samples, and the real rules."""

import random
from dataclasses import replace

import msgspec
import numpy as np

from benchmarks import rules as made_up
from giveway.config.recorder import Recorder
from giveway.frames import merge_by_workload
from giveway.policy import cpu_limits, latency, rulebook, standing
from giveway.policy.node import Amount, Node
from giveway.policy.ruling import View
from giveway.policy.switches import rules_on
from giveway.policy.workloads import Workload
from giveway.recording.takes import Unpacker, records
from giveway.recording.tape import FastPathActivity, Tape, Turn
from giveway.recording.writer import Writer
from monitor.cpulists import Cpu
from monitor.delays import SHAPES, Delays, Pairs
from monitor.usage import FIGURES, Usage
from monitor.window import Window

SIGNALS = frozenset({"throttling", "forced_idle", "smt", "direct", "memcg", "compaction"})


def window_of(second, paths, signals=SIGNALS):
    chance, rows = np.random.default_rng(second), len(paths)

    def sparse(*shape):
        return chance.integers(0, 2**40, shape) * (chance.random(shape) < 0.1)

    def pairs():
        victims = np.arange(rows).repeat(chance.integers(0, 2, rows))
        return Pairs(victims, chance.integers(0, rows or 1, len(victims)), victims + 7)

    columns = {name: sparse(rows, *shape) for name, shape in SHAPES.items()}
    usage = sparse(rows, len(FIGURES)) + np.where(sparse(rows, len(FIGURES)), np.nan, 0)
    return Window(
        (second - 1) * 10**9,
        second * 10**9,
        Delays(tuple(paths), pairs(), pairs(), **columns),
        Usage(tuple(paths), usage),
        {0: [1], 1: [0]},
        (second, 0),
        signals,
        {"events_dropped": second},
    )


class Taping:
    """Every colocation rule is on, and the node swings between calm and overload."""

    def __init__(self, policy="cfsQuota", **recorder):
        settings = Recorder(**recorder)
        self.config = msgspec.structs.replace(made_up._config(policy), flight_recorder=settings)
        self.tape, self._verdict, self._second = Tape(), rulebook.Verdict(), 1
        self.fast_path_started_ns, self.late_wait_entries, self._episodes = 1, b"", {}
        self._chance = random.Random(1)
        self._pods = tuple(map(made_up._pod, range(2, 10)))
        size = Amount(256_000, 2**40)
        self._node = Node(size, size, tuple(Cpu(i, i // 2, 0, 0) for i in range(256)))

    def run(self, rounds):
        for _ in range(rounds):
            self._second += 1
            if not self._second % 25:
                self._pods = (*self._pods[1:], made_up._pod(self._second))
            self._turn(self._pods, self.tape)

    def _turn(self, pods, tape):
        sample = replace(made_up._sample(self._second, pods, self._chance), link_bps=10**10)
        view = View(self._node, pods, sample)
        tape.note_states(self._verdict.states)
        verdict = rulebook.decide(view, self.config, rules_on(self.config, pods), self._verdict)
        self._verdict = verdict
        tape.note_view(view, ())
        workloads = tuple(Workload(p.name, p.class_, p.cgroup, 500_000) for p in pods)
        tree = {"/": 1, "/slice0": 10**6, "/slice1": 10**7} | {p.path: p.cgroup.id for p in pods}
        layout = standing.Layout(tree, frozenset(), frozenset(), True)
        batch = [pod.cgroup for pod in pods if pod.class_ == "batch"]
        inputs = {
            **{"pods": pods, "layout": layout, "has_identity": False, "reserved_cores": []},
            **{"cpusets": batch, "limitable": {c.id: cpu_limits.QuotaCgroup(c) for c in batch}},
        }
        plans = {
            "standing": standing.decide(workloads, layout)[0],
            "cpusets": cpu_limits.cpusets(verdict.wishes, batch, ()),
        }
        window = window_of(self._second, [pod.path for pod in pods])
        seen = (window, "enforcing", self.config, tree, workloads)
        activity = self._decide_latency(window, workloads, batch)
        tape.add(Turn(*seen, inputs, plans, verdict.rulings, (), activity))

    def _decide_latency(self, window, workloads, batch):
        floor_counts = {batch[0].path: 2} if batch and self._second % 7 < 2 else {}
        delays, episodes = merge_by_workload(window.delays, workloads), self._episodes
        inputs = latency.LatencyInputs(window.end_ns, delays, workloads, floor_counts, False)
        decisions, self._episodes = latency.decide(inputs, self.config, episodes)
        return FastPathActivity(
            self.fast_path_started_ns, self.late_wait_entries, floor_counts, episodes, decisions
        )

    def held(self):
        return [record for fd in self.tape.segments().values() for record, _ in records(fd, 0)]


def write(path, held):
    writer, unpacker = Writer(str(path), {"source": "flight"}, len(held)), Unpacker()
    for record in held:
        writer.add(*unpacker.take(record))
    writer.flush()
    return path
