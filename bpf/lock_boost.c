// Does a protected task sleep on a kernel lock that batch work may hold? Then run the holder first.
//
// The holder, or the task that is next in line for the lock, is often queued behind other batch work
// for a whole time slice. While a protected task is blocked, batch work is preempted until the
// scheduler picks each batch task that was woken from a lock or preempted inside the kernel. No
// priority is changed, so there is nothing to restore or to inherit. Locks are not told apart.

// A longer sleep is not one that reordering batch work would end.
#define MAX_BOOST_NS 50000000
// A task that is not picked soon has overrun its share, and stays behind the others for milliseconds.
#define MAX_BOOSTS_PER_WAIT 4

struct blocked_task {
    u64 since_ns;
    u64 tid; // 0 if none.
};

// The protected task that blocked last. Locks wake their waiters in order, so it also wakes last.
BPF_ARRAY(blocked_tasks, struct blocked_task, 1);

INLINE struct blocked_task *get_blocked_task(void)
{
    u32 zero = 0;
    return blocked_tasks.lookup(&zero);
}

INLINE int is_boost_active(struct here *here)
{
    struct blocked_task *blocked = get_blocked_task();
    return blocked && blocked->tid && blocked->since_ns + MAX_BOOST_NS > here->now_ns &&
           is_preemption_on(here);
}

// A batch task for which to preempt the batch work on this CPU, or NULL.
INLINE struct stamp *find_lock_holder(struct here *here)
{
    struct waiter_table *table = &here->cpu->waiters[BATCH_TABLE];
    u64 candidates = get_candidate_bytes(table);
    if (!candidates || !is_boost_active(here))
        return NULL;
    u64 index = get_first_byte_index(candidates);
    struct stamp *stamp = get_waiter(&table->slots[index]);
    if (!stamp || stamp->preemption_count >= MAX_BOOSTS_PER_WAIT ||
        is_throttled(table->slots[index].task, UNTYPED)) {
        table->is_candidate[index] = 0;
        return NULL;
    }
    return stamp;
}

// Call it when a protected task goes to sleep on a lock.
INLINE void begin_boost(struct here *here, u32 tid)
{
    struct blocked_task *blocked = get_blocked_task();
    if (blocked && here->settings->boost_enabled)
        *blocked = (struct blocked_task){here->now_ns, tid};
}

// Call it when a task is woken from a lock. Returns whether to preempt batch work for it.
INLINE int continue_boost(struct here *here, struct stamp *stamp)
{
    struct blocked_task *blocked = get_blocked_task();
    if (blocked && blocked->tid == stamp->tid)
        blocked->tid = 0;
    return stamp->who.class_ == CLASS_BATCH && stamp->waiter_slot && is_boost_active(here);
}
