/* A pixel's inputs are cut into slices, each a stretch of one tap's channels, with a mask of those
 * that are not zero. For one band of outputs after another, a block of pixels meets one slice's
 * weights while these are in the first-level cache. */
#include "cpu/sparse.h"

#include "base/memory.h"

/* Each block streams all the weights, so it should be tall; but its inputs should stay in cache. */
#define TALLEST_BLOCK 128

bool kn_may_skip_zeros(const kn_cpu *cpu, const kn_conv *conv) {
    /* With fewer pixels the weights' way into the cache is the cost, and none of them is saved. */
    const int64_t fewest_pixels = 24;
    const kn_filter *filter = &conv->filter;
    if (!cpu->may_reorder || !conv->is_rectified || conv->keeps_halves || filter->groups > 1 ||
        filter->inputs < KN_MAX_SPARSE_DEPTH || filter->inputs % 2 ||
        conv->batch * conv->height.output * conv->width.output < fewest_pixels)
        return false;
    const int64_t lanes = cpu->kernels->lanes;
    const int64_t width = kn_choose_tile_shape(cpu->kernels, filter->outputs)->width;
    const int64_t vectors = kn_round_up(filter->outputs, width) / lanes;
    return width > lanes && vectors >= KN_FEWEST_SPARSE_VECTORS;
}

static int64_t widest_band(const kn_sparse_layer *layer) {
    return kn_ceil_div(layer->dense->panel_count, layer->bands) * layer->dense->shape->width;
}

kn_sparse_layer kn_sparse_form(const kn_cpu *cpu, const kn_direct_layer *dense) {
    const int64_t lanes = cpu->kernels->lanes, panel_vectors = dense->shape->width / lanes;
    const int64_t panels = dense->panel_count;
    kn_sparse_layer layer = {dense};
    layer.bands = KN_MAX(panels / kn_ceil_div(KN_BEST_SPARSE_VECTORS, panel_vectors),
                         kn_ceil_div(panels, KN_MOST_SPARSE_VECTORS / panel_vectors));
    /* A slice's weights take up to three quarters of the first-level cache. */
    int64_t fitting =
        cpu->first_cache_size * 3 / 4 / (widest_band(&layer) * (int64_t)sizeof(float));
    layer.depth = KN_MIN(fitting / lanes * lanes, KN_MAX_SPARSE_DEPTH);
    /* An element takes one load of its own, which a narrow band spreads over fewer weights. */
    float vectors = (float)KN_MIN(widest_band(&layer) / lanes, KN_BEST_SPARSE_VECTORS);
    layer.density = cpu->kernels->sparse_density * vectors / (vectors + 1) *
                    (KN_BEST_SPARSE_VECTORS + 1) / KN_BEST_SPARSE_VECTORS;
    return layer;
}

bool kn_has_many_zeros(const kn_sparse_layer *layer, const float *input, int64_t pixels) {
    enum { SAMPLES = 13 }; /* a prime, so that they do not line up with an edge of the image */
    const kn_conv *conv = &layer->dense->conv;
    const int64_t depth = KN_MAX_SPARSE_DEPTH, slices = conv->filter.inputs / depth;
    int64_t nonzeros = 0, samples = KN_MAX(slices, SAMPLES);
    for (int64_t i = 0; i < samples; i++) {
        int64_t pixel = kn_part_start(pixels, 2 * samples, 2 * i + 1);
        nonzeros += __builtin_popcountll(layer->dense->kernels->mark_nonzeros(
            input + pixel * conv->input.stride + i % slices * depth, depth));
    }
    return (float)nonzeros <= layer->density * (float)(samples * depth);
}

static int64_t slices_per_tap(const kn_sparse_layer *layer) {
    return kn_ceil_div(layer->dense->conv.filter.inputs, layer->depth);
}

static int64_t slices_of(const kn_sparse_layer *layer) {
    return slices_per_tap(layer) * layer->dense->conv.filter.taps;
}

/* So many output pixels, in a thread's scratch. */
typedef struct block {
    int64_t count;
    float *sums;          /* [count][a band's width] */
    const float **inputs; /* [taps][count] */
    uint64_t *masks;      /* [slices][count] */
    bool has_masks;       /* which the first band makes */
} block;

size_t kn_sparse_scratch_size(const kn_sparse_layer *layer) {
    return TALLEST_BLOCK * ((size_t)widest_band(layer) * sizeof(float) +
                            (size_t)layer->dense->conv.filter.taps * sizeof(float *) +
                            (size_t)slices_of(layer) * sizeof(uint64_t));
}

static block start_block(const kn_sparse_layer *layer, const float *input, kn_range pixels,
                         void *scratch) {
    const kn_conv *conv = &layer->dense->conv;
    const kn_window_axis *h = &conv->height, *w = &conv->width;
    block self = {pixels.end - pixels.begin, scratch};
    self.inputs = (void *)(self.sums + self.count * widest_band(layer));
    self.masks = (void *)(self.inputs + self.count * conv->filter.taps);
    int64_t column = pixels.begin % w->output, row = pixels.begin / w->output % h->output;
    int64_t top = pixels.begin / w->output / h->output * h->input;
    for (int64_t i = 0; i < self.count; i++) {
        const float **entry = self.inputs + i;
        for (int64_t ky = 0; ky < h->kernel; ky++) {
            int64_t y = kn_window_position(h, row, ky);
            for (int64_t kx = 0; kx < w->kernel; kx++, entry += self.count) {
                int64_t x = kn_window_position(w, column, kx);
                bool inside = y >= 0 && y < h->input && x >= 0 && x < w->input;
                *entry = inside ? input + ((top + y) * w->input + x) * conv->input.stride
                                : layer->dense->zeros;
            }
        }
        if (++column < w->output)
            continue;
        column = 0;
        if (++row == h->output) {
            row = 0;
            top += h->input;
        }
    }
    return self;
}

static void multiply_band(const kn_sparse_layer *layer, block *self, int64_t band,
                          const kn_sink *sink) {
    const kn_direct_layer *dense = layer->dense;
    const kn_range panels = kn_part_of(dense->panel_count, layer->bands, band);
    const int64_t width = dense->shape->width, inputs = dense->conv.filter.inputs;
    const float *start = dense->panels + panels.begin * dense->panel_floats;
    const float *end = start + dense->panel_floats;
    kn_sink band_sink = kn_sink_at(sink, 0, panels.begin * width);
    kn_sparse_product job = {
        .inputs = self->inputs,
        .rows = self->count,
        .masks = self->masks,
        .has_masks = self->has_masks,
        .weights = start + width,
        .panel_floats = dense->panel_floats,
        .columns = dense->group_outputs - panels.begin * width,
        .sums = self->sums,
        .biases = start,
        .is_first = true,
    };
    for (int64_t tap = 0; tap < dense->conv.filter.taps; tap++, job.inputs += self->count) {
        for (job.offset = 0; job.offset < inputs; job.offset += layer->depth) {
            job.depth = KN_MIN(layer->depth, inputs - job.offset);
            job.next_weights = job.weights + job.depth * width;
            if (job.next_weights == end) {
                job.sink = &band_sink;
                job.next_weights = dense->panels + panels.end * dense->panel_floats;
            }
            dense->shape->sparse[panels.end - panels.begin - 1](&job);
            job.is_first = false;
            job.weights = job.next_weights;
            job.masks += self->count;
        }
    }
    self->has_masks = true;
}

void kn_sparse_pixels(const kn_sparse_layer *layer, const float *input, int64_t pixel,
                      int64_t count, const kn_sink *sink, void *scratch) {
    const int64_t blocks = kn_ceil_div(count, TALLEST_BLOCK);
    for (int64_t i = 0; i < blocks; i++) {
        kn_range part = kn_part_of(count, blocks, i);
        block self =
            start_block(layer, input, (kn_range){pixel + part.begin, pixel + part.end}, scratch);
        kn_sink block_sink = kn_sink_at(sink, part.begin, 0);
        for (int64_t band = 0; band < layer->bands; band++)
            multiply_band(layer, &self, band, &block_sink);
    }
}

/* A task is one band of one block. A thread's tasks are mostly consecutive, so its scratch starts
 * with the block that it holds. */
typedef struct held_block {
    _Alignas(KN_ALIGNMENT) int64_t index;
    block block;
} held_block;

typedef struct sparse_step {
    kn_sparse_layer layer;
    int64_t pixels, blocks;
    kn_task *dense_task;
    int64_t dense_tasks;
    const void *dense_state;
} sparse_step;

static void run_band(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const sparse_step *self = job->state;
    const kn_sparse_layer *layer = &self->layer;
    const kn_conv *conv = &layer->dense->conv;
    held_block *held = kn_frame_scratch(job->frame, thread);
    int64_t index = task / layer->bands;
    kn_range pixels = kn_part_of(self->pixels, self->blocks, index);
    if (held->index != index)
        *held = (held_block){
            index, start_block(layer, kn_place_address(job->frame, conv->input), pixels, held + 1)};
    kn_sink sink = kn_outlet_sink(&conv->outlet, job->frame);
    sink = kn_sink_at(&sink, pixels.begin, 0);
    multiply_band(layer, &held->block, task % layer->bands, &sink);
}

static kiln_status run_either(const void *state, const kn_frame *frame) {
    const sparse_step *self = state;
    const kn_conv *conv = &self->layer.dense->conv;
    if (!kn_has_many_zeros(&self->layer, kn_place_address(frame, conv->input),
                           conv->batch * conv->height.input * conv->width.input)) {
        kn_pool_run(frame->pool, self->dense_tasks, self->dense_task,
                    &(kn_job){self->dense_state, frame});
        return KILN_OK;
    }
    for (int thread = 0; thread < kn_pool_threads(frame->pool); thread++)
        ((held_block *)kn_frame_scratch(frame, thread))->index = -1;
    kn_pool_run(frame->pool, self->blocks * self->layer.bands, run_band, &(kn_job){self, frame});
    return KILN_OK;
}

/* As few as there can be, unless that would leave threads idle. */
static int64_t count_blocks(const kn_lowering *lowering, const kn_sparse_layer *layer,
                            int64_t pixels) {
    const int64_t shortest_shared = 12, tasks_to_even_out = 8;
    const int64_t threads = kn_pool_threads(lowering->pool);
    int64_t blocks = kn_ceil_div(pixels, TALLEST_BLOCK);
    while (blocks * layer->bands % threads && blocks * layer->bands < tasks_to_even_out * threads &&
           (blocks + 1) * shortest_shared <= pixels)
        blocks++;
    return blocks;
}

kiln_status kn_add_sparse(kn_lowering *lowering, const kn_conv *conv, const kn_direct_layer *layer,
                          kn_step dense, kn_task *dense_task, int64_t dense_tasks) {
    sparse_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    int64_t pixels = conv->batch * conv->height.output * conv->width.output;
    *self = (sparse_step){
        kn_sparse_form(lowering->cpu, layer), pixels, 0, dense_task, dense_tasks, dense.state};
    self->blocks = count_blocks(lowering, &self->layer, pixels);
    kn_step step = {
        .name = conv->name,
        .kernel = kn_is_pointwise(conv) ? "matrix product, skips zeros" : "direct, skips zeros",
        .flops = conv->flops,
        .scratch_size = sizeof(held_block) + kn_sparse_scratch_size(&self->layer),
        .run = run_either,
        .state = self,
    };
    kn_place places[] = {conv->input, conv->outlet.output, conv->outlet.residual};
    return kn_add_step(lowering, step, places, KN_COUNT_OF(places));
}
