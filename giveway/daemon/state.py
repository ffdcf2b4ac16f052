"""The state folder: lock, journals, last good settings, pause marker and control socket."""

import fcntl
import os
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from enforcer.affinity import AffinityRecovery
from enforcer.enforcer import Enforcer
from enforcer.plan import Outcome
from monitor.cgroups import Hierarchy
from monitor.errors import BadInputError, GivewayError

WORKERS = ("reflex", "round")
SMT = "smt"  # The round's second journal: cookies, group identity and their sysctls.
UNITS = "units"  # Its third: the systemd services that it started.
RULES = "rules"  # Its fourth: memory QoS and CPU burst.
NETWORK = "network"  # Its fifth: the qdiscs that it made.
AFFINITY = "affinity"  # The fast path's migrations in progress.
# In the order of restoring: CPU limits first, and last what waits for systemd and limits nobody.
_JOURNALS_BY_WORKER = {
    "reflex": (AFFINITY, "reflex"),  # Release 0.1 kept its quota reductions in the second.
    "round": ("round", SMT, RULES, NETWORK, UNITS),
}
JOURNALS = tuple(name for names in _JOURNALS_BY_WORKER.values() for name in names)
_LOCK_WAIT_S = 2  # Workers whose guardian has just been killed need a moment to finish.


@dataclass(frozen=True)
class StateDir:
    path: str

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def journal(self, worker: str) -> str:
        return self.file(f"{worker}.journal")

    def exists(self) -> bool:
        """Also refuses a folder in which another user could plant a journal."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return False
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != 0 or status.st_mode & 0o022:
            raise BadInputError(
                f"{self.path} is not a folder that only root can write.",
                "pass a --state-dir that does not exist yet, or one that is root's with mode 700.",
            )
        return True

    def lock(self) -> int:
        """Held until every process that has the returned descriptor has exited."""
        os.makedirs(self.path, 0o700, exist_ok=True)
        self.exists()
        fd = os.open(self.file("lock"), os.O_RDWR | os.O_CREAT, 0o600)
        deadline_s = time.monotonic() + _LOCK_WAIT_S
        while time.monotonic() < deadline_s:
            with suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return fd
            time.sleep(0.02)
        os.close(fd)
        raise GivewayError(
            f"a daemon is running with the state folder {self.path}.",
            "stop it, or lift its limits with `giveway pause`; a second daemon needs its own "
            "--state-dir and --listen.",
        )

    @property
    def paused(self) -> bool:
        return os.path.exists(self.file("paused"))

    def set_paused(self, paused: bool) -> None:
        if paused:
            os.close(os.open(self.file("paused"), os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            self.remove("paused")

    def save(self, name: str, data: bytes) -> None:
        fd = os.open(self.file(f"{name}.new"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with open(fd, "wb") as file:
            file.write(data)
        os.rename(self.file(f"{name}.new"), self.file(name))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.file(name))

    def restore(
        self, hierarchy: Hierarchy, workers: tuple[str, ...] = WORKERS, keep: tuple[str, ...] = ()
    ) -> list[Outcome]:
        """Undo what these workers, which must be dead, have left.

        The journals in `keep` are only checked, and left for a new round to adopt.
        """
        outcomes: list[Outcome] = []
        refusals: list[Exception] = []
        for name in (name for worker in workers for name in _JOURNALS_BY_WORKER[worker]):
            try:
                if os.path.exists(self.journal(name)):
                    keeper = _keeper(name, hierarchy, self.journal(name))
                    outcomes += () if name in keep else keeper.restore()
            except (OSError, GivewayError) as error:  # One journal must not strand the others.
                refusals.append(error)
        if refusals:
            raise refusals[0]
        return outcomes


class _Keeper(Protocol):
    def restore(self) -> list[Outcome]: ...


def _keeper(name: str, hierarchy: Hierarchy, journal: str) -> _Keeper:
    """Imported here, since most processes never need them."""
    if name == AFFINITY:
        return AffinityRecovery(hierarchy, journal)
    if name == SMT:
        from enforcer.interlock import Interlock
        from enforcer.kernel import Kernel

        return Interlock(Kernel(hierarchy), journal)
    if name == UNITS:
        from enforcer.controllers import Controllers

        return Controllers(hierarchy, journal)
    if name == NETWORK:
        from enforcer.qdiscs import Qdiscs

        return Qdiscs(hierarchy, journal)
    return Enforcer(hierarchy, journal)
