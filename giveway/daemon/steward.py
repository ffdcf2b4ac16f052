"""The deciding half of a round: find the workloads, tell the probes, apply the standing plan."""

from collections import Counter
from collections.abc import Mapping, Sequence

from enforcer import coresched, identity
from enforcer.claims import claim
from enforcer.controllers import Controllers
from enforcer.enforcer import Enforcer
from enforcer.interlock import Interlock
from enforcer.plan import Knob, Outcome, Plan
from giveway.config.model import Config
from giveway.daemon.launch import Launch
from giveway.daemon.state import UNITS
from giveway.discovery.finder import Finder, Found
from giveway.discovery.roster import NO_API, Roster
from giveway.discovery.survey import Survey
from giveway.policy import batch_floor, cpu_limits, siblings, smt, standing, stewardship
from giveway.policy.pods import Pod
from giveway.policy.ruling import Wish
from giveway.policy.switches import RuleName, rules_on
from giveway.policy.workloads import Notice, Workload
from monitor.fast_path import FastPathControl, StarvationReader
from monitor.paths import Cgroup
from monitor.rules import Rule, Rules
from monitor.tree import Tree


def _taken(path: str) -> Notice:
    cause = f"another giveway daemon manages {path}, or a cgroup above or below it."
    return Notice("claimed-elsewhere", path, cause, "give all workloads to one daemon.")


def _confines(config: Config, wishes: Sequence[Wish]) -> bool:
    return config.keep_batch_off_siblings or any(wish.knob == "cpuset" for wish in wishes)


class Steward:
    """Each step is redone only when its inputs have changed, which keeps a calm round cheap."""

    def __init__(self, launch: Launch, interlock: Interlock) -> None:
        self._launch = launch
        self._enforcer = Enforcer(launch.hierarchy, launch.journal("round"))
        self._controllers = Controllers(launch.hierarchy, launch.journal(UNITS))
        self._interlock = interlock
        self._has_identity = not identity.lack(interlock.kernel)
        self._finder = Finder(launch.hierarchy)
        self._rules = Rules(launch.probes)
        self._survey = Survey(launch.hierarchy, {}, ())
        self._layout: standing.Layout | None = None
        self._standing: tuple[Plan, list[Notice]] = ((), [])
        self._smt: Plan = ()
        self._smt_notices: list[Notice] = []
        self._cpuset_notices: list[Notice] = []
        self._cpusets: Plan = ()
        self._reserved_cores: siblings.State = {}
        self._paused = False
        self._refused: set[str] = set()
        self._claimed: dict[int, int] = {}
        self._fast_path = FastPathControl(launch.probes)
        self._starvation_reader = StarvationReader(launch.probes)
        self._batch_paths: dict[int, str] = {}  # By cgroup id.
        self._priorities: Plan = ()
        self._suspendable: dict[str, Cgroup] = {}
        self._starved: batch_floor.Starved = {}
        self._suspensions: dict[str, Cgroup] = {}
        self._floor_counts: Counter[str] = Counter()
        self.starvation_fd = self._starvation_reader.fileno()
        self.found = Found((), (), ())
        self.workloads: tuple[Workload, ...] = ()
        self.pods: tuple[Pod, ...] = ()
        self.rules_on: tuple[RuleName, ...] = ()
        self.plan: Plan = ()
        # For recordings: what the policies were last given, and what they answered.
        self.inputs: dict[str, object] = {"has_identity": self._has_identity}
        self.answers: Mapping[str, Plan] = {}

    @property
    def notices(self) -> list[Notice]:
        notices = [*self.found.notices, *map(_taken, sorted(self._refused))]
        # A pause takes back the controllers that we asked systemd for, which is no fault.
        notices += (
            n for n in self._standing[1] if not self._paused or n.code != "no-cpu-controller"
        )
        if refusal := self._interlock.refusal:
            notices.append(Notice("interlock", "", refusal.cause, refusal.fix))
        return notices + self._smt_notices + self._cpuset_notices

    @property
    def troubles(self) -> list[Outcome]:
        return self._enforcer.troubles() + self._interlock.troubles() + self._controllers.troubles()

    @property
    def batch_cgroups(self) -> Sequence[Cgroup]:
        return self._survey.batch_cgroups

    def find(self, config: Config, tree: Tree, roster: Roster = NO_API) -> None:
        tree = self._controllers.without_ours(tree)
        found = self._finder.find(config, tree, roster)
        if found is not self.found or self._refused:
            self._adopt(found, config, tree)

    def enforce(
        self,
        config: Config,
        tree: Tree,
        load: siblings.Load,
        paused: bool,
        wishes: Sequence[Wish] = (),
    ) -> list[Outcome]:
        now_ns, self._paused = load.end_ns, paused
        outcomes = self._controllers.apply(
            {} if paused else self._needs(config, wishes), tree, now_ns
        )
        layout = self._survey.layout()
        if layout != self._layout:
            plan, notices = standing.decide(self.workloads, layout)
            if not config.standing:
                notices = [notice for notice in notices if notice.code == "no-cpu-controller"]
            self._layout, self._standing = layout, (plan, notices)
            self._smt = stewardship.smt_plan(config, self.pods, plan, tree, self._has_identity)
        outcomes += self._interlock.apply(
            () if paused else self._smt_if_usable(config), tree, now_ns
        )
        marks = smt.without_replaced(self._standing[0], self._interlock.in_force)
        marks = marks if config.standing and not paused else ()
        before, self._cpusets = (
            self._cpusets,
            () if paused else self._decide_cpusets(config, load, wishes),
        )
        limitable = self._survey.limitable(layout)
        quotas = () if paused else cpu_limits.plan_quotas(wishes, limitable)
        self.plan = marks + self._cpusets + self._interlock.in_force + quotas
        self.inputs |= {"pods": self.pods, "layout": layout, "limitable": limitable}
        self.answers = {
            "standing": self._standing[0] if config.standing and not paused else (),
            "smt": () if paused else self._smt,
            "cpusets": self._cpusets,
        }
        for cpusets in cpu_limits.in_legal_steps(self._cpusets, before):
            outcomes += self._enforcer.apply(marks + cpusets + quotas, now_ns)
        if marks != self._priorities:
            self._priorities, self._suspendable = marks, batch_floor.index_suspendable(marks)
        self._configure_fast_path(config, is_active=not (paused or self._launch.dry_run))
        return outcomes + self._update_suspensions(now_ns)

    def get_floor_deadline_ns(self) -> int | None:
        """Return when `apply_floor` is due even if `starvation_fd` does not become readable."""
        return min(self._starved.values(), default=None)

    def apply_floor(self, now_ns: int) -> list[Outcome]:
        """Suspend the static priority of starved batch workloads, and resume that of the others."""
        events = self._starvation_reader.read_events()
        earlier = self._starved
        self._starved = batch_floor.update_starved(earlier, events, now_ns)
        return [] if self._starved.keys() == earlier.keys() else self._update_suspensions(now_ns)

    def take_floor_counts(self) -> Counter[str]:
        """Return, by batch workload path, the suspensions in force since the last call."""
        counts, self._floor_counts = self._floor_counts, Counter(self._suspensions.keys())
        return counts

    def restore(self) -> list[Outcome]:
        return self._enforcer.restore() + self._interlock.restore()

    def stop_services(self) -> list[Outcome]:
        """This waits for systemd, so it comes after every limit is lifted."""
        return self._controllers.restore()

    def _configure_fast_path(self, config: Config, is_active: bool) -> None:
        preemption = is_active and config.reflex
        self._fast_path.configure(
            preemption=preemption,
            migration=preemption and config.migration,
            lock_boost=preemption and config.lock_boost,
            floor_percent=config.batch_floor_percent if is_active and config.standing else 0,
        )

    def _update_suspensions(self, now_ns: int) -> list[Outcome]:
        suspensions = batch_floor.select_suspensions(
            self._starved, self._batch_paths, self._suspendable
        )
        self._floor_counts.update(suspensions.keys() - self._suspensions.keys())
        self._suspensions = suspensions
        return self._enforcer.suspend_priorities(suspensions.values(), now_ns)

    def _needs(self, config: Config, wishes: Sequence[Wish]) -> dict[Knob, list[str]]:
        if not self._controllers.usable:
            return {}
        batch = [workload.path for workload in self.workloads if workload.class_ == "batch"]
        return {
            "cpu-controller": batch,
            "cpuset-controller": batch if _confines(config, wishes) else [],
        }

    def _decide_cpusets(self, config: Config, load: siblings.Load, wishes: Sequence[Wish]) -> Plan:
        cgroups, lacking = self._survey.cpusets() if _confines(config, wishes) else ([], [])
        self._cpuset_notices = [siblings.no_cpuset(path) for path in lacking]
        self.inputs["cpusets"] = cgroups if cgroups or lacking else None
        self.inputs["reserved_cores"] = list(self._reserved_cores.items())
        plan: Plan = ()
        if cgroups and config.keep_batch_off_siblings:
            plan, self._reserved_cores, notices = siblings.decide(
                load, cgroups, self._reserved_cores
            )
            self._cpuset_notices += notices
        return cpu_limits.cpusets(wishes, cgroups, plan)

    def _smt_if_usable(self, config: Config) -> Plan:
        """Asked each round, since SMT can be switched on and off."""
        lack = (
            coresched.lack(self._interlock.kernel)
            if config.qos.policies.cpu_policy == "coreSched"
            else None
        )
        self._smt_notices = [Notice("no-core-scheduling", "", lack.cause, lack.fix)] if lack else []
        return () if lack else self._smt

    def _adopt(self, found: Found, config: Config, tree: Tree) -> None:
        if claims := self._launch.fds.get("claims"):
            self._refused = claim(claims, [w.path for w in found.workloads], tree, self._claimed)
        self.found = found
        self.workloads = tuple(w for w in found.workloads if w.path not in self._refused)
        self.pods = tuple(pod for pod in found.pods if pod.path not in self._refused)
        self.rules_on = rules_on(config, self.pods)
        self._rules.replace({w.cgroup.id: Rule(w.class_, w.target_ns) for w in self.workloads})
        self._batch_paths = {w.cgroup.id: w.path for w in self.workloads if w.class_ == "batch"}
        self._survey, self._layout = Survey(self._launch.hierarchy, tree, self.workloads), None
