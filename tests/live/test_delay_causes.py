"""A service that misses its target for a cause beyond giveway's reach gets a diagnostic."""

import os

import pytest

from rig import CPUS
from support import eventually

pytestmark = pytest.mark.native

SERVICE = "import time\nwhile True:\n    time.sleep(0.002)\n    sum(range(20_000))"
# It sleeps half of the time, so that the machine stays usable.
REALTIME_JOB = """
import time
while True:
    end_s = time.monotonic() + 0.01
    while time.monotonic() < end_s:
        pass
    time.sleep(0.01)
"""


def start_realtime_batch(rig):
    job = rig.python("batch", REALTIME_JOB)
    os.sched_setaffinity(job.pid, CPUS[-1:])
    try:
        for name in ("", "batch"):  # With RT_GROUP_SCHED, a new cgroup has no real-time budget.
            if (runtime_file := rig.folder(name) / "cpu.rt_runtime_us").exists():
                runtime_file.write_text("600000")
        os.sched_setscheduler(job.pid, os.SCHED_FIFO, os.sched_param(1))
    except OSError as error:
        pytest.skip(f"cannot run a SCHED_FIFO task in a scratch cgroup: {error}")
    return rig.path("batch")


def limit_service(rig):
    rig.set_quota("service", 2000)
    return rig.path("service")


def start_unmanaged_work(rig):
    rig.set_weight("service", rig.min_weight)
    rig.spin("unmanaged", CPUS[-1], count=2)
    return rig.path("unmanaged")


@pytest.mark.parametrize(
    ("start_cause", "code"),
    [
        (start_realtime_batch, "batch-is-real-time"),
        (limit_service, "throttled-by-own-quota"),
        (start_unmanaged_work, "delayed-by-unmanaged-work"),
    ],
)
def test_cause_is_diagnosed_once_and_no_quota_is_written(rig, start_cause, code):
    service = rig.python("service", SERVICE)
    os.sched_setaffinity(service.pid, CPUS[-1:])
    workloads = ("--protect", rig.path("service"), "--batch", rig.make("batch"))
    with rig.daemon(*workloads) as daemon:
        cause_path = start_cause(rig)
        eventually(lambda: daemon.events(code), 30)
        status = daemon.ask()
        [notice] = [notice for notice in status["notices"] if notice["code"] == code]
        assert notice["path"] == rig.path("service")
        assert cause_path in notice["cause"]
        assert len(daemon.events(code)) == 1
        assert "quota" not in {limit["knob"] for limit in status["limits"]}
        assert rig.cores("batch") == float("inf")
