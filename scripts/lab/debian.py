"""Download packages of any Debian release through a private apt state."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from lab.errors import LabError

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
MIRROR_VARIABLE = "GIVEWAY_DEBIAN_MIRROR"


def pick_mirror(index_targets: str) -> str:
    """Find Debian's main archive among apt's `LABEL|URI` lines."""
    for line in index_targets.splitlines():
        label, _, uri = line.partition("|")
        if label == "Debian":
            return uri
    raise LabError(
        "apt knows no Debian mirror to download packages from.",
        f"on Debian, run apt-get update; elsewhere, set {MIRROR_VARIABLE} to a mirror's URL",
    )


def find_mirror() -> str:
    """The mirror that the user named, or else the one that the host's apt uses."""
    if mirror := os.environ.get(MIRROR_VARIABLE):
        return mirror
    query = ["apt-get", "indextargets", "--format", "$(LABEL)|$(REPO_URI)"]
    return pick_mirror(subprocess.run(query, capture_output=True, text=True, check=False).stdout)


def download(package: str, release: str, directory: Path, run: Callable[..., None]) -> Path:
    """Download one signed package into `directory`, and return the path of its archive."""
    apt = [*_create_apt_state([release], directory), f"-oDir::State::status={os.devnull}"]
    run(*apt, "update", "--error-on=any", cwd=directory)
    run(*apt, "download", package, cwd=directory)
    return next(directory.glob(f"{package}_*.deb"))


def download_backport(
    package: str, release: str, directory: Path, run: Callable[..., None]
) -> list[Path]:
    """Download the backport of `package` and each dependency that the host does not satisfy.

    The host must run `release`. Its dpkg status is only read, and nothing is installed.
    """
    backports = f"{release}-backports"
    apt = _create_apt_state([release, backports], directory)
    run(*apt, "update", "--error-on=any", cwd=directory)
    options = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
    run(*apt, "install", *options, f"--target-release={backports}", package, cwd=directory)
    return sorted(directory.glob("archives/*.deb"))


def _create_apt_state(suites: Sequence[str], directory: Path) -> list[str]:
    """Return an apt-get command that keeps its sources, lists and cache in `directory`."""
    for name in ("lists/partial", "archives/partial", "empty"):
        (directory / name).mkdir(parents=True)
    mirror, sources = find_mirror(), directory / "sources.list"
    sources.write_text(
        "".join(f"deb [signed-by={KEYRING}] {mirror} {suite} main\n" for suite in suites)
    )
    settings = {
        "Dir::Etc::SourceList": sources,
        "Dir::Etc::SourceParts": directory / "empty",
        "Dir::State::Lists": directory / "lists",
        "Dir::State::extended_states": directory / "extended_states",
        "Dir::Cache": directory,
        "Debug::NoLocking": "true",  # A download needs neither dpkg's lock nor root.
        "Acquire::Languages": "none",
    }
    return ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
