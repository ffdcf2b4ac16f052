// Every record and constant that the kernel shares with Python.
//
// monitor/layout.py reads this file, so keep to `#define NAME NUMBER` and to structs of u8 to u64
// fields, arrays of them and earlier structs.
//
// A cgroup id is the low half of its directory's inode number in the cpu controller's hierarchy.
// Id 0 stands for nobody: an idle CPU, or an empty slot. Times are CLOCK_MONOTONIC.

#define CLASS_OTHER 0
#define CLASS_PROTECT 1
#define CLASS_BATCH 2

// A histogram counts units of 64 ns, in 8 buckets per doubling, up to 137 s.
#define UNIT_BITS 6
#define STEP_BITS 3
#define BUCKETS 232

#define ROWS 4608
#define NO_ROW 65535
#define RULES 8192
#define ANCESTORS 7
#define NAME_BYTES 96
#define PAIR_SETS 8192
#define PAIR_WAYS 4
#define HISTORY 16
#define WAITER_SLOTS 8
#define GROUP_CPUS 32
#define REACTION_BUCKETS 8
#define SIBLINGS 7
// Set in a pair's key when it holds overlap with a sibling thread, not waiting.
#define OVERLAP_FLAG 2147483648

// The kinds of event. The first three are the kinds of memory stall.
#define KIND_DIRECT 0
#define KIND_MEMCG 1
#define KIND_COMPACTION 2
#define KIND_WAIT 3
#define KIND_OVERLAP 4
#define STALL_KINDS 3
// Bucket i counts stalls shorter than 2^(i + STALL_BITS) ns, and the last counts the rest.
#define STALL_BITS 11
#define STALL_BUCKETS 24

// How a task last left its CPU.
#define STOP_OTHER 0
#define STOP_AT_USER_BOUNDARY 1 // Preempted on its way to user mode, or sleeping interruptibly.
#define STOP_IN_KERNEL 2        // Preempted inside the kernel, perhaps with a lock.
#define STOP_ON_LOCK 3          // Sleeping uninterruptibly, but not for I/O.
#define STOP_UNTRACED 4         // The kernel hid the switch from tracing.

// The kinds of request to a migration thread.
#define REQUEST_MIGRATE 0
#define REQUEST_RESTORE 1

// Written by the fast path process, except where noted.
struct fast_path {
    u64 started_ns;        // When it became ready, or 0.
    u32 need_resched_mask; // The thread flag that interrupts a CPU. 0 if unknown.
    u32 test_tid;          // While set, each timer interrupt on test_cpu preempts that CPU.
    u32 test_cpu;
    u32 test_flags_before; // BPF: thread flags of the interrupted task...
    u32 test_flags_added;  // ...and those that waking test_tid added.
    u16 limitations;       // Bits of monitor.fast_path.Limitation.
    u16 cpu_count;         // Online CPUs.
    u8 can_preempt;
    u8 can_migrate;
    u8 keeps_offline_cpus; // Whether sched_setaffinity keeps offline CPUs in a mask.
    u8 unused[5];
};

// Written by Python.
struct settings {
    u64 stream_from_ns;   // Events this long or longer go to the event ring.
    u64 late_wait_gap_ns; // Minimum interval between one CPU's late-wait events. 0 disables them.
    u32 generation;       // Raised to make every task look up its rule and row again.
    u8 preemption_enabled;
    u8 migration_enabled;
    u8 boost_enabled;
    u8 floor_percent; // 0 disables starvation events.
    struct fast_path fast_path;
};

// CPU time of a batch workload's current starvation window, summed over the CPUs where it was runnable.
struct floor_window {
    u64 since_ns;
    u64 sampled_ns;
    u64 runnable_ns;
    u64 protected_ns; // The part of runnable_ns in which those CPUs ran protected work...
    u64 other_ns;     // ...and unmanaged work.
    u64 deficit_ns;   // Carried from window to window.
    u64 is_starved;
};

// Applies to a cgroup and its subtree. The nearest rule wins.
struct rule {
    u32 target_ns;
    u32 class_;
    struct floor_window floor; // Written by BPF.
};

// Whose row this is, noted in case the cgroup is gone before Python has listed it.
struct label {
    u32 cgroup_id;
    u32 ancestor_ids[ANCESTORS]; // Parent first.
    u8 name[NAME_BYTES];
};

// Running totals of one cgroup on one shard of the CPUs.
struct row {
    u64 sum_ns;
    u64 run_ns;
    u64 beside_batch_ns; // Run while a sibling thread ran batch work...
    u64 beside_other_ns; // ...or else other work.
    u64 max_ns;          // The reader clears it.
    u64 throttled_ns;
    u64 forced_idle_ns;
    u64 late_count;  // Waits over the target...
    u64 batch_count; // ...during which batch held a CPU that the task may use...
    u64 batch_ns;    // ...and their length.
    u64 preemption_count; // Fast path actions on behalf of this cgroup's tasks.
    u64 migration_count;
    u32 histogram[BUCKETS];
};

// Running totals of one cgroup's memory stalls of one kind.
struct stalls {
    u64 sum_ns;
    u64 pages;
    u32 histogram[STALL_BUCKETS];
};

// Time that one cgroup waited behind another, or ran beside it. The reader clears the key, never the total.
struct pair {
    u64 key; // Victim's id in the high half, culprit's in the low.
    u64 total_ns;
};

// What is known of a task's cgroup.
struct identity {
    u32 cgroup_id;
    u32 workload_id; // The cgroup whose rule applies.
    u32 target_ns;
    u16 row;
    u16 class_;
};

// One task, and its wait if it has one. A leg is the part of a wait spent on one CPU's queue.
struct stamp {
    u32 tid;
    u32 generation;
    struct identity who;
    u64 since_ns; // 0 unless waiting. Moved forward by throttled time.
    u64 leg_since_ns;
    u64 throttle_base_ns;
    u32 reported_us; // Length of the wait at its last late-wait event.
    u32 throttled_us;
    u16 cpu;
    u8 waiter_slot;      // 1 + table index * WAITER_SLOTS + slot index, or 0 for none.
    u8 preemption_count; // Requests for this wait.
    u8 migration_count;
    u8 stop_kind;
    u8 hold;     // Written by the migration thread. See bpf/migration.c.
    u8 ran_held; // It was switched in under a hold, and may still be in that system call.
};

// An unbroken stretch of one cgroup, class and core-scheduling cookie on a CPU.
struct run {
    u64 since_ns;
    u32 cgroup_id;
    u16 class_;
    u16 cookie; // A hash of it.
};

struct waiter_slot {
    u64 task;
    u32 tid;
    u32 unused;
};

// Tasks of one class that wait on a CPU.
struct waiter_table {
    u64 claims;                    // Byte i is nonzero while slot i is in use.
    u8 is_candidate[WAITER_SLOTS]; // For migration if protected, for the lock boost if batch.
    struct waiter_slot slots[WAITER_SLOTS];
};

// CPUs of one NUMA node, among which tasks are migrated. One worker process serves them.
struct cpu_group {
    u8 has_candidate[GROUP_CPUS]; // A hint: set by whoever adds one, cleared by whoever finds none.
    u8 padding[32];
    u16 cpus[GROUP_CPUS];
    u32 cpu_count;
    u32 worker_pid;
    u8 unused[56];
};

// Everything that was not recorded.
struct losses {
    u64 stamps_full;
    u64 rows_full;
    u64 pairs_full;
    u64 seats_full;
    u64 clock_backwards;
    u64 events_dropped;
    u64 alarms_dropped;
    u64 stalls_full;
    u64 holds_failed;
};

// One CPU, in whole cache lines. Only that CPU writes it, except for the waiter tables,
// the two migration times and the fields that Python writes.
struct cpu {
    struct identity running;
    u64 charged_ns;   // Run time has been charged up to here.
    u64 protected_ns; // Time in which it ran protected work.
    u64 runqueue;
    u64 looked_ns;
    u64 other_ns; // Time in which it ran unmanaged work.
    u64 next_late_wait_ns;
    // Other CPUs read this line, so nothing in it changes at a switch within one cgroup.
    u64 batch_from_ns; // The latest unbroken stretch of batch work.
    u64 batch_until_ns;
    u32 batch_cgroup_id;
    u32 batch_workload_id;
    u32 newest_run;
    u8 runs_fair_batch; // Real-time batch work cannot be preempted.
    u8 index_in_group;
    u16 group;
    u32 migration_tid; // 0 if it has no migration thread. Python writes it after the previous two.
    u32 padding;
    u16 sibling_count; // Python writes the count after the list.
    u16 siblings[SIBLINGS];
    u64 next_migration_ns;
    struct run history[HISTORY];
    struct waiter_table waiters[2]; // Protected, then batch.
    u64 unsent_late_ns;
    u32 unsent_workload_id;
    u32 realtime_batch_id; // The last batch workload that ran a real-time task here...
    u64 realtime_batch_ns; // ...and when.
    u64 floor_sampled_ns;  // The last starvation sample, with the two totals at that time.
    u64 floor_protected_ns;
    u64 floor_other_ns;
    u64 preemption_count;
    u64 migration_count;
    u64 reaction_sum_ns; // Waits on which the fast path acted, from runnable to running.
    u64 reaction_counts[REACTION_BUCKETS];
    u64 migrations_paid_ns; // Its budget of migration requests is spent up to this time.
    u64 switched_ns;
    u64 switched_task; // The one that the last traced switch started, or 0 if its switches are hidden.
    u64 switched_tid;
    u64 mean_run_ns; // Of protected tasks between two switches, with each run weighted by its length.
    struct stamp spare; // Stands in when a task finds no room in the stamp table.
    struct losses losses;
    u64 request_cost_ns; // Mean time for which its migration thread runs.
    u64 unused[4];
};

// A wait, an overlap or a memory stall that has just ended.
struct event {
    u64 at_ns;
    u64 length_ns;
    u32 throttled_us; // Of a wait, and not part of its length.
    u32 pages;        // That a stall reclaimed.
    u32 tid;          // 0 for an overlap, which is between cgroups.
    u32 cgroup_id;
    u32 other_id; // Who held the CPU last before a wait ended, or ran on the sibling thread.
    u32 batch_id; // For a late wait, the batch cgroup that could be its cause.
    u32 cpu;
    u32 kind;
};

// A protected task's wait over its target, finished or not, that batch work could have caused.
struct late_wait_event {
    u64 at_ns;
    u64 wait_ns;
    u64 late_ns; // Waiting that no earlier event reported, rate-limited events included.
    u32 workload_id;
    u32 tid;
    u32 batch_cgroup_id; // Held a CPU that the task may use.
    u32 batch_workload_id;
    u16 cpu;
    u16 batch_cpu;
    u32 still_open;
};

struct starvation_event {
    u64 at_ns;
    u32 workload_id;
    u32 is_starved;
};

// To the migration thread of the destination CPU.
struct migration_request {
    u64 since_ns; // Identifies the wait.
    u32 tid;
    u32 stamp_index;
    u16 source_cpu;
    u16 allowed_count; // Online CPUs in the task's mask.
    u32 kind;
};

// A CPU's preemption ring is filling up, and needs its consumer position advanced.
struct drain_request {
    u64 producer_position;
    u64 cpu;
};
