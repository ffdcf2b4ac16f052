"""Public names that only a daemon or the probes produce. Add to these lists; never remove."""

import json
import signal
import urllib.request
from collections import defaultdict
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import giveway as api
from benchmarks.siblings import as_one_core
from daemon_client import read_samples
from public_names import LOSS_CAUSES, OUTCOME_FIELDS, assert_cgroup_keys, assert_names
from rig import CPUS, Rig
from support import eventually, giveway, giveway_json

pytestmark = pytest.mark.native

WORKLOAD_LABELS = "cgroup class"
# By sample name, without the prefix `giveway_`.
LABELS_BY_METRIC = {
    "runqueue_delay_seconds_bucket": f"{WORKLOAD_LABELS} le",
    "runqueue_behind_seconds_total": f"{WORKLOAD_LABELS} culprit",
    "runqueue_throttled_seconds_total": WORKLOAD_LABELS,
    "runqueue_open_wait_seconds": WORKLOAD_LABELS,
    "late_waits_total": WORKLOAD_LABELS,
    "late_waits_behind_batch_total": WORKLOAD_LABELS,
    "smt_overlap_seconds_total": f"{WORKLOAD_LABELS} sibling",
    "reclaim_stall_seconds_total": f"{WORKLOAD_LABELS} kind",
    "reclaimed_pages_total": WORKLOAD_LABELS,
    "reclaim_stall_length_seconds_bucket": f"{WORKLOAD_LABELS} le",
    "cpu_seconds_total": WORKLOAD_LABELS,
    "memory_bytes": WORKLOAD_LABELS,
    "throttled_periods_total": WORKLOAD_LABELS,
    "cgroups_not_exported": "",
    "state": "state",
    "workloads": "class state",
    "limits": "knob reason",
    "notices": "code",
    "alarms_total": "",
    "nudges_total": "",
    "migrations_total": "",
    "decisions_total": "reason",
    "reaction_seconds_bucket": "le",
    "writes_total": "knob result",
    "reloads_total": "result",
    "probe_losses_total": "cause",
    "daemon_cpu_seconds_total": "process",
    "daemon_memory_bytes": "process",
    "bpf_map_bytes": "",
}
# These have samples only on some machines, but are always declared.
OPTIONAL_COUNTERS = """smt_forced_idle_seconds cpu_pressure_seconds memory_pressure_seconds
    bpf_run_seconds"""
VALUES_BY_LABEL = {
    ("runqueue_behind_seconds_total", "culprit"): "batch protect other self",
    ("smt_overlap_seconds_total", "sibling"): "batch other",
    ("reclaim_stall_seconds_total", "kind"): "direct memcg compaction",
    ("cpu_seconds_total", "class"): "protect batch",
    ("state", "state"): "enforcing paused dry-run",
    ("workloads", "state"): "running pending",
    ("limits", "knob"): "priority",
    ("probe_losses_total", "cause"): LOSS_CAUSES,
    ("daemon_cpu_seconds_total", "process"): "guardian reflex round",
    ("daemon_memory_bytes", "process"): "guardian reflex round",
}
JOURNAL_FILES = [
    "reflex.journal",
    "round.journal",
    "smt.journal",
    "rules.journal",
    "network.journal",
    "units.journal",
]


@pytest.fixture(scope="module")
def smt_root(tmp_path_factory):
    return as_one_core(tmp_path_factory.mktemp("names") / "root", CPUS[:2])


@pytest.fixture(scope="module")
def daemon(hierarchy, smt_root, tmp_path_factory):
    """A daemon with contention, a pending workload, a notice and a reload, so that all show."""
    config = tmp_path_factory.mktemp("names") / "giveway.json"
    with Rig(hierarchy, ("cpu", "cpuacct", "memory")) as rig:
        rig.start_contention()
        workloads = [
            {"class": "protect", "path": rig.path("service"), "delayTargetMicroseconds": 10},
            {"class": "batch", "path": rig.path("batch")},
            {"class": "batch", "path": rig.path("pending")},
        ]
        settings = {"workloads": workloads, "lateWaitsPercent": 0, "evictors": {"cpuUsage": True}}
        config.write_text(json.dumps(settings))
        with rig.daemon("--config", str(config), "--root", smt_root) as daemon:
            daemon.process.send_signal(signal.SIGHUP)
            yield daemon


def read_label_values(daemon):
    """Return the values of each label of each metric of `daemon`."""
    metrics = defaultdict(lambda: defaultdict(set))
    for sample in read_samples(daemon):
        labels = metrics[sample.name.removeprefix("giveway_")]
        for label, value in sample.labels.items():
            labels[label].add(value)
    return dict(metrics)


def test_metric_names_and_labels(daemon):
    # A labelled counter has no sample until its first increment.
    eventually(lambda: {"decisions_total", "reloads_total"} <= read_label_values(daemon).keys())
    metrics = read_label_values(daemon)
    assert_names(" ".join(LABELS_BY_METRIC), metrics)
    for name, labels in LABELS_BY_METRIC.items():
        assert_names(labels, metrics[name])
    for (name, label), values in VALUES_BY_LABEL.items():
        assert_names(values, metrics[name][label])


def test_optional_metric_names(daemon):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{daemon.ask()['listen']}/metrics", timeout=60) as response:
        families = text_string_to_metric_families(response.read().decode())
    assert_names(OPTIONAL_COUNTERS, [family.name.removeprefix("giveway_") for family in families])


def test_status_json_keys(daemon):
    eventually(lambda: daemon.ask()["decisions"])
    status = giveway_json("status", "--state-dir", daemon.state.path)
    assert_names(
        """state window_ns workloads pending standing rules limits notices troubles processes listen
        exec_parent decisions evictions losses""",
        status,
    )
    assert_names(
        """name path class target_ns waits late_waits p99_ns open_wait_ns behind_ns cpu_cores
        memory_bytes""",
        status["workloads"][0],
    )
    assert_names("rule reason figures", status["rules"][0])
    assert_names("path knob value reason figures", status["limits"][0])
    assert_names("time path knob value reason figures", status["decisions"][0])
    assert_names("code cause fix", status["notices"][0])
    assert_names(LOSS_CAUSES, status["losses"])


def test_process_names(daemon):
    pids = daemon.ask()["processes"]
    names = {role: Path(f"/proc/{pid}/comm").read_text().strip() for role, pid in pids.items()}
    expected = {"guardian": "giveway", "reflex": "giveway-reflex", "round": "giveway-round"}
    assert names.items() >= expected.items()


def test_log_keys(daemon):
    first_line = next(line for line in daemon.log().splitlines() if line.startswith("{"))
    assert_names("time level event", json.loads(first_line))


def test_journal_keys(daemon):
    header, entry, *_ = Path(daemon.state.path, "round.journal").read_text().splitlines()
    assert_names("format boot_id device", json.loads(header))
    assert_names("path inode knob baseline ours", json.loads(entry))


@pytest.mark.usefixtures("hierarchy")
@pytest.mark.parametrize("file_name", JOURNAL_FILES)
def test_restore_reads_journal_file(tmp_path, file_name):
    """A journal of an unknown format is refused, which shows that `restore` opened it."""
    (tmp_path / file_name).write_text('{"format": 999}\n{}')
    assert file_name in giveway("restore", "--state-dir", tmp_path, status=1).stderr


def test_record_json_keys(daemon, tmp_path):
    output = tmp_path / "recording"
    options = ["--state-dir", daemon.state.path, "--duration", 1, "--output", output]
    assert_names("reflex_gaps", giveway_json("record", *options))
    manifest = json.loads((output / "recording.json").read_text())
    assert_names("format giveway host kernel cgroup_version source", manifest)


def test_outcome_attributes(daemon):
    with api.Attached(daemon.state.path) as source:
        daemon.set_paused(True)
        daemon.set_paused(False)
        outcome = next(outcome for frame in source.frames(20) for outcome in frame.outcomes)
    assert_names(OUTCOME_FIELDS, dir(outcome))


def test_trace_json_keys(rig, smt_root):
    rig.spin("service")
    options = ["--cgroup", rig.path("service"), "--duration", 0.2, "--root", smt_root]
    summary = giveway_json("trace", *options)
    assert_names("dropped_events losses cgroups", summary)
    assert_names(LOSS_CAUSES, summary["losses"])
    assert_cgroup_keys(summary["cgroups"][0])
