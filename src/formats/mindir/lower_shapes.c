/* Operators that move elements. */
#include "formats/mindir/writing.h"

bool kn_ms_is_literal_shape(const kn_type *type) {
    int dynamic = 0, empty = 0;
    for (int axis = 0; axis < type->rank; axis++) {
        dynamic += type->dims[axis] < 0;
        empty += type->dims[axis] == 0;
    }
    return dynamic == 0 || (dynamic == 1 && !empty);
}

/* In ONNX a 0 may copy a dimension. Of a shape that comes from dimensions only a fixed 0 is taken
 * to do so; one that comes from data is looked at as the graph runs. */
kn_value *kn_ms_lower_reshape(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    const kn_type *output = &self->node->outputs[0]->type;
    kn_value *shape = self->inputs[1], *sizes[KN_MAX_RANK];
    if (self->attrs->allow_zero || kn_ms_is_literal_shape(output))
        return NULL;
    bool changes = false;
    for (int axis = 0; axis < output->rank; axis++) {
        int64_t size;
        bool is_known = kn_spell_knows(shape, axis, &size);
        sizes[axis] = kn_spell_item(b, shape, axis);
        if (axis >= self->x->type.rank || (is_known ? size != 0 : shape->sizes != NULL))
            continue;
        kn_value *own = kn_spell_size(b, self->x, axis);
        sizes[axis] = is_known ? own
                               : KN_APPLY(b, where, kn_build_with(b, &kn_op_equal, sizes[axis], 0),
                                          own, sizes[axis]);
        changes = true;
    }
    return changes ? kn_spell_reshape(b, self->x, kn_build_joined(b, 0, sizes, output->rank))
                   : NULL;
}

kn_value *kn_ms_lower_axes(kn_ms_lowering *self) {
    const kn_value *axes = kn_ms_operand(self, 1);
    return axes && !kn_value_known(axes) ? kn_ms_lacks(self, "over computed axes") : NULL;
}

/* BroadcastTo takes only a fixed shape, so elsewhere a product with ones does the broadcasting. */
kn_value *kn_ms_expand(kn_builder *b, kn_value *x, kn_value *shape) {
    kn_value *y = KN_APPLY(b, expand, x, shape);
    if (kn_type_is_static(&y->type) || !x->type.rank)
        return y;
    kn_value *ones = kn_spell_fill(b, shape, kn_build_scalar(b, x->type.dtype, 1));
    return KN_BUILD(b, x->type.dtype == KILN_BOOL ? &kn_op_and : &kn_op_mul, NULL, x, ones);
}

kn_value *kn_ms_lower_expand(kn_ms_lowering *self) {
    return kn_ms_expand(&self->b, self->x, self->inputs[1]);
}

/* With a start and an end for each of the first axes, since those lists cannot be rearranged later.
 */
static kn_value *slice_computed(kn_builder *b, kn_value *x, kn_value *starts, kn_value *ends,
                                const kn_ints *axes, const kn_ints *steps) {
    kn_value *from[KN_MAX_RANK], *to[KN_MAX_RANK];
    int64_t strides[KN_MAX_RANK];
    int count = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = kn_build_axis(b, axes->at[i], x);
        for (; count <= axis; strides[count++] = 1) {
            from[count] = KN_BUILD_INTS(b, 0);
            to[count] = KN_BUILD_INTS(b, INT64_MAX);
        }
        from[axis] = kn_spell_item(b, kn_build_cast(b, starts, KILN_INT64), i);
        to[axis] = kn_spell_item(b, kn_build_cast(b, ends, KILN_INT64), i);
        strides[axis] = steps->at[i];
        if (steps->at[i] < 0) /* MindSpore would read past the end */
            from[axis] = KN_APPLY(b, min, from[axis],
                                  kn_build_with(b, &kn_op_sub, kn_spell_size(b, x, axis), 1));
    }
    return count
               ? KN_APPLY(b, slice, x, kn_build_joined(b, 0, from, count),
                          kn_build_joined(b, 0, to, count), NULL, kn_build_ints(b, strides, count))
               : x;
}

kn_value *kn_ms_lower_slice(kn_ms_lowering *self) {
    kn_value *starts = self->inputs[1], *ends = self->inputs[2];
    const kn_value *given_axes = kn_ms_operand(self, 3), *given_steps = kn_ms_operand(self, 4);
    int64_t count = starts->type.dims[0];
    if (count < 0 || count > KN_MAX_RANK || (given_axes && !kn_value_known(given_axes)) ||
        (given_steps && !kn_value_known(given_steps)))
        return kn_ms_lacks(self, "with computed axes or steps");
    bool is_plain = count && kn_value_known(starts) && kn_value_known(ends);
    kn_ints axes = {(int)count}, steps = {(int)count};
    for (int i = 0; i < count; i++) {
        if (!given_axes || !kn_spell_knows(given_axes, i, &axes.at[i]))
            axes.at[i] = i;
        if (!given_steps || !kn_spell_knows(given_steps, i, &steps.at[i]))
            steps.at[i] = 1;
        int64_t start;
        if (steps.at[i] < 0 && kn_spell_knows(starts, i, &start) && start > 0)
            is_plain = false;
    }
    return is_plain ? NULL : slice_computed(&self->b, self->x, starts, ends, &axes, &steps);
}

static kn_value *slice_axis(kn_builder *b, kn_value *x, int axis, kn_value *start, kn_value *end) {
    return slice_computed(b, x, start, end, &(kn_ints){1, {axis}}, &(kn_ints){1, {1}});
}

kn_value *kn_ms_lower_split(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    int axis = kn_build_axis(b, self->attrs->split.axis, self->x), count = self->node->output_count;
    kn_value *sizes = kn_ms_operand(self, 1), *start = KN_BUILD_INTS(b, 0);
    kn_value *share = kn_build_with(b, &kn_op_add, kn_spell_size(b, self->x, axis), count - 1);
    share = kn_build_with(b, &kn_op_div, share, count);
    for (int i = 0; i < count; i++) {
        kn_value *end = KN_APPLY(b, add, start, sizes ? kn_spell_item(b, sizes, i) : share);
        self->results[i] = slice_axis(b, self->x, axis, start, end);
        start = end;
    }
    return self->results[0];
}

/* `width` elements for one side of an axis, taken from `x` itself. */
static kn_value *border(kn_builder *b, kn_value *x, int axis, int64_t mode, int64_t width,
                        bool at_end) {
    if (mode == KN_PAD_MODE_REFLECT)
        return at_end ? kn_build_sliced(b, x, axis, -2, -2 - width, -1)
                      : kn_build_sliced(b, x, axis, width, 0, -1);
    if (mode == KN_PAD_MODE_WRAP)
        return kn_build_sliced(b, x, axis, at_end ? 0 : -width, at_end ? width : INT64_MAX, 1);
    int64_t times[KN_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    times[axis] = width;
    return KN_APPLY(b, tile,
                    kn_build_sliced(b, x, axis, at_end ? -1 : 0, at_end ? INT64_MAX : 1, 1),
                    kn_build_ints(b, times, x->type.rank));
}

static kn_value *pad_from_itself(kn_ms_lowering *self, kn_value *x, const int64_t *pads) {
    kn_builder *b = &self->b;
    int64_t mode = self->attrs->mode;
    for (int axis = 0, rank = x->type.rank; axis < rank; axis++) {
        int64_t before = pads[axis], after = pads[rank + axis], size = x->type.dims[axis];
        if (mode != KN_PAD_MODE_EDGE && size >= 0 && (before || after) &&
            KN_MAX(before, after) > size - (mode == KN_PAD_MODE_REFLECT))
            return kn_ms_lacks(self, "that repeats its input more than once");
        kn_value *parts[3];
        int count = 0;
        if (before)
            parts[count++] = border(b, x, axis, mode, before, false);
        parts[count++] = x;
        if (after)
            parts[count++] = border(b, x, axis, mode, after, true);
        x = kn_build_joined(b, axis, parts, count);
    }
    return x;
}

/* The amounts for every axis, where the node lists only some. */
static kn_value *all_pads(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *pads = self->inputs[1], *axes = kn_ms_operand(self, 3);
    if (!axes)
        return pads;
    int rank = self->x->type.rank;
    int64_t count = axes->type.dims[0], order[2 * KN_MAX_RANK];
    for (int i = 0; i < 2 * rank; i++)
        order[i] = 2 * count;
    for (int64_t i = 0, axis; kn_spell_knows(axes, i, &axis); i++) {
        order[kn_build_axis(b, axis, self->x)] = i;
        order[rank + kn_build_axis(b, axis, self->x)] = count + i;
    }
    return KN_APPLY(b, gather, KN_BUILD_JOINED(b, 0, pads, KN_BUILD_INTS(b, 0)),
                    kn_build_ints(b, order, 2 * rank));
}

kn_value *kn_ms_lower_pad(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->x, *value = kn_ms_operand(self, 2), *axes = kn_ms_operand(self, 3);
    if (axes && !kn_value_known(axes))
        return kn_ms_lacks(self, "over computed axes");
    kn_value *list = all_pads(self);
    value = value ? kn_spell_scalar(b, value) : kn_build_scalar(b, x->type.dtype, 0);
    bool is_constant = self->attrs->mode == KN_PAD_MODE_CONSTANT, adds = false;
    if (!kn_value_known(list))
        return is_constant ? KN_APPLY(b, pad, x, list, value)
                           : kn_ms_lacks(self, "from its own input by computed amounts");
    int rank = x->type.rank;
    int64_t pads[2 * KN_MAX_RANK] = {0};
    for (int i = 0; i < 2 * rank; i++) {
        kn_spell_knows(list, i, &pads[i]);
        if (pads[i] < 0)
            x = kn_build_sliced(b, x, i % rank, i < rank ? -pads[i] : 0,
                                i < rank ? INT64_MAX : pads[i], 1);
        pads[i] = KN_MAX(pads[i], 0);
        adds = adds || pads[i];
    }
    if (!is_constant || !adds)
        return pad_from_itself(self, x, pads);
    return KN_APPLY(b, pad, x, kn_build_ints(b, pads, 2 * rank), value);
}

static kn_value *from_start(kn_builder *b, kn_value *indices, kn_value *sizes) {
    indices = kn_build_cast(b, indices, KILN_INT64);
    return KN_APPLY(b, where, kn_build_with(b, &kn_op_less, indices, 0),
                    KN_APPLY(b, add, indices, sizes), indices);
}

/* GatherND and ScatterND, whose indices MindSpore does not count from the end. */
kn_value *kn_ms_lower_coordinates(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    const kn_type *indices = &self->inputs[1]->type;
    if (self->node->op == &kn_op_gather_nd ? self->attrs->batch_dims
                                           : self->attrs->scatter.reduction)
        return kn_ms_lacks(self, "with batch_dims or a reduction");
    kn_value *sizes = kn_spell_sizes(b, self->x, 0, (int)indices->dims[indices->rank - 1]);
    kn_value *inputs[] = {self->x, from_start(b, self->inputs[1], sizes), kn_ms_operand(self, 2)};
    return kn_build(b, self->node->op, self->attrs, inputs, self->node->input_count);
}

/* GatherElements, for which MindSpore wants the other dimensions equal, and ScatterElements. */
kn_value *kn_ms_lower_elements(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->x, *indices = self->inputs[1];
    if (self->node->op == &kn_op_scatter_elements)
        return self->attrs->scatter.reduction > KN_SCATTER_ADD
                   ? kn_ms_lacks(self, "with a reduction other than add")
                   : NULL;
    int along = kn_build_axis(b, self->attrs->axis, x);
    for (int axis = 0; axis < x->type.rank; axis++)
        if (axis != along && (x->type.dims[axis] != indices->type.dims[axis] ||
                              x->type.dims[axis] == KN_DIM_UNKNOWN))
            x = slice_axis(b, x, axis, KN_BUILD_INTS(b, 0), kn_spell_size(b, indices, axis));
    return KN_BUILD(b, self->node->op, self->attrs, x, indices);
}

kn_value *kn_ms_lower_range(kn_ms_lowering *self) {
    kn_value *bounds[3];
    for (int i = 0; i < 3; i++) {
        bounds[i] = kn_build_widened(&self->b, kn_spell_scalar(&self->b, self->inputs[i]));
        if (bounds[i]->type.dtype == KILN_INT16)
            bounds[i] = kn_build_cast(&self->b, bounds[i], KILN_INT32);
    }
    return kn_build_cast(&self->b, kn_build(&self->b, &kn_op_range, NULL, bounds, 3),
                         self->x->type.dtype);
}

kn_value *kn_ms_lower_trilu(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->x, *shift = kn_ms_operand(self, 1);
    kn_value *rows = kn_build_count_to(b, kn_spell_size(b, x, x->type.rank - 2));
    kn_value *columns = kn_build_count_to(b, kn_spell_size(b, x, x->type.rank - 1));
    kn_value *distance = KN_APPLY(b, sub, columns, kn_spell_unsqueeze(b, rows, 1));
    kn_value *kept =
        KN_BUILD(b, self->attrs->upper ? &kn_op_greater_or_equal : &kn_op_less_or_equal, NULL,
                 distance, shift ? shift : kn_build_scalar(b, KILN_INT64, 0));
    return KN_APPLY(b, where, kept, x, kn_build_scalar(b, x->type.dtype, 0));
}

kn_value *kn_ms_lower_depth_to_space(kn_ms_lowering *self) {
    static const kn_ints orders[] = {
        [KN_BLOCKS_DCR] = {6, {0, 3, 4, 1, 5, 2}}, [KN_BLOCKS_CRD] = {6, {0, 1, 4, 2, 5, 3}}};
    kn_builder *b = &self->b;
    int64_t size = self->attrs->blocks.size, mode = self->attrs->blocks.mode;
    kn_value *x = self->x, *batch = kn_spell_size(b, x, 0), *image = kn_spell_sizes(b, x, 2, 4);
    kn_value *block = KN_BUILD_INTS(b, size, size);
    kn_value *depth = kn_build_with(b, &kn_op_div, kn_spell_size(b, x, 1), (double)(size * size));
    bool is_depth_first = mode == KN_BLOCKS_CRD;
    x = kn_spell_reshape(b, x,
                         KN_BUILD_JOINED(b, 0, batch, is_depth_first ? depth : block,
                                         is_depth_first ? block : depth, image));
    return kn_spell_reshape(b, kn_build_permuted(b, x, &orders[mode]),
                            KN_BUILD_JOINED(b, 0, batch, depth, KN_APPLY(b, mul, image, block)));
}
