/* Writing the operators of tensor algebra at an opset that lacks them. */
#include "formats/onnx/translate.h"

enum { NARROW_ARITHMETIC = 14 };

static kiln_status gather_from_shape(kn_onnx_lowering *self) {
    int64_t rank = self->inputs[0]->type.rank, start = self->attrs.shape.start;
    int count = (int)self->node->outputs[0]->type.dims[0];
    if (count == rank)
        return kn_onnx_finish(self, &kn_op_shape, NULL, self->inputs, 1);
    int64_t axes[KN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++)
        axes[i] = (start < 0 ? KN_MAX(start + rank, 0) : start) + i;
    kn_value *whole = KN_BUILD(&self->b, &kn_op_shape, NULL, self->inputs[0]);
    kn_value *picked = kn_build_ints(&self->b, axes, count);
    return kn_onnx_finish(self, &kn_op_gather, NULL, (kn_value *[]){whole, picked}, 2);
}

/* `allowzero` matters only if the new shape has a zero in it. */
static kiln_status drop_allow_zero(kn_onnx_lowering *self) {
    const kiln_tensor *shape = self->inputs[1]->constant;
    bool may_hold_zero = !shape;
    for (size_t i = 0; shape && i < kn_type_count(&shape->type); i++)
        may_hold_zero |= kn_load_int(shape->type.dtype, shape->data, i) == 0;
    if (self->attrs.allow_zero && may_hold_zero)
        return kn_onnx_refuse(self, "`allowzero`", kn_onnx_since("Reshape", "allowzero"));
    self->attrs.allow_zero = 0;
    return kn_onnx_keep(self);
}

static kiln_status drop_noop(kn_onnx_lowering *self) {
    const kn_value *axes = kn_node_input(self->node, 1);
    bool no_axes = !axes || kn_type_span(&axes->type, 0, axes->type.rank) == 0;
    if (no_axes && self->attrs.reduce.noop_with_empty_axes)
        return kn_onnx_finish(self, &kn_op_identity, NULL, self->inputs, 1);
    self->attrs.reduce.noop_with_empty_axes = 0;
    return kn_onnx_finish(self, self->node->op, &self->attrs, self->inputs, no_axes ? 1 : 2);
}

kiln_status kn_onnx_lower_tensor(kn_onnx_lowering *self) {
    kiln_dtype dtype = self->node->outputs[0]->type.dtype;
    switch (self->node->op->code) {
    case KN_OP_ADD:
    case KN_OP_SUB:
    case KN_OP_MUL:
    case KN_OP_DIV:
        if (!kn_dtype_is_float(dtype) && kiln_dtype_size(dtype) < 4 &&
            self->opset < NARROW_ARITHMETIC)
            return kn_onnx_refuse(self, kiln_dtype_name(dtype), NARROW_ARITHMETIC);
        return kn_onnx_keep(self);
    case KN_OP_REDUCE_MEAN:
        return kn_onnx_has(self, "noop_with_empty_axes") ? kn_onnx_keep(self) : drop_noop(self);
    case KN_OP_RESHAPE:
        return kn_onnx_has(self, "allowzero") ? kn_onnx_keep(self) : drop_allow_zero(self);
    case KN_OP_SHAPE:
        return kn_onnx_has(self, "start") ? kn_onnx_keep(self) : gather_from_shape(self);
    default:
        return kn_onnx_keep(self);
    }
}
