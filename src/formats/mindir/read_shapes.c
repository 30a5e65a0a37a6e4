/* Operators that move elements, or make tensors from shapes. */
#include <inttypes.h>

#include "formats/mindir/reading.h"

static kn_value *shape_tuple(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x"), *sizes[KN_MAX_RANK];
    kn_value *shape = kn_spell_sizes(&call->b, x, 0, x->type.rank);
    for (int axis = 0; axis < x->type.rank; axis++)
        sizes[axis] =
            x->type.dims[axis] >= 0
                ? kn_build_scalar(&call->b, KILN_INT64, (double)x->type.dims[axis])
                : KN_APPLY(&call->b, gather, shape, kn_build_scalar(&call->b, KILN_INT64, axis));
    return kn_ms_results(call, sizes, (size_t)x->type.rank);
}

static kn_value *shape_tensor(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    return kn_spell_sizes(&call->b, x, 0, x->type.rank);
}

static kn_value *rank(kn_ms_call *call) {
    return kn_build_scalar(&call->b, KILN_INT64, kn_ms_tensor(call, "x")->type.rank);
}

static kn_value *element_count(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    return kn_spell_scalar(&call->b, kn_build_span(&call->b, x, 0, x->type.rank));
}

static kn_value *reshape(kn_ms_call *call) {
    return kn_spell_reshape(&call->b, kn_ms_tensor(call, "x"), kn_ms_list(call, "shape"));
}

static kn_value *flatten(kn_ms_call *call) {
    return KN_BUILD(&call->b, &kn_op_flatten, &(kn_attrs){.axis = 1}, kn_ms_tensor(call, "x"));
}

static kn_value *flatten_between(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    if (!x->type.rank)
        return kn_spell_flat(b, x);
    int first = kn_ms_axis(call, "first", x, 0), end = kn_ms_axis(call, "last", x, -1) + 1;
    if (first == 1 && end == x->type.rank)
        return flatten(call);
    return kn_spell_reshape(b, x,
                            KN_BUILD_JOINED(b, 0, kn_spell_sizes(b, x, 0, first),
                                            kn_build_span(b, x, first, end),
                                            kn_spell_sizes(b, x, end, x->type.rank)));
}

static kn_value *expand_dims(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    int64_t axis = kn_ms_int(call, "axis", 0);
    return kn_spell_unsqueeze(&call->b, x, (int)(axis < 0 ? axis + x->type.rank + 1 : axis));
}

/* An axis whose size is not 1 stays. */
static kn_value *squeeze(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    kn_ints axes = kn_ms_ints(call, "axis");
    if (!axes.count)
        return KN_APPLY(&call->b, squeeze, x);
    unsigned mask = 0;
    for (int i = 0; i < axes.count; i++)
        mask |= 1u << kn_build_axis(&call->b, axes.at[i], x);
    for (int axis = x->type.rank - 1; axis >= 0; axis--)
        if (mask >> axis & 1 && (x->type.dims[axis] == 1 || x->type.dims[axis] < 0))
            x = kn_spell_squeeze(&call->b, x, axis);
    return x;
}

static kn_value *transpose(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    kn_attrs attrs = {.perm = kn_ms_ints(call, "perm")};
    for (int i = 0; i < attrs.perm.count; i++)
        attrs.perm.at[i] = kn_build_axis(&call->b, attrs.perm.at[i], x);
    return KN_BUILD(&call->b, &kn_op_transpose, &attrs, x);
}

static kn_value *swap_axes(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    int one = kn_ms_axis(call, "one", x, 0), other = kn_ms_axis(call, "other", x, 0);
    return call->b.status ? x : kn_build_swapped(&call->b, x, one, other);
}

/* With the row's operator, Unsqueeze, it stacks them along a new axis. */
static kn_value *join(kn_ms_call *call) {
    const kn_term *tuple = kn_ms_tuple(call, "tensors");
    kn_value **parts = kn_ms_allocate(call, tuple->count, sizeof *parts);
    if (!parts || !tuple->count)
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_FORMAT, "it has nothing to join");
    int64_t axis = kn_ms_int(call, "axis", 0);
    for (size_t i = 0; i < tuple->count; i++) {
        parts[i] = kn_ms_read(call, tuple->items[i]);
        if (call->row->op)
            parts[i] = KN_APPLY(&call->b, unsqueeze, parts[i], KN_BUILD_INTS(&call->b, axis));
    }
    return kn_build_joined(&call->b, kn_build_axis(&call->b, axis, parts[0]), parts,
                           (int)tuple->count);
}

/* `sizes` may be NULL for equal parts. */
static kn_value *split_into(kn_ms_call *call, int64_t count, kn_value *sizes, bool drops_axis) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    int axis = kn_ms_axis(call, "axis", x, 0);
    if (count < 1 || count > KN_MAX_OUTPUTS)
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED,
                             "the number of parts must be fixed, and from 1 to %d", KN_MAX_OUTPUTS);
    kn_attrs attrs = {.split = {axis, count}};
    kn_value *first = kn_build(b, &kn_op_split, &attrs, (kn_value *[]){x, sizes}, sizes ? 2 : 1);
    kn_value **parts = kn_ms_allocate(call, (size_t)count, sizeof *parts);
    for (int i = 0; parts && i < count; i++) {
        parts[i] = kn_build_result(b, first, i);
        if (drops_axis)
            parts[i] = kn_spell_squeeze(b, parts[i], axis);
    }
    return kn_ms_results(call, parts, (size_t)count);
}

static kn_value *split_evenly(kn_ms_call *call) {
    return split_into(call, kn_ms_int(call, "output_num", 1), NULL, false);
}

static kn_value *split_by_sizes(kn_ms_call *call) {
    kn_value *sizes = kn_ms_list(call, "sizes");
    return split_into(call, sizes->type.dims[0], sizes, false);
}

static kn_value *unstack(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    return split_into(call, x->type.dims[kn_ms_axis(call, "axis", x, 0)], NULL, true);
}

static kn_value *gather(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    if (kn_ms_int(call, "batch_dims", 0))
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, "`batch_dims` is not supported");
    kn_attrs attrs = {.axis = kn_ms_axis(call, "axis", x, 0)};
    return KN_BUILD(&call->b, call->row->op, &attrs, x, kn_ms_tensor(call, "indices"));
}

/* GatherND and ScatterND. */
static kn_value *by_coordinates(kn_ms_call *call) {
    kn_value *inputs[] = {kn_ms_tensor(call, "x"),
                          kn_build_cast(&call->b, kn_ms_tensor(call, "indices"), KILN_INT64),
                          kn_ms_optional(call, "updates")};
    return kn_build(&call->b, call->row->op, NULL, inputs, inputs[2] ? 3 : 2);
}

static kn_value *scatter_elements(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    kn_attrs attrs = {.scatter = {kn_ms_axis(call, "axis", x, 0),
                                  kn_ms_choice(call, "reduce", "none add", KN_SCATTER_NONE)}};
    return KN_BUILD(&call->b, &kn_op_scatter_elements, &attrs, x, kn_ms_tensor(call, "indices"),
                    kn_ms_tensor(call, "updates"));
}

static kn_value *non_zero(kn_ms_call *call) {
    return kn_spell_move_axis(&call->b, kn_ms_unary(call), 0, 1);
}

/* StridedSlice, on its way to being Slice, Squeeze and Unsqueeze. */
typedef struct slicing {
    kn_value *starts[KN_MAX_RANK], *ends[KN_MAX_RANK], *steps[KN_MAX_RANK];
    int64_t axes[KN_MAX_RANK];
    int count;
    unsigned dropped, added; /* axes of the input, and of the result */
} slicing;

static void slice_axis(kn_ms_call *call, slicing *self, int entry, int axis, bool drops) {
    kn_builder *b = &call->b;
    kn_value *start = kn_spell_item(b, kn_ms_list(call, "begin"), entry);
    kn_value *end = kn_spell_item(b, kn_ms_list(call, "end"), entry);
    kn_value *step = kn_spell_item(b, kn_ms_list(call, "strides"), entry);
    bool from_edge = kn_ms_int(call, "begin_mask", 0) >> entry & 1;
    bool to_edge = kn_ms_int(call, "end_mask", 0) >> entry & 1;
    int64_t stride = 1;
    if (!kn_spell_knows(step, 0, &stride) && (from_edge || to_edge))
        KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED, "computed `strides` are not supported");
    if (drops) {
        /* One past the start, except that after -1 comes the far edge and not 0. */
        kn_value *next = kn_build_with(b, &kn_op_add, start, 1);
        end = KN_APPLY(b, where, kn_build_with(b, &kn_op_equal, next, 0),
                       KN_BUILD_INTS(b, INT64_MAX), next);
        step = KN_BUILD_INTS(b, 1);
        self->dropped |= 1u << axis;
    } else if (from_edge && to_edge && stride == 1) {
        return;
    } else {
        start = from_edge ? KN_BUILD_INTS(b, stride < 0 ? -1 : 0) : start;
        end = to_edge ? KN_BUILD_INTS(b, stride < 0 ? INT64_MIN : INT64_MAX) : end;
    }
    self->starts[self->count] = start;
    self->ends[self->count] = end;
    self->steps[self->count] = step;
    self->axes[self->count++] = axis;
}

static kn_value *joined_list(kn_builder *b, kn_value *const *items, int count) {
    return kn_spell_settled(b, kn_build_joined(b, 0, items, count));
}

static kn_value *strided_slice(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    int64_t entries = kn_ms_list(call, "begin")->type.dims[0];
    int64_t ellipses = kn_ms_int(call, "ellipsis_mask", 0),
            additions = kn_ms_int(call, "new_axis_mask", 0),
            drops = kn_ms_int(call, "shrink_axis_mask", 0);
    if (entries < 0 || entries > KN_MAX_RANK)
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED, "`begin` must have a fixed, small length");
    slicing self = {0};
    for (int entry = 0, axis = 0, place = 0; entry < entries; entry++) {
        if (ellipses >> entry & 1) {
            int skipped = x->type.rank - axis;
            for (int later = entry + 1; later < entries; later++)
                skipped -= !(additions >> later & 1);
            axis += KN_MAX(skipped, 0);
            place += KN_MAX(skipped, 0);
        } else if (additions >> entry & 1) {
            if (place < 0 || place >= KN_MAX_RANK)
                return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED, "its result has too many axes");
            self.added |= 1u << place++;
        } else if (axis < x->type.rank) {
            slice_axis(call, &self, entry, axis++, drops >> entry & 1);
            place += !(drops >> entry & 1);
        }
    }
    if (self.count)
        x = KN_APPLY(b, slice, x, joined_list(b, self.starts, self.count),
                     joined_list(b, self.ends, self.count), kn_build_ints(b, self.axes, self.count),
                     joined_list(b, self.steps, self.count));
    x = kn_build_squeezed(b, x, self.dropped);
    for (int axis = 0; self.added >> axis; axis++)
        x = self.added >> axis & 1 ? kn_spell_unsqueeze(b, x, axis) : x;
    return x;
}

/* A size of -1 reaches the end. */
static kn_value *slice_by_size(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *begin = kn_ms_list(call, "begin"), *size = kn_ms_list(call, "size");
    kn_value *end = KN_APPLY(b, where, kn_build_with(b, &kn_op_less, size, 0),
                             KN_BUILD_INTS(b, INT64_MAX), KN_APPLY(b, add, begin, size));
    return KN_APPLY(b, slice, kn_ms_tensor(call, "x"), begin, kn_spell_settled(b, end));
}

static kn_value *slice_one_axis(kn_ms_call *call) {
    return KN_APPLY(&call->b, slice, kn_ms_tensor(call, "x"), kn_ms_list(call, "start"),
                    kn_ms_list(call, "end"), kn_ms_list(call, "axis"), kn_ms_list(call, "step"));
}

static kn_value *reverse(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    kn_ints axes = kn_ms_ints(call, "axis");
    for (int i = 0; i < axes.count; i++)
        x = kn_spell_reverse(&call->b, x, kn_build_axis(&call->b, axes.at[i], x));
    return x;
}

/* The shorter of the shape and the multiples is filled up with ones at the front. */
static kn_value *tile(kn_ms_call *call) {
    static const int64_t ones[KN_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x"), *multiples = kn_ms_list(call, "multiples");
    int64_t count = multiples->type.dims[0];
    while (x->type.rank < count && !b->status)
        x = kn_spell_unsqueeze(b, x, 0);
    if (count >= 0 && count < x->type.rank)
        multiples =
            KN_BUILD_JOINED(b, 0, kn_build_ints(b, ones, x->type.rank - (int)count), multiples);
    return KN_APPLY(b, tile, x, kn_spell_settled(b, multiples));
}

/* MindSpore keeps a dimension where the shape says -1, and ONNX where it says 1. */
static kn_value *broadcast(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *shape = kn_ms_list(call, "shape");
    bool keeps_some = !shape->sizes;
    for (int64_t i = 0, size; shape->sizes && i < shape->sizes->count; i++)
        keeps_some = keeps_some || (kn_spell_knows(shape, i, &size) && size < 0);
    return KN_APPLY(b, expand, kn_ms_tensor(call, "x"),
                    keeps_some ? kn_spell_settled(b, KN_APPLY(b, abs, shape)) : shape);
}

static kn_value *fill(kn_ms_call *call) {
    return kn_spell_fill(&call->b, kn_ms_list(call, "shape"), kn_ms_tensor(call, "value"));
}

/* In the shape that is given, or else in that of `x`. */
static kn_value *fill_with(kn_ms_call *call, double number) {
    kn_value *x = kn_ms_optional(call, "x");
    kiln_dtype dtype = kn_ms_dtype(call, "dtype", x ? x->type.dtype : KILN_FLOAT32);
    return kn_spell_fill(&call->b, x ? KN_APPLY(&call->b, shape, x) : kn_ms_list(call, "shape"),
                         kn_build_scalar(&call->b, dtype, number));
}

static kn_value *zeros(kn_ms_call *call) {
    return fill_with(call, 0);
}

static kn_value *ones(kn_ms_call *call) {
    return fill_with(call, 1);
}

static kn_value *range(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *start = kn_spell_scalar(b, kn_ms_tensor(call, "start"));
    kn_value *end = kn_spell_scalar(b, kn_ms_tensor(call, "end"));
    kn_value *step = kn_spell_scalar(b, kn_ms_tensor(call, "step"));
    kn_ms_promote(b, &start, &end);
    kn_ms_promote(b, &start, &step);
    kn_value *y = KN_APPLY(b, range, start, kn_build_cast(b, end, step->type.dtype), step);
    return kn_build_cast(b, y, kn_ms_dtype(call, "dtype", y->type.dtype));
}

static kn_value *one_hot(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *at = kn_build_cast(b, kn_ms_tensor(call, "indices"), KILN_INT64);
    int last = at->type.rank;
    kn_value *hits = KN_APPLY(b, equal, kn_spell_unsqueeze(b, at, last),
                              kn_build_count_to(b, kn_ms_list(call, "depth")));
    kn_value *y = KN_APPLY(b, where, hits, kn_ms_tensor(call, "on"), kn_ms_tensor(call, "off"));
    int axis = kn_ms_axis(call, "axis", y, -1);
    return b->status ? y : kn_spell_move_axis(b, y, last, axis);
}

static kn_value *triangle(kn_ms_call *call) {
    kn_attrs attrs = {.upper = strcmp(call->row->name, "Triu") == 0};
    return KN_BUILD(&call->b, &kn_op_trilu, &attrs, kn_ms_tensor(call, "x"),
                    kn_build_scalar(&call->b, KILN_INT64, (double)kn_ms_int(call, "diagonal", 0)));
}

static kn_value *depth_to_space(kn_ms_call *call) {
    kn_attrs attrs = {.blocks = {kn_ms_int(call, "block_size", 0), KN_BLOCKS_DCR}};
    return KN_BUILD(&call->b, &kn_op_depth_to_space, &attrs, kn_ms_tensor(call, "x"));
}

/* `amounts` holds a pair for each axis, from the first on; or for some, from the last back. */
static kn_value *pad_by_pairs(kn_ms_call *call, kn_value *amounts, bool from_last, int mode) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x"), *value = kn_ms_optional(call, "value");
    int64_t count = amounts->type.dims[0], order[2 * KN_MAX_RANK];
    int axes = x->type.rank;
    if (count < 0 || count % 2 || count / 2 > axes)
        return KN_SPELL_FAIL(b, KILN_ERROR_TYPE, "`paddings` do not fit the input's rank");
    for (int axis = 0; axis < axes; axis++) {
        int64_t first = 2 * (int64_t)(from_last ? axes - 1 - axis : axis);
        order[axis] = KN_MIN(first, count);
        order[axes + axis] = KN_MIN(first + 1, count);
    }
    kn_value *pads = KN_APPLY(b, gather, KN_BUILD_JOINED(b, 0, amounts, KN_BUILD_INTS(b, 0)),
                              kn_build_ints(b, order, 2 * axes));
    if (value)
        value = kn_spell_scalar(b, kn_build_cast(b, value, x->type.dtype));
    return kn_build(b, &kn_op_pad, &(kn_attrs){.mode = mode},
                    (kn_value *[]){x, kn_spell_settled(b, pads), value}, value ? 3 : 2);
}

static kn_value *pad_with_zeros(kn_ms_call *call) {
    return pad_by_pairs(call, kn_ms_list(call, "paddings"), false, KN_PAD_MODE_CONSTANT);
}

static kn_value *pad_with_mirror(kn_ms_call *call) {
    kn_ms_choice(call, "mode", "reflect", 0);
    return pad_by_pairs(call, kn_ms_list(call, "paddings"), false, KN_PAD_MODE_REFLECT);
}

static kn_value *pad_from_last(kn_ms_call *call) {
    if (!kn_ms_int(call, "paddings_contiguous", 1))
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED,
                             "`paddings_contiguous` must be true");
    return pad_by_pairs(call, kn_ms_list(call, "paddings"), true,
                        kn_ms_choice(call, "mode", "constant reflect edge circular", 0));
}

const kn_ms_operator kn_ms_shape_operators[] = {
    {"Shape", "x", shape_tuple},
    {"TensorShape", "x", shape_tensor},
    {"DynamicShape", "x", shape_tensor},
    {"Rank", "x", rank},
    {"Size", "x", element_count},
    {"Reshape", "x shape", reshape},
    {"View", "x shape", reshape},
    {"Flatten", "x", flatten},
    {"FlattenExt", "x first last", flatten_between},
    {"ExpandDims", "x axis", expand_dims},
    {"ExpandDimsView", "x axis", expand_dims},
    {"Squeeze", "x axis", squeeze},
    {"Transpose", "x perm", transpose},
    {"TransposeView", "x perm", transpose},
    {"TransposeExtView", "x one other", swap_axes},
    {"Concat", "tensors axis", join},
    {"Stack", "tensors axis", join, &kn_op_unsqueeze},
    {"StackExt", "tensors axis|dim", join, &kn_op_unsqueeze},
    {"Pack", "tensors axis", join, &kn_op_unsqueeze},
    {"Split", "x axis output_num", split_evenly},
    {"SplitWithSize", "x sizes axis", split_by_sizes},
    {"Unstack", "x axis", unstack},
    {"Unpack", "x axis", unstack},
    {"Gather", "x indices axis batch_dims", gather, &kn_op_gather},
    {"GatherV2", "x indices axis", gather, &kn_op_gather},
    {"IndexSelect", "x axis indices", gather, &kn_op_gather},
    {"SelectExtView", "x axis indices", gather, &kn_op_gather},
    {"GatherD", "x axis indices", gather, &kn_op_gather_elements},
    {"GatherNd", "x indices", by_coordinates, &kn_op_gather_nd},
    {"TensorScatterUpdate", "x indices updates", by_coordinates, &kn_op_scatter_nd},
    {"TensorScatterElements", "x indices updates axis reduce|reduction", scatter_elements},
    {"NonZero", "x", non_zero, &kn_op_non_zero},
    {"StridedSlice",
     "x begin end strides begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask",
     strided_slice},
    {"Slice", "x begin size", slice_by_size},
    {"SliceExt", "x axis start end step", slice_one_axis},
    {"SliceExtView", "x axis start end step", slice_one_axis},
    {"ReverseV2", "x axis", reverse},
    {"Tile", "x multiples", tile},
    {"BroadcastTo", "x shape", broadcast},
    {"BroadcastToView", "x shape", broadcast},
    {"DynamicBroadcastTo", "x shape", broadcast},
    {"FillV2", "shape value", fill},
    {"Zeros", "shape dtype", zeros},
    {"ZerosLike", "x", zeros},
    {"ZerosLikeExt", "x dtype", zeros},
    {"Ones", "shape dtype", ones},
    {"OnesLike", "x", ones},
    {"OnesLikeExt", "x dtype", ones},
    {"Range", "start end step", range},
    {"Arange", "start end step dtype", range},
    {"OneHot", "indices depth on off axis", one_hot},
    {"Triu", "x diagonal", triangle},
    {"Tril", "x diagonal", triangle},
    {"TrilExt", "x diagonal", triangle},
    {"DepthToSpace", "x", depth_to_space},
    {"Pad", "x paddings", pad_with_zeros},
    {"MirrorPad", "x paddings", pad_with_mirror},
    {"PadV3", "x paddings value", pad_from_last},
    {"ConstantPadND", "x paddings value", pad_from_last},
    {0},
};
