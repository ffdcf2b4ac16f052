// Which protected and batch tasks are waiting on each CPU right now?
//
// A waiting task of the fair class takes a slot in one of its CPU's two tables. With none free, a
// protected task counts as seats_full, and the fast path acts for the others on that CPU. A batch
// task needs no slot of its own, because the batch floor only samples.

#define PROTECTED_TABLE 0
#define BATCH_TABLE 1
#define EACH_BYTE 0x0101010101010101ULL

// Group number -> its CPUs. Python writes all but has_candidate.
BPF_F_TABLE("array", u32, struct cpu_group, cpu_groups, CPUS, BPF_F_MMAPABLE);

INLINE struct cpu_group *get_group(struct cpu *cpu)
{
    u32 number = cpu->group;
    return cpu_groups.lookup(&number);
}

// The masks below are for the verifier, which must see every index bounded.
INLINE u64 get_first_byte_index(u64 word)
{
    u64 index = trailing_zeros(word) / 8;
    OPAQUE(index);
    return index % WAITER_SLOTS;
}

INLINE u64 get_candidate_bytes(struct waiter_table *table)
{
    return *(volatile u64 *)table->is_candidate;
}

INLINE int may_hold_lock(u8 stop_kind)
{
    return stop_kind == STOP_IN_KERNEL || stop_kind == STOP_ON_LOCK;
}

INLINE int is_protected_waiter(struct stamp *stamp)
{
    return stamp->waiter_slot && stamp->waiter_slot <= WAITER_SLOTS;
}

// NULL if the slot is free, or if another CPU is changing it.
INLINE struct stamp *get_waiter(struct waiter_slot *slot)
{
    u32 tid = slot->tid;
    struct stamp *stamp = tid ? find_stamp(tid) : NULL;
    return stamp && stamp->since_ns ? stamp : NULL;
}

INLINE void add_waiter(struct here *here, struct stamp *stamp, u64 task)
{
    u64 is_batch = stamp->who.class_ == CLASS_BATCH;
    if (stamp->who.class_ == CLASS_OTHER || !is_fair(task, TYPED))
        return;
    struct cpu *cpu = cpu_state(stamp->cpu);
    if (!cpu)
        return;
    OPAQUE(is_batch);
    struct waiter_table *table = &cpu->waiters[is_batch & 1];
    u64 claims = table->claims;
    u64 free_bytes = (claims - EACH_BYTE) & ~claims & (EACH_BYTE << 7);
    u64 index = get_first_byte_index(free_bytes);
    u64 claim = 1ULL << 8 * index;
    // A migration adds a waiter without this CPU's run-queue lock. Linux 5.10 has no
    // compare-and-swap, so the claim is an atomic add that is read back.
    ADD_ATOMICALLY(table->claims, claim);
    if ((u8)(*(volatile u64 *)&table->claims >> 8 * index) != 1) {
        ADD_ATOMICALLY(table->claims, -claim);
        here->cpu->losses.seats_full += 1 - is_batch;
        return;
    }
    table->slots[index].task = task;
    KEEP_ORDER();
    table->slots[index].tid = stamp->tid;
    stamp->waiter_slot = 1 + is_batch * WAITER_SLOTS + index;
    if (is_batch) {
        table->is_candidate[index] = may_hold_lock(stamp->stop_kind);
        return;
    }
    if (stamp->stop_kind != STOP_AT_USER_BOUNDARY || LOAD(task, task_allowed_count) == 1)
        return;
    table->is_candidate[index] = 1;
    struct cpu_group *group = get_group(cpu);
    if (group && !group->has_candidate[cpu->index_in_group % GROUP_CPUS])
        group->has_candidate[cpu->index_in_group % GROUP_CPUS] = 1;
}

INLINE void remove_waiter(struct stamp *stamp)
{
    u64 position = stamp->waiter_slot;
    if (!position)
        return;
    stamp->waiter_slot = 0;
    struct cpu *cpu = cpu_state(stamp->cpu);
    if (!cpu)
        return;
    position--;
    OPAQUE(position);
    struct waiter_table *table = &cpu->waiters[position / WAITER_SLOTS & 1];
    u64 index = position % WAITER_SLOTS;
    table->is_candidate[index] = 0;
    table->slots[index].tid = 0;
    ADD_ATOMICALLY(table->claims, -(1ULL << 8 * index));
}
