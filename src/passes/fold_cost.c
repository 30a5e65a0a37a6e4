#include "passes/fold_cost.h"

#include <math.h>

#include "graph/control.h"

#define FREE_BYTES 4096

static double constant_bytes(const kn_graph *graph) {
    double bytes = 0;
    for (size_t i = 0; i < graph->values.count; i++)
        if (graph->values.items[i]->constant)
            bytes += (double)kn_type_bytes(&graph->values.items[i]->type);
    return bytes;
}

/* Bodies may share one tensor many times over, so only the best endowed counts. */
static kiln_status note_bodies(void *most, const kn_node *node) {
    for (int i = 0; i < kn_node_body_count(node); i++)
        *(double *)most = fmax(*(double *)most, constant_bytes(kn_node_body(node, i)));
    return KILN_OK;
}

double kn_fold_allowance(const kn_graph *graph) {
    double in_a_body = 0;
    if (graph->nesting)
        (void)kn_graph_visit(graph, note_bodies, &in_a_body);
    return KN_FREE_FOLDED_BYTES + KN_FOLDED_PER_BYTE * (constant_bytes(graph) + in_a_body);
}

/* Beyond touching each element once. It need only be an upper bound where a layer is seldom
 * constant. */
static double arithmetic(const kn_call *call, double read, double written) {
    if (call->op->flops)
        return call->op->flops(call) / 2;
    switch (call->op->code) {
    case KN_OP_AVERAGE_POOL:
    case KN_OP_COL2IM:
    case KN_OP_LP_POOL:
    case KN_OP_LRN:
    case KN_OP_MAX_POOL:
    case KN_OP_MAX_POOL_WITH_INDICES:
    case KN_OP_ROI_ALIGN:
        return read * written / 16;
    case KN_OP_DFT:
        return read * written / 64;
    case KN_OP_NON_MAX_SUPPRESSION:
        return read * read / 16;
    case KN_OP_DET:
        return read * (double)call->inputs[0].type.dims[call->inputs[0].type.rank - 1];
    default:
        return 0;
    }
}

static kiln_status cost_of(kn_call *call, double *cost) {
    KN_TRY(kn_call_infer(call));
    /* These read no more of their first input than they write. */
    bool picks = call->op->code == KN_OP_GATHER || call->op->code == KN_OP_SLICE;
    double read = 0, written = 0;
    for (int i = picks; i < call->input_count; i++)
        read += kn_call_has(call, i) ? (double)kn_type_bytes(&call->inputs[i].type) : 0;
    for (int i = 0; i < kn_call_output_count(call); i++)
        written += (double)kn_type_bytes(&call->outputs[i].type);
    double total = read + written + arithmetic(call, read, written);
    *cost = total > FREE_BYTES ? total : 0;
    return KILN_OK;
}

kiln_status kn_fold_cost(const kn_node *node, kn_value *const *inputs, double *cost) {
    *cost = 0;
    if (node->op->is_view || node->op->reads_types_only)
        return KILN_OK;
    kn_node moved = *node;
    moved.inputs = (kn_value **)inputs;
    kn_arena scratch = {0};
    kn_call call;
    kiln_status status = kn_node_call(&moved, &scratch, &call);
    if (status == KILN_OK)
        status = cost_of(&call, cost);
    kn_arena_free(&scratch);
    return status;
}
