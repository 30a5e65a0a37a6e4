#include "ops/resize.h"

#include <math.h>
#include <string.h>

#include "ops/rules.h"
#include "ops/sums.h"

enum { X = KN_RESIZE_X, ROI = KN_RESIZE_ROI, SCALES = KN_RESIZE_SCALES, SIZES = KN_RESIZE_SIZES };

typedef struct resize_axis {
    int64_t input, output;
    double scale;
    double length;     /* the output's, before it is rounded */
    double start, end; /* of the region, as fractions of the input */
} resize_axis;

/* Old opsets have no way to leave an input out but to make it empty. */
static bool is_given(const kn_call *call, int input) {
    if (!kn_call_has(call, input))
        return false;
    const kn_type *type = &call->inputs[input].type;
    return kn_type_span(type, 0, type->rank) != 0;
}

static kiln_status require_reals(const kn_call *call, int input, const char *name, int count) {
    int64_t merged;
    KN_REQUIRE(kn_call_has(call, input), KILN_ERROR_TYPE, "`%s` is missing", name);
    const kn_type *type = &call->inputs[input].type;
    KN_REQUIRE(kn_dtype_is_float(type->dtype) && type->rank == 1 &&
                   kn_dim_merge(type->dims[0], count, &merged),
               KILN_ERROR_TYPE, "`%s` must be %d floats, not %s", name, count,
               KN_INPUT_TEXT(call, input));
    return KILN_OK;
}

static kiln_status apply_scales(const kn_call *call, resize_axis **listed, int count) {
    KN_TRY(require_reals(call, SCALES, "scales", count));
    for (int i = 0; i < count; i++) {
        resize_axis *axis = listed[i];
        axis->output = KN_DIM_UNKNOWN;
        if (!call->inputs[SCALES].data)
            continue;
        axis->scale = kn_operand_real(&call->inputs[SCALES], i);
        axis->length = axis->scale * (double)axis->input;
        KN_REQUIRE(axis->scale > 0 && fabs(axis->length) <= (double)KN_MAX_ELEMENTS,
                   KILN_ERROR_TYPE, "a scale of %g is out of range", axis->scale);
        if (axis->scale == 1)
            axis->output = axis->input;
        else if (axis->input >= 0) /* in single precision, so that 0.7 of 10 is 7 */
            axis->output = (int64_t)(float)axis->length;
    }
    return KILN_OK;
}

static kiln_status apply_sizes(const kn_call *call, resize_axis **listed, int count) {
    int64_t policy = call->attrs->resize.keep_aspect_ratio_policy;
    kn_sizes sizes;
    KN_TRY(kn_read_sizes(call, SIZES, &sizes));
    KN_REQUIRE(sizes.count == count, KILN_ERROR_TYPE, "`sizes` has %d values, and needs %d",
               sizes.count, count);
    bool known = !sizes.dynamic;
    double common = policy == KN_RESIZE_NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < count; i++) {
        resize_axis *axis = listed[i];
        KN_REQUIRE(sizes.dynamic >> i & 1 || (sizes.at[i] >= 0 && sizes.at[i] <= KN_MAX_ELEMENTS),
                   KILN_ERROR_TYPE, "a size of %" PRId64 " is out of range", sizes.at[i]);
        KN_REQUIRE(axis->input != 0 || sizes.at[i] <= 0, KILN_ERROR_TYPE,
                   "an empty axis of %s cannot grow", KN_INPUT_TEXT(call, X));
        known &= axis->input >= 0;
        axis->output = sizes.at[i];
        axis->length = (double)axis->output;
        axis->scale = axis->input > 0 ? axis->length / (double)axis->input : 1;
        common = (policy == KN_RESIZE_NOT_LARGER ? fmin : fmax)(common, axis->scale);
    }
    for (int i = 0; policy != KN_RESIZE_STRETCH && i < count; i++) {
        resize_axis *axis = listed[i];
        axis->scale = common;
        axis->length = common * (double)axis->input;
        KN_REQUIRE(!known || axis->length <= (double)KN_MAX_ELEMENTS, KILN_ERROR_TYPE,
                   "a scale of %g is out of range", common);
        axis->output = known ? (int64_t)(axis->length + 0.5) : KN_DIM_UNKNOWN;
    }
    return KILN_OK;
}

static kiln_status resolve(const kn_call *call, resize_axis *axes) {
    const kn_resize_attrs *attrs = &call->attrs->resize;
    const kn_type *x = &call->inputs[X].type;
    KN_REQUIRE(x->rank > 0, KILN_ERROR_TYPE, "a scalar cannot be resized");
    for (int i = 0; i < x->rank; i++)
        axes[i] = (resize_axis){x->dims[i], x->dims[i], 1, (double)x->dims[i], 0, 1};
    unsigned mask;
    KN_TRY(kn_axis_mask(&attrs->axes, x->rank, &mask));
    int count = attrs->axes.count ? attrs->axes.count : x->rank;
    resize_axis *listed[KN_MAX_RANK];
    for (int i = 0; i < count; i++)
        listed[i] = &axes[attrs->axes.count ? (attrs->axes.at[i] + x->rank) % x->rank : i];
    if (attrs->coordinates == KN_RESIZE_CROP && is_given(call, ROI)) {
        KN_TRY(require_reals(call, ROI, "roi", 2 * count));
        for (int i = 0; call->inputs[ROI].data && i < count; i++) {
            listed[i]->start = kn_operand_real(&call->inputs[ROI], i);
            listed[i]->end = kn_operand_real(&call->inputs[ROI], count + i);
        }
    }
    KN_REQUIRE(is_given(call, SCALES) != is_given(call, SIZES), KILN_ERROR_TYPE,
               "it needs either `scales` or `sizes`, and not both");
    return (is_given(call, SIZES) ? apply_sizes : apply_scales)(call, listed, count);
}

static kiln_status infer_resize(const kn_call *call) {
    resize_axis axes[KN_MAX_RANK];
    KN_TRY(resolve(call, axes));
    kn_type *y = &call->outputs[0].type;
    *y = call->inputs[X].type;
    for (int i = 0; i < y->rank; i++)
        y->dims[i] = axes[i].output;
    KN_REQUIRE(isfinite(call->attrs->resize.cubic_coeff_a), KILN_ERROR_TYPE,
               "`cubic_coeff_a` is not finite");
    return KILN_OK;
}

/* Where output position `at` lies in the input. */
static double source_of(int64_t coordinates, const resize_axis *axis, double at) {
    double last = (double)axis->input - 1, centred = (at + 0.5) / axis->scale - 0.5;
    switch (coordinates) {
    case KN_RESIZE_HALF_PIXEL_SYMMETRIC:
        return (double)axis->input / 2 * (1 - (double)axis->output / axis->length) + centred;
    case KN_RESIZE_PYTORCH_HALF_PIXEL:
        return axis->output > 1 ? centred : 0;
    case KN_RESIZE_ALIGN_CORNERS:
        return axis->output > 1 ? at * last / (axis->length - 1) : 0;
    case KN_RESIZE_ASYMMETRIC:
        return at / axis->scale;
    case KN_RESIZE_CROP:
        return axis->start * last + (axis->end - axis->start) * last *
                                        (axis->output > 1 ? at / ((double)axis->output - 1) : 0.5);
    case KN_RESIZE_TF_HALF_PIXEL_FOR_NN:
        return (at + 0.5) / axis->scale;
    default:
        return centred;
    }
}

static int64_t clamp_index(double position, int64_t size) {
    return position > 0 ? (int64_t)fmin(position, (double)size - 1) : 0;
}

/* A position that is a tie but for the error of a single-precision scale counts as one. */
static int64_t nearest_index(int64_t mode, double source, int64_t size) {
    double tie = rint(2 * source) / 2;
    if (fabs(source - tie) <= 0x1p-23 * (fabs(source) + 0.5))
        source = tie;
    double rounded = mode == KN_RESIZE_FLOOR               ? floor(source)
                     : mode == KN_RESIZE_CEIL              ? ceil(source)
                     : mode == KN_RESIZE_ROUND_PREFER_CEIL ? floor(source + 0.5)
                                                           : ceil(source - 0.5);
    return clamp_index(rounded, size);
}

double kn_cubic_weight(double distance, double a) {
    double x = fabs(distance);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? ((x - 5) * x + 8) * x * a - 4 * a : 0;
}

/* `narrowing` is below 1 where antialiasing widens the filter. */
static void fill_filter(const kn_resize_attrs *attrs, int64_t size, double source, double narrowing,
                        int64_t count, int64_t *index, double *weight) {
    int64_t before = count / 2 - 1;
    double first = floor(source) - (double)before, total = 0;
    for (int64_t i = 0; i < count; i++) {
        double position = first + (double)i, distance = (position - source) * narrowing;
        index[i] = clamp_index(position, size);
        weight[i] = attrs->mode == KN_RESIZE_CUBIC ? kn_cubic_weight(distance, attrs->cubic_coeff_a)
                                                   : fmax(1 - fabs(distance), 0);
        if (attrs->exclude_outside && (double)index[i] != position)
            weight[i] = 0;
        total += weight[i];
    }
    for (int64_t i = 0; total != 0 && i < count; i++)
        weight[i] /= total;
}

static kiln_status fill_taps(const kn_resize_attrs *attrs, const resize_axis *axis, kn_arena *arena,
                             kn_resize_taps *taps) {
    bool identity =
        axis->scale == 1 && axis->output == axis->input && axis->start == 0 && axis->end == 1;
    bool copies = identity || attrs->mode == KN_RESIZE_NEAREST;
    double narrowing = attrs->antialias ? fmin(axis->scale, 1) : 1;
    double radius = (attrs->mode == KN_RESIZE_CUBIC ? 2 : 1) / narrowing;
    size_t count = copies ? 1 : 2 * (size_t)ceil(radius), positions = (size_t)axis->output;
    *taps = (kn_resize_taps){
        .count = (int64_t)count,
        .identity = identity,
        .index = kn_arena_alloc(arena, positions, count * sizeof *taps->index),
        .weight = kn_arena_alloc(arena, positions, count * sizeof *taps->weight),
        .outside = kn_arena_alloc(arena, positions, sizeof *taps->outside),
    };
    if (!taps->index || !taps->weight || !taps->outside)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < positions; i++) {
        double source = identity ? (double)i : source_of(attrs->coordinates, axis, (double)i);
        taps->outside[i] = attrs->coordinates == KN_RESIZE_CROP &&
                           !(source >= 0 && source <= (double)axis->input - 1);
        if (copies) {
            taps->index[i] =
                identity ? (int64_t)i : nearest_index(attrs->nearest_mode, source, axis->input);
            taps->weight[i] = 1;
        } else {
            fill_filter(attrs, axis->input, source, narrowing, taps->count, taps->index + i * count,
                        taps->weight + i * count);
        }
    }
    return KILN_OK;
}

kiln_status kn_resize_tables(const kn_call *call, kn_arena *arena, kn_resize_taps *taps) {
    resize_axis axes[KN_MAX_RANK];
    KN_TRY(resolve(call, axes));
    for (int i = 0; i < call->inputs[X].type.rank; i++)
        KN_TRY(fill_taps(&call->attrs->resize, &axes[i], arena, &taps[i]));
    return KILN_OK;
}

/* One row of the output, along the last axis. */
typedef struct output_row {
    const kn_operand *x;
    const kn_resize_taps *taps;
    int64_t at[KN_MAX_RANK], width;
    double *sums;
} output_row;

/* Adds the input's rows that the axes from `axis` on select within block `block`. */
static void add_rows(const output_row *row, int axis, int64_t block, double weight) {
    const kn_resize_taps *taps = &row->taps[axis];
    int64_t first = block * row->x->type.dims[axis];
    if (axis + 1 < row->x->type.rank) {
        for (int64_t i = row->at[axis] * taps->count, end = i + taps->count; i < end; i++)
            if (taps->weight[i] != 0)
                add_rows(row, axis + 1, first + taps->index[i], weight * taps->weight[i]);
        return;
    }
    for (int64_t j = 0; j < row->width; j++)
        for (int64_t i = j * taps->count, end = i + taps->count; i < end; i++)
            if (taps->weight[i] != 0)
                row->sums[j] +=
                    weight * taps->weight[i] * kn_operand_real(row->x, first + taps->index[i]);
}

static void interpolate_row(const output_row *row, const kn_operand *y, int64_t first) {
    memset(row->sums, 0, (size_t)row->width * sizeof *row->sums);
    add_rows(row, 0, 0, 1);
    if (!kn_dtype_is_float(y->type.dtype))
        for (int64_t j = 0; j < row->width; j++)
            row->sums[j] = rint(row->sums[j]);
    kn_store_reals(y, first, row->width, row->sums);
}

static void copy_row(const output_row *row, const kn_operand *y, int64_t first) {
    int last = y->type.rank - 1;
    int64_t block = 0, size = (int64_t)kiln_dtype_size(y->type.dtype);
    for (int axis = 0; axis < last; axis++)
        block = block * row->x->type.dims[axis] + row->taps[axis].index[row->at[axis]];
    const char *from = (const char *)row->x->data + block * row->x->type.dims[last] * size;
    char *to = (char *)y->data + first * size;
    const int64_t *index = row->taps[last].index;
    for (int64_t j = 0; j < row->width; j++) {
        if (size == 4)
            memcpy(to + j * 4, from + index[j] * 4, 4);
        else
            memcpy(to + j * size, from + index[j] * size, (size_t)size);
    }
}

static kiln_status resize(const kn_call *call, kn_arena *arena) {
    const kn_resize_attrs *attrs = &call->attrs->resize;
    const kn_operand *y = &call->outputs[0];
    int last = y->type.rank - 1;
    kn_resize_taps *taps = kn_arena_alloc(arena, KN_MAX_RANK, sizeof *taps);
    output_row row = {.x = &call->inputs[X], .taps = taps, .width = y->type.dims[last]};
    row.sums = kn_arena_alloc(arena, (size_t)row.width, sizeof *row.sums);
    if (!taps || !row.sums)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_resize_tables(call, arena, taps));
    for (int64_t first = 0, end = (int64_t)kn_type_count(&y->type); first < end;
         first += row.width) {
        (attrs->mode == KN_RESIZE_NEAREST ? copy_row : interpolate_row)(&row, y, first);
        bool outside = false;
        for (int axis = 0; axis < last; axis++)
            outside |= row.taps[axis].outside[row.at[axis]];
        for (int64_t j = 0; attrs->coordinates == KN_RESIZE_CROP && j < row.width; j++)
            if (outside || row.taps[last].outside[j])
                kn_operand_set(y, first + j, attrs->extrapolation_value);
        for (int axis = last - 1; axis >= 0 && ++row.at[axis] == y->type.dims[axis]; axis--)
            row.at[axis] = 0;
    }
    return KILN_OK;
}

static kiln_status reference_resize(const kn_call *call) {
    kn_arena arena = {0};
    kiln_status status = resize(call, &arena);
    kn_arena_free(&arena);
    return status;
}

const kn_op kn_op_resize = {
    .code = KN_OP_RESIZE,
    .name = "Resize",
    KN_ARITY(1, 4),
    .attrs = KN_ATTRS(
        {KN_ATTR("antialias", INT, resize.antialias)}, {KN_ATTR("axes", INTS, resize.axes)},
        {KN_ATTR("coordinate_transformation_mode", CHOICE, resize.coordinates),
         KN_NAMES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                  "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn")},
        {KN_ATTR("cubic_coeff_a", FLOAT, resize.cubic_coeff_a)},
        {KN_ATTR("exclude_outside", INT, resize.exclude_outside)},
        {KN_ATTR("extrapolation_value", FLOAT, resize.extrapolation_value)},
        {KN_ATTR("keep_aspect_ratio_policy", CHOICE, resize.keep_aspect_ratio_policy),
         KN_NAMES("stretch", "not_larger", "not_smaller")},
        {KN_ATTR("mode", CHOICE, resize.mode), KN_NAMES("nearest", "linear", "cubic")},
        {KN_ATTR("nearest_mode", CHOICE, resize.nearest_mode),
         KN_NAMES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")}),
    .defaults.resize.cubic_coeff_a = -0.75f,
    .infer = infer_resize,
    .reference = reference_resize,
};
