#include "cpu/tail.h"

#include <math.h>

bool kn_spans_only_axis(const kn_type *part, const kn_type *whole, int axis) {
    int own_axis = axis - (whole->rank - part->rank);
    return axis < whole->rank && own_axis >= 0 && part->dims[own_axis] == whole->dims[axis] &&
           (int64_t)kn_type_count(part) == whole->dims[axis];
}

static kn_activation_kind kind_of(const kn_node *node) {
    static const kn_activation_kind kinds[KN_OP_COUNT] = {
        [KN_OP_ABS] = KN_ACTIVATION_ABS,
        [KN_OP_CLIP] = KN_ACTIVATION_CLAMP,
        [KN_OP_ERF] = KN_ACTIVATION_ERF,
        [KN_OP_EXP] = KN_ACTIVATION_EXP,
        [KN_OP_HARD_SIGMOID] = KN_ACTIVATION_HARD_SIGMOID,
        [KN_OP_HARD_SWISH] = KN_ACTIVATION_HARD_SWISH,
        [KN_OP_LEAKY_RELU] = KN_ACTIVATION_SLOPE,
        [KN_OP_NEG] = KN_ACTIVATION_NEGATE,
        [KN_OP_PRELU] = KN_ACTIVATION_SLOPE,
        [KN_OP_RECIPROCAL] = KN_ACTIVATION_RECIPROCAL,
        [KN_OP_RELU] = KN_ACTIVATION_CLAMP,
        [KN_OP_SIGMOID] = KN_ACTIVATION_SIGMOID,
        [KN_OP_SQRT] = KN_ACTIVATION_SQRT,
        [KN_OP_TANH] = KN_ACTIVATION_TANH,
    };
    if (!kn_node_has_constant_parameters(node))
        return KN_ACTIVATION_NONE;
    if (node->op->code == KN_OP_GELU)
        return node->attrs.approximate == KN_GELU_TANH ? KN_ACTIVATION_GELU_TANH
                                                       : KN_ACTIVATION_GELU;
    if (node->op->code != KN_OP_POW)
        return kinds[node->op->code];
    const kn_value *exponent = node->inputs[1];
    if (kn_type_count(&exponent->type) != 1 || exponent->type.rank > node->inputs[0]->type.rank)
        return KN_ACTIVATION_NONE;
    double power = kn_load_real(exponent->type.dtype, exponent->constant->data, 0);
    return power == 2 ? KN_ACTIVATION_SQUARE : power == 3 ? KN_ACTIVATION_CUBE : KN_ACTIVATION_NONE;
}

bool kn_is_activation(const kn_node *node, bool of_image) {
    return kind_of(node) != KN_ACTIVATION_NONE &&
           (node->op->code != KN_OP_PRELU || kn_type_count(&node->inputs[1]->type) == 1 ||
            (of_image && kn_spans_only_axis(&node->inputs[1]->type, &node->inputs[0]->type, 1)));
}

static kiln_status make_activation(kn_lowering *lowering, const kn_tail *tail, int64_t channels,
                                   kn_activation *self) {
    const kn_node *node = tail->activation;
    const kn_value *second = kn_node_input(node, 1), *third = kn_node_input(node, 2);
    *self = (kn_activation){tail->spelling ? tail->spelling->curve : kind_of(node), 1.0f / 6, 0.5f};
    if (self->kind == KN_ACTIVATION_CLAMP) {
        self->low = second ? kn_float_at(second, 0) : node->op->code == KN_OP_RELU ? 0 : -INFINITY;
        self->high = third ? kn_float_at(third, 0) : INFINITY;
    } else if (self->kind == KN_ACTIVATION_HARD_SIGMOID) {
        self->low = node->attrs.activation.alpha;
        self->high = node->attrs.activation.beta;
    } else if (self->kind == KN_ACTIVATION_SLOPE) {
        self->slopes = kn_repeated_array(lowering, channels, second, node->attrs.activation.alpha);
        return self->slopes ? KILN_OK : KILN_ERROR_MEMORY;
    }
    return KILN_OK;
}

static bool is_computed(const kn_lowering *lowering, const kn_value *value) {
    const kn_home *home = kn_home_of(lowering, value);
    return value->constant || home->plain || home->image.slot || home->view.slot;
}

/* Where both sides of a sum could take it, the one that runs later does, because only then is the
 * other side computed. */
static const kn_value *residual_of(const kn_lowering *lowering, const kn_node *sum,
                                   const kn_value *own, int axis) {
    if (!sum || sum->op->code != KN_OP_ADD)
        return NULL;
    const kn_value *other = sum->inputs[sum->inputs[0] == own];
    bool is_whole = kn_type_equal(&other->type, &own->type) && is_computed(lowering, other);
    return is_whole || kn_fits_lines(other, &own->type, 1u << axis) ? other : NULL;
}

static bool can_fold(const kn_node *node, const kn_tail *tail, unsigned takes) {
    kn_op_code code = node->op->code;
    if (code == KN_OP_BATCH_NORM)
        return takes & KN_TAKES_SCALES && tail->axis == 1 && kn_node_has_constant_parameters(node);
    bool shifts = code == KN_OP_ADD || code == KN_OP_SUB;
    bool scales = code == KN_OP_MUL || code == KN_OP_DIV;
    if (!(shifts && takes & KN_TAKES_SHIFTS) && !(scales && takes & KN_TAKES_SCALES))
        return false;
    bool is_first = node->inputs[0] == tail->result;
    const kn_value *other = node->inputs[is_first];
    if ((!is_first && (code == KN_OP_SUB || code == KN_OP_DIV)) ||
        !kn_fits_lines(other, &tail->result->type, 1u << tail->axis))
        return false;
    for (size_t i = 0, count = scales ? kn_type_count(&other->type) : 0; i < count; i++)
        if (!isfinite(code == KN_OP_DIV ? 1 / kn_float_at(other, i) : kn_float_at(other, i)))
            return false;
    return true;
}

kn_tail kn_find_tail(const kn_lowering *lowering, const kn_node *head, int axis, unsigned takes) {
    kn_tail tail = {head, .result = head->outputs[0], .axis = axis};
    const kn_node *next = kn_next_node(lowering, tail.result);
    for (int i = 0;
         i < KN_MAX_FOLDS && lowering->cpu->may_reorder && next && can_fold(next, &tail, takes);
         i++) {
        tail.folds[i] = next;
        tail.result = next->outputs[0];
        next = kn_next_node(lowering, tail.result);
    }
    tail.residual =
        takes & KN_TAKES_CHANNELS ? residual_of(lowering, next, tail.result, axis) : NULL;
    if (tail.residual) {
        tail.sum = next;
        tail.result = next->outputs[0];
        next = kn_next_node(lowering, tail.result);
    }
    tail.spelling = kn_curve_after(lowering, tail.result);
    if (tail.spelling)
        tail.activation = tail.spelling->last;
    else if (next && kn_is_activation(next, takes & KN_TAKES_CHANNELS && axis == 1))
        tail.activation = next;
    if (tail.activation)
        tail.result = tail.activation->outputs[0];
    return tail;
}

kiln_status kn_claim_tail(kn_lowering *lowering, const kn_tail *tail, int64_t channels,
                          kn_activation *activation) {
    const kn_node *nodes[] = {tail->head, tail->sum, tail->spelling ? NULL : tail->activation};
    for (size_t i = 0; i < KN_COUNT_OF(nodes); i++)
        if (nodes[i])
            kn_claim(lowering, nodes[i]);
    for (int i = 0; i < KN_MAX_FOLDS && tail->folds[i]; i++)
        kn_claim(lowering, tail->folds[i]);
    if (tail->spelling)
        kn_claim_idiom(lowering, tail->spelling);
    return tail->activation ? make_activation(lowering, tail, channels, activation) : KILN_OK;
}

kiln_status kn_open_outlet(kn_lowering *lowering, const kn_tail *tail, kn_place input,
                           kn_outlet *outlet) {
    const unsigned axes = 1u << tail->axis;
    const int64_t channels = kn_line_length(&tail->result->type, axes);
    *outlet = (kn_outlet){0};
    KN_TRY(kn_claim_tail(lowering, tail, channels, &outlet->activation));
    if (tail->residual && !kn_type_equal(&tail->residual->type, &tail->result->type)) {
        KN_TRY(kn_constant_row(lowering, channels, tail->residual, &outlet->residual.slot));
    } else if (tail->residual) {
        KN_TRY(kn_read_lines(lowering, tail->residual, axes, &outlet->residual));
        /* Writing over a residual that nothing else needs halves the memory traffic. */
        const kn_home *spent = kn_home_of(lowering, tail->residual);
        kn_home *home = kn_home_of(lowering, tail->result);
        if (tail->axis == 1 && spent->owns_image && spent->reads_left == 0 &&
            spent->image.slot != input.slot && !home->reserved.slot) {
            home->image = outlet->output = spent->image;
            home->owns_image = true;
            return KILN_OK;
        }
    }
    return kn_write_lines(lowering, tail->result, axes, &outlet->output);
}
