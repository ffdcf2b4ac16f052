// What ran on a CPU's sibling threads while a cgroup ran, or while it waited on an idle CPU?
//
// Overlap is time in which two threads of a core both ran a task. Each CPU charges only its own
// holder, at every switch and tick, from the histories that its siblings keep. So an interval that
// is still running is at most a tick behind, and a read that races with a sibling's switch is
// wrong by the few hundred nanoseconds that switch takes.
//
// With several siblings, a pair's time adds up over them. The time beside batch or other work is
// capped at each interval's length instead, which is exact unless siblings take turns within one.

INLINE struct cpu *sibling_of(struct cpu *cpu, u64 index)
{
    return index < cpu->sibling_count ? cpu_state(cpu->siblings[index]) : NULL;
}

// 0 for no cookie. Two cookies in 65,535 look alike, which hides forced idle between them.
INLINE u16 cookie_of(u64 task, int typed)
{
#ifdef OFFSET_task_cookie
    u64 cookie = READ(typed, task, task_cookie);
    return cookie ? (cookie >> 3) % 65535 + 1 : 0;
#else
    return 0;
#endif
}

INLINE void survey_siblings(struct here *here, struct cpu *cpu, struct survey *survey)
{
#pragma nounroll
    for (u64 index = 0; index < MOST_SIBLINGS; index++) {
        struct cpu *sibling = sibling_of(cpu, index);
        if (!sibling)
            return;
        survey_cpu(here, sibling, survey);
    }
}

INLINE void charge_overlap(struct here *here, struct row *row)
{
    struct cpu *cpu = here->cpu;
    struct survey survey = {cpu->charged_ns, cpu->running.cgroup_id, OVERLAP_FLAG};
    survey_siblings(here, cpu, &survey);
    u64 busy_ns = least(survey.busy_ns, here->now_ns - cpu->charged_ns);
    u64 batch_ns = least(survey.batch_ns, busy_ns);
    if (batch_ns)
        ADD(row->beside_batch_ns, batch_ns);
    if (busy_ns > batch_ns)
        ADD(row->beside_other_ns, busy_ns - batch_ns);
}

// This CPU's run is ending, and with it each overlap. Both sides get an event.
INLINE void stream_overlaps(struct here *here)
{
    struct cpu *cpu = here->cpu;
    struct run *ours = run_at(cpu, cpu->newest_run);
    if (!is_streamed(here, here->now_ns - ours->since_ns))
        return;
#pragma nounroll
    for (u64 index = 0; index < MOST_SIBLINGS; index++) {
        struct cpu *sibling = sibling_of(cpu, index);
        if (!sibling)
            return;
        struct run theirs = *run_at(sibling, sibling->newest_run);
        u64 since_ns = theirs.since_ns > ours->since_ns ? theirs.since_ns : ours->since_ns;
        if (!theirs.cgroup_id || since_ns >= here->now_ns)
            continue;
        struct event event = {
            .length_ns = here->now_ns - since_ns,
            .cgroup_id = ours->cgroup_id,
            .other_id = theirs.cgroup_id,
            .cpu = here->cpu_number,
            .kind = KIND_OVERLAP,
        };
        if (!is_streamed(here, event.length_ns))
            continue;
        stream(here, &event);
        event.cgroup_id = theirs.cgroup_id;
        event.other_id = ours->cgroup_id;
        event.cpu = cpu->siblings[index];
        stream(here, &event);
    }
}

// A task waited on a CPU that was idle for idle_ns of the leg. That is core scheduling's doing
// for as long as a sibling ran under another cookie. The rest is the time a CPU takes to wake.
INLINE void charge_forced_idle(struct here *here, struct cpu *cpu, struct stamp *stamp, u64 task,
                               u64 idle_ns)
{
#ifdef OFFSET_task_cookie
    u64 runqueue = LOAD(LOAD(task, task_queue), queue_runqueue);
    if (!idle_ns || !LOAD(runqueue, runqueue_core_enabled))
        return;
    struct survey survey = {.from_ns = stamp->leg_since_ns, .cookie = cookie_of(task, TYPED)};
    survey_siblings(here, cpu, &survey);
    struct row *row = row_of(here, &stamp->who);
    if (row)
        ADD(row->forced_idle_ns, least(idle_ns, survey.other_cookie_ns));
#endif
}

// Charges the holder of this CPU up to now and notes the next, which may be the same one.
INLINE void hand_over(struct here *here, struct identity *next, u16 cookie)
{
    struct cpu *cpu = here->cpu;
    struct row *row = cpu->running.cgroup_id ? row_of(here, &cpu->running) : NULL;
    if (row) {
        u64 length_ns = here->now_ns - cpu->charged_ns;
        if (cpu->running.class_ == CLASS_PROTECT)
            cpu->protected_ns += length_ns;
        if (cpu->running.class_ == CLASS_OTHER)
            cpu->other_ns += length_ns;
        if (cpu->sibling_count) {
            charge_overlap(here, row);
            if (is_new_run(cpu, next, cookie))
                stream_overlaps(here);
        }
        ADD(row->run_ns, length_ns);
    }
    cpu->charged_ns = here->now_ns;
    note_holder(here, next, cookie);
}
