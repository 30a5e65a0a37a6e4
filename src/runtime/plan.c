#include "runtime/plan.h"

#include <string.h>

#include "base/memory.h"
#include "passes/passes.h"

static kiln_status prepare(kiln_plan *plan, const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options) {
    KN_TRY(kn_device_open(&plan->device, backend, options));
    /* Folded here rather than for each shape, a computed weight is packed only once. */
    if (options->mode != KILN_MODE_REFERENCE)
        return kn_fold_constants(graph, &plan->graph);
    plan->graph = kn_graph_retain(graph);
    return KILN_OK;
}

kiln_status kn_plan_create(const kn_graph *graph, const kn_backend *backend,
                           const kiln_plan_options *options, kiln_plan **plan) {
    *plan = kn_alloc(1, sizeof **plan);
    if (!*plan)
        return KILN_ERROR_MEMORY;
    atomic_init(&(*plan)->references, 1);
    (*plan)->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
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
    for (int i = 0; i < KN_PLAN_PROGRAMS; i++)
        kn_program_release(plan->programs[i]);
    kn_device_close(&plan->device);
    kn_graph_release(plan->graph);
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

bool kn_program_fits(const kn_program *program, kiln_tensor *const *inputs) {
    for (size_t i = 0; i < program->graph->inputs.count; i++)
        if (!kn_type_equal(&program->graph->inputs.items[i]->type, &inputs[i]->type))
            return false;
    return true;
}

static kiln_status make_program(kiln_plan *plan, kn_pool *pool, kiln_tensor *const *inputs,
                                kn_program **program) {
    kn_type *types = kn_alloc(plan->graph->inputs.count, sizeof *types);
    if (!types)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < plan->graph->inputs.count; i++)
        types[i] = inputs[i]->type;
    kn_graph *graph;
    kiln_status status = kn_retype(plan->graph, types, NULL, &graph);
    kn_free(types);
    KN_TRY(status);
    status = kn_program_create(graph, program);
    kn_graph_release(graph);
    if (status == KILN_OK && plan->device.mode != KILN_MODE_EAGER)
        status = kn_device_lower(&plan->device, pool, *program);
    return status;
}

/* Gives a reference to the cached program for `inputs`. If there is none, `fresh` becomes it, or
 * the result is NULL. */
static kn_program *look_up(kiln_plan *plan, kiln_tensor *const *inputs, kn_program *fresh) {
    pthread_mutex_lock(&plan->lock);
    kn_program **programs = plan->programs;
    size_t place = 0;
    while (place < KN_PLAN_PROGRAMS - 1 && programs[place] &&
           !kn_program_fits(programs[place], inputs))
        place++;
    kn_program *found = programs[place];
    if (!found || !kn_program_fits(found, inputs)) {
        if (fresh)
            kn_program_release(found);
        found = fresh ? kn_program_retain(fresh) : NULL;
    }
    if (found) {
        memmove(programs + 1, programs, place * sizeof *programs);
        programs[0] = found;
        kn_program_retain(found);
    }
    pthread_mutex_unlock(&plan->lock);
    return found;
}

/* The lock is not held while a program is made, so that a new shape does not hold up the runs at
 * known ones. */
kiln_status kn_plan_program(kiln_plan *plan, kn_pool *pool, kiln_tensor *const *inputs,
                            kn_program **program) {
    *program = look_up(plan, inputs, NULL);
    if (*program)
        return KILN_OK;
    kn_program *fresh = NULL;
    kiln_status status = make_program(plan, pool, inputs, &fresh);
    if (status == KILN_OK)
        *program = look_up(plan, inputs, fresh);
    kn_program_release(fresh);
    return status;
}
