/* Paddle's operators, under their names in both encodings. */
#include "formats/paddle/step.h"
#include "formats/wire/words.h"

// clang-format off
#define BOTH(types) types, types
#define UNARY(type, descriptor) {BOTH(type), "X", kn_paddle_plain, &kn_op_##descriptor}
#define BINARY(descriptor) "X Y", kn_paddle_binary, &kn_op_##descriptor
#define REDUCE(descriptor) "X dim|axis", kn_paddle_reduce, &kn_op_##descriptor
#define SLICE_BOUNDS "Input StartsTensor|StartsTensorList|starts EndsTensor|EndsTensorList|ends"

static const kn_paddle_operator operators[] = {
    {BOTH("conv2d depthwise_conv2d"), "Input Filter Bias", kn_paddle_conv, &kn_op_conv, "Output"},
    {BOTH("conv2d_transpose depthwise_conv2d_transpose"), "Input Filter output_size",
     kn_paddle_conv_transpose, &kn_op_conv_transpose, "Output"},
    {BOTH("pool2d max_pool2d_with_index"), "X ksize|kernel_size", kn_paddle_pool},
    {"nearest_interp bilinear_interp bicubic_interp",
     "nearest_interp bilinear_interp nearest_interp_v2 bilinear_interp_v2 bicubic_interp_v2",
     "X OutSize SizeTensor Scale", kn_paddle_interpolate, &kn_op_resize},
    {BOTH("batch_norm"), "X Mean Variance Scale Bias", kn_paddle_batch_norm, &kn_op_batch_norm, "Y"},
    {BOTH("layer_norm"), "X Scale Bias", kn_paddle_layer_norm, &kn_op_layer_normalization, "Y"},
    {BOTH("instance_norm"), "X Scale Bias", kn_paddle_instance_norm, &kn_op_instance_normalization,
     "Y"},
    {BOTH("group_norm"), "X Scale Bias", kn_paddle_group_norm, .results = "Y"},
    {BOTH("rnn"), "Input PreState WeightList SequenceLength", kn_paddle_rnn,
     .results = "Out DropoutState State"},
    {BOTH("dropout"), "X Seed dropout_prob", kn_paddle_dropout},
    {"embedding", "lookup_table_v2", "Ids W", kn_paddle_embedding},
    {"matmul bmm", "matmul matmul_v2 bmm", "X Y", kn_paddle_matmul},
    {"", "mul", "X Y", kn_paddle_flat_matmul},

    UNARY("relu", relu), UNARY("sigmoid", sigmoid), UNARY("tanh", tanh),
    {BOTH("relu6"), "X", kn_paddle_relu6},
    {"hardswish", "hard_swish", "X", kn_paddle_hard_swish},
    {"hardsigmoid", "hard_sigmoid", "X slope offset", kn_paddle_activation, &kn_op_hard_sigmoid},
    {BOTH("leaky_relu"), "X negative_slope|alpha", kn_paddle_activation, &kn_op_leaky_relu},
    {BOTH("elu"), "X alpha", kn_paddle_activation, &kn_op_elu},
    {BOTH("celu"), "X alpha", kn_paddle_activation, &kn_op_celu},
    {BOTH("selu"), "X alpha scale", kn_paddle_activation, &kn_op_selu},
    {"hardtanh", "brelu", "X t_min t_max", kn_paddle_clip},
    {BOTH("swish silu"), "X", kn_paddle_swish},
    {BOTH("mish"), "X", kn_paddle_mish},
    {BOTH("gelu"), "X", kn_paddle_gelu, &kn_op_gelu},
    {BOTH("softplus"), "X", kn_paddle_softplus},
    {BOTH("softsign"), "X", kn_paddle_softsign},
    {BOTH("logsigmoid"), "X", kn_paddle_log_sigmoid},
    {BOTH("tanh_shrink"), "X", kn_paddle_tanh_shrink},
    {BOTH("prelu"), "X Alpha", kn_paddle_prelu},
    {BOTH("softmax"), "X", kn_paddle_softmax, &kn_op_softmax},
    {BOTH("log_softmax"), "X", kn_paddle_softmax, &kn_op_log_softmax},

    UNARY("abs", abs), UNARY("sign", sign), UNARY("floor", floor), UNARY("ceil", ceil),
    UNARY("exp", exp), UNARY("log", log), UNARY("sqrt", sqrt), UNARY("erf", erf),
    UNARY("reciprocal", reciprocal), UNARY("logical_not", not),
    UNARY("sin", sin), UNARY("cos", cos), UNARY("tan", tan),
    UNARY("asin", asin), UNARY("acos", acos), UNARY("atan", atan),
    UNARY("sinh", sinh), UNARY("cosh", cosh),
    {BOTH("round"), "X", kn_paddle_round},
    {BOTH("square"), "X", kn_paddle_square},
    {BOTH("rsqrt"), "X", kn_paddle_rsqrt},
    {BOTH("log1p"), "X", kn_paddle_log1p},
    {BOTH("pow"), "X FactorTensor|factor|y", kn_paddle_power},
    {BOTH("scale"), "X ScaleTensor|scale bias", kn_paddle_scale},
    {BOTH("clip"), "X Min|min Max|max", kn_paddle_clip},
    {BOTH("cast"), "X", kn_paddle_cast},
    {"add", "elementwise_add", "X Y", kn_paddle_add},
    {"subtract", "elementwise_sub", BINARY(sub)},
    {"multiply", "elementwise_mul", BINARY(mul)},
    {"divide", "elementwise_div", BINARY(div)},
    {"maximum", "elementwise_max", BINARY(max)},
    {"minimum", "elementwise_min", BINARY(min)},
    {BOTH("elementwise_pow"), BINARY(pow)},
    {"floor_divide", "elementwise_floordiv", "X Y", kn_paddle_floor_divide},
    {"remainder", "elementwise_mod", "X Y", kn_paddle_remainder},
    {"add_n", "sum", "X", kn_paddle_add_n},
    {BOTH("equal"), BINARY(equal)},
    {BOTH("not_equal"), "X Y", kn_paddle_not_equal, &kn_op_equal},
    {BOTH("less_than"), BINARY(less)},
    {BOTH("less_equal"), BINARY(less_or_equal)},
    {BOTH("greater_than"), BINARY(greater)},
    {BOTH("greater_equal"), BINARY(greater_or_equal)},
    {BOTH("logical_and"), BINARY(and)},
    {BOTH("logical_or"), BINARY(or)},
    {BOTH("logical_xor"), BINARY(xor)},
    {BOTH("where"), "Condition X Y", kn_paddle_plain, &kn_op_where},

    {"mean", "reduce_mean mean", REDUCE(reduce_mean)},
    {"sum", "reduce_sum", REDUCE(reduce_sum)},
    {"max", "reduce_max", REDUCE(reduce_max)},
    {"min", "reduce_min", REDUCE(reduce_min)},
    {"prod", "reduce_prod", REDUCE(reduce_prod)},
    {BOTH("p_norm"), "X", kn_paddle_norm},
    {"argmax", "arg_max", "X axis", kn_paddle_arg_extreme, &kn_op_arg_max},
    {"argmin", "arg_min", "X axis", kn_paddle_arg_extreme, &kn_op_arg_min},
    {"topk", "top_k_v2", "X K|k", kn_paddle_top_k, &kn_op_top_k, "Out Indices"},
    {BOTH("cumsum"), "X axis", kn_paddle_cumsum, &kn_op_cum_sum},

    {BOTH("assign"), "X", kn_paddle_same},
    {"full full_with_tensor", "fill_constant",
     "ValueTensor|value ShapeTensor|ShapeTensorList|shape", kn_paddle_full},
    {"full_like", "fill_any_like", "X value", kn_paddle_full_like},
    {"full_batch_size_like", "fill_constant_batch_size_like", "Input value",
     kn_paddle_full_for_batch},
    {"full_int_array assign_value", "assign_value", "", kn_paddle_values},
    {"arange", "range", "Start End Step", kn_paddle_range},
    {"shape shape64", "shape", "Input", kn_paddle_shape},
    {"reshape", "reshape reshape2", "X ShapeTensor|Shape|shape", kn_paddle_reshape},
    {"flatten", "flatten flatten2 flatten_contiguous_range", "X", kn_paddle_flatten},
    {"squeeze", "squeeze squeeze2", "X axes", kn_paddle_squeeze},
    {"unsqueeze", "unsqueeze unsqueeze2", "X AxesTensor|AxesTensorList|axes", kn_paddle_unsqueeze},
    {"transpose", "transpose transpose2", "X", kn_paddle_transpose},
    {BOTH("concat"), "X AxisTensor|axis", kn_paddle_concat},
    {BOTH("stack"), "X", kn_paddle_stack, .results = "Y"},
    {BOTH("split"), "X SectionsTensorList|sections AxisTensor|axis", kn_paddle_split, &kn_op_split},
    {"split_with_num", "", "X axis", kn_paddle_split, &kn_op_split},
    {BOTH("unbind unstack"), "X", kn_paddle_unstack, .results = "Out|Y"},
    {BOTH("slice"), SLICE_BOUNDS, kn_paddle_slice},
    {BOTH("strided_slice"), SLICE_BOUNDS " StridesTensor|StridesTensorList|strides",
     kn_paddle_slice},
    {BOTH("flip"), "X", kn_paddle_flip},
    {BOTH("gather index_select"), "X Index Axis|axis|dim", kn_paddle_gather},
    {BOTH("tile"), "X RepeatTimes|repeat_times_tensor|repeat_times", kn_paddle_tile},
    {"expand", "expand_v2", "X Shape|expand_shapes_tensor|shape", kn_paddle_expand},
    {"expand_as", "expand_as_v2", "X Y|target_tensor target_shape", kn_paddle_expand_as},
    {BOTH("pad"), "X pad_value paddings", kn_paddle_pad, &kn_op_pad},
    {BOTH("pad3d"), "X Paddings|paddings pad_value|value", kn_paddle_pad3d, &kn_op_pad},
    {BOTH("pixel_shuffle"), "X", kn_paddle_pixel_shuffle, &kn_op_depth_to_space},
    {BOTH("channel_shuffle"), "X", kn_paddle_channel_shuffle},
};
// clang-format on

const kn_paddle_operator *kn_paddle_find_operator(const char *type, bool is_json) {
    kn_bytes name = {(const uint8_t *)type, strlen(type)};
    /* A variant that works in place still gives its result as a new value. */
    name.size -= is_json && kn_bytes_end_with(name, "_");
    for (size_t i = 0; i < KN_COUNT_OF(operators); i++)
        if (kn_has_word(is_json ? operators[i].json_types : operators[i].protobuf_types, name))
            return &operators[i];
    return NULL;
}
