// Tile products by four warps' `wgmma` (sm_90a, CUDA only). tiles_warp.h gives the same sums, and has the
// portable twin. Here both factors stay in shared memory, which spares the register file.

// weights[j][k][g] is the 16 weights that input bytes 16k onward have in byte 2j + g % 2 of output g / 2.
typedef struct { Pair weights[4][2][8]; } Matrix;

// `wgmma` finds a factor by a descriptor. In units of 16 bytes, it holds the address, the step from a row's
// first 16 bytes to its second, and the step from eight rows to the next eight.
typedef struct { u32 address_and_step, eight_rows; } Descriptor;

typedef struct { Window window; Descriptor tiles, matrices; } Workspace;

DEVICE Descriptor describe(const void *start, u32 second_16_bytes, u32 eight_rows) {
    Descriptor descriptor = {shared_address(start) / 16 % (1 << 14) | second_16_bytes << 16, eight_rows};
    return descriptor;
}

DEVICE u64 moved(Descriptor start, u32 bytes) {
    return join(start.address_and_step + bytes / 16, start.eight_rows);
}

// The group's shared memory holds the matrices, and then a window for each four warps.
DEVICE Workspace load_workspace(const Pair *tables) {
    extern __shared__ __align__(128) Matrix matrices[];
    for (u32 i = local_id(); i < MATRICES * sizeof(Matrix) / sizeof(Pair); i += GROUP_SIZE)
        ((Pair *)matrices)[i] = tables[i];
    group_barrier();
    // The shuffle shows the compiler that a warp's descriptors are the same in every lane.
    u32 warp = __shfl_sync(~0u, local_id() / WARP, 0);
    Tile *windows = (Tile *)(matrices + MATRICES);
    Workspace workspace = {
        own_window(windows),
        describe(windows + warp / TILE_WARPS * WINDOW_TILES, PLANE_PAIRS, 8),
        describe(matrices, 8, 16),
    };
    return workspace;
}

#define DECLARE_WORKSPACE(name, tables) Workspace name = load_workspace((const Pair *)(tables))

#define FOUR_SUMS(use, s) use((s)[0]), use((s)[1]), use((s)[2]), use((s)[3])
// One half of a tile times one matrix.
#define HALF_PRODUCT(use, adds)                                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k32.s32.u8.u8 "                                       \
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, %16, %17, " adds ";" \
                 : FOUR_SUMS(use, sums), FOUR_SUMS(use, sums + 4), FOUR_SUMS(use, sums + 8),               \
                   FOUR_SUMS(use, sums + 12)                                                               \
                 : "l"(rows), "l"(matrix))

// Starts to add the window's tile `place` times the next matrix to `sums`, which the first product of a sum
// sets. Setting must be declared as such: with undefined inputs the assembler takes two products for one.
DEVICE void add_product(Workspace *workspace, int place, bool is_first, u32 *sums) {
    u64 matrix = moved(workspace->matrices, 0);
    UNROLLED for (int half = 0; half < 2; half++, sums += HALF_SUMS) {
        u64 rows = moved(workspace->tiles, place * sizeof(Tile) + half * HALF_ROWS * sizeof(Pair));
        if (is_first) HALF_PRODUCT("=r", "0");
        else HALF_PRODUCT("+r", "1");
    }
    workspace->matrices.address_and_step += sizeof(Matrix) / 16;
}

// Makes this warp's stores visible to its products and loads. Each warp reads only its own rows, so the
// group needs no barrier.
DEVICE void publish_tiles() {
    warp_barrier();
    asm volatile("fence.proxy.async.shared::cta; wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void await_sums(u32 *sums) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Keeps every use of the sums after the wait.
    UNROLLED for (int i = 0; i < LANE_SUMS; i++) asm volatile("" : "+r"(sums[i]) :: "memory");
}
