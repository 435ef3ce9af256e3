// Carries between a GPU's 32-bit words: as NVIDIA's assembler needs them spelt, and in portable C.

// Each of these adds `added` to `*low`, and returns `high + more` with the carry.
DEVICE u32 carry_from_64(u64 *low, u64 added, u32 high, u32 more);
DEVICE u64 carry_to_64(u32 *low, u32 added, u64 high, u64 more);
DEVICE u32 carry_32(u32 *low, u32 added, u32 high);
// The same, with the carry passing through `*middle += word` on its way.
DEVICE u32 carry_twice(u64 *low, u64 added, u32 *middle, u32 word, u32 high);

#if HAS_PTX

// The optimiser cannot see through these three, which keeps words in place and products 32 by 32 bits.
DEVICE u64 join(u32 low, u32 high) {
    u64 value;
    asm("mov.b64 %0, {%1, %2};" : "=l"(value) : "r"(low), "r"(high));
    return value;
}

DEVICE u32 high_word(u64 value) {
    u32 high;
    asm("{.reg .b32 low; mov.b64 {low, %0}, %1;}" : "=r"(high) : "l"(value));
    return high;
}

DEVICE u64 product(u32 a, u32 b) {
    u64 value;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(value) : "r"(a), "r"(b));
    return value;
}

DEVICE u32 carry_from_64(u64 *low, u64 added, u32 high, u32 more) {
    asm("add.cc.u64 %0, %0, %2; addc.u32 %1, %1, %3;" : "+l"(*low), "+r"(high) : "l"(added), "r"(more));
    return high;
}

DEVICE u64 carry_to_64(u32 *low, u32 added, u64 high, u64 more) {
    asm("add.cc.u32 %0, %0, %2; addc.u64 %1, %1, %3;" : "+r"(*low), "+l"(high) : "r"(added), "l"(more));
    return high;
}

DEVICE u32 carry_32(u32 *low, u32 added, u32 high) {
    asm("add.cc.u32 %0, %0, %2; addc.u32 %1, %1, 0;" : "+r"(*low), "+r"(high) : "r"(added));
    return high;
}

DEVICE u32 carry_twice(u64 *low, u64 added, u32 *middle, u32 word, u32 high) {
    asm("add.cc.u64 %0, %0, %3; addc.cc.u32 %1, %1, %4; addc.u32 %2, %2, 0;"
        : "+l"(*low), "+r"(*middle), "+r"(high) : "l"(added), "r"(word));
    return high;
}

#else

DEVICE u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }
DEVICE u32 high_word(u64 value) { return (u32)(value >> 32); }
DEVICE u64 product(u32 a, u32 b) { return (u64)a * b; }

DEVICE u32 carry_from_64(u64 *low, u64 added, u32 high, u32 more) {
    *low += added;
    return high + more + (*low < added);
}

DEVICE u64 carry_to_64(u32 *low, u32 added, u64 high, u64 more) {
    *low += added;
    return high + more + (*low < added);
}

DEVICE u32 carry_32(u32 *low, u32 added, u32 high) { return (u32)carry_to_64(low, added, high, 0); }

DEVICE u32 carry_twice(u64 *low, u64 added, u32 *middle, u32 word, u32 high) {
    u64 upper = (u64)*middle + word + carry_from_64(low, added, 0, 0);
    *middle = (u32)upper;
    return high + high_word(upper);
}

#endif

// Up to sm_100, three 64-bit terms are added in two instructions. sm_120 has a 64-bit adder in their place,
// which needs every word moved into a register pair first, so there carries are better taken one by one.
#if IS_CUDA && __CUDA_ARCH__ >= 1200
#define THREE_WAY_CARRIES 0

DEVICE u64 add_words(u32 a, u32 b, u32 c) {
    u32 carries = carry_32(&a, b, 0);
    carries = carry_32(&a, c, carries);
    return join(a, carries);
}

DEVICE u64 subtract_word(u64 value, u32 word) {
    u32 low = (u32)value, high = high_word(value);
    asm("sub.cc.u32 %0, %0, %2; subc.u32 %1, %1, 0;" : "+r"(low), "+r"(high) : "r"(word));
    return join(low, high);
}

#else
#define THREE_WAY_CARRIES 1

DEVICE u64 add_words(u32 a, u32 b, u32 c) { return (u64)a + b + c; }
DEVICE u64 subtract_word(u64 value, u32 word) { return value - word; }

#endif

// low + (high + gained) 2^32 - a - b, modulo 2^64. Subtracting -gained keeps it to three 64-bit terms.
DEVICE u64 settle(u32 low, u32 high, u32 gained, u32 a, u32 b) {
    if (THREE_WAY_CARRIES) return join(low, high) - join(a, -gained) - b;
    return subtract_word(subtract_word(join(low, high + gained), a), b);
}
