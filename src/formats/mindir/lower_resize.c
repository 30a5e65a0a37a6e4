/* Resize. MindSpore has the usual ways of resizing images. Any other is still separable: along each
 * axis of fixed size it is a Gather or a matrix product, whose table comes from resizing a ramp or
 * an identity matrix in just that way. */
#include <math.h>

#include "formats/mindir/writing.h"

enum { SCALES = 2, SIZES = 3 };

/* What the node asks of each axis. */
typedef struct request {
    double scales[KN_MAX_RANK];   /* 0 where a size is given */
    kn_value *sizes[KN_MAX_RANK]; /* lists of one, or NULL */
} request;

static bool read_request(kn_ms_lowering *self, request *asked) {
    const kn_ints *axes = &self->attrs->resize.axes;
    kn_value *sizes = kn_ms_operand(self, SIZES), *scales = kn_ms_operand(self, SCALES);
    if (sizes && sizes->type.dims[0] == 0)
        sizes = NULL;
    const kiln_tensor *known = scales ? kn_value_known(scales) : NULL;
    *asked = (request){{1, 1, 1, 1, 1, 1, 1, 1}};
    if (!sizes && !known)
        return false;
    for (int i = 0; i < (axes->count ? axes->count : self->x->type.rank); i++) {
        int axis = axes->count ? kn_build_axis(&self->b, axes->at[i], self->x) : i;
        int64_t input = self->x->type.dims[axis], output = self->node->outputs[0]->type.dims[axis];
        if (!sizes) {
            asked->scales[axis] = kn_load_real(known->type.dtype, known->data, (size_t)i);
        } else if (input != output || input == KN_DIM_UNKNOWN) {
            asked->scales[axis] = 0;
            asked->sizes[axis] = kn_spell_item(&self->b, sizes, i);
        }
    }
    return true;
}

/* Whether the axis grows by a whole factor, which is then given. */
static bool is_multiple(const kn_ms_lowering *self, const request *asked, int axis,
                        int64_t *factor) {
    int64_t input = self->x->type.dims[axis], output = self->node->outputs[0]->type.dims[axis];
    double scale = asked->scales[axis];
    if (asked->sizes[axis] && input > 0 && output > 0)
        scale = (double)output / (double)input;
    *factor = scale >= 1 && scale <= INT32_MAX ? (int64_t)scale : 0;
    return *factor && (double)*factor == scale;
}

/* MindSpore's coordinates for one axis, or -1 if it has none that do the same. */
static int own_coordinates(const kn_ms_lowering *self, const request *asked, int axis) {
    const kn_resize_attrs *resize = &self->attrs->resize;
    int64_t factor, output = self->node->outputs[0]->type.dims[axis];
    bool is_whole = is_multiple(self, asked, axis, &factor);
    /* Its scale is the ratio of the sizes. */
    if (!is_whole && !asked->sizes[axis] &&
        (output < 0 || asked->scales[axis] * (double)self->x->type.dims[axis] != (double)output))
        return -1;
    int coordinates = (int)resize->coordinates;
    if (coordinates == KN_RESIZE_HALF_PIXEL_SYMMETRIC ||
        (coordinates == KN_RESIZE_PYTORCH_HALF_PIXEL && output != 1))
        coordinates = KN_RESIZE_HALF_PIXEL;
    if (resize->mode == KN_RESIZE_LINEAR)
        return coordinates == KN_RESIZE_HALF_PIXEL || coordinates == KN_RESIZE_ASYMMETRIC ||
                       coordinates == KN_RESIZE_ALIGN_CORNERS
                   ? coordinates
                   : -1;
    bool floors = coordinates == KN_RESIZE_ASYMMETRIC && resize->nearest_mode == KN_RESIZE_FLOOR;
    bool rounds =
        coordinates == KN_RESIZE_HALF_PIXEL && resize->nearest_mode <= KN_RESIZE_ROUND_PREFER_CEIL;
    /* Both repeat each pixel, and from the centres rounding errors cannot change which. */
    if (is_whole && (floors || rounds))
        return KN_RESIZE_HALF_PIXEL;
    if (output >= 0 && self->x->type.dims[axis] >= 0)
        return -1; /* a table is exact */
    if (rounds && resize->nearest_mode == KN_RESIZE_ROUND_PREFER_CEIL)
        return KN_RESIZE_HALF_PIXEL;
    return floors ? KN_RESIZE_ASYMMETRIC : -1;
}

/* NULL if MindSpore's operators cannot do it. A size for a batch of unknown size is taken to be the
 * batch's own, as every exporter makes it. */
static kn_value *resize_images(kn_ms_lowering *self, const request *asked) {
    kn_builder *b = &self->b;
    const kn_type *x = &self->x->type, *output = &self->node->outputs[0]->type;
    kn_attrs attrs = kn_op_defaults(&kn_op_resize);
    if (x->rank != 4 || self->attrs->resize.mode == KN_RESIZE_CUBIC ||
        self->attrs->resize.antialias || !kn_dtype_is_float(x->dtype) || asked->scales[1] != 1 ||
        (asked->scales[0] != 1 &&
         (!asked->sizes[0] || (x->dims[0] != KN_DIM_UNKNOWN && output->dims[0] != KN_DIM_UNKNOWN))))
        return NULL;
    int coordinates = own_coordinates(self, asked, 2);
    if (coordinates < 0 || coordinates != own_coordinates(self, asked, 3))
        return NULL;
    kn_value *sizes[2];
    for (int axis = 2; axis < 4; axis++)
        sizes[axis - 2] = output->dims[axis] >= 0 ? KN_BUILD_INTS(b, output->dims[axis])
                          : asked->sizes[axis]
                              ? asked->sizes[axis]
                              : kn_build_with(b, &kn_op_mul, kn_spell_size(b, self->x, axis),
                                              asked->scales[axis]);
    attrs.resize.mode = self->attrs->resize.mode;
    attrs.resize.coordinates = coordinates;
    attrs.resize.nearest_mode =
        coordinates == KN_RESIZE_ASYMMETRIC ? KN_RESIZE_FLOOR : KN_RESIZE_ROUND_PREFER_CEIL;
    attrs.resize.axes = (kn_ints){2, {2, 3}};
    return KN_BUILD(b, &kn_op_resize, &attrs, self->x, NULL, NULL, kn_build_joined(b, 0, sizes, 2));
}

static kn_value *resize_axis(kn_ms_lowering *self, const request *asked, kn_value *x, int axis) {
    kn_builder *b = &self->b;
    kn_attrs attrs = *self->attrs;
    attrs.resize.axes = (kn_ints){1, {-1}};
    bool picks = attrs.resize.mode == KN_RESIZE_NEAREST;
    kn_value *table = kn_build_count_to(b, kn_spell_size(b, x, axis));
    if (!picks)
        table = KN_APPLY(b, equal, kn_spell_unsqueeze(b, table, 1), table);
    table = kn_build_cast(b, table, KILN_FLOAT64);
    if (asked->sizes[axis])
        table = KN_BUILD(b, &kn_op_resize, &attrs, table, NULL, NULL, asked->sizes[axis]);
    else
        table = KN_BUILD(b, &kn_op_resize, &attrs, table, NULL,
                         kn_spell_flat(b, kn_build_scalar(b, KILN_FLOAT32, asked->scales[axis])));
    table = kn_build_cast(b, table, picks ? KILN_INT64 : x->type.dtype);
    if (picks)
        return KN_BUILD(b, &kn_op_gather, &(kn_attrs){.axis = axis}, x, table);
    int last = x->type.rank - 1;
    return kn_spell_move_axis(b, kn_ms_matmul(b, kn_spell_move_axis(b, x, axis, last), table), last,
                              axis);
}

kn_value *kn_ms_lower_resize(kn_ms_lowering *self) {
    const kn_resize_attrs *resize = &self->attrs->resize;
    request asked;
    if (resize->coordinates == KN_RESIZE_CROP || resize->keep_aspect_ratio_policy ||
        !read_request(self, &asked))
        return kn_ms_lacks(self, "that crops, keeps an aspect ratio or has computed scales");
    kn_value *y = resize_images(self, &asked);
    if (y)
        return y;
    if (resize->mode != KN_RESIZE_NEAREST && !kn_dtype_is_float(self->x->type.dtype))
        return kn_ms_lacks(self, "that interpolates integers");
    y = self->x;
    for (int axis = 0; axis < self->x->type.rank; axis++) {
        if (asked.scales[axis] == 1)
            continue;
        if (self->x->type.dims[axis] < 0 || self->node->outputs[0]->type.dims[axis] < 0)
            return kn_ms_lacks(self, "in this mode on dynamic sizes (--shape fixes them)");
        y = resize_axis(self, &asked, y, axis);
    }
    return y;
}
