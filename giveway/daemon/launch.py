"""What the three processes are started with. Descriptors are inherited under the same numbers."""

import json
import sys
from dataclasses import asdict, dataclass

from giveway.daemon.state import StateDir
from monitor.cgroups import Hierarchy
from monitor.probes import Probes


@dataclass(frozen=True)
class Launch:
    hierarchy: Hierarchy
    state: StateDir
    probes: Probes
    dry_run: bool
    verbose: bool
    # lock, control, pulse, lifeline, and unless off, claims and metrics.
    fds: dict[str, int]

    def command(self, role: str) -> list[str]:
        return [sys.executable, "-I", "-m", "giveway.daemon", role, json.dumps(asdict(self))]

    @classmethod
    def parse(cls, text: str) -> "Launch":
        fields = json.loads(text)
        for name, kind in (("hierarchy", Hierarchy), ("state", StateDir), ("probes", Probes)):
            fields[name] = kind(**fields[name])
        return cls(**fields)

    def journal(self, worker: str) -> str | None:
        return None if self.dry_run else self.state.journal(worker)
