/* Winograd's transforms of patches, tiles and filters: those of a line, down and then across. */
#include "cpu/kernels/winograd_line.inc"

#define LARGEST_TILE 4

/* F(m, r) along one axis. */
typedef struct line_form {
    int m, r, n;
} line_form;

INLINE void input_vector(int rows, int columns, bool is_affine, const kn_winograd_input *job,
                         int64_t channel, int64_t count) {
    const int64_t stride = job->stride;
    float *target = job->target + channel;
    vec half[LONGEST_LINE][LONGEST_LINE], line[LONGEST_LINE] = {0}, result[LONGEST_LINE];
    UNROLL
    for (int x = 0; x < columns; x++) {
        UNROLL
        for (int y = 0; y < rows; y++) {
            line[y] = vec_load_upto(job->pixels[y * columns + x] + channel, count);
            if (is_affine)
                line[y] = vec_fma(line[y], vec_load(job->scales + channel),
                                  vec_load(job->shifts[y * columns + x] + channel));
        }
        input_line(rows, line, result);
        UNROLL
        for (int y = 0; y < rows; y++)
            half[y][x] = result[y];
    }
    UNROLL
    for (int y = 0; y < rows; y++) {
        input_line(columns, half[y], result);
        UNROLL
        for (int x = 0; x < columns; x++, target += stride)
            vec_store(target, result[x]);
    }
}

INLINE void winograd_input(line_form down, line_form across, const kn_winograd_input *job) {
    const bool is_affine = job->scales != NULL;
    int64_t c = 0;
    for (; !is_affine && c + LANES <= job->channels; c += LANES)
        input_vector(down.n, across.n, false, job, c, LANES);
    for (; c + LANES <= job->channels; c += LANES)
        input_vector(down.n, across.n, true, job, c, LANES);
    if (c < job->channels)
        input_vector(down.n, across.n, is_affine, job, c, (job->channels - c) % LANES);
}

INLINE void winograd_output(line_form down, line_form across, const kn_winograd_output *job) {
    const int64_t stride = job->stride;
    kn_sink sinks[LARGEST_TILE];
    for (int y = 0; y < down.m; y++)
        sinks[y] = kn_sink_at(&job->sink, y < job->rows ? y * job->image_width : 0, 0);
    for (int64_t c = 0; c < job->channels; c += LANES) {
        vec half[LONGEST_LINE][LARGEST_TILE], line[LONGEST_LINE] = {0}, result[LARGEST_TILE];
        const float *sums = job->sums + c;
        UNROLL
        for (int y = 0; y < down.n; y++) {
            UNROLL
            for (int x = 0; x < across.n; x++, sums += stride)
                line[x] = vec_load(sums);
            output_line(across.n, across.m, line, half[y]);
        }
        vec pixels[LARGEST_TILE][LARGEST_TILE], bias = vec_load(job->biases + c);
        UNROLL
        for (int x = 0; x < across.m; x++) {
            UNROLL
            for (int y = 0; y < down.n; y++)
                line[y] = half[y][x];
            output_line(down.n, down.m, line, result);
            UNROLL
            for (int y = 0; y < down.m; y++)
                pixels[y][x] = result[y] + bias;
        }
        UNROLL
        for (int y = 0; y < down.m; y++)
            if (y < job->rows)
                drain(pixels[y], across.m, 1, &sinks[y], c, job->columns, job->channels - c);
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

/* Each form is the tile's height and width, then the filter's. */
// clang-format off
#define FOR_EACH_WINOGRAD_FORM(apply)                                                              \
    apply(2, 2, 3, 3)                                                                              \
    apply(4, 4, 3, 3)                                                                              \
    apply(2, 2, 5, 5)                                                                              \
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
