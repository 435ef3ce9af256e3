// The layout in which tensor cores multiply field elements by constant matrices.
//
// A tile is four elements of every hash, which is 32 bytes a hash: one step of a byte product whose rows are
// hashes. tensor_tables.py turns each 4 by 4 matrix of constants into a 32 by 32 matrix of bytes, so that an
// output arrives as eight sums, one for each of its bytes. A warp's 32 hashes are two halves of 16 rows, and
// lane 4g + q gets all eight sums of output q, for rows g and g + 8 of each half.

#define WARP 32
#define WINDOW_TILES 6
#define STATE_TILES 3
// A lane's sums for one tile of outputs, in one half.
#define HALF_SUMS 16

// Aligned so that one instruction moves it.
typedef struct __attribute__((aligned(16))) { u64 element[2]; } Pair;

// Element e of row r is pairs[e / 2][r].element[e % 2]. TILE_WARPS warps share a tile: first come 16 rows of
// each, then the other 16 of each. A warp's pointer to a tile is moved along to its own first row.
#define HALF_ROWS (16 * TILE_WARPS)
typedef struct { Pair pairs[2][2 * HALF_ROWS + TILE_PADDING]; } Tile;

#if HAS_PTX
DEVICE void warp_barrier() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }
#else
#define warp_barrier() group_barrier()
#endif

#if IS_CUDA
#define shared_address(pointer) ((u32)__cvta_generic_to_shared(pointer))
#else
#define shared_address(pointer) ((u32)(size_t)(pointer))
#endif

// The element whose byte j has the sum s[4 (j / 2) + j % 2]. Exact for up to six tiles: their sums are at
// most 192 * 255^2, so two neighbours together stay below 3/4 of 2^32.
DEVICE Element from_byte_sums(const u32 *s) {
    u32 at0 = s[0] + (s[1] << 8), at16 = s[4] + (s[5] << 8);
    u32 at32 = s[8] + (s[9] << 8), at48 = s[12] + (s[13] << 8);
    u64 low = join(at0, at32) + ((u64)at16 << 16);
    u32 at64 = at48 >> 16;
#if HAS_PTX
    // The same shift. Written plainly, it and the one below are merged into a slower wide product.
    asm("prmt.b32 %0, %1, 0, 0x4432;" : "=r"(at64) : "r"(at48));
#endif
    // at64 weighs B^2 = B - 1, and so does the carry.
    u32 w1 = high_word(low) + at64;
    u32 w2 = carry_32(&w1, at48 << 16, at64);
    return join((u32)low, w1 + w2) - join(w2, at64);
}

// This lane's output in rows g and g + 8 of one half.
DEVICE void read_half(const u32 *sums, Element *outputs) {
    outputs[0] = from_byte_sums(sums);
    outputs[1] = from_byte_sums(sums + 2);
}

DEVICE void store_half(LOCAL Tile *tile, int half_number, const Element *outputs) {
    u32 lane = local_id() % WARP, row = half_number * HALF_ROWS + lane / 4;
    UNROLLED for (int i = 0; i < 2; i++)
        tile->pairs[lane / 2 % 2][row + 8 * i].element[lane % 2] = outputs[i];
}

// `outputs` is `read_half` of the first half and then of the second.
DEVICE void store_outputs(LOCAL Tile *tile, const Element *outputs) {
    store_half(tile, 0, outputs);
    store_half(tile, 1, outputs + 2);
}

// The row of this lane's own hash.
DEVICE u32 own_row() { return local_id() % WARP / 16 * HALF_ROWS + local_id() % 16; }

DEVICE void store_own(LOCAL Tile *tile, const Element *elements) {
    UNROLLED for (int i = 0; i < 2; i++) {
        Pair pair = {{elements[2 * i], elements[2 * i + 1]}};
        tile->pairs[i][own_row()] = pair;
    }
}

DEVICE void load_own(LOCAL const Tile *tile, Element *elements) {
    UNROLLED for (int i = 0; i < 2; i++) {
        Pair pair = tile->pairs[i][own_row()];
        elements[2 * i] = pair.element[0];
        elements[2 * i + 1] = pair.element[1];
    }
}
