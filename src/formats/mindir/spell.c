#include "formats/mindir/spell.h"

kn_value *kn_spell_settled(kn_builder *b, kn_value *x) {
    return x->known && !x->constant ? kn_build_data(b, &x->known->type, x->known->data) : x;
}

bool kn_spell_knows(const kn_value *list, int64_t index, int64_t *number) {
    const kiln_tensor *known = kn_value_known(list);
    if (known && index >= 0 && (size_t)index < kn_type_count(&known->type)) {
        *number = kn_load_int(known->type.dtype, known->data, (size_t)index);
        return true;
    }
    if (!list->sizes || index < 0 || index >= list->sizes->count ||
        list->sizes->dynamic >> index & 1)
        return false;
    *number = list->sizes->at[index];
    return true;
}

kn_value *kn_spell_item(kn_builder *b, kn_value *list, int64_t index) {
    int64_t number;
    if (list->type.dtype == KILN_INT64 && kn_spell_knows(list, index, &number))
        return KN_BUILD_INTS(b, number);
    if (list->type.rank == 1 && list->type.dims[0] == 1 && index == 0)
        return list;
    return KN_APPLY(b, gather, list, KN_BUILD_INTS(b, index));
}

kn_value *kn_spell_sizes(kn_builder *b, kn_value *x, int first, int end) {
    if (first < 0 || first > end || end > x->type.rank)
        return KN_SPELL_FAIL(b, KILN_ERROR_TYPE, "%s has too few dimensions",
                             kn_type_text(&x->type, &b->graph->symbols).text);
    return kn_build_dims(b, x, first, end);
}

kn_value *kn_spell_fill(kn_builder *b, kn_value *shape, kn_value *value) {
    return KN_APPLY(b, expand, kn_spell_scalar(b, value), shape);
}

/* Older ONNX opsets lack `allowzero`, so it is set only where it can matter. A named dimension is
 * an input's, and inputs are not empty. */
static bool may_hold_zero(const kn_value *shape) {
    for (int64_t i = 0; i < KN_MIN(shape->type.dims[0], KN_MAX_RANK); i++) {
        int64_t size;
        if (kn_spell_knows(shape, i, &size)
                ? size == 0
                : !shape->sizes || shape->sizes->at[i] == KN_DIM_UNKNOWN)
            return true;
    }
    return false;
}

kn_value *kn_spell_reshape(kn_builder *b, kn_value *x, kn_value *shape) {
    return KN_BUILD(b, &kn_op_reshape, &(kn_attrs){.allow_zero = may_hold_zero(shape)}, x, shape);
}

kn_value *kn_spell_flat(kn_builder *b, kn_value *x) {
    if (x->type.rank < 2)
        return x->type.rank ? x : kn_spell_unsqueeze(b, x, 0);
    return kn_spell_reshape(b, x, KN_BUILD_INTS(b, -1));
}

kn_value *kn_spell_scalar(kn_builder *b, kn_value *x) {
    while (x->type.rank)
        x = kn_spell_squeeze(b, x, 0);
    return kn_spell_settled(b, x);
}

/* The input of the node that gave `x`, if that is `op` on this axis alone. */
static kn_value *undo(const kn_value *x, const kn_op *op, int axis) {
    const kn_node *node = x->producer;
    int64_t own;
    if (node && node->op == op && node->input_count == 2 &&
        kn_type_span(&node->inputs[1]->type, 0, node->inputs[1]->type.rank) == 1 &&
        kn_spell_knows(node->inputs[1], 0, &own) && own == axis)
        return node->inputs[0];
    return NULL;
}

kn_value *kn_spell_unsqueeze(kn_builder *b, kn_value *x, int axis) {
    return KN_APPLY(b, unsqueeze, x, KN_BUILD_INTS(b, axis));
}

kn_value *kn_spell_squeeze(kn_builder *b, kn_value *x, int axis) {
    kn_value *earlier = b->status ? NULL : undo(x, &kn_op_unsqueeze, axis);
    return earlier ? earlier : KN_APPLY(b, squeeze, x, KN_BUILD_INTS(b, axis));
}

kn_value *kn_spell_move_axis(kn_builder *b, kn_value *x, int from, int to) {
    kn_attrs attrs = {.perm = {x->type.rank}};
    for (int axis = 0, next = 0; axis < x->type.rank; axis++) {
        next += axis != to && next == from;
        attrs.perm.at[axis] = axis == to ? from : next++;
    }
    return from == to ? x : KN_BUILD(b, &kn_op_transpose, &attrs, x);
}
