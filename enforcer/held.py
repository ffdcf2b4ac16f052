"""One knob of one cgroup that we hold: observe it, journal, write, read back, give back."""

import errno
import time
from contextlib import suppress
from dataclasses import dataclass

from enforcer.files import Files, Kind, Values, describe, is_gone, write_all
from enforcer.journal import Entry, Journal
from enforcer.plan import Goal, Outcome, Result

_SECOND_NS = 10**9
_MAX_BACK_OFF_NS = 60 * _SECOND_NS
# This many overwrites, each soon after our repair, mean that another agent wants the file.
_CONTESTED_AFTER = 5
_SOON_NS = 3 * _SECOND_NS
_VALUES_REMEMBERED = 8

UNSETTLED = Goal(-2, -2)


@dataclass
class Held:
    entry: Entry
    kind: Kind
    folder: str
    journal: Journal | None  # None in a dry run.
    journalled: Entry | None = None
    files: Files | None = None
    value: Goal | None = UNSETTLED  # What was last put in force; None is the baseline.
    not_before_ns: int = 0
    failures: int = 0
    overwrites: int = 0
    overwritten_ns: int = 0
    needs_repair: bool = False
    trouble: Outcome | None = None

    def put(self, value: Goal, now_ns: int) -> Outcome | None:
        kind, entry = self.kind, self.entry
        earlier_baseline = dict(entry.baseline)
        files, current, overwritten = self._observe()
        if overwritten and self.journalled:
            self.value, self.needs_repair = UNSETTLED, True
            soon = now_ns < max(self.overwritten_ns, self.not_before_ns) + _SOON_NS
            is_update = kind.owner_updates_often and entry.baseline != earlier_baseline
            self.overwrites = self.overwrites + 1 if soon and not is_update else 1
            self.overwritten_ns = now_ns
            if self.overwrites >= _CONTESTED_AFTER:
                self.write_baseline()
                strikes = self.overwrites - 1
                return self.back_off(now_ns, strikes, "contested", "another writer resets it")
            if kind.quiet_ns:
                self.not_before_ns = now_ns + kind.quiet_ns
                return None

        target = kind.target(files, entry.baseline, current, value)
        writes = kind.writes(current, target)
        changed, self.value = value != self.value, value
        if self.journal is None:
            return self.outcome("dry-run", describe(writes)) if writes and changed else None
        if not writes:
            if overwritten:  # Or a crash would restore the earlier baseline.
                self._try_write_ahead()
            self.failures = 0
            if now_ns > self.not_before_ns + _SOON_NS:
                self.trouble = None
            return None

        side_effects = kind.side_effects(current, target)
        passing = _either(entry.ours, target, side_effects)  # Ours include the current ones.
        # Journalling takes long enough for the owner to have written meanwhile.
        if self._write_ahead(self.journal, passing) and kind.read(files) != current:
            self.value = UNSETTLED
            return None
        entry.ours = passing
        detail = write_all(files, writes)
        written_ns = time.monotonic_ns()
        found = kind.read(files)
        entry.ours = _either(target)
        if kind.writes(found, target):
            raise OSError(errno.EIO, f"wrote {detail} but read back {found}")
        result: Result = "repaired" if self.needs_repair else "written"
        self.failures, self.needs_repair = 0, False
        return Outcome(entry.path, entry.knob, result, detail, written_ns)

    def write_baseline(self) -> str:
        """Restore the owner's values, even if the journal cannot be written."""
        if not self.journalled:
            return ""
        kind, entry = self.kind, self.entry
        files, current, _ = self._observe()
        side_effects = kind.side_effects(current, entry.baseline)
        entry.ours = _either(entry.ours, entry.baseline, side_effects)
        if side_effects:  # Otherwise it passes only through values that the journal has.
            self._try_write_ahead()
        try:
            return write_all(files, kind.writes(current, entry.baseline))
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSPC, errno.EACCES, errno.EBUSY):
                raise
        fallback = kind.fallback(files, entry.baseline)
        return write_all(files, kind.writes(kind.read(files), fallback))

    def is_really_gone(self) -> bool:
        """The journal's folder can vanish too, with the same error."""
        try:
            self._observe()
        except OSError as error:
            return is_gone(error)
        return False

    def back_off(self, now_ns: int, strikes: int, result: Result, detail: str) -> Outcome | None:
        """Wait twice as long each time, and report the trouble only when it is new."""
        self.not_before_ns = now_ns + min(_SECOND_NS << min(strikes - 1, 10), _MAX_BACK_OFF_NS)
        known, self.trouble = self.trouble, self.outcome(result, detail)
        return None if known and known.result == result else self.trouble

    def outcome(self, result: Result, detail: str = "") -> Outcome:
        return Outcome(self.entry.path, self.entry.knob, result, detail)

    def _observe(self) -> tuple[Files, Values, bool]:
        """Read the knob, and take any value that is not ours as its new baseline."""
        entry = self.entry
        if self.files is None:
            self.files = Files(self.folder, entry.inode, writable=self.journal is not None)
        current = self.kind.read(self.files)
        if drifted := self.kind.drifted(current, entry.ours):
            entry.ours = _either(entry.ours, drifted)
        foreign = {
            name: value
            for name, value in current.items()
            if value not in entry.ours.get(name, ()) or name not in entry.baseline
        }
        overwritten = bool(foreign and entry.baseline)
        for name, value in foreign.items():
            entry.baseline[name], entry.ours[name] = value, [value]
        return self.files, current, overwritten

    def _try_write_ahead(self) -> None:
        """Update an existing journal entry. A full disk must not hold up the caller."""
        if self.journal and self.journalled:
            with suppress(OSError):
                self._write_ahead(self.journal, _either(self.entry.ours))

    def _write_ahead(self, journal: Journal, values: dict[str, list[int]]) -> bool:
        """Journal these values as ours, unless it has them. Return whether it wrote a line."""
        entry, old = self.entry, self.journalled
        if old and old.baseline == entry.baseline:
            if all(value in old.ours.get(name, ()) for name in values for value in values[name]):
                return False
            values = {n: all_[:_VALUES_REMEMBERED] for n, all_ in _either(values, old.ours).items()}
        new = Entry(entry.path, entry.inode, entry.knob, dict(entry.baseline), values)
        journal.record(new)
        self.journalled = new
        return True


def _either(*states: Values | dict[str, list[int]]) -> dict[str, list[int]]:
    merged: dict[str, list[int]] = {}
    for state in states:
        for name, values in state.items():
            known = merged.setdefault(name, [])
            for value in values if isinstance(values, list) else (values,):
                if value not in known:
                    known.append(value)
    return merged
