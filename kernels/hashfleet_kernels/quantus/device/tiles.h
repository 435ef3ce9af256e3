// Multiplying field elements by constant matrices on tensor cores, for a warp of 32 hashes.
//
// A tile is four elements of every hash, which is 32 bytes a hash: one step of an m16n8k32 byte product.
// tensor_tables.py turns each 4 by 4 matrix of constants into a 32 by 32 matrix of bytes, so that an output
// arrives as eight sums, one for each of its bytes. Lane 4g + q of the warp gets all eight sums of output q,
// for hashes g, g + 8, g + 16 and g + 24.

#define WARP 32

// Aligned so that each is moved by one instruction.
typedef struct __attribute__((aligned(16))) { u64 element[2]; } Pair;
typedef struct __attribute__((aligned(16))) { u32 word[4]; } Fragment;

// Element e of hash h is pairs[e / 2][h].element[e % 2].
typedef struct { Pair pairs[2][WARP]; } Tile;

// For lane 4g + q, fragments[j / 2][lane].word[2 (j % 2) + half] is the four weights that input bytes
// 16 half + 4q onward have in byte 2j + g % 2 of output g / 2.
typedef struct { Fragment fragments[2][WARP]; } Matrix;

// sum[i][j] is for byte j of this lane's output in hash g + 8i.
typedef struct { u32 sum[4][8]; } ByteSums;

#if HAS_PTX

DEVICE void warp_barrier() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

#if IS_CUDA
#define shared_address(pointer) ((u32)__cvta_generic_to_shared(pointer))
#else
#define shared_address(pointer) ((u32)(size_t)(pointer))
#endif

DEVICE void accumulate(ByteSums *sums, LOCAL const Tile *tile, GLOBAL const Matrix *matrix, u32 lane) {
    Fragment weights[2] = {matrix->fragments[0][lane], matrix->fragments[1][lane]};
    UNROLLED for (int i = 0; i < 4; i += 2) {
        u32 a[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                     : "r"(shared_address(&tile->pairs[lane / 16][8 * i + lane % 16])));
        u32 *upper = sums->sum[i], *lower = sums->sum[i + 1];
        UNROLLED for (int j = 0; j < 8; j += 2)
            asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+r"(upper[j]), "+r"(upper[j + 1]), "+r"(lower[j]), "+r"(lower[j + 1])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                  "r"(weights[j / 4].word[j % 4]), "r"(weights[j / 4].word[j % 4 + 1]));
    }
}

#else

// The same sums without tensor cores. Far slower than the scalar form, but it lets a CPU check the tables.
#define warp_barrier() group_barrier()

DEVICE void accumulate(ByteSums *sums, LOCAL const Tile *tile, GLOBAL const Matrix *matrix, u32 lane) {
    ROLLED for (u32 index = 0; index < 4 * 8 * 32; index++) {
        u32 i = index / 256, j = index / 32 % 8, k = index % 32;
        u32 column = 2 * (lane % 4) + j % 2;
        u8 weight = matrix->fragments[j / 4][4 * column + k / 4 % 4].word[(j & 2) + k / 16] >> 8 * (k % 4);
        u8 input = tile->pairs[k / 16][lane / 4 + 8 * i].element[k / 8 % 2] >> 8 * (k % 8);
        sums->sum[i][j] += weight * input;
    }
}

#endif

// The element whose byte j has the sum s[j]. Exact for sums of up to six tiles: those are at most
// 192 * 255^2, so two neighbours together stay below 3/4 of 2^32.
DEVICE Element from_byte_sums(const u32 *s) {
    u32 at0 = s[0] + (s[1] << 8), at16 = s[2] + (s[3] << 8), at32 = s[4] + (s[5] << 8), at48 = s[6] + (s[7] << 8);
    u64 low = join(at0, at32) + product(at16, 1 << 16);
    u32 trial = high_word(low) + (at48 >> 16), w1 = high_word(low) + (at48 << 16);
    u32 w2 = carry_into(&trial, at48 << 16, at48 >> 16);
    return join((u32)low, w1 + w2) - w2;
}

// Stores this lane's output in hashes g, g + 8, g + 16 and g + 24.
DEVICE void store_outputs(LOCAL Tile *tile, const Element *outputs, u32 lane) {
    UNROLLED for (int i = 0; i < 4; i++) tile->pairs[lane / 2 % 2][lane / 4 + 8 * i].element[lane % 2] = outputs[i];
}

// These two move the four elements of this lane's own hash.
DEVICE void store_own(LOCAL Tile *tile, const Element *elements, u32 lane) {
    UNROLLED for (int i = 0; i < 2; i++) {
        Pair pair = {{elements[2 * i], elements[2 * i + 1]}};
        tile->pairs[i][lane] = pair;
    }
}

DEVICE void load_own(LOCAL const Tile *tile, Element *elements, u32 lane) {
    UNROLLED for (int i = 0; i < 2; i++) {
        Pair pair = tile->pairs[i][lane];
        elements[2 * i] = pair.element[0];
        elements[2 * i + 1] = pair.element[1];
    }
}
