/* Reading the operators for signals. */
#include <math.h>

#include "formats/onnx/layer_rules.h"

/* Each is a0 - a1 cos(t) + a2 cos(2 t), over one turn of t. */
kiln_status kn_onnx_read_window(kn_onnx_draft *self) {
    static const double hann[] = {0.5, 0.5, 0}, hamming[] = {25.0 / 46, 21.0 / 46, 0},
                        blackman[] = {0.42, 0.5, 0.08};
    const char *op = self->node->op;
    const double *a = strcmp(op, "HannWindow") == 0      ? hann
                      : strcmp(op, "HammingWindow") == 0 ? hamming
                                                         : blackman;
    kn_builder *b = &self->b;
    kiln_dtype dtype = kn_onnx_get_layer_dtype(self, "output_datatype", KILN_FLOAT32);
    kiln_dtype real = dtype == KILN_FLOAT64 ? dtype : KILN_FLOAT32;
    kn_value *size = kn_build_cast(b, self->inputs[0], KILN_INT64),
             *period = kn_build_cast(b, size, real);
    if (!kn_onnx_get_int(self, "periodic", 1))
        period = kn_build_with(b, &kn_op_sub, period, 1);
    kn_value *turns = KN_APPLY(b, div, kn_build_cast(b, kn_build_count_to(b, size), real), period);
    kn_value *y = kn_build_scalar(b, real, a[0]);
    for (int i = 1; i < 3 && a[i] != 0; i++) {
        kn_value *wave = KN_APPLY(b, cos, kn_build_with(b, &kn_op_mul, turns, 2 * i * acos(-1)));
        y = KN_APPLY(b, add, y, kn_build_with(b, &kn_op_mul, wave, i == 1 ? -a[i] : a[i]));
    }
    return kn_onnx_set_output(self, 0, kn_build_cast(b, y, dtype));
}

kiln_status kn_onnx_read_dft(kn_onnx_draft *self) {
    if (self->opset >= 20) {
        KN_REQUIRE(!kn_onnx_find_attribute(self->node, "axis"), KILN_ERROR_FORMAT,
                   "`axis` must be an input at opset %d", self->opset);
        return kn_onnx_add(self);
    }
    KN_REQUIRE(!kn_onnx_input(self, 2), KILN_ERROR_FORMAT,
               "`axis` must be an attribute at opset %d", self->opset);
    int64_t axis = kn_onnx_get_int(self, "axis", 1);
    kn_value *given = kn_build_data(&self->b, &(kn_type){KILN_INT64}, &axis);
    return kn_onnx_set_output(self, 0,
                              KN_BUILD(&self->b, &kn_op_dft, &self->attrs, self->inputs[0],
                                       kn_onnx_input(self, 1), given));
}

static kn_value *as_list(kn_builder *b, kn_value *integer) {
    return KN_APPLY(b, reshape, kn_build_cast(b, integer, KILN_INT64), KN_BUILD_INTS(b, 1));
}

kiln_status kn_onnx_read_stft(kn_onnx_draft *self) {
    kn_builder *b = &self->b;
    kn_value *signal = self->inputs[0], *window = kn_onnx_input(self, 2),
             *given = kn_onnx_input(self, 3);
    if (signal->type.rank == 2) /* PyTorch leaves out the axis of a real signal's one part */
        signal = kn_build_unsqueezed(b, signal, 1u << 2);
    if (!KN_BUILD_CHECK(b, signal->type.rank == 3 && (!window || window->type.rank == 1),
                        "the signal must have three dimensions, and the window one"))
        return b->status;
    kn_value *step = as_list(b, self->inputs[1]), *samples = kn_build_live_dims(b, signal, 1, 2);
    kn_value *length = window  ? kn_build_live_dims(b, window, 0, 1)
                       : given ? as_list(b, given)
                               : samples;
    kn_value *count =
        KN_APPLY(b, div, KN_APPLY(b, add, KN_APPLY(b, sub, samples, length), step), step);
    kn_value *starts = kn_build_along(b, KN_APPLY(b, mul, kn_build_count_to(b, count), step), 0, 2);
    kn_value *frames = KN_BUILD(b, &kn_op_gather, &(kn_attrs){.axis = 1}, signal,
                                KN_APPLY(b, add, starts, kn_build_count_to(b, length)));
    if (window)
        frames = KN_APPLY(b, mul, frames, kn_build_along(b, window, 0, 2));
    /* Three dimensions, which every opset's DFT takes with its default axis. */
    frames =
        KN_BUILD_RESHAPED(b, frames, KN_BUILD_INTS(b, -1), kn_build_live_dims(b, frames, 2, 4));
    kn_value *y = KN_BUILD(
        b, &kn_op_dft, &(kn_attrs){.dft.onesided = kn_onnx_get_int(self, "onesided", 1)}, frames);
    return kn_onnx_set_output(self, 0,
                              KN_BUILD_RESHAPED(b, y, kn_build_live_dims(b, signal, 0, 1), count,
                                                kn_build_live_dims(b, y, 1, 3)));
}
