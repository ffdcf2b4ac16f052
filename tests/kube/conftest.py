import os
import subprocess
import time
from contextlib import contextmanager

import pytest
from asking import await_rights

from daemon_client import wait_for_decision
from lab.control_plane import RELEASE, ControlPlane
from lab.pretend_node import PretendNode
from live.conftest import hierarchy  # noqa: F401
from rig import CPUS, Rig
from support import eventually

_WAKING_SERVICE = "import time\nwhile True: time.sleep(0.002); sum(range(10_000))"


@pytest.fixture(autouse=True)
def no_other_cluster(monkeypatch):
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "NODE_NAME"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    try:
        plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    except subprocess.CalledProcessError:
        pytest.skip("scripts/setup-kube cannot install the Kubernetes programs")
    with plane:
        yield plane


@pytest.fixture
def plane(shared_plane):
    shared_plane.start_api_server()  # A test that failed may have left it down.
    return shared_plane


class Site(PretendNode):
    """A node on which the real daemon runs as the chart would run it."""

    def __init__(self, plane, scratch, state_dir):
        super().__init__(plane, scratch)
        self.plane, self.rig, self.state_dir = plane, scratch, state_dir

    def install(self, kubernetes=None, values=None, **config):
        config["kubernetes"] = {"cgroupRoot": self.rig.top, **(kubernetes or {})}
        self.config = self.plane.install(config=config, **(values or {}))
        await_rights(self.plane, RELEASE)
        self.kubeconfig = self.plane.kubeconfig("daemon", self.plane.token())

    @contextmanager
    def daemon(self, *more):
        files = ("--config", str(self.config), "--kubeconfig", str(self.kubeconfig))
        with self.rig.daemon(
            "--kubernetes", *files, *more, state_dir=str(self.state_dir)
        ) as daemon:
            try:
                yield daemon
                assert not daemon.events("worker-died")
            finally:
                print(daemon.log())

    def class_of(self, daemon, pod):
        classes = {w["path"]: w["class"] for w in daemon.ask()["workloads"]}
        return classes.get(self.rig.path(pod.cgroup), "other")

    def has_quota(self, pod):
        return any(self.rig.quota(name)[0] >= 0 for name in (pod.cgroup, pod.container))

    def is_limited(self, pod):
        return self.has_quota(pod) or self.rig.is_demoted(pod.cgroup)

    @contextmanager
    def contend(self, daemon, service, batch, *others):
        """Run busy loops in `batch` and `others`, and yield once `service` gets a preemption."""
        spin = ["sh", "-c", "while :; do :; done"]
        # At the minimum weight the service does not preempt by itself, so the fast path must.
        self.rig.set_weight(os.path.dirname(service.cgroup), self.rig.min_weight)
        start_ns = time.monotonic_ns()
        loads = [self.rig.python(service.container, _WAKING_SERVICE)]
        loads += [self.rig.spawn(pod.container, spin) for pod in (batch, *others) for _ in CPUS]
        try:
            # The first window may still hold preemptions from before these loads.
            since_ns = start_ns + 10**9
            wait_for_decision(daemon, "preempted", self.rig.path(service.cgroup), since_ns)
            eventually(lambda: self.rig.is_demoted(batch.cgroup) or not self.rig.has_idle)
            assert not self.has_quota(batch)
            yield
        finally:
            for load in loads:
                load.kill()


@pytest.fixture
def rig(hierarchy):  # noqa: F811
    with Rig(hierarchy, ("cpu", "cpuacct", "memory")) as rig:
        yield rig


@pytest.fixture
def site(rig, plane, monkeypatch, tmp_path):
    site = Site(plane, rig, tmp_path / "state")
    monkeypatch.setenv("NODE_NAME", site.name)
    yield site
    plane.start_api_server()
    plane.send("DELETE", site.url)
    for namespace in plane.send("GET", "/api/v1/namespaces")["items"]:
        pods = f"/api/v1/namespaces/{namespace['metadata']['name']}/pods"
        plane.send("DELETE", f"{pods}?gracePeriodSeconds=0")
