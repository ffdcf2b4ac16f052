"""The assertion and the name lists that the unit and live tests of public names share."""

LOSS_CAUSES = """rows_full stamps_full clock_backwards hooks_skipped stalls_full events_dropped
    pairs_full seats_full alarms_dropped"""
DECISION_FIELDS = "at_ns policy path knob value text reason figures"
OUTCOME_FIELDS = "path knob result detail written_ns"


def assert_names(expected_names, actual_names):
    """Assert that `actual_names` has each whitespace-separated name. It may have more."""
    actual_names = set(actual_names)
    missing_names = [name for name in expected_names.split() if name not in actual_names]
    assert not missing_names, f"missing {missing_names}; found {sorted(actual_names)}"


def assert_cgroup_keys(cgroup):
    """Assert the JSON keys of one cgroup that `trace` and `top` have in common."""
    assert_names("path cpu_ns runqueue smt reclaim", cgroup)
    assert_names(
        """count sum_ns p50_ns p99_ns max_ns throttled_ns open_ns behind_ns late_count batch_count
        batch_ns histogram""",
        cgroup["runqueue"],
    )
    assert_names(
        "run_ns alone_ns beside_batch_ns beside_other_ns overlap_ns forced_idle_ns", cgroup["smt"]
    )
    assert_names("count sum_ns pages pressure_ns histogram", cgroup["reclaim"])
    for kind in ("direct", "memcg", "compaction"):
        assert_names("count sum_ns pages", cgroup["reclaim"][kind])
