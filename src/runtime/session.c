#include "runtime/session.h"

#include "base/memory.h"
#include "runtime/executor.h"

struct kiln_session {
    kiln_plan *plan;
    kn_executor executor;
    kn_program *program;
    kn_arena arena;
    kiln_tensor **inputs; /* retained during a run */
    kiln_tensor **outputs;
    size_t *capacities; /* the bytes behind each output, which may exceed its present shape's */
    bool has_outputs;
};

static kiln_status prepare(kiln_session *session) {
    const kn_graph *graph = session->plan->graph;
    kn_arena *arena = &session->arena;
    session->inputs = kn_arena_alloc(arena, graph->inputs.count, sizeof *session->inputs);
    session->outputs = kn_arena_alloc(arena, graph->outputs.count, sizeof *session->outputs);
    session->capacities = kn_arena_alloc(arena, graph->outputs.count, sizeof *session->capacities);
    if (!session->inputs || !session->outputs || !session->capacities)
        return KILN_ERROR_MEMORY;
    return kn_executor_open(&session->executor, &session->plan->device);
}

kiln_status kiln_session_create(kiln_plan *plan, kiln_session **session) {
    KN_REQUIRE_ARGUMENT(session);
    *session = NULL;
    KN_REQUIRE_ARGUMENT(plan);
    *session = kn_alloc(1, sizeof **session);
    if (!*session)
        return KILN_ERROR_MEMORY;
    atomic_fetch_add(&plan->references, 1);
    (*session)->plan = plan;
    kiln_status status = prepare(*session);
    if (status != KILN_OK) {
        kiln_session_free(*session);
        *session = NULL;
    }
    return status;
}

static void drop_outputs(kiln_session *session) {
    for (size_t i = 0; session->outputs && i < session->plan->graph->outputs.count; i++) {
        kiln_tensor_release(session->outputs[i]);
        session->outputs[i] = NULL;
    }
}

void kiln_session_free(kiln_session *session) {
    if (!session)
        return;
    drop_outputs(session);
    kn_program_release(session->program);
    kn_executor_close(&session->executor);
    kiln_plan_release(session->plan);
    kn_arena_free(&session->arena);
    kn_free(session);
}

static kiln_status interpret(kiln_session *session, const kn_graph *graph) {
    drop_outputs(session);
    for (size_t i = 0; i < graph->outputs.count; i++)
        session->capacities[i] = 0;
    return kn_executor_interpret(&session->executor, graph, session->inputs, session->outputs);
}

/* An output that nobody else holds is used again, if it is large enough. */
static kiln_status prepare_output(kiln_session *session, size_t index, const kn_type *type) {
    kiln_tensor **output = &session->outputs[index];
    if (*output && atomic_load(&(*output)->references) == 1 &&
        kn_type_bytes(type) <= session->capacities[index]) {
        (*output)->type = *type;
        return KILN_OK;
    }
    kiln_tensor_release(*output);
    session->capacities[index] = kn_type_bytes(type);
    return kn_tensor_new(type, output);
}

static kiln_status run(kiln_session *session, double *seconds) {
    kiln_plan *plan = session->plan;
    if (plan->device.mode == KILN_MODE_REFERENCE)
        return interpret(session, plan->graph);
    if (!session->program || !kn_program_fits(session->program, session->inputs)) {
        kn_program_release(session->program);
        KN_TRY(kn_plan_program(plan, session->executor.pool, session->inputs, &session->program));
    }
    const kn_graph *graph = session->program->graph;
    if (!session->program->is_lowered)
        return interpret(session, graph);
    for (size_t i = 0; i < graph->outputs.count; i++)
        KN_TRY(prepare_output(session, i, &graph->outputs.items[i].value->type));
    return kn_executor_run(&session->executor, session->program, session->inputs, session->outputs,
                           seconds);
}

kiln_status kn_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                           double *seconds) {
    KN_REQUIRE_ARGUMENT(session);
    session->has_outputs = false;
    KN_TRY(kn_graph_check_inputs(session->plan->graph, inputs, count));
    /* An input may be an output of the run before. Retained, it is not written over. */
    for (size_t i = 0; i < count; i++)
        session->inputs[i] = kiln_tensor_retain(inputs[i]);
    kiln_status status = run(session, seconds);
    for (size_t i = 0; i < count; i++)
        kiln_tensor_release(session->inputs[i]);
    session->has_outputs = status == KILN_OK;
    return status;
}

kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t count) {
    return kn_session_run(session, inputs, count, NULL);
}

kiln_tensor *kiln_session_output(const kiln_session *session, size_t index) {
    bool exists = session && session->has_outputs && index < session->plan->graph->outputs.count;
    return exists ? session->outputs[index] : NULL;
}

const kn_program *kn_session_program(const kiln_session *session) {
    return session->program;
}

const kn_device *kn_session_device(const kiln_session *session) {
    return &session->plan->device;
}
