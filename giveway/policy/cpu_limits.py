"""Merges the rules' wishes for batch quotas and cpusets with those of the other policies."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from enforcer.plan import Plan, Setting
from giveway.policy.ruling import Wish
from monitor.paths import Cgroup


class QuotaCgroup(NamedTuple):
    """A batch cgroup that takes a quota, with the tightest one above it if that caps ours."""

    cgroup: Cgroup
    ceiling_millicores: int | None = None


def plan_quotas(wishes: Iterable[Wish], quota_cgroups: Mapping[int, QuotaCgroup]) -> Plan:
    """Return a setting for each quota in `wishes`, capped at its cgroup's ceiling."""
    shares = {wish.path: wish for wish in wishes if wish.knob == "quota"}
    if not shares:
        return ()
    return tuple(
        Setting(cgroup, "quota", min(wish.value, ceiling or wish.value), wish.reason)
        for cgroup, ceiling in quota_cgroups.values()
        if (wish := shares.get(cgroup.path))
    )


def cpusets(wishes: Iterable[Wish], cgroups: Iterable[Cgroup], off_siblings: Plan) -> Plan:
    """Both policies give all batch work one set. If the two are disjoint, suppress's stands."""
    wish = next((wish for wish in wishes if wish.knob == "cpuset"), None)
    if wish is None:
        return off_siblings
    mask = wish.value & (off_siblings[0].value if off_siblings else 0) or wish.value
    return tuple(Setting(cgroup, "cpuset", mask, wish.reason) for cgroup in cgroups)


def in_legal_steps(new: Plan, old: Plan) -> list[Plan]:
    """On v1 a child's set must stay in its parent's: widen from the top, narrow from the bottom."""
    before = {setting.cgroup: setting.value for setting in old}
    after = {setting.cgroup: setting.value for setting in new}
    downwards = sorted(new, key=lambda setting: setting.cgroup.path)
    widened = tuple(
        replace(setting, value=setting.value | before[setting.cgroup])
        for setting in downwards
        if setting.cgroup in before
    )
    return [*([widened] if widened and before != after else []), tuple(reversed(downwards))]
