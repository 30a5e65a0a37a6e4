/* Reading the layers that resize, sample and pool images. */
#include <math.h>

#include "formats/onnx/layer_rules.h"
#include "ops/resize.h"
#include "ops/window.h"
#include "tensor/compare.h"

enum { RESIZE_WITH_MODES = 11, RESIZE_WITH_FRACTIONS = 19, ROI_ALIGN_WITH_MODES = 16 };

bool kn_onnx_resize_is_fractional(const kn_attrs *attrs, kn_value *const *inputs, int count,
                                  bool at_any_size) {
    const kn_value *scales = count > KN_RESIZE_SCALES ? inputs[KN_RESIZE_SCALES] : NULL;
    if (attrs->resize.coordinates != KN_RESIZE_ALIGN_CORNERS || !scales ||
        scales->type.dims[0] == 0)
        return false;
    const kiln_tensor *known = kn_value_known(scales);
    const kn_type *x = &inputs[0]->type;
    const kn_ints *axes = &attrs->resize.axes;
    for (size_t i = 0; known && i < kn_type_count(&known->type); i++) {
        int64_t size = x->dims[axes->count ? (axes->at[i] + x->rank) % x->rank : (int64_t)i];
        double length = kn_load_real(known->type.dtype, known->data, i) *
                        (double)(size < 0 || at_any_size ? 1 : size);
        if (length != floor(length))
            return true;
    }
    return !known;
}

/* The sizes that the draft's scales give. */
static kn_value *sizes_from_scales(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0], *scales = self->inputs[KN_RESIZE_SCALES];
    const kiln_tensor *known = kn_value_known(scales);
    const kn_ints *axes = &self->attrs.resize.axes;
    kn_value *sizes[KN_MAX_RANK];
    int rank = x->type.rank, count = axes->count ? axes->count : rank;
    for (int i = 0; i < count; i++) { /* one by one, so that each keeps what is known of it */
        int axis = axes->count ? (int)(axes->at[i] + rank) % rank : i;
        sizes[i] = kn_build_live_dims(b, x, axis, axis + 1);
        if (known && kn_load_real(known->type.dtype, known->data, (size_t)i) == 1)
            continue;
        kn_value *scale = KN_APPLY(b, gather, scales, KN_BUILD_INTS(b, i));
        sizes[i] = kn_build_cast(
            b, KN_APPLY(b, mul, kn_build_cast(b, sizes[i], scales->type.dtype), scale), KILN_INT64);
    }
    return kn_build_joined(b, 0, sizes, count);
}

/* Upsample, and Resize at opset 10. Their `nearest` rounds down where it enlarges and, as in ONNX
 * Runtime, up where it shrinks. */
static kiln_status read_old_resize(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_attrs attrs = kn_op_defaults(&kn_op_resize);
    attrs.resize.mode =
        kn_onnx_get_choice(self, "mode", (const char *[]){"nearest", "linear", NULL});
    attrs.resize.coordinates = KN_RESIZE_ASYMMETRIC;
    attrs.resize.nearest_mode = KN_RESIZE_FLOOR;
    kn_floats list = {0};
    kn_value *x = self->inputs[0], *scales = kn_onnx_input(self, 1);
    if (kn_onnx_get(self, &(kn_attr){"scales", KN_ATTR_FLOATS}, &list))
        scales = kn_build_data(b, &(kn_type){KILN_FLOAT32, 1, {list.count}}, list.at);
    KN_REQUIRE(scales && self->input_count <= 2, KILN_ERROR_FORMAT,
               "at opset %d it takes an input and scales", self->opset);
    const kiln_tensor *known = kn_value_known(scales);
    bool may_shrink = self->op && !known;
    for (size_t i = 0; known && i < kn_type_count(&known->type); i++)
        may_shrink |= kn_load_real(known->type.dtype, known->data, i) < 1;
    if (may_shrink && attrs.resize.mode == KN_RESIZE_NEAREST) {
        kn_attrs shrinking = attrs;
        shrinking.resize.nearest_mode = KN_RESIZE_CEIL;
        x = KN_BUILD(b, &kn_op_resize, &shrinking, x, NULL,
                     kn_build_with(b, &kn_op_min, scales, 1));
        scales = kn_build_with(b, &kn_op_max, scales, 1);
    }
    return kn_onnx_set_output(self, 0, KN_BUILD(b, &kn_op_resize, &attrs, x, NULL, scales));
}

kiln_status kn_onnx_read_resize(kn_onnx_draft *self) {
    if (!self->op || self->opset < RESIZE_WITH_MODES)
        return read_old_resize(self);
    kn_value *y = kn_build(&self->b, self->op, &self->attrs, self->inputs, self->input_count);
    KN_TRY(self->b.status);
    /* Sizes in place of the scales would also change the width of the filter. */
    KN_REQUIRE(
        self->opset >= RESIZE_WITH_FRACTIONS || !self->attrs.resize.antialias ||
            !kn_onnx_resize_is_fractional(&self->attrs, self->inputs, self->input_count, false),
        KILN_ERROR_UNSUPPORTED,
        "`antialias` with `align_corners` and scales that may give a fractional length is not "
        "supported at opset 18; give `sizes`");
    if (self->opset < RESIZE_WITH_FRACTIONS &&
        kn_onnx_resize_is_fractional(&self->attrs, self->inputs, self->input_count, true))
        y = KN_BUILD(&self->b, self->op, &self->attrs, self->inputs[0], NULL, NULL,
                     sizes_from_scales(self));
    return kn_onnx_set_output(self, 0, y);
}

kiln_status kn_onnx_read_grid_sample(kn_onnx_draft *self) {
    int64_t *mode = &self->attrs.grid_sample.mode;
    if (*mode >= KN_GRID_BILINEAR)
        *mode = *mode == KN_GRID_BILINEAR ? KN_RESIZE_LINEAR : KN_RESIZE_CUBIC;
    return kn_onnx_add(self);
}

kiln_status kn_onnx_read_roi_align(kn_onnx_draft *self) {
    if (self->opset < ROI_ALIGN_WITH_MODES)
        self->attrs.roi_align.coordinates = KN_ROI_OUTPUT_HALF_PIXEL;
    return kn_onnx_add(self);
}

/* The centres of `count` pixels, from -1 to 1 between the outer centres or the outer edges. */
static kn_value *centres(kn_builder *b, kn_value *count, kiln_dtype dtype, bool align_corners) {
    kn_value *size = kn_build_cast(b, count, dtype), *last = kn_build_with(b, &kn_op_sub, size, 1);
    kn_value *doubled =
        kn_build_with(b, &kn_op_mul, kn_build_cast(b, kn_build_count_to(b, count), dtype), 2);
    if (!align_corners)
        return KN_APPLY(b, div, KN_APPLY(b, sub, doubled, last), size);
    return KN_APPLY(b, div, KN_APPLY(b, sub, doubled, last), kn_build_with(b, &kn_op_max, last, 1));
}

/* The last column of theta, plus each other column times the centres along its axis. */
kiln_status kn_onnx_read_affine_grid(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *theta = kn_build_widened(b, self->inputs[0]), *size = self->inputs[1];
    int64_t merged;
    int axes = size->type.rank == 1 && size->type.dims[0] == 5 ? 3 : 2;
    if (!KN_BUILD_CHECK(
            b,
            theta->type.rank == 3 && size->type.rank == 1 && size->type.dims[0] == axes + 2 &&
                kn_dim_merge(theta->type.dims[1], axes, &merged) &&
                kn_dim_merge(theta->type.dims[2], axes + 1, &merged),
            "`theta` must be [N,2,3] with a `size` of four values, or [N,3,4] with one of five"))
        return b->status;
    bool align_corners = kn_onnx_get_int(self, "align_corners", 0);
    kn_value *grid = NULL;
    for (int column = axes; column >= 0; column--) {
        kn_value *part = KN_BUILD(b, &kn_op_gather, &(kn_attrs){.axis = 2}, theta,
                                  kn_build_scalar(b, KILN_INT64, column));
        part = kn_build_unsqueezed(b, part, kn_axes_between(1, 1 + axes));
        if (grid) {
            kn_value *count =
                KN_APPLY(b, gather, size, kn_build_scalar(b, KILN_INT64, 1 + axes - column));
            kn_value *line = centres(b, count, theta->type.dtype, align_corners);
            part =
                KN_APPLY(b, add, grid,
                         KN_APPLY(b, mul, part, kn_build_along(b, line, axes - column, axes + 2)));
        }
        grid = part;
    }
    return kn_onnx_set_output(self, 0, kn_build_cast(b, grid, self->inputs[0]->type.dtype));
}

kiln_status kn_onnx_read_max_pool(kn_onnx_draft *self) {
    if (kn_onnx_wants(self, 1)) {
        self->op = &kn_op_max_pool_with_indices;
        self->attrs.window.storage_order = kn_onnx_get_int(self, "storage_order", 0);
    }
    return kn_onnx_add(self);
}

/* The shape that pooling with the draft's attributes would have started from. */
static kiln_status unpooled_shape(kn_onnx_draft *self, kn_value **shape) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0], *parts[KN_MAX_RANK];
    kn_window_attrs attrs = {0};
    kn_onnx_get(self, &(kn_attr){"kernel_shape", KN_ATTR_INTS, .required = true},
                &attrs.kernel_shape);
    kn_onnx_get(self, &(kn_attr){"pads", KN_ATTR_INTS}, &attrs.pads);
    kn_onnx_get(self, &(kn_attr){"strides", KN_ATTR_INTS}, &attrs.strides);
    KN_TRY(b->status);
    kn_window window;
    KN_TRY(kn_window_resolve_transposed(&attrs, &x->type, attrs.kernel_shape.at, &window));
    parts[0] = kn_build_live_dims(b, x, 0, 2);
    for (int i = 2; i < x->type.rank; i++) {
        const kn_window_axis *axis = &window.axes[KN_WINDOW_AXES - x->type.rank + i];
        kn_value *size =
            kn_build_with(b, &kn_op_mul, kn_build_live_dims(b, x, i, i + 1), (double)axis->stride);
        parts[i - 1] =
            kn_build_with(b, &kn_op_add, size,
                          (double)(axis->kernel - axis->stride - axis->pad_begin - axis->pad_end));
    }
    *shape = kn_build_joined(b, 0, parts, x->type.rank - 1);
    return b->status;
}

kiln_status kn_onnx_read_max_unpool(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[0], *given = kn_onnx_input(self, 2), *shape;
    KN_TRY(unpooled_shape(self, &shape));
    const kiln_tensor *usual = kn_value_known(shape), *asked = given ? kn_value_known(given) : NULL;
    KN_REQUIRE(!given || (usual && asked && kn_tensor_error(asked, usual) == 0),
               KILN_ERROR_UNSUPPORTED,
               "an `output_shape` that may differ from the usual one is not supported, because "
               "ONNX's tests and ONNX Runtime disagree on what the indices then mean");
    kn_value *all = KN_BUILD_INTS(b, -1);
    kn_value *zeros = KN_BUILD(b, &kn_op_constant_of_shape,
                               &(kn_attrs){.value = kn_scalar_of(x->type.dtype, 0)}, shape);
    kn_value *flat[] = {zeros, self->inputs[1], x};
    for (int i = 0; i < 3; i++)
        flat[i] = KN_APPLY(b, reshape, flat[i], all);
    return kn_onnx_set_output(
        self, 0, KN_APPLY(b, reshape, kn_build(b, &kn_op_scatter_elements, NULL, flat, 3), shape));
}

kiln_status kn_onnx_read_global_max_pool(kn_onnx_draft *self) {
    kn_value *x = self->inputs[0];
    return kn_onnx_set_output(
        self, 0,
        kn_build_reduced(&self->b, &kn_op_reduce_max, x, kn_axes_between(2, x->type.rank), true));
}

kiln_status kn_onnx_read_global_lp_pool(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    const kn_type *x = &self->inputs[0]->type;
    double p = (double)kn_onnx_get_int(self, "p", 2);
    KN_REQUIRE(p > 0 && kn_dtype_is_float(x->dtype), KILN_ERROR_TYPE,
               "`p` must be positive, and the input floating-point");
    kn_value *powers =
        kn_build_with(b, &kn_op_pow, KN_APPLY(b, abs, kn_build_widened(b, self->inputs[0])), p);
    kn_value *sums =
        kn_build_reduced(b, &kn_op_reduce_sum, powers, kn_axes_between(2, x->rank), true);
    return kn_onnx_set_output(
        self, 0, kn_build_cast(b, kn_build_with(b, &kn_op_pow, sums, 1 / p), x->dtype));
}
