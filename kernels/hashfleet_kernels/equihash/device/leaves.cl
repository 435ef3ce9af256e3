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

// A nonce's header, and BLAKE2b's state after the blocks that all its digests share.
typedef struct {
    u64 header[HEADER_WORDS + 1];
    u64 midstate[8];
} Hasher;

DEVICE void start_hasher(Hasher *hasher, GLOBAL const u64 *headers, u32 nonce, u64 personalization) {
    const u64 iv[8] = BLAKE2B_IV;
#pragma unroll
    for (u32 word = 0; word < HEADER_WORDS; word++)
        hasher->header[word] = headers[nonce * HEADER_WORDS + word];
#pragma unroll
    for (u32 i = 0; i < 8; i++) hasher->midstate[i] = iv[i];
    hasher->midstate[0] ^= 0x01010000 | LEAVES_PER_DIGEST * LEAF_BYTES;
    hasher->midstate[6] ^= personalization;
    hasher->midstate[7] ^= (u64)ROUNDS << 32 | LEAF_BITS;
#pragma unroll
    for (u32 block = 0; block < COMMON_BLOCKS; block++)
        absorb_block(hasher->midstate, hasher->header, 0, block);
}

DEVICE void hash_digest(u64 *digest, const Hasher *hasher, u32 number) {
#pragma unroll
    for (u32 i = 0; i < 8; i++) digest[i] = hasher->midstate[i];
#pragma unroll
    for (u32 block = COMMON_BLOCKS; block < MESSAGE_BLOCKS; block++)
        absorb_block(digest, hasher->header, number, block);
}

// One leaf of a digest as words, least significant first, without its lowest `skipped_bits` (at most 24).
// The leaf's bytes are big-endian and may end in spare bits.
DEVICE void leaf_words(u32 *words, const u64 *digest, u32 place, u32 skipped_bits) {
    const u32 shift = 8 * LEAF_BYTES - LEAF_BITS + skipped_bits;
#pragma unroll
    for (u32 word = 0; word < MOST_ROW_WORDS; word++) words[word] = 0;
#pragma unroll
    for (u32 i = 0; i < LEAF_BYTES; i++) {
        u32 at = (place + 1) * LEAF_BYTES - 1 - i;
        words[i / 4] |= (u32)(digest[at / 8] >> at % 8 * 8 & 0xff) << i % 4 * 8;
    }
#pragma unroll
    for (u32 word = 0; word + 1 < MOST_ROW_WORDS; word++)
        words[word] = (u32)(((u64)words[word + 1] << 32 | words[word]) >> shift);
}

// A plane holds one word of each thread's row. The spare word puts a row's words in different banks.
#define LEAF_PLANE (LEAF_GROUP_SIZE + 1)

// Passes each thread's row through `staged`, so that adjacent threads can write it at once.
DEVICE void write_leaves(
    GLOBAL u32 *rows, LOCAL u32 *staged, LOCAL u32 *positions, const u32 *leaf, u32 index, u32 position
) {
    const Table table = TABLE(0);
#pragma unroll
    for (u32 word = 0; word < ROW_WORDS_0; word++) {
        u32 origin = word + 1 == ROW_WORDS_0 ? index << (32 - INDEX_BITS) : 0;
        staged[word * LEAF_PLANE + local_id()] = hash_word(leaf, word, table.hash_bits) | origin;
    }
    positions[local_id()] = position;
    group_barrier();
    Writer writer = writer_of(table, LEAF_GROUP_SIZE);
    UNROLLED for (u32 first = 0; first < LEAF_GROUP_SIZE; first += writer.row_step) {
        u32 row = first + writer.first_row, words[4];
        if (row >= LEAF_GROUP_SIZE) continue;
#pragma unroll
        for (u32 i = 0; i < 4; i++)
            if (i < piece_words(table)) words[i] = staged[(writer.first_word + i) * LEAF_PLANE + row];
        write_piece(table, rows, positions[row], writer, words);
    }
    group_barrier();
}

// `groups_per_nonce` groups share each nonce's digests, however few they are.
KERNEL(LEAF_GROUP_SIZE) leaves(
    GLOBAL const u32 *stop, GLOBAL const u64 *headers, u32 first_nonce, u32 groups_per_nonce,
    u64 personalization, GLOBAL u32 *rows, GLOBAL u32 *counters
) {
    SHARED u32 staged[ROW_WORDS_0 * LEAF_PLANE];
    SHARED u32 positions[LEAF_GROUP_SIZE];
    // Shared, because the whole group must agree on how many barriers lie ahead.
    SHARED u32 digests_wanted;
    if (is_skipped(stop)) return;
    const Table table = TABLE(0);
    u32 nonce = group_id() / groups_per_nonce;
    if (local_id() == 0) digests_wanted = is_abandoned(stop) ? 0 : DIGESTS;
    Hasher hasher;
    start_hasher(&hasher, headers, first_nonce + nonce, personalization);
    group_barrier();

    u32 end = digests_wanted, step = groups_per_nonce * LEAF_GROUP_SIZE;
    for (u32 first = group_id() % groups_per_nonce * LEAF_GROUP_SIZE; first < end; first += step) {
        u32 number = first + local_id(), first_index = number * LEAVES_PER_DIGEST;
        u64 digest[8];
        hash_digest(digest, &hasher, number);

        // All the atomics go out before the first is waited for.
        u32 leaf[LEAVES_PER_DIGEST][MOST_ROW_WORDS], bucket[LEAVES_PER_DIGEST], slot[LEAVES_PER_DIGEST];
        UNROLLED for (u32 place = 0; place < LEAVES_PER_DIGEST; place++) {
            leaf_words(leaf[place], digest, place, UNCHECKED_BITS);
            bucket[place] = row_field(leaf[place], table.hash_bits, table.bucket_bits);
            slot[place] = table.slots;
            if (first_index + place < LEAVES)
                slot[place] = atomic_add_u32(&counters[counter_word(table, nonce, bucket[place])], 1);
        }
        UNROLLED for (u32 place = 0; place < LEAVES_PER_DIGEST; place++) {
            u32 position = position_if_room(table, nonce, bucket[place], slot[place]);
            write_leaves(rows, staged, positions, leaf[place], first_index + place, position);
        }
    }
}
