"""Pinned real-time threads, one per CPU, each asleep in poll() on that CPU's ring."""

import os
import select
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from giveway.daemon.urgency import set_realtime_priority
from monitor.fast_path import create_cpu_ring
from monitor.probes import Probes
from monitor.ring import Ring

_STACK_BYTES = 64 << 10


class RingSpec(NamedTuple):
    map_name: str
    size_bytes: int


class CpuThread(threading.Thread):
    """Installs a ring for `cpu` as `ring` specifies, and then calls `serve(self)`."""

    def __init__(
        self, probes: Probes, ring: RingSpec, cpu: int, serve: Callable[["CpuThread"], None]
    ) -> None:
        super().__init__(daemon=True)
        self.cpu = cpu
        self.ring_fd = -1
        self.started = threading.Event()
        self._probes, self._ring, self._serve = probes, ring, serve

    def run(self) -> None:
        try:
            os.sched_setaffinity(0, (self.cpu,))
            set_realtime_priority()
            # Here, so that all threads wait for the same RCU grace period.
            self.ring_fd = create_cpu_ring(self._probes, self.cpu, *self._ring)
        except OSError:  # The CPU went offline, or left our cpuset. `is_pinned` reports it.
            return
        finally:
            self.started.set()
        try:
            self._serve(self)
        finally:
            os.close(self.ring_fd)

    def map_ring(self, record: str) -> Ring:
        return Ring(self.ring_fd, self._ring.size_bytes, record)

    def create_poller(self, events: int) -> "select.poll":
        poller = select.poll()
        poller.register(self.ring_fd, events)
        return poller

    def is_pinned(self) -> bool:
        """CPU hotplug unpins a thread, and before Linux 6.2 so does any change of its cpuset."""
        try:
            return self.is_alive() and os.sched_getaffinity(self.native_id or 0) == {self.cpu}
        except ProcessLookupError:
            return False


def start_cpu_threads(
    probes: Probes, ring: RingSpec, cpus: Iterable[int], serve: Callable[[CpuThread], None]
) -> list[CpuThread]:
    threading.stack_size(_STACK_BYTES)
    threads = [CpuThread(probes, ring, cpu, serve) for cpu in cpus]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.started.wait()
    return threads
