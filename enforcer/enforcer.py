"""Brings the kernel in line with a plan: which knobs to write, repair or give back, and when."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from typing import get_args

from enforcer.burst import Burst
from enforcer.cpuset import Cpuset
from enforcer.files import Kind, is_gone
from enforcer.held import UNSETTLED, Held
from enforcer.journal import Entry, Journal
from enforcer.memory import MemoryFile
from enforcer.plan import SUSPENDED, Goal, Knob, Outcome, Plan
from enforcer.priority import Priority
from enforcer.quota import Quota
from monitor.cgroups import Hierarchy
from monitor.paths import Cgroup

_Key = tuple[int, Knob]


class Enforcer:
    """The one writer of the knobs in its journal. Without a journal it is a dry run."""

    def __init__(self, hierarchy: Hierarchy, journal_path: str | None) -> None:
        self._hierarchy = hierarchy
        self._kinds: dict[Knob, Kind] = {
            "priority": Priority(hierarchy.version),
            "quota": Quota(hierarchy.version),
            "cpuset": Cpuset(hierarchy),
            "burst": Burst(hierarchy.version),
            **{knob: MemoryFile(knob) for knob in get_args(Knob) if knob.startswith("memory.")},
        }
        self._journal = Journal(journal_path, hierarchy, self._entries) if journal_path else None
        self._held: dict[_Key, Held] = {}
        for entry in self._journal.load() if self._journal else ():
            held = self._hold(Cgroup(entry.path, entry.inode), entry.knob)
            held.entry, held.journalled = entry, deepcopy(entry)
        self._wanted: dict[_Key, Goal] = {}  # The last plan's goals.
        self._suspended: set[_Key] = set()

    def apply(self, plan: Plan, now_ns: int) -> list[Outcome]:
        """Give back what is left out, write the rest in order, and report what changed."""
        wanted: dict[_Key, Goal] = {}
        for setting in plan:
            key = (setting.cgroup.inode, setting.knob)
            if key in wanted:
                raise ValueError(f"two settings for {setting.knob} of {setting.cgroup.path}")
            wanted[key] = Goal(setting.value, setting.extra)
            if key not in self._held:
                self._hold(setting.cgroup, setting.knob)
        self._wanted = wanted
        self._suspended &= wanted.keys()
        released = (key for key in self._held if key not in wanted)
        release_order = sorted(released, key=lambda key: _release_order(self._held[key]))
        outcomes = self._reconcile([*release_order, *wanted], now_ns)
        if self._journal:
            self._journal.compact()
        return outcomes

    def suspend_priorities(self, cgroups: Iterable[Cgroup], now_ns: int) -> list[Outcome]:
        """Give `cgroups` their owners' priority, and end every other suspension.

        It touches only the cgroups that change, and does not report routine writes.
        """
        keys: list[_Key] = [(cgroup.inode, "priority") for cgroup in cgroups]
        suspended = {key for key in keys if key in self._wanted}
        changed, self._suspended = suspended ^ self._suspended, suspended
        outcomes = self._reconcile([key for key in changed if key in self._held], now_ns)
        return [outcome for outcome in outcomes if outcome.result != "written"]

    def troubles(self) -> list[Outcome]:
        """The knobs that are being left alone for now, and why."""
        return [held.trouble for held in self._held.values() if held.trouble]

    def restore(self) -> list[Outcome]:
        """Give everything back and finish. Whatever fails stays in the journal."""
        for held in self._held.values():
            held.failures, held.trouble = 0, None
        outcomes = self.apply((), 0)
        if self._journal:
            self._journal.close()
        return outcomes

    def _hold(self, cgroup: Cgroup, knob: Knob) -> Held:
        key = (cgroup.inode, knob)
        if key not in self._held:
            kind = self._kinds[knob]
            folder = self._hierarchy.folder(cgroup.path, kind.controller)
            self._held[key] = Held(Entry(cgroup.path, *key, {}, {}), kind, folder, self._journal)
        return self._held[key]

    def _reconcile(self, keys: Iterable[_Key], now_ns: int) -> list[Outcome]:
        outcomes = []
        for key in keys:
            held = self._held[key]
            goal = Goal(SUSPENDED) if key in self._suspended else self._wanted.get(key)
            is_due = now_ns >= held.not_before_ns or (goal is None and not held.failures)
            if is_due and (outcome := self._try(held, goal, now_ns)):
                outcomes.append(outcome)
        return outcomes

    def _entries(self) -> list[Entry]:
        return [held.journalled for held in self._held.values() if held.journalled]

    def _try(self, held: Held, value: Goal | None, now_ns: int) -> Outcome | None:
        try:
            return self._give_back(held) if value is None else held.put(value, now_ns)
        except OSError as error:
            if is_gone(error) and held.is_really_gone():
                self._forget(held)
                return held.outcome("gone")
            if value is not None:
                with suppress(OSError):  # Leave nothing half applied.
                    held.write_baseline()
            held.value = UNSETTLED
            held.failures += 1
            return held.back_off(now_ns, held.failures, "failed", str(error.strerror))

    def _give_back(self, held: Held) -> Outcome | None:
        detail = held.write_baseline()
        self._forget(held)
        return held.outcome("restored", detail) if detail else None

    def _forget(self, held: Held) -> None:
        del self._held[held.entry.inode, held.entry.knob]
        if held.files:
            held.files.close()
        if held.journalled and self._journal:
            self._journal.strike(held.entry)


def _release_order(held: Held) -> int:
    """On v1 a child's cpuset and quota must fit its parent's. Ours are narrower, and larger."""
    return len(held.entry.path) * (1 if held.entry.knob == "cpuset" else -1)
