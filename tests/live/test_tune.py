import json
import signal
import subprocess

import pytest

from giveway.demo.daemon import GIVEWAY
from rig import CPUS
from support import eventually, giveway, giveway_json

pytestmark = pytest.mark.native


@pytest.fixture
def tune(rig, tmp_path):
    rig.python("service", "import time\nwhile True: time.sleep(0.002)")
    rig.spin("batch", count=2 * len(CPUS))
    before = rig.settings()
    selection = ["--protect", rig.path("service"), "--batch", rig.path("batch")]
    yield ["tune", *selection, "--trial-seconds", "1", "--output", str(tmp_path / "tuned.yaml")]
    assert rig.settings() == before


def test_it_measures_each_setting_in_force_and_writes_the_best(rig, tune, tmp_path):
    """The "latency" is 1 while batch work is demoted, and 2 while it is not."""
    weight_file = rig.folder("batch") / ("cpu.shares" if rig.v1 else "cpu.weight")
    command = f"grep -qx {rig.min_weight} {weight_file}; echo $((1 + $?))"
    (tmp_path / "own.yaml").write_text("standing: false\nbatchFloorPercent: 0")
    more = ["--config", tmp_path / "own.yaml", "--try", "standing=true", "--rounds", 2]
    result = giveway_json(*tune, *more, "--latency-command", command)
    latencies = {arm["name"]: arm["latency"] for arm in result["arms"]}
    assert latencies == {"standing=true": 1, "as configured": 2, "without giveway": 2}
    # The kernel's count of CPU time lags by up to a tick, which is up to 1% of a trial.
    assert all(0 < arm["batch_cores"] <= 1.02 * len(CPUS) for arm in result["arms"])
    written = json.loads(giveway("check", tmp_path / "tuned.yaml", "--json").stdout)
    assert (written["standing"], len(written["workloads"])) == (True, 2)
    assert "exists" in giveway(*tune, status=2).stderr


def test_ctrl_c_restores_everything(rig, tune, tmp_path):
    with subprocess.Popen([*GIVEWAY, *tune], stderr=subprocess.PIPE, text=True) as child:
        assert child.stderr.readline().startswith("[1/30")
        eventually(lambda: rig.is_demoted("batch"))
        child.send_signal(signal.SIGINT)
        assert "Everything is restored" in child.stderr.read()
    assert (child.returncode, (tmp_path / "tuned.yaml").exists()) == (1, False)
