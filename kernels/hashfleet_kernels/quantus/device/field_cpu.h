// Goldilocks arithmetic for a CPU, eight hashes at a time. Every result is exact.
//
// With B = 2^32 the prime is p = B^2 - B + 1, so B^2 = B - 1 and B^3 = -1.
// An Element is any 64-bit value, not necessarily below p.

// Without AVX-512, clang warns on the terminal about how calls pass these vectors. All of them are inlined.
#pragma clang diagnostic ignored "-Wpsabi"

#define LANES 8
#define LANE_NUMBERS ((Element)(0, 1, 2, 3, 4, 5, 6, 7))
#define store_lanes(value, array) vstore8(value, 0, array)
#define LOW_HALF 0xfffffffful

typedef ulong8 Element;

// low + high B. Both stay far below 2^62, so sums need no carries.
typedef struct { Element low, high; } Sum;

DEVICE Sum widen(Element a) { Sum sum = {a & LOW_HALF, a >> 32}; return sum; }
DEVICE Sum add(Sum a, Sum b) { Sum sum = {a.low + b.low, a.high + b.high}; return sum; }
DEVICE Sum add3(Sum a, Sum b, Sum c) { return add(add(a, b), c); }
DEVICE Sum add_twice(Sum a, Sum b) { return add3(a, b, b); }

// In: any a; b < p. After a wrap the total is below p - 1, so adding B^2 = B - 1 cannot wrap again.
DEVICE Element add_reduced(Element a, Element b) {
    Element total = a + b;
    return total < b ? total + LOW_HALF : total;
}

DEVICE Element fold(Sum a) {
    Element top = a.high >> 32;
    return add_reduced(a.high << 32, a.low + (top << 32) - top);
}

// Masking both factors makes each product one vector instruction. A product has room for two more halves.
DEVICE Element multiply_add(Element a, Element b, Element c) {
    Element a0 = a & LOW_HALF, a1 = a >> 32, b0 = b & LOW_HALF, b1 = b >> 32;
    Element lowest = a0 * b0 + (c & LOW_HALF);
    Element inner = a1 * b0 + (lowest >> 32) + (c >> 32);
    Element outer = a0 * b1 + (inner & LOW_HALF);
    Element high = a1 * b1 + (inner >> 32) + (outer >> 32);
    Element low = outer << 32 | (lowest & LOW_HALF), top = high >> 32;
    low = low < top ? low - top - LOW_HALF : low - top;
    return add_reduced(low, (high << 32) - (high & LOW_HALF));
}

DEVICE Sum multiply_add_unfolded(Element a, Element b, Element c) { return widen(multiply_add(a, b, c)); }
DEVICE Element multiply(Element a, Element b) { return multiply_add(a, b, 0); }
DEVICE Element square(Element a) { return multiply(a, a); }
