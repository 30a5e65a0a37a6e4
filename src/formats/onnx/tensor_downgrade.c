/* Writing the operators of tensor algebra at an opset that lacks them, or their element types. */
#include "formats/onnx/tensor_parts.h"
#include "formats/onnx/translate.h"

enum {
    MIXED_POWERS = 12,
    INTEGER_EXTREMES = 12,
    SPLIT_SIZES_AS_INPUT = 13,
    BFLOAT16_EXPONENTS = 15,
    PAD_WITH_AXES = 18,
    SCATTER_EXTREMES = 18,
    PAD_THAT_WRAPS = 19,
    BFLOAT16_FILLING = 20,
    NEVER = INT16_MAX,
};

enum {
    BOOL = 1 << KILN_BOOL,
    HALF = 1 << KILN_FLOAT16,
    BRAIN = 1 << KILN_BFLOAT16,
    BYTES = 1 << KILN_INT8 | 1 << KILN_UINT8,
    SHORTS = 1 << KILN_INT16 | 1 << KILN_UINT16,
};

/* Element types that an operator takes only from some opset on. */
static const struct {
    kn_op_code code;
    int dtypes, opset;
} late_dtypes[] = {
    {KN_OP_ACOS, BRAIN, 22},
    {KN_OP_ACOSH, BRAIN, 22},
    {KN_OP_ADD, BYTES | SHORTS, 14},
    {KN_OP_ASIN, BRAIN, 22},
    {KN_OP_ASINH, BRAIN, 22},
    {KN_OP_ATAN, BRAIN, 22},
    {KN_OP_ATANH, BRAIN, 22},
    {KN_OP_COS, BRAIN, 22},
    {KN_OP_COSH, BRAIN, 22},
    {KN_OP_CUM_SUM, BYTES | SHORTS, NEVER},
    {KN_OP_CUM_SUM, HALF | BRAIN, 14},
    {KN_OP_DET, BRAIN, 22},
    {KN_OP_DIV, BYTES | SHORTS, 14},
    {KN_OP_GREATER_OR_EQUAL, BRAIN, 16},
    {KN_OP_IS_INF, HALF | BRAIN, 20},
    {KN_OP_LESS_OR_EQUAL, BRAIN, 16},
    {KN_OP_MUL, BYTES | SHORTS, 14},
    {KN_OP_PAD, BOOL, 13},
    {KN_OP_POW, BYTES | SHORTS, NEVER},
    {KN_OP_RANGE, HALF | BRAIN, 27},
    {KN_OP_REDUCE_L2, BYTES | SHORTS, NEVER},
    {KN_OP_REDUCE_LOG_SUM_EXP, BYTES | SHORTS, NEVER},
    {KN_OP_REDUCE_MAX, BYTES, 12},
    {KN_OP_REDUCE_MAX, BOOL, 20},
    {KN_OP_REDUCE_MAX, SHORTS, NEVER},
    {KN_OP_REDUCE_MEAN, BYTES | SHORTS, NEVER},
    {KN_OP_REDUCE_MIN, BYTES, 12},
    {KN_OP_REDUCE_MIN, BOOL, 20},
    {KN_OP_REDUCE_MIN, SHORTS, NEVER},
    {KN_OP_REDUCE_PROD, BYTES | SHORTS, NEVER},
    {KN_OP_REDUCE_SUM, BYTES | SHORTS, NEVER},
    {KN_OP_ROUND, BRAIN, 22},
    {KN_OP_SIN, BRAIN, 22},
    {KN_OP_SINH, BRAIN, 22},
    {KN_OP_SUB, BYTES | SHORTS, 14},
    {KN_OP_TAN, BRAIN, 22},
    {KN_OP_TOP_K, BRAIN, 24},
    {KN_OP_UNIQUE, BRAIN, NEVER},
    {KN_OP_WHERE, BRAIN, 16},
};

static kiln_status replace(const kn_onnx_lowering *self, kn_value *result) {
    return kn_onnx_replace(self, &result);
}

static kiln_dtype operand_dtype(const kn_node *node) {
    const kn_value *operand = kn_node_input(node, node->op->code == KN_OP_WHERE);
    return operand ? operand->type.dtype : KILN_DTYPE_NONE;
}

static bool lacks_dtype(const kn_onnx_lowering *self) {
    for (size_t i = 0; i < KN_COUNT_OF(late_dtypes); i++)
        if (late_dtypes[i].code == self->node->op->code && self->opset < late_dtypes[i].opset &&
            late_dtypes[i].dtypes >> operand_dtype(self->node) & 1)
            return true;
    return false;
}

/* Computes in float32 or int32, which hold every value of the narrow types, and narrows again. */
static kiln_status widen(kn_onnx_lowering *self) {
    const kn_node *node = self->node;
    kn_builder *b = &self->b;
    kiln_dtype narrow = operand_dtype(node);
    for (int i = 0; i < node->input_count; i++)
        if (self->inputs[i] && self->inputs[i]->type.dtype == narrow)
            self->inputs[i] = kn_build_cast(b, self->inputs[i],
                                            kn_dtype_is_float(narrow) ? KILN_FLOAT32 : KILN_INT32);
    kn_value *first = kn_build(b, node->op, &self->attrs, self->inputs, node->input_count);
    kn_value *results[4]; /* Unique has the most */
    for (int i = 0; i < node->output_count; i++)
        results[i] = kn_build_cast(b, kn_build_result(b, first, i), node->outputs[i]->type.dtype);
    return kn_onnx_replace(self, results);
}

/* The graph takes int32 in these places too, and ONNX does not. */
static void widen_indices(kn_onnx_lowering *self, int first, int last) {
    for (int i = first; i <= last && i < self->node->input_count; i++)
        if (self->inputs[i])
            self->inputs[i] = kn_build_cast(&self->b, self->inputs[i], KILN_INT64);
}

static bool is_empty(const kn_value *list) {
    return !list || kn_type_span(&list->type, 0, list->type.rank) == 0;
}

static kiln_status gather_from_shape(kn_onnx_lowering *self) {
    int64_t rank = self->inputs[0]->type.rank, start = self->attrs.shape.start;
    int count = (int)self->node->outputs[0]->type.dims[0];
    if (count == rank)
        return kn_onnx_finish(self, &kn_op_shape, NULL, self->inputs, 1);
    int64_t axes[KN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++)
        axes[i] = (start < 0 ? KN_MAX(start + rank, 0) : start) + i;
    kn_value *whole = KN_BUILD(&self->b, &kn_op_shape, NULL, self->inputs[0]);
    kn_value *picked = kn_build_ints(&self->b, axes, count);
    return kn_onnx_finish(self, &kn_op_gather, NULL, (kn_value *[]){whole, picked}, 2);
}

/* `allowzero` matters only if the new shape has a zero in it. */
static kiln_status drop_allow_zero(kn_onnx_lowering *self) {
    const kiln_tensor *shape = kn_value_known(self->inputs[1]);
    bool may_hold_zero = !shape;
    for (size_t i = 0; shape && i < kn_type_count(&shape->type); i++)
        may_hold_zero |= kn_load_int(shape->type.dtype, shape->data, i) == 0;
    if (self->attrs.allow_zero && may_hold_zero)
        return kn_onnx_refuse(self, "`allowzero`", kn_onnx_since("Reshape", "allowzero"));
    self->attrs.allow_zero = 0;
    return kn_onnx_keep(self);
}

static kiln_status drop_noop(kn_onnx_lowering *self) {
    const kn_op *op = self->node->op;
    bool no_axes = is_empty(kn_node_input(self->node, 1));
    if (no_axes && self->attrs.reduce.noop_with_empty_axes)
        return kn_onnx_finish(self, op == &kn_op_reduce_l2 ? &kn_op_abs : &kn_op_identity, NULL,
                              self->inputs, 1);
    self->attrs.reduce.noop_with_empty_axes = 0;
    return kn_onnx_finish(self, op, &self->attrs, self->inputs, no_axes ? 1 : 2);
}

static kiln_status expand_or_equal(kn_onnx_lowering *self, const kn_op *strict) {
    kn_value *differs = kn_build(&self->b, strict, NULL, self->inputs, 2);
    kn_value *equals = kn_build(&self->b, &kn_op_equal, NULL, self->inputs, 2);
    return replace(self, KN_BUILD(&self->b, &kn_op_or, NULL, differs, equals));
}

static kiln_status settle_extreme(kn_onnx_lowering *self, const kn_op *better) {
    if (self->opset >= INTEGER_EXTREMES || kn_dtype_is_float(operand_dtype(self->node)))
        return kn_onnx_keep(self);
    kn_value *first_wins = kn_build(&self->b, better, NULL, self->inputs, 2);
    return replace(
        self, KN_BUILD(&self->b, &kn_op_where, NULL, first_wins, self->inputs[0], self->inputs[1]));
}

static kiln_status settle_pow(kn_onnx_lowering *self) {
    kiln_dtype base = operand_dtype(self->node);
    if (self->opset < MIXED_POWERS && !kn_dtype_is_float(base))
        return kn_onnx_refuse(self, "powers of integers", MIXED_POWERS);
    if (self->opset < MIXED_POWERS)
        self->inputs[1] = kn_build_cast(&self->b, self->inputs[1], base);
    else if (self->opset < BFLOAT16_EXPONENTS && self->inputs[1]->type.dtype == KILN_BFLOAT16)
        self->inputs[1] = kn_build_cast(&self->b, self->inputs[1], KILN_FLOAT32);
    return kn_onnx_keep(self);
}

/* The last of several extremes is the first from the other end. */
static kiln_status search_backwards(kn_onnx_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    int axis = (int)(self->attrs.arg.axis + x->type.rank) % x->type.rank;
    kn_value *back = KN_BUILD_INTS(b, -1), *end = KN_BUILD_INTS(b, INT64_MIN);
    kn_value *reversed =
        KN_BUILD(b, &kn_op_slice, NULL, x, back, end, KN_BUILD_INTS(b, axis), back);
    self->attrs.arg.select_last_index = 0;
    kn_value *place = KN_BUILD(b, self->node->op, &self->attrs, reversed);
    kn_value *length = kn_onnx_dim(b, x, axis);
    kn_value *last = kn_onnx_settled(b, KN_BUILD(b, &kn_op_sub, NULL, length, kn_onnx_int(b, 1)));
    return replace(self, KN_BUILD(b, &kn_op_sub, NULL, last, place));
}

static kiln_status expand_trilu(kn_onnx_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    kn_value *diagonal = kn_onnx_count_up(b, kn_onnx_dim(b, x, x->type.rank - 2), 1);
    kn_value *columns = kn_onnx_count_up(b, kn_onnx_dim(b, x, x->type.rank - 1), 0);
    if (self->node->input_count > 1)
        diagonal = KN_BUILD(b, &kn_op_add, NULL, diagonal, kn_onnx_as_scalar(b, self->inputs[1]));
    kn_value *outside =
        KN_BUILD(b, self->attrs.upper ? &kn_op_less : &kn_op_greater, NULL, columns, diagonal);
    if (x->type.dtype == KILN_BOOL) /* ONNX Runtime has no Where for them */
        return replace(self,
                       KN_BUILD(b, &kn_op_and, NULL, x, KN_BUILD(b, &kn_op_not, NULL, outside)));
    return replace(
        self, KN_BUILD(b, &kn_op_where, NULL, outside, kn_build_scalar(b, x->type.dtype, 0), x));
}

/* Spreads the pads of some axes over all of them. */
static kiln_status settle_pad(kn_onnx_lowering *self) {
    kn_builder *b = &self->b;
    if (self->attrs.mode == KN_PAD_MODE_WRAP && self->opset < PAD_THAT_WRAPS)
        return kn_onnx_refuse(self, "padding that wraps", PAD_THAT_WRAPS);
    widen_indices(self, 1, 1);
    if (self->node->input_count < 4 || self->opset >= PAD_WITH_AXES)
        return kn_onnx_keep(self);
    const kiln_tensor *axes = kn_value_known(self->inputs[3]);
    if (!axes)
        return kn_onnx_refuse(self, "`axes` that are computed", PAD_WITH_AXES);
    int64_t rank = self->inputs[0]->type.rank, count = (int64_t)kn_type_count(&axes->type);
    int64_t places[2 * KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t axis = (kn_load_int(axes->type.dtype, axes->data, (size_t)i) + rank) % rank;
        places[axis] = 1 + i;
        places[rank + axis] = 1 + count + i;
    }
    kn_value *amounts = KN_BUILD(b, &kn_op_concat, NULL, KN_BUILD_INTS(b, 0), self->inputs[1]);
    kn_value *pads =
        KN_BUILD(b, &kn_op_gather, NULL, amounts, kn_build_ints(b, places, 2 * (int)rank));
    return replace(self, KN_BUILD(b, &kn_op_pad, &self->attrs, self->inputs[0],
                                  kn_onnx_settled(b, pads), self->inputs[2]));
}

/* For sizes that only a run knows. */
static kiln_status split_into_slices(kn_onnx_lowering *self, int axis) {
    kn_builder *b = &self->b;
    int count = self->node->output_count;
    kn_value **parts = kn_arena_alloc(&self->rewriter->scratch, (size_t)count, sizeof *parts);
    if (!parts)
        return KILN_ERROR_MEMORY;
    kn_value *x = self->inputs[0], *axes = KN_BUILD_INTS(b, axis), *start = KN_BUILD_INTS(b, 0);
    kn_value *sizes = self->node->input_count > 1 ? self->inputs[1] : NULL, *size = NULL;
    if (!sizes) {
        size = KN_BUILD(b, &kn_op_add, NULL, kn_onnx_dim(b, x, axis), KN_BUILD_INTS(b, count - 1));
        size = KN_BUILD(b, &kn_op_div, NULL, size, KN_BUILD_INTS(b, count));
    }
    for (int i = 0; i < count; i++) {
        if (sizes)
            size = KN_BUILD(b, &kn_op_gather, NULL, sizes, KN_BUILD_INTS(b, i));
        kn_value *end = KN_BUILD(b, &kn_op_add, NULL, start, size);
        parts[i] = KN_BUILD(b, &kn_op_slice, NULL, x, start, end, axes);
        start = end;
    }
    return kn_onnx_replace(self, parts);
}

static kiln_status settle_split(kn_onnx_lowering *self) {
    const kn_node *node = self->node;
    const kn_type *x = &self->inputs[0]->type;
    int axis = (int)(self->attrs.split.axis + x->rank) % x->rank, count = node->output_count;
    bool listed = node->input_count > 1, may_be_uneven = self->attrs.split.num_outputs;
    self->attrs.split.num_outputs = !listed && kn_onnx_has(self, "num_outputs") ? count : 0;
    widen_indices(self, 1, 1);
    if (listed)
        return self->opset >= SPLIT_SIZES_AS_INPUT || self->inputs[1]->constant
                   ? kn_onnx_keep(self)
                   : split_into_slices(self, axis);
    if (kn_onnx_has(self, "num_outputs") || !may_be_uneven)
        return kn_onnx_keep(self);
    if (x->dims[axis] < 0)
        return split_into_slices(self, axis);
    int64_t *sizes = kn_arena_alloc(&self->rewriter->scratch, (size_t)count, sizeof *sizes);
    if (!sizes)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < count; i++)
        sizes[i] = node->outputs[i]->type.dims[axis];
    kn_value *inputs[] = {self->inputs[0], kn_build_ints(&self->b, sizes, count)};
    return kn_onnx_finish(self, node->op, &self->attrs, inputs, 2);
}

static kiln_status settle_filling(kn_onnx_lowering *self) {
    kn_scalar *value = &self->attrs.value;
    if (value->dtype != KILN_BFLOAT16 || self->opset >= BFLOAT16_FILLING)
        return kn_onnx_keep(self);
    kn_value *one = kn_build_data(&self->b, &(kn_type){value->dtype}, &value->bits);
    return replace(self, KN_BUILD(&self->b, &kn_op_expand, NULL, one, self->inputs[0]));
}

static kiln_status settle_scatter(kn_onnx_lowering *self) {
    if (self->attrs.scatter.reduction >= KN_SCATTER_MAX && self->opset < SCATTER_EXTREMES)
        return kn_onnx_refuse(self, "this `reduction`", SCATTER_EXTREMES);
    if (self->node->op == &kn_op_scatter_nd)
        widen_indices(self, 1, 1);
    return kn_onnx_keep(self);
}

kiln_status kn_onnx_lower_tensor(kn_onnx_lowering *self) {
    const kn_node *node = self->node;
    if (lacks_dtype(self))
        return widen(self);
    switch (node->op->code) {
    case KN_OP_ARG_MAX:
    case KN_OP_ARG_MIN:
        return self->attrs.arg.select_last_index && !kn_onnx_has(self, "select_last_index")
                   ? search_backwards(self)
                   : kn_onnx_keep(self);
    case KN_OP_CONSTANT_OF_SHAPE:
        return settle_filling(self);
    case KN_OP_GATHER_ND:
    case KN_OP_SLICE:
        widen_indices(self, 1, 4);
        return kn_onnx_keep(self);
    case KN_OP_GREATER_OR_EQUAL:
        return kn_onnx_has(self, NULL) ? kn_onnx_keep(self) : expand_or_equal(self, &kn_op_greater);
    case KN_OP_LESS_OR_EQUAL:
        return kn_onnx_has(self, NULL) ? kn_onnx_keep(self) : expand_or_equal(self, &kn_op_less);
    case KN_OP_MAX:
        return settle_extreme(self, &kn_op_greater);
    case KN_OP_MIN:
        return settle_extreme(self, &kn_op_less);
    case KN_OP_PAD:
        return settle_pad(self);
    case KN_OP_POW:
        return settle_pow(self);
    case KN_OP_RANGE:
        for (int i = 0; i < node->input_count; i++)
            self->inputs[i] = kn_onnx_as_scalar(&self->b, self->inputs[i]);
        return kn_onnx_keep(self);
    case KN_OP_REDUCE_L2:
    case KN_OP_REDUCE_LOG_SUM_EXP:
    case KN_OP_REDUCE_MAX:
    case KN_OP_REDUCE_MEAN:
    case KN_OP_REDUCE_MIN:
    case KN_OP_REDUCE_PROD:
    case KN_OP_REDUCE_SUM:
        return kn_onnx_has(self, "noop_with_empty_axes") ? kn_onnx_keep(self) : drop_noop(self);
    case KN_OP_RESHAPE:
        return kn_onnx_has(self, "allowzero") ? kn_onnx_keep(self) : drop_allow_zero(self);
    case KN_OP_SCATTER_ELEMENTS:
    case KN_OP_SCATTER_ND:
        return settle_scatter(self);
    case KN_OP_SHAPE:
        return kn_onnx_has(self, "start") ? kn_onnx_keep(self) : gather_from_shape(self);
    case KN_OP_SPLIT:
        return settle_split(self);
    case KN_OP_SQUEEZE:
        return kn_onnx_finish(self, node->op, NULL, self->inputs,
                              is_empty(kn_node_input(node, 1)) ? 1 : 2);
    case KN_OP_TRILU:
        widen_indices(self, 1, 1);
        return kn_onnx_has(self, NULL) ? kn_onnx_keep(self) : expand_trilu(self);
    default:
        return kn_onnx_keep(self);
    }
}
