import errno
import os
import random
from pathlib import Path

import pytest

from enforcer.enforcer import Enforcer
from enforcer.files import Files
from enforcer.plan import IDLE, LOWEST_WEIGHT, Reason, Setting
from support import giveway

SECOND = 10**9


@pytest.fixture
def new_enforcer(rig, tmp_path):
    return lambda: Enforcer(rig.hierarchy, str(tmp_path / "journal"))


@pytest.fixture
def enforcer(new_enforcer):
    return new_enforcer()


def demote(rig, name="job", value=LOWEST_WEIGHT):
    return Setting(
        rig.cgroup(name), "priority", value if rig.has_idle else LOWEST_WEIGHT, Reason("")
    )


@pytest.fixture(params=[LOWEST_WEIGHT, IDLE], ids=["weight", "idle"])
def priority(request, rig):
    """A priority for the cgroup "job", whose owner's weight is 321."""
    setting = demote(rig, value=request.param)
    rig.set_weight("job", 321)
    return setting


def limit(rig, millicores, name="job"):
    return Setting(rig.cgroup(name), "quota", millicores, Reason(""))


def results(outcomes):
    return [outcome.result for outcome in outcomes]


def test_restoring_brings_back_weight_quota_period_and_burst(rig, enforcer, priority, tmp_path):
    plan = (priority, limit(rig, 200))
    rig.set_quota("job", 70_000, 50_000)
    rig.set_burst("job", 30_000)
    before = rig.settings()
    assert results(enforcer.apply(plan, 0)) == ["written", "written"]
    assert (rig.is_demoted("job"), rig.quota("job")) == (True, (20_000, 100_000))
    assert enforcer.apply(plan, SECOND) == []
    assert results(enforcer.restore()) == ["restored", "restored"]
    assert rig.settings() == before
    assert list(tmp_path.iterdir()) == []


def test_a_dry_run_writes_nothing(rig):
    plan, dry = (demote(rig), limit(rig, 200)), Enforcer(rig.hierarchy, None)
    before = rig.settings()
    assert results(dry.apply(plan, 0)) == ["dry-run", "dry-run"]
    assert dry.apply(plan, SECOND) == []
    assert rig.settings() == before


def test_two_settings_for_one_knob_are_a_bug(rig, enforcer):
    with pytest.raises(ValueError, match="two settings"):
        enforcer.apply((limit(rig, 200), limit(rig, 300)), 0)


def test_an_overwritten_priority_is_repaired_and_becomes_the_baseline(rig, enforcer):
    plan = (demote(rig),)
    enforcer.apply(plan, 0)
    rig.set_weight("job", 555)
    assert results(enforcer.apply(plan, SECOND)) == ["repaired"]
    assert rig.is_demoted("job")
    enforcer.restore()
    assert rig.weight("job") == 555


def test_a_quota_reset_to_unlimited_comes_back_in_full(rig, enforcer):
    plan = (limit(rig, 400),)
    enforcer.apply(plan, 0)
    for minute in range(1, 8):
        rig.set_quota("job", -1)
        enforcer.apply(plan, 60 * minute * SECOND)
        assert results(enforcer.apply(plan, 60 * minute * SECOND + SECOND // 40)) == ["repaired"]
        assert rig.quota("job") == (40_000, 100_000)


def test_the_owners_lower_quota_is_never_raised_and_outlives_us(rig, enforcer):
    enforcer.apply((limit(rig, 4000),), 0)
    rig.set_quota("job", 50_000)
    for tick, millicores in enumerate([4000, 4000, 200, 4000, 600], start=1):
        enforcer.apply((limit(rig, millicores),), tick * SECOND)
        assert (
            0.9 * min(millicores / 1000, 0.499) <= rig.cores("job") <= min(millicores / 1000, 0.5)
        )
    enforcer.restore()
    assert rig.quota("job") == (50_000, 100_000)


def test_owners_write_of_only_the_quota_is_kept(rig, enforcer):
    enforcer.apply((limit(rig, 4000),), 0)
    (rig.folder("job") / ("cpu.cfs_quota_us" if rig.v1 else "cpu.max")).write_text("30000")
    for second in (1, 2):
        enforcer.apply((limit(rig, 4000),), second * SECOND)
        assert rig.quota("job") == (30_000, 100_000)
    enforcer.restore()
    assert rig.quota("job") == (30_000, 100_000)


@pytest.mark.parametrize("crashed", [False, True])
def test_default_weight_from_the_owner_is_the_baseline(rig, new_enforcer, priority, crashed):
    enforcer = new_enforcer()
    enforcer.apply((priority,), 0)
    rig.set_weight("job", rig.default_weight)
    (new_enforcer() if crashed else enforcer).restore()
    assert rig.weight("job") == rig.default_weight


@pytest.mark.native
def test_cpu_idle_from_the_owner_is_kept(rig, enforcer):
    plan = (demote(rig),)
    if not rig.has_idle:
        pytest.skip("needs cpu.idle")
    enforcer.apply(plan, 0)
    rig.demote("job")
    assert enforcer.apply(plan, SECOND) == []
    enforcer.suspend_priorities([plan[0].cgroup], SECOND)
    assert rig.is_idle("job")
    enforcer.restore()
    assert rig.is_idle("job")


def test_series_of_different_weights_is_not_contested(rig, enforcer, priority):
    enforcer.apply((priority,), 0)
    for second in range(1, 20):
        rig.set_weight("job", 500 + second)
        assert results(enforcer.apply((priority,), second * SECOND)) == ["repaired"]
    enforcer.restore()
    assert rig.weight("job") == 519


def test_suspension_is_neither_reported_nor_journalled(rig, enforcer, priority, tmp_path):
    plan, journal_texts = (priority, demote(rig, "other")), set()
    enforcer.apply(plan, 0)
    for second in range(10):
        assert enforcer.suspend_priorities([priority.cgroup], second * SECOND) == []
        assert enforcer.apply(plan, second * SECOND) == []
        assert (rig.weight("job"), rig.is_demoted("other")) == (321, True)
        assert enforcer.suspend_priorities([], second * SECOND) == []
        assert rig.is_demoted("job")
        journal_texts.add((tmp_path / "journal").read_text())
    assert len(journal_texts) == 1


@pytest.mark.parametrize("crashed", [False, True])
@pytest.mark.parametrize("owners_weight", ["min_weight", "default_weight"])
def test_owners_write_during_a_suspension_is_the_baseline(
    rig, new_enforcer, priority, owners_weight, crashed
):
    enforcer, expected = new_enforcer(), getattr(rig, owners_weight)
    enforcer.apply((priority,), 0)
    enforcer.suspend_priorities([priority.cgroup], 1)
    rig.write_weight("job", expected)
    enforcer.suspend_priorities([], 2)
    assert rig.is_demoted("job")
    (new_enforcer() if crashed else enforcer).restore()
    assert (rig.weight("job"), rig.is_idle("job")) == (expected, False)


def test_suspension_ends_with_its_setting(rig, enforcer, priority):
    enforcer.apply((priority,), 0)
    enforcer.suspend_priorities([priority.cgroup], 1)
    enforcer.apply((), 2)
    assert enforcer.suspend_priorities([priority.cgroup], 3) == []
    assert results(enforcer.apply((priority,), 4)) == ["written"]


FORMAT_1_REFLEX_JOURNAL = """\
{"format": 1, "boot_id": "%(boot_id)s", "device": %(device)d}
{"path": "%(path)s", "inode": %(inode)d, "knob": "quota", \
"baseline": {"quota": 70000, "period": 50000, "burst": 0}, \
"ours": {"quota": [70000, 1000, 6303], "period": [50000, 5003], "burst": [0]}}"""


# On v1 the quota and the period are two writes, and the crash can come between them.
@pytest.mark.parametrize("left_behind", [(1000, 5003), (1000, 50_000)])
def test_quota_reduction_in_a_format_1_reflex_journal_is_restored(rig, tmp_path, left_behind):
    cgroup, journal = rig.cgroup("job"), tmp_path / "reflex.journal"
    rig.set_quota("job", *left_behind)
    fields = {
        "boot_id": Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        "device": os.stat(rig.hierarchy.mount).st_dev,
        "path": cgroup.path,
        "inode": cgroup.inode,
    }
    journal.write_text(FORMAT_1_REFLEX_JOURNAL % fields)
    giveway("restore", "--state-dir", tmp_path)
    assert rig.quota("job") == (70_000, 50_000)
    assert not journal.exists()


def test_a_write_made_after_a_crash_is_left_alone(rig, enforcer, new_enforcer):
    enforcer.apply((demote(rig), limit(rig, 200)), 0)
    rig.set_weight("job", 555)
    rig.set_quota("job", 30_000)
    after = rig.settings()
    new_enforcer().restore()
    assert rig.settings() == after


def test_a_re_created_cgroup_is_not_restored(rig, enforcer, new_enforcer):
    enforcer.apply((demote(rig),), 0)
    rig.remove("job")
    rig.demote("job")
    assert results(new_enforcer().restore()) == ["gone"]
    assert rig.is_demoted("job")


def test_a_cgroup_that_vanishes_does_not_stop_the_others(rig, enforcer):
    plan = (demote(rig, "gone"), demote(rig))
    rig.remove("gone")
    assert results(enforcer.apply(plan, 0)) == ["gone", "written"]


def test_a_file_that_refuses_writes_is_backed_off_and_reported_once(rig, enforcer, monkeypatch):
    plan, write, attempts = (limit(rig, 200), demote(rig)), Files.write, []

    def refuse_quotas(files, name, text):
        if name in ("cpu.max", "cpu.cfs_quota_us") and text.startswith("20000"):
            attempts.append(name)
            raise OSError(errno.EPERM, "refused")
        write(files, name, text)

    monkeypatch.setattr(Files, "write", refuse_quotas)
    outcomes = [o for second in range(60) for o in enforcer.apply(plan, second * SECOND)]
    assert results(outcomes) == ["failed", "written"]
    assert len(attempts) == 6
    assert rig.quota("job") == (-1, 100_000)
    assert results(enforcer.troubles()) == ["failed"]
    monkeypatch.undo()
    assert results(enforcer.apply(plan, 200 * SECOND)) == ["written"]
    enforcer.apply(plan, 201 * SECOND)
    assert enforcer.troubles() == []


def test_a_rival_writer_is_reported_and_not_fought(rig, enforcer):
    plan, outcomes = (demote(rig),), []
    for second in range(120):
        outcomes += results(enforcer.apply(plan, second * SECOND))
        rig.set_weight("job", 555)
    assert outcomes.count("contested") == 1
    assert len(outcomes) < 12
    assert results(enforcer.troubles()) == ["contested"]


def test_nothing_is_written_that_the_journal_could_not_take(rig, tmp_path):
    plan = (demote(rig),)
    before = rig.settings()
    enforcer = Enforcer(rig.hierarchy, str(tmp_path / "missing/journal"))
    assert results(enforcer.apply(plan, 0)) == ["failed"]
    assert rig.settings() == before


def test_quotas_are_written_in_an_order_that_a_limited_parent_accepts(rig, enforcer):
    plan = (limit(rig, 200, "pod/job"),)
    rig.set_quota("pod", 100_000)
    rig.set_quota("pod/job", 90_000)
    before = rig.settings()
    assert results(enforcer.apply(plan, 0)) == ["written"]
    assert results(enforcer.restore()) == ["restored"]
    assert rig.settings() == before


def test_quota_is_restored_even_if_the_parent_was_lowered_meanwhile(rig, enforcer):
    plan = (limit(rig, 200, "pod/job"),)
    rig.set_quota("pod/job", 90_000)
    enforcer.apply(plan, 0)
    rig.set_quota("pod", 50_000)
    assert results(enforcer.restore()) == ["restored"]
    assert rig.quota("pod/job") == ((-1 if rig.v1 else 90_000), 100_000)


def test_a_container_can_be_created_under_a_cgroup_that_has_our_quota(rig, enforcer):
    rig.make("pod/first")
    enforcer.apply((limit(rig, 200, "pod"),), 0)
    rig.make("pod/second")
    rig.set_quota("pod/second", 150_000)
    assert rig.cores("pod/second") == 1.5


class Crash(BaseException):
    pass


@pytest.mark.parametrize("seed", range(3))
def test_a_crash_after_any_write_is_undone(rig, new_enforcer, monkeypatch, seed):
    rng, write = random.Random(seed), Files.write
    for _ in range(40):
        rig.make("job")
        rig.set_weight("job", rng.randint(2, 2000))
        rig.set_quota("job", rng.choice([-1, 40_000, 300_000]), rng.choice([20_000, 100_000]))
        rig.set_burst("job", rng.choice([0, 10_000]))
        before, writes_left = rig.settings(), [rng.randint(1, 12)]

        def write_then_crash(files, name, text, writes_left=writes_left):
            write(files, name, text)
            writes_left[0] -= 1
            if not writes_left[0]:
                raise Crash

        monkeypatch.setattr(Files, "write", write_then_crash)
        doomed = new_enforcer()
        priority = demote(rig, value=rng.choice([IDLE, LOWEST_WEIGHT]))
        with pytest.raises(Crash):
            for step in range(1000):
                wishes = [priority, limit(rig, rng.choice([200, 700, 8000]))]
                doomed.apply(tuple(rng.sample(wishes, rng.randint(0, 2))), step)
                doomed.suspend_priorities([priority.cgroup] * rng.randint(0, 1), step)
        monkeypatch.undo()
        assert "failed" not in results(new_enforcer().restore())
        assert new_enforcer().restore() == []
        assert rig.settings() == before
        rig.remove("job")
