import json
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
settings.register_profile("long", deadline=None, database=None, max_examples=20_000)
settings.load_profile("seeded")

LIVE_DIRECTORY = Path(__file__).parent / "live"
CLAIMED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    parser.addoption("--vectors", metavar="DIR", help="also run the conformance vectors in DIR")
    parser.addoption(
        "--live-done-file", type=Path, metavar="FILE", help="create FILE after the live tests"
    )
    parser.addoption(
        "--claim-directory",
        type=Path,
        metavar="DIR",
        help="run only the modules that no other pytest process has claimed in DIR",
    )


def pytest_generate_tests(metafunc):
    folder = metafunc.config.getoption("--vectors")
    if "vector" not in metafunc.fixturenames or folder is None:
        return
    documents = [json.loads(file.read_bytes()) for file in sorted(Path(folder).glob("*.json"))]
    cases = [(document["rule"], case) for document in documents for case in document["cases"]]
    if not cases:
        pytest.fail(f"no cases in {folder}/*.json", pytrace=False)
    metafunc.parametrize("vector", cases, ids=[f"{rule}: {case['name']}" for rule, case in cases])


def pytest_collection_modifyitems(config, items):
    """Some tests belong in a guest and some on real hardware. CI runs both halves."""
    place = os.environ.get("GIVEWAY_GUEST")

    def belongs_elsewhere(item):
        if "vector" in item.fixturenames:
            return config.getoption("--vectors") is None
        if item.get_closest_marker("guest"):
            return place is None
        return place == "emulated" and item.get_closest_marker("native") is not None

    config.hook.pytest_deselected(items=[item for item in items if belongs_elsewhere(item)])
    items[:] = [item for item in items if not belongs_elsewhere(item)]
    # Live tests are sensitive to timing, so they precede the control plane and the guests.
    items.sort(key=lambda item: not is_live_test(item))


def is_live_test(item):
    return item.path.is_relative_to(LIVE_DIRECTORY)


def claim_module(module, claim_directory):
    """Return whether this process runs `module`. mkdir is atomic, also over a guest's share."""
    if CLAIMED not in module.stash:
        try:
            (claim_directory / module.nodeid.replace("/", ".")).mkdir()
            module.stash[CLAIMED] = True
        except FileExistsError:
            module.stash[CLAIMED] = False
    return module.stash[CLAIMED]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    """Coordinate the host and the guests of `scripts/test --guest`. True omits `item`."""
    options = item.config.option
    if options.live_done_file and not is_live_test(item):
        options.live_done_file.touch()
    module = item.getparent(pytest.Module)
    if options.claim_directory and not claim_module(module, options.claim_directory):
        return True
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a test that cannot run fails: {report.longrepr}"
    return report
