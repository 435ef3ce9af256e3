// BLAKE2b's compression function (RFC 7693). Unrolled, it spends nothing on message words that are zero.

#define BLAKE2B_IV \
    {0x6a09e667f3bcc908UL, 0xbb67ae8584caa73bUL, 0x3c6ef372fe94f82bUL, 0xa54ff53a5f1d36f1UL, \
     0x510e527fade682d1UL, 0x9b05688c2b3e6c1fUL, 0x1f83d9abfb41bd6bUL, 0x5be0cd19137e2179UL}

// (x ^ y) rotated right. Written in halves, it becomes two 32-bit funnel shifts, or none for 32 bits.
DEVICE u64 xor_rotate(u64 x, u64 y, u32 bits) {
    u64 both = x ^ y;
#if IS_CUDA
    u32 low = bits < 32 ? (u32)both : (u32)(both >> 32), high = bits < 32 ? (u32)(both >> 32) : (u32)both;
    u64 rotated;
    asm("mov.b64 %0, {%1, %2};"
        : "=l"(rotated)
        : "r"(__funnelshift_r(low, high, bits)), "r"(__funnelshift_r(high, low, bits)));
    return rotated;
#else
    return rotate(both, (u64)(64 - bits));
#endif
}

DEVICE void mix(u64 *v, u32 a, u32 b, u32 c, u32 d, u64 x, u64 y) {
    v[a] += v[b] + x;
    v[d] = xor_rotate(v[d], v[a], 32);
    v[c] += v[d];
    v[b] = xor_rotate(v[b], v[c], 24);
    v[a] += v[b] + y;
    v[d] = xor_rotate(v[d], v[a], 16);
    v[c] += v[d];
    v[b] = xor_rotate(v[b], v[c], 63);
}

// `order` lists the round's message words, one hex digit each.
DEVICE void blake2b_round(u64 *v, const u64 *block, u64 order) {
#define WORD(i) block[order >> (60 - 4 * (i)) & 15]
    mix(v, 0, 4, 8, 12, WORD(0), WORD(1));
    mix(v, 1, 5, 9, 13, WORD(2), WORD(3));
    mix(v, 2, 6, 10, 14, WORD(4), WORD(5));
    mix(v, 3, 7, 11, 15, WORD(6), WORD(7));
    mix(v, 0, 5, 10, 15, WORD(8), WORD(9));
    mix(v, 1, 6, 11, 12, WORD(10), WORD(11));
    mix(v, 2, 7, 8, 13, WORD(12), WORD(13));
    mix(v, 3, 4, 9, 14, WORD(14), WORD(15));
#undef WORD
}

DEVICE void blake2b_compress(u64 *state, const u64 *block, u32 bytes_so_far, bool is_last) {
    const u64 iv[8] = BLAKE2B_IV;
    const u64 orders[10] = {
        0x0123456789abcdefUL, 0xea489fd61c02b753UL, 0xb8c052fdae367194UL, 0x7931dcbe265a40f8UL,
        0x905724afe1bc683dUL, 0x2c6a0b834d75fe19UL, 0xc51fed4a0763928bUL, 0xdb7ec13950f4862aUL,
        0x6fe9b308c2d714a5UL, 0xa2847615fb9e3cd0UL,
    };
    u64 v[16];
#pragma unroll
    for (u32 i = 0; i < 8; i++) v[i] = state[i], v[8 + i] = iv[i];
    v[12] ^= bytes_so_far;
    if (is_last) v[14] = ~v[14];
    UNROLLED for (u32 round = 0; round < 12; round++) blake2b_round(v, block, orders[round % 10]);
#pragma unroll
    for (u32 i = 0; i < 8; i++) state[i] ^= v[i] ^ v[8 + i];
}
