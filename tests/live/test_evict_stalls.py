"""The stall evictor, on real reclaim under a limit that batch and protected work share.

The rounds are driven from here, which spares an emulated guest the start of a daemon.
"""

import signal
import subprocess
import time
from pathlib import Path

import pytest

from evicting import audited
from giveway.config.evictors import Evictors
from giveway.config.model import Config, Selector
from giveway.daemon.arms.evict import Evictor
from giveway.daemon.launch import Launch
from giveway.daemon.sampler import Sampler
from giveway.daemon.state import StateDir
from giveway.discovery.plain import pod_of
from giveway.policy import evict
from giveway.policy.ruling import View
from rig import Rig
from support import eventually
from watch import Watch

pytestmark = pytest.mark.guest

HOLD = "held = b'x' * 48 * 2**20; print(flush=True); import time; time.sleep(600)"
READ = """
with open('/dev/zram0', 'rb', buffering=0) as disk:
    while True:
        disk.read(2**18) or disk.seek(0)
"""


@pytest.fixture
def disk():
    Path("/sys/block/zram0/disksize").write_text("128M")
    yield
    Path("/sys/block/zram0/reset").write_text("1")


def test_lasting_stalls_evict_the_batch_work_that_shares_the_limit(
    hierarchy, probes, disk, tmp_path
):
    config = Config(
        evictors=Evictors(memory_stalls=True, stall_window_seconds=3, stall_percent=0.5)
    )
    launch = Launch(hierarchy, StateDir(str(tmp_path)), probes, False, False, {})
    with Rig(hierarchy, ("cpu", "memory")) as rig:
        jobs = [rig.python(name, HOLD, stdout=subprocess.PIPE) for name in ("pool/job", "outside")]
        for job in jobs:
            job.stdout.readline()
        (rig.folder("pool") / "memory.max").write_text("80M")
        classes = {"pool/job": "batch", "outside": "batch", "pool/service": "protect"}
        pods = [
            pod_of(Selector(c, name, rig.make(name)), rig.cgroup(name))
            for name, c in classes.items()
        ]
        watch, sampler, arm, state = Watch(probes, rig), Sampler(hierarchy), Evictor(launch), None
        service = rig.python("pool/service", READ)

        def after_a_round():
            nonlocal state
            time.sleep(1)
            sampler.note(watch.cut(), floor_count=0, cannot_preempt=False)
            sample = sampler.sample(watch.window.end_ns, pods, (), with_memory=True)
            view = View(sampler.node(config.node, sample), pods, sample, arm.evicted())
            rulings, state = evict.decide(view, config, state)
            arm.carry_out(rulings, state, view, config)
            return [each.result for each in arm.evicted()]

        try:
            eventually(lambda: "gone" in after_a_round(), 10)
        finally:
            arm.restore()
            watch.windows.close()
        chosen = audited(launch.state)[0]
        assert (chosen["evictor"], chosen["name"]) == ("MemoryStallEvict", "pool/job")
        assert chosen["figures"]["harmed"] == rig.path("pool")
        # A task leaves its cgroup a moment before its parent can learn how it ended.
        assert (jobs[0].wait(60), jobs[1].poll(), service.poll()) == (-signal.SIGTERM, None, None)
