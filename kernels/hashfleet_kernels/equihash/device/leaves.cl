// Table 0: the leaves, hashed from a header of HEADER_BYTES and filed by their first digit.

#define LEAVES (2u << DIGIT_BITS)
#define LEAF_BYTES ((LEAF_BITS + 7) / 8)
#define LEAVES_PER_DIGEST (512 / LEAF_BITS)
#define DIGESTS ((LEAVES + LEAVES_PER_DIGEST - 1) / LEAVES_PER_DIGEST)
// The message is the header and then the digest's number. Its first blocks are the same for every digest.
#define MESSAGE_BYTES (HEADER_BYTES + 4)
#define MESSAGE_BLOCKS ((MESSAGE_BYTES + 127) / 128)
#define COMMON_BLOCKS (HEADER_BYTES / 128)
#define HEADER_WORDS ((HEADER_BYTES + 7) / 8)

// `header` is padded with zeros to a whole word.
DEVICE void absorb_block(u64 *state, const u64 *header, u32 digest, u32 block_number) {
    const u32 digest_word = HEADER_BYTES / 8, digest_shift = HEADER_BYTES % 8 * 8;
    u64 block[16];
#pragma unroll
    for (u32 i = 0; i < 16; i++) {
        u32 word = 16 * block_number + i;
        block[i] = word < HEADER_WORDS ? header[word] : 0;
        if (word == digest_word) block[i] |= (u64)digest << digest_shift;
        if (word == digest_word + 1) block[i] |= (u64)digest >> 8 >> (56 - digest_shift);
    }
    bool is_last = block_number + 1 == MESSAGE_BLOCKS;
    blake2b_compress(state, block, is_last ? MESSAGE_BYTES : 128 * (block_number + 1), is_last);
}

// One leaf of a digest, as table 0's row. The leaf's bytes are big-endian and may end in spare bits.
DEVICE void leaf_row(u32 *row, const u64 *digest, u32 place) {
    const u32 spare_bits = 8 * LEAF_BYTES - LEAF_BITS;
#pragma unroll
    for (u32 word = 0; word < ROW_WORDS; word++) row[word] = 0;
#pragma unroll
    for (u32 i = 0; i < LEAF_BYTES; i++) {
        u32 at = (place + 1) * LEAF_BYTES - 1 - i;
        row[i / 4] |= (u32)(digest[at / 8] >> at % 8 * 8 & 0xff) << i % 4 * 8;
    }
#pragma unroll
    for (u32 word = 0; word + 1 < ROW_WORDS; word++)
        row[word] = (u32)(((u64)row[word + 1] << 32 | row[word]) >> spare_bits);
}

// Passes each thread's row through `staged`, so that two threads fill its sector with one write.
DEVICE void write_rows(
    GLOBAL uint4 *rows, LOCAL uint4 *staged, LOCAL u32 *positions, const u32 *row, u32 position
) {
    staged[2 * local_id()] = half_row(row);
    staged[2 * local_id() + 1] = half_row(row + 4);
    positions[local_id()] = position;
    group_barrier();
#pragma unroll
    for (u32 pass = 0; pass < 2; pass++) {
        u32 i = pass * LEAF_GROUP_SIZE + local_id();
        if (positions[i / 2] != NO_POSITION) rows[2 * positions[i / 2] + i % 2] = staged[i];
    }
    group_barrier();
}

// `groups_per_nonce` groups share each nonce's digests, however few they are.
KERNEL(LEAF_GROUP_SIZE) leaves(
    GLOBAL const u32 *stop, GLOBAL const u64 *headers, u32 first_nonce,
    u32 groups_per_nonce, u64 personalization, GLOBAL uint4 *rows, GLOBAL u32 *counters
) {
    SHARED uint4 staged[2 * LEAF_GROUP_SIZE];
    SHARED u32 positions[LEAF_GROUP_SIZE];
    // Shared, because the whole group must agree on how many barriers lie ahead.
    SHARED u32 digests_wanted;
    if (is_skipped(stop)) return;
    const Table table = TABLE(0);
    u32 nonce = group_id() / groups_per_nonce;
    if (local_id() == 0) digests_wanted = is_abandoned(stop) ? 0 : DIGESTS;

    u64 header[HEADER_WORDS + 1];
#pragma unroll
    for (u32 word = 0; word < HEADER_WORDS; word++)
        header[word] = headers[(first_nonce + nonce) * HEADER_WORDS + word];
    u64 midstate[8] = BLAKE2B_IV;
    midstate[0] ^= 0x01010000 | LEAVES_PER_DIGEST * LEAF_BYTES;
    midstate[6] ^= personalization;
    midstate[7] ^= (u64)ROUNDS << 32 | LEAF_BITS;
#pragma unroll
    for (u32 block = 0; block < COMMON_BLOCKS; block++) absorb_block(midstate, header, 0, block);
    group_barrier();

    u32 end = digests_wanted, step = groups_per_nonce * LEAF_GROUP_SIZE;
    for (u32 first = group_id() % groups_per_nonce * LEAF_GROUP_SIZE; first < end; first += step) {
        u32 number = first + local_id();
        u64 digest[8];
#pragma unroll
        for (u32 i = 0; i < 8; i++) digest[i] = midstate[i];
#pragma unroll
        for (u32 block = COMMON_BLOCKS; block < MESSAGE_BLOCKS; block++)
            absorb_block(digest, header, number, block);

        // All the atomics go out before the first is waited for.
        u32 row[LEAVES_PER_DIGEST][ROW_WORDS], bucket[LEAVES_PER_DIGEST], slot[LEAVES_PER_DIGEST];
        UNROLLED for (u32 place = 0; place < LEAVES_PER_DIGEST; place++) {
            u32 index = number * LEAVES_PER_DIGEST + place;
            leaf_row(row[place], digest, place);
            bucket[place] = nonce * BUCKETS + bucket_field(row[place], 0);
            row[place][table.hash_words] = index;
            slot[place] = table.slots;
            if (index < LEAVES)
                slot[place] = atomic_add_u32(&counters[counter_word(table, bucket[place])], 1);
        }
        UNROLLED for (u32 place = 0; place < LEAVES_PER_DIGEST; place++) {
            u32 position = position_if_room(table, bucket[place], slot[place]);
            write_rows(rows, staged, positions, row[place], position);
        }
    }
}
