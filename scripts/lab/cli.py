"""The command line of `scripts/vm`."""

import argparse
import os
import platform
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from lab import boot, kernel
from lab.errors import LabError, UsageError
from lab.spec import GuestSpec

DEFAULT_TIMEOUT_S = 3600
BOOT_TIMEOUT_S = 120
# Timeouts are in host time, and a guest under --icount is several times slower.
ICOUNT_TIMEOUT_FACTOR = 8
MAX_CPUS = 255  # QEMU needs an IOMMU for more.
MIN_MEMORY_MIB = 256
# Booting writes to these, so no share may hold one or lie inside one.
GUESTS_OWN = ("/dev", "/proc", "/sys", "/run/lab", "/run/systemd")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.", "put the command after --, and see scripts/vm --help")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="scripts/vm",
        usage="%(prog)s [OPTION]... [-- COMMAND...]",
        description="Run COMMAND, or a shell, as root in a throwaway guest on this host's files.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    series = ", ".join(kernel.DEBIAN_RELEASE_OF)
    add("--kernel", default="6.1", metavar="K", help=f"{series} or a bzImage (default: 6.1)")
    add("--smt", type=int, metavar="N", help="threads per core (default: 2; with --icount: 1)")
    add("--cpus", type=int, metavar="N", help="logical CPUs (default: those of two cores)")
    add("--memory", type=int, default=2048, metavar="MiB", help="memory (default: 2048)")
    add("--cgroup", choices=("v1", "hybrid", "v2"), default="v2", help="layout (default: v2)")
    add("--systemd", action="store_true", help="boot systemd and run COMMAND as a service")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--kvm", action="store_true", help="use KVM, with guest siblings on host siblings")
    either("--icount", action="store_true", help="tell time by instructions, not the host's clock")
    add(
        "--share",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="let the guest's writes to DIR reach the host; repeatable",
    )
    add(
        "--host-port",
        type=int,
        action="append",
        default=[],
        metavar="PORT",
        help="let the guest's 127.0.0.1:PORT reach the host's; repeatable",
    )
    add(
        "--timeout",
        type=int,
        metavar="S",
        help=f"host seconds COMMAND may take; 0 is no limit (default: {DEFAULT_TIMEOUT_S}; "
        f"with --icount: {DEFAULT_TIMEOUT_S * ICOUNT_TIMEOUT_FACTOR}; shell: 0)",
    )
    return parser


def parse(argv: Sequence[str], stdin_is_terminal: bool) -> GuestSpec:
    """Read and check the arguments. Those after the first `--` are never interpreted."""
    split = argv.index("--") if "--" in argv else len(argv)
    options, command = _parser().parse_args(argv[:split]), tuple(argv[split + 1 :])
    threads_per_core = options.smt
    if threads_per_core is None:
        threads_per_core = 1 if options.icount else 2
    cpus = 2 * threads_per_core if options.cpus is None else options.cpus
    _check_topology(cpus, threads_per_core)
    if options.memory < MIN_MEMORY_MIB:
        raise UsageError(
            f"--memory {options.memory} is too little to boot in.",
            f"give at least {MIN_MEMORY_MIB}; the unit is MiB",
        )
    timeout_factor = ICOUNT_TIMEOUT_FACTOR if options.icount else 1
    timeout_s = options.timeout
    if timeout_s is None:
        timeout_s = DEFAULT_TIMEOUT_S * timeout_factor if command else 0
    if timeout_s < 0:
        raise UsageError(f"--timeout {timeout_s} is negative.", "give seconds, or 0 for no limit")
    for port in options.host_port:
        if not 0 < port < 65536:
            raise UsageError(f"--host-port {port} is not a TCP port.", "give 1 to 65535")
    return GuestSpec(
        command=command or ("bash",),
        workdir=Path.cwd(),
        kernel=options.kernel,
        cpus=cpus,
        threads_per_core=threads_per_core,
        memory_mib=options.memory,
        cgroup=options.cgroup,
        systemd=options.systemd,
        kvm=options.kvm,
        icount=options.icount,
        # Sorted, so that a folder is mounted before those inside it.
        shares=tuple(sorted({_checked_share(folder) for folder in options.share})),
        host_ports=tuple(sorted(set(options.host_port))),
        boot_timeout_s=BOOT_TIMEOUT_S * timeout_factor,
        timeout_s=timeout_s or None,
        interactive=not command and stdin_is_terminal,
    )


def _check_topology(cpus: int, threads_per_core: int) -> None:
    if threads_per_core < 1:
        raise UsageError(f"--smt {threads_per_core} is below 1.", "use --smt 1 for no siblings")
    if not 1 <= cpus <= MAX_CPUS:
        raise UsageError(f"a guest cannot have {cpus} CPUs.", f"give --cpus 1 to {MAX_CPUS}")
    if cpus % threads_per_core:
        raise UsageError(
            f"--cpus {cpus} does not make whole cores of {threads_per_core} threads.",
            f"give a multiple of {threads_per_core}, or change --smt",
        )


def _checked_share(folder: Path) -> Path:
    if not folder.is_dir():
        raise UsageError(f"--share {folder} is not a folder.", "create it first")
    folder = folder.resolve()
    if any(folder.is_relative_to(own) or Path(own).is_relative_to(folder) for own in GUESTS_OWN):
        raise UsageError(f"the guest needs a {folder} of its own.", "share an ordinary folder")
    return folder


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    sys.exit(128 + number)  # Unwinds, so that QEMU and the scratch files go too.


def main(argv: Sequence[str]) -> int:
    """Return the command's exit status, or 1 or 2 after explaining why it did not finish."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, _exit_on_signal)
    try:
        spec = parse(argv, stdin_is_terminal=os.isatty(0))
        if platform.machine() != "x86_64":
            raise LabError(
                f"the x86-64 guest cannot run this {platform.machine()} host's programs.",
                "use an x86-64 Linux machine",
            )
        return boot.run(spec)
    except LabError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
