import json
import os
import signal
import subprocess
import sys

import pytest

from enforcer import coresched
from enforcer.interlock import Interlock
from enforcer.kernel import Kernel
from enforcer.plan import Reason, Setting
from giveway.demo.daemon import ChildDaemon
from giveway.policy.pods import GROUP_LABEL, POLICY_LABEL
from monitor.topology import sibling_threads
from rig import crash
from support import eventually, giveway, giveway_json

pytestmark = pytest.mark.guest

# Starts one more thread for each line that it reads.
THREADED = """import sys, threading, time
for _ in sys.stdin:
    threading.Thread(target=time.sleep, args=[999]).start(); print(flush=True)"""


@pytest.fixture
def kernel(hierarchy):
    kernel = Kernel(hierarchy)
    if lack := coresched.lack(kernel):
        pytest.skip(lack.cause)
    return kernel


def sleeper(rig, name):
    rig.make(name)
    return rig.spawn(name, ["sleep", "999"]).pid


def add_thread(process):
    os.write(process.stdin.fileno(), b"\n")
    process.stdout.readline()


def cookies(kernel, *pids):
    tids = (int(tid) for pid in pids for tid in os.listdir(f"/proc/{pid}/task"))
    return {coresched.cookie_of(kernel, tid) for tid in tids} - {None}


def share_one(kernel, *pids):
    found = cookies(kernel, *pids)
    return len(found) == 1 and found != {0}


def test_the_daemon_keeps_groups_apart_through_changes_and_crashes(rig, kernel, tmp_path):
    rig.make("web")
    web = rig.python("web", THREADED, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    add_thread(web)
    db, job, marked = sleeper(rig, "db"), sleeper(rig, "job/inner"), sleeper(rig, "job/inner")
    giveway("cookie", "set", marked)
    theirs = cookies(kernel, marked)
    config, state = tmp_path / "giveway.yaml", str(tmp_path / "state")

    def configure(db_labels):
        shop = {GROUP_LABEL: "shop"}
        workloads = [
            {"class": "protect", "path": rig.path("web"), "labels": shop},
            {"class": "protect", "path": rig.path("db"), "labels": shop | db_labels},
            {"class": "batch", "path": rig.path("job")},
        ]
        config.write_text(json.dumps({"cpuPolicy": "coreSched", "workloads": workloads}))

    def relabel(labels):
        configure(labels)
        daemon.process.send_signal(signal.SIGHUP)

    def grouped():
        apart = len(cookies(kernel, web.pid, job, marked)) == 3
        return apart and share_one(kernel, web.pid, db) and share_one(kernel, job)

    configure({})
    with ChildDaemon("--config", str(config), state_dir=state) as daemon:
        assert grouped()
        status = daemon.ask()
        assert status["standing"] == ["cookies", "cpu.weight"]
        assert [(t["result"], t["path"]) for t in status["troubles"]] == [
            ("contested", rig.path("job"))
        ]
        text = giveway("status", "--state-dir", state).stdout
        assert "in force: cookies, cpu.weight" in text
        assert 'group "shop-expeller"' in text

        add_thread(web)
        entered = sleeper(rig, "web")
        eventually(lambda: share_one(kernel, web.pid, entered))
        rig.make("outside")
        (rig.folder("outside") / "cgroup.procs").write_text(str(entered))
        eventually(lambda: cookies(kernel, entered) == {0})

        relabel({POLICY_LABEL: "exclusive"})
        eventually(lambda: len(cookies(kernel, web.pid, db, job) - {0}) == 3)
        relabel({POLICY_LABEL: "none"})
        eventually(lambda: cookies(kernel, db) == {0})
        relabel({})
        eventually(grouped)
        assert cookies(kernel, *daemon.ask()["processes"].values()) == {0}

        daemon.set_paused(True)
        assert cookies(kernel, web.pid, db, job) == {0}
        daemon.set_paused(False)
        assert grouped()
        before = cookies(kernel, web.pid), cookies(kernel, job)
        crash(daemon)

    with ChildDaemon("--config", str(config), state_dir=state) as daemon:
        assert (cookies(kernel, web.pid), cookies(kernel, job)) == before
        assert not [e for e in daemon.events("written") if e["knob"] == "cookie"]

        os.kill(daemon.ask()["processes"]["round"], signal.SIGKILL)
        eventually(lambda: [e for e in daemon.events("restored") if e["knob"] == "cookie"])
        eventually(grouped)
        daemon.ask("sync")
        assert daemon.stop() == 0
    assert cookies(kernel, web.pid, db, job) == {0}
    assert cookies(kernel, marked) == theirs
    assert os.listdir(state) == ["lock"]


def test_restore_clears_ours_even_from_a_shell_with_a_cookie(rig, kernel, tmp_path):
    job, strayed = sleeper(rig, "job"), sleeper(rig, "job")
    plan = (Setting(rig.cgroup("job"), "cookie", 0, Reason("test"), ""),)
    tmp_path.chmod(0o700)
    Interlock(kernel, str(tmp_path / "smt.journal")).apply(plan, kernel.tree(), 0)
    assert share_one(kernel, job, strayed)
    rig.make("outside")
    (rig.folder("outside") / "cgroup.procs").write_text(str(strayed))

    code = "import ctypes, os, sys; assert not ctypes.CDLL(None).prctl(62, 1, 0, 0, None); "
    prefix = [sys.executable, "-S", "-c", code + "os.execv(sys.argv[1], sys.argv[1:])"]
    outcomes = giveway_json("restore", "--state-dir", tmp_path, prefix=prefix)["outcomes"]
    assert [(o["knob"], o["result"]) for o in outcomes] == [("cookie", "restored")] * 2
    assert cookies(kernel, job, strayed) == {0}
    assert os.listdir(tmp_path) == ["lock"]


def test_cookies_are_set_copied_read_and_cleared_by_hand(rig, kernel):
    first, second, other = sleeper(rig, "a/x"), sleeper(rig, "a/y"), sleeper(rig, "b")
    assert "has no cookie" in giveway("cookie", "set", first, "--from", other, status=2).stderr
    threads = giveway_json("cookie", "set", rig.path("a"))["threads"]
    [cookie] = cookies(kernel, first, second) - {0}
    assert threads == [{"pid": p, "tid": p, "cookie": hex(cookie)} for p in sorted([first, second])]
    giveway("cookie", "set", other, "--from", first)
    giveway("cookie", "clear", rig.path("a"))
    threads = giveway_json("cookie", "get", first, other)["threads"]
    assert {t["pid"]: t["cookie"] for t in threads} == {first: None, other: hex(cookie)}


def test_overlap_between_groups_ends_under_cookies_and_returns_after_restore(
    rig, kernel, watch, tmp_path
):
    ours, theirs = next((cpu, more[0]) for cpu, more in sibling_threads().items() if more)
    rig.spin("web", ours)
    rig.spin("job", theirs)
    workloads = [
        {"class": "protect", "path": rig.path("web")},
        {"class": "batch", "path": rig.path("job")},
    ]
    config = tmp_path / "giveway.yaml"
    config.write_text(json.dumps({"cpuPolicy": "coreSched", "workloads": workloads}))

    def overlap_share():
        watch.measure(3)
        web = watch.of("web")
        share = web.beside(0).get(rig.path("job"), 0) / web.run_ns[0]
        print(f"overlap {share:.4f} of {web.run_ns[0]} ns")
        return share

    assert overlap_share() > 0.5
    assert watch.of("job").forced_idle_ns[0] == 0
    with rig.daemon("--config", str(config)) as daemon:
        assert overlap_share() < 0.01
        crash(daemon)
        giveway("restore", "--state-dir", daemon.state.path)
    assert overlap_share() > 0.5


def test_forced_idle_is_counted_and_blamed_on_nobody(rig, kernel, watch):
    ours, theirs = next((cpu, more[0]) for cpu, more in sibling_threads().items() if more)
    rig.spin("a", ours)
    rig.spin("b", theirs)
    giveway("cookie", "set", rig.path("a"))
    watch.measure(3)
    for name, other in ("ab", "ba"):
        delays = watch.of(name)
        assert delays.forced_idle_ns[0] == pytest.approx(watch.of(other).run_ns[0], rel=0.1)
        assert delays.forced_idle_ns[0] <= delays.sum_ns[0]
        assert rig.path(other) not in delays.behind(0)
        assert sum(delays.behind(0).values()) < 0.2 * delays.sum_ns[0]
