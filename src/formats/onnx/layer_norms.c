/* Reading normalisations. Their statistics are kept in float32 or wider, whatever `stash_type`. */
#include "formats/onnx/layer_rules.h"
#include "ops/rules.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE };
enum { BATCH_NORM_WITH_MODE = 14, GROUP_NORM_BY_CHANNEL = 21 };

static kn_value *standardised(kn_builder *b, const kn_statistics *of, float epsilon) {
    return KN_APPLY(b, div, of->centred, kn_build_deviation(b, of->variance, epsilon));
}

/* The running statistics are results like any other, so nothing is trained. */
static kiln_status read_by_batch_statistics(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[X];
    int rank = x->type.rank;
    unsigned axes = kn_axes_between(0, rank) & ~(1u << kn_build_axis(b, 1, x));
    float momentum = kn_onnx_get_float(self, "momentum", 0.9f);
    kn_statistics of = kn_build_statistics(b, x, axes);
    for (int i = 0; i < 2; i++) {
        kn_value *old = self->inputs[MEAN + i];
        kn_value *now = kn_build_cast(b, kn_build_squeezed(b, i ? of.variance : of.mean, axes),
                                      old->type.dtype);
        now = kn_build_with(b, &kn_op_mul, now, 1.0 - momentum);
        KN_TRY(kn_onnx_set_output(
            self, 1 + i, KN_APPLY(b, add, kn_build_with(b, &kn_op_mul, old, momentum), now)));
    }
    kn_value *y = standardised(b, &of, self->attrs.epsilon),
             *scale = kn_build_along(b, self->inputs[SCALE], 1, rank);
    y = kn_build_affine(b, y, scale, kn_build_along(b, self->inputs[BIAS], 1, rank));
    return kn_onnx_set_output(self, 0, kn_build_cast(b, y, x->type.dtype));
}

kiln_status kn_onnx_read_batch_norm(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value **inputs = self->inputs;
    /* Before it had an attribute for that, a batch norm with more outputs was in training mode. */
    for (int i = 1; self->opset < BATCH_NORM_WITH_MODE && i < self->output_count; i++)
        KN_REQUIRE(!kn_onnx_wants(self, i), KILN_ERROR_UNSUPPORTED,
                   "its extra outputs ask for training mode, and %s", KN_ONNX_NOT_FOR_TRAINING);
    if (kn_onnx_get_int(self, "training_mode", 0))
        return read_by_batch_statistics(self);
    if (!kn_onnx_get_int(self, "spatial", 1) && inputs[MEAN]->type.rank > 1) {
        kn_statistics of = {.centred = KN_APPLY(b, sub, inputs[X], inputs[MEAN]),
                            .variance = inputs[VARIANCE]};
        kn_value *y = standardised(b, &of, self->attrs.epsilon);
        return kn_onnx_set_output(self, 0, kn_build_affine(b, y, inputs[SCALE], inputs[BIAS]));
    }
    /* The parameters may be of other types than the input: all go to the widest. */
    kiln_dtype dtype = inputs[X]->type.dtype, common = dtype;
    for (int i = SCALE; i <= VARIANCE; i++)
        if (inputs[i]->type.dtype != common && kn_dtype_is_float(inputs[i]->type.dtype) &&
            kn_dtype_is_float(dtype))
            common = inputs[i]->type.dtype == KILN_FLOAT64 || common == KILN_FLOAT64 ? KILN_FLOAT64
                                                                                     : KILN_FLOAT32;
    for (int i = X; i <= VARIANCE; i++)
        if (kn_dtype_is_float(inputs[i]->type.dtype) && kn_dtype_is_float(dtype))
            inputs[i] = kn_build_cast(b, inputs[i], common);
    return kn_onnx_set_output(
        self, 0, kn_build_cast(b, kn_build(b, self->op, &self->attrs, inputs, 5), dtype));
}

kiln_status kn_onnx_read_layer_norm(kn_onnx_draft *self) {
    KN_TRY(kn_onnx_add(self));
    if (!kn_onnx_wants(self, 1) && !kn_onnx_wants(self, 2))
        return KILN_OK;
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[X];
    kiln_dtype stash = kn_onnx_get_layer_dtype(self, "stash_type", KILN_FLOAT32);
    int axis = kn_build_axis(b, self->attrs.layer_norm.axis, x);
    kn_statistics of = kn_build_statistics(b, x, kn_axes_between(axis, x->type.rank));
    kn_value *inverse =
        KN_APPLY(b, reciprocal, kn_build_deviation(b, of.variance, self->attrs.layer_norm.epsilon));
    KN_TRY(kn_onnx_set_output(self, 1, kn_build_cast(b, of.mean, stash)));
    return kn_onnx_set_output(self, 2, kn_build_cast(b, inverse, stash));
}

kiln_status kn_onnx_read_group_norm(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value **inputs = self->inputs, *x = inputs[X];
    int64_t groups = 0;
    kn_onnx_get(self, &(kn_attr){"num_groups", KN_ATTR_INT, .required = true}, &groups);
    float epsilon = kn_onnx_get_float(self, "epsilon", 1e-5f);
    kn_value *y = kn_build_group_norm(b, x, NULL, NULL, groups, epsilon);
    KN_TRY(b->status);
    for (int i = SCALE; i <= BIAS; i++) {
        int64_t length = inputs[i]->type.dims[0], merged;
        /* At first the definition had a value for each group. */
        bool by_group = self->opset < GROUP_NORM_BY_CHANNEL && length == groups;
        KN_REQUIRE(inputs[i]->type.rank == 1 &&
                       (by_group || kn_dim_merge(length, x->type.dims[1], &merged)),
                   KILN_ERROR_TYPE, "input %d does not have one value for each channel", i);
        if (by_group) {
            kn_value *channels = kn_build_live_dims(b, x, 1, 2);
            kn_value *size = kn_build_with(b, &kn_op_div, channels, (double)groups);
            inputs[i] = KN_APPLY(b, gather, inputs[i],
                                 KN_APPLY(b, div, kn_build_count_to(b, channels), size));
        }
        inputs[i] = kn_build_along(b, inputs[i], 1, x->type.rank);
    }
    return kn_onnx_set_output(self, 0, kn_build_affine(b, y, inputs[SCALE], inputs[BIAS]));
}

kiln_status kn_onnx_read_rms_norm(kn_onnx_draft *self) {
    int64_t axis = kn_onnx_get_int(self, "axis", -1);
    float epsilon = kn_onnx_get_float(self, "epsilon", 1e-5f);
    return kn_onnx_set_output(
        self, 0, kn_build_rms_norm(&self->b, self->inputs[X], self->inputs[SCALE], axis, epsilon));
}

kiln_status kn_onnx_read_lp_norm(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = kn_build_widened(b, self->inputs[X]);
    unsigned axis = 1u << kn_build_axis(b, kn_onnx_get_int(self, "axis", -1), x);
    int64_t p = kn_onnx_get_int(self, "p", 2);
    KN_REQUIRE(p == 1 || p == 2, KILN_ERROR_FORMAT, "`p` must be 1 or 2");
    kn_value *norm = p == 1
                         ? kn_build_reduced(b, &kn_op_reduce_sum, KN_APPLY(b, abs, x), axis, true)
                         : kn_build_reduced(b, &kn_op_reduce_l2, x, axis, true);
    kn_value *is_zero = kn_build_with(b, &kn_op_equal, norm, 0); /* then zeros stay zeros */
    kn_value *y =
        KN_APPLY(b, div, x, KN_APPLY(b, add, norm, kn_build_cast(b, is_zero, x->type.dtype)));
    return kn_onnx_set_output(self, 0, kn_build_cast(b, y, self->inputs[X]->type.dtype));
}

kiln_status kn_onnx_read_mean_variance_norm(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *x = self->inputs[X];
    kn_ints axes = {3, {0, 2, 3}};
    unsigned mask;
    kn_onnx_get(self, &(kn_attr){"axes", KN_ATTR_INTS}, &axes);
    KN_TRY(b->status);
    KN_TRY(kn_axis_mask(&axes, x->type.rank, &mask));
    kn_statistics of = kn_build_statistics(b, x, mask ? mask : kn_axes_between(0, x->type.rank));
    kn_value *deviation = kn_build_with(b, &kn_op_add, KN_APPLY(b, sqrt, of.variance), 1e-9);
    return kn_onnx_set_output(
        self, 0, kn_build_cast(b, KN_APPLY(b, div, of.centred, deviation), x->type.dtype));
}
