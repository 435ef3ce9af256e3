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

// A round's 16 inputs. Bit i of `zeros` says that input i is always 0.
typedef struct {
    word words[16];
    u32 zeros;
} Inputs;

DEVICE word plus_input(word a, const Inputs *inputs, int i, Ones ones) {
    return HAS_PTX && inputs->zeros >> i & 1 ? a : add_input(a, inputs->words[i], ones);
}

// G on one lane of a round. Lanes 0 to 3 are the columns and 4 to 7 the diagonals.
DEVICE void mix(word *v, int round, int lane, const Inputs *inputs, Ones ones) {
    int slant = lane / 4;
    word *a = v + lane % 4, *b = v + 4 + (lane + slant) % 4;
    word *c = v + 8 + (lane + 2 * slant) % 4, *d = v + 12 + (lane + 3 * slant) % 4;
    *a = add_words(*b, plus_input(*a, inputs, 2 * lane, ones), ones);
    *d = rotated16(*d ^ *a, round >= 2 && DP >> lane & 1, ones);
    *c = add_c(*d, *c, ones);
    *b = rotated(*b ^ *c, 12);
    *a = add_words(*b, plus_input(*a, inputs, 2 * lane + 1, ones), ones);
    *d = rotated(*d ^ *a, 8);
    *c = add_c(*d, *c, ones);
    *b = rotated(*b ^ *c, 7);
}
