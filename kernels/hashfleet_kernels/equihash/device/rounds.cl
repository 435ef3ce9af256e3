// Wagner's rounds. A group takes one bucket of a table, finds every pair of its rows that agree on the
// table's digit, and writes each pair's XOR to the next table.

#define KEYS (1u << KEY_BITS)
#define NO_SLOT 0xffffu
#define PASSES(items) (((items) + GROUP_SIZE - 1) / GROUP_SIZE)

// A group's working memory for one bucket. Layout.scratch_words adds up the same sizes.
typedef struct {
    u32 bucket;
    u32 slots;
    // The words that go into the next table: `hash_words` of hash, then the ids unless the table is kept.
    // Word w of a slot's row is staged[w * slots + slot].
    LOCAL u32 *staged;
    u32 hash_words;
    u32 staged_words;
    // For each slot: its row's bucket field of the next digit << 16 | the slot before it with the same key.
    LOCAL u32 *links;
    LOCAL u32 *pair_count;
    // For each pair: its two slots, 16 bits each; and its bucket, which then gives way to its position.
    LOCAL u32 *pair_slots;
    LOCAL u32 *pair_places;
} Scratch;

DEVICE Scratch lay_out_scratch(LOCAL u32 *memory, Table from, u32 hash_words, u32 link_words, u32 pair_room) {
    Scratch scratch;
    scratch.bucket = group_id();
    scratch.slots = from.slots;
    scratch.hash_words = hash_words;
    scratch.staged_words = hash_words + (from.is_kept ? 0 : from.ids);
    scratch.staged = memory;
    scratch.links = scratch.staged + scratch.staged_words * from.slots;
    scratch.pair_slots = scratch.links + link_words;
    scratch.pair_places = scratch.pair_slots + pair_room;
    scratch.pair_count = scratch.pair_places + pair_room;
    return scratch;
}

DEVICE void count_dropped(GLOBAL u32 *results, u32 offered, u32 room) {
    if (offered > room && local_id() == 0) atomic_add_u32(&results[ROWS_DROPPED_WORD], offered - room);
}

DEVICE u32 rows_in_bucket(Table table, GLOBAL const u32 *counters, GLOBAL u32 *results) {
    u32 offered = counters[counter_word(table, group_id())];
    if (table.has_packed_counters) offered = packed_counter(offered, group_id());
    count_dropped(results, offered, table.slots);
    return min(offered, table.slots);
}

// Stages the bucket's rows and chains those with one key. The chains' heads borrow the pairs' memory.
DEVICE void link_rows(Scratch scratch, Table from, GLOBAL const uint4 *rows, u32 row_count) {
    LOCAL u32 *heads = scratch.pair_slots;
    u32 row[PASSES(MOST_SLOTS)][ROW_WORDS];
#pragma unroll
    for (u32 pass = 0; pass < PASSES(MOST_SLOTS); pass++) {
        u32 slot = pass * GROUP_SIZE + local_id();
        if (pass >= PASSES(from.slots) || slot >= row_count) continue;
        GLOBAL const uint4 *halves = rows + 2 * row_position(from, scratch.bucket, slot);
        uint4 low = halves[0], high = halves[1];
        u32 *words = row[pass];
        words[0] = low.x, words[1] = low.y, words[2] = low.z, words[3] = low.w;
        words[4] = high.x, words[5] = high.y, words[6] = high.z, words[7] = high.w;
    }
    for (u32 key = local_id(); key < KEYS; key += GROUP_SIZE) heads[key] = NO_SLOT;
    if (local_id() == 0) *scratch.pair_count = 0;
    group_barrier();
#pragma unroll
    for (u32 pass = 0; pass < PASSES(MOST_SLOTS); pass++) {
        u32 slot = pass * GROUP_SIZE + local_id();
        if (pass >= PASSES(from.slots) || slot >= row_count) continue;
#pragma unroll
        for (u32 word = 0; word < ROW_WORDS; word++) {
            u32 source = word < scratch.hash_words ? word : word - scratch.hash_words + from.hash_words;
            if (word < scratch.staged_words) scratch.staged[word * from.slots + slot] = row[pass][source];
        }
        u32 before = atomic_exchange_u32(&heads[key_field(row[pass], from.number)], slot);
        scratch.links[slot] = bucket_field(row[pass], from.number + 1) << 16 | before;
    }
    group_barrier();
}

// Whether the pair's lowest word XORs to zero. That word holds the whole last digit, so in the last round
// this makes a candidate. Earlier it marks a tree that uses its leaves twice, and such trees multiply.
DEVICE bool cancels(Scratch scratch, u32 left, u32 right, u32 next_bucket) {
    return next_bucket == 0 && scratch.staged[left] == scratch.staged[right];
}

// Queues the pairs, so that the threads share them evenly however crowded a key is.
DEVICE void queue_pairs(Scratch scratch, u32 row_count, u32 pair_room, bool wants_cancelling) {
    for (u32 right = local_id(); right < row_count; right += GROUP_SIZE) {
        u32 right_link = scratch.links[right], link = right_link;
        for (u32 left; (left = link & 0xffff) != NO_SLOT;) {
            link = scratch.links[left];
            u32 next_bucket = (link ^ right_link) >> 16;
            if (cancels(scratch, left, right, next_bucket) != wants_cancelling) continue;
            u32 pair = atomic_add_u32(scratch.pair_count, 1);
            if (pair < pair_room) scratch.pair_slots[pair] = left << 16 | right, scratch.pair_places[pair] = next_bucket;
        }
    }
    group_barrier();
}

#if PACKED_COUNTERS

// Counts the group's pairs by bucket, then claims room in all buckets with atomics on adjacent words.
// Those travel eight words at a time, so this wins when there are under about eight buckets to a row.
DEVICE void claim_positions(Scratch scratch, Table to, GLOBAL u32 *counters, u32 pairs, u32 pair_room) {
    LOCAL u32 *tally = scratch.links;
    u32 first_bucket = scratch.bucket / BUCKETS * BUCKETS;
    for (u32 word = local_id(); word < BUCKETS / 2; word += GROUP_SIZE) tally[word] = 0;
    group_barrier();
    for (u32 pair = local_id(); pair < pairs; pair += GROUP_SIZE) {
        u32 bucket = scratch.pair_places[pair];
        u32 rank = packed_counter(atomic_add_u32(&tally[bucket / 2], 1u << bucket % 2 * 16), bucket);
        scratch.pair_places[pair] = bucket << 16 | rank;
    }
    group_barrier();
    u32 firsts[PASSES(BUCKETS / 2)];
#pragma unroll
    for (u32 pass = 0; pass < PASSES(BUCKETS / 2); pass++) {
        u32 word = pass * GROUP_SIZE + local_id();
        u32 wanted = word < BUCKETS / 2 ? tally[word] : 0;
        firsts[pass] = wanted ? atomic_add_u32(&counters[counter_word(to, first_bucket) + word], wanted) : 0;
    }
#pragma unroll
    for (u32 pass = 0; pass < PASSES(BUCKETS / 2); pass++) {
        u32 word = pass * GROUP_SIZE + local_id();
        if (word < BUCKETS / 2) tally[word] = firsts[pass];
    }
    group_barrier();
    for (u32 pair = local_id(); pair < pairs; pair += GROUP_SIZE) {
        u32 bucket = scratch.pair_places[pair] >> 16, rank = scratch.pair_places[pair] & 0xffff;
        u32 slot = packed_counter(tally[bucket / 2], bucket) + rank;
        scratch.pair_places[pair] = position_if_room(to, first_bucket + bucket, slot);
    }
    group_barrier();
}

#else

// One atomic a pair. A thread sends all of its own before it waits for the first.
DEVICE void claim_positions(Scratch scratch, Table to, GLOBAL u32 *counters, u32 pairs, u32 pair_room) {
    u32 first_bucket = scratch.bucket / BUCKETS * BUCKETS;
    u32 bucket[PASSES(MOST_PAIRS)], slot[PASSES(MOST_PAIRS)];
#pragma unroll
    for (u32 pass = 0; pass < PASSES(MOST_PAIRS); pass++) {
        u32 pair = pass * GROUP_SIZE + local_id();
        if (pass >= PASSES(pair_room) || pair >= pairs) continue;
        bucket[pass] = first_bucket + scratch.pair_places[pair];
        slot[pass] = atomic_add_u32(&counters[counter_word(to, bucket[pass])], 1);
    }
#pragma unroll
    for (u32 pass = 0; pass < PASSES(MOST_PAIRS); pass++) {
        u32 pair = pass * GROUP_SIZE + local_id();
        if (pass >= PASSES(pair_room) || pair >= pairs) continue;
        scratch.pair_places[pair] = position_if_room(to, bucket[pass], slot[pass]);
    }
    group_barrier();
}

#endif

// One word of the row that a pair makes.
DEVICE u32 paired_word(Scratch scratch, Table from, Table to, u32 left, u32 right, u32 word) {
    if (word < to.hash_words) return scratch.staged[word * from.slots + left] ^ scratch.staged[word * from.slots + right];
    u32 id = word - to.hash_words, ids_each = to.ids / 2;
    u32 slot = id < ids_each ? left : right;
    if (from.is_kept) return row_position(from, scratch.bucket, slot);
    return id < to.ids ? scratch.staged[(to.hash_words + id % ids_each) * from.slots + slot] : 0;
}

DEVICE void write_pairs(Scratch scratch, Table from, Table to, GLOBAL uint4 *rows, u32 pairs) {
    u32 which = local_id() % 2;
    for (u32 pair = local_id() / 2; pair < pairs; pair += GROUP_SIZE / 2) {
        u32 slots = scratch.pair_slots[pair], position = scratch.pair_places[pair];
        u32 words[4];
#pragma unroll
        for (u32 i = 0; i < 4; i++) words[i] = paired_word(scratch, from, to, slots >> 16, slots & 0xffff, 4 * which + i);
        if (position != NO_POSITION) write_half_row(rows, position, which, words);
    }
}

// Leaves the bucket's pairs in `scratch`, and returns how many there are.
DEVICE u32 find_pairs(
    Scratch scratch, Table from, u32 pair_room, bool is_abandoned,
    GLOBAL const uint4 *rows, GLOBAL const u32 *counters, GLOBAL u32 *results
) {
    u32 row_count = rows_in_bucket(from, counters, results);
    if (is_abandoned) row_count = 0;
    link_rows(scratch, from, rows, row_count);
    queue_pairs(scratch, row_count, pair_room, from.number + 1 == ROUNDS);
    count_dropped(results, *scratch.pair_count, pair_room);
    return min(*scratch.pair_count, pair_room);
}

#define ROUND_PARAMETERS \
    GLOBAL const u32 *abandoned_serial, u32 serial, GLOBAL u32 *results, \
    GLOBAL const uint4 *from_rows, GLOBAL const u32 *from_counters, GLOBAL u32 *to_counters

#define DEFINE_ROUND(from, to) \
    KERNEL(GROUP_SIZE) round_##to(ROUND_PARAMETERS, GLOBAL uint4 *to_rows) { \
        GROUP_SCRATCH(memory, SCRATCH_WORDS_##from); \
        Scratch scratch = lay_out_scratch(memory, TABLE(from), HASH_WORDS_##to, LINK_WORDS_##from, PAIRS_##from); \
        bool abandoned = is_abandoned(abandoned_serial, serial); \
        u32 pairs = find_pairs(scratch, TABLE(from), PAIRS_##from, abandoned, from_rows, from_counters, results); \
        claim_positions(scratch, TABLE(to), to_counters, pairs, PAIRS_##from); \
        write_pairs(scratch, TABLE(from), TABLE(to), to_rows, pairs); \
    }

// A candidate is the positions of two rows of the last table. Each nonce has a list of them.
DEVICE void write_candidates(Scratch scratch, Table from, GLOBAL u32 *counters, GLOBAL u32 *candidates, u32 pairs) {
    u32 nonce = scratch.bucket / BUCKETS;
    for (u32 pair = local_id(); pair < pairs; pair += GROUP_SIZE) {
        u32 number = atomic_add_u32(&counters[FIRST_CANDIDATE_COUNTER + nonce], 1);
        if (number >= CANDIDATES) continue;
        GLOBAL u32 *candidate = candidates + 2 * (nonce * CANDIDATES + number);
        candidate[0] = row_position(from, scratch.bucket, scratch.pair_slots[pair] >> 16);
        candidate[1] = row_position(from, scratch.bucket, scratch.pair_slots[pair] & 0xffff);
    }
}

#define DEFINE_LAST_ROUND(from, to) \
    KERNEL(GROUP_SIZE) round_##to(ROUND_PARAMETERS, GLOBAL u32 *candidates) { \
        GROUP_SCRATCH(memory, SCRATCH_WORDS_##from); \
        Scratch scratch = lay_out_scratch(memory, TABLE(from), 1, LINK_WORDS_##from, PAIRS_##from); \
        bool abandoned = is_abandoned(abandoned_serial, serial); \
        u32 pairs = find_pairs(scratch, TABLE(from), PAIRS_##from, abandoned, from_rows, from_counters, results); \
        write_candidates(scratch, TABLE(from), to_counters, candidates, pairs); \
    }

FOR_EACH_ROUND_BUT_LAST(DEFINE_ROUND)
FOR_LAST_ROUND(DEFINE_LAST_ROUND)
