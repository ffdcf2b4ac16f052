"""Find the QEMU that a guest needs, unpacking a newer one into the cache for `--icount`."""

import fcntl
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lab import debian, host
from lab.errors import LabError

PROGRAM = "qemu-system-x86_64"
PACKAGE = "qemu-system-x86"
# With -icount and several CPUs, QEMU 7.2 hangs while the guest boots.
MIN_ICOUNT_VERSION = 10
BACKPORTS_RELEASE = "bookworm"
FIRMWARE_DIRECTORIES = ("usr/share/qemu", "usr/share/seabios")
UPGRADE_FIX = f"put {PROGRAM} of QEMU {MIN_ICOUNT_VERSION} or newer on PATH"


def find_command(icount: bool) -> list[str]:
    """Return the arguments that start a suitable QEMU, installing one if there is none."""
    if icount and read_major_version([PROGRAM]) < MIN_ICOUNT_VERSION:
        return _find_backport_command()
    if not shutil.which(PROGRAM):
        host.install(PACKAGE)
    return [PROGRAM]


def read_major_version(command: Sequence[str]) -> int:
    """Return the major version of the QEMU that `command` starts, or 0 if it does not run."""
    try:
        result = subprocess.run([*command, "--version"], capture_output=True, check=False)
    except OSError:
        return 0
    match = re.search(rb"version (\d+)\.", result.stdout)
    return int(match[1]) if match else 0


def build_unpacked_command(root: Path) -> list[str]:
    """Return the arguments that start the QEMU unpacked in `root`.

    `root` holds only the packages that the host lacks, so the host's files are the fallback.
    """
    library_path = f"{root}/usr/lib/x86_64-linux-gnu:{root}/lib/x86_64-linux-gnu"
    command = ["env", f"LD_LIBRARY_PATH={library_path}", str(root / "usr/bin" / PROGRAM)]
    for prefix in (root, Path("/")):
        for directory in FIRMWARE_DIRECTORIES:
            command += ["-L", str(prefix / directory)]
    return command


def _find_backport_command() -> list[str]:
    directory = host.cache_dir() / "qemu"
    directory.mkdir(parents=True, exist_ok=True)
    command = build_unpacked_command(directory / "root")
    with (directory / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Running it also detects a library that was removed from the host after the download.
        if read_major_version(command) < MIN_ICOUNT_VERSION:
            _unpack_backport(directory)
            if read_major_version(command) < MIN_ICOUNT_VERSION:
                raise LabError(
                    f"the QEMU unpacked in {directory} does not run, or is too old for --icount.",
                    UPGRADE_FIX,
                )
    return command


def _unpack_backport(directory: Path) -> None:
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != BACKPORTS_RELEASE:
        raise LabError(
            f"--icount needs QEMU {MIN_ICOUNT_VERSION}, which the lab downloads only on Debian 12.",
            f"{UPGRADE_FIX}; on Debian 13 or newer, install {PACKAGE}",
        )
    log, scratch, root = directory / "download.log", directory / "scratch", directory / "root"
    host.say(f"downloading QEMU from {BACKPORTS_RELEASE}-backports, once (log: {log})")
    log.write_bytes(b"")
    for stale_directory in (scratch, root):
        shutil.rmtree(stale_directory, ignore_errors=True)
    run = partial(host.run_logged, log, "the QEMU download", UPGRADE_FIX)
    try:
        for archive in debian.download_backport(PACKAGE, BACKPORTS_RELEASE, scratch / "apt", run):
            run("dpkg-deb", "--extract", archive, scratch / "root", cwd=scratch)
        # Last and atomic, so that an interrupted download leaves no partial tree.
        (scratch / "root").rename(root)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
