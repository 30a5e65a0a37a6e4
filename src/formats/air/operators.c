#include "formats/air/operators.h"

#include "base/util.h"

// clang-format off
#define LINK(name, kind, onnx, fallback) {name, AIR_ATTR_##kind, onnx, fallback}
#define CHOICE(name, onnx, fallback) {name, AIR_ATTR_TEXT, onnx, .text = (fallback)}
#define FIXED(name, kind, value) {name, AIR_ATTR_##kind, .number = (value)}
#define FIXED_TEXT(name, value) {name, AIR_ATTR_TEXT, .text = (value)}
/* For the operators whose default is TensorFlow's layout. */
#define LAYOUT(value) {"data_format", AIR_ATTR_TEXT, .text = (value), .is_required = true}

#define UNARY(type, descriptor) type, &kn_op_##descriptor, "x", "y"
#define BINARY(type, descriptor) type, &kn_op_##descriptor, "x1 x2", "y"
#define REDUCE(type, descriptor)                                                                   \
    type, &kn_op_##descriptor, "x axes", "y", {LINK("keep_dims", BOOL, "keepdims", 0)},            \
    .translated = "noop_with_empty_axes", HOOKS(reduce)
#define ARG_EXTREME(type, descriptor)                                                              \
    type, &kn_op_##descriptor, "x dimension", "y", {FIXED("dtype", DTYPE, INT64_IN_ATTRIBUTES)},   \
    .translated = "axis keepdims", .write = kn_air_write_axis_input,                               \
    .read = kn_air_read_arg_extreme
#define CONV(type, descriptor, layout, test)                                                       \
    type, &kn_op_##descriptor, "x filter bias? offset_w?", "y",                                    \
    {LINK("groups", INT, "group", 1), layout, FIXED("offset_x", INT, 0)}, test, WINDOW
#define POOL_LINKS                                                                                 \
    FIXED_TEXT("data_format", "NCHW"), FIXED("global_pooling", BOOL, 0),                           \
    LINK("ceil_mode", BOOL, "ceil_mode", 0)
#define WINDOW                                                                                     \
    .translated = "kernel_shape strides dilations pads count_include_pad", HOOKS(window), NARROW
#define EXPONENTIAL {FIXED("base", FLOAT, -1), FIXED("scale", FLOAT, 1), FIXED("shift", FLOAT, 0)}
#define RECURRENT_LINKS                                                                            \
    LINK("hidden_size", INT, "hidden_size", 0), CHOICE("direction", "direction", "forward"),       \
    FIXED("clip", FLOAT, -1)
#define HOOKS(name) .write = kn_air_write_##name, .read = kn_air_read_##name
#define NARROW .is_narrow_float = true
// clang-format on

enum { INT64_IN_ATTRIBUTES = 9 };

static bool is_never(const kn_node *node) {
    (void)node;
    return false;
}

static bool is_planar(const kn_node *node) {
    return node->inputs[0]->type.rank == 4;
}

static bool is_solid(const kn_node *node) {
    return node->inputs[0]->type.rank == 5;
}

static bool is_float(const kn_node *node) {
    return kn_dtype_is_float(node->inputs[0]->type.dtype);
}

static bool is_fmod(const kn_node *node) {
    return node->attrs.fmod;
}

static bool is_scalar(const kn_value *value, double wanted) {
    return value && value->constant &&
           kn_load_real(value->type.dtype, value->constant->data, 0) == wanted;
}

static bool is_relu6(const kn_node *node) {
    return is_scalar(kn_node_input(node, 1), 0) && is_scalar(kn_node_input(node, 2), 6);
}

static bool is_planar_norm(const kn_node *node) {
    bool suits = is_planar(node);
    for (int i = 1; i < node->input_count; i++)
        suits = suits && node->inputs[i]->type.dtype == KILN_FLOAT32;
    return suits;
}

static bool has_channel_slopes(const kn_node *node) {
    const kn_type *x = &node->inputs[0]->type, *slope = &node->inputs[1]->type;
    bool has = node->inputs[1]->constant && is_float(node);
    for (int i = 0; i < slope->rank; i++)
        has = has && (slope->dims[i] == 1 || x->rank - slope->rank + i == 1);
    return has;
}

/* Rows that are never written are there for the files that MindSpore writes. Ascend's Gelu is the
 * tanh approximation on some chips, so it has no row, and is spelled out. */
// clang-format off
static const kn_air_operator operators[] = {
    {CONV("Conv2D", conv, LAYOUT("NCHW"), is_planar)},
    {CONV("Conv3D", conv, LAYOUT("NCDHW"), is_solid)},
    {CONV("Deconvolution", conv_transpose, FIXED_TEXT("data_format", "NCHW"), is_planar)},
    {UNARY("MaxPoolV3", max_pool), {POOL_LINKS}, is_planar, WINDOW},
    {UNARY("AvgPoolV2", average_pool), {POOL_LINKS}, is_planar, WINDOW},
    {UNARY("MaxPool", max_pool), {LAYOUT("NCHW")}, is_never, WINDOW},
    {UNARY("AvgPool", average_pool), {LAYOUT("NCHW")}, is_never, WINDOW},
    {"BNInfer", &kn_op_batch_norm, "x scale offset mean variance", "y",
     {LINK("epsilon", FLOAT, "epsilon", 1e-4)}, is_planar_norm, NARROW},
    {"BatchNorm", &kn_op_batch_norm, "x scale offset mean variance", "y",
     {LINK("epsilon", FLOAT, "epsilon", 1e-4), LAYOUT("NCHW"),
      {"is_training", AIR_ATTR_BOOL, .is_required = true}}, is_never},
    {"BiasAdd", &kn_op_add, "x bias", "y", .suits = is_never, .read = kn_air_read_bias_add},
    {"MatMulV2", &kn_op_gemm, "x1 x2 bias? offset_w?", "y",
     {LINK("transpose_x1", BOOL, "transA", 0), LINK("transpose_x2", BOOL, "transB", 0),
      FIXED("offset_x", INT, 0)}, NARROW},
    {"MatMul", &kn_op_gemm, "x1 x2 bias?", "y",
     {LINK("transpose_x1", BOOL, "transA", 0), LINK("transpose_x2", BOOL, "transB", 0)}, is_never},
    {"BatchMatMul", &kn_op_matmul, "x1 x2", "y",
     {FIXED("adj_x1", BOOL, 0), FIXED("adj_x2", BOOL, 0)}, NARROW},
    {"CommonLSTM", &kn_op_lstm, "x w r b? sequence_lens? initial_h? initial_c? p?", "y y_h y_c",
     {RECURRENT_LINKS, FIXED("input_forget", INT, 0)}, NARROW},
    {"CommonGRU", &kn_op_gru, "x w r b? sequence_lens? initial_h?", "y y_h",
     {RECURRENT_LINKS, LINK("linear_before_reset", INT, "linear_before_reset", 0)}, NARROW},
    {"Resize", &kn_op_resize, "x roi? scales? sizes?", "y",
     {CHOICE("mode", "mode", "nearest"),
      CHOICE("nearest_mode", "nearest_mode", "round_prefer_floor"),
      CHOICE("coordinate_transformation_mode", "coordinate_transformation_mode", "half_pixel"),
      LINK("cubic_coeff_a", FLOAT, "cubic_coeff_a", -0.75),
      LINK("exclude_outside", INT, "exclude_outside", 0),
      LINK("extrapolation_value", FLOAT, "extrapolation_value", 0)}, is_planar},

    {UNARY("Relu", relu)},
    {UNARY("Relu6", clip), .suits = is_relu6, .write = kn_air_write_first_input,
     .read = kn_air_read_relu6},
    {"ClipByValue", &kn_op_clip, "x clip_value_min clip_value_max", "y"},
    {"PRelu", &kn_op_prelu, "x weight", "y", .suits = has_channel_slopes, HOOKS(prelu), NARROW},
    {UNARY("LeakyRelu", leaky_relu), {LINK("negative_slope", FLOAT, "alpha", 0)}},
    {UNARY("Elu", elu), {LINK("alpha", FLOAT, "alpha", 1)}},
    {UNARY("Sigmoid", sigmoid)},
    {UNARY("Tanh", tanh)},
    {UNARY("Softplus", softplus)},
    {UNARY("HardSwish", hard_swish), NARROW},
    {"HardSigmoid", &kn_op_hard_sigmoid, "input_x", "output_y",
     {LINK("alpha", FLOAT, "alpha", 1 / 6.0), LINK("beta", FLOAT, "beta", 0.5)}, NARROW},
    {UNARY("SoftmaxV2", softmax), {LINK("axes", LIST, "axis", -1)}},
    {"LogSoftmaxV2", &kn_op_log_softmax, "logits", "logsoftmax", {LINK("axes", LIST, "axis", -1)}},

    {UNARY("Exp", exp), EXPONENTIAL},
    {UNARY("Log", log), EXPONENTIAL},
    {UNARY("Abs", abs)}, {UNARY("Neg", neg)}, {UNARY("Sign", sign)}, {UNARY("Sqrt", sqrt)},
    {UNARY("Reciprocal", reciprocal)}, {UNARY("Erf", erf)},
    {UNARY("Floor", floor)}, {UNARY("Ceil", ceil)},
    {UNARY("Round", round)},
    {UNARY("Sin", sin)}, {UNARY("Cos", cos)}, {UNARY("Tan", tan)},
    {UNARY("Asin", asin)}, {UNARY("Acos", acos)}, {UNARY("Atan", atan)},
    {UNARY("Sinh", sinh)}, {UNARY("Cosh", cosh)},
    {UNARY("Asinh", asinh)}, {UNARY("Acosh", acosh)}, {UNARY("Atanh", atanh)},
    {UNARY("IsNan", is_nan)}, {UNARY("IsInf", is_inf)}, {UNARY("LogicalNot", not)},
    {BINARY("Add", add)}, {BINARY("Sub", sub)}, {BINARY("Mul", mul)}, {BINARY("Pow", pow)},
    {BINARY("RealDiv", div), .suits = is_float},
    {BINARY("TruncateDiv", div)},
    {BINARY("Mod", mod), .suits = is_fmod, .translated = "fmod", .read = kn_air_read_fmod},
    {BINARY("FloorMod", mod)},
    {BINARY("Maximum", max)}, {BINARY("Minimum", min)},
    {BINARY("Equal", equal)},
    {BINARY("Less", less)}, {BINARY("LessEqual", less_or_equal)},
    {BINARY("Greater", greater)}, {BINARY("GreaterEqual", greater_or_equal)},
    {BINARY("LogicalAnd", and)}, {BINARY("LogicalOr", or)},
    {BINARY("BitwiseAnd", bitwise_and)}, {BINARY("BitwiseOr", bitwise_or)},
    {BINARY("BitwiseXor", bitwise_xor)},
    {"SelectV2", &kn_op_where, "condition then else", "result"},

    {REDUCE("ReduceMean", reduce_mean)},
    {REDUCE("ReduceSum", reduce_sum)}, {REDUCE("ReduceProd", reduce_prod)},
    {REDUCE("ReduceMax", reduce_max)}, {REDUCE("ReduceMin", reduce_min)},
    {UNARY("ReduceMeanD", reduce_mean), {LINK("keep_dims", BOOL, "keepdims", 0)}, is_never,
     .read = kn_air_read_axes_attr},
    {ARG_EXTREME("ArgMaxV2", arg_max)}, {ARG_EXTREME("ArgMin", arg_min)},
    {"TopKV2", &kn_op_top_k, "x k", "values indices",
     {LINK("dim", INT, "axis", -1), LINK("largest", BOOL, "largest", 1),
      LINK("sorted", BOOL, "sorted", 1)}, .write = kn_air_write_top_k, .read = kn_air_read_sizes,
     .has_int32_indices = true},
    {"Cumsum", &kn_op_cum_sum, "x axis", "y",
     {LINK("exclusive", BOOL, "exclusive", 0), LINK("reverse", BOOL, "reverse", 0)}},

    {UNARY("Identity", identity)},
    {UNARY("Cast", cast), .translated = "to", HOOKS(cast)},
    {UNARY("Shape", shape), {{"dtype", AIR_ATTR_INT, .number = INT64_IN_ATTRIBUTES,
                              .is_required = true}}},
    {"Reshape", &kn_op_reshape, "x shape", "y", {FIXED("axis", INT, 0), FIXED("num_axes", INT, -1)},
     .translated = "allowzero", .read = kn_air_read_sizes},
    {UNARY("Flatten", flatten), {LINK("axis", INT, "axis", 1)}},
    {UNARY("Squeeze", squeeze), HOOKS(axes_attr)},
    {UNARY("Unsqueeze", unsqueeze), HOOKS(axes_attr)},
    {"Transpose", &kn_op_transpose, "x perm", "y", .translated = "perm", HOOKS(transpose)},
    {"ConcatD", &kn_op_concat, "x*", "y", {LINK("concat_dim", INT, "axis", 0)},
     .write = kn_air_write_concat},
    {"SplitV", &kn_op_split, "x size_splits split_dim", "y*", .translated = "axis num_outputs",
     HOOKS(split)},
    {"StridedSliceV2", &kn_op_slice, "x begin end axes? strides?", "y",
     {FIXED("begin_mask", INT, 0), FIXED("end_mask", INT, 0), FIXED("ellipsis_mask", INT, 0),
      FIXED("new_axis_mask", INT, 0), FIXED("shrink_axis_mask", INT, 0)}},
    {"GatherV2", &kn_op_gather, "x indices axis", "y", {FIXED("batch_dims", INT, 0)},
     .translated = "axis", HOOKS(axis_input)},
    {"GatherElements", &kn_op_gather_elements, "x index", "y", {LINK("dim", INT, "axis", 0)}},
    {"GatherNd", &kn_op_gather_nd, "x indices", "y"},
    {"ScatterElements", &kn_op_scatter_elements, "data indices updates", "y",
     {LINK("axis", INT, "axis", 0)}},
    {"PadV3", &kn_op_pad, "x paddings constant_values?", "y",
     {CHOICE("mode", "mode", "constant"),
      {"paddings_contiguous", AIR_ATTR_BOOL, .is_required = true}},
     .write = kn_air_write_pad, .read = kn_air_read_sizes},
    {"Tile", &kn_op_tile, "x multiples", "y", .read = kn_air_read_sizes},
    {"Expand", &kn_op_expand, "x shape", "y", .read = kn_air_read_sizes},
    {"Range", &kn_op_range, "start limit delta", "y"},
    {UNARY("DepthToSpace", depth_to_space),
     {LINK("block_size", INT, "blocksize", 0), CHOICE("mode", "mode", "DCR"), LAYOUT("NCHW")}},
};
// clang-format on

const kn_air_operator *kn_air_operator_named(const char *type) {
    for (size_t i = 0; i < KN_COUNT_OF(operators); i++)
        if (strcmp(operators[i].type, type) == 0)
            return &operators[i];
    return NULL;
}

const kn_air_operator *kn_air_operator_for(const kn_node *node) {
    for (size_t i = 0; i < KN_COUNT_OF(operators); i++)
        if (operators[i].op == node->op && (!operators[i].suits || operators[i].suits(node)))
            return &operators[i];
    return NULL;
}
