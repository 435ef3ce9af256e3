// The entry points, for whichever hash comes before this file.

typedef struct {
    Block block;
    u32 target_high;
    u32 target_low;
    // The bits of chaining word 7 that are 0 in every hash at or below the target.
    u32 zero_bits;
    u32 one;
    u32 shift16;
    u32 other_one;
} Job;

DEVICE void report_lanes(word high, word low, u32 offset, u32 nonces, const Job *job, GLOBAL u32 *hits) {
    u32 highs[LANES], lows[LANES];
    words_to(highs, high);
    words_to(lows, low);
    u64 target = (u64)job->target_high << 32 | job->target_low;
    for (u32 lane = 0; lane < LANES; lane++) {
        u64 top = (u64)as_digest_word(highs[lane]) << 32 | as_digest_word(lows[lane]);
        if (top <= target && offset + lane < nonces) report_hit(hits, offset + lane);
    }
}

DEVICE void search(const Job *job, u32 first_nonce, u32 nonces, int nonce_word, GLOBAL u32 *hits) {
    const Block *block = &job->block;
    Ones ones = {job->one, job->one | local_id() >> 16, job->shift16};
#if HAS_PTX
    ones.in_register = job->other_one + (global_id() >> 31);
#endif
    u32 first_nonces[LANES];
    for (u32 lane = 0; lane < LANES; lane++) first_nonces[lane] = first_nonce + lane;
    word first = words_from(first_nonces);
    u32 stride = global_size() * LANES;
#pragma unroll 1
    for (u32 offset = global_id() * LANES; offset < nonces; offset += stride) {
        word v[16], nonce = first + offset;
        Inputs inputs;
#pragma unroll
        for (int i = 0; i < 16; i++) v[i] = block->state[i];
        UNROLL_ROUNDS
        for (int round = 0; round < ROUNDS; round++) {
            next_inputs(&inputs, block, round, nonce, nonce_word);
#pragma unroll
            for (int lane = 0; lane < 8; lane++)
                if (round < ROUNDS - 1 || (lane != 5 && lane != 7)) mix(v, round, lane, &inputs, ones);
        }
        // Chaining word 7, the top of the hash, does not depend on the last round's lanes 5 and 7.
        word high = chaining_word(v, block, 7);
        if (any_lane((high & job->zero_bits) == 0)) {
            Ones plain = {1, 1, 65536};
            mix(v, 0, 5, &inputs, ADDS & 8 ? ones : plain);
            mix(v, 0, 7, &inputs, ADDS & 8 ? ones : plain);
            report_lanes(high, chaining_word(v, block, 6), offset, nonces, job, hits);
        }
    }
}

KERNEL(GROUP_SIZE) search_pool(Job job, u32 first_nonce, u32 nonces, GLOBAL u32 *hits) {
    search(&job, first_nonce, nonces, POOL_NONCE_WORD, hits);
}

KERNEL(GROUP_SIZE) search_solo(Job job, u32 first_nonce, u32 nonces, GLOBAL u32 *hits) {
    search(&job, first_nonce, nonces, SOLO_NONCE_WORD, hits);
}
