"""Suppress, burst and declared limits, through the real daemon on real cgroups."""

import json
import os
import signal

import pytest

from enforcer.enforcer import Enforcer
from enforcer.plan import LONG_PERIOD_US, Reason, Setting
from giveway.policy.cpu_limits import in_legal_steps
from giveway.policy.node import RESERVATION
from monitor.cpulists import cpu_mask
from monitor.paths import Cgroup
from rig import CPUS, Rig
from support import eventually, giveway

MIB = 2**20
SLEEP = "import time; time.sleep(999)"
# With no threshold left, the budget is the minimum whatever else the machine does.
PINNED = {"cpuSuppressThresholdPercent": 0, "cpuSuppressMinPercent": 20}
BUDGET_US = 20_000 * os.cpu_count()


@pytest.fixture
def rig(hierarchy):
    with Rig(hierarchy, ("cpu", "cpuacct", "cpuset", "memory")) as rig:
        yield rig


@pytest.fixture
def configure(tmp_path):
    def configure(document):
        (tmp_path / "config.json").write_text(json.dumps(document))
        return "--config", str(tmp_path / "config.json")

    return configure


def reload(daemon):
    count = len(daemon.events("reloaded"))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: len(daemon.events("reloaded")) > count)


def node_slo(**thresholds):
    spec = {"resourceUsedThresholdWithBE": {"enable": True, **PINNED, **thresholds}}
    return {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO", "spec": spec}


def memory_limit(rig, name):
    file = "memory.limit_in_bytes" if rig.v1 else "memory.max"
    return (rig.folder(name, "memory" if rig.v1 else "") / file).read_text().strip()


@pytest.mark.native
def test_a_node_slo_holds_batch_to_its_budget_and_nothing_else(rig, configure):
    rig.python("service", SLEEP)
    rig.spin("batch/busy", count=len(CPUS))
    rig.python("batch/quiet", SLEEP)
    before = rig.settings()
    selection = ["--protect", rig.path("service"), "--batch", rig.path("batch")]
    limited = ["batch/busy", "batch/quiet"] if rig.v1 else ["batch"]

    def total_us():
        quotas = [rig.quota(name)[0] for name in limited]
        return min(quotas) > 0 and sum(quotas)

    with rig.daemon(*selection, *configure(node_slo(cpuSuppressPolicy="cfsQuota"))) as daemon:
        eventually(lambda: total_us() == BUDGET_US and rig.quota(limited[0])[0] > 0.9 * BUDGET_US)
        assert 0 < rig.cores_used("batch", 2) < 1.05 * BUDGET_US / LONG_PERIOD_US
        assert not rig.is_demoted("batch")

        rig.set_quota(limited[0], -1)  # As systemd does on a reload.
        eventually(lambda: total_us() == BUDGET_US)
        text = giveway("status", "--state-dir", daemon.state.path).stdout
        assert f"budget {BUDGET_US // 100}m, limit {BUDGET_US // 100}m" in text
        daemon.set_paused(True)
        assert rig.settings() == before
        daemon.set_paused(False)
        eventually(total_us)
    assert rig.settings() == before


@pytest.mark.native
def test_fast_path_leaves_the_suppress_quota_unchanged(rig, configure):
    rig.start_contention()
    thresholds = {"cpuSuppressPolicy": "cfsQuota", **PINNED, "cpuSuppressMinPercent": 50}
    config = configure({"reflex": True, "resourceUsedThresholdWithBE": thresholds})
    with rig.daemon(
        "--protect", rig.path("service"), "--batch", rig.path("batch"), *config
    ) as daemon:
        expected = (50_000 * os.cpu_count(), LONG_PERIOD_US)
        eventually(lambda: rig.quota("batch") == expected)
        eventually(lambda: "preempted" in {d["reason"] for d in daemon.ask("sync")["decisions"]})
        assert rig.cores_used("batch", 1) < 1.01 * os.cpu_count() / 2
        assert rig.quota("batch") == expected
    assert rig.quota("batch") == (-1, LONG_PERIOD_US)


def test_cpusets_bursts_and_declared_limits_in_one_daemon(rig, configure):
    """In one test, since an emulated guest takes long to start a daemon."""
    job = rig.python("batch", SLEEP)
    rig.python("service", SLEEP)
    rig.set_quota("service", 5000)
    batch = {"class": "batch", "path": rig.path("batch"), "requests": {"cpu": "500m"}}
    document = {
        "workloads": [
            {"class": "protect", "path": rig.path("service"), "limits": {"cpu": "50m"}},
            batch | {"limits": {"cpu": "750m", "memory": "64Mi"}},
        ],
        "reflex": False,
        "node": {"annotations": {RESERVATION: json.dumps({"reservedCPUs": str(CPUS[0])})}},
        "resourceUsedThresholdWithBE": {"cpuSuppressPolicy": "cpuset", **PINNED},
        "cpuBurstStrategy": {"policy": "auto", "sharePoolThresholdPercent": 100},
    }
    with rig.daemon(*configure(document)) as daemon:
        assert (rig.quota("batch"), memory_limit(rig, "batch")) == (
            (75_000, 100_000),
            str(64 * MIB),
        )
        eventually(lambda: len(os.sched_getaffinity(job.pid)) == min(2, len(CPUS) - 1))
        assert CPUS[0] not in os.sched_getaffinity(job.pid)
        if rig.burst_us("service") is not None:
            eventually(lambda: rig.burst_us("service") == 5000)

        document["workloads"][1] = batch | {"limits": {"cpu": "1", "memory": "128Mi"}}
        rig.set_quota("batch", 60_000)  # The owner's lower limit stays, but our own is raised.
        configure(document)
        reload(daemon)
        eventually(lambda: memory_limit(rig, "batch") == str(128 * MIB))
        assert daemon.ask()["troubles"] == []
    assert os.sched_getaffinity(job.pid) == set(CPUS)
    assert (rig.quota("service"), rig.burst_us("service") or 0) == ((5000, 100_000), 0)
    assert (rig.quota("batch")[0], memory_limit(rig, "batch")) == (60_000, str(128 * MIB))
    assert rig.weight("batch") == (512 if rig.v1 else 20)


@pytest.mark.native
def test_a_throttled_service_gets_more_quota_and_a_killed_round_gives_it_back(rig, configure):
    rig.spin("service")
    rig.set_quota("service", 5000)
    rig.spin("batch", count=len(CPUS))  # Batch work is not counted as load.
    workloads = [
        {"class": "protect", "path": rig.path("service"), "limits": {"cpu": "50m"}},
        {"class": "batch", "path": rig.path("batch")},
    ]
    strategy = {"policy": "auto", "cfsQuotaBurstPercent": 140, "sharePoolThresholdPercent": 100}
    with rig.daemon(*configure({"workloads": workloads, "cpuBurstStrategy": strategy})) as daemon:
        eventually(lambda: rig.quota("service")[0] == 7000, 60)
        rig.kill("service")
        os.kill(daemon.ask()["processes"]["round"], signal.SIGKILL)
        eventually(lambda: rig.quota("service")[0] == 5000)
    assert not rig.burst_us("service")


@pytest.mark.native
def test_a_declared_limit_goes_under_a_childs_and_under_a_burst(rig, configure):
    rig.make("batch/child")
    rig.set_quota("batch/child", 90_000)
    rig.set_burst("batch/child", 80_000)
    workloads = [{"class": "batch", "path": rig.path("batch"), "limits": {"cpu": "500m"}}]
    with rig.daemon(*configure({"workloads": workloads}), "--dry-run"):
        assert rig.quota("batch")[0] == -1
    with rig.daemon(*configure({"workloads": workloads})) as daemon:
        eventually(lambda: rig.quota("batch")[0] == 50_000)
        assert daemon.ask()["troubles"] == []
    assert rig.quota("batch/child")[0] == (50_000 if rig.v1 else 90_000)


def test_nested_cpusets_move_and_come_back_in_an_order_that_the_kernel_takes(rig, tmp_path):
    names = ("job", "job/a", "job/a/b")
    rig.make(names[-1])
    folders = [rig.folder(name, "cpuset" if rig.v1 else "") for name in names]
    top = rig.hierarchy.folder("/", "cpuset")
    cgroups = [Cgroup(str(folder).removeprefix(top), folder.stat().st_ino) for folder in folders]

    def sets():
        return {(folder / "cpuset.cpus").read_text().strip() for folder in folders}

    before, old = sets(), ()
    enforcer = Enforcer(rig.hierarchy, str(tmp_path / "journal"))
    for cpu in CPUS[:2]:
        new = tuple(Setting(cgroup, "cpuset", cpu_mask([cpu]), Reason("")) for cgroup in cgroups)
        for plan in in_legal_steps(new, old):
            enforcer.apply(plan, 0)
        assert (sets(), enforcer.troubles()) == ({str(cpu)}, [])
        old = new
    enforcer.restore()
    assert sets() == before
