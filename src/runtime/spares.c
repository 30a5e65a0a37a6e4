#include "runtime/spares.h"

#include "base/util.h"

/* The smallest that is large enough, or else the largest, which is then replaced. */
static bool is_better(const struct kn_spare *spare, const struct kn_spare *best, size_t needed) {
    if (!spare->tensor || !best->tensor)
        return spare->tensor;
    return best->capacity < needed ? spare->capacity > best->capacity
                                   : spare->capacity >= needed && spare->capacity < best->capacity;
}

static bool is_free(const struct kn_spare *spare) {
    return !spare->tensor || atomic_load(&spare->tensor->references) == 1;
}

/* Adds empty places until half of all are free, so that the hand seldom has far to go. */
static kiln_status make_room(kn_spares *spares) {
    size_t held = 0;
    for (size_t i = 0; i < spares->all.count; i++)
        held += !is_free(&spares->all.items[i]);
    while (spares->all.count <= 2 * held)
        KN_TRY(KN_PUSH(&spares->arena, &spares->all, (struct kn_spare){0}));
    spares->passed = 0;
    return KILN_OK;
}

/* Nothing says when a spare comes free, so this looks: at all of them, unless that would take
 * longer than filling the tensor will. */
static kiln_status find(kn_spares *spares, size_t needed, struct kn_spare **best) {
    for (*best = NULL;;) {
        if (spares->passed >= spares->all.count)
            KN_TRY(make_room(spares));
        size_t count = spares->all.count, reach = KN_MIN(count, 64 + needed / 64);
        size_t at = spares->hand;
        for (size_t i = 0; i < reach; i++) {
            struct kn_spare *spare = &spares->all.items[at];
            if (is_free(spare) && (!*best || is_better(spare, *best, needed)))
                *best = spare;
            at = at + 1 < count ? at + 1 : 0;
        }
        if (*best)
            return KILN_OK;
        spares->hand = at;
        spares->passed += reach;
    }
}

kiln_status kn_spares_take(kn_spares *spares, const kn_type *type, kiln_tensor **tensor) {
    size_t needed = kn_type_bytes(type);
    struct kn_spare *best;
    KN_TRY(find(spares, needed, &best));
    if (!best->tensor || best->capacity < needed) {
        kiln_tensor_release(best->tensor);
        *best = (struct kn_spare){0};
        KN_TRY(kn_tensor_new(type, &best->tensor));
        best->capacity = needed;
    }
    best->tensor->type = *type;
    *tensor = kiln_tensor_retain(best->tensor);
    return KILN_OK;
}

void kn_spares_free(kn_spares *spares) {
    for (size_t i = 0; i < spares->all.count; i++)
        kiln_tensor_release(spares->all.items[i].tensor);
    kn_arena_free(&spares->arena);
    *spares = (kn_spares){0};
}
