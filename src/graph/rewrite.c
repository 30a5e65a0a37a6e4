#include "graph/rewrite.h"

#include "graph/control.h"
#include "graph/extract.h"

kiln_status kn_rewrite_value(kn_rewriter *rewriter, const kn_value *value, kn_value **mapped) {
    return kn_map_value(rewriter->target, rewriter->mapped, value, mapped);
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
    KN_TRY(kn_graph_copy_node(rewriter->target, node, inputs, &kept));
    for (int i = 0; i < node->output_count; i++)
        kn_rewrite_map(rewriter, node->outputs[i], kept->outputs[i]);
    return KILN_OK;
}

static kiln_status copy_header(kn_rewriter *rewriter) {
    const kn_rewrite_options *options = rewriter->options;
    const kn_graph *source = rewriter->source;
    kn_graph *target = rewriter->target;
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

kiln_status kn_rewrite_begin(kn_rewriter *rewriter) {
    const kn_graph *source = rewriter->source;
    rewriter->uses = kn_graph_uses(source, &rewriter->scratch);
    rewriter->mapped =
        kn_arena_alloc(&rewriter->scratch, source->values.count, sizeof *rewriter->mapped);
    return rewriter->uses && rewriter->mapped ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status kn_rewrite_nodes(kn_rewriter *rewriter) {
    const kn_rewrite_options *options = rewriter->options;
    kn_rule *rule = options->rule ? options->rule : kn_rewrite_keep;
    kn_rule *control_rule = options->control_rule ? options->control_rule : kn_rewrite_control;
    for (size_t i = 0; i < rewriter->source->nodes.count; i++) {
        const kn_node *node = rewriter->source->nodes.items[i];
        if (kn_node_is_live(node, rewriter->uses) && !rewriter->mapped[node->outputs[0]->id])
            KN_TRY((kn_node_body_count(node) ? control_rule : rule)(rewriter, node));
    }
    return KILN_OK;
}

static kiln_status rewrite(kn_rewriter *rewriter) {
    const kn_graph *source = rewriter->source;
    KN_TRY(kn_rewrite_begin(rewriter));
    KN_TRY(copy_header(rewriter));
    KN_TRY(kn_rewrite_nodes(rewriter));
    for (size_t i = 0; i < source->outputs.count; i++) {
        kn_value *value;
        KN_TRY(kn_rewrite_value(rewriter, source->outputs.items[i].value, &value));
        KN_TRY(kn_graph_add_output(rewriter->target, source->outputs.items[i].name, value));
    }
    return KILN_OK;
}

kiln_status kn_rewrite(const kn_graph *source, const kn_rewrite_options *options,
                       kn_graph **target) {
    KN_TRY(options->symbols ? kn_graph_create_with(source->name, options->symbols, target)
                            : kn_graph_create_like(source->name, source, target));
    (*target)->folding = source->folding;
    kn_rewriter rewriter = {
        .source = source, .target = *target, .context = options->context, .options = options};
    kiln_status status = rewrite(&rewriter);
    kn_arena_free(&rewriter.scratch);
    if (status != KILN_OK) {
        kn_graph_release(*target);
        *target = NULL;
    }
    return status;
}
