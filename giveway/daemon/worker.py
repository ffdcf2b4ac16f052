"""What both workers do between their jobs: wait, update the heartbeat, and notice a stop."""

import ctypes
import os
import select
import signal
import time

from giveway.daemon.guardian import SIGNALS
from giveway.daemon.launch import Launch
from giveway.daemon.pulse import Pulse

_PR_SET_PDEATHSIG = 1
_LONGEST_WAIT_NS = 2 * 10**9


def set_process_name(name: str) -> None:
    with open("/proc/self/comm", "w", encoding="ascii") as file:
        file.write(name)


def die_with_parent(number: signal.Signals) -> None:
    """Have the kernel send us this signal when our parent is gone."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


class Worker:
    def __init__(self, launch: Launch, role: str) -> None:
        self.stopping = False
        self.reload_due = False
        self.pulse = Pulse(launch.fds["pulse"])
        self._role = role
        self._lifeline = launch.fds["lifeline"]
        self._signals, signal_end = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(signal_end)
        for number in (*SIGNALS, signal.SIGALRM):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        die_with_parent(signal.SIGCONT)  # A stopped worker must wake up to restore.

    def wait(self, fds: list[int], deadline_ns: int | None) -> list[int]:
        """Return the readable descriptors after the first of those, a signal or the deadline."""
        self.pulse.beat(self._role)
        wait_ns = _LONGEST_WAIT_NS
        if deadline_ns is not None:
            wait_ns = min(max(deadline_ns - time.monotonic_ns(), 0), wait_ns)
        watched = [*fds, self._signals]
        if not self.stopping:  # A closed pipe stays readable, which would make this a busy loop.
            watched.append(self._lifeline)
        readable = select.select(watched, (), (), wait_ns / 1e9)[0]
        if self._signals in readable:
            numbers = set(os.read(self._signals, 64))
            self.reload_due |= signal.SIGHUP in numbers
            self.stopping |= bool(numbers & {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT})
        self.stopping |= self._lifeline in readable
        return readable
