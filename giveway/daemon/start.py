"""Starts the daemon. Everything that can fail is tried before anything is changed."""

import os
import resource
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from enforcer import coresched
from enforcer.claims import claim, open_claims
from enforcer.kernel import Kernel
from giveway.config.load import Arguments, select_arguments
from giveway.config.sources import Sources
from giveway.daemon import control
from giveway.daemon.guardian import SIGNALS, log_outcome
from giveway.daemon.launch import Launch
from giveway.daemon.pulse import create_pulse
from giveway.daemon.settings import checked_settings
from giveway.daemon.state import SMT, StateDir
from giveway.kube import access
from monitor.cgroups import Hierarchy
from monitor.errors import BadInputError, GivewayError
from monitor.loader import load_probes
from monitor.processes import require_root
from monitor.tree import scan

_MAX_DESCRIPTORS = 1 << 17
_EVENT_PAGES = 128  # For `record`: 9,000 events between two of its polls.


def _bind(address: str) -> int:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isascii() and port.isdigit() and int(port) < 65536):
        raise BadInputError(f"cannot listen on {address!r}.", "give HOST:PORT, or `off`.")
    host = host.strip("[]") or "127.0.0.1"
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, int(port)), family=family).detach()
    except (OSError, TypeError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise GivewayError(
            f"cannot serve metrics on {address}: {cause}.",
            "pass another address with --listen HOST:PORT, or --listen off.",
        ) from None


def start(
    protect: Sequence[str],
    batch: Sequence[str],
    sources: Sources,
    state: StateDir,
    root: str,
    listen: str | None,
    exec_parent: str | None,
    kubernetes: bool,
    dry_run: bool,
    verbose: bool,
) -> NoReturn:
    """Becomes the guardian, leaving behind the libraries that only these checks need."""
    hierarchy = Hierarchy.find(root)
    tree = scan(hierarchy)
    arguments = Arguments(
        select_arguments(protect, batch, hierarchy, tree), exec_parent, kubernetes
    )
    settings, found = checked_settings(sources, arguments, hierarchy, tree)
    if settings.config.kubernetes.enable:
        access.check(sources.node.name)
    require_root("`giveway run`")
    if not dry_run:
        hierarchy.require_writable()
    fds = {"lock": state.lock()} if state.exists() and os.path.exists(state.file("lock")) else {}
    if (address := listen or settings.config.listen) != "off":
        fds["metrics"] = _bind(address)
    probes = load_probes(hierarchy, _EVENT_PAGES)
    if not dry_run:
        fds["claims"] = open_claims(root)
        # Whichever daemon came first keeps the cgroups of `giveway exec`.
        if taken := claim(fds["claims"], [w.path for w in found.workloads if not w.implied], tree):
            raise GivewayError(
                f"another giveway daemon manages {min(taken)}, or a cgroup above or below it.",
                "stop that daemon, or give all workloads to one.",
            )

    if "lock" not in fds:
        fds["lock"] = state.lock()
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Ignored, it would hide the workers' deaths.
    most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], _MAX_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for outcome in () if dry_run else state.restore(hierarchy, keep=(SMT,)):
        log_outcome(outcome)
    if not dry_run:
        with suppress(OSError):  # Most kernels have no cookies to inherit.
            coresched.drop_own(Kernel(hierarchy))
    settings.save(state)
    fds |= {"control": control.listen(state), "pulse": create_pulse()}
    for fd in (*fds.values(), *probes.descriptors()):
        os.set_inheritable(fd, True)
    command = Launch(hierarchy, state, probes, dry_run, verbose, fds).command("guardian")
    os.execv(command[0], command)
