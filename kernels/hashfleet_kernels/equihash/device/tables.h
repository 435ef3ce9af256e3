// Tables of rows: what a row holds, where it lies, and how it is read and written. layout.py sets the sizes.
//
// A row is a few 32-bit words, least significant first. Its low bits are the hash bits that are still to be
// matched, less those that its bucket's number gives. Digits keep their place from table to table, so pairing
// is a plain XOR and a row shrinks from the top. Its high bits are its origin: in table 0 the leaf's index,
// and in a later table the bucket and the two slots of its parents.
//
// A launch solves a batch of nonces, and a table holds one nonce's buckets after another's.

#define MOST_ROW_WORDS 8
#define INDEX_BITS (DIGIT_BITS + 1)
#define NO_POSITION 0xffffffffu
// Threads whose writes the hardware merges. A card with wider waves only merges more.
#define WARP 32

// A table's sizes. It is only built from constants and passed to inlined functions, so it costs nothing.
typedef struct {
    u32 number;
    u32 bucket_bits;
    // The rows that a bucket has room for, and the bits that a slot's number takes.
    u32 slots;
    u32 slot_bits;
    u32 row_words;
    u32 hash_bits;
    // Where this table's counters start, and how many words lie between two of them. A stride of 0 means
    // packed counters: 16 bits each, side by side.
    u32 first_counter;
    u32 counter_stride;
} Table;

DEVICE Table table_of(
    u32 number, u32 bucket_bits, u32 slots, u32 slot_bits, u32 row_words, u32 hash_bits, u32 first_counter,
    u32 counter_stride
) {
    Table table = {
        number, bucket_bits, slots, slot_bits, row_words, hash_bits, first_counter, counter_stride
    };
    return table;
}

#define TABLE(t) \
    table_of( \
        t, BUCKET_BITS_##t, SLOTS_##t, SLOT_BITS_##t, ROW_WORDS_##t, HASH_BITS_##t, FIRST_COUNTER_##t, \
        COUNTER_STRIDE_##t \
    )

DEVICE u32 low_bits(u32 value, u32 width) { return width < 32 ? value & ((1u << width % 32) - 1) : value; }

// `width` bits of a row, from bit `lowest` upward. width <= 32.
DEVICE u32 row_field(const u32 *row, u32 lowest, u32 width) {
    u32 word = lowest / 32, shift = lowest % 32, above = shift + width > 32 ? row[word + 1] : 0;
    return low_bits((u32)(((u64)above << 32 | row[word]) >> shift), width);
}

// One word of a row, with all but its low `hash_bits` bits cleared.
DEVICE u32 hash_word(const u32 *row, u32 word, u32 hash_bits) {
    return 32 * word < hash_bits ? low_bits(row[word], hash_bits - 32 * word) : 0;
}

// ---- Where a row lies

DEVICE u32 bucket_count(Table table) { return 1u << table.bucket_bits; }

// Buckets take turns in runs of RUN_SLOTS rows. They all fill at one pace, so the scattered writes of any
// moment fall in one narrow band of memory, which DRAM takes faster. On an H100, runs of 8, 16 or 128 rows
// are no faster than runs of 32.
DEVICE u32 row_position(Table table, u32 nonce, u32 bucket, u32 slot) {
    u32 first = nonce * (table.slots << table.bucket_bits) + bucket * RUN_SLOTS;
    return first + slot + slot / RUN_SLOTS * (RUN_SLOTS * (bucket_count(table) - 1));
}

DEVICE u32 position_if_room(Table table, u32 nonce, u32 bucket, u32 slot) {
    return slot < table.slots ? row_position(table, nonce, bucket, slot) : NO_POSITION;
}

DEVICE bool has_packed_counters(Table table) { return table.counter_stride == 0; }

// The word that holds a bucket's counter.
DEVICE u32 counter_word(Table table, u32 nonce, u32 bucket) {
    u32 counter = nonce * bucket_count(table) + bucket;
    return table.first_counter + (has_packed_counters(table) ? counter / 2 : counter * table.counter_stride);
}

DEVICE u32 packed_counter(u32 word, u32 bucket) { return word >> bucket % 2 * 16 & 0xffff; }

// ---- A row's origin

// The last word holds both parents' slots and the low bits of their bucket. This many bits of the bucket are
// left over, and lie at the top of the word before.
DEVICE u32 spilled_bits(Table parents) {
    u32 origin_bits = parents.bucket_bits + 2 * parents.slot_bits;
    return origin_bits > 32 ? origin_bits - 32 : 0;
}

DEVICE u32 both_slots(Table parents, u32 left, u32 right) { return left | right << parents.slot_bits; }

DEVICE u32 parent_slot(Table parents, u32 slots, u32 side) {
    return low_bits(slots >> side * parents.slot_bits, parents.slot_bits);
}

// The part of the origin that falls in `word` of a row of `table`.
DEVICE u32 origin_word(Table table, Table parents, u32 word, u32 bucket, u32 slots) {
    u32 spilled = spilled_bits(parents);
    u32 last = slots | bucket << 2 * parents.slot_bits;
    u32 before_last = spilled ? bucket >> (parents.bucket_bits - spilled) << (32 - spilled) % 32 : 0;
    return word + 1 == table.row_words ? last : word + 2 == table.row_words ? before_last : 0;
}

// The position of one parent of the row at `position`.
DEVICE u32 parent_position(
    Table table, Table parents, GLOBAL const u32 *rows, u32 position, u32 nonce, u32 side
) {
    GLOBAL const u32 *end = rows + ((u64)position + 1) * table.row_words;
    u32 bucket = end[-1] >> 2 * parents.slot_bits, spilled = spilled_bits(parents);
    if (spilled) bucket |= end[-2] >> (32 - spilled) % 32 << (parents.bucket_bits - spilled);
    return row_position(parents, nonce, bucket, parent_slot(parents, end[-1], side));
}

DEVICE u32 leaf_index(GLOBAL const u32 *rows, u32 position) {
    return rows[((u64)position + 1) * ROW_WORDS_0 - 1] >> (32 - INDEX_BITS);
}

// ---- Reading and writing rows

// Rows move in pieces of 4, 2 or 1 words: the largest that stay aligned.
DEVICE u32 piece_words(Table table) { return table.row_words % 4 == 0 ? 4 : 2 - table.row_words % 2; }

DEVICE void read_row(u32 *row, Table table, GLOBAL const u32 *rows, u32 position) {
    GLOBAL const u32 *start = rows + (u64)position * table.row_words;
#pragma unroll
    for (u32 word = 0; word < MOST_ROW_WORDS; word++) {
        if (word >= table.row_words || word % piece_words(table)) continue;
        if (piece_words(table) == 4) {
            uint4 piece = *(GLOBAL const uint4 *)(start + word);
            row[word] = piece.x, row[word | 1] = piece.y, row[word | 2] = piece.z, row[word | 3] = piece.w;
        } else if (piece_words(table) == 2) {
            uint2 piece = *(GLOBAL const uint2 *)(start + word);
            row[word] = piece.x, row[word | 1] = piece.y;
        } else {
            row[word] = start[word];
        }
    }
}

// A thread's part in writing a list of rows. Adjacent threads write the pieces of one row at once, and no row
// is split between warps, because a write that fills part of a 32-byte sector is slower than one that fills
// it all. The thread writes the piece at `first_word` of rows `first_row`, `first_row + row_step` and so on.
typedef struct {
    u32 first_word;
    u32 first_row;
    u32 row_step;
} Writer;

DEVICE Writer writer_of(Table table, u32 group_size) {
    u32 pieces = table.row_words / piece_words(table), warp_rows = WARP / pieces;
    u32 lane = local_id() % WARP, first_row = local_id() / WARP * warp_rows + lane / pieces;
    // A warp's spare threads start past the end of any list.
    Writer writer = {
        lane % pieces * piece_words(table), lane < warp_rows * pieces ? first_row : 1u << 16,
        group_size / WARP * warp_rows
    };
    return writer;
}

DEVICE void write_piece(Table table, GLOBAL u32 *rows, u32 position, Writer writer, const u32 *words) {
    if (position == NO_POSITION) return;
    GLOBAL u32 *start = rows + writer.first_word + (u64)position * table.row_words;
    if (piece_words(table) == 4) {
        uint4 piece;
        piece.x = words[0], piece.y = words[1], piece.z = words[2], piece.w = words[3];
        *(GLOBAL uint4 *)start = piece;
    } else if (piece_words(table) == 2) {
        uint2 piece;
        piece.x = words[0], piece.y = words[1];
        *(GLOBAL uint2 *)start = piece;
    } else {
        *start = words[0];
    }
}

// Rows that found no room are counted for the host.
DEVICE void count_dropped(GLOBAL u32 *results, u32 offered, u32 room) {
    if (offered > room && local_id() == 0) atomic_add_u32(&results[ROWS_DROPPED_WORD], offered - room);
}
