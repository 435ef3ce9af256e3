// What every program of the solver needs: loop unrolling, and the words that stop a launch early.

// For a loop whose arrays should live in registers. A CPU gains too little for the longer compilation.
#if IS_CPU
#define UNROLLED _Pragma("nounroll")
#else
#define UNROLLED _Pragma("unroll")
#endif

// stop[0] is a `Stop` from search/stopping.py, which the host may raise at any moment. stop[1] is what
// `begin_batch` saw there before the present batch.
#define STOP_AT_ONCE 2

// Whether the rest of this batch is worthless. The threads of one kernel may disagree, but once one has
// seen it, all later kernels do.
DEVICE bool is_abandoned(GLOBAL const u32 *stop) { return stop[0] == STOP_AT_ONCE || stop[1]; }

// Whether this whole batch is left out. All threads agree, so a kernel may return before its barriers.
// PoCL miscompiles such a return, so on a CPU the kernels pass their barriers with no rows.
DEVICE bool is_skipped(GLOBAL const u32 *stop) { return !IS_CPU && stop[1]; }
