/* Reading an image between its pixels: GridSample and DeformConv. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "ops/activation.h"
#include "ops/resize.h"
#include "ops/rules.h"
#include "ops/sums.h"
#include "ops/window.h"

/* The pixels of a plane that one sample reads: at most four along each of three axes. */
typedef struct footprint {
    int count;
    int64_t index[64];
    double weight[64];
} footprint;

static void start_footprint(footprint *self, double weight) {
    self->count = 1;
    self->index[0] = 0;
    self->weight[0] = weight;
}

/* The pixel that stands for `position`, or -1 for a zero. */
static int64_t pixel_for(const kn_grid_sample_attrs *attrs, int64_t position, int64_t size) {
    if (position >= 0 && position < size)
        return position;
    if (attrs->padding_mode == KN_GRID_ZEROS || size == 0)
        return -1;
    if (attrs->padding_mode == KN_GRID_BORDER || size == 1)
        return position < 0 ? 0 : size - 1;
    /* The mirrors are at the corner pixels' centres, or at their outer edges. */
    int64_t period = attrs->align_corners ? 2 * size - 2 : 2 * size;
    position = (position % period + period) % period;
    return position < size ? position : period - position - !attrs->align_corners;
}

/* Takes in the next axis, along which the sample lies at `source`. */
static void extend_footprint(footprint *self, const kn_grid_sample_attrs *attrs, double source,
                             int64_t size) {
    const double far = 0x1p50;
    source = isnan(source) ? -far : kn_clamp(source, -far, far);
    bool cubic = attrs->mode == KN_RESIZE_CUBIC || attrs->mode == KN_GRID_BICUBIC;
    int taps = attrs->mode == KN_RESIZE_NEAREST ? 1 : cubic ? 4 : 2, kept = 0;
    int64_t first = (int64_t)(taps == 1 ? rint(source) : floor(source) - cubic), index[4];
    double weight[4];
    for (int i = 0; i < taps; i++) {
        double distance = (double)(first + i) - source;
        index[kept] = pixel_for(attrs, first + i, size);
        weight[kept] = taps == 1 ? 1
                       : cubic   ? kn_cubic_weight(distance, -0.75)
                                 : 1 - fabs(distance);
        kept += index[kept] >= 0;
    }
    for (int i = self->count * kept - 1; i >= 0; i--) {
        self->index[i] = self->index[i / kept] * size + index[i % kept];
        self->weight[i] = self->weight[i / kept] * weight[i % kept];
    }
    self->count *= kept;
}

static double sample(const footprint *self, const kn_operand *x, int64_t plane) {
    double sum = 0;
    for (int i = 0; i < self->count; i++)
        sum += self->weight[i] * kn_operand_real(x, plane + self->index[i]);
    return sum;
}

enum { X, GRID };

static kiln_status infer_grid_sample(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *grid = &call->inputs[GRID].type;
    kn_type *y = &call->outputs[0].type;
    int64_t merged;
    *y = *x;
    KN_REQUIRE(x->rank >= 3 && x->rank <= 2 + KN_WINDOW_AXES && x->dtype != KILN_BOOL,
               KILN_ERROR_UNSUPPORTED,
               "the input %s must be numbers with one to three spatial dimensions",
               KN_INPUT_TEXT(call, X));
    KN_REQUIRE(kn_dtype_is_float(grid->dtype) && grid->rank == x->rank &&
                   kn_dim_merge(x->dims[0], grid->dims[0], &y->dims[0]) &&
                   kn_dim_merge(grid->dims[x->rank - 1], x->rank - 2, &merged),
               KILN_ERROR_TYPE, "the grid %s does not fit the input %s", KN_INPUT_TEXT(call, GRID),
               KN_INPUT_TEXT(call, X));
    for (int i = 2; i < x->rank; i++)
        y->dims[i] = grid->dims[i - 1];
    return KILN_OK;
}

static kiln_status reference_grid_sample(const kn_call *call) {
    const kn_grid_sample_attrs *attrs = &call->attrs->grid_sample;
    const kn_operand *x = &call->inputs[X], *y = &call->outputs[0];
    int axes = x->type.rank - 2;
    int64_t plane = kn_type_span(&x->type, 2, x->type.rank), channels = x->type.dims[1];
    int64_t positions = kn_type_span(&y->type, 2, y->type.rank);
    for (int64_t point = 0; point < y->type.dims[0] * positions; point++) {
        footprint taps;
        start_footprint(&taps, 1);
        for (int axis = 0; axis < axes; axis++) { /* the grid lists the last axis first */
            double size = (double)x->type.dims[2 + axis];
            double shifted =
                kn_operand_real(&call->inputs[GRID], (point + 1) * axes - 1 - axis) + 1;
            double source =
                attrs->align_corners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2;
            if (attrs->mode == KN_RESIZE_NEAREST) { /* single precision decides the ties */
                float narrow = (float)shifted, length = (float)size, scaled = narrow * length;
                source = attrs->align_corners ? narrow / 2 * (length - 1) : (scaled - 1) / 2;
            }
            extend_footprint(&taps, attrs, source, x->type.dims[2 + axis]);
        }
        int64_t first = point / positions * channels;
        for (int64_t c = first; c < first + channels; c++)
            kn_operand_set(y, c * positions + point % positions, sample(&taps, x, c * plane));
    }
    return KILN_OK;
}

const kn_op kn_op_grid_sample = {
    .code = KN_OP_GRID_SAMPLE,
    .name = "GridSample",
    KN_ARITY(2, 2),
    .attrs = KN_ATTRS({KN_ATTR("align_corners", INT, grid_sample.align_corners)},
                      {KN_ATTR("mode", CHOICE, grid_sample.mode),
                       KN_NAMES("nearest", "linear", "cubic", "bilinear", "bicubic")},
                      {KN_ATTR("padding_mode", CHOICE, grid_sample.padding_mode),
                       KN_NAMES("zeros", "border", "reflection")}),
    .defaults.grid_sample.mode = KN_RESIZE_LINEAR,
    .infer = infer_grid_sample,
    .reference = reference_grid_sample,
};

enum { W = 1, OFFSETS, BIAS, MASK };

static kiln_status require_field(const kn_call *call, int input, const char *name,
                                 int64_t channels) {
    kn_type wanted = call->outputs[0].type;
    wanted.dims[1] = channels;
    return kn_require_type(call, input, name, wanted);
}

static kiln_status infer_deform_conv(const kn_call *call) {
    const kn_type *w = &call->inputs[W].type;
    KN_TRY(kn_require_float(call));
    KN_REQUIRE(kn_type_is_static(w), KILN_ERROR_UNSUPPORTED,
               "the weights %s must have a fixed size", KN_INPUT_TEXT(call, W));
    kn_call plain = *call;
    plain.op = &kn_op_conv;
    plain.input_count = 2;
    KN_TRY(kn_op_conv.infer(&plain));
    int64_t groups = call->attrs->window.offset_group,
            channels = w->dims[1] * call->attrs->window.group;
    KN_REQUIRE(groups >= 1 && groups <= channels && channels % groups == 0, KILN_ERROR_TYPE,
               "%" PRId64 " channels cannot be split into %" PRId64 " offset groups", channels,
               groups);
    int64_t samples = groups * kn_type_span(w, 2, w->rank);
    KN_TRY(require_field(call, OFFSETS, "offset", samples * (w->rank - 2)));
    KN_TRY(require_field(call, MASK, "mask", samples));
    return kn_require_type(call, BIAS, "B", (kn_type){w->dtype, 1, {w->dims[0]}});
}

/* Fills `patch`, as [channel][tap], with what the filters see at one position of image `n`. */
static void gather_patch(const kn_call *call, const kn_window *window, int64_t n, int64_t position,
                         const kn_operand *patch) {
    static const kn_grid_sample_attrs linear = {KN_RESIZE_LINEAR, KN_GRID_ZEROS};
    const kn_type *x = &call->inputs[X].type, *w = &call->inputs[W].type,
                  *y = &call->outputs[0].type;
    int axes = x->rank - 2;
    int64_t taps = kn_type_span(w, 2, w->rank), positions = kn_type_span(y, 2, y->rank);
    int64_t groups = call->attrs->window.offset_group, channels = x->dims[1] / groups;
    int64_t plane = kn_type_span(x, 2, x->rank);
    for (int64_t i = 0; i < groups * taps; i++) {
        int64_t field = n * groups * taps + i, tap = i % taps, first = i / taps * channels;
        footprint pixels;
        start_footprint(&pixels,
                        kn_call_has(call, MASK)
                            ? kn_operand_real(&call->inputs[MASK], field * positions + position)
                            : 1);
        for (int k = 0; k < axes; k++) {
            const kn_window_axis *axis = &window->axes[KN_WINDOW_AXES - axes + k];
            int64_t usual =
                kn_window_position(axis, position / kn_type_span(y, 3 + k, y->rank) % axis->output,
                                   tap / kn_type_span(w, 3 + k, w->rank) % axis->kernel);
            double offset =
                kn_operand_real(&call->inputs[OFFSETS], (field * axes + k) * positions + position);
            extend_footprint(&pixels, &linear, (double)usual + offset, axis->input);
        }
        for (int64_t c = first; c < first + channels; c++)
            kn_operand_set(patch, c * taps + tap,
                           sample(&pixels, &call->inputs[X], (n * x->dims[1] + c) * plane));
    }
}

static kiln_status reference_deform_conv(const kn_call *call) {
    const kn_type *w = &call->inputs[W].type, *y = &call->outputs[0].type;
    kn_window window;
    KN_TRY(kn_window_resolve(&call->attrs->window, &call->inputs[X].type, w->dims + 2, &window));
    int64_t depth = kn_type_span(w, 1, w->rank), groups = call->attrs->window.group;
    int64_t positions = kn_type_span(y, 2, y->rank), filters = w->dims[0];
    kn_operand patch = {{w->dtype}, kn_alloc((size_t)(groups * depth), kiln_dtype_size(w->dtype))};
    if (!patch.data)
        return KILN_ERROR_MEMORY;
    for (int64_t i = 0; i < y->dims[0] * positions; i++) {
        int64_t n = i / positions, position = i % positions;
        gather_patch(call, &window, n, position, &patch);
        for (int64_t m = 0; m < filters; m++) {
            double sum = kn_call_has(call, BIAS) ? kn_operand_real(&call->inputs[BIAS], m) : 0;
            kn_add_products(&sum, (kn_matrix){&patch, m / (filters / groups) * depth, 1},
                            (kn_matrix){&call->inputs[W], m * depth, 1}, depth, 1);
            kn_operand_set(&call->outputs[0], (n * filters + m) * positions + position, sum);
        }
    }
    kn_free(patch.data);
    return KILN_OK;
}

static double deform_conv_flops(const kn_call *call) {
    return kn_op_conv.flops(call);
}

const kn_op kn_op_deform_conv = {
    .code = KN_OP_DEFORM_CONV,
    .name = "DeformConv",
    KN_ARITY(3, 5),
    .attrs = KN_ATTRS(KN_CONV_ATTRS, {KN_ATTR("offset_group", INT, window.offset_group)}),
    .defaults.window = {.group = 1, .offset_group = 1},
    .infer = infer_deform_conv,
    .reference = reference_deform_conv,
    .flops = deform_conv_flops,
};
