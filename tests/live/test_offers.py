"""The real daemon's offers. Only what depends on our own cgroups is compared closely."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from daemon_client import read_samples
from giveway.daemon import prediction_file
from monitor.census import node_memory
from rig import Rig
from support import eventually, giveway

MIB = 2**20
# Holds as many MiB of each kind as the last line asked for.
HOLDER = """
import mmap, sys
for line in sys.stdin:
    private = shared = None
    private_mib, shared_mib = map(int, line.split())
    private = b"x" * (private_mib << 20)
    shared = mmap.mmap(-1, (shared_mib << 20) + 1, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    print(flush=True)
"""


@pytest.fixture
def rig(hierarchy):
    with Rig(hierarchy, ("cpu", "cpuacct", "memory")) as rig:
        yield rig


def holder(rig, name):
    child = rig.python(name, HOLDER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def hold(private_mib, shared_mib=0):
        print(private_mib, shared_mib, file=child.stdin, flush=True)
        child.stdout.readline()

    hold(0)
    return hold


def settings(rig, folder, **headroom):
    document = {
        "workloads": [
            {"class": "protect", "path": rig.make("service"), "requests": {"memory": "1Gi"}},
            {"class": "batch", "path": rig.make("batch")},
        ],
        "memoryHeadroom": headroom,
        "colocation": {"enable": True, "prediction": {"coldStartSeconds": 0}},
    }
    (folder / "config.json").write_text(json.dumps(document))
    return "--config", str(folder / "config.json")


def offering(daemon, name):
    rules = (rule for rule in daemon.ask()["rules"] if rule["rule"] == name)
    return next((rule["figures"] for rule in rules if rule["reason"] == "offering"), None)


def about(mib):
    return pytest.approx(mib * MIB, abs=16 * MIB)


@pytest.mark.native
def test_the_figures_follow_real_memory_use(rig, tmp_path):
    service, batch = holder(rig, "service"), holder(rig, "batch")
    with rig.daemon(*settings(rig, tmp_path)) as daemon:
        eventually(lambda: offering(daemon, "offers"), 30)
        before = offering(daemon, "headroom")
        service(100, 100)
        batch(60, 20)

        def moved():
            now = offering(daemon, "headroom")
            fall = before["estimate_bytes"] - now["estimate_bytes"]
            return (fall, now["used_bytes"] - before["used_bytes"]) == (about(220), about(80))

        eventually(moved, 30)
        metrics = read_samples(daemon)
        found = {
            (sample.labels["rule"], sample.labels["figure"]): sample.value
            for sample in metrics
            if sample.name == "giveway_rule_bytes"
        }
        both = found["offers", "batch_offer"] + found["offers", "mid_offer"]
        there = max(found["headroom", "spare"] - found["headroom", "reserved"], 0)
        assert both <= found["headroom", "offer"] <= min(found["headroom", "estimate"], there)
        assert found["offers", "batch_used"] == about(84)
        assert "batch remaining" in giveway("status", "--state-dir", daemon.state.path).stdout


@pytest.mark.native
def test_the_prediction_survives_a_kill_and_a_restart(rig, tmp_path):
    service, arguments = holder(rig, "service"), settings(rig, tmp_path)
    file = Path(tmp_path, "state", "prediction")

    def saved():
        """How many samples the service's model has, and its memory quantile."""
        models = prediction_file.decode(file.read_bytes())
        row = models.names.index(rig.path("service"))
        return round(float(models.memory[row].sum())), models.quantiles[row, 1]

    service(150)
    with rig.daemon(*arguments, state_dir=str(file.parent)) as daemon:
        eventually(file.exists, 30)
        assert saved() == (1, about(162))
        service(0)
        os.kill(daemon.ask()["processes"]["round"], signal.SIGKILL)
        eventually(lambda: saved()[0] == 2, 30)
    with rig.daemon(*arguments, state_dir=str(file.parent)) as daemon:
        eventually(lambda: offering(daemon, "offers"), 30)
        assert not [n for n in daemon.ask()["notices"] if n["code"].startswith("prediction")]
    assert saved() == (3, about(162))


@pytest.mark.guest
def test_memory_that_other_work_takes_is_no_longer_offered_even_with_the_buffer(rig, tmp_path):
    batch, other = holder(rig, "batch"), holder(rig, "other")
    batch(30)
    # As if the machine were nearly full. The daemon takes some of what is left.
    reserved = str(node_memory("/").available_bytes - 300 * MIB)
    buffer = {"enable": True, "staticBasedCapacity": "20Gi"}
    with rig.daemon(*settings(rig, tmp_path, reserved=reserved, buffer=buffer)) as daemon:
        offers = eventually(lambda: offering(daemon, "offers"))
        assert 0 < offers["batch_offer_bytes"] + offers["mid_offer_bytes"] < 400 * MIB
        assert offers["batch_used_bytes"] == about(34)
        other(0, 400)
        eventually(lambda: offering(daemon, "headroom")["offer_bytes"] == 0)
        offers = offering(daemon, "offers")
        assert offers["batch_offer_bytes"] == offers["mid_offer_bytes"] == 0
        assert offering(daemon, "headroom")["estimate_bytes"] > 300 * MIB
