/* Look-ups in the operators' histories. */
#include "formats/onnx/translate.h"

static const kn_onnx_history *const histories[] = {&kn_onnx_tensor_history, &kn_onnx_layer_history};

/* Visits the rows for the operator `name` in one table of each history. */
#define EACH_ROW(type, table, name)                                                                \
    for (size_t set = 0; set < KN_COUNT_OF(histories); set++)                                      \
        for (const type *row = histories[set]->table; row && row->op; row++)                       \
            if (same(row->op, name))

static bool same(const char *a, const char *b) {
    return a && b ? *a == *b && strcmp(a, b) == 0 : a == b;
}

int kn_onnx_since(const char *op, const char *attribute) {
    EACH_ROW(kn_onnx_addition, additions, op) {
        if (same(row->attribute, attribute))
            return row->opset;
    }
    return 1;
}

const kn_onnx_moved *kn_onnx_moved_by_name(const char *op, const char *name, int opset) {
    EACH_ROW(kn_onnx_moved, moves, op) {
        if (opset < row->opset && same(row->name, name))
            return row;
    }
    return NULL;
}

const kn_onnx_moved *kn_onnx_moved_by_input(const char *op, int input, int opset) {
    EACH_ROW(kn_onnx_moved, moves, op) {
        if (opset < row->opset && row->input == input)
            return row;
    }
    return NULL;
}

const kn_onnx_inert *kn_onnx_find_inert(const char *op, const char *name, int opset) {
    EACH_ROW(kn_onnx_inert, inert, op) {
        if (opset >= row->first && opset <= row->last && same(row->name, name))
            return row;
    }
    return NULL;
}

const kn_onnx_old_default *kn_onnx_find_old_default(const char *op, const char *name, int opset) {
    EACH_ROW(kn_onnx_old_default, old_defaults, op) {
        if (opset < row->opset && same(row->name, name))
            return row;
    }
    return NULL;
}
