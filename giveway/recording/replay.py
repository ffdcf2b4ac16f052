"""Decides again from a recording, and compares."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from giveway.config.model import Config
from giveway.frames import merge_by_workload
from giveway.policy.latency import LatencyInputs
from giveway.policy.siblings import Load
from giveway.policy.workloads import Notice
from giveway.recording import codec, what_if
from giveway.recording.decisions import Decision
from giveway.recording.reader import Recording
from giveway.recording.replay_round import SHAPES, RoundReplay
from giveway.recording.what_if import Setup

CAVEAT = (
    "A replay cannot know how the workloads would have answered. It gives the policies the waits "
    "and the usage that the recorded decisions led to, so only the first difference is certain."
)
_DIFFERENCES_KEPT = 1000
# Policies that made format-1 decisions by logic that no longer exists. Each is also a setting.
_FORMAT_1_POLICIES = ("reflex", "standing")
_FORMAT_1_NOTICE = Notice(
    "copied-decisions",
    "",
    "this format-1 recording was made with quota reductions (`reflex`) and with cpu.idle as the "
    "static priority (`standing`). This version has neither policy, so their decisions are copied "
    "from the recording, not decided again. Other settings can remove them but not change them.",
    "record again with this version to replay every policy.",
)


class Replay:
    """`config` takes the place of the recorded settings."""

    def __init__(self, recording: Recording, config: Config | None) -> None:
        self._recording, self._config = recording, config
        self._round = RoundReplay()
        self._inputs: dict[str, Any] = {}
        self._settings: tuple[object, Config] = (None, Config())
        self._recorded: Setup | None = None
        self._lost_track = True  # Of the rules' states.
        self.notices: dict[str, Notice] = {}

    def decisions(self, window: int) -> list[Decision]:
        """Windows must come in order."""
        recording, round_, inputs = self._recording, self._round, self._inputs
        head = recording.head(window)
        texts: dict[str, str] = dict(recording.rows("inputs", window))
        inputs |= {name: codec.loads(texts[name], SHAPES[name]) for name in texts.keys() & SHAPES}
        recorded, used = self._setup(head)
        round_.follow(*used, inputs)
        if not window or head["skipped"]:
            self._lost_track, round_.reserved_cores = True, dict(inputs["reserved_cores"])
            round_.episodes = inputs.get("episodes", {})  # Format 1 has none.
        if "states" in texts:
            self._take_states(texts["states"])

        end_ns, paused = head["end_ns"], head["state"] == "paused"
        decided = list(round_.rule(end_ns, inputs, paused)) if "sample" in texts else []
        for rule in round_.on:
            if "unfed" not in inputs or rule in inputs["unfed"]:
                self._note(what_if.unfed(rule))
        topology = recording.snapshot("topology", head)
        load = Load(end_ns, end_ns - head["start_ns"], topology, head["protected_ns"])
        decided = [*round_.steer(load, inputs, paused), *decided]
        if recording.about["format"] == 1:
            return self._copy_format_1_decisions(window, decided, recorded.config, used.config)

        delays = merge_by_workload(recording.read_delays(window), used.workloads)
        if self._config:
            delays = what_if.apply_higher_targets(delays, recorded, used)
        latency = LatencyInputs(end_ns, delays, used.workloads, inputs["floor_counts"], paused)
        return [*round_.decide_latency(latency), *decided]

    def _copy_format_1_decisions(
        self, window: int, replayed: list[Decision], recorded_config: Config, config: Config
    ) -> list[Decision]:
        """Return `replayed` with the recorded decisions of each of _FORMAT_1_POLICIES.

        A policy that `config` switches on or off keeps its replayed decisions instead.
        """
        self._note(_FORMAT_1_NOTICE)
        copied_policies = {
            policy
            for policy in _FORMAT_1_POLICIES
            if getattr(config, policy) == getattr(recorded_config, policy)
        }
        decisions = [d for d in self._recording.decisions(window) if d.policy in copied_policies]
        decisions += (d for d in replayed if d.policy not in copied_policies)
        return sorted(decisions, key=lambda decision: decision.at_ns)

    def _setup(self, head: dict[str, Any]) -> tuple[Setup, Setup]:
        """Return the recorded setup, and the one to decide with."""
        settings = self._recording.snapshot("settings", head)
        if settings is not self._settings[0]:
            self._settings = (settings, msgspec.convert(settings, Config))
        workloads = self._recording.snapshot("workloads", head)
        recorded = Setup(self._settings[1], workloads, self._inputs["pods"])
        if recorded != self._recorded:
            self._recorded = self._used = recorded
            if self._config:
                self._used = what_if.reconfigured(recorded, self._config)
                for notice in what_if.lacks(recorded, self._used):
                    self._note(notice)
        return recorded, self._used

    def _take_states(self, text: str) -> None:
        """The daemon's, as at its start or after a gap. Later, those of rules just switched on."""
        try:
            recorded = codec.untagged(json.loads(text))
        except (TypeError, ValueError) as error:
            cause = f"the rules start afresh, since their recorded state does not fit: {error}."
            fix = f"replay with giveway {self._recording.about.get('giveway')}, which recorded it."
            self._note(Notice("other-version", "", cause, fix))
            recorded = {}
        verdict = self._round.verdict
        states = recorded if self._lost_track else recorded | dict(verdict.states)
        self._lost_track, self._round.verdict = False, verdict._replace(states=states)

    def _note(self, notice: Notice) -> None:
        self.notices.setdefault(notice.code, notice)


def _differences(
    recorded: Sequence[Decision], replayed: Sequence[Decision]
) -> Iterator[tuple[str, Decision]]:
    if tuple(recorded) == tuple(replayed):
        return
    sides = {"recorded": recorded, "replayed": replayed}
    keys = {side: [(*d[:-1], codec.dumps(d.figures)) for d in own] for side, own in sides.items()}
    shared = set(keys["recorded"]) & set(keys["replayed"])
    for side, own in sides.items():
        yield from ((side, d) for key, d in zip(keys[side], own, strict=True) if key not in shared)


def compare(recording: Recording, config: Config | None) -> dict[str, Any]:
    replay, difference_count = Replay(recording, config), 0
    differences: list[dict[str, Any]] = []
    tallies: dict[str, Counter[tuple[str, str, str]]] = {
        "recorded": Counter(),
        "replayed": Counter(),
    }
    cut_ns = dict.fromkeys(tallies, 0)
    with recording.checked():
        for window in range(len(recording)):
            both = (recording.decisions(window), replay.decisions(window))
            for side, decisions in zip(tallies, both, strict=True):
                tallies[side].update((d.policy, d.knob or "", d.reason) for d in decisions)
                cut_ns[side] += sum(int(d.figures.get("cut_ns", 0)) for d in decisions)
            differing = sorted(_differences(*both), key=lambda pair: pair[1].at_ns)
            difference_count += len(differing)
            for side, decision in differing[: max(_DIFFERENCES_KEPT - len(differences), 0)]:
                differences.append({"only": side, "window": window, **decision._asdict()})
    return {
        "settings": "other" if config else "recorded",
        "windows": len(recording),
        "start_ns": recording.head(0)["start_ns"],
        "identical": not difference_count,
        "decisions": {side: tally.total() for side, tally in tallies.items()},
        "cut_ns": cut_ns,
        "by_reason": [
            dict(zip(("policy", "knob", "reason"), key, strict=True))
            | {side: tally[key] for side, tally in tallies.items()}
            for key in sorted(tallies["recorded"] | tallies["replayed"])
        ],
        "difference_count": difference_count,
        "differences": differences,
        "notices": [asdict(notice) for notice in replay.notices.values()],
        "caveat": CAVEAT,
    }
