from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.plan import IDLE, LOWEST_WEIGHT
from giveway.policy import standing
from giveway.policy.workloads import Workload
from monitor import paths
from monitor.paths import Cgroup


def decide(protect, batch, others=(), with_tasks=(), no_cpu=(), has_idle=True, implied=()):
    named = (*protect, *batch, *others)
    tree = {p: hash(p) for path in named for p in (path, *paths.ancestors(path))}
    workloads = [
        Workload(
            path,
            "protect" if path in protect else "batch",
            Cgroup(path, tree[path]),
            1,
            path in implied,
        )
        for path in (*protect, *batch)
    ]
    layout = standing.Layout(tree, frozenset(with_tasks), frozenset(no_cpu), has_idle)
    plan, notices = standing.decide(workloads, layout)
    return {setting.cgroup.path: setting.value for setting in plan}, notices


def test_a_sibling_is_marked_itself():
    assert decide(["/a/web"], ["/a/job"]) == ({"/a/job": LOWEST_WEIGHT}, [])


def test_the_mark_goes_on_the_highest_cgroup_that_holds_only_batch():
    assert decide(["/web"], ["/jobs/x/one", "/jobs/two"]) == ({"/jobs": LOWEST_WEIGHT}, [])


@pytest.mark.parametrize("company", [{"others": ["/jobs/db"]}, {"with_tasks": ["/jobs"]}])
def test_an_ancestor_with_other_work_is_left_alone_and_reported(company):
    marks, [notice] = decide(["/top/web"], ["/jobs/one"], **company)
    assert marks == {"/jobs/one": LOWEST_WEIGHT}
    assert notice.code == "idle-cannot-bite"
    assert "/top/web" in notice.cause
    assert "directly under / " in notice.fix


def test_one_protected_workload_out_of_reach_is_enough_for_a_notice():
    _, [notice] = decide(["/a/web", "/a/db", "/a-b/api"], ["/a/job"])
    assert "/a-b/api" in notice.cause


def test_with_nothing_to_protect_no_ancestor_is_touched():
    assert decide([], ["/jobs/one"]) == ({"/jobs/one": LOWEST_WEIGHT}, [])


@pytest.mark.parametrize(("has_idle", "expected"), [(True, IDLE), (False, LOWEST_WEIGHT)])
def test_exec_cgroup_gets_cpu_idle_where_the_kernel_has_it(has_idle, expected):
    marks, _ = decide(["/web"], ["/exec", "/job"], has_idle=has_idle, implied=["/exec"])
    assert marks == {"/exec": expected, "/job": LOWEST_WEIGHT}


def test_ancestor_of_the_exec_cgroup_gets_the_minimum_weight():
    assert decide(["/web"], ["/jobs/exec"], implied=["/jobs/exec"])[0] == {"/jobs": LOWEST_WEIGHT}


def cgroupfs(root, level="", pod=""):
    return "/".join(filter(None, (f"{root}/kubepods", level, pod and f"pod{pod}")))


def systemd(root, level="", pod=""):
    words = list(filter(None, (root.strip("/"), "kubepods", level, pod and f"pod{pod}")))
    return "".join(f"/{'-'.join(words[: depth + 1])}.slice" for depth in range(len(words)))


@pytest.fixture(params=[(cgroupfs, ""), (cgroupfs, "/kind"), (systemd, ""), (systemd, "/kind")])
def at(request):
    return partial(*request.param)


def test_a_best_effort_batch_pod_is_idle_once_it_has_a_container(at):
    job, proxy, newborn = (at("besteffort", name) for name in "123")
    others = [f"{job}/app", f"{proxy}/app"]
    assert decide([at("burstable", "4")], [job, newborn], others) == ({job: IDLE}, [])


def test_pods_without_containers_need_no_write_and_no_notice(at):
    protected = [at("burstable", "1"), at("", "2"), "/system.slice/db.service"]
    batch = [at("besteffort", "3"), at("besteffort", "4")]
    assert decide(protected, batch, others=[at("besteffort", "proxy")]) == ({}, [])
    assert decide(protected, batch) == ({at("besteffort"): LOWEST_WEIGHT}, [])


def test_a_batch_pod_with_requests_loses_the_weight_that_they_bought(at):
    batch = [at("burstable", "1"), at("", "2")]
    assert decide([at("burstable", "3")], batch) == (dict.fromkeys(batch, LOWEST_WEIGHT), [])


def test_burstable_batch_pods_beside_a_guaranteed_pod_make_one_notice(at):
    batch = [at("burstable", "1"), at("burstable", "2")]
    marks, [notice] = decide([at("", "3")], batch)
    assert marks == dict.fromkeys(batch, LOWEST_WEIGHT)
    assert (notice.code, notice.path) == ("batch-is-burstable", at("burstable"))


def test_the_cgroups_in_which_protected_pods_will_be_born_are_never_marked(at):
    batch = [at("burstable", "1"), at("besteffort", "2")]
    assert decide(["/web"], batch)[0].keys() == {at("burstable", "1"), at("besteffort")}


@given(st.data(), st.sampled_from([cgroupfs, systemd]), st.sampled_from(["", "/kind"]))
def test_nothing_else_in_or_above_a_kubelets_tree_ever_gets_cpu_idle(data, driver, root):
    levels = st.sampled_from(["", "burstable", "besteffort"])
    places = st.builds(partial(driver, root), levels, st.sampled_from(["", "1", "2"]))
    containers = st.builds(partial(driver, root), levels, st.just("3")).map("{}/app".format)
    batch = data.draw(st.sets(places | containers, min_size=1))
    marks, _ = decide(["/web"], batch)
    assert {path for path in marks if marks[path] == IDLE} <= {driver(root, "besteffort", "3")}


def test_a_unit_without_the_cpu_controller_is_reported_with_its_fix():
    unit = "/system.slice/etl.service"
    marks, [notice] = decide(["/system.slice/web.service"], [unit], no_cpu=[unit])
    assert marks == {}
    assert "systemctl set-property --runtime etl.service" in notice.fix
