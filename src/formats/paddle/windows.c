/* Convolution, pooling and resizing of images. */
#include <string.h>

#include "formats/paddle/step.h"
#include "ops/window.h"

enum { HEIGHT = 2, WIDTH = 3 };

static kn_value *images(kn_paddle_step *s) {
    kn_value *x = kn_paddle_tensor(s, 0);
    return KN_PADDLE_CHECK(s, x->type.rank == 4, "its input must have four dimensions")
               ? kn_paddle_channels_first(s, x)
               : kn_paddle_failed(s);
}

/* Four paddings are top, bottom, left and right. SAME also cancels any dilation. */
static void read_window(kn_paddle_step *s, kn_window_attrs *window) {
    kn_ints pads = kn_paddle_ints(s, "paddings");
    window->strides = kn_paddle_ints(s, "strides");
    if (kn_paddle_says(s, "padding_algorithm", "SAME")) {
        window->auto_pad = KN_PAD_SAME_UPPER;
        return;
    }
    window->dilations = kn_paddle_ints(s, "dilations");
    if (kn_paddle_says(s, "padding_algorithm", "VALID"))
        window->pads = (kn_ints){4};
    else if (pads.count == 2)
        window->pads = (kn_ints){4, {pads.at[0], pads.at[1], pads.at[0], pads.at[1]}};
    else if (KN_PADDLE_CHECK(s, pads.count == 4, "`paddings` needs 2 or 4 values"))
        window->pads = (kn_ints){4, {pads.at[0], pads.at[2], pads.at[1], pads.at[3]}};
}

kn_value *kn_paddle_conv(kn_paddle_step *s) {
    kn_value *x = images(s), *filter = kn_paddle_tensor(s, 1), *bias = kn_paddle_optional(s, 2);
    read_window(s, &s->attrs.window);
    s->attrs.window.group = kn_paddle_int(s, "groups", 1);
    return kn_paddle_channels_back(s, KN_BUILD(s->b, &kn_op_conv, &s->attrs, x, filter, bias));
}

/* Paddle takes the padding that a plain convolution would give this input. */
static void settle_same_padding(kn_paddle_step *s, const kn_value *x, const kn_value *filter) {
    kn_window_attrs *attrs = &s->attrs.window;
    kn_window window;
    if (!KN_PADDLE_CHECK(s, x->type.dims[HEIGHT] >= 0 && x->type.dims[WIDTH] >= 0,
                         "SAME padding needs a model that was saved with a fixed height and width"))
        return;
    s->b->status = kn_window_resolve(attrs, &x->type, filter->type.dims + 2, &window);
    if (s->b->status != KILN_OK)
        return;
    const kn_window_axis *h = &window.axes[1], *w = &window.axes[2];
    attrs->pads = (kn_ints){4, {h->pad_begin, w->pad_begin, h->pad_end, w->pad_end}};
    attrs->auto_pad = KN_PAD_EXPLICIT;
}

kn_value *kn_paddle_conv_transpose(kn_paddle_step *s) {
    kn_window_attrs *attrs = &s->attrs.window;
    kn_value *x = images(s), *filter = kn_paddle_tensor(s, 1);
    kn_ints size = kn_paddle_fixed(s, 2);
    read_window(s, attrs);
    attrs->group = kn_paddle_int(s, "groups", 1);
    if (attrs->auto_pad != KN_PAD_EXPLICIT)
        settle_same_padding(s, x, filter);
    if (size.count == 0)
        attrs->output_padding = kn_paddle_ints(s, "output_padding");
    kn_value *y = KN_BUILD(s->b, &kn_op_conv_transpose, &s->attrs, x, filter);
    for (int i = 0; i < size.count; i++)
        if (KN_PADDLE_CHECK(s, size.count == 2 && size.at[i] >= 0 && y->type.dims[2 + i] >= 0,
                            "`output_size` needs a model that was saved with a fixed height and "
                            "width"))
            attrs->output_padding.at[attrs->output_padding.count++] =
                size.at[i] - y->type.dims[2 + i];
    if (size.count)
        y = KN_BUILD(s->b, &kn_op_conv_transpose, &s->attrs, x, filter);
    return kn_paddle_channels_back(s, y);
}

/* Of n positions, output i takes those from floor(i * n / size) up to ceil((i + 1) * n / size).
 * The two bounds are columns. */
typedef struct spans {
    kn_value *n, *begin, *end;
} spans;

static spans spans_of(kn_builder *b, kn_value *x, int axis, int64_t size) {
    kn_value *count = KN_BUILD_INTS(b, size), *n = kn_paddle_dims(b, x, axis, axis + 1);
    kn_value *start = KN_APPLY(b, mul, kn_build_unsqueezed(b, kn_build_count_to(b, count), 2), n);
    kn_value *stop = kn_build_with(b, &kn_op_add, KN_APPLY(b, add, start, n), (double)size - 1);
    kn_value *begin = KN_APPLY(b, div, start, count);
    return (spans){n, begin, KN_APPLY(b, div, stop, count)};
}

/* A product with a matrix of shares, which is constant once the size of the input is known. */
static kn_value *adaptive_average(kn_builder *b, kn_value *x, int axis, int64_t size) {
    spans span = spans_of(b, x, axis, size);
    kn_value *positions = kn_build_count_to(b, span.n);
    kn_value *has_begun = KN_APPLY(b, greater_or_equal, positions, span.begin);
    kn_value *inside = KN_APPLY(b, and, has_begun, KN_APPLY(b, less, positions, span.end));
    kn_value *length = kn_build_cast(b, KN_APPLY(b, sub, span.end, span.begin), x->type.dtype);
    kn_value *shares = KN_APPLY(b, div, kn_build_cast(b, inside, x->type.dtype), length);
    return axis == HEIGHT ? KN_APPLY(b, matmul, shares, x)
                          : KN_APPLY(b, matmul, x, kn_build_swapped(b, shares, 0, 1));
}

/* Gathers windows of one length, in which a shorter one repeats its last position. */
static kn_value *adaptive_max(kn_builder *b, kn_value *x, int axis, int64_t size) {
    spans span = spans_of(b, x, axis, size);
    kn_value *longest =
        kn_build_with(b, &kn_op_add, kn_build_with(b, &kn_op_div, span.n, (double)size), 2);
    kn_value *positions = KN_APPLY(b, add, span.begin, kn_build_count_to(b, longest));
    positions = KN_APPLY(b, min, positions, kn_build_with(b, &kn_op_sub, span.end, 1));
    kn_value *windows = KN_BUILD(b, &kn_op_gather, &(kn_attrs){.axis = axis}, x, positions);
    return kn_build_reduced(b, &kn_op_reduce_max, windows, 1u << (axis + 1), false);
}

static kn_value *adaptive_pool(kn_paddle_step *s, kn_value *x, const kn_op *op, kn_ints size) {
    const int64_t largest = 1 << 16, *dims = x->type.dims + 2;
    bool is_max = op == &kn_op_max_pool, tiles = true;
    if (size.at[0] == 1 && size.at[1] == 1)
        return is_max ? kn_build_reduced(s->b, &kn_op_reduce_max, x, kn_axes_between(2, 4), true)
                      : KN_APPLY(s->b, global_average_pool, x);
    kn_attrs attrs = op->defaults;
    attrs.window.kernel_shape.count = 2;
    for (int i = 0; i < 2; i++) {
        if (!KN_PADDLE_CHECK(s, size.at[i] > 0 && size.at[i] <= largest,
                             "the size of its output is out of range"))
            return x;
        tiles = tiles && dims[i] > 0 && dims[i] % size.at[i] == 0;
        attrs.window.kernel_shape.at[i] = dims[i] / size.at[i];
    }
    attrs.window.strides = attrs.window.kernel_shape;
    if (dims[0] == size.at[0] && dims[1] == size.at[1])
        return x;
    if (tiles)
        return KN_BUILD(s->b, op, &attrs, x);
    for (int axis = WIDTH; axis >= HEIGHT; axis--)
        x = (is_max ? adaptive_max : adaptive_average)(s->b, x, axis, size.at[axis - 2]);
    return x;
}

/* Two corners in which Paddle's pools are not ONNX's, and not the same on all its devices. */
static void check_pool(kn_paddle_step *s, const kn_window_attrs *attrs, const kn_value *x) {
    kn_window window;
    if (s->b->status != KILN_OK ||
        kn_window_resolve(attrs, &x->type, attrs->kernel_shape.at, &window) != KILN_OK)
        return;
    for (int i = 1; i < KN_WINDOW_AXES; i++) {
        const kn_window_axis *axis = &window.axes[i];
        int64_t reach = axis->pad_end + axis->stride - 1 - axis->kernel;
        bool is_outside =
            axis->input < 0
                ? reach >= 0
                : (axis->input + axis->pad_begin + reach) / axis->stride + 1 != axis->output;
        (void)KN_PADDLE_CHECK(s, !attrs->ceil_mode || !is_outside,
                              "with `ceil_mode`, its last window can lie wholly in the padding");
        bool is_even = attrs->auto_pad == KN_PAD_EXPLICIT ? axis->pad_end == axis->pad_begin
                                                          : axis->stride == 1 && axis->kernel % 2;
        (void)KN_PADDLE_CHECK(s, !attrs->count_include_pad || is_even,
                              "an average that counts padding needs as much of it on both sides");
    }
}

/* Paddle gives one output even where the window is a little larger than the input, and PP-OCR's
 * classifier relies on that at its declared size. Repeating the edge changes no maximum. */
static kn_value *fill_window(kn_builder *b, kn_value *x, const kn_window_attrs *window) {
    const int64_t *kernel = window->kernel_shape.at, *dims = x->type.dims + 2,
                  *pads = window->pads.at;
    int64_t least[2] = {0};
    bool is_short = false;
    for (int i = 0; i < 2 && window->auto_pad == KN_PAD_EXPLICIT && !window->ceil_mode; i++) {
        if (kernel[i] < 0 || pads[i] != 0 || pads[2 + i] != 0)
            continue;
        least[i] = kernel[i];
        is_short |=
            dims[i] > 0 && dims[i] < kernel[i] && kernel[i] - dims[i] < window->strides.at[i];
    }
    if (!is_short)
        return x;
    kn_value *sides = kn_paddle_dims(b, x, HEIGHT, WIDTH + 1);
    kn_value *missing = KN_APPLY(b, sub, kn_build_ints(b, least, 2), sides);
    missing = kn_build_with(b, &kn_op_max, missing, 0);
    return KN_BUILD(b, &kn_op_pad, &(kn_attrs){.mode = KN_PAD_MODE_EDGE}, x,
                    KN_BUILD_JOINED(b, 0, KN_BUILD_INTS(b, 0, 0, 0, 0, 0, 0), missing));
}

kn_value *kn_paddle_pool(kn_paddle_step *s) {
    const kn_op *op =
        kn_paddle_says(s, "pooling_type", "avg") ? &kn_op_average_pool : &kn_op_max_pool;
    kn_value *x = images(s);
    bool is_global = kn_paddle_int(s, "global_pooling", 0);
    kn_ints size = is_global ? (kn_ints){2, {1, 1}} : kn_paddle_fixed(s, 1);
    if (!KN_PADDLE_CHECK(s, size.count == 2, "its size needs 2 values"))
        return x;
    if (is_global || kn_paddle_int(s, "adaptive", 0))
        return kn_paddle_channels_back(s, adaptive_pool(s, x, op, size));
    kn_attrs attrs = op->defaults;
    kn_window_attrs *window = &attrs.window;
    read_window(s, window);
    window->kernel_shape = size;
    window->ceil_mode = kn_paddle_int(s, "ceil_mode", 0) && window->auto_pad == KN_PAD_EXPLICIT;
    window->count_include_pad = op == &kn_op_average_pool && !kn_paddle_int(s, "exclusive", 1);
    if (op == &kn_op_max_pool)
        x = fill_window(s->b, x, window);
    kn_value *y = KN_BUILD(s->b, op, &attrs, x);
    check_pool(s, window, x);
    return kn_paddle_channels_back(s, y);
}

/* The height and width that are asked for, or NULL. */
static kn_value *wanted_size(kn_paddle_step *s) {
    for (int index = 2; index >= 1; index--)
        if (kn_paddle_optional(s, index))
            return kn_paddle_sizes(s, index);
    int64_t height = kn_paddle_int(s, "out_h", -1), width = kn_paddle_int(s, "out_w", -1);
    bool has_scale = kn_paddle_optional(s, 3) || kn_paddle_float(s, "scale", 0) > 0;
    return has_scale ? NULL : KN_BUILD_INTS(s->b, height, width);
}

static kn_value *wanted_scales(kn_paddle_step *s) {
    const kn_paddle_attr *attr = kn_paddle_find_attr(s->source, "scale");
    kn_value *scales = kn_paddle_optional(s, 3);
    if (!scales)
        scales = kn_paddle_numbers(
            s, attr, &(kn_type){KILN_FLOAT32, 1, {attr ? (int64_t)attr->numbers.count : 0}});
    return KN_APPLY(s->b, expand, kn_build_cast(s->b, scales, KILN_FLOAT32),
                    KN_BUILD_INTS(s->b, 2));
}

kn_value *kn_paddle_interpolate(kn_paddle_step *s) {
    kn_builder *b = s->b;
    kn_resize_attrs *attrs = &s->attrs.resize;
    const char *type = s->source->type;
    bool aligns = kn_paddle_int(s, "align_corners", 1);
    attrs->mode = strstr(type, "nearest")  ? KN_RESIZE_NEAREST
                  : strstr(type, "linear") ? KN_RESIZE_LINEAR
                                           : KN_RESIZE_CUBIC;
    bool is_asymmetric = attrs->mode == KN_RESIZE_NEAREST ||
                         (attrs->mode == KN_RESIZE_LINEAR && kn_paddle_int(s, "align_mode", 1));
    attrs->coordinates = aligns          ? KN_RESIZE_ALIGN_CORNERS
                         : is_asymmetric ? KN_RESIZE_ASYMMETRIC
                                         : KN_RESIZE_PYTORCH_HALF_PIXEL;
    if (attrs->mode == KN_RESIZE_NEAREST)
        attrs->nearest_mode = aligns ? KN_RESIZE_ROUND_PREFER_CEIL : KN_RESIZE_FLOOR;

    kn_value *x = images(s), *size = wanted_size(s), *scales = size ? NULL : wanted_scales(s);
    if (b->status != KILN_OK)
        return x;
    /* These two place their samples by the rounded size of the output, and not by the scale. */
    if (scales && (aligns || (!s->program->is_json && !strstr(type, "_v2")))) {
        kn_value *sides = kn_build_cast(b, kn_paddle_dims(b, x, HEIGHT, WIDTH + 1), KILN_FLOAT32);
        size = kn_build_cast(b, KN_APPLY(b, mul, sides, scales), KILN_INT64);
    }
    kn_value *inputs[4] = {x};
    if (size)
        inputs[3] = KN_BUILD_JOINED(b, 0, kn_paddle_dims(b, x, 0, HEIGHT), size);
    else
        inputs[2] = KN_BUILD_JOINED(
            b, 0, kn_build_data(b, &(kn_type){KILN_FLOAT32, 1, {2}}, (float[]){1, 1}), scales);
    return kn_paddle_channels_back(s, kn_build(b, &kn_op_resize, &s->attrs, inputs, 4));
}
