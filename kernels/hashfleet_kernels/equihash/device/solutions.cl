// From candidates to solutions: follows ids down to the leaves, drops trees that use one twice, and puts
// the rest in order.

#define INDICES (1u << ROUNDS)
#define REPEATED 0xffffffffu

// A tree is expanded in place: while its nodes each cover `span` leaves, they lie `span` apart.
// Returns where the node at `at` belongs once every pair of subtrees has its smaller id on the left, or
// REPEATED if another node equals it.
DEVICE u32 ordered_place(LOCAL const u32 *tree, u32 span, u32 at) {
    u32 own = tree[at], own_least = own, place = 0;
    bool is_repeated = false;
    for (u32 width = span; width < INDICES; width *= 2) {
        u32 sibling = (at ^ width) & ~(width - 1), sibling_least = tree[sibling];
        for (u32 i = 0; i < width; i += span) {
            is_repeated |= tree[sibling + i] == own;
            sibling_least = min(sibling_least, tree[sibling + i]);
        }
        if (sibling_least < own_least) own_least = sibling_least, place |= width;
    }
    return is_repeated ? REPEATED : place;
}

// Replaces each node, a position in `table`, with that row's ids. Returns whether they all differ.
// Most false candidates repeat a node near the root, and from then on only pass the barriers.
DEVICE bool expand(
    LOCAL u32 *tree, LOCAL u32 *repeats, bool is_distinct, Table table, GLOBAL const u32 *rows
) {
    u32 span = 1u << table.number, id_span = span / table.ids;
    for (u32 at = local_id() * span; is_distinct && at < INDICES; at += SOLUTION_GROUP_SIZE * span) {
        GLOBAL const u32 *ids = rows + (u64)tree[at] * ROW_WORDS + table.hash_words;
        for (u32 id = 0; id < table.ids; id++) tree[at + id * id_span] = ids[id];
    }
    group_barrier();
    for (u32 at = local_id() * id_span; is_distinct && at < INDICES; at += SOLUTION_GROUP_SIZE * id_span)
        if (ordered_place(tree, id_span, at) == REPEATED) atomic_add_u32(repeats, 1);
    group_barrier();
    return *repeats == 0;
}

#define KEPT_TABLE_PARAMETER(t) , GLOBAL const u32 *rows_##t
#define EXPAND_THROUGH(t) is_distinct = expand(tree, &repeats, is_distinct, TABLE(t), rows_##t);

// A solution's record in `results` is its nonce's number in the launch, then its leaf indices.
KERNEL(SOLUTION_GROUP_SIZE) solutions(
    GLOBAL const u32 *stop, GLOBAL u32 *results, u32 record_room, u32 first_nonce,
    u32 groups_per_nonce, GLOBAL const u32 *counters, GLOBAL const u32 *candidates
    FOR_EACH_KEPT_TABLE_DOWNWARD(KEPT_TABLE_PARAMETER)
) {
    SHARED u32 tree[INDICES];
    SHARED u32 repeats, record_number;
    if (is_skipped(stop)) return;
    u32 nonce = group_id() / groups_per_nonce, part = group_id() % groups_per_nonce;
    u32 offered = counters[FIRST_CANDIDATE_COUNTER + nonce];
    if (part == 0) count_dropped(results, offered, CANDIDATES);
    if (global_id() == 0 && !is_abandoned(stop))
        results[NONCES_DONE_WORD] = first_nonce + group_count() / groups_per_nonce;

    for (u32 number = part; number < min(offered, (u32)CANDIDATES); number += groups_per_nonce) {
        if (local_id() < 2)
            tree[local_id() * INDICES / 2] = candidates[2 * (nonce * CANDIDATES + number) + local_id()];
        if (local_id() == 0) repeats = 0;
        group_barrier();
        bool is_distinct = true;
        FOR_EACH_KEPT_TABLE_DOWNWARD(EXPAND_THROUGH)
        if (local_id() == 0)
            record_number = is_distinct ? atomic_add_u32(&results[SOLUTIONS_WORD], 1) : record_room;
        group_barrier();
        if (record_number < record_room) {
            GLOBAL u32 *record = results + FIRST_RECORD_WORD + record_number * (1 + INDICES);
            if (local_id() == 0) record[0] = first_nonce + nonce;
            for (u32 at = local_id(); at < INDICES; at += SOLUTION_GROUP_SIZE)
                record[1 + ordered_place(tree, 1, at)] = tree[at];
        }
        group_barrier();
    }
}

// Runs first in each batch, and decides whether the batch is solved.
KERNEL(1) begin_batch(GLOBAL u32 *stop) { stop[1] = stop[0]; }
