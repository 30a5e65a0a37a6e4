/* The loop over a window's taps, and pooling. */
#include "cuda/lower/source.h"

/* Beyond this many taps, unrolling costs more to compile than it saves. */
#define MOST_UNROLLED_TAPS 25

static const kn_window_axis *axis_of(const kn_window *window, int rank, int axis) {
    return &window->axes[KN_WINDOW_AXES - rank + axis];
}

/* A tap that is outside loads from the edge and is then ignored. With no branch before them, all of
 * a window's loads are in flight together. */
kn_at kn_source_begin_taps(kn_source *source, const kn_window *window, int rank,
                           bool is_transposed) {
    int64_t taps = 1;
    for (int i = 2; i < rank; i++)
        taps *= axis_of(window, rank, i)->kernel;
    const char *unroll = taps <= MOST_UNROLLED_TAPS && !source->is_general ? "UNROLL " : "";
    for (int i = 2; i < rank; i++)
        kn_source_line(source, "%sfor (idx k%d = 0; k%d < %s; k%d++) {", unroll, i, i,
                       kn_source_size(source, axis_of(window, rank, i)->kernel).text, i);
    kn_source_line(source, "int inside = 1;");
    for (int i = 2; i < rank; i++) {
        const kn_window_axis *axis = axis_of(window, rank, i);
        const kn_code stride = kn_source_size(source, axis->stride);
        const kn_code before = kn_source_size(source, axis->pad_begin);
        const kn_code dilation = kn_source_size(source, axis->dilation);
        const kn_code last =
            kn_source_size(source, (is_transposed ? axis->output : axis->input) - 1);
        if (is_transposed) {
            kn_source_line(source, "idx u%d = c%d + %s - k%d * %s;", i, i, before.text, i,
                           dilation.text);
            kn_source_line(source, "inside &= u%d %% %s == 0; u%d /= %s;", i, stride.text, i,
                           stride.text);
        } else {
            kn_source_line(source, "const idx u%d = c%d * %s - %s + k%d * %s;", i, i, stride.text,
                           before.text, i, dilation.text);
        }
        kn_source_line(source, "const idx x%d = CLAMP(u%d, 0, %s); inside &= x%d == u%d;", i, i,
                       last.text, i, i);
    }
    return (kn_at){'x', rank, source->own.lane_axis};
}

void kn_source_end_taps(kn_source *source, int rank) {
    kn_source_line(source, "%.*s", rank - 2, "}}}");
}

bool kn_window_fits_kernels(const kn_window *window) {
    const int64_t most = 1 << 28;
    for (int i = 0; i < KN_WINDOW_AXES; i++) {
        const kn_window_axis *axis = &window->axes[i];
        if (axis->stride > most || axis->dilation > most / axis->kernel ||
            KN_MAX(axis->pad_begin, axis->pad_end) > most || axis->input > most)
            return false;
    }
    return true;
}

static void write_average(kn_source *source, const kn_node *node, const kn_window *window, int sum,
                          int x) {
    int rank = node->inputs[0]->type.rank;
    kn_source_line(source, "LANES t%d[v] += inside ? t%d[v] : 0;", sum, x);
    if (node->attrs.window.count_include_pad) {
        kn_source_line(source, "inside = 1;");
        for (int i = 2; i < rank; i++) {
            const kn_window_axis *axis = axis_of(window, rank, i);
            kn_source_line(source, "inside &= u%d < %" PRId64 ";", i, axis->input + axis->pad_end);
        }
    }
    kn_source_line(source, "counted += inside;");
}

kiln_status kn_cuda_lower_pool(kn_cuda_lowering *lowering, const kn_node *node) {
    const kn_value *input = node->inputs[0];
    int rank = input->type.rank;
    kn_window window;
    KN_TRY(kn_window_resolve(&node->attrs.window, &input->type, node->attrs.window.kernel_shape.at,
                             &window));
    if (input->type.dtype != KILN_FLOAT32 || node->output_count > 1 ||
        !kn_window_fits_kernels(&window))
        return KILN_OK;
    kn_cuda_claim(lowering, node);
    KN_TRY(kn_cuda_settle(lowering, input));
    kn_order order = kn_channels_last_order(rank);
    kn_epilogue epilogue;
    KN_TRY(kn_cuda_take_epilogue(lowering, node->outputs[0], &order,
                                 kn_cuda_is_narrow(lowering, input), &epilogue));

    bool is_max = node->op->code == KN_OP_MAX_POOL;
    kn_source source;
    kn_source_begin(&source, lowering, &epilogue.view.type, &order,
                    kn_window_width(&epilogue.view));
    int result = kn_source_let(&source, KILN_FLOAT32, is_max ? "-INFINITE" : "0");
    kn_source_line(&source, "const idx x0 = c0, x1 = c1;%s", is_max ? "" : " int counted = 0;");
    int x = kn_source_value(&source, input, kn_source_begin_taps(&source, &window, rank, false));
    if (is_max)
        kn_source_line(&source, "LANES t%d[v] = inside ? LARGER(t%d[v], t%d[v]) : t%d[v];", result,
                       result, x, result);
    else
        write_average(&source, node, &window, result, x);
    kn_source_end_taps(&source, rank);
    if (!is_max)
        kn_source_line(&source, "LANES t%d[v] *= 1.0f / (counted ? counted : 1);", result);
    kn_source_epilogue(&source, &epilogue, result);
    return kn_source_launch(&source, node, node->name, is_max ? "max pool" : "average pool");
}
