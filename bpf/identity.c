// Which cgroup, rule and row of counters does a task belong to?
//
// The answer is cached in the task's stamp, so the common path costs four loads and no hashing.
// CPUs share a row in SHARDS groups: one row per cgroup and CPU would not fit a big machine.

#define MAX_DEPTH 32

BPF_F_TABLE("array", u32, struct settings, settings, 1, BPF_F_MMAPABLE);
BPF_F_TABLE("array", u32, struct cpu, cpus, CPUS, BPF_F_MMAPABLE);

// Cgroup id -> rule. Python adds and removes entries.
BPF_HASH(rules, u32, struct rule, RULES);

// Cgroup id -> row number, taken from free_rows on first sight. Python gives a row back once it
// has read the last of a removed cgroup. With none free, waits count as rows_full.
BPF_HASH(row_numbers, u32, u32, ROWS);
BPF_STACK(free_rows, u32, ROWS);
BPF_F_TABLE("array", u32, struct label, labels, ROWS, BPF_F_MMAPABLE);
BPF_F_TABLE("array", u32, struct row, rows, ROWS * SHARDS, BPF_F_MMAPABLE);

// Two places per thread id. A task that is not waiting may lose its place; with both places held
// by waiting tasks, the wait counts as stamps_full.
BPF_F_TABLE("array", u32, struct stamp, stamps, 1 << STAMP_BITS, BPF_F_MMAPABLE);

// What every hook starts from.
struct here {
    struct settings *settings;
    struct cpu *cpu;
    u64 now_ns;
    u32 cpu_number;
    u32 shard;
};

INLINE struct cpu *cpu_state(u32 number)
{
    return cpus.lookup(&number);
}

INLINE int arrive(struct here *here)
{
    u32 zero = 0;
    here->cpu_number = bpf_get_smp_processor_id();
    here->shard = here->cpu_number / CPUS_PER_SHARD % SHARDS;
    here->settings = settings.lookup(&zero);
    here->cpu = cpu_state(here->cpu_number);
    here->now_ns = bpf_ktime_get_ns();
    return here->settings && here->cpu;
}

// For totals that any CPU, or a hook that can be preempted, may add to.
#define ADD_ATOMICALLY(total, amount) __sync_fetch_and_add(&(total), amount)

// For rows and pairs. Hooks that add to the same total never interrupt each other, so a CPU that
// has a shard to itself needs no locked instruction.
#if SHARDS == CPUS
#define ADD(total, amount) ((total) += (amount))
#else
#define ADD ADD_ATOMICALLY
#endif

// NULL for NO_ROW, which lies past the end.
INLINE struct row *row_of(struct here *here, struct identity *who)
{
    u32 index = who->row * SHARDS + here->shard;
    return rows.lookup(&index);
}

INLINE void write_label(struct label *label, u64 cgroup, u32 id)
{
    u64 name = PROBE(PROBE(cgroup, cgroup_node), node_name);
    bpf_probe_read_kernel_str(label->name, NAME_BYTES, (void *)name);
    for (int i = 0; i < ANCESTORS; i++) {
        cgroup = parent_of(cgroup); // Reads through 0 fail and give 0.
        label->ancestor_ids[i] = id_of(cgroup, UNTYPED);
    }
    KEEP_ORDER();
    label->cgroup_id = id;
}

// Two CPUs that meet a new cgroup at once each label a row. The reader adds them up.
INLINE u16 find_row(u64 cgroup, u32 id)
{
    u32 *known = row_numbers.lookup(&id);
    if (known)
        return *known;
    u32 number = 0;
    if (free_rows.pop(&number))
        return NO_ROW;
    struct label *label = labels.lookup(&number);
    if (label)
        write_label(label, cgroup, id);
    row_numbers.update(&id, &number);
    return number;
}

INLINE void find_rule(struct identity *who, u64 cgroup)
{
    who->workload_id = who->target_ns = who->class_ = 0;
#pragma nounroll
    for (int depth = 0; depth < MAX_DEPTH && cgroup; depth++) {
        u32 id = id_of(cgroup, UNTYPED);
        struct rule *rule = rules.lookup(&id);
        if (rule) {
            who->workload_id = id;
            who->target_ns = rule->target_ns;
            who->class_ = rule->class_;
            return;
        }
        cgroup = parent_of(cgroup);
    }
}

INLINE void identify(struct here *here, struct stamp *stamp, u64 task, int typed)
{
    u64 cgroup = cgroup_of(task, typed);
    u32 id = id_of(cgroup, typed);
    u32 generation = here->settings->generation;
    if (stamp->who.cgroup_id == id && stamp->generation == generation)
        return;
    stamp->generation = generation;
    stamp->who.cgroup_id = id;
    stamp->who.row = find_row(cgroup, id);
    find_rule(&stamp->who, cgroup);
}

// Consecutive thread ids never share a primary index; those that do differ in the secondary one.
INLINE u32 get_primary_index(u32 tid)
{
    return tid & ((1 << STAMP_BITS) - 1);
}

INLINE u32 get_secondary_index(u32 tid)
{
    return tid * 0x9E3779B1U >> (32 - STAMP_BITS);
}

INLINE struct stamp *get_stamp_at(u32 index)
{
    return stamps.lookup(&index);
}

// A task that is waiting, or whose migration is in progress, keeps its entry.
INLINE int is_in_use(struct stamp *stamp)
{
    return stamp->since_ns || stamp->hold;
}

INLINE struct stamp *find_stamp(u32 tid)
{
    struct stamp *stamp = get_stamp_at(get_primary_index(tid));
    if (stamp && stamp->tid == tid)
        return stamp;
    stamp = get_stamp_at(get_secondary_index(tid));
    return stamp && stamp->tid == tid ? stamp : NULL;
}

// The task's stamp, made if need be. Its tid is 0 if there was no room.
INLINE struct stamp *claim_stamp(struct here *here, u32 tid)
{
    struct stamp *first = get_stamp_at(get_primary_index(tid));
    if (first && first->tid == tid)
        return first;
    struct stamp *second = get_stamp_at(get_secondary_index(tid));
    if (!first || !second)
        return &here->cpu->spare;
    if (second->tid == tid)
        return second;
    // The longer unused place goes, so that two busy tasks do not keep evicting each other.
    if (is_in_use(first) || (second->leg_since_ns < first->leg_since_ns && !is_in_use(second)))
        first = second;
    if (is_in_use(first))
        return &here->cpu->spare;
    first->tid = tid;
    first->stop_kind = first->ran_held = 0;
    return first;
}
