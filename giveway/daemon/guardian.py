"""The main process. When a worker dies or hangs, it kills it, restores, and starts it again."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import replace

from enforcer.plan import Outcome
from giveway.daemon.launch import Launch
from giveway.daemon.log import log, write_line
from giveway.daemon.pulse import Pulse
from giveway.daemon.state import UNITS, WORKERS
from giveway.daemon.urgency import set_realtime_priority
from monitor.errors import GivewayError
from monitor.fast_path import disable_fast_path

_STOP = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}
# Blocked from before the guardian starts, and in workers until they can handle them.
SIGNALS = {*_STOP, signal.SIGHUP, signal.SIGCHLD, signal.SIGUSR1}

_PRIORITY = 3  # Above every thread of the fast path, so that it can always kill a spinning one.
_SECOND_NS = 10**9
_HUNG_AFTER_NS = 4 * _SECOND_NS
_LONGEST_START_NS = 120 * _SECOND_NS  # Imports alone can outlast a hang on a loaded machine.
_STOP_WAIT_NS = _SECOND_NS // 2
_REAP_WAIT_NS = _SECOND_NS // 4
_MAX_RESTART_DELAY_NS = 8 * _SECOND_NS


def _notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            target = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, target)


def log_outcome(outcome: Outcome, **more: object) -> None:
    level = "warning" if outcome.result in ("failed", "contested") else "info"
    log(level, outcome.result, path=outcome.path, knob=outcome.knob, detail=outcome.detail, **more)


class Guardian:
    def __init__(self, launch: Launch) -> None:
        # Workers watch this pipe, which closes when we stop or are killed.
        lifeline, self._lifeline_end = os.pipe()
        os.set_inheritable(lifeline, True)
        self._launch = replace(launch, fds=launch.fds | {"lifeline": lifeline})
        self._pulse = Pulse(launch.fds["pulse"])
        self._pulse.started("guardian", os.getpid())
        self._pids: dict[str, int] = {}
        self._start_at_ns = dict.fromkeys(WORKERS, 0)
        self._started_ns = dict.fromkeys(WORKERS, 0)
        self._delay_ns = dict.fromkeys(WORKERS, 0)
        self._ready = False
        self._reload_due = False

    def watch(self) -> int:
        """Run until told to stop, and return the exit status."""
        while True:
            for worker, status in self._reap():
                if not self._ready and status > 0:
                    log("error", "start-failed", worker=worker, status=status)
                    return 1
                self._recover(worker, "worker-died", status)
            for worker in list(self._pids):
                if time.monotonic_ns() >= self._hung_at_ns(worker):
                    self._kill([worker])
                    self._recover(worker, "worker-hung", -signal.SIGKILL)
            for worker in WORKERS:
                if worker not in self._pids and time.monotonic_ns() >= self._start_at_ns[worker]:
                    self._start(worker)
            if self._reload_due and "round" in self._pids:
                os.kill(self._pids["round"], signal.SIGHUP)
                self._reload_due = False
            _notify_systemd("WATCHDOG=1")

            due_ns = min(
                self._hung_at_ns(worker) if worker in self._pids else self._start_at_ns[worker]
                for worker in WORKERS
            )
            number = _wait_for(SIGNALS, min(due_ns, time.monotonic_ns() + _HUNG_AFTER_NS))
            if number in _STOP:
                return 0
            self._reload_due |= number == signal.SIGHUP
            if number == signal.SIGUSR1 and not self._ready:
                self._ready = True
                write_line("ready")
                _notify_systemd("READY=1")

    def stop(self) -> bool:
        """Returns whether everything was restored."""
        _notify_systemd("STOPPING=1")
        os.close(self._lifeline_end)
        self._await(list(self._pids), _STOP_WAIT_NS)
        self._kill(list(self._pids))
        restored = [self._restore(worker) for worker in WORKERS]
        for name in ("control", "settings"):
            with suppress(OSError):
                self._launch.state.remove(name)
        log("info", "stopped")
        return all(restored)

    def _hung_at_ns(self, worker: str) -> int:
        if beaten_ns := self._pulse.beaten_ns(worker):
            return beaten_ns + _HUNG_AFTER_NS
        return self._started_ns[worker] + _LONGEST_START_NS

    def _start(self, worker: str) -> None:
        command = self._launch.command(worker)
        # Its own session keeps a terminal's Ctrl-Z from stopping it in the middle of a write.
        self._pids[worker] = os.posix_spawn(command[0], command, os.environ, setsid=True)
        self._pulse.started(worker, self._pids[worker])
        self._started_ns[worker] = time.monotonic_ns()

    def _reap(self, workers: list[str] | None = None) -> list[tuple[str, int]]:
        ended = []
        # In order, so that a migration is finished first if both have died.
        for worker in [worker for worker in workers or WORKERS if worker in self._pids]:
            pid, status = os.waitpid(self._pids[worker], os.WNOHANG)
            if pid:
                del self._pids[worker]
                ended.append((worker, os.waitstatus_to_exitcode(status)))
        return ended

    def _await(self, workers: list[str], patience_ns: int) -> None:
        deadline_ns = time.monotonic_ns() + patience_ns
        while self._pids.keys() & workers and time.monotonic_ns() < deadline_ns:
            _wait_for({signal.SIGCHLD}, deadline_ns)
            self._reap(workers)

    def _kill(self, workers: list[str]) -> None:
        for worker in workers:
            os.kill(self._pids[worker], signal.SIGKILL)
        self._await(workers, _REAP_WAIT_NS)
        for worker in workers:  # One stuck in the kernel will never run its own code again.
            self._pids.pop(worker, None)
        signal.raise_signal(signal.SIGCHLD)  # We may have taken the other worker's.

    def _recover(self, worker: str, event: str, status: int) -> None:
        log("warning", event, worker=worker, status=status)
        # While we waited for systemd, nobody would watch the reflex. The next round adopts these.
        self._restore(worker, keep=(UNITS,))
        if worker == "reflex":
            disable_fast_path(self._launch.probes)
            self._launch.probes.settings().fast_path.started_ns = 0
        now_ns = time.monotonic_ns()
        # Only a worker that keeps failing by itself is held back.
        if status > 0 and now_ns < self._started_ns[worker] + _MAX_RESTART_DELAY_NS:
            doubled_ns = 2 * self._delay_ns[worker] or _SECOND_NS // 8
            self._delay_ns[worker] = min(doubled_ns, _MAX_RESTART_DELAY_NS)
        else:
            self._delay_ns[worker] = 0
        self._start_at_ns[worker] = now_ns + self._delay_ns[worker]

    def _restore(self, worker: str, keep: tuple[str, ...] = ()) -> bool:
        if self._launch.dry_run:
            return True
        try:
            outcomes = self._launch.state.restore(self._launch.hierarchy, (worker,), keep)
        except (OSError, GivewayError) as error:
            log("error", "restore-failed", worker=worker, cause=str(error))
            return False
        for outcome in outcomes:
            log_outcome(outcome)
        return all(outcome.result != "failed" for outcome in outcomes)


def _wait_for(signals: set[signal.Signals], deadline_ns: int) -> int | None:
    received = signal.sigtimedwait(signals, max(deadline_ns - time.monotonic_ns(), 0) / 1e9)
    return received.si_signo if received else None


def main(launch: Launch) -> int:
    set_realtime_priority(_PRIORITY)
    guardian = Guardian(launch)
    try:
        status = guardian.watch()
    finally:
        restored = guardian.stop()
    return status if restored else 1
