"""What is in force, added up from the decisions and outcomes so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from enforcer.plan import Outcome
from giveway.recording.decisions import RELEASED, Decision

_RECENT = 500
_NOT_LIMITS = (None, "eviction", "offer")


@dataclass(frozen=True)
class Limits:
    in_force: Mapping[tuple[str, str, str | None], Decision] = field(default_factory=dict)
    troubles: Mapping[tuple[str, str | None], str] = field(default_factory=dict)  # By path, knob.
    recent: tuple[Decision, ...] = ()

    def after(
        self,
        decisions: Sequence[Decision],
        outcomes: Sequence[Outcome],
        skipped: int,
        reflex_from_ns: int | None,
    ) -> "Limits":
        if not (decisions or outcomes or skipped or reflex_from_ns):
            return self
        in_force, troubles = dict(self.in_force), dict(self.troubles)
        # Only format-1 recordings have `reflex` quotas. After a gap or a restart they list those
        # in force again, but not those released meanwhile.
        if skipped:
            in_force = {key: one for key, one in in_force.items() if one.policy != "reflex"}
        for outcome in outcomes:
            if outcome.result in ("failed", "contested"):
                troubles[outcome.path, outcome.knob] = outcome.result
            else:
                troubles.pop((outcome.path, outcome.knob), None)
        for one in decisions:
            if one.reason == RELEASED:
                in_force.pop((one.policy, one.path, one.knob), None)
            elif one.knob not in _NOT_LIMITS:
                in_force[one.policy, one.path, one.knob] = one
        if reflex_from_ns:
            in_force = {
                key: one
                for key, one in in_force.items()
                if one.policy != "reflex" or one.at_ns >= reflex_from_ns
            }
        return Limits(in_force, troubles, (*self.recent, *decisions)[-_RECENT:])
