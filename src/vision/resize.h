/* Antialiased resizing that gives Pillow's grey levels exactly. */
#ifndef KN_VISION_RESIZE_H
#define KN_VISION_RESIZE_H

#include "vision/image.h"

typedef enum kn_interpolation { KN_BILINEAR, KN_BICUBIC } kn_interpolation;

/* One axis of a resized picture: its whole length, and the part that is wanted. That part is not
 * empty and lies inside. */
typedef struct kn_crop {
    size_t length;
    size_t first, count;
} kn_crop;

/* Turns `source` upright, resizes it, and gives the window. Time and memory depend on the window
 * and the source pixels under it, never on the whole resized length. The result is not mirrored,
 * but is still stored transposed if `source` was. A failure leaves it empty. */
kiln_status kn_image_resize(const kn_image *source, kn_interpolation interpolation, kn_crop x,
                            kn_crop y, kn_image *result);

#endif
