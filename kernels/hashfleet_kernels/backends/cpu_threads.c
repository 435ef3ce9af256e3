// The threads that run launches on the CPU. It is built for any x86-64 processor, and tells which
// instructions the kernels may use. A process has one set of threads, and runs one launch at a time.

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

static sem_t started, finished;
static Launch *current;
static unsigned long helper_count;
// The fibers' stacks for the thread that calls `run_launch`.
static char *callers_stacks;

// Returns an index into cpu_compiler.py's INSTRUCTION_SETS. The processor is asked for its features and
// never for its model, so one that is newer than the compiler works too.
int best_instruction_set(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("bmi2"))
        return 0;
    int has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return has_avx512 ? 2 : 1;
}

// Returns STACKS_BYTES, aligned to that size. Only the few pages that fibers touch take memory.
static char *map_stacks(void) {
    size_t size = STACKS_BYTES;
    char *reserved = mmap(0, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED) return 0;
    char *stacks = reserved + -(size_t)reserved % size;
    if (mprotect(stacks, size, PROT_READ | PROT_WRITE)) return 0;
    madvise(stacks, size, MADV_NOHUGEPAGE);
    return stacks;
}

// A signal interrupts `sem_wait`.
static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore)) {}
}

static void *help(void *stacks) {
    for (;;) {
        wait_for(&started);
        current->run_groups(current, stacks);
        sem_post(&finished);
    }
}

// Prepares to run launches on `threads` threads, the caller's included. Returns how many the system allowed.
unsigned long start_threads(unsigned long threads) {
    if (!callers_stacks) {
        if (!(callers_stacks = map_stacks())) return 0;
        sem_init(&started, 0, 0);
        sem_init(&finished, 0, 0);
    }
    for (; helper_count + 1 < threads; helper_count++) {
        pthread_t thread;
        char *stacks = map_stacks();
        if (!stacks || pthread_create(&thread, 0, help, stacks)) break;
    }
    return helper_count + 1;
}

// Returns when every group has run.
void run_launch(Launch *launch) {
    unsigned long woken = launch->groups - 1 < helper_count ? launch->groups - 1 : helper_count;
    current = launch;
    for (unsigned long i = 0; i < woken; i++) sem_post(&started);
    launch->run_groups(launch, callers_stacks);
    for (unsigned long i = 0; i < woken; i++) {
        // A helper that has not woken yet would find no group left, so its call is taken back.
        if (sem_trywait(&started)) wait_for(&finished);
    }
}
