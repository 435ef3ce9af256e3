// The layout in which tensor cores multiply field elements by constant matrices.
//
// A tile is four elements of every hash, which is 32 bytes a hash: one step of a byte product whose rows are
// hashes. tensor_tables.py turns each 4 by 4 matrix of constants into a 32 by 32 matrix of bytes, so that an
// output arrives as eight sums, one for each of its bytes. A warp's 32 hashes are two halves of 16 rows, and
// lane 4g + q gets all eight sums of output q, for rows g and g + 8 of each half.

#define WARP 32
#define WINDOW_TILES 6
#define STATE_TILES 3
// A lane's sums for one tile of outputs: in one half, and in both.
#define HALF_SUMS 16
#define LANE_SUMS (2 * HALF_SUMS)

// Aligned so that one instruction moves it.
typedef struct __attribute__((aligned(16))) { u64 element[2]; } Pair;

// Element e of row r is pairs[e / 2][r].element[e % 2]. TILE_WARPS warps share a tile: first come 16 rows of
// each, then the other 16 of each.
#define HALF_ROWS (16 * TILE_WARPS)
#define PLANE_PAIRS (2 * HALF_ROWS + TILE_PADDING)
#define TILE_PAIRS (2 * PLANE_PAIRS)
typedef struct { Pair pairs[2][PLANE_PAIRS]; } Tile;

// Where a lane reads and writes in the first tile of its window: the row of its own hash, and the first of
// the four elements that it gets from a product.
typedef struct { LOCAL Pair *own_row; LOCAL u64 *first_output; } Window;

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

// Lane 4g + q holds output q of four hashes: rows g and g + 8 of the first half, and then of the second.
DEVICE void read_outputs(const u32 *sums, Element *outputs) {
    UNROLLED for (int i = 0; i < 4; i++) outputs[i] = from_byte_sums(sums + i / 2 * HALF_SUMS + i % 2 * 2);
}

// `windows` holds the tiles of the whole group.
DEVICE Window own_window(LOCAL Tile *windows) {
    u32 warp = local_id() / WARP, lane = local_id() % WARP;
    LOCAL Pair *first_row = windows[warp / TILE_WARPS * WINDOW_TILES].pairs[0] + warp % TILE_WARPS * 16;
    Window window = {
        first_row + lane / 16 * HALF_ROWS + lane % 16,
        first_row[lane / 2 % 2 * PLANE_PAIRS + lane / 4].element + lane % 2,
    };
    return window;
}

// A `place` is a tile's number in the window.
DEVICE void store_outputs(Window window, int place, const Element *outputs) {
    UNROLLED for (int i = 0; i < 4; i++)
        window.first_output[2 * (place * TILE_PAIRS + i / 2 * HALF_ROWS + i % 2 * 8)] = outputs[i];
}

DEVICE void store_own(Window window, int place, const Element *elements) {
    UNROLLED for (int i = 0; i < 2; i++) {
        Pair pair = {{elements[2 * i], elements[2 * i + 1]}};
        window.own_row[place * TILE_PAIRS + i * PLANE_PAIRS] = pair;
    }
}

DEVICE void store_own_first(Window window, int place, Element element) {
    window.own_row[place * TILE_PAIRS].element[0] = element;
}

DEVICE void load_own(Window window, int place, Element *elements) {
    UNROLLED for (int i = 0; i < 2; i++) {
        Pair pair = window.own_row[place * TILE_PAIRS + i * PLANE_PAIRS];
        elements[2 * i] = pair.element[0];
        elements[2 * i + 1] = pair.element[1];
    }
}
