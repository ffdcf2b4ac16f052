"""Which CPUs the machine has."""

import glob
import os

from monitor.cgroups import read_text
from monitor.cpulists import Cpu, parse_cpu_list


def _cpus(root: str, which: str) -> list[int]:
    with open(os.path.join(root, "sys/devices/system/cpu", which), encoding="ascii") as file:
        return parse_cpu_list(file.read())


def online_cpus(root: str = "/") -> list[int]:
    return _cpus(root, "online")


def sibling_threads(root: str = "/") -> dict[int, list[int]]:
    """For each online CPU, the other online threads of its core."""
    siblings = {}
    for cpu in online_cpus(root):
        try:
            threads = _cpus(root, f"cpu{cpu}/topology/thread_siblings_list")
        except OSError:  # It has just gone offline, or the kernel shows no topology.
            threads = []
        siblings[cpu] = [thread for thread in threads if thread != cpu]
    return siblings


def possible_cpu_count(root: str = "/") -> int:
    """One more than the highest number that a CPU can get, also by being plugged in later."""
    return max(_cpus(root, "possible")) + 1


def is_sched_ext_enabled(root: str) -> bool:
    return (read_text(os.path.join(root, "sys/kernel/sched_ext/state")) or "").strip() == "enabled"


def describe_cpu(root: str, cpu: int) -> Cpu:
    """Where sysfs shows no topology, a CPU is a core of its own in socket 0 and node 0."""
    folder = os.path.join(root, f"sys/devices/system/cpu/cpu{cpu}")
    core = read_text(f"{folder}/topology/core_id") or cpu
    socket = read_text(f"{folder}/topology/physical_package_id") or 0
    nodes = glob.glob("node[0-9]*", root_dir=folder)
    return Cpu(cpu, int(core), int(socket), int(nodes[0].removeprefix("node")) if nodes else 0)
