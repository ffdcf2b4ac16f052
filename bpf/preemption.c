// Is batch work holding the CPU on which a protected task waits? Then force a reschedule there.
//
// A wake-up does not always preempt batch work, and the scheduler pays the sliver of time that it
// owes the minimum weight in whole ticks. Each CPU has a pinned real-time thread that polls a ring
// for an event that never occurs. A forced wake-up of that ring runs the thread, which sleeps again
// without leaving the kernel, and the scheduler picks anew. If it picks batch work, this repeats.

// Each attempt lets batch work run for about a microsecond. If it is owed more than this many
// attempts pay, its weight is not low enough for preemption to help.
#define MAX_PREEMPTIONS_PER_WAIT 32
// A younger wait may be about to end: the interrupt that preempts batch work is in flight.
#define RESCHEDULE_LATENCY_NS 100000
// Of a ring's size. The rest is headroom for a hold, which adds a record every few microseconds.
#define DRAIN_STEP_BITS 3

// CPU -> ring of empty records. The fast path process adds them, for the CPUs that it can run on.
BPF_RINGBUF_OUTPUT(cpu_ring_template, 1);
BPF_ARRAY_OF_MAPS(preemption_rings, "cpu_ring_template", CPUS);
// A full ring wakes nobody, so the fast path's main thread is asked to drain it well before.
BPF_RINGBUF_OUTPUT(drain_requests, 4);

INLINE int preempt_cpu(u32 cpu_number)
{
    void *ring = preemption_rings.lookup(&cpu_number);
    if (!ring)
        return 0;
    struct drain_request request = {.cpu = cpu_number};
    long error = bpf_ringbuf_output(ring, &request, 0, BPF_RB_FORCE_WAKEUP);
    u64 used_bytes = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    u64 step_bytes = bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) >> DRAIN_STEP_BITS;
    if (error || !(used_bytes & (step_bytes - 1))) {
        request.producer_position = bpf_ringbuf_query(ring, BPF_RB_PROD_POS);
        drain_requests.ringbuf_output(&request, sizeof(request), BPF_RB_FORCE_WAKEUP);
    }
    return !error;
}

INLINE int is_preemption_on(struct here *here)
{
    return here->settings->preemption_enabled && here->settings->fast_path.can_preempt;
}

INLINE void preempt_for_waiter(struct here *here, struct stamp *stamp)
{
    stamp->preemption_count++;
    if (!preempt_cpu(stamp->cpu))
        return;
    here->cpu->preemption_count++;
    struct row *row = row_of(here, &stamp->who);
    if (row && stamp->who.class_ == CLASS_PROTECT)
        ADD(row->preemption_count, 1);
}

// A task for which to preempt the batch work on this CPU, or NULL.
INLINE struct stamp *find_protected_waiter(struct here *here, u64 min_age_ns)
{
    struct waiter_table *table = &here->cpu->waiters[PROTECTED_TABLE];
    if (!table->claims || !is_preemption_on(here))
        return NULL;
#pragma nounroll
    for (u64 index = 0; index < WAITER_SLOTS; index++) {
        struct stamp *stamp = get_waiter(&table->slots[index]);
        if (stamp && stamp->since_ns + min_age_ns <= here->now_ns &&
            stamp->preemption_count < MAX_PREEMPTIONS_PER_WAIT &&
            !is_throttled(table->slots[index].task, UNTYPED))
            return stamp;
    }
    return NULL;
}

INLINE u64 get_running_task_flags(u64 queued_task)
{
    u64 runqueue = LOAD(LOAD(queued_task, task_queue), queue_runqueue);
    return LOAD(LOAD(runqueue, runqueue_current), task_thread_flags);
}

// Returns whether the task's CPU is about to reschedule, or is idle. The tracepoint fires once the
// scheduler has decided whether the task preempts.
INLINE int preempt_for_woken_task(struct here *here, struct stamp *stamp, u64 task)
{
    struct cpu *cpu = cpu_state(stamp->cpu);
    if (!cpu || !is_preemption_on(here) || !cpu->running.cgroup_id ||
        get_running_task_flags(task) & here->settings->fast_path.need_resched_mask)
        return 1;
    if (!cpu->runs_fair_batch || is_throttled(task, TYPED))
        return 0;
    preempt_for_waiter(here, stamp);
    return 1;
}

INLINE void count_reaction(struct here *here, struct stamp *stamp, u64 wait_ns)
{
    if (!(stamp->preemption_count | stamp->migration_count) || stamp->who.class_ != CLASS_PROTECT)
        return;
    const u64 bounds_ns[] = {REACTION_BOUNDS_NS};
    u64 bucket = 0;
#pragma unroll
    for (int index = 0; index < REACTION_BUCKETS - 1; index++)
        bucket += is_negative(bounds_ns[index] - wait_ns);
    OPAQUE(bucket);
    here->cpu->reaction_counts[bucket % REACTION_BUCKETS]++;
    here->cpu->reaction_sum_ns += wait_ns;
}

// The start-up test: preempt a CPU, and see which thread flag the kernel sets on the running task.
INLINE void run_preemption_test(struct here *here, u64 running_task)
{
    struct fast_path *fast_path = &here->settings->fast_path;
    if (!fast_path->test_tid || fast_path->test_cpu != here->cpu_number)
        return;
    fast_path->test_flags_before = PROBE(running_task, task_thread_flags);
    preempt_cpu(here->cpu_number);
}

INLINE void record_test_wakeup(struct here *here, u32 tid, u64 task)
{
    struct fast_path *fast_path = &here->settings->fast_path;
    if (tid == fast_path->test_tid)
        fast_path->test_flags_added = get_running_task_flags(task) & ~fast_path->test_flags_before;
}
