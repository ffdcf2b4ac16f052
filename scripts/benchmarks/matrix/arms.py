"""giveway and its rivals. A daemon runs only in its own arm, so no rival pays for its probes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from benchmarks.bench import CPUS, Bench, progress
from giveway.demo.daemon import ChildDaemon

ALONE, WEIGHTS, IDLE, SUPPRESS = "alone", "weights", "cpu.idle", "65%-rule"
PLAIN, KUBELET = "giveway", "giveway-kubelet"
BASELINE_ARMS = (ALONE, WEIGHTS, IDLE, SUPPRESS)
DEFAULT_ARMS = (*BASELINE_ARMS, PLAIN, KUBELET)

# Holds the long-lived services between arms.
STANDBY_CGROUP = "standby"

_SERVICE_MILLICORES = 500 * len(CPUS)  # A request that covers the service's peak load.
_POD_PREFIX = "pod0b5c9d2e-7f41-4c3a-9a10-00000000000"


class Layout(NamedTuple):
    """The cgroups from the top of each side down to the one that holds its processes."""

    service_cgroups: tuple[str, ...]
    batch_cgroups: tuple[str, ...]

    @property
    def service(self) -> str:
        return self.service_cgroups[-1]

    @property
    def batch(self) -> str:
        return self.batch_cgroups[-1]


def _get_pod_cgroups(qos_class: str, digit: str) -> tuple[str, ...]:
    top = f"node/kubepods/{qos_class}"
    return top, f"{top}/{_POD_PREFIX}{digit}", f"{top}/{_POD_PREFIX}{digit}/{digit * 64}"


_PLAIN_LAYOUT = Layout(("node/service",), ("node/batch",))
_KUBELET_LAYOUT = Layout(_get_pod_cgroups("burstable", "1"), _get_pod_cgroups("besteffort", "2"))


@dataclass(frozen=True)
class Arm:
    name: str
    layout: Layout
    settings: Mapping[str, Any] | None = None  # None: no daemon runs.

    def derive_arm(self, name: str, settings: Mapping[str, Any]) -> "Arm":
        return replace(self, name=name, settings={**(self.settings or {}), **settings})


_SUPPRESS_SETTINGS = {
    "standing": False,
    "reflex": False,
    "batchFloorPercent": 0,
    # By quota, since Koordinator's cpuset policy leaves batch work at least two CPUs.
    "resourceUsedThresholdWithBE": {
        "cpuSuppressPolicy": "cfsQuota",
        "cpuSuppressThresholdPercent": 65,
    },
}
ARMS = {
    arm.name: arm
    for arm in (
        Arm(ALONE, _PLAIN_LAYOUT),
        Arm(WEIGHTS, _KUBELET_LAYOUT),
        Arm(IDLE, _PLAIN_LAYOUT),
        Arm(SUPPRESS, _KUBELET_LAYOUT, _SUPPRESS_SETTINGS),
        Arm(PLAIN, _PLAIN_LAYOUT, {}),
        Arm(KUBELET, _KUBELET_LAYOUT, {}),
        Arm("no-reflex", _PLAIN_LAYOUT, {"reflex": False}),
        Arm("no-migration", _PLAIN_LAYOUT, {"migration": False}),
        Arm("no-boost", _PLAIN_LAYOUT, {"lockBoost": False}),
    )
}


def _create_cgroups(bench: Bench, arm: Arm) -> None:
    layout = arm.layout
    bench.scratch.make(layout.service)
    bench.scratch.make(layout.batch)
    if layout == _KUBELET_LAYOUT:
        for name in layout.service_cgroups:
            bench.request(name, _SERVICE_MILLICORES)
        for name in layout.batch_cgroups:
            bench.request(name, 0)
    if arm.name == IDLE:
        bench.scratch.set_idle(layout.batch_cgroups[0], True)


def _get_workload_settings(bench: Bench, layout: Layout) -> dict[str, Any]:
    scratch = bench.scratch
    if layout == _KUBELET_LAYOUT:  # With no API server, a pod's class comes from its path.
        return {"kubernetes": {"enable": True, "cgroupRoot": scratch.top}}
    return {
        "workloads": [
            {"class": "protect", "path": scratch.path(layout.service)},
            {"class": "batch", "path": scratch.path(layout.batch)},
        ]
    }


@contextmanager
def _run_daemon(bench: Bench, arm: Arm) -> Iterator[None]:
    config = bench.folder / "config.json"
    settings = _get_workload_settings(bench, arm.layout) | dict(arm.settings or {})
    config.write_text(json.dumps(settings))
    with ChildDaemon("--config", str(config)) as daemon:
        yield
        status = daemon.ask()
        classes = {workload["class"] for workload in status["workloads"]}
        if classes != {"protect", "batch"}:
            raise RuntimeError(f"arm {arm.name}: the daemon found only the classes {classes}")
        if daemon.events("worker-died") or daemon.events("worker-hung"):
            raise RuntimeError(f"arm {arm.name}: a worker was restarted:\n{daemon.log()[-2000:]}")
        if codes := sorted({notice["code"] for notice in status["notices"]} - {"no-api-server"}):
            progress(f"arm {arm.name}: the daemon's notices: {', '.join(codes)}")


@contextmanager
def apply_arm(bench: Bench, arm: Arm) -> Iterator[None]:
    """Create the arm's cgroups, move the services into them, and run its daemon if it has one."""
    scratch = bench.scratch
    scratch.make(STANDBY_CGROUP)
    with ExitStack() as stack:
        stack.callback(scratch.remove, "node")
        _create_cgroups(bench, arm)
        scratch.move_processes(STANDBY_CGROUP, arm.layout.service)
        stack.callback(scratch.move_processes, arm.layout.service, STANDBY_CGROUP)
        if arm.settings is not None:
            stack.enter_context(_run_daemon(bench, arm))
        yield
