// Is a runnable batch workload getting less than its floor?
//
// On timer interrupts, each CPU adds the time since its last sample to every batch workload that is
// running or waiting on it, split by who had the CPU. Time that any batch work got counts as served:
// static priority does not rank batch workloads among themselves. Waiting for a quota is left out.
// The CPU that ends a workload's window updates its deficit. Samples that race with that are lost.

#define FLOOR_SAMPLE_GAP_NS 2000000
#define FLOOR_WINDOW_NS 20000000
// The rate is this much above the floor, so that a 2 s span that ends in a deficit still meets it.
#define FLOOR_MARGIN_PERCENT 120
// While protected work does not run at all, it may be waiting for the batch workload, and yielding
// to unmanaged work protects nobody. Then the floor is higher, and is enforced sooner.
#define IDLE_SERVICE_PERCENT 1
#define IDLE_SERVICE_MIN_PERCENT 30
#define IDLE_SERVICE_OWED_PERCENT 40
// Deficits, in percent of what one window owes.
#define IDLE_SERVICE_STARVED_PERCENT 150
#define STARVED_PERCENT 350
#define MAX_DEFICIT_PERCENT 500

// Wakes the control loop. A starved workload's event repeats, so a full ring loses nothing for long.
BPF_RINGBUF_OUTPUT(starvation_events, 4);

INLINE u64 get_percent(u64 value, u64 percent)
{
    return value * percent / 100;
}

INLINE void update_deficit(struct here *here, struct floor_window *window, u32 workload_id)
{
    u64 length_ns = here->now_ns - window->since_ns, runnable_ns = window->runnable_ns;
    u64 served_ns = excess(runnable_ns, window->protected_ns + window->other_ns);
    u64 is_service_idle = window->protected_ns < get_percent(runnable_ns, IDLE_SERVICE_PERCENT);
    u64 percent = get_percent(here->settings->floor_percent, FLOOR_MARGIN_PERCENT);
    u64 floor_ns = get_percent(runnable_ns, percent);
    // A share of the machine, but few threads are owed no more than half of their own CPUs.
    u64 machine_floor_ns = get_percent(length_ns * here->settings->fast_path.cpu_count, percent);
    u64 owed_ns = max_u64(floor_ns, least(machine_floor_ns, runnable_ns / 2));
    u64 minimum_ns = floor_ns, limit_percent = STARVED_PERCENT;
    if (is_service_idle) {
        owed_ns = max_u64(owed_ns, get_percent(runnable_ns, IDLE_SERVICE_OWED_PERCENT));
        minimum_ns = max_u64(floor_ns, get_percent(runnable_ns, IDLE_SERVICE_MIN_PERCENT));
        limit_percent = IDLE_SERVICE_STARVED_PERCENT;
    }

    u64 was_starved = window->is_starved;
    u64 deficit_ns = window->deficit_ns + (was_starved || served_ns < minimum_ns ? owed_ns : floor_ns);
    deficit_ns = least(excess(deficit_ns, served_ns), get_percent(owed_ns, MAX_DEFICIT_PERCENT));
    if (2 * runnable_ns < length_ns) // It slept for most of the window.
        deficit_ns = 0;
    window->deficit_ns = deficit_ns;
    window->is_starved = deficit_ns > (was_starved ? 0 : get_percent(owed_ns, limit_percent));
    if (!was_starved && !window->is_starved)
        return;
    struct starvation_event event = {here->now_ns, workload_id, window->is_starved};
    starvation_events.ringbuf_output(&event, sizeof(event), BPF_RB_FORCE_WAKEUP);
}

struct floor_sample {
    u64 length_ns;
    u64 protected_ns;
    u64 other_ns;
};

INLINE void add_floor_sample(struct here *here, u32 workload_id, struct floor_sample *sample)
{
    struct rule *rule = rules.lookup(&workload_id);
    if (!rule || rule->floor.sampled_ns == here->now_ns) // Another of its tasks is on this CPU.
        return;
    struct floor_window *window = &rule->floor;
    // After a sleep, a window starts with this sample, so that detection does not take longer.
    if (window->sampled_ns + FLOOR_WINDOW_NS < here->now_ns) {
        window->since_ns = here->now_ns - sample->length_ns;
        window->runnable_ns = window->protected_ns = window->other_ns = window->deficit_ns = 0;
    }
    window->sampled_ns = here->now_ns;
    ADD_ATOMICALLY(window->runnable_ns, sample->length_ns);
    ADD_ATOMICALLY(window->protected_ns, sample->protected_ns);
    ADD_ATOMICALLY(window->other_ns, sample->other_ns);
    if (here->now_ns + FLOOR_SAMPLE_GAP_NS < window->since_ns + FLOOR_WINDOW_NS)
        return;
    update_deficit(here, window, workload_id);
    window->since_ns = here->now_ns;
    window->runnable_ns = window->protected_ns = window->other_ns = 0;
}

INLINE void sample_starvation(struct here *here)
{
    struct cpu *cpu = here->cpu;
    struct floor_sample sample = {
        .length_ns = here->now_ns - cpu->floor_sampled_ns,
        .protected_ns = cpu->protected_ns - cpu->floor_protected_ns,
        .other_ns = cpu->other_ns - cpu->floor_other_ns,
    };
    if (!here->settings->floor_percent || sample.length_ns < FLOOR_SAMPLE_GAP_NS)
        return;
    cpu->floor_sampled_ns = here->now_ns;
    cpu->floor_protected_ns = cpu->protected_ns;
    cpu->floor_other_ns = cpu->other_ns;
    if (sample.length_ns > FLOOR_WINDOW_NS) // The CPU was idle.
        return;
    struct waiter_table *table = &cpu->waiters[BATCH_TABLE];
    // The waiters, and then the running task.
#pragma nounroll
    for (u64 index = 0; index <= WAITER_SLOTS; index++) {
        struct identity *who = &cpu->running;
        if (index < WAITER_SLOTS) {
            struct stamp *stamp = get_waiter(&table->slots[index]);
            if (!stamp || is_throttled(table->slots[index].task, UNTYPED))
                continue;
            who = &stamp->who;
        }
        if (who->class_ == CLASS_BATCH)
            add_floor_sample(here, who->workload_id, &sample);
    }
}
