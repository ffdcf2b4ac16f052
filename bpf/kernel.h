// Reads kernel structures without kernel headers.
//
// monitor/kernel_fields.py looks each field up in the running kernel's BTF and defines
// OFFSET_name and TYPE_name for it. Kernel pointers are plain u64 here.

#define INLINE static inline __attribute__((always_inline))
#define NEVER (~0ULL)
#define KERNEL_THREAD 0x00200000
#define KEEP_ORDER() asm volatile("" ::: "memory")
// Hides a value's origin from the compiler, so that the bounds check the verifier needs stays.
#define OPAQUE(value) asm volatile("" : "+r"(value))

// A tracepoint's argument, and what is loaded through it, is typed: one instruction reads it.
// Any other pointer takes a helper call, about ten times slower.
#define TYPED 1
#define UNTYPED 0
#define LOAD(base, name) (*(volatile TYPE_##name *)((base) + OFFSET_##name))
#define PROBE(base, name) ((TYPE_##name)probe((base) + OFFSET_##name, sizeof(TYPE_##name)))
#define READ(typed, base, name) ((typed) ? LOAD(base, name) : PROBE(base, name))

// Under its own name, because bcc rewrites whatever touches the result of bpf_get_current_task.
static u64 (*current_task)(void) = (void *)BPF_FUNC_get_current_task;

INLINE u64 probe(u64 address, u32 bytes)
{
    u64 value = 0;
    bpf_probe_read_kernel(&value, bytes, (void *)address);
    return value;
}

// Arithmetic without branches, for values under 2^63.
// They multiply by 0 or 1, because some verifiers split their search at every mask of 0 or -1.
INLINE u64 is_negative(u64 value)
{
    OPAQUE(value);
    value >>= 63;
    OPAQUE(value);
    return value;
}

INLINE u64 is_nonzero(u64 value)
{
    return is_negative(-value);
}

// By how much a exceeds b, or 0.
INLINE u64 excess(u64 a, u64 b)
{
    return (a - b) * is_negative(b - a);
}

INLINE u64 least(u64 a, u64 b)
{
    return a - excess(a, b);
}

INLINE u64 max_u64(u64 a, u64 b)
{
    return a + excess(b, a);
}

// Counts the zeros below the lowest set bit, 64 for no bit. BPF has no instruction for it.
INLINE u64 trailing_zeros(u64 word)
{
    u64 bits = (word & -word) - 1;
    OPAQUE(bits);
    return __builtin_popcountll(bits);
}

// Whether the task's policy is SCHED_OTHER, SCHED_BATCH or SCHED_IDLE.
INLINE u64 is_fair(u64 task, int typed)
{
    return (1 << 0 | 1 << 3 | 1 << 5) >> (READ(typed, task, task_policy) & 7) & 1;
}

// The cgroup whose directory holds the task in the cpu controller's hierarchy.
INLINE u64 cgroup_of(u64 task, int typed)
{
    u64 set = READ(typed, task, task_cgroups);
#if CGROUP_V2
    return READ(typed, set, set_default_cgroup);
#else
    u64 css = READ(typed, set, set_cpu_css);
    return READ(typed, css, css_cgroup);
#endif
}

INLINE u32 id_of(u64 cgroup, int typed)
{
    u64 node = READ(typed, cgroup, cgroup_node);
    return READ(typed, node, node_id);
}

// 0 above the root.
INLINE u64 parent_of(u64 cgroup)
{
    u64 css = PROBE(cgroup, cgroup_parent_css);
    return css ? PROBE(css, css_cgroup) : 0;
}
