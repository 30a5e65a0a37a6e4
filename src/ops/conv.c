/* Convolution: plain, transposed and on 8-bit integers. */
#include "ops/quantize.h"
#include "ops/rules.h"
#include "ops/sums.h"
#include "ops/window.h"

enum { X, W, BIAS, X_ZERO = BIAS, W_ZERO };

static bool is_transposed(const kn_call *call) {
    return call->op->code == KN_OP_CONV_TRANSPOSE;
}

static kiln_status resolve(const kn_call *call, kn_window *window) {
    return (is_transposed(call) ? kn_window_resolve_transposed : kn_window_resolve)(
        &call->attrs->window, &call->inputs[X].type, call->inputs[W].type.dims + 2, window);
}

/* Writers rely on the lists and the groups even where no size is known. */
static kiln_status check_settings(const kn_call *call) {
    static const int64_t ones[KN_WINDOW_AXES] = {1, 1, 1};
    const kn_window_attrs *attrs = &call->attrs->window;
    KN_REQUIRE(attrs->group >= 1 && attrs->group <= KN_MAX_ELEMENTS, KILN_ERROR_TYPE,
               "`group` cannot be %" PRId64, attrs->group);
    kn_type x = call->inputs[X].type;
    for (int i = 2; i < x.rank; i++)
        x.dims[i] = KN_DIM_UNKNOWN;
    return (is_transposed(call) ? kn_window_resolve_transposed : kn_window_resolve)(
        attrs, &x, attrs->kernel_shape.count ? attrs->kernel_shape.at : ones, &(kn_window){0});
}

static kiln_status infer_shape(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *w = &call->inputs[W].type;
    int64_t groups = call->attrs->window.group, merged;
    KN_REQUIRE(x->rank == w->rank, KILN_ERROR_TYPE,
               "the input %s needs weights of its own rank, not %s", KN_INPUT_TEXT(call, X),
               KN_INPUT_TEXT(call, W));
    kn_type *y = &call->outputs[0].type;
    if (!kn_type_is_static(w)) { /* computed weights, as in a tracker's correlation */
        KN_TRY(check_settings(call));
        KN_TRY(kn_infer_unknown_dims(call, x->rank));
        y->dims[0] = x->dims[0];
        return KILN_OK;
    }
    kn_window window;
    KN_TRY(resolve(call, &window));
    KN_REQUIRE(groups >= 1 && groups <= KN_MAX(w->dims[0], 1) && w->dims[0] % groups == 0,
               KILN_ERROR_TYPE, "the weights %s cannot be split into %" PRId64 " groups",
               KN_INPUT_TEXT(call, W), groups);
    int64_t taken = is_transposed(call) ? w->dims[0] : w->dims[1] * groups;
    KN_REQUIRE(kn_dim_merge(x->dims[1], taken, &merged), KILN_ERROR_TYPE,
               "the input %s has %" PRId64 " channels, but the weights %s take %" PRId64,
               KN_INPUT_TEXT(call, X), x->dims[1], KN_INPUT_TEXT(call, W), taken);
    *y = kn_window_output(&window, x);
    for (int i = 2; is_transposed(call) && i < x->rank; i++)
        y->dims[i] = window.axes[KN_WINDOW_AXES - x->rank + i].input;
    y->dims[1] = is_transposed(call) ? w->dims[1] * groups : w->dims[0];
    return KILN_OK;
}

static kiln_status infer_conv(const kn_call *call) {
    KN_TRY(kn_require_float_weights(call));
    KN_TRY(infer_shape(call));
    const kn_type *bias = kn_call_has(call, BIAS) ? &call->inputs[BIAS].type : NULL;
    int64_t *channels = &call->outputs[0].type.dims[1];
    KN_REQUIRE(!bias || (bias->rank == 1 && kn_dim_merge(bias->dims[0], *channels, channels)),
               KILN_ERROR_TYPE, "the bias %s does not fit the weights %s",
               KN_INPUT_TEXT(call, BIAS), KN_INPUT_TEXT(call, W));
    return KILN_OK;
}

static kiln_status infer_conv_integer(const kn_call *call) {
    KN_TRY(infer_shape(call));
    KN_TRY(kn_require_quantized(call, X, X_ZERO, 1));
    KN_TRY(kn_require_quantized(call, W, W_ZERO, call->inputs[W].type.dims[0]));
    call->outputs[0].type.dtype = KILN_INT32;
    return KILN_OK;
}

/* What one output channel of one image reads: a filter, and its group's channels of the image. */
typedef struct channel_view {
    kn_matrix filter, image;
    int64_t channels;
    double bias;
} channel_view;

static channel_view view_channel(const kn_call *call, int64_t n, int64_t m) {
    const kn_type *x = &call->inputs[X].type, *w = &call->inputs[W].type;
    int64_t groups = call->attrs->window.group, channels = x->dims[1] / groups;
    int64_t group = m / (call->outputs[0].type.dims[1] / groups);
    int64_t plane = kn_type_span(x, 2, x->rank), taps = kn_type_span(w, 2, w->rank);
    channel_view view = {
        .filter = {&call->inputs[W], m * channels * taps, taps},
        .image = {&call->inputs[X], (n * x->dims[1] + group * channels) * plane, plane, 1},
        .channels = channels,
    };
    if (is_transposed(call)) {
        view.filter.first = (group * channels * w->dims[1] + m % w->dims[1]) * taps;
        view.filter.row_step = w->dims[1] * taps;
    }
    if (call->op->code == KN_OP_CONV_INTEGER) {
        view.image.zero = kn_zero_point(call, X_ZERO, 0);
        view.filter.zero = kn_zero_point(call, W_ZERO, m);
    } else if (kn_call_has(call, BIAS)) {
        view.bias = kn_operand_real(&call->inputs[BIAS], m);
    }
    return view;
}

/* Part of one row of an output channel. */
typedef struct row_part {
    int64_t depth, row, first, count;
} row_part;

static void convolve(const kn_window *window, const channel_view *view, row_part part,
                     double *sums) {
    const kn_window_axis *d = &window->axes[0], *h = &window->axes[1], *w = &window->axes[2];
    kn_range depth = kn_window_taps(d, part.depth), rows = kn_window_taps(h, part.row);
    for (int64_t kw = 0; kw < w->kernel; kw++) {
        int64_t start = kn_window_position(w, part.first, kw);
        kn_range inside = kn_steps_inside(start, w->stride, part.count, w->input);
        for (int64_t kd = depth.begin; kd < depth.end; kd++) {
            for (int64_t kh = rows.begin; kh < rows.end; kh++) {
                int64_t row = kn_window_position(d, part.depth, kd) * h->input +
                              kn_window_position(h, part.row, kh);
                kn_matrix filter = view->filter, image = view->image;
                filter.first += (kd * h->kernel + kh) * w->kernel + kw;
                image.first += row * w->input + start + inside.begin * w->stride;
                image.column_step = w->stride;
                kn_add_products(sums + inside.begin, filter, image, view->channels,
                                inside.end - inside.begin);
            }
        }
    }
}

/* The position that `tap` carries to `target` in a transposed convolution, or -1. */
static int64_t source_of(const kn_window_axis *axis, int64_t target, int64_t tap) {
    int64_t distance = target - kn_window_position(axis, 0, tap);
    bool hits = distance >= 0 && distance % axis->stride == 0;
    return hits && distance / axis->stride < axis->output ? distance / axis->stride : -1;
}

static void convolve_transposed(const kn_window *window, const channel_view *view, row_part part,
                                double *sums) {
    const kn_window_axis *d = &window->axes[0], *h = &window->axes[1], *w = &window->axes[2];
    for (int64_t tap_row = 0; tap_row < d->kernel * h->kernel; tap_row++) {
        int64_t depth = source_of(d, part.depth, tap_row / h->kernel);
        int64_t row = source_of(h, part.row, tap_row % h->kernel);
        for (int64_t kw = 0; depth >= 0 && row >= 0 && kw < w->kernel; kw++) {
            int64_t start = kn_window_position(w, 0, kw) - part.first;
            kn_range inside = kn_steps_inside(start, w->stride, w->output, part.count);
            int64_t count = inside.end - inside.begin;
            kn_matrix filter = view->filter, image = view->image;
            filter.first += tap_row * w->kernel + kw;
            image.first += (depth * h->output + row) * w->output + inside.begin;
            double spread[KN_SUMS];
            for (int64_t i = 0; i < count; i++)
                spread[i] = 0;
            kn_add_products(spread, filter, image, view->channels, count);
            for (int64_t i = 0; i < count; i++)
                sums[start + (inside.begin + i) * w->stride] += spread[i];
        }
    }
}

static kiln_status reference_conv(const kn_call *call) {
    const kn_type *y = &call->outputs[0].type;
    kn_window window;
    KN_TRY(resolve(call, &window));
    int64_t width = y->dims[y->rank - 1], height = y->rank > 3 ? y->dims[y->rank - 2] : 1;
    int64_t rows = kn_type_span(y, 2, y->rank - 1);
    for (int64_t plane = 0; plane < y->dims[0] * y->dims[1]; plane++) {
        channel_view view = view_channel(call, plane / y->dims[1], plane % y->dims[1]);
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t first = 0; first < width; first += KN_SUMS) {
                row_part part = {row / height, row % height, first, KN_MIN(width - first, KN_SUMS)};
                double sums[KN_SUMS];
                for (int64_t i = 0; i < part.count; i++)
                    sums[i] = view.bias;
                if (view.channels) /* empty weights may have any number of taps */
                    (is_transposed(call) ? convolve_transposed : convolve)(&window, &view, part,
                                                                           sums);
                kn_store_reals(&call->outputs[0], (plane * rows + row) * width + first, part.count,
                               sums);
            }
        }
    }
    return KILN_OK;
}

static double conv_flops(const kn_call *call) {
    const kn_type *w = &call->inputs[W].type;
    const kn_operand *each = is_transposed(call) ? &call->inputs[X] : &call->outputs[0];
    return 2 * (double)kn_type_count(&each->type) * (double)kn_type_span(w, 1, w->rank);
}

const kn_op kn_op_conv = {
    .code = KN_OP_CONV,
    .name = "Conv",
    KN_ARITY(2, 3),
    .attrs = KN_ATTRS(KN_CONV_ATTRS),
    .defaults.window.group = 1,
    .infer = infer_conv,
    .reference = reference_conv,
    .flops = conv_flops,
};

const kn_op kn_op_conv_transpose = {
    .code = KN_OP_CONV_TRANSPOSE,
    .name = "ConvTranspose",
    KN_ARITY(2, 3),
    .attrs = KN_ATTRS(KN_CONV_ATTRS, {KN_ATTR("output_padding", INTS, window.output_padding)},
                      {KN_ATTR("output_shape", INTS, window.output_shape)}),
    .defaults.window.group = 1,
    .infer = infer_conv,
    .reference = reference_conv,
    .flops = conv_flops,
};

const kn_op kn_op_conv_integer = {
    .code = KN_OP_CONV_INTEGER,
    .name = "ConvInteger",
    KN_ARITY(2, 4),
    .attrs = KN_ATTRS(KN_CONV_ATTRS),
    .defaults.window.group = 1,
    .infer = infer_conv_integer,
    .reference = reference_conv,
    .flops = conv_flops,
};
