from enforcer.plan import IDLE, LOWEST_WEIGHT, Reason, Setting
from giveway.policy.batch_floor import (
    EVENT_TIMEOUT_NS,
    index_suspendable,
    select_suspensions,
    update_starved,
)
from monitor.paths import Cgroup
from support import MS


def make_priority(path, value=LOWEST_WEIGHT, reason="batch-workload"):
    return Setting(Cgroup(path, hash(path)), "priority", value, Reason(reason))


def test_last_event_of_each_workload_decides():
    events = [(1, 7, True), (2, 8, True), (3, 7, False), (4, 9, False), (5, 9, True)]
    assert update_starved({}, events, 6).keys() == {8, 9}


def test_repeated_event_extends_the_timeout():
    starved = update_starved({}, [(0, 7, True)], 0)
    starved = update_starved(starved, [(20 * MS, 7, True)], 21 * MS)
    assert update_starved(starved, [], 20 * MS + EVENT_TIMEOUT_NS - 1) == starved
    assert update_starved(starved, [], 20 * MS + EVENT_TIMEOUT_NS) == {}


def test_event_older_than_the_timeout_is_ignored():
    assert update_starved({}, [(0, 7, True)], EVENT_TIMEOUT_NS) == {}


def test_suspension_applies_to_the_cgroup_that_carries_the_priority():
    jobs, solo = make_priority("/jobs"), make_priority("/solo")
    batch_paths = {1: "/jobs/a", 2: "/jobs/b", 3: "/solo", 4: "/jobs2", 5: "/jobs/c"}
    starved = dict.fromkeys([1, 2, 3, 4, 99], 1)
    assert select_suspensions(starved, batch_paths, index_suspendable((jobs, solo))) == {
        "/jobs/a": jobs.cgroup,
        "/jobs/b": jobs.cgroup,
        "/solo": solo.cgroup,
    }


def test_best_effort_pods_are_not_suspended():
    priorities = (
        make_priority("/kubepods/besteffort/pod1", IDLE, "best-effort-pod"),
        make_priority("/kubepods/besteffort", reason="kubelet-writes-weight"),
        make_priority("/kubepods/burstable/pod2", reason="kubelet-writes-weight"),
        make_priority("/giveway-batch", IDLE),
    )
    assert index_suspendable(priorities).keys() == {"/kubepods/burstable/pod2", "/giveway-batch"}
