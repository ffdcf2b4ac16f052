import json

import msgspec
import pytest

import giveway as api
from giveway.config.model import Config
from giveway.recording.replay import compare
from support import giveway, giveway_json
from taping import Taping, write
from test_recording import FORMAT_1, FORMAT_2


def counts(result, side):
    return {(r["policy"], r["reason"]): r[side] for r in result["by_reason"] if r[side]}


def what_if(path, **document):
    recording = api.Recording(path)
    return compare(recording, msgspec.convert(dict(recording[0].settings) | document, Config))


@pytest.mark.parametrize("policy", ["cfsQuota", "cpuset"])
def test_every_rule_is_reproduced_from_mid_state_and_across_gaps(tmp_path, policy):
    taping, held = Taping(policy, max_kibibytes=400), []
    for _ in range(3):
        taping.run(70)
        held += taping.held()
    recording = api.Recording(write(tmp_path, held))
    frames = list(recording)
    assert frames[0].window.start_ns > 10**10
    assert sum(frame.skipped > 0 for frame in frames) == 2
    span_s = (frames[-1].window.end_ns - frames[0].window.start_ns) // 10**9
    assert sum(frame.skipped for frame in frames) + len(frames) == span_s

    result = compare(recording, None)
    assert (result["differences"], result["notices"]) == ([], [])
    policies = {policy for policy, _ in counts(result, "replayed")}
    assert policies >= {"standing", "suppress", "offers", "burst", "memory-qos", "network"}
    reasons = {reason for policy, reason in counts(result, "replayed") if policy == "reflex"}
    assert reasons >= {"late-waits", "calm-again", "preempted", "migrated", "batch-floor"}
    assert compare(recording, taping.config)["identical"]


@pytest.mark.parametrize(
    ("path", "expected_notices"), [(FORMAT_1, ["copied-decisions"]), (FORMAT_2, [])]
)
def test_real_recording_replays_as_identical(path, expected_notices):
    for result in (compare(api.Recording(path), None), what_if(path, listen="off")):
        assert result["differences"] == []
        assert [notice["code"] for notice in result["notices"]] == expected_notices
        assert counts(result, "replayed")["reflex", "late-waits"] > 0
        assert (result["cut_ns"]["replayed"] > 0) == (path == FORMAT_1)


@pytest.mark.parametrize("path", [FORMAT_1, FORMAT_2])
@pytest.mark.parametrize("policy", ["reflex", "standing"])
def test_policy_that_is_switched_off_decides_nothing(path, policy):
    result = what_if(path, **{policy: False})
    assert not result["identical"]
    assert {(d["only"], d["policy"]) for d in result["differences"]} >= {("recorded", policy)}
    remaining_reasons = {reason for name, reason in counts(result, "replayed") if name == policy}
    assert remaining_reasons <= {"batch-floor"}  # The floor has a setting of its own.


@pytest.mark.parametrize(
    "document", [{"delayTargetMicroseconds": 1_000_000}, {"lateWaitsPercent": 50}]
)
def test_looser_target_removes_a_late_waits_decision(document):
    """In the first window, 1 of 5 waits was late behind batch work, and the longest took 641 ms."""
    differences = what_if(FORMAT_2, **document)["differences"]
    first_window = [(d["only"], d["reason"]) for d in differences if d["window"] == 0]
    assert first_window == [("recorded", "late-waits")]


@pytest.mark.parametrize("path", [FORMAT_1, FORMAT_2])
def test_rule_that_was_off_can_be_tried(path):
    thresholds = {"cpuSuppressPolicy": "cfsQuota", "cpuSuppressThresholdPercent": 10}
    result = what_if(path, resourceUsedThresholdWithBE=thresholds)
    added = {(d["policy"], d["knob"]) for d in result["differences"] if d["only"] == "replayed"}
    assert ("suppress", "quota") in added
    assert {notice["code"] for notice in result["notices"]} <= {"copied-decisions"}


def test_it_says_what_the_recording_lacks_and_what_it_cannot_know(tmp_path):
    document = {
        "delayTargetMicroseconds": 100,
        "workloads": [{"class": "batch", "path": "/other"}],
        "resourceQOSStrategy": {"beClass": {"networkQOS": {"enable": True}}},
    }
    (config := tmp_path / "other.yaml").write_text(json.dumps(document))
    result = giveway_json("replay", FORMAT_1, "--config", config)
    codes = {notice["code"] for notice in result["notices"]}
    assert codes >= {"target-lowered", "workloads-differ", "no-samples-for-network"}
    shown = " ".join(giveway("replay", FORMAT_1, "--config", config).stdout.split())
    assert "under its recorded target of 500 us" in shown
    assert "cannot know how the workloads would have answered" in shown
