#include "cuda/lower/formulas.h"

#include <math.h>
#include <string.h>

/* $0, $1... are the inputs, and {name} is a float attribute. The last input's type picks the
 * column. Integer division can fail, so it is left to the CPU. */
typedef struct formula {
    const char *real, *integer;
    bool grows;
} formula;

#define BOTH(text) text, text

static const formula formulas[KN_OP_COUNT] = {
    [KN_OP_ABS] = {"fabsf($0)", "$0 > 0 ? (u64)$0 : 0 - (u64)$0"},
    [KN_OP_ACOS] = {"acosf($0)"},
    [KN_OP_ACOSH] = {"acoshf($0)"},
    [KN_OP_ADD] = {"$0 + $1", "(u64)$0 + (u64)$1"},
    [KN_OP_AND] = {NULL, "$0 && $1"},
    [KN_OP_ASIN] = {"asinf($0)"},
    [KN_OP_ASINH] = {"asinhf($0)"},
    [KN_OP_ATAN] = {"atanf($0)"},
    [KN_OP_ATANH] = {"atanhf($0)"},
    [KN_OP_BATCH_NORM] = {"($0 - $3) * ($1 / sqrtf($4 + {epsilon})) + $2"},
    [KN_OP_BITWISE_AND] = {NULL, "$0 & $1"},
    [KN_OP_BITWISE_OR] = {NULL, "$0 | $1"},
    [KN_OP_BITWISE_XOR] = {NULL, "$0 ^ $1"},
    [KN_OP_CAST] = {BOTH("$0")},
    [KN_OP_CEIL] = {"ceilf($0)"},
    [KN_OP_CELU] = {"$0 < 0 ? {alpha} * expm1f($0 / {alpha}) : $0"},
    [KN_OP_CLIP] = {BOTH("$0")},
    [KN_OP_COS] = {"cosf($0)"},
    [KN_OP_COSH] = {"coshf($0)", .grows = true},
    [KN_OP_DIV] = {"$0 / $1"},
    [KN_OP_ELU] = {"$0 < 0 ? {alpha} * expm1f($0) : $0"},
    [KN_OP_EQUAL] = {BOTH("$0 == $1")},
    [KN_OP_ERF] = {"erff($0)"},
    [KN_OP_EXP] = {"expf($0)", .grows = true},
    [KN_OP_FLOOR] = {"floorf($0)"},
    [KN_OP_GELU] = {"0.5f * $0 * erfcf(-0.70710678f * $0)"},
    [KN_OP_GREATER] = {BOTH("$0 > $1")},
    [KN_OP_GREATER_OR_EQUAL] = {BOTH("$0 >= $1")},
    [KN_OP_HARD_SIGMOID] = {"CLAMP({alpha} * $0 + {beta}, 0.0f, 1.0f)"},
    [KN_OP_HARD_SWISH] = {"$0 * CLAMP($0 * (1.0f / 6) + 0.5f, 0.0f, 1.0f)"},
    [KN_OP_IS_NAN] = {"$0 != $0"},
    [KN_OP_LEAKY_RELU] = {"$0 < 0 ? {alpha} * $0 : $0"},
    [KN_OP_LESS] = {BOTH("$0 < $1")},
    [KN_OP_LESS_OR_EQUAL] = {BOTH("$0 <= $1")},
    [KN_OP_LOG] = {"logf($0)"},
    [KN_OP_MAX] = {"LARGER($0, $1)", "$1 > $0 ? $1 : $0"},
    [KN_OP_MIN] = {"SMALLER($0, $1)", "$1 < $0 ? $1 : $0"},
    [KN_OP_MUL] = {"$0 * $1", "(u64)$0 * (u64)$1"},
    [KN_OP_NEG] = {"-$0", "0 - (u64)$0"},
    [KN_OP_NOT] = {NULL, "!$0"},
    [KN_OP_OR] = {NULL, "$0 || $1"},
    [KN_OP_PRELU] = {"$0 < 0 ? $0 * $1 : $0"},
    [KN_OP_POW] = {"$1 == 2 ? $0 * $0 : powf($0, $1)", .grows = true},
    [KN_OP_RECIPROCAL] = {"1 / $0", .grows = true},
    [KN_OP_RELU] = {"$0 < 0 ? 0 : $0", "$0 > 0 ? $0 : 0"},
    [KN_OP_ROUND] = {"rintf($0)"},
    [KN_OP_SELU] = {"{gamma} * ($0 < 0 ? {alpha} * expm1f($0) : $0)"},
    [KN_OP_SIGMOID] = {"1 / (1 + expf(-$0))"},
    [KN_OP_SIGN] = {"$0 > 0 ? 1 : $0 < 0 ? -1 : $0", "$0 > 0 ? 1 : $0 ? -1 : 0"},
    [KN_OP_SIN] = {"sinf($0)"},
    [KN_OP_SINH] = {"sinhf($0)", .grows = true},
    [KN_OP_SOFTPLUS] = {"($0 < 0 ? 0 : $0) + log1pf(expf(-fabsf($0)))"},
    [KN_OP_SQRT] = {"sqrtf($0)"},
    [KN_OP_SUB] = {"$0 - $1", "(u64)$0 - (u64)$1"},
    [KN_OP_TAN] = {"tanf($0)", .grows = true},
    [KN_OP_TANH] = {"tanhf($0)"},
    [KN_OP_THRESHOLDED_RELU] = {"$0 > {alpha} ? $0 : 0"},
    [KN_OP_WHERE] = {BOTH("$0 ? $1 : $2")},
    [KN_OP_XOR] = {NULL, "!$0 != !$1"},
};

static const formula *formula_of(const kn_node *node) {
    return &formulas[node->op->code];
}

static const char *text_of(const kn_node *node) {
    const formula *row = formula_of(node);
    if (!row->real && !row->integer)
        return NULL;
    if (node->op->code == KN_OP_GELU && node->attrs.approximate == KN_GELU_TANH)
        return "$0 / (1 + expf(-1.59576912f * ($0 + 0.044715f * $0 * $0 * $0)))";
    if (node->op->code == KN_OP_POW && !kn_dtype_is_float(node->inputs[0]->type.dtype))
        return NULL;
    return kn_dtype_is_float(node->inputs[node->input_count - 1]->type.dtype) ? row->real
                                                                              : row->integer;
}

bool kn_has_formula(const kn_node *node) {
    if (node->input_count > KN_MOST_FORMULA_INPUTS || !text_of(node))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !kn_source_number_type(node->inputs[i]->type.dtype))
            return false;
    return kn_source_number_type(node->outputs[0]->type.dtype);
}

bool kn_formula_grows(const kn_node *node) {
    return formula_of(node)->grows;
}

static int expand(kn_source *source, const kn_node *node, const char *text, const int *inputs) {
    kn_buffer code = {0};
    while (*text) {
        size_t length = strcspn(text, "${");
        kn_buffer_append(&code, text, length);
        text += length;
        if (*text == '$') {
            kn_buffer_printf(&code, "t%d[v]", inputs[text[1] - '0']);
            text += 2;
        } else if (*text == '{') {
            char name[16] = "";
            length = strcspn(++text, "}");
            memcpy(name, text, length);
            const float *value = kn_attr_field(kn_op_find_attr(node->op, name), &node->attrs);
            kn_buffer_printf(&code, "%s", kn_source_float(*value).text);
            text += length + 1;
        }
    }
    kn_source_keep(source, kn_buffer_status(&code));
    int result = kn_source_let(source, node->outputs[0]->type.dtype, "%s", kn_buffer_text(&code));
    kn_buffer_free(&code);
    return result;
}

/* A real saturates, and NaN becomes 0. */
static int cast(kn_source *source, kiln_dtype from, kiln_dtype to, int x) {
    if (to == KILN_BOOL)
        return kn_source_let(source, to, "t%d[v] != 0", x);
    if (!kn_dtype_is_float(from) || kn_dtype_is_float(to))
        return kn_source_let(source, to, "t%d[v]", x);
    int64_t low, high;
    kn_store_real(to, &low, 0, -INFINITY);
    kn_store_real(to, &high, 0, INFINITY);
    low = kn_load_int(to, &low, 0);
    high = kn_load_int(to, &high, 0);
    return kn_source_let(source, to,
                         "t%d[v] != t%d[v] ? 0 : t%d[v] <= %s ? %" PRId64 "ll - 1 : t%d[v] >= %s ? "
                         "%" PRId64 "ll : (long long)t%d[v]",
                         x, x, x, kn_source_float((float)low).text, low + 1, x,
                         kn_source_float((float)high).text, high, x);
}

static int clip(kn_source *source, const kn_node *node, const int *inputs) {
    int x = inputs[0];
    for (int i = 1; i < node->input_count; i++)
        if (inputs[i] >= 0)
            x = expand(source, node, i == 1 ? "$0 < $1 ? $1 : $0" : "$0 > $1 ? $1 : $0",
                       (int[]){x, inputs[i]});
    return x;
}

int kn_source_formula(kn_source *source, const kn_node *node, const int *inputs) {
    kiln_dtype dtype = node->outputs[0]->type.dtype;
    int result = inputs[0];
    if (node->op->code == KN_OP_CAST)
        result = cast(source, node->inputs[0]->type.dtype, dtype, result);
    else if (node->op->code == KN_OP_CLIP)
        result = clip(source, node, inputs);
    else
        result = expand(source, node, text_of(node), inputs);
    return dtype == KILN_FLOAT16 ? kn_source_let(source, dtype, "widen(narrow(t%d[v]))", result)
                                 : result;
}

int kn_source_literal(kn_source *source, const kiln_tensor *tensor) {
    kiln_dtype dtype = tensor->type.dtype;
    if (kn_dtype_is_float(dtype))
        return kn_source_let(source, dtype, "%s",
                             kn_source_float((float)kn_load_real(dtype, tensor->data, 0)).text);
    return kn_source_let(source, dtype, "0x%" PRIx64 "ull",
                         (uint64_t)kn_load_int(dtype, tensor->data, 0));
}
