// Who holds each CPU, and whom did a task wait behind?
//
// A CPU remembers its last HISTORY changes of cgroup, and a leg of a wait is shared among those
// who ran during it. If the leg is older than that memory, their shares are stretched to cover it.
// Idle time is nobody's.

#define NEIGHBOUR_STEPS 24
#define STRETCH_BITS 8

struct pair_set {
    struct pair ways[PAIR_WAYS];
};

// (Victim, culprit) -> time, one cache line per set. Python frees pairs that stop growing. With a
// set full, the time goes unattributed and counts as pairs_full. Two CPUs of one shard that claim
// the same free way at once put one wait down to the wrong pair.
BPF_F_TABLE("array", u32, struct pair_set, pairs, PAIR_SETS * SHARDS, BPF_F_MMAPABLE);

INLINE void blame(struct here *here, u32 victim_id, u32 culprit_id, u64 time_ns)
{
    u64 key = (u64)victim_id << 32 | culprit_id;
    u32 index = here->shard * PAIR_SETS + (key * 0x9E3779B97F4A7C15ULL >> 44) % PAIR_SETS;
    struct pair_set *set = pairs.lookup(&index);
    if (!set)
        return;
#pragma unroll
    for (int way = 0; way < PAIR_WAYS; way++) {
        // A free way ahead of the pair's own takes over from it. The reader adds both up.
        if (!set->ways[way].key)
            set->ways[way].key = key;
        if (set->ways[way].key == key) {
            ADD(set->ways[way].total_ns, time_ns);
            return;
        }
    }
    here->cpu->losses.pairs_full++;
}

INLINE struct run *run_at(struct cpu *cpu, u64 index)
{
    OPAQUE(index);
    return &cpu->history[index % HISTORY];
}

// A look back over who held a CPU from from_ns until now.
struct survey {
    u64 from_ns;
    u32 victim_id; // If set, each holder's time is added to its pair with this cgroup...
    u32 pair_flag; // ...under this flag.
    u32 cookie;
    u64 busy_ns;
    u64 batch_ns;
    u64 other_cookie_ns;
};

// The loop's body avoids branches where it can: the verifier of Linux 6.1 gives up on
// the number of paths through it.
INLINE void survey_cpu(struct here *here, struct cpu *cpu, struct survey *survey)
{
    u64 from_ns = survey->from_ns, until_ns = here->now_ns;
    u64 newest = cpu->newest_run;
    u64 oldest_ns = run_at(cpu, newest + 1)->since_ns;
    u64 stretch = 1 << STRETCH_BITS;
    if (oldest_ns > from_ns && oldest_ns < until_ns)
        stretch = ((until_ns - from_ns) << STRETCH_BITS) / (until_ns - oldest_ns);
#pragma nounroll
    for (u64 steps = 0; steps < HISTORY && until_ns > from_ns; steps++) {
        struct run *run = run_at(cpu, newest - steps);
        // It can start after `until`, if another CPU has moved on since we read the clock.
        u64 length_ns = excess(until_ns, from_ns + excess(run->since_ns, from_ns));
        until_ns -= length_ns;
        if (!run->cgroup_id)
            continue;
        u64 time_ns = length_ns * stretch >> STRETCH_BITS;
        survey->busy_ns += time_ns;
        survey->batch_ns += time_ns * (1 - is_nonzero(run->class_ ^ CLASS_BATCH));
        survey->other_cookie_ns += time_ns * is_nonzero(run->cookie ^ survey->cookie);
        if (survey->victim_id)
            blame(here, survey->victim_id, run->cgroup_id | survey->pair_flag, time_ns);
    }
}

INLINE int is_new_run(struct cpu *cpu, struct identity *next, u16 cookie)
{
    struct run *run = run_at(cpu, cpu->newest_run);
    return next->cgroup_id != run->cgroup_id || next->class_ != run->class_ || cookie != run->cookie;
}

INLINE void note_holder(struct here *here, struct identity *next, u16 cookie)
{
    struct cpu *cpu = here->cpu;
    if (!is_new_run(cpu, next, cookie) && next->workload_id == cpu->running.workload_id) {
        cpu->running = *next;
        return;
    }
    *run_at(cpu, cpu->newest_run + 1) =
        (struct run){here->now_ns, next->cgroup_id, next->class_, cookie};
    KEEP_ORDER(); // Siblings read the history as it is written.
    cpu->newest_run++;
    if (next->class_ == CLASS_BATCH) {
        if (cpu->running.class_ != CLASS_BATCH)
            cpu->batch_from_ns = here->now_ns;
        cpu->batch_until_ns = NEVER;
        cpu->batch_cgroup_id = next->cgroup_id;
        cpu->batch_workload_id = next->workload_id;
    } else if (cpu->running.class_ == CLASS_BATCH) {
        cpu->batch_until_ns = here->now_ns;
    }
    cpu->running = *next;
}

// Did batch hold this CPU for at least half the target's length during the wait?
INLINE int batch_held(struct here *here, struct cpu *cpu, struct stamp *stamp)
{
    u64 from_ns = cpu->batch_from_ns > stamp->since_ns ? cpu->batch_from_ns : stamp->since_ns;
    u64 until_ns = cpu->batch_until_ns < here->now_ns ? cpu->batch_until_ns : here->now_ns;
    return until_ns > from_ns + stamp->who.target_ns / 2;
}

// Names, in `event`, a CPU that the task may use and that batch held during its wait.
// This CPU comes first, then the allowed ones after it. The search is bounded, because each
// look is a cache miss under a run-queue lock.
INLINE void find_batch(struct here *here, struct stamp *stamp, u64 task,
                       struct late_wait_event *event)
{
    u64 allowed = PROBE(task, task_allowed_cpus);
    u64 number = here->cpu_number;
#pragma nounroll
    for (int step = 0; step < NEIGHBOUR_STEPS && step < CPUS; step++) {
        struct cpu *cpu = cpu_state(number);
        u64 word = probe(allowed + number / 64 * 8, 8) >> number % 64;
        if (cpu && word & 1 && batch_held(here, cpu, stamp)) {
            event->batch_cpu = number;
            event->batch_cgroup_id = cpu->batch_cgroup_id;
            event->batch_workload_id = cpu->batch_workload_id;
            return;
        }
        // On to the next allowed CPU, or to the start of the next word of the mask.
        number += trailing_zeros((word & ~1ULL) | (2ULL << (63 - number % 64)));
        if (number >= CPUS)
            number = 0;
    }
}
