/* Running a graph node by node, each value in a tensor of its own that is freed after its last
 * use. The reference mode runs the source graph this way, so that the oracle depends on no pass,
 * planner or back end. */
#include "runtime/eager.h"
#include "runtime/executor.h"

typedef struct interpreter {
    kn_executor *executor;
    const kn_graph *graph;
    const kn_uses *uses;
    kiln_tensor **tensors; /* by value id; each holds a reference */
    kn_arena scratch;
} interpreter;

static kiln_status run_node(interpreter *self, const kn_node *node) {
    kn_eager_input *inputs =
        kn_arena_alloc(&self->scratch, (size_t)node->input_count, sizeof *inputs);
    kiln_tensor **outputs =
        kn_arena_alloc(&self->scratch, (size_t)node->output_count, sizeof *outputs);
    if (!inputs || !outputs)
        return KILN_ERROR_MEMORY;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            inputs[i] = (kn_eager_input){self->tensors[node->inputs[i]->id],
                                         node->inputs[i]->constant != NULL};
    KN_TRY(kn_executor_apply(self->executor, node->name, node->op, &node->attrs, inputs,
                             node->input_count, outputs));
    for (int i = 0; i < node->output_count; i++)
        self->tensors[node->outputs[i]->id] = outputs[i];
    for (int i = 0; i < node->input_count; i++) {
        const kn_value *input = node->inputs[i];
        if (input && self->uses[input->id].last == node && !self->uses[input->id].is_output) {
            kiln_tensor_release(self->tensors[input->id]);
            self->tensors[input->id] = NULL;
        }
    }
    return KILN_OK;
}

static kiln_status run_graph(interpreter *self, kiln_tensor *const *inputs, kiln_tensor **outputs) {
    const kn_graph *graph = self->graph;
    for (size_t i = 0; i < graph->values.count; i++)
        self->tensors[i] = kiln_tensor_retain(graph->values.items[i]->constant);
    for (size_t i = 0; i < graph->inputs.count; i++)
        self->tensors[graph->inputs.items[i]->id] = kiln_tensor_retain(inputs[i]);
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (kn_node_is_live(graph->nodes.items[i], self->uses))
            KN_TRY(run_node(self, graph->nodes.items[i]));
    /* Copies, because a result may be a view of an input or of a read-only weight. */
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const kiln_tensor *result = self->tensors[graph->outputs.items[i].value->id];
        KN_TRY(kn_tensor_from(&result->type, result->data, &outputs[i]));
    }
    return KILN_OK;
}

kiln_status kn_executor_interpret(kn_executor *executor, const kn_graph *graph,
                                  kiln_tensor *const *inputs, kiln_tensor **outputs) {
    interpreter self = {executor, graph};
    self.uses = kn_graph_uses(graph, &self.scratch);
    self.tensors = kn_arena_alloc(&self.scratch, graph->values.count, sizeof *self.tensors);
    kiln_status status =
        self.uses && self.tensors ? run_graph(&self, inputs, outputs) : KILN_ERROR_MEMORY;
    for (size_t i = 0; self.tensors && i < graph->values.count; i++)
        kiln_tensor_release(self.tensors[i]);
    kn_arena_free(&self.scratch);
    return status;
}
