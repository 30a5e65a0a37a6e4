/* How the layers of networks have changed between opsets. */
#include "formats/onnx/translate.h"

#define NEWEST KN_ONNX_NEWEST_READ

static const kn_onnx_addition additions[] = {
    {"AffineGrid", NULL, 20},
    {"Attention", NULL, 23},
    {"AveragePool", "ceil_mode", 10},
    {"AveragePool", "dilations", 19},
    {"BatchNormalization", "training_mode", 14},
    {"BlackmanWindow", NULL, 17},
    {"CausalConvWithState", NULL, 27},
    {"Celu", NULL, 12},
    {"Col2Im", NULL, 18},
    {"ConvInteger", NULL, 10},
    {"DFT", NULL, 17},
    {"DeformConv", NULL, 19},
    {"DequantizeLinear", NULL, 10},
    {"DequantizeLinear", "axis", 13},
    {"DequantizeLinear", "block_size", 21},
    {"DequantizeLinear", "output_dtype", 23},
    {"DynamicQuantizeLinear", NULL, 11},
    {"Einsum", NULL, 12},
    {"GRU", "layout", 14},
    {"Gelu", NULL, 20},
    {"GridSample", NULL, 16},
    {"GroupNormalization", NULL, 18},
    {"GroupNormalization", "stash_type", 21},
    {"HammingWindow", NULL, 17},
    {"HannWindow", NULL, 17},
    {"HardSwish", NULL, 14},
    {"LSTM", "layout", 14},
    {"LayerNormalization", NULL, 17},
    {"LpPool", "ceil_mode", 18},
    {"LpPool", "dilations", 18},
    {"MatMulInteger", NULL, 10},
    {"MaxPool", "ceil_mode", 10},
    {"MaxPool", "dilations", 10},
    {"MaxPool", "storage_order", 8},
    {"MaxUnpool", NULL, 9},
    {"MeanVarianceNormalization", NULL, 9},
    {"Mish", NULL, 18},
    {"NegativeLogLikelihoodLoss", NULL, 12},
    {"NonMaxSuppression", NULL, 10},
    {"QLinearConv", NULL, 10},
    {"QLinearMatMul", NULL, 10},
    {"QuantizeLinear", NULL, 10},
    {"QuantizeLinear", "axis", 13},
    {"QuantizeLinear", "block_size", 21},
    {"QuantizeLinear", "output_dtype", 21},
    {"QuantizeLinear", "precision", 23},
    {"RMSNormalization", NULL, 23},
    {"RNN", "layout", 14},
    {"Resize", NULL, 10},
    {"Resize", "antialias", 18},
    {"Resize", "axes", 18},
    {"Resize", "coordinate_transformation_mode", 11},
    {"Resize", "cubic_coeff_a", 11},
    {"Resize", "exclude_outside", 11},
    {"Resize", "extrapolation_value", 11},
    {"Resize", "keep_aspect_ratio_policy", 18},
    {"Resize", "nearest_mode", 11},
    {"RoiAlign", NULL, 10},
    {"RoiAlign", "coordinate_transformation_mode", 16},
    {"RotaryEmbedding", NULL, 23},
    {"STFT", NULL, 17},
    {"Shrink", NULL, 9},
    {"SoftmaxCrossEntropyLoss", NULL, 12},
    {"Swish", NULL, 24},
    {"ThresholdedRelu", NULL, 10},
    {0},
};

static const kn_onnx_moved moves[] = {
    {"Clip", "min", 1, 11, ONNX_KIND_FLOAT},
    {"Clip", "max", 2, 11, ONNX_KIND_FLOAT},
    {0},
};

static const kn_onnx_inert inert[] = {
    /* The shapes of the statistics say the same. */
    {"BatchNormalization", "spatial", 1, 8},
    /* It applies only to 8-bit floats. */
    {"QuantizeLinear", "saturate", 19, NEWEST},
    {0},
};

static const kn_onnx_old_default old_defaults[] = {
    {"LogSoftmax", "axis", 13, 1},
    {"Softmax", "axis", 13, 1},
    {0},
};

const kn_onnx_history kn_onnx_layer_history = {additions, moves, inert, old_defaults};
