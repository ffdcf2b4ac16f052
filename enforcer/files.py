"""The files of one cgroup, which can never be confused with a later one of the same name."""

import errno
import os
from abc import ABC, abstractmethod

from enforcer.plan import Goal
from monitor.tree import LEAF_LINKS

# A knob's state, by field. A field that cannot be read at the moment is left out.
Values = dict[str, int]
Write = tuple[str, str]  # A file's name, and the text for it.


def is_gone(error: OSError) -> bool:
    """The cgroup was removed, or its controller switched off, and our value went with it."""
    return error.errno in (errno.ENOENT, errno.ENODEV)


class Files:
    def __init__(self, folder: str, inode: int, writable: bool) -> None:
        self._folder = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        self._mode = os.O_RDWR if writable else os.O_RDONLY
        self._open: dict[str, int] = {}
        self._missing: set[str] = set()
        if os.fstat(self._folder).st_ino != inode:
            self.close()
            raise OSError(errno.ENODEV, "the cgroup was re-created")

    def _fd(self, name: str) -> int:
        if name not in self._open:
            self._open[name] = os.open(name, self._mode, dir_fd=self._folder)
        return self._open[name]

    def read(self, name: str) -> str:
        return os.pread(self._fd(name), 4096, 0).decode()

    def read_or_zero(self, name: str) -> int:
        """For a file that older kernels lack."""
        if name not in self._missing:
            try:
                return int(self.read(name))
            except FileNotFoundError:
                self._missing.add(name)
        return 0

    def write(self, name: str, text: str) -> None:
        try:
            os.pwrite(self._fd(name), text.encode(), 0)
        except OSError as error:
            raise OSError(error.errno, f"writing {text} to {name}: {error.strerror}") from None

    def has(self, name: str) -> bool:
        """Known once `read_or_zero` has been tried."""
        return name not in self._missing

    def is_leaf(self) -> bool:
        return os.fstat(self._folder).st_nlink == LEAF_LINKS

    def close(self) -> None:
        for fd in (self._folder, *self._open.values()):
            os.close(fd)


def describe(writes: list[Write]) -> str:
    return ", ".join(f"{name}={text}" for name, text in writes)


def write_all(files: Files, writes: list[Write]) -> str:
    for name, text in writes:
        files.write(name, text)
    return describe(writes)


class Kind(ABC):
    """One kind of knob: a few files that must change together, in a legal order."""

    controller = "cpu"
    # How long to keep our hands off after somebody else's write, which may have a second half.
    quiet_ns = 0
    # Whether a series of different foreign values is the owner's doing, rather than a rival's.
    owner_updates_often = False

    def read(self, files: Files) -> Values:
        try:
            return self._parse(files)
        except ValueError as error:  # A vendor's kernel may have a format of its own.
            raise OSError(errno.EBADMSG, f"cannot understand its files: {error}") from None

    @abstractmethod
    def _parse(self, files: Files) -> Values: ...

    def target(self, files: Files, baseline: Values, current: Values, goal: Goal) -> Values:
        """The state that a goal asks for, given what the cgroup's owner wants."""
        return baseline

    @abstractmethod
    def writes(self, current: Values, target: Values) -> list[Write]: ...

    def side_effects(self, current: Values, target: Values) -> Values:
        """Values that the kernel itself puts in place on the way from `current` to `target`."""
        return {}

    def drifted(self, current: Values, ours: dict[str, list[int]]) -> Values:
        """Values that the kernel has made out of ours, and that must not pass for the owner's."""
        return {}

    def fallback(self, files: Files, baseline: Values) -> Values:
        """What to restore if the kernel no longer accepts the baseline."""
        return baseline
