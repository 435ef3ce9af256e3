#ifndef as_element
#define as_element(value) (value)
#endif

CONSTANT u64 DIAGONAL[WIDTH] = {DIAGONAL_VALUES};

// Each thread takes twelve elements, which start with a, b and c. It gives a b + c, a b, a^2, a k + c for each
// k of the diagonal, and the external layer of each element times one, followed by its first element again.
KERNEL(1) probe(GLOBAL const u64 *inputs, GLOBAL u64 *outputs, u64 unbias) {
    Element x[WIDTH], results[RESULTS];
    Sum sums[WIDTH];
    for (int i = 0; i < WIDTH; i++) x[i] = as_element(inputs[global_id() * WIDTH + i]);
    results[0] = multiply_add(x[0], x[1], x[2]);
    results[1] = multiply(x[0], x[1]);
    results[2] = square(x[0]);
    for (int i = 0; i < WIDTH; i++) results[3 + i] = multiply_constant_add(x[0], DIAGONAL[i], x[2]);
    for (int i = 0; i < WIDTH; i++) sums[i] = multiply_add_unfolded(x[i], 1, unbias);
    external_layer(sums, results + 3 + WIDTH);
    results[RESULTS - 1] = first_of_external_layer(sums);
    for (int i = 0; i < RESULTS; i++) {
        u64 lanes[LANES];
        store_lanes(results[i], lanes);
        outputs[global_id() * RESULTS + i] = lanes[LANES - 1];
    }
}
