/* The time of each step of a run. */
#include <stdlib.h>

#include "base/json.h"
#include "runtime/session.h"

/* A step, over all the times that a loop runs it. */
typedef struct entry {
    kn_step step;    /* its strings are copies, and its operations are those of all runs */
    double *seconds; /* for each run */
} entry;

typedef struct tally {
    kn_watcher watcher;
    kn_arena *arena;
    size_t runs, run;
    KN_VECTOR(entry *) entries;
    kn_map by_step;
} tally;

static kiln_status add_entry(tally *self, const char *key, const kn_step *step, entry **added) {
    kn_arena *arena = self->arena;
    entry draft = {{kn_arena_strdup(arena, step->name), kn_arena_strdup(arena, step->kernel),
                    .is_reference = step->is_reference},
                   kn_arena_alloc(arena, self->runs, sizeof(double))};
    *added = kn_arena_copy(arena, &draft, sizeof draft);
    key = kn_arena_strdup(arena, key);
    if (!*added || !key || !draft.step.name || !draft.step.kernel || !draft.seconds)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_map_put(&self->by_step, arena, key, *added));
    return KN_PUSH(arena, &self->entries, *added);
}

static kiln_status note(kn_watcher *watcher, const kn_step *step, double seconds) {
    tally *self = (tally *)watcher;
    char key[160];
    (void)snprintf(key, sizeof key, "%p %s", step->run ? (const void *)step : step->name,
                   step->name);
    entry *found = kn_map_get(&self->by_step, key);
    if (!found)
        KN_TRY(add_entry(self, key, step, &found));
    found->seconds[self->run] += seconds;
    found->step.flops += step->flops;
    return KILN_OK;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static json_t *describe(const kn_device *device, const tally *times) {
    json_t *steps = json_array();
    double total_ms = 0;
    for (size_t i = 0; i < times->entries.count; i++) {
        double *seconds = times->entries.items[i]->seconds;
        qsort(seconds, times->runs, sizeof *seconds, ascending);
        double ms = 1e3 * seconds[times->runs / 2];
        total_ms += ms;
        const kn_step *step = &times->entries.items[i]->step;
        json_t *row = json_pack("{so ss sf sf sb}", "name", kn_json_text(step->name), "kernel",
                                step->kernel, "ms", ms, "flops", step->flops / (double)times->runs,
                                "reference", step->is_reference);
        if (json_array_append_new(steps, row) != 0) {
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
    const kn_device *device = kn_session_device(session);
    KN_REQUIRE(device->mode == KILN_MODE_FAST || device->mode == KILN_MODE_EXACT,
               KILN_ERROR_UNSUPPORTED, "a profile needs the fast or the exact mode");
    tally times = {{note}, arena, runs};
    for (; times.run < runs; times.run++)
        KN_TRY(kn_session_run(session, held, count, &times.watcher));
    return kn_json_finish(describe(device, &times), json);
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
