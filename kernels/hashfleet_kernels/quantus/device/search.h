// The search: two permutations for each try on a nonce line, giving the hash's top 64 bits.

// The full rounds of both permutations, numbered straight through.
#define FULL_ROUNDS 16
#define PRIME 0xffffffff00000001ul

CONSTANT u64 FULL_CONSTANTS[FULL_ROUNDS * WIDTH] = {FULL_CONSTANT_VALUES};

// What `line_argument` in schedule.py works out for one extranonce.
typedef struct { u64 rising, falling, rest[WIDTH]; } Line;

// Only elements 0 and 4 move along the line. The layer gives the three groups 2a + b, a + 2b and a + b of
// their S-box outputs, and the rows of a group 2, 1, 1 and 3 times that.
DEVICE void first_round(const Line *line, Element try_number, Element *state) {
    Sum a = sbox(fold(add(widen(line->rising), widen(LINE_SLOPE * try_number))), 0);
    Sum b = sbox(fold(add(widen(line->falling), widen(LINE_SLOPE * (LINE_LENGTH - try_number)))), 0);
    Sum both = add(a, b), moving[3] = {add(both, a), add(both, b), both};
    UNROLLED for (int group = 0; group < 3; group++) {
        Sum once = moving[group], twice = add(once, once), rows[4] = {twice, once, once, add(twice, once)};
        UNROLLED for (int k = 0; k < 4; k++) state[4 * group + k] = fold(add(rows[k], widen(line->rest[4 * group + k])));
    }
}

// One loop serves both permutations, which keeps the code within a GPU's instruction cache.
DEVICE Element first_hash_element(Workspace workspace, const Line *line, Element try_number) {
    Element state[WIDTH];
    Sum powers[WIDTH];
    first_round(line, try_number, state);
    ROLLED for (int round = 1;; round++) {
        UNROLLED for (int i = 0; i < WIDTH; i++) powers[i] = sbox(state[i], FULL_CONSTANTS[round * WIDTH + i]);
        if (round == FULL_ROUNDS - 1) break;
        if (round % 8 == 3) {
            partial_rounds(workspace, powers, state);
            continue;
        }
        // The first permutation ends with the layer that the second begins with.
        ROLLED for (bool again = round == 7;; again = false) {
            external_layer(powers, state);
            if (!again) break;
            UNROLLED for (int i = 0; i < WIDTH; i++) powers[i] = widen(state[i]);
        }
    }
    // The compiler keeps only the row that is used.
    external_layer(powers, state);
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
