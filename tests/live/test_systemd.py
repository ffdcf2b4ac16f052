"""The shipped unit, and real units as workloads."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from monitor.cgroups import Hierarchy
from monitor.tree import scan
from support import TOP, eventually, giveway_json, need

pytestmark = pytest.mark.guest

NAP = ("perl", "-e", "select(undef, undef, undef, 0.2) while 1")


def systemctl(*arguments):
    return subprocess.check_output(["systemctl", *arguments], text=True).strip()


def start_unit(name, *options):
    subprocess.run(["systemd-run", "-q", "--collect", f"--unit={name}", *options, *NAP], check=True)


def is_demoted(folder):
    return (folder / "cpu.weight").read_text() == "1\n"


@pytest.fixture
def installed():
    if not os.path.isdir("/run/systemd/system"):
        pytest.skip("needs a guest booted with --systemd")
    os.symlink(sys.prefix, "/opt/giveway")
    os.mkdir("/etc/giveway")
    shutil.copy(TOP / "deploy/giveway.service", "/etc/systemd/system")
    # The checkout may lie under /tmp, which the unit cannot see.
    drop_ins = Path("/etc/systemd/system/giveway.service.d")
    drop_ins.mkdir(exist_ok=True)
    (drop_ins / "checkout.conf").write_text(f"[Service]\nBindReadOnlyPaths={TOP}\n")
    systemctl("daemon-reload")
    yield Path("/etc/giveway/config.yaml")
    subprocess.run(["systemctl", "stop", "giveway", "web", "batch.slice"])
    subprocess.run(["journalctl", "--no-pager", "--lines=40"])  # Shown if the test failed.
    os.unlink("/opt/giveway")
    shutil.rmtree("/etc/giveway")


def test_the_unit_protects_under_its_hardening_and_restores_after_any_stop(installed):
    workloads = [{"class": "protect", "unit": "web"}, {"class": "batch", "unit": "batch.slice"}]
    installed.write_text(json.dumps({"workloads": workloads}))
    start_unit("web")
    systemctl("start", "giveway")
    assert [pending["name"] for pending in giveway_json("status")["pending"]] == ["batch.slice"]

    batch = Path("/sys/fs/cgroup/batch.slice")
    start_unit("job", "--slice=batch", "--property=CPUWeight=50")
    systemctl("set-property", "--runtime", "batch.slice", "CPUWeight=70")
    for disturbance in (["daemon-reload"], ["restart", "job"], ["reload", "giveway"]):
        systemctl(*disturbance)
        eventually(lambda: is_demoted(batch))
    status = giveway_json("status")
    assert (status["state"], status["troubles"]) == ("enforcing", [])
    # The reload may have cut a window shorter than a nap.
    eventually(lambda: giveway_json("status")["workloads"][0]["waits"] > 0)

    systemctl("stop", "giveway")
    assert (batch / "cpu.weight").read_text() == "70\n"
    assert systemctl("show", "giveway", "-p", "Result", "--value") == "success"

    systemctl("start", "giveway")
    assert is_demoted(batch)
    for signal in ("STOP", "KILL"):
        systemctl("kill", f"--signal={signal}", "giveway")
    eventually(lambda: (batch / "cpu.weight").read_text() == "70\n")
    eventually(lambda: is_demoted(batch))
    assert systemctl("show", "giveway", "-p", "NRestarts", "--value") == "1"


def test_the_demo_gets_a_cgroup_of_its_own_from_systemd(installed):
    need("redis-server")
    arms = giveway_json("demo", "--seconds", 1)["arms"]
    assert [arm["batch_cores"] > 0.1 for arm in arms] == [False, True, True, True]
    assert not [path for path in scan(Hierarchy.find()) if "giveway-scratch" in path]


def test_a_unit_is_given_the_cpu_controller_and_no_trace_is_left(installed):
    """In a slice of its own making, since the test's own scope has enabled system.slice's."""
    folder = Path("/sys/fs/cgroup/batch.slice")
    workloads = [{"class": "protect", "unit": "web"}, {"class": "batch", "unit": "job"}]
    installed.write_text(json.dumps({"workloads": workloads}))
    start_unit("web", "--slice=batch")
    start_unit("job", "--slice=batch")
    assert not (folder / "job.service/cpu.weight").exists()
    before = sorted(path.name for path in folder.iterdir()), systemctl("cat", "job")

    systemctl("start", "giveway")
    for disturbance in (["is-active", "giveway"], ["daemon-reload"], ["restart", "job"]):
        systemctl(*disturbance)
        eventually(lambda: (folder / "job.service/cpu.weight").exists())
        eventually(lambda: is_demoted(folder / "job.service"))
    systemctl("kill", "--signal=STOP", "giveway")
    systemctl("stop", "giveway")
    eventually(lambda: not (folder / "job.service/cpu.weight").exists())
    assert (sorted(path.name for path in folder.iterdir()), systemctl("cat", "job")) == before


def test_the_unit_can_evict_another_users_job_and_save_what_led_to_it(installed):
    start_unit("job", "--slice=batch", "--uid=nobody")
    document = {
        "workloads": [{"class": "batch", "unit": "job"}],
        "evictors": {"memoryBatch": True},
        "resourceUsedThresholdWithBE": {"memoryEvictThresholdPercent": 2},
    }
    installed.write_text(json.dumps(document))
    systemctl("start", "giveway")
    eventually(lambda: systemctl("show", "job", "-p", "ActiveState", "--value") == "inactive")
    saved = "/run/giveway/flights"
    [flight] = eventually(lambda: list(Path(saved).glob("eviction-*/windows/*.parquet"))[:1], 10)
    assert flight.stat().st_size and '"gone"' in Path("/run/giveway/evictions.jsonl").read_text()
