/* Products, normalisations, activations and LSTM. */
#include "formats/mindir/reading.h"

#define FOR_TRAINING "the network was exported for training; call set_train(False) before export"

static kn_value *multiply(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *sides[] = {kn_ms_tensor(call, "x"), kn_ms_tensor(call, "y")};
    int64_t turns[] = {kn_ms_int(call, "transpose_a", 0), kn_ms_int(call, "transpose_b", 0)};
    if (sides[0]->type.rank == 2 && sides[1]->type.rank == 2 &&
        kn_dtype_is_float(sides[0]->type.dtype))
        return KN_BUILD(b, &kn_op_gemm, &((kn_attrs){.gemm = {1, 1, turns[0], turns[1]}}), sides[0],
                        sides[1]);
    for (int i = 0; i < 2; i++) {
        int rank = sides[i]->type.rank;
        if (turns[i] && rank >= 2)
            sides[i] = kn_build_swapped(b, sides[i], rank - 2, rank - 1);
    }
    return KN_APPLY(b, matmul, sides[0], sides[1]);
}

static kn_value *dense(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x"), *w = kn_ms_tensor(call, "w");
    kn_value *bias = kn_ms_optional(call, "bias");
    if (x->type.rank == 2 && w->type.rank == 2)
        return kn_build(b, &kn_op_gemm, &(kn_attrs){.gemm = {1, 1, 0, 1}},
                        (kn_value *[]){x, w, bias}, bias ? 3 : 2);
    kn_value *y = KN_APPLY(b, matmul, x, w->type.rank == 2 ? kn_build_swapped(b, w, 0, 1) : w);
    return bias ? KN_APPLY(b, add, y, bias) : y;
}

/* The bias joins the convolution or the product before it, as it does in every other format. */
static kn_value *add_bias(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x"), *bias = kn_ms_tensor(call, "bias");
    const kn_node *node = x->producer;
    if (kn_ms_is_channels_last(call) || x->type.rank < 2)
        return KN_APPLY(b, add, x, bias);
    if (node && node->input_count == 2 &&
        (node->op == &kn_op_conv || node->op == &kn_op_conv_transpose || node->op == &kn_op_gemm)) {
        b->name = node->name;
        return KN_BUILD(b, node->op, &node->attrs, node->inputs[0], node->inputs[1], bias);
    }
    return KN_APPLY(b, add, x, kn_build_along(b, bias, 1, x->type.rank));
}

static kn_value *batch_norm(kn_ms_call *call) {
    kn_builder *b = &call->b;
    if (kn_ms_int(call, "is_training", 0))
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED, FOR_TRAINING);
    static const char *const names[] = {"x", "gamma", "beta", "mean", "variance"};
    kn_value *inputs[KN_COUNT_OF(names)];
    for (size_t i = 0; i < KN_COUNT_OF(names); i++)
        inputs[i] = kn_ms_tensor(call, names[i]);
    /* A float16 network keeps its statistics in float32. */
    kiln_dtype dtype = inputs[0]->type.dtype;
    int channels = kn_ms_is_channels_last(call) && inputs[0]->type.rank == 4 ? 3 : 1;
    inputs[0] =
        kn_spell_move_axis(b, kn_build_cast(b, inputs[0], inputs[1]->type.dtype), channels, 1);
    kn_attrs attrs = {.epsilon = (float)kn_ms_real(call, "epsilon", 1e-5)};
    kn_value *y = kn_build(b, &kn_op_batch_norm, &attrs, inputs, KN_COUNT_OF(inputs));
    y = kn_build_cast(b, kn_spell_move_axis(b, y, 1, channels), dtype);
    return KN_MS_RESULTS(call, y, NULL, NULL, NULL, NULL);
}

static kn_value *layer_norm(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x"), *gamma = kn_ms_tensor(call, "gamma");
    kn_attrs attrs = {.layer_norm = {kn_ms_axis(call, "begin_norm_axis", x, 1),
                                     (float)kn_ms_real(call, "epsilon", 1e-7)}};
    kn_value *y =
        KN_BUILD(b, &kn_op_layer_normalization, &attrs, kn_build_cast(b, x, gamma->type.dtype),
                 gamma, kn_ms_tensor(call, "beta"));
    y = kn_build_cast(b, y, x->type.dtype);
    return KN_MS_RESULTS(call, y, NULL, NULL);
}

static kn_value *group_norm(kn_ms_call *call) {
    kn_value *y =
        kn_build_group_norm(&call->b, kn_ms_tensor(call, "x"), kn_ms_optional(call, "gamma"),
                            kn_ms_optional(call, "beta"), kn_ms_int(call, "groups", 1),
                            (float)kn_ms_real(call, "epsilon", 1e-5));
    return KN_MS_RESULTS(call, y, NULL, NULL);
}

static kn_value *unit_length(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    kn_value *sum = kn_build_reduced(b, &kn_op_reduce_sum, KN_APPLY(b, mul, x, x),
                                     1u << kn_ms_axis(call, "axis", x, 0), true);
    sum = kn_build_with(b, &kn_op_max, sum, kn_ms_real(call, "epsilon", 1e-4));
    return KN_APPLY(b, div, x, KN_APPLY(b, sqrt, sum));
}

/* ONNX divides alpha by the size, and MindSpore does not. */
static kn_value *local_response_norm(kn_ms_call *call) {
    int64_t size = 2 * kn_ms_int(call, "depth_radius", 5) + 1;
    kn_attrs attrs = {.lrn = {size, (float)(kn_ms_real(call, "alpha", 1) * (double)size),
                              (float)kn_ms_real(call, "beta", 0.5),
                              (float)kn_ms_real(call, "bias", 1)}};
    return KN_BUILD(&call->b, &kn_op_lrn, &attrs, kn_ms_tensor(call, "x"));
}

static kn_value *softmax(kn_ms_call *call) {
    kn_value *x = kn_ms_tensor(call, "x");
    x = kn_build_cast(&call->b, x, kn_ms_dtype(call, "dtype", x->type.dtype));
    return KN_BUILD(&call->b, call->row->op, &(kn_attrs){.axis = kn_ms_axis(call, "axis", x, -1)},
                    x);
}

static kn_value *relu6(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x");
    return KN_APPLY(b, clip, x, kn_build_scalar(b, x->type.dtype, 0),
                    kn_build_scalar(b, x->type.dtype, 6));
}

static kn_value *prelu(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = kn_ms_tensor(call, "x"), *w = kn_ms_tensor(call, "w");
    const kiln_tensor *slopes = kn_value_known(w);
    if (slopes && kn_type_count(&slopes->type) == 1 && slopes->type.dtype != KILN_FLOAT64) {
        kn_attrs attrs = {.activation = {(float)kn_load_real(w->type.dtype, slopes->data, 0)}};
        return KN_BUILD(b, &kn_op_leaky_relu, &attrs, x);
    }
    return KN_APPLY(b, prelu, x, x->type.rank > 2 ? kn_build_along(b, w, 1, x->type.rank) : w);
}

static kn_value *with_alpha(kn_ms_call *call) {
    kn_attrs attrs = kn_op_defaults(call->row->op);
    attrs.activation.alpha = (float)kn_ms_real(call, "alpha", attrs.activation.alpha);
    return KN_BUILD(&call->b, call->row->op, &attrs, kn_ms_tensor(call, "x"));
}

static kn_value *hard_sigmoid(kn_ms_call *call) {
    kn_attrs attrs = {.activation = {1.0f / 6, 0.5f}};
    return KN_BUILD(&call->b, &kn_op_hard_sigmoid, &attrs, kn_ms_tensor(call, "x"));
}

static kn_value *gelu(kn_ms_call *call) {
    kn_attrs attrs = {.approximate = kn_ms_choice(call, "approximate", "none tanh", KN_GELU_TANH)};
    return KN_BUILD(&call->b, &kn_op_gelu, &attrs, kn_ms_tensor(call, "x"));
}

static kn_value *fast_gelu(kn_ms_call *call) {
    return kn_build_swish(&call->b, kn_ms_tensor(call, "x"), 1.702f);
}

static kn_value *silu(kn_ms_call *call) {
    return kn_build_swish(&call->b, kn_ms_tensor(call, "x"), 1);
}

static kn_value *mish(kn_ms_call *call) {
    return kn_build_mish(&call->b, kn_ms_tensor(call, "x"));
}

static kn_value *softsign(kn_ms_call *call) {
    return kn_build_softsign(&call->b, kn_ms_tensor(call, "x"));
}

static kn_value *dropout(kn_ms_call *call) {
    if (kn_ms_real(call, "keep_prob", 0.5) != 1)
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, FOR_TRAINING);
    kn_value *x = kn_ms_tensor(call, "x");
    return KN_MS_RESULTS(call, x, NULL);
}

/* Takes [4 * hidden, columns] from the flat weights, and gives it as ONNX's LSTM wants it. */
static kn_value *take_gates(kn_builder *b, kn_value *flat, int64_t *offset, int64_t hidden,
                            int64_t columns) {

    int64_t start = *offset;
    *offset += 4 * hidden * columns;
    kn_value *gates = kn_spell_reshape(b, kn_build_sliced(b, flat, 0, start, *offset, 1),
                                       KN_BUILD_INTS(b, 4, hidden * columns));
    gates = KN_APPLY(b, gather, gates, KN_BUILD_INTS(b, 0, 3, 1, 2));
    return kn_spell_reshape(b, gates, KN_BUILD_INTS(b, 1, 4 * hidden, columns));
}

/* nn.LSTM makes one of these for each layer and direction. The weights are those of the input,
 * those of the state, and then no bias, one (from a CPU) or two (from a GPU). */
static kn_value *lstm(kn_ms_call *call) {
    enum { WIDEST = 1 << 20 };
    kn_builder *b = &call->b;
    int64_t hidden = kn_ms_int(call, "hidden_size", 0), width = kn_ms_int(call, "input_size", 0);
    if (kn_ms_int(call, "num_layers", 1) != 1 || kn_ms_int(call, "bidirectional", 0) ||
        kn_ms_int(call, "proj_size", 0))
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED,
                             "one node of several layers or directions, or with a projection, is "
                             "not supported; export an nn.LSTM from MindSpore 1.6 or later");
    if (hidden < 1 || hidden > WIDEST || width < 1 || width > WIDEST)
        return KN_SPELL_FAIL(b, KILN_ERROR_FORMAT, "`hidden_size` or `input_size` is out of range");
    kn_value *flat = kn_spell_flat(b, kn_ms_tensor(call, "w")), *bias = NULL;
    int64_t offset = 0, total = flat->type.dims[0];
    kn_value *w = take_gates(b, flat, &offset, hidden, width);
    kn_value *r = take_gates(b, flat, &offset, hidden, hidden);
    if (offset < total) {
        kn_value *first = take_gates(b, flat, &offset, hidden, 1);
        kn_value *second = offset < total ? take_gates(b, flat, &offset, hidden, 1)
                                          : kn_spell_fill(b, KN_BUILD_INTS(b, 1, 4 * hidden, 1),
                                                          kn_build_scalar(b, flat->type.dtype, 0));
        bias = kn_spell_squeeze(b, KN_BUILD_JOINED(b, 1, first, second), 2);
    }
    if (offset != total)
        return KN_SPELL_FAIL(b, KILN_ERROR_FORMAT, "its weights do not fit its sizes");
    kn_attrs attrs = kn_op_defaults(&kn_op_lstm);
    attrs.recurrent.hidden_size = hidden;
    kn_value *all = KN_BUILD(b, &kn_op_lstm, &attrs, kn_ms_tensor(call, "x"), w, r, bias, NULL,
                             kn_ms_tensor(call, "h"), kn_ms_tensor(call, "c"));
    kn_value *y = kn_spell_squeeze(b, all, 1);
    return KN_MS_RESULTS(call, y, kn_build_result(b, all, 1), kn_build_result(b, all, 2), NULL,
                         NULL);
}

const kn_ms_operator kn_ms_layer_operators[] = {
    {"MatMul", "x y transpose_a transpose_b", multiply},
    {"BatchMatMul", "x y transpose_a transpose_b", multiply},
    {"MatMulExt", "x y", multiply},
    {"BatchMatMulExt", "x y", multiply},
    {"Dense", "x w bias", dense},
    {"BiasAdd", "x bias format|data_format", add_bias},
    {"BatchNorm", "x gamma beta mean variance is_training epsilon momentum format|data_format",
     batch_norm},
    {"LayerNorm", "x gamma beta begin_norm_axis begin_params_axis epsilon", layer_norm},
    {"GroupNorm", "x groups gamma beta epsilon", group_norm},
    {"L2Normalize", "x", unit_length},
    {"LRN", "x", local_response_norm},
    {"Softmax", "x axis", softmax, &kn_op_softmax},
    {"LogSoftmax", "x axis", softmax, &kn_op_log_softmax},
    {"ReLU", "x", kn_ms_unary, &kn_op_relu},
    {"ReLUV3", "x", kn_ms_unary, &kn_op_relu},
    {"ReLU6", "x", relu6},
    {"PReLU", "x w", prelu},
    {"LeakyReLUExt", "x alpha", with_alpha, &kn_op_leaky_relu},
    {"Elu", "x alpha", with_alpha, &kn_op_elu},
    {"CeLU", "x alpha", with_alpha, &kn_op_celu},
    {"SeLU", "x", kn_ms_unary, &kn_op_selu},
    {"Sigmoid", "x", kn_ms_unary, &kn_op_sigmoid},
    {"Tanh", "x", kn_ms_unary, &kn_op_tanh},
    {"Softplus", "x", kn_ms_unary, &kn_op_softplus},
    {"Softsign", "x", softsign},
    {"HSwish", "x", kn_ms_unary, &kn_op_hard_swish},
    {"HSigmoid", "x", hard_sigmoid},
    {"GeLU", "x", gelu},
    {"Gelu", "x", gelu},
    {"GeluExt", "x approximate", gelu},
    {"FastGeLU", "x", fast_gelu},
    {"SiLU", "x", silu},
    {"Mish", "x", mish},
    {"Dropout", "x keep_prob", dropout},
    {"LSTM", "x h c w", lstm},
    {0},
};
