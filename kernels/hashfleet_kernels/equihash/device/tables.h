// Tables of rows, and where a row lies in one. layout.py chooses every size.
//
// A row is eight words: the hash bits still to be matched, least significant word first, then its ids.
// Digits keep their place from table to table, so pairing is a plain XOR and a row shrinks by losing its
// top word. An id is a row's position in the nearest earlier kept table or, if there is none, a leaf index.
//
// A launch solves a batch of nonces. Buckets are numbered through the whole batch.

#define BUCKETS (1u << BUCKET_BITS)
#define KEY_BITS (DIGIT_BITS - BUCKET_BITS)
#define ROW_WORDS 8
#define NO_POSITION 0xffffffffu

#if IS_CUDA
#define GROUP_SCRATCH(name, words) extern __shared__ u32 name[]
#else
#define GROUP_SCRATCH(name, words) SHARED u32 name[words]
#endif

// Only ever built from constants and passed to inlined functions, so it costs nothing at run time.
typedef struct {
    u32 number;
    // Rows that a bucket has room for.
    u32 slots;
    u32 hash_words;
    u32 ids;
    // Whether the next table's ids point here. If not, they are copies of this table's ids.
    u32 is_kept;
    // Where this table's counters start, and whether they are 16 bits each, side by side.
    u32 first_counter;
    u32 has_packed_counters;
} Table;

DEVICE Table table_of(u32 number, u32 slots, u32 hash_words, u32 ids, u32 is_kept, u32 first_counter) {
    Table table = {number, slots, hash_words, ids, is_kept, first_counter, PACKED_COUNTERS && number > 0};
    return table;
}

#define TABLE(t) table_of(t, SLOTS_##t, HASH_WORDS_##t, IDS_##t, IS_KEPT_##t, FIRST_COUNTER_##t)

// Buckets take turns in runs of RUN_SLOTS rows. They all fill at one pace, so the scattered writes of any
// moment fall in one narrow band of memory, which DRAM takes faster.
DEVICE u32 row_position(Table table, u32 bucket, u32 slot) {
    u32 run = bucket / BUCKETS * (table.slots / RUN_SLOTS) + slot / RUN_SLOTS;
    return (run * BUCKETS + bucket % BUCKETS) * RUN_SLOTS + slot % RUN_SLOTS;
}

DEVICE u32 position_if_room(Table table, u32 bucket, u32 slot) {
    return slot < table.slots ? row_position(table, bucket, slot) : NO_POSITION;
}

// The word that holds a bucket's counter. Unpacked counters are spread out, as atomics on one cache line
// wait for each other.
DEVICE u32 counter_word(Table table, u32 bucket) {
    return table.first_counter + (table.has_packed_counters ? bucket / 2 : bucket * COUNTER_STRIDE);
}

DEVICE u32 packed_counter(u32 word, u32 bucket) { return word >> bucket % 2 * 16 & 0xffff; }

// `width` bits of a row's hash, the first of them `skipped` bits below the top of a leaf. width < 32.
DEVICE u32 hash_field(const u32 *row, u32 skipped, u32 width) {
    u32 lowest = LEAF_BITS - skipped - width, word = lowest / 32, shift = lowest % 32;
    u32 field = row[word] >> shift;
    if (shift + width > 32) field |= row[word + 1] << (32 - shift);
    return field & ((1u << width) - 1);
}

// The top of a digit picks the bucket, and the rest is the key that rows are matched by within it.
DEVICE u32 bucket_field(const u32 *row, u32 digit) {
    return hash_field(row, digit * DIGIT_BITS, BUCKET_BITS);
}

DEVICE u32 key_field(const u32 *row, u32 digit) {
    return hash_field(row, digit * DIGIT_BITS + BUCKET_BITS, KEY_BITS);
}

DEVICE void read_row(u32 *row, GLOBAL const uint4 *rows, u32 position) {
    uint4 low = rows[2 * position], high = rows[2 * position + 1];
    row[0] = low.x, row[1] = low.y, row[2] = low.z, row[3] = low.w;
    row[4] = high.x, row[5] = high.y, row[6] = high.z, row[7] = high.w;
}

DEVICE uint4 half_row(const u32 *words) {
    uint4 quad;
    quad.x = words[0], quad.y = words[1], quad.z = words[2], quad.w = words[3];
    return quad;
}

DEVICE void count_dropped(GLOBAL u32 *results, u32 offered, u32 room) {
    if (offered > room && local_id() == 0) atomic_add_u32(&results[ROWS_DROPPED_WORD], offered - room);
}
