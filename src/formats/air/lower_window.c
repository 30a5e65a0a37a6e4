/* Convolutions and pools in two dimensions, with explicit padding and no ceil mode. */
#include "formats/air/lower.h"
#include "ops/window.h"

static int64_t setting(const kn_ints *list, int index, int64_t fallback) {
    return list->count ? list->at[index] : fallback;
}

/* The padding of one axis under which rounding down gives the node's windows. GraphEngine does not
 * document whether its own ceil mode drops a window that starts in the padding. */
static bool explicit_pads(const kn_window_attrs *attrs, kn_window_axis *axis) {
    int64_t extent = (axis->kernel - 1) * axis->dilation + 1;
    bool is_same = attrs->auto_pad == KN_PAD_SAME_UPPER || attrs->auto_pad == KN_PAD_SAME_LOWER;
    bool rounds_up = attrs->ceil_mode && attrs->auto_pad == KN_PAD_EXPLICIT && axis->stride > 1;
    if (is_same && axis->input < 0) {
        axis->pad_begin = (extent - 1 + (attrs->auto_pad == KN_PAD_SAME_LOWER)) / 2;
        axis->pad_end = extent - 1 - axis->pad_begin;
        return axis->stride == 1;
    }
    if (rounds_up && axis->input < 0) {
        axis->pad_end += axis->stride - 1;
        return axis->pad_end < extent;
    }
    if (rounds_up)
        axis->pad_end =
            KN_MAX(kn_window_position(axis, axis->output - 1, 0) + extent - axis->input, 0);
    return true;
}

static void make_explicit(kn_air_site *s) {
    kn_window_attrs *attrs = &s->attrs.window, plain = *attrs;
    const kn_type *x = &s->in[0]->type;
    const int64_t *kernel =
        s->node->op == &kn_op_conv ? s->in[1]->type.dims + 2 : attrs->kernel_shape.at;
    int axes = x->rank - 2;
    kn_window window;
    if (kn_window_resolve(attrs, x, kernel, &window) != KILN_OK)
        return;
    int64_t counted[2 * KN_MAX_RANK] = {0};
    bool overhangs = false;
    plain.pads.count = 2 * axes;
    for (int i = 0; i < axes; i++) {
        kn_window_axis *axis = &window.axes[KN_WINDOW_AXES - axes + i];
        int64_t declared = axis->pad_end;
        if (!explicit_pads(attrs, axis))
            return;
        plain.pads.at[i] = counted[2 + i] = axis->pad_begin;
        plain.pads.at[axes + i] = axis->pad_end;
        bool has_overhang = attrs->auto_pad == KN_PAD_EXPLICIT && axis->pad_end > declared;
        counted[x->rank + 2 + i] = has_overhang ? declared : axis->pad_end;
        overhangs = overhangs || has_overhang;
    }
    /* An average counts the declared padding but not the overhang, so the first becomes zeros. */
    if (plain.count_include_pad && overhangs) {
        s->in[0] = KN_APPLY(s->b, pad, s->in[0], kn_build_ints(s->b, counted, 2 * x->rank));
        for (int i = 0; i < axes; i++) {
            plain.pads.at[i] = 0;
            plain.pads.at[axes + i] -= counted[x->rank + 2 + i];
        }
        plain.count_include_pad = 0;
    }
    plain.auto_pad = KN_PAD_EXPLICIT;
    plain.ceil_mode = 0;
    *attrs = plain;
}

/* Output padding is less cropping at the end. */
static void absorb_output_padding(kn_window_attrs *attrs) {
    kn_window_attrs plain = *attrs;
    int axes = attrs->output_padding.count;
    if (attrs->auto_pad != KN_PAD_EXPLICIT || attrs->output_shape.count)
        return;
    for (int i = 0; i < axes; i++) {
        plain.pads.at[axes + i] = setting(&attrs->pads, axes + i, 0) - attrs->output_padding.at[i];
        if (plain.pads.at[axes + i] < 0)
            return;
    }
    plain.output_padding.count = 0;
    *attrs = plain;
}

static void add_height(kn_ints *list, int64_t value) {
    if (list->count)
        *list = (kn_ints){2, {value, list->at[0]}};
}

kn_value *kn_air_lower_window(kn_air_site *s) {
    kn_window_attrs *attrs = &s->attrs.window;
    if (s->node->op == &kn_op_conv_transpose)
        absorb_output_padding(attrs);
    else
        make_explicit(s);
    if (s->in[0]->type.rank != 3)
        return NULL;
    for (int i = 0; i < KN_MIN(s->node->input_count, 2); i++)
        s->in[i] = kn_build_unsqueezed(s->b, s->in[i], 1u << 2);
    add_height(&attrs->kernel_shape, 1);
    add_height(&attrs->strides, 1);
    add_height(&attrs->dilations, 1);
    add_height(&attrs->output_padding, 0);
    add_height(&attrs->output_shape, 1);
    if (attrs->pads.count)
        attrs->pads = (kn_ints){4, {0, attrs->pads.at[0], 0, attrs->pads.at[1]}};
    return kn_build_squeezed(s->b, kn_air_rebuild(s), 1u << 2);
}
