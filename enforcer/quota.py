"""The quota knob: quota, period and burst, never above what the cgroup's owner has set."""

from contextlib import closing

from enforcer.files import Files, Kind, Values, Write
from enforcer.plan import LONG_PERIOD_US, MIN_QUOTA_US, UNLIMITED, Goal
from monitor.cgroups import Hierarchy, read_text
from monitor.paths import Cgroup


class QuotaFiles(Kind):
    # Runtimes and systemd write the period and then the quota.
    quiet_ns = 10_000_000

    def __init__(self, version: int) -> None:
        self._v1 = version == 1
        self._burst_file = "cpu.cfs_burst_us" if self._v1 else "cpu.max.burst"

    def _parse(self, files: Files) -> Values:
        if self._v1:
            quota, period = files.read("cpu.cfs_quota_us"), files.read("cpu.cfs_period_us")
        else:
            quota, period = files.read("cpu.max").replace("max", str(UNLIMITED)).split()
        if int(period) <= 0:
            raise ValueError(f"a period of {period}")
        burst_us = files.read_or_zero(self._burst_file)
        return {"quota": int(quota), "period": int(period), "burst": burst_us}

    def fallback(self, files: Files, baseline: Values) -> Values:
        # On v1 an ancestor was lowered beneath it meanwhile. That tighter limit now governs.
        return baseline | {"quota": UNLIMITED} if self._v1 else baseline

    def writes(self, current: Values, target: Values) -> list[Write]:
        changed = [name for name in ("quota", "period") if current[name] != target[name]]
        if self._v1:
            # v1 checks the state between the two writes, so pass through the tighter one.
            if current["quota"] == UNLIMITED or (
                target["quota"] != UNLIMITED and target["period"] > current["period"]
            ):
                changed.reverse()
            writes = [(f"cpu.cfs_{name}_us", str(target[name])) for name in changed]
        else:
            quota = "max" if target["quota"] == UNLIMITED else target["quota"]
            writes = [("cpu.max", f"{quota} {target['period']}")] if changed else []
        if target["burst"] != current["burst"]:
            # The burst may never exceed the quota.
            place = 0 if target["burst"] < current["burst"] else len(writes)
            writes.insert(place, (self._burst_file, str(target["burst"])))
        return writes


class Quota(QuotaFiles):
    def target(self, files: Files, baseline: Values, current: Values, goal: Goal) -> Values:
        """The lower of the owner's limit and `goal.value` millicores."""
        if self._v1 and not files.is_leaf():
            return baseline  # v1 would refuse a new child's larger quota, and so its container.
        quota_us = max(goal.value * LONG_PERIOD_US // 1000, MIN_QUOTA_US)
        if UNLIMITED < baseline["quota"] <= quota_us * baseline["period"] // LONG_PERIOD_US:
            return baseline
        return {"quota": quota_us, "period": LONG_PERIOD_US, "burst": 0}


def limit_millicores(hierarchy: Hierarchy, cgroup: Cgroup) -> int | None:
    """A cgroup's own quota, or None if it has none or has gone."""
    name = "cpu.cfs_quota_us" if hierarchy.version == 1 else "cpu.max"
    # Most have none, which one read is enough to tell.
    if (read_text(f"{hierarchy.folder(cgroup.path)}/{name}") or "").startswith(("-1", "max")):
        return None
    try:
        with closing(Files(hierarchy.folder(cgroup.path), cgroup.inode, writable=False)) as files:
            values = QuotaFiles(hierarchy.version).read(files)
    except OSError:
        return None
    return None if values["quota"] == UNLIMITED else 1000 * values["quota"] // values["period"]
