/* Products of two batches of matrices that are both computed, and attention, which is two of them
 * around a softmax. The matrices are read where they lie, so heads need no transposing. A task
 * packs its right-hand sides into panels and runs tiles of rows over them; in attention, a tile's
 * scores never leave the first-level cache. */
#include <string.h>

#include "cpu/idioms.h"
#include "cpu/tiling.h"

/* A view whose last two axes are rows and columns. */
typedef kn_view matrices;

static int64_t rows_of(const matrices *self) {
    return self->type.dims[self->type.rank - 2];
}

static int64_t columns_of(const matrices *self) {
    return self->type.dims[self->type.rank - 1];
}

static int64_t row_stride(const matrices *self) {
    return self->strides[self->type.rank - 2];
}

static bool has_dense_rows(const matrices *self) {
    return self->strides[self->type.rank - 1] == 1 || columns_of(self) == 1;
}

static float *matrix_at(const matrices *self, const kn_frame *frame, int64_t index) {
    kn_place place = {self->slot, self->offset};
    for (int axis = self->type.rank - 2; axis-- > 0; index /= self->type.dims[axis])
        place.offset += index % self->type.dims[axis] * self->strides[axis];
    return kn_place_address(frame, place);
}

/* A right-hand side. */
typedef struct factor {
    matrices source;
    const kn_tile_shape *shape;
    int64_t panel_floats, panels;
} factor;

typedef struct batched_step {
    const kn_kernels *kernels;
    matrices left, result, masks[KN_SOFTMAX_MASKS];
    factor right, values; /* a plain product has no values */
    kn_softmax softmax;
    int64_t blocks, chunks; /* of one matrix's panels, and of its tiles */
    int64_t units, tasks;   /* a unit is one chunk against one block */
} batched_step;

/* Gives the end of what it wrote. */
static float *pack(const kn_kernels *kernels, const factor *self, const float *matrix,
                   kn_range panels, float *panel) {
    const matrices *source = &self->source;
    const int64_t width = self->shape->width, depth = rows_of(source);
    const int64_t column_stride = source->strides[source->type.rank - 1];
    for (int64_t i = panels.begin; i < panels.end; i++, panel += self->panel_floats) {
        int64_t count = KN_MIN(width, columns_of(source) - i * width);
        const float *first = matrix + i * width * column_stride;
        memset(panel, 0, (size_t)(count < width ? self->panel_floats : width) * sizeof(float));
        if (has_dense_rows(source))
            kernels->map(&(kn_element_map){KN_MAP_COPY,
                                           {first, first, first},
                                           {row_stride(source)},
                                           depth,
                                           count,
                                           {panel + width, width}});
        else
            kernels->transpose(first, column_stride, panel + width, width, count, depth);
    }
    return panel;
}

static void multiply(const factor *right, const float *panels, const float *left, int64_t stride,
                     int64_t rows, int64_t columns, kn_sink sink) {
    const int64_t depth = rows_of(&right->source);
    const float *table[KN_MAX_TILE_ROWS];
    kn_product product = {
        .rows = table,
        .segments = 1,
        .depth = depth,
        .summing = {depth > KN_USUAL_STRETCH, KN_USUAL_STRETCH},
        .panels = panels,
        .panel_floats = right->panel_floats,
        .columns = columns,
        .sink = sink,
        .prefetch = (uintptr_t)panels,
    };
    kn_row_tiles tiles = kn_cut_rows(right->shape, rows);
    for (int64_t tile = 0; tile < tiles.count; tile++) {
        int count = kn_tile_rows(&tiles, tile);
        for (int r = 0; r < count; r++)
            table[r] = left + (kn_tile_start(&tiles, tile) + r) * stride;
        right->shape->kernels[count - 1](&product);
        product.sink.output += count * sink.output_stride;
    }
}

static void run_product(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const batched_step *self = job->state;
    float *scratch = kn_frame_scratch(job->frame, thread);
    const int64_t width = self->right.shape->width;
    kn_range units = kn_part_of(self->units, self->tasks, task);
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        int64_t index = unit / self->chunks / self->blocks;
        kn_range panels =
            kn_part_of(self->right.panels, self->blocks, unit / self->chunks % self->blocks);
        kn_range rows = kn_part_of(rows_of(&self->left), self->chunks, unit % self->chunks);
        if (unit == units.begin || rows.begin == 0)
            pack(self->kernels, &self->right, matrix_at(&self->right.source, job->frame, index),
                 panels, scratch);
        kn_sink sink = {matrix_at(&self->result, job->frame, index), row_stride(&self->result)};
        multiply(&self->right, scratch,
                 matrix_at(&self->left, job->frame, index) + rows.begin * row_stride(&self->left),
                 row_stride(&self->left), rows.end - rows.begin,
                 KN_MIN(panels.end * width, columns_of(&self->result)) - panels.begin * width,
                 kn_sink_at(&sink, rows.begin, panels.begin * width));
    }
}

/* Rows of scores at a time: whole tiles of every common shape. */
#define SCORED_ROWS 12

static int64_t score_stride(const batched_step *self) {
    return self->right.panels * self->right.shape->width;
}

static void attend(const batched_step *self, const kn_frame *frame, int64_t index, kn_range rows,
                   float *scratch) {
    const float *keys = scratch, *values = keys + self->right.panels * self->right.panel_floats;
    float *scores = scratch + (values - keys) + self->values.panels * self->values.panel_floats;
    const float *queries = matrix_at(&self->left, frame, index), *masks[KN_SOFTMAX_MASKS];
    const int64_t stride = score_stride(self);
    kn_sink result = {matrix_at(&self->result, frame, index), row_stride(&self->result)};
    kn_softmax softmax = self->softmax;
    softmax.input = softmax.output = scores;
    softmax.input_stride = softmax.output_stride = stride;
    for (int i = 0; i < KN_SOFTMAX_MASKS; i++)
        masks[i] = self->masks[i].slot ? matrix_at(&self->masks[i], frame, index) : NULL;
    int64_t groups = kn_ceil_div(rows.end - rows.begin, SCORED_ROWS);
    for (int64_t group = 0; group < groups; group++) {
        kn_range own = kn_part_of(rows.end - rows.begin, groups, group);
        int64_t row = rows.begin + own.begin;
        softmax.lines = own.end - own.begin;
        for (int i = 0; i < KN_SOFTMAX_MASKS; i++)
            softmax.masks[i] = masks[i] ? masks[i] + row * softmax.mask_strides[i] : NULL;
        multiply(&self->right, keys, queries + row * row_stride(&self->left),
                 row_stride(&self->left), softmax.lines, stride, (kn_sink){scores, stride});
        self->kernels->softmax(&softmax);
        multiply(&self->values, values, scores, stride, softmax.lines, columns_of(&self->result),
                 kn_sink_at(&result, row, 0));
    }
}

static void run_attention(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const batched_step *self = job->state;
    float *scratch = kn_frame_scratch(job->frame, thread);
    kn_range units = kn_part_of(self->units, self->tasks, task);
    for (int64_t unit = units.begin; unit < units.end; unit++) {
        int64_t index = unit / self->chunks;
        kn_range rows = kn_part_of(rows_of(&self->left), self->chunks, unit % self->chunks);
        if (unit == units.begin || rows.begin == 0) {
            float *next =
                pack(self->kernels, &self->right, matrix_at(&self->right.source, job->frame, index),
                     (kn_range){0, self->right.panels}, scratch);
            pack(self->kernels, &self->values, matrix_at(&self->values.source, job->frame, index),
                 (kn_range){0, self->values.panels}, next);
        }
        attend(self, job->frame, index, rows, scratch);
    }
}

/* `value` as matrices of `type`'s batch, whose rows are dense unless their columns may be. */
static kiln_status read_matrices(kn_lowering *lowering, const kn_value *value, kn_type type,
                                 bool may_be_transposed, matrices *self) {
    kn_view view;
    KN_TRY(kn_read_view(lowering, value, &view));
    *self = kn_view_broadcast(&view, &type);
    if (has_dense_rows(self) || (may_be_transposed && row_stride(self) == 1))
        return KILN_OK;
    KN_TRY(kn_read_plain(lowering, value, &view.slot));
    view = kn_plain_view(&value->type, view.slot);
    *self = kn_view_broadcast(&view, &type);
    return KILN_OK;
}

/* The shape of an input of `product`, once its batch is broadcast. */
static kn_type broadcast_input(const kn_node *product, int input) {
    const kn_type *own = &product->inputs[input]->type;
    kn_type type = product->outputs[0]->type;
    for (int back = 1; back <= 2; back++)
        type.dims[type.rank - back] = own->dims[own->rank - back];
    return type;
}

static kiln_status read_factor(kn_lowering *lowering, const kn_node *product, const kn_value *value,
                               factor *self) {
    KN_TRY(read_matrices(lowering, value, broadcast_input(product, 1), true, &self->source));
    self->shape = kn_choose_tile_shape(lowering->cpu->kernels, columns_of(&self->source));
    self->panel_floats = kn_panel_floats(rows_of(&self->source), self->shape->width);
    self->panels = kn_ceil_div(columns_of(&self->source), self->shape->width);
    return KILN_OK;
}

/* If a Transpose that keeps the rows whole comes next, as it does to join heads, the result is laid
 * out so that its own result is plain. */
static kiln_status write_result(kn_lowering *lowering, const kn_value *value, matrices *self) {
    const kn_node *next = kn_sole_reader(value, lowering->uses);
    const int last = value->type.rank - 1;
    *self = kn_plain_view(&value->type, NULL);
    if (next && next->op->code == KN_OP_TRANSPOSE && kn_transposed_axis(next, last) == last) {
        kn_view joined = kn_plain_view(&next->outputs[0]->type, NULL);
        for (int axis = 0; axis < last; axis++)
            self->strides[kn_transposed_axis(next, axis)] = joined.strides[axis];
    }
    KN_TRY(kn_new_slot(lowering, &value->type, &self->slot));
    kn_set_view(lowering, value, self);
    return KILN_OK;
}

static kiln_status add_step(kn_lowering *lowering, batched_step *self, kn_step step,
                            kn_task *task) {
    self->kernels = lowering->cpu->kernels;
    /* Each task packs for itself, so a matrix's rows are cut only to keep the threads even. */
    const int64_t threads = kn_pool_threads(lowering->pool), fewest_rows = 24;
    int64_t whole = kn_type_span(&self->result.type, 0, self->result.type.rank - 2) * self->blocks;
    int64_t wanted = threads == 1 ? 1 : kn_ceil_div(4 * threads, whole);
    self->chunks = KN_MAX(KN_MIN(wanted, rows_of(&self->left) / fewest_rows), 1);
    self->units = whole * self->chunks;
    self->tasks = kn_task_count(
        lowering, self->units, 200 + step.flops / (double)(self->units * 3 * self->kernels->lanes));
    step.state = self;
    kn_place places[] = {{self->left.slot},          {self->right.source.slot},
                         {self->values.source.slot}, {self->masks[0].slot},
                         {self->masks[1].slot},      {self->result.slot}};
    return kn_add_parallel_step(lowering, step, task, self->tasks, places, KN_COUNT_OF(places));
}

kiln_status kn_lower_batched_product(kn_lowering *lowering, const kn_node *node) {
    const kn_value *a = node->inputs[0], *b = node->inputs[1];
    if (a->type.rank < 2 || b->type.rank < 2 || a->type.dtype != b->type.dtype)
        return KILN_OK;
    batched_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    KN_TRY(read_matrices(lowering, a, broadcast_input(node, 0), false, &self->left));
    KN_TRY(read_factor(lowering, node, b, &self->right));
    KN_TRY(write_result(lowering, node->outputs[0], &self->result));
    kn_claim(lowering, node);
    int64_t panel_bytes = self->right.panel_floats * (int64_t)sizeof(float);
    self->blocks =
        kn_ceil_div(self->right.panels, KN_MAX(lowering->cpu->cache_size / 2 / panel_bytes, 1));
    kn_step step = {
        node->name,
        "batched product",
        kn_node_flops(node),
        .scratch_size = (size_t)(kn_ceil_div(self->right.panels, self->blocks) * panel_bytes),
    };
    return add_step(lowering, self, step, run_product);
}

kiln_status kn_lower_attention(kn_lowering *lowering, const kn_idiom *idiom) {
    const kn_attention *parts = &idiom->attention;
    batched_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    KN_TRY(read_matrices(lowering, parts->queries, broadcast_input(parts->scores, 0), false,
                         &self->left));
    KN_TRY(read_factor(lowering, parts->scores, parts->keys, &self->right));
    KN_TRY(read_factor(lowering, idiom->last, parts->values, &self->values));
    self->softmax = (kn_softmax){.length = columns_of(&self->right.source),
                                 .scale = parts->scale,
                                 .clears_nans = parts->clears_nans};
    /* They were found from the last back, and a large one swallows what is added before it. */
    for (int i = 0, found = parts->mask_count; found-- > 0; i++) {
        KN_TRY(read_matrices(lowering, parts->masks[found], *parts->masked[found], false,
                             &self->masks[i]));
        self->softmax.mask_strides[i] = row_stride(&self->masks[i]);
    }
    KN_TRY(write_result(lowering, idiom->last->outputs[0], &self->result));
    kn_claim_idiom(lowering, idiom);
    self->blocks = 1;
    int64_t floats = self->right.panels * self->right.panel_floats +
                     self->values.panels * self->values.panel_floats +
                     SCORED_ROWS * score_stride(self);
    kn_step step = {
        idiom->last->name,
        "attention",
        kn_node_flops(parts->scores) + kn_node_flops(idiom->last),
        .scratch_size = (size_t)floats * sizeof(float),
    };
    return add_step(lowering, self, step, run_attention);
}
