// The S-box and the external layer. schedule.py moves each round constant back to the S-box before it,
// where a multiplication adds it for nothing.

#define WIDTH 12
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
// A GPU must unroll to keep the state in registers. A CPU's would not fit, and it compiles loops far sooner.
#if IS_CPU
#define EACH_PRODUCT ROLLED
#else
#define EACH_PRODUCT UNROLLED
#endif

// x^7 + added, as x^3 x^4: neither waits for the other.
DEVICE Element sbox(Element x, u64 added) {
    Element x2 = square(x);
    return multiply_add(multiply(x, x2), square(x2), added);
}

// x^7 alone.
DEVICE Element bare_sbox(Element x) {
    Element x2 = square(x);
    return multiply(multiply(x, x2), square(x2));
}

DEVICE Sum sbox_unfolded(Element x, u64 added) {
    Element x2 = square(x);
    return multiply_add_unfolded(multiply(x, x2), square(x2), added);
}

// The rows (2 3 1 1), (1 2 3 1), (1 1 2 3) and (3 1 1 2).
DEVICE void mix_four(const Sum *x, Sum *y) {
    Sum x01 = add_inputs(x[0], x[1]), x23 = add_inputs(x[2], x[3]);
    Sum x01123 = add3(x01, x23, x[1]), x01233 = add3(x01, x23, x[3]);
    y[0] = add(x01123, x01);
    y[1] = add_twice(x01123, x[2]);
    y[2] = add(x01233, x23);
    y[3] = add_twice(x01233, x[0]);
}

// A row's weights add up to 28, so no sum is more than 28 times the largest input.
DEVICE void external_layer(const Sum *input, Element *state) {
    Sum mixed[WIDTH];
    UNROLLED for (int group = 0; group < WIDTH; group += 4) mix_four(input + group, mixed + group);
    UNROLLED for (int k = 0; k < 4; k++) {
        Sum column = add3(mixed[k], mixed[k + 4], mixed[k + 8]);
        UNROLLED for (int group = 0; group < WIDTH; group += 4)
            state[group + k] = fold_sum(mixed[group + k], column);
    }
}

// Element 0 of the external layer. Mixing after the columns are added leaves one row of one group to work out.
DEVICE Element first_of_external_layer(const Sum *input) {
    Sum x[4];
    UNROLLED for (int k = 0; k < 4; k++) x[k] = add(add3(input[k], input[k + 4], input[k + 8]), input[k]);
    Sum x01 = add(x[0], x[1]);
    return fold_sum(add3(x01, x01, x[1]), add(x[2], x[3]));
}
