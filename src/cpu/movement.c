/* Operators that only move elements. Most move none: their result is another view of their input,
 * which is copied if and when a reader cannot take its strides. */
#include "cpu/lowering.h"
#include "ops/rules.h"
#include "ops/slice.h"
#include "ops/strides.h"

/* The view of a value that is about to share its memory. */
static kiln_status share(kn_lowering *lowering, const kn_value *value, kn_view *view) {
    kn_home_of(lowering, value)->owns_image = false;
    return kn_read_view(lowering, value, view);
}

static kiln_status give(kn_lowering *lowering, const kn_node *node, const kn_view *view) {
    kn_set_view(lowering, node->outputs[0], view);
    kn_claim(lowering, node);
    return KILN_OK;
}

static int axis_of(int64_t axis, const kn_type *type) {
    return (int)(axis < 0 ? axis + type->rank : axis);
}

kiln_status kn_lower_view(kn_lowering *lowering, const kn_node *node) {
    const kn_value *x = node->inputs[0], *y = node->outputs[0];
    kn_view view;
    KN_TRY(share(lowering, x, &view));
    if (!kn_home_of(lowering, x)->plain && y->type.dtype == KILN_FLOAT32 &&
        kn_view_reshape(&view, &y->type, &view))
        return give(lowering, node, &view);
    kn_claim(lowering, node);
    return kn_read_plain(lowering, x, &kn_home_of(lowering, y)->plain);
}

int kn_transposed_axis(const kn_node *transpose, int axis) {
    return kn_permuted_axis(&transpose->attrs.perm, transpose->inputs[0]->type.rank, axis);
}

kiln_status kn_lower_strides(kn_lowering *lowering, const kn_node *node) {
    for (int i = 0; i < node->output_count; i++)
        if (kn_type_count(&node->outputs[i]->type) == 0)
            return KILN_OK;
    if (!kn_node_has_constant_parameters(node))
        return KILN_OK;
    kn_call call;
    kn_view input;
    kn_view *results =
        kn_arena_alloc(&lowering->scratch, (size_t)node->output_count, sizeof *results);
    if (!results)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(share(lowering, node->inputs[0], &input));
    KN_TRY(kn_restride(&call, &input, results));
    for (int i = 0; i < node->output_count; i++)
        kn_set_view(lowering, node->outputs[i], &results[i]);
    kn_claim(lowering, node);
    return KILN_OK;
}

/* One constant index. The reference kernel reports one that is out of range. */
kiln_status kn_lower_gather(kn_lowering *lowering, const kn_node *node) {
    const kn_value *indices = node->inputs[1];
    if (!indices->constant || kn_type_count(&indices->type) != 1)
        return KILN_OK;
    kn_call call;
    kn_view view;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(share(lowering, node->inputs[0], &view));
    return kn_restride_gather(&call, &view, &view) ? give(lowering, node, &view) : KILN_OK;
}

/* Room for the result, as an image if `like` is one. */
static kiln_status write_like(kn_lowering *lowering, const kn_value *result, const kn_value *like,
                              kn_view *view) {
    if (kn_home_of(lowering, like)->image.slot)
        KN_TRY(kn_write_image(lowering, result, &(kn_place){0}));
    else
        KN_TRY(kn_write_plain(lowering, result, &view->slot));
    return kn_read_view(lowering, result, view);
}

kiln_status kn_lower_any_concat(kn_lowering *lowering, const kn_node *node) {
    kn_view to, from;
    KN_TRY(write_like(lowering, node->outputs[0], node->inputs[0], &to));
    int axis = axis_of(node->attrs.axis, &node->outputs[0]->type);
    for (int i = 0; i < node->input_count; i++) {
        const kn_type *type = &node->inputs[i]->type;
        KN_TRY(kn_read_view(lowering, node->inputs[i], &from));
        KN_TRY(kn_add_copy(lowering, node->name, "copy", type, &from, &to));
        to.offset += type->dims[axis] * to.strides[axis];
    }
    kn_claim(lowering, node);
    return KILN_OK;
}

kiln_status kn_lower_depth_to_space(kn_lowering *lowering, const kn_node *node) {
    kn_view from, to;
    KN_TRY(kn_read_view(lowering, node->inputs[0], &from));
    KN_TRY(write_like(lowering, node->outputs[0], node->inputs[0], &to));
    kn_align_blocks(&node->attrs, &from, &to);
    kn_claim(lowering, node);
    return kn_add_copy(lowering, node->name, "copy", &to.type, &from, &to);
}

/* Whether every margin is one copy of a part of the input. */
static bool has_simple_margins(const kn_node *node, const kn_padding *padding) {
    const kn_type *x = &node->inputs[0]->type;
    int64_t mode = node->attrs.mode;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t widest = KN_MAX(padding->before[axis], padding->after[axis]);
        if (padding->before[axis] < 0 || padding->after[axis] < 0 ||
            ((mode == KN_PAD_MODE_REFLECT || mode == KN_PAD_MODE_WRAP) && widest >= x->dims[axis]))
            return false;
    }
    return true;
}

/* Fills `count` places from `first` on, along `axis` of the part that is written so far. */
static kiln_status add_margin(kn_lowering *lowering, const kn_node *node, kn_type part, kn_view to,
                              int axis, int64_t first, int64_t count) {
    const int64_t size = part.dims[axis], stride = to.strides[axis];
    const int64_t edge = first < 0 ? 0 : size - 1;
    kn_view from = to;
    if (count == 0)
        return KILN_OK;
    if (node->attrs.mode == KN_PAD_MODE_CONSTANT) {
        from = (kn_view){0};
        KN_TRY(kn_constant_row(lowering, 1, kn_node_input(node, 2), &from.slot));
    } else if (node->attrs.mode == KN_PAD_MODE_EDGE) {
        from.offset += edge * stride;
        from.strides[axis] = 0;
    } else if (node->attrs.mode == KN_PAD_MODE_REFLECT) {
        from.offset += (2 * edge - first) * stride;
        from.strides[axis] = -stride;
    } else {
        from.offset += (first < 0 ? first + size : 0) * stride;
    }
    to.offset += first * stride;
    part.dims[axis] = count;
    return kn_add_copy(lowering, node->name, "pad", &part, &from, &to);
}

kiln_status kn_lower_pad(kn_lowering *lowering, const kn_node *node) {
    if (!kn_node_has_constant_parameters(node))
        return KILN_OK;
    const kn_value *x = node->inputs[0];
    kn_call call;
    kn_padding padding;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_padding_resolve(&call, &padding));
    if (!has_simple_margins(node, &padding))
        return KILN_OK;
    if (kn_type_equal(&x->type, &node->outputs[0]->type))
        return kn_lower_view(lowering, node);
    kn_view from, to;
    kn_type part = x->type;
    KN_TRY(kn_read_view(lowering, x, &from));
    KN_TRY(write_like(lowering, node->outputs[0], x, &to));
    for (int axis = 0; axis < part.rank; axis++)
        to.offset += padding.before[axis] * to.strides[axis];
    KN_TRY(kn_add_copy(lowering, node->name, "pad", &part, &from, &to));
    for (int axis = part.rank; axis-- > 0;) {
        int64_t before = padding.before[axis], after = padding.after[axis];
        KN_TRY(add_margin(lowering, node, part, to, axis, -before, before));
        KN_TRY(add_margin(lowering, node, part, to, axis, part.dims[axis], after));
        to.offset -= before * to.strides[axis];
        part.dims[axis] += before + after;
    }
    kn_claim(lowering, node);
    return KILN_OK;
}
