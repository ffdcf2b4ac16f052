"""The real daemon against real etcd, kube-apiserver and kube-scheduler, under the chart's RBAC."""

import json
import os
import shutil
import signal
import socket
import time
import uuid
from datetime import datetime, timezone

import pytest
from asking import await_rights, notices, requests, rules, soon

from giveway.kube.nodes import MARK, OFFERED
from giveway.policy.pods import BATCH_CPU, BATCH_MEMORY, QOS_LABEL
from lab.control_plane import NAMESPACE
from lab.pretend_node import BURSTABLE, RunningPod, manifest, pods_url
from support import giveway, giveway_json

pytestmark = pytest.mark.native

DAEMON_SET = [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "cni", "uid": "1"}]
KOORDINATOR = "koordinator-system"
SLOS = "/apis/slo.koordinator.sh/v1alpha1/nodeslos"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PAUSE = f"/api/v1/namespaces/{NAMESPACE}/configmaps/giveway-pause"
# However busy this machine is, there is something to offer.
OFFERING = {
    "kubernetes": {"publishResources": True},
    "colocation": {"cpuReclaimThresholdPercent": 300},
}


@pytest.fixture
def koordinator(plane):
    """Its namespace, and a function that makes an object there for the length of the test."""
    plane.client.post("/api/v1/namespaces", json={"metadata": {"name": KOORDINATOR}})
    made = []

    def make(collection, body):
        plane.send("POST", collection, body)
        made.append(f"{collection}/{body['metadata']['name']}")
        return made[-1]

    yield make
    plane.start_api_server()
    for url in reversed(made):
        plane.client.delete(url)


def offered(site, part="allocatable", node=None):
    has = (node or site.plane.send("GET", site.url))["status"][part]
    return {name: amount for name, amount in has.items() if name in OFFERED}


def writes(daemon):
    return {key: n for key, n in requests(daemon).items() if key[0] in ("create", "patch")}


def test_pods_are_classed_limited_and_paused(site, plane, rig, tmp_path):
    overrides = [
        {"class": "batch", "selector": {"matchLabels": {"tier": "filler"}}},
        {"class": "protect", "namespaces": ["kube-pub*"]},
    ]
    site.install({"classes": overrides})
    expected = {
        site.run(pod): class_
        for pod, class_ in [
            (manifest("web", BURSTABLE), "protect"),
            (manifest("job"), "batch"),
            (manifest("cni", ownerReferences=DAEMON_SET), "other"),
            (manifest("dns", spec={"priorityClassName": "system-cluster-critical"}), "other"),
            (manifest("static", annotations={"kubernetes.io/config.mirror": "ab" * 16}), "other"),
            (manifest("labelled", BURSTABLE, labels={QOS_LABEL: "BE"}), "batch"),
            (manifest("filler", BURSTABLE, labels={"tier": "filler"}), "batch"),
            (manifest("favoured", namespace="kube-public"), "protect"),
            (manifest("pinned", BURSTABLE, labels={QOS_LABEL: "LSE"}), "protect"),
            (manifest("system", labels={QOS_LABEL: "SYSTEM"}), "other"),
            (manifest("bogus", labels={QOS_LABEL: "bogus", "koord-app": "koordlet"}), "batch"),
        ]
    }
    web, job, cni = list(expected)[:3]
    rig.set_weight("kubepods/burstable", 2 if rig.v1 else 1)
    before = rig.settings()
    with site.daemon() as daemon:
        soon(lambda: {pod: site.class_of(daemon, pod) for pod in expected} == expected)
        assert "default/web" in giveway("status", "--state-dir", site.state_dir, "--json").stdout
        with site.contend(daemon, web, job, cni):
            assert not site.is_limited(cni)

        late = site.run(manifest("late", annotations={"koordinator.sh/note": "a\x85b\u2028c"}))
        soon(lambda: "default/late" in [w["name"] for w in daemon.ask()["workloads"]])
        plane.send("PATCH", late.url, {"metadata": {"labels": {QOS_LABEL: "LS"}}})
        soon(lambda: site.class_of(daemon, late) == "protect")
        site.end(late)

        plane.send("PATCH", PAUSE, {"data": {"paused": "true"}})
        soon(lambda: daemon.ask()["state"] == "paused")
        assert (
            "pauses every node" in giveway("resume", "--state-dir", site.state_dir, status=1).stderr
        )
        assert daemon.ask("sync") and rig.settings() == before
        plane.send("PATCH", PAUSE, {"data": {"paused": None}})
        soon(lambda: daemon.ask()["state"] == "enforcing")
        assert daemon.ask("sync") and rig.settings() != before

        rig.make("rival")
        koordlet = rig.spawn(
            "rival", [shutil.copy(shutil.which("sleep"), tmp_path / "koordlet"), "infinity"]
        )
        soon(lambda: daemon.ask()["state"] == "paused")
        assert f"process {koordlet.pid}" in notices(daemon)["koordlet-running"]
        assert daemon.ask("sync") and rig.settings().items() >= before.items()
        rig.remove("rival")
        soon(lambda: daemon.ask()["state"] == "enforcing")

        assert not writes(daemon)
        assert {key[2] for key in requests(daemon)} <= {"200", "404"}
    assert rig.settings() == before


def test_batch_work_is_scheduled_only_on_an_offer_which_outlives_the_daemon(site, plane):
    site.install(**OFFERING)
    plane.start_scheduler()
    try:
        pod = manifest("hungry", {"requests": {BATCH_CPU: "100"}}, labels={QOS_LABEL: "BE"})
        plane.send("POST", pods_url(pod), pod)
        url = f"{pods_url(pod)}/hungry"
        [refusal] = soon(lambda: plane.send("GET", url)["status"].get("conditions"))
        assert f"Insufficient {BATCH_CPU}" in refusal["message"]

        with site.daemon("--dry-run") as daemon:
            soon(lambda: rules(daemon)["offers"]["reason"] == "offering")
            daemon.ask("sync")
            assert not writes(daemon)
        assert not offered(site)
        assert "nodeName" not in plane.send("GET", url)["spec"]

        with site.daemon() as daemon:
            assert soon(lambda: plane.send("GET", url)["spec"].get("nodeName")) == site.name
            node = plane.send("GET", site.url)
            first = offered(site, "allocatable", node)
            assert first == offered(site, "capacity", node)
            assert tuple(first) == OFFERED
    finally:
        plane.stop("kube-scheduler")

    with site.daemon() as daemon:
        assert offered(site).keys() == first.keys()
        zeros = dict.fromkeys(OFFERED, "0")  # As a kubelet that registers again.
        plane.send("PATCH", f"{site.url}/status", {"status": {"capacity": zeros}})
        soon(lambda: offered(site, "capacity")[BATCH_CPU] != "0")
        assert not daemon.events("withdrew")

        settings = site.config.read_text()
        site.config.write_text(
            settings.replace("publishResources: true", "publishResources: false")
        )
        daemon.process.send_signal(signal.SIGHUP)
        soon(lambda: not offered(site) and not offered(site, "capacity"))
        assert MARK not in plane.send("GET", site.url)["metadata"]["labels"]


def test_nothing_is_published_or_enforced_beside_koordinator(site, plane, koordinator):
    site.install(**OFFERING)
    now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    held = {"holderIdentity": "koord-manager-0", "renewTime": now, "leaseDurationSeconds": 600}
    lease = koordinator(
        f"/apis/coordination.k8s.io/v1/namespaces/{KOORDINATOR}/leases",
        {"metadata": {"name": "koordinator-manager"}, "spec": held},
    )
    theirs = {BATCH_CPU: "7"}
    plane.send(
        "PATCH", f"{site.url}/status", {"status": {"capacity": theirs, "allocatable": theirs}}
    )
    koordlet = site.run(
        manifest("koordlet", namespace=KOORDINATOR, labels={"koord-app": "koordlet"})
    )
    with site.daemon() as daemon:
        soon(lambda: daemon.ask()["state"] == "paused")
        assert "koordinator-system/koordlet" in notices(daemon)["koordlet-running"]
        site.end(koordlet)
        soon(lambda: "koordinator-publishes" in notices(daemon))
        assert (offered(site), writes(daemon)) == (theirs, {})

        plane.send("PATCH", lease, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
        soon(lambda: len(offered(site)) == 4)
        soon(lambda: "koordinator-publishes" not in notices(daemon))


def test_withdraw_clears_only_our_nodes_and_works_from_inside_a_pod(site, plane, tmp_path):
    site.install(**OFFERING)
    theirs = {"status": {"capacity": {BATCH_CPU: "7"}, "allocatable": {BATCH_CPU: "7"}}}
    plane.send("PATCH", f"{site.url}/status", theirs)
    names = [f"{site.name}-{number}" for number in range(3)]
    for name in names:
        plane.send(
            "POST", "/api/v1/nodes", theirs | {"metadata": {"name": name, "labels": {MARK: "true"}}}
        )
    collections = {
        "ServiceAccount": f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts",
        "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    }
    hooks = {found["kind"]: found for found in plane.hook_objects()}
    for kind, collection in collections.items():
        plane.send("POST", collection, hooks[kind])
    job = hooks["Job"]["spec"]["template"]["spec"]
    await_rights(plane, job["serviceAccountName"])

    account = tmp_path / "run/secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text(plane.token(job["serviceAccountName"]))
    (account / "namespace").write_text(NAMESPACE)
    shutil.copy(plane.authority, account / "ca.crt")
    mounting = 'mount --bind "$0" /var/run && exec "$@"'
    inside = {
        "prefix": ["unshare", "--mount", "sh", "-c", mounting, tmp_path / "run"],
        "env": os.environ
        | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)},
    }
    command = job["containers"][0]["command"][1:]
    assert giveway_json(*command, **inside) == {"withdrawn": names, "failed": {}}
    assert giveway(*command, **inside).stdout == "nothing to withdraw\n"
    for name in names:
        node = plane.send("GET", f"/api/v1/nodes/{name}")
        assert "batch" not in json.dumps([node["status"], node["metadata"].get("labels")])
        plane.send("DELETE", f"/api/v1/nodes/{name}")
    assert offered(site) == {BATCH_CPU: "7"}

    outside = ("withdraw", "--kubeconfig", site.kubeconfig)
    assert "no Node nosuch" in giveway(*outside, "--node-name", "nosuch", status=1).stderr
    site.install()
    soon(lambda: plane.client_for(plane.token()).patch(f"{site.url}/status").status_code == 403)
    assert "grant the verbs" in giveway(*outside, status=1).stderr
    giveway("withdraw", "--kubeconfig", plane.admin_kubeconfig)
    assert not offered(site)


def test_a_disruption_budget_blocks_one_victim_and_the_next_is_taken(site, plane):
    thresholds = {
        "memoryAllocatableEvictThresholdPercent": 100,
        "memoryAllocatableEvictLowerPercent": 90,
        "allocatableEvictPriorityThreshold": 5999,
    }
    site.install(evictors={"memoryAllocatable": True}, resourceUsedThresholdWithBE=thresholds)
    has = {BATCH_MEMORY: "3584Mi"}
    plane.send("PATCH", f"{site.url}/status", {"status": {"capacity": has, "allocatable": has}})
    pods = {
        name: site.run(
            manifest(
                name,
                {"requests": {BATCH_MEMORY: "1Gi"}},
                labels={"app": name, QOS_LABEL: "BE", "koordinator.sh/eviction-enabled": "true"},
                annotations={"koordinator.sh/eviction-priority": str(order)},
                ownerReferences=DAEMON_SET if name == "agent" else [],
            )
        )
        for order, name in enumerate(["agent", "guarded", "second", "spared"])
    }
    budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    plane.send("POST", budgets, {"metadata": {"name": "guard"}, "spec": budget})
    counted = {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}
    plane.send("PATCH", f"{budgets}/guard/status", {"status": counted})
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    plane.send("PATCH", f"{pods['guarded'].url}/status", ready)
    # On v1 the scratch tree has another path in the memory hierarchy, which only a member shows.
    homes = [pod.cgroup if site.rig.v1 else pod.container for pod in pods.values()]
    sleepers = [site.rig.spawn(home, ["sleep", "infinity"]) for home in homes]

    def evicted():
        found = {name: plane.send("GET", pod.url)["metadata"] for name, pod in pods.items()}
        return [name for name, metadata in found.items() if "deletionTimestamp" in metadata]

    with site.daemon() as daemon:
        events = "/api/v1/namespaces/default/events?fieldSelector=source=giveway"
        [event] = soon(lambda: plane.send("GET", events)["items"])
        assert (event["involvedObject"]["uid"], event["reason"]) == (pods["second"].uid, "Evicted")
        assert "MemoryAllocatableEvict" in event["message"]
        assert "4.0 GiB" in event["message"]
        soon(lambda: "evicting" not in [rule["reason"] for rule in rules(daemon).values()])
        assert evicted() == ["second"]
        assert writes(daemon) == {
            ("create", "pods/eviction", "429"): 1,
            ("create", "pods/eviction", "201"): 1,
            ("create", "events", "201"): 1,
        }
        assert "disruption budget guard" in daemon.log()
        assert all(sleeper.poll() is None for sleeper in sleepers)  # That is the kubelet's job.


def node_slo_definition():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": "nodeslos.slo.koordinator.sh"},
        "spec": {
            "group": "slo.koordinator.sh",
            "scope": "Cluster",
            "names": {"kind": "NodeSLO", "plural": "nodeslos"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }


def node_slo(name, spec):
    kind = {"apiVersion": "slo.koordinator.sh/v1alpha1", "kind": "NodeSLO"}
    return kind | {"metadata": {"name": name}, "spec": spec}


def test_imports_take_effect_and_a_bad_edit_does_not_even_after_a_restart(site, plane, koordinator):
    site.install()
    job, cni = site.run(manifest("job")), site.run(manifest("cni", ownerReferences=DAEMON_SET))
    limited = job.container if site.rig.v1 else job.cgroup
    suppress = {"enable": True, "cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 0}

    def budget_percent():
        figures = rules(daemon).get("suppress", {}).get("figures", {})
        return round(figures.get("budget_milli", 0) / 10 / os.cpu_count())

    def edit(percent):
        spec = {"resourceUsedThresholdWithBE": {"cpuSuppressMinPercent": percent}}
        plane.send("PATCH", f"{SLOS}/{site.name}", {"spec": spec})

    with site.daemon() as daemon:
        strategies = {
            "clusterStrategy": suppress | {"cpuSuppressMinPercent": 10},
            "nodeStrategies": [
                {"nodeSelector": {"matchLabels": {"pool": "b"}}, "cpuSuppressMinPercent": 20}
            ],
        }
        koordinator(
            f"/api/v1/namespaces/{KOORDINATOR}/configmaps",
            {
                "metadata": {"name": "slo-controller-config"},
                "data": {"resource-threshold-config": json.dumps(strategies)},
            },
        )
        koordinator(CRDS, node_slo_definition())
        soon(lambda: budget_percent() == 10)
        soon(lambda: site.rig.cores(limited) <= 0.1 * os.cpu_count())
        plane.send("PATCH", site.url, {"metadata": {"labels": {"pool": "b"}}})
        soon(lambda: budget_percent() == 20)

        slo = node_slo(site.name, {"resourceUsedThresholdWithBE": suppress})
        soon(lambda: plane.client.post(SLOS, json=slo).is_success)
        edit(30)
        soon(lambda: budget_percent() == 30, 400)  # An absent CRD is asked for ever more rarely.
        edit(130)
        assert "cpuSuppressMinPercent" in soon(lambda: notices(daemon).get("import-rejected"))
        assert budget_percent() == 30

    with socket.socket() as closed:  # The same cluster, with an API server that is away.
        closed.bind(("127.0.0.1", 0))
        working = site.kubeconfig.read_text()
        site.kubeconfig.write_text(working.replace(f":{plane.port}", f":{closed.getsockname()[1]}"))
        with site.daemon() as daemon:
            soon(lambda: budget_percent() == 30)
            assert site.class_of(daemon, cni) == "other"
            soon(lambda: "api-unreachable" in notices(daemon))
    site.kubeconfig.write_text(working)
    with site.daemon() as daemon:
        soon(lambda: "import-rejected" in notices(daemon) and budget_percent() == 30)
        edit(40)
        soon(lambda: budget_percent() == 40)
        assert "import-rejected" not in notices(daemon)


def test_protection_does_not_lapse_while_the_api_server_is_down_for_a_minute(
    site, plane, koordinator
):
    site.install(reflex=True, standing=True)
    burst = json.dumps({"clusterStrategy": {"policy": "cpuBurstOnly"}})
    koordinator(
        f"/api/v1/namespaces/{KOORDINATOR}/configmaps",
        {"metadata": {"name": "slo-controller-config"}, "data": {"cpu-burst-config": burst}},
    )
    web, job = site.run(manifest("web", BURSTABLE)), site.run(manifest("job"))
    cni = site.run(manifest("cni", ownerReferences=DAEMON_SET))
    doomed = site.run(manifest("doomed"))
    secrets = f"/api/v1/namespaces/{NAMESPACE}/secrets"
    plane.send("POST", secrets, {"metadata": {"name": "anchor"}})
    old_token = plane.token(boundObjectRef={"apiVersion": "v1", "kind": "Secret", "name": "anchor"})
    new_token, token_file = plane.token(), plane.folder / "daemon.token"
    token_file.write_text(old_token)

    def protection_holds(daemon, victim):
        assert daemon.ask()["state"] == "enforcing"
        assert [site.class_of(daemon, pod) for pod in (web, job, cni)] == [
            "protect",
            "batch",
            "other",
        ]
        assert "burst" in rules(daemon)
        with site.contend(daemon, web, victim):
            assert not site.is_limited(cni)

    with site.daemon() as daemon:
        soon(lambda: sum(n for key, n in requests(daemon).items() if key[0] == "watch") >= 4)
        known = site.state_dir / "cluster"
        soon(lambda: "burst" in rules(daemon) and doomed.uid in known.read_text())
        plane.send("DELETE", f"{secrets}/anchor")
        plane.stop("kube-apiserver")
        back_s = time.monotonic() + 60
        soon(lambda: "api-unreachable" in notices(daemon))
        token_file.write_text(new_token)
        protection_holds(daemon, job)

        uid = str(uuid.uuid4())
        unheard = RunningPod("", uid, *site.make_cgroups(uid, "BestEffort"))
        soon(lambda: site.class_of(daemon, unheard) == "batch")
        while time.monotonic() < back_s:
            protection_holds(daemon, unheard)
            time.sleep(min(max(back_s - time.monotonic(), 0), 8))
        attempts = requests(daemon)["watch", "pods", "none"]
        assert attempts < 20 + (time.monotonic() - back_s) // 8  # The back-off is 8 s by now.

        assert doomed.uid in known.read_text()
        plane.etcdctl("del", "/registry/pods/default/doomed")
        site.rig.remove(doomed.cgroup)
        plane.start_api_server()
        assert plane.client_for(old_token).get("/api/v1/nodes").status_code == 401
        soon(lambda: doomed.uid not in known.read_text())
        # A server that is still starting may refuse the watch before it can say 410 Gone.
        answers = {key[2] for key in requests(daemon) if key[:2] == ("watch", "pods")}
        expired = [event["kind"] for event in daemon.events("watch-expired")]
        assert "pods" in expired or answers - {"200", "none"}
        site.run(manifest("after"))
        soon(lambda: "default/after" in [w["name"] for w in daemon.ask()["workloads"]])


def test_with_no_api_server_at_all_the_tree_gives_the_classes(rig, tmp_path):
    web, job = (f"kubepods/{level}/pod{uuid.uuid4()}" for level in ("burstable", "besteffort"))
    for pod in (web, job, f"kubepods/besteffort/pod{uuid.uuid4().hex}"):
        rig.make(f"{pod}/main")
    rig.spawn(f"{job}/main", ["sleep", "infinity"])
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"kubernetes": {"enable": True, "cgroupRoot": rig.top}}))
    with rig.daemon("--config", str(config)) as daemon:
        classes = {workload["path"]: workload["class"] for workload in daemon.ask()["workloads"]}
        assert classes == {rig.path(web): "protect", rig.path(job): "batch"}
        assert "no-api-server" in notices(daemon)

        config.write_text("{}")
        daemon.process.send_signal(signal.SIGHUP)
        assert "kubernetes.enable" in soon(lambda: notices(daemon).get("reload-rejected"))
