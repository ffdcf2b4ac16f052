"""What the lab takes from the host: a cache folder, Debian packages and standard error."""

import os
import subprocess
import sys
from pathlib import Path

from lab.errors import LabError

LAB_DIR = Path(__file__).resolve().parent
CHECKOUT = LAB_DIR.parents[1]


def cache_dir() -> Path:
    """Where kernels, QEMU and the logs of failed guests are kept, outside the checkout."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base).absolute() / "giveway"


def say(message: str) -> None:
    """Report progress, leaving standard output to the guest's command."""
    print(f"vm: {message}", file=sys.stderr, flush=True)


def install(*packages: str) -> None:
    """Install whichever of these Debian packages are missing."""
    setup = [str(CHECKOUT / "scripts/setup"), "--apt", *packages]
    if subprocess.run(setup, stdin=subprocess.DEVNULL, check=False).returncode != 0:
        raise LabError(
            "cannot install the packages that the lab needs.",
            f"install {' '.join(packages)}, or your distribution's equivalents",
        )


def run_logged(log: Path, task: str, alternative: str, *command: str | Path, cwd: Path) -> None:
    """Run one step of `task`, appending its output to `log`. A failure suggests `alternative`."""
    with log.open("ab") as output:
        step = subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False
        )
    if step.returncode != 0:
        raise LabError(
            f"{task} failed: {command[0]} exited with status {step.returncode}.",
            f"read the end of {log}, or {alternative}",
        )
