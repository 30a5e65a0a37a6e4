/* The filter is separable: one pass along each axis, rounded to 8 bits in between, with weights in
 * fixed point. All of that shows in the result, so all of it is as Pillow has it.
 *
 * A rotated photograph is never copied upright. The weights are worked out for the upright picture,
 * then mirrored and applied along whichever stored axis they belong to. */
#include "vision/resize.h"

#include <math.h>

#include "base/arena.h"
#include "base/util.h"

/* 8 bits of pixel, and 2 to spare for a sign and the cubic's overshoot, fill an int32_t. */
#define WEIGHT_BITS 22
#define HALF ((int32_t)1 << (WEIGHT_BITS - 1))
/* Bytes that the pass down the columns sums at once; a fixed count lets compilers vectorise it. */
#define BLOCK 32

/* The source pixels that make one resized pixel. */
typedef struct filter_taps {
    size_t first, count; /* `first` counts from the axis_filter's */
    int32_t *weights;
} filter_taps;

typedef struct axis_filter {
    filter_taps *taps;
    size_t outputs;
    size_t first, count; /* the source pixels that any output reads */
} axis_filter;

/* Rows of pixels inside an image. */
typedef struct region {
    const uint8_t *pixels;
    size_t width, height, stride;
} region;

static double kernel(kn_interpolation interpolation, double distance) {
    double x = fabs(distance);
    if (interpolation == KN_BILINEAR)
        return x < 1 ? 1 - x : 0;
    /* Keys' cubic with a = -0.5. */
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

/* Fills in weights that sum to one. The kernel is stretched by 1 / `narrowing`. */
static void weigh(kn_interpolation interpolation, double centre, double narrowing, bool mirror,
                  double *scratch, filter_taps *taps) {
    double sum = 0;
    for (size_t k = 0; k < taps->count; k++) {
        scratch[k] = kernel(interpolation, ((double)(taps->first + k) - centre + 0.5) * narrowing);
        sum += scratch[k];
    }
    for (size_t k = 0; k < taps->count; k++) {
        double weight = scratch[k] / sum * (1 << WEIGHT_BITS);
        taps->weights[mirror ? taps->count - 1 - k : k] = (int32_t)(weight + copysign(0.5, weight));
    }
}

static kiln_status make_filter(kn_arena *arena, kn_interpolation interpolation, size_t length,
                               bool mirror, kn_crop window, axis_filter *filter) {
    double scale = (double)length / (double)window.length;
    /* Shrinking widens the kernel, so that every source pixel counts. */
    double stretch = KN_MAX(scale, 1.0);
    double radius = (interpolation == KN_BICUBIC ? 2 : 1) * stretch;
    /* At an unchanged length, a radius of half a pixel leaves the one tap that is not zero. */
    if (length == window.length)
        radius = 0.5;
    size_t most_taps = KN_MIN(2 * (size_t)ceil(radius) + 1, length);

    filter_taps *taps = kn_arena_alloc(arena, window.count, sizeof *taps);
    int32_t *weights = kn_arena_alloc(arena, window.count * most_taps, sizeof *weights);
    double *scratch = kn_arena_alloc(arena, most_taps, sizeof *scratch);
    if (!taps || !weights || !scratch)
        return KILN_ERROR_MEMORY;

    size_t lowest = length, highest = 0;
    for (size_t i = 0; i < window.count; i++) {
        double centre = ((double)(window.first + i) + 0.5) * scale;
        size_t first = (size_t)fmax(centre - radius + 0.5, 0);
        size_t end = (size_t)fmin(centre + radius + 0.5, (double)length);
        taps[i] = (filter_taps){first, end - first, weights + i * most_taps};
        weigh(interpolation, centre, 1 / stretch, mirror, scratch, &taps[i]);
        if (mirror)
            taps[i].first = length - end;
        lowest = KN_MIN(lowest, taps[i].first);
        highest = KN_MAX(highest, taps[i].first + taps[i].count);
    }
    for (size_t i = 0; i < window.count; i++)
        taps[i].first -= lowest;
    *filter = (axis_filter){taps, window.count, lowest, highest - lowest};
    return KILN_OK;
}

static inline uint8_t to_level(int32_t sum) {
    int32_t level = (sum + HALF) >> WEIGHT_BITS;
    return (uint8_t)(level < 0 ? 0 : level > 255 ? 255 : level);
}

static void filter_grey_row(const uint8_t *row, const axis_filter *filter, uint8_t *target) {
    for (size_t x = 0; x < filter->outputs; x++) {
        const filter_taps *taps = &filter->taps[x];
        int32_t sum = 0;
        for (size_t k = 0; k < taps->count; k++)
            sum += row[taps->first + k] * taps->weights[k];
        target[x] = to_level(sum);
    }
}

static void filter_rgb_row(const uint8_t *row, const axis_filter *filter, uint8_t *target) {
    for (size_t x = 0; x < filter->outputs; x++, target += 3) {
        const filter_taps *taps = &filter->taps[x];
        const uint8_t *pixel = row + 3 * taps->first;
        int32_t red = 0, green = 0, blue = 0;
        for (size_t k = 0; k < taps->count; k++, pixel += 3) {
            red += pixel[0] * taps->weights[k];
            green += pixel[1] * taps->weights[k];
            blue += pixel[2] * taps->weights[k];
        }
        target[0] = to_level(red);
        target[1] = to_level(green);
        target[2] = to_level(blue);
    }
}

static region filter_rows(region source, size_t channels, const axis_filter *filter,
                          uint8_t *target) {
    size_t stride = filter->outputs * channels;
    for (size_t y = 0; y < source.height; y++) {
        const uint8_t *row = source.pixels + y * source.stride;
        (channels == 1 ? filter_grey_row : filter_rgb_row)(row, filter, target + y * stride);
    }
    return (region){target, filter->outputs, source.height, stride};
}

static inline __attribute__((always_inline)) void sum_columns(const uint8_t *top, size_t stride,
                                                              const filter_taps *taps, size_t count,
                                                              uint8_t *restrict target) {
    int32_t sums[BLOCK] = {0};
    for (size_t k = 0; k < taps->count; k++) {
        const uint8_t *row = top + k * stride;
        for (size_t i = 0; i < count; i++)
            sums[i] += row[i] * taps->weights[k];
    }
    for (size_t i = 0; i < count; i++)
        target[i] = to_level(sums[i]);
}

static region filter_columns(region source, size_t channels, const axis_filter *filter,
                             uint8_t *target) {
    size_t bytes = source.width * channels;
    for (size_t y = 0; y < filter->outputs; y++) {
        const filter_taps *taps = &filter->taps[y];
        const uint8_t *top = source.pixels + taps->first * source.stride;
        uint8_t *row = target + y * bytes;
        size_t i = 0;
        for (; i + BLOCK <= bytes; i += BLOCK)
            sum_columns(top + i, source.stride, taps, BLOCK, row + i);
        if (i < bytes)
            sum_columns(top + i, source.stride, taps, bytes - i, row + i);
    }
    return (region){target, source.width, filter->outputs, bytes};
}

/* Pillow 13's choice. It also keeps the picture between the passes small. */
static bool resizes_height_first(const kn_image *source, kn_crop x, kn_crop y) {
    int64_t rows_lost = (int64_t)kn_image_upright_height(source) - (int64_t)y.length;
    int64_t columns_lost = (int64_t)kn_image_upright_width(source) - (int64_t)x.length;
    return rows_lost > 0 && rows_lost > 2 * columns_lost;
}

static kiln_status resize(kn_arena *arena, const kn_image *source, kn_interpolation interpolation,
                          kn_crop x, kn_crop y, kn_image *result) {
    kn_orientation turn = source->orientation;
    axis_filter across, down;
    KN_TRY(make_filter(arena, interpolation, source->width, turn.mirror_x, turn.transpose ? y : x,
                       &across));
    KN_TRY(make_filter(arena, interpolation, source->height, turn.mirror_y, turn.transpose ? x : y,
                       &down));

    size_t channels = source->channels, stride = source->width * channels;
    region part = {source->pixels + down.first * stride + across.first * channels, across.count,
                   down.count, stride};
    bool down_first = resizes_height_first(source, x, y) != turn.transpose;
    uint8_t *between = kn_arena_alloc(
        arena, down_first ? part.width * down.outputs : across.outputs * part.height, channels);
    if (!between)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_image_create(across.outputs, down.outputs, channels, result));
    result->orientation.transpose = turn.transpose;

    if (down_first) {
        part = filter_columns(part, channels, &down, between);
        filter_rows(part, channels, &across, result->pixels);
    } else {
        part = filter_rows(part, channels, &across, between);
        filter_columns(part, channels, &down, result->pixels);
    }
    return KILN_OK;
}

kiln_status kn_image_resize(const kn_image *source, kn_interpolation interpolation, kn_crop x,
                            kn_crop y, kn_image *result) {
    *result = (kn_image){0};
    kn_arena arena = {0};
    kiln_status status = resize(&arena, source, interpolation, x, y, result);
    kn_arena_free(&arena);
    return status;
}
