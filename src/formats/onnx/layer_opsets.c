/* How the layers of networks have changed between opsets. */
#include "formats/onnx/translate.h"

#define NEWEST KN_ONNX_NEWEST_READ

static const kn_onnx_addition additions[] = {
    {"AveragePool", "ceil_mode", 10}, {"AveragePool", "dilations", 19}, {"HardSwish", NULL, 14},
    {"MaxPool", "ceil_mode", 10},     {"MaxPool", "dilations", 10},     {0},
};

static const kn_onnx_moved moves[] = {
    {"Clip", "min", 1, 11, ONNX_KIND_FLOAT},
    {"Clip", "max", 2, 11, ONNX_KIND_FLOAT},
    {0},
};

static const kn_onnx_inert inert[] = {
    {"BatchNormalization", "momentum", 1, NEWEST},
    {"BatchNormalization", "spatial", 1, 8, "statistics for each position", 1},
    {"BatchNormalization", "training_mode", 14, NEWEST, "training mode", 0},
    /* It applies only to the output of indices. */
    {"MaxPool", "storage_order", 8, NEWEST},
    {0},
};

static const kn_onnx_old_default old_defaults[] = {
    {"LogSoftmax", "axis", 13, 1},
    {"Softmax", "axis", 13, 1},
    {0},
};

const kn_onnx_history kn_onnx_layer_history = {additions, moves, inert, old_defaults};
