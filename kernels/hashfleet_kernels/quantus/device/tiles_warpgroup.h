// Tile products by four warps' `wgmma` (sm_90a, CUDA only). tiles_warp.h gives the same sums, and has the
// portable twin. Here both factors stay in shared memory, which spares the register file.

// weights[j][k][g] is the 16 weights that input bytes 16k onward have in byte 2j + g % 2 of output g / 2.
typedef struct { Pair weights[4][2][8]; } Matrix;

// `wgmma` finds a factor by a descriptor. In units of 16 bytes, it holds the address, the step from a row's
// first 16 bytes to its second, and the step from eight rows to the next eight.
typedef struct { u32 address_and_step, eight_rows; } Descriptor;

typedef struct { Tile *window; Descriptor tiles, matrices; } Workspace;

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
    Tile *window = (Tile *)(matrices + MATRICES) + warp / TILE_WARPS * WINDOW_TILES;
    Workspace workspace = {
        (Tile *)((Pair *)window + warp % TILE_WARPS * 16),
        describe(window, sizeof(Tile) / 2 / sizeof(Pair), 8),
        describe(matrices, 8, 16),
    };
    return workspace;
}

#define DECLARE_WORKSPACE(name, tables) Workspace name = load_workspace((const Pair *)(tables))

#define FOUR_SUMS(use, s) use((s)[0]), use((s)[1]), use((s)[2]), use((s)[3])
#define SIXTEEN_SUMS(use, s) \
    FOUR_SUMS(use, s), FOUR_SUMS(use, s + 4), FOUR_SUMS(use, s + 8), FOUR_SUMS(use, s + 12)
#define FIRST_SIXTEEN "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"

// One half of a tile times one matrix, and times three side by side.
#define NARROW_PRODUCT(use, adds)                                                                       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k32.s32.u8.u8 {" FIRST_SIXTEEN "}, %16, %17, " adds ";" \
                 : SIXTEEN_SUMS(use, sums) : "l"(rows), "l"(matrices))
#define WIDE_PRODUCT(use, adds)                                                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n96k32.s32.u8.u8 {" FIRST_SIXTEEN                     \
                 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"     \
                 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47}"    \
                 ", %48, %49, " adds ";"                                                                \
                 : SIXTEEN_SUMS(use, sums), SIXTEEN_SUMS(use, sums + 16), SIXTEEN_SUMS(use, sums + 32)  \
                 : "l"(rows), "l"(matrices))

// Starts on one half of a tile times WIDE matrices. The window's first tile sets `sums`, and the others add.
// Setting must be declared as such: with undefined inputs the assembler takes different products for one.
template <int WIDE> DEVICE void start_product(u32 *sums, const Workspace *workspace, int tile, int half) {
    u64 rows = moved(workspace->tiles, tile * sizeof(Tile) + half * HALF_ROWS * sizeof(Pair));
    u64 matrices = moved(workspace->matrices, tile * WIDE * sizeof(Matrix));
    if (WIDE == 1) {
        if (tile == 0) NARROW_PRODUCT("=r", "0");
        else NARROW_PRODUCT("+r", "1");
    } else {
        if (tile == 0) WIDE_PRODUCT("=r", "0");
        else WIDE_PRODUCT("+r", "1");
    }
}

// Shows this warp's stores to its tensor core. No barrier is needed, as each warp reads only its own rows.
DEVICE void publish_tiles() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The window's first TILES tiles times WIDE matrices each, for HALVES halves from `first_half`.
template <int TILES, int WIDE, int HALVES>
DEVICE void multiply_window(u32 *sums, const Workspace *workspace, int first_half) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED for (int tile = 0; tile < TILES; tile++)
        UNROLLED for (int half = 0; half < HALVES; half++)
            start_product<WIDE>(sums + half * WIDE * HALF_SUMS, workspace, tile, first_half + half);
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Keeps every use of the sums after the wait.
    UNROLLED for (int i = 0; i < HALVES * WIDE * HALF_SUMS; i++) asm volatile("" : "+r"(sums[i]) :: "memory");
}

// A tile of outputs from the window's first `tiles` tiles, by the next matrices.
DEVICE void combine_heads(Workspace *workspace, int tiles, Element *outputs) {
    u32 sums[2 * HALF_SUMS];
    publish_tiles();
    // A branch among products would make each wait for the last, so each size has a run of its own.
    if (tiles == 6) multiply_window<6, 1, 2>(sums, workspace, 0);
    else if (tiles == 5) multiply_window<5, 1, 2>(sums, workspace, 0);
    else if (tiles == 4) multiply_window<4, 1, 2>(sums, workspace, 0);
    else multiply_window<3, 1, 2>(sums, workspace, 0);
    workspace->matrices.address_and_step += tiles * sizeof(Matrix) / 16;
    read_half(sums, outputs);
    read_half(sums + HALF_SUMS, outputs + 2);
}

// Replaces the window's first three tiles by outputs from the whole of it, by the last matrices.
// Registers hold the sums of one half at a time, and neither half reads the other's rows.
DEVICE void combine_state(const Workspace *workspace) {
    publish_tiles();
    UNROLLED for (int half = 0; half < 2; half++) {
        u32 sums[STATE_TILES * HALF_SUMS];
        multiply_window<WINDOW_TILES, STATE_TILES, 1>(sums, workspace, half);
        UNROLLED for (int tile = 0; tile < STATE_TILES; tile++) {
            Element outputs[2];
            read_half(sums + tile * HALF_SUMS, outputs);
            store_half(workspace->window + tile, half, outputs);
        }
    }
}
