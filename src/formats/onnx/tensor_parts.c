#include "formats/onnx/tensor_parts.h"

kn_value *kn_onnx_int(kn_builder *b, int64_t value) {
    return kn_build_data(b, &(kn_type){KILN_INT64}, &value);
}

kn_value *kn_onnx_dim(kn_builder *b, kn_value *x, int axis) {
    if (x->type.dims[axis] >= 0)
        return kn_onnx_int(b, x->type.dims[axis]);
    kn_value *shape = KN_BUILD(b, &kn_op_shape, NULL, x);
    return KN_BUILD(b, &kn_op_gather, NULL, shape, kn_onnx_int(b, axis));
}

kn_value *kn_onnx_count_up(kn_builder *b, kn_value *count, int trailing) {
    kn_value *zero = kn_onnx_int(b, 0), *one = kn_onnx_int(b, 1);
    return kn_onnx_add_axes(b, KN_BUILD(b, &kn_op_range, NULL, zero, count, one), trailing);
}

kn_value *kn_onnx_add_axes(kn_builder *b, kn_value *x, int count) {
    int64_t axes[KN_MAX_RANK] = {0};
    for (int i = 0; i < count; i++)
        axes[i] = x->type.rank + i;
    return count ? KN_BUILD(b, &kn_op_unsqueeze, NULL, x, kn_build_ints(b, axes, count)) : x;
}

kn_value *kn_onnx_as_scalar(kn_builder *b, kn_value *x) {
    return x->type.rank ? KN_BUILD(b, &kn_op_reshape, NULL, x, kn_build_ints(b, (int64_t[]){0}, 0))
                        : x;
}

kn_value *kn_onnx_settled(kn_builder *b, kn_value *x) {
    return x->known && !x->constant ? kn_build_data(b, &x->type, x->known->data) : x;
}
