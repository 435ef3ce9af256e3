// Tile products by one warp's `mma.sync` (sm_80 on). The matrices come through the L1 cache, which leaves the
// shared memory of a GeForce card, and OpenCL's 48 KB, to the tiles.

typedef struct __attribute__((aligned(16))) { u32 word[4]; } Fragment;

// For lane 4g + q, fragments[j / 2][lane].word[2 (j % 2) + k] is the four weights that input bytes
// 16k + 4q onward have in byte 2j + g % 2 of output g / 2.
typedef struct { Fragment fragments[2][WARP]; } Matrix;

typedef struct { Window window; LOCAL const Tile *tiles; GLOBAL const Matrix *matrices; } Workspace;

#define DECLARE_WORKSPACE(name, tables)                                                \
    SHARED Tile windows[GROUP_SIZE / WARP * WINDOW_TILES];                             \
    Workspace name = {own_window(windows), windows + local_id() / WARP * WINDOW_TILES, \
                      (GLOBAL const Matrix *)(tables)}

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
    ROLLED for (u32 index = 0; index < LANE_SUMS * 32; index++) {
        u32 sum = index / 32, byte = index % 32, j = sum / 4 % 4;
        u32 row = sum / HALF_SUMS * 16 + sum / 2 % 2 * 8 + lane / 4, g = 2 * (lane % 4) + sum % 2;
        u32 weights = matrix->fragments[j / 2][4 * g + byte / 4 % 4].word[j % 2 * 2 + byte / 16];
        u8 weight = weights >> byte % 4 * 8;
        u8 input = tile->pairs[byte / 16][row].element[byte / 8 % 2] >> byte % 8 * 8;
        sums[sum] += weight * input;
    }
}

#endif

// Adds the window's tile `place` times the next matrix to `sums`, which the first product of a sum sets.
DEVICE void add_product(Workspace *workspace, int place, bool is_first, u32 *sums) {
    if (is_first) UNROLLED for (int i = 0; i < LANE_SUMS; i++) sums[i] = 0;
    accumulate(sums, workspace->tiles + place, workspace->matrices++);
}

// Makes this warp's stores visible to its products and loads.
#define publish_tiles() warp_barrier()

// These products are not asynchronous.
DEVICE void await_sums(u32 *sums) {}
