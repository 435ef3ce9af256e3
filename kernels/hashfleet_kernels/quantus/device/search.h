// The search: two permutations for each try on a nonce line, giving the hash's top 64 bits.

// The full rounds of both permutations, numbered straight through. They come in runs of four.
#define FULL_ROUNDS 16
#define PRIME 0xffffffff00000001ul

// The rows of rounds 1 to 15; the host adds round 0's.
CONSTANT u64 FULL_CONSTANTS[(FULL_ROUNDS - 1) * WIDTH] = {FULL_CONSTANT_VALUES};

// What all tries on one nonce line share, from `line_argument` in schedule.py. Only S-boxes 0 and 4 of round
// 0 depend on the try. `rising` and `falling` are their inputs at the line's two ends, and `state` is round
// 1's input as it would be if both gave 0.
typedef struct { u64 rising, falling, state[WIDTH]; } Line;

DEVICE Sum moving_output(u64 input, Element steps) {
    return widen(bare_sbox(fold_sum(widen(input), widen(LINE_SLOPE * steps))));
}

// Gives round 1's input. Columns 0 and 4 of the external layer are multiples of (2 1 1 3) in each group.
DEVICE void first_round(const Line *line, Element try_number, Element *state) {
    Sum a = moving_output(line->rising, try_number), b = moving_output(line->falling, LINE_LENGTH - try_number);
    Sum both = add(a, b), by_group[3] = {add(both, a), add(both, b), both};
    UNROLLED for (int group = 0; group < 3; group++) {
        Sum once = by_group[group], twice = add(once, once);
        Sum moved[4] = {twice, once, once, add(twice, once)};
        UNROLLED for (int k = 0; k < 4; k++)
            state[4 * group + k] = fold_sum(moved[k], widen(line->state[4 * group + k]));
    }
}

DEVICE void sbox_layer(int round, const Element *state, Sum *outputs) {
    EACH_PRODUCT for (int i = 0; i < WIDTH; i++)
        outputs[i] = sbox_unfolded(state[i], FULL_CONSTANTS[(round - 1) * WIDTH + i]);
}

// One loop serves both permutations, which keeps the code within a GPU's instruction cache.
// No loop here may be left from its middle, since that makes PoCL 7.1 abort.
DEVICE Element first_hash_element(Workspace workspace, const Line *line, Element try_number) {
    Element state[WIDTH];
    Sum outputs[WIDTH];
    first_round(line, try_number, state);
    ROLLED for (int round = 1; round < FULL_ROUNDS;) {
        // Each pass runs up to the end of a run of four rounds.
        if (round & 4) {
            partial_rounds(workspace, outputs, state);
        } else if (round > 1) {
            // The first permutation ends with an external layer, and the second begins with one.
            // Merging the two gains under 0.5% on an H100.
            external_layer(outputs, state);
            UNROLLED for (int i = 0; i < WIDTH; i++) outputs[i] = widen(state[i]);
            external_layer(outputs, state);
        }
        ROLLED do {
            sbox_layer(round, state, outputs);
            external_layer(outputs, state);
        } while ((++round & 3) != 3);
        sbox_layer(round++, state, outputs);
    }
    return first_of_external_layer(outputs);
}

// The element is written little-endian, and the hash is read big-endian.
DEVICE u64 hash_top(u64 element) {
    u64 x = element >= PRIME ? element - PRIME : element;
    x = (x & 0x00ff00ff00ff00fful) << 8 | (x >> 8 & 0x00ff00ff00ff00fful);
    x = (x & 0x0000ffff0000fffful) << 16 | (x >> 16 & 0x0000ffff0000fffful);
    return x << 32 | x >> 32;
}

// Left to itself, CUDA's assembler saves registers and then runs out of carry flags, which costs a fifth.
#if IS_CUDA
#define BOUNDS GROUP_SIZE, RESIDENT_GROUPS
#else
#define BOUNDS GROUP_SIZE
#endif

KERNEL(BOUNDS) search(Line line, u32 first, u32 count, u64 target_top, GLOBAL const u32 *tables,
                      GLOBAL u32 *hits) {
    if (launch_is_stopped(hits)) return;
    DECLARE_WORKSPACE(workspace, tables);
    // A thread takes several turns if its group stays resident, or if a CPU's vectors have under 8 lanes.
    // Only the `wgmma` form stays resident, since that slows the `mma` form by 7% on an H100.
    // Tensor cores need whole groups, so threads past `count` hash too, and report nothing.
    ROLLED for (u32 start = group_id() * GROUP_SIZE * LANES; start < count; start += global_size() * LANES) {
        u32 offset = start + local_id() * LANES;
        u64 elements[LANES];
        store_lanes(first_hash_element(workspace, &line, (u64)(first + offset) + LANE_NUMBERS), elements);
        for (u32 lane = 0; lane < LANES; lane++)
            if (hash_top(elements[lane]) <= target_top && offset + lane < count)
                report_hit(hits, offset + lane);
    }
}
