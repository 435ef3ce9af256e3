// The partial rounds in blocks of four, with all that is linear between blocks on tensor cores.
// tensor_tables.py explains the opening, the heads, the results and the window, and derives the matrices.
//
// Only the newest tile of results has to wait for a block's S-boxes. The products of the other tiles are
// started first, so that the tensor cores work while each S-box waits for the one before it.
//
// On an H100, nothing measurable is gained by skipping the one tile product whose matrix is zero, by sharing the
// closing state's tile loads, or by having five or six groups on a multiprocessor.

#define BLOCKS (PARTIAL_ROUNDS / 4)

CONSTANT u64 PARTIAL_CONSTANTS[1] = {PARTIAL_CONSTANT_VALUES};
CONSTANT u64 OPENING_WEIGHTS[2] = {OPENING_WEIGHT_VALUES};
CONSTANT u64 BLOCK_WEIGHTS[3] = {BLOCK_WEIGHT_VALUES};

// The first two rounds, from the fourth full round's S-box outputs.
DEVICE void run_opening(const Sum *input, Element *results) {
    Sum columns[4];
    UNROLLED for (int k = 0; k < 4; k++) columns[k] = add3(input[k], input[k + 4], input[k + 8]);
    Element total = fold_sum(add(columns[0], columns[1]), add(columns[2], columns[3]));
    results[0] = first_of_external_layer(input);
    results[1] = sbox(results[0], PARTIAL_CONSTANTS[0]);
    Element others = multiply_add(total, OPENING_WEIGHTS[0], results[0]);
    results[2] = bare_sbox(multiply_add(results[1], OPENING_WEIGHTS[1], others));
    results[3] = 1;
}

// Each S-box's last product adds the rest of the next input, which costs nothing.
DEVICE void run_block(const Element *heads, Element *results) {
    results[0] = sbox(heads[0], heads[1]);
    results[1] = sbox(results[0], multiply_add(results[0], BLOCK_WEIGHTS[0], heads[2]));
    Element rest = multiply_add(results[0], BLOCK_WEIGHTS[1], heads[3]);
    results[2] = sbox(results[1], multiply_add(results[1], BLOCK_WEIGHTS[2], rest));
    results[3] = bare_sbox(results[2]);
}

// The places of three tiles of one kind are used in turn.
DEVICE int next_place(int place) { return place == STATE_TILES - 1 ? 0 : place + 1; }

DEVICE void start_with_heads(Workspace *workspace, u32 *sums) {
    UNROLLED for (int place = 0; place < STATE_TILES; place++) add_product(workspace, place, place == 0, sums);
}

// Starts a combination with all of the window but the results at the place `newest`.
DEVICE void start_combination(Workspace *workspace, int newest, u32 *sums) {
    start_with_heads(workspace, sums);
    add_product(workspace, STATE_TILES + next_place(newest), false, sums);
    add_product(workspace, STATE_TILES + next_place(next_place(newest)), false, sums);
}

// Ends a combination with the results at the place `newest`, and gives this lane's share of it.
DEVICE void finish_combination(Workspace *workspace, int newest, u32 *sums, Element *outputs) {
    add_product(workspace, STATE_TILES + newest, false, sums);
    await_sums(sums);
    read_outputs(sums, outputs);
}

// From the fourth full round's S-box outputs to the fifth's inputs.
// All the threads that share a tile must call this together.
DEVICE void partial_rounds(Workspace workspace, const Sum *input, Element *state) {
    Window window = workspace.window;
    u32 sums[LANE_SUMS];
    Element heads[4], results[4], outputs[WIDTH];

    UNROLLED for (int i = 0; i < WIDTH; i++) state[i] = fold(input[i]);
    UNROLLED for (int tile = 0; tile < STATE_TILES; tile++) store_own(window, tile, state + 4 * tile);
    publish_tiles();
    start_with_heads(&workspace, sums);
    run_opening(input, results);
    int place = STATE_TILES - 1;
    store_own(window, STATE_TILES + place, results);
    publish_tiles();
    finish_combination(&workspace, place, sums, outputs);

    // Unrolling the blocks makes 70 KB of code, which is 7% slower on an H100.
    ROLLED for (int block = 0; block < BLOCKS; block++) {
        place = next_place(place);
        store_outputs(window, place, outputs);
        store_own_first(window, next_place(place), 1);
        publish_tiles();
        load_own(window, place, heads);
        start_combination(&workspace, place, sums);
        run_block(heads, results);
        store_own(window, STATE_TILES + place, results);
        publish_tiles();
        finish_combination(&workspace, place, sums, outputs);
    }

    // The last block's combination was the first tile of the state.
    UNROLLED for (int tile = 1; tile < STATE_TILES; tile++) {
        publish_tiles();
        start_combination(&workspace, place, sums);
        finish_combination(&workspace, place, sums, outputs + 4 * tile);
    }
    warp_barrier();
    UNROLLED for (int tile = 0; tile < STATE_TILES; tile++) store_outputs(window, tile, outputs + 4 * tile);
    warp_barrier();
    UNROLLED for (int tile = 0; tile < STATE_TILES; tile++) load_own(window, tile, state + 4 * tile);
}
