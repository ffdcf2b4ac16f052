import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.plan import UNLIMITED, Reason, Setting
from giveway.config.model import Config
from giveway.config.slo import Thresholds
from giveway.policy import cpu_limits, cpu_pick, rulebook, suppress
from giveway.policy.node import RESERVATION, SYSTEM_CPUS
from giveway.policy.ruling import Wish
from giveway.policy.switches import rules_on
from monitor.cpulists import Cpu, format_cpu_mask
from monitor.paths import Cgroup
from monitor.samples import CpuLimit
from rounds import node, pod, view

PODS = (pod("/web"), pod("/job", "batch"))


def step(policy, web_milli, state=None, pods=PODS, machine=None, owners=None, enable=True):
    """Batch uses a core, and the system 200 millicores."""
    seen = view(
        pods,
        machine,
        node_cpu_milli=None if web_milli is None else web_milli + 1200,
        cpu_milli={"/web": web_milli, "/web/inner": web_milli, "/job": 1000},
        batch_limits={"/job": CpuLimit(owners, None)},
    )
    (ruling,), state = suppress.decide(seen, Config(thresholds=Thresholds(enable, policy)), state)
    wished = {
        w.knob: format_cpu_mask(w.value) if w.knob == "cpuset" else w.value for w in ruling.wishes
    }
    return wished, ruling, state


def reserving(cpus):
    return node(annotations={RESERVATION: json.dumps({"reservedCPUs": cpus})})


def test_the_quota_falls_at_once_rises_in_steps_and_ignores_ripples():
    state, quotas = None, []
    for web_milli in (1000, 1050, 6000, 1000, 1000, None):
        wished, ruling, state = step("cfsQuota", web_milli, state)
        quotas.append((wished["quota"], ruling.reason.code))
    within = "within-budget"
    assert [quota for quota, _ in quotas] == [4000, 4000, 20, 820, 1620, 1620]
    assert [code for _, code in quotas] == [within, within, "at-floor", within, within, within]


def test_a_small_first_budget_is_not_taken_for_no_change():
    assert step("cfsQuota", 4960)[0] == {"quota": 40}


def test_nested_protected_workloads_count_once():
    assert step("cfsQuota", 1000, pods=(*PODS, pod("/web/inner")))[0] == {"quota": 4000}


def test_the_cpuset_shrinks_at_once_and_grows_by_a_tenth():
    state, sets = None, []
    for web_milli in (1000, 7000, 0, 0):
        wished, _, state = step("cpuset", web_milli, state)
        sets.append(wished["cpuset"])
    assert sets == ["0-3", "0-1", "0-2", "0-3"]


def test_with_too_few_cpus_left_batch_gets_all_of_them_and_no_reserved_one():
    lse = pod("/db", qos="LSE", annotations={cpu_pick.PINNED: '{"cpuset": "5-7"}'})
    machine = node(annotations={SYSTEM_CPUS: '{"cpuset": "0-2"}'})
    wished, *_ = step("cpuset", 0, suppress.State(0b1111111), (*PODS, lse), machine)
    assert wished == {"cpuset": "3-4"}


@pytest.mark.parametrize("policy", ["cpuset", "cfsQuota"])
def test_with_no_cpu_left_there_is_one_notice_and_no_cpuset(policy):
    wished, ruling, _ = step(policy, 0, machine=reserving("0-7"))
    assert "cpuset" not in wished
    assert [notice.code for notice in ruling.notices] == ["no-cpu-for-batch"]


def test_the_pick_stays_within_the_owners_set_and_does_not_take_ours_for_it():
    wished, _, state = step("cpuset", 7000, owners=0b11110000)
    assert wished == {"cpuset": "4-5"}
    assert step("cpuset", 0, state, owners=0b110000)[0] == {"cpuset": "4-6"}


def test_one_policy_releases_the_other_and_reserved_cpus_stay_out():
    state = step("cpuset", 7000, machine=reserving("7"))[2]
    wished, _, state = step("cfsQuota", 1000, state, machine=reserving("7"))
    assert wished == {"quota": 3200, "cpuset": "0-6"}
    assert step("cpuset", 1000, state)[0] == {"cpuset": "0-3"}
    assert step("cpuset", 1000, state, enable=False)[0] == {}


@pytest.mark.parametrize("text", ["", "{", '{"reservedCPUs": "0-99999999999"}', '{"resources": 1}'])
def test_a_malformed_reservation_reserves_nothing(text):
    assert step("cfsQuota", 1000, machine=node(annotations={RESERVATION: text}))[0] == {
        "quota": 4000
    }


def test_the_budget_goes_to_those_who_use_it():
    demands = {"/idle": 10, "/modest": 300, "/a": math.inf, "/b": math.inf}
    assert suppress.divide(2310, demands) == {"/idle": 10, "/modest": 300, "/a": 1000, "/b": 1000}


@given(st.integers(20, 10**6), st.lists(st.integers(10, 10**5) | st.just(math.inf), min_size=1))
def test_the_shares_add_up_to_the_budget_unless_the_kernels_least_quota_forbids(total, demands):
    shares = suppress.divide(total, {str(index): d for index, d in enumerate(demands)}).values()
    assert min(shares) >= 10
    assert total - len(demands) < sum(shares) <= max(total, 10 * len(demands))


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), max_size=24), st.data())
def test_a_pick_has_as_many_distinct_cpus_as_were_asked_for(places, data):
    pool = [Cpu(id_, *place) for id_, place in enumerate(places)]
    count = data.draw(st.integers(0, len(pool)))
    picked = cpu_pick.pick(count, pool)
    assert len(set(picked)) == len(picked) == count


@pytest.mark.parametrize(("ceiling", "expected"), [(None, 1500), (900, 900), (2000, 1500)])
def test_quota_is_capped_at_the_ancestors_limit(ceiling, expected):
    job, other = Cgroup("/job", 7), Cgroup("/other", 8)
    cgroups = {7: cpu_limits.QuotaCgroup(job, ceiling), 8: cpu_limits.QuotaCgroup(other)}
    plan = cpu_limits.plan_quotas([Wish("/job", "quota", 1500, Reason("suppress"))], cgroups)
    assert plan == (Setting(job, "quota", expected, Reason("suppress")),)


def test_two_rules_that_want_one_file_get_the_tighter_value():
    wishes = [Wish("/job", "memory.high", value, Reason("")) for value in (UNLIMITED, 5, 9, -1)]
    assert [wish.value for wish in rulebook.merge(wishes)] == [5]
    job, wish = Cgroup("/job", 1), Wish("/job", "cpuset", 0b0111, Reason(""))
    for off_siblings, merged in ((0b1100, 0b0100), (0b1000, 0b0111)):
        plan = (Setting(job, "cpuset", off_siblings, Reason("")),)
        assert [s.value for s in cpu_limits.cpusets([wish], [job], plan)] == [merged]


def test_by_default_no_rule_is_on():
    assert rules_on(Config(), PODS) == ()
