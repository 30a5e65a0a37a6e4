/* How the operators of tensor algebra have changed between opsets. */
#include "formats/onnx/translate.h"

#define NEWEST KN_ONNX_NEWEST_READ

static const kn_onnx_addition additions[] = {
    {"ReduceMean", "noop_with_empty_axes", 18},
    {"Reshape", "allowzero", 14},
    {"Shape", "end", 15},
    {"Shape", "start", 15},
    {0},
};

static const kn_onnx_moved moves[] = {
    {"ReduceMean", "axes", 1, 18, ONNX_KIND_INTS},
    {"Squeeze", "axes", 1, 13, ONNX_KIND_INTS},
    {"Unsqueeze", "axes", 1, 13, ONNX_KIND_INTS},
    {0},
};

static const kn_onnx_inert inert[] = {
    /* These two apply only to 8-bit floats. */
    {"Cast", "round_mode", 24, NEWEST},
    {"Cast", "saturate", 19, NEWEST},
    {"Dropout", "ratio", 1, 11},
    {"Dropout", "seed", 12, NEWEST},
    {0},
};

const kn_onnx_history kn_onnx_tensor_history = {additions, moves, inert};
