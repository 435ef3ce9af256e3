// The device's half of scanning.py, which describes the words of `hits`.

// `offset` is the hit's distance from the first nonce of this kernel call.
DEVICE void report_hit(GLOBAL u32 *hits, u32 offset) {
    u32 index = atomic_add_u32(hits, 1u);
    if (index < HIT_CAPACITY) hits[1 + index] = offset;
}

// A search kernel returns at once if this is true. Only `begin_slice` changes it, so all threads agree.
DEVICE bool launch_is_stopped(GLOBAL const u32 *hits) { return hits[STOPPED_WORD] != 0; }

// Runs before each slice of a long launch, and decides whether that slice is searched.
KERNEL(1) begin_slice(GLOBAL const u32 *stop, u32 ends_at_hit, GLOBAL u32 *hits) {
    if (*stop || (ends_at_hit && hits[0])) hits[STOPPED_WORD] = 1;
    if (!launch_is_stopped(hits)) hits[FIRST_SLICE_WORD + hits[SLICES_WORD]++] = hits[0];
}
