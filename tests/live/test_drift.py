"""What changes under our values while they are in force must not outlast us."""

import pytest

from enforcer.enforcer import Enforcer
from enforcer.plan import Reason, Setting
from giveway.discovery.survey import Survey
from giveway.policy.workloads import Workload
from monitor.cpulists import cpu_mask
from monitor.paths import Cgroup
from monitor.tree import scan
from rig import CPUS, Rig


@pytest.fixture
def rig(hierarchy):
    with Rig(hierarchy, ("cpu", "cpuset")) as rig:
        yield rig


@pytest.fixture
def new_enforcer(rig, tmp_path):
    return lambda: Enforcer(rig.hierarchy, str(tmp_path / "journal"))


@pytest.fixture
def narrow(rig):
    if not rig.v1 or len(CPUS) < 2:
        pytest.skip("needs cgroup v1 and two CPUs")

    def narrow(name, cpus):
        rig.make(name)
        folder = rig.folder(name, "cpuset")
        path = str(folder).removeprefix(rig.hierarchy.mounts["cpuset"])
        return Setting(Cgroup(path, folder.stat().st_ino), "cpuset", cpu_mask(cpus), Reason(""))

    return narrow


@pytest.mark.native
def test_a_cpuset_is_given_back_within_a_parent_that_has_shrunk(rig, new_enforcer, narrow):
    new_enforcer().apply((narrow("pod/job", CPUS[:1]),), 0)
    (rig.folder("pod", "cpuset") / "cpuset.cpus").write_text(str(CPUS[0]))
    assert [o for o in new_enforcer().restore() if o.result == "failed"] == []


@pytest.mark.native
def test_a_set_that_lost_an_offline_cpu_is_no_baseline(rig, new_enforcer, narrow, monkeypatch):
    setting = narrow("job", CPUS[:1])
    file = rig.folder("job", "cpuset") / "cpuset.cpus"
    before = file.read_text()
    new_enforcer().apply((setting,), 0)
    monkeypatch.setattr("enforcer.cpuset.online_cpus", lambda root: CPUS[1:])
    file.write_text("\n")  # As the kernel would.
    new_enforcer().restore()
    assert file.read_text() == before


@pytest.mark.native
@pytest.mark.usefixtures("narrow")
def test_an_empty_workload_is_not_narrowed_for_its_first_container_to_copy(rig):
    workload = Workload("batch", "batch", rig.cgroup("batch"), 0)
    survey = Survey(rig.hierarchy, scan(rig.hierarchy), [workload])
    assert survey.cpusets() == ([], [])
    rig.python("batch", "import time; time.sleep(999)")
    assert len(survey.cpusets()[0]) == 1
