/* Pooling over windows, and the mean over a whole image. */
#include "cpu/lowering.h"
#include "ops/reduce.h"
#include "ops/window.h"

typedef struct pool_step {
    const kn_kernels *kernels;
    kn_window_axis height, width;
    bool is_max, count_padding;
    kn_place input, output;
    int64_t channels, rows; /* output rows, over the whole batch */
    int64_t row_parts, channel_parts;
} pool_step;

/* Channels are cut between tasks at multiples of this. */
#define CHANNEL_BLOCK 64

static void pool_row(const pool_step *self, const float *image, int64_t y, kn_pooling *job) {
    const kn_window_axis *h = &self->height, *w = &self->width;
    kn_range rows = kn_window_taps(h, y);
    int64_t row_divisor = kn_window_divisor(h, y, self->count_padding);
    job->rows = rows.end - rows.begin;
    for (int64_t x = 0; x < w->output;
         x += job->pixels, job->output += job->pixels * job->output_stride) {
        int64_t room = w->input - 1 - kn_window_position(w, x, w->kernel - 1);
        bool inside = kn_window_position(w, x, 0) >= 0 && room >= 0;
        job->pixels = inside ? KN_MIN(room / w->stride + 1, w->output - x) : 1;
        kn_range columns = inside ? (kn_range){0, w->kernel} : kn_window_taps(w, x);
        job->columns = columns.end - columns.begin;
        job->input = image;
        if (job->rows && job->columns)
            job->input += (kn_window_position(h, y, rows.begin) * w->input +
                           kn_window_position(w, x, columns.begin)) *
                          self->input.stride;
        if (self->is_max) {
            self->kernels->max_pool(job);
        } else {
            int64_t divisor =
                row_divisor * (inside ? w->kernel : kn_window_divisor(w, x, self->count_padding));
            self->kernels->average_pool(job, (float)KN_MAX(divisor, 1));
        }
    }
}

static void run_pool(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const pool_step *self = job->state;
    const kn_window_axis *h = &self->height, *w = &self->width;
    int64_t blocks = kn_ceil_div(self->channels, CHANNEL_BLOCK), part = task % self->channel_parts;
    int64_t channel = kn_part_start(blocks, self->channel_parts, part) * CHANNEL_BLOCK;
    int64_t channel_end = kn_part_start(blocks, self->channel_parts, part + 1) * CHANNEL_BLOCK;
    const float *input = kn_place_address(job->frame, self->input) + channel;
    float *output = kn_place_address(job->frame, self->output) + channel;
    kn_pooling pooling = {
        .row_stride = h->dilation * w->input * self->input.stride,
        .column_stride = w->dilation * self->input.stride,
        .input_stride = w->stride * self->input.stride,
        .output_stride = self->output.stride,
        .channels = KN_MIN(channel_end, self->channels) - channel,
    };
    part = task / self->channel_parts;
    int64_t end = kn_part_start(self->rows, self->row_parts, part + 1);
    for (int64_t row = kn_part_start(self->rows, self->row_parts, part); row < end; row++) {
        pooling.output = output + row * w->output * self->output.stride;
        pool_row(self, input + row / h->output * h->input * w->input * self->input.stride,
                 row % h->output, &pooling);
    }
}

static kiln_status add_pool(kn_lowering *lowering, const kn_node *node, kn_window_axis height,
                            kn_window_axis width, const char *kernel) {
    /* The rounding error of a float32 sum grows with its length; the reference sums in double. */
    const int64_t longest_sum = 1024;
    if (node->op->code != KN_OP_MAX_POOL && KN_MAX(height.kernel, width.kernel) > longest_sum)
        return KILN_OK;
    const kn_type *type = &node->inputs[0]->type;
    pool_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (pool_step){
        .kernels = lowering->cpu->kernels,
        .height = height,
        .width = width,
        .is_max = node->op->code == KN_OP_MAX_POOL,
        .count_padding =
            node->op->code == KN_OP_AVERAGE_POOL && node->attrs.window.count_include_pad,
        .channels = kn_channels_of(type),
        .rows = type->dims[0] * height.output,
    };
    KN_TRY(kn_read_image(lowering, node->inputs[0], &self->input));
    KN_TRY(kn_write_image(lowering, node->outputs[0], &self->output));
    kn_claim(lowering, node);

    int64_t blocks = kn_ceil_div(self->channels, CHANNEL_BLOCK);
    double taps = (double)height.kernel * (double)width.kernel;
    int64_t tasks =
        kn_task_count(lowering, self->rows * blocks,
                      (double)(width.output * KN_MIN(self->channels, CHANNEL_BLOCK)) * taps / 4);
    self->row_parts = KN_MIN(tasks, self->rows);
    self->channel_parts = tasks / self->row_parts;
    return kn_add_parallel_step(lowering, (kn_step){node->name, kernel, .state = self}, run_pool,
                                self->row_parts * self->channel_parts,
                                (kn_place[]){self->input, self->output}, 2);
}

kiln_status kn_lower_pool(kn_lowering *lowering, const kn_node *node) {
    const kn_window_attrs *attrs = &node->attrs.window;
    if (node->inputs[0]->type.rank > 4)
        return KILN_OK;
    kn_window window;
    KN_TRY(kn_window_resolve(attrs, &node->inputs[0]->type, attrs->kernel_shape.at, &window));
    return add_pool(lowering, node, window.axes[1], window.axes[2],
                    node->op->code == KN_OP_MAX_POOL ? "max pool" : "average pool");
}

kiln_status kn_lower_mean(kn_lowering *lowering, const kn_node *node) {
    const kn_type *type = &node->inputs[0]->type;
    if (type->rank < 4 || !kn_node_has_constant_parameters(node))
        return kn_lower_reduction(lowering, node);
    kn_call call;
    unsigned axes;
    KN_TRY(kn_node_call(node, &lowering->scratch, &call));
    KN_TRY(kn_reduced_axes(&call, &axes));
    int64_t width = type->dims[type->rank - 1];
    if (axes == (1u << type->rank) - 4) /* all but the batch and the channels */
        KN_TRY(add_pool(lowering, node, kn_whole_axis(kn_plane_of(type) / width),
                        kn_whole_axis(width), "global average"));
    return lowering->lowered[node->id] ? KILN_OK : kn_lower_reduction(lowering, node);
}
