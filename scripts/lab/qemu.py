"""QEMU's command line, and the guest kernel's."""

from collections.abc import Sequence
from pathlib import Path

from lab import host, mounts
from lab.spec import GuestSpec

CONSOLE_LOG = "console.log"
ICOUNT_TIMER_PERIOD_US = 25
SYSTEMD_CGROUP_FLAGS = {
    "v2": "systemd.unified_cgroup_hierarchy=1",
    "hybrid": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=0",
    "v1": "systemd.unified_cgroup_hierarchy=0 systemd.legacy_systemd_cgroup_controller=1",
}


def build_arguments(
    spec: GuestSpec, image: Path, job_dir: Path, port_fds: Sequence[int]
) -> list[str]:
    """Describe the machine. The sockets in `port_fds` become virtio ports 1, 2 and so on."""
    cores = spec.cpus // spec.threads_per_core
    argv = [
        *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-name", "giveway-lab,debug-threads=on"),  # Pinning finds the vCPUs by thread name.
        *("-machine", "pc", "-m", f"{spec.memory_mib}M"),
        *("-smp", f"{spec.cpus},sockets=1,cores={cores},threads={spec.threads_per_core}"),
        *("-kernel", str(image), "-append", kernel_line(spec, job_dir)),
        *("-chardev", f"file,id=console,path={_escape(job_dir / CONSOLE_LOG)}"),
        *("-serial", "chardev:console"),
        *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci,max_ports=8"),
        *_export("root", "/dev/root", Path("/"), "readonly=on"),
    ]
    if spec.kvm:
        # AMD processors show their siblings only with topoext.
        argv += ["-accel", "kvm", "-cpu", "host,topoext=on" if _is_amd() else "host"]
    else:
        # Multi-threaded emulation hangs on writes to cpu.max. Nehalem is the oldest model that
        # runs numpy's wheels, and so the least work to emulate.
        argv += ["-accel", "tcg,thread=single", "-cpu", "Nehalem"]
    if spec.icount:
        # One instruction is 1 ns, and idle time is skipped instead of following the host's clock.
        argv += ["-icount", "shift=0,sleep=off"]
        # QEMU divides the time until its next virtual timer among the CPUs and runs them in turn,
        # so a periodic timer bounds how long one CPU waits for the others. A packet filter on an
        # unconnected hub provides such a timer without interrupting the guest.
        timer = f"filter-buffer,id=timer,netdev=hub,interval={ICOUNT_TIMER_PERIOD_US}"
        argv += ["-netdev", "hubport,id=hub,hubid=0", "-object", timer]
    for index, folder in enumerate(spec.shares):
        tag = mounts.share_tag(index)
        argv += _export(tag, tag, folder, "readonly=off")
    for number, fd in enumerate(port_fds, start=1):
        argv += ["-chardev", f"socket,id=port{number},fd={fd}"]
        argv += ["-device", f"virtserialport,chardev=port{number},nr={number}"]
    if spec.interactive:
        argv += ["-chardev", "stdio,id=tty,signal=off", "-device", "virtconsole,chardev=tty,nr=0"]
    return argv


def kernel_line(spec: GuestSpec, job_dir: Path) -> str:
    """Boot straight from the host's files, so that no initramfs is needed."""
    words = [
        "console=ttyS0 loglevel=5",
        "oops=panic panic=-1",  # With -no-reboot, a crash ends QEMU at once.
        "no_timer_check",  # On a busy host the check fails by chance, and panics.
        "schedstats=enable psi=1 dummy.numdummies=0",
        f"root=/dev/root ro rootfstype=9p rootflags={mounts.NINEP_OPTIONS},cache=loose",
    ]
    if not spec.kvm:
        words.append("mitigations=off tsc=reliable")
    if spec.systemd:
        words += [SYSTEMD_CGROUP_FLAGS[spec.cgroup], "systemd.hostname=lab"]
        words.append("SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1")  # From 256, v1 needs this too.
    words.append(f'init=/bin/sh -- "{host.LAB_DIR}/guest/init.sh" "{job_dir}"')
    return " ".join(words)


def _export(name: str, tag: str, folder: Path, access: str) -> list[str]:
    # The remapping keeps inode numbers distinct where the folder spans several file systems.
    backend = f"local,id={name},path={_escape(folder)},security_model=none,multidevs=remap"
    device = f"virtio-9p-pci,fsdev={name},mount_tag={tag}"
    return ["-fsdev", f"{backend},{access}", "-device", device]


def _escape(path: Path) -> str:
    return str(path).replace(",", ",,")


def _is_amd() -> bool:
    return "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
