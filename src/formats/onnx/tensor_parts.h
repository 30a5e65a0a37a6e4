/* Small pieces of graph that the rules for tensor algebra share. They hold for dynamic shapes. */
#ifndef KN_FORMATS_ONNX_TENSOR_PARTS_H
#define KN_FORMATS_ONNX_TENSOR_PARTS_H

#include "graph/builder.h"

/* An int64 scalar. */
kn_value *kn_onnx_int(kn_builder *b, int64_t value);
/* One dimension of `x`, as an int64 scalar. */
kn_value *kn_onnx_dim(kn_builder *b, kn_value *x, int axis);
/* 0, 1... up to the int64 scalar `count`, followed by `trailing` axes of size 1. */
kn_value *kn_onnx_count_up(kn_builder *b, kn_value *count, int trailing);
/* `x` with that many more axes of size 1 at its end. */
kn_value *kn_onnx_add_axes(kn_builder *b, kn_value *x, int count);
/* The one element of `x`, with no axes. */
kn_value *kn_onnx_as_scalar(kn_builder *b, kn_value *x);
/* A constant in place of a result that is already known; otherwise `x`. */
kn_value *kn_onnx_settled(kn_builder *b, kn_value *x);

#endif
