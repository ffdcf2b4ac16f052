"""One guest from start to end."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lab import host, job, kernel, pinning, qemu, qemu_install, relay
from lab.errors import LabError
from lab.guest import tunnel
from lab.spec import GuestSpec

QEMU_LOG = "qemu.log"
QEMU_EXIT_TIMEOUT_S = 5


def run(spec: GuestSpec) -> int:
    """Boot, run the command and return its exit status. Only a lost guest leaves files."""
    host_cpus = _plan_kvm(spec) if spec.kvm else []
    image = kernel.find_image(spec.kernel)
    _install_missing(spec)
    if not (spec.kvm or spec.icount):
        host.say("this guest is emulated, so its timings mean little")
    guests_dir = host.cache_dir() / "guests"
    guests_dir.mkdir(parents=True, exist_ok=True)
    end_mark = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(dir=guests_dir) as name:
        job_dir = Path(name).resolve()
        job.write(spec, job_dir, end_mark)
        try:
            with _running_qemu(spec, image, job_dir) as (pid, ports):
                if host_cpus and not pinning.apply(pid, host_cpus):
                    raise relay.GuestLostError(started=False, timed_out=False)
                relay.forward_stdin(ports.stdin)
                tunnel.serve_host(ports.tunnel, spec.host_ports)
                return relay.relay(ports, end_mark, spec.boot_timeout_s, spec.timeout_s)
        except relay.GuestLostError as loss:
            log = job_dir.with_suffix(".log")
            parts = (job_dir / qemu.CONSOLE_LOG, job_dir / QEMU_LOG)
            log.write_bytes(b"".join(part.read_bytes() for part in parts if part.exists()))
            raise explain(loss, spec, log) from None


def explain(loss: relay.GuestLostError, spec: GuestSpec, log: Path) -> LabError:
    """Say what became of the guest, quoting the line of its log that tells."""
    read_log = f"read the console log, {log}"
    if loss.timed_out and loss.started:
        cause = f"the command was still running, or the guest hung, after {spec.timeout_s} s."
        return LabError(cause, f"raise --timeout, or {read_log}")
    if not loss.started and spec.kernel not in kernel.DEBIAN_RELEASE_OF:
        read_log += f", and build the kernel with the options in {kernel.FRAGMENT}"
    if loss.timed_out:
        return LabError(f"the guest did not boot in {spec.boot_timeout_s} s.", read_log)
    when = "before the command ended" if loss.started else "while booting"
    lines = log.read_text(errors="replace").splitlines()
    if panics := [line.partition("not syncing: ")[2] for line in lines if "Kernel panic" in line]:
        return LabError(f"the guest's kernel panicked {when}: {panics[0]}", read_log)
    last_words = f": {lines[-1]}" if lines else "."
    return LabError(f"the guest stopped {when}{last_words}", read_log)


def _plan_kvm(spec: GuestSpec) -> list[int]:
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise LabError(
            "/dev/kvm is missing, or closed to this user.",
            "enable virtualisation and join the kvm group, or leave out --kvm",
        )
    cores = pinning.host_cores(os.sched_getaffinity(0))
    return pinning.plan(cores, spec.cpus, spec.threads_per_core)


def _install_missing(spec: GuestSpec) -> None:
    package_of = {"ip": "iproute2"}
    if spec.systemd:
        package_of |= {"systemctl": "systemd", "dbus-daemon": "dbus"}
    path = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
    if missing := [package_of[name] for name in package_of if not shutil.which(name, path=path)]:
        host.install(*missing)


@contextmanager
def _running_qemu(spec: GuestSpec, image: Path, job_dir: Path) -> Iterator[tuple[int, relay.Ports]]:
    program = qemu_install.find_command(spec.icount)
    with ExitStack() as stack:
        pairs = [socket.socketpair() for _ in relay.Ports._fields]
        ports = relay.Ports(*(stack.enter_context(ours) for ours, _ in pairs))
        fds = [theirs.fileno() for _, theirs in pairs]
        arguments = qemu.build_arguments(spec, image, job_dir, fds)
        terminal = None if spec.interactive else subprocess.DEVNULL
        process = subprocess.Popen(
            # The death signal ends QEMU even if this process is killed outright.
            ["setpriv", "--pdeathsig", "TERM", *program, *arguments],
            stdin=terminal,
            stdout=terminal,
            stderr=stack.enter_context((job_dir / QEMU_LOG).open("wb")),
            pass_fds=fds,
        )
        stack.callback(_stop, process)
        for _, theirs in pairs:
            theirs.close()
        yield process.pid, ports


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()  # Gently first, so that QEMU restores the terminal.
    try:
        process.wait(QEMU_EXIT_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
