#include "runtime/backend.h"

#include "base/cpus.h"
#include "base/subnormals.h"
#include "base/util.h"
#include "passes/float16.h"

kiln_status kn_device_open(kn_device *device, const kn_backend *backend,
                           const kiln_plan_options *options) {
    *device = (kn_device){backend, NULL, options->mode, options->threads,
                          .lowering = PTHREAD_MUTEX_INITIALIZER};
    KN_REQUIRE((unsigned)options->mode <= KILN_MODE_REFERENCE, KILN_ERROR_ARGUMENT,
               "%d is not a mode", (int)options->mode);
    KN_REQUIRE(options->threads >= 0 && options->threads <= KN_MAX_THREADS, KILN_ERROR_ARGUMENT,
               "the number of threads must be from 1 to %d, not %d", KN_MAX_THREADS,
               options->threads);
    KN_REQUIRE(options->expected_runs >= 0, KILN_ERROR_ARGUMENT, "`expected_runs` is negative");
    if (options->threads == 0) {
        int cpus = kn_usable_cpus();
        device->threads = KN_MIN(cpus, KN_MAX_THREADS);
    }
    return backend->open(options, &device->state);
}

void kn_device_close(kn_device *device) {
    if (device->state)
        device->backend->close(device->state);
    device->state = NULL;
}

static kiln_status lower(kn_device *device, kn_pool *pool, kn_program *program) {
    const kn_backend *backend = device->backend;
    KN_TRY(backend->lower(device->state, pool, program));
    KN_TRY(kn_program_plan_memory(program));
    return backend->prepare ? backend->prepare(device->state, pool, program) : KILN_OK;
}

kiln_status kn_device_widen(const kn_device *device, const kn_graph *graph, kn_graph **wide) {
    kn_widening widening = {.keeps_weights = device->backend->packs_float16};
    return kn_widen_float16(graph, widening, wide);
}

kiln_status kn_device_lower(kn_device *device, kn_pool *pool, kn_program *program) {
    for (size_t i = 0; i < program->graph->values.count; i++)
        if (!kn_type_is_static(&program->graph->values.items[i]->type))
            return KILN_OK;
    pthread_mutex_lock(&device->lowering);
    uint64_t mode = kn_flush_subnormals(); /* shared weights must not take one caller's rounding */
    kiln_status status = lower(device, pool, program);
    kn_float_mode_set(mode);
    pthread_mutex_unlock(&device->lowering);
    program->is_lowered = status == KILN_OK;
    return status;
}
