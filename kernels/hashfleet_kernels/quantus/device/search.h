// The search: two permutations for each try on a nonce line, giving the hash's top 64 bits.

// The full rounds of both permutations, numbered straight through.
#define FULL_ROUNDS 16
#define PRIME 0xffffffff00000001ul

CONSTANT u64 FULL_CONSTANTS[FULL_ROUNDS * WIDTH] = {FULL_CONSTANT_VALUES};

// The first round's S-box outputs on one nonce line, from `line_argument` in schedule.py. Only elements 0 and 4
// depend on the try; `rising` and `falling` are their inputs at the line's start and at its end.
typedef struct { u64 rising, falling, outputs[WIDTH]; } Line;

DEVICE Sum moving_output(u64 input, Element steps, u64 added) {
    return sbox(fold(add(widen(input), widen(LINE_SLOPE * steps))), added);
}

// One loop serves both permutations, which keeps the code within a GPU's instruction cache.
DEVICE Element first_hash_element(Workspace workspace, const Line *line, Element try_number) {
    Element state[WIDTH];
    Sum outputs[WIDTH];
    UNROLLED for (int i = 0; i < WIDTH; i++) outputs[i] = widen(line->outputs[i]);
    outputs[0] = moving_output(line->rising, try_number, FULL_CONSTANTS[0]);
    outputs[4] = moving_output(line->falling, LINE_LENGTH - try_number, FULL_CONSTANTS[4]);
    ROLLED for (int round = 1; round < FULL_ROUNDS; round++) {
        if (round % 8 == 4) {
            partial_rounds(workspace, outputs, state);
        } else {
            // The first permutation ends with the layer that the second begins with.
            if (round == 8) {
                external_layer(outputs, state);
                UNROLLED for (int i = 0; i < WIDTH; i++) outputs[i] = widen(state[i]);
            }
            external_layer(outputs, state);
        }
        UNROLLED for (int i = 0; i < WIDTH; i++) outputs[i] = sbox(state[i], FULL_CONSTANTS[round * WIDTH + i]);
    }
    // The compiler keeps only the row that is used.
    external_layer(outputs, state);
    return state[0];
}

// The element is written little-endian, and the hash is read big-endian.
DEVICE u64 hash_top(u64 element) {
    u64 x = element >= PRIME ? element - PRIME : element;
    x = (x & 0x00ff00ff00ff00fful) << 8 | (x >> 8 & 0x00ff00ff00ff00fful);
    x = (x & 0x0000ffff0000fffful) << 16 | (x >> 16 & 0x0000ffff0000fffful);
    return x << 32 | x >> 32;
}

// Threads past `count` hash too, since tensor cores need whole warps, and report nothing.
KERNEL(GROUP_SIZE) search(Line line, u32 first, u32 count, u64 target_top, GLOBAL const u32 *tables, GLOBAL u32 *hits) {
    DECLARE_WORKSPACE(workspace, tables);
    u32 offset = global_id() * LANES;
    u64 elements[LANES];
    store_lanes(first_hash_element(workspace, &line, (u64)(first + offset) + LANE_NUMBERS), elements);
    for (u32 lane = 0; lane < LANES; lane++)
        if (hash_top(elements[lane]) <= target_top && offset + lane < count) report_hit(hits, offset + lane);
}
