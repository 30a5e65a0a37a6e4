/* Cutting parts out of a tensor, and padding it. */
#include "ops/slice.h"

#include "ops/runs.h"

/* An optional list of distinct axes of the first input, which are the first `count` by default. A
 * `count` below 0 takes any number, and all by default. */
static kiln_status read_axes(const kn_call *call, int input, int64_t count, kn_ints *axes,
                             bool *known) {
    int rank = call->inputs[0].type.rank;
    int64_t length = count < 0 ? rank : count;
    if (kn_call_has(call, input))
        KN_TRY(kn_list_length(call, input, &length));
    KN_REQUIRE(length <= rank, KILN_ERROR_TYPE, "%s does not have %" PRId64 " axes",
               KN_INPUT_TEXT(call, 0), length);
    KN_REQUIRE(count < 0 || length == count, KILN_ERROR_TYPE,
               "`axes` has %" PRId64 " values, and needs %" PRId64, length, count);
    *axes = (kn_ints){(int)length};
    *known = true;
    for (int i = 0; i < axes->count; i++) {
        axes->at[i] = i;
        if (kn_call_has(call, input))
            *known &= kn_known_int(&call->inputs[input], i, &axes->at[i]);
    }
    if (!*known)
        return KILN_OK;
    KN_TRY(kn_axis_mask(axes, rank, &(unsigned){0}));
    for (int i = 0; i < axes->count; i++)
        axes->at[i] += axes->at[i] < 0 ? rank : 0;
    return KILN_OK;
}

static int64_t clamp_bound(int64_t bound, int64_t dim, int64_t low, int64_t high) {
    bound = bound < 0 ? bound + dim : bound;
    return KN_MIN(KN_MAX(bound, low), high);
}

/* Resolves the `i`th bounds, which apply to `axis`. */
static kiln_status slice_axis(const kn_call *call, int i, int64_t axis, kn_slice *slice) {
    int64_t dim = slice->type.dims[axis], start, end, step = 1;
    bool known = !kn_call_has(call, 4) || kn_known_int(&call->inputs[4], i, &step);
    KN_REQUIRE(step != 0, KILN_ERROR_TYPE, "a step cannot be 0");
    known &= kn_known_int(&call->inputs[1], i, &start);
    bool end_known = kn_known_int(&call->inputs[2], i, &end);
    if (!known || !end_known || dim < 0) {
        /* Exporters spell "to the end" with the largest int32 or int64. */
        bool to_end = end_known ? end >= INT32_MAX : end == dim && dim != KN_DIM_UNKNOWN;
        bool whole = known && start == 0 && step == 1 && to_end;
        slice->type.dims[axis] = whole ? dim : KN_DIM_UNKNOWN;
        return KILN_OK;
    }
    step = KN_MIN(KN_MAX(step, -dim - 1), dim + 1);
    start = clamp_bound(start, dim, 0, step > 0 ? dim : dim - 1);
    end = step > 0 ? clamp_bound(end, dim, 0, dim) : clamp_bound(end, dim, -1, dim - 1);
    slice->type.dims[axis] = step > 0 ? kn_ceil_div(KN_MAX(end - start, 0), step)
                                      : kn_ceil_div(KN_MAX(start - end, 0), -step);
    slice->starts[axis] = start;
    slice->steps[axis] = step;
    return KILN_OK;
}

kiln_status kn_slice_resolve(const kn_call *call, kn_slice *slice) {
    *slice = (kn_slice){call->inputs[0].type};
    int64_t count, length;
    KN_TRY(kn_list_length(call, 1, &count));
    for (int input = 2; input < call->input_count; input++) {
        if (!kn_call_has(call, input))
            continue;
        KN_TRY(kn_list_length(call, input, &length));
        KN_REQUIRE(length == count, KILN_ERROR_TYPE, "the lists %s and %s differ in length",
                   KN_INPUT_TEXT(call, 1), KN_INPUT_TEXT(call, input));
    }
    kn_ints axes;
    bool known;
    KN_TRY(read_axes(call, 3, count, &axes, &known));
    for (int axis = 0; axis < slice->type.rank; axis++) {
        slice->steps[axis] = 1;
        if (!known)
            slice->type.dims[axis] = KN_DIM_UNKNOWN;
    }
    for (int i = 0; known && i < axes.count; i++)
        KN_TRY(slice_axis(call, i, axes.at[i], slice));
    return KILN_OK;
}

static kiln_status infer_slice(const kn_call *call) {
    kn_slice slice;
    KN_TRY(kn_slice_resolve(call, &slice));
    call->outputs[0].type = slice.type;
    return KILN_OK;
}

static kiln_status reference_slice(const kn_call *call) {
    kn_slice slice;
    KN_TRY(kn_slice_resolve(call, &slice));
    int64_t strides[KN_MAX_RANK], offset = 0;
    kn_dense_strides(&call->inputs[0].type, strides);
    for (int axis = 0; axis < call->inputs[0].type.rank; axis++) {
        offset += slice.starts[axis] * strides[axis];
        strides[axis] *= slice.steps[axis];
    }
    kn_copy_walk(call->outputs[0].data, &call->outputs[0].type, &call->inputs[0], offset, strides);
    return KILN_OK;
}

const kn_op kn_op_slice = {
    .code = KN_OP_SLICE,
    .name = "Slice",
    KN_ARITY(3, 5),
    .infer = infer_slice,
    .reference = reference_slice,
};

static int count_parts(const kn_attrs *attrs) {
    return (int)KN_MIN(KN_MAX(attrs->split.count, 1), KN_MAX_OUTPUTS);
}

static kiln_status split_as_listed(const kn_call *call, int axis) {
    int64_t dim = call->inputs[0].type.dims[axis], length, total = 0;
    KN_TRY(kn_list_length(call, 1, &length));
    KN_REQUIRE(length == call->attrs->split.count, KILN_ERROR_TYPE,
               "it has %" PRId64 " sizes for %" PRId64 " outputs", length,
               call->attrs->split.count);
    bool all_known = dim >= 0;
    for (int i = 0; i < length; i++) {
        int64_t *size = &call->outputs[i].type.dims[axis];
        bool known = kn_known_int(&call->inputs[1], i, size);
        KN_REQUIRE(!known || (*size >= 0 && *size <= KN_MAX_ELEMENTS), KILN_ERROR_TYPE,
                   "a part cannot have the size %" PRId64, *size);
        all_known &= known;
        total += known ? *size : 0;
    }
    KN_REQUIRE(!all_known || total == dim, KILN_ERROR_TYPE,
               "the sizes add up to %" PRId64 ", which does not fit axis %d of %s", total, axis,
               KN_INPUT_TEXT(call, 0));
    return KILN_OK;
}

static kiln_status infer_split(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    int axis, count = count_parts(call->attrs);
    int64_t stated = call->attrs->split.num_outputs;
    KN_REQUIRE(count == call->attrs->split.count, KILN_ERROR_TYPE,
               "it has %" PRId64 " outputs, and must have from 1 to %d", call->attrs->split.count,
               KN_MAX_OUTPUTS);
    KN_REQUIRE(!stated || stated == count, KILN_ERROR_TYPE,
               "`num_outputs` is %" PRId64 ", but it has %d outputs", stated, count);
    KN_TRY(kn_resolve_axis(call->attrs->split.axis, x->rank, &axis));
    for (int i = 0; i < count; i++)
        call->outputs[i].type = *x;
    if (kn_call_has(call, 1))
        return split_as_listed(call, axis);
    int64_t dim = x->dims[axis], size = dim < 0 ? KN_DIM_UNKNOWN : kn_ceil_div(dim, count);
    KN_REQUIRE(dim < 0 || (stated ? size * (count - 1) <= dim : dim % count == 0), KILN_ERROR_TYPE,
               "axis %d of %s does not split into %d equal parts", axis, KN_INPUT_TEXT(call, 0),
               count);
    for (int i = 0; count > 1 && i < count; i++)
        call->outputs[i].type.dims[axis] = dim < 0 ? size : KN_MIN(size, dim - i * size);
    return KILN_OK;
}

static kiln_status reference_split(const kn_call *call) {
    const kn_operand *x = &call->inputs[0];
    int axis, count = count_parts(call->attrs);
    KN_TRY(kn_resolve_axis(call->attrs->split.axis, x->type.rank, &axis));
    kn_lines lines = kn_lines_along(&x->type, axis);
    size_t unit = (size_t)lines.inner * kiln_dtype_size(x->type.dtype);
    const char *next = x->data;
    for (size_t row = 0; row < (size_t)lines.outer; row++) {
        for (int i = 0; i < count; i++) {
            size_t size = (size_t)call->outputs[i].type.dims[axis] * unit;
            if (size)
                kn_copy_bytes((char *)call->outputs[i].data + row * size, next, size);
            next += size;
        }
    }
    return KILN_OK;
}

const kn_op kn_op_split = {
    .code = KN_OP_SPLIT,
    .name = "Split",
    KN_ARITY(1, 2),
    .count_outputs = count_parts,
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, split.axis)},
                      {KN_ATTR("num_outputs", INT, split.num_outputs)},
                      {KN_ATTR("count", INT, split.count), .internal = true}),
    .defaults.split.count = 1,
    .infer = infer_split,
    .reference = reference_split,
};

kiln_status kn_padding_resolve(const kn_call *call, kn_padding *padding) {
    kn_ints axes;
    bool known;
    int64_t length;
    KN_TRY(read_axes(call, 3, -1, &axes, &known));
    KN_TRY(kn_list_length(call, 1, &length));
    KN_REQUIRE(length == 2 * (int64_t)axes.count, KILN_ERROR_TYPE,
               "`pads` has %" PRId64 " values, and needs two for each of %d axes", length,
               axes.count);
    *padding = (kn_padding){known ? 0 : ~0u};
    for (int i = 0; known && i < 2 * axes.count; i++) {
        int64_t axis = axes.at[i < axes.count ? i : i - axes.count], amount;
        if (!kn_known_int(&call->inputs[1], i, &amount)) {
            padding->unknown |= 1u << axis;
            continue;
        }
        KN_REQUIRE(amount >= -KN_MAX_ELEMENTS && amount <= KN_MAX_ELEMENTS, KILN_ERROR_TYPE,
                   "`pads` cannot hold %" PRId64, amount);
        (i < axes.count ? padding->before : padding->after)[axis] = amount;
    }
    return KILN_OK;
}

/* How many of the input's elements along an axis survive the cropping, which comes first. */
static int64_t kept_along(const kn_padding *padding, const kn_type *x, int axis) {
    return x->dims[axis] + KN_MIN(padding->before[axis], 0) + KN_MIN(padding->after[axis], 0);
}

static kiln_status infer_pad(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_type *y = &call->outputs[0].type;
    kn_padding padding;
    KN_TRY(kn_padding_resolve(call, &padding));
    KN_TRY(kn_require_one_element(call, 2));
    KN_REQUIRE(!kn_call_has(call, 2) || call->inputs[2].type.dtype == x->dtype, KILN_ERROR_TYPE,
               "the inputs %s and %s differ in element type", KN_INPUT_TEXT(call, 0),
               KN_INPUT_TEXT(call, 2));
    *y = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t added = padding.before[axis] + padding.after[axis];
        if (padding.unknown >> axis & 1 || (x->dims[axis] < 0 && added))
            y->dims[axis] = KN_DIM_UNKNOWN;
        if (y->dims[axis] < 0)
            continue;
        y->dims[axis] += added;
        KN_REQUIRE(y->dims[axis] >= 0, KILN_ERROR_TYPE,
                   "`pads` removes more than axis %d of %s has", axis, KN_INPUT_TEXT(call, 0));
        KN_REQUIRE(call->attrs->mode == KN_PAD_MODE_CONSTANT || !y->dims[axis] ||
                       kept_along(&padding, x, axis) > 0,
                   KILN_ERROR_TYPE, "axis %d of %s has no element left to pad with", axis,
                   KN_INPUT_TEXT(call, 0));
    }
    return KILN_OK;
}

typedef struct padder {
    const kn_call *call;
    kn_padding padding;
    int64_t size, from[KN_MAX_RANK],
        to[KN_MAX_RANK]; /* an element's bytes, and strides in elements */
    int last;            /* the last axis that changes */
    uint64_t filler;
} padder;

/* The kept element, of `count`, that shows at `index`, which is outside them. */
static int64_t mirrored(int64_t mode, int64_t index, int64_t count) {
    if (mode == KN_PAD_MODE_EDGE || count <= 1)
        return index < 0 ? 0 : count - 1;
    int64_t period = mode == KN_PAD_MODE_WRAP ? count : 2 * (count - 1);
    index = (index % period + period) % period;
    return index < count ? index : period - index;
}

/* Writes the kept part along `axis`, and then the margins, which copy from it. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the rank */
static void pad_axis(const padder *self, int axis, const char *source, char *target) {
    int64_t length = self->call->outputs[0].type.dims[axis], mode = self->call->attrs->mode;
    int64_t kept = KN_MAX(kept_along(&self->padding, &self->call->inputs[0].type, axis), 0);
    int64_t before = self->padding.before[axis], first = KN_MIN(KN_MAX(before, 0), length);
    int64_t from = self->from[axis] * self->size, to = self->to[axis] * self->size;
    int64_t skipped = KN_MAX(-before, 0);
    if (axis == self->last && kept && to)
        memcpy(target + first * to, source + skipped * from, (size_t)(kept * to));
    for (int64_t i = 0; axis < self->last && i < kept; i++)
        pad_axis(self, axis + 1, source + (skipped + i) * from, target + (first + i) * to);
    const int64_t margins[2][2] = {{0, first}, {first + kept, length}};
    for (int side = 0; side < 2; side++) {
        int64_t begin = margins[side][0], end = margins[side][1];
        if (mode == KN_PAD_MODE_CONSTANT)
            kn_copy_run(target + begin * to, &self->filler, 0, (end - begin) * self->to[axis],
                        (size_t)self->size);
        for (int64_t i = begin; mode != KN_PAD_MODE_CONSTANT && i < end; i++)
            kn_copy_bytes(target + i * to, target + (first + mirrored(mode, i - first, kept)) * to,
                          (size_t)to);
    }
}

static kiln_status reference_pad(const kn_call *call) {
    const kn_operand *x = &call->inputs[0], *y = &call->outputs[0];
    padder self = {call, .size = (int64_t)kiln_dtype_size(x->type.dtype), .last = -1};
    KN_TRY(kn_padding_resolve(call, &self.padding));
    if (kn_call_has(call, 2))
        memcpy(&self.filler, call->inputs[2].data, (size_t)self.size);
    kn_dense_strides(&x->type, self.from);
    kn_dense_strides(&y->type, self.to);
    for (int axis = 0; axis < x->type.rank; axis++)
        if (self.padding.before[axis] || self.padding.after[axis])
            self.last = axis;
    if (self.last < 0)
        memcpy(y->data, x->data, kn_type_bytes(&y->type));
    else
        pad_axis(&self, 0, x->data, y->data);
    return KILN_OK;
}

static const char *const pad_modes[] = {"constant", "reflect", "edge", "wrap", NULL};

const kn_op kn_op_pad = {
    .code = KN_OP_PAD,
    .name = "Pad",
    KN_ARITY(2, 4),
    .attrs = KN_ATTRS({KN_ATTR("mode", CHOICE, mode), .choices = pad_modes}),
    .infer = infer_pad,
    .reference = reference_pad,
};
