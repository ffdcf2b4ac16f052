"""`run`, `pause`, `resume` and `restore`."""

import os
from typing import TYPE_CHECKING, Any

import click

from giveway import defaults
from giveway.cli import options
from giveway.cli.withdraw import kubeconfig_option
from giveway.text import printable
from monitor.errors import GivewayError

if TYPE_CHECKING:
    from giveway.config.sources import Sources


def ask_daemon(state_dir: str) -> dict[str, Any]:
    from giveway.daemon import control
    from giveway.daemon.state import JOURNALS, StateDir

    state = StateDir(state_dir)
    status = control.ask(state, "status")
    if status is None:
        left = any(os.path.exists(state.journal(name)) for name in JOURNALS)
        raise GivewayError(
            f"no daemon is running with the state folder {state_dir}.",
            "one was killed and may have left limits: run `giveway restore`."
            if left
            else "start one with `giveway run`, or pass the --state-dir that it was given.",
        )
    return status


@click.command()
@options.protect_option
@options.batch_option
@options.config_option
@click.option("--kubernetes", is_flag=True, help="Manage the pods of the Node named by NODE_NAME.")
@kubeconfig_option
@click.option("--dry-run", is_flag=True, help="Decide and log, but change nothing.")
@options.state_option
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help=f"Where to serve /metrics and /healthz, or `off`.  [default: {defaults.LISTEN}]",
)
@click.option("--exec-parent", metavar="CGROUP", help="Where `giveway exec` keeps its two cgroups.")
@click.option("--verbose", is_flag=True, help="Also log each window's preemptions and migrations.")
@options.root_option
def run(
    protect: tuple[str, ...],
    batch: tuple[str, ...],
    config: "Sources",
    kubernetes: bool,
    dry_run: bool,
    state_dir: str,
    listen: str | None,
    exec_parent: str | None,
    verbose: bool,
    root: str,
) -> None:
    """Protect workloads from batch work until stopped.

    SIGHUP reloads the files. Stopping restores every value that was changed.
    """
    from giveway.daemon.start import start
    from giveway.daemon.state import StateDir

    state = StateDir(state_dir)
    start(protect, batch, config, state, root, listen, exec_parent, kubernetes, dry_run, verbose)


def _set_paused(state_dir: str, paused: bool, as_json: bool) -> None:
    from giveway.daemon import control
    from giveway.daemon.state import StateDir

    ask_daemon(state_dir)
    state = StateDir(state_dir)
    state.set_paused(paused)
    status = control.ask(state, "sync") or ask_daemon(state_dir)
    if paused and status["troubles"]:
        trouble = status["troubles"][0]
        raise GivewayError(
            f"paused, but {trouble['path']} is still limited: {trouble['detail']}.",
            "see `giveway status`; the daemon keeps trying.",
        )
    for hold in () if paused else status["notices"]:
        if hold["code"] in ("fleet-paused", "koordlet-running"):
            raise GivewayError(f"still paused: {hold['cause']}", hold["fix"])
    if as_json:
        options.print_json({"state": status["state"]})
    else:
        click.echo("paused: all limits are lifted until `giveway resume`" if paused else "resumed")


@click.command()
@options.state_option
@options.json_option
def pause(state_dir: str, as_json: bool) -> None:
    """Lift all limits until `resume`, also across restarts."""
    _set_paused(state_dir, True, as_json)


@click.command()
@options.state_option
@options.json_option
def resume(state_dir: str, as_json: bool) -> None:
    """Enforce again after `pause`."""
    _set_paused(state_dir, False, as_json)


@click.command()
@options.state_option
@options.root_option
@options.json_option
def restore(state_dir: str, root: str, as_json: bool) -> None:
    """Undo what a killed daemon left. Safe to repeat."""
    from giveway.daemon.state import StateDir
    from monitor.cgroups import Hierarchy

    state, outcomes = StateDir(state_dir), []
    if state.exists():
        state.lock()
        outcomes = state.restore(Hierarchy.find(root))
    if as_json:
        options.print_json({"outcomes": [vars(outcome) for outcome in outcomes]})
    else:
        lines = [f"{o.result} {o.knob} of {o.path} {o.detail}".rstrip() for o in outcomes]
        click.echo("\n".join(map(printable, lines)) or "nothing to restore")
    if failed := [outcome for outcome in outcomes if outcome.result == "failed"]:
        raise GivewayError(
            f"could not restore {failed[0].path}: {failed[0].detail}.",
            "remove the cause and run `giveway restore` again; the journal keeps what is left.",
        )
