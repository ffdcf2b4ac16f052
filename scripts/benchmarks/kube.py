"""The daemon on a node of 250 pods: its footprint, a new pod's wait, and reactions in a relist."""

import http.server
import json
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks import reaction
from benchmarks.bench import Bench, Result, Target, progress, scraping
from benchmarks.footprint import measure
from giveway.demo.daemon import ChildDaemon
from lab.control_plane import ControlPlane, Object
from lab.pretend_node import BURSTABLE, PretendNode, manifest

_PODS = 250
_RELIST_EVERY_S = 11  # Any sooner, and the daemon would back off.
_EVERYTHING = {"kubernetes": {"publishResources": True}, "evictors": {"cpuDelay": True}}


def _pod(number: int) -> Object:
    """With about as many labels and variables as a Deployment's pod has."""
    labels = {f"example.com/label-{n}": f"value-{number}-{n}" for n in range(8)}
    pod = manifest(f"pod-{number}", BURSTABLE if number % 2 else None, labels=labels)
    variables = [{"name": f"VARIABLE_{n}", "value": "x" * 60} for n in range(40)]
    pod["spec"]["containers"][0]["env"] = variables
    return pod


def _daemon(config: Path, kubeconfig: Path, node: PretendNode) -> ChildDaemon:
    files = ("--config", str(config), "--kubeconfig", str(kubeconfig))
    return ChildDaemon("--kubernetes", "--node-name", node.name, *files)


def _new_pod_waits_s(bench: Bench, node: PretendNode, daemon: ChildDaemon) -> list[float]:
    """From a pod's cgroups being there to the end of the round that takes it on."""
    born_s = {}
    for _ in bench.runs(20):
        time.sleep(random.uniform(1, 2))
        cgroup, _ = node.make_cgroups(str(uuid.uuid4()), "BestEffort")
        born_s[bench.scratch.path(cgroup)] = time.time()
    time.sleep(2)
    found = {
        event["path"]: event["time"].replace("Z", "+00:00") for event in daemon.events("found")
    }
    return [datetime.fromisoformat(found[path]).timestamp() - at_s for path, at_s in born_s.items()]


@contextmanager
def _relisting(listing: Object) -> Iterator[int]:
    """The port of a server that repeats every pod twice a second, then expires the watch."""
    whole = json.dumps(listing).encode()
    events = (json.dumps({"type": "MODIFIED", "object": pod}) for pod in listing["items"])
    repeated = "".join(f"{event}\n" for event in events).encode()

    class Replay(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not self.path.startswith("/api/v1/pods"):
                self.wfile.write(b"HTTP/1.0 404 Not Found\r\n\r\n")
                return
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            with suppress(OSError):
                for _ in range(2 * _RELIST_EVERY_S if "watch=" in self.path else 0):
                    self.wfile.write(repeated)
                    time.sleep(0.5)
                expired = b'{"type": "ERROR", "object": {"code": 410}}\n'
                self.wfile.write(expired if "watch=" in self.path else whole)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def run(bench: Bench) -> Result:
    """Each pod has a sandbox, and a container that wakes ten times a second."""
    scratch, seconds = bench.scratch, 15 * len(bench.runs(4))
    confined = {"cgroupRoot": scratch.top}
    rows: list[dict[str, Any]] = []
    with ControlPlane(bench.folder) as plane:
        node = PretendNode(plane, scratch)
        pods = [node.run(_pod(number)) for number in range(_PODS)]
        for seed, pod in enumerate(pods):
            load = [bench.load, "serve", "1", "3600", str(seed), "1000", "10", "10"]
            scratch.spawn(pod.container, load)
        listing = plane.send("GET", "/api/v1/pods")
        for phase, settings in (("publishing and evicting", _EVERYTHING), ("defaults", {})):
            cluster = settings.get("kubernetes", {}) | confined
            config = plane.install(config=settings | {"kubernetes": cluster})
            kubeconfig = plane.kubeconfig("daemon", plane.token())
            with _daemon(config, kubeconfig, node) as daemon:
                time.sleep(5)
                rows.append(measure(daemon, phase, seconds))
                if not settings:
                    waits_s = _new_pod_waits_s(bench, node, daemon)
    with _relisting(listing) as port:
        real, replayed = f"https://127.0.0.1:{plane.port}", f"http://127.0.0.1:{port}"
        kubeconfig.write_text(kubeconfig.read_text().replace(real, replayed))
        with _daemon(config, kubeconfig, node) as daemon, scraping(daemon, 15):
            progress("kube: relisting")
            cgroups = pods[1].container, pods[0].container
            duration_s = 3 * _RELIST_EVERY_S * bench.scale
            reactions = reaction.measure_reactions(bench, *cgroups, duration_s, seed=1)
    targets = [
        Target("percent of a core, calm", rows[1]["cpu_percent"], at_most=1.5),
        Target("PSS, MiB", max(row["pss_alone_mib"] for row in rows), at_most=96),
        Target("a new batch pod's longest wait, s", max(waits_s), at_most=1),
        Target(
            "runnable to running while relisting, p99 ms",
            reaction.compute_percentile_ms(reactions, 99),
            at_most=reaction.TARGET_P99_MS,
        ),
    ]
    return Result(rows, targets)
