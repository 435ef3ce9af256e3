// From candidates to solutions: follows the rows' origins down to the leaves, drops trees that use a leaf
// twice or whose unchecked bits do not cancel, and puts the rest in order.

#define INDICES (1u << ROUNDS)
#define REPEATED 0xffffffffu
// Most trees that use a leaf twice repeat a node this near the root, where looking costs little.
#define MOST_NODES_TO_COMPARE 32

// A tree is expanded in place: while its nodes each cover `span` leaves, they lie `span` apart.
// Returns where the node at `at` belongs once every pair of subtrees has its smaller node on the left, or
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

#define FOR_EACH_NODE(at, span) \
    for (u32 at = local_id() * (span); at < INDICES; at += SOLUTION_GROUP_SIZE * (span))

// Returns whether the tree is alive, which means that it may still be a solution, and its nodes all differ.
DEVICE bool all_differ(LOCAL const u32 *tree, LOCAL u32 *repeats, bool is_alive, u32 span) {
    if (is_alive) FOR_EACH_NODE(at, span)
        if (ordered_place(tree, span, at) == REPEATED) atomic_add_u32(repeats, 1);
    group_barrier();
    return is_alive && *repeats == 0;
}

// Replaces each node, a position in `table`, with that row's two parents. Returns whether the tree is still
// alive. For a dead tree the group only passes the barriers.
DEVICE bool expand(
    LOCAL u32 *tree, LOCAL u32 *repeats, bool is_alive, u32 nonce, Table table, Table parents,
    GLOBAL const u32 *rows
) {
    u32 parent_span = 1u << parents.number;
    if (is_alive) FOR_EACH_NODE(at, 2 * parent_span) {
        u32 position = tree[at];
        for (u32 side = 0; side < 2; side++)
            tree[at + side * parent_span] = parent_position(table, parents, rows, position, nonce, side);
    }
    group_barrier();
    if (INDICES / parent_span > MOST_NODES_TO_COMPARE) return is_alive;
    return all_differ(tree, repeats, is_alive, parent_span);
}

// The lowest bits of the leaf at `index`, which the tables leave out.
DEVICE u32 unchecked_bits_of(const Hasher *hasher, u32 index) {
    u64 digest[8];
    hash_digest(digest, hasher, index / LEAVES_PER_DIGEST);
    u32 lowest_word = 0;
    UNROLLED for (u32 place = 0; place < LEAVES_PER_DIGEST; place++) {
        u32 leaf[MOST_ROW_WORDS];
        leaf_words(leaf, digest, place, 0);
        if (place == index % LEAVES_PER_DIGEST) lowest_word = leaf[0];
    }
    return low_bits(lowest_word, UNCHECKED_BITS);
}

DEVICE bool all_cancel(LOCAL const u32 *sums) {
    u32 sum = 0;
    for (u32 i = 0; i < SOLUTION_GROUP_SIZE; i++) sum ^= sums[i];
    return sum == 0;
}

#define TABLE_PARAMETER(t, parents) , GLOBAL const u32 *rows_##t
#define EXPAND_THROUGH(t, parents) \
    is_alive = expand(tree, &repeats, is_alive, nonce, TABLE(t), TABLE(parents), rows_##t);

// A solution's record in `results` is its nonce's number in the launch, then its leaf indices.
KERNEL(SOLUTION_GROUP_SIZE) solutions(
    GLOBAL const u32 *stop, GLOBAL const u64 *headers, u32 first_nonce, u32 groups_per_nonce,
    u64 personalization, GLOBAL u32 *results, u32 record_room, GLOBAL const u32 *counters,
    GLOBAL const u32 *candidates FOR_EACH_LATER_TABLE_DOWNWARD(TABLE_PARAMETER), GLOBAL const u32 *rows_0
) {
    SHARED u32 tree[INDICES], unchecked_sums[SOLUTION_GROUP_SIZE];
    SHARED u32 repeats, record_number;
    if (is_skipped(stop)) return;
    u32 nonce = group_id() / groups_per_nonce, part = group_id() % groups_per_nonce;
    u32 offered = counters[FIRST_CANDIDATE_COUNTER + nonce];
    if (part == 0) count_dropped(results, offered, CANDIDATES);
    if (global_id() == 0 && !is_abandoned(stop))
        results[NONCES_DONE_WORD] = first_nonce + group_count() / groups_per_nonce;
    Hasher hasher;
    bool is_hasher_started = false;

    for (u32 number = part; number < min(offered, (u32)CANDIDATES); number += groups_per_nonce) {
        if (local_id() < 2)
            tree[local_id() * INDICES / 2] = candidates[2 * (nonce * CANDIDATES + number) + local_id()];
        if (local_id() == 0) repeats = 0;
        group_barrier();
        bool is_alive = true;
        FOR_EACH_LATER_TABLE_DOWNWARD(EXPAND_THROUGH)
        if (UNCHECKED_BITS && is_alive && !is_hasher_started) {
            start_hasher(&hasher, headers, first_nonce + nonce, personalization);
            is_hasher_started = true;
        }
        u32 unchecked_sum = 0;
        if (is_alive) FOR_EACH_NODE(at, 1) {
            tree[at] = leaf_index(rows_0, tree[at]);
            if (UNCHECKED_BITS) unchecked_sum ^= unchecked_bits_of(&hasher, tree[at]);
        }
        unchecked_sums[local_id()] = unchecked_sum;
        group_barrier();
        if (UNCHECKED_BITS) is_alive = is_alive && all_cancel(unchecked_sums);
        is_alive = all_differ(tree, &repeats, is_alive, 1);
        if (local_id() == 0)
            record_number = is_alive ? atomic_add_u32(&results[SOLUTIONS_WORD], 1) : record_room;
        group_barrier();
        if (record_number < record_room) {
            GLOBAL u32 *record = results + FIRST_RECORD_WORD + record_number * (1 + INDICES);
            if (local_id() == 0) record[0] = first_nonce + nonce;
            FOR_EACH_NODE(at, 1) record[1 + ordered_place(tree, 1, at)] = tree[at];
        }
        group_barrier();
    }
}
