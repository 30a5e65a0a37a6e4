/* Operators that make tensors, or move their elements. */
#include <stdlib.h>
#include <string.h>

#include "formats/paddle/step.h"

kn_value *kn_paddle_same(kn_paddle_step *s) {
    return kn_paddle_tensor(s, 0);
}

/* An integer is exact only as the text beside the attribute, which is a float. */
static kn_value *fill_value(kn_paddle_step *s, int index, kiln_dtype dtype) {
    const kn_paddle_attr *exact = kn_paddle_find_attr(s->source, "str_value");
    if (s->b->status == KILN_OK && !kn_dtype_is_float(dtype) && exact && exact->text &&
        *exact->text && !kn_paddle_optional(s, index)) {
        char *end;
        int64_t value = strtoll(exact->text, &end, 10);
        uint64_t element = 0;
        kn_store_int(dtype, &element, 0, value);
        if (!*end)
            return kn_build_data(s->b, &(kn_type){dtype}, &element);
    }
    return kn_paddle_scalar(s, index, dtype, 0);
}

/* Most fills are one number: an axis, a size or a factor. Those stay constants. */
kn_value *kn_paddle_full(kn_paddle_step *s) {
    kn_value *value = fill_value(s, 0, kn_paddle_dtype(s, "dtype", KILN_FLOAT32));
    kn_value *shape = kn_paddle_sizes(s, 1), *y = KN_APPLY(s->b, expand, value, shape);
    if (s->b->status == KILN_OK && value->constant && shape->constant &&
        kn_type_is_static(&y->type) && kn_type_count(&y->type) == 1)
        return kn_build_data(s->b, &y->type, value->constant->data);
    return y;
}

kn_value *kn_paddle_full_like(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *value = fill_value(s, 1, kn_paddle_dtype(s, "dtype", x->type.dtype));
    return KN_APPLY(s->b, expand, value, KN_APPLY(s->b, shape, x));
}

kn_value *kn_paddle_full_for_batch(kn_paddle_step *s) {
    kn_builder *b = s->b;
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_value *value = fill_value(s, 1, kn_paddle_dtype(s, "dtype", KILN_FLOAT32));
    kn_ints shape = kn_paddle_ints(s, "shape");
    int from = kn_paddle_axis(s, kn_paddle_int(s, "input_dim_idx", 0), x->type.rank);
    int to = kn_paddle_axis(s, kn_paddle_int(s, "output_dim_idx", 0), shape.count);
    if (b->status != KILN_OK)
        return x;
    kn_value *before = kn_build_ints(b, shape.at, to),
             *batch = kn_paddle_dims(b, x, from, from + 1);
    kn_value *after = kn_build_ints(b, shape.at + to + 1, shape.count - to - 1);
    return KN_APPLY(b, expand, value, KN_BUILD_JOINED(b, 0, before, batch, after));
}

kn_value *kn_paddle_values(kn_paddle_step *s) {
    static const char *const names[] = {"value",       "values",       "fp32_values",
                                        "fp64_values", "int32_values", "int64_values",
                                        "bool_values"};
    const kn_paddle_attr *values = NULL;
    for (size_t i = 0; i < KN_COUNT_OF(names) && !(values && values->numbers.count); i++)
        values = kn_paddle_find_attr(s->source, names[i]);
    kn_ints shape = {1, {values ? (int64_t)values->numbers.count : 0}};
    if (kn_paddle_find_attr(s->source, "shape"))
        shape = kn_paddle_ints(s, "shape");
    kiln_dtype dtype = kn_paddle_dtype(s, "dtype", KILN_FLOAT32);
    kn_type type;
    if (!KN_PADDLE_CHECK(s, kn_type_make(dtype, shape.count, shape.at, &type) == KILN_OK,
                         "its shape is not valid"))
        return kn_paddle_failed(s);
    return kn_paddle_numbers(s, values, &type);
}

kn_value *kn_paddle_range(kn_paddle_step *s) {
    kiln_dtype dtype = kn_paddle_dtype(s, "dtype", kn_paddle_tensor(s, 0)->type.dtype);
    kn_value *bounds[3];
    for (int i = 0; i < 3; i++)
        bounds[i] = kn_paddle_scalar(s, i, dtype, 1);
    return kn_build(s->b, &kn_op_range, NULL, bounds, 3);
}

kn_value *kn_paddle_shape(kn_paddle_step *s) {
    return kn_build_cast(s->b, KN_APPLY(s->b, shape, kn_paddle_tensor(s, 0)),
                         strcmp(s->source->type, "shape64") == 0 ? KILN_INT64 : KILN_INT32);
}

kn_value *kn_paddle_reshape(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return kn_paddle_settled(s, KN_APPLY(s->b, reshape, x, kn_paddle_sizes(s, 1)));
}

kn_value *kn_paddle_flatten(kn_paddle_step *s) {
    kn_builder *b = s->b;
    kn_value *x = kn_paddle_tensor(s, 0);
    int rank = x->type.rank;
    if (!kn_paddle_find_attr(s->source, "start_axis")) /* Paddle 1's, which gives a matrix */
        return KN_BUILD(b, &kn_op_flatten, &(kn_attrs){.axis = kn_paddle_int(s, "axis", 1)}, x);
    if (rank == 0)
        return kn_build_unsqueezed(b, x, 1);
    int first = kn_paddle_axis(s, kn_paddle_int(s, "start_axis", 1), rank);
    int last = kn_paddle_axis(s, kn_paddle_int(s, "stop_axis", 1), rank);
    if (first == 1 && last == rank - 1)
        return KN_APPLY(b, flatten, x);
    kn_ints head = {first + 1};
    head.at[first] = -1;
    kn_value *shape = kn_build_ints(b, head.at, head.count);
    if (last + 1 < rank)
        shape = KN_BUILD_JOINED(b, 0, shape, kn_paddle_dims(b, x, last + 1, rank));
    return KN_APPLY(b, reshape, x, shape);
}

/* An axis that is not of size 1 stays. A dynamic one goes if it is named, as in Paddle's graph. */
kn_value *kn_paddle_squeeze(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_ints axes = kn_paddle_fixed(s, 1);
    unsigned named = 0, dropped = 0;
    for (int i = 0; x->type.rank && i < axes.count; i++)
        named |= 1u << kn_paddle_axis(s, axes.at[i], x->type.rank);
    for (int axis = 0; axis < x->type.rank; axis++) {
        int64_t size = x->type.dims[axis];
        if (axes.count ? (named >> axis & 1) && (size == 1 || size < 0) : size == 1)
            dropped |= 1u << axis;
    }
    return kn_paddle_settled(s, kn_build_squeezed(s->b, x, dropped));
}

/* Each axis counts in the shape that the earlier ones have left. */
kn_value *kn_paddle_unsqueeze(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_ints axes = kn_paddle_fixed(s, 1);
    unsigned added = 0;
    for (int i = 0; i < axes.count; i++) {
        unsigned bit = 1u << kn_paddle_axis(s, axes.at[i], x->type.rank + i + 1);
        added = (added & (bit - 1)) | bit | (added & ~(bit - 1)) << 1;
    }
    if (!KN_PADDLE_CHECK(s, x->type.rank + axes.count <= KN_MAX_RANK,
                         "its result has more than %d dimensions", KN_MAX_RANK))
        return x;
    return kn_paddle_settled(s, kn_build_unsqueezed(s->b, x, added));
}

kn_value *kn_paddle_transpose(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_attrs attrs = {.perm = kn_paddle_ints(s, "perm|axis")};
    for (int i = 0; i < attrs.perm.count; i++)
        attrs.perm.at[i] = kn_paddle_axis(s, attrs.perm.at[i], x->type.rank);
    return KN_BUILD(s->b, &kn_op_transpose, &attrs, x);
}

kn_value *kn_paddle_concat(kn_paddle_step *s) {
    kn_paddle_list parts = kn_paddle_tensors(s, 0);
    return kn_build(s->b, &kn_op_concat, &(kn_attrs){.axis = kn_paddle_fixed_one(s, 1, 0)},
                    parts.items, parts.count);
}

kn_value *kn_paddle_stack(kn_paddle_step *s) {
    kn_paddle_list parts = kn_paddle_tensors(s, 0);
    int64_t axis = kn_paddle_int(s, "axis", 0);
    for (int i = 0; i < parts.count; i++)
        parts.items[i] = KN_APPLY(s->b, unsqueeze, parts.items[i], KN_BUILD_INTS(s->b, axis));
    return kn_build(s->b, &kn_op_concat, &(kn_attrs){.axis = axis}, parts.items, parts.count);
}

/* One section may be -1, for whatever the others leave. */
kn_value *kn_paddle_split(kn_paddle_step *s) {
    kn_builder *b = s->b;
    bool has_sections = strcmp(s->source->type, "split") == 0;
    kn_value *x = kn_paddle_tensor(s, 0), *sections = NULL;
    int axis = kn_paddle_axis(s, kn_paddle_fixed_one(s, has_sections ? 2 : 1, 0), x->type.rank);
    int count = kn_paddle_result_count(s, 0);
    if (!KN_PADDLE_CHECK(s, count > 0, "it has no results"))
        return x;
    if (has_sections && kn_paddle_int(s, "num", 0) == 0) {
        sections = kn_paddle_sizes(s, 1);
        kn_value *taken = kn_build_reduced(b, &kn_op_reduce_sum, sections, 1, true);
        kn_value *rest = KN_APPLY(b, sub, kn_paddle_dims(b, x, axis, axis + 1), taken);
        rest = kn_build_with(b, &kn_op_sub, rest, 1);
        sections = KN_APPLY(b, where, kn_build_with(b, &kn_op_less, sections, 0), rest, sections);
    }
    s->attrs.split.axis = axis;
    s->attrs.split.count = count;
    kn_value *first = KN_BUILD(b, &kn_op_split, &s->attrs, x, sections);
    for (int i = 1; i < count; i++)
        kn_paddle_set_result(s, 0, i, kn_build_result(b, first, i));
    return first;
}

/* By a Split, which fails on an axis of another size where a Gather would leave some of it out. */
kn_value *kn_paddle_unstack(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0), *part = x;
    int axis = kn_paddle_axis(s, kn_paddle_int(s, "axis", 0), x->type.rank);
    int count = kn_paddle_result_count(s, 0);
    if (!KN_PADDLE_CHECK(s, count > 0, "it has no results"))
        return x;
    kn_value *first = KN_BUILD(s->b, &kn_op_split, &((kn_attrs){.split = {axis, count}}), x);
    for (int i = count - 1; i >= 0; i--) {
        part = kn_build_squeezed(s->b, kn_build_result(s->b, first, i), 1u << axis);
        kn_paddle_set_result(s, 0, i, part);
    }
    return part;
}

/* x[i] is the slice up to i + 1 with its axis dropped, so there an end of 0 is the far edge. */
static kn_value *ends_of_indices(kn_builder *b, kn_value *ends, kn_ints axes, kn_ints dropped) {
    const kiln_tensor *known = kn_value_known(ends);
    kn_ints edges = {axes.count};
    bool may_be_zero = false;
    for (int i = 0; i < axes.count && i < ends->type.dims[0]; i++)
        for (int k = 0; k < dropped.count; k++)
            if (dropped.at[k] == axes.at[i]) {
                edges.at[i] = INT32_MAX;
                may_be_zero |= !known || kn_load_int(KILN_INT64, known->data, (size_t)i) == 0;
            }
    if (!may_be_zero)
        return ends;
    kn_value *is_zero = kn_build_with(b, &kn_op_equal, ends, 0);
    return KN_APPLY(b, where, is_zero, kn_build_ints(b, edges.at, edges.count), ends);
}

kn_value *kn_paddle_slice(kn_paddle_step *s) {
    kn_builder *b = s->b;
    kn_value *x = kn_paddle_tensor(s, 0), *starts = kn_paddle_sizes(s, 1);
    kn_value *ends = kn_paddle_sizes(s, 2);
    kn_value *steps = strcmp(s->source->type, "slice") == 0 ? NULL : kn_paddle_sizes(s, 3);
    kn_ints axes = kn_paddle_ints(s, "axes"), dropped = kn_paddle_ints(s, "decrease_axis");
    if (steps && !s->program->is_json) { /* There, a backward slice to -1 runs to the beginning. */
        kn_value *backward = kn_build_with(b, &kn_op_less, steps, 0);
        kn_value *runs_out = KN_APPLY(b, and, backward, kn_build_with(b, &kn_op_equal, ends, -1));
        ends = KN_APPLY(b, where, runs_out, KN_BUILD_INTS(b, INT32_MIN), ends);
    }
    if (!steps)
        ends = ends_of_indices(b, ends, axes, dropped);
    kn_value *y = KN_APPLY(b, slice, x, starts, ends, kn_build_ints(b, axes.at, axes.count), steps);
    return dropped.count ? KN_APPLY(b, squeeze, y, kn_build_ints(b, dropped.at, dropped.count)) : y;
}

kn_value *kn_paddle_flip(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    kn_ints axes = kn_paddle_ints(s, "axis");
    for (int i = 0; i < axes.count; i++)
        x = kn_build_sliced(s->b, x, kn_paddle_axis(s, axes.at[i], x->type.rank), -1, INT64_MIN,
                            -1);
    return x;
}

/* The indices are a scalar, a list or a column. */
kn_value *kn_paddle_gather(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0), *indices = kn_paddle_tensor(s, 1);
    if (indices->type.rank == 2)
        indices = kn_build_squeezed(s->b, indices, 2);
    return KN_BUILD(s->b, &kn_op_gather, &(kn_attrs){.axis = kn_paddle_fixed_one(s, 2, 0)}, x,
                    indices);
}

/* The tensor and the repeats line up from the right. */
kn_value *kn_paddle_tile(kn_paddle_step *s) {
    static const int64_t ones[KN_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    kn_value *x = kn_paddle_tensor(s, 0), *repeats = kn_paddle_sizes(s, 1);
    int64_t count = repeats->type.dims[0];
    if (!KN_PADDLE_CHECK(s, count >= 0 && count <= KN_MAX_RANK, "it has too many repeats"))
        return x;
    int extra = (int)count - x->type.rank;
    if (extra < 0)
        repeats = KN_BUILD_JOINED(s->b, 0, kn_build_ints(s->b, ones, -extra), repeats);
    return KN_APPLY(s->b, tile, kn_build_unsqueezed(s->b, x, kn_axes_between(0, extra)), repeats);
}

/* A size of -1 keeps the dimension, as 1 does in ONNX. */
kn_value *kn_paddle_expand(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return KN_APPLY(s->b, expand, x, KN_APPLY(s->b, abs, kn_paddle_sizes(s, 1)));
}

kn_value *kn_paddle_expand_as(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0), *like = kn_paddle_optional(s, 1);
    return KN_APPLY(s->b, expand, x,
                    like ? KN_APPLY(s->b, shape, like)
                         : KN_APPLY(s->b, abs, kn_paddle_sizes(s, 2)));
}

/* `places` picks ONNX's list from Paddle's, whose last place is an added zero. */
static kn_value *padded(kn_paddle_step *s, kn_value *x, int list, const int64_t *places,
                        int value) {
    kn_builder *b = s->b;
    kn_value *given = kn_paddle_sizes(s, list);
    given = KN_BUILD_JOINED(b, 0, given, KN_BUILD_INTS(b, 0));
    kn_value *pads = KN_APPLY(b, gather, given, kn_build_ints(b, places, 2 * x->type.rank));
    return KN_BUILD(b, &kn_op_pad, &s->attrs, x, pads,
                    kn_paddle_scalar(s, value, x->type.dtype, 0));
}

/* Before and after, for each axis in turn. */
kn_value *kn_paddle_pad(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    int64_t places[2 * KN_MAX_RANK], rank = x->type.rank;
    for (int64_t i = 0; i < 2 * rank; i++)
        places[i] = i % rank * 2 + i / rank;
    return padded(s, x, 2, places, 1);
}

/* Left, right, top, bottom, front and back. */
kn_value *kn_paddle_pad3d(kn_paddle_step *s) {
    static const int64_t places[] = {-1, -1, 4, 2, 0, -1, -1, 5, 3, 1};
    kn_value *x = kn_paddle_channels_first(s, kn_paddle_tensor(s, 0));
    s->attrs.mode = kn_paddle_says(s, "mode", "reflect")     ? KN_PAD_MODE_REFLECT
                    : kn_paddle_says(s, "mode", "replicate") ? KN_PAD_MODE_EDGE
                    : kn_paddle_says(s, "mode", "circular")  ? KN_PAD_MODE_WRAP
                                                             : KN_PAD_MODE_CONSTANT;
    if (!KN_PADDLE_CHECK(s, x->type.rank == 5, "its input must have five dimensions"))
        return x;
    return kn_paddle_channels_back(s, padded(s, x, 1, places, 2));
}

kn_value *kn_paddle_pixel_shuffle(kn_paddle_step *s) {
    kn_value *x = kn_paddle_channels_first(s, kn_paddle_tensor(s, 0));
    s->attrs.blocks.size = kn_paddle_int(s, "upscale_factor", 1);
    s->attrs.blocks.mode = KN_BLOCKS_CRD;
    return kn_paddle_channels_back(s, KN_BUILD(s->b, &kn_op_depth_to_space, &s->attrs, x));
}

kn_value *kn_paddle_channel_shuffle(kn_paddle_step *s) {
    kn_builder *b = s->b;
    kn_value *x = kn_paddle_channels_first(s, kn_paddle_tensor(s, 0));
    if (!KN_PADDLE_CHECK(s, x->type.rank == 4, "its input must have four dimensions"))
        return x;
    kn_value *head = KN_BUILD_INTS(b, 0, kn_paddle_int(s, "groups", 1), -1);
    kn_value *groups = KN_BUILD_RESHAPED(b, x, head, kn_paddle_dims(b, x, 2, 4));
    groups = kn_build_swapped(b, groups, 1, 2);
    return kn_paddle_channels_back(s, KN_APPLY(b, reshape, groups, KN_APPLY(b, shape, x)));
}
