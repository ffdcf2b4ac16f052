// How long does a task stall to find memory?
//
// A stall runs from a begin tracepoint to its end in one thread, sleeps and waits included:
// direct reclaim when the machine or a NUMA node is short, memcg reclaim at a cgroup's limit, and
// compaction for an allocation. It is charged to the cgroup of the task that stalls.
// Not seen: the sleep that punishes use over memory.high, refaults and swap-in. PSI has those.
//
// These hooks can be preempted, so they use neither stamps nor plain per-CPU counters.

#define DAEMON_NAME 0x2d79617765766967ULL // "giveway-", as its workers' names begin.

// (Thread, kind) -> when its stall began, until it ends. When full, stalls count as stalls_full.
BPF_HASH(stall_starts, u32, u64, 4096);

// Beside each row, one per kind. Stalls are slow, so all CPUs share them.
BPF_F_TABLE("array", u32, struct stalls, stalls, ROWS * STALL_KINDS, BPF_F_MMAPABLE);

INLINE u32 stall_key(u32 kind)
{
    return (u32)bpf_get_current_pid_tgid() * STALL_KINDS + kind;
}

INLINE int begin_stall(u32 kind)
{
    struct here here;
    if (PROBE(current_task(), task_flags) & KERNEL_THREAD || !arrive(&here))
        return 0;
    u32 key = stall_key(kind);
    u64 now_ns = here.now_ns;
    if (stall_starts.update(&key, &now_ns))
        ADD_ATOMICALLY(here.cpu->losses.stalls_full, 1);
    return 0;
}

INLINE int end_stall(u32 kind, u64 pages)
{
    struct here here;
    u32 key = stall_key(kind);
    u64 *began_ns = stall_starts.lookup(&key);
    if (!began_ns || !arrive(&here))
        return 0;
    u64 length_ns = here.now_ns - *began_ns;
    stall_starts.delete(&key);

    u64 cgroup = cgroup_of(current_task(), UNTYPED);
    u32 id = id_of(cgroup, UNTYPED);
    u32 index = find_row(cgroup, id) * STALL_KINDS + kind;
    struct stalls *totals = stalls.lookup(&index);
    if (totals) {
        u64 bucket = 0;
#pragma unroll
        for (int i = 0; i < STALL_BUCKETS - 1; i++)
            bucket += is_nonzero(length_ns >> (STALL_BITS + i));
        OPAQUE(bucket);
        if (bucket < STALL_BUCKETS)
            ADD_ATOMICALLY(totals->histogram[bucket], 1);
        if (pages) // LLVM 11 turns adding a constant 0 into an instruction that BPF lacks.
            ADD_ATOMICALLY(totals->pages, pages);
        ADD_ATOMICALLY(totals->sum_ns, length_ns);
    } else {
        ADD_ATOMICALLY(here.cpu->losses.stalls_full, 1);
    }
    if (is_streamed(&here, length_ns)) {
        struct event event = {
            .length_ns = length_ns,
            .pages = pages,
            .tid = bpf_get_current_pid_tgid(),
            .cgroup_id = id,
            .cpu = here.cpu_number,
            .kind = kind,
        };
        stream(&here, &event);
    }
    return 0;
}

// The begin tracepoints' arguments differ between kernels. An end's first is always the pages.
int on_direct_begin(u64 *args)
{
    return begin_stall(KIND_DIRECT);
}

int on_direct_end(u64 *args)
{
    return end_stall(KIND_DIRECT, args[0]);
}

// Lowering a memory limit reclaims in the writer. The daemon doing so is no workload's stall,
// even when it runs in that workload's cgroup.
int on_memcg_begin(u64 *args)
{
    u64 name[2];
    bpf_get_current_comm(name, sizeof(name));
    return name[0] == DAEMON_NAME ? 0 : begin_stall(KIND_MEMCG);
}

int on_memcg_end(u64 *args)
{
    return end_stall(KIND_MEMCG, args[0]);
}

int on_compaction_begin(u64 *args)
{
#ifdef OFFSET_compaction_is_direct
    if (!LOAD(args[0], compaction_is_direct))
        return 0; // Asked for through vm.compact_memory.
#endif
    return begin_stall(KIND_COMPACTION);
}

int on_compaction_end(u64 *args)
{
    return end_stall(KIND_COMPACTION, 0);
}
