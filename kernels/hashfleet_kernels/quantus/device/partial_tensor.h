// The partial rounds in blocks of four, with all that is linear between blocks on tensor cores.
// tensor_tables.py explains the window of six tiles, and derives the matrices.

#define BLOCKS ((PARTIAL_ROUNDS + 3) / 4)
#define WINDOW_TILES 6

CONSTANT u64 PARTIAL_CONSTANTS[4 * BLOCKS] = {PARTIAL_CONSTANT_VALUES};
// What a block's S-box output 0 weighs in its inputs 2 and 3, and output 1 in input 3.
CONSTANT u64 BLOCK_WEIGHTS[3] = {BLOCK_WEIGHT_VALUES};

typedef struct { LOCAL Tile *window; GLOBAL const Matrix *matrices; } Workspace;

#define DECLARE_WORKSPACE(name, tables)                        \
    SHARED Tile windows[GROUP_SIZE / WARP * WINDOW_TILES];     \
    Workspace name = {windows + local_id() / WARP * WINDOW_TILES, (GLOBAL const Matrix *)(tables)}

// Four combinations of the window's first `tiles` tiles, in the form that `store_outputs` takes.
DEVICE void combine(Workspace *workspace, int tiles, Element *outputs, u32 lane) {
    ByteSums sums = {{{0}}};
    UNROLLED for (int tile = 0; tile < WINDOW_TILES; tile++)
        if (tile < 3 || tile < tiles) accumulate(&sums, workspace->window + tile, workspace->matrices + tile, lane);
    workspace->matrices += tiles;
    UNROLLED for (int i = 0; i < 4; i++) outputs[i] = from_byte_sums(sums.sum[i]);
}

// In: a block's S-box inputs, less what its own S-boxes add to them. Out: the S-box outputs.
// Each is scaled so that it enters the next input with weight 1. The last block has only two rounds.
DEVICE void run_block(int block, Element *x) {
    Sum y0 = sbox(x[0], PARTIAL_CONSTANTS[4 * block]);
    Sum y1 = sbox(fold(add(y0, widen(x[1]))), PARTIAL_CONSTANTS[4 * block + 1]);
    x[0] = fold(y0);
    x[1] = fold(y1);
    if (block == BLOCKS - 1) return;
    Sum from_y0 = multiply_add_unfolded(x[0], BLOCK_WEIGHTS[0], 0);
    Sum y2 = sbox(fold(add3(widen(x[2]), from_y0, y1)), PARTIAL_CONSTANTS[4 * block + 2]);
    x[2] = fold(y2);
    Sum earlier = add3(widen(x[3]), multiply_add_unfolded(x[0], BLOCK_WEIGHTS[1], 0),
                       multiply_add_unfolded(x[1], BLOCK_WEIGHTS[2], 0));
    x[3] = fold(sbox(fold(add(earlier, y2)), PARTIAL_CONSTANTS[4 * block + 3]));
}

// From the fourth full round's S-box outputs to the fifth's inputs. The whole warp must call this together.
DEVICE void partial_rounds(Workspace workspace, const Sum *input, Element *state) {
    u32 lane = local_id() % WARP;
    LOCAL Tile *window = workspace.window;
    UNROLLED for (int i = 0; i < WIDTH; i++) state[i] = fold(input[i]);
    UNROLLED for (int tile = 0; tile < 3; tile++) store_own(window + tile, state + 4 * tile, lane);
    warp_barrier();
    ROLLED for (int block = 0; block < BLOCKS; block++) {
        int oldest = block < 3 ? block : block - 3;
        Element x[4];
        combine(&workspace, block < 3 ? 3 + block : WINDOW_TILES, x, lane);
        warp_barrier();
        store_outputs(window + oldest, x, lane);
        warp_barrier();
        load_own(window + oldest, x, lane);
        run_block(block, x);
        store_own(window + 3 + oldest, x, lane);
        warp_barrier();
    }
    UNROLLED for (int tile = 0; tile < 3; tile++) combine(&workspace, WINDOW_TILES, state + 4 * tile, lane);
    warp_barrier();
    UNROLLED for (int tile = 0; tile < 3; tile++) store_outputs(window + tile, state + 4 * tile, lane);
    warp_barrier();
    UNROLLED for (int tile = 0; tile < 3; tile++) load_own(window + tile, state + 4 * tile, lane);
}
