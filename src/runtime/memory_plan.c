/* The memory planner. It walks the slots in the order in which they come alive and gives each the
 * lowest gap that fits, so a network keeps returning to the same few addresses, which stay in
 * cache. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/util.h"
#include "runtime/program.h"

typedef struct candidate {
    kn_slot *slot;
    size_t order; /* breaks ties, so that the plan does not depend on the sort */
} candidate;

static int by_first_step(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->slot->first_step != b->slot->first_step)
        return a->slot->first_step < b->slot->first_step ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static size_t end_of(const kn_slot *slot) {
    return slot->place + (size_t)kn_round_up((int64_t)slot->size, KN_ALIGNMENT);
}

/* `alive` is sorted by place. Returns its new length. */
static size_t place(kn_slot *slot, kn_slot **alive, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (alive[i]->last_step >= slot->first_step)
            alive[kept++] = alive[i];
    size_t next = 0;
    for (slot->place = 0; next < kept && alive[next]->place < end_of(slot); next++)
        slot->place = end_of(alive[next]);
    memmove(alive + next + 1, alive + next, (kept - next) * sizeof *alive);
    alive[next] = slot;
    return kept + 1;
}

kiln_status kn_program_plan_memory(kn_program *program) {
    kn_arena scratch = {0};
    candidate *queue = kn_arena_alloc(&scratch, program->slots.count, sizeof *queue);
    kn_slot **alive = kn_arena_alloc(&scratch, program->slots.count, sizeof *alive);
    if (queue && alive) {
        size_t count = 0, alive_count = 0;
        for (size_t i = 0; i < program->slots.count; i++) {
            kn_slot *slot = program->slots.items[i];
            if (slot->kind == KN_SLOT_ARENA && slot->touched)
                queue[count++] = (candidate){slot, i};
        }
        qsort(queue, count, sizeof *queue, by_first_step);
        for (size_t i = 0; i < count; i++) {
            alive_count = place(queue[i].slot, alive, alive_count);
            program->arena_size = KN_MAX(program->arena_size, end_of(queue[i].slot));
        }
    }
    kn_arena_free(&scratch);
    return queue && alive ? KILN_OK : KILN_ERROR_MEMORY;
}
