#ifndef as_element
#define as_element(value) (value)
#endif

// Each thread takes twelve elements, and gives a b + c, a^2, and the external layer of each element times one.
KERNEL(1) probe(GLOBAL const u64 *inputs, GLOBAL u64 *outputs, u64 unbias) {
    Element x[WIDTH], results[2 + WIDTH];
    Sum sums[WIDTH];
    for (int i = 0; i < WIDTH; i++) x[i] = as_element(inputs[global_id() * WIDTH + i]);
    results[0] = multiply_add(x[0], x[1], x[2]);
    results[1] = square(x[0]);
    for (int i = 0; i < WIDTH; i++) sums[i] = multiply_add_unfolded(x[i], 1, unbias);
    external_layer(sums, results + 2);
    for (int i = 0; i < 2 + WIDTH; i++) {
        u64 lanes[LANES];
        store_lanes(results[i], lanes);
        outputs[global_id() * (2 + WIDTH) + i] = lanes[LANES - 1];
    }
}
