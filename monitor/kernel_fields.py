"""The kernel fields that the probes read, under each name that a kernel has given them."""

from dataclasses import replace

from monitor.btf import Btf, Field
from monitor.errors import GivewayError

_REQUIRED = {
    "task_tid": ["task_struct.pid"],
    "task_process_id": ["task_struct.tgid"],
    "task_start_ns": ["task_struct.start_time"],
    "task_state": ["task_struct.__state", "task_struct.state"],  # Renamed and halved in 5.14.
    "task_cpu": ["task_struct.thread_info.cpu", "task_struct.cpu"],  # Moved in 5.16.
    "task_on_cpu": ["task_struct.on_cpu"],
    "task_flags": ["task_struct.flags"],
    "task_thread_flags": ["task_struct.thread_info.flags"],
    "task_policy": ["task_struct.policy"],
    "task_allowed_cpus": ["task_struct.cpus_ptr"],
    "task_allowed_count": ["task_struct.nr_cpus_allowed"],
    "task_cgroups": ["task_struct.cgroups"],
    "task_queue": ["task_struct.se.cfs_rq"],
    "queue_runqueue": ["cfs_rq.rq"],
    "runqueue_current": ["rq.curr"],
    "queue_group": ["cfs_rq.tg"],
    "group_queues": ["task_group.cfs_rq"],
    "set_default_cgroup": ["css_set.dfl_cgrp"],
    "set_cpu_css": ["css_set.subsys"],
    "css_cgroup": ["cgroup_subsys_state.cgroup"],
    "cgroup_parent_css": ["cgroup.self.parent"],
    "cgroup_node": ["cgroup.kn"],
    "node_id": ["kernfs_node.id"],
    "node_name": ["kernfs_node.name"],
}

# The first set that the kernel has in full is used. With none, throttled time is absent.
_THROTTLE_CLOCKS = (
    {
        "queue_throttled_total": ["cfs_rq.throttled_clock_self_time"],
        "queue_throttled_since": ["cfs_rq.throttled_clock_self"],
        "queue_throttle_count": ["cfs_rq.throttle_count"],
        "runqueue_clock": ["rq.clock"],
    },
    {
        "queue_scaled_total": ["cfs_rq.throttled_clock_pelt_time"],
        "queue_scaled_since": ["cfs_rq.throttled_clock_pelt"],
        "queue_throttle_count": ["cfs_rq.throttle_count"],
        "runqueue_scaled_clock": ["rq.clock_pelt"],
        "runqueue_lost_idle": ["rq.lost_idle_time"],
    },
)


def _look_up(btf: Btf, wanted: dict[str, list[str]]) -> dict[str, Field]:
    found = {
        name: next(filter(None, map(btf.field, paths)), None) for name, paths in wanted.items()
    }
    return {name: field for name, field in found.items() if field}


def throttle_fields(btf: Btf) -> dict[str, Field]:
    for wanted in _THROTTLE_CLOCKS:
        if len(fields := _look_up(btf, wanted)) == len(wanted):
            return fields
    return {}


def core_scheduling_fields(btf: Btf) -> dict[str, Field]:
    wanted = {
        "task_cookie": ["task_struct.core_cookie"],
        "runqueue_core_enabled": ["rq.core_enabled"],
    }
    fields = _look_up(btf, wanted)
    return fields if len(fields) == len(wanted) else {}


def _get_controller_field(controllers: Field, index: int) -> Field:
    """Return element `index` of css_set.subsys."""
    return replace(controllers, offset_bytes=controllers.offset_bytes + 8 * index, size_bytes=8)


def find_affinity_fields(btf: Btf) -> dict[str, Field]:
    """Return the fields that tell a thread's own mask from its cpuset's, or none of them."""
    fields = _look_up(
        btf,
        {
            "set_cpuset_css": ["css_set.subsys"],
            "cpuset_effective_cpus": ["cpuset.effective_cpus"],
            "task_requested_cpus": ["task_struct.user_cpus_ptr"],  # From Linux 5.15.
        },
    )
    index = btf.enumerator("cgroup_subsys_id", "cpuset_cgrp_id")
    if index is None or "cpuset_effective_cpus" not in fields:
        return {}
    return fields | {"set_cpuset_css": _get_controller_field(fields["set_cpuset_css"], index)}


def definitions(btf: Btf) -> dict[str, int | str]:
    """The macros that bpf/kernel.h builds on."""
    fields = _look_up(btf, _REQUIRED)
    missing = [paths[0] for name, paths in _REQUIRED.items() if name not in fields]
    iowait = btf.find_bit("task_struct", "in_iowait")
    missing += [] if iowait else ["task_struct.in_iowait"]
    cpu_controller = btf.enumerator("cgroup_subsys_id", "cpu_cgrp_id")
    if missing or cpu_controller is None or iowait is None:
        raise GivewayError(
            f"this kernel lacks {', '.join(missing) or 'the cpu controller'}.",
            "use Linux 5.10 or newer, built with CONFIG_SMP and CONFIG_FAIR_GROUP_SCHED.",
        )
    fields["set_cpu_css"] = _get_controller_field(fields["set_cpu_css"], cpu_controller)
    macros: dict[str, int | str] = {
        # An array of pointers through Linux 6.12, later one per-CPU pointer.
        "QUEUES_ARE_PER_CPU": int(fields["group_queues"].pointer_depth == 1)
    }
    fields["task_iowait_byte"], macros["IOWAIT_MASK"] = iowait
    fields |= throttle_fields(btf) | core_scheduling_fields(btf) | find_affinity_fields(btf)
    if mask := fields.get("cpuset_effective_cpus"):  # A pointer with CONFIG_CPUMASK_OFFSTACK.
        macros["CPUMASKS_ARE_POINTERS"] = mask.pointer_depth
    if btf.first_argument_is_pointer("mm_compaction_begin"):  # It is a page number in Linux 5.10.
        fields |= _look_up(btf, {"compaction_is_direct": ["compact_control.direct_compaction"]})
    for name, field in fields.items():
        macros[f"OFFSET_{name}"] = field.offset_bytes
        macros[f"TYPE_{name}"] = f"u{8 * field.size_bytes}"
    return macros
