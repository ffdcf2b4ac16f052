"""The guest that the user asked for."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class GuestSpec:
    """One boot: the machine, its userland and the command to run."""

    command: tuple[str, ...]
    workdir: Path
    kernel: str
    cpus: int
    threads_per_core: int
    memory_mib: int
    cgroup: str
    systemd: bool
    kvm: bool
    icount: bool
    shares: tuple[Path, ...]
    host_ports: tuple[int, ...]
    boot_timeout_s: float
    timeout_s: float | None
    # The caller's terminal becomes the guest's, instead of three pipes.
    interactive: bool
