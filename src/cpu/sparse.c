/* A block of pixels is first copied into slices, each a stretch of one tap's channels, with a mask
 * of those that are not zero. Then, for one band of outputs after another, all the pixels meet one
 * slice's weights while these are in the first-level cache. */
#include "cpu/sparse.h"

#include "base/memory.h"

static int64_t band_width(const kn_kernels *kernels) {
    return (int64_t)KN_SPARSE_VECTORS * kernels->lanes;
}

static int64_t wide_band_width(const kn_kernels *kernels) {
    return (int64_t)KN_WIDE_SPARSE_VECTORS * kernels->lanes;
}

bool kn_may_skip_zeros(const kn_cpu *cpu, const kn_conv *conv) {
    /* With fewer pixels the weights' way into the cache is the cost, and none of them is saved. */
    const int64_t fewest_pixels = 24;
    const kn_kernels *kernels = cpu->kernels;
    const kn_filter *filter = &conv->filter;
    return cpu->may_reorder && conv->is_rectified && !conv->keeps_halves && filter->groups == 1 &&
           filter->inputs >= kernels->sparse_depth && filter->outputs >= band_width(kernels) &&
           kn_choose_tile_shape(kernels, filter->outputs)->width == kernels->half_tile.width &&
           conv->batch * conv->height.output * conv->width.output >= fewest_pixels;
}

bool kn_has_many_zeros(const kn_direct_layer *layer, const float *input, int64_t pixels) {
    enum { SAMPLES = 13 }; /* a prime, so that they do not line up with an edge of the image */
    const kn_kernels *kernels = layer->kernels;
    const int64_t depth = kernels->sparse_depth, slices = layer->conv.filter.inputs / depth;
    int64_t nonzeros = 0, samples = KN_MAX(slices, SAMPLES);
    for (int64_t i = 0; i < samples; i++) {
        float values[KN_MAX_SPARSE_DEPTH];
        uint64_t mask;
        int64_t pixel = kn_part_start(pixels, 2 * samples, 2 * i + 1);
        nonzeros += kernels->mark_nonzeros(
            input + pixel * layer->conv.input.stride + i % slices * depth, depth, values, &mask, 1);
    }
    return (float)nonzeros <= kernels->sparse_density * (float)(samples * depth);
}

static int64_t slices_per_tap(const kn_direct_layer *layer) {
    return kn_ceil_div(layer->conv.filter.inputs, layer->kernels->sparse_depth);
}

static int64_t slices_of(const kn_direct_layer *layer) {
    return slices_per_tap(layer) * layer->conv.filter.taps;
}

/* So many output pixels from `pixel` on, in a thread's scratch. */
typedef struct block {
    int64_t pixel, count;
    float *sums;     /* [count][a band's width] */
    float *values;   /* [slices][count][depth] */
    uint64_t *masks; /* [slices][count] */
    const float **table;
} block;

size_t kn_sparse_scratch_size(const kn_direct_layer *layer, int64_t pixels) {
    int64_t floats =
        wide_band_width(layer->kernels) + slices_of(layer) * layer->kernels->sparse_depth;
    return (size_t)pixels *
               ((size_t)floats * sizeof(float) + (size_t)slices_of(layer) * sizeof(uint64_t)) +
           (size_t)kn_direct_table_size(layer) * sizeof(float *);
}

static block place_block(const kn_direct_layer *layer, int64_t pixel, int64_t count,
                         void *scratch) {
    block self = {pixel, count, scratch};
    self.values = self.sums + count * wide_band_width(layer->kernels);
    self.masks = (void *)(self.values + slices_of(layer) * count * layer->kernels->sparse_depth);
    self.table = (void *)(self.masks + slices_of(layer) * count);
    return self;
}

static void fill_block(const kn_direct_layer *layer, const float *input, const block *self) {
    const kn_conv *conv = &layer->conv;
    const kn_window_axis *h = &conv->height, *w = &conv->width;
    const int64_t tap_step = slices_per_tap(layer) * self->count;
    int64_t column = self->pixel % w->output, row = self->pixel / w->output % h->output;
    int64_t top = self->pixel / w->output / h->output * h->input;
    for (int64_t i = 0; i < self->count; i++) {
        int64_t place = i;
        for (int64_t ky = 0; ky < h->kernel; ky++) {
            int64_t y = kn_window_position(h, row, ky);
            for (int64_t kx = 0; kx < w->kernel; kx++, place += tap_step) {
                int64_t x = kn_window_position(w, column, kx);
                bool inside = y >= 0 && y < h->input && x >= 0 && x < w->input;
                layer->kernels->mark_nonzeros(
                    inside ? input + ((top + y) * w->input + x) * conv->input.stride : layer->zeros,
                    conv->filter.inputs, self->values + place * layer->kernels->sparse_depth,
                    self->masks + place, self->count);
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
}

static void multiply_band(const kn_direct_layer *layer, const block *self, int64_t band,
                          const kn_sink *sink) {
    const kn_kernels *kernels = layer->kernels;
    const int64_t width = layer->shape->width, first = band * band_width(kernels);
    const bool is_wide = layer->group_outputs - first == wide_band_width(kernels);
    const int64_t panels = (is_wide ? wide_band_width(kernels) : band_width(kernels)) / width;
    const int64_t depth = kernels->sparse_depth, inputs = layer->conv.filter.inputs;
    const float *start = layer->panels + first / width * layer->panel_floats;
    const float *end = start + layer->panel_floats;
    kn_sink band_sink = kn_sink_at(sink, 0, first);
    kn_sparse_product job = {self->values,    self->masks,         self->count,
                             start + width,   layer->panel_floats, self->sums,
                             .biases = start, .is_first = true,    .is_wide = is_wide};
    for (int64_t tap = 0; tap < layer->conv.filter.taps; tap++) {
        for (int64_t channel = 0; channel < inputs; channel += depth) {
            job.next_weights = job.weights + KN_MIN(depth, inputs - channel) * width;
            if (job.next_weights == end) {
                job.sink = &band_sink;
                job.next_weights = start + panels * layer->panel_floats;
            }
            kernels->sparse_product(&job);
            job.is_first = false;
            job.weights = job.next_weights;
            job.values += self->count * depth;
            job.masks += self->count;
        }
    }
}

/* Half a band at the end widens the one before it. Any other rest counts as a band, and takes the
 * dense kernel. */
static int64_t bands_of(const kn_direct_layer *layer) {
    int64_t width = band_width(layer->kernels), rest = layer->group_outputs % width;
    return layer->group_outputs / width +
           (rest > 0 && width + rest != wide_band_width(layer->kernels));
}

static void multiply_bands(const kn_direct_layer *layer, const float *input, const block *self,
                           kn_range bands, const kn_sink *sink) {
    const int64_t width = band_width(layer->kernels);
    for (int64_t band = bands.begin; band < bands.end; band++) {
        if ((band + 1) * width <= layer->group_outputs)
            multiply_band(layer, self, band, sink);
        else
            kn_direct_panels(layer, input, self->pixel, self->count,
                             band * width / layer->shape->width, sink, self->table);
    }
}

void kn_sparse_pixels(const kn_direct_layer *layer, const float *input, int64_t pixel,
                      int64_t count, const kn_sink *sink, void *scratch) {
    block self = place_block(layer, pixel, count, scratch);
    fill_block(layer, input, &self);
    multiply_bands(layer, input, &self, (kn_range){0, bands_of(layer)}, sink);
}

/* A task is one band of one block. A thread's tasks are mostly consecutive, so its scratch starts
 * with the number of the block that it holds. */
typedef struct sparse_step {
    const kn_direct_layer *layer;
    int64_t pixels, blocks;
    kn_task *dense_task;
    int64_t dense_tasks;
    const void *dense_state;
} sparse_step;

static void run_band(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const sparse_step *self = job->state;
    const kn_direct_layer *layer = self->layer;
    const float *input = kn_place_address(job->frame, layer->conv.input);
    int64_t *held = kn_frame_scratch(job->frame, thread);
    int64_t index = task / bands_of(layer), band = task % bands_of(layer);
    int64_t pixel = kn_part_start(self->pixels, self->blocks, index);
    block own =
        place_block(layer, pixel, kn_part_start(self->pixels, self->blocks, index + 1) - pixel,
                    (char *)held + KN_ALIGNMENT);
    if (*held != index)
        fill_block(layer, input, &own);
    *held = index;
    kn_sink sink = kn_outlet_sink(&layer->conv.outlet, job->frame);
    sink = kn_sink_at(&sink, pixel, 0);
    multiply_bands(layer, input, &own, (kn_range){band, band + 1}, &sink);
}

static kiln_status run_either(const void *state, const kn_frame *frame) {
    const sparse_step *self = state;
    const kn_conv *conv = &self->layer->conv;
    if (!kn_has_many_zeros(self->layer, kn_place_address(frame, conv->input),
                           conv->batch * conv->height.input * conv->width.input)) {
        kn_pool_run(frame->pool, self->dense_tasks, self->dense_task,
                    &(kn_job){self->dense_state, frame});
        return KILN_OK;
    }
    for (int thread = 0; thread < kn_pool_threads(frame->pool); thread++)
        *(int64_t *)kn_frame_scratch(frame, thread) = -1;
    kn_pool_run(frame->pool, self->blocks * bands_of(self->layer), run_band,
                &(kn_job){self, frame});
    return KILN_OK;
}

kiln_status kn_add_sparse(kn_lowering *lowering, const kn_conv *conv, const kn_direct_layer *layer,
                          kn_step dense, kn_task *dense_task, int64_t dense_tasks) {
    sparse_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    /* Each block streams all the weights, so it is as tall as the cache allows, within limits. The
     * last band's bits depend on the blocks, which therefore do not depend on the threads. */
    const int64_t shortest = 64, tallest = 128;
    int64_t pixels = conv->batch * conv->height.output * conv->width.output;
    int64_t fitting = lowering->cpu->cache_size / 2 / (int64_t)kn_sparse_scratch_size(layer, 1);
    int64_t blocks = kn_ceil_div(pixels, KN_MIN(KN_MAX(fitting, shortest), tallest));
    *self = (sparse_step){layer, pixels, blocks, dense_task, dense_tasks, dense.state};
    kn_step step = {
        .name = conv->name,
        .kernel = kn_is_pointwise(conv) ? "matrix product, skips zeros" : "direct, skips zeros",
        .flops = conv->flops,
        .scratch_size = KN_ALIGNMENT + kn_sparse_scratch_size(layer, kn_ceil_div(pixels, blocks)),
        .run = run_either,
        .state = self,
    };
    kn_place places[] = {conv->input, conv->outlet.output, conv->outlet.residual};
    return kn_add_step(lowering, step, places, KN_COUNT_OF(places));
}
