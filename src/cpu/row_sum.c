/* A dense layer for one row of inputs, many of which a ReLU has set to zero. Memory is its limit,
 * so it keeps each input's weights in one long row, and never fetches the rows of the zeros. */
#include <string.h>

#include "cpu/conv.h"

#define LISTED_ROWS 1024 /* for each call of the kernel */
#define PACKED_DEPTH 256 /* inputs in each packing task */

typedef struct row_sum_step {
    const kn_kernels *kernels;
    kn_conv conv;
    const float *weights; /* the biases, and then a row for each tap and input */
    int64_t columns, row_bytes, tasks;
} row_sum_step;

bool kn_suits_row_sum(const kn_cpu *cpu, const kn_conv *conv) {
    /* The processor's prefetcher would run from one short row into the next, wanted or not. */
    const int64_t shortest_row = 512;
    return cpu->may_reorder && conv->is_rectified && conv->batch == 1 &&
           conv->filter.outputs >= shortest_row;
}

static void pack_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const kn_packing *packing = context;
    const row_sum_step *self = packing->context;
    const kn_filter *filter = packing->filter;
    const int64_t size = self->conv.keeps_halves ? sizeof(kn_half) : sizeof(float);
    if (task == 0) {
        memset(packing->packed, 0, (size_t)self->columns * sizeof(float));
        memcpy(packing->packed, packing->biases, (size_t)filter->outputs * sizeof(float));
    }
    kn_range depth = {task * PACKED_DEPTH,
                      KN_MIN((task + 1) * PACKED_DEPTH, filter->inputs * filter->taps)};
    char *rows = (char *)(packing->packed + self->columns);
    for (int64_t first = 0; first < filter->outputs; first += packing->width)
        kn_pack_rows(packing, (kn_range){first, KN_MIN(first + packing->width, filter->outputs)},
                     depth, self->conv.keeps_halves, rows + first * size, self->row_bytes);
}

static void run_columns(const void *context, int64_t task, int thread) {
    const kn_job *job = context;
    const row_sum_step *self = job->state;
    const kn_conv *conv = &self->conv;
    const int64_t units = self->columns / KN_SUMMED_COLUMNS, inputs = conv->filter.inputs;
    const int64_t size = conv->keeps_halves ? sizeof(kn_half) : sizeof(float);
    int64_t first = kn_part_start(units, self->tasks, task) * KN_SUMMED_COLUMNS;
    int64_t end = kn_part_start(units, self->tasks, task + 1) * KN_SUMMED_COLUMNS;
    int64_t *rows = kn_frame_scratch(job->frame, thread);
    float *factors = (float *)(rows + LISTED_ROWS), *sums = factors + LISTED_ROWS;
    kn_row_sum sum = {
        .weights = (const char *)(self->weights + self->columns) + first * size,
        .row_bytes = self->row_bytes,
        .is_half = conv->keeps_halves,
        .rows = rows,
        .factors = factors,
        .columns = end - first,
        .sums = sums,
    };
    memset(sums, 0, (size_t)sum.columns * sizeof(float));
    const float *input = kn_place_address(job->frame, conv->input);
    for (int64_t tap = 0; tap < conv->filter.taps; tap++) {
        for (int64_t c = 0; c < inputs; c++) {
            float factor = input[tap * conv->input.stride + c];
            rows[sum.count] = tap * inputs + c;
            factors[sum.count] = factor;
            sum.count += factor != 0;
            if (sum.count == LISTED_ROWS) {
                self->kernels->sum_rows(&sum);
                sum.count = 0;
            }
        }
    }
    self->kernels->sum_rows(&sum);
    kn_sink sink = kn_outlet_sink(&conv->outlet, job->frame);
    self->kernels->map(&(kn_element_map){
        .kind = KN_MAP_ADD,
        .operands = {sums, self->weights + first, sums},
        .pixels = 1,
        .channels = KN_MIN(end, conv->filter.outputs) - first,
        .sink = kn_sink_at(&sink, 0, first),
    });
}

kiln_status kn_add_row_sum(kn_lowering *lowering, const kn_conv *conv) {
    row_sum_step *self = kn_lowering_alloc(lowering, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    const int64_t size = conv->keeps_halves ? sizeof(kn_half) : sizeof(float), line = 64;
    const int64_t widest_task = 4096; /* whose sums stay in the first-level cache */
    int64_t depth = conv->filter.inputs * conv->filter.taps;
    int64_t units = kn_ceil_div(conv->filter.outputs, KN_SUMMED_COLUMNS);
    *self = (row_sum_step){lowering->cpu->kernels, *conv, .columns = units * KN_SUMMED_COLUMNS};
    self->row_bytes =
        (self->columns * size / line | 1) * line; /* to spread over the cache's sets */
    int64_t threads = KN_MIN(kn_pool_threads(lowering->pool),
                             kn_task_count(lowering, units, (double)(depth * KN_SUMMED_COLUMNS)));
    self->tasks = KN_MIN(kn_round_up(kn_ceil_div(self->columns, widest_task), threads), units);
    kn_packed_form form = {
        .name = conv->keeps_halves ? "float16 rows" : "rows",
        .width = KN_SUMMED_COLUMNS,
        .floats = self->columns + depth * self->row_bytes / (int64_t)sizeof(float),
        .tasks = kn_ceil_div(depth, PACKED_DEPTH),
        .pack = pack_rows,
        .context = self,
    };
    KN_TRY(kn_pack(lowering, &conv->filter, form, &self->weights));
    int64_t floats = LISTED_ROWS + kn_ceil_div(units, self->tasks) * KN_SUMMED_COLUMNS;
    kn_step step = {
        .kernel = conv->keeps_halves ? "row sum, float16" : "row sum",
        .scratch_size = LISTED_ROWS * sizeof(int64_t) + (size_t)floats * sizeof(float),
        .state = self,
    };
    return kn_add_conv_step(lowering, conv, step, run_columns, self->tasks);
}
