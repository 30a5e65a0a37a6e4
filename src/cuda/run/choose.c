/* Choosing how each layer is computed. The libraries are asked for the fused layer, then for the
 * bare convolution or product, then for their slow general engines; the layer's own kernel is the
 * last resort. A way counts only once it has run, and with tuning the fastest of several wins. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "cuda/run/library.h"

typedef struct tactic {
    const kn_library *library;
    bool is_bare, is_last_resort;
    int timed; /* how many of its ways tuning tries */
} tactic;

static const tactic tactics[] = {
    {&kn_cublas_library, false, false, 6}, {&kn_cudnn_library, false, false, 12},
    {&kn_cublas_library, true, false, 1},  {&kn_cudnn_library, true, false, 3},
    {&kn_cudnn_library, true, true, 3},
};

typedef struct chooser {
    kn_gpu *gpu;
    kn_pool *pool;
    const kn_program *program;
    bool tunes, has_faulted;
    kn_gpu_block arena, workspace; /* for trials */
    CUevent events[2];
    /* The layer at hand. */
    kn_cuda_launch trial;
    kn_cuda_choice best;
    float best_ms;
    int repeats;
    char excuse[KN_MESSAGE_SIZE / 4];
} chooser;

static void drop_offer(kn_offer *offer) {
    if (offer)
        kn_arena_free(&offer->arena);
    kn_free(offer);
}

void kn_gpu_drop_choices(kn_gpu *gpu) {
    for (size_t i = 0; i < gpu->choices.count; i++)
        drop_offer(gpu->choices.items[i]->offer);
    gpu->choices.count = 0;
}

static kiln_status issue_trial(void *context) {
    chooser *self = context;
    kn_gpu_frame frame = {self->arena.address, self->workspace.address, self->gpu->stream};
    for (int i = 0; i < self->repeats; i++)
        KN_TRY(kn_gpu_issue(self->gpu, &self->trial, &frame));
    return KILN_OK;
}

/* The time of one repeat: of the graph's, or else of direct ones. */
static kiln_status time_once(chooser *self, CUgraphExec graph, float *ms) {
    kn_gpu *gpu = self->gpu;
    KN_TRY(KN_DRIVER(gpu, cuEventRecord, self->events[0], gpu->stream));
    KN_TRY(graph ? KN_DRIVER(gpu, cuGraphLaunch, graph, gpu->stream) : issue_trial(self));
    KN_TRY(KN_DRIVER(gpu, cuEventRecord, self->events[1], gpu->stream));
    KN_TRY(KN_DRIVER(gpu, cuEventSynchronize, self->events[1]));
    KN_TRY(KN_DRIVER(gpu, cuEventElapsedTime, ms, self->events[0], self->events[1]));
    *ms /= (float)self->repeats;
    return KILN_OK;
}

/* In a graph, as it will run: a small layer takes less time on the GPU than it takes to queue. */
static kiln_status measure(chooser *self, float *ms) {
    const float enough_ms = 0.4f, queueing_ms = 0.1f, uncaptured_ms = 1000;
    KN_TRY(time_once(self, NULL, ms));
    if (*ms > 2 * self->best_ms + queueing_ms || self->gpu->avoided & KN_AVOID_GRAPHS)
        return KILN_OK;
    self->repeats = (int)fmaxf(1, fminf(16, enough_ms / *ms));
    CUgraphExec graph;
    kiln_status status = kn_gpu_capture(self->gpu, self->gpu->stream, issue_trial, self, &graph);
    if (status != KILN_OK) {
        /* It would cost the whole run its graph, but it still beats the layer's own kernel. */
        *ms += uncaptured_ms;
        return status == KILN_ERROR_DEVICE ? KILN_OK : status;
    }
    *ms = INFINITY;
    for (int i = 0; status == KILN_OK && i < 3; i++) {
        float once = INFINITY;
        status = time_once(self, graph, &once);
        *ms = fminf(*ms, once);
    }
    (void)self->gpu->api.cuGraphExecDestroy(graph);
    return status;
}

static kiln_status try_way(chooser *self, kn_cuda_choice *choice, float *ms) {
    kn_gpu *gpu = self->gpu;
    if (choice->library->build) {
        pthread_mutex_lock(&gpu->issuing);
        kiln_status status = choice->library->build(choice->offer, &choice->way);
        pthread_mutex_unlock(&gpu->issuing);
        KN_TRY(status);
    }
    size_t size = choice->way.workspace_size;
    KN_REQUIRE(size <= KN_MOST_WORKSPACE &&
                   kn_gpu_reserve(gpu, &self->workspace, size, "a workspace") == KILN_OK,
               KILN_ERROR_DEVICE, "there is no room for its workspace of %zu bytes", size);
    self->trial.choice = choice;
    self->repeats = 1;
    KN_TRY(issue_trial(self));
    return self->tunes ? measure(self, ms) : KILN_OK;
}

static void note_refusal(chooser *self, const char *name) {
    size_t length = strlen(self->excuse);
    (void)snprintf(self->excuse + length, sizeof self->excuse - length, "%s%s: %.240s",
                   length ? "; " : "", name, kiln_last_error());
}

static kiln_status try_offer(chooser *self, const tactic *how, kn_offer *offer) {
    kn_gpu *gpu = self->gpu;
    pthread_mutex_lock(&gpu->issuing);
    kiln_status status = how->library->propose(offer);
    pthread_mutex_unlock(&gpu->issuing);
    KN_TRY(status);
    bool needs_finish = how->is_bare && self->trial.finish.source;
    if (offer->ways.count && needs_finish)
        KN_TRY(kn_gpu_compile(gpu, self->pool, (kn_cuda_kernel *[]){&self->trial.finish}, 1));
    status = kn_fail(KILN_ERROR_DEVICE, "it has no engine of this precision for the layer");
    int worked = 0;
    for (size_t i = 0; i < offer->ways.count && worked < (self->tunes ? how->timed : 1); i++) {
        kn_cuda_choice choice = {self->trial.layer, how->library, offer, offer->ways.items[i],
                                 needs_finish};
        (void)snprintf(choice.name, sizeof choice.name, "%s %" PRId64 "%s", how->library->name,
                       choice.way.number, needs_finish ? " + finish" : "");
        float ms = 0;
        status = try_way(self, &choice, &ms);
        self->trial.choice = NULL;
        /* A fault on the GPU spoils the context, so no other way could work after it. */
        kiln_status finished = KN_DRIVER(gpu, cuStreamSynchronize, gpu->stream);
        self->has_faulted = finished != KILN_OK;
        KN_TRY_IN(finished, "trying %s", choice.name);
        if (status != KILN_OK && status != KILN_ERROR_DEVICE)
            return status;
        worked += status == KILN_OK;
        if (status == KILN_OK && (!self->best.library || ms < self->best_ms)) {
            if (self->best.offer != offer)
                drop_offer(self->best.offer);
            self->best = choice;
            self->best_ms = ms;
        }
    }
    return worked ? KILN_OK : status;
}

static bool applies(const chooser *self, const tactic *how) {
    const kn_cuda_layer *layer = &self->trial.layer;
    unsigned avoided = self->gpu->avoided;
    bool is_cudnn = how->library == &kn_cudnn_library, can_fuse = self->trial.finish.source;
    if (is_cudnn ? !layer->conv.axes || avoided & KN_AVOID_CUDNN
                 : !layer->product.batch || avoided & KN_AVOID_CUBLAS)
        return false;
    if (self->best.library && (!self->tunes || how->is_last_resort))
        return false;
    return how->is_bare ? can_fuse || how->is_last_resort
                        : !(can_fuse && avoided & KN_AVOID_FUSION);
}

static kiln_status try_tactic(chooser *self, const tactic *how) {
    kn_offer *offer = kn_alloc(1, sizeof *offer);
    if (!offer)
        return KILN_ERROR_MEMORY;
    *offer = (kn_offer){self->gpu, self->trial.layer, how->is_last_resort};
    if (how->is_bare)
        offer->layer.has_bias = offer->layer.has_residual = offer->layer.has_relu = false;
    kiln_status status = try_offer(self, how, offer);
    if (status == KILN_ERROR_DEVICE)
        note_refusal(self, how->library->name);
    if (self->best.offer != offer)
        drop_offer(offer);
    return status;
}

static kiln_status start_trials(chooser *self) {
    kn_gpu *gpu = self->gpu;
    if (self->arena.address)
        return KILN_OK;
    KN_TRY(kn_gpu_reserve(gpu, &self->arena, self->program->arena_size, KN_FOR_VALUES));
    KN_TRY(KN_DRIVER(gpu, cuMemsetD8Async, self->arena.address, 0, self->arena.size, gpu->stream));
    for (size_t i = 0; i < KN_COUNT_OF(self->events); i++)
        KN_TRY(KN_DRIVER(gpu, cuEventCreate, &self->events[i], CU_EVENT_DEFAULT));
    return KILN_OK;
}

static kiln_status search(chooser *self, kn_cuda_launch *launch) {
    kn_gpu *gpu = self->gpu;
    KN_TRY(start_trials(self));
    self->trial = *launch;
    self->best = (kn_cuda_choice){launch->layer, .name = "own kernel"};
    self->best_ms = INFINITY;
    *self->excuse = 0;
    bool has_fused = false;
    for (size_t i = 0; i < KN_COUNT_OF(tactics); i++) {
        if (!applies(self, &tactics[i]))
            continue;
        kiln_status status = try_tactic(self, &tactics[i]);
        has_fused = has_fused || (status == KILN_OK && !tactics[i].is_bare);
        if (status != KILN_ERROR_DEVICE || self->has_faulted)
            KN_TRY(status);
    }
    kn_cuda_choice *choice = kn_arena_copy(&gpu->arena, &self->best, sizeof *choice);
    if (!choice)
        return KILN_ERROR_MEMORY;
    if (!has_fused && *self->excuse) {
        choice->excuse = kn_arena_printf(&gpu->arena, "it runs as '%s', after these refusals: %s",
                                         choice->name, self->excuse);
        if (!choice->excuse)
            return KILN_ERROR_MEMORY;
    }
    KN_TRY(KN_PUSH(&gpu->arena, &gpu->choices, choice));
    self->best.offer = NULL;
    launch->choice = choice;
    return KILN_OK;
}

static kiln_status choose_layer(chooser *self, kn_cuda_launch *launch) {
    kn_gpu *gpu = self->gpu;
    for (size_t i = 0; !launch->choice && i < gpu->choices.count; i++)
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): equal bits are what is meant */
        if (memcmp(&gpu->choices.items[i]->layer, &launch->layer, sizeof launch->layer) == 0)
            launch->choice = gpu->choices.items[i];
    if (!launch->choice)
        KN_TRY(search(self, launch));
    const char *excuse = launch->choice->excuse;
    return excuse ? kn_gpu_remark(gpu, launch->node->name, launch->node->op->name, excuse)
                  : KILN_OK;
}

static kiln_status choose_all(chooser *self, kn_program *program, kn_cuda_kernel **kernels) {
    kn_cuda_program *own = program->backend_data;
    size_t count = 0;
    /* Tuning will want these one by one, and together they compile in parallel. */
    for (size_t i = 0; self->tunes && i < program->steps.count; i++)
        if (kn_cuda_launch_of(program, i)->finish.source)
            kernels[count++] = &kn_cuda_launch_of(program, i)->finish;
    KN_TRY(kn_gpu_compile(self->gpu, self->pool, kernels, count));

    count = 0;
    for (size_t i = 0; i < program->steps.count; i++) {
        kn_step *step = &program->steps.items[i];
        kn_cuda_launch *launch = kn_cuda_launch_of(program, i);
        if (launch->kind == KN_CUDA_LAYER) {
            KN_TRY_IN(choose_layer(self, launch), KN_NODE_FORMAT, step->name, step->kernel);
            step->kernel = launch->choice->name;
            own->workspace_size = KN_MAX(own->workspace_size, launch->choice->way.workspace_size);
        }
        if (launch->choice && launch->choice->needs_finish)
            kernels[count++] = &launch->finish;
        else if (launch->kernel.source && !(launch->choice && launch->choice->library))
            kernels[count++] = &launch->kernel;
    }
    return kn_gpu_compile(self->gpu, self->pool, kernels, count);
}

kiln_status kn_gpu_choose(kn_gpu *gpu, kn_pool *pool, kn_program *program) {
    kn_cuda_kernel **kernels = kn_alloc(program->steps.count, sizeof *kernels);
    if (!kernels)
        return KILN_ERROR_MEMORY;
    chooser self = {gpu, pool, program, !(gpu->avoided & KN_AVOID_TUNING)};
    kiln_status status = choose_all(&self, program, kernels);
    (void)gpu->api.cuStreamSynchronize(gpu->stream);
    drop_offer(self.best.offer);
    for (size_t i = 0; i < KN_COUNT_OF(self.events); i++)
        if (self.events[i])
            (void)gpu->api.cuEventDestroy(self.events[i]);
    kn_gpu_free(gpu, &self.arena);
    kn_gpu_free(gpu, &self.workspace);
    kn_free(kernels);
    return status;
}
