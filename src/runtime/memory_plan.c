/* The memory planner. It walks the slots in the order in which they come alive and gives each the
 * lowest gap that fits, so a network keeps returning to the same few addresses, which stay in
 * cache. Places and sizes here are in units of KN_ALIGNMENT. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/util.h"
#include "runtime/program.h"

typedef struct tenant {
    kn_slot *slot;
    size_t order; /* breaks ties, so that the plan does not depend on the sort */
    size_t size, end;
    size_t gap;                   /* the free room after it */
    struct tenant *below, *above; /* of those that are alive */
} tenant;

/* A binary trie over the places where gaps start, so a search takes a step for each bit of a place
 * however many slots are alive. */
typedef struct branch {
    size_t widest; /* of the gaps under it */
    struct branch *sides[2];
    tenant *owner; /* at a leaf: the tenant that the gap follows */
} branch;

typedef struct planner {
    kn_arena scratch;
    branch root;
    int bits;
} planner;

static size_t widest_of(const branch *tree) {
    return tree ? tree->widest : 0;
}

static kiln_status set_gap(planner *self, tenant *owner, size_t gap) {
    branch *path[64], *at = &self->root;
    if (gap == owner->gap)
        return KILN_OK;
    for (int bit = self->bits; bit-- > 0;) {
        branch **side = &at->sides[owner->end >> bit & 1];
        if (!*side && !(*side = kn_arena_alloc(&self->scratch, 1, sizeof **side)))
            return KILN_ERROR_MEMORY;
        path[bit] = at;
        at = *side;
    }
    owner->gap = gap;
    *at = (branch){gap, .owner = owner};
    for (int bit = 0; bit < self->bits; bit++)
        path[bit]->widest = KN_MAX(widest_of(path[bit]->sides[0]), widest_of(path[bit]->sides[1]));
    return KILN_OK;
}

static kiln_status move_in(planner *self, tenant *newcomer) {
    const branch *at = &self->root;
    while (!at->owner)
        at = at->sides[widest_of(at->sides[0]) < newcomer->size];
    tenant *below = at->owner;
    newcomer->slot->place = below->end * KN_ALIGNMENT;
    newcomer->end = below->end + newcomer->size;
    newcomer->below = below;
    newcomer->above = below->above;
    if (below->above)
        below->above->below = newcomer;
    below->above = newcomer;
    KN_TRY(set_gap(self, newcomer, below->gap - newcomer->size));
    return set_gap(self, below, 0);
}

static kiln_status move_out(planner *self, tenant *leaver) {
    tenant *below = leaver->below;
    below->above = leaver->above;
    if (leaver->above)
        leaver->above->below = below;
    KN_TRY(set_gap(self, below, below->gap + leaver->size + leaver->gap));
    return set_gap(self, leaver, 0);
}

static int by_first_step(const void *left, const void *right) {
    const tenant *a = left, *b = right;
    if (a->slot->first_step != b->slot->first_step)
        return a->slot->first_step < b->slot->first_step ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static int by_last_step(const void *left, const void *right) {
    size_t a = (*(tenant *const *)left)->slot->last_step;
    size_t b = (*(tenant *const *)right)->slot->last_step;
    return (a > b) - (a < b);
}

static kiln_status plan(planner *self, kn_program *program) {
    tenant *arrivals = kn_arena_alloc(&self->scratch, program->slots.count, sizeof *arrivals);
    tenant **departures = kn_arena_alloc(&self->scratch, program->slots.count, sizeof *departures);
    if (!arrivals || !departures)
        return KILN_ERROR_MEMORY;
    size_t count = 0, total = 0;
    for (size_t i = 0; i < program->slots.count; i++) {
        kn_slot *slot = program->slots.items[i];
        if (slot->kind != KN_SLOT_ARENA || !slot->touched || !slot->size)
            continue;
        departures[count] = &arrivals[count];
        arrivals[count] = (tenant){slot, i, (size_t)kn_ceil_div((int64_t)slot->size, KN_ALIGNMENT)};
        total += arrivals[count++].size;
        KN_REQUIRE(total < SIZE_MAX / 4 / KN_ALIGNMENT, KILN_ERROR_MEMORY,
                   "out of memory: the values between layers are too large to count");
    }
    qsort(arrivals, count, sizeof *arrivals, by_first_step);
    qsort(departures, count, sizeof *departures, by_last_step);

    /* The first gap has room for all the slots at once, so there is always one that fits. */
    tenant ground = {0};
    while (total >> self->bits)
        self->bits++;
    KN_TRY(set_gap(self, &ground, total));
    for (size_t i = 0, gone = 0; i < count; i++) {
        while (departures[gone]->slot->last_step < arrivals[i].slot->first_step)
            KN_TRY(move_out(self, departures[gone++]));
        KN_TRY(move_in(self, &arrivals[i]));
        program->arena_size = KN_MAX(program->arena_size, arrivals[i].end * KN_ALIGNMENT);
    }
    return KILN_OK;
}

kiln_status kn_program_plan_memory(kn_program *program) {
    planner self = {0};
    kiln_status status = plan(&self, program);
    kn_arena_free(&self.scratch);
    return status;
}
