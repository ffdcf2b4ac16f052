import ctypes
import mmap
import os
import struct
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import kernel_fields
from monitor.btf import Field
from monitor.cpulists import cpu_mask, format_cpu_mask, parse_cpu_list
from monitor.delays import ADDED, PEAKS, Delays, Pairs, merge
from monitor.errors import GivewayError
from monitor.histogram import BUCKETS, EDGES_NS, counts_below, percentile_ns
from monitor.layout import RECORDS
from monitor.paths import Cgroup
from monitor.ring import Ring
from monitor.usage import UsageReader
from support import fake_host

waits = st.lists(st.integers(512, 130 * 10**9), min_size=1, max_size=50)


def histogram_of(waits_ns):
    return np.bincount(EDGES_NS.searchsorted(waits_ns, "right") - 1, minlength=BUCKETS)


@given(waits, st.sampled_from([50, 90, 99, 100]))
def test_percentiles_are_within_7_percent(waits_ns, percent):
    exact = np.percentile(waits_ns, percent, method="inverted_cdf")
    assert percentile_ns(histogram_of(waits_ns), percent, max(waits_ns)) == pytest.approx(
        exact, 0.07
    )


@given(waits)
def test_counts_below_powers_of_two_are_exact(waits_ns):
    bounds = 2 ** np.arange(10, 36)
    expected = [sum(wait < bound for wait in waits_ns) for bound in bounds]
    assert counts_below(histogram_of(waits_ns), bounds).tolist() == expected


def test_no_waits_have_no_percentile():
    assert percentile_ns(np.zeros(BUCKETS, np.int64), 99, 0) is None


def delays(paths, values, pairs):
    return replace(
        Delays.empty(*paths),
        histogram=np.array([histogram_of([value]) for value in values]),
        waited_behind=Pairs(*np.array(pairs).T),
        **{name: np.array(values) for name in (*ADDED, *PEAKS)},
    )


def test_merging_adds_spans_and_subtrees():
    first = delays(("/a/x", "/b", "/a/y"), [10, 20, 30], [(0, 1, 5), (2, 1, 6), (2, 0, 1)])
    second = delays(("/b", "/a/x"), [1, 2], [(1, 0, 100)])
    total = merge([first, second], lambda path: path[:2])
    assert total.paths == ("/a", "/b")
    assert (total.sum_ns.tolist(), total.max_ns.tolist()) == ([42, 21], [30, 20])
    assert total.histogram.sum(axis=1).tolist() == [3, 2]
    assert (total.behind(0), total.behind(1)) == ({"/b": 111, "/a": 1}, {})
    with pytest.raises(ValueError, match="read-only"):
        total.sum_ns[0] = 0


@pytest.mark.parametrize("record", ["row", "stamp", "cpu"])
def test_records_that_cpus_write_fill_whole_cache_lines(record):
    assert ctypes.sizeof(RECORDS[record]) % 64 == 0


def test_the_ring_stops_at_a_record_that_is_still_being_written():
    """A memory file laid out like a ring, since the kernel cannot be paused mid-record."""
    page, size = mmap.PAGESIZE, ctypes.sizeof(RECORDS["event"])
    fd = os.memfd_create("ring")
    os.ftruncate(fd, 4 * page)
    for index, flags in enumerate([0, 1 << 31, 0]):
        os.pwrite(fd, struct.pack("IIQ", size | flags, 0, index), 2 * page + index * (size + 8))
    os.pwrite(fd, struct.pack("Q", 3 * (size + 8)), page)
    ring = Ring(fd, page, "event")
    assert [event.at_ns for event in ring.decode(ring.take())] == [0]
    assert ring.take() == b""
    os.pwrite(fd, struct.pack("I", size), 2 * page + size + 8)
    assert [event.at_ns for event in ring.decode(ring.take())] == [1, 2]


@given(st.sets(st.integers(0, 300)))
def test_a_cpu_list_survives_being_written_and_read(cpus):
    assert parse_cpu_list(format_cpu_mask(cpu_mask(cpus))) == sorted(cpus)


def test_cpu_lists():
    assert parse_cpu_list("0-2,8,10-11\n") == [0, 1, 2, 8, 10, 11]
    assert parse_cpu_list("\n") == []


def test_figures_that_the_kernel_does_not_give_are_absent_not_zero(tmp_path):
    host = fake_host(tmp_path, ["/a"])
    folder = tmp_path / "sys/fs/cgroup/a"
    (folder / "cpu.stat").write_text("usage_usec 5\n")
    (folder / "memory.current").write_text("4096\n")
    (folder / "memory.pressure").mkdir()  # Opens, but cannot be read.
    reader, cgroups = UsageReader(host), [Cgroup("/a", 1)]
    for total_us in (100, 350):
        (folder / "cpu.pressure").write_text(f"some avg10=0.00 total={total_us}\n")
        figures = reader.read(cgroups).figures(0)
    reader.close()
    present = {name: value for name, value in figures.items() if value is not None}
    assert present == {"memory_bytes": 4096, "cpu_pressure_ns": 250_000}


def test_memory_pressure_is_read_again_once_the_machines_has_grown(tmp_path):
    host = fake_host(tmp_path, ["/a"])
    (tmp_path / "proc/pressure").mkdir()
    reader, grown_ns = UsageReader(host), []
    for total_us in (5, 5, 9, 9):
        for file in ("proc/pressure/memory", "sys/fs/cgroup/a/memory.pressure"):
            (tmp_path / file).write_text(f"some total={total_us}\nfull total=0\n")
        grown_ns.append(reader.read([Cgroup("/a", 1)]).figures(0)["memory_pressure_ns"])
    reader.close()
    assert grown_ns == [None, 0, 4000, 0]


class KernelWithout:
    def __init__(self, *words):
        self.words = words

    def field(self, path):
        return None if any(word in path for word in self.words) else Field(len(path), 8, 0)

    def find_bit(self, struct, member):
        return Field(0, 1, 0), 1

    def first_argument_is_pointer(self, tracepoint):
        return True

    def enumerator(self, enum, name):
        return 1


def test_a_renamed_field_is_found_under_its_old_name():
    macros = kernel_fields.definitions(KernelWithout("__state"))
    assert macros["OFFSET_task_state"] == len("task_struct.state")


def test_a_missing_field_makes_its_signal_absent_or_is_named():
    assert "queue_scaled_total" in kernel_fields.throttle_fields(KernelWithout("_self"))
    assert kernel_fields.throttle_fields(KernelWithout("throttled")) == {}
    with pytest.raises(GivewayError, match=r"task_struct\.on_cpu"):
        kernel_fields.definitions(KernelWithout("on_cpu"))
