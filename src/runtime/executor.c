#include "runtime/executor.h"

#include "base/clock.h"
#include "base/memory.h"

kiln_status kn_executor_open(kn_executor *executor, kn_device *device) {
    *executor = (kn_executor){.device = device};
    return kn_pool_create(device->threads, &executor->pool);
}

void kn_executor_close(kn_executor *executor) {
    if (executor->session)
        executor->device->backend->close_session(executor->device->state, executor->session);
    kn_pool_free(executor->pool);
    kn_free(executor->memory);
    *executor = (kn_executor){0};
}

static kiln_status reserve(kn_executor *executor, size_t size) {
    if (executor->memory && size <= executor->capacity)
        return KILN_OK;
    kn_free(executor->memory);
    executor->memory = kn_alloc_aligned(size);
    executor->capacity = size;
    if (executor->memory)
        return KILN_OK;
    kn_error_append(" for the values between layers; try a smaller batch");
    return KILN_ERROR_MEMORY;
}

kiln_status kn_executor_run(kn_executor *executor, const kn_program *program,
                            kiln_tensor *const *inputs, kiln_tensor *const *outputs,
                            double *seconds) {
    const kn_device *device = executor->device;
    if (device->backend->run)
        return device->backend->run(device->state, &executor->session, program,
                                    &(kn_run){inputs, outputs, seconds, executor->pool});
    size_t threads = (size_t)kn_pool_threads(executor->pool);
    KN_TRY(reserve(executor, program->arena_size + threads * program->scratch_size));
    kn_frame frame = {
        .arena = executor->memory,
        .inputs = inputs,
        .outputs = outputs,
        .scratch = executor->memory + program->arena_size,
        .scratch_size = program->scratch_size,
        .pool = executor->pool,
    };
    for (size_t i = 0; i < program->steps.count; i++) {
        const kn_step *step = &program->steps.items[i];
        double start = seconds ? kn_clock_seconds() : 0;
        KN_TRY_IN(step->run(step->state, &frame), KN_NODE_FORMAT, step->name, step->kernel);
        if (seconds)
            seconds[i] = kn_clock_seconds() - start;
    }
    return KILN_OK;
}
