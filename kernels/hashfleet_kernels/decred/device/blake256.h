// BLAKE-256's compression of a header's last block.

typedef struct {
    // After the first round's Gs that the nonce does not reach.
    u32 state[16];
    // Each round's message words, in order and with its constants, for a nonce of 0.
    u32 inputs[10][16];
    // The midstate.
    u32 chain[8];
} Block;

#define ROUNDS 14

DEVICE void next_inputs(Inputs *inputs, const Block *block, int round, word nonce, int nonce_word) {
    // Hex digit r, from the lowest, says which input of round r holds the nonce.
    u64 nonce_inputs = nonce_word == POOL_NONCE_WORD ? POOL_NONCE_INPUTS : SOLO_NONCE_INPUTS;
#pragma unroll
    for (int i = 0; i < 16; i++) inputs->words[i] = in_every_lane(block->inputs[round % 10][i]);
    inputs->words[nonce_inputs >> 4 * (round % 10) & 15] ^= nonce;
    inputs->zeros = 0;
}

DEVICE word chaining_word(const word *v, const Block *block, int i) {
    return block->chain[i] ^ v[i] ^ v[i + 8];
}

// The digest holds each word big-endian, and is then read as a little-endian number.
DEVICE u32 as_digest_word(u32 chaining) {
    return chaining >> 24 | (chaining >> 8 & 0xff00) | (chaining << 8 & 0xff0000) | chaining << 24;
}
