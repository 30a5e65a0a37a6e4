/* Winograd convolution, at stride 1.
 *
 * Patches of the input and the filters are transformed to values at some points. At each point
 * the convolution is then one matrix product, with a row for each tile of output, and the products
 * are transformed back. The outputs are cut into bands of channels and the tiles into batches, so
 * that a thread turns one batch's products for one band into pixels while they are in its cache.
 *
 * With tiles enough for every thread, each transforms its own batches. With few tiles the weights
 * are the bulk, and the threads share out the bands. If that leaves each of them several, each
 * transforms all the tiles for itself, which is quicker than fetching them from another core.
 * Otherwise a first step transforms them for all. */
#include <string.h>

#include "cpu/conv.h"
#include "cpu/tiling.h"

#define CACHE_LINE_FLOATS 16
#define BAND_WIDTH 64 /* channels, or the whole panels that come nearest */

typedef struct winograd_step {
    kn_conv conv;
    const kn_winograd_form *form;
    const kn_tile_shape *shape;
    int64_t points;
    /* [bands] of biases, then [points][band_panels] panels whose own biases are zero. The last band
     * may have fewer panels. */
    const float *weights;
    int64_t panel_floats, band_panels, band_width, bands;
    const float *zeros;
    int64_t tiles_across, tiles_down, tiles, batches;
    /* A batch's inputs are [points][tiles][input_stride], and its products [points][tiles][band
     * width]. A point's part is an odd number of cache lines, to spread over the cache's sets. */
    int64_t input_stride, input_point_stride, product_point_stride;
    kn_place shared_inputs; /* all batches, if a step before this one transformed them */
    int64_t input_tasks;
    int64_t band_parts; /* tasks that each transform the same batch */
} winograd_step;

static int64_t patch_side(kn_winograd_axis axis) {
    return axis.tile + axis.taps - 1;
}

static int64_t panels_in_band(const winograd_step *self, int64_t band) {
    int64_t panels = kn_ceil_div(self->conv.filter.outputs, self->shape->width);
    return KN_MIN(self->band_panels, panels - band * self->band_panels);
}

static int64_t band_offset(const winograd_step *self, int64_t band) {
    return band * (self->band_width + self->points * self->band_panels * self->panel_floats);
}

static void pack_panel(const void *context, int64_t index, int thread) {
    (void)thread;
    const kn_packing *packing = context;
    const winograd_step *self = packing->context;
    const kn_filter *filter = packing->filter;
    int64_t width = packing->width, band = index / self->band_panels;
    int64_t within = index % self->band_panels, first = index * width;
    int64_t count = KN_MIN(width, filter->outputs - first);

    float taps[KN_SLICE_DEPTH * KN_CHANNEL_SLACK] = {0}, scales[KN_CHANNEL_SLACK] = {0};
    float *start = packing->packed + band_offset(self, band);
    for (int64_t i = 0; i < width; i++) {
        start[within * width + i] = i < count ? packing->biases[first + i] : 0;
        scales[i] = i < count && packing->scales ? packing->scales[first + i] : 1;
    }
    float *panel = start + self->band_width + within * self->panel_floats;
    int64_t stride = panels_in_band(self, band) * self->panel_floats;
    for (int64_t point = 0; point < self->points; point++)
        memset(panel + point * stride, 0, (size_t)width * sizeof(float));
    const int64_t inputs_per_slice = KN_SLICE_DEPTH / filter->taps;
    for (int64_t c = 0; c < filter->inputs; c++) {
        int64_t end = KN_MIN(c + inputs_per_slice, filter->inputs);
        if (c % inputs_per_slice == 0)
            kn_read_slice(packing, (kn_range){first, first + count},
                          (kn_range){c * filter->taps, end * filter->taps}, taps);
        self->form->filter(&(kn_winograd_filter){taps + c % inputs_per_slice * filter->taps * width,
                                                 scales, width, panel + (1 + c) * width, stride});
    }
}

/* A tile's image in the batch, and its first output pixel. */
typedef struct corner {
    int64_t image, y, x;
} corner;

static corner corner_of(const winograd_step *self, int64_t tile) {
    int64_t row = tile / self->tiles_across;
    return (corner){row / self->tiles_down, row % self->tiles_down * self->form->down.tile,
                    tile % self->tiles_across * self->form->across.tile};
}

static void advance(const winograd_step *self, corner *at) {
    at->x += self->form->across.tile;
    if (at->x < self->conv.width.output)
        return;
    at->x = 0;
    at->y += self->form->down.tile;
    if (at->y >= self->conv.height.output)
        *at = (corner){at->image + 1, 0, 0};
}

static void transform_inputs(const winograd_step *self, const float *input, int64_t first,
                             int64_t count, float *target) {
    const kn_conv *conv = &self->conv;
    const int64_t height = conv->height.input, width = conv->width.input;
    const int64_t rows = patch_side(self->form->down), columns = patch_side(self->form->across);
    kn_winograd_input job = {.channels = conv->filter.inputs,
                             .target = target,
                             .stride = self->input_point_stride,
                             .ahead = self->form->across.tile * conv->input.stride,
                             .scales = conv->input_scales};
    corner at = corner_of(self, first);
    for (; count > 0; count--, job.target += self->input_stride, advance(self, &at)) {
        int64_t top = at.y - conv->height.pad_begin, left = at.x - conv->width.pad_begin, i = 0;
        for (int64_t y = top; y < top + rows; y++) {
            for (int64_t x = left; x < left + columns; x++, i++) {
                bool inside = y >= 0 && y < height && x >= 0 && x < width;
                int64_t pixel = (at.image * height + y) * width + x;
                job.pixels[i] = inside ? input + pixel * conv->input.stride : self->zeros;
                job.shifts[i] = inside ? conv->input_shifts : self->zeros;
            }
        }
        self->form->input(&job);
    }
}

static void multiply(const winograd_step *self, const float *inputs, int64_t count, int64_t band,
                     float *products) {
    int64_t depth = self->conv.filter.inputs, panels = panels_in_band(self, band);
    /* The output transform magnifies the products' rounding, the more the larger the patch. */
    const int64_t stretch = self->points > 36 ? 64 : 128;
    kn_row_tiles tiles = kn_cut_rows(self->shape, count);
    const float *table[KN_MAX_TILE_ROWS];
    kn_product product = {
        .rows = table,
        .segments = 1,
        .depth = depth,
        .summing = {depth > stretch, stretch},
        .panels = self->weights + band_offset(self, band) + self->band_width,
        .panel_floats = self->panel_floats,
        .columns = panels * self->shape->width,
        .sink.output_stride = self->band_width,
        .prefetch_step = kn_prefetch_step(self->shape, tiles.count),
    };
    for (int64_t point = 0; point < self->points; point++) {
        const float *row = inputs + point * self->input_point_stride;
        const float *next_panels = product.panels + panels * self->panel_floats;
        product.sink.output = products + point * self->product_point_stride;
        product.prefetch = (uintptr_t)next_panels;
        for (int64_t tile = 0; tile < tiles.count; tile++) {
            int rows = kn_tile_rows(&tiles, tile);
            for (int r = 0; r < rows; r++, row += self->input_stride)
                table[r] = row;
            self->shape->kernels[rows - 1](&product);
            product.sink.output += rows * self->band_width;
            product.prefetch +=
                product.prefetch_step * (uintptr_t)(panels * depth / KN_PREFETCH_PERIOD);
        }
        product.panels = next_panels;
    }
}

static void transform_outputs(const winograd_step *self, const float *products, int64_t first,
                              int64_t count, int64_t band, const kn_sink *sink) {
    const int shift = self->conv.pools;
    const int64_t height = self->conv.height.output >> shift,
                  width = self->conv.width.output >> shift;
    int64_t channel = band * self->band_width;
    kn_winograd_output job = {
        .sums = products,
        .stride = self->product_point_stride,
        .channels = KN_MIN(self->band_width, self->conv.filter.outputs - channel),
        .biases = self->weights + band_offset(self, band),
        .image_width = width,
        .pools = self->conv.pools,
    };
    corner at = corner_of(self, first);
    for (; count > 0; count--, job.sums += self->band_width, advance(self, &at)) {
        int64_t y = at.y >> shift, x = at.x >> shift;
        job.rows = (int)KN_MIN(height - y, self->form->down.tile >> shift);
        job.columns = (int)KN_MIN(width - x, self->form->across.tile >> shift);
        if (job.rows == 0 || job.columns == 0) /* an odd last row or column, which pooling drops */
            continue;
        job.sink = kn_sink_at(sink, (at.image * height + y) * width + x, channel);
        self->form->output(&job);
    }
}

static int64_t batch_start(const winograd_step *self, int64_t batch) {
    int64_t rows = self->shape->rows; /* whole row tiles, except in the last batch */
    int64_t start = kn_part_start(kn_ceil_div(self->tiles, rows), self->batches, batch) * rows;
    return KN_MIN(start, self->tiles);
}

static float *shared_batch(const winograd_step *self, const kn_frame *frame, int64_t batch) {
    return kn_place_address(frame, self->shared_inputs) +
           batch * self->points * self->input_point_stride;
}

static void run_own_batch(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const winograd_step *self = job->state;
    const int64_t batch = task / self->band_parts;
    const kn_range bands = kn_part_of(self->bands, self->band_parts, task % self->band_parts);
    int64_t first = batch_start(self, batch), count = batch_start(self, batch + 1) - first;
    float *products = kn_frame_scratch(job->frame, thread);
    float *inputs = products + self->points * self->product_point_stride;
    kn_sink sink = kn_outlet_sink(&self->conv.outlet, job->frame);
    transform_inputs(self, kn_place_address(job->frame, self->conv.input), first, count, inputs);
    for (int64_t band = bands.begin; band < bands.end; band++) {
        multiply(self, inputs, count, band, products);
        transform_outputs(self, products, first, count, band, &sink);
    }
}

static void run_shared_inputs(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const winograd_step *self = job->state;
    int64_t batch = task / self->input_tasks, part = task % self->input_tasks;
    int64_t first = batch_start(self, batch), count = batch_start(self, batch + 1) - first;
    int64_t begin = kn_part_start(count, self->input_tasks, part);
    transform_inputs(self, kn_place_address(job->frame, self->conv.input), first + begin,
                     kn_part_start(count, self->input_tasks, part + 1) - begin,
                     shared_batch(self, job->frame, batch) + begin * self->input_stride);
}

static void run_shared_band(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const winograd_step *self = job->state;
    int64_t band = task / self->batches, batch = task % self->batches;
    int64_t first = batch_start(self, batch), count = batch_start(self, batch + 1) - first;
    float *products = kn_frame_scratch(job->frame, thread);
    kn_sink sink = kn_outlet_sink(&self->conv.outlet, job->frame);
    multiply(self, shared_batch(self, job->frame, batch), count, band, products);
    transform_outputs(self, products, first, count, band, &sink);
}

static int64_t odd_lines(int64_t floats) {
    return (kn_ceil_div(floats, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS;
}

/* Returns whether the threads share the transformed inputs. */
static bool cut_into_batches(const kn_lowering *lowering, winograd_step *self) {
    int64_t cache_floats = lowering->cpu->cache_size / (int64_t)sizeof(float);
    int64_t rows = self->shape->rows, row_tiles = kn_ceil_div(self->tiles, rows);
    /* A tiny layer is done before threads could pass its data between their caches. */
    bool is_tiny = self->conv.flops < 16 * (double)cache_floats;
    int threads = is_tiny ? 1 : kn_pool_threads(lowering->pool);
    /* Every batch streams all the weights, so it should be tall enough to hide that. Beyond that it
     * should be short enough to stay in cache. */
    const int64_t tall_enough = 30;
    int64_t fitting = cache_floats / 2 / (self->points * (self->input_stride + self->band_width));
    self->batches = kn_ceil_div(row_tiles, kn_ceil_div(KN_MAX(tall_enough, fitting), rows));

    /* Weights that are small enough to come from the last cache level take fewer rows to hide. */
    int64_t least_own = KN_MIN(KN_MAX(3 * band_offset(self, self->bands) / cache_floats, 12), 48);
    bool shared = threads > 1 && self->bands > 1 && self->tiles < least_own * threads;
    self->band_parts = 1;
    if (shared && self->batches == 1 && self->bands >= (int64_t)2 * threads) {
        self->band_parts = threads;
        shared = false;
    } else if (!shared && threads > 1) {
        self->batches = KN_MIN(kn_round_up(self->batches, threads), row_tiles);
    } else if (self->batches * self->bands < threads) {
        self->batches = KN_MIN(kn_ceil_div(threads, self->bands), row_tiles);
    }
    int64_t tallest = KN_MIN(kn_ceil_div(row_tiles, self->batches) * rows, self->tiles);
    self->input_point_stride = odd_lines(tallest * self->input_stride);
    self->product_point_stride = odd_lines(tallest * self->band_width);
    self->input_tasks =
        kn_task_count(lowering, tallest, (double)(self->points * self->input_stride));
    return shared;
}

static kiln_status add_shared_steps(kn_lowering *lowering, winograd_step *self, kn_step step) {
    kn_type inputs = {KILN_FLOAT32, 1, {self->batches * self->points * self->input_point_stride}};
    KN_TRY(kn_new_slot(lowering, &inputs, &self->shared_inputs.slot));
    KN_TRY(kn_add_parallel_step(
        lowering, (kn_step){self->conv.name, "Winograd input", .state = self}, run_shared_inputs,
        self->batches * self->input_tasks, (kn_place[]){self->conv.input, self->shared_inputs}, 2));
    kn_program_touch(lowering->program, self->shared_inputs.slot);
    return kn_add_conv_step(lowering, &self->conv, step, run_shared_band,
                            self->bands * self->batches);
}

kiln_status kn_add_winograd(kn_lowering *lowering, const kn_conv *conv,
                            const kn_winograd_form *form) {
    const kn_kernels *kernels = lowering->cpu->kernels;
    const kn_filter *filter = &conv->filter;
    winograd_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    const float *zeros = kn_channel_array(lowering, filter->inputs, 0);
    if (!self || !zeros)
        return KILN_ERROR_MEMORY;
    *self = (winograd_step){*conv, form, kn_choose_tile_shape(kernels, filter->outputs),
                            kn_winograd_points(form), .zeros = zeros};
    int64_t width = self->shape->width, panels = kn_ceil_div(filter->outputs, width);
    self->panel_floats = kn_panel_floats(filter->inputs, width);
    self->band_panels = KN_MIN(KN_MAX(BAND_WIDTH / width, 1), panels);
    self->band_width = self->band_panels * width;
    self->bands = kn_ceil_div(panels, self->band_panels);
    self->tiles_across = kn_ceil_div(conv->width.output, form->across.tile);
    self->tiles_down = kn_ceil_div(conv->height.output, form->down.tile);
    self->tiles = conv->batch * self->tiles_down * self->tiles_across;
    self->input_stride = kn_round_up(filter->inputs, kernels->lanes);
    bool shared = cut_into_batches(lowering, self);

    int64_t floats = self->bands * self->band_width + self->points * panels * self->panel_floats;
    KN_TRY(kn_pack(lowering, filter,
                   (kn_packed_form){form->name, width, floats, panels, pack_panel, self},
                   &self->weights));
    int64_t scratch = self->product_point_stride + (shared ? 0 : self->input_point_stride);
    kn_step step = {
        .kernel = form->name,
        .scratch_size = (size_t)(self->points * scratch) * sizeof(float),
        .state = self,
    };
    return shared ? add_shared_steps(lowering, self, step)
                  : kn_add_conv_step(lowering, conv, step, run_own_batch,
                                     self->batches * self->band_parts);
}
