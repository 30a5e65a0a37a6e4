/* Convolutions, pools and resizing. */
#include <math.h>

#include "formats/mindir/reading.h"

enum { PAD, SAME, VALID, CALCULATED };

/* The operand with its channels second. */
static kn_value *images(kn_ms_call *call, const char *name) {
    kn_value *x = kn_ms_tensor(call, name);
    if (x->type.rank != 4 && x->type.rank != 5)
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_TYPE, "`%s` is %s, and not a batch of images",
                             name, kn_type_text(&x->type, &call->b.graph->symbols).text);
    return kn_ms_is_channels_last(call) ? kn_spell_move_axis(&call->b, x, x->type.rank - 1, 1) : x;
}

static kn_value *in_own_layout(kn_ms_call *call, kn_value *y) {
    return kn_ms_is_channels_last(call) ? kn_spell_move_axis(&call->b, y, 1, y->type.rank - 1) : y;
}

/* A number for each spatial axis. The file has one for all, one each, or ones in front of those. */
static kn_ints per_axis(kn_ms_call *call, const char *name, int axes, int64_t fallback) {
    kn_ints given = kn_ms_ints(call, name), list = {axes};
    /* MaxPoolWithArgmax has (1, height, width, 1) in either layout. */
    bool ends_in_channels =
        given.at[1] != 1 || (strcmp(call->row->name, "MaxPoolWithArgmax") == 0 && given.at[3] == 1);
    int skipped = given.count == axes + 2 && ends_in_channels ? 1 : given.count - axes;
    for (int i = 0; i < axes; i++)
        list.at[i] = !given.count ? fallback : given.at[skipped < 0 ? 0 : skipped + i];
    return list;
}

/* MindSpore lists each axis's beginning and end together. */
static kn_ints explicit_pads(kn_ms_call *call, int axes) {
    kn_ints given = kn_ms_ints(call, "pad_list"), pads = {2 * axes};
    if (given.count != 2 * axes || given.at[0] < 0)
        given = kn_ms_ints(call, "pad");
    for (int i = 0; i < axes && given.count; i++) {
        bool has_pairs = given.count == 2 * axes;
        pads.at[i] = given.at[has_pairs ? 2 * i : 0];
        pads.at[axes + i] = given.at[has_pairs ? 2 * i + 1 : 0];
    }
    return pads;
}

static int64_t extent(const kn_window_attrs *window, int axis) {
    return (window->kernel_shape.at[axis] - 1) * window->dilations.at[axis] + 1;
}

static int pad_mode(kn_ms_call *call) {
    int mode = kn_ms_choice(call, "pad_mode", "pad same valid calculated", VALID);
    return mode == CALCULATED ? PAD : mode;
}

/* The kernel's shape is the weight's, if there is one. */
static kn_window_attrs read_window(kn_ms_call *call, const kn_value *x, const kn_value *w) {
    int axes = KN_MAX(x->type.rank - 2, 0), mode = pad_mode(call);
    kn_window_attrs window = {per_axis(call, "kernel_size", axes, 1),
                              per_axis(call, "strides", axes, 1),
                              per_axis(call, "dilation", axes, 1),
                              {2 * axes},
                              .group = kn_ms_int(call, "group", 1)};
    bool strides = false;
    for (int i = 0; i < axes; i++) {
        if (w && w->type.dims[2 + i] <= INT32_MAX)
            window.kernel_shape.at[i] = w->type.dims[2 + i];
        strides = strides || window.strides.at[i] != 1;
    }
    if (mode == PAD) {
        window.pads = explicit_pads(call, axes);
    } else if (mode == SAME && strides) {
        window.pads.count = 0;
        window.auto_pad = KN_PAD_SAME_UPPER;
    } else if (mode == SAME) {
        for (int i = 0; i < axes; i++) {
            window.pads.at[i] = (extent(&window, i) - 1) / 2;
            window.pads.at[axes + i] = extent(&window, i) / 2;
        }
    }
    return window;
}

static kn_value *convolve(kn_ms_call *call) {
    kn_value *x = images(call, "x"), *w = images(call, "w");
    kn_attrs attrs = {.window = read_window(call, x, w)};
    return in_own_layout(call, KN_BUILD(&call->b, &kn_op_conv, &attrs, x, w));
}

/* Its weight is [multiplier, channels, height, width]. */
static kn_value *convolve_depthwise(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = images(call, "x"), *w = images(call, "w");
    kn_attrs attrs = {.window = read_window(call, x, w)};
    attrs.window.group = w->type.dims[1];
    w = kn_spell_reshape(b, kn_spell_move_axis(b, w, 0, 1),
                         KN_BUILD_INTS(b, -1, 1, w->type.dims[2], w->type.dims[3]));
    return KN_BUILD(b, &kn_op_conv, &attrs, x, w);
}

/* The node says what size its result has. Where that is known it decides the padding at the end;
 * elsewhere the largest result that fits is cut to it. */
static kn_value *convolve_transposed(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = images(call, "x"), *w = images(call, "w"), *shape = kn_ms_list(call, "shape");
    if (x->type.rank != 4 || kn_ms_is_channels_last(call))
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED, "only NCHW is supported");
    kn_window_attrs window = read_window(call, x, w);
    bool is_known[2];
    window.auto_pad = KN_PAD_EXPLICIT;
    window.pads.count = 4;
    window.output_padding.count = 2;
    for (int i = 0; i < 2; i++) {
        int64_t input = x->type.dims[2 + i], stride = window.strides.at[i], output = 0;
        is_known[i] = input >= 0 && input <= INT32_MAX && kn_spell_knows(shape, 2 + i, &output) &&
                      output >= 0 && output <= INT32_MAX;
        int64_t surplus = extent(&window, i) - stride + (is_known[i] ? input * stride - output : 0);
        if (pad_mode(call) == SAME)
            window.pads.at[i] = KN_MAX(surplus, 0) / 2;
        surplus = is_known[i] ? surplus - window.pads.at[i] : 1 - stride;
        window.pads.at[2 + i] = KN_MAX(surplus, 0);
        window.output_padding.at[i] = KN_MAX(-surplus, 0);
    }
    kn_value *y = KN_BUILD(b, &kn_op_conv_transpose, &(kn_attrs){.window = window}, x, w);
    for (int i = 0; i < 2; i++)
        if (!is_known[i])
            y = KN_APPLY(b, slice, y, KN_BUILD_INTS(b, 0), kn_spell_item(b, shape, 2 + i),
                         KN_BUILD_INTS(b, 2 + i));
    return y;
}

static void drop_entry(kn_ints *list, int at) {
    if (at < list->count)
        memmove(list->at + at, list->at + at + 1, (size_t)(--list->count - at) * sizeof *list->at);
}

/* A border of minus infinity, which is how netkiln writes it, is a max pool's own padding. */
static kn_value *absorb_border(kn_value *x, kn_window_attrs *window) {
    const kn_node *pad = x->producer;
    if (!pad || pad->op != &kn_op_pad || pad->attrs.mode != KN_PAD_MODE_CONSTANT ||
        pad->input_count != 3 || window->auto_pad || window->ceil_mode)
        return x;
    const kiln_tensor *value = kn_value_known(pad->inputs[2]);
    if (!value || kn_load_real(value->type.dtype, value->data, 0) != -INFINITY)
        return x;
    int rank = x->type.rank;
    kn_ints pads = window->pads;
    for (int i = 0; i < 2 * rank; i++) {
        int axis = i % rank - 2;
        int64_t amount, *own = &pads.at[axis < 0 ? 0 : i / rank * (rank - 2) + axis];
        if (!kn_spell_knows(pad->inputs[1], i, &amount) || amount < 0 ||
            amount > (axis < 0 ? 0 : window->kernel_shape.at[axis] - 1 - *own))
            return x;
        *own += amount;
    }
    window->pads = pads;
    return pad->inputs[0];
}

/* MindSpore pads images only in its pools of three dimensions, over a depth of 1. */
static kn_value *apply_pool(kn_builder *b, const kn_op *op, kn_window_attrs window, kn_value *x) {
    if (x->type.rank == 5 && x->type.dims[2] == 1 && window.kernel_shape.at[0] == 1 &&
        !window.pads.at[0] && !window.pads.at[3]) {
        drop_entry(&window.kernel_shape, 0);
        drop_entry(&window.strides, 0);
        drop_entry(&window.dilations, 0);
        drop_entry(&window.pads, 3);
        drop_entry(&window.pads, 0);
        return kn_spell_unsqueeze(b, apply_pool(b, op, window, kn_spell_squeeze(b, x, 2)), 2);
    }
    if (op == &kn_op_max_pool)
        x = absorb_border(x, &window);
    else
        window.dilations.count = 0;
    return KN_BUILD(b, op, &(kn_attrs){.window = window}, x);
}

static kn_value *pool(kn_ms_call *call) {
    kn_value *x = images(call, "x");
    kn_window_attrs window = read_window(call, x, NULL);
    if (kn_ms_int(call, "divisor_override", 0))
        return KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED,
                             "`divisor_override` is not supported");
    window.ceil_mode = pad_mode(call) == PAD && kn_ms_int(call, "ceil_mode", 0);
    window.count_include_pad = kn_ms_int(call, "count_include_pad", 0);
    return in_own_layout(call, apply_pool(&call->b, call->row->op, window, x));
}

/* Its positions are left out. */
static kn_value *pool_with_positions(kn_ms_call *call) {
    kn_value *x = images(call, "x");
    kn_window_attrs window = read_window(call, x, NULL);
    int axes = window.kernel_shape.count;
    kn_ints pads = per_axis(call, "pads", axes, 0);
    for (int i = 0; i < axes && !window.auto_pad; i++) {
        window.pads.at[i] += pads.at[i];
        window.pads.at[axes + i] += pads.at[i];
    }
    window.ceil_mode = kn_ms_int(call, "ceil_mode", 0);
    kn_value *y = in_own_layout(call, apply_pool(&call->b, &kn_op_max_pool, window, x));
    return KN_MS_RESULTS(call, y, NULL);
}

/* Windows that overlap or differ in size, along one axis. */
static kn_value *pool_unevenly(kn_ms_call *call, kn_value *x, int axis, int64_t size) {
    enum { MOST_WINDOWS = 1024 }; /* each takes two nodes */
    kn_builder *b = &call->b;
    int64_t length = x->type.dims[axis];
    if (length <= 0)
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED,
                             "an adaptive pool needs images of a fixed height and width");
    if (size <= 0 || size > MOST_WINDOWS)
        return KN_SPELL_FAIL(b, KILN_ERROR_UNSUPPORTED,
                             "`output_size` must divide the image's size, or be from 1 to %d",
                             MOST_WINDOWS);
    kn_value **parts = kn_ms_allocate(call, (size_t)size, sizeof *parts);
    for (int64_t i = 0; parts && i < size; i++) {
        kn_value *window =
            kn_build_sliced(b, x, axis, i * length / size, kn_ceil_div((i + 1) * length, size), 1);
        parts[i] = kn_build_reduced(b, call->row->op, window, 1u << axis, true);
    }
    return parts ? kn_build_joined(b, axis, parts, (int)size) : x;
}

static kn_value *pool_adaptively(kn_ms_call *call) {
    kn_builder *b = &call->b;
    kn_value *x = images(call, "x");
    bool averages = call->row->op == &kn_op_reduce_mean, tiles = x->type.rank == 4;
    kn_ints sizes = per_axis(call, "output_size", 2, 1), kernel = {2};
    if (tiles && sizes.at[0] == 1 && sizes.at[1] == 1)
        return averages ? KN_APPLY(b, global_average_pool, x)
                        : kn_build_reduced(b, call->row->op, x, kn_axes_between(2, 4), true);
    for (int i = 0; i < 2; i++) {
        int64_t length = x->type.dims[2 + i];
        tiles = tiles && sizes.at[i] > 0 && length > 0 && length % sizes.at[i] == 0;
        kernel.at[i] = tiles ? length / sizes.at[i] : 0;
    }
    if (tiles)
        return KN_BUILD(b, averages ? &kn_op_average_pool : &kn_op_max_pool,
                        &((kn_attrs){.window = {kernel, kernel, .group = 1}}), x);
    for (int i = 0; i < 2; i++) /* -1 keeps a size */
        x = sizes.at[i] == -1 ? x : pool_unevenly(call, x, 2 + i, sizes.at[i]);
    return x;
}

static kn_value *pool_adaptively_with_positions(kn_ms_call *call) {
    kn_value *y = pool_adaptively(call);
    return KN_MS_RESULTS(call, y, NULL);
}

static kn_value *resize(kn_ms_call *call, int mode) {
    kn_builder *b = &call->b;
    kn_value *x = images(call, "x"), *size = kn_ms_list(call, "size");
    kn_attrs attrs = kn_op_defaults(&kn_op_resize);
    attrs.resize.mode = mode;
    attrs.resize.coordinates = kn_ms_int(call, "align_corners", 0)        ? KN_RESIZE_ALIGN_CORNERS
                               : kn_ms_int(call, "half_pixel_centers", 0) ? KN_RESIZE_HALF_PIXEL
                                                                          : KN_RESIZE_ASYMMETRIC;
    if (mode == KN_RESIZE_NEAREST)
        attrs.resize.nearest_mode = attrs.resize.coordinates == KN_RESIZE_ASYMMETRIC
                                        ? KN_RESIZE_FLOOR
                                        : KN_RESIZE_ROUND_PREFER_CEIL;
    /* Not a constant, since --batch may replace a fixed batch. */
    kn_value *leading = KN_BUILD(b, &kn_op_shape, &((kn_attrs){.shape = {0, 2}}), x);
    kn_value *sizes = KN_BUILD_JOINED(b, 0, leading, size);
    return in_own_layout(call, KN_BUILD(b, &kn_op_resize, &attrs, x, NULL, NULL, sizes));
}

static kn_value *resize_nearest(kn_ms_call *call) {
    return resize(call, KN_RESIZE_NEAREST);
}

static kn_value *resize_linear(kn_ms_call *call) {
    return resize(call, KN_RESIZE_LINEAR);
}

static kn_value *sample_grid(kn_ms_call *call) {
    kn_ms_choice(call, "interpolation_mode", "bilinear", 0);
    kn_attrs attrs = {
        .grid_sample = {KN_RESIZE_LINEAR,
                        kn_ms_choice(call, "padding_mode", "zeros border reflection", 0),
                        kn_ms_int(call, "align_corners", 0)}};
    return KN_BUILD(&call->b, &kn_op_grid_sample, &attrs, kn_ms_tensor(call, "x"),
                    kn_ms_tensor(call, "grid"));
}

#define CONVOLUTION "strides|stride dilation|dilations group|groups format|data_format"
#define POOL "x kernel_size|ksize strides pad_mode|padding format|data_format"
#define RESIZE "x size align_corners half_pixel_centers"

const kn_ms_operator kn_ms_window_operators[] = {
    {"Conv2D", "x w " CONVOLUTION, convolve},
    {"Conv3D", "x w " CONVOLUTION, convolve},
    {"DepthwiseConv2dNative", "x w " CONVOLUTION, convolve_depthwise},
    {"Conv2DTranspose", "x w shape " CONVOLUTION, convolve_transposed},
    {"Conv2DBackpropInput", "x w shape " CONVOLUTION, convolve_transposed},
    {"MaxPool", POOL, pool, &kn_op_max_pool},
    {"MaxPool3D", POOL, pool, &kn_op_max_pool},
    {"AvgPool", POOL, pool, &kn_op_average_pool},
    {"AvgPool3D", POOL, pool, &kn_op_average_pool},
    {"MaxPoolWithArgmax", POOL, pool_with_positions},
    {"MaxPoolWithArgmaxV2", POOL, pool_with_positions},
    {"MaxPool3DWithArgmax", POOL, pool_with_positions},
    {"AdaptiveAvgPool2D", "x output_size", pool_adaptively, &kn_op_reduce_mean},
    {"AdaptiveAvgPool2DExt", "x output_size", pool_adaptively, &kn_op_reduce_mean},
    {"AdaptiveMaxPool2D", "x output_size", pool_adaptively_with_positions, &kn_op_reduce_max},
    {"ResizeNearestNeighbor", RESIZE, resize_nearest},
    {"ResizeNearestNeighborV2", RESIZE, resize_nearest},
    {"ResizeBilinear", RESIZE, resize_linear},
    {"ResizeBilinearV2", RESIZE, resize_linear},
    {"GridSampler2D", "x grid interpolation_mode padding_mode align_corners", sample_grid},
    {0},
};
