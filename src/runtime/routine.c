/* Keeping a graph's schedules. The reference mode has one for all shapes, of the graph as it is, so
 * that the oracle depends on no pass. */
#include <string.h>

#include "base/memory.h"
#include "passes/passes.h"
#include "runtime/schedule.h"

void kn_routine_open(kn_routine *routine, const kn_graph *graph) {
    *routine = (kn_routine){kn_graph_retain(graph), .lock = PTHREAD_MUTEX_INITIALIZER};
}

void kn_routine_close(void *routine) {
    kn_routine *self = routine;
    for (int i = 0; i < KN_ROUTINE_SCHEDULES; i++)
        kn_schedule_release(self->schedules[i]);
    kn_graph_release(self->graph);
}

static bool has_types_of(const kn_graph *graph, kiln_tensor *const *inputs) {
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (!kn_type_equal(&graph->inputs.items[i]->type, &inputs[i]->type))
            return false;
    return true;
}

static bool fits(const kn_device *device, const kn_schedule *schedule, kiln_tensor *const *inputs) {
    return device->mode == KILN_MODE_REFERENCE || has_types_of(schedule->graph, inputs);
}

static kiln_status make(const kn_routine *routine, kn_device *device, kn_pool *pool,
                        kiln_tensor *const *inputs, kn_schedule **schedule) {
    bool is_folded = routine->graph->folding.is_set;
    if (device->mode == KILN_MODE_REFERENCE || (is_folded && has_types_of(routine->graph, inputs)))
        return kn_schedule_create(device, pool, routine->graph, schedule);
    kn_type *types = kn_alloc(routine->graph->inputs.count, sizeof *types);
    if (!types)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < routine->graph->inputs.count; i++)
        types[i] = inputs[i]->type;
    kn_graph *graph;
    kiln_status status = kn_retype(routine->graph, types, NULL, &graph);
    kn_free(types);
    KN_TRY(status);
    status = kn_schedule_create(device, pool, graph, schedule);
    kn_graph_release(graph);
    return status;
}

static kn_schedule *retained(kn_schedule *schedule) {
    atomic_fetch_add(&schedule->references, 1);
    return schedule;
}

/* Gives a reference to the schedule for `inputs`. If there is none, `fresh` becomes it, or the
 * result is NULL. */
static kn_schedule *look_up(kn_routine *routine, const kn_device *device,
                            kiln_tensor *const *inputs, kn_schedule *fresh) {
    pthread_mutex_lock(&routine->lock);
    kn_schedule **schedules = routine->schedules;
    size_t place = 0;
    while (place < KN_ROUTINE_SCHEDULES - 1 && schedules[place] &&
           !fits(device, schedules[place], inputs))
        place++;
    kn_schedule *found = schedules[place];
    if (!found || !fits(device, found, inputs)) {
        if (fresh)
            kn_schedule_release(found);
        found = fresh ? retained(fresh) : NULL;
    }
    if (found) {
        memmove(schedules + 1, schedules, place * sizeof *schedules);
        schedules[0] = retained(found);
    }
    pthread_mutex_unlock(&routine->lock);
    return found;
}

/* The lock is not held while a schedule is made, so that a new shape does not hold up the runs at
 * known ones. */
kiln_status kn_routine_schedule(kn_routine *routine, kn_device *device, kn_pool *pool,
                                kiln_tensor *const *inputs, kn_schedule **schedule) {
    if (*schedule && fits(device, *schedule, inputs))
        return KILN_OK;
    kn_schedule_release(*schedule);
    *schedule = look_up(routine, device, inputs, NULL);
    if (*schedule)
        return KILN_OK;
    kn_schedule *fresh = NULL;
    KN_TRY(make(routine, device, pool, inputs, &fresh));
    *schedule = look_up(routine, device, inputs, fresh);
    kn_schedule_release(fresh);
    return KILN_OK;
}
