"""Names that users' files, queries and programs depend on. Add to these lists; never remove.

Many are derived from identifiers by reflection, so a rename would change them without a type
error. Those that need a daemon or the probes are in live/test_public_names_live.py.
"""

import inspect
import json

import pyarrow.parquet as pq
import pytest

import giveway as api
from enforcer.plan import Reason
from evicting import Arming, pod
from giveway.cli.main import giveway as root_command
from giveway.exporter.rules import rule_metrics
from giveway.policy.ruling import Ruling
from public_names import DECISION_FIELDS, OUTCOME_FIELDS, assert_cgroup_keys, assert_names
from support import eventually, fake_host, giveway, giveway_json
from taping import Taping, write
from test_evict_arm import Cluster
from test_recording import FORMAT_1

CPU_QOS_KEYS = "enable groupIdentity schedIdle coreExpeller"
QOS_CLASS_KEYS = {
    "": "cpuQOS memoryQOS networkQOS blkioQOS resctrlQOS",
    ".cpuQOS": CPU_QOS_KEYS,
    ".memoryQOS": """enable minLimitPercent lowLimitPercent throttlingPercent wmarkRatio
        wmarkScalePermill wmarkMinAdj priorityEnable priority oomKillGroup pageCacheEnable
        pageCacheLimitPercent pageCacheLimitSize pageCacheReclaimSync""",
    ".networkQOS": "enable egressRequest egressLimit ingressRequest ingressLimit",
}
TOP_LEVEL_SETTINGS = """workloads delayTargetMicroseconds lateWaitsPercent standing reflex migration
    lockBoost batchFloorPercent keepBatchOffSiblings listen execParent dockerSocket node
    resourceUsedThresholdWithBE resourceQOSStrategy cpuBurstStrategy systemStrategy evictors
    memorySqueeze memoryHeadroom colocation network kubernetes flightRecorder"""
SETTINGS_BY_SECTION = {
    "": f"{TOP_LEVEL_SETTINGS} cpuPolicy cpuQOS",
    "workloads": """class name path glob unit container delayTargetMicroseconds labels annotations
        qos priority requests limits""",
    "node": "name labels annotations reserved",
    "resourceUsedThresholdWithBE": """enable cpuSuppressPolicy cpuSuppressThresholdPercent
        cpuSuppressMinPercent cpuEvictBESatisfactionLowerPercent cpuEvictBESatisfactionUpperPercent
        cpuEvictBEUsageThresholdPercent cpuEvictTimeWindowSeconds cpuEvictPolicy
        cpuEvictThresholdPercent cpuEvictLowerPercent memoryEvictThresholdPercent
        memoryEvictLowerPercent cpuAllocatableEvictThresholdPercent cpuAllocatableEvictLowerPercent
        memoryAllocatableEvictThresholdPercent memoryAllocatableEvictLowerPercent
        evictEnabledPriorityThreshold allocatableEvictPriorityThreshold""",
    "resourceQOSStrategy": "policies lsrClass lsClass beClass systemClass cgroupRoot",
    "resourceQOSStrategy.policies": "cpuPolicy netQOSPolicy",
    **{
        f"resourceQOSStrategy.{qos_class}{subsection}": keys
        for qos_class in ("lsrClass", "lsClass", "beClass", "systemClass")
        for subsection, keys in QOS_CLASS_KEYS.items()
    },
    "cpuBurstStrategy": """policy cpuBurstPercent cfsQuotaBurstPercent cfsQuotaBurstPeriodSeconds
        sharePoolThresholdPercent""",
    "systemStrategy": """totalNetworkBandwidth minFreeKbytesFactor watermarkScaleFactor
        memcgReapBackGround schedGroupIdentityEnabled schedIdleSaverWmark schedFeatures""",
    "evictors": """cpuSatisfaction cpuAllocatable cpuUsage cpuDelay memoryBatch memoryAllocatable
        memoryUsage memoryStalls gracePeriodSeconds delayWindowSeconds stallWindowSeconds
        stallPercent""",
    "memorySqueeze": "enable stallPercent stepPercent calmSeconds minCacheMebibytes",
    "memoryHeadroom": """enable reserved fallback buffer reservedForReport minForReport riseSeconds
        oversell""",
    "memoryHeadroom.buffer": """enable freeBasedRatio staticBasedCapacity cacheBasedRatio
        cpuMemRatioLower cpuMemRatioUpper""",
    "colocation": """enable metricAggregateDurationSeconds metricReportIntervalSeconds
        cpuReclaimThresholdPercent memoryReclaimThresholdPercent cpuCalculatePolicy
        memoryCalculatePolicy batchCPUThresholdPercent batchMemoryThresholdPercent
        midCPUThresholdPercent midMemoryThresholdPercent midUnallocatedPercent
        midStaticCPUReservedPercent midStaticMemoryReservedPercent midReclaimMode degradeTimeMinutes
        updateTimeThresholdSeconds resourceDiffThreshold midForm prediction metricAggregatePolicy
        metricMemoryCollectPolicy extensions""",
    "colocation.prediction": "safetyMarginPercent coldStartSeconds",
    "network": "interface",
    "kubernetes": """enable publishResources cgroupRoot classes trustPodAnnotations pauseConfigMap
        koordinatorConfigMap koordinatorLease""",
    "kubernetes.classes": "class namespaces selector",
    "kubernetes.classes.selector": "matchLabels matchExpressions",
    "kubernetes.classes.selector.matchExpressions": "key operator values",
    "flightRecorder": "enable maxKibibytes keep",
    "cpuQOS.protect": CPU_QOS_KEYS,
    "cpuQOS.batch": CPU_QOS_KEYS,
}

SELECTION_OPTIONS = "--protect --batch --config --node-name --node-label --root"
OPTIONS_BY_COMMAND = {
    "check": "--schema --node-name --node-label --json",
    "completion": "",
    "cookie clear": "--root --json",
    "cookie get": "--root --json",
    "cookie set": "--from --root --json",
    "demo": "--seconds --json",
    "doctor": "--root --json",
    "exec": "--class --parent --state-dir --root",
    "pause": "--state-dir --json",
    "record": f"""{SELECTION_OPTIONS} --output --duration --flight --events-from-us --no-events
        --state-dir --json""",
    "replay": "--config --node-name --node-label --json",
    "report": "--output --trace --json",
    "restore": "--state-dir --root --json",
    "resume": "--state-dir --json",
    "run": f"""{SELECTION_OPTIONS} --kubernetes --kubeconfig --dry-run --state-dir --listen
        --exec-parent --verbose""",
    "status": "--state-dir --json",
    "takeover": "--dry-run --keep --cgroup-root --kubelet-dir --state-dir --root --json",
    "top": f"{SELECTION_OPTIONS} --sort --filter --window --state-dir --json",
    "trace": "--cgroup --duration --batch --target-us --events-from-us --root --json",
    "tune": f"""{SELECTION_OPTIONS} --try --rounds --trial-seconds --latency-command --latency-query
        --prometheus --latency-goal --slack-percent --output --json""",
    "withdraw": "--all --node-name --kubeconfig --json",
    "workloads": f"{SELECTION_OPTIONS} --json",
}

EVENT_FIELDS = "kind at_ns length_ns cpu tid cgroup_id other_id batch_id throttled_us pages"
DELAY_COUNTERS = """sum_ns max_ns open_ns throttled_ns forced_idle_ns late_count batch_count
    batch_ns run_ns beside_batch_ns beside_other_ns preemption_count migration_count"""
USAGE_FIGURES = """memory_bytes throttled_periods quota_throttled_ns cpu_pressure_ns
    memory_pressure_ns memory_full_pressure_ns"""
COLUMNS_BY_TABLE = {
    "windows": """start_ns end_ns time state skipped events_from_ns signals losses protected_ns
        cgroups_from workloads_from topology_from settings_from""",
    "delays": f"""{DELAY_COUNTERS} path count p50_ns p99_ns wait_buckets_ns wait_counts
        stall_direct_ns stall_direct_pages stall_direct_buckets_ns stall_direct_counts
        stall_memcg_ns stall_memcg_pages stall_memcg_buckets_ns stall_memcg_counts
        stall_compaction_ns stall_compaction_pages stall_compaction_buckets_ns
        stall_compaction_counts""",
    "culprits": "kind victim culprit time_ns",
    "usage": f"path {USAGE_FIGURES}",
    "events": f"path {EVENT_FIELDS}",
    "decisions": DECISION_FIELDS,
    "outcomes": OUTCOME_FIELDS,
    "alarms": """at_ns wait_ns late_ns workload_id tid cpu batch_cgroup_id batch_workload_id
        batch_cpu still_open""",
    "cgroups": "id path",
    "workloads": "name class path inode target_ns implied",
    "topology": "cpu siblings",
    "settings": "json",
    "inputs": "name json",
    "stretches": "from_ns follows moments waits_per_second scene start",
    "moments": "at_ns due_ns alarms holders",
}

PARAMETERS_BY_CALLABLE = {
    "Live": "protect batch config window_s events_from_us root",
    "Live.frames": "duration_s",
    "Live.cut": "",
    "Attached": "state_dir events_from_us",
    "Attached.frames": "duration_s",
    "Attached.stop": "",
    "Recording": "path",
    "Recording.frames": "duration_s",
    "Recording.events": "",
    "Recording.table": "columns",
    "Recording.parts": "columns",
    "Frame.select": "kind path",
    "Frame.by_workload": "",
    "Delays.percentile_ns": "row percent",
    "Delays.behind": "row",
    "Delays.beside": "row",
    "merge": "rename",
}


@pytest.fixture(scope="module")
def schema():
    return json.loads(giveway("check", "--schema").stdout)


@pytest.fixture(scope="module")
def recording_directory(tmp_path_factory):
    taping = Taping()
    taping.run(3)
    return write(tmp_path_factory.mktemp("names") / "recording", taping.held())


def get_properties(schema, node):
    """Return the properties of the object, or of the array's items, that `node` describes."""
    reference = node.get("items", node)["$ref"]
    return schema["$defs"][reference.removeprefix("#/$defs/")]["properties"]


def find_command(command_line):
    command = root_command
    for name in command_line.split():
        command = command.commands[name]
    return command


@pytest.mark.parametrize("section", SETTINGS_BY_SECTION)
def test_setting_keys(schema, section):
    properties = get_properties(schema, schema)
    for key in filter(None, section.split(".")):
        properties = get_properties(schema, properties[key])
    assert_names(SETTINGS_BY_SECTION[section], properties)


@pytest.mark.parametrize("command_line", OPTIONS_BY_COMMAND)
def test_commands_and_options(command_line):
    options = [name for parameter in find_command(command_line).params for name in parameter.opts]
    assert_names(OPTIONS_BY_COMMAND[command_line], options)


def test_top_sort_orders():
    [option] = [parameter for parameter in find_command("top").params if "--sort" in parameter.opts]
    assert_names("worst p99 cpu throttled smt stalled name", option.type.choices)


def test_check_json_keys(tmp_path):
    config = tmp_path / "giveway.yaml"
    config.write_text("systemStrategy: {minFreeKbytesFactor: 100}")
    result = giveway_json("check", config)
    assert_names(f"{TOP_LEVEL_SETTINGS} node_name imports ignored remarks", result)
    assert_names("code file field cause fix", result["remarks"][0])

    config.write_text("noSuchKey: 1")
    result = giveway_json("check", config, status=2)
    assert_names("errors error_count", result)
    assert_names("code file field cause fix", result["errors"][0])


def test_top_json_keys(recording_directory):
    result = giveway_json("top", recording_directory)
    assert_names("time host state window_ns losses cgroups", result)
    cgroup = next(cgroup for cgroup in result["cgroups"] if cgroup["limits"])
    assert_names("name class target_ns over_target culprit cpu_cores limits", cgroup)
    assert_names(f"{DECISION_FIELDS} trouble", cgroup["limits"][0])
    assert_cgroup_keys(cgroup)


def test_report_json_keys():
    assert_names("recordings", giveway_json("report", FORMAT_1))


def test_eviction_log_keys(tmp_path):
    arming = Arming(fake_host(tmp_path, []), tmp_path, [pod("a")], Cluster())
    try:
        arming.turn("a")
        eventually(arming.steps)
    finally:
        arming.arm.restore()
    [log] = tmp_path.rglob("evictions.jsonl")
    record = json.loads(log.read_text().splitlines()[0])
    assert_names("version id time name uid path evictor figures step detail", record)


def test_rule_metric_names_and_labels():
    figures = dict.fromkeys(["a_milli", "b_bytes", "c_bps", "d_ns", "e_percent", "f"], 1)
    metrics = rule_metrics([Ruling("suppress", Reason("calm", figures))])
    samples = {s.name.removeprefix("giveway_rule_"): s for m in metrics for s in m.samples}
    assert_names("rule reason", samples.pop("state").labels)
    assert_names("cores bytes bytes_per_second seconds ratio items", samples)
    for sample in samples.values():
        assert_names("rule figure", sample.labels)


@pytest.mark.parametrize("table", COLUMNS_BY_TABLE)
def test_parquet_tables_and_columns(recording_directory, table):
    columns = pq.read_table(recording_directory / table).column_names
    assert_names(f"window {COLUMNS_BY_TABLE[table]}", columns)


def test_api_names():
    names = "Live Attached Recording Frame Window Delays Decision Kind EVENT EDGES_NS merge"
    assert_names(f"{names} GivewayError", [name for name in api.__all__ if hasattr(api, name)])
    assert_names("WAIT OVERLAP DIRECT MEMCG COMPACTION", api.Kind.__members__)
    assert_names(EVENT_FIELDS, api.EVENT.names)


@pytest.mark.parametrize("qualified_name", PARAMETERS_BY_CALLABLE)
def test_api_parameters(qualified_name):
    target = api
    for name in qualified_name.split("."):
        target = getattr(target, name)
    assert_names(PARAMETERS_BY_CALLABLE[qualified_name], inspect.signature(target).parameters)


def test_api_error_attributes(tmp_path):
    with pytest.raises(api.GivewayError) as caught:
        api.Recording(tmp_path / "missing")
    assert_names("cause fix", dir(caught.value))


def test_api_frame_attributes(recording_directory):
    with api.Recording(recording_directory) as recording:
        frame = recording[0]
        assert_names("format giveway host kernel source", recording.about)
    assert_names(
        """window time_s events events_from_ns cgroups workloads settings state decisions outcomes
        skipped reflex_from_ns""",
        dir(frame),
    )
    assert_names(TOP_LEVEL_SETTINGS, frame.settings)
    assert_names("name class_ path target_ns", dir(frame.workloads[0]))
    assert_names(DECISION_FIELDS, dir(frame.decisions[0]))
    assert_names(
        "start_ns end_ns length_ns delays usage siblings protected_ns signals losses",
        dir(frame.window),
    )
    assert_names(
        f"paths histogram stall_ns stall_pages stall_histogram {DELAY_COUNTERS}",
        dir(frame.window.delays),
    )
    assert_names("paths", dir(frame.window.usage))
    assert_names(USAGE_FIGURES, frame.window.usage.figures(0))
