from hypothesis import given
from hypothesis import strategies as st

from monitor.cpulists import Cpu
from monitor.fast_path import group_cpus


def test_large_node_is_split_between_cores():
    cpus = [Cpu(id_, core=id_ % 48, socket=0, node=0) for id_ in range(96)]
    assert [sorted(group) for group in group_cpus(cpus)] == [
        [*range(first, first + 16), *range(first + 48, first + 64)] for first in (0, 16, 32)
    ]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=300))
def test_each_cpu_is_in_one_group_within_its_numa_node(nodes):
    groups = group_cpus([Cpu(id_, id_, 0, node) for id_, node in enumerate(nodes)])
    assert sorted(cpu for group in groups for cpu in group) == list(range(len(nodes)))
    assert all(len(group) <= 32 and len({nodes[cpu] for cpu in group}) == 1 for group in groups)
