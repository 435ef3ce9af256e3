// Picks out the solutions whose share hash meets the target. A fast card finds thousands of solutions a
// second, and encoding and hashing them all would take the host a tenth of a core.

#define INDICES (1u << ROUNDS)
#define SOLUTION_BYTES (INDICES * INDEX_BITS / 8)
#define MESSAGE_BYTES (HEADER_BYTES + PREFIX_BYTES + SOLUTION_BYTES)

// Byte `at` of the hashed message: the header, the solution's length, the minimal-encoded solution, and
// then zeros. An index has at least 8 bits, so a byte lies within two neighbouring indices.
DEVICE u32 message_byte(GLOBAL const u8 *header, GLOBAL const u32 *indices, u32 at) {
    if (at < HEADER_BYTES) return header[at];
    if (at < HEADER_BYTES + PREFIX_BYTES) return (u32)PREFIX >> 8 * (at - HEADER_BYTES) & 0xff;
    if (at >= MESSAGE_BYTES) return 0;
    u32 bit = 8 * (at - HEADER_BYTES - PREFIX_BYTES), first = bit / INDEX_BITS;
    u64 pair = (u64)indices[first] << INDEX_BITS | indices[min(first + 1, INDICES - 1)];
    return (u32)(pair >> (2 * INDEX_BITS - 8 - bit % INDEX_BITS)) & 0xff;
}

DEVICE u32 byte_swapped(u32 x) { return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24; }

#if SHARE_HASH_IS_BLAKE2B

// The top 64 bits of BLAKE2b-256, read big-endian.
DEVICE u64 share_hash_top(GLOBAL const u8 *header, GLOBAL const u32 *indices) {
    u64 state[8] = BLAKE2B_IV, block[16];
    state[0] ^= 0x01010020;
    for (u32 start = 0; start < MESSAGE_BYTES; start += 128) {
        for (u32 i = 0; i < 16; i++) {
            u64 word = 0;
            for (u32 byte = 8; byte--;) word = word << 8 | message_byte(header, indices, start + 8 * i + byte);
            block[i] = word;
        }
        blake2b_compress(state, block, min(start + 128, MESSAGE_BYTES), start + 128 >= MESSAGE_BYTES);
    }
    return (u64)byte_swapped((u32)state[0]) << 32 | byte_swapped((u32)(state[0] >> 32));
}

#else

#define SHA256_IV \
    {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}

CONSTANT u32 SHA256_CONSTANTS[64] = {SHA256_CONSTANT_VALUES};

DEVICE u32 rotated(u32 x, u32 bits) {
#if IS_CUDA
    return __funnelshift_r(x, x, bits);
#else
    return rotate(x, 32 - bits);
#endif
}

// SHA-256's compression function (FIPS 180-4). It overwrites the block `w`.
DEVICE void sha256_compress(u32 *state, u32 *w) {
    u32 a = state[0], b = state[1], c = state[2], d = state[3];
    u32 e = state[4], f = state[5], g = state[6], h = state[7];
    UNROLLED for (u32 t = 0; t < 64; t++) {
        if (t >= 16) {
            u32 x = w[(t - 15) % 16], y = w[(t - 2) % 16];
            w[t % 16] += (rotated(x, 7) ^ rotated(x, 18) ^ x >> 3) + w[(t - 7) % 16];
            w[t % 16] += rotated(y, 17) ^ rotated(y, 19) ^ y >> 10;
        }
        u32 t1 = h + (rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25)) + ((e & f) ^ (~e & g));
        u32 t2 = (rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        t1 += SHA256_CONSTANTS[t] + w[t % 16];
        h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

// The top 64 bits of double SHA-256, read little-endian.
DEVICE u64 share_hash_top(GLOBAL const u8 *header, GLOBAL const u32 *indices) {
    u32 inner[8] = SHA256_IV, outer[8] = SHA256_IV, block[16];
    // The padding is a set bit after the message, and the length in bits at the end of the last block.
    const u32 padded_bytes = (MESSAGE_BYTES + 9 + 63) / 64 * 64;
    for (u32 start = 0; start < padded_bytes; start += 64) {
        for (u32 i = 0; i < 16; i++) {
            u32 word = 0;
            for (u32 at = start + 4 * i; at < start + 4 * i + 4; at++)
                word = word << 8 | (at == MESSAGE_BYTES ? 0x80 : message_byte(header, indices, at));
            block[i] = word;
        }
        if (start + 64 == padded_bytes) block[15] = 8 * MESSAGE_BYTES;
        sha256_compress(inner, block);
    }
    for (u32 i = 0; i < 8; i++) block[i] = inner[i], block[8 + i] = 0;
    block[8] = 0x80000000, block[15] = 256;
    sha256_compress(outer, block);
    return (u64)byte_swapped(outer[7]) << 32 | byte_swapped(outer[6]);
}

#endif

// One thread takes each record of `results`. hits[0] counts the hits, and the first `hit_room` follow it:
// each is the top of its share hash, high word first, and then its record.
KERNEL(SHARE_GROUP_SIZE) select_hits(
    GLOBAL const u32 *results, u32 record_room, GLOBAL const u8 *headers, u32 last_nonce, u64 target_top,
    GLOBAL u32 *hits, u32 hit_room
) {
    if (global_id() >= min(results[SOLUTIONS_WORD], record_room)) return;
    GLOBAL const u32 *record = results + FIRST_RECORD_WORD + global_id() * (1 + INDICES);
    // A faulty device may have written any nonce. Kept within the launch, it gives only a wrong hit.
    u32 nonce = min(record[0], last_nonce);
    u64 top = share_hash_top(headers + nonce * HEADER_STRIDE, record + 1);
    if (top > target_top) return;
    u32 number = atomic_add_u32(hits, 1u);
    if (number >= hit_room) return;
    GLOBAL u32 *hit = hits + 1 + number * (3 + INDICES);
    hit[0] = (u32)(top >> 32), hit[1] = (u32)top, hit[2] = nonce;
    for (u32 i = 0; i < INDICES; i++) hit[3 + i] = record[1 + i];
}
