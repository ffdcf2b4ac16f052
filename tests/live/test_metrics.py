import json
import os
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest
import yaml

from benchmarks.siblings import as_one_core
from daemon_client import read_samples
from giveway.demo.daemon import ChildDaemon
from giveway.exporter.workloads import MAX_CGROUPS
from giveway.tuning.gauges import from_prometheus
from monitor.errors import GivewayError
from rig import CPUS
from support import TOP, eventually, need

ODD_NAME = 'q"uo\\te\x1b\udcff'


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return 200, opener.open(url, timeout=60).read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return None, ""


@pytest.mark.native
def test_a_real_prometheus_answers_every_shipped_query_and_promtool_finds_no_fault(rig, tmp_path):
    rig.start_contention()
    # With sibling threads, a rule of each unit, and a notice, so that every panel has data.
    config = {"colocation": {"enable": True}, "evictors": {"cpuUsage": True}}
    # While the floor suspends static priority, batch work starves this minimum-weight service.
    config["batchFloorPercent"] = 0
    (tmp_path / "config.json").write_text(json.dumps(config))
    more = [
        "--root",
        as_one_core(tmp_path / "root", CPUS[:2]),
        "--config",
        f"{tmp_path}/config.json",
    ]
    selection = ["--protect", rig.path("service"), "--batch", rig.path("batch")]
    with ChildDaemon(*selection, *more, "--batch", rig.make(ODD_NAME)) as daemon:
        address = daemon.ask()["listen"]
        job = {
            "job_name": "giveway",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [address]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            web = f"127.0.0.1:{free.getsockname()[1]}"
        rig.make("prometheus")
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
        rig.spawn(
            "prometheus",
            [need("prometheus"), *options, f"--web.listen-address={web}"],
            cwd=tmp_path,
        )

        def query(expression):
            code, body = get(f"http://{web}/api/v1/query?query={urllib.parse.quote(expression)}")
            results = json.loads(body)["data"]["result"] if code == 200 else []
            return [float(result["value"][1]) for result in results]

        delay = 'rate(giveway_runqueue_delay_seconds_bucket{class="protect"}[1m])'
        [p99_s] = eventually(lambda: query(f"histogram_quantile(0.99, {delay}) > 0"), 60)
        assert 1e-6 < p99_s < 1
        actions = "giveway_nudges_total + giveway_migrations_total"
        # A scrape that times out hides every series.
        for expression, series in {
            "up == 1": 1,
            'sum(giveway_runqueue_behind_seconds_total{culprit="batch"}) > 0': 1,
            'giveway_decisions_total{reason="preempted"} > 0': 1,
            f"0 < giveway_reaction_seconds_count <= {actions}": 1,
            "0 < giveway_reaction_seconds_sum / giveway_reaction_seconds_count < 1": 1,
            "giveway_daemon_cpu_seconds_total > 0": 3,
            "giveway_daemon_memory_bytes > 1e6": 3,
            "giveway_cpu_seconds_total": 3,
        }.items():
            eventually(lambda asked=expression, series=series: len(query(asked)) == series)

        for expression in ("max_over_time(up[$__range])", "scalar(up)"):
            assert from_prometheus(f"http://{web}", expression)(5) == 1
        for expression, said in (("giveway_state", "3 series"), ("up[", "parse error")):
            with pytest.raises(GivewayError, match=said):
                from_prometheus(f"http://{web}", expression)(5)

        dashboard = json.loads((TOP / "deploy/monitoring/dashboard.json").read_text())
        expressions = [t["expr"] for panel in dashboard["panels"] for t in panel["targets"]]
        for variable in dashboard["templating"]["list"][1:]:
            expressions.append(
                re.sub(r"label_values\((.*), (\w+)\)", r"count by (\2) (\1)", variable["query"])
            )
        alerts = yaml.safe_load((TOP / "deploy/monitoring/alerts.yaml").read_text())
        # Where a comparison is false it then gives 0, so no answer means no such series.
        expressions += [
            re.sub(r" (>|==) ", r" \1 bool ", rule["expr"]) for rule in alerts["groups"][0]["rules"]
        ]
        filled = [
            re.sub(r"\$(instance|cgroup)", ".*", e).replace("$__rate_interval", "1m")
            for e in expressions
        ]
        with suppress(AssertionError):
            eventually(lambda: all(map(query, filled)), 30)
        assert [expression for expression in filled if not query(expression)] == []

        page = get(f"http://{address}/metrics")[1]
        check = subprocess.run(
            [need("promtool"), "check", "metrics"], input=page, text=True, capture_output=True
        )
        assert (check.returncode, check.stdout + check.stderr) == (0, "")


@pytest.mark.native
def test_series_are_bounded_and_go_with_their_cgroups(rig, tmp_path):
    for number in range(MAX_CGROUPS + 10):
        rig.make(f"jobs/{number}")
    config = tmp_path / "giveway.yaml"
    config.write_text(f"workloads: [{{class: batch, glob: {rig.path('jobs/*')}}}]")
    with ChildDaemon("--config", str(config), "--protect", rig.make("service")) as daemon:
        scraped = read_samples(daemon)
        exported = {sample.labels.get("cgroup") for sample in scraped} - {None}
        assert (len(exported), rig.path("service") in exported) == (MAX_CGROUPS, True)
        assert [s.value for s in scraped if s.name == "giveway_cgroups_not_exported"] == [11]
        rig.remove("jobs")
        daemon.ask("sync")
        assert {s.labels.get("cgroup") for s in read_samples(daemon)} == {None, rig.path("service")}


@pytest.mark.native
def test_health_follows_the_reflex_and_a_stalled_client_blocks_nobody(rig):
    with ChildDaemon("--batch", rig.make("batch")) as daemon:
        status = daemon.ask()
        host, port = status["listen"].split(":")
        health = f"http://{status['listen']}/healthz"
        with socket.create_connection((host, int(port))):
            assert get(health) == (200, "ok\n")
        assert get(f"http://{status['listen']}/other")[0] == 404
        os.kill(status["processes"]["reflex"], signal.SIGSTOP)
        eventually(lambda: get(health) == (503, "the reflex does not answer\n"))
        eventually(lambda: daemon.events("worker-hung") and get(health)[0] == 200)
