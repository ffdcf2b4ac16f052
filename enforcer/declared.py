"""Writes the weight and limits that a workload itself declares. They are never restored.

The book tells our earlier value, which a new declaration replaces, from a limit that somebody else
has set lower, which stays.
"""

import os
from contextlib import closing, suppress

from enforcer.book import Book
from enforcer.files import Files, Write, describe, is_gone, write_all
from enforcer.journal import Entry
from enforcer.memory import number_text, read_number
from enforcer.plan import LONG_PERIOD_US, UNLIMITED, Outcome, Plan, Setting
from enforcer.priority import Priority, weight_of
from enforcer.quota import QuotaFiles
from monitor.cgroups import Hierarchy


def _is_tighter(limit: int, other: int) -> bool:
    return limit != UNLIMITED and (other == UNLIMITED or limit < other)


def _replaces(wanted: int, current: int, earlier: int | None) -> bool:
    return wanted != current and (_is_tighter(wanted, current) or current == earlier)


def _is_refused_quota(outcome: Outcome | None) -> bool:
    return outcome is not None and (outcome.knob, outcome.result) == ("declared-quota", "failed")


class Declarations:
    """Without a book it is a dry run."""

    def __init__(self, hierarchy: Hierarchy, book_path: str | None) -> None:
        self._hierarchy = hierarchy
        self._v1 = hierarchy.version == 1
        self._quota = QuotaFiles(hierarchy.version)
        self._priority = Priority(hierarchy.version)
        self._book = Book(book_path, hierarchy) if book_path else None
        self._told: set[Outcome] = set()

    def apply(self, plan: Plan) -> list[Outcome]:
        """Reports what changed. A failure, or what a dry run would write, is reported once."""
        tried = [(setting, self._try(setting)) for setting in plan]
        # v1 takes a child's higher quota only after its parent's, which comes later in the plan.
        again = (self._try(s) if _is_refused_quota(outcome) else outcome for s, outcome in tried)
        outcomes = [outcome for outcome in again if outcome]
        told, self._told = self._told, {o for o in outcomes if o.result != "written"}
        return [outcome for outcome in outcomes if outcome not in told]

    def troubles(self) -> list[Outcome]:
        return [outcome for outcome in self._told if outcome.result == "failed"]

    def forget_gone(self) -> None:
        if self._book is None:
            return
        for knob in ("declared-shares", "declared-quota", "declared-memory"):
            for entry in self._book.entries(knob):
                if not os.path.isdir(self._folder(entry.path, entry.knob)):
                    self._book.drop(entry)

    def _folder(self, path: str, knob: str) -> str:
        return self._hierarchy.folder(path, "memory" if knob == "declared-memory" else "cpu")

    def _try(self, setting: Setting) -> Outcome | None:
        cgroup, knob, book = setting.cgroup, setting.knob, self._book
        entry = None if book is None else book.get(cgroup.inode, knob)
        earlier = entry.baseline["value"] if entry else None
        folder = self._folder(cgroup.path, knob)
        try:
            with closing(Files(folder, cgroup.inode, writable=book is not None)) as files:
                change = {
                    "declared-shares": self._shares,
                    "declared-quota": self._limit_cpu,
                    "declared-memory": self._limit_memory,
                }[knob]
                value, writes = change(files, setting.value, earlier)
                if not writes:
                    return None
                if book is None:
                    return Outcome(cgroup.path, knob, "dry-run", describe(writes))
                if knob == "declared-quota" and self._v1 and value != UNLIMITED:
                    self._make_room(folder, value)
                detail = write_all(files, writes)
                book.put(Entry(cgroup.path, cgroup.inode, knob, {"value": value}, {}))
                return Outcome(cgroup.path, knob, "written", detail)
        except OSError as error:
            failure = Outcome(cgroup.path, knob, "failed", str(error.strerror))
            return None if is_gone(error) else failure

    def _shares(self, files: Files, shares: int, earlier: int | None) -> tuple[int, list[Write]]:
        weight = shares if self._v1 else weight_of(shares)
        current = self._priority.read(files)
        # An idle cgroup takes no weight. Once ours is written, only a reset is repaired.
        if current["idle"] or (weight == earlier and current["weight"] != self._priority.default):
            return weight, []
        return weight, self._priority.writes(current, {"idle": 0, "weight": weight})

    def _limit_cpu(
        self, files: Files, quota_us: int, earlier: int | None
    ) -> tuple[int, list[Write]]:
        current = self._quota.read(files)
        now_us = current["quota"]
        if now_us != UNLIMITED:
            # Rounded up, since v1 refuses a parent that is even a fraction under its child.
            now_us = -(-now_us * LONG_PERIOD_US // current["period"])
        if not _replaces(quota_us, now_us, earlier):
            return quota_us, []
        burst_us = current["burst"] if quota_us == UNLIMITED else min(current["burst"], quota_us)
        target = {"quota": quota_us, "period": LONG_PERIOD_US, "burst": burst_us}
        return quota_us, self._quota.writes(current, target)

    def _make_room(self, top: str, quota_us: int) -> None:
        """v1 refuses a quota under a descendant's, so those come down first."""
        for folder, _, _ in list(os.walk(top, topdown=False))[:-1]:
            with closing(Files(folder, os.stat(folder).st_ino, writable=True)) as files:
                if self._quota.read(files)["quota"] != UNLIMITED:
                    write_all(files, self._limit_cpu(files, quota_us, None)[1])

    def _limit_memory(
        self, files: Files, size: int, earlier: int | None
    ) -> tuple[int, list[Write]]:
        name = "memory.limit_in_bytes" if self._v1 else "memory.max"
        size -= 0 if size == UNLIMITED else size % os.sysconf("SC_PAGE_SIZE")
        with suppress(FileNotFoundError):  # Only v1 has it, and only if swap is accounted.
            with_swap = read_number(files, "memory.memsw.limit_in_bytes")
            if _is_tighter(with_swap, size):  # The kernel refuses a limit above it.
                size = with_swap
        replaces = _replaces(size, read_number(files, name), earlier)
        return size, [(name, number_text(name, size))] if replaces else []
