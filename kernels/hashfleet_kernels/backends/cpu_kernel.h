// What a device source needs in order to compile as GNU C for x86-64: the part of OpenCL C that our kernels
// use, and the code that runs a launch's groups. cpu_compiler.py puts this file ahead of every source.
//
// One thread runs one group at a time. Each of the group's work items is a fiber with its own stack, and a
// barrier switches to the next fiber in a ring. So when a fiber resumes, all others have reached the barrier.

#define IS_HOST_C 1
#define IS_CPU 1
#define HAS_PTX 0

// ---- Running groups

typedef struct {
    // The stack pointer of each suspended fiber. The last entry, `group_size`, is the scheduler's.
    void *suspended[MAX_GROUP_SIZE + 1];
    const Launch *launch;
    unsigned long item, group, group_size, unfinished_items;
} Ring;

// A thread's stacks fill one aligned region, which starts with its ring. So a fiber finds the ring from its
// stack pointer, which is much faster than thread-local storage is in a shared library.
static inline Ring *own_ring(void) {
    unsigned long stack_pointer;
    __asm__("mov %%rsp, %0" : "=r"(stack_pointer));
    return (Ring *)(stack_pointer & -(unsigned long)STACKS_BYTES);
}

// Saves the registers that a call must preserve, and resumes another stack. It ends with a jump because the
// processor would mispredict every `ret`.
__attribute__((visibility("hidden"))) void switch_stack(void **save, void *resume);
__asm__(".pushsection .text\n"
        "switch_stack:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "pop %rax; jmp *%rax\n"
        ".popsection");
#define SAVED_REGISTERS 6

static inline void next_fiber(Ring *ring) {
    unsigned long from = ring->item;
    ring->item = from == ring->group_size ? 0 : from + 1;
    switch_stack(&ring->suspended[from], ring->suspended[ring->item]);
}

// Calls a kernel of any signature, with the arguments that cpu.py has laid out by the System V ABI.
#define CALL_KERNEL(launch, words) do { \
        typedef unsigned long Word; \
        typedef struct { Word all[words]; } Stacked; \
        const Word *r = (launch)->register_words; \
        ((void (*)(Word, Word, Word, Word, Word, Word, Stacked))(launch)->kernel)( \
            r[0], r[1], r[2], r[3], r[4], r[5], *(const Stacked *)(launch)->stack_words); \
    } while (0)
#define FEW_STACK_WORDS 4

// Kept apart, so that the stacks of most kernels' fibers stay small enough for the cache.
static __attribute__((noinline)) void call_with_many_words(const Launch *launch) {
    CALL_KERNEL(launch, MAX_STACK_WORDS);
}

static void run_fiber(void) {
    Ring *ring = own_ring();
    for (;;) {
        if (ring->launch->stack_word_count <= FEW_STACK_WORDS) CALL_KERNEL(ring->launch, FEW_STACK_WORDS);
        else call_with_many_words(ring->launch);
        ring->unfinished_items--;
        unsigned long finished_group = ring->group;
        while (ring->group == finished_group) next_fiber(ring);
    }
}

// Each of the device's threads calls this, and takes groups until none is left.
void hashfleet_run_groups(Launch *launch, char *stacks) {
    Ring *ring = (Ring *)stacks;
    ring->launch = launch;
    ring->item = ring->group_size = launch->group_size;
    for (unsigned long item = 0; item < ring->group_size; item++) {
        // A new stack looks as if `switch_stack` had been called just before entering `run_fiber`.
        void **top = (void **)(stacks + (item + 2) * FIBER_STACK_BYTES);
        top[-1] = 0;
        top[-2] = (void *)run_fiber;
        ring->suspended[item] = top - 2 - SAVED_REGISTERS;
    }
    while ((ring->group = __sync_fetch_and_add(&launch->next_group, 1)) < launch->groups)
        for (ring->unfinished_items = ring->group_size; ring->unfinished_items;) next_fiber(ring);
}

// ---- OpenCL C

typedef _Bool bool;
#define true 1
#define false 0
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
// These two only move data. They have no arithmetic.
typedef struct { uint x, y; } uint2;
typedef struct { uint x, y, z, w; } uint4;

#define __kernel
#define __global
#define __constant static const

#define get_local_id(dimension) own_ring()->item
#define get_local_size(dimension) own_ring()->group_size
#define get_group_id(dimension) own_ring()->group
#define get_num_groups(dimension) own_ring()->launch->groups
#define get_global_id(dimension) (own_ring()->group * own_ring()->group_size + own_ring()->item)
#define get_global_size(dimension) (own_ring()->launch->groups * own_ring()->group_size)
#define barrier(fences) next_fiber(own_ring())

#define atomic_add(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define atomic_inc(word) atomic_add(word, 1)
#define atomic_or(word, value) __atomic_fetch_or(word, value, __ATOMIC_RELAXED)
#define atomic_and(word, value) __atomic_fetch_and(word, value, __ATOMIC_RELAXED)
#define atomic_xor(word, value) __atomic_fetch_xor(word, value, __ATOMIC_RELAXED)
#define atomic_xchg(word, value) __atomic_exchange_n(word, value, __ATOMIC_RELAXED)
#define atomic_cmpxchg(word, expected, value) __sync_val_compare_and_swap(word, expected, value)
#define ATOMIC_UPDATE(word, value, choose) ({ \
        __auto_type word_ = (word); \
        __auto_type value_ = (value); \
        __auto_type old_ = *word_; \
        while (!__sync_bool_compare_and_swap(word_, old_, choose(old_, value_))) old_ = *word_; \
        old_; \
    })
#define atomic_min(word, value) ATOMIC_UPDATE(word, value, min)
#define atomic_max(word, value) ATOMIC_UPDATE(word, value, max)

// These take unsigned scalars of 32 or 64 bits.
#define BITS_OF(x) (8 * sizeof(x))
#define min(a, b) ({ __auto_type a_ = (a); __auto_type b_ = (b); a_ < b_ ? a_ : b_; })
#define max(a, b) ({ __auto_type a_ = (a); __auto_type b_ = (b); a_ > b_ ? a_ : b_; })
#define mul_hi(a, b) ((__typeof__(a))((unsigned __int128)(a) * (b) >> BITS_OF(a)))
#define popcount(x) __builtin_popcountl(x)
#define clz(x) ({ __auto_type x_ = (x); x_ ? __builtin_clzl(x_) - (64 - BITS_OF(x_)) : BITS_OF(x_); })
#define rotate(x, bits) ({ \
        __auto_type x_ = (x); \
        uint bits_ = (bits); \
        x_ << bits_ % BITS_OF(x_) | x_ >> -bits_ % BITS_OF(x_); \
    })

#define as_double(bits) ((union { ulong from; double to; }){bits}.to)
#define as_ulong(value) ((union { double from; ulong to; }){value}.to)
#define fma(a, b, c) __builtin_fma(a, b, c)

// cpu_compiler.py rewrites `#pragma unroll` as this. GCC ignores OpenCL's spelling, and leaves loops rolled.
#ifdef __clang__
#define UNROLL_FULLY _Pragma("unroll")
#else
#define UNROLL_FULLY _Pragma("GCC unroll 16")
#endif

// ---- Vectors as wide as the processor's. portable.h describes them.

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef uint Vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef ulong Vector64 __attribute__((vector_size(VECTOR_BYTES)));
#define LANES_32 (VECTOR_BYTES / 4)
#define LANES_64 (VECTOR_BYTES / 8)

#define as_vector32(value) ((Vector32){0} + (value))
#define as_vector64(value) ((Vector64){0} + (value))
#define load_vector32(array) ({ Vector32 v_; __builtin_memcpy(&v_, array, VECTOR_BYTES); v_; })
#define load_vector64(array) ({ Vector64 v_; __builtin_memcpy(&v_, array, VECTOR_BYTES); v_; })
#define store_vector(vector, array) ({ __auto_type v_ = (vector); __builtin_memcpy(array, &v_, VECTOR_BYTES); })

static inline bool any(Vector32 comparison) {
    ulong pairs = 0;
    UNROLL_FULLY for (int lane = 0; lane < LANES_64; lane++) pairs |= ((Vector64)comparison)[lane];
    return pairs;
}
#define any(comparison) any((Vector32)(comparison))

#define less_mask(a, b) ((Vector64)((a) < (b)))

// GCC does not see that masked factors need only one instruction.
static inline Vector64 multiply_low_halves(Vector64 a, Vector64 b) {
#ifdef __AVX2__
    __asm__("vpmuludq %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
#else
    __asm__("pmuludq %1, %0" : "+x"(a) : "x"(b));
#endif
    return a;
}
