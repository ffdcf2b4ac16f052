import msgspec
import pytest

from giveway.config.effective import as_yaml
from giveway.config.evictors import Evictors
from giveway.config.load import read_sources
from giveway.config.model import Config, Selector
from giveway.config.sources import Sources
from giveway.demo.daemon import ChildDaemon
from giveway.tuning import choice, gauges
from giveway.tuning.candidates import CURRENT, candidates, document, reversible
from giveway.tuning.trials import UNMANAGED, Trial, plain
from monitor.errors import BadInputError, GivewayError
from support import TOP

LIMITS = {"cpu": "1"}
CONFIG = Config(
    (
        Selector("protect", path="/web", limits=LIMITS),
        Selector("batch", path="/job", limits=LIMITS),
    ),
    evictors=Evictors(memory_batch=True),
)


def test_a_grid_leaves_out_what_is_configured_already():
    tried = candidates(CONFIG, ["delayTargetMicroseconds=500,200", "reflex=true,false"])
    pairs = [(c.config.delay_target_microseconds, c.config.reflex) for c in tried]
    assert pairs == [(500, True), (500, False), (200, True), (200, False)]


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({}, ["reflex=false", "migration=false", "standing=false", "cpuSuppressPolicy=cfsQuota"]),
        (
            {"reflex": False, "resourceUsedThresholdWithBE": {"cpuSuppressPolicy": "cfsQuota"}},
            ["reflex=true", "standing=false", "cpuSuppressPolicy=latency"],
        ),
    ],
)
def test_default_candidates_each_change_one_scheduling_setting(settings, expected_names):
    tried = candidates(msgspec.convert(settings, Config), ())
    assert [candidate.name for candidate in tried] == [CURRENT, *expected_names]


@pytest.mark.parametrize(
    ("tries", "said"),
    [
        (["reflex"], "KEY=VALUE"),
        (["reflexx=true"], "reflexx"),
        (["reflex.x.y=1"], "not a setting"),
        (["delayTargetMicroseconds=5"], "--try: delayTargetMicroseconds is `5`"),
        ([f"{key}=1,2,3,4,5" for key in "abc"], "125 combinations"),
    ],
)
def test_a_bad_try_is_refused_before_any_trial(tries, said):
    with pytest.raises(BadInputError, match=said):
        candidates(CONFIG, tries)


def test_kubernetes_is_refused_also_where_only_the_present_settings_have_it():
    config = msgspec.convert({"kubernetes": {"enable": True}}, Config)
    with pytest.raises(BadInputError, match="does not run with kubernetes"):
        candidates(config, ["kubernetes.enable=false"])


def test_a_daemon_that_dies_in_silence_is_said_to():
    with pytest.raises(GivewayError, match="did not start"), ChildDaemon(prefix=["false"]):
        pass


def test_the_written_file_gives_the_settings_that_were_tried(tmp_path):
    imports = map(str, sorted((TOP / "tests/data/koordinator").iterdir()))
    for base in (CONFIG, *(read_sources(Sources((file,)))[0].config for file in imports)):
        for candidate in candidates(base, ()):
            (tmp_path / "tuned.yaml").write_text(as_yaml(document(candidate.config)))
            assert read_sources(Sources((f"{tmp_path}/tuned.yaml",)))[0].config == candidate.config


def test_a_trial_evicts_nobody_and_declares_no_lasting_limit():
    trial = reversible(CONFIG)
    assert (trial.evictors, [w.limits for w in trial.workloads]) == (Evictors(), [LIMITS, {}])


def recommend(current, other, goal=None):
    arms = {CURRENT: current, "other": other, UNMANAGED: [(1, 9)] * 3}
    return choice.recommend({n: [Trial(*t) for t in arm] for n, arm in arms.items()}, 0.1, goal)


STEADY = [(100, 1.0), (200, 1.0), (300, 1.0)]


@pytest.mark.parametrize(
    ("other", "goal", "chosen"),
    [
        ([(50, 0.9), (151, 0.9), (249, 0.9)], None, "other"),
        ([(10, 0.9), (290, 0.9), (150, 0.9)], None, CURRENT),
        ([(105, 1.2), (205, 1.21), (305, 1.2)], None, "other"),
        ([(100, 0.5), (200, 1.9), (300, 1.0)], None, CURRENT),
        ([(400, 1.5), (400, 1.5), (400, 1.51)], None, CURRENT),
        ([(400, 1.5), (400, 1.5), (400, 1.51)], 500, "other"),
    ],
)
def test_a_change_is_recommended_only_beyond_the_noise(other, goal, chosen):
    assert recommend(STEADY, other, goal)[0] == chosen


def test_a_goal_that_nothing_meets_is_said_to_be_missed():
    assert recommend(STEADY, STEADY, 5)[1].startswith("Nothing met the goal.")


def test_the_interval_is_students():
    assert choice.estimate([1, 2, 3]) == pytest.approx((2, 2.484), abs=0.005)


def test_a_command_gives_its_last_line():
    assert gauges.from_command("echo p99:; echo $GIVEWAY_TRIAL_SECONDS.5")(3) == 3.5


@pytest.mark.parametrize("command", ["exit 3", "true", "echo 12 ms", "echo nan", "echo -1"])
def test_a_command_that_gives_no_latency_is_an_error(command):
    with pytest.raises(GivewayError, match="latency command"):
        gauges.from_command(command)(3)


def test_a_latency_has_no_exponent():
    shown = [plain(12484.3), plain(6213.0, 2), plain(0.000012341), plain(0.0)]
    assert shown == ["12480", "6200", "0.00001234", "0"]


def test_a_server_without_a_scheme_is_refused_before_any_trial():
    with pytest.raises(BadInputError, match="is not a URL"):
        gauges.from_prometheus("localhost:9090", "up")
