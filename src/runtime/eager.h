/* Running one operator at a time. */
#ifndef KN_RUNTIME_EAGER_H
#define KN_RUNTIME_EAGER_H

#include "runtime/plan.h"

/* The threads, working memory and packed weights behind a series of eager calls. */
typedef struct kn_eager kn_eager;

/* `options` and `backend` are as for kn_plan_create. KILN_MODE_REFERENCE selects the plain kernels,
 * and any other mode the tuned ones. */
kiln_status kn_eager_create(const kn_backend *backend, const kiln_plan_options *options,
                            kn_eager **eager);
void kn_eager_free(kn_eager *eager);

typedef struct kn_eager_input {
    kiln_tensor *tensor; /* NULL leaves an optional input out */
    /* Whether a graph would hold it as a constant. A back end packs constants and may choose other
     * kernels for them, so this decides whether the result matches KILN_MODE_EXACT to the bit. */
    bool is_constant;
} kn_eager_input;

/* Gives kn_op_output_count new tensors. If every input is constant the plain kernel runs, as in
 * constant folding, and the caller should treat the results as constant too. NULL `attrs` are the
 * defaults. A message names the node, as kn_graph_add_node's does. */
kiln_status kn_eager_apply(kn_eager *eager, const char *name, const kn_op *op,
                           const kn_attrs *attrs, const kn_eager_input *inputs, int input_count,
                           kiln_tensor **outputs);

#endif
