#include "cpu/tail.h"

#include <math.h>

bool kn_spans_only_axis(const kn_type *part, const kn_type *whole, int axis) {
    int own_axis = axis - (whole->rank - part->rank);
    return axis < whole->rank && own_axis >= 0 && part->dims[own_axis] == whole->dims[axis] &&
           (int64_t)kn_type_count(part) == whole->dims[axis];
}

bool kn_is_activation(const kn_node *node) {
    switch (node->op->code) {
    case KN_OP_RELU:
    case KN_OP_LEAKY_RELU:
    case KN_OP_CLIP:
        return kn_node_has_constant_parameters(node);
    case KN_OP_PRELU:
        return kn_node_has_constant_parameters(node) &&
               (kn_type_count(&node->inputs[1]->type) == 1 ||
                kn_spans_only_axis(&node->inputs[1]->type, &node->inputs[0]->type, 1));
    default:
        return false;
    }
}

static float element_of(const kn_value *constant, size_t index) {
    return (float)kn_load_real(KILN_FLOAT32, constant->constant->data, index);
}

kiln_status kn_make_activation(kn_lowering *lowering, const kn_node *node, int64_t channels,
                               kn_activation *activation) {
    const kn_value *second = kn_node_input(node, 1), *third = kn_node_input(node, 2);
    if (node->op->code == KN_OP_RELU || node->op->code == KN_OP_CLIP) {
        float low = node->op->code == KN_OP_RELU ? 0 : -INFINITY;
        *activation = (kn_activation){KN_ACTIVATION_CLAMP, second ? element_of(second, 0) : low,
                                      third ? element_of(third, 0) : INFINITY};
        return KILN_OK;
    }
    float *slopes = kn_channel_array(lowering, channels, node->attrs.activation.alpha);
    if (!slopes)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; second && i < (size_t)channels; i++)
        slopes[i] = element_of(second, i % kn_type_count(&second->type));
    *activation = (kn_activation){KN_ACTIVATION_SLOPE, .slopes = slopes};
    return KILN_OK;
}

static bool is_computed(const kn_lowering *lowering, const kn_value *value) {
    const kn_home *home = kn_home_of(lowering, value);
    return value->constant || home->plain || home->image.slot;
}

/* Where both sides of a sum could take it, the one that runs later does, because only then is the
 * other side computed. */
static const kn_value *residual_of(const kn_lowering *lowering, const kn_node *sum,
                                   const kn_value *own) {
    if (!sum || sum->op->code != KN_OP_ADD)
        return NULL;
    const kn_value *other = sum->inputs[sum->inputs[0] == own];
    return kn_type_equal(&other->type, &own->type) && is_computed(lowering, other) ? other : NULL;
}

kn_tail kn_find_tail(const kn_lowering *lowering, const kn_node *node, bool has_weights) {
    kn_tail tail = {.result = node->outputs[0]};
    const kn_node *next = kn_sole_reader(tail.result, lowering->uses);
    if (next && next->op->code == KN_OP_BATCH_NORM && kn_node_has_constant_parameters(next) &&
        has_weights && lowering->cpu->may_reorder) {
        tail.norm = next;
        tail.result = next->outputs[0];
        next = kn_sole_reader(tail.result, lowering->uses);
    }
    tail.residual = residual_of(lowering, next, tail.result);
    if (tail.residual) {
        tail.sum = next;
        tail.result = next->outputs[0];
        next = kn_sole_reader(tail.result, lowering->uses);
    }
    if (next && kn_is_activation(next)) {
        tail.activation = next;
        tail.result = next->outputs[0];
    }
    return tail;
}

kiln_status kn_claim_tail(kn_lowering *lowering, const kn_node *node, const kn_tail *tail,
                          kn_activation *activation) {
    const kn_node *nodes[] = {node, tail->norm, tail->sum, tail->activation};
    for (size_t i = 0; i < KN_COUNT_OF(nodes); i++)
        if (nodes[i])
            kn_claim(lowering, nodes[i]);
    if (!tail->activation)
        return KILN_OK;
    return kn_make_activation(lowering, tail->activation, kn_channels_of(&tail->result->type),
                              activation);
}

kiln_status kn_open_outlet(kn_lowering *lowering, const kn_node *node, const kn_tail *tail,
                           kn_place input, kn_outlet *outlet) {
    *outlet = (kn_outlet){0};
    KN_TRY(kn_claim_tail(lowering, node, tail, &outlet->activation));
    if (tail->residual) {
        KN_TRY(kn_read_image(lowering, tail->residual, &outlet->residual));
        /* Writing over a residual that nothing else needs halves the memory traffic. */
        const kn_home *spent = kn_home_of(lowering, tail->residual);
        kn_home *home = kn_home_of(lowering, tail->result);
        if (spent->owns_image && spent->reads_left == 0 && spent->image.slot != input.slot &&
            !home->reserved.slot) {
            home->image = outlet->output = spent->image;
            home->owns_image = true;
            return KILN_OK;
        }
    }
    return kn_write_image(lowering, tail->result, &outlet->output);
}
