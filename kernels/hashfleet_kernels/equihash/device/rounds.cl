// Wagner's rounds. A group takes one bucket of a table, finds every pair of its rows that agree on the
// table's digit, and writes each pair's XOR to the next table.

#define KEYS (1u << KEY_BITS)
#define NO_BUCKET 0xffffffffu

// A thread takes one item in each pass. Unrolled, the passes wait for memory together.
#define PASSES(items) (((items) + GROUP_SIZE - 1) / GROUP_SIZE)
#define FOR_EACH_PASS(items) UNROLLED for (u32 pass = 0; pass < PASSES(items); pass++)
#define ITEM (pass * GROUP_SIZE + local_id())

// A group's working memory for one bucket. Layout.scratch_words adds up the same sizes.
// Rows lie here on numbered lines, those with one key together.
typedef struct {
    // The words that go into the next table: `hash_words` of hash, then the row's ids or, if its table is
    // kept, its position.
    // Word w of a line is staged[w * slots + line].
    LOCAL u32 *staged;
    u32 hash_words;
    u32 staged_words;
    // For each line: the bucket field of its row's next digit.
    LOCAL u16 *next_buckets;
    // For each pair: its two lines, 16 bits each; and its position in the next table.
    LOCAL u32 *pair_lines;
    LOCAL u32 *pair_positions;
    u32 pair_room;
    // For each key: first its number of rows, then its first pair << 16 | its first line.
    LOCAL u32 *keys;
    // Pairs << 16 | lines, as far as they have been handed out.
    LOCAL u32 *taken;
    // The pairs bound for each bucket of the next table, packed as its counters are.
    LOCAL u32 *tally;
} Scratch;

DEVICE Scratch lay_out_scratch(LOCAL u32 *memory, Table from, u32 hash_words, u32 pair_room) {
    Scratch scratch;
    scratch.hash_words = hash_words;
    scratch.staged_words = hash_words + (from.is_kept ? 1 : from.ids);
    scratch.pair_room = pair_room;
    scratch.staged = memory;
    scratch.next_buckets = (LOCAL u16 *)(scratch.staged + scratch.staged_words * from.slots);
    scratch.pair_lines = (LOCAL u32 *)(scratch.next_buckets + from.slots);
    // The keys are done with before any pair has a position.
    scratch.keys = scratch.pair_positions = scratch.pair_lines + pair_room;
    scratch.taken = scratch.pair_positions + pair_room;
    scratch.tally = scratch.taken + 1;
    return scratch;
}

DEVICE u32 rows_in_bucket(Table table, GLOBAL const u32 *counters, GLOBAL u32 *results) {
    u32 offered = counters[counter_word(table, group_id())];
    if (table.has_packed_counters) offered = packed_counter(offered, group_id());
    count_dropped(results, offered, table.slots);
    return min(offered, table.slots);
}

DEVICE u32 pairs_among(u32 rows) { return rows * (rows - 1) / 2; }

// Gives each key a run of lines and a run of pairs. The order of the keys does not matter.
DEVICE void share_out(Scratch scratch) {
    u32 starts[PASSES(KEYS)], wanted = 0;
    FOR_EACH_PASS(KEYS) {
        u32 rows = ITEM < KEYS ? scratch.keys[ITEM] : 0;
        starts[pass] = wanted;
        wanted += pairs_among(rows) << 16 | rows;
    }
    u32 first = atomic_add_u32(scratch.taken, wanted);
    FOR_EACH_PASS(KEYS) if (ITEM < KEYS) scratch.keys[ITEM] = first + starts[pass];
}

// Puts a row on its line, and lists its pairs with the `rank` rows before it that have its key.
DEVICE void stage_row(Scratch scratch, Table from, const u32 *row, u32 slot, u32 rank) {
    u32 start = scratch.keys[key_field(row, from.number)];
    u32 line = (start & 0xffff) + rank, first_pair = (start >> 16) + pairs_among(rank);
#pragma unroll
    for (u32 word = 0; word < ROW_WORDS; word++) {
        u32 source = word < scratch.hash_words ? word : word - scratch.hash_words + from.hash_words;
        if (word >= scratch.staged_words) continue;
        bool is_position = from.is_kept && word == scratch.hash_words;
        scratch.staged[word * from.slots + line] =
            is_position ? row_position(from, group_id(), slot) : row[source];
    }
    scratch.next_buckets[line] = bucket_field(row, from.number + 1);
    u32 lines = start << 16 | line, end = min(first_pair + rank, scratch.pair_room);
#pragma unroll 1
    for (u32 pair = first_pair; pair < end; pair++, lines += 1 << 16) scratch.pair_lines[pair] = lines;
}

// A counting sort of the bucket by key. Leaves its pairs in `scratch`, and returns how many there are.
DEVICE u32 find_pairs(
    Scratch scratch, Table from, GLOBAL const uint4 *rows, u32 row_count, GLOBAL u32 *results
) {
    u32 row[PASSES(MOST_SLOTS)][ROW_WORDS], rank[PASSES(MOST_SLOTS)];
    FOR_EACH_PASS(from.slots)
        if (ITEM < row_count) read_row(row[pass], rows, row_position(from, group_id(), ITEM));
    FOR_EACH_PASS(KEYS) if (ITEM < KEYS) scratch.keys[ITEM] = 0;
    if (local_id() == 0) *scratch.taken = 0;
    group_barrier();
    FOR_EACH_PASS(from.slots)
        if (ITEM < row_count)
            rank[pass] = atomic_add_u32(&scratch.keys[key_field(row[pass], from.number)], 1);
    group_barrier();
    share_out(scratch);
    group_barrier();
    FOR_EACH_PASS(from.slots) if (ITEM < row_count) stage_row(scratch, from, row[pass], ITEM, rank[pass]);
    group_barrier();
    u32 pairs = *scratch.taken >> 16;
    count_dropped(results, pairs, scratch.pair_room);
    return min(pairs, scratch.pair_room);
}

// A pair's bucket in the next table, or NO_BUCKET if its lowest word XORs to zero. That word holds the whole
// last digit, so in the last round such a pair is a candidate. Earlier it is a tree that uses its leaves
// twice, and those multiply if they are kept.
DEVICE u32 next_bucket(Scratch scratch, u32 pair) {
    u32 left = scratch.pair_lines[pair] >> 16, right = scratch.pair_lines[pair] & 0xffff;
    u32 bucket = scratch.next_buckets[left] ^ scratch.next_buckets[right];
    return bucket == 0 && scratch.staged[left] == scratch.staged[right] ? NO_BUCKET : bucket;
}

DEVICE void clear_tally(Scratch scratch) {
    FOR_EACH_PASS(BUCKETS / 2) if (ITEM < BUCKETS / 2) scratch.tally[ITEM] = 0;
}

// Claims the tallied room in every bucket at once, and leaves the first slot claimed in its place. Atomics
// on adjacent words travel eight at a time, so with few enough buckets this beats an atomic for each row.
DEVICE void claim_tally(Scratch scratch, GLOBAL u32 *counters) {
    u32 firsts[PASSES(BUCKETS / 2)];
    group_barrier();
    FOR_EACH_PASS(BUCKETS / 2)
        if (ITEM < BUCKETS / 2) firsts[pass] = atomic_add_u32(&counters[ITEM], scratch.tally[ITEM]);
    FOR_EACH_PASS(BUCKETS / 2) if (ITEM < BUCKETS / 2) scratch.tally[ITEM] = firsts[pass];
    group_barrier();
}

DEVICE void claim_positions(Scratch scratch, Table to, GLOBAL u32 *counters, u32 pairs) {
    u32 first_bucket = group_id() / BUCKETS * BUCKETS;
    u32 bucket[PASSES(MOST_PAIRS)], slot[PASSES(MOST_PAIRS)];
    FOR_EACH_PASS(scratch.pair_room) bucket[pass] = ITEM < pairs ? next_bucket(scratch, ITEM) : NO_BUCKET;
    FOR_EACH_PASS(scratch.pair_room) {
        if (bucket[pass] == NO_BUCKET) continue;
        if (PACKED_COUNTERS)
            slot[pass] = atomic_add_u32(&scratch.tally[bucket[pass] / 2], 1u << bucket[pass] % 2 * 16);
        else
            slot[pass] = atomic_add_u32(&counters[counter_word(to, first_bucket + bucket[pass])], 1);
    }
    if (PACKED_COUNTERS) claim_tally(scratch, counters + counter_word(to, first_bucket));
    FOR_EACH_PASS(scratch.pair_room) {
        u32 position = NO_POSITION;
        if (bucket[pass] != NO_BUCKET) {
            // No counter nears 2^16, so the halves of this sum do not disturb each other.
            if (PACKED_COUNTERS)
                slot[pass] = packed_counter(slot[pass] + scratch.tally[bucket[pass] / 2], bucket[pass]);
            position = position_if_room(to, first_bucket + bucket[pass], slot[pass]);
        }
        if (ITEM < pairs) scratch.pair_positions[ITEM] = position;
    }
    group_barrier();
}

// One word of the row that a pair makes; any value past the row's ids. It only selects, never branches,
// because adjacent threads ask for different words.
DEVICE u32 paired_word(Scratch scratch, Table from, Table to, u32 left, u32 right, u32 word) {
    bool is_hash = word < to.hash_words;
    u32 id = word - to.hash_words, ids_each = to.ids / 2;
    u32 parent = is_hash || id < ids_each ? left : right;
    u32 staged_word = is_hash ? word : to.hash_words + id % ids_each;
    u32 value = scratch.staged[staged_word * from.slots + parent];
    if (is_hash) value ^= scratch.staged[word * from.slots + right];
    return value;
}

// Two adjacent threads write the halves of a row at once. That fills a whole 32-byte sector, which is
// three times as fast as one thread's two writes.
DEVICE void write_pairs(Scratch scratch, Table from, Table to, GLOBAL uint4 *rows, u32 pairs) {
    u32 side = local_id() % 2;
    for (u32 pair = local_id() / 2; pair < pairs; pair += GROUP_SIZE / 2) {
        u32 lines = scratch.pair_lines[pair], position = scratch.pair_positions[pair];
        u32 words[4];
#pragma unroll
        for (u32 i = 0; i < 4; i++)
            words[i] = paired_word(scratch, from, to, lines >> 16, lines & 0xffff, 4 * side + i);
        if (position != NO_POSITION) rows[2 * position + side] = half_row(words);
    }
}

// A candidate is the positions of two rows of the last table. Each nonce has a list of them.
DEVICE void write_candidates(
    Scratch scratch, Table from, GLOBAL u32 *counters, GLOBAL u32 *candidates, u32 pairs
) {
    u32 nonce = group_id() / BUCKETS;
    LOCAL const u32 *positions = scratch.staged + scratch.hash_words * from.slots;
    for (u32 pair = local_id(); pair < pairs; pair += GROUP_SIZE) {
        if (next_bucket(scratch, pair) != NO_BUCKET) continue;
        u32 number = atomic_add_u32(&counters[FIRST_CANDIDATE_COUNTER + nonce], 1);
        if (number >= CANDIDATES) continue;
        GLOBAL u32 *candidate = candidates + 2 * (nonce * CANDIDATES + number);
        candidate[0] = positions[scratch.pair_lines[pair] >> 16];
        candidate[1] = positions[scratch.pair_lines[pair] & 0xffff];
    }
}

#define ROUND_PARAMETERS \
    GLOBAL const u32 *stop, GLOBAL u32 *results, GLOBAL u32 *counters, GLOBAL const uint4 *from_rows

// Threads may disagree on whether the launch is abandoned. That only leaves some rows out.
#define BEGIN_ROUND(from, hash_words) \
    GROUP_SCRATCH(memory, SCRATCH_WORDS_##from); \
    if (is_skipped(stop)) return; \
    Scratch scratch = lay_out_scratch(memory, TABLE(from), hash_words, PAIRS_##from); \
    u32 row_count = rows_in_bucket(TABLE(from), counters, results); \
    if (is_abandoned(stop)) row_count = 0;

#define DEFINE_ROUND(from, to) \
    KERNEL(GROUP_SIZE) round_##to(ROUND_PARAMETERS, GLOBAL uint4 *to_rows) { \
        BEGIN_ROUND(from, HASH_WORDS_##to) \
        if (PACKED_COUNTERS) clear_tally(scratch); \
        u32 pairs = find_pairs(scratch, TABLE(from), from_rows, row_count, results); \
        claim_positions(scratch, TABLE(to), counters, pairs); \
        write_pairs(scratch, TABLE(from), TABLE(to), to_rows, pairs); \
    }

#define DEFINE_LAST_ROUND(from, to) \
    KERNEL(GROUP_SIZE) round_##to(ROUND_PARAMETERS, GLOBAL u32 *candidates) { \
        BEGIN_ROUND(from, 1) \
        u32 pairs = find_pairs(scratch, TABLE(from), from_rows, row_count, results); \
        write_candidates(scratch, TABLE(from), counters, candidates, pairs); \
    }

FOR_EACH_ROUND_BUT_LAST(DEFINE_ROUND)
FOR_LAST_ROUND(DEFINE_LAST_ROUND)
