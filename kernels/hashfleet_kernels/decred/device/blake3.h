// BLAKE3's compression of a header's last block.

typedef struct {
    u32 state[16];
    // Bytes 128 to 179, with 0 for the nonce. The block's other three words are 0.
    u32 message[13];
} Block;

// Input i of the next round is input PERMUTED(i) of this one.
#define PERMUTED(i) (0x8fe95cb1d407a362ul >> 4 * (i) & 15)

DEVICE void compress(word *v, const Block *block, word nonce, int nonce_word, Ones ones) {
    word inputs[16];
#pragma unroll
    for (int i = 0; i < 16; i++) inputs[i] = i < 13 ? block->message[i] : 0;
    inputs[nonce_word] = nonce;
    u32 zeros = 7u << 13;
    UNROLL_ROUNDS
    for (int round = 0; round < 7; round++) {
        mix_round(v, inputs, zeros, ones);
        word next[16];
        u32 next_zeros = 0;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            next[i] = inputs[PERMUTED(i)];
            next_zeros |= (zeros >> PERMUTED(i) & 1) << i;
        }
#pragma unroll
        for (int i = 0; i < 16; i++) inputs[i] = next[i];
        zeros = next_zeros;
    }
}

DEVICE word chaining_word(const word *v, const Block *block, int i) { return v[i] ^ v[i + 8]; }

DEVICE u32 as_digest_word(u32 chaining) { return chaining; }
