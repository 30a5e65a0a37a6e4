/* Preprocessing as the user states it, in settings of the form KEY=VALUE. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"
#include "vision/preprocess.h"

enum { SIZE, RESIZE, FIT, INTERPOLATION, COLOR, RANGE, MEAN, STD, KEYS };
static const char *const keys[KEYS] = {"size",  "resize", "fit",  "interpolation",
                                       "color", "range",  "mean", "std"};

static kiln_status sort_settings(const char *const *settings, const char *values[KEYS]) {
    for (; *settings; settings++) {
        size_t length = strcspn(*settings, "="), key = 0;
        while (key < KEYS &&
               (strlen(keys[key]) != length || strncmp(keys[key], *settings, length) != 0))
            key++;
        KN_REQUIRE(key < KEYS && (*settings)[length], KILN_ERROR_ARGUMENT,
                   "'%s' must set size, resize, fit, interpolation, color, range, mean or std, as "
                   "KEY=VALUE",
                   *settings);
        values[key] = *settings + length + 1;
    }
    return KILN_OK;
}

/* strtod would take the decimal mark from the caller's locale. `*count` is 0 for bad text. */
static kiln_status parse_numbers(const char *text, double numbers[3], size_t *count) {
    kn_arena arena = {0};
    json_t *list = NULL;
    const char *bracketed = kn_arena_printf(&arena, "[%s]", text);
    kiln_status status =
        bracketed ? kn_json_parse(&arena, bracketed, strlen(bracketed), &list) : KILN_ERROR_MEMORY;
    *count = json_array_size(list) <= 3 ? json_array_size(list) : 0;
    for (size_t i = 0; i < *count; i++) {
        numbers[i] = json_number_value(json_array_get(list, i));
        if (!json_is_number(json_array_get(list, i)) || fabs(numbers[i]) > 1e6)
            *count = 0;
    }
    kn_arena_free(&arena);
    return status == KILN_ERROR_MEMORY ? status : KILN_OK;
}

static kiln_status parse_box(const char *const values[KEYS], int key, int *height, int *width) {
    if (!values[key])
        return KILN_OK;
    char *end;
    long first = strtol(values[key], &end, 10);
    long second = *end == 'x' || *end == ',' ? strtol(end + 1, &end, 10) : first;
    KN_REQUIRE(!*end && KN_MIN(first, second) >= 1 &&
                   KN_MAX(first, second) <= KN_PREPROCESS_MAX_SIDE,
               KILN_ERROR_ARGUMENT, "--%s takes a side or HEIGHTxWIDTH, from 1 to %d, not '%s'",
               keys[key], KN_PREPROCESS_MAX_SIDE, values[key]);
    *height = (int)first;
    *width = (int)second;
    return KILN_OK;
}

static kiln_status parse_choice(const char *const values[KEYS], int key, const char *const *choices,
                                int *choice) {
    if (!values[key])
        return KILN_OK;
    for (*choice = 0; choices[*choice]; ++*choice)
        if (strcasecmp(values[key], choices[*choice]) == 0)
            return KILN_OK;
    kn_error_set("--%s takes", keys[key]);
    for (int i = 0; choices[i]; i++)
        kn_error_append("%s %s", !i ? "" : choices[i + 1] ? "," : " or", choices[i]);
    kn_error_append(", not '%s'", values[key]);
    return KILN_ERROR_ARGUMENT;
}

static kiln_status parse_statistic(const char *const values[KEYS], int key, int channels,
                                   double range, double *statistic) {
    double numbers[3];
    size_t count;
    if (!values[key])
        return KILN_OK;
    KN_TRY(parse_numbers(values[key], numbers, &count));
    KN_REQUIRE(count == 1 || count == (size_t)channels, KILN_ERROR_ARGUMENT,
               "--%s takes one number%s, not '%s'", keys[key],
               channels == 3 ? " or three, as 0.485,0.456,0.406" : "", values[key]);
    for (int c = 0; c < 3; c++) {
        statistic[c] = numbers[count == 1 ? 0 : c] / range;
        KN_REQUIRE(key == MEAN || statistic[c] >= 1e-9, KILN_ERROR_ARGUMENT,
                   "--std must be above 0");
        KN_REQUIRE(statistic[c] <= 1 || values[RANGE], KILN_ERROR_ARGUMENT,
                   "--%s is above 1, but pixels run from 0 to 1; add --range 255", keys[key]);
    }
    return KILN_OK;
}

static kiln_status apply_sizes(const char *const values[KEYS], const kn_type *input,
                               kn_preprocess *preprocess) {
    const int64_t *sides = input->dims + (preprocess->is_channels_last ? 1 : 2);
    int height = preprocess->height, width = preprocess->width;
    if (!height && sides[0] > 0 && sides[1] > 0 &&
        KN_MAX(sides[0], sides[1]) <= KN_PREPROCESS_MAX_SIDE) {
        height = (int)sides[0];
        width = (int)sides[1];
    }
    KN_TRY(parse_box(values, SIZE, &height, &width));
    KN_REQUIRE(height, KILN_ERROR_ARGUMENT,
               "the model takes pictures of any size, so it needs --size");
    KN_REQUIRE((sides[0] < 0 || sides[0] == height) && (sides[1] < 0 || sides[1] == width),
               KILN_ERROR_TYPE, "the size is %dx%d, but the model takes %s; see --shape", height,
               width, kn_type_text(input, NULL).text);
    if (!preprocess->height) {
        preprocess->height = preprocess->resize_height = height;
        preprocess->width = preprocess->resize_width = width;
    }
    KN_TRY(kn_preprocess_adapt(preprocess, height, width));
    if (values[RESIZE])
        preprocess->crop_pct = 0;
    return parse_box(values, RESIZE, &preprocess->resize_height, &preprocess->resize_width);
}

static bool is_channel_count(int64_t dim) {
    return dim == 1 || dim == 3;
}

static kiln_status start_from_input(const char *const values[KEYS], const kn_type *input,
                                    kn_preprocess *preprocess) {
    KN_REQUIRE(values[MEAN] && values[STD], KILN_ERROR_ARGUMENT,
               "the model carries no preprocessing, so it needs both --mean and --std; for pixels "
               "from 0 to 1, give 0 and 1");
    bool is_last = !is_channel_count(input->dims[1]) && is_channel_count(input->dims[3]);
    *preprocess = (kn_preprocess){
        .channels = input->dims[is_last ? 3 : 1] == 1 ? 1 : 3,
        .is_channels_last = is_last,
        .crop_mode = values[RESIZE] ? KN_CROP_CENTER : KN_CROP_SQUASH,
        .interpolation = KN_BILINEAR,
    };
    return KILN_OK;
}

kiln_status kn_preprocess_set(kn_preprocess *preprocess, const char *const *settings,
                              const kn_type *input) {
    static const char *const ranges[] = {"1", "255", NULL};
    const char *values[KEYS] = {0};
    KN_TRY(sort_settings(settings, values));
    KN_REQUIRE(input->rank == 4, KILN_ERROR_TYPE,
               "the model takes %s, which is not a batch of pictures",
               kn_type_text(input, NULL).text);
    /* Pixels from 0 to 1 would be rounded to black and white. */
    KN_REQUIRE(input->dtype != KILN_UINT8 || values[RANGE] ||
                   (preprocess->channels && !values[MEAN] && !values[STD]),
               KILN_ERROR_ARGUMENT,
               "the model takes uint8, so it needs --range; for the pixels as they are, give "
               "--range 255 --mean 0 --std 1");
    if (!preprocess->channels)
        KN_TRY(start_from_input(values, input, preprocess));
    int color = kn_preprocess_color(preprocess), range = 0;
    int fit = (int)preprocess->crop_mode, interpolation = (int)preprocess->interpolation;
    KN_TRY(parse_choice(values, COLOR, kn_color_names, &color));
    KN_TRY(parse_choice(values, FIT, kn_fit_names, &fit));
    KN_TRY(parse_choice(values, INTERPOLATION, kn_interpolation_names, &interpolation));
    KN_TRY(parse_choice(values, RANGE, ranges, &range));
    KN_REQUIRE(!values[RANGE] || (values[MEAN] && values[STD]), KILN_ERROR_ARGUMENT,
               "--range gives the unit of --mean and --std, so it needs both");
    int64_t channels = input->dims[preprocess->is_channels_last ? 3 : 1];
    preprocess->channels = color == KN_GRAY ? 1 : 3;
    KN_REQUIRE(channels < 0 || channels == preprocess->channels, KILN_ERROR_TYPE,
               "the model takes %s, and a picture in %s has %d channel%s",
               kn_type_text(input, NULL).text, kn_color_names[color], preprocess->channels,
               color == KN_GRAY ? "" : "s");
    preprocess->is_bgr = color == KN_BGR;
    preprocess->crop_mode = (kn_crop_mode)fit;
    preprocess->interpolation = (kn_interpolation)interpolation;
    KN_TRY(parse_statistic(values, MEAN, preprocess->channels, range ? 255 : 1, preprocess->mean));
    KN_TRY(parse_statistic(values, STD, preprocess->channels, range ? 255 : 1, preprocess->std));
    return apply_sizes(values, input, preprocess);
}
