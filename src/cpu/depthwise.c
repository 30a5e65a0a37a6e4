#include "cpu/depthwise.h"

/* The kernel that reuses inputs along a row, if there is one for this layer. */
static kn_depthwise_kernel *sliding_kernel(const kn_kernels *kernels, const kn_conv *conv) {
    const kn_window_axis *w = &conv->width;
    int64_t group = conv->filter.inputs;
    if (w->stride > (w->dilation > 1 ? 1 : 2) || w->dilation > KN_MAX(w->output / 4, 1))
        return NULL;
    if (group == 1 && (w->kernel == 3 || w->kernel == 5))
        return (w->kernel == 3 ? kernels->depthwise_3 : kernels->depthwise_5)[w->stride - 1];
    if (group == 1 && w->kernel == 7 && w->stride == 1)
        return kernels->depthwise_7;
    bool fills_vectors = (group == 4 || group == 8 || group == 16) && group <= kernels->lanes;
    return fills_vectors && w->kernel == 3 ? kernels->grouped_3[group / 8][w->stride - 1] : NULL;
}

static kn_depthwise_kernel *rolling_kernel(const kn_kernels *kernels, const kn_conv *conv) {
    const kn_window_axis *h = &conv->height, *w = &conv->width;
    bool suits = conv->filter.inputs == 1 && h->kernel == 3 && w->kernel == 3 && h->dilation == 1 &&
                 w->dilation == 1 && h->stride == w->stride && sliding_kernel(kernels, conv);
    return suits ? kernels->rolling_3x3[w->stride - 1] : NULL;
}

bool kn_suits_depthwise(const kn_kernels *kernels, const kn_conv *conv) {
    const kn_filter *filter = &conv->filter;
    return filter->outputs == filter->groups * filter->inputs &&
           (filter->inputs == 1 || (filter->groups > 1 && sliding_kernel(kernels, conv)));
}

kiln_status kn_prepare_depthwise(kn_lowering *lowering, const kn_conv *conv,
                                 kn_depthwise_layer *layer) {
    const kn_kernels *kernels = lowering->cpu->kernels;
    const kn_window_axis *w = &conv->width;
    *layer = (kn_depthwise_layer){
        .kernel = kernels->depthwise_1,
        .height = conv->height,
        .width = *w,
        .pieces = w->kernel,
        .span = KN_DEPTHWISE_PIXELS,
        .step = w->stride,
        .spacing = 1,
        .channels = conv->filter.outputs,
        .zeros = kn_channel_array(lowering, conv->filter.outputs, 0),
    };
    if (!layer->zeros)
        return KILN_ERROR_MEMORY;
    if (sliding_kernel(kernels, conv)) {
        kn_depthwise_kernel *rolling = rolling_kernel(kernels, conv);
        layer->rolls = rolling != NULL;
        layer->kernel = rolling ? rolling : sliding_kernel(kernels, conv);
        layer->pieces = 1;
        layer->step = layer->spacing = w->dilation;
        layer->span = (KN_DEPTHWISE_PIXELS - 1) * w->stride + w->kernel;
    }
    kn_filter filter = conv->filter;
    filter.groups = 1;
    return kn_pack(lowering, &filter, kn_panel_form(&filter, kernels->lanes), &layer->weights);
}

static void fill_table(const kn_depthwise_layer *layer, const float *const *rows, int64_t count,
                       int64_t stride, int64_t x, const float **entry) {
    const int64_t span = layer->span, step = layer->step;
    const uint64_t width = (uint64_t)layer->width.input;
    const float *zeros = layer->zeros;
    for (int64_t ky = 0; ky < count; ky++) {
        const float *row = rows[ky];
        for (int64_t piece = 0; piece < layer->pieces; piece++) {
            int64_t column = kn_window_position(&layer->width, x, piece);
            for (int64_t i = 0; i < span; i++, column += step)
                *entry++ = row && (uint64_t)column < width ? row + column * stride : zeros;
        }
    }
}

/* Output rows that one call of the kernel covers from top to bottom. */
static void sweep_across(const kn_depthwise_layer *layer, const float *const *inputs,
                         int64_t stride, int64_t rows, const kn_sink *sink, const float **table) {
    const int64_t input_rows = kn_depthwise_input_rows(layer, rows);
    const kn_window_axis *w = &layer->width;
    const int64_t spacing = layer->spacing, reach = (layer->span - 1) * layer->step;
    kn_depthwise job = {table,
                        .filter_rows = layer->height.kernel * layer->pieces,
                        .channels = layer->channels,
                        .weights = layer->weights,
                        .sink = *sink,
                        .rows = rows,
                        .row_pixels = w->output};
    job.sink.output_stride *= spacing;
    job.sink.residual_stride *= spacing;
    bool has_all_rows = true;
    for (int64_t ky = 0; ky < input_rows; ky++)
        has_all_rows = has_all_rows && inputs[ky];
    int64_t filled = -1; /* the table's pixel, if it touches no padding and so can be moved along */
    for (int64_t phase = 0; phase < spacing; phase++) {
        int64_t left = spacing == 1 ? w->output : kn_ceil_div(w->output - phase, spacing);
        for (int64_t x = phase; left > 0; x += KN_DEPTHWISE_PIXELS * spacing) {
            bool is_inside = has_all_rows && kn_window_position(w, x, 0) >= 0 &&
                             kn_window_position(w, x, layer->pieces - 1) + reach < w->input;
            if (!is_inside || filled < 0) {
                fill_table(layer, inputs, input_rows, stride, x, table);
                filled = is_inside ? x : -1;
            }
            job.offset = is_inside ? (x - filled) * w->stride * stride : 0;
            job.pixels = (int)KN_MIN(left, KN_DEPTHWISE_PIXELS);
            job.sink.output = sink->output + x * sink->output_stride;
            if (sink->residual)
                job.sink.residual = sink->residual + x * sink->residual_stride;
            layer->kernel(&job);
            left -= job.pixels;
        }
    }
}

void kn_depthwise_rows(const kn_depthwise_layer *layer, const float *const *inputs, int64_t stride,
                       int64_t rows, const kn_sink *sink, const float **table) {
    const int64_t together = layer->rolls ? rows : 1;
    for (int64_t y = 0; y < rows; y += together) {
        kn_sink own = kn_sink_at(sink, y * layer->width.output, 0);
        sweep_across(layer, inputs + y * layer->height.stride, stride, together, &own, table);
    }
}

typedef struct depthwise_step {
    kn_conv conv;
    kn_depthwise_layer layer;
    int64_t rows, tasks; /* output rows, over the whole batch */
    int64_t tallest;     /* the most that go together */
} depthwise_step;

static void run_depthwise(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const depthwise_step *self = job->state;
    const kn_conv *conv = &self->conv;
    const kn_window_axis *h = &conv->height;
    const float *input = kn_place_address(job->frame, conv->input);
    const float **rows = kn_frame_scratch(job->frame, thread);
    kn_sink sink = kn_outlet_sink(&conv->outlet, job->frame);
    int64_t row_floats = conv->width.input * conv->input.stride;
    int64_t end = kn_part_start(self->rows, self->tasks, task + 1);
    for (int64_t row = kn_part_start(self->rows, self->tasks, task), count; row < end;
         row += count) {
        count = kn_next_strip(row, end, h->output, self->tallest);
        const float *image = input + row / h->output * h->input * row_floats;
        const int64_t input_rows = kn_depthwise_input_rows(&self->layer, count);
        for (int64_t ky = 0; ky < input_rows; ky++) {
            int64_t y = kn_window_position(h, row % h->output, ky);
            rows[ky] = y >= 0 && y < h->input ? image + y * row_floats : NULL;
        }
        kn_sink row_sink = kn_sink_at(&sink, row * conv->width.output, 0);
        kn_depthwise_rows(&self->layer, rows, conv->input.stride, count, &row_sink,
                          rows + input_rows);
    }
}

kiln_status kn_add_depthwise(kn_lowering *lowering, const kn_conv *conv) {
    depthwise_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    self->conv = *conv;
    KN_TRY(kn_prepare_depthwise(lowering, conv, &self->layer));
    self->rows = conv->batch * conv->height.output;
    self->tasks =
        kn_task_count(lowering, self->rows,
                      conv->flops / (double)(self->rows * 2 * lowering->cpu->kernels->lanes));
    /* More rows at once would crowd the first-level cache when the channels are a power of two. */
    self->tallest = self->layer.rolls ? 4 : 1;
    int64_t pointers = kn_depthwise_input_rows(&self->layer, self->tallest) +
                       kn_depthwise_table_size(&self->layer, self->tallest);
    kn_step step = {
        .kernel = conv->filter.inputs == 1 ? "depthwise" : "grouped",
        .scratch_size = (size_t)pointers * sizeof(float *),
        .state = self,
    };
    return kn_add_conv_step(lowering, conv, step, run_depthwise, self->tasks);
}
