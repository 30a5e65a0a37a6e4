/* Reading the operators of tensor algebra that the graph lacks, or spells in another way. */
#include "formats/onnx/tensor_parts.h"
#include "formats/onnx/translate.h"
#include "ops/rules.h"
#include "passes/composites.h"

enum { DROPOUT_WITH_BOOLEAN_MASK = 10, ONE_HOT_COUNTS_FROM_END = 11 };

#define TYPE_TEXT(self, index)                                                                     \
    (kn_type_text(&(self)->inputs[index]->type, &(self)->b.graph->symbols).text)

static bool is(const kn_onnx_draft *self, const char *op) {
    return strcmp(self->node->op, op) == 0;
}

static kiln_status give(kn_onnx_draft *self, kn_value *result) {
    self->outputs[0] = result;
    return self->b.status;
}

static kiln_status get_axis(kn_onnx_draft *self, const char *name, int64_t fallback, int rank,
                            int *axis) {
    int64_t value = kn_onnx_get_int(self, name, fallback);
    KN_TRY(self->b.status);
    return kn_resolve_axis(value, rank, axis);
}

static kn_value *shape_of(kn_builder *b, kn_value *x) {
    return kn_build_live_dims(b, x, 0, x->type.rank);
}

static kn_value *dim_of(kn_builder *b, kn_value *x, int axis) {
    return KN_BUILD(b, &kn_op_gather, NULL, shape_of(b, x), kn_onnx_int(b, axis));
}

static kiln_status read_cast(kn_onnx_draft *self) {
    KN_TRY(kn_onnx_check_dtype((uint64_t)self->attrs.to));
    return kn_onnx_add(self);
}

static kiln_status read_cast_like(kn_onnx_draft *self) {
    return give(self, kn_build_cast(&self->b, self->inputs[0], self->inputs[1]->type.dtype));
}

static bool is_known_zero(const kn_value *value) {
    const kiln_tensor *known = value ? kn_value_known(value) : NULL;
    return known && kn_type_count(&known->type) == 1 &&
           kn_load_real(known->type.dtype, known->data, 0) == 0;
}

/* Outside training nothing is dropped, and the mask says so. */
static kiln_status read_dropout(kn_onnx_draft *self) {
    kn_value *x = self->inputs[0], *training = kn_onnx_input(self, 2);
    KN_REQUIRE(!training || is_known_zero(training) || is_known_zero(self->inputs[1]),
               KILN_ERROR_UNSUPPORTED, "`training_mode` is not a constant false, and %s",
               KN_ONNX_NOT_FOR_TRAINING);
    if (kn_onnx_wants(self, 1)) {
        kn_attrs ones = {
            .value = kn_scalar_of(
                self->opset < DROPOUT_WITH_BOOLEAN_MASK ? x->type.dtype : KILN_BOOL, 1)};
        self->outputs[1] =
            KN_BUILD(&self->b, &kn_op_constant_of_shape, &ones, shape_of(&self->b, x));
    }
    return give(self, x);
}

static kiln_status read_split(kn_onnx_draft *self) {
    self->attrs.split.count = self->output_count;
    return kn_onnx_add(self);
}

/* Max, Min, Sum and Mean. */
static kiln_status read_chain(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *result = self->inputs[0];
    for (int i = 1; i < self->input_count; i++)
        result = KN_BUILD(b, self->op ? self->op : &kn_op_add, NULL, result, self->inputs[i]);
    if (is(self, "Mean") && self->input_count > 1)
        result = KN_BUILD(b, &kn_op_div, NULL, result,
                          kn_build_scalar(b, result->type.dtype, self->input_count));
    return give(self, result);
}

/* ReduceL1, ReduceSumSquare and ReduceLogSum. */
static kiln_status read_sum_of(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_attrs attrs = {.reduce = {kn_onnx_get_int(self, "keepdims", 1),
                                 kn_onnx_get_int(self, "noop_with_empty_axes", 0)}};
    kn_value *x = self->inputs[0];
    kiln_dtype dtype = x->type.dtype;
    bool logarithm = is(self, "ReduceLogSum");
    if (is(self, "ReduceL1"))
        x = KN_BUILD(b, &kn_op_abs, NULL, x);
    else if (!logarithm)
        x = KN_BUILD(b, &kn_op_mul, NULL, x, x);
    else if (dtype != KILN_FLOAT32) /* the sum may not fit the type that its logarithm does */
        x = kn_build_cast(
            b, x, dtype == KILN_FLOAT16 || dtype == KILN_BFLOAT16 ? KILN_FLOAT32 : KILN_FLOAT64);
    x = KN_BUILD(b, &kn_op_reduce_sum, &attrs, x, kn_onnx_input(self, 1));
    return give(self, logarithm ? kn_build_cast(b, KN_BUILD(b, &kn_op_log, NULL, x), dtype) : x);
}

static kiln_status read_size(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    if (x->constant || x->type.rank == 0)
        return give(self, kn_onnx_int(b, (int64_t)kn_type_count(&x->type)));
    return give(self, KN_BUILD(b, &kn_op_reduce_prod, &(kn_attrs){.reduce = {0}}, shape_of(b, x)));
}

static kiln_status read_bitwise_not(kn_onnx_draft *self) {
    kn_value *x = self->inputs[0];
    kn_value *ones = kn_build_data(&self->b, &(kn_type){x->type.dtype}, &(uint64_t){UINT64_MAX});
    return give(self, KN_BUILD(&self->b, &kn_op_bitwise_xor, NULL, x, ones));
}

static kiln_status read_scatter(kn_onnx_draft *self) {
    kn_attrs attrs = {.scatter = {kn_onnx_get_int(self, "axis", 0)}};
    return give(self, kn_build(&self->b, &kn_op_scatter_elements, &attrs, self->inputs, 3));
}

static kiln_status read_compress(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0], *condition = self->inputs[1];
    KN_REQUIRE(condition->type.dtype == KILN_BOOL && condition->type.rank == 1, KILN_ERROR_TYPE,
               "the condition must be a list of booleans, not %s", TYPE_TEXT(self, 1));
    kn_attrs along = {.axis = 0};
    if (!kn_onnx_get(self, &(kn_attr){"axis", KN_ATTR_INT}, &along.axis))
        x = KN_BUILD(b, &kn_op_reshape, NULL, x, KN_BUILD_INTS(b, -1));
    kn_value *places = KN_BUILD(b, &kn_op_non_zero, NULL, condition);
    places = KN_BUILD(b, &kn_op_squeeze, NULL, places, KN_BUILD_INTS(b, 0));
    return give(self, KN_BUILD(b, &kn_op_gather, &along, x, places));
}

static kiln_status read_one_hot(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *values = self->inputs[2];
    int rank = self->inputs[0]->type.rank + 1, axis;
    KN_REQUIRE(values->type.rank == 1 && (values->type.dims[0] == 2 || values->type.dims[0] < 0),
               KILN_ERROR_TYPE, "`values` must be a list of two, not %s", TYPE_TEXT(self, 2));
    KN_TRY(get_axis(self, "axis", -1, rank, &axis));
    kn_value *depth = kn_onnx_as_scalar(b, kn_build_cast(b, self->inputs[1], KILN_INT64));
    kn_value *indices = kn_build_cast(b, self->inputs[0], KILN_INT64), *zero = kn_onnx_int(b, 0);
    if (self->opset >= ONE_HOT_COUNTS_FROM_END) {
        kn_value *negative = KN_BUILD(b, &kn_op_less, NULL, indices, zero);
        kn_value *from_end = KN_BUILD(b, &kn_op_add, NULL, indices, depth);
        indices = KN_BUILD(b, &kn_op_where, NULL, negative, from_end, indices);
    }
    indices = KN_BUILD(b, &kn_op_unsqueeze, NULL, indices, KN_BUILD_INTS(b, axis));
    KN_TRY(b->status);
    kn_value *hot =
        KN_BUILD(b, &kn_op_equal, NULL, indices, kn_onnx_count_up(b, depth, rank - 1 - axis));
    return give(self, KN_BUILD(b, &kn_op_gather, NULL, values, kn_build_cast(b, hot, KILN_INT32)));
}

static kiln_status read_eye_like(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    KN_REQUIRE(x->type.rank == 2, KILN_ERROR_TYPE, "the input must be a matrix, not %s",
               TYPE_TEXT(self, 0));
    int64_t dtype = kn_onnx_get_int(self, "dtype", x->type.dtype),
            k = kn_onnx_get_int(self, "k", 0);
    KN_TRY(b->status);
    KN_TRY(kn_onnx_check_dtype((uint64_t)dtype));
    kn_value *rows = kn_onnx_count_up(b, dim_of(b, x, 0), 1);
    kn_value *columns = kn_onnx_count_up(b, dim_of(b, x, 1), 0);
    kn_value *diagonal = KN_BUILD(b, &kn_op_add, NULL, rows, kn_onnx_int(b, k));
    return give(self, kn_build_cast(b, KN_BUILD(b, &kn_op_equal, NULL, diagonal, columns),
                                    (kiln_dtype)dtype));
}

static kiln_status read_reverse_sequence(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    int rank = x->type.rank, batch, time;
    KN_TRY(get_axis(self, "batch_axis", 1, rank, &batch));
    KN_TRY(get_axis(self, "time_axis", 0, rank, &time));
    KN_REQUIRE(batch + time == 1, KILN_ERROR_TYPE,
               "one of `batch_axis` and `time_axis` must be 0, and the other 1");
    KN_REQUIRE(self->inputs[1]->type.rank == 1, KILN_ERROR_TYPE,
               "the lengths must be a list, not %s", TYPE_TEXT(self, 1));
    kn_value *lengths = kn_onnx_add_axes(b, self->inputs[1], rank - 1 - batch);
    kn_value *steps = kn_onnx_count_up(b, dim_of(b, x, time), rank - 1 - time);
    kn_value *last = KN_BUILD(b, &kn_op_sub, NULL, lengths, kn_onnx_int(b, 1));
    kn_value *mirrored = KN_BUILD(b, &kn_op_sub, NULL, last, steps);
    kn_value *inside = KN_BUILD(b, &kn_op_less, NULL, steps, lengths);
    kn_value *places = KN_BUILD(b, &kn_op_where, NULL, inside, mirrored, steps);
    places = KN_BUILD(b, &kn_op_expand, NULL, places, shape_of(b, x));
    return give(self, KN_BUILD(b, &kn_op_gather_elements, &(kn_attrs){.axis = time}, x, places));
}

/* A list of int64 scalars. */
static kn_value *list_of(kn_builder *b, kn_value **items, int count) {
    for (int i = 0; i < count; i++)
        items[i] = kn_onnx_add_axes(b, items[i], 1);
    return kn_build(b, &kn_op_concat, NULL, items, count);
}

static kiln_status read_space_to_depth(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0];
    const int64_t *dims = x->type.dims;
    int64_t size = kn_onnx_get_int(self, "blocksize", 0);
    KN_TRY(b->status);
    KN_REQUIRE(size > 0 && size <= INT16_MAX, KILN_ERROR_TYPE, "`blocksize` cannot be %" PRId64,
               size);
    KN_REQUIRE(x->type.rank == 4 && (dims[2] < 0 || dims[2] % size == 0) &&
                   (dims[3] < 0 || dims[3] % size == 0),
               KILN_ERROR_TYPE,
               "the input must be [N,C,H,W] with H and W multiples of %" PRId64 ", not %s", size,
               TYPE_TEXT(self, 0));
    kn_value *block = kn_onnx_int(b, size), *same = kn_onnx_int(b, 0);
    kn_value *rows = KN_BUILD(b, &kn_op_div, NULL, dim_of(b, x, 2), block);
    kn_value *columns = KN_BUILD(b, &kn_op_div, NULL, dim_of(b, x, 3), block);
    kn_value *channels = dim_of(b, x, 1);
    channels = KN_BUILD(b, &kn_op_mul, NULL, channels, kn_onnx_int(b, size * size));
    kn_value *parted[] = {same, same, rows, block, columns, block},
             *joined[] = {same, channels, rows, columns};
    kn_attrs order = {.perm = {6, {0, 3, 5, 1, 2, 4}}};
    x = KN_BUILD(b, &kn_op_reshape, NULL, x, list_of(b, parted, 6));
    x = KN_BUILD(b, &kn_op_transpose, &order, x);
    return give(self, KN_BUILD(b, &kn_op_reshape, NULL, x, list_of(b, joined, 4)));
}

/* Negative pads crop. Either way the odd element is at the end, as truncating division leaves it.
 */
static kiln_status read_center_crop_pad(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0], *axes = NULL, *dims = shape_of(b, x);
    kn_ints listed = {0};
    if (kn_onnx_get(self, &(kn_attr){"axes", KN_ATTR_INTS}, &listed)) {
        axes = kn_build_ints(b, listed.at, listed.count);
        dims = KN_BUILD(b, &kn_op_gather, NULL, dims, axes);
    }
    kn_value *growth =
        KN_BUILD(b, &kn_op_sub, NULL, kn_build_cast(b, self->inputs[1], KILN_INT64), dims);
    kn_value *before = KN_BUILD(b, &kn_op_div, NULL, growth, kn_onnx_int(b, 2));
    kn_value *after = KN_BUILD(b, &kn_op_sub, NULL, growth, before);
    kn_value *pads = KN_BUILD(b, &kn_op_concat, NULL, before, after);
    return give(self, KN_BUILD(b, &kn_op_pad, NULL, x, pads, NULL, axes));
}

static kiln_status read_tensor_scatter(kn_onnx_draft *self) {
    static const char *const modes[] = {"linear", "circular", NULL};
    kn_builder *b = &self->b;
    kn_value *cache = self->inputs[0], *update = self->inputs[1], *starts = kn_onnx_input(self, 2);
    int rank = cache->type.rank, axis;
    KN_TRY(get_axis(self, "axis", -2, rank, &axis));
    KN_REQUIRE(axis > 0 && update->type.rank == rank, KILN_ERROR_TYPE,
               "%s cannot update axis %d of %s", TYPE_TEXT(self, 1), axis, TYPE_TEXT(self, 0));
    kn_value *places = kn_onnx_count_up(b, dim_of(b, update, axis), rank - 1 - axis);
    if (starts)
        places = KN_BUILD(b, &kn_op_add, NULL, places, kn_onnx_add_axes(b, starts, rank - 1));
    if (kn_onnx_get_choice(self, "mode", modes))
        places = KN_BUILD(b, &kn_op_mod, NULL, places, dim_of(b, cache, axis));
    places = KN_BUILD(b, &kn_op_expand, NULL, places, shape_of(b, update));
    kn_attrs along = {.scatter = {axis}};
    return give(self, KN_BUILD(b, &kn_op_scatter_elements, &along, cache, places, update));
}

#define REDUCTION "keepdims noop_with_empty_axes"

const kn_onnx_reading kn_onnx_tensor_readings[] = {
    {"BitCast", read_cast},
    {"BitwiseNot", read_bitwise_not, 1, 1},
    {"Cast", read_cast},
    {"CastLike", read_cast_like, 2, 2},
    {"CenterCropPad", read_center_crop_pad, 2, 2, "axes"},
    {"Compress", read_compress, 2, 2, "axis"},
    {"Dropout", read_dropout, 1, 3},
    {"EyeLike", read_eye_like, 1, 1, "dtype k"},
    {"Max", read_chain, 1, KN_VARIADIC},
    {"Mean", read_chain, 1, KN_VARIADIC},
    {"Min", read_chain, 1, KN_VARIADIC},
    {"OneHot", read_one_hot, 3, 3, "axis"},
    {"ReduceL1", read_sum_of, 1, 2, REDUCTION},
    {"ReduceLogSum", read_sum_of, 1, 2, REDUCTION},
    {"ReduceSumSquare", read_sum_of, 1, 2, REDUCTION},
    {"ReverseSequence", read_reverse_sequence, 2, 2, "batch_axis time_axis"},
    {"Scatter", read_scatter, 3, 3, "axis"},
    {"Size", read_size, 1, 1},
    {"SpaceToDepth", read_space_to_depth, 1, 1, "blocksize"},
    {"Split", read_split},
    {"Sum", read_chain, 1, KN_VARIADIC},
    {"TensorScatter", read_tensor_scatter, 2, 3, "axis mode"},
    {0},
};
