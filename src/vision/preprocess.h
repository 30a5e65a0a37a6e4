/* How a picture becomes a network's input: resize, take the centre, scale to 0..1 and normalise,
 * with the arithmetic of timm's evaluation transform. docs/images.md is the specification. */
#ifndef KN_VISION_PREPROCESS_H
#define KN_VISION_PREPROCESS_H

#include "base/json.h"
#include "tensor/type.h"
#include "vision/resize.h"

/* The metadata key under which a model carries kn_preprocess_to_json's text. */
#define KN_PREPROCESS_KEY "netkiln.preprocess"

/* How the picture meets the resize box. The names are timm's. */
typedef enum kn_crop_mode {
    KN_CROP_CENTER, /* keeps its proportions and covers the box */
    KN_CROP_SQUASH, /* takes the box's proportions */
    KN_CROP_BORDER, /* keeps its proportions and fits inside; the rest is the mean colour */
} kn_crop_mode;

typedef struct kn_preprocess {
    int channels; /* 1 for grey, 3 for colour */
    bool is_bgr, is_channels_last;
    int height, width;
    int resize_height, resize_width;
    double crop_pct; /* what the resize box was derived from, for kn_preprocess_adapt; or 0 */
    kn_crop_mode crop_mode;
    kn_interpolation interpolation;
    double mean[3], std[3]; /* of values from 0 to 1; a lone number fills all three */
} kn_preprocess;

enum { KN_RGB, KN_GRAY, KN_BGR };
static inline int kn_preprocess_color(const kn_preprocess *preprocess) {
    return preprocess->channels == 1 ? KN_GRAY : preprocess->is_bgr ? KN_BGR : KN_RGB;
}

/* The metadata's words for each colour, kn_crop_mode and kn_interpolation; each ends with NULL. */
extern const char *const kn_color_names[], *const kn_fit_names[], *const kn_interpolation_names[];

/* torchvision's ImageNet default: 256, 224, bilinear. */
kn_preprocess kn_preprocess_torchvision(void);

/* From the `pretrained_cfg` object of a timm config.json, or the root of an older, flat one. What
 * is absent or null takes timm's default, and so does everything if `config` is NULL. */
kiln_status kn_preprocess_from_timm(const json_t *config, kn_preprocess *preprocess);

/* The metadata's text, for kn_free. */
kiln_status kn_preprocess_to_json(const kn_preprocess *preprocess, char **text);
kiln_status kn_preprocess_from_json(const char *text, kn_preprocess *preprocess);

/* Applies the user's settings, each KEY=VALUE, for a model that takes `input`. `preprocess` is all
 * zeros if the model carries none. It is in settings.c. */
kiln_status kn_preprocess_set(kn_preprocess *preprocess, const char *const *settings,
                              const kn_type *input);

/* Changes the input's size, and keeps the share of the picture that the crop takes. A size below 0,
 * which is how a dynamic dimension reads, stays as it is. A failure changes nothing. */
kiln_status kn_preprocess_adapt(kn_preprocess *preprocess, int64_t height, int64_t width);

/* Decodes a JPEG or PNG file into a float32 batch of one. Messages name the file. */
kiln_status kn_preprocess_file(const kn_preprocess *preprocess, const char *path,
                               kiln_tensor **tensor);

#endif
