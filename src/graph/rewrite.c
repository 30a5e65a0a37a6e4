#include "graph/rewrite.h"

kiln_status kn_rewrite_value(kn_rewriter *rewriter, const kn_value *value, kn_value **mapped) {
    if (value && !rewriter->mapped[value->id])
        KN_TRY(kn_graph_add_constant(rewriter->target, value->name, value->constant,
                                     &rewriter->mapped[value->id]));
    *mapped = value ? rewriter->mapped[value->id] : NULL;
    return KILN_OK;
}

kiln_status kn_rewrite_inputs(kn_rewriter *rewriter, const kn_node *node, kn_value ***inputs) {
    *inputs = kn_arena_alloc(&rewriter->scratch, (size_t)node->input_count, sizeof **inputs);
    if (!*inputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        KN_TRY(kn_rewrite_value(rewriter, node->inputs[i], &(*inputs)[i]));
    return KILN_OK;
}

kiln_status kn_rewrite_keep(kn_rewriter *rewriter, const kn_node *node) {
    kn_value **inputs;
    const kn_node *kept;
    KN_TRY(kn_rewrite_inputs(rewriter, node, &inputs));
    KN_TRY(kn_graph_append(rewriter->target, node->name, node->op, &node->attrs, inputs,
                           node->input_count, &kept));
    for (int i = 0; i < node->output_count; i++) {
        KN_TRY(kn_graph_rename(rewriter->target, kept->outputs[i], node->outputs[i]->name));
        kn_rewrite_map(rewriter, node->outputs[i], kept->outputs[i]);
    }
    return KILN_OK;
}

static kiln_status copy_header(kn_rewriter *rewriter, const kn_rewrite_options *options) {
    const kn_graph *source = rewriter->source;
    kn_graph *target = rewriter->target;
    /* Interned in order, each symbol keeps its number. */
    const kn_symbols *symbols = options->symbols ? options->symbols : &source->symbols;
    for (size_t i = 0; i < symbols->names.count; i++) {
        int64_t dim;
        KN_TRY(kn_symbols_intern(&target->symbols, &target->arena, symbols->names.items[i], &dim));
    }
    for (size_t i = 0; i < source->metadata.count; i++)
        KN_TRY(kn_graph_set_metadata(target, source->metadata.items[i].key,
                                     source->metadata.items[i].value));
    for (size_t i = 0; i < source->inputs.count; i++) {
        const kn_value *input = source->inputs.items[i];
        kn_value **mapped = &rewriter->mapped[input->id];
        size_t plain = kn_graph_plain_inputs(source);
        if (i >= plain)
            KN_TRY(
                kn_graph_add_state(target, input->name, source->states.items[i - plain], mapped));
        else
            KN_TRY(kn_graph_add_input(
                target, input->name, options->input_types ? &options->input_types[i] : &input->type,
                mapped));
    }
    return KILN_OK;
}

static kiln_status rewrite(kn_rewriter *rewriter, const kn_rewrite_options *options) {
    const kn_graph *source = rewriter->source;
    rewriter->uses = kn_graph_uses(source, &rewriter->scratch);
    rewriter->mapped =
        kn_arena_alloc(&rewriter->scratch, source->values.count, sizeof *rewriter->mapped);
    if (!rewriter->uses || !rewriter->mapped)
        return KILN_ERROR_MEMORY;
    KN_TRY(copy_header(rewriter, options));

    kn_rule *rule = options->rule ? options->rule : kn_rewrite_keep;
    for (size_t i = 0; i < source->nodes.count; i++) {
        const kn_node *node = source->nodes.items[i];
        if (kn_node_is_live(node, rewriter->uses) && !rewriter->mapped[node->outputs[0]->id])
            KN_TRY(rule(rewriter, node));
    }
    for (size_t i = 0; i < source->outputs.count; i++) {
        kn_value *value;
        KN_TRY(kn_rewrite_value(rewriter, source->outputs.items[i].value, &value));
        KN_TRY(kn_graph_add_output(rewriter->target, source->outputs.items[i].name, value));
    }
    return KILN_OK;
}

kiln_status kn_rewrite(const kn_graph *source, const kn_rewrite_options *options,
                       kn_graph **target) {
    KN_TRY(kn_graph_create(source->name, target));
    kn_rewriter rewriter = {.source = source, .target = *target, .context = options->context};
    kiln_status status = rewrite(&rewriter, options);
    kn_arena_free(&rewriter.scratch);
    if (status != KILN_OK) {
        kn_graph_release(*target);
        *target = NULL;
    }
    return status;
}
