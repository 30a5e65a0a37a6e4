/* Direct convolution: a matrix product with a row for each output pixel. Nothing is copied. A small
 * table points at the input pixel under each tap, or at zeros where the tap lies on padding.
 *
 * The weights are cut into blocks that fit the second-level cache. A tile of pixels, which stays in
 * the first level, runs over all the panels of a block, and meanwhile prefetches its share of the
 * next block. */
#include "cpu/conv.h"
#include "cpu/tiling.h"

typedef struct direct_step {
    kn_conv conv;
    const kn_tile_shape *shape;
    const float *panels, *zeros;
    int64_t panel_floats, panel_count, panels_per_group, group_outputs;
    kn_row_tiles tiles;
    int64_t blocks, chunks; /* a task is one block of panels for one chunk of tiles */
    bool block_major;       /* whether neighbouring tasks share weights, rather than pixels */
    bool is_pointwise;      /* output pixel i reads input pixel i alone */
    bool rows_are_runs;     /* the taps of one filter row lie side by side in memory */
} direct_step;

/* An output pixel, with the start of its input image. */
typedef struct cursor {
    const float *image;
    int64_t y, x;
} cursor;

static void advance(const kn_conv *conv, cursor *at) {
    if (++at->x < conv->width.output)
        return;
    at->x = 0;
    if (++at->y < conv->height.output)
        return;
    at->y = 0;
    at->image += conv->height.input * conv->width.input * conv->input.stride;
}

static bool row_is_inside(const kn_window_axis *w, int64_t x) {
    return kn_window_position(w, x, 0) >= 0 && kn_window_position(w, x, w->kernel - 1) < w->input;
}

/* Fills the table for the next `rows` pixels. Where no pixel of the tile touches the side padding,
 * a whole filter row is one segment; that is what makes a three-channel first layer efficient. The
 * order of the sum is the same either way. */
static void point_rows(const direct_step *self, cursor *at, int rows, const float **table,
                       kn_product *product) {
    const kn_conv *conv = &self->conv;
    const kn_window_axis *h = &conv->height, *w = &conv->width;
    bool runs =
        self->rows_are_runs &&
        (at->x + rows <= w->output ? row_is_inside(w, at->x) && row_is_inside(w, at->x + rows - 1)
                                   : row_is_inside(w, 0) && row_is_inside(w, w->output - 1));
    int64_t pieces = runs ? 1 : w->kernel;
    product->segments = h->kernel * pieces;
    product->depth = conv->filter.inputs * (runs ? w->kernel : 1);
    for (int r = 0; r < rows; r++, advance(conv, at)) {
        const float **entry = table + r;
        for (int64_t ky = 0; ky < h->kernel; ky++) {
            int64_t y = kn_window_position(h, at->y, ky);
            for (int64_t kx = 0; kx < pieces; kx++, entry += KN_MAX_TILE_ROWS) {
                int64_t x = kn_window_position(w, at->x, kx);
                bool inside = y >= 0 && y < h->input && x >= 0 && x < w->input;
                *entry = inside ? at->image + (y * w->input + x) * conv->input.stride : self->zeros;
            }
        }
    }
}

/* One tile against the panels from `panel` up to `end`, which may span several groups. */
static void multiply_tile(const direct_step *self, kn_product *product, const kn_sink *sink,
                          int64_t pixel, int rows, int64_t group, int64_t panel, int64_t end) {
    const kn_filter *filter = &self->conv.filter;
    int64_t width = self->shape->width;
    for (; panel < end; group++) {
        int64_t group_end = KN_MIN((group + 1) * self->panels_per_group, end);
        int64_t column = (panel - group * self->panels_per_group) * width;
        product->offset = group * filter->inputs;
        product->panels = self->panels + panel * self->panel_floats;
        product->columns = KN_MIN((group_end - panel) * width, self->group_outputs - column);
        product->sink = kn_sink_at(sink, pixel, group * self->group_outputs + column);
        self->shape->kernels[rows - 1](product);
        panel = group_end;
    }
}

static void run_direct(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const direct_step *self = job->state;
    const kn_conv *conv = &self->conv;
    int64_t block = self->block_major ? task / self->chunks : task % self->blocks;
    int64_t chunk = self->block_major ? task % self->chunks : task / self->blocks;
    int64_t panel = kn_part_start(self->panel_count, self->blocks, block);
    int64_t panel_end = kn_part_start(self->panel_count, self->blocks, block + 1);
    int64_t first_tile = kn_part_start(self->tiles.count, self->chunks, chunk);
    int64_t tile_end = kn_part_start(self->tiles.count, self->chunks, chunk + 1);
    int64_t group = panel / self->panels_per_group;

    const float *input = kn_place_address(job->frame, conv->input);
    kn_sink sink = kn_outlet_sink(&conv->outlet, job->frame);
    int64_t pixel = kn_tile_start(&self->tiles, first_tile), row = pixel / conv->width.output;
    int64_t image_floats = conv->height.input * conv->width.input * conv->input.stride;
    cursor at = {input + row / conv->height.output * image_floats, row % conv->height.output,
                 pixel % conv->width.output};

    const float **table = kn_frame_scratch(job->frame, thread);
    kn_product product = {.rows = table, .segments = 1, .depth = conv->filter.inputs};
    int64_t sharers = self->block_major ? self->tiles.count : tile_end - first_tile;
    product.prefetch_step = kn_prefetch_step(self->shape, sharers);
    uintptr_t share = product.prefetch_step * (uintptr_t)((panel_end - panel) * conv->filter.taps *
                                                          conv->filter.inputs / KN_PREFETCH_PERIOD);
    product.prefetch = (uintptr_t)(self->panels + panel_end * self->panel_floats) +
                       (self->block_major ? (uintptr_t)first_tile * share : 0);

    for (int64_t tile = first_tile; tile < tile_end; tile++) {
        int rows = kn_tile_rows(&self->tiles, tile);
        if (self->is_pointwise)
            for (int r = 0; r < rows; r++)
                table[r] = input + (pixel + r) * conv->input.stride;
        else
            point_rows(self, &at, rows, table, &product);
        multiply_tile(self, &product, &sink, pixel, rows, group, panel, panel_end);
        product.prefetch += share;
        pixel += rows;
    }
}

static void cut_into_tasks(const kn_lowering *lowering, direct_step *self) {
    const kn_conv *conv = &self->conv;
    int64_t cache_floats = lowering->cpu->cache_size / (int64_t)sizeof(float);
    int64_t weights = self->panel_count * self->panel_floats;
    int64_t input = conv->batch * conv->height.input * conv->width.input * conv->filter.inputs *
                    conv->filter.groups;
    /* A block shares the cache with the next one, and with pixels that pass through. */
    int64_t panels_per_block = KN_MAX(cache_floats / 4 / self->panel_floats, 1);
    self->blocks = kn_ceil_div(self->panel_count, panels_per_block);
    self->block_major = weights > input;

    double tile_cycles =
        (double)self->panel_floats * self->tiles.rows / 2 / (double)lowering->cpu->kernels->lanes;
    int64_t tasks = kn_task_count(lowering, self->tiles.count * self->panel_count, tile_cycles);
    if (self->block_major || tasks > self->tiles.count * self->blocks) {
        int64_t wanted = KN_MAX(kn_ceil_div(tasks, self->tiles.count),
                                KN_MIN(tasks, kn_pool_threads(lowering->pool)));
        self->blocks = KN_MIN(KN_MAX(self->blocks, wanted), self->panel_count);
    }
    self->chunks = kn_ceil_div(tasks, self->blocks);
    if (!self->block_major && self->blocks > 1) /* each block reads a chunk's pixels again */
        self->chunks = KN_MAX(self->chunks, kn_ceil_div(input, cache_floats / 4));
    self->chunks = KN_MIN(self->chunks, self->tiles.count);
}

static bool is_identity(const kn_window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 && axis->pad_end == 0;
}

kiln_status kn_add_direct(kn_lowering *lowering, const kn_conv *conv) {
    const kn_filter *filter = &conv->filter;
    direct_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->conv = *conv;
    self->group_outputs = filter->outputs / filter->groups;
    self->shape = kn_choose_tile_shape(lowering->cpu->kernels, self->group_outputs);
    self->panel_floats = kn_panel_floats(filter->inputs * filter->taps, self->shape->width);
    self->panels_per_group = kn_ceil_div(self->group_outputs, self->shape->width);
    self->panel_count = self->panels_per_group * filter->groups;
    self->tiles = kn_cut_rows(self->shape, conv->batch * conv->height.output * conv->width.output);
    self->is_pointwise = is_identity(&conv->height) && is_identity(&conv->width);
    self->rows_are_runs = conv->width.dilation == 1 && conv->input.stride == filter->inputs;
    if (!self->is_pointwise) {
        int64_t zeros = filter->inputs * KN_MAX(filter->groups, conv->width.kernel);
        self->zeros = kn_channel_array(lowering, zeros, 0);
        if (!self->zeros)
            return KILN_ERROR_MEMORY;
    }
    cut_into_tasks(lowering, self);
    KN_TRY(kn_pack(lowering, filter, kn_panel_form(filter, self->shape->width), &self->panels));
    kn_step step = {
        .kernel = self->is_pointwise ? "matrix product" : "direct",
        .scratch_size = (size_t)filter->taps * KN_MAX_TILE_ROWS * sizeof(float *),
        .state = self,
    };
    return kn_add_conv_step(lowering, conv, step, run_direct, self->blocks * self->chunks);
}
