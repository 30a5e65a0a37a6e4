/* What detectors do with boxes: RoiAlign and NonMaxSuppression. */
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "ops/rules.h"
#include "ops/sums.h"

enum { X, REGIONS, IMAGES };

/* Along one side of one bin. It bounds the time that a wild box can take. */
enum { MOST_SAMPLES = 4096 };

static kiln_status infer_roi_align(const kn_call *call) {
    const kn_roi_align_attrs *attrs = &call->attrs->roi_align;
    const kn_type *x = &call->inputs[X].type;
    KN_REQUIRE(kn_dtype_is_float(x->dtype) && x->rank == 4, KILN_ERROR_TYPE,
               "the input %s must be a batch of floating-point images", KN_INPUT_TEXT(call, X));
    KN_TRY(kn_require_type(call, REGIONS, "rois", (kn_type){x->dtype, 2, {KN_DIM_UNKNOWN, 4}}));
    int64_t count = call->inputs[REGIONS].type.dims[0];
    KN_TRY(kn_require_type(call, IMAGES, "batch_indices", (kn_type){KILN_INT64, 1, {count}}));
    KN_REQUIRE(attrs->output_height > 0 && attrs->output_width > 0 &&
                   attrs->output_height <= KN_MAX_ELEMENTS &&
                   attrs->output_width <= KN_MAX_ELEMENTS,
               KILN_ERROR_TYPE, "`output_height` or `output_width` is out of range");
    KN_REQUIRE(attrs->sampling_ratio <= MOST_SAMPLES, KILN_ERROR_TYPE,
               "`sampling_ratio` is above %d", MOST_SAMPLES);
    call->outputs[0].type =
        (kn_type){x->dtype, 4, {count, x->dims[1], attrs->output_height, attrs->output_width}};
    return KILN_OK;
}

/* A region, along its height or its width. */
typedef struct side {
    double start, bin;
    int64_t samples, size; /* in a bin, and of the image */
} side;

static kiln_status measure_side(const kn_call *call, int64_t region, bool is_height, side *self) {
    const kn_roi_align_attrs *attrs = &call->attrs->roi_align;
    bool centred = attrs->coordinates == KN_ROI_HALF_PIXEL;
    /* Single precision, as in the frameworks: rounding can change the number of samples. */
    float ends[2];
    for (int i = 0; i < 2; i++) {
        ends[i] =
            (float)kn_operand_real(&call->inputs[REGIONS], 4 * region + is_height + (i ? 2 : 0)) *
            attrs->spatial_scale;
        ends[i] -= centred ? 0.5f : 0;
    }
    float length = centred ? ends[1] - ends[0] : fmaxf(ends[1] - ends[0], 1);
    float bin = length / (float)(is_height ? attrs->output_height : attrs->output_width);
    KN_REQUIRE(isfinite(ends[0]) && isfinite(ends[1]) &&
                   (attrs->sampling_ratio > 0 || bin <= MOST_SAMPLES),
               KILN_ERROR_ARGUMENT,
               "region %" PRId64 " is not finite, or is far larger than any image", region);
    *self =
        (side){ends[0], bin,
               attrs->sampling_ratio > 0 ? attrs->sampling_ratio : (int64_t)fmaxf(ceilf(bin), 0),
               call->inputs[X].type.dims[is_height ? 2 : 3]};
    return KILN_OK;
}

/* The two pixels around a sample. Both weights are 0 if it lies outside the image. */
typedef struct neighbours {
    int64_t index[2];
    double weight[2];
} neighbours;

static neighbours locate(const side *self, int64_t bin, int64_t sample) {
    double at =
        self->start + self->bin * ((double)bin + ((double)sample + 0.5) / (double)self->samples);
    if (!(at >= -1 && at <= (double)self->size))
        return (neighbours){0};
    at = fmin(fmax(at, 0), (double)self->size - 1);
    int64_t low = (int64_t)at;
    return (neighbours){{low, KN_MIN(low + 1, self->size - 1)},
                        {1 - (at - (double)low), at - (double)low}};
}

/* One bin of `count` channels, whose first plane starts at `first`. ONNX's `max` is of the weighted
 * corners, not of the samples. */
static void pool_bin(const kn_call *call, const side *rows, const side *columns, int64_t bin,
                     int64_t first, int64_t count, double *results) {
    const kn_roi_align_attrs *attrs = &call->attrs->roi_align;
    int64_t samples = rows->samples * columns->samples, plane = rows->size * columns->size;
    bool largest = attrs->mode == KN_ROI_MAX;
    for (int64_t c = 0; c < count; c++)
        results[c] = largest && samples ? -INFINITY : 0;
    for (int64_t i = 0; i < samples; i++) {
        neighbours y = locate(rows, bin / attrs->output_width, i / columns->samples);
        neighbours x = locate(columns, bin % attrs->output_width, i % columns->samples);
        for (int corner = 0; corner < 4; corner++) {
            int64_t at = first + y.index[corner / 2] * columns->size + x.index[corner % 2];
            double weight =
                y.weight[corner / 2] * x.weight[corner % 2] / (largest ? 1 : (double)samples);
            for (int64_t c = 0; c < count; c++) {
                double value = weight * kn_operand_real(&call->inputs[X], at + c * plane);
                results[c] = largest ? fmax(results[c], value) : results[c] + value;
            }
        }
    }
}

static kiln_status reference_roi_align(const kn_call *call) {
    const kn_type *x = &call->inputs[X].type, *y = &call->outputs[0].type;
    int64_t channels = x->dims[1], plane = x->dims[2] * x->dims[3], bins = y->dims[2] * y->dims[3];
    KN_REQUIRE(plane > 0, KILN_ERROR_ARGUMENT, "the images %s are empty", KN_INPUT_TEXT(call, X));
    for (int64_t region = 0; region < y->dims[0]; region++) {
        int64_t image = kn_load_int(KILN_INT64, call->inputs[IMAGES].data, (size_t)region);
        KN_REQUIRE(image >= 0 && image < x->dims[0], KILN_ERROR_ARGUMENT,
                   "batch index %" PRId64 " is out of range for %s", image, KN_INPUT_TEXT(call, X));
        side rows, columns;
        KN_TRY(measure_side(call, region, true, &rows));
        KN_TRY(measure_side(call, region, false, &columns));
        enum { BLOCK = 16 }; /* channels whose planes stay in the cache from bin to bin */
        for (int64_t first = 0; first < channels; first += BLOCK) {
            int64_t count = KN_MIN(channels - first, BLOCK);
            for (int64_t bin = 0; bin < bins; bin++) {
                double results[BLOCK];
                pool_bin(call, &rows, &columns, bin, (image * channels + first) * plane, count,
                         results);
                for (int64_t c = 0; c < count; c++)
                    kn_operand_set(&call->outputs[0], (region * channels + first + c) * bins + bin,
                                   results[c]);
            }
        }
    }
    return KILN_OK;
}

const kn_op kn_op_roi_align = {
    .code = KN_OP_ROI_ALIGN,
    .name = "RoiAlign",
    KN_ARITY(3, 3),
    .attrs = KN_ATTRS({KN_ATTR("coordinate_transformation_mode", CHOICE, roi_align.coordinates),
                       KN_NAMES("half_pixel", "output_half_pixel")},
                      {KN_ATTR("mode", CHOICE, roi_align.mode), KN_NAMES("avg", "max")},
                      {KN_ATTR("output_height", INT, roi_align.output_height)},
                      {KN_ATTR("output_width", INT, roi_align.output_width)},
                      {KN_ATTR("sampling_ratio", INT, roi_align.sampling_ratio)},
                      {KN_ATTR("spatial_scale", FLOAT, roi_align.spatial_scale)}),
    .defaults.roi_align = {.output_height = 1, .output_width = 1, .spatial_scale = 1},
    .infer = infer_roi_align,
    .reference = reference_roi_align,
};

enum { BOXES, SCORES, MOST_KEPT, IOU_THRESHOLD, SCORE_THRESHOLD };

typedef struct candidate {
    int64_t index;
    float score, low[2], high[2], area;
} candidate;

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void read_box(const kn_call *call, int64_t first_box, candidate *box) {
    for (int i = 0; i < 2; i++) {
        int64_t at = 4 * (first_box + box->index) + i;
        float a = (float)kn_operand_real(&call->inputs[BOXES], at),
              b = (float)kn_operand_real(&call->inputs[BOXES], at + 2);
        box->low[i] = call->attrs->center_point_box ? a - b / 2 : fminf(a, b);
        box->high[i] = call->attrs->center_point_box ? a + b / 2 : fmaxf(a, b);
    }
    box->area = (box->high[0] - box->low[0]) * (box->high[1] - box->low[1]);
}

static bool overlaps(const candidate *a, const candidate *b, float threshold) {
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float length = KN_MIN(a->high[i], b->high[i]) - KN_MAX(a->low[i], b->low[i]);
        if (length <= 0)
            return false;
        shared *= length;
    }
    return shared / (a->area + b->area - shared) > threshold;
}

/* An input that is left out, or empty, gives `fallback`. */
static double setting(const kn_call *call, int input, double fallback) {
    bool given = kn_call_has(call, input) && kn_type_count(&call->inputs[input].type) > 0;
    return given ? kn_operand_real(&call->inputs[input], 0) : fallback;
}

/* Leaves the chosen boxes of one class of one image at the front of `boxes`, and counts them. */
static int64_t choose(const kn_call *call, int64_t list, candidate *boxes) {
    const kn_operand *scores = &call->inputs[SCORES];
    int64_t total = scores->type.dims[2], count = 0, kept = 0;
    double least = setting(call, SCORE_THRESHOLD, NAN), most = setting(call, MOST_KEPT, 0);
    float threshold = (float)setting(call, IOU_THRESHOLD, 0);
    for (int64_t i = 0; i < total; i++) {
        float score = (float)kn_operand_real(scores, list * total + i);
        if (!isnan(score) && !(score <= least))
            boxes[count++] = (candidate){i, score};
    }
    qsort(boxes, (size_t)count, sizeof *boxes, best_first);
    for (int64_t i = 0; i < count && (double)kept < most; i++) {
        read_box(call, list / scores->type.dims[1] * total, &boxes[i]);
        int64_t j = 0;
        while (j < kept && !overlaps(&boxes[j], &boxes[i], threshold))
            j++;
        if (j == kept)
            boxes[kept++] = boxes[i];
    }
    return kept;
}

/* `rows` may be NULL, to learn only their number. */
static kiln_status suppress(const kn_call *call, int64_t *rows, int64_t *count) {
    const kn_type *scores = &call->inputs[SCORES].type;
    double threshold = setting(call, IOU_THRESHOLD, 0);
    KN_REQUIRE(threshold >= 0 && threshold <= 1, KILN_ERROR_ARGUMENT,
               "`iou_threshold` is %g, and must be from 0 to 1", threshold);
    *count = 0;
    if (kn_type_count(scores) == 0)
        return KILN_OK;
    candidate *boxes = kn_alloc((size_t)scores->dims[2], sizeof *boxes);
    if (!boxes)
        return KILN_ERROR_MEMORY;
    for (int64_t list = 0; list < scores->dims[0] * scores->dims[1]; list++) {
        int64_t kept = choose(call, list, boxes);
        for (int64_t i = 0; rows && i < kept; i++) {
            *rows++ = list / scores->dims[1];
            *rows++ = list % scores->dims[1];
            *rows++ = boxes[i].index;
        }
        *count += kept;
    }
    kn_free(boxes);
    return KILN_OK;
}

static kiln_status infer_suppression(const kn_call *call) {
    const kn_type *boxes = &call->inputs[BOXES].type;
    kiln_dtype real = kn_dtype_is_float(boxes->dtype) ? boxes->dtype : KILN_FLOAT32;
    KN_TRY(kn_require_type(call, BOXES, "boxes",
                           (kn_type){real, 3, {KN_DIM_UNKNOWN, KN_DIM_UNKNOWN, 4}}));
    KN_TRY(kn_require_type(call, SCORES, "scores",
                           (kn_type){real, 3, {boxes->dims[0], KN_DIM_UNKNOWN, boxes->dims[1]}}));
    bool known = true;
    for (int i = 0; i < call->input_count; i++) {
        const kn_operand *input = &call->inputs[i];
        if (!kn_call_has(call, i))
            continue;
        int64_t count = kn_type_span(&input->type, 0, input->type.rank);
        KN_REQUIRE(i < MOST_KEPT || count <= 1, KILN_ERROR_TYPE,
                   "input %d must be one number, not %s", i, KN_INPUT_TEXT(call, i));
        known &= kn_type_is_static(&input->type) && (input->data || count == 0);
    }
    call->outputs[0].type = (kn_type){KILN_INT64, 2, {KN_DIM_UNKNOWN, 3}};
    return known ? suppress(call, NULL, &call->outputs[0].type.dims[0]) : KILN_OK;
}

static kiln_status reference_suppression(const kn_call *call) {
    int64_t count;
    return suppress(call, call->outputs[0].data, &count);
}

const kn_op kn_op_non_max_suppression = {
    .code = KN_OP_NON_MAX_SUPPRESSION,
    .name = "NonMaxSuppression",
    KN_ARITY(2, 5),
    .attrs = KN_ATTRS({KN_ATTR("center_point_box", INT, center_point_box)}),
    .infer = infer_suppression,
    .reference = reference_suppression,
};
