"""The folder of files that tells the scripts in guest/ what to mount and run."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from lab import mounts
from lab.spec import GuestSpec

PASSED_VARIABLES = ("PATH", "HOME", "CI", "LANG", "LC_ALL", "TERM", "XDG_CACHE_HOME")
PASSED_PREFIXES = ("CI_", "GIVEWAY_")


def write(spec: GuestSpec, job_dir: Path, end_mark: str) -> None:
    """Fill `job_dir`, which the guest sees at /run/lab/job."""
    columns, rows = shutil.get_terminal_size()
    settings = {
        "cgroup": spec.cgroup,
        "systemd": str(spec.systemd).lower(),
        "interactive": str(spec.interactive).lower(),
        "columns": columns,
        "rows": rows,
        "end_mark": end_mark,
        "host_ports": shlex.quote(" ".join(map(str, spec.host_ports))),
    }
    files = {
        "settings.sh": "".join(f"{name}={value}\n" for name, value in settings.items()),
        "command.sh": command_script(spec, os.environ),
        "root.fstab": mounts.fstab(mounts.root_mounts(spec, job_dir)),
        "features.fstab": mounts.fstab(mounts.feature_mounts(spec)),
    }
    for name, text in files.items():
        (job_dir / name).write_bytes(os.fsencode(text))  # Arguments need not be UTF-8.


def command_script(spec: GuestSpec, environment: Mapping[str, str]) -> str:
    """A shell script that becomes the command, with its arguments byte for byte."""
    variables = {
        name: value
        for name, value in environment.items()
        if name in PASSED_VARIABLES or (name.startswith(PASSED_PREFIXES) and name.isidentifier())
    }
    variables["GIVEWAY_GUEST"] = "kvm" if spec.kvm else "emulated"
    if spec.icount:
        variables["GIVEWAY_ICOUNT"] = "1"
    lines = [
        ["export", *(f"{name}={value}" for name, value in variables.items())],
        ["cd", str(spec.workdir)],
        ["exec", *spec.command],
    ]
    return "set -e\n" + "".join(f"{shlex.join(words)}\n" for words in lines)
