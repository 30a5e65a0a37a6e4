/* The time of each step of a program. */
#include <stdlib.h>

#include "base/json.h"
#include "runtime/session.h"

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* `seconds` has a row for each run. `column` is room for one step's times. */
static json_t *describe(const kn_device *device, const kn_program *program, const double *seconds,
                        size_t runs, double *column) {
    json_t *steps = json_array();
    double total_ms = 0;
    for (size_t i = 0; i < program->steps.count; i++) {
        for (size_t run = 0; run < runs; run++)
            column[run] = seconds[run * program->steps.count + i];
        qsort(column, runs, sizeof *column, ascending);
        double ms = 1e3 * column[runs / 2];
        total_ms += ms;
        const kn_step *step = &program->steps.items[i];
        json_t *entry =
            json_pack("{so ss sf sf sb}", "name", kn_json_text(step->name), "kernel", step->kernel,
                      "ms", ms, "flops", step->flops, "reference", step->is_reference);
        if (json_array_append_new(steps, entry) != 0) {
            json_decref(steps);
            return NULL;
        }
    }
    double peak = device->backend->peak_flops(device->state) * device->threads;
    return json_pack("{sf sf so}", "total_ms", total_ms, "peak_gflops", peak / 1e9, "steps", steps);
}

static kiln_status profile(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                           size_t runs, kn_arena *arena, char **json) {
    kiln_tensor **held = kn_arena_alloc(arena, count, sizeof *held);
    if (!held)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; inputs && i < count; i++) { /* one may be the session's own output */
        held[i] = kiln_tensor_retain(inputs[i]);
        KN_TRY(kn_tensor_give(arena, held[i]));
    }
    KN_TRY(kn_session_run(session, held, count, NULL));
    const kn_program *program = kn_session_program(session);
    KN_REQUIRE(program && program->is_lowered, KILN_ERROR_UNSUPPORTED,
               "a profile needs the fast or the exact mode, and a model whose shapes do not "
               "depend on its data");
    double *seconds = kn_arena_alloc(arena, runs, program->steps.count * sizeof *seconds);
    double *column = kn_arena_alloc(arena, runs, sizeof *column);
    if (!seconds || !column)
        return KILN_ERROR_MEMORY;
    for (size_t run = 0; run < runs; run++)
        KN_TRY(kn_session_run(session, held, count, seconds + run * program->steps.count));
    return kn_json_finish(describe(kn_session_device(session), program, seconds, runs, column),
                          json);
}

kiln_status kiln_session_profile(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                                 int runs, char **json) {
    KN_REQUIRE_ARGUMENT(json);
    *json = NULL;
    KN_REQUIRE(runs > 0, KILN_ERROR_ARGUMENT, "a profile needs at least one run, not %d", runs);
    kn_arena arena = {0};
    kiln_status status = profile(session, inputs, count, (size_t)runs, &arena, json);
    kn_arena_free(&arena);
    return status;
}
