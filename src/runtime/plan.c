#include "runtime/plan.h"

#include "base/memory.h"
#include "passes/passes.h"

/* Widening comes first, or folding would expand the weights behind a Cast. */
static kiln_status simplify(const kn_device *device, const kn_graph *graph, kn_graph **result) {
    kn_graph *wide;
    KN_TRY(kn_device_widen(device, graph, &wide));
    kiln_status status = kn_fold_constants(wide, result);
    kn_graph_release(wide);
    return status;
}

static kiln_status prepare(kiln_plan *plan, const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options) {
    KN_TRY(kn_device_open(&plan->device, backend, options));
    /* Folded here rather than for each shape, a computed weight is packed only once. */
    kn_graph *folded = NULL;
    if (options->mode != KILN_MODE_REFERENCE)
        KN_TRY(simplify(&plan->device, graph, &folded));
    kn_routine_open(&plan->routine, folded ? folded : graph);
    kn_graph_release(folded);
    return KILN_OK;
}

kiln_status kn_plan_create(const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options, kiln_plan **plan) {
    *plan = kn_alloc(1, sizeof **plan);
    if (!*plan)
        return KILN_ERROR_MEMORY;
    atomic_init(&(*plan)->references, 1);
    kiln_status status = prepare(*plan, graph, backend, options);
    if (status != KILN_OK) {
        kiln_plan_release(*plan);
        *plan = NULL;
    }
    return status;
}

void kiln_plan_release(kiln_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->references, 1) > 1)
        return;
    kn_routine_close(&plan->routine);
    kn_device_close(&plan->device);
    kn_free(plan);
}

const char *kiln_plan_device(const kiln_plan *plan) {
    return plan ? plan->device.backend->name : NULL;
}

const char *kiln_plan_isa(const kiln_plan *plan) {
    if (!plan)
        return NULL;
    bool plain = plan->device.mode == KILN_MODE_REFERENCE;
    return plain ? "generic" : plan->device.backend->isa(plan->device.state);
}

int kiln_plan_threads(const kiln_plan *plan) {
    if (!plan)
        return 0;
    return plan->device.mode == KILN_MODE_REFERENCE ? 1 : plan->device.threads;
}
