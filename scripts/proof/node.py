"""A guest with systemd, containerd and a kubelet, driven through a shell."""

import json
import secrets
import shlex
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lab import host
from lab.control_plane import Object
from lab.errors import LabError
from proof import image
from proof.cluster import LOAD_IMAGE, NODE, NODE_URL, Cluster, is_ready, wait_for

CGROUPS = "/sys/fs/cgroup"
# The guest's root is an overlay, and a container's overlay cannot lie on another.
_CONTAINERD = """version = 2
root = "/tmp/images"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{SystemdCgroup = {systemd}}}
"""
_SETTINGS = (
    "cpu.{idle,max,max.burst,weight}",
    "cpuset.cpus",
    "memory.{min,low,high,max,oom.group}",
)


def _pack_load(archive: Path) -> None:
    layer = archive.with_suffix(".layer")
    with tarfile.open(layer, "w", dereference=True) as tar:
        tar.add(str(shutil.which("busybox")), "busybox")
    image.pack(layer, archive, LOAD_IMAGE, ["/busybox", "sleep", "inf"])


class Node:
    def __init__(self, cluster: Cluster, driver: str) -> None:
        self._cluster, self._driver = cluster, driver
        self._end_mark = secrets.token_hex()
        systemd = driver == "systemd"
        self.kubepods = "/kubepods.slice" if systemd else "/kubepods"
        self.besteffort = self.kubepods + (
            "/kubepods-besteffort.slice" if systemd else "/besteffort"
        )

    def __enter__(self) -> "Node":
        machine = ("--systemd", "--cpus=2", "--memory=4096", "--timeout=0")
        links = (f"--share={self._cluster.folder}", f"--host-port={self._cluster.port}")
        self._vm = subprocess.Popen(
            [host.CHECKOUT / "scripts/vm", *machine, *links, "--", "bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        with self._vm:
            self._vm.terminate()

    def run(self, script: str) -> str:
        """Its output, with standard error. It must succeed."""
        assert self._vm.stdin and self._vm.stdout
        line = f"(set -e; eval {shlex.quote(script)}) </dev/null 2>&1; echo {self._end_mark}$?"
        print(line, file=self._vm.stdin, flush=True)
        lines = []
        for line in self._vm.stdout:
            last, ended, status = line.partition(self._end_mark)
            lines.append(last)
            if ended:
                output = "".join(lines).strip()
                assert int(status) == 0, f"`{script}` failed: {output}"
                return output
        raise LabError("the guest has stopped.", "see the messages above")

    def giveway(self, arguments: str) -> Any:
        """The checkout's command, run on the node itself."""
        return json.loads(self.run(f"{host.CHECKOUT}/.venv/bin/giveway {arguments} --json"))

    def read_metrics(self) -> list[str]:
        """Return the lines that the chart's daemon serves on the guest's loopback."""
        return self.run("busybox wget -Y off -qO- http://127.0.0.1:9747/metrics").splitlines()

    @contextmanager
    def run_loads(self, loads: Sequence[tuple[str, str]]) -> Iterator[None]:
        """Run each (cgroup, command) of `loads` in the background until the block ends."""
        pids = [
            self.run(
                f"(echo 0 >{CGROUPS}{cgroup}/cgroup.procs; exec {command}) &>/dev/null & echo $!"
            )
            for cgroup, command in loads
        ]
        try:
            yield
        finally:
            self.run(f"kill {' '.join(pids)}")

    def start(self, archive: Path) -> None:
        folder = self._cluster.folder
        _pack_load(folder / "load.tar")
        systemd = json.dumps(self._driver == "systemd")
        (folder / "containerd.toml").write_text(
            _CONTAINERD.format(sandbox=LOAD_IMAGE, systemd=systemd)
        )
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": self._driver,
            "enableServer": False,
            "makeIPTablesUtilChains": False,
            "localStorageCapacityIsolation": False,  # It cannot measure the guest's root.
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,  # No image could be pulled again.
            "resolvConf": "",
        }
        (folder / "kubelet.json").write_text(json.dumps(kubelet))
        self.run(f"""
            mkdir -p /var/lib/kubelet /etc/cni/net.d
            ip address add 192.0.2.1/32 dev lo
            mount -t tmpfs kubelet /var/lib/kubelet
            # Pods use the host's network, but a Node without any CNI is never ready.
            echo '{{"cniVersion":"0.3.1","name":"lo","type":"loopback"}}' >/etc/cni/net.d/lo.conf
            cp {folder}/containerd.toml /etc/containerd/config.toml
            systemctl start containerd
            for archive in {folder}/load.tar {archive}; do
                ctr --namespace k8s.io images import $archive
            done""")
        self.start_kubelet()
        wait_for("the Node", lambda: self._cluster.client.get(NODE_URL).is_success)
        wait_for("the Node to be ready", lambda: is_ready(self._cluster.send("GET", NODE_URL)))

    def start_kubelet(self) -> None:
        """Returns once it has set up its cgroups and begun on its pods. It is not started twice."""
        self.run(f"""
            systemd-run --unit=kubelet --collect -p StandardOutput=truncate:/run/kubelet.log \\
                {self._cluster.kubelet} --config {self._cluster.folder}/kubelet.json \\
                --kubeconfig {self._cluster.admin_kubeconfig} --hostname-override {NODE} \\
                --node-ip 192.0.2.1 --housekeeping-interval 10m -v 2
            until grep -qs 'SyncLoop ADD\\|SyncLoop UPDATE' /run/kubelet.log; do
                systemctl is-active --quiet kubelet || {{ tail -n 1 /run/kubelet.log; false; }}
                sleep 1
            done""")

    def stop_kubelet(self) -> None:
        self.run("systemctl stop kubelet; rm /run/kubelet.log")

    def cgroup(self, pod: Object) -> str:
        pattern = pod["metadata"]["uid"].replace("-", "?")
        found = self.run(f"find {CGROUPS}{self.kubepods} -maxdepth 2 -name '*pod{pattern}*'")
        return found.removeprefix(CGROUPS)

    def container(self, pod: Object) -> str:
        name = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        return self.run(f"echo {CGROUPS}{self.cgroup(pod)}/*{name}*").removeprefix(CGROUPS)

    def read(self, cgroup: str, file: str) -> str:
        return self.run(f"cat {CGROUPS}{cgroup}/{file}")

    def wait_for(self, cgroup: str, file: str, value: str) -> None:
        wait_for(f"{value} in {cgroup}/{file}", lambda: self.read(cgroup, file) == value)

    def write(self, cgroup: str, file: str, value: object) -> None:
        self.run(f"echo {value} >{CGROUPS}{cgroup}/{file}")

    def settings(self) -> dict[str, str]:
        """Of every cgroup in the kubelet's tree, by file."""
        files = f"{CGROUPS}{self.kubepods}/**/{{{','.join(_SETTINGS)}}}"
        # A pod that is ending may go between the listing and the reading.
        lines = self.run(f"shopt -s globstar; grep -s '' {files} || true").splitlines()
        return dict(line.removeprefix(CGROUPS).split(":") for line in lines)

    def cookies(self, cgroup: str) -> set[str | None]:
        return {thread["cookie"] for thread in self.giveway(f"cookie get {cgroup}")["threads"]}

    def logs(self) -> str:
        """What helps to explain a failure."""
        return self.run("tail -n 15 /run/kubelet.log /var/log/pods/giveway_*/*/*.log || true")
