"""The threads that preempt batch work at BPF's request, and the start-up test that they do."""

import mmap
import os
import select
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from giveway.daemon.fast_path_threads import CpuThread, RingSpec, start_cpu_threads
from monitor.fast_path import open_ring
from monitor.probes import Probes

_TEST_TIMEOUT_S = 1
_TEST_PREEMPTION_COUNT = 3
_TOTAL_RING_BYTES = 4 << 20
_MIN_RING_BYTES, _MAX_RING_BYTES = 16 << 10, 256 << 10


def get_ring_bytes(cpu_count: int) -> int:
    """Return a power of two. A hold survives a late drain for about 0.4 ms per KiB."""
    share_bytes = _TOTAL_RING_BYTES >> (cpu_count - 1).bit_length()
    return min(max(share_bytes, _MIN_RING_BYTES), _MAX_RING_BYTES)


class PreemptionTest(NamedTuple):
    preempts: bool
    need_resched_mask: int  # 0 if it was not identified.
    shares_pid_namespace: bool  # Whether BPF's thread ids are ours.


class PreemptionThreads:
    """With `in_kernel`, a preemption runs no Python. See bpf/preemption.c."""

    def __init__(self, probes: Probes, cpus: Sequence[int], in_kernel: bool) -> None:
        self._state = probes.settings().fast_path
        self._in_kernel = in_kernel
        self._consumer_positions: dict[int, memoryview] = {}
        self._stop_fd = os.eventfd(0)
        self._drain_requests = open_ring(probes, "drain_requests", "drain_request")
        ring = RingSpec("preemption_rings", get_ring_bytes(len(cpus)))
        threads = start_cpu_threads(probes, ring, cpus, self._serve)
        self._threads = {thread.cpu: thread for thread in threads}
        self.drain_fd = self._drain_requests.fd

    def _serve(self, thread: CpuThread) -> None:
        # A ring never has POLLPRI, but it wakes its waiters without an event mask.
        poller = thread.create_poller(select.POLLPRI if self._in_kernel else select.POLLIN)
        poller.register(self._stop_fd, select.POLLIN)
        while self._stop_fd not in dict(poller.poll()):
            thread.map_ring("drain_request").discard_all()

    def drain_rings(self) -> None:
        """Call it when `drain_fd` is readable."""
        for request in self._drain_requests.decode(self._drain_requests.take()):
            thread = self._threads.get(request.cpu)
            if not (self._in_kernel and thread and thread.is_alive()):
                continue
            if request.cpu not in self._consumer_positions:
                page = mmap.mmap(thread.ring_fd, mmap.PAGESIZE)
                self._consumer_positions[request.cpu] = memoryview(page).cast("Q")
            self._consumer_positions[request.cpu][0] = request.producer_position

    def are_pinned(self) -> bool:
        return all(thread.is_pinned() for thread in self._threads.values())

    def run_test(self) -> PreemptionTest:
        """Spin on one CPU, whose timer interrupts request preemptions. Needs normal priority."""
        thread, state = self._threads[max(self._threads)], self._state
        if not thread.is_pinned():
            return PreemptionTest(False, 0, False)
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, (thread.cpu,))
        clock = time.pthread_getcpuclockid(thread.ident or 0)
        added_flags: Counter[int] = Counter()
        state.test_cpu, state.test_flags_added = thread.cpu, 0
        state.test_tid = thread.native_id
        run_count, used_ns = 0, time.clock_gettime_ns(clock)
        deadline_s = time.thread_time() + _TEST_TIMEOUT_S
        # The thread's first run may only have been its way into poll().
        while run_count <= _TEST_PREEMPTION_COUNT and time.thread_time() < deadline_s:
            if (now_used_ns := time.clock_gettime_ns(clock)) != used_ns:
                run_count, used_ns = run_count + 1, now_used_ns
                added_flags[state.test_flags_added] += 1
                state.test_flags_added = 0
        state.test_tid = 0
        os.sched_setaffinity(0, allowed)
        # A sample with two bits has the lazy flag as well, which sends no interrupt.
        masks = [flags for flags, count in added_flags.items() if flags.bit_count() == 1 < count]
        return PreemptionTest(
            preempts=run_count > _TEST_PREEMPTION_COUNT,
            need_resched_mask=masks[0] if len(masks) == 1 else 0,
            shares_pid_namespace=any(added_flags),
        )

    def close(self) -> None:
        os.eventfd_write(self._stop_fd, 1)
        for thread in self._threads.values():
            thread.join()
        os.close(self._stop_fd)
