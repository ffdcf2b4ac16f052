"""Turn `--kernel K` into an image, building a named series the first time it is asked for."""

import fcntl
import hashlib
import os
import shutil
import time
from functools import partial
from pathlib import Path

from lab import debian, host
from lab.errors import LabError, UsageError

DEBIAN_RELEASE_OF = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie"}
FRAGMENT = host.LAB_DIR / "kernel.config"
BUILD_PACKAGES = (
    *("bc", "bison", "debian-archive-keyring", "dwarves", "flex", "gcc", "libc6-dev"),
    *("libelf-dev", "libssl-dev", "lz4", "make", "xz-utils"),
)
# BTF needs the types in the debug information, not where each variable lives.
COMPILER_FLAGS = "KCFLAGS=-fno-var-tracking-assignments"
# Kconfig silently drops an option whose dependencies are unmet, such as BTF without pahole.
ESSENTIAL_OPTIONS = ("DEBUG_INFO_BTF", "BPF_EVENTS", "BPF_JIT", "CFS_BANDWIDTH", "9P_FS")


def find_image(kernel: str) -> Path:
    """Return the image for a series name or a path."""
    if kernel in DEBIAN_RELEASE_OF:
        return _cached_image(kernel)
    image = Path(kernel)
    if not (image.is_file() and os.access(image, os.R_OK)):
        raise UsageError(
            f"--kernel {kernel} is neither a known series nor a readable file.",
            f"name one of {', '.join(DEBIAN_RELEASE_OF)}, or the path of a bzImage",
        )
    return image.resolve()


def cache_key(series: str, fragment: str) -> str:
    """Name a build after its options, so that editing a comment costs no rebuild."""
    options = sorted(line for line in fragment.splitlines() if "CONFIG_" in line)
    digest = hashlib.sha256("\n".join(options).encode()).hexdigest()
    return f"{series}-{digest[:12]}"


def _cached_image(series: str) -> Path:
    folder = host.cache_dir() / "kernels" / cache_key(series, FRAGMENT.read_text())
    image = folder / "bzImage"
    if image.exists():
        return image
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            host.say(f"waiting for another build of Linux {series}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not image.exists():
            host.install(*BUILD_PACKAGES)
            _build(series, folder)
    return image


def _build(series: str, folder: Path) -> None:
    log, scratch = folder / "build.log", folder / "scratch"
    host.say(f"building Linux {series}, once; this takes minutes (log: {log})")
    started_s = time.monotonic()
    log.write_bytes(b"")
    shutil.rmtree(scratch, ignore_errors=True)  # Left by a build that was killed.
    run = partial(host.run_logged, log, "the kernel build", "pass your own bzImage to --kernel")
    try:
        package = f"linux-source-{series}"
        archive = debian.download(package, DEBIAN_RELEASE_OF[series], scratch / "apt", run)
        run("dpkg-deb", "--extract", archive, scratch, cwd=scratch)
        run("tar", "-xf", f"usr/src/{package}.tar.xz", cwd=scratch)
        tree = scratch / package
        run("make", "allnoconfig", f"KCONFIG_ALLCONFIG={FRAGMENT}", cwd=tree)
        shutil.copy(tree / ".config", folder / "config")
        _check_config(folder / "config")
        run("make", f"-j{len(os.sched_getaffinity(0))}", COMPILER_FLAGS, "bzImage", cwd=tree)
        # Last and atomic, because the image's presence is what marks a finished build.
        (tree / "arch/x86/boot/bzImage").rename(folder / "bzImage")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    host.say(f"built Linux {series} in {time.monotonic() - started_s:.0f} s")


def _check_config(config: Path) -> None:
    lines = config.read_text().splitlines()
    if dropped := [name for name in ESSENTIAL_OPTIONS if f"CONFIG_{name}=y" not in lines]:
        raise LabError(
            f"the kernel's configuration came out without {', '.join(dropped)}.",
            f"compare {config} with {FRAGMENT} and supply the missing dependency",
        )
