// BLAKE-256's compression of a header's last block.

typedef struct {
    u32 state[16];
    // Each round's message words, in order and with its constants, for a nonce of 0.
    u32 inputs[10][16];
} Block;

DEVICE void compress(word *v, const Block *block, word nonce, int nonce_word, Ones ones) {
    const u64 nonce_inputs = nonce_word == POOL_NONCE_WORD ? POOL_NONCE_INPUTS : SOLO_NONCE_INPUTS;
    UNROLL_ROUNDS
    for (int round = 0; round < 14; round++) {
        word inputs[16];
#pragma unroll
        for (int i = 0; i < 16; i++) inputs[i] = block->inputs[round % 10][i];
        inputs[nonce_inputs >> 4 * (round % 10) & 15] ^= nonce;
        mix_round(v, inputs, 0, ones);
    }
}

DEVICE word chaining_word(const word *v, const Block *block, int i) {
    return block->state[i] ^ v[i] ^ v[i + 8];
}

DEVICE u32 as_digest_word(u32 chaining) {
    return chaining >> 24 | (chaining >> 8 & 0xff00) | (chaining << 8 & 0xff0000) | chaining << 24;
}
