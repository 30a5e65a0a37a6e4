/* Where a kn_preprocess comes from, and its form in a model's metadata. Whatever leaves this file
 * has been checked, so the transform trusts it. */
#include "vision/preprocess.h"

#include <math.h>
#include <string.h>

/* Files of every earlier version must still be read. A reader ignores keys that it does not know,
 * so a new key that changes the tensor needs a new version. */
#define FORMAT_VERSION 1

const char *const kn_color_names[] = {[KN_RGB] = "RGB", [KN_GRAY] = "gray", [KN_BGR] = "BGR", NULL};
static const char *const layouts[] = {"NCHW", "NHWC", NULL};
const char *const kn_interpolation_names[] = {
    [KN_BILINEAR] = "bilinear", [KN_BICUBIC] = "bicubic", NULL};
const char *const kn_fit_names[] = {
    [KN_CROP_CENTER] = "cover", [KN_CROP_SQUASH] = "stretch", [KN_CROP_BORDER] = "contain", NULL};
static const char *const timm_crop_modes[] = {
    [KN_CROP_CENTER] = "center", [KN_CROP_SQUASH] = "squash", [KN_CROP_BORDER] = "border", NULL};

kn_preprocess kn_preprocess_torchvision(void) {
    return (kn_preprocess){.channels = 3,
                           .height = 224,
                           .width = 224,
                           .resize_height = 256,
                           .resize_width = 256,
                           .crop_pct = 0.875,
                           .crop_mode = KN_CROP_CENTER,
                           .interpolation = KN_BILINEAR,
                           .mean = {0.485, 0.456, 0.406},
                           .std = {0.229, 0.224, 0.225}};
}

static kiln_status read_side(const json_t *value, const char *name, int *side) {
    double number = json_number_value(value);
    KN_REQUIRE(number >= 1 && number <= KN_PREPROCESS_MAX_SIDE && number == floor(number),
               KILN_ERROR_FORMAT, "`%s` must be a whole number from 1 to %d", name,
               KN_PREPROCESS_MAX_SIDE);
    *side = (int)number;
    return KILN_OK;
}

static kiln_status read_choice(const json_t *object, const char *key, const char *const *choices,
                               int *choice) {
    const char *text = json_string_value(json_object_get(object, key));
    for (*choice = 0; text && choices[*choice]; ++*choice)
        if (strcmp(text, choices[*choice]) == 0)
            return KILN_OK;
    if (text)
        kn_error_set("`%s` is \"%s\", and must be", key, text);
    else
        kn_error_set("`%s` must be", key);
    for (int i = 0; choices[i]; i++)
        kn_error_append("%s \"%s\"", i == 0 ? "" : choices[i + 1] ? "," : " or", choices[i]);
    return text ? KILN_ERROR_UNSUPPORTED : KILN_ERROR_FORMAT;
}

/* A list with a number for each channel, or one for all. */
static kiln_status read_channels(const json_t *object, const char *key, int channels,
                                 double *values) {
    const json_t *list = json_object_get(object, key);
    size_t count = json_array_size(list);
    KN_REQUIRE(count == 1 || count == (size_t)channels, KILN_ERROR_FORMAT,
               "`%s` must be a list of %s", key, channels == 1 ? "one number" : "three numbers");
    for (int c = 0; c < 3; c++) {
        const json_t *item = json_array_get(list, count == 1 ? 0 : (size_t)c);
        values[c] = json_number_value(item);
        KN_REQUIRE(json_is_number(item) && fabs(values[c]) <= 1e9, KILN_ERROR_FORMAT,
                   "`%s` must hold numbers from -1e9 to 1e9", key);
    }
    return KILN_OK;
}

static kiln_status read_std(const json_t *object, kn_preprocess *preprocess) {
    KN_TRY(read_channels(object, "std", preprocess->channels, preprocess->std));
    for (int c = 0; c < preprocess->channels; c++)
        KN_REQUIRE(preprocess->std[c] >= 1e-9, KILN_ERROR_FORMAT,
                   "`std` holds %g, and must be at least 1e-9", preprocess->std[c]);
    return KILN_OK;
}

static kiln_status read_crop_pct(const json_t *object, double *crop_pct) {
    *crop_pct = json_number_value(json_object_get(object, "crop_pct"));
    KN_REQUIRE(*crop_pct > 0, KILN_ERROR_FORMAT, "`crop_pct` must be a number above 0");
    return KILN_OK;
}

static kiln_status set_resize_side(double size, int *side) {
    KN_REQUIRE(size >= 1 && size < KN_PREPROCESS_MAX_SIDE + 1, KILN_ERROR_UNSUPPORTED,
               "pictures would be resized to a side of %g before the crop; it must be from 1 to %d",
               floor(size), KN_PREPROCESS_MAX_SIDE);
    *side = (int)size;
    return KILN_OK;
}

/* timm takes its default for anything that Python finds false. */
static bool timm_sets(const json_t *config, const char *key) {
    const json_t *value = json_object_get(config, key);
    return value && !json_is_null(value) &&
           !(json_is_number(value) && json_number_value(value) == 0) &&
           !(json_is_string(value) && json_string_length(value) == 0) &&
           !(json_is_array(value) && json_array_size(value) == 0);
}

static kiln_status read_timm_size(const json_t *size, kn_preprocess *preprocess) {
    KN_REQUIRE(json_array_size(size) == 3, KILN_ERROR_FORMAT,
               "`input_size` must be a list of channels, height and width");
    KN_TRY(read_side(json_array_get(size, 0), "input_size[0]", &preprocess->channels));
    KN_REQUIRE(preprocess->channels == 1 || preprocess->channels == 3, KILN_ERROR_UNSUPPORTED,
               "`input_size` has %d channels, and a picture gives 1 or 3", preprocess->channels);
    KN_TRY(read_side(json_array_get(size, 1), "input_size[1]", &preprocess->height));
    return read_side(json_array_get(size, 2), "input_size[2]", &preprocess->width);
}

kiln_status kn_preprocess_from_timm(const json_t *config, kn_preprocess *preprocess) {
    KN_REQUIRE(!config || json_is_null(config) || json_is_object(config), KILN_ERROR_FORMAT,
               "`pretrained_cfg` must be an object");
    /* timm's defaults are torchvision's, but for the filter. */
    kn_preprocess read = kn_preprocess_torchvision();
    int interpolation = KN_BICUBIC, crop_mode = KN_CROP_CENTER;
    if (timm_sets(config, "input_size"))
        KN_TRY(read_timm_size(json_object_get(config, "input_size"), &read));
    if (timm_sets(config, "interpolation"))
        KN_TRY(read_choice(config, "interpolation", kn_interpolation_names, &interpolation));
    if (timm_sets(config, "crop_mode"))
        KN_TRY(read_choice(config, "crop_mode", timm_crop_modes, &crop_mode));
    if (timm_sets(config, "crop_pct"))
        KN_TRY(read_crop_pct(config, &read.crop_pct));
    /* The default statistics are those of colour pictures. */
    if (timm_sets(config, "mean") || read.channels == 1)
        KN_TRY(read_channels(config, "mean", read.channels, read.mean));
    if (timm_sets(config, "std") || read.channels == 1)
        KN_TRY(read_std(config, &read));
    KN_TRY_IN(set_resize_side(read.height / read.crop_pct, &read.resize_height), "`crop_pct`");
    KN_TRY_IN(set_resize_side(read.width / read.crop_pct, &read.resize_width), "`crop_pct`");

    /* timm does not pass the configured filter on in this one case. */
    if (crop_mode == KN_CROP_CENTER && read.resize_height != read.resize_width)
        interpolation = KN_BILINEAR;
    read.interpolation = (kn_interpolation)interpolation;
    read.crop_mode = (kn_crop_mode)crop_mode;
    *preprocess = read;
    return KILN_OK;
}

static json_t *channel_list(const double *values, int channels) {
    return channels == 1 ? json_pack("[f]", values[0])
                         : json_pack("[fff]", values[0], values[1], values[2]);
}

kiln_status kn_preprocess_to_json(const kn_preprocess *preprocess, char **text) {
    /* The keys are in the order of the steps. */
    /* clang-format off */
    json_t *root = json_pack("{si ss s{si si ss ss} s{si si} si so so ss}",
        "version", FORMAT_VERSION,
        "color", kn_color_names[kn_preprocess_color(preprocess)],
        "resize",
            "height", preprocess->resize_height,
            "width", preprocess->resize_width,
            "fit", kn_fit_names[preprocess->crop_mode],
            "interpolation", kn_interpolation_names[preprocess->interpolation],
        "center_crop",
            "height", preprocess->height,
            "width", preprocess->width,
        "divide_by", 255,
        "mean", channel_list(preprocess->mean, preprocess->channels),
        "std", channel_list(preprocess->std, preprocess->channels),
        "layout", layouts[preprocess->is_channels_last]);
    /* clang-format on */
    if (preprocess->crop_pct > 0 &&
        json_object_set_new(root, "crop_pct", json_real(preprocess->crop_pct)) != 0) {
        json_decref(root);
        root = NULL;
    }
    return kn_json_finish(root, text);
}

static kiln_status read_version(const json_t *root) {
    KN_REQUIRE(json_is_object(root), KILN_ERROR_FORMAT, "it must be a JSON object");
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    KN_REQUIRE(version >= 1, KILN_ERROR_FORMAT, "`version` must be a whole number from 1");
    KN_REQUIRE(version <= FORMAT_VERSION, KILN_ERROR_UNSUPPORTED,
               "it is version %lld, and this netkiln reads up to version %d; use a newer one",
               (long long)version, FORMAT_VERSION);
    return KILN_OK;
}

static kiln_status read_document(kn_arena *arena, const char *text, kn_preprocess *preprocess) {
    json_t *root;
    KN_TRY(kn_json_parse(arena, text, strlen(text), &root));
    KN_TRY(read_version(root));

    kn_preprocess read = {0};
    int color, fit, interpolation, layout;
    const json_t *resize = json_object_get(root, "resize");
    const json_t *crop = json_object_get(root, "center_crop");
    KN_TRY(read_choice(root, "color", kn_color_names, &color));
    read.channels = color == KN_GRAY ? 1 : 3;
    read.is_bgr = color == KN_BGR;
    KN_TRY(read_side(json_object_get(resize, "height"), "resize.height", &read.resize_height));
    KN_TRY(read_side(json_object_get(resize, "width"), "resize.width", &read.resize_width));
    KN_TRY(read_choice(resize, "fit", kn_fit_names, &fit));
    read.crop_mode = (kn_crop_mode)fit;
    KN_TRY(read_choice(resize, "interpolation", kn_interpolation_names, &interpolation));
    read.interpolation = (kn_interpolation)interpolation;
    KN_TRY(read_side(json_object_get(crop, "height"), "center_crop.height", &read.height));
    KN_TRY(read_side(json_object_get(crop, "width"), "center_crop.width", &read.width));
    KN_REQUIRE(json_number_value(json_object_get(root, "divide_by")) == 255, KILN_ERROR_FORMAT,
               "`divide_by` must be 255; put any other scale into `mean` and `std`");
    KN_TRY(read_channels(root, "mean", read.channels, read.mean));
    KN_TRY(read_std(root, &read));
    KN_TRY(read_choice(root, "layout", layouts, &layout));
    read.is_channels_last = layout;
    if (json_object_get(root, "crop_pct"))
        KN_TRY(read_crop_pct(root, &read.crop_pct));
    *preprocess = read;
    return KILN_OK;
}

kiln_status kn_preprocess_from_json(const char *text, kn_preprocess *preprocess) {
    kn_arena arena = {0};
    kiln_status status = read_document(&arena, text, preprocess);
    kn_arena_free(&arena);
    KN_TRY_IN(status, "metadata " KN_PREPROCESS_KEY);
    return KILN_OK;
}

static kiln_status adapt_side(int64_t wanted, double crop_pct, int *side, int *resize_side) {
    if (wanted < 0)
        return KILN_OK;
    KN_REQUIRE(wanted >= 1 && wanted <= KN_PREPROCESS_MAX_SIDE, KILN_ERROR_UNSUPPORTED,
               "the input has a side of %lld, and pictures are prepared at sides from 1 to %d",
               (long long)wanted, KN_PREPROCESS_MAX_SIDE);
    if (wanted == *side)
        return KILN_OK;
    double size = crop_pct > 0 ? (double)wanted / crop_pct : (double)wanted * *resize_side / *side;
    *side = (int)wanted;
    return set_resize_side(fmax(size, 1), resize_side);
}

kiln_status kn_preprocess_adapt(kn_preprocess *preprocess, int64_t height, int64_t width) {
    kn_preprocess adapted = *preprocess;
    KN_TRY(adapt_side(height, adapted.crop_pct, &adapted.height, &adapted.resize_height));
    KN_TRY(adapt_side(width, adapted.crop_pct, &adapted.width, &adapted.resize_width));
    *preprocess = adapted;
    return KILN_OK;
}
