"""The round process: the control loop, once a second, and the batch floor in between."""

import gc
import os
import signal
import socket
import time
from contextlib import suppress
from typing import TYPE_CHECKING

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Or numpy starts a thread per CPU that it never uses.

from enforcer.interlock import Interlock
from enforcer.kernel import Kernel
from enforcer.plan import Outcome
from giveway.daemon import control
from giveway.daemon.courtesy import Courtesy
from giveway.daemon.fast_path_diagnostics import get_fast_path_diagnostics
from giveway.daemon.guardian import log_outcome
from giveway.daemon.history import History
from giveway.daemon.launch import Launch
from giveway.daemon.ledger import Ledger
from giveway.daemon.log import log
from giveway.daemon.recorder import Recorder
from giveway.daemon.reloading import OwnSettings
from giveway.daemon.snapshot import Snapshot
from giveway.daemon.state import SMT
from giveway.daemon.steward import Steward
from giveway.daemon.thrift import spare_memory
from giveway.daemon.worker import Worker
from giveway.discovery.roster import NO_API
from giveway.enter import remove_exec_cgroups
from giveway.exporter.collector import Collector
from giveway.exporter.server import serve
from giveway.policy import delay_causes, latency
from giveway.policy.siblings import Load
from giveway.recording.tape import FastPathActivity, Turn
from monitor.fast_path import FastPathControl, LateWaitReader
from monitor.scanner import Scanner
from monitor.tree import Tree, scan
from monitor.window import Window, Windows

if TYPE_CHECKING:
    from giveway.daemon.rulebook import Rulebook
    from giveway.kube.cluster import Cluster

ROUND_NS = 10**9
_READY_POLL_NS = 5_000_000


class Round:
    def __init__(self, launch: Launch, steward: Steward) -> None:
        self._launch = launch
        self._worker = Worker(launch, "round")
        self._control = socket.socket(fileno=launch.fds["control"])
        self._own = OwnSettings(launch)
        self._settings = self._own.good  # With what the cluster adds.
        self._steward = steward
        self._windows = Windows(launch.probes, launch.hierarchy, scan(launch.hierarchy))
        self._scanner = Scanner(launch.hierarchy)
        self._ledger = Ledger()
        self._history = History(launch.verbose)
        self._collector = Collector(launch.probes, self._worker.pulse, self._history)
        self._fast_path = FastPathControl(launch.probes)
        self._late_waits = LateWaitReader(launch.probes)
        self._episodes: latency.Episodes = {}
        self._cause_streaks: delay_causes.Streaks = {}
        self._floor_failures: list[Outcome] = []  # Since the last iteration.
        self._paused = False
        self._listed: object = None
        self._announced = False
        self._listen: str | None = None
        self._rulebook: Rulebook | None = None
        self._cluster: Cluster | None = None
        self._period_ns = ROUND_NS
        self._has_ruled = False
        self._recorder = Recorder(launch)
        self._courtesy = Courtesy(launch.probes)

    def run(self) -> None:
        if self._own.good.config.kubernetes.enable:
            from giveway.kube.cluster import Cluster

            self._cluster = Cluster(self._launch, self._own.good)
            self._collector.api_requests = self._cluster.api.requests
        self._turn()
        gc.freeze()  # Or each scrape's allocations set off a walk of every imported module.
        if "metrics" in self._launch.fds:
            self._listen = serve(self._launch.fds["metrics"], self._collector)
        while True:
            if not self._announced and self._fast_path.get_started_ns():
                self._announce_ready()
            readable = self._wait_for_event()
            if self._worker.stopping:
                return
            self._apply_floor_if_due(readable)
            due = time.monotonic_ns() >= self._at_ns + self._period_ns
            if self._worker.reload_due:
                self._worker.reload_due, due = False, True
                self._history.reloads["taken" if self._own.reload() else "rejected"] += 1
            sync_client = None
            if self._control.fileno() in readable:
                client, request = control.accept(self._control)
                if request == "sync":
                    sync_client, due = client, True
                elif not self._recorder.serves(client, request):
                    self._answer(client)
            if due:
                self._turn()
            if sync_client:
                self._answer(sync_client)

    def restore(self) -> list[Outcome]:
        outcomes = self._steward.restore() + (self._rulebook.restore() if self._rulebook else [])
        if self._worker.stopping and not self._launch.dry_run:
            remove_exec_cgroups(self._launch.hierarchy, self._settings.config.exec_parent)
        return outcomes + self._steward.stop_services()

    def _announce_ready(self) -> None:
        self._announced = True
        self._publish()  # With the diagnostics of the fast path's start.
        with suppress(ProcessLookupError):  # Then the lifeline is about to tell us.
            os.kill(self._worker.pulse.pids()["guardian"], signal.SIGUSR1)

    def _wait_for_event(self) -> list[int]:
        """Sleep until a deadline, a signal or a readable descriptor; return the readable ones."""
        now_ns = time.monotonic_ns()
        deadline_ns = self._at_ns + self._period_ns
        if (floor_deadline_ns := self._steward.get_floor_deadline_ns()) is not None:
            deadline_ns = min(deadline_ns, floor_deadline_ns)
        if not self._announced:
            deadline_ns = min(deadline_ns, now_ns + _READY_POLL_NS)
        # A timeout has slack, so it would fire with the service's next timer and take its CPU.
        signal.setitimer(signal.ITIMER_REAL, max(deadline_ns - now_ns, 1000) / 1e9)
        listening = self._cluster if self._period_ns == ROUND_NS else None
        change_fds = listening.lookout.descriptors() if listening else []
        fds = [self._control.fileno(), self._steward.starvation_fd, *change_fds]
        readable = self._worker.wait(fds, None)
        if not set(change_fds).isdisjoint(readable):  # A new pod waits half a round at most.
            self._period_ns = ROUND_NS // 2
        return readable

    def _apply_floor_if_due(self, readable: list[int]) -> None:
        """Successful writes are only counted, since there can be dozens a second."""
        now_ns, deadline_ns = time.monotonic_ns(), self._steward.get_floor_deadline_ns()
        has_expired = deadline_ns is not None and now_ns >= deadline_ns
        if not has_expired and self._steward.starvation_fd not in readable:
            return
        for outcome in self._steward.apply_floor(now_ns):
            if outcome.result in ("failed", "contested"):
                self._floor_failures.append(outcome)
            else:
                self._history.count_outcomes([outcome])

    def _turn(self) -> None:
        steward, history, cluster = self._steward, self._history, self._cluster
        self._at_ns, self._period_ns = time.monotonic_ns(), ROUND_NS
        self._courtesy.begin_round()
        self._settings = cluster.refresh(self._own.good) if cluster else self._own.good
        if self._paused != (paused := self._launch.state.paused or bool(cluster and cluster.holds)):
            self._paused = paused
            log("info", "paused" if paused else "resumed")
        tree = cluster.lookout.scan() if cluster else self._scanner.scan()
        steward.find(self._settings.config, tree, cluster.roster if cluster else NO_API)
        self._courtesy.give_way()
        window = self._windows.next(tree, [workload.cgroup for workload in steward.workloads])
        load = Load(window.end_ns, window.length_ns, window.siblings, window.protected_ns)
        self._courtesy.give_way()
        floor_counts = dict(steward.take_floor_counts())
        realtime_batch_ids = self._fast_path.get_realtime_batch_ids(window.start_ns)
        outcomes, self._floor_failures = self._floor_failures, []
        outcomes += self._rule(window, sum(floor_counts.values()), bool(realtime_batch_ids))
        if cluster:
            rulings = self._rulebook.verdict.rulings if self._rulebook and not paused else ()
            cluster.publish(rulings, self._settings.config)
        wishes = self._rulebook.cpu_wishes if self._rulebook else ()
        outcomes += steward.enforce(self._settings.config, tree, load, paused, wishes)
        self._courtesy.give_way()
        self._page = self._ledger.enter(window, steward.workloads)
        activity = self._assess_latency(window, floor_counts, realtime_batch_ids)
        self._publish()
        self._courtesy.give_way()
        self._record(window, tree, outcomes, activity)
        notices = (*self._settings.remarks, *self._collector.snapshot.notices)
        findings = (steward.workloads, steward.found.pending, notices)
        if findings != self._listed:
            self._listed = findings
            history.note_findings(finding for group in findings for finding in group)
        history.note_outcomes(outcomes, self._collector.snapshot.plan)
        history.losses.update(window.losses)

    def _assess_latency(
        self, window: Window, floor_counts: dict[str, int], realtime_batch_ids: set[int]
    ) -> FastPathActivity:
        """Update the contention episodes and delay diagnostics; return what is to be recorded."""
        config, delays, workloads = self._settings.config, self._page.delays, self._page.workloads
        episodes_before = self._episodes
        decisions, self._episodes = latency.decide(
            latency.LatencyInputs(window.end_ns, delays, workloads, floor_counts, self._paused),
            config,
            episodes_before,
        )
        cause_inputs = delay_causes.CauseInputs(
            window.start_ns, window.end_ns, delays, workloads, realtime_batch_ids
        )
        self._cause_streaks = delay_causes.update_streaks(cause_inputs, config, self._cause_streaks)
        entries = self._late_waits.read_entries()
        self._history.late_wait_count += len(entries) // self._late_waits.entry_bytes
        self._history.add_decisions(window.end_ns, decisions)
        started_ns = self._fast_path.get_started_ns()
        return FastPathActivity(started_ns, entries, floor_counts, episodes_before, decisions)

    def _rule(self, window: Window, floor_count: int, has_realtime_batch: bool) -> list[Outcome]:
        steward, config = self._steward, self._settings.config
        self._has_ruled |= bool(steward.rules_on)
        if not (self._has_ruled or self._recorder.tape.followed):
            self._rulebook = None  # It may have been sampling for a recording.
            return []
        if self._rulebook is None:
            from giveway.daemon.rulebook import Rulebook  # Only then, to spare the memory.

            self._rulebook = Rulebook(self._launch, self._recorder.tape, self._cluster)
        return self._rulebook.turn(
            config,
            steward.rules_on,
            steward.pods,
            steward.batch_cgroups,
            window,
            floor_count,
            config.reflex and (has_realtime_batch or self._launch.dry_run),
            self._paused,
        )

    def _record(
        self, window: Window, tree: Tree, outcomes: list[Outcome], activity: FastPathActivity
    ) -> None:
        steward, config, shown = self._steward, self._settings.config, self._collector.snapshot
        seen = (window, shown.state, config, tree, steward.workloads, steward.inputs)
        turn = Turn(*seen, steward.answers, shown.rulings, outcomes, activity)
        self._recorder.tape.add(turn)
        view = self._rulebook.view if self._rulebook else None
        self._recorder.tend(config.flight_recorder, view.evicted if view else ())

    def _publish(self) -> None:
        steward, rulebook = self._steward, self._rulebook
        parts = (steward, rulebook) if rulebook else (steward,)
        notices = [notice for part in parts for notice in part.notices]
        notices += self._cluster.notices if self._cluster else ()
        notices += self._own.notices
        notices += get_fast_path_diagnostics(self._launch.probes, self._settings.config)
        notices += delay_causes.get_diagnostics(self._cause_streaks)
        self._collector.snapshot = Snapshot(
            self._at_ns,
            "paused" if self._paused else "dry-run" if self._launch.dry_run else "enforcing",
            self._page,
            tuple(setting for part in parts for setting in part.plan),
            steward.found.pending,
            tuple(notices),
            tuple(trouble for part in parts for trouble in part.troubles),
            rulebook.verdict.rulings if rulebook else (),
        )

    def _answer(self, client: socket.socket) -> None:
        about = {
            "processes": self._worker.pulse.pids(),
            "listen": self._listen,
            "exec_parent": self._settings.config.exec_parent,
            "decisions": list(self._history.recent),
            "evictions": self._rulebook.evictions if self._rulebook else (),
            "losses": dict(self._history.losses),
        }
        control.answer(client, self._collector.snapshot.status() | about)


def main(launch: Launch) -> int:
    spare_memory()
    steward = Steward(launch, Interlock(Kernel(launch.hierarchy), launch.journal(SMT)))
    round_ = Round(launch, steward)
    try:
        round_.run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for outcome in round_.restore():
            log_outcome(outcome)
    return 0
