"""The demo: Redis alone, then beside stress-ng: unmanaged, under cpu.idle and under giveway."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from giveway.demo import stage
from giveway.demo.daemon import GIVEWAY, ChildDaemon
from giveway.demo.scratch import Scratch
from monitor.cgroups import Hierarchy
from monitor.processes import require_root

ARMS = ("alone", "unmanaged", "cpu.idle", "giveway")
_PASSES = 3
_IN_SCOPE = "GIVEWAY_IN_SCOPE"


def _get_own_cgroup(hierarchy: Hierarchy) -> None:
    """On v2 a login's cgroup cannot have children with controllers, so ask systemd for one."""
    under_systemd = os.path.isdir("/run/systemd/system") and shutil.which("systemd-run")
    if hierarchy.version == 2 and under_systemd and _IN_SCOPE not in os.environ:
        scope = ["systemd-run", "--quiet", "--scope", "--collect", "--property=Delegate=cpu"]
        os.execvpe(scope[0], [*scope, *GIVEWAY, *sys.argv[1:]], os.environ | {_IN_SCOPE: "1"})


def show(seconds_per_arm: float, progress: Callable[[str], None]) -> list[dict[str, Any]]:
    require_root("the demo")
    stage.require_programs()
    hierarchy = Hierarchy.find()
    hierarchy.require_writable()
    _get_own_cgroup(hierarchy)
    with tempfile.TemporaryDirectory(prefix="giveway-") as folder, Scratch(hierarchy) as scratch:
        service, batch = scratch.make("service"), scratch.make("batch")
        runs: dict[str, list[stage.Run]] = {arm: [] for arm in ARMS}
        if not (scratch.folder("batch") / "cpu.idle").exists():
            progress("this kernel has no cpu.idle (Linux 5.15 or newer), so that row is left out")
            del runs["cpu.idle"]
        schedule = [(seed, arm) for seed in range(_PASSES) for arm in runs]
        progress(f"starting giveway and redis-server in {scratch.top}")
        with ChildDaemon("--protect", service, "--batch", batch) as daemon:
            load = stage.start_redis(scratch, folder)
            # The arms take turns, so that a disturbance of the machine does not fall on one.
            for step, (seed, arm) in enumerate(schedule, start=1):
                daemon.set_paused(arm != "giveway")
                if arm == "cpu.idle":
                    scratch.set_idle("batch", True)
                seconds = seconds_per_arm / _PASSES
                run = stage.measure_run(scratch, load, seconds, seed, with_batch=arm != "alone")
                if arm == "cpu.idle":
                    scratch.set_idle("batch", False)
                runs[arm].append(run)
                p99_us = stage.summarise(arm, [run])["p99_us"]
                progress(f"[{step}/{len(schedule)}] {arm}: p99 {p99_us:.0f} us")
    return [stage.summarise(arm, arm_runs) for arm, arm_runs in runs.items()]
