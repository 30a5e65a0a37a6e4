/* Pictures in memory, and decoding them. */
#ifndef KN_VISION_IMAGE_H
#define KN_VISION_IMAGE_H

#include "base/limits.h"
#include "base/status.h"

/* How to show stored pixels upright: mirror the stored axes, then exchange them. All zeros is
 * upright already. */
typedef struct kn_orientation {
    bool mirror_x, mirror_y, transpose;
} kn_orientation;

/* Dense rows of 8-bit pixels, as the file stores them. All zeros is an empty image. */
typedef struct kn_image {
    uint8_t *pixels;
    size_t width, height;
    size_t channels; /* 1 for grey, 3 for RGB */
    kn_orientation orientation;
} kn_image;

/* Checks the limits, then allocates a black, upright image. */
kiln_status kn_image_create(size_t width, size_t height, size_t channels, kn_image *image);
/* Leaves the image empty. */
void kn_image_free(kn_image *image);

/* Replaces RGB by its luma, in place. */
void kn_image_make_grey(kn_image *image);

static inline size_t kn_image_upright_width(const kn_image *image) {
    return image->orientation.transpose ? image->height : image->width;
}

static inline size_t kn_image_upright_height(const kn_image *image) {
    return image->orientation.transpose ? image->width : image->height;
}

/* Recognises the format by content. A failure leaves the image empty. */
kiln_status kn_image_decode(const uint8_t *data, size_t size, kn_image *image);

/* kn_image_decode's parts. The decoders take an empty image, and may fill it though they fail. */
kiln_status kn_jpeg_decode(const uint8_t *data, size_t size, kn_image *image);
kiln_status kn_png_decode(const uint8_t *data, size_t size, kn_image *image);
/* From an EXIF block, with or without its "Exif" prefix. Editors often mangle these blocks, so one
 * that cannot be read means upright, as it does to a viewer. */
kn_orientation kn_exif_orientation(const uint8_t *data, size_t size);

#endif
