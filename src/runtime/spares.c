#include "runtime/spares.h"

/* The smallest that is large enough, or else the largest, which is then replaced. */
static bool is_better(size_t capacity, size_t best, size_t needed) {
    return best < needed ? capacity > best : capacity >= needed && capacity < best;
}

kiln_status kn_spares_take(kn_spares *spares, const kn_type *type, kiln_tensor **tensor) {
    size_t needed = kn_type_bytes(type);
    struct kn_spare *best = NULL;
    for (size_t i = 0; i < spares->all.count; i++) {
        struct kn_spare *spare = &spares->all.items[i];
        bool is_free = !spare->tensor || atomic_load(&spare->tensor->references) == 1;
        if (is_free && (!best || is_better(spare->capacity, best->capacity, needed)))
            best = spare;
    }
    if (!best) {
        KN_TRY(KN_PUSH(&spares->arena, &spares->all, (struct kn_spare){0}));
        best = &spares->all.items[spares->all.count - 1];
    }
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
