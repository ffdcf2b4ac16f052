// Is a protected task queued on one CPU while batch work holds another? Then have it moved there.
//
// A CPU with batch work never becomes idle, so the kernel's new-idle balancing never runs on it.
// Here such a CPU pulls a waiter, and a CPU with a waiter pushes it to one. Either sends a request
// to the destination's migration thread, which narrows the task's affinity and restores it.
//
// The hold: between those two calls the task must not read, set or inherit its mask. The thread
// sets `hold` in the task's stamp and then checks that the task is still queued. The switch hook
// clears the wait and then checks `hold`. So either the migration is dropped, or every switch-in is
// followed by a preemption, which arrives before the task's first instruction in user mode.
// A task that stopped in the middle of a system call could finish it, and is therefore not migrated.

#define MAX_MIGRATIONS_PER_WAIT 2
// Each step is a cache miss under a run-queue lock.
#define MAX_PULL_STEPS 4
#define MAX_PUSH_STEPS 8
// A request takes its CPU from batch work, and delays any protected task that wakes there meanwhile.
// So it is made for a wait that is, or is likely to be, this many times its measured cost.
#define LONG_WAIT_FACTOR 2
#define LONG_RUN_FACTOR 3
#define MEAN_RUN_BITS 21
#define COST_BITS 4
#define MIN_COST_NS 30000
#define MAX_COST_NS 1000000
// A CPU's budget is 1 / BUDGET_DIVISOR of its time, saved for up to BUDGET_NS. Half of it is reserved
// for long waits. While it is nearly unspent, any wait is served at ten times the price: two threads
// that rarely meet on one CPU tend to stay there.
#define BUDGET_DIVISOR 40
#define BUDGET_NS 1000000000
#define SHORT_WAIT_PRICE_FACTOR 10
#define RECENT_BATCH_NS 100000000
// Runtimes count CPUs as they start, and a thread's creator may be about to set its affinity.
#define MIN_EXEC_AGE_NS 1000000000
#define MIN_THREAD_AGE_NS 100000000
#define EXEC_SLOTS 16384
#define MASK_WORDS ((CPUS + 63) / 64)

// CPU -> ring of struct migration_request. A request that finds it full is dropped.
BPF_ARRAY_OF_MAPS(migration_rings, "cpu_ring_template", CPUS);
// Low bits of a process id -> time of its last exec. A collision only postpones a migration.
BPF_ARRAY(exec_times, u64, EXEC_SLOTS);

INLINE u64 *get_exec_time(u32 process_id)
{
    u32 index = process_id % EXEC_SLOTS;
    return exec_times.lookup(&index);
}

int on_sched_process_exec(u64 *args)
{
    u64 *exec_ns = get_exec_time(LOAD(args[0], task_process_id));
    if (exec_ns)
        *exec_ns = bpf_ktime_get_ns();
    return 0;
}

INLINE int is_migration_on(struct here *here)
{
    return here->settings->migration_enabled && here->settings->fast_path.can_migrate;
}

INLINE int ran_batch_recently(struct here *here)
{
    return here->cpu->batch_until_ns + RECENT_BATCH_NS > here->now_ns;
}

INLINE int is_young(struct here *here, u64 task)
{
    u64 *exec_ns = get_exec_time(PROBE(task, task_process_id));
    return !exec_ns || *exec_ns + MIN_EXEC_AGE_NS > here->now_ns ||
           PROBE(task, task_start_ns) + MIN_THREAD_AGE_NS > here->now_ns;
}

INLINE int is_cpu_allowed(u64 task, u64 cpu_number)
{
    return probe(PROBE(task, task_allowed_cpus) + cpu_number / 64 * 8, 8) >> cpu_number % 64 & 1;
}

// The number of CPUs that the task may use, or 0 if asking for every CPU would not restore its mask.
INLINE u64 count_cpus_of_default_mask(struct here *here, u64 task)
{
#ifdef OFFSET_cpuset_effective_cpus
    u64 cpuset = PROBE(PROBE(task, task_cgroups), set_cpuset_css);
    u64 effective = CPUMASKS_ARE_POINTERS ? probe(cpuset + OFFSET_cpuset_effective_cpus, 8)
                                          : cpuset + OFFSET_cpuset_effective_cpus;
    u64 allowed = PROBE(task, task_allowed_cpus), requested = 0;
#ifdef OFFSET_task_requested_cpus
    requested = PROBE(task, task_requested_cpus);
#endif
    u64 missing = 0, offline = 0, unrequested = 0, count = 0;
#pragma nounroll
    for (u64 index = 0; index < MASK_WORDS; index++) {
        u64 possible_word = ~0ULL >> excess(64 * index + 64, CPUS);
        u64 effective_word = probe(effective + 8 * index, 8) & possible_word;
        u64 allowed_word = probe(allowed + 8 * index, 8) & possible_word;
        missing |= effective_word & ~allowed_word;
        offline |= allowed_word & ~effective_word;
        unrequested |= possible_word & ~probe(requested + 8 * index, 8);
        count += __builtin_popcountll(effective_word);
    }
    if (missing || (requested && unrequested) || (offline && !here->settings->fast_path.keeps_offline_cpus))
        return 0;
    return count;
#else
    return 0;
#endif
}

INLINE void send_request(u32 cpu_number, struct migration_request *request)
{
    void *ring = migration_rings.lookup(&cpu_number);
    if (ring)
        bpf_ringbuf_output(ring, request, sizeof(*request), BPF_RB_FORCE_WAKEUP);
}

// Call it at a switch, before the next task is noted.
INLINE void record_switch(struct here *here, u64 prev, u64 next, u8 next_stop_kind)
{
    struct cpu *cpu = here->cpu;
    if (cpu->switched_tid && cpu->switched_tid != LOAD(prev, task_tid)) {
        struct stamp *untraced = find_stamp(cpu->switched_tid);
        if (untraced)
            untraced->stop_kind = STOP_UNTRACED;
    }
    if (cpu->switched_tid && cpu->switched_tid == cpu->migration_tid) {
        u64 cost_ns = least(here->now_ns - cpu->switched_ns, MAX_COST_NS);
        cpu->request_cost_ns += (s64)(cost_ns - cpu->request_cost_ns) >> COST_BITS;
    }
    u64 run_ns = least(here->now_ns - cpu->switched_ns, 1 << (MEAN_RUN_BITS - 1));
    cpu->switched_ns = here->now_ns;
    cpu->switched_task = next_stop_kind == STOP_UNTRACED ? 0 : next;
    cpu->switched_tid = LOAD(next, task_tid);
    if (cpu->running.class_ == CLASS_PROTECT)
        cpu->mean_run_ns += (s64)((run_ns - cpu->mean_run_ns) * run_ns) >> MEAN_RUN_BITS;
}

// How much of the destination's budget a request would use, or 0 if it is not worth making.
INLINE u64 get_request_price_ns(struct here *here, struct cpu *source, struct cpu *destination,
                                struct stamp *stamp)
{
    u64 cost_ns = max_u64(destination->request_cost_ns, MIN_COST_NS);
    u64 price_ns = cost_ns * BUDGET_DIVISOR;
    u64 spent_ns = excess(destination->migrations_paid_ns, here->now_ns);
    if (stamp->since_ns + LONG_WAIT_FACTOR * cost_ns <= here->now_ns)
        return spent_ns < BUDGET_NS ? price_ns : 0;
    u64 claims = source->waiters[PROTECTED_TABLE].claims, long_run_ns = LONG_RUN_FACTOR * cost_ns;
    if (claims & (claims - 1) || source->mean_run_ns > long_run_ns ||
        source->running.class_ != CLASS_PROTECT || source->switched_ns + long_run_ns < here->now_ns)
        return spent_ns < BUDGET_NS / 2 ? price_ns : 0;
    return spent_ns < BUDGET_NS / 4 ? SHORT_WAIT_PRICE_FACTOR * price_ns : 0;
}

// Some kernels hide the switches of certain tasks from tracing. A task that is queued behind one
// would start to run without a hold, and afterwards would still look queued.
INLINE int is_switch_record_current(struct cpu *source, u64 queued_task)
{
    u64 runqueue = PROBE(PROBE(queued_task, task_queue), queue_runqueue);
    return PROBE(runqueue, runqueue_current) == source->switched_task;
}

// A waiter and where it could run. A search only fills this in, so that each hook inlines the request
// once: every copy lengthens the compilation at start-up.
struct candidate {
    struct cpu *source; // NULL if there is none.
    u64 index;          // Its slot.
    u32 destination;
};

// Afterwards the waiter is no longer a candidate, unless it may be worth a request later.
INLINE void request_migration(struct here *here, struct candidate *candidate)
{
    struct cpu *source = candidate->source;
    if (!source)
        return;
    u64 index = candidate->index;
    u32 destination = candidate->destination;
    struct waiter_table *table = &source->waiters[PROTECTED_TABLE];
    OPAQUE(index);
    index %= WAITER_SLOTS;
    u64 task = table->slots[index].task;
    struct stamp *stamp = get_waiter(&table->slots[index]);
    struct cpu *cpu = cpu_state(destination);
    if (!stamp || !cpu)
        return;
    u64 price_ns = get_request_price_ns(here, source, cpu, stamp);
    if (!price_ns || !is_switch_record_current(source, task))
        return;
    table->is_candidate[index] = 0;
    // since_ns is read first: if the wait is the same later, so is everything that is checked here.
    struct migration_request request = {.since_ns = stamp->since_ns, .kind = REQUEST_MIGRATE};
    KEEP_ORDER();
    request.tid = stamp->tid;
    request.source_cpu = stamp->cpu;
    if (!request.since_ns || stamp->stop_kind != STOP_AT_USER_BOUNDARY ||
        stamp->migration_count >= MAX_MIGRATIONS_PER_WAIT || PROBE(task, task_tid) != request.tid ||
        is_throttled(task, UNTYPED) || is_young(here, task))
        return;
    request.allowed_count = count_cpus_of_default_mask(here, task);
    if (!request.allowed_count)
        return;
    request.stamp_index = get_primary_index(request.tid);
    if (get_stamp_at(request.stamp_index) != stamp)
        request.stamp_index = get_secondary_index(request.tid);
    stamp->migration_count++;
    // Until it is served, so that two waiters do not get one destination.
    cpu->next_migration_ns = here->now_ns + max_u64(cpu->request_cost_ns, MIN_COST_NS);
    cpu->migrations_paid_ns = max_u64(cpu->migrations_paid_ns, here->now_ns) + price_ns;
    send_request(destination, &request);
}

// Bit i is has_candidate[i].
INLINE u64 get_candidate_bits(struct cpu_group *group)
{
    u64 bits = 0;
#pragma unroll
    for (int word = 0; word < GROUP_CPUS / 8; word++)
        bits |= ((volatile u64 *)group->has_candidate)[word] * 0x0102040810204080ULL >> 56 << 8 * word;
    return bits;
}

// Call it while this CPU runs batch work or is idle.
INLINE void find_waiter_to_pull(struct here *here, struct candidate *candidate)
{
    struct cpu *cpu = here->cpu;
    if (!is_migration_on(here) || !cpu->migration_tid)
        return;
    struct cpu_group *group = get_group(cpu);
    if (!group)
        return;
    // Rotated, so that each CPU starts its search after itself.
    u64 first = cpu->index_in_group + 1, bits = get_candidate_bits(group);
    bits = (bits | bits << GROUP_CPUS) >> first & ((1ULL << (GROUP_CPUS - 1)) - 1);
#pragma nounroll
    for (int step = 0; step < MAX_PULL_STEPS && bits; step++, bits &= bits - 1) {
        u64 position = first + trailing_zeros(bits);
        OPAQUE(position);
        position %= GROUP_CPUS;
        struct cpu *source = cpu_state(group->cpus[position]);
        if (!source)
            return;
        u64 candidates = get_candidate_bytes(&source->waiters[PROTECTED_TABLE]);
        if (!candidates) {
            group->has_candidate[position] = 0;
            continue;
        }
        // A lone waiter behind batch work or an idle CPU is about to run where it is.
        if (!(candidates & (candidates - 1)) && (source->runs_fair_batch || !source->running.cgroup_id))
            continue;
        u64 index = get_first_byte_index(candidates);
        if (is_cpu_allowed(source->waiters[PROTECTED_TABLE].slots[index].task, here->cpu_number)) {
            *candidate = (struct candidate){source, index, here->cpu_number};
            return;
        }
    }
}

// The CPU `step` positions after `cpu` in its group.
INLINE u32 get_neighbour(struct cpu_group *group, struct cpu *cpu, u64 step)
{
    u64 position = (cpu->index_in_group + step) % group->cpu_count;
    OPAQUE(position);
    return group->cpus[position % GROUP_CPUS];
}

// Call it while `source_number` runs work that is not batch.
INLINE void find_waiter_to_push(struct here *here, u32 source_number, struct candidate *candidate)
{
    struct cpu *source = cpu_state(source_number);
    if (!source || !is_migration_on(here) || !source->migration_tid)
        return;
    u64 candidates = get_candidate_bytes(&source->waiters[PROTECTED_TABLE]);
    struct cpu_group *group = get_group(source);
    if (!candidates || !group)
        return;
    u64 index = get_first_byte_index(candidates);
#pragma nounroll
    for (u64 step = 1; step <= MAX_PUSH_STEPS && step < group->cpu_count; step++) {
        u32 number = get_neighbour(group, source, step);
        struct cpu *cpu = cpu_state(number);
        if (cpu && cpu->runs_fair_batch && cpu->next_migration_ns <= here->now_ns &&
            !cpu->waiters[PROTECTED_TABLE].claims &&
            is_cpu_allowed(source->waiters[PROTECTED_TABLE].slots[index].task, number)) {
            *candidate = (struct candidate){source, index, number};
            return;
        }
    }
}

// Call it at a switch-in, after the wait is cleared.
INLINE void enforce_hold(struct here *here, struct stamp *stamp)
{
    if (!*(volatile u8 *)&stamp->hold)
        return;
    stamp->ran_held = 1;
    if (!preempt_cpu(here->cpu_number))
        here->cpu->losses.holds_failed++;
}

// Call it when the kernel moves a waiting task.
INLINE void count_migration(struct here *here, struct stamp *stamp)
{
    if (!stamp->hold)
        return;
    stamp->preemption_count = 0; // The destination gets its own attempts.
    here->cpu->migration_count++;
    struct row *row = row_of(here, &stamp->who);
    if (row)
        ADD(row->migration_count, 1);
}

// A hold fails if the preemption threads are stopped. Repairs a child that then inherited one CPU.
INLINE void check_inherited_mask(u64 child)
{
    if (LOAD(child, task_allowed_count) != 1)
        return;
    struct stamp *parent = find_stamp(bpf_get_current_pid_tgid());
    if (!parent || !parent->ran_held || (!parent->hold && PROBE(current_task(), task_allowed_count) == 1))
        return;
    struct migration_request request = {.tid = LOAD(child, task_tid), .kind = REQUEST_RESTORE};
    send_request(LOAD(child, task_cpu), &request);
}
