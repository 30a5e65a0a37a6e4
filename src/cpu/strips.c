/* A depthwise convolution and its neighbours, fused over rows of the image: an inverted residual's
 * expansion, depthwise and projection, or either two neighbours of those.
 *
 * For each strip of output rows, a thread expands the input rows that it still lacks into a small
 * ring, runs the depthwise over the ring, and projects the result. The wide tensors between the
 * layers never exist, and the arithmetic is that of the layers alone. */
#include "base/memory.h"
#include "cpu/depthwise.h"
#include "cpu/sparse.h"

typedef struct strips_step {
    bool expands, projects;
    kn_direct_layer expand, project;
    kn_sparse_layer sparse_expand, sparse_project; /* zeroed unless they may skip zeros */
    kn_depthwise_layer depthwise;
    kn_activation depthwise_activation;
    kn_place input;
    kn_outlet outlet;
    int64_t tallest; /* output rows in a strip */
    int64_t ring_rows, ring_floats, filtered_floats, row_pointers;
    int64_t rows, tasks; /* output rows, over the whole batch */
} strips_step;

/* The start of each thread's scratch. The ring, the depthwise's output and the tables follow. A
 * thread's tasks are mostly consecutive, so it keeps its ring from one to the next. */
typedef struct ring_state {
    int64_t begin, end; /* the rows that it holds, counted over the whole batch */
} ring_state;

/* Rows of the expansion or the projection. Each has its own say on skipping zeros, so that its bits
 * do not depend on the strip that it falls in. `sink` is at the first. */
static void multiply_rows(const kn_direct_layer *layer, const kn_sparse_layer *sparse,
                          const float *input, kn_range rows, int64_t width, const kn_sink *sink,
                          void *scratch) {
    const int64_t row_floats = width * layer->conv.input.stride;
    for (int64_t row = rows.begin, end; row < rows.end; row = end) {
        bool skips = sparse->dense && kn_has_many_zeros(sparse, input + row * row_floats, width);
        end = sparse->dense ? row + 1 : rows.end;
        while (end < rows.end &&
               kn_has_many_zeros(sparse, input + end * row_floats, width) == skips)
            end++;
        kn_sink own = kn_sink_at(sink, (row - rows.begin) * width, 0);
        if (skips)
            kn_sparse_pixels(sparse, input, row * width, (end - row) * width, &own, scratch);
        else
            kn_direct_pixels(layer, input, row * width, (end - row) * width, &own, scratch);
    }
}

static float *ring_row(const strips_step *self, float *ring, int64_t row) {
    return ring + row % self->ring_rows * self->depthwise.width.input * self->depthwise.channels;
}

static void expand_rows(const strips_step *self, const float *input, kn_range wanted,
                        ring_state *state, float *ring, const float **table) {
    if (wanted.begin < state->begin || wanted.begin > state->end)
        state->begin = state->end = wanted.begin;
    while (state->end < wanted.end) {
        kn_range rows = {state->end,
                         KN_MIN(wanted.end, kn_round_up(state->end + 1, self->ring_rows))};
        kn_sink sink = {ring_row(self, ring, rows.begin), self->depthwise.channels,
                        .activation = self->expand.conv.outlet.activation};
        multiply_rows(&self->expand, &self->sparse_expand, input, rows, self->depthwise.width.input,
                      &sink, table);
        state->end = rows.end;
    }
    state->begin = KN_MAX(state->begin, state->end - self->ring_rows);
}

static void run_strip(const strips_step *self, const kn_frame *frame, int64_t row, int64_t count,
                      ring_state *state) {
    const kn_window_axis *h = &self->depthwise.height, *w = &self->depthwise.width;
    float *ring = (float *)state + KN_ALIGNMENT / sizeof(float);
    float *filtered = ring + self->ring_floats;
    const float **rows = (const float **)(void *)(filtered + self->filtered_floats);
    const float **table = rows + self->row_pointers;
    const float *input = kn_place_address(frame, self->input);
    const int64_t base = row / h->output * h->input,
                  top = kn_window_position(h, row % h->output, 0);
    const int64_t bottom = top + kn_depthwise_input_rows(&self->depthwise, count);
    if (self->expands)
        expand_rows(self, input, (kn_range){base + KN_MAX(top, 0), base + KN_MIN(bottom, h->input)},
                    state, ring, table);
    for (int64_t y = top; y < bottom; y++) {
        if (y < 0 || y >= h->input)
            rows[y - top] = NULL;
        else if (self->expands)
            rows[y - top] = ring_row(self, ring, base + y);
        else
            rows[y - top] = input + (base + y) * w->input * self->input.stride;
    }
    kn_sink sink = kn_outlet_sink(&self->outlet, frame);
    sink = kn_sink_at(&sink, row * w->output, 0);
    kn_sink between = {filtered, self->depthwise.channels,
                       .activation = self->depthwise_activation};
    kn_depthwise_rows(&self->depthwise, rows,
                      self->expands ? self->depthwise.channels : self->input.stride, count,
                      self->projects ? &between : &sink, table);
    if (self->projects)
        multiply_rows(&self->project, &self->sparse_project, filtered, (kn_range){0, count},
                      w->output, &sink, table);
}

static void run_task(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const strips_step *self = job->state;
    kn_range rows = kn_part_of(self->rows, self->tasks, task);
    for (int64_t row = rows.begin, count; row < rows.end; row += count) {
        count = kn_next_strip(row, rows.end, self->depthwise.height.output, self->tallest);
        run_strip(self, job->frame, row, count, kn_frame_scratch(job->frame, thread));
    }
}

static kiln_status run_strips(const void *state, const kn_frame *frame) {
    const strips_step *self = state;
    for (int thread = 0; thread < kn_pool_threads(frame->pool); thread++)
        *(ring_state *)kn_frame_scratch(frame, thread) = (ring_state){0};
    kn_pool_run(frame->pool, self->tasks, run_task, &(kn_job){self, frame});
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
    if (expand && kn_skips_padding(lowering->cpu, expand))
        return false;
    /* Even a tensor that fits the cache is worth saving, since threads would pass its edges to and
     * fro. Each strip runs over all the weights, which must therefore stay in cache. */
    return h->dilation == 1 && saved > cache_floats / 8 &&
           weight_count(expand) + weight_count(project) <= cache_floats / 2 &&
           depthwise->batch * h->output >= 4;
}

/* Taller strips share more inputs and weights, as long as their rows stay in cache. */
static void cut_into_strips(const kn_lowering *lowering, double flops, strips_step *self) {
    const kn_depthwise_layer *middle = &self->depthwise;
    const int64_t line = KN_ALIGNMENT / sizeof(float), tallest = 8;
    const int64_t input_floats = self->expands ? middle->width.input * middle->channels : 0;
    const int64_t output_floats = middle->width.output * middle->channels;
    const int64_t threads = kn_pool_threads(lowering->pool);
    int64_t room = lowering->cpu->cache_size / (int64_t)sizeof(float) / 3;
    int64_t fitting = room / (middle->height.stride * input_floats + output_floats);
    int64_t useful = KN_MIN(middle->height.output, self->rows / threads);
    self->tallest = KN_MAX(KN_MIN(KN_MIN(fitting, tallest), useful), 1);
    int64_t strips =
        KN_MIN(kn_round_up(kn_ceil_div(self->rows, self->tallest), threads), self->rows);
    self->tasks = kn_task_count(lowering, strips,
                                flops / (double)(strips * 4 * lowering->cpu->kernels->lanes));
    self->ring_rows = kn_depthwise_input_rows(middle, self->tallest);
    self->row_pointers = kn_round_up(self->ring_rows, KN_ALIGNMENT / sizeof(float *));
    self->ring_floats = kn_round_up(self->ring_rows * input_floats, line);
    self->filtered_floats = self->projects ? kn_round_up(self->tallest * output_floats, line) : 0;
}

static size_t scratch_size(const strips_step *self) {
    int64_t pointers = KN_MAX(kn_depthwise_table_size(&self->depthwise, self->tallest),
                              kn_direct_table_size(self->expands ? &self->expand : &self->project));
    size_t tables = (size_t)pointers * sizeof(float *);
    if (self->sparse_expand.dense)
        tables = KN_MAX(tables, kn_sparse_scratch_size(&self->sparse_expand));
    if (self->sparse_project.dense)
        tables = KN_MAX(tables, kn_sparse_scratch_size(&self->sparse_project));
    return KN_ALIGNMENT + (size_t)(self->ring_floats + self->filtered_floats) * sizeof(float) +
           (size_t)self->row_pointers * sizeof(float *) + tables;
}

kiln_status kn_add_strips(kn_lowering *lowering, const kn_conv *expand, const kn_conv *depthwise,
                          const kn_conv *project) {
    strips_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    const kn_conv *first = expand ? expand : depthwise;
    *self = (strips_step){
        .expands = expand != NULL,
        .projects = project != NULL,
        .outlet = (project ? project : depthwise)->outlet,
        .depthwise_activation = depthwise->outlet.activation,
        .input = first->input,
        .rows = depthwise->batch * depthwise->height.output,
    };
    if (expand)
        KN_TRY(kn_prepare_direct(lowering, expand, &self->expand));
    KN_TRY(kn_prepare_depthwise(lowering, depthwise, &self->depthwise));
    if (project)
        KN_TRY(kn_prepare_direct(lowering, project, &self->project));

    double flops = (expand ? expand->flops : 0) + depthwise->flops + (project ? project->flops : 0);
    if (expand && kn_is_pointwise(expand) && kn_may_skip_zeros(lowering->cpu, expand))
        self->sparse_expand = kn_sparse_form(lowering->cpu, &self->expand);
    if (project && kn_may_skip_zeros(lowering->cpu, project))
        self->sparse_project = kn_sparse_form(lowering->cpu, &self->project);
    cut_into_strips(lowering, flops, self);
    kn_step step = {
        .name = first->name,
        .kernel = !project ? "fused expansion"
                  : expand ? "fused inverted residual"
                           : "fused separable",
        .flops = flops,
        .scratch_size = scratch_size(self),
        .run = run_strips,
        .state = self,
    };
    kn_place places[] = {first->input, self->outlet.output, self->outlet.residual};
    return kn_add_step(lowering, step, places, KN_COUNT_OF(places));
}
