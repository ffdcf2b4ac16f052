"""How a round puts the policies' answers together. A replay takes the same steps."""

from collections.abc import Mapping, Sequence

from enforcer.plan import Plan
from giveway.config.model import Config
from giveway.policy import smt
from giveway.policy.pods import Pod


def smt_plan(
    config: Config, pods: Sequence[Pod], marks: Plan, tree: Mapping[str, int], has_identity: bool
) -> Plan:
    if config.qos.policies.cpu_policy == "coreSched":
        return smt.cookies(pods, config.qos)
    cgroups = (setting.cgroup for setting in marks)
    return smt.identities(pods, cgroups, tree, config.qos) if has_identity else ()
