// The entry points, for whichever hash comes before this file.

typedef struct {
    u32 first_nonce;
    u32 nonces;
    u32 target_high;
    u32 target_low;
    // The bits of chaining word 7 that are 0 in every hash at or below the target.
    u32 zero_bits;
    u32 one;
    u32 shift16;
} Scan;

DEVICE void hash(word *v, const Block *block, word nonce, int nonce_word, Ones ones) {
#pragma unroll
    for (int i = 0; i < 16; i++) v[i] = block->state[i];
    compress(v, block, nonce, nonce_word, ones);
}

DEVICE void report_lanes(word high, word low, u32 offset, const Scan *scan, GLOBAL u32 *hits) {
    u32 highs[LANES], lows[LANES];
    words_to(highs, high);
    words_to(lows, low);
    u64 target = (u64)scan->target_high << 32 | scan->target_low;
    for (u32 lane = 0; lane < LANES; lane++) {
        u64 top = (u64)as_digest_word(highs[lane]) << 32 | as_digest_word(lows[lane]);
        if (top <= target && offset + lane < scan->nonces) report_hit(hits, offset + lane);
    }
}

DEVICE void search(const Block *block, const Scan *scan, int nonce_word, GLOBAL u32 *hits) {
    Ones ones = {scan->one, scan->one | local_id() >> 16, scan->shift16};
#if HAS_PTX
    ones.in_register = scan->one + (global_id() >> 31);
#endif
    u32 first_nonces[LANES];
    for (u32 lane = 0; lane < LANES; lane++) first_nonces[lane] = scan->first_nonce + lane;
    word first = words_from(first_nonces);
    u32 stride = global_size() * LANES;
#pragma unroll 1
    for (u32 offset = global_id() * LANES; offset < scan->nonces; offset += stride) {
        word v[16];
        hash(v, block, first + offset, nonce_word, ones);
        if (any_lane((chaining_word(v, block, 7) & scan->zero_bits) == 0)) {
            // Word 7 alone needs little over half of the last round. Hashing again here, from a nonce that
            // the compiler cannot recognise, keeps the rest out of the loop.
            hash(v, block, first + offset * scan->one, nonce_word, ones);
            report_lanes(chaining_word(v, block, 7), chaining_word(v, block, 6), offset, scan, hits);
        }
    }
}

KERNEL(GROUP_SIZE) search_pool(Block block, Scan scan, GLOBAL u32 *hits) {
    search(&block, &scan, POOL_NONCE_WORD, hits);
}

KERNEL(GROUP_SIZE) search_solo(Block block, Scan scan, GLOBAL u32 *hits) {
    search(&block, &scan, SOLO_NONCE_WORD, hits);
}
