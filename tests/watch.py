"""Windows over a rig's cgroups."""

import time

from monitor.delays import Delays, merge
from monitor.fast_path import LateWaitReader
from monitor.rules import Rule, Rules
from monitor.tree import scan
from monitor.window import Windows
from support import MS


class Watch:
    def __init__(self, probes, rig, hierarchy=None):
        self.probes, self.rig = probes, rig
        self.windows = Windows(probes, hierarchy or rig.hierarchy, scan(rig.hierarchy))
        self._late_waits = LateWaitReader(probes)

    def classify(self, protect, batch, target_ns=MS):
        rules = {protect: Rule("protect", target_ns), batch: Rule("batch")}
        Rules(self.probes).replace({self.rig.cgroup(name).id: r for name, r in rules.items()})

    def read_late_waits(self):
        return self._late_waits.decode(self._late_waits.read_entries())

    def cut(self, *chosen):
        self.window = self.windows.next(scan(self.rig.hierarchy), chosen)
        return self.window

    def measure(self, seconds):
        time.sleep(0.3)
        self.cut()
        time.sleep(seconds)
        return self.cut()

    def of(self, name):
        """The last window, with this cgroup in row 0."""
        return merge([Delays.empty(self.rig.path(name)), self.window.delays])
