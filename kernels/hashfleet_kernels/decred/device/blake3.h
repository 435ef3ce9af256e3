// BLAKE3's compression of a header's last block.

typedef struct {
    // After the first round's Gs that the nonce does not reach.
    u32 state[16];
    // Bytes 128 to 179, with 0 for the nonce. The block's other three words are 0.
    u32 message[13];
} Block;

// Input i of the next round is input PERMUTED(i) of this one.
#define PERMUTED(i) (0x8fe95cb1d407a362ul >> 4 * (i) & 15)

#define ROUNDS 7

// `inputs` holds the inputs of the round before, if there was one.
DEVICE void next_inputs(Inputs *inputs, const Block *block, int round, word nonce, int nonce_word) {
    Inputs next;
    if (round == 0) {
#pragma unroll
        for (int i = 0; i < 16; i++) next.words[i] = in_every_lane(i < 13 ? block->message[i] : 0);
        next.words[nonce_word] = nonce;
        next.zeros = 7u << 13;
    } else {
        next.zeros = 0;
#pragma unroll
        for (int i = 0; i < 16; i++) {
            next.words[i] = inputs->words[PERMUTED(i)];
            next.zeros |= (inputs->zeros >> PERMUTED(i) & 1) << i;
        }
    }
    *inputs = next;
}

DEVICE word chaining_word(const word *v, const Block *block, int i) { return v[i] ^ v[i + 8]; }

DEVICE u32 as_digest_word(u32 chaining) { return chaining; }
