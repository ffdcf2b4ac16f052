"""Scheduling priority for the threads that must not wait behind the work they watch."""

import os
from contextlib import suppress


def set_normal_priority() -> None:
    os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))


def set_realtime_priority(priority: int = 1) -> bool:
    """Make the calling thread SCHED_FIFO, or failing that nice -20. Children inherit neither."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except PermissionError:  # Our cgroup has no real-time budget, or CAP_SYS_NICE is missing.
        with suppress(PermissionError):
            set_normal_priority()
            os.setpriority(os.PRIO_PROCESS, 0, -20)
        return False
    return True
