// Which protected tasks waited longer than their target while batch work held a CPU they may use?
//
// An event is sent when such a wait ends, and on timer interrupts while it is still open: a CPU
// with a waiter is busy, so its scheduler tick is running. A wait that met its own quota sends none.

// The control loop drains it once an iteration. When full, events count as alarms_dropped.
BPF_RINGBUF_OUTPUT(late_waits, 16);

INLINE int is_late(struct here *here, struct stamp *stamp)
{
    return stamp->who.class_ == CLASS_PROTECT && stamp->since_ns + stamp->who.target_ns < here->now_ns;
}

// Sends the event that find_batch has filled in, subject to this CPU's rate limit.
INLINE void send_late_wait_event(struct here *here, struct stamp *stamp, struct late_wait_event *event)
{
    struct cpu *cpu = here->cpu;
    u64 now_ns = here->now_ns;
    u64 gap_ns = here->settings->late_wait_gap_ns;
    if (!gap_ns || !event->batch_cgroup_id)
        return;
    u64 wait_ns = now_ns - stamp->since_ns;
    if (cpu->unsent_workload_id != stamp->who.workload_id || now_ns > cpu->next_late_wait_ns + gap_ns)
        cpu->unsent_late_ns = 0;
    cpu->unsent_workload_id = stamp->who.workload_id;
    cpu->unsent_late_ns += excess(wait_ns, 1000ULL * stamp->reported_us);
    stamp->reported_us = wait_ns / 1000;
    if (now_ns < cpu->next_late_wait_ns)
        return;
    event->at_ns = now_ns;
    event->wait_ns = wait_ns;
    event->late_ns = cpu->unsent_late_ns;
    event->workload_id = stamp->who.workload_id;
    event->tid = stamp->tid;
    event->cpu = here->cpu_number;
    cpu->unsent_late_ns = 0;
    cpu->next_late_wait_ns = now_ns + gap_ns;
    if (late_waits.ringbuf_output(event, sizeof(*event), BPF_RB_NO_WAKEUP))
        cpu->losses.alarms_dropped++;
}

// Reports the oldest late wait on this CPU.
INLINE void check_open_waits(struct here *here)
{
    struct waiter_table *table = &here->cpu->waiters[PROTECTED_TABLE];
    if (!table->claims)
        return;
    u64 oldest_ns = NEVER, task = 0;
    u32 tid = 0;
#pragma nounroll
    for (u64 index = 0; index < WAITER_SLOTS; index++) {
        struct waiter_slot *slot = &table->slots[index];
        struct stamp *stamp = get_waiter(slot);
        if (stamp && stamp->since_ns < oldest_ns && is_late(here, stamp) && !stamp->throttled_us &&
            !throttled_in_leg_ns(stamp, slot->task, UNTYPED)) {
            oldest_ns = stamp->since_ns;
            task = slot->task;
            tid = slot->tid;
        }
    }
    struct stamp *found = tid ? find_stamp(tid) : NULL;
    if (!found)
        return;
    // A copy, because another CPU may pull the task and end its wait at any moment.
    struct stamp stamp = *found;
    if (stamp.since_ns != oldest_ns)
        return;
    struct late_wait_event event = {.still_open = 1};
    find_batch(here, &stamp, task, &event);
    send_late_wait_event(here, &stamp, &event);
    found->reported_us = stamp.reported_us;
}
