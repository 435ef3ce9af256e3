// Sums of a few elements in double precision, for cards whose FP64 units are fast and otherwise idle.
//
// The bits of an integer below 2^52 are those of a subnormal double, and adding such doubles adds the
// integers exactly. So nothing is converted, and nothing carries.

#if IS_CUDA
#define as_double(bits) __longlong_as_double(bits)
#define as_ulong(value) ((u64)__double_as_longlong(value))
#endif

// low + high B. Both stay below 84 B.
typedef struct { double low, high; } Sum;

DEVICE Sum widen(Element a) { Sum sum = {as_double((u64)(u32)a), as_double(a >> 32)}; return sum; }
DEVICE Sum add(Sum a, Sum b) { Sum sum = {a.low + b.low, a.high + b.high}; return sum; }
#define add_inputs add
DEVICE Sum add3(Sum a, Sum b, Sum c) { return add(add(a, b), c); }

DEVICE Sum add_twice(Sum a, Sum b) {
    Sum sum = {fma(b.low, 2.0, a.low), fma(b.high, 2.0, a.high)};
    return sum;
}

// The high part's upper word weighs B^2 = B - 1. Wrong for as many values of the high word as the two parts'
// upper words add up to.
DEVICE Element fold(Sum a) {
    u64 high = as_ulong(a.high);
#if HAS_PTX
    // Subnormals round to whole numbers, so low - high / B, rounded up, takes off just that word.
    asm("fma.rp.f64 %0, %1, %2, %0;" : "+d"(a.low) : "d"(a.high), "d"(-0x1p-32));
    u64 low = as_ulong(a.low);
#else
    u64 low = as_ulong(a.low) - high_word(high);
#endif
    return join((u32)low, high_word(low) + (u32)high + high_word(high));
}

DEVICE Element fold_sum(Sum a, Sum b) { return fold(add(a, b)); }

// Exactly a b + c + SUM_BIAS, where the bias of 2 B keeps the low part positive. Out: both parts below 3 B.
DEVICE Sum multiply_add_unfolded(Element a, Element b, Element c) {
    Product p = long_multiply(a, b, c, true);
    Sum sum = {as_double(join(p.w0, SUM_BIAS >> 32) - p.w2 - p.w3), as_double(p.middle)};
    return sum;
}
