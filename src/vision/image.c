#include "vision/image.h"

#include <string.h>

#include "base/memory.h"
#include "base/util.h"

kiln_status kn_image_create(size_t width, size_t height, size_t channels, kn_image *image) {
    KN_REQUIRE(width <= KN_IMAGE_MAX_SIDE && height <= KN_IMAGE_MAX_SIDE &&
                   width * height <= KN_IMAGE_MAX_PIXELS,
               KILN_ERROR_UNSUPPORTED,
               "the picture is %zux%zu, and the limit is %lld pixels in all and %d on a side; "
               "scale it down first",
               width, height, (long long)KN_IMAGE_MAX_PIXELS, KN_IMAGE_MAX_SIDE);
    *image = (kn_image){kn_alloc(width * height, channels), width, height, channels};
    return image->pixels ? KILN_OK : KILN_ERROR_MEMORY;
}

void kn_image_free(kn_image *image) {
    kn_free(image->pixels);
    *image = (kn_image){0};
}

void kn_image_make_grey(kn_image *image) {
    if (image->channels == 1)
        return;
    uint8_t *pixels = image->pixels;
    for (size_t i = 0, count = image->width * image->height; i < count; i++) {
        /* ITU-R BT.601's 0.299, 0.587 and 0.114, in units of 2^-16. */
        const uint8_t *rgb = pixels + 3 * i;
        pixels[i] = (uint8_t)((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16);
    }
    image->channels = 1;
}

typedef struct image_format {
    const char *name;
    size_t offset;
    const char *signature;
    size_t length;
    /* NULL for a format that is known only so that the error can name it. */
    kiln_status (*decode)(const uint8_t *data, size_t size, kn_image *image);
} image_format;

#define SIGNATURE(offset, text) offset, text, sizeof(text) - 1

static const image_format formats[] = {
    {"JPEG", SIGNATURE(0, "\xFF\xD8\xFF"), kn_jpeg_decode},
    {"PNG", SIGNATURE(0, "\x89PNG"), kn_png_decode},
    {"GIF", SIGNATURE(0, "GIF8")},
    {"WebP", SIGNATURE(8, "WEBP")},
    {"BMP", SIGNATURE(0, "BM")},
    {"TIFF", SIGNATURE(0, "II*\0")},
    {"TIFF", SIGNATURE(0, "MM\0*")},
    {"TIFF", SIGNATURE(0, "II+\0")},
    {"TIFF", SIGNATURE(0, "MM\0+")},
    {"HEIC", SIGNATURE(4, "ftyphei")},
    {"HEIC", SIGNATURE(4, "ftyphev")},
    {"HEIC or another HEIF format", SIGNATURE(4, "ftypmif1")},
    {"HEIC or another HEIF format", SIGNATURE(4, "ftypmsf1")},
    {"AVIF", SIGNATURE(4, "ftypavi")},
    {"JPEG 2000", SIGNATURE(4, "jP  ")},
    {"JPEG XL", SIGNATURE(4, "JXL ")},
    {"JPEG XL", SIGNATURE(0, "\xFF\x0A")},
};

kiln_status kn_image_decode(const uint8_t *data, size_t size, kn_image *image) {
    *image = (kn_image){0};
    KN_REQUIRE(size > 0, KILN_ERROR_FORMAT, "the file is empty");
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++) {
        const image_format *format = &formats[i];
        if (size < format->offset + format->length ||
            memcmp(data + format->offset, format->signature, format->length) != 0)
            continue;
        KN_REQUIRE(format->decode, KILN_ERROR_UNSUPPORTED,
                   "the picture is %s, which netkiln does not read; convert it to JPEG or PNG",
                   format->name);
        kiln_status status = format->decode(data, size, image);
        if (status != KILN_OK)
            kn_image_free(image);
        return status;
    }
    return kn_fail(KILN_ERROR_FORMAT, "not a JPEG or PNG picture");
}
