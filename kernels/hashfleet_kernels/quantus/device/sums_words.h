// Sums of a few elements in three words, folded back to 64 bits only at the end.

// low + top B^2.
typedef struct { u64 low; u32 top; } Sum;

DEVICE Sum widen(Element a) { Sum sum = {a, 0}; return sum; }
DEVICE Element fold(Sum a) { return fold_top(a.low, a.top); }

DEVICE Sum add(Sum a, Sum b) {
    a.top = carry_from_64(&a.low, b.low, a.top, b.top);
    return a;
}

DEVICE Sum add3(Sum a, Sum b, Sum c) {
    if (!THREE_WAY_CARRIES) return add(add(a, b), c);
    // Carrying after the low word lets NVIDIA's assembler add the upper words three at a time.
    u32 low = (u32)a.low;
    u64 upper = carry_to_64(&low, (u32)b.low, join(high_word(a.low), a.top), join(high_word(b.low), b.top));
    upper = carry_to_64(&low, (u32)c.low, upper, join(high_word(c.low), c.top));
    Sum sum = {join(low, (u32)upper), high_word(upper)};
    return sum;
}

// The external layer keeps NVIDIA's ALU busy and leaves its multiplier idle. The next two functions hide a
// constant from the assembler, which then has to use the multiplier.

// a + b, for two inputs of the layer. Their tops are 0. Using the multiplier gains 0.4% on an H100.
DEVICE Sum add_inputs(Sum a, Sum b) {
    if (THREE_WAY_CARRIES) a.top += hidden_zero();
    return add(a, b);
}

// a + 2 b. Using the multiplier gains 0.9% on an H100.
DEVICE Sum add_twice(Sum a, Sum b) {
    if (!THREE_WAY_CARRIES) return add3(a, b, b);
    u32 two = 2 + hidden_zero();
    u32 top = carry_from_64(&a.low, product((u32)b.low, two), a.top, 2 * b.top);
    u64 upper = product(high_word(b.low), two) + join(high_word(a.low), top);
    Sum sum = {join((u32)a.low, (u32)upper), high_word(upper)};
    return sum;
}

// fold(add(a, b)) in one instruction less. The low words are added last, together with the top's -1, so
// their carry can wrap the high word: this is wrong for 1 more value of it.
DEVICE Element fold_sum(Sum a, Sum b) {
    if (!THREE_WAY_CARRIES) return fold(add(a, b));
    u32 high = high_word(a.low);
    u32 top = carry_32(&high, high_word(b.low), a.top) + b.top;
    return join((u32)a.low, high) + join((u32)b.low, top) - top;
}

DEVICE Sum multiply_add_unfolded(Element a, Element b, Element c) { return widen(multiply_add(a, b, c)); }
