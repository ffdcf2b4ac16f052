"""Lets protected work go first when it queues behind the round.

A waking task seldom preempts another cgroup's, whatever its policy or nice value, so it would wait
for the end of the round or the next tick. A yield is too weak: the round is often picked again.
"""

import ctypes
import time

from monitor.fast_path import FastPathControl
from monitor.probes import Probes

_STEP_ASIDE_S = 0.0002
_PATIENCE_NS = 50_000_000  # In each round, so that a busy machine cannot make it late.


class Courtesy:
    def __init__(self, probes: Probes) -> None:
        self._fast_path = FastPathControl(probes)
        self._this_cpu = ctypes.CDLL(None).sched_getcpu
        self._left_ns = _PATIENCE_NS

    def begin_round(self) -> None:
        self._left_ns = _PATIENCE_NS
        self.give_way()

    def give_way(self) -> None:
        if self._left_ns > 0 and self._fast_path.has_protected_waiter(self._this_cpu()):
            before_ns = time.monotonic_ns()
            time.sleep(_STEP_ASIDE_S)
            self._left_ns -= time.monotonic_ns() - before_ns
