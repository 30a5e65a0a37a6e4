/* Convolution. */
#include "ops/rules.h"
#include "ops/window.h"

enum { X, W, BIAS };

static kiln_status resolve(const kn_call *call, kn_window *window) {
    return kn_window_resolve(&call->attrs->window, &call->inputs[X].type,
                             call->inputs[W].type.dims + 2, window);
}

static kiln_status infer_conv(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *w = &call->inputs[W].type;
    int64_t groups = call->attrs->window.group, merged;
    KN_TRY(kn_require_float32(call));
    KN_REQUIRE(x->rank == w->rank && kn_type_is_static(w), KILN_ERROR_TYPE,
               "the input %s needs fixed-size weights of its own rank, not %s",
               KN_INPUT_TEXT(call, X), KN_INPUT_TEXT(call, W));
    kn_window window;
    KN_TRY(resolve(call, &window));
    KN_REQUIRE(groups >= 1 && groups <= KN_MAX(w->dims[0], 1) && w->dims[0] % groups == 0,
               KILN_ERROR_TYPE, "the weights %s cannot be split into %" PRId64 " groups",
               KN_INPUT_TEXT(call, W), groups);
    KN_REQUIRE(kn_dim_merge(x->dims[1], w->dims[1] * groups, &merged), KILN_ERROR_TYPE,
               "the input %s has %" PRId64 " channels, but the weights %s take %" PRId64,
               KN_INPUT_TEXT(call, X), x->dims[1], KN_INPUT_TEXT(call, W), w->dims[1] * groups);
    if (kn_call_has(call, BIAS)) {
        const kn_type *bias = &call->inputs[BIAS].type;
        KN_REQUIRE(bias->rank == 1 && kn_dim_merge(bias->dims[0], w->dims[0], &merged),
                   KILN_ERROR_TYPE, "the bias %s does not fit the weights %s",
                   KN_INPUT_TEXT(call, BIAS), KN_INPUT_TEXT(call, W));
    }
    call->outputs[0].type = kn_window_output(&window, x);
    call->outputs[0].type.dims[1] = w->dims[0];
    return KILN_OK;
}

/* One output element: a filter against its group's channels of one image. */
static double filter_at(const kn_window *window, const kn_unaligned_float *image,
                        const kn_unaligned_float *filter, int64_t channels, int64_t position) {
    const kn_window_axis *d = &window->axes[0], *h = &window->axes[1], *w = &window->axes[2];
    int64_t ow = position % w->output, oh = position / w->output % h->output;
    int64_t od = position / w->output / h->output;
    int64_t plane = d->input * h->input * w->input, taps = d->kernel * h->kernel * w->kernel;
    kn_range depth = kn_window_taps(d, od), rows = kn_window_taps(h, oh);
    kn_range columns = kn_window_taps(w, ow);
    double sum = 0;
    for (int64_t kd = depth.begin; kd < depth.end; kd++) {
        for (int64_t kh = rows.begin; kh < rows.end; kh++) {
            int64_t row = kn_window_position(d, od, kd) * h->input + kn_window_position(h, oh, kh);
            for (int64_t kw = columns.begin; kw < columns.end; kw++) {
                int64_t pixel = row * w->input + kn_window_position(w, ow, kw);
                int64_t tap = (kd * h->kernel + kh) * w->kernel + kw;
                for (int64_t c = 0; c < channels; c++)
                    sum += (double)image[c * plane + pixel] * filter[c * taps + tap];
            }
        }
    }
    return sum;
}

static kiln_status reference_conv(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *w = &call->inputs[W].type;
    const kn_unaligned_float *images = call->inputs[X].data, *filters = call->inputs[W].data;
    kn_window window;
    KN_TRY(resolve(call, &window));
    int64_t plane = kn_type_span(x, 2, x->rank), filter_size = kn_type_span(w, 1, w->rank);
    int64_t positions = kn_type_span(&call->outputs[0].type, 2, x->rank);
    int64_t filters_per_group = w->dims[0] / call->attrs->window.group;
    float *next = call->outputs[0].data;
    for (int64_t n = 0; n < x->dims[0]; n++) {
        for (int64_t m = 0; m < w->dims[0]; m++) {
            int64_t first_channel = n * x->dims[1] + m / filters_per_group * w->dims[1];
            double bias =
                kn_call_has(call, BIAS) ? kn_operand_real(&call->inputs[BIAS], (size_t)m) : 0;
            for (int64_t position = 0; position < positions; position++)
                *next++ =
                    (float)(bias + filter_at(&window, images + first_channel * plane,
                                             filters + m * filter_size, w->dims[1], position));
        }
    }
    return KILN_OK;
}

static double conv_flops(const kn_call *call) {
    const kn_type *w = &call->inputs[W].type;
    return 2 * (double)kn_type_count(&call->outputs[0].type) * (double)kn_type_span(w, 1, w->rank);
}

const kn_op kn_op_conv = {
    .code = KN_OP_CONV,
    .name = "Conv",
    KN_ARITY(2, 3),
    .attrs = KN_ATTRS(KN_WINDOW_ATTRS, {KN_ATTR("kernel_shape", INTS, window.kernel_shape)},
                      {KN_ATTR("group", INT, window.group)}),
    .defaults.window.group = 1,
    .infer = infer_conv,
    .reference = reference_conv,
    .flops = conv_flops,
};
