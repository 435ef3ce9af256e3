// Wagner's rounds. A group takes one bucket of a table, finds every pair of its rows that agree on the
// table's digit, and writes each pair's XOR to the next table.
//
// The rows wait in registers, so that three steps can use the same shared memory in turn. That is what lets a
// GeForce hold a bucket of 4,096 rows:
//   1. find_pairs sorts the rows by key, and lists the pairs.
//   2. place_pairs claims a position in the next table for each pair.
//   3. write_pairs stages the rows' hashes, and writes the XORs.
// Round.shared_bytes in layout.py adds up the same areas.
//
// On an H100, nothing is gained by prefetching the next bucket, by keeping a group for several buckets, or by
// cache hints on loads and stores.

#define NO_BUCKET 0xffffffffu
#define NO_TURN 0xffffffffu
#define MOST_WARPS 32

// A round's sizes, which are all constants.
typedef struct {
    Table from;
    // The last round has no next table, and does not use this.
    Table to;
    u32 group_size;
    u32 pair_room;
    // The pairs that shared memory lists at a time beside the staged hashes.
    u32 window;
    // Whether pairs are written in the order of their buckets, so that those for one bucket go together.
    u32 merges_writes;
} Round;

// A thread takes one item in each pass. Unrolled, the passes wait for memory together.
#define PASSES(items) (((items) + round.group_size - 1) / round.group_size)
#define FOR_EACH_PASS(items) UNROLLED for (u32 pass = 0; pass < PASSES(items); pass++)
#define ITEM (pass * round.group_size + local_id())
#define FOR_EACH_ROW FOR_EACH_PASS(round.from.slots) if (ITEM < rows->count)

// A thread's share of the bucket. Its row of a pass is the one in slot ITEM.
typedef struct {
    u32 words[MOST_ROW_PASSES][MOST_ROW_WORDS];
    // Of the whole bucket.
    u32 count;
} Rows;

// A thread's share of the pairs.
typedef struct {
    u32 slots[MOST_PAIR_PASSES];
    u32 position[MOST_PAIR_PASSES];
    // The pair's place in the order of writing.
    u32 turn[MOST_PAIR_PASSES];
    // Of the whole bucket.
    u32 turn_count;
} Pairs;

// Shared memory in steps 1 and 2. The rows are sorted onto numbered lines, so that those with one key are
// adjacent.
typedef struct {
    // What has been handed out: in step 1 pairs << 16 | lines, and in step 2 turns.
    LOCAL u32 *taken;
    // For each warp: the turns that its share of the next table's buckets needs.
    LOCAL u32 *warp_turns;
    // The pairs bound for each bucket of the next table, packed as its counters are.
    LOCAL u32 *tally;
    // For each line: the first 32 hash bits after the key, and the row's slot.
    LOCAL u32 *heads;
    LOCAL u16 *slots;
    // For each pair: its two lines, 16 bits each.
    LOCAL u32 *pair_lines;
    // For each key: first its number of rows, then its first pair << 16 | its first line. Used before the
    // three arrays above, in their place.
    LOCAL u32 *keys;
    // For each bucket of the next table: the turn of its first pair. Packed, and used after those arrays.
    LOCAL u32 *first_turns;
} Scratch;

// A digit's high bits are the bucket, and the rest is the key that rows are matched by within the bucket.
DEVICE u32 key_bits(Table table) { return DIGIT_BITS - table.bucket_bits; }
DEVICE u32 bits_after_key(Table table) { return table.hash_bits - key_bits(table); }
DEVICE u32 head_bits(Table table) { return bits_after_key(table) < 32 ? bits_after_key(table) : 32; }

DEVICE u32 key_of(Table table, const u32 *row) {
    return row_field(row, bits_after_key(table), key_bits(table));
}

DEVICE u32 head_of(Table table, const u32 *row) {
    return row_field(row, bits_after_key(table) - head_bits(table), head_bits(table));
}

DEVICE u32 tally_words(Round round) {
    bool is_last = round.from.number + 1 == ROUNDS;
    return has_packed_counters(round.to) && !is_last ? bucket_count(round.to) / 2 : 0;
}

DEVICE Scratch lay_out_scratch(Round round, LOCAL u32 *memory) {
    Scratch scratch;
    scratch.taken = memory;
    scratch.warp_turns = memory + 1;
    scratch.tally = scratch.warp_turns + MOST_WARPS;
    scratch.heads = scratch.keys = scratch.first_turns = scratch.tally + tally_words(round);
    scratch.slots = (LOCAL u16 *)(scratch.heads + round.from.slots);
    scratch.pair_lines = (LOCAL u32 *)(scratch.slots + round.from.slots);
    return scratch;
}

// What every round's kernel is given.
typedef struct {
    GLOBAL const u32 *stop;
    GLOBAL u32 *results;
    GLOBAL u32 *counters;
    GLOBAL const u32 *from_rows;
} Buffers;

DEVICE u32 own_nonce(Round round) { return group_id() >> round.from.bucket_bits; }
DEVICE u32 own_bucket(Round round) { return low_bits(group_id(), round.from.bucket_bits); }

DEVICE void read_bucket(Round round, Buffers buffers, Rows *rows) {
    u32 nonce = own_nonce(round), bucket = own_bucket(round);
    u32 offered = buffers.counters[counter_word(round.from, nonce, bucket)];
    if (has_packed_counters(round.from)) offered = packed_counter(offered, bucket);
    // Threads may disagree on whether the launch is abandoned. That only leaves some rows out.
    rows->count = is_abandoned(buffers.stop) ? 0 : min(offered, round.from.slots);
    FOR_EACH_PASS(round.from.slots) {
        u32 position = row_position(round.from, nonce, bucket, ITEM);
        if (ITEM < rows->count) read_row(rows->words[pass], round.from, buffers.from_rows, position);
    }
    count_dropped(buffers.results, offered, round.from.slots);
}

// ---- Step 1

DEVICE u32 pairs_among(u32 rows) { return rows * (rows - 1) / 2; }

// Gives each key a run of lines and a run of pairs. The order of the keys does not matter.
DEVICE void share_out_lines(Round round, Scratch scratch) {
    u32 keys = 1u << key_bits(round.from), starts[MOST_ROW_PASSES], wanted = 0;
    FOR_EACH_PASS(keys) {
        u32 rows = ITEM < keys ? scratch.keys[ITEM] : 0;
        starts[pass] = wanted;
        wanted += pairs_among(rows) << 16 | rows;
    }
    u32 first = atomic_add_u32(scratch.taken, wanted);
    FOR_EACH_PASS(keys) if (ITEM < keys) scratch.keys[ITEM] = first + starts[pass];
}

// Puts a row on its line, and lists its pairs with the `rank` rows before it that have its key.
DEVICE void list_row(Round round, Scratch scratch, const u32 *row, u32 slot, u32 key_start, u32 rank) {
    u32 line = (key_start & 0xffff) + rank, first_pair = (key_start >> 16) + pairs_among(rank);
    scratch.heads[line] = head_of(round.from, row);
    scratch.slots[line] = slot;
    u32 lines = key_start << 16 | line, end = min(first_pair + rank, round.pair_room);
#pragma unroll 1
    for (u32 pair = first_pair; pair < end; pair++, lines += 1 << 16) scratch.pair_lines[pair] = lines;
}

// A counting sort of the bucket by key. Leaves the pairs in `scratch`, and returns how many there are.
DEVICE u32 find_pairs(Round round, Buffers buffers, Scratch scratch, const Rows *rows) {
    u32 keys = 1u << key_bits(round.from), rank[MOST_ROW_PASSES], key_start[MOST_ROW_PASSES];
    FOR_EACH_PASS(keys) if (ITEM < keys) scratch.keys[ITEM] = 0;
    FOR_EACH_PASS(tally_words(round)) if (ITEM < tally_words(round)) scratch.tally[ITEM] = 0;
    if (local_id() == 0) *scratch.taken = 0;
    if (local_id() < MOST_WARPS) scratch.warp_turns[local_id()] = 0;
    group_barrier();
    FOR_EACH_ROW rank[pass] = atomic_add_u32(&scratch.keys[key_of(round.from, rows->words[pass])], 1);
    group_barrier();
    share_out_lines(round, scratch);
    group_barrier();
    FOR_EACH_ROW key_start[pass] = scratch.keys[key_of(round.from, rows->words[pass])];
    u32 pair_count = *scratch.taken >> 16;
    group_barrier();
    FOR_EACH_ROW list_row(round, scratch, rows->words[pass], ITEM, key_start[pass], rank[pass]);
    group_barrier();
    count_dropped(buffers.results, pair_count, round.pair_room);
    return min(pair_count, round.pair_room);
}

DEVICE u32 head_of_pair(Scratch scratch, u32 lines) {
    return scratch.heads[lines >> 16] ^ scratch.heads[lines & 0xffff];
}

// ---- Step 2

// `take_turns` adds `wanted` to the warp's total, and returns where the thread's share of that total starts.
// `turns_before` adds up the totals of the warps before `warp`. CUDA's shuffles spare both a serial loop.
#if IS_CUDA
DEVICE u32 sum_through_own_lane(u32 value) {
#pragma unroll
    for (u32 distance = 1; distance < WARP; distance *= 2) {
        u32 earlier = __shfl_up_sync(~0u, value, distance);
        if (local_id() % WARP >= distance) value += earlier;
    }
    return value;
}

DEVICE u32 take_turns(Scratch scratch, u32 wanted) {
    u32 sum = sum_through_own_lane(wanted);
    if (local_id() % WARP == WARP - 1) scratch.warp_turns[local_id() / WARP] = sum;
    return sum - wanted;
}

DEVICE u32 turns_before(Scratch scratch, u32 warp) {
    u32 lane = local_id() % WARP;
    return __shfl_sync(~0u, sum_through_own_lane(lane < warp ? scratch.warp_turns[lane] : 0), WARP - 1);
}
#else
DEVICE u32 take_turns(Scratch scratch, u32 wanted) {
    return atomic_add_u32(&scratch.warp_turns[local_id() / WARP], wanted);
}

DEVICE u32 turns_before(Scratch scratch, u32 warp) {
    u32 turns = 0;
    for (u32 earlier = 0; earlier < warp; earlier++) turns += scratch.warp_turns[earlier];
    return turns;
}
#endif

// Gives each bucket of the next table a run of turns, in the order of the buckets. A row shares its sectors
// with rows of the groups that claimed just before and after. If all groups write in one order, those rows
// reach the cache soon enough that it does not send a half-filled sector to DRAM and fetch it back.
DEVICE void share_out_turns(Round round, Scratch scratch) {
    u32 words = tally_words(round), first_word = local_id() * PASSES(words);
    u32 starts[MOST_TALLY_PASSES], wanted = 0;
    FOR_EACH_PASS(words) {
        u32 counts = first_word + pass < words ? scratch.tally[first_word + pass] : 0;
        // No count nears 2^16, so the two halves of a word never disturb each other.
        starts[pass] = wanted * 0x10001 + (counts << 16);
        wanted += (counts & 0xffff) + (counts >> 16);
    }
    u32 first = take_turns(scratch, wanted);
    group_barrier();
    first += turns_before(scratch, local_id() / WARP);
    if (local_id() == round.group_size - 1) *scratch.taken = first + wanted;
    FOR_EACH_PASS(words) if (first_word + pass < words)
        scratch.first_turns[first_word + pass] = first * 0x10001 + starts[pass];
}

// Claims the tallied room in every bucket at once, and leaves the first slot claimed in the tally's place.
// Atomics on adjacent words travel eight at a time, so with few enough buckets this beats an atomic for each
// row. The turns are shared out while they travel.
DEVICE void claim_tally(Round round, Scratch scratch, GLOBAL u32 *counters) {
    u32 words = tally_words(round), first_slots[MOST_TALLY_PASSES];
    FOR_EACH_PASS(words)
        if (ITEM < words) first_slots[pass] = atomic_add_u32(&counters[ITEM], scratch.tally[ITEM]);
    if (round.merges_writes) share_out_turns(round, scratch);
    FOR_EACH_PASS(words) if (ITEM < words) scratch.tally[ITEM] = first_slots[pass];
}

DEVICE u32 packed_entry(LOCAL const u32 *words, u32 bucket) { return ((LOCAL const u16 *)words)[bucket]; }

DEVICE void place_pairs(Round round, Buffers buffers, Scratch scratch, u32 pair_count, Pairs *pairs) {
    const Table to = round.to;
    u32 nonce = own_nonce(round), bucket[MOST_PAIR_PASSES];
    // A pair's number among the group's pairs for its bucket or, with unpacked counters, among all groups'.
    u32 rank[MOST_PAIR_PASSES];
    FOR_EACH_PASS(round.pair_room) {
        bucket[pass] = NO_BUCKET;
        pairs->slots[pass] = 0;
        if (ITEM >= pair_count) continue;
        u32 lines = scratch.pair_lines[ITEM], head = head_of_pair(scratch, lines);
        u32 left = scratch.slots[lines >> 16], right = scratch.slots[lines & 0xffff];
        pairs->slots[pass] = both_slots(round.from, left, right);
        // A pair that cancels this early is a tree that uses its leaves twice. Such trees multiply if kept.
        if (head) bucket[pass] = head >> (head_bits(round.from) - to.bucket_bits);
    }
    FOR_EACH_PASS(round.pair_room) {
        if (bucket[pass] == NO_BUCKET) continue;
        if (has_packed_counters(to))
            rank[pass] = atomic_add_u32(&scratch.tally[bucket[pass] / 2], 1u << bucket[pass] % 2 * 16);
        else
            rank[pass] = atomic_add_u32(&buffers.counters[counter_word(to, nonce, bucket[pass])], 1);
    }
    if (has_packed_counters(to)) {
        group_barrier();
        claim_tally(round, scratch, buffers.counters + counter_word(to, nonce, 0));
        group_barrier();
    }
    pairs->turn_count = round.merges_writes ? *scratch.taken : pair_count;
    FOR_EACH_PASS(round.pair_room) {
        pairs->position[pass] = NO_POSITION;
        pairs->turn[pass] = round.merges_writes ? NO_TURN : ITEM;
        if (bucket[pass] == NO_BUCKET) continue;
        u32 first_slot = 0;
        if (has_packed_counters(to)) {
            rank[pass] = packed_counter(rank[pass], bucket[pass]);
            first_slot = packed_entry(scratch.tally, bucket[pass]);
        }
        pairs->position[pass] = position_if_room(to, nonce, bucket[pass], first_slot + rank[pass]);
        if (round.merges_writes)
            pairs->turn[pass] = packed_entry(scratch.first_turns, bucket[pass]) + rank[pass];
    }
    group_barrier();
}

// ---- Step 3

DEVICE u32 staged_words(Round round) { return (round.to.hash_bits + 31) / 32; }

// Shared memory in step 3 is the window, then a plane for each word of the hashes. The planes are a word
// longer than they need be, so that the words of one row fall in different banks.
DEVICE LOCAL u32 *plane(Round round, LOCAL u32 *memory, u32 word) {
    return memory + 2 * round.window + word * (round.from.slots + 1);
}

DEVICE void stage_hashes(Round round, LOCAL u32 *memory, const Rows *rows) {
    FOR_EACH_ROW {
#pragma unroll
        for (u32 word = 0; word < MOST_ROW_WORDS; word++)
            if (word < staged_words(round))
                plane(round, memory, word)[ITEM] = hash_word(rows->words[pass], word, round.to.hash_bits);
    }
}

// Writes this thread's piece of a pair's row. `pair` is the pair's slots and its position.
DEVICE void write_pair(Round round, LOCAL u32 *memory, Writer writer, uint2 pair, GLOBAL u32 *to_rows) {
    u32 left = parent_slot(round.from, pair.x, 0), right = parent_slot(round.from, pair.x, 1), words[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
        u32 word = writer.first_word + i;
        if (i >= piece_words(round.to)) continue;
        LOCAL const u32 *hashes = plane(round, memory, word);
        words[i] = origin_word(round.to, round.from, word, own_bucket(round), pair.x);
        if (word < staged_words(round)) words[i] |= hashes[left] ^ hashes[right];
    }
    write_piece(round.to, to_rows, pair.y, writer, words);
}

// Writes the `count` pairs that the window lists. Rows of 20 to 28 bytes leave the most sectors half filled,
// so for them a barrier holds the warps to the order of the turns.
DEVICE void write_window(Round round, LOCAL u32 *memory, u32 count, GLOBAL u32 *to_rows) {
    const bool is_ragged = round.to.row_words > 4 && round.to.row_words < MOST_ROW_WORDS;
    LOCAL const uint2 *window = (LOCAL const uint2 *)memory;
    Writer writer = writer_of(round.to, round.group_size);
    if (is_ragged && round.merges_writes && !IS_CPU) {
#pragma unroll 1
        for (u32 first = 0; first < count; first += writer.row_step) {
            u32 row = first + writer.first_row;
            if (first) group_barrier();
            if (row < count) write_pair(round, memory, writer, window[row], to_rows);
        }
    } else {
#pragma unroll 1
        for (u32 row = writer.first_row; row < count; row += writer.row_step)
            write_pair(round, memory, writer, window[row], to_rows);
    }
}

DEVICE void write_pairs(Round round, LOCAL u32 *memory, const Pairs *pairs, GLOBAL u32 *to_rows) {
    UNROLLED for (u32 first = 0; first < round.pair_room; first += round.window) {
        if (first) group_barrier();
        FOR_EACH_PASS(round.pair_room) {
            uint2 pair;
            pair.x = pairs->slots[pass], pair.y = pairs->position[pass];
            u32 place = pairs->turn[pass] - first;
            if (place < round.window) ((LOCAL uint2 *)memory)[place] = pair;
        }
        group_barrier();
        u32 count = pairs->turn_count > first ? min(pairs->turn_count - first, round.window) : 0;
        write_window(round, memory, count, to_rows);
    }
}

// ---- The kernels

DEVICE void run_round(Round round, Buffers buffers, LOCAL u32 *memory, GLOBAL u32 *to_rows) {
    Scratch scratch = lay_out_scratch(round, memory);
    Rows rows;
    Pairs pairs;
    // A skipped batch has no rows to read. Asking afterwards spares every other batch one wait for memory.
    read_bucket(round, buffers, &rows);
    if (is_skipped(buffers.stop)) return;
    u32 pair_count = find_pairs(round, buffers, scratch, &rows);
    place_pairs(round, buffers, scratch, pair_count, &pairs);
    stage_hashes(round, memory, &rows);
    write_pairs(round, memory, &pairs, to_rows);
}

// A candidate is the positions of two rows of the last table whose hashes are equal. Each nonce has a list.
DEVICE void run_last_round(Round round, Buffers buffers, LOCAL u32 *memory, GLOBAL u32 *candidates) {
    Scratch scratch = lay_out_scratch(round, memory);
    Rows rows;
    read_bucket(round, buffers, &rows);
    if (is_skipped(buffers.stop)) return;
    u32 pair_count = find_pairs(round, buffers, scratch, &rows);
    u32 nonce = own_nonce(round), bucket = own_bucket(round);
    for (u32 pair = local_id(); pair < pair_count; pair += round.group_size) {
        u32 lines = scratch.pair_lines[pair];
        if (head_of_pair(scratch, lines)) continue;
        u32 number = atomic_add_u32(&buffers.counters[FIRST_CANDIDATE_COUNTER + nonce], 1);
        if (number >= CANDIDATES) continue;
        GLOBAL u32 *candidate = candidates + 2 * (nonce * CANDIDATES + number);
        candidate[0] = row_position(round.from, nonce, bucket, scratch.slots[lines >> 16]);
        candidate[1] = row_position(round.from, nonce, bucket, scratch.slots[lines & 0xffff]);
    }
}

// CUDA is told how many groups should fit the registers of a compute unit. The window needs the alignment.
#if IS_CUDA
#define ROUND_KERNEL(size, groups) extern "C" __global__ void __launch_bounds__(size, groups)
#define GROUP_SCRATCH(name, words) extern __shared__ __align__(8) u32 name[]
#else
#define ROUND_KERNEL(size, groups) KERNEL(size)
#define GROUP_SCRATCH(name, words) \
    SHARED u32 name##_words[words] __attribute__((aligned(8))); \
    LOCAL u32 *name = held_address(name##_words)
#endif

#define DEFINE_ROUND(run, number, from, to) \
    ROUND_KERNEL(GROUP_SIZE_##number, GROUPS_PER_UNIT_##number) round_##number( \
        GLOBAL const u32 *stop, GLOBAL u32 *results, GLOBAL u32 *counters, GLOBAL const u32 *from_rows, \
        GLOBAL u32 *output \
    ) { \
        GROUP_SCRATCH(memory, SHARED_WORDS_##number); \
        Round round = { \
            TABLE(from), TABLE(to), GROUP_SIZE_##number, PAIR_ROOM_##number, WINDOW_##number, \
            MERGES_WRITES_##number \
        }; \
        Buffers buffers = {stop, results, counters, from_rows}; \
        run(round, buffers, memory, output); \
    }

FOR_EACH_ROUND(DEFINE_ROUND)

// Runs first in each batch, and decides whether the batch is solved.
KERNEL(1) begin_batch(GLOBAL u32 *stop) { stop[1] = stop[0]; }
