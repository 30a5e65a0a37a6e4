/* Arithmetic, reductions, products and recurrent layers. */
#include <math.h>

#include "formats/mindir/writing.h"

kn_value *kn_ms_lower_variadic(kn_ms_lowering *self) {
    kn_value *y = self->x;
    for (int i = 1; i < self->node->input_count; i++)
        y = KN_BUILD(&self->b, self->node->op, NULL, y, self->inputs[i]);
    return y;
}

kn_value *kn_ms_lower_pow(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kiln_dtype own = self->x->type.dtype, other = self->inputs[1]->type.dtype;
    kiln_dtype dtype = kn_dtype_is_float(other) && !kn_dtype_is_float(own) ? KILN_FLOAT64 : own;
    kn_value *base = kn_build_cast(b, self->x, dtype);
    return kn_build_cast(b, KN_APPLY(b, pow, base, kn_build_cast(b, self->inputs[1], dtype)), own);
}

kn_value *kn_ms_lower_is_inf(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    bool below = self->attrs->is_inf.negative, above = self->attrs->is_inf.positive;
    return kn_build_with(b, &kn_op_equal, below && above ? KN_APPLY(b, abs, self->x) : self->x,
                         above   ? INFINITY
                         : below ? -INFINITY
                                 : NAN);
}

kn_value *kn_ms_lower_leaky_relu(kn_ms_lowering *self) {
    kn_value *slope = kn_build_scalar(&self->b, self->x->type.dtype, self->attrs->activation.alpha);
    return KN_APPLY(&self->b, prelu, self->x, kn_spell_flat(&self->b, slope));
}

static kn_value *log_sum_exp(kn_builder *b, kn_value *x, unsigned axes, bool keep_dims) {
    kn_value *peak = kn_build_reduced(b, &kn_op_reduce_max, x, axes, true);
    kn_value *is_finite = kn_build_with(b, &kn_op_less, KN_APPLY(b, abs, peak), INFINITY);
    peak = KN_APPLY(b, where, is_finite, peak, kn_build_scalar(b, x->type.dtype, 0));
    kn_value *powers = KN_APPLY(b, exp, KN_APPLY(b, sub, x, peak));
    kn_value *sum = kn_build_reduced(b, &kn_op_reduce_sum, powers, axes, true);
    kn_value *y = KN_APPLY(b, add, KN_APPLY(b, log, sum), peak);
    return keep_dims ? y : kn_build_squeezed(b, y, axes);
}

kn_value *kn_ms_lower_reduce(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    const kn_op *op = self->node->op;
    kn_value *x = self->x, *list = kn_ms_operand(self, 1);
    if (list && !kn_value_known(list))
        return kn_ms_lacks(self, "over computed axes");
    unsigned axes = 0;
    for (int64_t i = 0, axis; list && kn_spell_knows(list, i, &axis); i++)
        axes |= 1u << kn_build_axis(b, axis, x);
    if (!axes && !self->attrs->reduce.noop_with_empty_axes)
        axes = kn_axes_between(0, x->type.rank);
    /* MindSpore leaves the result of an empty reduction unset, so that one is folded. */
    if (kn_type_is_static(&x->type) && !kn_type_count(&x->type))
        return kn_build(b, op, self->attrs, (kn_value *[]){kn_build_data(b, &x->type, ""), list},
                        list ? 2 : 1);
    bool keep_dims = self->attrs->reduce.keep_dims;
    bool is_composite = op == &kn_op_reduce_l2 || op == &kn_op_reduce_log_sum_exp;
    if (is_composite)
        x = kn_dtype_is_float(x->type.dtype) ? kn_build_widened(b, x)
                                             : kn_build_cast(b, x, KILN_FLOAT64);
    else if (x->type.dtype == KILN_BOOL)
        x = kn_build_cast(b, x, KILN_INT32);
    if (op == &kn_op_reduce_l2)
        x = KN_APPLY(
            b, sqrt,
            kn_build_reduced(b, &kn_op_reduce_sum, KN_APPLY(b, mul, x, x), axes, keep_dims));
    else
        x = is_composite ? log_sum_exp(b, x, axes, keep_dims)
                         : kn_build_reduced(b, op, x, axes, keep_dims);
    return kn_build_cast(b, x, self->x->type.dtype);
}

kn_value *kn_ms_lower_arg(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    int axis = kn_build_axis(b, self->attrs->arg.axis, self->x);
    bool from_end = self->attrs->arg.select_last_index;
    kn_value *at = KN_BUILD(b, self->node->op, &(kn_attrs){.arg = {axis}},
                            from_end ? kn_spell_reverse(b, self->x, axis) : self->x);
    if (from_end) {
        kn_value *size = kn_spell_scalar(b, kn_spell_size(b, self->x, axis));
        at = KN_APPLY(b, sub, kn_build_with(b, &kn_op_sub, size, 1), at);
    }
    return self->attrs->arg.keep_dims ? kn_spell_unsqueeze(b, at, axis) : at;
}

/* MindSpore takes the largest along the last axis, of floats. */
kn_value *kn_ms_lower_top_k(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    if (!kn_dtype_is_float(self->x->type.dtype))
        return kn_ms_lacks(self, "on integers");
    int axis = kn_build_axis(b, self->attrs->top_k.axis, self->x), last = self->x->type.rank - 1;
    bool negates = !self->attrs->top_k.largest;
    kn_value *x = kn_spell_move_axis(b, self->x, axis, last);
    kn_value *top = KN_APPLY(b, top_k, negates ? KN_APPLY(b, neg, x) : x, self->inputs[1]);
    self->results[1] = kn_spell_move_axis(b, kn_build_result(b, top, 1), last, axis);
    return kn_spell_move_axis(b, negates ? KN_APPLY(b, neg, top) : top, last, axis);
}

static kn_value *rows_times_matrix(kn_builder *b, kn_value *x, kn_value *y) {
    int last = x->type.rank - 1;
    kn_value *rows = kn_spell_reshape(
        b, x, KN_BUILD_JOINED(b, 0, kn_build_span(b, x, 0, last), kn_spell_size(b, x, last)));
    return kn_spell_reshape(
        b, KN_APPLY(b, matmul, rows, y),
        KN_BUILD_JOINED(b, 0, kn_spell_sizes(b, x, 0, last), kn_spell_size(b, y, 1)));
}

/* `x` with the batch that it has in a product with `other`, which is of the same rank. */
static kn_value *with_whole_batch(kn_builder *b, kn_value *x, kn_value *other) {
    kn_value *sizes[KN_MAX_RANK];
    bool may_grow = false;
    for (int axis = 0; axis < x->type.rank; axis++) {
        int64_t own = x->type.dims[axis], theirs = other->type.dims[axis];
        bool grows = axis < x->type.rank - 2 && (own == 1 || own < 0) && theirs != 1 &&
                     (own != theirs || own == KN_DIM_UNKNOWN);
        sizes[axis] = grows ? kn_spell_size(b, other, axis) : KN_BUILD_INTS(b, 1);
        may_grow = may_grow || grows;
    }
    return may_grow ? kn_ms_expand(b, x, kn_build_joined(b, 0, sizes, x->type.rank)) : x;
}

/* MindSpore's products do not broadcast. */
kn_value *kn_ms_matmul(kn_builder *b, kn_value *x, kn_value *y) {
    int left = x->type.rank, right = y->type.rank, rank = KN_MAX(left, right);
    if (b->status || (left == 2 && right == 2))
        return KN_APPLY(b, matmul, x, y);
    if (right == 1) {
        kn_value *columns = kn_ms_matmul(b, x, kn_spell_unsqueeze(b, y, 1));
        return kn_spell_squeeze(b, columns, left - 1);
    }
    if (left == 1)
        return kn_spell_squeeze(b, kn_ms_matmul(b, kn_spell_unsqueeze(b, x, 0), y), right - 2);
    if (right == 2)
        return rows_times_matrix(b, x, y);
    if (left == 2) {
        kn_value *turned = kn_build_swapped(b, y, rank - 2, rank - 1);
        turned = rows_times_matrix(b, turned, kn_build_swapped(b, x, 0, 1));
        return kn_build_swapped(b, turned, rank - 2, rank - 1);
    }
    x = kn_build_unsqueezed(b, x, kn_axes_between(0, rank - left));
    y = kn_build_unsqueezed(b, y, kn_axes_between(0, rank - right));
    kn_value *whole = with_whole_batch(b, x, y);
    return KN_APPLY(b, matmul, whole, with_whole_batch(b, y, x));
}

kn_value *kn_ms_lower_matmul(kn_ms_lowering *self) {
    return kn_ms_matmul(&self->b, self->x, self->inputs[1]);
}

/* It keeps only a bias with an element for each column. */
kn_value *kn_ms_lower_gemm(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    const kn_gemm_attrs *gemm = &self->attrs->gemm;
    kn_value *addend = kn_ms_operand(self, 2);
    int64_t columns = self->node->outputs[0]->type.dims[1];
    if (gemm->alpha == 1 && (!addend || (gemm->beta == 1 && addend->type.rank == 1 && columns > 0 &&
                                         addend->type.dims[0] == columns)))
        return NULL;
    kn_attrs attrs = {.gemm = {1, 1, gemm->trans_a, gemm->trans_b}};
    kn_value *y = KN_BUILD(b, &kn_op_gemm, &attrs, self->x, self->inputs[1]);
    if (gemm->alpha != 1)
        y = kn_build_with(b, &kn_op_mul, y, gemm->alpha);
    if (addend && gemm->beta != 1)
        addend = kn_build_with(b, &kn_op_mul, addend, gemm->beta);
    return addend ? KN_APPLY(b, add, y, addend) : y;
}

static kn_value *zeros(kn_builder *b, kn_value *shape, kiln_dtype dtype) {
    return kn_ms_expand(b, kn_build_scalar(b, dtype, 0), shape);
}

kn_value *kn_ms_lower_layer_norm(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    kn_value *scale = self->inputs[1], *bias = kn_ms_operand(self, 2);
    kn_attrs attrs = *self->attrs;
    attrs.layer_norm.axis = kn_build_axis(b, attrs.layer_norm.axis, self->x);
    if (!bias)
        bias = zeros(b, kn_build_dims(b, scale, 0, scale->type.rank), scale->type.dtype);
    return KN_BUILD(b, self->node->op, &attrs, self->x, scale, bias);
}

enum { LSTM_W = 1, LSTM_R, LSTM_B, LSTM_LENGTHS, LSTM_H, LSTM_C, LSTM_PEEPHOLES };

/* One direction, in float32 and with time first. The second half of its bias is not read. */
static kn_value *lstm_forward(kn_ms_lowering *self, kn_value *x, int direction) {
    kn_builder *b = &self->b;
    int64_t hidden = self->inputs[LSTM_R]->type.dims[2];
    kn_value *inputs[LSTM_PEEPHOLES] = {x};
    for (int i = LSTM_W; i < LSTM_PEEPHOLES; i++) {
        kn_value *all = kn_ms_operand(self, i);
        if (all && i >= LSTM_H && self->attrs->recurrent.layout)
            all = kn_build_swapped(b, all, 0, 1);
        if (all && all->type.dims[0] != 1)
            all = kn_build_sliced(b, all, 0, direction, direction + 1, 1);
        inputs[i] = all ? kn_build_cast(b, all, KILN_FLOAT32) : NULL;
    }
    kn_value *bias = inputs[LSTM_B],
             *none = zeros(b, KN_BUILD_INTS(b, 1, 4 * hidden), KILN_FLOAT32);
    bias = bias ? KN_APPLY(b, add, kn_build_sliced(b, bias, 1, 0, 4 * hidden, 1),
                           kn_build_sliced(b, bias, 1, 4 * hidden, 8 * hidden, 1))
                : none;
    inputs[LSTM_B] = KN_BUILD_JOINED(b, 1, bias, none);
    kn_value *state = KN_BUILD_JOINED(b, 0, KN_BUILD_INTS(b, 1), kn_spell_size(b, x, 1),
                                      KN_BUILD_INTS(b, hidden));
    for (int i = LSTM_H; i <= LSTM_C; i++)
        inputs[i] = inputs[i] ? inputs[i] : zeros(b, state, KILN_FLOAT32);
    kn_attrs attrs = kn_op_defaults(&kn_op_lstm);
    attrs.recurrent.hidden_size = hidden;
    return kn_build(b, &kn_op_lstm, &attrs, inputs, LSTM_PEEPHOLES);
}

static bool has_usual_activations(const kn_node *node) {
    const kn_attr *attr = kn_op_find_attr(node->op, "activations");
    const kn_ints *given = &node->attrs.recurrent.activations;
    for (int i = 0; i < given->count; i++)
        if (strcmp(attr->choices[given->at[i]], i % 3 ? "Tanh" : "Sigmoid") != 0)
            return false;
    return true;
}

kn_value *kn_ms_lower_lstm(kn_ms_lowering *self) {
    kn_builder *b = &self->b;
    const kn_recurrent_attrs *attrs = &self->attrs->recurrent;
    if (kn_ms_operand(self, LSTM_LENGTHS))
        return kn_ms_lacks(self, "with sequence lengths");
    if (kn_ms_operand(self, LSTM_PEEPHOLES) || attrs->clip != 0 || attrs->input_forget ||
        !has_usual_activations(self->node))
        return kn_ms_lacks(self, "with peepholes, clipping, coupled gates or other activations");
    if (self->x->type.dtype == KILN_FLOAT64 || !kn_type_is_static(&self->inputs[LSTM_W]->type) ||
        !kn_type_is_static(&self->inputs[LSTM_R]->type))
        return kn_ms_lacks(self, "on float64 or on weights of dynamic shape");
    kn_value *x = kn_build_widened(b, self->x), *parts[3][2];
    x = attrs->layout ? kn_build_swapped(b, x, 0, 1) : x;
    int directions = attrs->direction == KN_BIDIRECTIONAL ? 2 : 1;
    for (int i = 0; i < directions; i++) {
        bool backward = i || attrs->direction == KN_REVERSE;
        kn_value *y = lstm_forward(self, backward ? kn_spell_reverse(b, x, 0) : x, i);
        parts[0][i] = backward ? kn_spell_reverse(b, y, 0) : y;
        parts[1][i] = kn_build_result(b, y, 1);
        parts[2][i] = kn_build_result(b, y, 2);
    }
    for (int i = 0; i < 3; i++) {
        kn_value *y = kn_build_joined(b, i == 0, parts[i], directions);
        y = attrs->layout ? kn_spell_move_axis(b, y, i ? 1 : 2, 0) : y;
        self->results[i] = kn_build_cast(b, y, self->x->type.dtype);
    }
    return self->results[0];
}
