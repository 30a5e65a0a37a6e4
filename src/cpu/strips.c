/* A depthwise convolution and its neighbours, fused over rows of the image: an inverted residual's
 * expansion, depthwise and projection, or either two neighbours of those.
 *
 * For each output row, a thread expands the input rows that it still lacks into a small ring, runs
 * the depthwise over the ring into one row, and projects that. The wide tensors between the layers
 * never exist, and the arithmetic is that of the layers alone. */
#include "base/memory.h"
#include "cpu/depthwise.h"
#include "cpu/sparse.h"

typedef struct strips_step {
    bool expands, projects, expand_skips_zeros, project_skips_zeros;
    kn_direct_layer expand, project;
    kn_depthwise_layer depthwise;
    kn_activation depthwise_activation;
    kn_place input;
    kn_outlet outlet;
    int64_t ring_rows, ring_row_floats, output_row_floats, row_pointers;
    int64_t rows, tasks; /* output rows, over the whole batch */
} strips_step;

/* The start of each thread's scratch. The ring, the depthwise's output and the tables follow. A
 * thread's tasks are mostly consecutive, so it keeps its ring from one to the next. */
typedef struct ring_state {
    int64_t begin, end; /* the rows that it holds, counted over the whole batch */
} ring_state;

/* One row of pixels of the expansion or the projection. */
static void multiply_row(const kn_direct_layer *layer, bool skips_zeros, const float *input,
                         int64_t pixel, int64_t count, const kn_sink *sink, void *scratch) {
    if (skips_zeros && kn_has_many_zeros(layer, input + pixel * layer->conv.input.stride, count))
        kn_sparse_pixels(layer, input, pixel, count, sink, scratch);
    else
        kn_direct_pixels(layer, input, pixel, count, sink, scratch);
}

static void expand_rows(const strips_step *self, const float *input, kn_range wanted,
                        ring_state *state, float *ring, const float **table) {
    if (wanted.begin < state->begin || wanted.begin > state->end)
        state->begin = state->end = wanted.begin;
    int64_t width = self->depthwise.width.input;
    for (; state->end < wanted.end; state->end++) {
        kn_sink sink = {ring + state->end % self->ring_rows * self->ring_row_floats,
                        self->depthwise.channels,
                        .activation = self->expand.conv.outlet.activation};
        multiply_row(&self->expand, self->expand_skips_zeros, input, state->end * width, width,
                     &sink, table);
    }
    state->begin = KN_MAX(state->begin, state->end - self->ring_rows);
}

static void run_strip(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const strips_step *self = job->state;
    const kn_window_axis *h = &self->depthwise.height, *w = &self->depthwise.width;
    ring_state *state = kn_frame_scratch(job->frame, thread);
    float *ring = (float *)state + KN_ALIGNMENT / sizeof(float);
    float *filtered = ring + self->ring_rows * self->ring_row_floats;
    const float **rows = (const float **)(void *)(filtered + self->output_row_floats);
    const float **table = rows + self->row_pointers;
    const float *input = kn_place_address(job->frame, self->input);
    kn_sink sink = kn_outlet_sink(&self->outlet, job->frame);
    kn_sink between = {filtered, self->depthwise.channels,
                       .activation = self->depthwise_activation};

    int64_t end = kn_part_start(self->rows, self->tasks, task + 1);
    for (int64_t row = kn_part_start(self->rows, self->tasks, task); row < end; row++) {
        int64_t base = row / h->output * h->input, top = kn_window_position(h, row % h->output, 0);
        if (self->expands)
            expand_rows(self, input,
                        (kn_range){base + KN_MAX(top, 0), base + KN_MIN(top + h->kernel, h->input)},
                        state, ring, table);
        for (int64_t ky = 0; ky < h->kernel; ky++) {
            int64_t source = base + top + ky;
            if (top + ky < 0 || top + ky >= h->input)
                rows[ky] = NULL;
            else if (self->expands)
                rows[ky] = ring + source % self->ring_rows * self->ring_row_floats;
            else
                rows[ky] = input + source * w->input * self->input.stride;
        }
        kn_sink row_sink = kn_sink_at(&sink, row * w->output, 0);
        kn_depthwise_row(&self->depthwise, rows,
                         self->expands ? self->depthwise.channels : self->input.stride,
                         self->projects ? &between : &row_sink, table);
        if (self->projects)
            multiply_row(&self->project, self->project_skips_zeros, filtered, 0, w->output,
                         &row_sink, table);
    }
}

static kiln_status run_strips(const void *state, const kn_frame *frame) {
    const strips_step *self = state;
    for (int thread = 0; thread < kn_pool_threads(frame->pool); thread++)
        *(ring_state *)kn_frame_scratch(frame, thread) = (ring_state){0};
    kn_pool_run(frame->pool, self->tasks, run_strip, &(kn_job){self, frame});
    return KILN_OK;
}

static int64_t weight_count(const kn_conv *conv) {
    return conv ? (int64_t)kiln_tensor_count(conv->filter.weights) : 0;
}

bool kn_strips_pay(const kn_lowering *lowering, const kn_conv *expand, const kn_conv *depthwise,
                   const kn_conv *project) {
    const kn_window_axis *h = &depthwise->height, *w = &depthwise->width;
    int64_t cache_floats = lowering->cpu->cache_size / (int64_t)sizeof(float);
    int64_t saved =
        (expand ? h->input * w->input : h->output * w->output) * depthwise->filter.outputs;
    /* Where a bit could depend on the answer, the answer must not depend on the threads. */
    bool skips_zeros = (project && kn_may_skip_zeros(lowering->cpu, project)) ||
                       (expand && kn_may_skip_zeros(lowering->cpu, expand));
    int64_t threads = skips_zeros ? 1 : kn_pool_threads(lowering->pool);
    if (expand && kn_skips_padding(lowering->cpu, expand))
        return false;
    /* Each row runs over all the weights, which must therefore stay in cache. With few rows to a
     * thread, too many of them would be expanded twice. */
    return h->dilation == 1 && saved > cache_floats &&
           weight_count(expand) + weight_count(project) <= cache_floats / 2 &&
           depthwise->batch * h->output >= 4 * threads;
}

kiln_status kn_add_strips(kn_lowering *lowering, const kn_conv *expand, const kn_conv *depthwise,
                          const kn_conv *project) {
    strips_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    const kn_conv *first = expand ? expand : depthwise;
    const int64_t line = KN_ALIGNMENT / sizeof(float), channels = depthwise->filter.outputs;
    *self = (strips_step){
        .expands = expand != NULL,
        .row_pointers = kn_round_up(depthwise->height.kernel, KN_ALIGNMENT / sizeof(float *)),
        .expand_skips_zeros =
            expand && kn_is_pointwise(expand) && kn_may_skip_zeros(lowering->cpu, expand),
        .projects = project != NULL,
        .outlet = (project ? project : depthwise)->outlet,
        .project_skips_zeros = project && kn_may_skip_zeros(lowering->cpu, project),
        .depthwise_activation = depthwise->outlet.activation,
        .input = first->input,
        .ring_rows = expand ? depthwise->height.kernel : 0,
        .ring_row_floats = kn_round_up(depthwise->width.input * channels, line),
        .output_row_floats = kn_round_up(depthwise->width.output * channels, line),
        .rows = depthwise->batch * depthwise->height.output,
    };
    if (expand)
        KN_TRY(kn_prepare_direct(lowering, expand, &self->expand));
    KN_TRY(kn_prepare_depthwise(lowering, depthwise, &self->depthwise));
    if (project)
        KN_TRY(kn_prepare_direct(lowering, project, &self->project));

    double flops = (expand ? expand->flops : 0) + depthwise->flops + (project ? project->flops : 0);
    self->tasks = kn_task_count(lowering, self->rows,
                                flops / (double)(self->rows * 4 * lowering->cpu->kernels->lanes));
    int64_t table = KN_MAX(kn_depthwise_table_size(&self->depthwise),
                           kn_direct_table_size(expand ? &self->expand : &self->project));
    size_t tables = (size_t)table * sizeof(float *);
    if (self->expand_skips_zeros)
        tables = KN_MAX(tables, kn_sparse_scratch_size(&self->expand, depthwise->width.input));
    if (self->project_skips_zeros)
        tables = KN_MAX(tables, kn_sparse_scratch_size(&self->project, depthwise->width.output));
    int64_t floats = line + self->ring_rows * self->ring_row_floats + self->output_row_floats;
    kn_step step = {
        .name = first->name,
        .kernel = !project ? "fused expansion"
                  : expand ? "fused inverted residual"
                           : "fused separable",
        .flops = flops,
        .scratch_size =
            (size_t)floats * sizeof(float) + (size_t)self->row_pointers * sizeof(float *) + tables,
        .run = run_strips,
        .state = self,
    };
    kn_place places[] = {first->input, self->outlet.output, self->outlet.residual};
    return kn_add_step(lowering, step, places, KN_COUNT_OF(places));
}
