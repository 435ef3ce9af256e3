// The device's half of scanning.py. hits[0] counts every hit; the first HIT_CAPACITY follow it.

// `offset` is the hit's distance from the launch's first nonce.
DEVICE void report_hit(GLOBAL u32 *hits, u32 offset) {
    u32 index = atomic_add_u32(hits, 1u);
    if (index < HIT_CAPACITY) hits[1 + index] = offset;
}
