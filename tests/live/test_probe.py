import os
import subprocess
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from monitor.events import EventStream
from monitor.histogram import EDGES_NS
from monitor.layout import CONSTANTS, NEVER
from monitor.loader import load_probes
from monitor.mapped import mapped
from rig import CPUS, Rig
from support import MS, eventually
from watch import Watch

NAPS = "import time\nfor _ in range({}): time.sleep({})"
# Not every nap makes a wait: its timer can fire before the task has left the CPU, and some hosts
# hide the switches of their own agents from tracing.
SEEN = 0.8


def test_idle_time_is_nobodys_wait(watch):
    window = watch.measure(1)
    assert window.delays.max_ns.max() < 300 * MS
    assert window.delays.sum_ns.sum() < window.length_ns / 2
    assert not any(count for cause, count in window.losses.items() if cause != "hooks_skipped")


def test_a_wake_up_that_finds_the_task_running_starts_no_wait(watch, rig):
    # A 1 us timer without slack often fires before the task has left the CPU.
    code = f"""open("/proc/self/timerslack_ns", "w").write("1")
{NAPS.format(500, 1e-6)}
end = time.monotonic() + 0.7
while time.monotonic() < end: pass
time.sleep(0.7)"""
    rig.python("a", code).wait()
    watch.cut()
    assert watch.of("a").max_ns[0] < 300 * MS
    assert watch.of("a").run_ns[0] > 500 * MS


def test_a_wait_whose_end_went_unseen_does_not_take_in_the_next_sleep(watch):
    stream, tid = EventStream(watch.probes, 100 * MS), threading.get_native_id()
    stamps = mapped(watch.probes, "stamps", "stamp", watch.probes.entries("stamps"))
    for _ in range(3):  # A timer interrupt in between would clear it too.
        time.sleep(0.01)
        (place,) = np.flatnonzero(stamps["tid"] == tid)
        stamps["since_ns"][place] = time.monotonic_ns()
        time.sleep(0.4)
    events = stream.read()
    assert not any(events["length_ns"][events["tid"] == tid] > 390 * MS)


def test_a_wait_is_shared_among_those_who_ran_during_it(watch, rig):
    for name, weight in (("a", 100), ("b", 100), ("c", 300)):
        rig.spin(name, CPUS[0])
        rig.set_weight(name, weight)
    watch.measure(2)
    behind = watch.of("a").behind(0)
    for name in "bc":
        assert behind[rig.path(name)] == pytest.approx(watch.of(name).run_ns[0], rel=0.1)
    assert watch.of("a").sum_ns[0] == pytest.approx(sum(behind.values()), rel=0.03)
    assert watch.of("a").throttled_ns[0] == 0


def test_a_new_reader_does_not_take_old_pairs_for_fresh_ones(watch, rig):
    def compete(seconds):
        for name in "ab":
            rig.spin(name, CPUS[0])
        time.sleep(seconds)
        for name in "ab":
            rig.kill(name)

    compete(2)
    for _ in range(2):
        watch.cut()
    successor = Watch(watch.probes, rig)
    compete(0.2)
    successor.cut()
    assert 0 < successor.of("a").behind(0)[rig.path("b")] <= 1.1 * successor.of("b").run_ns[0]


def test_cpu_time_matches_the_kernels(watch, rig):
    rig.spin("a")
    time.sleep(1)
    rig.kill("a")
    watch.cut()
    assert watch.of("a").run_ns[0] / 1e9 == pytest.approx(rig.cpu_seconds("a"), rel=0.1)


def test_waiting_for_ones_own_quota_is_kept_apart_and_blames_nobody(watch, rig):
    watch.classify("a", "batch", target_ns=30 * MS)
    rig.set_quota("a", 20_000)
    rig.spin("a/child", CPUS[0])
    rig.spin("batch", CPUS[1])
    time.sleep(0.5)
    watch.read_late_waits()
    window = watch.measure(2)
    delays = watch.of("a/child")
    assert delays.throttled_ns[0] == pytest.approx(0.8 * window.length_ns, rel=0.12)
    assert delays.sum_ns[0] < 0.1 * delays.throttled_ns[0]
    assert rig.path("batch") not in delays.behind(0)
    assert watch.read_late_waits() == []


def test_a_starved_task_is_seen_while_it_waits(watch, rig):
    watch.classify("a", "batch", target_ns=2 * MS)
    rig.demote("a")
    rig.set_weight("batch", 10_000)
    rig.spin("batch/job", CPUS[0])
    rig.spin("a", CPUS[0])
    eventually(lambda: watch.cut() and watch.of("a").open_ns[0] > 100 * MS)
    events = [event for event in watch.read_late_waits() if event.still_open]
    assert min(event.wait_ns for event in events) < 15 * MS
    last = events[-1]
    assert (last.workload_id, last.batch_cpu) == (rig.cgroup("a").id, CPUS[0])
    assert last.batch_cgroup_id == rig.cgroup("batch/job").id
    assert last.batch_workload_id == rig.cgroup("batch").id


def test_batch_is_not_blamed_for_a_cpu_that_the_task_may_not_use(watch, rig):
    watch.classify("a", "batch")
    rig.spin("batch", CPUS[1])
    rig.spin("a", CPUS[0], count=2)
    watch.measure(1)
    assert watch.of("a").late_count[0] > 10
    assert watch.of("a").batch_count[0] == 0


def test_batch_is_blamed_for_another_cpu_that_the_task_may_use(watch, rig):
    watch.classify("a", "batch")
    rig.set_weight("batch", 10_000)  # So that the balancer leaves the two where they are.
    for cpu in CPUS[1:]:
        rig.spin("batch", cpu, count=2)
    rig.spin("a", count=2)
    watch.measure(1)
    assert watch.of("a").batch_count[0] > 0.8 * watch.of("a").late_count[0] > 0
    assert any(event.batch_cpu != event.cpu for event in watch.read_late_waits())


def test_threshold_0_streams_exactly_what_the_histogram_counts(watch, rig):
    stream = EventStream(watch.probes, 0)
    rig.spin("b", CPUS[0])
    child = rig.python("a", NAPS.format(300, 0.001))
    child.wait()
    rig.kill("b")
    time.sleep(0.2)  # A task that has been reaped can still wait once more.
    watch.cut()
    events = stream.read()
    events = events[events["cgroup_id"] == rig.cgroup("a").id]
    events = events[events["kind"] == CONSTANTS["KIND_WAIT"]]
    assert len(events) >= SEEN * 300
    assert set(events["tid"]) == {child.pid}
    buckets = EDGES_NS.searchsorted(events["length_ns"].astype(np.int64), "right") - 1
    delays = watch.of("a")
    assert (
        np.bincount(buckets, minlength=len(EDGES_NS) - 1).tolist() == delays.histogram[0].tolist()
    )
    assert (delays.sum_ns[0], delays.max_ns[0]) == (
        events["length_ns"].sum(),
        events["length_ns"].max(),
    )


def test_a_threshold_keeps_shorter_waits_out_of_the_ring(watch, rig):
    stream = EventStream(watch.probes, MS)
    stream.read()
    rig.spin("a", CPUS[0], count=2)
    rig.python("b", NAPS.format(100, 0.002)).wait()
    assert stream.read()["length_ns"].min() >= MS


@pytest.mark.native
def test_a_full_ring_counts_what_it_drops(hierarchy, rig):
    with closing(load_probes(hierarchy, event_pages=1)) as probes:
        watch = Watch(probes, rig)
        for cpu in probes.array("cpus", "cpu", probes.cpu_count):
            cpu.sibling_count = 0  # So that every event is a wait.
        stream = EventStream(probes, 0)
        rig.python("a", NAPS.format(3000, 0.0001)).wait()
        probes.settings().stream_from_ns = NEVER
        window, kept = watch.cut(), len(stream.read())
    assert kept == 4096 // 56
    assert kept + window.losses["events_dropped"] == pytest.approx(
        window.delays.histogram.sum(), 0.03
    )


def test_cgroups_that_vanish_or_are_re_created_between_windows_lose_nothing(watch, rig):
    for _ in range(3):
        rig.python("brief", NAPS.format(200, 0.0005)).wait()
        rig.remove("brief")
    watch.cut()
    assert SEEN * 600 <= watch.of("brief").histogram[0].sum() < 1500


@pytest.mark.native
def test_thousands_of_cgroups_fit_then_overflow_is_counted_and_rows_come_back(watch, rig):
    count = CONSTANTS["ROWS"] + 600
    for number in range(count):
        os.makedirs(rig.folder(f"many/{number}"))
    code = f"""import time
for number in range({count}):
    with open("{rig.folder("many")}/%d/cgroup.procs" % number, "w") as file: file.write("0")
    time.sleep(0.0001)"""
    rig.python("", code).wait()
    window = watch.cut()
    assert sum("/many/" in path for path in window.delays.paths) > 4096
    assert window.losses["rows_full"] >= 100

    rig.remove("many")
    for _ in range(3):
        watch.cut()
    rig.python("later", NAPS.format(100, 0.001)).wait()
    assert watch.cut().losses["rows_full"] == 0
    assert SEEN * 100 <= watch.of("later").histogram[0].sum() < 400


def test_usage_comes_from_each_controllers_own_hierarchy(hierarchy, probes):
    with Rig(hierarchy, ("cpu", "cpuacct", "memory", "")) as rig:
        cgroup = rig.cgroup("a")
        code = "held = bytes(range(256)) * (1 << 18); print(flush=True)\nwhile True: pass"
        rig.python("a", code, stdout=subprocess.PIPE).stdout.readline()
        rig.set_quota("a", 10_000)
        watch = Watch(probes, rig)
        watch.cut(cgroup)
        time.sleep(1)
        figures = watch.cut(cgroup).usage.figures(0)
        rig.remove("a")
        assert set(watch.cut(cgroup).usage.figures(0).values()) == {None}
    assert 64 << 20 < figures["memory_bytes"] < 100 << 20
    assert 5 <= figures["throttled_periods"] <= 15
    assert figures["quota_throttled_ns"] > 500 * MS
    assert (figures["cpu_pressure_ns"] is not None) == ("" in hierarchy.mounts)


@pytest.mark.native
def test_maps_for_256_cpus_load_and_fit_in_64_mib(hierarchy):
    with closing(load_probes(hierarchy, cpu_count=256)) as probes:
        assert 32 << 20 < probes.map_bytes() <= 64 << 20
