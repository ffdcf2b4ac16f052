"""What is proved, in order. Each check leaves the node as the next one needs it."""

from collections.abc import Callable
from typing import Any

from lab.control_plane import Object
from proof.cluster import Cluster, pod_spec, wait_for
from proof.node import Node

_REQUEST = {"requests": {"cpu": "300m"}}
_BATCH_LABEL = {"koordinator.sh/qosClass": "BE"}
# Each pod's resources, labels and class. The DaemonSet `proxy` stands for kube-proxy.
_PODS: dict[str, tuple[Object, dict[str, str], str]] = {
    "db": ({"limits": {"cpu": "500m", "memory": "64Mi"}}, {}, "protect"),
    "web": (_REQUEST, {}, "protect"),
    "job": ({}, {}, "batch"),
    "report": (_REQUEST, _BATCH_LABEL, "batch"),
}
_PUBLISHING = {
    "cpuPolicy": "coreSched",
    "kubernetes": {"publishResources": True},
    # So that a figure comes at once, however busy the emulator looks.
    "colocation": {"metricReportIntervalSeconds": 1, "cpuReclaimThresholdPercent": 200},
}
# Under the default settings no quota is written.
_SUPPRESSING = _PUBLISHING | {"resourceUsedThresholdWithBE": {"cpuSuppressPolicy": "cfsQuota"}}
_COUNTS_OUR_POD = ("burstable/cpu.weight", "burstable.slice/cpu.weight")
_BUSY_LOOP = "sh -c 'while :; do :; done'"
_WAKING_LOOP = "sh -c 'while :; do sleep 0.02; done'"

Check = Callable[["Proof"], str | None]
CHECKS: list[Check] = []


def check(step: Check) -> Check:
    """Its docstring is what it shows, and it may return a figure to print with that."""
    CHECKS.append(step)
    return step


class Proof:
    def __init__(self, cluster: Cluster, node: Node) -> None:
        self.cluster, self.node = cluster, node
        self.cgroups: dict[str, str] = {}  # By pod.
        self.kubelets_own: dict[str, str] = {}

    def status(self) -> Any:
        return self.node.giveway("status")

    def container(self, pod: str) -> str:
        return self.node.container(self.cluster.pod(pod))

    def is_suppressed(self) -> bool:
        return not self.node.read(self.cgroups["job"], "cpu.max").startswith("max")

    def pods_start_and_resize(self) -> None:
        self.cluster.start_pod("late", {})
        for name in ("web", "report"):
            self.cluster.resize(name, "600m")
            self.cluster.resize(name, "300m")
        self.cluster.remove_pod("late")
        self.node.run("systemctl daemon-reload")
        refused = self.node.run(
            "{ cat /run/kubelet.log; journalctl; } | grep -i 'weight.*invalid argument' || true"
        )
        assert not refused, refused

    def wait_for_no_trace(self, but: tuple[str, ...] = ()) -> None:
        """The kubelet takes up to a minute to fit its QoS cgroups' weights to the pods."""

        def differences() -> Object:
            now = self.node.settings()
            files = (f for f in self.kubelets_own if not f.endswith(but))
            return {f: now.get(f) for f in files if now.get(f) != self.kubelets_own[f]}

        try:
            wait_for("the kubelet's values", lambda: not differences(), patience_s=120)
        except AssertionError:
            raise AssertionError(f"these are not the kubelet's values: {differences()}") from None
        assert self.node.cookies(self.node.kubepods) == {None}, "cookies are left"


@check
def pods_run(proof: Proof) -> str:
    """the kubelet runs pods of each QoS class"""
    cluster, labels = proof.cluster, {"app": "proxy"}
    template = {"metadata": {"labels": labels}, "spec": pod_spec({})}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    proxy = {"metadata": {"name": "proxy"}, "spec": spec}
    cluster.send("POST", "/apis/apps/v1/namespaces/default/daemonsets", proxy)
    for name, (resources, labels, _) in _PODS.items():
        cluster.start_pod(name, resources, **labels)
        proof.cgroups[name] = proof.node.cgroup(cluster.pod(name))
    proof.cgroups["proxy"] = proof.node.cgroup(cluster.ready_pod("app=proxy"))
    proof.node.run("systemctl daemon-reload")  # By itself, this resets memory.oom.group.
    proof.kubelets_own = proof.node.settings()
    return f"{len(proof.kubelets_own)} cgroup files noted"


@check
def dry_run(proof: Proof) -> None:
    """a dry run decides, and changes nothing"""
    proof.cluster.deploy(mode="dry-run", config=_SUPPRESSING)
    proof.cluster.rolled_out()
    wait_for("a decision", lambda: any(s["knob"] != "cookie" for s in proof.status()["limits"]))
    proof.wait_for_no_trace(but=_COUNTS_OUR_POD)
    assert not proof.cluster.offered()


@check
def starts(proof: Proof) -> str:
    """the daemon starts in the chart's pod, within its memory limit, with no needless notice"""
    proof.cluster.deploy(config=_PUBLISHING)
    pod = proof.cluster.rolled_out()
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0, "it was restarted"
    status = proof.status()
    assert status["state"] == "enforcing" and not status["troubles"], status["troubles"]
    # The pod `report` is Burstable batch work, which is worth a notice.
    assert {n["code"] for n in status["notices"]} == {"batch-is-burstable"}, status["notices"]
    proof.cgroups["giveway"], container = proof.node.cgroup(pod), proof.node.container(pod)
    peak, limit = (int(proof.node.read(container, f"memory.{f}")) >> 20 for f in ("peak", "max"))
    return f"peak {peak} of {limit} MiB"


@check
def classed(proof: Proof) -> None:
    """pods are classed, and a BestEffort DaemonSet is not batch work"""
    classes = {workload["path"]: workload["class"] for workload in proof.status()["workloads"]}
    for name, (_, _, class_) in _PODS.items():
        assert classes.get(proof.cgroups[name]) == class_, f"{name} is not {class_}: {classes}"
    assert classes.get(proof.cgroups["proxy"]) != "batch"


@check
def cookies(proof: Proof) -> None:
    """protected and batch pods have two cookies, and the daemon has none"""
    db, web, job, report, own = (proof.node.cookies(proof.cgroups[n]) for n in (*_PODS, "giveway"))
    assert db == web != job == report and len(web | job) == 2, (db, web, job, report)
    assert None not in web | job and own == {None}, (web, job, own)


@check
def check_fast_path(proof: Proof) -> str:
    """the fast path acts for a protected pod that waits behind a batch pod, and writes no quota"""
    node, web, job = proof.node, proof.container("web"), proof.container("job")

    def has_acted() -> bool:
        decisions = proof.status()["decisions"]
        reasons = {one["reason"] for one in decisions if one["path"] == proof.cgroups["web"]}
        return bool(reasons & {"preempted", "migrated"})

    # The kernel may preempt by itself at a wake-up, but gives batch work turns beside a busy loop.
    loads = [(web, _BUSY_LOOP), (web, _WAKING_LOOP)]
    loads += [(job, f"taskset -c {cpu} {_BUSY_LOOP}") for cpu in (0, 1)]
    with node.run_loads(loads):
        wait_for("a preemption or migration for pod web", has_acted, patience_s=180)
        settings = node.settings()
    changed = {
        file: settings.get(file)
        for file, value in proof.kubelets_own.items()
        if file.endswith("/cpu.max") and settings.get(file) != value
    }
    assert not changed, f"these quotas are not the kubelet's: {changed}"
    metrics = node.read_metrics()
    writes = [line for line in metrics if line.startswith('giveway_writes_total{knob="quota"')]
    assert not writes, f"it wrote a quota: {writes}"
    # The batch floor may have suspended a priority while the loads ran.
    node.wait_for(proof.cgroups["report"], "cpu.weight", "1")
    node.wait_for(proof.cgroups["job"], "cpu.idle", "1")
    counters = ("giveway_nudges_total ", "giveway_migrations_total ")
    return ", ".join(line for line in metrics if line.startswith(counters))


@check
def declared(proof: Proof) -> None:
    """a pod is scheduled on published batch-cpu, and held to what it declared"""
    limits = {"kubernetes.io/batch-cpu": "200", "kubernetes.io/batch-memory": "32Mi"}
    proof.cluster.start_pod("tiered", {"limits": limits}, **_BATCH_LABEL)
    container = proof.container("tiered")
    for file, value in (("cpu.max", "20000 100000"), ("memory.max", str(32 << 20))):
        proof.node.wait_for(container, file, value)
    proof.cluster.remove_pod("tiered")


@check
def upgrade(proof: Proof) -> None:
    """an upgrade never runs two daemons, and the published resources stay throughout"""
    with proof.cluster.offering_throughout():
        proof.cluster.deploy(config=_SUPPRESSING)
        proof.cluster.rolled_out()
        wait_for("a batch quota", proof.is_suppressed)


@check
def pause(proof: Proof) -> None:
    """the fleet-wide pause lifts the limits, and restarts nothing"""
    uid = proof.cluster.rolled_out()["metadata"]["uid"]
    proof.cluster.deploy(config=_SUPPRESSING, paused=True)
    proof.wait_for_no_trace(but=_COUNTS_OUR_POD)
    proof.cluster.deploy(config=_SUPPRESSING)
    wait_for("a batch quota", proof.is_suppressed)
    assert proof.cluster.rolled_out()["metadata"]["uid"] == uid


@check
def restart_while_running(proof: Proof) -> None:
    """while giveway runs, the kubelet restarts, pods start and resize, and systemd reloads"""
    proof.node.stop_kubelet()
    proof.node.start_kubelet()
    proof.pods_start_and_resize()
    wait_for("a batch quota", proof.is_suppressed)


@check
def restart_after_kill(proof: Proof) -> None:
    """the same holds after all of giveway's processes were killed at once"""
    container = proof.node.container(proof.cluster.rolled_out())
    proof.node.stop_kubelet()  # It would start giveway again.
    proof.cluster.deploy(config=_SUPPRESSING, nodeSelector={"no-node": "has-this"})
    wait_for(
        "the pod's deletion",
        lambda: proof.cluster.daemons()[0]["metadata"].get("deletionTimestamp"),
    )
    proof.node.write(container, "cgroup.kill", 1)
    assert proof.is_suppressed() and None not in proof.node.cookies(proof.cgroups["web"])
    proof.node.start_kubelet()
    wait_for("the chart's pod to go", lambda: not proof.cluster.daemons())
    proof.pods_start_and_resize()


@check
def clean_up(proof: Proof) -> None:
    """clean-up mode undoes what the killed daemon left, and withdraws its resources"""
    assert proof.cluster.offered() and None not in proof.node.cookies(proof.cgroups["web"])
    proof.cluster.deploy(mode="clean-up", config=_SUPPRESSING)
    proof.cluster.rolled_out()
    proof.wait_for_no_trace(but=_COUNTS_OUR_POD)
    assert not proof.cluster.offered()


@check
def uninstall(proof: Proof) -> None:
    """uninstalling withdraws the resources, and leaves every cgroup as the kubelet set it"""
    proof.cluster.deploy(config=_SUPPRESSING)
    proof.cluster.rolled_out()
    wait_for("limits and offers", lambda: proof.is_suppressed() and proof.cluster.offered())
    proof.cluster.uninstall()
    proof.wait_for_no_trace()
    assert not proof.cluster.offered()


@check
def take_over(proof: Proof) -> None:
    """the way over resets limits like koordlet's, and the way back leaves none"""
    node, job = proof.node, proof.container("job")
    node.write(node.besteffort, "cpu.idle", 1)
    node.write(node.besteffort, "cpu.max", 20000)
    node.write(proof.cgroups["web"], "memory.min", 1 << 20)
    node.write(job, "memory.high", 1 << 30)
    node.giveway(f"cookie set {job}")
    for cgroup in (node.besteffort, proof.cgroups["job"], job):
        node.write(cgroup, "cpuset.cpus", 0)
    proof.cluster.deploy(takeOver={"enabled": True})
    proof.cluster.rolled_out()
    assert node.read(job, "cpuset.cpus.effective") == node.read("", "cpuset.cpus.effective")
    proof.cluster.uninstall()
    proof.wait_for_no_trace(but=("cpuset.cpus",))


@check
def contrast(proof: Proof) -> str:
    """for contrast, the kubelet with cpu.idle on besteffort"""
    proof.node.stop_kubelet()
    proof.node.write(proof.node.besteffort, "cpu.idle", 1)
    try:
        proof.node.start_kubelet()
    except AssertionError as failure:
        assert "cpu.weight: invalid argument" in str(failure), failure
        return "it fails to start"
    assert proof.node.read(proof.node.besteffort, "cpu.idle") == "0"
    return "it starts, because systemd clears cpu.idle first"
