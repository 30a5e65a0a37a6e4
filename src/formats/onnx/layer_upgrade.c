/* Reading the layers that the graph lacks, or spells in another way. */
#include "formats/onnx/translate.h"

enum { SOFTMAX_ON_ONE_AXIS = 13, BATCH_NORM_WITH_MODE = 14 };

/* Before it had an attribute for that, a batch norm with more outputs was in training mode. */
static kiln_status read_batch_norm(kn_onnx_draft *self) {
    for (int i = 1; self->opset < BATCH_NORM_WITH_MODE && i < self->output_count; i++)
        KN_REQUIRE(!kn_onnx_wants(self, i), KILN_ERROR_UNSUPPORTED,
                   "its extra outputs ask for training mode, and %s", KN_ONNX_NOT_FOR_TRAINING);
    return kn_onnx_add(self);
}

/* Merges the axes from `axis` on, normalises along that one, and restores the shape. Zeros in a
 * new shape copy the leading dimensions, so those may be dynamic. */
static kn_value *merged_softmax(kn_builder *b, const kn_op *op, kn_value *x, int axis) {
    int64_t span = kn_type_span(&x->type, axis, x->type.rank), dims[KN_MAX_RANK] = {0};
    dims[axis] = span < 0 ? -1 : span;
    kn_value *merged = KN_BUILD(b, &kn_op_reshape, NULL, x, kn_build_ints(b, dims, axis + 1));
    kn_value *normalised = KN_BUILD(b, op, &(kn_attrs){.axis = axis}, merged);
    for (int i = axis; i < x->type.rank; i++)
        dims[i] = x->type.dims[i];
    kn_value *shape =
        span < 0 ? KN_BUILD(b, &kn_op_shape, NULL, x) : kn_build_ints(b, dims, x->type.rank);
    return KN_BUILD(b, &kn_op_reshape, NULL, normalised, shape);
}

/* Softmax and LogSoftmax used to work on all the axes from `axis` on, taken together. */
static kiln_status read_softmax(kn_onnx_draft *self) {
    const kn_type *x = &self->inputs[0]->type;
    int64_t axis = self->attrs.axis < 0 ? self->attrs.axis + x->rank : self->attrs.axis;
    if (self->opset >= SOFTMAX_ON_ONE_AXIS || axis < 0 || axis >= x->rank ||
        kn_type_span(x, (int)axis + 1, x->rank) == 1 || kn_type_span(x, 0, x->rank) == 0)
        return kn_onnx_add(self);
    self->outputs[0] = merged_softmax(&self->b, self->op, self->inputs[0], (int)axis);
    return KILN_OK;
}

/* Upsample, and Resize at opset 10. */
static kiln_status read_resize(kn_onnx_draft *self) {
    if (self->op && self->opset >= 11)
        return kn_onnx_add(self);
    kn_attrs attrs = kn_op_defaults(&kn_op_resize);
    attrs.resize.mode =
        kn_onnx_get_choice(self, "mode", (const char *[]){"nearest", "linear", NULL});
    attrs.resize.coordinates = KN_RESIZE_ASYMMETRIC;
    attrs.resize.nearest_mode = KN_RESIZE_FLOOR;
    kn_floats list;
    kn_value *scales = kn_onnx_input(self, 1);
    if (kn_onnx_get(self, &(kn_attr){"scales", KN_ATTR_FLOATS}, &list))
        scales = kn_build_data(&self->b, &(kn_type){KILN_FLOAT32, 1, {list.count}}, list.at);
    self->outputs[0] = KN_BUILD(&self->b, &kn_op_resize, &attrs, self->inputs[0], NULL, scales);
    return KILN_OK;
}

const kn_onnx_reading kn_onnx_layer_readings[] = {
    {"Resize", read_resize, 1, 4},           {"Upsample", read_resize, 1, 2, "mode scales"},
    {"BatchNormalization", read_batch_norm}, {"LogSoftmax", read_softmax, 1, 1},
    {"Softmax", read_softmax, 1, 1},         {0},
};
