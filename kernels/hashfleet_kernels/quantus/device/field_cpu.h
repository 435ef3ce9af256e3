// Goldilocks arithmetic for a CPU, one hash in each lane of a vector. Every result is exact.
//
// With B = 2^32 the prime is p = B^2 - B + 1, so B^2 = B - 1 and B^3 = -1.
// An Element is any 64-bit value, not necessarily below p.

// Without AVX-512, clang warns on the terminal about how calls pass these vectors. All of them are inlined.
#pragma clang diagnostic ignored "-Wpsabi"

typedef Vector64 Element;

CONSTANT u64 COUNTING[8] = {0, 1, 2, 3, 4, 5, 6, 7};
#define LANES LANES_64
#define LANE_NUMBERS load_vector64(COUNTING)
#define store_lanes(value, array) store_vector(value, array)
#define LOW_HALF 0xfffffffful
// Callers also pass scalars, which GNU C does not convert to vectors by itself.
#define as_element(value) as_vector64(value)

// low + high B. Both stay far below 2^62, so sums need no carries.
typedef struct { Element low, high; } Sum;

DEVICE Sum widen(Element a) { Sum sum = {a & LOW_HALF, a >> 32}; return sum; }
#define widen(a) widen(as_element(a))
DEVICE Sum add(Sum a, Sum b) { Sum sum = {a.low + b.low, a.high + b.high}; return sum; }
#define add_inputs add
DEVICE Sum add3(Sum a, Sum b, Sum c) { return add(add(a, b), c); }
DEVICE Sum add_twice(Sum a, Sum b) { return add3(a, b, b); }

// B^2 = B - 1 in the lanes where a < b, and 0 in the others.
DEVICE Element wrapped(Element a, Element b) { return less_mask(a, b) >> 32; }

// In: any a; b < p. After a wrap the total is below p - 1, so adding B^2 = B - 1 cannot wrap again.
DEVICE Element add_reduced(Element a, Element b) {
    Element total = a + b;
    return total + wrapped(total, b);
}

DEVICE Element fold(Sum a) {
    Element top = a.high >> 32;
    return add_reduced(a.high << 32, a.low + (top << 32) - top);
}

DEVICE Element fold_sum(Sum a, Sum b) { return fold(add(a, b)); }

// w0 + w1 B + high B^2, where w0 and w1 are the low halves of `lowest` and `second`.
typedef struct { Element lowest, second, high; } Product;

// a b + c. A product of two halves has room for two more halves.
DEVICE Product long_multiply(Element a, Element b, Element c) {
    Element a1 = a >> 32, b1 = b >> 32;
    Element lowest = multiply_low_halves(a, b) + (c & LOW_HALF);
    Element inner = multiply_low_halves(a1, b) + (lowest >> 32) + (c >> 32);
    Element outer = multiply_low_halves(a, b1) + (inner & LOW_HALF);
    Product product = {lowest, outer, multiply_low_halves(a1, b1) + (inner >> 32) + (outer >> 32)};
    return product;
}

// low + high B^2, in 64 bits.
DEVICE Element reduce(Element low, Element high) {
    Element top = high >> 32;
    return add_reduced(low - top - wrapped(low, top), multiply_low_halves(high, as_element(LOW_HALF)));
}

DEVICE Element multiply_add(Element a, Element b, Element c) {
    Product p = long_multiply(a, b, c);
    return reduce(p.second << 32 | (p.lowest & LOW_HALF), p.high);
}
#define multiply_add(a, b, c) multiply_add(as_element(a), as_element(b), as_element(c))
#define multiply_constant_add(a, k, c) multiply_add(a, k, c)

// Adding p, written as (2 B + 1) + (B - 3) B, keeps the low part positive. Out: both parts below 4 B.
DEVICE Sum multiply_add_unfolded(Element a, Element b, Element c) {
    Product p = long_multiply(a, b, c);
    Element w2 = p.high & LOW_HALF, w3 = p.high >> 32;
    Sum sum = {(p.lowest & LOW_HALF) + 0x200000001ul - w2 - w3, (p.second & LOW_HALF) + 0xfffffffdul + w2};
    return sum;
}
#define multiply_add_unfolded(a, b, c) multiply_add_unfolded(as_element(a), as_element(b), as_element(c))

DEVICE Element multiply(Element a, Element b) { return multiply_add(a, b, 0); }

// The two cross products are equal, so one of them counts twice: it weighs 2^33.
DEVICE Element square(Element a) {
    Element a1 = a >> 32, lowest = multiply_low_halves(a, a);
    Element cross = multiply_low_halves(a, a1) + (lowest >> 33);
    return reduce(cross << 33 | (lowest & 0x1fffffffful), multiply_low_halves(a1, a1) + (cross >> 31));
}
