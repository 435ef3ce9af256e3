// Goldilocks arithmetic in a GPU's 32-bit words.
//
// With B = 2^32 the prime is p = B^2 - B + 1, so B^2 = B - 1 and B^3 = -1.
// An Element is any 64-bit value, not necessarily below p.
//
// Each function leaves out the last carry out of 64 bits, and says how many of the 2^32 values of a result's
// high word need it. docs/kernels-quantus.md adds these up.

#define LANES 1
#define LANE_NUMBERS 0
#define store_lanes(value, array) (array)[0] = (value)

typedef u64 Element;

// low + top B^2: a sum of a few elements.
typedef struct { u64 low; u32 top; } Sum;

#if HAS_PTX

// The optimiser cannot see through these, which keeps words in place and products 32 by 32 bits.
DEVICE u64 join(u32 low, u32 high) {
    u64 value;
    asm("mov.b64 %0, {%1, %2};" : "=l"(value) : "r"(low), "r"(high));
    return value;
}

DEVICE u32 high_word(u64 value) {
    u32 low, high;
    asm("mov.b64 {%0, %1}, %2;" : "=r"(low), "=r"(high) : "l"(value));
    return high;
}

DEVICE u64 product(u32 a, u32 b) {
    u64 value;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(value) : "r"(a), "r"(b));
    return value;
}

DEVICE Sum add(Sum a, Sum b) {
    asm("add.cc.u64 %0, %0, %2; addc.u32 %1, %1, %3;" : "+l"(a.low), "+r"(a.top) : "l"(b.low), "r"(b.top));
    return a;
}

// *low += word, and returns high + more + the carry.
DEVICE u64 add_carrying(u32 *low, u32 word, u64 high, u64 more) {
    asm("add.cc.u32 %0, %0, %2; addc.u64 %1, %1, %3;" : "+r"(*low), "+l"(high) : "r"(word), "l"(more));
    return high;
}

// *low += word, and returns high + the carry.
DEVICE u32 carry_into(u32 *low, u32 word, u32 high) {
    asm("add.cc.u32 %0, %0, %2; addc.u32 %1, %1, 0;" : "+r"(*low), "+r"(high) : "r"(word));
    return high;
}

#else

DEVICE u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }
DEVICE u32 high_word(u64 value) { return (u32)(value >> 32); }
DEVICE u64 product(u32 a, u32 b) { return (u64)a * b; }

DEVICE Sum add(Sum a, Sum b) {
    a.low += b.low;
    a.top += b.top + (a.low < b.low);
    return a;
}

DEVICE u64 add_carrying(u32 *low, u32 word, u64 high, u64 more) {
    *low += word;
    return high + more + (*low < word);
}

DEVICE u32 carry_into(u32 *low, u32 word, u32 high) { return (u32)add_carrying(low, word, high, 0); }

#endif

DEVICE Sum widen(Element a) { Sum sum = {a, 0}; return sum; }

// Carrying after the low word lets NVIDIA's assembler add the upper words three at a time.
DEVICE Sum add3(Sum a, Sum b, Sum c) {
    u32 low = (u32)a.low;
    u64 upper = add_carrying(&low, (u32)b.low, join(high_word(a.low), a.top), join(high_word(b.low), b.top));
    upper = add_carrying(&low, (u32)c.low, upper, join(high_word(c.low), c.top));
    Sum sum = {join(low, (u32)upper), high_word(upper)};
    return sum;
}

// Wrong for `top` values of the high word.
DEVICE Element fold(Sum a) { return join((u32)a.low, high_word(a.low) + a.top) - a.top; }

// a b + c = w0 + w1 B + w2 B^2 + w3 B^3 = (w0 + (w1 + w2) B) - w2 - w3. The bracket is a Sum with top <= 2.
typedef struct { Sum bracket; u32 w2, w3; } Product;

DEVICE Product long_multiply(Element a, Element b, Element c) {
    // A product of two words has room for one more.
    u64 low = product((u32)a, (u32)b) + (u32)c;
    u64 cross = product((u32)a, high_word(b)) + high_word(c);
    u64 high = product(high_word(a), high_word(b));
    Sum above = {cross, high_word(high)};
    above = add(above, widen(product(high_word(a), (u32)b)));
    u32 w2 = (u32)high;
    u32 w3 = carry_into(&w2, high_word(above.low), above.top);
    // w1 is left as two words, so that one three-way addition gives all of the bracket's carries.
    u64 middle = (u64)high_word(low) + (u32)above.low + w2;
    Product result = {{join((u32)low, (u32)middle), high_word(middle)}, w2, w3};
    return result;
}

// Out: top <= 2. Wrong for 2 values of the high word.
DEVICE Sum multiply_add_unfolded(Element a, Element b, Element c) {
    Product p = long_multiply(a, b, c);
    p.bracket.low = p.bracket.low - p.w2 - p.w3;
    return p.bracket;
}

// Wrong for at most 2 values of the high word, and may be when both factors are above 2^64 - 2^34.
DEVICE Element multiply_add(Element a, Element b, Element c) {
    Product p = long_multiply(a, b, c);
    u32 top = p.bracket.top;
    return join((u32)p.bracket.low, high_word(p.bracket.low) + top) - p.w2 - (p.w3 + top);
}

DEVICE Element multiply(Element a, Element b) { return multiply_add(a, b, 0); }

// w0 + w1 B + high B^2. A carry out of w1 + w2 is one more B^2, so it joins w2 before w2 is used.
// Wrong for at most 2 values of the high word, and 1 of w2.
DEVICE Element reduce(u32 w0, u32 w1, u64 high) {
    u32 trial = w1;
    u32 w2 = carry_into(&trial, (u32)high, (u32)high);
    return join(w0, w1 + w2) - w2 - high_word(high);
}

DEVICE Element square(Element a) {
    u64 low = product((u32)a, (u32)a), cross = product((u32)a, high_word(a));
    u32 w1 = high_word(low);
    u64 high = add_carrying(&w1, (u32)cross << 1, product(high_word(a), high_word(a)), cross >> 31);
    return reduce((u32)low, w1, high);
}
