/* Where values lie, and conversion between orders and element types. */
#include "cuda/lower/source.h"

kn_cuda_place kn_view_place(const kn_view *view) {
    return (kn_cuda_place){view->slot, (size_t)view->offset * kiln_dtype_size(view->type.dtype)};
}

kiln_dtype kn_cuda_storage(const kn_cuda_lowering *lowering, const kn_value *value,
                           bool is_narrow) {
    bool may_narrow = lowering->precision == KILN_PRECISION_FP16 &&
                      value->type.dtype == KILN_FLOAT32 && !lowering->uses[value->id].is_output;
    return is_narrow && may_narrow ? KILN_FLOAT16 : value->type.dtype;
}

kn_order kn_cuda_order(const kn_cuda_lowering *lowering, const kn_value *value) {
    const kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    if (home->view.slot)
        return kn_order_of(&home->view);
    return home->cost ? home->order : kn_plain_order(value->type.rank);
}

bool kn_cuda_is_narrow(const kn_cuda_lowering *lowering, const kn_value *value) {
    const kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    return home->view.slot ? home->view.type.dtype == KILN_FLOAT16 : home->is_narrow;
}

kiln_status kn_cuda_allocate(kn_cuda_lowering *lowering, kn_view *view) {
    /* An operand that is broadcast for a product can be larger than any value. */
    kn_cuda_widen_indices_for(lowering, &view->type);
    /* The planner puts slots end to end, so whole multiples keep them all aligned. */
    size_t size = (size_t)kn_round_up((int64_t)kn_type_bytes(&view->type), KN_CUDA_ALIGNMENT);
    return kn_program_add_slot(lowering->program, (kn_slot){KN_SLOT_ARENA, size}, &view->slot);
}

kiln_status kn_cuda_write(kn_cuda_lowering *lowering, const kn_value *value, const kn_order *order,
                          kiln_dtype stored, kn_view *view) {
    kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    *view = home->reserved.slot ? home->reserved : kn_packed_view(&value->type, stored, order);
    if (!view->slot)
        KN_TRY(kn_cuda_allocate(lowering, view));
    home->view = *view;
    return KILN_OK;
}

/* Computes or copies a value into new memory, and remembers where. */
static kiln_status store(kn_cuda_lowering *lowering, const kn_value *value, const kn_order *order,
                         kiln_dtype stored, kn_view *view) {
    kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    *view = kn_packed_view(&value->type, stored, order);
    if (kn_value_known(value)) {
        KN_TRY(kn_cuda_add_constant(lowering, kn_value_known(value), NULL, 0, view));
    } else {
        KN_TRY(kn_cuda_allocate(lowering, view));
        KN_TRY(kn_cuda_store_value(lowering, value, view));
    }
    /* A copy that lost precision for one reader's sake must not serve the others. */
    bool is_lossy =
        stored != kn_cuda_storage(lowering, value, home->is_narrow) && stored != value->type.dtype;
    *(home->view.slot || is_lossy ? &home->copy : &home->view) = *view;
    return KILN_OK;
}

kiln_status kn_cuda_read(kn_cuda_lowering *lowering, const kn_value *value, kn_view *view) {
    const kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    *view = home->view;
    if (view->slot)
        return KILN_OK;
    kn_order order = kn_cuda_order(lowering, value);
    return store(lowering, value, &order, kn_cuda_storage(lowering, value, home->is_narrow), view);
}

static const kn_view *held_as(const kn_cuda_home *home, const kn_order *order, kiln_dtype stored) {
    const kn_view *views[] = {&home->view, &home->copy};
    for (size_t i = 0; i < KN_COUNT_OF(views); i++)
        if (views[i]->slot && views[i]->type.dtype == stored &&
            kn_view_is_packed(views[i], order) &&
            kn_view_place(views[i]).offset % KN_CUDA_VECTOR_BYTES == 0)
            return views[i];
    return NULL;
}

bool kn_cuda_is_held_as(const kn_cuda_lowering *lowering, const kn_value *value,
                        const kn_order *order, kiln_dtype stored) {
    return held_as(kn_cuda_home_of(lowering, value), order, stored);
}

kiln_status kn_cuda_read_as(kn_cuda_lowering *lowering, const kn_value *value,
                            const kn_order *order, kiln_dtype stored, kn_view *view) {
    const kn_view *held = held_as(kn_cuda_home_of(lowering, value), order, stored);
    if (!held)
        return store(lowering, value, order, stored, view);
    /* Packed afresh, since an axis of length 1 may have had any stride. */
    *view = kn_packed_view(&value->type, stored, order);
    view->slot = held->slot;
    view->offset = held->offset;
    return KILN_OK;
}
