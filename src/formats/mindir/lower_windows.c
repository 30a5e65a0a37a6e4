/* Convolutions, pools and resizing. Lowered windows have all their lists at full length, and either
 * explicit padding or SAME_UPPER. */
#include <math.h>

#include "formats/mindir/writing.h"

#define UNEVEN_PADDING                                                                             \
    "with this automatic padding, a stride and dynamic sizes (--shape fixes them)"

static int64_t extent(const kn_window_attrs *window, int axis) {
    return (window->kernel_shape.at[axis] - 1) * window->dilations.at[axis] + 1;
}

static void fill_up(kn_ints *list, int count, int64_t number) {
    while (list->count < count)
        list->at[list->count++] = number;
}

/* The node's window, without defaults. False if the kernel's shape is not known. */
static bool spell_out(const kn_ms_lowering *self, kn_window_attrs *window) {
    int axes = self->x->type.rank - 2;
    const kn_value *w = kn_ms_operand(self, 1);
    *window = self->attrs->window;
    if (w) {
        window->kernel_shape.count = axes;
        memcpy(window->kernel_shape.at, w->type.dims + 2, (size_t)axes * sizeof *w->type.dims);
    }
    fill_up(&window->strides, axes, 1);
    fill_up(&window->dilations, axes, 1);
    window->pads.count = window->auto_pad ? 0 : window->pads.count;
    fill_up(&window->pads, 2 * axes, 0);
    if (window->auto_pad == KN_PAD_VALID) {
        window->auto_pad = KN_PAD_EXPLICIT;
        window->ceil_mode = false;
    }
    return !w || kn_type_is_static(&w->type);
}

static void share_padding(kn_window_attrs *window, int axis, int64_t total) {
    int64_t before = window->auto_pad == KN_PAD_SAME_UPPER ? total / 2 : total - total / 2;
    window->pads.at[axis] = before;
    window->pads.at[window->strides.count + axis] = total - before;
}

/* Makes automatic padding explicit if the sizes allow it. False if SAME_LOWER is left. */
static bool resolve_padding(kn_window_attrs *window, const kn_type *x) {
    for (int i = 0; i < x->rank - 2; i++)
        if (x->dims[2 + i] < 0 && window->strides.at[i] > 1)
            return window->auto_pad != KN_PAD_SAME_LOWER;
    for (int i = 0; i < x->rank - 2 && window->auto_pad; i++) {
        int64_t stride = window->strides.at[i], rest = KN_MAX(x->dims[2 + i], 0) % stride;
        share_padding(window, i, KN_MAX(extent(window, i) - (rest ? rest : stride), 0));
    }
    window->ceil_mode = window->ceil_mode && !window->auto_pad;
    window->auto_pad = KN_PAD_EXPLICIT;
    return true;
}

static void insert(kn_ints *list, int at, int64_t number) {
    memmove(list->at + at + 1, list->at + at, (size_t)(list->count++ - at) * sizeof *list->at);
    list->at[at] = number;
}

/* Applies `op` in at least `axes` dimensions, by way of leading ones. `inputs` are x, w and bias.
 */
static kn_value *apply_in(kn_builder *b, int axes, const kn_op *op, kn_window_attrs window,
                          kn_value **inputs, int count) {
    unsigned added = kn_axes_between(2, 2 + axes - window.strides.count);
    while (window.strides.count < axes) {
        insert(&window.pads, window.strides.count, 0);
        insert(&window.pads, 0, 0);
        insert(&window.kernel_shape, 0, 1);
        insert(&window.strides, 0, 1);
        insert(&window.dilations, 0, 1);
        if (window.output_padding.count)
            insert(&window.output_padding, 0, 0);
    }
    window.pads.count = window.auto_pad ? 0 : window.pads.count;
    for (int i = 0; i < KN_MIN(count, 2); i++)
        inputs[i] = kn_build_unsqueezed(b, inputs[i], added);
    return kn_build_squeezed(b, kn_build(b, op, &(kn_attrs){.window = window}, inputs, count),
                             added);
}

static bool is_double(const kn_ms_lowering *self) {
    return self->x->type.dtype == KILN_FLOAT64;
}

kn_value *kn_ms_lower_conv(kn_ms_lowering *self) {
    kn_window_attrs window;
    if (!spell_out(self, &window) || is_double(self))
        return kn_ms_lacks(self, "on float64 or on a weight of dynamic shape");
    if (!resolve_padding(&window, &self->x->type))
        return kn_ms_lacks(self, UNEVEN_PADDING);
    return apply_in(&self->b, 2, &kn_op_conv, window, self->inputs, self->node->input_count);
}

kn_value *kn_ms_lower_conv_transpose(kn_ms_lowering *self) {
    kn_window_attrs window;
    int axes = self->x->type.rank - 2;
    if (!spell_out(self, &window) || is_double(self) || axes > 2)
        return kn_ms_lacks(self, "in three dimensions, on float64 or on a weight of dynamic shape");
    fill_up(&window.output_padding, axes, 0);
    for (int i = 0; i < axes; i++) {
        int64_t input = self->x->type.dims[2 + i], stride = window.strides.at[i];
        int64_t output = self->node->outputs[0]->type.dims[2 + i];
        if (window.output_shape.count && input < 0)
            return kn_ms_lacks(self, "with output_shape and dynamic sizes");
        if (window.output_shape.count || window.auto_pad) {
            int64_t total = extent(&window, i) + window.output_padding.at[i] - stride +
                            (input < 0 ? 0 : input * stride - output);
            share_padding(&window, i, KN_MAX(total, 0));
            window.output_padding.at[i] += KN_MAX(-total, 0);
        }
        if (window.output_padding.at[i] >= stride)
            return kn_ms_lacks(self, "with as much output padding as its stride");
    }
    window.output_shape.count = 0;
    window.auto_pad = KN_PAD_EXPLICIT;
    return apply_in(&self->b, 2, self->node->op, window, self->inputs, self->node->input_count);
}

/* Pads `x` itself by what the window would have. */
static kn_value *pad_beforehand(kn_builder *b, kn_value *x, kn_window_attrs *window, double value) {
    int rank = x->type.rank, axes = rank - 2;
    int64_t pads[2 * KN_MAX_RANK] = {0};
    bool adds = false;
    for (int i = 0; i < 2 * axes; i++) {
        adds = adds || window->pads.at[i];
        pads[i / axes * rank + 2 + i % axes] = window->pads.at[i];
        window->pads.at[i] = 0;
    }
    return adds ? KN_APPLY(b, pad, x, kn_build_ints(b, pads, 2 * rank),
                           kn_build_scalar(b, x->type.dtype, value))
                : x;
}

/* How much more padding at the end gives as many windows as ceil_mode does. The last one must still
 * start before the input ends. */
static int64_t overhang(const kn_ms_lowering *self, const kn_window_attrs *window, int axis) {
    int64_t input = self->x->type.dims[2 + axis], stride = window->strides.at[axis];
    int64_t after = window->pads.at[window->strides.count + axis];
    if (!window->ceil_mode)
        return 0;
    if (input < 0)
        return KN_MAX(KN_MIN(stride - 1, extent(window, axis) - 1 - after), 0);
    int64_t reach =
        (self->node->outputs[0]->type.dims[2 + axis] - 1) * stride + extent(window, axis);
    return KN_MAX(reach - window->pads.at[axis] - input - after, 0);
}

/* The largest of a window's taps, or their sum, as slices of an input that needs no padding. */
static kn_value *combine_taps(kn_builder *b, const kn_op *op, kn_value *x,
                              const kn_window_attrs *window) {
    for (int i = 0; i < window->strides.count; i++) {
        kn_value *y = NULL;
        for (int64_t tap = 0, taps = window->kernel_shape.at[i]; tap < taps && !b->status; tap++) {
            int64_t gap = window->dilations.at[i], rest = (taps - 1 - tap) * gap;
            kn_value *part = kn_build_sliced(b, x, 2 + i, tap * gap, rest ? -rest : INT64_MAX,
                                             window->strides.at[i]);
            y = y ? KN_BUILD(b, op, NULL, y, part) : part;
        }
        x = y ? y : x;
    }
    return x;
}

static bool is_dilated(const kn_window_attrs *window) {
    for (int i = 0; i < window->dilations.count; i++)
        if (window->dilations.at[i] > 1)
            return true;
    return false;
}

/* MindSpore's MaxPool has neither explicit padding nor ceil_mode nor dilations. */
kn_value *kn_ms_lower_max_pool(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_window_attrs window;
    spell_out(self, &window);
    bool by_slices = is_dilated(&window) || is_double(self);
    if (!resolve_padding(&window, &self->x->type) || (window.auto_pad && by_slices))
        return kn_ms_lacks(self, UNEVEN_PADDING);
    for (int i = 0, axes = window.strides.count; i < axes && !window.auto_pad; i++)
        window.pads.at[axes + i] += overhang(self, &window, i);
    window.ceil_mode = false;
    kn_value *x =
        kn_dtype_is_float(self->x->type.dtype) ? self->x : kn_build_cast(b, self->x, KILN_FLOAT32);
    x = pad_beforehand(b, x, &window, -INFINITY);
    x = by_slices ? combine_taps(b, &kn_op_max, x, &window)
                  : apply_in(b, 2, &kn_op_max_pool, window, &x, 1);
    return kn_build_cast(b, x, self->x->type.dtype);
}

/* The sum of the taps, over how many of them count. */
static kn_value *average_by_slices(kn_builder *b, kn_value *x, const kn_window_attrs *window) {
    kn_value *ones = kn_spell_fill(b, kn_spell_sizes(b, x, 2, x->type.rank),
                                   kn_build_scalar(b, x->type.dtype, 1));
    kn_value *sums[] = {x, kn_build_unsqueezed(b, ones, kn_axes_between(0, 2))};
    for (int i = 0; i < 2; i++) {
        kn_window_attrs own = *window;
        kn_value *padded = pad_beforehand(b, sums[i], &own, i && window->count_include_pad);
        sums[i] = combine_taps(b, &kn_op_add, padded, &own);
    }
    return KN_APPLY(b, div, sums[0], sums[1]);
}

/* AvgPool3D, even for images: AvgPool cannot pad, and its attributes cannot be written so that the
 * releases before and after 2.3 both take them. */
kn_value *kn_ms_lower_average_pool(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_window_attrs window;
    spell_out(self, &window);
    bool by_slices = is_dilated(&window) || is_double(self);
    if (!resolve_padding(&window, &self->x->type) || (window.auto_pad && by_slices))
        return kn_ms_lacks(self, UNEVEN_PADDING);
    int axes = window.strides.count;
    int64_t extra[KN_MAX_RANK] = {0};
    bool overhangs = false;
    for (int i = 0; i < axes && !window.auto_pad; i++) {
        extra[i] = overhang(self, &window, i);
        overhangs = overhangs || extra[i];
    }
    kn_value *x = self->x;
    if (overhangs && window.count_include_pad) { /* the padding counts, and the overhang does not */
        x = pad_beforehand(b, x, &window, 0);
        window.count_include_pad = false;
    }
    for (int i = 0; i < axes; i++)
        window.pads.at[axes + i] += extra[i];
    window.ceil_mode = false;
    return by_slices ? average_by_slices(b, x, &window)
                     : apply_in(b, 3, &kn_op_average_pool, window, &x, 1);
}

/* MindSpore's nearest mode rounds halves another way. */
kn_value *kn_ms_lower_grid_sample(kn_ms_lowering *self) {
    bool is_held = self->x->type.rank == 4 && self->attrs->grid_sample.mode == KN_RESIZE_LINEAR &&
                   self->inputs[1]->type.dtype == self->x->type.dtype;
    return is_held ? NULL : kn_ms_lacks(self, "that is not linear, or not on images");
}
