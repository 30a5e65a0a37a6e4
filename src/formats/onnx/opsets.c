#include "formats/onnx/opsets.h"

#include "base/util.h"

#define NEWEST KN_ONNX_NEWEST_READ

static const struct {
    const char *op, *attribute;
    int opset;
} additions[] = {
    {"AveragePool", "ceil_mode", 10}, {"AveragePool", "dilations", 19},
    {"HardSwish", NULL, 14},          {"MaxPool", "ceil_mode", 10},
    {"MaxPool", "dilations", 10},     {"ReduceMean", "noop_with_empty_axes", 18},
    {"Reshape", "allowzero", 14},     {"Shape", "end", 15},
    {"Shape", "start", 15},
};

static const kn_onnx_moved moves[] = {
    {"Clip", "min", 1, 11, ONNX_KIND_FLOAT},       {"Clip", "max", 2, 11, ONNX_KIND_FLOAT},
    {"ReduceMean", "axes", 1, 18, ONNX_KIND_INTS}, {"Squeeze", "axes", 1, 13, ONNX_KIND_INTS},
    {"Unsqueeze", "axes", 1, 13, ONNX_KIND_INTS},
};

static const kn_onnx_inert inert[] = {
    {"BatchNormalization", "momentum", 1, NEWEST},
    {"BatchNormalization", "spatial", 1, 8, "statistics for each position", 1},
    {"BatchNormalization", "training_mode", 14, NEWEST, "training mode", 0},
    /* These two apply only to 8-bit floats. */
    {"Cast", "round_mode", 24, NEWEST},
    {"Cast", "saturate", 19, NEWEST},
    {"Dropout", "ratio", 1, 11},
    {"Dropout", "seed", 12, NEWEST},
    /* It applies only to the output of indices. */
    {"MaxPool", "storage_order", 8, NEWEST},
};

static bool same(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

int kn_onnx_since(const char *op, const char *attribute) {
    for (size_t i = 0; i < KN_COUNT_OF(additions); i++)
        if (same(additions[i].op, op) && same(additions[i].attribute, attribute))
            return additions[i].opset;
    return 1;
}

const kn_onnx_moved *kn_onnx_moved_by_name(const char *op, const char *name, int opset) {
    for (size_t i = 0; i < KN_COUNT_OF(moves); i++)
        if (opset < moves[i].opset && same(moves[i].op, op) && same(moves[i].name, name))
            return &moves[i];
    return NULL;
}

const kn_onnx_moved *kn_onnx_moved_by_input(const char *op, int input, int opset) {
    for (size_t i = 0; i < KN_COUNT_OF(moves); i++)
        if (opset < moves[i].opset && moves[i].input == input && same(moves[i].op, op))
            return &moves[i];
    return NULL;
}

const kn_onnx_inert *kn_onnx_find_inert(const char *op, const char *name, int opset) {
    for (size_t i = 0; i < KN_COUNT_OF(inert); i++)
        if (opset >= inert[i].first && opset <= inert[i].last && same(inert[i].op, op) &&
            same(inert[i].name, name))
            return &inert[i];
    return NULL;
}
