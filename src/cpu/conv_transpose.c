/* ConvTranspose, in two steps: a matrix product gives what each input pixel adds at each tap, and
 * then each output pixel gathers its terms. */
#include "cpu/conv.h"

typedef struct gather_step {
    const kn_kernels *kernels;
    kn_window_axis height, width; /* `input` is the size of the result */
    kn_place terms;               /* [input pixels][taps][channels] */
    kn_outlet outlet;
    const float *biases, *ones;
    /* For each output row and column, its part of the offset of each term, up to a -1. */
    const int64_t *down, *across;
    int64_t channels, rows, tasks;
} gather_step;

static void run_gather(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const gather_step *self = job->state;
    const kn_window_axis *h = &self->height, *w = &self->width;
    int64_t *offsets = kn_frame_scratch(job->frame, thread);
    float *sums = (float *)(offsets + h->kernel * w->kernel);
    kn_sink sink = kn_outlet_sink(&self->outlet, job->frame);
    int64_t end = kn_part_start(self->rows, self->tasks, task + 1);
    for (int64_t row = kn_part_start(self->rows, self->tasks, task); row < end; row++) {
        const float *terms = kn_place_address(job->frame, self->terms) +
                             row / h->input * h->output * w->output * self->terms.stride;
        const int64_t *down = self->down + row % h->input * (h->kernel + 1);
        for (int64_t x = 0; x < w->input; x++) {
            kn_blend blend = {
                terms, offsets, self->ones, 1, 0, self->channels, sums + x * self->channels};
            for (const int64_t *i = down; *i >= 0; i++)
                for (const int64_t *j = self->across + x * (w->kernel + 1); *j >= 0; j++)
                    offsets[blend.taps++] = *i + *j;
            if (blend.taps)
                self->kernels->blend(&blend);
            for (int64_t c = 0; !blend.taps && c < self->channels; c++)
                blend.output[c] = 0;
        }
        self->kernels->map(&(kn_element_map){KN_MAP_ADD,
                                             {sums, self->biases, sums},
                                             {self->channels},
                                             w->input,
                                             self->channels,
                                             kn_sink_at(&sink, row * w->input, 0)});
    }
}

static const int64_t *list_terms(kn_lowering *lowering, const kn_window_axis *axis,
                                 int64_t pixel_stride, int64_t tap_stride) {
    int64_t *lists = kn_lowering_alloc(lowering, (size_t)axis->input,
                                       (size_t)(axis->kernel + 1) * sizeof *lists);
    for (int64_t at = 0; lists && at < axis->input; at++) {
        int64_t *next = lists + at * (axis->kernel + 1);
        for (int64_t tap = 0; tap < axis->kernel; tap++) {
            int64_t distance = at - kn_window_position(axis, 0, tap);
            if (distance >= 0 && distance % axis->stride == 0 &&
                distance / axis->stride < axis->output)
                *next++ = distance / axis->stride * pixel_stride + tap * tap_stride;
        }
        *next = -1;
    }
    return lists;
}

static kiln_status add_gather(kn_lowering *lowering, const kn_node *node, const kn_window *window,
                              kn_place terms) {
    const kn_type *y = &node->outputs[0]->type;
    const kn_window_axis *h = &window->axes[1], *w = &window->axes[2];
    const int64_t channels = y->dims[1], taps = h->kernel * w->kernel;
    gather_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (gather_step){
        .kernels = lowering->cpu->kernels,
        .height = *h,
        .width = *w,
        .terms = terms,
        .biases = kn_repeated_array(lowering, channels, kn_node_input(node, 2), 0),
        .ones = kn_channel_array(lowering, taps, 1),
        .down = list_terms(lowering, h, w->output * terms.stride, w->kernel * channels),
        .across = list_terms(lowering, w, terms.stride, channels),
        .channels = channels,
        .rows = y->dims[0] * h->input,
    };
    if (!self->biases || !self->ones || !self->down || !self->across)
        return KILN_ERROR_MEMORY;
    kn_tail tail = kn_find_tail(lowering, node, 1, KN_TAKES_CHANNELS);
    KN_TRY(kn_open_outlet(lowering, &tail, terms, &self->outlet));
    self->tasks = kn_task_count(lowering, self->rows, (double)(w->input * (20 + channels)));
    kn_step step = {
        node->name,
        "transposed convolution",
        .scratch_size =
            (size_t)taps * sizeof(int64_t) + (size_t)(w->input * channels) * sizeof(float),
        .state = self,
    };
    return kn_add_parallel_step(lowering, step, run_gather, self->tasks,
                                (kn_place[]){terms, self->outlet.output, self->outlet.residual}, 3);
}

kiln_status kn_lower_conv_transpose(kn_lowering *lowering, const kn_node *node) {
    const kn_type *x = &node->inputs[0]->type, *w = &node->inputs[1]->type;
    if (x->rank > 4 || node->attrs.window.group != 1 || !kn_node_has_constant_parameters(node))
        return KILN_OK;
    kn_window window;
    KN_TRY(kn_window_resolve_transposed(&node->attrs.window, x, w->dims + 2, &window));
    const int64_t pixels = x->dims[0] * kn_plane_of(x), columns = kn_type_span(w, 1, w->rank);
    if (pixels > KN_MAX_ELEMENTS / columns)
        return KILN_OK;
    kn_conv product = {
        .name = node->name,
        .flops = kn_node_flops(node),
        .filter = {node->inputs[1]->constant, columns, 1, 1, x->dims[1], .transposed = true,
                   .alpha = 1, .beta = 1, .spread = kn_plane_of(w)},
        .batch = pixels,
        .height = kn_whole_axis(1),
        .width = kn_whole_axis(1),
        .outlet.output.stride = columns,
    };
    KN_TRY(kn_read_image(lowering, node->inputs[0], &product.input));
    KN_TRY(kn_new_slot(lowering, &(kn_type){KILN_FLOAT32, 2, {pixels, columns}},
                       &product.outlet.output.slot));
    KN_TRY(kn_add_direct(lowering, &product));
    return add_gather(lowering, node, &window, product.outlet.output);
}
