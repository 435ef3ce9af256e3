// Carries between a GPU's 32-bit words: as NVIDIA's assembler needs them spelt, and in portable C.

// Each of these adds `added` to `*low`, and returns `high + more` with the carry.
DEVICE u32 carry_from_64(u64 *low, u64 added, u32 high, u32 more);
DEVICE u64 carry_to_64(u32 *low, u32 added, u64 high, u64 more);
DEVICE u32 carry_32(u32 *low, u32 added, u32 high);
DEVICE u64 carry_64(u64 *low, u64 added, u64 high);
// The same, with the carry passing through `*middle += word` on its way.
DEVICE u32 carry_twice_from_64(u64 *low, u64 added, u32 *middle, u32 word, u32 high);
DEVICE u32 carry_twice(u32 *low, u32 added, u32 *middle, u32 word, u32 high);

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

// A 0 that the assembler does not know. Every launch has only one dimension, so this index is always 0.
DEVICE u32 hidden_zero() {
    u32 zero;
    asm("mov.u32 %0, %%ctaid.y;" : "=r"(zero));
    return zero;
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

DEVICE u64 carry_64(u64 *low, u64 added, u64 high) {
    asm("add.cc.u64 %0, %0, %2; addc.u64 %1, %1, 0;" : "+l"(*low), "+l"(high) : "l"(added));
    return high;
}

DEVICE u32 carry_twice_from_64(u64 *low, u64 added, u32 *middle, u32 word, u32 high) {
    asm("add.cc.u64 %0, %0, %3; addc.cc.u32 %1, %1, %4; addc.u32 %2, %2, 0;"
        : "+l"(*low), "+r"(*middle), "+r"(high) : "l"(added), "r"(word));
    return high;
}

DEVICE u32 carry_twice(u32 *low, u32 added, u32 *middle, u32 word, u32 high) {
    asm("add.cc.u32 %0, %0, %3; addc.cc.u32 %1, %1, %4; addc.u32 %2, %2, 0;"
        : "+r"(*low), "+r"(*middle), "+r"(high) : "r"(added), "r"(word));
    return high;
}

#else

#ifdef IS_HOST_C
DEVICE u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }
#else
// As a vector, the pair costs no instruction on AMD's cards.
DEVICE u64 join(u32 low, u32 high) { return as_ulong((uint2)(low, high)); }
#endif
DEVICE u32 high_word(u64 value) { return (u32)(value >> 32); }
DEVICE u64 product(u32 a, u32 b) { return (u64)a * b; }
DEVICE u32 hidden_zero() { return 0; }

// a + b + *carry, which leaves the next carry in *carry. AMD's compiler uses its carry flag only for the
// built-in function. A CPU's OpenCL takes the same path, so that the tests run it.
DEVICE u32 add_with_carry(u32 a, u32 b, u32 *carry) {
#if defined(__AMDGCN__) || (IS_CPU && !defined(IS_HOST_C))
    u32 next, sum = __builtin_addc(a, b, *carry, &next);
    *carry = next;
    return sum;
#else
    u64 sum = (u64)a + b + *carry;
    *carry = high_word(sum);
    return (u32)sum;
#endif
}

DEVICE u64 add_64_with_carry(u64 a, u64 b, u32 *carry) {
    u32 low = add_with_carry((u32)a, (u32)b, carry);
    return join(low, add_with_carry(high_word(a), high_word(b), carry));
}

DEVICE u32 carry_from_64(u64 *low, u64 added, u32 high, u32 more) {
    u32 carry = 0;
    *low = add_64_with_carry(*low, added, &carry);
    return add_with_carry(high, more, &carry);
}

DEVICE u64 carry_to_64(u32 *low, u32 added, u64 high, u64 more) {
    u32 carry = 0;
    *low = add_with_carry(*low, added, &carry);
    return add_64_with_carry(high, more, &carry);
}

DEVICE u32 carry_32(u32 *low, u32 added, u32 high) { return (u32)carry_to_64(low, added, high, 0); }

DEVICE u64 carry_64(u64 *low, u64 added, u64 high) {
    u32 carry = 0;
    *low = add_64_with_carry(*low, added, &carry);
    return add_64_with_carry(high, 0, &carry);
}

DEVICE u32 carry_twice_from_64(u64 *low, u64 added, u32 *middle, u32 word, u32 high) {
    u32 carry = 0;
    *low = add_64_with_carry(*low, added, &carry);
    *middle = add_with_carry(*middle, word, &carry);
    return add_with_carry(high, 0, &carry);
}

DEVICE u32 carry_twice(u32 *low, u32 added, u32 *middle, u32 word, u32 high) {
    u64 upper = carry_to_64(low, added, join(*middle, high), word);
    *middle = (u32)upper;
    return high_word(upper);
}

#endif

// Up to sm_100, NVIDIA's cards add three 64-bit terms in two instructions. sm_120 has a 64-bit adder in their
// place, which needs every word moved into a register pair first. There, and on other makers' cards, carries
// are better taken one by one. Tests set this to check both ways on any device.
#ifndef THREE_WAY_CARRIES
#if IS_CUDA && __CUDA_ARCH__ >= 1200
#define THREE_WAY_CARRIES 0
#else
#define THREE_WAY_CARRIES HAS_PTX
#endif
#endif

DEVICE u64 subtract_word(u64 value, u32 word) {
#if HAS_PTX && !THREE_WAY_CARRIES
    u32 low = (u32)value, high = high_word(value);
    asm("sub.cc.u32 %0, %0, %2; subc.u32 %1, %1, 0;" : "+r"(low), "+r"(high) : "r"(word));
    return join(low, high);
#else
    return value - word;
#endif
}
