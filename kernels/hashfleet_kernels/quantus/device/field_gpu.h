// Goldilocks products in a GPU's 32-bit words.
//
// With B = 2^32 the prime is p = B^2 - B + 1, so B^2 = B - 1 and B^3 = -1. A product's four words
// w0 + w1 B + w2 B^2 + w3 B^3 therefore reduce to (w0 - w2 - w3) + (w1 + w2) B.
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

// low + (high + gained) B - a - b, modulo 2^64. Subtracting -gained keeps it to three 64-bit terms.
DEVICE u64 settle(u32 low, u32 high, u32 gained, u32 a, u32 b) {
    return join(low, high) - join(a, -gained) - b;
}

// Wrong for at most 2 values of the high word, and 1 of w2 or w3.
DEVICE Element reduce_words(u32 w0, u32 w1, u32 w2, u32 w3) {
    // A carry out of w1 + w2 is one more B^2, so it joins w2 before w2 is used.
    u32 trial = w1;
    if (THREE_WAY_CARRIES) {
        w2 = carry_32(&trial, w2, w2);
        return settle(w0, w1, w2, w2, w3);
    }
    // With w3 added to w2, the high word gains w3 too much, and the subtraction takes that off again.
    w3 = carry_twice(&trial, w2, &w2, w3, w3);
    return join(w0, w1 + w2) - join(w2, w3);
}

// A product's words, with middle = w1 + w2, which is below 3 B.
typedef struct { u32 w0, w2, w3; u64 middle; } Product;

// a b + c, exactly. `adds` is a constant, false for a c of 0, which the compiler cannot see into the carries.
DEVICE Product long_multiply(Element a, Element b, Element c, bool adds) {
    u64 low = product((u32)a, (u32)b), high = product(high_word(a), high_word(b));
    u64 cross = product((u32)a, high_word(b));
    Product p;
    p.w3 = carry_from_64(&cross, product(high_word(a), (u32)b), high_word(high), 0);
    p.w2 = (u32)high;
    if (adds) p.w3 = carry_twice_from_64(&low, c, &p.w2, high_word(cross), p.w3);
    else p.w3 = carry_32(&p.w2, high_word(cross), p.w3);
    p.w0 = (u32)low;
    // w1 is left as two words, so that one three-way addition gives all of the middle's carries.
    p.middle = (u64)high_word(low) + (u32)cross + p.w2;
    return p;
}

// a b + c, with `adds` as above. Wrong for at most 2 values of the high word, and 2 of w3.
// This could take 9 or 10 instructions, but we found no way to write the signs and carries for that in PTX.
DEVICE Element reduced_product(Element a, Element b, Element c, bool adds) {
    if (THREE_WAY_CARRIES) {
        Product p = long_multiply(a, b, c, adds);
        u32 top = high_word(p.middle);
        return settle(p.w0, (u32)p.middle, top, p.w2, p.w3 + top);
    }
    u64 low = product((u32)a, (u32)b), high = product(high_word(a), high_word(b));
    if (adds) high = carry_64(&low, c, high);
    u64 cross = product((u32)a, high_word(b));
    u32 w3 = carry_from_64(&cross, product(high_word(a), (u32)b), high_word(high), 0);
    u32 w1 = high_word(low), w2 = (u32)high;
    w3 = carry_twice(&w1, (u32)cross, &w2, high_word(cross), w3);
    return reduce_words((u32)low, w1, w2, w3);
}

DEVICE Element multiply(Element a, Element b) { return reduced_product(a, b, 0, false); }
DEVICE Element multiply_add(Element a, Element b, Element c) { return reduced_product(a, b, c, true); }

// Three products in place of four. Wrong where `reduce_words` is.
// On an H100, a reduction in 10 instructions is 1 to 3% slower, since it has one more ALU instruction or wide
// multiply. Moving the shifts from the ALU to the multiplier is 3% slower.
DEVICE Element square(Element a) {
    u64 low = product((u32)a, (u32)a), cross = product((u32)a, high_word(a));
    u32 w1 = high_word(low);
    u64 high = carry_to_64(&w1, (u32)cross << 1, product(high_word(a), high_word(a)), cross >> 31);
    return reduce_words((u32)low, w1, (u32)high, high_word(high));
}

// k B in 64 bits, for a constant k below p. The compiler works this out.
DEVICE u64 times_base(u64 k) {
    u64 sum = (k >> 32) + (u32)k, top = sum >> 32;
    return ((sum + top) << 32) - (k >> 32) - top;
}

// a0 f + a1 g + added, modulo 2^64, with its carry added to `*carries`. The compiler knows f and g, and
// about half of all such pairs are too small to carry.
DEVICE u64 dot_product(Element a, u32 f, u32 g, u32 added, u32 *carries) {
    u64 sum = product((u32)a, f) + added, more = product(high_word(a), g);
    if ((u64)f + g < (u64)1 << 32) return sum + more;
    *carries = carry_from_64(&sum, more, *carries, 0);
    return sum;
}

// a k + c for a constant k, as a0 k + a1 (k B) + c. That is lower + upper B, whose w3 is at most 1, so less
// is left to reduce. Wrong for at most 3 values of the high word, and 4 of w2.
DEVICE Element multiply_constant_add(Element a, u64 k, Element c) {
    u64 shifted = times_base(k);
    u32 w3 = 0;
    u64 upper = dot_product(a, k >> 32, shifted >> 32, high_word(c), &w3);
    u32 w2 = high_word(upper);
    // A three-way addition has room for c's low word, which costs less there than in a product.
    u64 lower = dot_product(a, (u32)k, (u32)shifted, THREE_WAY_CARRIES ? 0 : (u32)c, &w2);
    u32 w0 = (u32)lower, w1 = high_word(lower);
    // The carries out of w1 + w2 weigh B^2, so `top` is w2 with them.
    if (THREE_WAY_CARRIES) {
        u64 middle = join(w1, w2) + (u32)upper + w2;
        u32 top = high_word(middle);
        return join(w0, (u32)middle) + join((u32)c, top) - join(top + w3, w2);
    }
    w2 = carry_32(&w1, (u32)upper, w2);
    u32 trial = w1, top = carry_32(&trial, w2, w2);
    return subtract_word(join(w0, w1 + top), top + w3);
}
