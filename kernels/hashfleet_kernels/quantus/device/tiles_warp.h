// Tile products by one warp's `mma.sync` (sm_80 on). The matrices come through the L1 cache, which leaves the
// shared memory of a GeForce card, and OpenCL's 48 KB, to the tiles.

typedef struct __attribute__((aligned(16))) { u32 word[4]; } Fragment;

// For lane 4g + q, fragments[j / 2][lane].word[2 (j % 2) + k] is the four weights that input bytes
// 16k + 4q onward have in byte 2j + g % 2 of output g / 2.
typedef struct { Fragment fragments[2][WARP]; } Matrix;

typedef struct { LOCAL Tile *window; GLOBAL const Matrix *matrices; } Workspace;

#define DECLARE_WORKSPACE(name, tables)                    \
    SHARED Tile windows[GROUP_SIZE / WARP * WINDOW_TILES]; \
    Workspace name = {windows + local_id() / WARP * WINDOW_TILES, (GLOBAL const Matrix *)(tables)}

#if HAS_PTX

DEVICE void accumulate(u32 *sums, LOCAL const Tile *tile, GLOBAL const Matrix *matrix) {
    u32 lane = local_id() % WARP;
    Fragment weights[2] = {matrix->fragments[0][lane], matrix->fragments[1][lane]};
    UNROLLED for (int row = 0; row < WARP; row += 16) {
        u32 a[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                     : "r"(shared_address(&tile->pairs[lane / 16][row + lane % 16])));
        UNROLLED for (int j = 0; j < 4; j++, sums += 4)
            asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                  "r"(weights[j / 2].word[j % 2 * 2]), "r"(weights[j / 2].word[j % 2 * 2 + 1]));
    }
}

#else

// The same sums without tensor cores. Far slower than the scalar form, but it lets a CPU check the tables.
DEVICE void accumulate(u32 *sums, LOCAL const Tile *tile, GLOBAL const Matrix *matrix) {
    u32 lane = local_id() % WARP;
    ROLLED for (u32 index = 0; index < 2 * HALF_SUMS * 32; index++) {
        u32 sum = index / 32, byte = index % 32, j = sum / 4 % 4;
        u32 row = sum / HALF_SUMS * 16 + sum / 2 % 2 * 8 + lane / 4, g = 2 * (lane % 4) + sum % 2;
        u32 weights = matrix->fragments[j / 2][4 * g + byte / 4 % 4].word[j % 2 * 2 + byte / 16];
        u8 weight = weights >> byte % 4 * 8;
        u8 input = tile->pairs[byte / 16][row].element[byte / 8 % 2] >> byte % 8 * 8;
        sums[sum] += weight * input;
    }
}

#endif

DEVICE void combine(const Workspace *workspace, int tiles, int first_matrix, int step, Element *outputs) {
    u32 sums[2 * HALF_SUMS] = {0};
    UNROLLED for (int tile = 0; tile < WINDOW_TILES; tile++) {
        if (tile >= STATE_TILES && tile >= tiles) break;
        accumulate(sums, workspace->window + tile, workspace->matrices + first_matrix + tile * step);
    }
    read_half(sums, outputs);
    read_half(sums + HALF_SUMS, outputs + 2);
}

// A tile of outputs from the window's first `tiles` tiles, by the next matrices.
DEVICE void combine_heads(Workspace *workspace, int tiles, Element *outputs) {
    combine(workspace, tiles, 0, 1, outputs);
    workspace->matrices += tiles;
}

// Replaces the window's first three tiles by outputs from the whole of it, by the last matrices.
DEVICE void combine_state(const Workspace *workspace) {
    Element outputs[WIDTH];
    // The outputs shift down, since registers cannot be indexed in a loop that stays rolled.
    ROLLED for (int tile = 0; tile < STATE_TILES; tile++) {
        UNROLLED for (int i = 0; i < WIDTH - 4; i++) outputs[i] = outputs[i + 4];
        combine(workspace, WINDOW_TILES, tile, STATE_TILES, outputs + WIDTH - 4);
    }
    warp_barrier();
    UNROLLED for (int tile = 0; tile < STATE_TILES; tile++)
        store_outputs(workspace->window + tile, outputs + 4 * tile);
}
