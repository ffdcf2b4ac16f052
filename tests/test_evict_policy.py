import pickle
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enforcer.plan import Reason
from evicting import GIB, OPTED_IN, Rounds, S, memory_of, node_memory, pod, victims
from giveway.config.model import Config, Selector
from giveway.config.slo import Thresholds
from giveway.discovery.finder import Finder
from giveway.policy.evictions import Evicted
from giveway.policy.evictors.catalogue import EVICTORS
from giveway.policy.evictors.order import POLICY_ANNOTATION, PRIORITY_ANNOTATION, by_priority
from giveway.policy.pods import BATCH_CPU, BATCH_MEMORY, MID_CPU, QOS_LABEL
from giveway.policy.ruling import Harm, Ruling
from monitor.samples import CpuLimit, Memory
from monitor.tree import scan
from support import fake_host, giveway

ALL_ON = {evictor.attribute: True for evictor in EVICTORS.values()}
SATISFACTION = {"satisfaction_lower_percent": 60, "satisfaction_upper_percent": 80}
ALLOCATABLE = {
    "cpu_allocatable_evict_threshold_percent": 110,
    "cpu_allocatable_evict_lower_percent": 100,
    "memory_allocatable_evict_threshold_percent": 110,
    "memory_allocatable_evict_lower_percent": 100,
    "allocatable_evict_priority_threshold": 7999,
}


def code(rulings):
    [ruling] = rulings
    return ruling.reason.code


def memory(used_gib, **gib):
    sizes = {f"/{name}": size * GIB for name, size in gib.items()}
    return {"node_memory": node_memory(100 * GIB, used_gib * GIB), "memory": memory_of(sizes)}


def test_batch_memory_goes_by_priority_then_size_until_two_points_under_the_threshold():
    pods = [pod("a", priority=2), pod("b", priority=1), pod("c", priority=1), pod("d", "protect")]
    rounds = Rounds({"memory_batch": True}, pods)
    assert code(rounds.run(**memory(69, a=9, b=2, c=3, d=50))) == "calm"
    [ruling] = rounds.run(1, **memory(73, a=9, b=2, c=3, d=50))
    assert ruling.reason.figures["release_bytes"] == 5 * GIB
    assert victims([ruling]) == ["c", "b"]
    assert victims([ruling], {"c": "refused"}) == ["c", "b", "a"]
    for fate in ("failed", "partial"):
        assert victims([ruling], {"c": fate}) == ["c"]


def test_opted_in_work_of_any_class_counts_for_its_real_usage():
    pods = [
        pod(
            "first",
            "protect",
            priority=900,
            labels=OPTED_IN,
            annotations={PRIORITY_ANNOTATION: "-1"},
        ),
        pod("second", priority=100, labels=OPTED_IN),
        pod("third", priority=200, labels=OPTED_IN),
        pod("important", priority=1001, labels=OPTED_IN),
        pod("unasked", priority=1),
    ]
    rounds = Rounds({"memory_usage": True}, pods, Thresholds(evict_enabled_priority_threshold=1000))
    sizes = {each.name: 2 for each in pods}
    assert victims(rounds.run(**memory(72, **sizes))) == ["first", "second"]
    assert victims(rounds.run(**memory(99, **sizes))) == ["first", "second", "third"]


@pytest.mark.parametrize(
    "spared",
    [
        {"evictable": False},
        {"active": False},
        {"annotations": {POLICY_ANNOTATION: '["CPUEvict"]'}},
        {"annotations": {POLICY_ANNOTATION: "BEMemoryEvict"}},
    ],
)
def test_some_are_never_taken(spared):
    allowing = pod("b", annotations={POLICY_ANNOTATION: '["BEMemoryEvict"]'})
    rounds = Rounds({"memory_batch": True}, [pod("a", **spared), allowing])
    assert victims(rounds.run(**memory(99, a=9, b=1))) == ["b"]


def test_what_holds_giveway_pid_1_or_infrastructure_is_not_evictable(tmp_path):
    names = ["/init.scope", "/system.slice/giveway.service", "/system.slice/sshd.service", "/web"]
    hierarchy = fake_host(tmp_path, names)
    selectors = (Selector("protect", path=p, labels=OPTED_IN) for p in [*names, "/system.slice"])
    found = Finder(hierarchy).find(Config(tuple(selectors)), scan(hierarchy))
    assert [each.path for each in found.pods if each.evictable] == ["/web"]


def test_a_workload_that_holds_another_is_not_taken():
    pods = [pod("a", "protect", labels=OPTED_IN), pod("a/b/c", "protect")]
    rounds = Rounds({"memory_usage": True}, pods, Thresholds(evict_enabled_priority_threshold=9999))
    assert code(rounds.run(**memory(99, a=9))) == "no-candidate"


def test_the_unmeasured_go_one_at_a_time_and_those_that_free_nothing_stay():
    rounds = Rounds({"memory_batch": True}, [pod("a"), pod("b"), pod("c")])
    assert victims(rounds.run(**memory(99, c=0))) == ["b"]


def test_the_dying_count_as_released_and_the_cool_down_runs_from_each_eviction():
    rounds = Rounds({"memory_batch": True}, [pod("a"), pod("b"), pod("c", deleting=True)])
    figures = memory(78, a=6, b=5, c=4)
    assert code(rounds.run(4, **figures)) == "cooling-down"
    assert victims(rounds.run(1, **figures)) == ["a"]
    rounds.evicted = (Evicted("a", "BEMemoryEvict", rounds.now_ns, "dying"),)
    assert code(rounds.run(3, **figures)) == "cooling-down"
    assert code(rounds.run(1, **figures)) == "awaiting-exits"
    assert victims(rounds.run(1, **memory(79, a=6, b=5, c=4))) == ["b"]
    rounds.evicted = (Evicted("a", "BEMemoryEvict", rounds.now_ns, "refused"),)
    assert victims(rounds.run(1, **figures)) == ["b"]


def test_an_evictor_with_no_candidate_does_not_stop_the_next():
    settings = Thresholds(evict_enabled_priority_threshold=9999)
    rounds = Rounds(
        {"memory_batch": True, "cpu_usage": True}, [pod("a", "protect", labels=OPTED_IN)], settings
    )
    rulings = rounds.run(node_cpu_milli=16_000, cpu_milli={"/a": 900}, **memory(99, a=1))
    assert [ruling.reason.code for ruling in rulings] == ["no-candidate", "evicting"]
    assert "evictors.memoryBatch" in rulings[0].notices[0].cause
    assert victims(rulings) == ["a"]


def test_one_release_is_taken_before_things_are_measured_again():
    settings = Thresholds(evict_enabled_priority_threshold=9999)
    pods = [pod("a"), pod("b", labels=OPTED_IN)]
    rounds = Rounds({"memory_batch": True, "memory_usage": True}, pods, settings)
    assert victims(rounds.run(**memory(70, a=9, b=3))) == ["a"]


def test_node_cpu_must_average_70_percent_over_a_whole_window_and_still_be_high():
    settings = Thresholds(cpu_evict_time_window_seconds=60, evict_enabled_priority_threshold=5999)
    rounds = Rounds({"cpu_usage": True}, [pod("a", labels=OPTED_IN)], settings, cpu_milli=10_000)
    used = {"cpu_milli": {"/a": 1000}}
    assert code(rounds.run(40, node_cpu_milli=10_000, **used)) == "warming-up"
    assert code(rounds.run(60, node_cpu_milli=6_999, **used)) == "calm"
    [ruling] = rounds.run(60, node_cpu_milli=7_000, **used)
    assert (ruling.reason.figures["release_milli"], victims([ruling])) == (200, ["a"])
    rounds.run(60, node_cpu_milli=10_000, **used)
    assert code(rounds.run(1, node_cpu_milli=5_000, **used)) == "calm"
    assert code(rounds.run(1, **used)) == "no-data"


def test_a_switch_that_cannot_act_says_what_to_set():
    rulings = Rounds(ALL_ON, [pod("a")]).run(1)
    fixes = {r.rule: r.notices[0].fix for r in rulings if r.reason.code == "unconfigured"}
    assert len(rulings) == 8 and len(fixes) == 5
    assert "evictEnabledPriorityThreshold" in fixes["evict-cpu-usage"]
    assert "memoryAllocatableEvictThresholdPercent" in fixes["evict-memory-allocatable"]
    rulings = Rounds(ALL_ON, [pod("a")], Thresholds(enable=False)).run(**memory(99, a=9))
    assert all("enable to true" in ruling.notices[0].fix for ruling in rulings)
    assert Rounds({}, [pod("a")]).run(**memory(99, a=9)) == ()


def test_check_says_so_too(tmp_path):
    file = tmp_path / "settings.yaml"
    file.write_text("evictors: {cpuUsage: true, memoryBatch: true}")
    shown = giveway("check", file).stdout
    assert "evictors.cpuUsage is `true`, but" in shown and "set evictEnabledPriority" in shown
    assert "evictors.memoryBatch" not in shown


def test_a_round_without_rates_evicts_nobody_and_forgets_nothing():
    rounds = Rounds({"cpu_delay": True}, [pod("a")])
    assert victims(rounds.run(30, **late(a=1))) == ["a"]
    assert code(rounds.run(1, length_ns=0)) == "warming-up"
    assert victims(rounds.run(1, **late(a=1))) == ["a"]


def starving(pods=None, **settings):
    pods = pods or [pod("be/a", requests={BATCH_CPU: 10_000})]
    return Rounds({"cpu_satisfaction": True}, pods, Thresholds(**SATISFACTION, **settings))


def test_the_real_limit_is_the_containers_cpuset_not_the_sandboxes():
    wide, narrow = CpuLimit(0xFFFF, None), CpuLimit(0b11, None)
    limits = {"/be": wide, "/be/a/sandbox": wide, "/be/a/main": narrow}
    [ruling] = starving().run(cpu_milli={"/be/a": 1950}, batch_limits=limits)
    assert ruling.reason.figures["release_milli"] == 6000
    assert code(starving().run(cpu_milli={"/be/a": 1700}, batch_limits=limits)) == "calm"


def test_separate_workloads_limits_add_up():
    pods = [pod("a", requests={BATCH_CPU: 2000}), pod("b", requests={BATCH_CPU: 8000})]
    limits = {"/a": CpuLimit(0b11, None), "/b": CpuLimit(0xFFFC, 3000)}
    limits["/unused"] = CpuLimit(None, None)
    [ruling] = starving(pods).run(cpu_milli={"/a": 2000, "/b": 2900}, batch_limits=limits)
    assert (ruling.reason.figures["limit_milli"], victims([ruling])) == (5000, ["a", "b"])


def test_suppression_is_a_real_limit_and_a_reflex_cut_is_not():
    rounds, cut = starving(), {"/be/a": CpuLimit(None, 200)}
    assert code(rounds.run(cpu_milli={"/be/a": 3000}, batch_limits=cut)) == "calm"
    assert code(rounds.run(1, cpu_milli={"/be/a": 100}, batch_limits=cut)) == "calm"
    rounds.earlier = {"suppress": Ruling("suppress", Reason("budget", {"limit_milli": 3000}))}
    [ruling] = rounds.run(cpu_milli={"/be/a": 3000})
    assert ruling.reason.figures["release_milli"] == 5000


def offering(rounds, amounts, plain):
    if plain:
        rounds.earlier = {"offers": Ruling("offers", Reason("offering"), offer=amounts)}
    else:
        rounds.node = replace(rounds.node, published=amounts)


@pytest.mark.parametrize("plain", [True, False])
def test_a_dip_in_allocatable_evicts_nobody_and_a_lasting_fall_does(plain):
    pods = [pod("a", requests={BATCH_CPU: 10_000}, labels=OPTED_IN)]
    settings = {"cpu_evict_policy": "evictByAllocatable", "cpu_evict_time_window_seconds": 60}
    both = {"cpu_satisfaction": True, "cpu_allocatable": True}
    rounds = Rounds(both, pods, Thresholds(**SATISFACTION, **ALLOCATABLE, **settings))
    used = {"cpu_milli": {"/a": 9000}}
    offering(rounds, {BATCH_CPU: 10_000}, plain)
    rounds.run(60, **used)
    offering(rounds, {BATCH_CPU: 0}, plain)
    assert [ruling.reason.code for ruling in rounds.run(1, **used)] == ["calm", "calm"]
    rulings = rounds.run(60, **used)
    assert [ruling.reason.figures["release_milli"] for ruling in rulings] == [7999, 10_000]


def test_allocatable_is_judged_by_tier_and_an_empty_cgroup_requests_nothing():
    def asking(name, priority, requests):
        return pod(name, priority=priority, requests=requests, labels=OPTED_IN)

    pods = [
        asking("batch", 5500, {BATCH_CPU: 1100}),
        asking("small", 7500, {MID_CPU: 500}),
        asking("large", 7500, {MID_CPU: 800}),
    ]
    rounds = Rounds({"cpu_allocatable": True}, pods, Thresholds(**ALLOCATABLE))
    used = {"cpu_milli": {each.path: 1 for each in pods}}
    assert code(rounds.run(**used)) == "no-allocatable"
    offering(rounds, {BATCH_CPU: 1000, MID_CPU: 1000}, plain=True)
    assert code(rounds.run(1, **used)) == "warming-up"
    [ruling] = rounds.run(10, **used)
    assert (ruling.reason.figures["release_milli"], victims([ruling])) == (300, ["large"])
    rounds.evicted = (Evicted("small", "", rounds.now_ns, "empty"),)
    assert code(rounds.run(1, **used)) == "calm"


def late(**behind_ms):
    behind_ns = {f"/{name}": ms * 10**6 for name, ms in behind_ms.items()}
    return {"harm": {"/service": Harm(1000, 50, 40, behind_ns)}}


def test_a_missed_target_with_batch_at_its_floor_takes_the_culprit_alone():
    pods = [pod("bystander", priority=1), pod("culprit", priority=9), pod("accomplice")]
    rounds = Rounds({"cpu_delay": True}, pods)
    harm, busy = late(culprit=60, accomplice=35, bystander=5), {"cpu_milli": {"/culprit": 8000}}
    assert code(rounds.run(40, **harm, **busy)) == "calm"
    assert code(rounds.run(29, **harm, **busy, floor_cuts=3)) == "watching"
    rulings = rounds.run(1, **harm, **busy, floor_cuts=3)
    assert rulings[0].reason.figures["harmed"] == "/service"
    assert victims(rulings) == ["culprit"]
    assert victims(rulings, dict.fromkeys(["culprit", "accomplice"], "refused")) == [
        "culprit",
        "accomplice",
    ]
    rounds.evicted = (Evicted("culprit", "CPUDelayEvict", rounds.now_ns, "gone"),)
    assert code(rounds.run(29, **late(accomplice=35))) == "watching"
    assert victims(rounds.run(1, **late(accomplice=35))) == ["accomplice"]


@pytest.mark.parametrize(
    ("action_count", "cannot_preempt", "expected_victims"),
    [(0, False, []), (5, False, ["culprit"]), (0, True, ["culprit"])],
)
def test_late_waits_evict_busy_batch_work_once_the_fast_path_has_no_more_to_give(
    action_count, cannot_preempt, expected_victims
):
    rounds = Rounds({"cpu_delay": True}, [pod("culprit")])
    harm = {
        "/service": Harm(1000, 50, 40, {"/culprit": 10**7}, action_count=action_count),
        "/on-target": Harm(1000, action_count=900),
    }
    sample = {"harm": harm, "cpu_milli": {"/culprit": 8000}, "cannot_preempt": cannot_preempt}
    assert victims(rounds.run(29, **sample)) == []
    assert victims(rounds.run(1, **sample)) == expected_victims


def test_lateness_that_comes_and_goes_or_is_not_batchs_doing_takes_nobody():
    rounds = Rounds({"cpu_delay": True}, [pod("a")])
    for _ in range(30):
        assert not victims(rounds.run(3, **late(a=50)))
        rounds.run(1)
    own_fault = {"/service": Harm(1000, 900, 10, {"/a": 10**6})}
    assert code(rounds.run(60, harm=own_fault)) == "calm"


def test_lasting_direct_reclaim_takes_one_large_batch_workload():
    rounds = Rounds({"memory_stalls": True}, [pod("tiny", priority=1), pod("cache"), pod("heap")])
    held = memory_of({"/tiny": GIB // 2, "/heap": 5 * GIB}) | {"/cache": Memory(0, 0, 9 * GIB, 0)}

    def stalls(count, **stall_ns):
        return rounds.run(count, memory=held, harm={"/service": Harm(stall_ns=stall_ns)})

    assert code(stalls(20, memcg=S, direct=S // 25)) == "calm"
    assert code(stalls(9, direct=S // 10)) == "watching"
    assert victims(stalls(1, direct=S // 10)) == ["cache"]


def test_stalls_under_a_shared_limit_take_only_what_shares_it():
    rounds = Rounds({"memory_stalls": True}, [pod("pool/job"), pod("elsewhere")])
    held = memory_of({"/pool/job": 2 * GIB, "/elsewhere": 50 * GIB})
    harm = {"/pool/service": Harm(stall_ns={"memcg": S // 10})}
    assert victims(rounds.run(memory=held, harm=harm, full={"/pool"})) == ["pool/job"]


def test_a_long_window_takes_bounded_room():
    settings = Thresholds(cpu_evict_time_window_seconds=3000, evict_enabled_priority_threshold=0)
    rounds = Rounds({"cpu_usage": True}, [], settings)
    rounds.run(3000, node_cpu_milli=16_000)
    [ruling] = rounds.run(1500, node_cpu_milli=0)
    assert ruling.reason.figures["used_percent"] in (49, 50)
    assert len(pickle.dumps(rounds.state)) < 8192


@given(st.lists(st.tuples(st.none() | st.integers(0, 3), st.integers(0, 9)), max_size=8))
def test_a_higher_priority_never_goes_before_a_lower_one(rows):
    pods = [pod(str(index), priority=priority) for index, (priority, _) in enumerate(rows)]
    ordered = by_priority(pods, lambda each: rows[int(each.name)][1])
    stated = [each.priority for each in ordered if each.priority is not None]
    assert stated == sorted(stated)
    assert sorted(each.name for each in ordered) == [each.name for each in pods]


ODD_TEXT = st.sampled_from(["", "true", "LSE", "SYSTEM", "bogus", "9" * 5000, "-3", "[1]", "null"])
ODD_PODS = st.builds(
    pod,
    st.sampled_from("abcdef"),
    st.sampled_from(["batch", "protect", "other"]),
    labels=st.dictionaries(st.sampled_from([QOS_LABEL, *OPTED_IN]), ODD_TEXT),
    annotations=st.dictionaries(
        st.sampled_from([POLICY_ANNOTATION, PRIORITY_ANNOTATION]), ODD_TEXT
    ),
    priority=st.none() | st.integers(-1, 10_000),
    requests=st.dictionaries(st.sampled_from([BATCH_CPU, BATCH_MEMORY]), st.integers(0, 10**5)),
    evictable=st.booleans(),
)


@settings(max_examples=60)
@given(st.lists(ODD_PODS, unique_by=lambda each: each.uid))
def test_whatever_the_pods_only_batch_and_opted_in_work_is_named(pods):
    settings = Thresholds(**SATISFACTION, **ALLOCATABLE, evict_enabled_priority_threshold=9999)
    rounds = Rounds(ALL_ON, pods, settings)
    offering(rounds, {}, plain=False)
    figures = memory(99, a=2, b=2, c=2) | late(a=1, b=1) | {"cpu_milli": {"/a": 99, "/d": 99}}
    rulings = rounds.run(31, node_cpu_milli=16_000, **figures)
    named = {v.uid for ruling in rulings for release in ruling.releases for v in release.victims}
    assert named <= {
        each.uid
        for each in pods
        if each.evictable and (each.class_ == "batch" or OPTED_IN.items() <= each.labels.items())
    }
    assert pickle.loads(pickle.dumps(rounds.state)).acted_ns == rounds.state.acted_ns
