#include "runtime/session.h"

#include <string.h>

#include "base/memory.h"

/* The graph's last inputs and outputs are its states. A run that succeeds swaps the two. */
struct kiln_session {
    kiln_plan *plan;
    const kn_graph *graph;
    kn_interpreter interpreter;
    kn_schedule *schedule; /* that of the latest run */
    kn_arena arena;
    kiln_tensor **inputs; /* the caller's are retained during a run */
    kiln_tensor **outputs;
    size_t *capacities; /* the bytes behind each output, which may exceed its present shape's */
    bool has_outputs;
};

static kiln_tensor **states_of(const kiln_session *session) {
    return session->inputs + kn_graph_plain_inputs(session->graph);
}

static const char *state_name(const kiln_session *session, size_t index) {
    return session->graph->inputs.items[kn_graph_plain_inputs(session->graph) + index]->name;
}

static kiln_status prepare(kiln_session *session) {
    const kn_graph *graph = session->graph;
    kn_arena *arena = &session->arena;
    session->inputs = kn_arena_alloc(arena, graph->inputs.count, sizeof *session->inputs);
    session->outputs = kn_arena_alloc(arena, graph->outputs.count, sizeof *session->outputs);
    session->capacities = kn_arena_alloc(arena, graph->outputs.count, sizeof *session->capacities);
    if (!session->inputs || !session->outputs || !session->capacities)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < graph->states.count; i++) {
        const kiln_tensor *initial = graph->states.items[i];
        KN_TRY(kn_tensor_from(&initial->type, initial->data, &states_of(session)[i]));
    }
    return kn_interpreter_open(&session->interpreter, &session->plan->device);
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
    (*session)->graph = plan->routine.graph;
    kiln_status status = prepare(*session);
    if (status != KILN_OK) {
        kiln_session_free(*session);
        *session = NULL;
    }
    return status;
}

void kiln_session_free(kiln_session *session) {
    if (!session)
        return;
    for (size_t i = 0; session->outputs && i < session->graph->outputs.count; i++)
        kiln_tensor_release(session->outputs[i]);
    for (size_t i = 0; session->inputs && i < session->graph->states.count; i++)
        kiln_tensor_release(states_of(session)[i]);
    kn_schedule_release(session->schedule);
    kn_interpreter_close(&session->interpreter);
    kiln_plan_release(session->plan);
    kn_arena_free(&session->arena);
    kn_free(session);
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

static void copy_elements(kiln_tensor *to, const kiln_tensor *from) {
    memcpy(to->data, from->data, kn_type_bytes(&from->type));
}

/* The results are copied, because one may be an input or a read-only weight. */
static kiln_status run_stages(kiln_session *session, kn_table *results) {
    KN_TRY(kn_interpret(&session->interpreter, session->schedule, session->inputs, results->at));
    for (size_t i = 0; i < results->count; i++) {
        KN_TRY(prepare_output(session, i, &results->at[i]->type));
        copy_elements(session->outputs[i], results->at[i]);
    }
    return KILN_OK;
}

static kiln_status run(kiln_session *session) {
    kn_interpreter *interpreter = &session->interpreter;
    KN_TRY(kn_routine_schedule(&session->plan->routine, &session->plan->device,
                               interpreter->executor.pool, session->inputs, &session->schedule));
    const kn_graph *graph = session->schedule->graph;
    if (session->schedule->whole) {
        for (size_t i = 0; i < graph->outputs.count; i++)
            KN_TRY(prepare_output(session, i, &graph->outputs.items[i].value->type));
        return kn_interpret_program(interpreter, session->schedule->whole, session->inputs,
                                    session->outputs);
    }
    kn_table *results;
    KN_TRY(kn_table_take(interpreter, graph->outputs.count, &results));
    kiln_status status = run_stages(session, results);
    kn_table_return(interpreter, results);
    return status;
}

static kiln_status check_state(const char *name, const kn_type *type, const kiln_tensor *next) {
    KN_REQUIRE(kn_type_equal(type, &next->type), KILN_ERROR_TYPE,
               "parameter '%s' is %s, and is assigned %s", name, kn_type_text(type, NULL).text,
               kn_type_text(&next->type, NULL).text);
    return KILN_OK;
}

static kiln_status advance_states(kiln_session *session) {
    size_t first = kn_graph_plain_outputs(session->graph);
    kiln_tensor **states = states_of(session), **next = session->outputs + first;
    for (size_t i = 0; i < session->graph->states.count; i++)
        KN_TRY(check_state(state_name(session, i), &states[i]->type, next[i]));
    for (size_t i = 0; i < session->graph->states.count; i++) {
        kiln_tensor *previous = states[i];
        states[i] = next[i];
        next[i] = previous;
        session->capacities[first + i] = kn_type_bytes(&previous->type);
    }
    return KILN_OK;
}

kiln_status kn_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                           kn_watcher *watcher) {
    KN_REQUIRE_ARGUMENT(session);
    atomic_store(&session->interpreter.is_cancelled, false);
    session->has_outputs = false;
    KN_TRY(kn_graph_check_inputs(session->graph, inputs, count));
    /* An input may be an output of the run before. Retained, it is not written over. */
    for (size_t i = 0; i < count; i++)
        session->inputs[i] = kiln_tensor_retain(inputs[i]);
    session->interpreter.watcher = watcher;
    kiln_status status = run(session);
    for (size_t i = 0; i < count; i++)
        kiln_tensor_release(session->inputs[i]);
    KN_TRY(status);
    KN_TRY(advance_states(session));
    session->has_outputs = true;
    return KILN_OK;
}

kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t count) {
    return kn_session_run(session, inputs, count, NULL);
}

void kiln_session_cancel(kiln_session *session) {
    if (session)
        atomic_store(&session->interpreter.is_cancelled, true);
}

kiln_tensor *kiln_session_output(const kiln_session *session, size_t index) {
    bool exists = session && session->has_outputs && index < kn_graph_plain_outputs(session->graph);
    return exists ? session->outputs[index] : NULL;
}

static kiln_status copy_states(const kiln_session *session, kiln_dict *dict) {
    for (size_t i = 0; i < session->graph->states.count; i++) {
        kiln_tensor *copy, *state = states_of(session)[i];
        KN_TRY(kn_tensor_from(&state->type, state->data, &copy));
        kiln_status status = kiln_dict_add(dict, state_name(session, i), copy);
        kiln_tensor_release(copy);
        KN_TRY(status);
    }
    return KILN_OK;
}

kiln_status kiln_session_state(const kiln_session *session, kiln_dict **state) {
    KN_REQUIRE_ARGUMENT(state);
    *state = NULL;
    KN_REQUIRE_ARGUMENT(session);
    KN_TRY(kiln_dict_create(state));
    kiln_status status = copy_states(session, *state);
    if (status != KILN_OK) {
        kiln_dict_free(*state);
        *state = NULL;
    }
    return status;
}

static kiln_status check_given_state(const kiln_session *session, const char *name,
                                     const kiln_tensor *tensor) {
    const kn_graph *graph = session->graph;
    const kn_value *input = kn_map_get(&graph->input_names, name);
    KN_REQUIRE(input && graph->states.count &&
                   input->id >= graph->inputs.items[kn_graph_plain_inputs(graph)]->id,
               KILN_ERROR_WEIGHTS, "the model has no assigned parameter '%s'", name);
    return check_state(name, &input->type, tensor);
}

kiln_status kiln_session_set_state(kiln_session *session, const kiln_dict *state) {
    KN_REQUIRE_ARGUMENT(session);
    for (size_t i = 0; state && i < kiln_dict_count(state); i++)
        KN_TRY(check_given_state(session, kiln_dict_name(state, i), kiln_dict_tensor(state, i)));
    for (size_t i = 0; i < session->graph->states.count; i++) {
        const kiln_tensor *given =
            state ? kiln_dict_find(state, state_name(session, i)) : session->graph->states.items[i];
        if (given)
            copy_elements(states_of(session)[i], given);
    }
    return KILN_OK;
}

const kn_program *kn_session_program(const kiln_session *session) {
    return session->schedule ? session->schedule->whole : NULL;
}

const kn_device *kn_session_device(const kiln_session *session) {
    return &session->plan->device;
}

const kn_graph *kn_session_graph(const kiln_session *session) {
    return session->graph;
}

kiln_status kn_session_prepare(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                               const kn_program **program, kn_executor **executor) {
    *program = NULL;
    *executor = &session->interpreter.executor;
    session->has_outputs = false;
    KN_TRY(kn_graph_check_inputs(session->graph, inputs, count));
    if (session->graph->states.count)
        return KILN_OK;
    KN_TRY(kn_routine_schedule(&session->plan->routine, &session->plan->device, (*executor)->pool,
                               inputs, &session->schedule));
    *program = session->schedule->whole;
    return KILN_OK;
}
