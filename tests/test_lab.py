"""The parts of `scripts/vm` that can be checked without booting a guest."""

import os
import platform
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from lab import boot, cli, debian, job, kernel, mounts, pinning, qemu, qemu_install, relay
from lab.errors import LabError, UsageError
from lab.guest import tunnel
from lab.spec import GuestSpec


def spec_of(*argv: str) -> GuestSpec:
    return cli.parse(argv, stdin_is_terminal=True)


def test_the_default_guest_is_an_emulated_shell_with_siblings() -> None:
    spec = spec_of()
    assert (spec.kernel, spec.cgroup, spec.cpus, spec.threads_per_core) == ("6.1", "v2", 4, 2)
    assert spec.interactive
    assert spec.timeout_s is None
    assert not spec.kvm


def test_options_after_the_separator_belong_to_the_command() -> None:
    spec = spec_of("--smt", "4", "--", "git", "--kvm", "--", "file")
    assert spec.command == ("git", "--kvm", "--", "file")
    assert (spec.cpus, spec.kvm, spec.interactive) == (8, False, False)


@pytest.mark.parametrize(
    "call",
    [
        "--smt 0",
        "--host-port 65536",
        "--kvm --icount",
        "--icount --smt 2 --cpus 3",
        "--cpus 3",
        "--cpus 512",
        "--memory 2",
        "--timeout -1",
        "--cgroup v3",
        "--share /",
        "--share /sys/fs",
        "--share /no/such/folder",
        "uname",
    ],
)
def test_a_bad_call_is_refused_with_a_fix(call: str) -> None:
    with pytest.raises(UsageError, match=r"^error: .*\n  fix: "):
        spec_of(*call.split())


def test_a_kernel_is_a_series_or_a_file(tmp_path: Path) -> None:
    image = tmp_path / "bzImage"
    with pytest.raises(UsageError, match=r"5\.10, 6\.1, 6\.12"):
        kernel.find_image(str(image))
    image.touch()
    assert kernel.find_image(str(image)) == image


def test_options_change_the_cache_key_and_comments_do_not() -> None:
    key = kernel.cache_key("6.1", "CONFIG_SMP=y\n")
    assert key == kernel.cache_key("6.1", "# Why.\nCONFIG_SMP=y\n")
    assert key != kernel.cache_key("6.1", "CONFIG_SMP=y\n# CONFIG_PSI is not set\n")
    assert key != kernel.cache_key("6.12", "CONFIG_SMP=y\n")


def test_the_mirror_is_debians_main_archive() -> None:
    others = "Debian-Security|http://a.example/\nUbuntu|http://b.example/\n"
    assert debian.pick_mirror(others + "Debian|http://c.example/\n") == "http://c.example/"
    with pytest.raises(LabError, match=debian.MIRROR_VARIABLE):
        debian.pick_mirror(others)


def run_command_script(*command: str, **environment: str) -> bytes:
    script = job.command_script(spec_of("--", *command), {"PATH": os.defpath, **environment})
    return subprocess.check_output(["/bin/sh"], input=os.fsencode(script), env={})


def test_arguments_arrive_byte_for_byte() -> None:
    arguments = [b"", b"a b", b"it's", b"two\nlines", b"$HOME", b"*", b"\xff"]
    output = run_command_script("printf", r"%s\0", *map(os.fsdecode, arguments))
    assert output.split(b"\0")[:-1] == arguments


def test_only_chosen_variables_reach_the_guest() -> None:
    lines = run_command_script("env", CI="true", TOKEN="secret").decode().splitlines()
    assert {"CI=true", "GIVEWAY_GUEST=emulated"} <= set(lines)
    assert "TOKEN=secret" not in lines
    assert "GIVEWAY_ICOUNT=1" not in lines


def test_icount_defaults_to_no_smt_and_longer_timeouts() -> None:
    spec, default_spec = spec_of("--icount", "--cpus", "8", "--", "true"), spec_of("--", "true")
    assert (spec.cpus, spec.threads_per_core) == (8, 1)
    assert (spec.timeout_s, default_spec.timeout_s) == (28800, 3600)
    assert spec.boot_timeout_s > default_spec.boot_timeout_s
    explicit_spec = spec_of("--icount", "--smt", "2", "--timeout", "5")
    assert (explicit_spec.cpus, explicit_spec.threads_per_core) == (4, 2)
    assert explicit_spec.timeout_s == 5


def test_icount_is_exported_to_the_command() -> None:
    script = job.command_script(spec_of("--icount", "--", "env"), {"PATH": os.defpath})
    lines = subprocess.check_output(["/bin/sh"], input=script, env={}, text=True).splitlines()
    assert {"GIVEWAY_ICOUNT=1", "GIVEWAY_GUEST=emulated"} <= set(lines)


def test_icount_adds_a_periodic_virtual_timer(tmp_path: Path) -> None:
    arguments = qemu.build_arguments(spec_of("--icount"), Path("bzImage"), tmp_path, [])
    assert arguments[arguments.index("-icount") + 1] == "shift=0,sleep=off"
    assert arguments[arguments.index("-object") + 1].startswith("filter-buffer,")
    assert "-object" not in qemu.build_arguments(spec_of(), Path("bzImage"), tmp_path, [])


def write_fake_qemu(directory: Path, version: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    program = directory / qemu_install.PROGRAM
    program.write_text(f"#!/bin/sh\necho 'QEMU emulator version {version} (Debian)'\n")
    program.chmod(0o755)


@pytest.fixture
def old_qemu_host(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Simulate Ubuntu with QEMU 8 in bin/ and an empty cache, and return their parent."""
    write_fake_qemu(tmp_path / "bin", "8.2.2")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.defpath}")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"VERSION_CODENAME": "noble"})
    return tmp_path


def test_host_qemu_is_used_when_new_enough(old_qemu_host: Path) -> None:
    assert qemu_install.find_command(icount=False) == [qemu_install.PROGRAM]
    write_fake_qemu(old_qemu_host / "bin", "10.0.2")
    assert qemu_install.find_command(icount=True) == [qemu_install.PROGRAM]


def test_icount_uses_the_cached_qemu_instead_of_an_old_one(old_qemu_host: Path) -> None:
    write_fake_qemu(old_qemu_host / "giveway/qemu/root/usr/bin", "10.0.2")
    assert qemu_install.read_major_version(qemu_install.find_command(icount=True)) == 10


@pytest.mark.usefixtures("old_qemu_host")
def test_icount_without_a_backport_names_the_fix() -> None:
    with pytest.raises(LabError, match=r"fix: put qemu-system-x86_64 of QEMU 10 or newer on PATH"):
        qemu_install.find_command(icount=True)


def test_backport_download_uses_a_private_apt_state(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv(debian.MIRROR_VARIABLE, "http://mirror.example/")
    commands: list[tuple[str, ...]] = []
    debian.download_backport("qemu", "bookworm", tmp_path, lambda *argv, cwd: commands.append(argv))
    update, install = commands
    assert "--download-only" in install
    private_options = {f"-oDir::State::Lists={tmp_path}/lists", f"-oDir::Cache={tmp_path}"}
    assert private_options <= set(update) & set(install)
    assert "http://mirror.example/ bookworm-backports" in (tmp_path / "sources.list").read_text()


def test_only_shares_are_exported_writable(tmp_path: Path) -> None:
    folder = tmp_path / "a,b"
    folder.mkdir()
    argv = qemu.build_arguments(spec_of("--share", str(folder)), Path("bzImage"), tmp_path, [])
    root, share = (word for word in argv if word.startswith("local,"))
    assert ",path=/," in root
    assert root.endswith("readonly=on")
    assert "/a,,b," in share
    assert share.endswith("readonly=off")


@pytest.mark.parametrize(
    ("call", "unified_at"),
    [
        ("--cgroup v2", ["/sys/fs/cgroup"]),
        ("--cgroup hybrid", ["/sys/fs/cgroup/unified"]),
        ("--cgroup v1", []),
        ("--systemd", []),
    ],
)
def test_where_cgroup2_is_mounted(call: str, unified_at: list[str]) -> None:
    table = mounts.feature_mounts(spec_of(*call.split()))
    assert [mount.target for mount in table if mount.kind == "cgroup2"] == unified_at


def test_fstab_escapes_what_would_split_a_field() -> None:
    line = mounts.fstab([mounts.Mount("/a b", "/c\\d", "none", "bind")])
    assert line.split()[:2] == [r"/a\040b", r"/c\134d"]


def test_guest_siblings_land_on_host_siblings(tmp_path: Path) -> None:
    for cpu in range(8):
        topology = tmp_path / f"cpu{cpu}/topology"
        topology.mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
    cores = pinning.host_cores(allowed=range(7), cpu_dir=tmp_path)
    assert cores == [[0, 4], [1, 5], [2, 6], [3]]
    assert pinning.plan(cores, cpus=4, threads_per_core=2) == [1, 5, 2, 6]
    assert pinning.plan(cores, cpus=2, threads_per_core=1) == [2, 3]
    with pytest.raises(LabError, match="needs 4 host cores of 2 threads, and 3 can"):
        pinning.plan(cores, cpus=8, threads_per_core=2)


def test_vcpu_threads_are_found_by_name(tmp_path: Path) -> None:
    for thread, name in {70: "qemu-system-x86", 72: "CPU 0/KVM", 73: "CPU 10/KVM"}.items():
        (tmp_path / str(thread)).mkdir()
        (tmp_path / f"{thread}/comm").write_text(f"{name}\n")
    assert pinning.vcpu_threads(tmp_path) == {0: 72, 10: 73}


@pytest.mark.parametrize("chunk_bytes", range(1, 16))
def test_output_ends_at_the_mark_however_it_is_split(chunk_bytes: int) -> None:
    data, stream, output = b"a\0EN\0\0b\0\0ENDlate", relay.MarkedStream("END"), b""
    while not stream.ended:
        output += stream.feed(data[:chunk_bytes])
        data = data[chunk_bytes:]
    assert output == b"a\0EN\0\0b\0"


@pytest.fixture
def ends() -> Iterator[tuple[relay.Ports, relay.Ports]]:
    """The host's and the guest's ends of the same ports."""
    with ExitStack() as stack:
        pairs = [
            [stack.enter_context(end) for end in socket.socketpair()] for _ in relay.Ports._fields
        ]
        yield relay.Ports(*(ours for ours, _ in pairs)), relay.Ports(*(its for _, its in pairs))


def test_the_relay_keeps_streams_apart_and_returns_the_status(
    ends: tuple[relay.Ports, relay.Ports], capfd: pytest.CaptureFixture[str]
) -> None:
    ports, guest = ends
    guest.control.sendall(b"started\n7\n")
    guest.stdout.sendall(b"out\0END")
    guest.stderr.sendall(b"err\0END")
    assert relay.relay(ports, "END", boot_timeout_s=5, timeout_s=5) == 7
    assert capfd.readouterr() == ("out", "err")


@pytest.mark.parametrize("hangs", [True, False])
def test_a_guest_that_hangs_or_dies_is_never_a_success(
    ends: tuple[relay.Ports, relay.Ports], hangs: bool
) -> None:
    ports, guest = ends
    guest.control.sendall(b"started\n")
    if not hangs:
        for port in guest:
            port.close()
    with pytest.raises(relay.GuestLostError) as caught:
        relay.relay(ports, "END", boot_timeout_s=5, timeout_s=0.01 if hangs else None)
    assert (caught.value.started, caught.value.timed_out) == (True, hangs)


def test_a_panic_is_quoted_with_the_logs_path(tmp_path: Path) -> None:
    log = tmp_path / "console.log"
    log.write_text("[ 1.0] Kernel panic - not syncing: Fatal exception\n[ 1.1] Kernel Offset\n")
    error = boot.explain(relay.GuestLostError(started=True, timed_out=False), spec_of(), log)
    assert "panicked before the command ended: Fatal exception" in str(error)
    assert str(log) in str(error)


def test_the_tunnel_carries_connections_to_the_named_port_alone() -> None:
    with ExitStack() as stack:
        named, other, to_named, to_other = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)
        )
        link, guests_link = map(stack.enter_context, socket.socketpair())
        stack.callback(link.shutdown, socket.SHUT_RDWR)
        tunnel.serve_host(link, [named.getsockname()[1]])
        guest = tunnel.End(guests_link.fileno())
        guest.offer(to_named, named.getsockname()[1])
        guest.offer(to_other, other.getsockname()[1])
        threading.Thread(target=guest.carry, daemon=True).start()

        messages = [os.urandom(100_000), b"short"]
        clients = [socket.create_connection(to_named.getsockname(), 10) for _ in messages]
        for client, message in zip(clients, messages, strict=True):
            with client, named.accept()[0] as server:
                client.sendall(message)
                client.shutdown(socket.SHUT_WR)
                assert server.recv(len(message) + 1, socket.MSG_WAITALL) == message
                server.sendall(b"thanks")
                assert client.recv(6) == b"thanks"
        with socket.create_connection(to_other.getsockname(), 10) as refused:
            assert refused.recv(1) == b""
