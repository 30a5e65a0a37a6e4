/* The weights are cut into blocks that fit the second-level cache. A tile of pixels, which stays in
 * the first level, runs over all the panels of a block, and meanwhile prefetches its share of the
 * next block. */
#include "cpu/direct.h"

#include "cpu/sparse.h"

/* A walk over tiles of output pixels, each against the same panels. */
typedef struct walk {
    const kn_direct_layer *layer;
    const float *image; /* the input image of the next pixel, which is at `y` and `x` */
    int64_t y, x;
    const float **table;
    /* If the table is that of a tile which touched no padding, its first pixel and its rows. */
    const float *interior;
    int interior_rows;
    int64_t offset; /* from the table's pointers to the present tile's */
    kn_product product;
} walk;

static void advance(walk *at, int64_t pixels) {
    const kn_conv *conv = &at->layer->conv;
    for (at->x += pixels; at->x >= conv->width.output; at->x -= conv->width.output) {
        if (++at->y < conv->height.output)
            continue;
        at->y = 0;
        at->image += conv->height.input * conv->width.input * conv->input.stride;
    }
}

static bool is_inside(const kn_window_axis *axis, int64_t first, int64_t last) {
    return kn_window_position(axis, first, 0) >= 0 &&
           kn_window_position(axis, last, axis->kernel - 1) < axis->input;
}

/* With `runs`, a whole filter row is one segment; that is what makes a three-channel first layer
 * efficient. The order of the sum is the same either way. */
static void fill_table(walk *at, int rows, kn_range filter_rows, bool runs) {
    const kn_conv *conv = &at->layer->conv;
    const kn_window_axis *h = &conv->height, *w = &conv->width;
    int64_t pieces = runs ? 1 : w->kernel;
    int64_t row_floats = w->kernel * conv->filter.inputs * at->layer->shape->width;
    at->offset = 0;
    at->product.segments = (filter_rows.end - filter_rows.begin) * pieces;
    at->product.depth = conv->filter.inputs * (runs ? w->kernel : 1);
    at->product.skipped = filter_rows.begin * row_floats;
    const int64_t stride = conv->input.stride, height = h->input, width = w->input;
    const int64_t down = h->dilation, across = w->dilation;
    const float *zeros = at->layer->zeros;
    for (int r = 0; r < rows; r++, advance(at, 1)) {
        const float **entry = at->table + r, *image = at->image;
        const int64_t left = kn_window_position(w, at->x, 0);
        int64_t y = kn_window_position(h, at->y, filter_rows.begin);
        for (int64_t ky = filter_rows.begin; ky < filter_rows.end; ky++, y += down) {
            const float *row = y >= 0 && y < height ? image + y * width * stride : NULL;
            if (runs) {
                *entry = row ? row + left * stride : zeros;
                entry += KN_MAX_TILE_ROWS;
                continue;
            }
            for (int64_t kx = 0, x = left; kx < pieces;
                 kx++, x += across, entry += KN_MAX_TILE_ROWS)
                *entry = row && x >= 0 && x < width ? row + x * stride : zeros;
        }
    }
}

/* Leaves out each tap that lies on padding for all the rows, as most of a dilated filter's may. */
static void drop_padding(const walk *at, int rows) {
    for (int64_t segment = 0; segment < at->product.segments; segment++) {
        const float **entries = at->table + segment * KN_MAX_TILE_ROWS;
        int r = 0;
        while (r < rows && entries[r] == at->layer->zeros)
            r++;
        if (r == rows)
            entries[0] = NULL;
    }
}

/* Aims the product at the next `rows` pixels. */
static void point_rows(walk *at, int rows) {
    const kn_direct_layer *layer = at->layer;
    const kn_window_axis *h = &layer->conv.height, *w = &layer->conv.width;
    bool one_row = at->x + rows <= w->output;
    bool across = one_row ? is_inside(w, at->x, at->x + rows - 1) : is_inside(w, 0, w->output - 1);
    bool down = is_inside(h, at->y, at->y);
    const float *interior = NULL;
    if (one_row && across && down)
        interior = at->image +
                   (kn_window_position(h, at->y, 0) * w->input + kn_window_position(w, at->x, 0)) *
                       layer->conv.input.stride;
    if (interior && at->interior && rows <= at->interior_rows) { /* the same table, moved along */
        at->offset = interior - at->interior;
        advance(at, rows);
        return;
    }
    at->interior = interior;
    at->interior_rows = rows;
    bool skip = layer->skips_padding && one_row && !down;
    fill_table(at, rows, skip ? kn_window_taps(h, at->y) : (kn_range){0, h->kernel},
               layer->rows_are_runs && across);
    if (layer->skips_padding && !interior && (w->dilation > 1 || h->dilation > 1))
        drop_padding(at, rows);
}

/* One tile against `panels`, which may span several groups and start in `group`. */
static void multiply_tile(walk *at, const kn_sink *sink, int rows, int64_t group, kn_range panels) {
    const kn_direct_layer *layer = at->layer;
    kn_product *product = &at->product;
    int64_t width = layer->shape->width;
    for (int64_t panel = panels.begin; panel < panels.end; group++) {
        int64_t group_end = KN_MIN((group + 1) * layer->panels_per_group, panels.end);
        int64_t column = (panel - group * layer->panels_per_group) * width;
        product->offset = at->offset + group * layer->conv.filter.inputs;
        product->panels = layer->panels + panel * layer->panel_floats;
        product->columns = KN_MIN((group_end - panel) * width, layer->group_outputs - column);
        product->sink = kn_sink_at(sink, 0, group * layer->group_outputs + column);
        layer->shape->kernels[rows - 1](product);
        panel = group_end;
    }
}

static walk start_walk(const kn_direct_layer *layer, const float *input, int64_t pixel,
                       const float **table) {
    const kn_conv *conv = &layer->conv;
    int64_t row = pixel / conv->width.output;
    int64_t image_floats = conv->height.input * conv->width.input * conv->input.stride;
    return (walk){
        .layer = layer,
        .image = input + row / conv->height.output * image_floats,
        .y = row % conv->height.output,
        .x = pixel % conv->width.output,
        .table = table,
        .product = {.rows = table,
                    .summing = layer->summing,
                    .panel_floats = layer->panel_floats,
                    .prefetch = (uintptr_t)layer->panels},
    };
}

/* After an interior tile of an ungrouped layer, runs up to `most` more of its height that are just
 * the same product moved along. For short sums, aiming each afresh costs as much as they do. */
static int64_t repeat_tile(walk *at, int rows, int64_t most, uintptr_t share) {
    const kn_conv *conv = &at->layer->conv;
    const kn_window_axis *w = &conv->width;
    if (!at->interior || at->x == 0 || conv->filter.groups > 1)
        return 0;
    kn_product *product = &at->product;
    kn_product_kernel *kernel = at->layer->shape->kernels[rows - 1];
    int64_t done = 0;
    for (int64_t end = at->x + rows;
         done < most && end <= w->output && is_inside(w, at->x, end - 1); done++, end += rows) {
        product->offset += rows * w->stride * conv->input.stride;
        product->sink.output += rows * product->sink.output_stride;
        if (product->sink.residual)
            product->sink.residual += rows * product->sink.residual_stride;
        kernel(product);
        product->prefetch += share;
    }
    advance(at, done * rows);
    return done;
}

/* `sink` is at the first tile's first pixel. Each tile prefetches `share` bytes. */
static void run_tiles(walk *at, const kn_row_tiles *tiles, kn_range range, kn_range panels,
                      kn_sink sink, uintptr_t share) {
    int64_t group = panels.begin / at->layer->panels_per_group;
    for (int64_t tile = range.begin; tile < range.end; tile++) {
        int rows = kn_tile_rows(tiles, tile);
        point_rows(at, rows);
        multiply_tile(at, &sink, rows, group, panels);
        at->product.prefetch += share;
        int64_t end = tile < tiles->taller ? KN_MIN(tiles->taller, range.end) : range.end;
        int64_t repeats = repeat_tile(at, rows, end - tile - 1, share);
        tile += repeats;
        sink = kn_sink_at(&sink, (1 + repeats) * rows, 0);
    }
}

void kn_direct_pixels(const kn_direct_layer *layer, const float *input, int64_t pixel,
                      int64_t count, const kn_sink *sink, const float **table) {
    walk at = start_walk(layer, input, pixel, table);
    kn_row_tiles tiles = kn_cut_rows(layer->shape, count);
    run_tiles(&at, &tiles, (kn_range){0, tiles.count}, (kn_range){0, layer->panel_count}, *sink, 0);
}

static bool is_identity(const kn_window_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->pad_begin == 0 && axis->pad_end == 0;
}

bool kn_is_pointwise(const kn_conv *conv) {
    return is_identity(&conv->height) && is_identity(&conv->width);
}

bool kn_skips_padding(const kn_cpu *cpu, const kn_conv *conv) {
    const int64_t shortest_row_worth_it = 64;
    return cpu->may_reorder && conv->height.kernel > 1 &&
           conv->filter.inputs * conv->width.kernel >= shortest_row_worth_it;
}

/* A stretch ends with its segment, so a layer that has them must always take one tap at a time.
 * That is too slow for short taps. */
static kn_summing summing_of(const kn_filter *filter) {
    const int64_t shortest_tap = 64, terms = filter->inputs * filter->taps;
    bool has_stretches = filter->inputs >= shortest_tap && terms > KN_USUAL_STRETCH;
    return (kn_summing){terms > KN_SHORT_SUM, has_stretches ? KN_USUAL_STRETCH : 0};
}

/* Sets the layer's shape of tile, and returns the form of weights that it takes. */
static kn_packed_form choose_panels(const kn_cpu *cpu, kn_direct_layer *layer) {
    const kn_conv *conv = &layer->conv;
    const kn_filter *filter = &conv->filter;
    if (conv->keeps_halves) {
        layer->shape = &cpu->kernels->half_tile;
        return kn_half_panel_form(filter, layer->shape->width);
    }
    bool may_pair = kn_is_pointwise(conv) && filter->inputs % 2 == 0 &&
                    filter->inputs / 2 <= KN_USUAL_STRETCH && !kn_may_skip_zeros(cpu, conv);
    layer->shape = may_pair ? kn_choose_paired_shape(cpu->kernels, layer->group_outputs) : NULL;
    if (layer->shape)
        return kn_paired_panel_form(filter, layer->shape->width);
    layer->shape = kn_choose_tile_shape(cpu->kernels, layer->group_outputs);
    return kn_panel_form(filter, layer->shape->width);
}

kiln_status kn_prepare_direct(kn_lowering *lowering, const kn_conv *conv, kn_direct_layer *layer) {
    const kn_filter *filter = &conv->filter;
    const kn_kernels *kernels = lowering->cpu->kernels;
    *layer = (kn_direct_layer){*conv, kernels, .group_outputs = filter->outputs / filter->groups};
    kn_packed_form form = choose_panels(lowering->cpu, layer);
    layer->panel_floats = form.floats / form.tasks;
    layer->panels_per_group = kn_ceil_div(layer->group_outputs, layer->shape->width);
    layer->panel_count = layer->panels_per_group * filter->groups;
    layer->summing = summing_of(filter);
    layer->rows_are_runs = !layer->summing.stretch && conv->width.dilation == 1 &&
                           conv->input.stride == filter->inputs;
    layer->skips_padding = kn_skips_padding(lowering->cpu, conv);
    if (kn_is_pointwise(conv)) { /* all pixels as one long row, so that every tile is interior */
        int64_t pixels = conv->batch * conv->height.input * conv->width.input;
        layer->conv.width.input = layer->conv.width.output = pixels;
        layer->conv.batch = layer->conv.height.input = layer->conv.height.output = 1;
    } else {
        int64_t zeros = filter->inputs * KN_MAX(filter->groups, conv->width.kernel);
        layer->zeros = kn_channel_array(lowering, zeros, 0);
        if (!layer->zeros)
            return KILN_ERROR_MEMORY;
    }
    return kn_pack(lowering, filter, form, &layer->panels);
}

/* The tiles are cut into regions, which meet one block of panels after another. A task is one block
 * for one chunk of a region. */
typedef struct direct_step {
    kn_direct_layer layer;
    kn_row_tiles tiles;
    int64_t regions, blocks, chunks;
} direct_step;

static void run_direct(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const direct_step *self = job->state;
    const kn_direct_layer *layer = &self->layer;
    int64_t pass = task / self->chunks;
    kn_range panels = kn_part_of(layer->panel_count, self->blocks, pass % self->blocks);
    kn_range region = kn_part_of(self->tiles.count, self->regions, pass / self->blocks);
    kn_range chunk = kn_part_of(region.end - region.begin, self->chunks, task % self->chunks);
    kn_range tiles = {region.begin + chunk.begin, region.begin + chunk.end};
    int64_t pixel = kn_tile_start(&self->tiles, tiles.begin);
    walk at = start_walk(layer, kn_place_address(job->frame, layer->conv.input), pixel,
                         kn_frame_scratch(job->frame, thread));

    int64_t periods = (panels.end - panels.begin) * layer->conv.filter.taps *
                      layer->conv.filter.inputs / KN_PREFETCH_PERIOD;
    at.product.prefetch_step = kn_prefetch_step(
        layer->shape, (region.end - region.begin) * (layer->conv.keeps_halves ? 2 : 1));
    uintptr_t share = at.product.prefetch_step * (uintptr_t)periods;
    at.product.prefetch = (uintptr_t)(layer->panels + panels.end * layer->panel_floats) +
                          (uintptr_t)chunk.begin * share;

    kn_sink sink = kn_outlet_sink(&layer->conv.outlet, job->frame);
    run_tiles(&at, &self->tiles, tiles, panels, kn_sink_at(&sink, pixel, 0), share);
}

static void cut_into_tasks(const kn_lowering *lowering, direct_step *self) {
    const kn_direct_layer *layer = &self->layer;
    const kn_conv *conv = &layer->conv;
    int64_t cache_floats = lowering->cpu->cache_size / (int64_t)sizeof(float);
    int64_t weights = layer->panel_count * layer->panel_floats;
    int64_t input = conv->batch * conv->height.input * conv->width.input * conv->filter.inputs *
                    conv->filter.groups;
    /* A block shares the cache with the next one, and with pixels that pass through. */
    int64_t panels_per_block = KN_MAX(cache_floats / 3 / layer->panel_floats, 1);
    if (self->tiles.count == 1) /* nothing is read twice, and a lone row wants several panels */
        panels_per_block = KN_MAX(panels_per_block, (int64_t)4 * KN_ROW_PANELS);
    self->blocks = kn_ceil_div(layer->panel_count, panels_per_block);

    /* Threads that own their pixels find them in their own cache in the next layer too. But each
     * then streams all the weights, which takes enough rows to hide. */
    const int64_t rows_to_hide_weights = 64;
    int64_t threads = kn_pool_threads(lowering->pool), rows = self->tiles.count * self->tiles.rows;
    int64_t owners =
        weights <= cache_floats / 2 ? threads : KN_MIN(rows / rows_to_hide_weights, threads);
    self->regions = KN_MAX(owners, 1);
    if (self->blocks > 1 && input > weights) /* each block reads a region's pixels again */
        self->regions = kn_round_up(kn_ceil_div(input, cache_floats / 3), self->regions);
    self->regions = KN_MIN(self->regions, self->tiles.count);

    double tile_cycles = (double)layer->panel_floats * KN_MAX(self->tiles.rows, 4) / 2 /
                         (double)lowering->cpu->kernels->lanes;
    int64_t tasks = kn_task_count(lowering, self->tiles.count * layer->panel_count, tile_cycles);
    if (tasks == 1 && self->blocks == 1)
        self->regions = 1;
    int64_t sharers = kn_ceil_div(KN_MIN(tasks, threads), self->regions);
    self->blocks = KN_MIN(KN_MAX(self->blocks, sharers), layer->panel_count);
    self->chunks =
        KN_MIN(kn_ceil_div(tasks, self->regions * self->blocks), self->tiles.count / self->regions);
}

kiln_status kn_add_direct(kn_lowering *lowering, const kn_conv *conv) {
    direct_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_prepare_direct(lowering, conv, &self->layer));
    self->tiles =
        kn_cut_rows(self->layer.shape, conv->batch * conv->height.output * conv->width.output);
    cut_into_tasks(lowering, self);
    kn_step step = {
        .kernel = kn_is_pointwise(conv) ? "matrix product" : "direct",
        .scratch_size = (size_t)kn_direct_table_size(&self->layer) * sizeof(float *),
        .state = self,
    };
    if (conv->keeps_halves)
        step.kernel = "matrix product, float16";
    int64_t tasks = self->regions * self->blocks * self->chunks;
    return kn_may_skip_zeros(lowering->cpu, conv)
               ? kn_add_sparse(lowering, conv, &self->layer, step, run_direct, tasks)
               : kn_add_conv_step(lowering, conv, step, run_direct, tasks);
}
