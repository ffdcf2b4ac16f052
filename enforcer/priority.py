"""The priority knob: cpu.idle, and the weight that it overwrites."""

from enforcer.files import Files, Kind, Values, Write
from enforcer.plan import IDLE, SUSPENDED, Goal


def weight_of(shares: int) -> int:
    """v2's weight for v1's shares, as Kubernetes converts them."""
    return 1 + (shares - 2) * 9999 // 262142


class Priority(Kind):
    owner_updates_often = True

    def __init__(self, version: int) -> None:
        self._file, self._lowest, self.default = (
            ("cpu.shares", 2, 1024) if version == 1 else ("cpu.weight", 1, 100)
        )

    def _parse(self, files: Files) -> Values:
        # An idle cgroup's weight reads as a stand-in and cannot be written.
        if files.read_or_zero("cpu.idle"):
            return {"idle": 1}
        return {"idle": 0, "weight": int(files.read(self._file))}

    def target(self, files: Files, baseline: Values, current: Values, goal: Goal) -> Values:
        if goal.value == SUSPENDED:
            return baseline
        if goal.value == IDLE or baseline["idle"]:
            return {"idle": 1}
        return {"idle": 0, "weight": self._lowest}

    def side_effects(self, current: Values, target: Values) -> Values:
        # Clearing cpu.idle sets the default weight, not the earlier one.
        return {"weight": self.default} if current["idle"] and not target["idle"] else {}

    def writes(self, current: Values, target: Values) -> list[Write]:
        writes = [("cpu.idle", str(target["idle"]))] if target["idle"] != current["idle"] else []
        weight = target.get("weight")
        if not target["idle"] and weight and weight != current.get("weight", self.default):
            writes.append((self._file, str(weight)))
        return writes
