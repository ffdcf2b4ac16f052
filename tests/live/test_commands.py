import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from giveway.demo.daemon import GIVEWAY
from monitor.tree import scan
from rig import CPUS
from support import MS, TOP, giveway, giveway_json, need


def in_own_mounts(script):
    return ("unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh")


def python_with(tmp_path, bcc_source):
    """A Python whose `bcc` is this, or is missing."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "py"], check=True)
    if bcc_source is not None:
        (next(tmp_path.glob("py/lib/*/site-packages")) / "bcc.py").write_text(bcc_source)
    return {"env": os.environ | {"GIVEWAY_BCC_PYTHON": str(tmp_path / "py/bin/python")}}


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


# Still able to read the checkout, wherever it lies.
NOBODY = ("setpriv", "--reuid=65534", *(f"--{s}-caps=+dac_read_search" for s in ("inh", "ambient")))
OBSTACLES = {
    "not root": ("needs root", "sudo"),
    "no btf": ("btf/vmlinux is missing", "CONFIG_DEBUG_INFO_BTF"),
    "no bcc": ("bcc is not installed", "apt install python3-bpfcc"),
    "wrong bcc": ("not a working BPF Compiler Collection", "pip uninstall bcc"),
    "busy port": ("Address already in use", "--listen"),
    "read-only": ("mounted read-only", "remount,rw"),
}


@pytest.mark.native
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_an_obstacle_gives_one_message_with_the_fix_and_changes_nothing(
    rig, tmp_path, busy_port, obstacle
):
    options = {
        "not root": lambda: {"prefix": NOBODY},
        "no btf": lambda: {"prefix": in_own_mounts("mount -t tmpfs none /sys/kernel/btf")},
        "no bcc": lambda: python_with(tmp_path, None),
        "wrong bcc": lambda: python_with(tmp_path, "def lattice(): pass"),
        "busy port": dict,
        "read-only": lambda: {
            "prefix": in_own_mounts(f"mount -o remount,ro,bind {rig.hierarchy.mount}")
        },
    }[obstacle]()
    selection = ["--protect", rig.make("service"), "--batch", rig.make("batch")]
    listen = f"127.0.0.1:{busy_port if obstacle == 'busy port' else 0}"
    before = rig.settings()
    done = giveway(
        "run",
        *selection,
        "--listen",
        listen,
        "--state-dir",
        tmp_path / "state",
        status=1,
        **options,
    )
    error, fix = done.stderr.splitlines()
    assert OBSTACLES[obstacle][0] in error
    assert OBSTACLES[obstacle][1] in fix
    assert (rig.settings(), (tmp_path / "state").exists()) == (before, False)
    if obstacle != "busy port":
        checks = giveway_json("doctor", status=1, **options)["checks"]
        assert any(OBSTACLES[obstacle][0] in check["detail"] for check in checks if not check["ok"])


def test_a_state_folder_that_others_can_write_is_refused(hierarchy, tmp_path):
    tmp_path.chmod(0o777)
    for command in ("run", "restore"):
        assert "only root" in giveway(command, "--state-dir", tmp_path, status=2).stderr


def test_restore_with_nothing_to_do_creates_nothing(hierarchy, tmp_path):
    assert giveway_json("restore", "--state-dir", tmp_path / "none") == {"outcomes": []}
    assert list(tmp_path.iterdir()) == []


def test_doctor_passes_here_and_agrees_with_the_cgroup_files(rig):
    checks = {check["name"]: check for check in giveway_json("doctor")["checks"]}
    assert checks["probes"]["ok"]
    assert checks["cpu-idle"]["ok"] == rig.has_idle
    assert all(check["ok"] or check["fix"] for check in checks.values())


def test_trace_names_the_culprit_for_a_whole_subtree(rig):
    rig.set_weight("", 10_000)  # So that other work on the machine moves the figures little.
    for name in ("a/one", "a/two", "b/job"):
        rig.spin(name, CPUS[0])
    named = ["--cgroup", rig.folder("a"), "--cgroup", rig.make("quiet"), "--batch", rig.path("b")]
    done = giveway("trace", *named, "--duration", 2, "--events-from-us", 1000, "--json")
    *events, summary = map(json.loads, done.stdout.splitlines())
    assert done.stderr == "ready\n"
    assert summary["dropped_events"] == 0
    busy, quiet = (cgroup["runqueue"] for cgroup in summary["cgroups"])
    assert busy["sum_ns"] == pytest.approx(1.5 * summary["duration_ns"], rel=0.15)
    assert busy["behind_ns"][rig.path("b")] == pytest.approx(summary["duration_ns"], rel=0.15)
    # Whatever else wakes on that CPU adds short waits, so the median can be anywhere.
    assert max(MS, busy["p50_ns"]) <= busy["p99_ns"] <= busy["max_ns"]
    assert busy["p50_ns"] > 0
    assert busy["batch_count"] > busy["late_count"] / 2
    assert (quiet["count"], quiet["p99_ns"], quiet["behind_ns"]) == (0, None, {})
    assert {event["path"] for event in events} == {rig.path("a/one"), rig.path("a/two")}
    assert min(event["length_ns"] for event in events) >= MS


@pytest.mark.native
def test_trace_shows_every_cgroup_that_ran_as_text_and_ends_on_ctrl_c(rig):
    rig.spin("red\x1b[31m", CPUS[0], count=2)
    rig.python("calm", "import time\nwhile True: time.sleep(0.05)")
    rig.make("quiet")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*GIVEWAY, "trace", "--duration", "600"], **pipes) as trace:
        assert trace.stderr.readline() == "ready\n"
        subprocess.run(["sh", "-c", f"sleep 1; kill -INT {trace.pid}"], check=True)
        shown = trace.stdout.read()
    assert trace.returncode == 0
    # The worst comes first. Where the machine's other cgroups come is not up to us.
    ours = [line.split()[0] for line in shown.splitlines() if line.startswith(rig.top)]
    assert ours[:2] == [rig.path("red\\x1b[31m"), rig.path("calm")]
    assert "####" in shown
    assert "\x1b" not in shown
    assert rig.path("quiet") not in shown


@pytest.mark.native
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_outside_the_checkout_runs_the_demo(hierarchy, tmp_path, source):
    need("redis-server")
    need("stress-ng")
    if source == "wheel":
        wheel = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, TOP]
        subprocess.run(wheel, check=True)
        [package] = tmp_path.glob("*.whl")
    else:
        package = f"git+file://{TOP}"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "-q", package], check=True)
    assert not list(tmp_path.glob("env/lib/*/site-packages/bcc*"))
    demo = [tmp_path / "env/bin/giveway", "demo", "--seconds", "3", "--json"]
    with subprocess.Popen(demo, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        arms = json.load(process.stdout)["arms"]
    assert process.returncode == 0
    has_cpu_idle = any(Path(hierarchy.folder("/")).glob("**/cpu.idle"))
    rivals = ["unmanaged", "cpu.idle"] if has_cpu_idle else ["unmanaged"]
    assert [arm["name"] for arm in arms] == ["alone", *rivals, "giveway"]
    assert all(arm["p99_us"] > arm["p50_us"] > 0 for arm in arms)
    assert all((arm["batch_cores"] > 0.1) == (arm["name"] != "alone") for arm in arms)
    assert not [path for path in scan(hierarchy) if f"giveway-scratch-{process.pid}-" in path]
