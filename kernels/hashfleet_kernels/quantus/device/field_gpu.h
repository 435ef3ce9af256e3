// Goldilocks products in a GPU's 32-bit words.
//
// With B = 2^32 the prime is p = B^2 - B + 1, so B^2 = B - 1 and B^3 = -1.
// An Element is any 64-bit value, not necessarily below p.
//
// Each function leaves out a last carry that is needed only at the very edges of 64 bits, and says for how
// many of a word's 2^32 values it is then wrong. docs/kernels-quantus.md adds these up.

#define LANES 1
#define LANE_NUMBERS 0
#define store_lanes(value, array) (array)[0] = (value)

typedef u64 Element;

// low + top B^2. Wrong for `top` values of the high word.
DEVICE Element fold_top(u64 low, u32 top) { return subtract_word(join((u32)low, high_word(low) + top), top); }

// Wrong only when both terms are above 2^64 - 2^32.
DEVICE Element add_elements(Element a, Element b) {
    u32 top = carry_from_64(&a, b, 0, 0);
    return fold_top(a, top);
}

// w0 + w1 B + w2 B^2 + w3 B^3 = w0 + middle B - w2 - w3, where middle = w1 + w2 is below 3 B.
typedef struct { u32 w0, w2, w3; u64 middle; } Product;

// a b + c, exactly. `adds` is a constant, false for a c of 0, which the compiler cannot see into the carries.
DEVICE Product long_multiply(Element a, Element b, Element c, bool adds) {
    u64 low = product((u32)a, (u32)b), high = product(high_word(a), high_word(b));
    u64 cross = product((u32)a, high_word(b));
    Product p;
    p.w3 = carry_from_64(&cross, product(high_word(a), (u32)b), high_word(high), 0);
    p.w2 = (u32)high;
    if (adds) p.w3 = carry_twice(&low, c, &p.w2, high_word(cross), p.w3);
    else p.w3 = carry_32(&p.w2, high_word(cross), p.w3);
    p.w0 = (u32)low;
    // w1 is left as two words, so that one three-way addition gives all of the middle's carries.
    p.middle = add_words(high_word(low), (u32)cross, p.w2);
    return p;
}

// Wrong for at most 2 values of the high word, and 2 of w3.
DEVICE Element reduce(Product p) {
    u32 top = high_word(p.middle);
    return settle(p.w0, (u32)p.middle, top, p.w2, p.w3 + top);
}

DEVICE Element multiply(Element a, Element b) { return reduce(long_multiply(a, b, 0, false)); }
DEVICE Element multiply_add(Element a, Element b, Element c) { return reduce(long_multiply(a, b, c, true)); }

// Three products in place of four. Wrong for at most 2 values of the high word, and 1 of w2.
DEVICE Element square(Element a) {
    u64 low = product((u32)a, (u32)a), cross = product((u32)a, high_word(a));
    u32 w1 = high_word(low);
    u64 high = carry_to_64(&w1, (u32)cross << 1, product(high_word(a), high_word(a)), cross >> 31);
    // A carry out of w1 + w2 is one more B^2, so it joins w2 before w2 is used.
    u32 trial = w1, w2 = carry_32(&trial, (u32)high, (u32)high);
    return settle((u32)low, w1, w2, w2, high_word(high));
}
