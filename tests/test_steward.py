"""From settings to what `status` shows, on a simulated Anolis kernel and a mainline one."""

import errno
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from anolis import Anolis, refuse
from enforcer.interlock import Interlock
from giveway.config.model import Config, Selector
from giveway.config.slo import Policies, QosStrategy
from giveway.daemon.snapshot import Snapshot
from giveway.daemon.steward import Steward
from giveway.policy.siblings import Load
from monitor.tree import scan
from support import fake_host

WORKLOADS = (Selector("protect", path="/web"), Selector("batch", path="/job"))


class Mainline(Anolis):
    """No identity files, and no core scheduling built in."""

    def read(self, file):
        refuse(errno.ENOENT)

    def sched_core(self, command, tid):
        refuse(errno.EINVAL)


@pytest.fixture
def fast_path(monkeypatch):
    """Replaces everything that needs BPF maps, and returns the mock of FastPathControl."""
    control = Mock()
    monkeypatch.setattr("giveway.daemon.steward.FastPathControl", lambda probes: control)
    for name in ("Rules", "StarvationReader"):
        monkeypatch.setattr(f"giveway.daemon.steward.{name}", Mock())
    return control


@pytest.fixture
def start(tmp_path, fast_path):
    host = fake_host(tmp_path, ("/web", "/job"))
    tree = scan(host)
    (tmp_path / "sys/fs/cgroup/job/cpu.idle").write_text("1")

    def start(kind, dry_run=False):
        kernel = kind(host, "C")
        for path in ("/web", "/job"):
            kernel.spawn(path)
            kernel.groups[path].inode = tree[path]
        launch = SimpleNamespace(
            hierarchy=host, probes=None, fds={}, dry_run=dry_run, journal=lambda _: None
        )
        interlock = Interlock(kernel, str(tmp_path / "smt.journal"))
        steward = Steward(launch, interlock)

        def step(policy, paused=False, **settings):
            config = Config(WORKLOADS, qos=QosStrategy(Policies(policy)), **settings)
            steward.find(config, tree)
            steward.enforce(config, tree, Load(0, 1, {0: [], 1: []}, [0, 0]), paused)
            page = Mock(workloads=[], delays=Mock(paths=[]), latest=Mock(tolist=list))
            status = Snapshot(0, "", page, steward.plan, (), steward.notices, ()).status()
            return status["standing"], [notice["code"] for notice in status["notices"]]

        return kernel, step

    return start


def test_identity_is_the_default_where_it_exists_and_a_reload_switches(start):
    kernel, step = start(Anolis)
    assert step(Config().qos.policies.cpu_policy) == (["cpu.bvt_warp_ns"], [])
    assert kernel.values() == {"/web": (2, 22), "/job": (-1, 9)}
    assert step("coreSched") == (["cookies", "cpu.weight"], [])
    assert (kernel.values(), len(kernel.cookies())) == ({}, 3)
    assert step("coreSched", paused=True) == ([], [])
    assert kernel.cookies() == {0}


def test_the_weight_stands_in_while_the_interlock_refuses(start):
    kernel, step = start(Anolis)
    kernel.spawn("/other", cookie=7)
    assert step("groupIdentity") == (["cpu.weight"], ["interlock"])


def test_on_a_kernel_with_neither_only_asking_for_cookies_gives_a_notice(start):
    _, step = start(Mainline)
    assert step("groupIdentity") == (["cpu.weight"], [])
    assert step("coreSched") == (["cpu.weight"], ["no-core-scheduling"])


def test_a_missing_cpu_controller_is_no_fault_during_a_pause(start, tmp_path):
    for file in ("cpu.weight", "cpu.idle"):
        (tmp_path / "sys/fs/cgroup/job" / file).unlink()
    _, step = start(Mainline)
    policy = Config().qos.policies.cpu_policy
    assert step(policy)[1] == ["no-cpu-controller"]
    assert step(policy, paused=True)[1] == []


@pytest.mark.parametrize(
    ("dry_run", "options", "expected"),
    [
        (False, {}, (True, True, True, 10)),
        (False, {"migration": False, "batch_floor_percent": 25}, (True, False, True, 25)),
        (False, {"lock_boost": False}, (True, True, False, 10)),
        (False, {"reflex": False}, (False, False, False, 10)),
        (False, {"standing": False}, (True, True, True, 0)),
        (False, {"paused": True}, (False, False, False, 0)),
        (True, {}, (False, False, False, 0)),
    ],
)
def test_fast_path_follows_the_settings(start, fast_path, dry_run, options, expected):
    _, step = start(Mainline, dry_run)
    step("groupIdentity", **options)
    preemption, migration, boost, floor_percent = expected
    fast_path.configure.assert_called_with(
        preemption=preemption, migration=migration, lock_boost=boost, floor_percent=floor_percent
    )
