/* A network's first convolution has few input channels, so a tap is too short a run for the
 * product. Where there is no padding, a whole filter row is one run. So the input is padded as it
 * is converted to channels-last. */
#include <string.h>

#include "cpu/conv.h"

typedef struct padded_step {
    const kn_kernels *kernels;
    kn_view input;
    kn_place output;
    kn_window_axis height, width;
    int64_t rows, tasks; /* padded rows, over the whole batch */
} padded_step;

static int64_t padded_size(const kn_window_axis *axis) {
    return axis->pad_begin + axis->input + axis->pad_end;
}

static void copy_row(const padded_step *self, const float *from, float *to) {
    const int64_t *strides = self->input.strides, channels = self->output.stride;
    const int64_t width = self->width.input;
    if (strides[3] == channels && (channels == 1 || strides[1] == 1))
        memcpy(to, from, (size_t)(width * channels) * sizeof(float));
    else if (strides[3] == 1)
        self->kernels->transpose(from, strides[1], to, channels, channels, width);
    else
        for (int64_t x = 0; x < width; x++)
            for (int64_t c = 0; c < channels; c++)
                to[x * channels + c] = from[x * strides[3] + c * strides[1]];
}

static void run_padded(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_job *job = context;
    const padded_step *self = job->state;
    const kn_window_axis *h = &self->height, *w = &self->width;
    const int64_t channels = self->output.stride, row_floats = padded_size(w) * channels;
    const float *input =
        kn_place_address(job->frame, (kn_place){self->input.slot, self->input.offset});
    int64_t end = kn_part_start(self->rows, self->tasks, task + 1);
    for (int64_t row = kn_part_start(self->rows, self->tasks, task); row < end; row++) {
        float *to = kn_place_address(job->frame, self->output) + row * row_floats;
        int64_t image = row / padded_size(h), y = row % padded_size(h) - h->pad_begin;
        memset(to, 0, (size_t)row_floats * sizeof(float));
        if (y >= 0 && y < h->input)
            copy_row(self, input + image * self->input.strides[0] + y * self->input.strides[2],
                     to + w->pad_begin * channels);
    }
}

static bool has_narrow_padding(const kn_window_axis *axis) {
    return KN_MIN(axis->pad_begin, axis->pad_end) >= 0 &&
           KN_MAX(axis->pad_begin, axis->pad_end) <= 4;
}

bool kn_suits_padded_input(const kn_conv *conv, const kn_type *input) {
    const kn_window_axis *w = &conv->width;
    return input->rank == 4 && input->dims[1] <= 4 && conv->filter.groups == 1 &&
           conv->filter.outputs > 1 && w->kernel > 1 && w->kernel < 16 && w->dilation == 1 &&
           w->pad_begin + w->pad_end > 0 && has_narrow_padding(w) &&
           has_narrow_padding(&conv->height);
}

kiln_status kn_read_padded(kn_lowering *lowering, const kn_value *input, kn_conv *conv) {
    padded_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (padded_step){lowering->cpu->kernels, .output.stride = conv->filter.inputs,
                          .height = conv->height, .width = conv->width};
    kn_type padded = input->type;
    kn_window_axis *axes[] = {&conv->height, &conv->width};
    for (int i = 0; i < 2; i++) {
        padded.dims[2 + i] = axes[i]->input = padded_size(axes[i]);
        axes[i]->pad_begin = axes[i]->pad_end = 0;
    }
    KN_TRY(kn_read_view(lowering, input, &self->input));
    KN_TRY(kn_new_slot(lowering, &padded, &self->output.slot));
    conv->input = self->output;
    self->rows = conv->batch * conv->height.input;
    self->tasks = kn_task_count(lowering, self->rows, (double)(padded.dims[1] * padded.dims[3]));
    return kn_add_parallel_step(lowering, (kn_step){input->name, "to channels-last", .state = self},
                                run_padded, self->tasks,
                                (kn_place[]){{self->input.slot}, self->output}, 2);
}
