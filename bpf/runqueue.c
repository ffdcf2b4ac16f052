// How long does a runnable task wait for a CPU?
//
// A wait runs from a wake-up, or from a switch-out that leaves the task runnable, to its next
// switch-in, across any migrations. Time throttled by the task's own quota is counted apart.
// Not seen: waits that began before the probe was attached, and interrupts or stolen time while
// the task runs. The idle task is never timed.

#define LOOK_GAP_NS 200000
#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
#define TASK_WAKEKILL 0x100

INLINE u64 bucket_of(u64 wait_ns)
{
    u64 units = wait_ns >> UNIT_BITS;
    if (units >> 31)
        return BUCKETS - 1;
    // Halve until STEP_BITS + 1 bits are left, in a binary search without branches.
    u64 halvings = 0;
#pragma unroll
    for (u64 step = 16; step; step /= 2) {
        u64 shift = step * is_nonzero(units >> (STEP_BITS + step));
        units >>= shift;
        halvings += shift;
    }
    return (halvings << STEP_BITS) + units;
}

INLINE void begin_leg(struct here *here, struct stamp *stamp, u64 task, u32 cpu, u64 throttle_ns)
{
    stamp->leg_since_ns = here->now_ns;
    stamp->throttle_base_ns = throttle_ns;
    stamp->cpu = cpu;
    add_waiter(here, stamp, task);
}

INLINE void end_leg(struct here *here, struct stamp *stamp, u64 task)
{
    struct cpu *cpu = cpu_state(stamp->cpu);
    if (!cpu)
        return;
    if (stamp->leg_since_ns >= here->now_ns)
        return;
    u64 throttled_ns = throttled_in_leg_ns(stamp, task, TYPED);
    if (!throttled_ns) {
        struct survey survey = {stamp->leg_since_ns, stamp->who.cgroup_id};
        survey_cpu(here, cpu, &survey);
        u64 idle_ns = excess(here->now_ns - stamp->leg_since_ns, survey.busy_ns);
        charge_forced_idle(here, cpu, stamp, task, idle_ns);
        return;
    }
    // Nobody is blamed: the kernel's total does not say which part of the leg was throttled.
    if (throttled_ns > here->now_ns - stamp->leg_since_ns)
        throttled_ns = here->now_ns - stamp->leg_since_ns;
    stamp->since_ns += throttled_ns;
    stamp->throttled_us += (throttled_ns + 999) / 1000;
    struct row *row = row_of(here, &stamp->who);
    if (row)
        ADD(row->throttled_ns, throttled_ns);
}

INLINE void begin_wait(struct here *here, struct stamp *stamp, u64 task, u32 cpu)
{
    if (!stamp->tid) {
        here->cpu->losses.stamps_full++;
        return;
    }
    stamp->since_ns = here->now_ns;
    stamp->throttled_us = stamp->reported_us = 0;
    stamp->preemption_count = stamp->migration_count = 0;
    identify(here, stamp, task, TYPED);
    begin_leg(here, stamp, task, cpu, throttle_clock_ns(LOAD(task, task_queue), TYPED));
}

// The removal is also the memory barrier that a hold needs between the two fields.
INLINE void clear_wait(struct stamp *stamp)
{
    stamp->since_ns = 0;
    remove_waiter(stamp);
}

INLINE void count_wait(struct row *row, u64 wait_ns)
{
    u64 bucket = bucket_of(wait_ns);
    OPAQUE(bucket);
    if (bucket < BUCKETS)
        ADD(row->histogram[bucket], 1);
    if (wait_ns > row->max_ns)
        row->max_ns = wait_ns;
    ADD(row->sum_ns, wait_ns); // Last, because its growth tells the reader to look.
}

// Returns the batch cgroup that could be the cause, or 0.
INLINE u32 count_late_wait(struct here *here, struct stamp *stamp, u64 task)
{
    struct late_wait_event event = {};
    if (!stamp->throttled_us) {
        find_batch(here, stamp, task, &event);
        send_late_wait_event(here, stamp, &event);
    }
    struct row *row = row_of(here, &stamp->who);
    if (row) {
        ADD(row->late_count, 1);
        if (event.batch_cgroup_id) {
            ADD(row->batch_count, 1);
            ADD(row->batch_ns, here->now_ns - stamp->since_ns);
        }
    }
    return event.batch_cgroup_id;
}

INLINE void end_wait(struct here *here, struct stamp *stamp, u64 task)
{
    struct cpu *cpu = here->cpu;
    end_leg(here, stamp, task);
    if (stamp->since_ns > here->now_ns) {
        cpu->losses.clock_backwards++;
        return;
    }
    u64 wait_ns = here->now_ns - stamp->since_ns;
    struct row *row = row_of(here, &stamp->who);
    if (row)
        count_wait(row, wait_ns);
    else
        cpu->losses.rows_full++;
    count_reaction(here, stamp, wait_ns);
    u32 batch_id = is_late(here, stamp) ? count_late_wait(here, stamp, task) : 0;
    if (!is_streamed(here, wait_ns))
        return;
    struct event event = {
        .length_ns = wait_ns,
        .throttled_us = stamp->throttled_us,
        .tid = stamp->tid,
        .cgroup_id = stamp->who.cgroup_id,
        .other_id = cpu->running.cgroup_id,
        .batch_id = batch_id,
        .cpu = here->cpu_number,
        .kind = KIND_WAIT,
    };
    stream(here, &event);
}

// A wake-up also reaches tasks that never stopped running, or that are waiting already.
INLINE int wake(u64 task, int is_new)
{
    struct here here;
    u32 tid = LOAD(task, task_tid);
    if (!tid || LOAD(task, task_on_cpu) || !arrive(&here))
        return 0;
    struct stamp *stamp = claim_stamp(&here, tid);
    if (stamp->since_ns)
        return 0;
    if (is_new) // The entry may be that of an earlier task with this id.
        stamp->stop_kind = STOP_OTHER;
    begin_wait(&here, stamp, task, LOAD(task, task_cpu));
    record_test_wakeup(&here, tid, task);
    int is_boosted = !is_new && stamp->stop_kind == STOP_ON_LOCK && continue_boost(&here, stamp);
    if (!is_boosted && !is_protected_waiter(stamp))
        return 0;
    if (preempt_for_woken_task(&here, stamp, task) || is_boosted || is_new)
        return 0;
    struct candidate candidate = {};
    find_waiter_to_push(&here, stamp->cpu, &candidate);
    request_migration(&here, &candidate);
    return 0;
}

int on_sched_wakeup(u64 *args)
{
    return wake(args[0], 0);
}

int on_sched_wakeup_new(u64 *args)
{
    check_inherited_mask(args[0]);
    return wake(args[0], 1);
}

// Kernel threads and the fast path's own usually leave a CPU again before a request is served.
INLINE int is_brief(u64 task, int typed)
{
    return !is_fair(task, typed) || READ(typed, task, task_flags) & KERNEL_THREAD;
}

// Keeps the fast path's invariant for `task`, which now holds this CPU. Local waiters count once they
// have waited for min_age_ns. A task that has just resumed with a lock is not preempted for another.
INLINE void run_fast_path(struct here *here, u64 task, int typed, u64 min_age_ns, int resumes_with_lock)
{
    struct cpu *cpu = here->cpu;
    u8 runs_fair_batch = 0;
    if (cpu->running.class_ == CLASS_BATCH) {
        runs_fair_batch = is_fair(task, typed);
        if (!runs_fair_batch) {
            cpu->realtime_batch_id = cpu->running.workload_id;
            cpu->realtime_batch_ns = here->now_ns;
        }
    }
    if (cpu->runs_fair_batch != runs_fair_batch) // Other CPUs read this cache line.
        cpu->runs_fair_batch = runs_fair_batch;

    if (runs_fair_batch) {
        struct stamp *waiter = find_protected_waiter(here, min_age_ns);
        if (!waiter && !resumes_with_lock)
            waiter = find_lock_holder(here);
        if (waiter) {
            preempt_for_waiter(here, waiter);
            return;
        }
    }
    struct candidate candidate = {};
    if (runs_fair_batch || (!cpu->running.cgroup_id && ran_batch_recently(here))) {
        find_waiter_to_pull(here, &candidate);
    } else if (cpu->running.cgroup_id && (min_age_ns || !is_brief(task, typed))) {
        find_waiter_to_push(here, here->cpu_number, &candidate);
    }
    request_migration(here, &candidate);
}

INLINE u8 get_stop_kind(u64 task, u64 is_preempted, u64 state)
{
    if (is_preempted)
        return STOP_IN_KERNEL;
    if (!state || state & TASK_INTERRUPTIBLE)
        return STOP_AT_USER_BOUNDARY;
    u64 waits_for_io = LOAD(task, task_iowait_byte) & IOWAIT_MASK;
    return (state & ~TASK_WAKEKILL) == TASK_UNINTERRUPTIBLE && !waits_for_io ? STOP_ON_LOCK : STOP_OTHER;
}

int on_sched_switch(u64 *args)
{
    struct here here;
    if (!arrive(&here))
        return 0;
    u64 prev = args[1], next = args[2];

    u32 tid = LOAD(prev, task_tid);
    if (tid) {
        struct stamp *stamp = claim_stamp(&here, tid);
        // If its switch-in went unseen, the old wait would otherwise take in the coming sleep.
        clear_wait(stamp);
        u64 is_preempted = (u8)args[0], state = LOAD(prev, task_state);
        stamp->stop_kind = get_stop_kind(prev, is_preempted, state);
        if (stamp->stop_kind == STOP_AT_USER_BOUNDARY && !stamp->hold)
            stamp->ran_held = 0;
        if (stamp->stop_kind == STOP_ON_LOCK && here.cpu->running.class_ == CLASS_PROTECT)
            begin_boost(&here, tid);
        // A task preempted on its way to sleep stays queued, whatever its state says.
        if (is_preempted || !state)
            begin_wait(&here, stamp, prev, here.cpu_number);
    }

    struct identity who = {};
    u8 stop_kind = STOP_OTHER;
    tid = LOAD(next, task_tid);
    if (tid) {
        struct stamp *stamp = claim_stamp(&here, tid);
        u32 waited_in = stamp->who.cgroup_id;
        identify(&here, stamp, next, TYPED);
        if (stamp->who.cgroup_id != waited_in)
            stamp->throttle_base_ns = NEVER; // It was read from another cgroup's queue.
        if (stamp->since_ns)
            end_wait(&here, stamp, next);
        clear_wait(stamp);
        enforce_hold(&here, stamp);
        who = stamp->who;
        stop_kind = stamp->stop_kind;
    }
    record_switch(&here, prev, next, stop_kind);
    hand_over(&here, &who, cookie_of(next, TYPED));
    run_fast_path(&here, next, TYPED, 0, may_hold_lock(stop_kind));
    return 0;
}

int on_sched_migrate_task(u64 *args)
{
    struct here here;
    u64 task = args[0];
    struct stamp *stamp = find_stamp(LOAD(task, task_tid));
    if (!stamp || !stamp->since_ns || !arrive(&here))
        return 0;
    if (id_of(cgroup_of(task, TYPED), TYPED) != stamp->who.cgroup_id)
        stamp->throttle_base_ns = NEVER;
    end_leg(&here, stamp, task);
    remove_waiter(stamp);
    count_migration(&here, stamp);
    identify(&here, stamp, task, TYPED);
    begin_leg(&here, stamp, task, args[1], throttle_clock_on_ns(task, args[1]));
    return 0;
}

// A task alone on its CPU makes no switches, so its cgroup and run time are kept fresh here.
int on_hrtimer_expire_entry(u64 *args)
{
    struct here here;
    u32 tid = bpf_get_current_pid_tgid();
    if (!tid || !arrive(&here) || here.now_ns < here.cpu->looked_ns + LOOK_GAP_NS)
        return 0;
    here.cpu->looked_ns = here.now_ns;
    u64 task = current_task();
    if (!here.cpu->runqueue)
        here.cpu->runqueue = PROBE(PROBE(task, task_queue), queue_runqueue);
    struct stamp *stamp = claim_stamp(&here, tid);
    identify(&here, stamp, task, UNTYPED);
    clear_wait(stamp); // It is running, so any wait on record has lost its end.
    hand_over(&here, &stamp->who, cookie_of(task, UNTYPED));
    check_open_waits(&here);
    run_fast_path(&here, task, UNTYPED, RESCHEDULE_LATENCY_NS, 0);
    sample_starvation(&here);
    run_preemption_test(&here, task);
    return 0;
}
