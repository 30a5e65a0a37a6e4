/* Winograd's transforms of patches, tiles and filters: those of a line, down and then across. */
#include "cpu/kernels/winograd_line.inc"

#define LARGEST_TILE 7

/* F(m, r) along one axis. */
typedef struct line_form {
    int m, r, n;
} line_form;

/* A patch or tile is transformed one line at a time, for so many channels, by way of a buffer. Only
 * a line's few cache lines are then in use at once: all of a patch's would fall into the same sets.
 */
#define CHUNK 64
#define LINE_FLOATS 16

/* Any address is safe. */
INLINE void prefetch_at(const float *start, int64_t index) {
    __builtin_prefetch((const void *)((uintptr_t)start + (uintptr_t)index * sizeof(float)), 0, 2);
}

/* One vector of the line whose pixels are `step` apart in the job's list. */
INLINE void input_vector(int n, bool is_affine, const kn_winograd_input *job,
                         const float *const *pixels, int64_t first, int64_t step, int64_t channel,
                         int64_t count, float *target, int64_t stride) {
    vec line[LONGEST_LINE] = {0}, result[LONGEST_LINE];
    UNROLL
    for (int i = 0; i < n; i++) {
        line[i] = vec_load_upto(pixels[i] + channel, count);
        if (is_affine)
            line[i] = vec_fma(line[i], vec_load(job->scales + channel),
                              vec_load(job->shifts[first + i * step] + channel));
    }
    input_line(n, line, result);
    UNROLL
    for (int i = 0; i < n; i++, target += stride)
        vec_store(target, result[i]);
}

INLINE void read_line(int n, const kn_winograd_input *job, int64_t first, int64_t step,
                      int64_t channel, int64_t end, float *target, int64_t stride) {
    const float *pixels[LONGEST_LINE];
    const int64_t ahead = end < job->channels ? CHUNK : job->ahead - channel;
    UNROLL
    for (int i = 0; i < n; i++)
        pixels[i] = job->pixels[first + i * step];
    for (int64_t c = channel; c < end; c += LANES, target += LANES) {
        if (c % LINE_FLOATS == 0) {
            UNROLL
            for (int i = 0; i < n; i++)
                prefetch_at(pixels[i], c + ahead);
        }
        if (c + LANES > end)
            input_vector(n, job->scales, job, pixels, first, step, c, (end - c) % LANES, target,
                         stride);
        else if (job->scales)
            input_vector(n, true, job, pixels, first, step, c, LANES, target, stride);
        else
            input_vector(n, false, job, pixels, first, step, c, LANES, target, stride);
    }
}

INLINE void winograd_input(line_form down, line_form across, const kn_winograd_input *job) {
    const int64_t stride = job->stride;
    if (down.n == 1 || across.n == 1) {
        read_line(down.n * across.n, job, 0, 1, 0, job->channels, job->target, stride);
        return;
    }
    _Alignas(64) float half[KN_MAX_WINOGRAD_POINTS * CHUNK];
    const int64_t row_floats = (int64_t)across.n * CHUNK;
    for (int64_t channel = 0; channel < job->channels; channel += CHUNK) {
        int64_t count = job->channels - channel < CHUNK ? job->channels - channel : CHUNK;
        for (int64_t x = 0; x < across.n; x++)
            read_line(down.n, job, x, across.n, channel, channel + count, half + x * CHUNK,
                      row_floats);
        for (int64_t y = 0; y < down.n; y++) {
            for (int64_t c = 0; c < count; c += LANES) {
                vec line[LONGEST_LINE] = {0}, result[LONGEST_LINE];
                UNROLL
                for (int64_t x = 0; x < across.n; x++)
                    line[x] = vec_load(half + y * row_floats + x * CHUNK + c);
                input_line(across.n, line, result);
                float *target = job->target + y * across.n * stride + channel + c;
                if (c % LINE_FLOATS == 0) {
                    UNROLL
                    for (int64_t x = 0; x < across.n; x++)
                        prefetch_at(target, x * stride + CHUNK);
                }
                UNROLL
                for (int x = 0; x < across.n; x++, target += stride)
                    vec_store(target, result[x]);
            }
        }
    }
}

INLINE void output_vector(line_form form, const float *sums, int64_t stride, vec *result) {
    vec line[LONGEST_LINE] = {0};
    UNROLL
    for (int i = 0; i < form.n; i++, sums += stride)
        line[i] = vec_load(sums);
    output_line(form.n, form.m, line, result);
}

/* `pixels` pixels from a line of sums. With `pools`, the next line follows it. */
INLINE void write_line(line_form form, bool pools, const float *sums, int64_t stride,
                       const float *biases, const kn_sink *place, int pixels, int64_t count) {
    const kn_sink sink = *place; /* a copy, which the stores below cannot alias */
    const int length = pools ? form.m / 2 : form.m;
    for (int64_t c = 0; c < count; c += LANES) {
        vec result[LARGEST_TILE], next[LARGEST_TILE], bias = vec_load(biases + c);
        output_vector(form, sums + c, stride, result);
        if (pools)
            output_vector(form, sums + form.n * stride + c, stride, next);
        UNROLL
        for (int64_t i = 0; i < length; i++) {
            if (pools)
                result[i] = vec_max(vec_max(result[2 * i], result[2 * i + 1]),
                                    vec_max(next[2 * i], next[2 * i + 1]));
            result[i] += bias;
        }
        if (c % LINE_FLOATS == 0) {
            UNROLL
            for (int64_t i = 0; i < length; i++)
                prefetch_at(sink.output, (length + i) * sink.output_stride + c);
        }
        drain(result, length, 1, &sink, c, pixels, count - c);
    }
    finish_sink(&sink, pixels < length ? pixels : length, count);
}

INLINE void winograd_output(line_form down, line_form across, const kn_winograd_output *job) {
    const int64_t stride = job->stride;
    if (down.n == 1 || across.n == 1) {
        kn_sink sink = job->sink;
        sink.output_stride *= down.n == 1 ? 1 : job->image_width;
        sink.residual_stride *= down.n == 1 ? 1 : job->image_width;
        write_line(down.n == 1 ? across : down, false, job->sums, stride, job->biases, &sink,
                   down.n == 1 ? job->columns : job->rows, job->channels);
        return;
    }
    _Alignas(64) float half[KN_MAX_WINOGRAD_POINTS * CHUNK];
    const int64_t row_floats = (int64_t)across.n * CHUNK;
    for (int64_t channel = 0; channel < job->channels; channel += CHUNK) {
        int64_t count = job->channels - channel < CHUNK ? job->channels - channel : CHUNK;
        for (int64_t x = 0; x < across.n; x++) {
            for (int64_t c = 0; c < count; c += LANES) {
                const float *sums = job->sums + x * stride + channel + c;
                vec result[LARGEST_TILE];
                output_vector(down, sums, across.n * stride, result);
                UNROLL
                for (int64_t y = 0; y < down.m; y++)
                    vec_store(half + y * row_floats + x * CHUNK + c, result[y]);
            }
        }
        for (int64_t y = 0; y < job->rows; y++) {
            kn_sink sink = kn_sink_at(&job->sink, y * job->image_width, channel);
            if (down.m % 2 == 0 && across.m % 2 == 0 && job->pools)
                write_line(across, true, half + 2 * y * row_floats, CHUNK, job->biases + channel,
                           &sink, job->columns, count);
            else
                write_line(across, false, half + y * row_floats, CHUNK, job->biases + channel,
                           &sink, job->columns, count);
        }
    }
}

INLINE void winograd_filter(line_form down, line_form across, const kn_winograd_filter *job) {
    const int64_t stride = job->stride, width = job->width;
    for (int64_t c = 0; c < width; c += LANES) {
        vec half[LONGEST_LINE][LONGEST_LINE], line[LONGEST_LINE] = {0}, result[LONGEST_LINE];
        UNROLL
        for (int64_t x = 0; x < across.r; x++) {
            UNROLL
            for (int64_t y = 0; y < down.r; y++)
                line[y] = vec_load(job->taps + (y * across.r + x) * width + c) *
                          vec_load(job->scales + c);
            filter_line(down.n, down.r, line, result);
            UNROLL
            for (int y = 0; y < down.n; y++)
                half[y][x] = result[y];
        }
        float *target = job->target + c;
        UNROLL
        for (int y = 0; y < down.n; y++) {
            filter_line(across.n, across.r, half[y], result);
            UNROLL
            for (int x = 0; x < across.n; x++, target += stride)
                vec_store(target, result[x]);
        }
    }
}

/* Each form is the tile's height and width, then the filter's. Seven divides the usual widths, but
 * 7x7 tiles round too much: one layer's error can reach a third of the promised bound. */
// clang-format off
#define FOR_EACH_WINOGRAD_FORM(apply)                                                              \
    apply(2, 2, 3, 3)                                                                              \
    apply(3, 3, 3, 3)                                                                              \
    apply(4, 4, 3, 3)                                                                              \
    apply(6, 6, 3, 3)                                                                              \
    apply(4, 7, 3, 3)                                                                              \
    apply(2, 2, 5, 5)                                                                              \
    apply(4, 4, 5, 5)                                                                              \
    apply(1, 4, 1, 3)                                                                              \
    apply(4, 1, 3, 1)                                                                              \
    apply(1, 2, 1, 7)                                                                              \
    apply(2, 1, 7, 1)
// clang-format on

#define LINE_FORM(m, r) ((line_form){m, r, (m) + (r)-1})
#define WINOGRAD_KERNEL(kind, mh, mw, rh, rw)                                                      \
    static void winograd_##kind##_##mh##mw##rh##rw(const kn_winograd_##kind *job) {                \
        winograd_##kind(LINE_FORM(mh, rh), LINE_FORM(mw, rw), job);                                \
    }
#define WINOGRAD_KERNELS(...)                                                                      \
    WINOGRAD_KERNEL(input, __VA_ARGS__)                                                            \
    WINOGRAD_KERNEL(output, __VA_ARGS__) WINOGRAD_KERNEL(filter, __VA_ARGS__)

FOR_EACH_WINOGRAD_FORM(WINOGRAD_KERNELS)

#define WINOGRAD_FORM(mh, mw, rh, rw)                                                              \
    {"Winograd F(" #mh "x" #mw "," #rh "x" #rw ")",                                                \
     {mh, rh},                                                                                     \
     {mw, rw},                                                                                     \
     winograd_input_##mh##mw##rh##rw,                                                              \
     winograd_output_##mh##mw##rh##rw,                                                             \
     winograd_filter_##mh##mw##rh##rw},
