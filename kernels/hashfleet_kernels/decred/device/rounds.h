// The round that BLAKE3 and BLAKE-256 share. A `word` holds one state word of LANES hashes.

#if IS_CPU
// No compiler vectorises across work items that hold a loop, so the vectors are explicit.
#define LANES LANES_32
typedef Vector32 word;
#define in_every_lane(value) as_vector32(value)
#define words_from(array) load_vector32(array)
#define words_to(array, words) store_vector(words, array)
#define any_lane(condition) any(condition)
// Unrolled, a kernel takes PoCL several times longer to compile and is no faster.
#define UNROLL_ROUNDS _Pragma("unroll 1")
#else
#define LANES 1
typedef u32 word;
#define in_every_lane(value) (value)
#define words_from(array) (array)[0]
#define words_to(array, words) (array)[0] = (words)
#define any_lane(condition) (condition)
#define UNROLL_ROUNDS _Pragma("unroll")
#endif

// On NVIDIA's cards the logic unit bounds these hashes: a G needs it for 4 xors and 4 rotations, while the
// multiplier beside it is idle. Multiplying by factors that the compiler cannot see moves work across.
//
// The two units keep pace only while a multiply-add reads at most two registers. So the 1 comes from
// constant memory when both addends are in registers, and from a register when one addend is a constant.
typedef struct {
    u32 constant_one;
    u32 register_one;
    u32 two_to_16;
} Factors;

// A round's 16 inputs. Bit i of `zeros` says that input i is always 0.
typedef struct {
    word words[16];
    u32 zeros;
} Inputs;

DEVICE word plus_input(word a, const Inputs *inputs, int i, Factors factors) {
    if (!MULTIPLIER_ADDS) return a + inputs->words[i];
    return inputs->zeros >> i & 1 ? a : a * factors.register_one + inputs->words[i];
}

// NVIDIA's OpenCL compiler would hold this 1 in a register, and moves most such adds across unasked.
DEVICE word sum(word a, word b, Factors factors) {
    return MULTIPLIER_ADDS && IS_CUDA ? a * factors.constant_one + b : a + b;
}

DEVICE word rotated(word x, u32 bits) { return x >> bits | x << (32 - bits); }

// Two instructions of the multiplier's in place of one of the logic unit's.
DEVICE word rotated_16_by_multiplier(word x, Factors factors) {
#if HAS_PTX && MULTIPLIER_ROTATIONS
    // The dot product of x's two halves with the bytes (0, 1) is its high half.
    u32 high;
    asm("dp2a.lo.u32.u32 %0, %1, %2, 0;" : "=r"(high) : "r"(x), "r"(0x100));
    return x * factors.two_to_16 + high;
#else
    return rotated(x, 16);
#endif
}

// G number `g` of a round: 0 to 3 are the columns, and 4 to 7 the diagonals.
DEVICE void mix(word *v, int g, const Inputs *inputs, Factors factors, bool multiplier_rotates) {
    int slant = g / 4;
    word *a = v + g % 4, *b = v + 4 + (g + slant) % 4;
    word *c = v + 8 + (g + 2 * slant) % 4, *d = v + 12 + (g + 3 * slant) % 4;
    *a = sum(*b, plus_input(*a, inputs, 2 * g, factors), factors);
    *d = multiplier_rotates ? rotated_16_by_multiplier(*d ^ *a, factors) : rotated(*d ^ *a, 16);
    *c = sum(*d, *c, factors);
    *b = rotated(*b ^ *c, 12);
    *a = sum(*b, plus_input(*a, inputs, 2 * g + 1, factors), factors);
    *d = rotated(*d ^ *a, 8);
    *c = sum(*d, *c, factors);
    *b = rotated(*b ^ *c, 7);
}
