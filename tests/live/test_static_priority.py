"""Under default settings, owners and runtimes see nothing of the daemon but a weight."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from rig import CPUS, Rig
from support import EMULATED, eventually, giveway, need

RUNC_START_COUNT = 30
NO_QUOTA = (-1, 100_000)


def start_daemon(rig, *arguments):
    return rig.daemon("--protect", rig.make("service"), "--batch", rig.make("batch"), *arguments)


def count_actions(daemon):
    """Return the number of recent windows in which the fast path acted."""
    reasons = [decision["reason"] for decision in daemon.ask("sync")["decisions"]]
    return reasons.count("preempted") + reasons.count("migrated")


def test_no_quota_is_written_and_the_owners_quota_writes_succeed(rig):
    names = ("batch", "batch/pod", "batch/pod/running")
    with start_daemon(rig) as daemon:
        rig.start_contention(names[-1])
        eventually(lambda: count_actions(daemon))
        for _ in range(20 if EMULATED else 200):
            assert {rig.quota(name) for name in names} == {NO_QUOTA}
            time.sleep(0.005)

        for index in range(3 if EMULATED else 30):
            rig.set_quota("batch", 150_000 + index)
            rig.make(f"batch/pod/{index}")
            rig.set_quota(f"batch/pod/{index}", 140_000)
            quota_file = "cpu.cfs_quota_us" if rig.v1 else "cpu.max"
            (rig.folder(names[-1]) / quota_file).write_text(str(120_000 + index))  # No period.
            time.sleep(0.01)
        assert daemon.ask("sync")["troubles"] == []
    assert rig.quota("batch") == (150_000 + index, 100_000)
    assert rig.quota(names[-1]) == (120_000 + index, 100_000)


@pytest.mark.native
def test_runtime_counts_every_cpu_under_contention(rig):
    """Go, Rust and the JVM take the lower of their affinity and their cgroup's quota."""
    quota_file = rig.folder("batch") / ("cpu.cfs_quota_us" if rig.v1 else "cpu.max")
    code = f"import os; print(len(os.sched_getaffinity(0)), open({str(quota_file)!r}).read())"
    with start_daemon(rig) as daemon:
        rig.start_contention()
        eventually(lambda: count_actions(daemon))
        runtimes = [rig.python("batch", code, stdout=subprocess.PIPE) for _ in range(20)]
        seen = {tuple(runtime.communicate(timeout=60)[0].split()[:2]) for runtime in runtimes}
    assert seen == {(b"%d" % len(CPUS), b"-1" if rig.v1 else b"max")}


@pytest.mark.native
def test_batch_cgroup_that_gains_an_empty_child_stays_managed(rig, tmp_path):
    config = tmp_path / "giveway.yaml"
    config.write_text("batchFloorPercent: 0")  # Or other load on the machine suspends the weight.
    with start_daemon(rig, "--config", str(config)) as daemon:
        rig.start_contention()
        rig.make("batch/empty")
        daemon.ask("sync")
        earlier = daemon.ask("sync")["decisions"]

        def has_acted_since():
            decisions = [d for d in daemon.ask("sync")["decisions"] if d not in earlier]
            return any(decision["reason"] in ("preempted", "migrated") for decision in decisions)

        eventually(has_acted_since)
        assert rig.is_demoted("batch")


@pytest.mark.native
def test_owners_weight_and_cpu_idle_become_the_baseline(rig):
    for name in ("weighted", "idle"):
        rig.make(f"jobs/{name}")
        rig.set_weight(f"jobs/{name}", 321)
    batch = ("--batch", rig.path("jobs/weighted"), "--batch", rig.path("jobs/idle"))
    rig.make("jobs/service")
    with rig.daemon("--protect", rig.path("jobs/service"), *batch) as daemon:
        rig.demote("jobs/idle")
        for weight in (*range(500, 510), rig.default_weight):
            rig.write_weight("jobs/weighted", weight)
            assert daemon.ask("sync")["troubles"] == []
            assert rig.weight("jobs/weighted") == rig.min_weight
    assert rig.weight("jobs/weighted") == rig.default_weight
    assert rig.is_idle("jobs/idle") == rig.has_idle


@pytest.mark.native
def test_only_the_exec_cgroup_gets_cpu_idle(rig):
    rig.make("service")
    with rig.daemon("--batch", rig.make("batch"), "--exec-parent", rig.top) as daemon:
        giveway("exec", "--class", "batch", "--state-dir", daemon.state.path, "true")
        assert rig.is_demoted("giveway-batch") and rig.is_idle("giveway-batch") == rig.has_idle
        assert rig.is_demoted("batch") and not rig.is_idle("batch")


class RuntimeRig(Rig):
    """Has scratch cgroups in every hierarchy, so that all which runc makes are removed."""

    def __init__(self, hierarchy):
        super().__init__(hierarchy, set(hierarchy.mounts) - {"systemd"} | {"cpu"})
        if own := hierarchy.memberships("self").get("name=systemd"):
            self._tops["systemd"] = Path(hierarchy.mounts["systemd"] + own, Path(self.top).name)


class Runc:
    """Runs busybox containers with shares of 512 in the scratch cgroups `jobs/NAME`."""

    def __init__(self, rig, directory):
        self._rig, self._bundle = rig, directory
        self._command = [need("runc"), "--root", str(directory / "state")]
        (directory / "rootfs").mkdir()
        shutil.copy(need("busybox"), directory / "rootfs")

    def run(self, *arguments):
        # A file, since a detached container would keep a pipe open.
        log = self._bundle / "log"
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            done = subprocess.run([*self._command, *arguments], timeout=60, **streams)
        assert done.returncode == 0, log.read_text()

    def start(self, name, *command, options=()):
        # On v1 a relative path is beneath the caller's own cgroup in every hierarchy.
        top = Path(self._rig.top).name if self._rig.v1 else self._rig.top
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {"cwd": "/", "args": ["/busybox", *command]},
            "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}],
            "linux": {
                "cgroupsPath": f"{top}/jobs/{name}",
                "resources": {"cpu": {"shares": 512}},
                "namespaces": [{"type": "mount"}, {"type": "pid"}],
            },
        }
        (self._bundle / "config.json").write_text(json.dumps(spec))
        self.run("run", "--bundle", str(self._bundle), *options, name)


@pytest.mark.native
def test_runc_starts_and_updates_containers_under_a_batch_glob(hierarchy, tmp_path):
    with RuntimeRig(hierarchy) as rig:
        runc = Runc(rig, tmp_path)
        # The service is the containers' sibling, so each of them carries its own priority.
        workloads = [
            {"class": "protect", "path": rig.make("jobs/service")},
            {"class": "batch", "glob": rig.path("jobs/container-*")},
        ]
        (tmp_path / "giveway.json").write_text(json.dumps({"workloads": workloads}))
        with rig.daemon("--config", str(tmp_path / "giveway.json")) as daemon:
            for index in range(RUNC_START_COUNT):
                name = f"container-{index}"
                if index % 2:  # The daemon writes its weight before runc does.
                    rig.make(f"jobs/{name}")
                    daemon.ask("sync")
                    assert rig.is_demoted(f"jobs/{name}")
                runc.start(name, "true")

            runc.start("container-long", "sleep", "600", options=["--detach"])
            for shares in (300, 400, 500, 600, 700, 2048):
                runc.run("update", "--cpu-share", str(shares), "container-long")
                assert daemon.ask("sync")["troubles"] == []
                assert rig.weight("jobs/container-long") == rig.min_weight
        assert rig.weight("jobs/container-long") == (2048 if rig.v1 else 79)
        runc.run("delete", "--force", "container-long")
