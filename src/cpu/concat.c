/* Concatenation along channels. Its inputs' producers write straight into the result, so usually
 * there is nothing left to do. */
#include "cpu/lowering.h"

static bool joins_channels(const kn_node *node) {
    const kn_type *type = &node->outputs[0]->type;
    return node->op->code == KN_OP_CONCAT && type->dtype == KILN_FLOAT32 && type->rank >= 3 &&
           (node->attrs.axis == 1 || node->attrs.axis == 1 - type->rank);
}

/* Backwards, so that a concatenation inside another already has its place. */
kiln_status kn_reserve_concatenations(kn_lowering *lowering) {
    const kn_graph *graph = lowering->program->graph;
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const kn_node *node = graph->nodes.items[i];
        if (!joins_channels(node) || !kn_node_is_live(node, lowering->uses))
            continue;
        const kn_type *type = &node->outputs[0]->type;
        kn_place *whole = &kn_home_of(lowering, node->outputs[0])->reserved;
        if (!whole->slot) {
            whole->stride = kn_channels_of(type);
            KN_TRY(kn_new_slot(lowering, type, &whole->slot));
        }
        kn_place part = *whole;
        for (int j = 0; j < node->input_count; j++) {
            kn_home *home = kn_home_of(lowering, node->inputs[j]);
            if (!home->reserved.slot)
                home->reserved = part;
            part.offset += kn_channels_of(&node->inputs[j]->type);
        }
    }
    return KILN_OK;
}

kiln_status kn_lower_concat(kn_lowering *lowering, const kn_node *node) {
    bool has_image = false;
    for (int i = 0; i < node->input_count; i++)
        has_image = has_image || kn_home_of(lowering, node->inputs[i])->image.slot;
    if (!joins_channels(node) || !has_image)
        return kn_lower_any_concat(lowering, node);

    kn_view part, input;
    KN_TRY(kn_write_image(lowering, node->outputs[0], &(kn_place){0}));
    KN_TRY(kn_read_view(lowering, node->outputs[0], &part));
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *value = node->inputs[i];
        const kn_place *image = &kn_home_of(lowering, value)->image;
        KN_TRY(kn_read_view(lowering, value, &input));
        if (image->slot != part.slot || image->offset != part.offset)
            KN_TRY(kn_add_copy(lowering, value->name, "copy", &value->type, &input, &part));
        part.offset += kn_channels_of(&value->type);
    }
    kn_claim(lowering, node);
    return KILN_OK;
}
