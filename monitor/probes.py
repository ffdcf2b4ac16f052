"""Loading the probes, and the descriptors that keep them alive."""

import ctypes
import mmap
import os
from dataclasses import dataclass
from typing import Any

from monitor import syscall
from monitor.layout import CONSTANTS, NEVER, RECORDS

STALL_KINDS = ("direct", "memcg", "compaction")  # In the order of their KIND_ constants.
MAPS = (
    *("settings", "cpus", "rules", "row_numbers", "free_rows", "labels", "rows", "stamps"),
    *("pairs", "stalls", "stall_starts", "events", "late_waits", "starvation_events"),
    *("cpu_groups", "exec_times", "cpu_ring_template", "preemption_rings", "migration_rings"),
    *("drain_requests", "blocked_tasks"),
)


@dataclass(frozen=True)
class Probes:
    """Attached probes. They detach when every process that has these descriptors has exited."""

    maps: dict[str, int]
    programs: dict[str, int]
    links: list[int]
    cpu_count: int
    shards: int
    # What this kernel can give of: throttling, forced_idle, and each of STALL_KINDS.
    signals: list[str]

    def descriptors(self) -> list[int]:
        return [*self.links, *self.programs.values(), *self.maps.values()]

    def close(self) -> None:
        for fd in self.descriptors():
            os.close(fd)

    def entries(self, name: str) -> int:
        return syscall.describe(self.maps[name])["max_entries"]

    def array(self, name: str, record: str, count: int) -> Any:
        """The first `count` records of an array map, shared with the kernel."""
        layout = RECORDS[record] * count
        return layout.from_buffer(mmap.mmap(self.maps[name], ctypes.sizeof(layout)))

    def settings(self) -> Any:
        return self.array("settings", "settings", 1)[0]

    def initialise(self) -> None:
        self.settings().stream_from_ns = NEVER
        # Low numbers come off the stack first, so the reader maps only the start of the rows.
        for number in reversed(range(CONSTANTS["ROWS"])):
            syscall.map_push(self.maps["free_rows"], number)

    def map_bytes(self) -> int:
        return sum(syscall.describe(fd).get("memlock", 0) for fd in self.maps.values())

    def program_total(self, key: str) -> int:
        """A sum over the programs: recursion_misses, or with BPF statistics on, run_time_ns."""
        return sum(syscall.program_counters(fd)[key] for fd in self.programs.values())
