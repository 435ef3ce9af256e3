// The partial rounds in blocks of four, with all that is linear between blocks on tensor cores.
// tensor_tables.py explains the heads and the window of six tiles, and derives the matrices.

#define BLOCKS ((PARTIAL_ROUNDS + 3) / 4)

CONSTANT u64 PARTIAL_CONSTANTS[PARTIAL_ROUNDS] = {PARTIAL_CONSTANT_VALUES};
// What a block's S-box output 0 weighs in its inputs 2 and 3, and output 1 in input 3.
CONSTANT u64 BLOCK_WEIGHTS[3] = {BLOCK_WEIGHT_VALUES};

// Turns a block's heads into its S-box outputs. Each is scaled to enter the next input with weight 1.
DEVICE void run_block(int block, Element *x) {
    x[0] = sbox(x[0], PARTIAL_CONSTANTS[4 * block]);
    x[1] = sbox(add_elements(x[1], x[0]), PARTIAL_CONSTANTS[4 * block + 1]);
    // The last block has only two rounds.
    if (block == BLOCKS - 1) return;
    x[2] = multiply_add(x[0], BLOCK_WEIGHTS[0], x[2]);
    x[3] = multiply_add(x[1], BLOCK_WEIGHTS[2], multiply_add(x[0], BLOCK_WEIGHTS[1], x[3]));
    x[2] = sbox(add_elements(x[2], x[1]), PARTIAL_CONSTANTS[4 * block + 2]);
    x[3] = sbox(add_elements(x[3], x[2]), PARTIAL_CONSTANTS[4 * block + 3]);
}

// From the fourth full round's S-box outputs to the fifth's inputs.
// All the threads that share a tile must call this together.
DEVICE void partial_rounds(Workspace workspace, const Sum *input, Element *state) {
    LOCAL Tile *heads = workspace.window, *outputs = heads + STATE_TILES;
    UNROLLED for (int i = 0; i < WIDTH; i++) state[i] = fold(input[i]);
    UNROLLED for (int tile = 0; tile < STATE_TILES; tile++) store_own(heads + tile, state + 4 * tile);
    warp_barrier();
    ROLLED for (int block = 0; block < BLOCKS; block++) {
        int oldest = block < STATE_TILES ? block : block - STATE_TILES;
        Element x[4];
        combine_heads(&workspace, min(STATE_TILES + block, WINDOW_TILES), x);
        warp_barrier();
        store_outputs(heads + oldest, x);
        warp_barrier();
        load_own(heads + oldest, x);
        run_block(block, x);
        store_own(outputs + oldest, x);
        warp_barrier();
    }
    combine_state(&workspace);
    warp_barrier();
    UNROLLED for (int tile = 0; tile < STATE_TILES; tile++) load_own(heads + tile, state + 4 * tile);
}
