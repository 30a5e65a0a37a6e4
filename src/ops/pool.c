/* Pooling. */
#include <math.h>

#include "ops/rules.h"
#include "ops/window.h"

static kiln_status resolve(const kn_call *call, kn_window *window) {
    const kn_window_attrs *attrs = &call->attrs->window;
    KN_REQUIRE(attrs->kernel_shape.count > 0, KILN_ERROR_TYPE, "`kernel_shape` is missing");
    return kn_window_resolve(attrs, &call->inputs[0].type, attrs->kernel_shape.at, window);
}

static bool takes_largest(const kn_call *call) {
    return call->op->code == KN_OP_MAX_POOL || call->op->code == KN_OP_MAX_POOL_WITH_INDICES;
}

static kiln_status infer_pool(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_window window;
    if (!takes_largest(call) || (x->dtype != KILN_INT8 && x->dtype != KILN_UINT8))
        KN_TRY(kn_require_float(call));
    KN_REQUIRE(call->op->code != KN_OP_LP_POOL || call->attrs->window.p > 0, KILN_ERROR_TYPE,
               "`p` must be positive");
    KN_TRY(resolve(call, &window));
    call->outputs[0].type = kn_window_output(&window, x);
    if (call->op->output_count > 1) {
        call->outputs[1].type = call->outputs[0].type;
        call->outputs[1].type.dtype = KILN_INT64;
    }
    return KILN_OK;
}

/* `*chosen` is where in the plane the largest element lies, or -1 in a window of padding alone. */
static double pool_at(const kn_call *call, const kn_window *window, int64_t plane, int64_t position,
                      int64_t *chosen) {
    const kn_window_axis *d = &window->axes[0], *h = &window->axes[1], *w = &window->axes[2];
    int64_t ow = position % w->output, oh = position / w->output % h->output;
    int64_t od = position / w->output / h->output;
    kn_range depth = kn_window_taps(d, od), rows = kn_window_taps(h, oh);
    kn_range columns = kn_window_taps(w, ow);
    double sum = 0, largest = -INFINITY;
    double power = call->op->code == KN_OP_LP_POOL ? (double)call->attrs->window.p : 0;
    *chosen = -1;
    for (int64_t kd = depth.begin; kd < depth.end; kd++) {
        for (int64_t kh = rows.begin; kh < rows.end; kh++) {
            int64_t row = kn_window_position(d, od, kd) * h->input + kn_window_position(h, oh, kh);
            for (int64_t kw = columns.begin; kw < columns.end; kw++) {
                int64_t at = row * w->input + kn_window_position(w, ow, kw);
                double value = kn_operand_real(&call->inputs[0], plane + at);
                sum += power > 0 ? pow(fabs(value), power) : value;
                if (value > largest || isnan(value) || *chosen < 0) {
                    largest = value;
                    *chosen = at;
                }
            }
        }
    }
    if (takes_largest(call))
        return largest;
    if (power > 0)
        return pow(sum, 1 / power);
    bool padding = call->attrs->window.count_include_pad;
    int64_t divisor = kn_window_divisor(d, od, padding) * kn_window_divisor(h, oh, padding) *
                      kn_window_divisor(w, ow, padding);
    return sum / (double)KN_MAX(divisor, 1);
}

static int64_t columns_first(const kn_window *window, int64_t at) {
    int64_t depth = window->axes[0].input, height = window->axes[1].input,
            width = window->axes[2].input;
    return (at % width * height + at / width % height) * depth + at / width / height;
}

static kiln_status reference_pool(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    kn_window window;
    KN_TRY(resolve(call, &window));
    int64_t positions = kn_type_span(&call->outputs[0].type, 2, x->rank), next = 0;
    int64_t *indices = call->op->output_count > 1 ? call->outputs[1].data : NULL;
    for (int64_t i = 0; i < x->dims[0] * x->dims[1]; i++) {
        int64_t plane = i * kn_type_span(x, 2, x->rank), at;
        for (int64_t position = 0; position < positions; position++, next++) {
            kn_operand_set(&call->outputs[0], next, pool_at(call, &window, plane, position, &at));
            if (indices && at >= 0 && call->attrs->window.storage_order)
                at = columns_first(&window, at);
            if (indices)
                indices[next] = at < 0 ? at : plane + at;
        }
    }
    return KILN_OK;
}

// clang-format off
#define POOL_ATTRS                                                                                 \
    KN_WINDOW_ATTRS,                                                                               \
    {KN_ATTR("kernel_shape", INTS, window.kernel_shape), .required = true},                        \
    {KN_ATTR("ceil_mode", INT, window.ceil_mode)}
// clang-format on

#define POOL(constant, onnx_name, outputs)                                                         \
    .code = KN_OP_##constant, .name = (onnx_name), .min_inputs = 1, .max_inputs = 1,               \
    .output_count = (outputs), .infer = infer_pool, .reference = reference_pool

const kn_op kn_op_max_pool = {POOL(MAX_POOL, "MaxPool", 1), .attrs = KN_ATTRS(POOL_ATTRS)};

/* An operator apart, so that nothing which handles the usual MaxPool can overlook the indices. They
 * count from the start of the whole input. */
const kn_op kn_op_max_pool_with_indices = {
    POOL(MAX_POOL_WITH_INDICES, "MaxPool", 2),
    .attrs = KN_ATTRS(POOL_ATTRS, {KN_ATTR("storage_order", INT, window.storage_order)}),
};

const kn_op kn_op_average_pool = {
    POOL(AVERAGE_POOL, "AveragePool", 1),
    .attrs = KN_ATTRS(POOL_ATTRS, {KN_ATTR("count_include_pad", INT, window.count_include_pad)}),
};

const kn_op kn_op_lp_pool = {
    POOL(LP_POOL, "LpPool", 1),
    .attrs = KN_ATTRS(POOL_ATTRS, {KN_ATTR("p", INT, window.p)}),
    .defaults.window.p = 2,
};
