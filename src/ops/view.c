/* Operators that give the same elements another shape. */
#include <string.h>

#include "ops/rules.h"

static kiln_status reference_view(const kn_call *call) {
    memcpy(call->outputs[0].data, call->inputs[0].data, kn_type_bytes(&call->outputs[0].type));
    return KILN_OK;
}

#define VIEW(constant, onnx_name, rule)                                                            \
    .code = KN_OP_##constant, .name = (onnx_name), .infer = (rule), .reference = reference_view,   \
    .is_view = true

static kiln_status infer_identity(const kn_call *call) {
    call->outputs[0].type = call->inputs[0].type;
    return KILN_OK;
}

const kn_op kn_op_identity = {VIEW(IDENTITY, "Identity", infer_identity), KN_ARITY(1, 1)};

static kiln_status infer_flatten(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    int axis = x->rank;
    if (call->attrs->axis != x->rank)
        KN_TRY(kn_resolve_axis(call->attrs->axis, x->rank, &axis));
    call->outputs[0].type =
        (kn_type){x->dtype, 2, {kn_type_span(x, 0, axis), kn_type_span(x, axis, x->rank)}};
    return KILN_OK;
}

const kn_op kn_op_flatten = {
    VIEW(FLATTEN, "Flatten", infer_flatten),
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS({KN_ATTR("axis", INT, axis)}),
    .defaults.axis = 1,
};

/* Splits a shape's product into the product of its sizes and that of its dynamic dimensions. */
static void factor(const kn_type *type, int64_t *fixed, int64_t *dynamic) {
    kn_type sizes = *type, others = *type;
    for (int i = 0; i < type->rank; i++)
        (type->dims[i] < 0 ? sizes.dims : others.dims)[i] = 1;
    *fixed = kn_type_span(&sizes, 0, type->rank);
    *dynamic = kn_type_span(&others, 0, type->rank);
}

/* Takes a dynamic dimension out of a shape's product, if it is there. */
static bool cancel(kn_type *type, int64_t symbol) {
    for (int i = 0; symbol != KN_DIM_UNKNOWN && i < type->rank; i++) {
        if (type->dims[i] == symbol) {
            type->dims[i] = 1;
            return true;
        }
    }
    return false;
}

/* The new shape with its zeros copied. `*free_axis` is that of the -1, if there is one. A dynamic
 * dimension that is copied cancels out: it becomes 1 in `from`, and gets a bit in `*cancelled`. */
static kiln_status read_new_shape(const kn_call *call, kn_type *from, int *free_axis,
                                  unsigned *cancelled) {
    kn_sizes shape;
    KN_TRY(kn_read_sizes(call, 1, &shape));
    KN_TRY(kn_infer_unknown_dims(call, shape.count));
    for (int i = 0; i < shape.count; i++) {
        bool known = !(shape.dynamic >> i & 1);
        bool copied = shape.at[i] == 0 && !call->attrs->allow_zero;
        KN_REQUIRE(copied ? i < from->rank : !known || shape.at[i] >= (*free_axis < 0 ? -1 : 0),
                   KILN_ERROR_TYPE, "the new shape cannot hold %" PRId64 " at position %d",
                   shape.at[i], i);
        call->outputs[0].type.dims[i] = copied ? from->dims[i] : shape.at[i];
        if (copied && from->dims[i] < 0) {
            from->dims[i] = 1;
            *cancelled |= 1u << i;
        }
        if (known && shape.at[i] == -1)
            *free_axis = i;
    }
    return KILN_OK;
}

static kiln_status infer_reshape(const kn_call *call) {
    kn_type *y = &call->outputs[0].type, from = call->inputs[0].type;
    int free_axis = -1, open_axis = -1, open_count = 0;
    unsigned cancelled = 0;
    KN_TRY(read_new_shape(call, &from, &free_axis, &cancelled));
    kn_type to = *y;
    for (int i = 0; i < to.rank; i++) {
        if (to.dims[i] >= 0)
            continue;
        if (i != free_axis && !(cancelled >> i & 1) && !cancel(&from, to.dims[i])) {
            open_axis = i;
            open_count++;
        }
        to.dims[i] = 1;
    }
    KN_TRY(kn_type_check_size(&to));
    int64_t fixed, dynamic, wanted = (int64_t)kn_type_count(&to);
    factor(&from, &fixed, &dynamic);
    if (open_count) {
        /* A size that a run supplies may be named, but never fixed: the run must still check it. */
        if (open_count == 1 && free_axis < 0 && fixed == wanted && wanted > 0 && dynamic < 0 &&
            y->dims[open_axis] == KN_DIM_UNKNOWN)
            y->dims[open_axis] = dynamic;
        return KILN_OK;
    }
    bool fits = free_axis < 0 ? dynamic != 1 || fixed == wanted
                              : wanted > 0 && (dynamic != 1 || fixed % wanted == 0);
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "%s cannot be reshaped to %s", KN_INPUT_TEXT(call, 0),
               kn_type_text(y, call->symbols).text);
    if (free_axis >= 0 && dynamic == 1)
        y->dims[free_axis] = fixed / wanted;
    else if (free_axis >= 0 && fixed == wanted)
        y->dims[free_axis] = dynamic;
    return KILN_OK;
}

const kn_op kn_op_reshape = {
    VIEW(RESHAPE, "Reshape", infer_reshape),
    KN_ARITY(2, 2),
    .attrs = KN_ATTRS({KN_ATTR("allowzero", INT, allow_zero)}),
};

static kiln_status infer_squeeze(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_type *y = &call->outputs[0].type;
    kn_ints axes;
    bool known;
    KN_TRY(kn_read_ints(call, 1, &axes, &known));
    if (!known && axes.count != x->rank)
        return kn_infer_unknown_dims(call, x->rank - axes.count);
    for (int i = 0; !known && i < axes.count; i++) /* it can only be all of them */
        axes.at[i] = i;
    KN_REQUIRE(axes.count || kn_type_is_static(x), KILN_ERROR_UNSUPPORTED,
               "without a list of axes, the rank of the result of %s is not fixed; fix the shape "
               "of the model's inputs",
               KN_INPUT_TEXT(call, 0));
    unsigned mask;
    KN_TRY(kn_axis_mask(&axes, x->rank, &mask));
    y->dtype = x->dtype;
    for (int axis = 0; axis < x->rank; axis++) {
        bool dropped = axes.count ? mask >> axis & 1 : x->dims[axis] == 1;
        KN_REQUIRE(!dropped || x->dims[axis] == 1 || x->dims[axis] < 0, KILN_ERROR_TYPE,
                   "axis %d of %s does not have size 1", axis, KN_INPUT_TEXT(call, 0));
        if (!dropped)
            y->dims[y->rank++] = x->dims[axis];
    }
    return KILN_OK;
}

const kn_op kn_op_squeeze = {VIEW(SQUEEZE, "Squeeze", infer_squeeze), KN_ARITY(1, 2)};

static kiln_status infer_unsqueeze(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_type *y = &call->outputs[0].type;
    kn_ints axes;
    bool known;
    KN_TRY(kn_read_ints(call, 1, &axes, &known));
    KN_TRY(kn_infer_unknown_dims(call, x->rank + axes.count));
    if (!known)
        return KILN_OK;
    unsigned mask;
    KN_TRY(kn_axis_mask(&axes, y->rank, &mask));
    for (int axis = 0, next = 0; axis < y->rank; axis++)
        y->dims[axis] = mask >> axis & 1 ? 1 : x->dims[next++];
    return KILN_OK;
}

const kn_op kn_op_unsqueeze = {VIEW(UNSQUEEZE, "Unsqueeze", infer_unsqueeze), KN_ARITY(2, 2)};
