// How long has a CPU quota kept a cgroup's queue on one CPU from running?
//
// The kernel totals that per queue, ancestors' quotas included. The growth of the total over a
// leg of a wait is the throttled part of that leg, even if the throttle began halfway.
// Before Linux 6.6 the only total runs on a clock scaled by CPU frequency, so it can read short.

INLINE u64 throttle_clock_ns(u64 queue, int typed)
{
#if defined(OFFSET_queue_throttled_total)
    u64 total_ns = READ(typed, queue, queue_throttled_total);
    u64 open_since_ns = READ(typed, queue, queue_throttled_since);
    if (open_since_ns)
        total_ns += PROBE(PROBE(queue, queue_runqueue), runqueue_clock) - open_since_ns;
    return total_ns;
#elif defined(OFFSET_queue_scaled_total)
    u64 total_ns = READ(typed, queue, queue_scaled_total);
    if (READ(typed, queue, queue_throttle_count)) {
        u64 runqueue = PROBE(queue, queue_runqueue);
        total_ns += PROBE(runqueue, runqueue_scaled_clock) - PROBE(runqueue, runqueue_lost_idle) -
                    PROBE(queue, queue_scaled_since);
    }
    return total_ns;
#else
    return 0;
#endif
}

INLINE int is_throttled(u64 task, int typed)
{
#ifdef OFFSET_queue_throttle_count
    return READ(typed, READ(typed, task, task_queue), queue_throttle_count);
#else
    return 0;
#endif
}

INLINE u64 throttled_in_leg_ns(struct stamp *stamp, u64 task, int typed)
{
    s64 grown_ns = throttle_clock_ns(READ(typed, task, task_queue), typed) - stamp->throttle_base_ns;
    if (grown_ns <= 0 || stamp->throttle_base_ns == NEVER)
        return 0;
    return is_fair(task, typed) ? grown_ns : 0; // Quotas bind only the fair class.
}

// The clock of the queue that a migrating task is about to join, or NEVER if it cannot be found.
INLINE u64 throttle_clock_on_ns(u64 task, u32 cpu_number)
{
    u64 queue = LOAD(task, task_queue);
#if QUEUES_ARE_PER_CPU
    // Two CPUs' copies of any per-CPU object lie the same distance apart.
    struct cpu *there = cpu_state(cpu_number);
    if (!there || !there->runqueue)
        return NEVER;
    queue = PROBE(task, task_queue) - PROBE(queue, queue_runqueue) + there->runqueue;
#else
    queue = probe(PROBE(PROBE(queue, queue_group), group_queues) + 8 * (u64)cpu_number, 8);
#endif
    return throttle_clock_ns(queue, UNTYPED);
}
