/* The reading rules that layer_upgrade.c lists, by the files that hold them. */
#ifndef KN_FORMATS_ONNX_LAYER_RULES_H
#define KN_FORMATS_ONNX_LAYER_RULES_H

#include "formats/onnx/translate.h"
#include "passes/composites.h"

typedef kiln_status kn_onnx_rule(kn_onnx_draft *self);

/* layer_attention.c */
kn_onnx_rule kn_onnx_read_attention, kn_onnx_read_rotary_embedding, kn_onnx_read_causal_conv;
/* layer_image.c */
kn_onnx_rule kn_onnx_read_resize, kn_onnx_read_grid_sample, kn_onnx_read_affine_grid,
    kn_onnx_read_roi_align, kn_onnx_read_max_pool, kn_onnx_read_max_unpool,
    kn_onnx_read_global_max_pool, kn_onnx_read_global_lp_pool;
/* layer_loss.c */
kn_onnx_rule kn_onnx_read_likelihood_loss, kn_onnx_read_cross_entropy_loss;
/* layer_norms.c */
kn_onnx_rule kn_onnx_read_batch_norm, kn_onnx_read_layer_norm, kn_onnx_read_group_norm,
    kn_onnx_read_rms_norm, kn_onnx_read_lp_norm, kn_onnx_read_mean_variance_norm;
/* layer_quantized.c */
kn_onnx_rule kn_onnx_read_quantize, kn_onnx_read_dequantize, kn_onnx_read_dynamic_quantize,
    kn_onnx_read_matmul_integer, kn_onnx_read_qlinear_conv, kn_onnx_read_qlinear_matmul;
#define KN_ONNX_QLINEAR "com.microsoft.QLinear"
kn_onnx_rule kn_onnx_read_qlinear, kn_onnx_read_qlinear_concat, kn_onnx_read_qgemm;
/* layer_signal.c */
kn_onnx_rule kn_onnx_read_window, kn_onnx_read_dft, kn_onnx_read_stft;

/* Sets an output, unless the node has fewer. */
static inline kiln_status kn_onnx_set_output(kn_onnx_draft *self, int index, kn_value *value) {
    if (index < self->output_count)
        self->outputs[index] = value;
    return self->b.status;
}

/* Softmax or LogSoftmax, or Hardmax if `op` is NULL, with the meaning that it has at `opset`. */
kn_value *kn_onnx_softmax_at(kn_onnx_draft *self, const kn_op *op, kn_value *x, int64_t axis,
                             int64_t opset);
/* An attribute that names an element type. */
kiln_dtype kn_onnx_get_layer_dtype(kn_onnx_draft *self, const char *name, kiln_dtype fallback);
/* Whether a Resize aligns the corners to lengths that its scales may leave fractional. From opset
 * 19 on ONNX aligns to those lengths, and before that to the sizes of the result. A reader asks
 * `at_any_size`, since the input's fixed sizes may yet be replaced. */
bool kn_onnx_resize_is_fractional(const kn_attrs *attrs, kn_value *const *inputs, int count,
                                  bool at_any_size);

#endif
