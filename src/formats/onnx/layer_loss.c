/* Reading the two losses. */
#include "formats/onnx/layer_rules.h"

enum { SCORES, LABELS, WEIGHTS };
enum { MEAN, SUM, NONE };

static kn_value *total(kn_builder *b, kn_value *x) {
    return kn_build_reduced(b, &kn_op_reduce_sum, x, kn_axes_between(0, x->type.rank), false);
}

static kiln_status read_loss(kn_onnx_draft *self, kn_value *log_probabilities) {
    kn_builder *b = &self->b;
    int64_t reduction =
        kn_onnx_get_choice(self, "reduction", (const char *[]){"mean", "sum", "none", NULL});
    const kn_type *scores = &self->inputs[SCORES]->type, *given = &self->inputs[LABELS]->type;
    bool fits = kn_dtype_is_float(scores->dtype) && !kn_dtype_is_float(given->dtype) &&
                scores->rank >= 2 && given->rank == scores->rank - 1;
    int64_t merged, ignored;
    for (int i = 0; fits && i < given->rank; i++)
        fits = kn_dim_merge(given->dims[i], scores->dims[i + (i > 0)], &merged);
    KN_REQUIRE(fits, KILN_ERROR_TYPE, "the labels %s do not fit the scores %s",
               kn_type_text(given, &b->graph->symbols).text,
               kn_type_text(scores, &b->graph->symbols).text);
    kn_value *x = kn_build_widened(b, log_probabilities),
             *zero = kn_build_scalar(b, x->type.dtype, 0);
    kn_value *labels = kn_build_cast(b, self->inputs[LABELS], KILN_INT64), *skipped = NULL;
    if (kn_onnx_get(self, &(kn_attr){"ignore_index", KN_ATTR_INT}, &ignored)) {
        skipped = KN_APPLY(b, equal, labels, kn_build_data(b, &(kn_type){KILN_INT64}, &ignored));
        labels = KN_APPLY(b, where, skipped, kn_build_scalar(b, KILN_INT64, 0), labels);
    }
    kn_value *picked = KN_BUILD(b, &kn_op_gather_elements, &(kn_attrs){.axis = 1}, x,
                                kn_build_unsqueezed(b, labels, 1u << 1));
    kn_value *loss = KN_APPLY(b, neg, kn_build_squeezed(b, picked, 1u << 1));
    kn_value *weights = kn_onnx_input(self, WEIGHTS);
    if (weights) {
        weights = KN_APPLY(b, gather, kn_build_widened(b, weights), labels);
        loss = KN_APPLY(b, mul, loss, weights);
    }
    if (skipped) {
        loss = KN_APPLY(b, where, skipped, zero, loss);
        weights = KN_APPLY(b, where, skipped, zero,
                           weights ? weights : kn_build_scalar(b, x->type.dtype, 1));
    }
    if (reduction == MEAN && !weights)
        loss =
            kn_build_reduced(b, &kn_op_reduce_mean, loss, kn_axes_between(0, given->rank), false);
    else if (reduction != NONE)
        loss = total(b, loss);
    if (reduction == MEAN && weights)
        loss = KN_APPLY(b, div, loss, total(b, weights));
    return kn_onnx_set_output(self, 0, kn_build_cast(b, loss, scores->dtype));
}

kiln_status kn_onnx_read_likelihood_loss(kn_onnx_draft *self) {
    return read_loss(self, self->inputs[SCORES]);
}

kiln_status kn_onnx_read_cross_entropy_loss(kn_onnx_draft *self) {
    kn_value *logs =
        KN_BUILD(&self->b, &kn_op_log_softmax, &(kn_attrs){.axis = 1}, self->inputs[SCORES]);
    KN_TRY(kn_onnx_set_output(self, 1, logs));
    return read_loss(self, logs);
}
