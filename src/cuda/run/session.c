/* Running programs. A session launches a program's steps one by one the first time, captures them
 * as a CUDA graph the second time, and from then on replays that. A step on the CPU ends one graph,
 * and the next begins after it. */
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "cuda/run/gpu.h"

#define MOST_REPLAYS 256
/* A large input goes in pieces, so that the bus carries one while the threads stage the next. */
#define PIECE ((size_t)4 << 20)
#define SHARE ((size_t)256 << 10)

typedef struct replay {
    uint64_t serial, last_use;
    bool has_run, cannot_capture;
    CUgraphExec *graphs; /* by the step that each starts at */
    size_t count;
} replay;

typedef struct session {
    kn_gpu *gpu;
    CUstream stream;
    CUevent done; /* the end of the latest run on a caller's stream */
    CUevent ticks[2];
    kn_gpu_block arena, workspace;
    char *staging; /* pinned */
    size_t staging_size;
    uint64_t uses;
    replay replays[MOST_REPLAYS];
} session;

/* One run. */
typedef struct runner {
    session *self;
    kn_gpu *gpu;
    const kn_program *program;
    const kn_run *run;
    replay *replay;
    kn_gpu_frame frame;
    size_t first, end; /* the steps at hand */
    size_t staged;     /* the staging memory below this is taken */
} runner;

static void forget(const kn_gpu *gpu, replay *entry) {
    for (size_t i = 0; i < entry->count; i++)
        if (entry->graphs[i])
            (void)gpu->api.cuGraphExecDestroy(entry->graphs[i]);
    kn_free(entry->graphs);
    *entry = (replay){0};
}

static void wait_and_forget(session *self) {
    if (self->done)
        (void)self->gpu->api.cuEventSynchronize(self->done);
    for (size_t i = 0; i < MOST_REPLAYS; i++)
        forget(self->gpu, &self->replays[i]);
}

void kn_gpu_close_session(kn_gpu *gpu, void *state) {
    session *self = state;
    wait_and_forget(self);
    kn_gpu_free(gpu, &self->arena);
    kn_gpu_free(gpu, &self->workspace);
    if (self->staging)
        (void)gpu->api.cuMemFreeHost(self->staging);
    const CUevent events[] = {self->done, self->ticks[0], self->ticks[1]};
    for (size_t i = 0; i < KN_COUNT_OF(events); i++)
        if (events[i])
            (void)gpu->api.cuEventDestroy(events[i]);
    if (self->stream)
        (void)gpu->api.cuStreamDestroy(self->stream);
    kn_free(self);
}

static kiln_status start_session(session *self) {
    kn_gpu *gpu = self->gpu;
    KN_TRY(KN_DRIVER(gpu, cuStreamCreate, &self->stream, CU_STREAM_NON_BLOCKING));
    for (size_t i = 0; i < KN_COUNT_OF(self->ticks); i++)
        KN_TRY(KN_DRIVER(gpu, cuEventCreate, &self->ticks[i], CU_EVENT_DEFAULT));
    return KN_DRIVER(gpu, cuEventCreate, &self->done, CU_EVENT_DISABLE_TIMING);
}

static kiln_status open_session(kn_gpu *gpu, void **state) {
    session *self = kn_alloc(1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->gpu = gpu;
    kiln_status status = start_session(self);
    if (status == KILN_OK)
        *state = self;
    else
        kn_gpu_close_session(gpu, self);
    return status;
}

static size_t staged_size(const kn_type *type) {
    return (size_t)kn_round_up((int64_t)kn_type_bytes(type), KN_CUDA_ALIGNMENT);
}

static int operand_count(const kn_cuda_launch *launch) {
    return launch->node->input_count + launch->node->output_count;
}

/* The fault's flag, the inputs, and then either one step's operands or the outputs. */
static size_t staging_needed(const runner *r) {
    const kn_graph *graph = r->program->graph;
    size_t inputs = 0, rest = 0;
    for (size_t i = 0; !r->run->on_device && i < graph->inputs.count; i++)
        inputs += staged_size(&r->run->inputs[i]->type);
    for (size_t i = 0; !r->run->on_device && i < graph->outputs.count; i++)
        rest += staged_size(&r->run->outputs[i]->type);
    for (size_t step = 0; step < r->program->steps.count; step++) {
        if (!r->program->steps.items[step].is_reference)
            continue;
        const kn_cuda_launch *launch = kn_cuda_launch_of(r->program, step);
        size_t size = (size_t)kn_round_up(operand_count(launch) * (int64_t)sizeof(kn_operand),
                                          KN_CUDA_ALIGNMENT);
        for (int i = 0; i < operand_count(launch); i++)
            size += launch->places[i].slot ? staged_size(&launch->call.inputs[i].type) : 0;
        rest = KN_MAX(rest, size);
    }
    return KN_CUDA_ALIGNMENT + inputs + rest;
}

/* Graphs hold addresses, so they go when the memory moves. */
static kiln_status reserve(runner *r) {
    session *self = r->self;
    kn_gpu *gpu = r->gpu;
    const kn_cuda_program *own = r->program->backend_data;
    if (r->program->arena_size > self->arena.size || own->workspace_size > self->workspace.size)
        wait_and_forget(self);
    KN_TRY(kn_gpu_reserve(gpu, &self->arena, r->program->arena_size, KN_FOR_VALUES));
    KN_TRY(kn_gpu_reserve(gpu, &self->workspace, own->workspace_size, "the libraries' workspace"));
    size_t size = staging_needed(r);
    /* The host is about to write there, and a queued run may still be reading. */
    if (size > self->staging_size || !r->run->on_device)
        KN_TRY(KN_DRIVER(gpu, cuEventSynchronize, self->done));
    if (size <= self->staging_size)
        return KILN_OK;
    if (self->staging)
        (void)gpu->api.cuMemFreeHost(self->staging);
    self->staging = NULL;
    self->staging_size = 0;
    void *memory;
    CUresult result = gpu->api.cuMemHostAlloc(&memory, size, 0);
    KN_REQUIRE(result != CUDA_ERROR_OUT_OF_MEMORY, KILN_ERROR_MEMORY,
               "out of pinned memory: cannot allocate %zu bytes for the copies to and from the GPU",
               size);
    KN_TRY(kn_driver_status(&gpu->api, result, "cuMemHostAlloc"));
    self->staging = memory;
    self->staging_size = size;
    return KILN_OK;
}

static replay *replay_of(session *self, uint64_t serial) {
    replay *found = self->replays;
    for (replay *entry = found; found->serial != serial && entry < self->replays + MOST_REPLAYS;
         entry++)
        if (entry->serial == serial || entry->last_use < found->last_use)
            found = entry;
    if (found->serial != serial)
        forget(self->gpu, found);
    found->serial = serial;
    found->last_use = ++self->uses;
    return found;
}

static char *stage(runner *r, size_t size) {
    char *memory = r->self->staging + r->staged;
    r->staged += (size_t)kn_round_up((int64_t)size, KN_CUDA_ALIGNMENT);
    return memory;
}

typedef struct host_copy {
    char *target;
    const char *source;
    size_t size;
} host_copy;

static void copy_share(const void *context, int64_t index, int thread) {
    (void)thread;
    const host_copy *copy = context;
    size_t first = (size_t)index * SHARE;
    memcpy(copy->target + first, copy->source + first, KN_MIN(SHARE, copy->size - first));
}

static void copy_on_host(const runner *r, host_copy copy) {
    if (copy.size < PIECE)
        memcpy(copy.target, copy.source, copy.size);
    else
        kn_pool_run(r->run->pool, kn_ceil_div((int64_t)copy.size, SHARE), copy_share, &copy);
}

static kiln_status require_device_memory(kn_gpu *gpu, const void *data) {
    unsigned type = 0;
    CUresult result =
        gpu->api.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)data);
    if (result != CUDA_ERROR_INVALID_VALUE)
        KN_TRY(kn_driver_status(&gpu->api, result, "cuPointerGetAttribute"));
    KN_REQUIRE(type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED, KILN_ERROR_ARGUMENT,
               "it is not in a GPU's memory; for the host's, call kiln_session_run");
    return KILN_OK;
}

static kiln_status require_plain_stream(kn_gpu *gpu, CUstream stream) {
    CUstreamCaptureStatus capture;
    KN_TRY(KN_DRIVER(gpu, cuStreamIsCapturing, stream, &capture));
    KN_REQUIRE(capture == CU_STREAM_CAPTURE_STATUS_NONE, KILN_ERROR_UNSUPPORTED,
               "the stream is being captured, and a run is a CUDA graph already");
    return KILN_OK;
}

kiln_status kn_gpu_copy(kn_gpu *gpu, void *target, const void *source, size_t size, bool to_device,
                        CUstream stream) {
    if (size == 0)
        return KILN_OK;
    KN_TRY(require_plain_stream(gpu, stream));
    KN_TRY(require_device_memory(gpu, to_device ? target : source));
    KN_TRY(to_device ? KN_DRIVER(gpu, cuMemcpyHtoDAsync, (uintptr_t)target, source, size, stream)
                     : KN_DRIVER(gpu, cuMemcpyDtoHAsync, target, (uintptr_t)source, size, stream));
    return KN_DRIVER(gpu, cuStreamSynchronize, stream);
}

static kiln_status check_caller(const runner *r) {
    const kn_graph *graph = r->program->graph;
    KN_TRY(require_plain_stream(r->gpu, r->run->stream));
    for (size_t i = 0; i < graph->inputs.count; i++)
        if (kn_type_count(&r->run->inputs[i]->type))
            KN_TRY_IN(require_device_memory(r->gpu, r->run->inputs[i]->data), "input %zu", i);
    for (size_t i = 0; i < graph->outputs.count; i++)
        if (kn_type_count(&r->run->outputs[i]->type))
            KN_TRY_IN(require_device_memory(r->gpu, r->run->outputs[i]->data), "output %zu", i);
    return KILN_OK;
}

static kiln_status send_input(runner *r, const kiln_tensor *tensor, CUdeviceptr target) {
    size_t size = kn_type_bytes(&tensor->type);
    if (r->run->on_device)
        return KN_DRIVER(r->gpu, cuMemcpyDtoDAsync, target, (uintptr_t)tensor->data, size,
                         r->frame.stream);
    char *staged = stage(r, size);
    for (size_t first = 0; first < size; first += PIECE) {
        size_t length = KN_MIN(PIECE, size - first);
        copy_on_host(r, (host_copy){staged + first, (const char *)tensor->data + first, length});
        KN_TRY(KN_DRIVER(r->gpu, cuMemcpyHtoDAsync, target + first, staged + first, length,
                         r->frame.stream));
    }
    return KILN_OK;
}

/* Waits for the stream, and fails if a kernel has met a bad index. */
static kiln_status wait_for_gpu(const runner *r) {
    const kn_cuda_program *own = r->program->backend_data;
    int32_t step = 0;
    if (own->fault)
        KN_TRY(KN_DRIVER(r->gpu, cuMemcpyDtoHAsync, r->self->staging,
                         kn_gpu_address(&r->frame, (kn_cuda_place){own->fault}), sizeof step,
                         r->frame.stream));
    KN_TRY(KN_DRIVER(r->gpu, cuStreamSynchronize, r->frame.stream));
    if (own->fault)
        memcpy(&step, r->self->staging, sizeof step);
    if (step <= 0 || (size_t)step > r->program->steps.count)
        return KILN_OK;
    const kn_node *node = kn_cuda_launch_of(r->program, (size_t)step - 1)->node;
    return kn_fail(KILN_ERROR_TYPE, KN_NODE_FORMAT ": an index is out of range for %s", node->name,
                   node->op->name, kn_type_text(&node->inputs[0]->type, NULL).text);
}

static kiln_status receive_outputs(runner *r) {
    const kn_cuda_program *own = r->program->backend_data;
    const kn_run *run = r->run;
    size_t count = r->program->graph->outputs.count, start = r->staged;
    if (run->on_device && own->fault)
        KN_TRY(wait_for_gpu(r));
    for (size_t i = 0; i < count; i++) {
        size_t size = kn_type_bytes(&run->outputs[i]->type);
        CUdeviceptr source = kn_gpu_address(&r->frame, own->outputs[i]);
        if (size && run->on_device)
            KN_TRY(KN_DRIVER(r->gpu, cuMemcpyDtoDAsync, (uintptr_t)run->outputs[i]->data, source,
                             size, r->frame.stream));
        else if (size)
            KN_TRY(KN_DRIVER(r->gpu, cuMemcpyDtoHAsync, stage(r, size), source, size,
                             r->frame.stream));
    }
    if (run->on_device)
        return KILN_OK;
    KN_TRY(wait_for_gpu(r));
    r->staged = start;
    for (size_t i = 0; i < count; i++) {
        size_t size = kn_type_bytes(&run->outputs[i]->type);
        if (size)
            copy_on_host(r, (host_copy){run->outputs[i]->data, stage(r, size), size});
    }
    return KILN_OK;
}

/* The host writes to the staging memory only after it has waited for what was queued on it. */
static kiln_status run_on_host(runner *r, const kn_cuda_launch *launch) {
    size_t start = r->staged;
    int count = operand_count(launch), inputs = launch->node->input_count;
    KN_TRY(KN_DRIVER(r->gpu, cuStreamSynchronize, r->frame.stream));
    kn_operand *operands = (void *)stage(r, (size_t)count * sizeof *operands);
    for (int i = 0; i < count; i++) {
        operands[i] = launch->call.inputs[i];
        size_t size = launch->places[i].slot ? kn_type_bytes(&operands[i].type) : 0;
        if (size || !operands[i].data)
            operands[i].data = stage(r, size);
        if (size && i < inputs)
            KN_TRY(KN_DRIVER(r->gpu, cuMemcpyDtoHAsync, operands[i].data,
                             kn_gpu_address(&r->frame, launch->places[i]), size, r->frame.stream));
    }
    KN_TRY(wait_for_gpu(r));
    kn_call call = launch->call;
    call.inputs = operands;
    call.outputs = operands + inputs;
    KN_TRY_IN(kn_call_reference(&call), KN_NODE_FORMAT, launch->node->name, call.op->name);
    for (int i = inputs; i < count; i++)
        if (launch->places[i].slot)
            KN_TRY(KN_DRIVER(r->gpu, cuMemcpyHtoDAsync,
                             kn_gpu_address(&r->frame, launch->places[i]), operands[i].data,
                             kn_type_bytes(&operands[i].type), r->frame.stream));
    r->staged = start;
    return KILN_OK;
}

static kiln_status issue_steps(void *context) {
    const runner *r = context;
    for (size_t i = r->first; i < r->end; i++) {
        const kn_step *step = &r->program->steps.items[i];
        KN_TRY_IN(kn_gpu_issue(r->gpu, step->state, &r->frame), KN_NODE_FORMAT, step->name,
                  step->kernel);
    }
    return KILN_OK;
}

/* On the session's own stream, since the caller's may be one that cannot be captured. */
static kiln_status capture(const runner *r) {
    replay *entry = r->replay;
    if (!entry->graphs) {
        entry->graphs = kn_alloc(r->program->steps.count, sizeof *entry->graphs);
        if (!entry->graphs)
            return KILN_ERROR_MEMORY;
        entry->count = r->program->steps.count;
    }
    runner own = *r;
    own.frame.stream = r->self->stream;
    kiln_status status =
        kn_gpu_capture(r->gpu, own.frame.stream, issue_steps, &own, &entry->graphs[r->first]);
    if (status != KILN_ERROR_DEVICE)
        return status;
    entry->cannot_capture = true;
    kn_error_prepend("its steps are launched one by one, since they cannot be captured");
    return kn_gpu_remark(r->gpu, r->program->graph->name, "graph", kiln_last_error());
}

static kiln_status run_steps(runner *r) {
    const replay *entry = r->replay;
    if (entry->has_run && !entry->cannot_capture && !(r->gpu->avoided & KN_AVOID_GRAPHS) &&
        !(entry->graphs && entry->graphs[r->first]))
        KN_TRY(capture(r));
    if (entry->graphs && entry->graphs[r->first])
        return KN_DRIVER(r->gpu, cuGraphLaunch, entry->graphs[r->first], r->frame.stream);
    return issue_steps(r);
}

/* Each step alone, which also puts a fault down to the right one. */
static kiln_status time_step(runner *r) {
    kn_gpu *gpu = r->gpu;
    const kn_step *step = &r->program->steps.items[r->first];
    CUevent *ticks = r->self->ticks;
    float ms;
    KN_TRY(KN_DRIVER(gpu, cuEventRecord, ticks[0], r->frame.stream));
    KN_TRY(issue_steps(r));
    KN_TRY(KN_DRIVER(gpu, cuEventRecord, ticks[1], r->frame.stream));
    KN_TRY_IN(KN_DRIVER(gpu, cuEventSynchronize, ticks[1]), KN_NODE_FORMAT, step->name,
              step->kernel);
    KN_TRY(KN_DRIVER(gpu, cuEventElapsedTime, &ms, ticks[0], ticks[1]));
    r->run->seconds[r->first] = ms / 1e3;
    return KILN_OK;
}

static kiln_status run_program(runner *r) {
    const kn_program *program = r->program;
    const kn_cuda_program *own = program->backend_data;
    double *seconds = r->run->seconds;
    KN_TRY(KN_DRIVER(r->gpu, cuStreamWaitEvent, r->frame.stream, r->self->done, 0));
    for (size_t i = 0; i < program->graph->inputs.count; i++)
        if (own->inputs[i].slot)
            KN_TRY(send_input(r, r->run->inputs[i], kn_gpu_address(&r->frame, own->inputs[i])));
    if (own->fault)
        KN_TRY(KN_DRIVER(r->gpu, cuMemsetD8Async,
                         kn_gpu_address(&r->frame, (kn_cuda_place){own->fault}), 0, sizeof(int32_t),
                         r->frame.stream));
    for (r->first = 0; r->first < program->steps.count; r->first = r->end) {
        r->end = r->first + 1;
        if (program->steps.items[r->first].is_reference) {
            double start = kn_clock_seconds();
            KN_TRY(run_on_host(r, kn_cuda_launch_of(program, r->first)));
            if (seconds)
                seconds[r->first] = kn_clock_seconds() - start;
            continue;
        }
        while (!seconds && r->end < program->steps.count &&
               !program->steps.items[r->end].is_reference)
            r->end++;
        KN_TRY(seconds ? time_step(r) : run_steps(r));
    }
    r->replay->has_run = true;
    return receive_outputs(r);
}

kiln_status kn_gpu_run(kn_gpu *gpu, void **state, const kn_program *program, const kn_run *run) {
    if (!*state)
        KN_TRY(open_session(gpu, state));
    session *self = *state;
    runner r = {self, gpu, program, run, .staged = KN_CUDA_ALIGNMENT};
    if (run->on_device)
        KN_TRY(check_caller(&r));
    KN_TRY(reserve(&r));
    r.replay = replay_of(self, ((const kn_cuda_program *)program->backend_data)->serial);
    r.frame = (kn_gpu_frame){self->arena.address, self->workspace.address,
                             run->on_device ? run->stream : self->stream};
    kiln_status status = run_program(&r);
    if (status != KILN_OK)
        (void)gpu->api.cuStreamSynchronize(r.frame.stream);
    else if (run->on_device)
        status = KN_DRIVER(gpu, cuEventRecord, self->done, r.frame.stream);
    return status;
}
