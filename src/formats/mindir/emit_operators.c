/* What the operators that compute become, and the simpler of their encoders. */
#include "formats/mindir/writing.h"

const char *kn_ms_emit_to(kn_ms_emitter *self, const kn_node *node, const char *name,
                          const char *const *inputs, size_t count,
                          const kn_ms_literal *attributes) {
    return kn_ms_emit(self, name, inputs, count, attributes, kn_ms_typed(&node->outputs[0]->type));
}

const char *kn_ms_emit_on(kn_ms_emitter *self, const kn_node *node, const char *name, int count,
                          const kn_ms_literal *attributes) {
    const char *inputs[3];
    for (int i = 0; i < count; i++)
        inputs[i] = kn_ms_id(self, node->inputs[i]);
    return kn_ms_emit_to(self, node, name, inputs, (size_t)count, attributes);
}

const char *kn_ms_emit_with(kn_ms_emitter *self, const kn_node *node, const char *name,
                            const char *setting, const kn_ms_literal *attributes) {
    const char *x = kn_ms_id(self, node->inputs[0]);
    return kn_ms_emit_to(self, node, name, KN_MS_IDS(x, setting), attributes);
}

const char *kn_ms_encode_plain(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_emit_on(self, node, name, node->input_count, NULL);
}

static const char *unary(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_emit_on(self, node, name, 1, NULL);
}

static const char *divide(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_encode_plain(
        self, node, kn_dtype_is_float(node->inputs[0]->type.dtype) ? name : "TruncateDiv");
}

static const char *modulo(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_encode_plain(self, node, node->attrs.fmod ? name : "FloorMod");
}

static const char *elu(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_emit_on(self, node, name, 1, KN_MS_ATTRIBUTES(KN_MS_REAL("alpha", 1)));
}

static const char *prelu(kn_ms_emitter *self, const kn_node *node, const char *name) {
    const kn_type *given = &node->inputs[1]->type;
    kn_type list = {given->dtype, 1, {kn_type_span(given, 0, given->rank)}};
    const char *slopes = kn_ms_id(self, node->inputs[1]);
    if (given->rank != 1) {
        const char *shape = kn_ms_emit_literal(self, KN_MS_INTS("", list.dims, 1));
        slopes = kn_ms_emit(self, "Reshape", KN_MS_IDS(slopes, shape), NULL, kn_ms_typed(&list));
    }
    return kn_ms_emit_with(self, node, name, slopes, NULL);
}

static const char *softmax(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t axis = kn_ms_from_front(node->attrs.axis, node->inputs[0]);
    return kn_ms_emit_on(self, node, name, 1,
                         KN_MS_ATTRIBUTES(node->op == &kn_op_softmax ? KN_MS_INTS("axis", &axis, 1)
                                                                     : KN_MS_INT("axis", axis)));
}

/* The type is a TypeId: releases from 2.3 on take nothing else, and earlier ones do not look. */
static const char *emit_cast(kn_ms_emitter *self, const char *x, const kn_type *type) {
    const char *id = kn_ms_emit_literal(self, KN_MS_INT("", kn_mindir_type_id(type->dtype)));
    return kn_ms_emit(self, "Cast", KN_MS_IDS(x, id), NULL, kn_ms_typed(type));
}

static const char *cast(kn_ms_emitter *self, const kn_node *node, const char *name) {
    (void)name;
    return emit_cast(self, kn_ms_id(self, node->inputs[0]), &node->outputs[0]->type);
}

static const char *reduce(kn_ms_emitter *self, const kn_node *node, const char *name) {
    return kn_ms_emit_with(self, node, name, kn_ms_list_id(self, node->inputs[1]),
                           KN_MS_ATTRIBUTES(KN_MS_BOOL("keep_dims", node->attrs.reduce.keep_dims)));
}

static const char *position(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_type narrow = node->outputs[0]->type;
    narrow.dtype = KILN_INT32;
    const char *x = kn_ms_id(self, node->inputs[0]);
    const char *at =
        kn_ms_emit(self, name, KN_MS_IDS(x),
                   KN_MS_ATTRIBUTES(KN_MS_INT("axis", node->attrs.arg.axis),
                                    KN_MS_INT("output_type", kn_mindir_type_id(KILN_INT32))),
                   kn_ms_typed(&narrow));
    return emit_cast(self, at, &node->outputs[0]->type);
}

static const char *top_k(kn_ms_emitter *self, const kn_node *node, const char *name) {
    kn_type types[] = {node->outputs[0]->type, node->outputs[1]->type};
    types[1].dtype = KILN_INT32;
    int64_t count;
    const char *x = kn_ms_id(self, node->inputs[0]);
    const char *k = kn_spell_knows(node->inputs[1], 0, &count)
                        ? kn_ms_emit_literal(self, KN_MS_INT("", count))
                        : kn_ms_id(self, node->inputs[1]);
    const char *both =
        kn_ms_emit(self, name, KN_MS_IDS(x, k), KN_MS_ATTRIBUTES(KN_MS_BOOL("sorted", true)),
                   (kn_ms_result){MINDIR_KIND_TUPLE, types, 2});
    self->scope->ids[node->outputs[1]->id] =
        emit_cast(self, kn_ms_emit_item(self, both, 1, &types[1]), &node->outputs[1]->type);
    return kn_ms_emit_item(self, both, 0, &types[0]);
}

static const char *cum_sum(kn_ms_emitter *self, const kn_node *node, const char *name) {
    int64_t axis = 0;
    kn_spell_knows(node->inputs[1], 0, &axis);
    return kn_ms_emit_with(
        self, node, name,
        kn_ms_emit_literal(self, KN_MS_INT("", kn_ms_from_front(axis, node->inputs[0]))),
        KN_MS_ATTRIBUTES(KN_MS_BOOL("exclusive", node->attrs.cumulative.exclusive),
                         KN_MS_BOOL("reverse", node->attrs.cumulative.reverse)));
}

static bool is_number(const kn_value *value, double number) {
    return value && value->constant &&
           kn_load_real(value->type.dtype, value->constant->data, 0) == number;
}

static bool is_single_or_half(const kn_node *node) {
    kiln_dtype dtype = node->inputs[0]->type.dtype;
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT16;
}

static bool is_relu6(const kn_node *node) {
    return is_single_or_half(node) && is_number(kn_node_input(node, 1), 0) &&
           is_number(kn_node_input(node, 2), 6);
}

static bool is_usual_hard_sigmoid(const kn_node *node) {
    return node->attrs.activation.alpha == 1.0f / 6 && node->attrs.activation.beta == 0.5f;
}

static bool is_usual_elu(const kn_node *node) {
    return node->attrs.activation.alpha == 1;
}

static bool is_tanh_gelu(const kn_node *node) {
    return is_single_or_half(node) && node->attrs.approximate == KN_GELU_TANH;
}

/* One slope, or one for each channel. */
static bool has_channel_slopes(const kn_node *node) {
    const kn_type *x = &node->inputs[0]->type;
    if (x->rank < 2 || !is_single_or_half(node))
        return false;
    if (node->op == &kn_op_leaky_relu)
        return true;
    const kn_type *slope = &node->inputs[1]->type;
    int64_t count = kn_type_span(slope, 0, slope->rank);
    int channels = 1 - (x->rank - slope->rank);
    return count == 1 || (count > 0 && channels >= 0 && slope->dims[channels] == count);
}

static bool normalises_images(const kn_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->type.dtype != KILN_FLOAT32)
            return false;
    return node->inputs[0]->type.rank == 4 && node->attrs.epsilon > 0 && node->attrs.epsilon <= 1;
}

/* The scale and the bias have just the shape of what is normalised. */
static bool has_whole_scale(const kn_node *node) {
    const kn_type *x = &node->inputs[0]->type;
    int axis = (int)kn_ms_from_front(node->attrs.layer_norm.axis, node->inputs[0]);
    kn_type whole = {KILN_FLOAT32, x->rank - axis};
    memcpy(whole.dims, x->dims + axis, (size_t)whole.rank * sizeof *x->dims);
    for (int i = 1; i < node->input_count; i++)
        if (!node->inputs[i] || !kn_type_equal(&node->inputs[i]->type, &whole))
            return false;
    return kn_type_is_static(&whole) && node->attrs.layer_norm.epsilon > 0;
}

/* It shares its name with MaxPool, so a bare refusal would mislead. */
static kn_value *without_indices(kn_ms_lowering *self) {
    return kn_ms_lacks(self, "with indices");
}

static const kn_ms_row rows[KN_OP_COUNT] = {
    [KN_OP_IF] = {"if", kn_ms_encode_if},
    [KN_OP_WHILE] = {"while", kn_ms_encode_while},
    [KN_OP_CALL] = {"function", kn_ms_encode_call},
    [KN_OP_IDENTITY] = {"Identity", kn_ms_encode_plain},

    [KN_OP_CONV] = {"Conv2D", kn_ms_encode_conv, kn_ms_lower_conv},
    [KN_OP_CONV_TRANSPOSE] = {"Conv2DTranspose", kn_ms_encode_conv_transpose,
                              kn_ms_lower_conv_transpose},
    [KN_OP_MAX_POOL] = {"MaxPool", kn_ms_encode_pool, kn_ms_lower_max_pool},
    [KN_OP_MAX_POOL_WITH_INDICES] = {.lower = without_indices},
    [KN_OP_AVERAGE_POOL] = {"AvgPool3D", kn_ms_encode_pool, kn_ms_lower_average_pool},
    [KN_OP_RESIZE] = {"ResizeBilinearV2", kn_ms_encode_resize, kn_ms_lower_resize},
    [KN_OP_GRID_SAMPLE] = {"GridSampler2D", kn_ms_encode_grid_sample, kn_ms_lower_grid_sample},
    [KN_OP_GEMM] = {"MatMul", kn_ms_encode_gemm, kn_ms_lower_gemm},
    [KN_OP_MATMUL] = {"MatMul", kn_ms_encode_gemm, kn_ms_lower_matmul},
    [KN_OP_LSTM] = {"LSTM", kn_ms_encode_lstm, kn_ms_lower_lstm},
    [KN_OP_BATCH_NORM] = {"BatchNorm", kn_ms_encode_batch_norm, .keeps = normalises_images},
    [KN_OP_LAYER_NORMALIZATION] = {"LayerNorm", kn_ms_encode_layer_norm, kn_ms_lower_layer_norm,
                                   has_whole_scale},

    [KN_OP_RELU] = {"ReLU", kn_ms_encode_plain},
    [KN_OP_CLIP] = {"ReLU6", unary, .keeps = is_relu6},
    [KN_OP_PRELU] = {"PReLU", prelu, .keeps = has_channel_slopes},
    [KN_OP_LEAKY_RELU] = {.lower = kn_ms_lower_leaky_relu, .keeps = has_channel_slopes},
    [KN_OP_ELU] = {"Elu", elu, .keeps = is_usual_elu},
    [KN_OP_GELU] = {"GeLU", kn_ms_encode_plain, .keeps = is_tanh_gelu},
    [KN_OP_HARD_SIGMOID] = {"HSigmoid", kn_ms_encode_plain, .keeps = is_usual_hard_sigmoid},
    [KN_OP_HARD_SWISH] = {"HSwish", kn_ms_encode_plain},
    [KN_OP_SIGMOID] = {"Sigmoid", kn_ms_encode_plain},
    [KN_OP_TANH] = {"Tanh", kn_ms_encode_plain},
    [KN_OP_SOFTMAX] = {"Softmax", softmax},
    [KN_OP_LOG_SOFTMAX] = {"LogSoftmax", softmax},

    [KN_OP_ADD] = {"Add", kn_ms_encode_plain},
    [KN_OP_SUB] = {"Sub", kn_ms_encode_plain},
    [KN_OP_MUL] = {"Mul", kn_ms_encode_plain},
    [KN_OP_DIV] = {"RealDiv", divide},
    [KN_OP_MOD] = {"Mod", modulo},
    [KN_OP_POW] = {"Pow", kn_ms_encode_plain, kn_ms_lower_pow},
    [KN_OP_MAX] = {"Maximum", kn_ms_encode_plain, kn_ms_lower_variadic},
    [KN_OP_MIN] = {"Minimum", kn_ms_encode_plain, kn_ms_lower_variadic},
    [KN_OP_BITWISE_AND] = {"BitwiseAnd", kn_ms_encode_plain},
    [KN_OP_BITWISE_OR] = {"BitwiseOr", kn_ms_encode_plain},
    [KN_OP_BITWISE_XOR] = {"BitwiseXor", kn_ms_encode_plain},
    [KN_OP_EQUAL] = {"Equal", kn_ms_encode_plain},
    [KN_OP_LESS] = {"Less", kn_ms_encode_plain},
    [KN_OP_LESS_OR_EQUAL] = {"LessEqual", kn_ms_encode_plain},
    [KN_OP_GREATER] = {"Greater", kn_ms_encode_plain},
    [KN_OP_GREATER_OR_EQUAL] = {"GreaterEqual", kn_ms_encode_plain},
    [KN_OP_AND] = {"LogicalAnd", kn_ms_encode_plain},
    [KN_OP_OR] = {"LogicalOr", kn_ms_encode_plain},
    [KN_OP_XOR] = {"NotEqual", kn_ms_encode_plain},
    [KN_OP_NOT] = {"LogicalNot", kn_ms_encode_plain},
    [KN_OP_WHERE] = {"Select", kn_ms_encode_plain},
    [KN_OP_IS_NAN] = {"IsNan", kn_ms_encode_plain},
    [KN_OP_IS_INF] = {.lower = kn_ms_lower_is_inf},
    [KN_OP_CAST] = {"Cast", cast},
    [KN_OP_ABS] = {"Abs", kn_ms_encode_plain},
    [KN_OP_NEG] = {"Neg", kn_ms_encode_plain},
    [KN_OP_SIGN] = {"Sign", kn_ms_encode_plain},
    [KN_OP_FLOOR] = {"Floor", kn_ms_encode_plain},
    [KN_OP_CEIL] = {"Ceil", kn_ms_encode_plain},
    [KN_OP_ROUND] = {"Rint", kn_ms_encode_plain},
    [KN_OP_RECIPROCAL] = {"Reciprocal", kn_ms_encode_plain},
    [KN_OP_SQRT] = {"Sqrt", kn_ms_encode_plain},
    [KN_OP_EXP] = {"Exp", kn_ms_encode_plain},
    [KN_OP_LOG] = {"Log", kn_ms_encode_plain},
    [KN_OP_ERF] = {"Erf", kn_ms_encode_plain},
    [KN_OP_SIN] = {"Sin", kn_ms_encode_plain},
    [KN_OP_COS] = {"Cos", kn_ms_encode_plain},
    [KN_OP_TAN] = {"Tan", kn_ms_encode_plain},
    [KN_OP_ASIN] = {"Asin", kn_ms_encode_plain},
    [KN_OP_ACOS] = {"ACos", kn_ms_encode_plain},
    [KN_OP_ATAN] = {"Atan", kn_ms_encode_plain},
    [KN_OP_SINH] = {"Sinh", kn_ms_encode_plain},
    [KN_OP_COSH] = {"Cosh", kn_ms_encode_plain},
    [KN_OP_ASINH] = {"Asinh", kn_ms_encode_plain},
    [KN_OP_ACOSH] = {"Acosh", kn_ms_encode_plain},
    [KN_OP_ATANH] = {"Atanh", kn_ms_encode_plain},

    [KN_OP_REDUCE_MEAN] = {"ReduceMean", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_SUM] = {"ReduceSum", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_PROD] = {"ReduceProd", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_MAX] = {"ReduceMax", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_MIN] = {"ReduceMin", reduce, kn_ms_lower_reduce},
    [KN_OP_REDUCE_L2] = {.lower = kn_ms_lower_reduce},
    [KN_OP_REDUCE_LOG_SUM_EXP] = {.lower = kn_ms_lower_reduce},
    [KN_OP_ARG_MAX] = {"Argmax", position, kn_ms_lower_arg},
    [KN_OP_ARG_MIN] = {"Argmin", position, kn_ms_lower_arg},
    [KN_OP_TOP_K] = {"TopK", top_k, kn_ms_lower_top_k},
    [KN_OP_CUM_SUM] = {"CumSum", cum_sum, kn_ms_lower_axes},
};

const kn_ms_row *kn_ms_row_of(const kn_op *op) {
    const kn_ms_row *row = &rows[op->code];
    return row->encode || row->lower ? row : &kn_ms_shape_rows[op->code];
}
