// The partial rounds, one at a time, on any device.

CONSTANT u64 DIAGONAL[WIDTH] = {DIAGONAL_VALUES};
CONSTANT u64 PARTIAL_CONSTANTS[PARTIAL_ROUNDS] = {PARTIAL_CONSTANT_VALUES};

// This form keeps everything in registers.
typedef int Workspace;
#define DECLARE_WORKSPACE(name, tables) Workspace name = 0

// From the fourth full round's S-box outputs to the fifth's inputs.
DEVICE void partial_rounds(Workspace workspace, const Sum *input, Element *state) {
    external_layer(input, state);
    ROLLED for (int round = 0; round < PARTIAL_ROUNDS; round++) {
        Sum others = widen(state[1]);
        UNROLLED for (int i = 2; i < WIDTH; i += 2)
            others = add3(others, widen(state[i]), widen(state[i + 1]));
        state[0] = sbox(state[0], PARTIAL_CONSTANTS[round]);
        Element total = fold_sum(others, widen(state[0]));
        EACH_PRODUCT for (int i = 0; i < WIDTH; i++)
            state[i] = multiply_constant_add(state[i], DIAGONAL[i], total);
    }
}
