"""Each alert rule, by promtool: it fires for one node and stays quiet for its neighbour."""

import json
import subprocess

import yaml

from support import TOP, need

RULES = TOP / "deploy/monitoring/alerts.yaml"
WEB = 'class="protect",cgroup="/web"'


def buckets(fast, slow):
    return {
        f'giveway_reaction_seconds_bucket{{le="{le}"': n
        for le, n in (("0.001", fast), ("0.002", slow), ("+Inf", slow))
    }


def late(per_minute):
    return {
        f"giveway_late_waits_behind_batch_total{{{WEB}": f"0+{per_minute}x90",
        f"giveway_runqueue_delay_seconds_count{{{WEB}": "0+6000x90",
    }


def pair(series, bad, good):
    return {series: bad}, {series: good}


# Series, without their closing brace, for the node in trouble and for the healthy one.
CASES = {
    "GivewayDown": pair('up{job="giveway"', "0x90", "1x86 0x3"),
    "GivewayPaused": pair('giveway_state{state="paused"', "1x90", "0x50 1x39"),
    "GivewayServiceWaitsBehindBatch": (late(400), late(200)),
    "GivewayServiceStallsInReclaim": pair(
        f'giveway_reclaim_stall_seconds_total{{{WEB},kind="direct"', "0+4x90", "0+2x90"
    ),
    "GivewayReactsSlowly": (buckets("0+50x90", "0+100x90"), buckets("0+95x90", "0+100x90")),
    "GivewayHasNotice": pair('giveway_notices{code="contested"', "1x90", "0x80 1x9"),
    "GivewayProbesLoseData": pair('giveway_probe_losses_total{cause="rows_full"', "0+9x90", "9x90"),
    "GivewayWorkerRestarts": pair(
        'giveway_daemon_cpu_seconds_total{process="round"', "0+1x70" + " 0+1x3" * 5, "0+1x80 0+1x9"
    ),
}


def test_every_alert_fires_when_it_should_and_only_then(tmp_path):
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": f'{series},instance="{node}"}}', "values": values}
                for node, all_series in zip(("bad", "good"), CASES[rule["alert"]], strict=True)
                for series, values in all_series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname, instance) (ALERTS{alertstate="firing"})',
                    "eval_time": "90m",
                    "exp_samples": [
                        {"labels": f'{{alertname="{rule["alert"]}",instance="bad"}}', "value": 1}
                    ],
                }
            ],
        }
        for rule in rules
    ]
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    command = [need("promtool"), "test", "rules", tmp_path / "tests.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(tests)) == (0, len(CASES)), done.stdout + done.stderr
