/* From a picture to a tensor. Where sizes and offsets are rounded, it is as timm and torchvision
 * round them: a crop that is off by one pixel is a different input. */
#include <math.h>

#include "base/util.h"
#include "tensor/tensor.h"
#include "vision/preprocess.h"

/* Python's round(): ties go to even. */
static size_t round_to_even(double value) {
    return (size_t)(value - remainder(value, 1));
}

static void choose_size(const kn_preprocess *preprocess, size_t *width, size_t *height) {
    size_t box_width = (size_t)preprocess->resize_width;
    size_t box_height = (size_t)preprocess->resize_height;
    if (preprocess->crop_mode == KN_CROP_SQUASH) {
        *width = box_width;
        *height = box_height;
    } else if (preprocess->crop_mode == KN_CROP_CENTER && box_width == box_height) {
        /* torchvision's Resize truncates the long side, where timm's own, below, rounds. */
        size_t short_side = KN_MIN(*width, *height);
        *width = *width * box_width / short_side;
        *height = *height * box_height / short_side;
    } else {
        double across = (double)*width / (double)box_width;
        double down = (double)*height / (double)box_height;
        double ratio =
            preprocess->crop_mode == KN_CROP_BORDER ? fmax(across, down) : fmin(across, down);
        *width = round_to_even(fmax((double)*width / ratio, 1));
        *height = round_to_even(fmax((double)*height / ratio, 1));
    }
}

/* The middle `wanted` pixels of `length`, or all of them if there are fewer. */
static kn_crop centre_window(size_t length, size_t wanted) {
    if (length <= wanted)
        return (kn_crop){length, 0, length};
    return (kn_crop){length, round_to_even((double)(length - wanted) / 2), wanted};
}

/* Writes one channel, with `crop` in its middle. */
static void write_plane(const kn_preprocess *preprocess, const kn_image *crop, int channel,
                        float *plane) {
    double mean = preprocess->mean[channel];
    float values[256];
    for (int level = 0; level < 256; level++)
        values[level] = ((float)level / 255 - (float)mean) / (float)preprocess->std[channel];

    size_t width = (size_t)preprocess->width, height = (size_t)preprocess->height;
    size_t columns = kn_image_upright_width(crop), rows = kn_image_upright_height(crop);
    if (columns < width || rows < height) {
        bool border = preprocess->crop_mode == KN_CROP_BORDER;
        float padding = values[border ? round_to_even(255 * fmin(fmax(mean, 0), 1)) : 0];
        for (size_t i = 0; i < width * height; i++)
            plane[i] = padding;
    }

    size_t stride = crop->width * crop->channels;
    size_t x_step = crop->orientation.transpose ? stride : crop->channels;
    size_t y_step = crop->orientation.transpose ? crop->channels : stride;
    const uint8_t *source = crop->pixels + (crop->channels == 1  ? 0
                                            : preprocess->is_bgr ? 2 - channel
                                                                 : channel);
    float *target = plane + (height - rows) / 2 * width + (width - columns) / 2;
    for (size_t y = 0; y < rows; y++)
        for (size_t x = 0; x < columns; x++)
            target[y * width + x] = values[source[y * y_step + x * x_step]];
}

static kiln_status make_tensor(const kn_preprocess *preprocess, const kn_image *crop,
                               kiln_tensor **tensor) {
    kn_type type = {
        KILN_FLOAT32, 4, {1, preprocess->channels, preprocess->height, preprocess->width}};
    KN_TRY(kn_tensor_new(&type, tensor));
    size_t plane_size = (size_t)preprocess->height * (size_t)preprocess->width;
    for (int c = 0; c < preprocess->channels; c++)
        write_plane(preprocess, crop, c, (float *)(*tensor)->data + (size_t)c * plane_size);
    if (!preprocess->is_channels_last)
        return KILN_OK;
    kiln_tensor *planes = *tensor;
    type = (kn_type){
        KILN_FLOAT32, 4, {1, preprocess->height, preprocess->width, preprocess->channels}};
    int64_t strides[] = {0, preprocess->width, 1, (int64_t)plane_size};
    kiln_status status = kn_tensor_gather(&type, planes->data, strides, tensor);
    kiln_tensor_release(planes);
    return status;
}

static kiln_status transform(const kn_preprocess *preprocess, kn_image *image,
                             kiln_tensor **tensor) {
    if (preprocess->channels == 1)
        kn_image_make_grey(image);
    size_t width = kn_image_upright_width(image), height = kn_image_upright_height(image);
    choose_size(preprocess, &width, &height);
    kn_image crop;
    KN_TRY(kn_image_resize(image, preprocess->interpolation,
                           centre_window(width, (size_t)preprocess->width),
                           centre_window(height, (size_t)preprocess->height), &crop));
    kiln_status status = make_tensor(preprocess, &crop, tensor);
    kn_image_free(&crop);
    return status;
}

kiln_status kn_preprocess_file(const kn_preprocess *preprocess, const char *path,
                               kiln_tensor **tensor) {
    *tensor = NULL;
    kn_file *file;
    KN_TRY(kn_file_map(path, &file));
    kn_image image;
    kiln_status status = kn_image_decode(file->data, file->size, &image);
    kn_file_release(file);
    if (status == KILN_OK)
        status = transform(preprocess, &image, tensor);
    kn_image_free(&image);
    KN_TRY_IN(status, "%s", path);
    return KILN_OK;
}
