/* Col2Im, which adds overlapping blocks back into an image. */
#include <string.h>

#include "base/memory.h"
#include "ops/rules.h"
#include "ops/sums.h"
#include "ops/window.h"

enum { X, IMAGE_SHAPE, BLOCK_SHAPE };

/* The window is set only if the result's type comes out static. */
static kiln_status resolve(const kn_call *call, kn_type *y, kn_window *window) {
    const kn_type *x = &call->inputs[X].type;
    kn_sizes image, block;
    KN_TRY(kn_read_sizes(call, IMAGE_SHAPE, &image));
    KN_TRY(kn_read_sizes(call, BLOCK_SHAPE, &block));
    KN_REQUIRE(x->rank == 3 && kn_dtype_is_float(x->dtype), KILN_ERROR_TYPE,
               "the input %s must be floating-point, with three dimensions",
               KN_INPUT_TEXT(call, X));
    KN_REQUIRE(image.count == block.count && image.count <= KN_WINDOW_AXES, KILN_ERROR_UNSUPPORTED,
               "`image_shape` and `block_shape` must have one length, of at most %d",
               KN_WINDOW_AXES);
    *y = (kn_type){x->dtype, 2 + image.count, {x->dims[0], KN_DIM_UNKNOWN}};
    for (int i = 0; i < image.count; i++) {
        y->dims[2 + i] = image.at[i];
        KN_REQUIRE(image.dynamic >> i & 1 || (image.at[i] > 0 && image.at[i] <= KN_MAX_ELEMENTS),
                   KILN_ERROR_TYPE, "an image size of %" PRId64 " is out of range", image.at[i]);
    }
    if (block.dynamic)
        return KILN_OK;
    kn_window_attrs attrs = call->attrs->window;
    attrs.group = 1; /* blocks fit as a convolution's windows do */
    attrs.kernel_shape.count = block.count;
    memcpy(attrs.kernel_shape.at, block.at, sizeof block.at);
    KN_TRY(kn_window_resolve(&attrs, y, block.at, window));
    kn_type blocks = kn_window_output(window, y);
    KN_TRY(kn_type_check_size(&blocks));
    int64_t taps = window->axes[0].kernel * window->axes[1].kernel * window->axes[2].kernel, merged;
    KN_REQUIRE((x->dims[1] < 0 || x->dims[1] % taps == 0) &&
                   kn_dim_merge(x->dims[2], kn_type_span(&blocks, 2, blocks.rank), &merged),
               KILN_ERROR_TYPE, "the input %s does not hold the blocks of such an image",
               KN_INPUT_TEXT(call, X));
    y->dims[1] = x->dims[1] < 0 ? KN_DIM_UNKNOWN : x->dims[1] / taps;
    return KILN_OK;
}

static kiln_status infer_col2im(const kn_call *call) {
    kn_window window;
    return resolve(call, &call->outputs[0].type, &window);
}

/* Where a tap of a block lies in the image, or -1 in the padding. */
static int64_t pixel_of(const kn_window *window, int64_t block, int64_t tap) {
    int64_t pixel = 0, step = 1;
    for (int i = KN_WINDOW_AXES - 1; i >= 0; i--) {
        const kn_window_axis *axis = &window->axes[i];
        int64_t at = kn_window_position(axis, block % axis->output, tap % axis->kernel);
        if (at < 0 || at >= axis->input)
            return -1;
        pixel += at * step;
        step *= axis->input;
        block /= axis->output;
        tap /= axis->kernel;
    }
    return pixel;
}

static kiln_status reference_col2im(const kn_call *call) {
    const kn_operand *x = &call->inputs[X];
    kn_type y;
    kn_window window = {0};
    KN_TRY(resolve(call, &y, &window));
    KN_REQUIRE(y.dims[1] > 0, KILN_ERROR_ARGUMENT, "`block_shape` is not known");
    int64_t plane = kn_type_span(&y, 2, y.rank), blocks = x->type.dims[2];
    int64_t taps = x->type.dims[1] / y.dims[1];
    double *sums = kn_alloc((size_t)plane, sizeof *sums);
    if (!sums)
        return KILN_ERROR_MEMORY;
    for (int64_t channel = 0; channel < y.dims[0] * y.dims[1]; channel++) {
        memset(sums, 0, (size_t)plane * sizeof *sums);
        for (int64_t i = 0; i < taps * blocks; i++) {
            int64_t pixel = pixel_of(&window, i % blocks, i / blocks);
            if (pixel >= 0)
                sums[pixel] += kn_operand_real(x, channel * taps * blocks + i);
        }
        kn_store_reals(&call->outputs[0], channel * plane, plane, sums);
    }
    kn_free(sums);
    return KILN_OK;
}

const kn_op kn_op_col2im = {
    .code = KN_OP_COL2IM,
    .name = "Col2Im",
    KN_ARITY(3, 3),
    .attrs =
        KN_ATTRS({KN_ATTR("dilations", INTS, window.dilations)},
                 {KN_ATTR("pads", INTS, window.pads)}, {KN_ATTR("strides", INTS, window.strides)}),
    .infer = infer_col2im,
    .reference = reference_col2im,
};
