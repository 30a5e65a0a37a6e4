/* Pooling. */
#include <math.h>

#include "ops/rules.h"
#include "ops/window.h"

static kiln_status resolve(const kn_call *call, kn_window *window) {
    const kn_window_attrs *attrs = &call->attrs->window;
    KN_REQUIRE(attrs->kernel_shape.count > 0, KILN_ERROR_TYPE, "`kernel_shape` is missing");
    return kn_window_resolve(attrs, &call->inputs[0].type, attrs->kernel_shape.at, window);
}

static kiln_status infer_pool(const kn_call *call) {
    kn_window window;
    KN_TRY(kn_require_float32(call));
    KN_TRY(resolve(call, &window));
    call->outputs[0].type = kn_window_output(&window, &call->inputs[0].type);
    return KILN_OK;
}

static double pool_at(const kn_call *call, const kn_window *window, const kn_unaligned_float *plane,
                      int64_t position) {
    const kn_window_axis *d = &window->axes[0], *h = &window->axes[1], *w = &window->axes[2];
    int64_t ow = position % w->output, oh = position / w->output % h->output;
    int64_t od = position / w->output / h->output;
    kn_range depth = kn_window_taps(d, od), rows = kn_window_taps(h, oh);
    kn_range columns = kn_window_taps(w, ow);
    double sum = 0, largest = -INFINITY;
    for (int64_t kd = depth.begin; kd < depth.end; kd++) {
        for (int64_t kh = rows.begin; kh < rows.end; kh++) {
            int64_t row = kn_window_position(d, od, kd) * h->input + kn_window_position(h, oh, kh);
            for (int64_t kw = columns.begin; kw < columns.end; kw++) {
                double value = plane[row * w->input + kn_window_position(w, ow, kw)];
                sum += value;
                if (value > largest || isnan(value))
                    largest = value;
            }
        }
    }
    if (call->op->code == KN_OP_MAX_POOL)
        return largest;
    bool padding = call->attrs->window.count_include_pad;
    int64_t divisor = kn_window_divisor(d, od, padding) * kn_window_divisor(h, oh, padding) *
                      kn_window_divisor(w, ow, padding);
    return sum / (double)KN_MAX(divisor, 1);
}

static kiln_status reference_pool(const kn_call *call) {
    const kn_type *x = &call->inputs[0].type;
    const kn_unaligned_float *plane = call->inputs[0].data;
    kn_window window;
    KN_TRY(resolve(call, &window));
    int64_t positions = kn_type_span(&call->outputs[0].type, 2, x->rank);
    float *next = call->outputs[0].data;
    for (int64_t i = 0; i < x->dims[0] * x->dims[1]; i++, plane += kn_type_span(x, 2, x->rank))
        for (int64_t position = 0; position < positions; position++)
            *next++ = (float)pool_at(call, &window, plane, position);
    return KILN_OK;
}

const kn_op kn_op_max_pool = {
    .code = KN_OP_MAX_POOL,
    .name = "MaxPool",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS(KN_WINDOW_ATTRS,
                      {KN_ATTR("kernel_shape", INTS, window.kernel_shape), .required = true},
                      {KN_ATTR("ceil_mode", INT, window.ceil_mode)}),
    .infer = infer_pool,
    .reference = reference_pool,
};

const kn_op kn_op_average_pool = {
    .code = KN_OP_AVERAGE_POOL,
    .name = "AveragePool",
    KN_ARITY(1, 1),
    .attrs = KN_ATTRS(KN_WINDOW_ATTRS,
                      {KN_ATTR("kernel_shape", INTS, window.kernel_shape), .required = true},
                      {KN_ATTR("ceil_mode", INT, window.ceil_mode)},
                      {KN_ATTR("count_include_pad", INT, window.count_include_pad)}),
    .infer = infer_pool,
    .reference = reference_pool,
};
