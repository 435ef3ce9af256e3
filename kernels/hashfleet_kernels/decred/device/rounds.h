// The round that BLAKE3 and BLAKE-256 share. A `word` holds one state word of LANES hashes.

#if IS_CPU
// PoCL does not vectorise across work items that hold a loop, so the vectors are explicit.
#define JOINED(a, b) a##b
#define WITH_WIDTH(name, width) JOINED(name, width)
typedef WITH_WIDTH(uint, LANES) word;
#define words_from(array) WITH_WIDTH(vload, LANES)(0, array)
#define words_to(array, words) WITH_WIDTH(vstore, LANES)(words, 0, array)
#define any_lane(condition) any(condition)
// Unrolled, PoCL takes several seconds to compile a kernel.
#define UNROLL_ROUNDS _Pragma("unroll 1")
#else
typedef u32 word;
#define words_from(array) (array)[0]
#define words_to(array, words) (array)[0] = (words)
#define any_lane(condition) (condition)
#define UNROLL_ROUNDS _Pragma("unroll")
#endif

// Two copies of the number 1 that the compiler cannot see through.
typedef struct {
    u32 in_constant;
    u32 in_register;
    u32 shift16;
} Ones;

DEVICE word add_words(word a, word b, Ones ones) {
#if HAS_PTX && (ADDS & 1)
    return a * ones.in_constant + b;
#else
    return a + b;
#endif
}
DEVICE word add_c(word a, word b, Ones ones) {
#if HAS_PTX && (ADDS & 4)
    return a * ones.in_constant + b;
#else
    return a + b;
#endif
}

DEVICE word add_input(word a, word input, Ones ones) {
#if HAS_PTX && (ADDS & 2)
    return a * ones.in_register + input;
#else
    return a + input;
#endif
}

DEVICE word rotated(word x, u32 bits) { return x >> bits | x << (32 - bits); }

DEVICE word rotated16(word x, bool by_multiplier, Ones ones) {
#if HAS_PTX
    if (by_multiplier) {
        u32 high;
        asm("dp2a.lo.u32.u32 %0, %1, %2, 0;" : "=r"(high) : "r"(x), "r"(0x100));
        return x * ones.shift16 + high;
    }
#endif
    return rotated(x, 16);
}

DEVICE void mix(word *v, int a, int b, int c, int d, const word *in, int lane, u32 zeros, u32 dp, Ones ones) {
    if (!(zeros >> 2 * lane & 1)) v[a] = add_input(v[a], in[2 * lane], ones);
    v[a] = add_words(v[b], v[a], ones);
    v[d] = rotated16(v[d] ^ v[a], dp >> lane & 1, ones);
    v[c] = add_c(v[d], v[c], ones);
    v[b] = rotated(v[b] ^ v[c], 12);
    if (!(zeros >> 2 * lane & 2)) v[a] = add_input(v[a], in[2 * lane + 1], ones);
    v[a] = add_words(v[b], v[a], ones);
    v[d] = rotated(v[d] ^ v[a], 8);
    v[c] = add_c(v[d], v[c], ones);
    v[b] = rotated(v[b] ^ v[c], 7);
}

DEVICE void mix_round(word *v, const word *in, u32 zeros, Ones ones) {
    if (!HAS_PTX) zeros = 0;
    mix(v, 0, 4, 8, 12, in, 0, zeros, DP, ones);
    mix(v, 1, 5, 9, 13, in, 1, zeros, DP, ones);
    mix(v, 2, 6, 10, 14, in, 2, zeros, DP, ones);
    mix(v, 3, 7, 11, 15, in, 3, zeros, DP, ones);
    mix(v, 0, 5, 10, 15, in, 4, zeros, DP, ones);
    mix(v, 1, 6, 11, 12, in, 5, zeros, DP, ones);
    mix(v, 2, 7, 8, 13, in, 6, zeros, DP, ones);
    mix(v, 3, 4, 9, 14, in, 7, zeros, DP, ones);
}
