"""Our own parsers on damaged input. `--hypothesis-profile=long` makes it a long run."""

import ctypes
import mmap
import os
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from enforcer.enforcer import Enforcer
from enforcer.journal import Entry, Journal
from enforcer.plan import Reason, Setting
from enforcer.quota import limit_millicores
from giveway.policy.quantity import quantity
from monitor import census
from monitor.cpulists import MAX_CPUS, cpu_mask, format_cpu_mask, parse_cpu_list
from monitor.errors import GivewayError
from monitor.layout import RECORDS
from monitor.paths import Cgroup
from monitor.ring import Ring
from monitor.usage import UsageReader
from support import fake_host

FILES = {
    "cpu.max": b"50000 100000\n",
    "cpu.max.burst": b"0\n",
    "cpu.idle": b"0\n",
    "cpu.weight": b"100\n",
    "cpu.stat": b"usage_usec 5\nnr_throttled 3\nthrottled_usec 70\n",
    "cpuset.cpus": b"0-3,8\n",
    "cpuset.cpus.effective": b"0-3,8\n",
    "memory.current": b"4096\n",
    "memory.high": b"max\n",
    "memory.pressure": b"some avg10=0.00 total=1\nfull avg10=0.00 total=2\n",
    "memory.stat": b"anon 1\nfile 2\nshmem 3\nactive_anon 4\ninactive_anon 5\nunevictable 6\n",
    "../../../../proc/stat": b"cpu  1 2 3 4 5 6 7 8 9 10\ncpu0 1\n",
    "../../../../proc/meminfo": b"".join(
        key + b": 8 kB\n"
        for key in (b"MemTotal", b"MemFree", b"MemAvailable", b"Buffers", b"Cached", b"SwapFree")
    ),
}
SPLINTERS = st.binary(max_size=4) | st.sampled_from(
    [b"-", b"0", b"9" * 30, b"max", b" ", b"\n", b'"', b"[]"]
)


@st.composite
def damaged(draw, whole):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(whole)))
        whole = whole[:at] + draw(SPLINTERS) + whole[at + draw(st.integers(0, 9)) :]
    return whole


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return fake_host(tmp_path_factory.mktemp("host"), ["/job"])


def lay_files(host, changed=()):
    for name, content in (FILES | dict(changed)).items():
        with open(f"{host.folder('/job')}/{name}", "wb") as file:
            file.write(content)
    return Cgroup("/job", os.stat(host.folder("/job")).st_ino)


@given(st.text("0123456789-, \n+_x٣", max_size=24))
def test_fuzz_a_cpu_list_is_bounded_and_stable_or_refused(text):
    with suppress(ValueError):
        cpus = parse_cpu_list(text)
        assert all(0 <= cpu < MAX_CPUS for cpu in cpus)
        assert parse_cpu_list(format_cpu_mask(cpu_mask(cpus))) == sorted(set(cpus))


@given(st.text("0123456789.+-eEmkMGi \n", max_size=30))
def test_fuzz_an_amount_is_a_bounded_number_or_refused(text):
    with suppress(ValueError):
        assert 0 <= quantity(text) < 10**120


@given(st.sampled_from(sorted(FILES)).flatmap(lambda n: st.tuples(st.just(n), damaged(FILES[n]))))
def test_fuzz_a_damaged_cgroup_file_costs_only_its_own_figures(host, change):
    job = lay_files(host, [change])
    with closing(UsageReader(host)) as reader:
        memory_bytes = reader.read([job]).figures(0)["memory_bytes"]
    memory = census.cgroup_memory(host, "/job")
    figures = {
        ("memory.current",): (memory_bytes, 4096),
        ("memory.stat", "memory.current"): (memory and memory[:4], (15, 1, 2, 3)),
        ("cpuset.cpus.effective",): (census.effective_cpus(host, "/job"), 0b100001111),
        ("cpu.max", "cpu.max.burst"): (limit_millicores(host, job), 500),
        ("../../../../proc/stat",): (census.node_busy_ns(host.root), 190_000_000),
        ("../../../../proc/meminfo",): (
            census.node_memory(host.root),
            (8192,) * 3 + (16384, 8192, 10),
        ),
    }
    assert all(
        found == whole for names, (found, whole) in figures.items() if change[0] not in names
    )
    goals = {"priority": 0, "quota": 300, "cpuset": 1, "memory.high": 4096}
    plan = tuple(Setting(job, knob, value, Reason("")) for knob, value in goals.items())
    enforcer = Enforcer(host, None)
    outcomes = enforcer.apply(plan, 0)
    enforcer.restore()
    assert sum(outcome.result == "dry-run" for outcome in outcomes) >= len(plan) - 1


@given(st.data())
def test_fuzz_a_damaged_journal_restores_or_is_refused_and_kept(host, data):
    job, path = lay_files(host), f"{host.root}/journal"
    baseline, ours = {"quota": -1, "period": 100000, "burst": 0}, {"quota": [50000]}
    journal = Journal(path, host, list)
    journal.record(Entry(job.path, job.inode, "quota", baseline, ours))
    journal.record(Entry(job.path, job.inode, "cpuset", {"cpus": 15}, {"cpus": [271]}))
    journal.record(
        Entry(job.path, job.inode, "priority", {"idle": 0, "weight": 7}, {"weight": [100]})
    )
    with open(path, "rb") as file:
        content = data.draw(damaged(file.read()))
    journal.close()
    with open(path, "wb") as file:
        file.write(content)
    try:
        outcomes = Enforcer(host, path).restore()
    except GivewayError:
        assert os.path.getsize(path) == len(content)
    else:
        assert {outcome.result for outcome in outcomes} <= {"restored", "gone", "failed"}


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 2**32 - 1)), max_size=40),
    st.integers(0, 10**6),
)
def test_fuzz_a_ring_gives_each_finished_record_once_wherever_it_wraps(records, laps):
    """The mapping is a file's here, laid out as the kernel lays it: the data twice in a row."""
    page, record = mmap.PAGESIZE, RECORDS["late_wait_event"]
    stride = 8 + ctypes.sizeof(record)
    start = laps * stride
    stream = b"".join(
        (busy << 31 | stride - 8).to_bytes(8, "little") + bytes(record(tid=tid))
        for busy, tid in records
    ).ljust(page, b"\xff")
    turn = page - start % page
    positions = (n.to_bytes(page, "little") for n in (start, start + len(records) * stride))
    with open(os.memfd_create("ring"), "wb", buffering=0) as file:
        file.write(b"".join(positions) + 2 * (stream[turn:] + stream[:turn]))
        ring = Ring(file.fileno(), page, "late_wait_event")
        taken = [event.tid for event in ring.decode(ring.take() + ring.take())]
    first_busy = next((i for i, (busy, _) in enumerate(records) if busy), len(records))
    assert taken == [tid for _, tid in records[:first_busy]]
