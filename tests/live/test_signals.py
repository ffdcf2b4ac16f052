import random

import pytest

import chaos
from daemon_client import write_suppress_config
from support import EMULATED, stolen_s, stolen_since_s

ALSO_EMULATED = [("reflex", "SIGKILL"), ("all", "SIGKILL")]
WITH_SUPPRESS = [("round", "SIGKILL"), ("guardian", "SIGKILL"), ("all", "SIGKILL")]
CASES = [
    pytest.param(
        fault, id="-".join(fault), marks=() if fault in ALSO_EMULATED else pytest.mark.native
    )
    for fault in chaos.FAULTS
]


@pytest.mark.parametrize("fault", CASES)
def test_any_signal_leaves_no_trace(rig, fault, tmp_path):
    config = write_suppress_config(tmp_path, 50) if fault in WITH_SUPPRESS else None
    before, before_s = chaos.start_loads(rig), stolen_s()
    took_s = chaos.run_trial(rig, before, fault, random.Random("-".join(fault)), config)
    assert chaos.read_state(rig) == before
    assert EMULATED or (took_s or 0) <= chaos.promised_s(fault) + stolen_since_s(before_s)
