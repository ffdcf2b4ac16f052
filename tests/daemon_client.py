"""Queries to a running daemon, and settings that several live tests give it."""

import json
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from support import EMULATED, eventually

_SCRAPE_INTERVAL_S = 0.5 if EMULATED else 0.05


def read_samples(daemon):
    """Scrape `daemon` and return every sample."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{daemon.ask()['listen']}/metrics", timeout=60) as response:
        families = text_string_to_metric_families(response.read().decode())
    return [sample for family in families for sample in family.samples]


def read_metric(daemon, name, **labels):
    """Return the sum of the samples of `giveway_<name>` that have all of `labels`."""
    return sum(
        sample.value
        for sample in read_samples(daemon)
        if sample.name == f"giveway_{name}" and sample.labels.items() >= labels.items()
    )


def read_action_count(daemon):
    """Return the fast path's preemptions plus its migrations since the daemon started."""
    names = ("giveway_nudges_total", "giveway_migrations_total")
    return sum(sample.value for sample in read_samples(daemon) if sample.name in names)


def wait_for_fast_path_action(daemon, timeout_s=20):
    """Return once the fast path has preempted or migrated after this call began."""
    initial_count = read_action_count(daemon)

    def has_acted():
        time.sleep(_SCRAPE_INTERVAL_S)
        return read_action_count(daemon) > initial_count

    try:
        eventually(has_acted, timeout_s)
    except AssertionError:
        raise AssertionError(f"the fast path did not act; the log:\n{daemon.log()}") from None


def wait_for_decision(daemon, reason, path, since_ns=0):
    """Return a decision of `status` with this `reason` and `path`, made after `since_ns`."""

    def find_decision():
        for decision in daemon.ask()["decisions"]:
            is_match = (decision["reason"], decision["path"]) == (reason, path)
            if is_match and decision["at_ns"] > since_ns:
                return decision
        time.sleep(_SCRAPE_INTERVAL_S)
        return None

    return eventually(find_decision)


def wait_for_static_priority(rig, daemon, name):
    """Return once the cgroup `name` is demoted, or the batch floor has suspended its priority.

    On a busy machine other work starves the scratch cgroups, and then a suspension can last.
    """

    def is_in_force():
        if rig.is_demoted(name):
            return True
        time.sleep(_SCRAPE_INTERVAL_S)
        limits = {(limit["path"], limit["knob"]) for limit in daemon.ask()["limits"]}
        was_suspended = read_metric(daemon, "decisions_total", reason="batch-floor") > 0
        return was_suspended and (rig.path(name), "priority") in limits

    eventually(is_in_force)


def write_no_floor_config(directory):
    """Write a file under which static priority is never suspended."""
    path = directory / "no-floor.json"
    path.write_text(json.dumps({"batchFloorPercent": 0}))
    return str(path)


def write_suppress_config(directory, budget_percent):
    """Write a file that holds batch work to a quota of `budget_percent` of the machine.

    A threshold of 0 is always crossed, so the budget stays at its minimum under any load.
    """
    suppress = {
        "cpuSuppressPolicy": "cfsQuota",
        "cpuSuppressThresholdPercent": 0,
        "cpuSuppressMinPercent": budget_percent,
    }
    path = directory / "suppress.json"
    # Under this policy `reflex` defaults to false.
    path.write_text(json.dumps({"reflex": True, "resourceUsedThresholdWithBE": suppress}))
    return str(path)
