import os
from contextlib import closing
from unittest.mock import Mock

import pytest

from monitor import scanner
from monitor.loader import load_probes
from monitor.tree import scan
from rig import CPUS
from support import eventually
from watch import Watch


@pytest.mark.parametrize("watches", ["1000000", "0"])
def test_the_scanner_sees_each_change_at_once_with_or_without_watches(rig, monkeypatch, watches):
    def ours(tree):
        return {path: inode for path, inode in tree.items() if path.startswith(rig.top)}

    monkeypatch.setattr(scanner, "read_text", lambda _: watches)
    looker = scanner.Scanner(rig.hierarchy)
    changes = [
        lambda: rig.make("a/b"),
        lambda: rig.make("a/b/c"),
        lambda: (rig.remove("a/b/c"), rig.make("a/b/c")),
        lambda: rig.v1 and os.rename(rig.folder("a/b/c"), rig.folder("a/b/d")),
        lambda: rig.remove("a"),
    ]
    for change in changes:
        for _ in range(3):
            looker.scan()
        change()
        assert ours(looker.scan()) == ours(scan(rig.hierarchy))


@pytest.mark.native
def test_with_no_row_left_the_loss_is_counted_and_alarms_still_name_the_culprit(rig, monkeypatch):
    monkeypatch.setattr("monitor.syscall.map_push", Mock())  # No row is ever free.
    with closing(load_probes(rig.hierarchy)) as probes:
        watch = Watch(probes, rig)
        watch.classify("service", "batch")
        rig.spin("service", CPUS[0])
        rig.spin("batch", CPUS[0])
        pair = (rig.cgroup("service").id, rig.cgroup("batch").id)
        eventually(
            lambda: pair in [(a.workload_id, a.batch_workload_id) for a in watch.read_late_waits()]
        )
        eventually(lambda: watch.cut().losses["rows_full"])
