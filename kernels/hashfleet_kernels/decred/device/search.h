// The entry points, for whichever hash comes before this file.

typedef struct {
    Block block;
    // The top 64 bits of the target.
    u32 target_high;
    u32 target_low;
    // The bits of chaining word 7 that are 0 in every hash at or below the target.
    u32 zero_bits;
    Factors factors;
} Job;

DEVICE bool is_run_for_every_nonce(int round, int g, int nonce_word) {
    // The host has run the first round's other Gs, which the nonce does not reach.
    if (round == 0) return g == nonce_word / 2 || (nonce_word < 8 && g >= 4);
    // Chaining word 7, the top of the hash, does not depend on these two.
    return round < ROUNDS - 1 || (g != 5 && g != 7);
}

// MULTIPLIER_ROTATIONS of a round's 8 Gs, spread evenly. The first two rounds hold rotations that do not
// depend on the nonce, which the compiler lifts out of the loop unless they are inline assembly.
DEVICE bool multiplier_rotates(int round, int g) {
    int bits_reversed = (g & 1) << 2 | (g & 2) | g >> 2;
    return round >= 2 && bits_reversed < MULTIPLIER_ROTATIONS;
}

// Ends the last round, and reports each of the first `lanes` hashes that meets the target.
DEVICE void finish(const Job *job, word *v, const Inputs *inputs, u32 offset, u32 lanes, GLOBAL u32 *hits) {
    // Using the job's factors here too would make the compiler hold them in registers.
    Factors visible = {1, 1, 1 << 16};
    mix(v, 5, inputs, visible, false);
    mix(v, 7, inputs, visible, false);
    u32 highs[LANES], lows[LANES];
    words_to(highs, chaining_word(v, &job->block, 7));
    words_to(lows, chaining_word(v, &job->block, 6));
    u64 target = (u64)job->target_high << 32 | job->target_low;
    for (u32 lane = 0; lane < LANES; lane++) {
        u64 top = (u64)as_digest_word(highs[lane]) << 32 | as_digest_word(lows[lane]);
        if (top <= target && lane < lanes) report_hit(hits, offset + lane);
    }
}

// `nonces` is at most 2^31, so `offset` cannot wrap.
DEVICE void search(const Job *job, u32 first_nonce, u32 nonces, int nonce_word, GLOBAL u32 *hits) {
    if (launch_is_stopped(hits)) return;
    // For all that the compiler knows this differs between threads, so what it is added to stays in a
    // register and is not loaded again for each nonce.
    u32 zero = global_id() >> 31;
    Factors factors = job->factors;
    factors.register_one += zero;
    u32 first_nonces[LANES];
    for (u32 lane = 0; lane < LANES; lane++) first_nonces[lane] = first_nonce + lane;
    word first = words_from(first_nonces);
    u32 state[16];
#pragma unroll
    for (int i = 0; i < 16; i++) state[i] = job->block.state[i] + zero;
    u32 stride = global_size() * LANES;
#pragma unroll 1
    for (u32 offset = global_id() * LANES; offset < nonces; offset += stride) {
        word v[16], nonce = first + offset;
        Inputs inputs;
#pragma unroll
        for (int i = 0; i < 16; i++) v[i] = in_every_lane(state[i]);
        UNROLL_ROUNDS
        for (int round = 0; round < ROUNDS; round++) {
            next_inputs(&inputs, &job->block, round, nonce, nonce_word);
#pragma unroll
            for (int g = 0; g < 8; g++)
                if (is_run_for_every_nonce(round, g, nonce_word))
                    mix(v, g, &inputs, factors, multiplier_rotates(round, g));
        }
        if (any_lane((chaining_word(v, &job->block, 7) & job->zero_bits) == 0))
            finish(job, v, &inputs, offset, nonces - offset, hits);
    }
}

KERNEL(GROUP_SIZE) search_pool(Job job, u32 first_nonce, u32 nonces, GLOBAL u32 *hits) {
    search(&job, first_nonce, nonces, POOL_NONCE_WORD, hits);
}

KERNEL(GROUP_SIZE) search_solo(Job job, u32 first_nonce, u32 nonces, GLOBAL u32 *hits) {
    search(&job, first_nonce, nonces, SOLO_NONCE_WORD, hits);
}
