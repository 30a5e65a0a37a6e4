/* Resizing along the last two axes. Each input row is stretched once, into a small ring, and an
 * output row is a blend of those. A plain value is treated as images of one channel, with the same
 * arithmetic. */
#include "ops/resize.h"
#include "cpu/lowering.h"

enum { MOST_TAPS = 16 };

/* As kn_blend takes them. */
typedef struct axis_taps {
    int64_t input, output, count;
    int64_t *offsets;
    float *weights;
} axis_taps;

typedef struct resize_step {
    const kn_kernels *kernels;
    kn_place input, output;
    axis_taps down, across;
    int64_t channels, rows, tasks; /* output rows, over all images */
} resize_step;

static void stretch(const resize_step *self, const float *row, float *target) {
    const axis_taps *taps = &self->across;
    if (self->channels == 1 && taps->count == 1)
        for (int64_t x = 0; x < taps->output; x++)
            target[x] = row[taps->offsets[x]] * taps->weights[x];
    else
        self->kernels->blend(&(kn_blend){row, taps->offsets, taps->weights, taps->output,
                                         taps->count, self->channels, target, self->channels});
}

static void run_resize(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const resize_step *self = job->state;
    const axis_taps *down = &self->down;
    const int64_t width = self->across.output, row_floats = width * self->channels;
    const float *input = kn_place_address(job->frame, self->input);
    float *ring = kn_frame_scratch(job->frame, thread);
    int64_t held[MOST_TAPS] = {0}, offsets[MOST_TAPS] = {0}; /* a held row's number, plus 1 */
    int64_t end = kn_part_start(self->rows, self->tasks, task + 1);
    for (int64_t row = kn_part_start(self->rows, self->tasks, task); row < end; row++) {
        int64_t first = row % down->output * down->count;
        const float *weights = down->weights + first;
        /* The rows of one blend are neighbours, so no two want the same place. */
        for (int64_t t = 0; t < down->count && (t == 0 || weights[t] != 0); t++) {
            int64_t source = row / down->output * down->input + down->offsets[first + t];
            int64_t place = source % down->count;
            offsets[t] = place * row_floats;
            if (held[place] != source + 1)
                stretch(self, input + source * self->across.input * self->input.stride,
                        ring + offsets[t]);
            held[place] = source + 1;
        }
        float *output =
            kn_place_address(job->frame, self->output) + row * width * self->output.stride;
        int64_t runs = self->output.stride == self->channels ? 1 : width;
        for (int64_t x = 0; x < runs; x++)
            self->kernels->blend(&(kn_blend){ring + x * self->channels, offsets, weights, 1,
                                             down->count, runs == 1 ? row_floats : self->channels,
                                             output + x * self->output.stride});
    }
}

/* Taps of no weight are dropped, so that they spread no NaN. */
static kiln_status make_taps(kn_lowering *lowering, const kn_node *node, const kn_resize_taps *all,
                             int axis, int64_t stride, axis_taps *self) {
    const kn_resize_taps *taps = &all[axis];
    *self = (axis_taps){node->inputs[0]->type.dims[axis], node->outputs[0]->type.dims[axis],
                        taps->count};
    size_t count = (size_t)(self->output * self->count);
    self->offsets = kn_lowering_alloc(lowering, count, sizeof *self->offsets);
    self->weights = kn_lowering_alloc(lowering, count, sizeof *self->weights);
    if (!self->offsets || !self->weights)
        return KILN_ERROR_MEMORY;
    for (int64_t first = 0; first < (int64_t)count; first += self->count) {
        for (int64_t i = first, kept = first; i < first + self->count; i++) {
            if ((float)taps->weight[i] == 0)
                continue;
            self->offsets[kept] = taps->index[i] * stride;
            self->weights[kept++] = (float)taps->weight[i];
        }
    }
    return KILN_OK;
}

kiln_status kn_lower_resize(kn_lowering *lowering, const kn_node *node) {
    const kn_value *x = node->inputs[0], *y = node->outputs[0];
    const int rank = x->type.rank;
    if (rank < 2 || !kn_node_has_constant_parameters(node) ||
        node->attrs.resize.coordinates == KN_RESIZE_CROP)
        return KILN_OK;
    kn_call call;
    kn_resize_taps taps[KN_MAX_RANK];
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_resize_tables(&call, &lowering->scratch, taps));
    for (int axis = 0; axis < rank; axis++)
        if (axis < rank - 2 ? !taps[axis].identity : taps[axis].count > MOST_TAPS)
            return KILN_OK;
    resize_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (resize_step){lowering->cpu->kernels, {.stride = 1}, {.stride = 1}, .channels = 1};
    /* An output has to be plain, and it is cheaper to convert the smaller side. */
    bool grows_into_output =
        lowering->uses[y->id].is_output && kn_type_count(&y->type) > 4 * kn_type_count(&x->type);
    if (rank >= 4 && kn_home_of(lowering, x)->image.slot && !grows_into_output) {
        self->channels = kn_channels_of(&x->type);
        KN_TRY(kn_read_image(lowering, x, &self->input));
        KN_TRY(kn_write_image(lowering, y, &self->output));
    } else {
        KN_TRY(kn_read_plain(lowering, x, &self->input.slot));
        KN_TRY(kn_write_plain(lowering, y, &self->output.slot));
    }
    KN_TRY(make_taps(lowering, node, taps, rank - 2, 1, &self->down));
    KN_TRY(make_taps(lowering, node, taps, rank - 1, self->input.stride, &self->across));
    kn_claim(lowering, node);
    int64_t row_floats = self->across.output * self->channels;
    self->rows = (int64_t)kn_type_count(&y->type) / row_floats;
    self->tasks = kn_task_count(lowering, self->rows, (double)row_floats / 2);
    kn_step step = {node->name, "resize", .state = self,
                    .scratch_size = (size_t)(self->down.count * row_floats) * sizeof(float)};
    return kn_add_parallel_step(lowering, step, run_resize, self->tasks,
                                (kn_place[]){self->input, self->output}, 2);
}
