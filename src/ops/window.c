#include "ops/window.h"

#include "ops/rules.h"

const char *const kn_auto_pad_names[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};

static kiln_status check_list(const char *name, const kn_ints *list, int count, int64_t least) {
    KN_REQUIRE(list->count == 0 || list->count == count, KILN_ERROR_TYPE,
               "`%s` has %d values, and needs %d", name, list->count, count);
    for (int i = 0; i < list->count; i++)
        KN_REQUIRE(list->at[i] >= least && list->at[i] <= KN_MAX_WINDOW_SETTING, KILN_ERROR_TYPE,
                   "`%s` holds %" PRId64 ", which is outside %" PRId64 " to %" PRId64, name,
                   list->at[i], least, KN_MAX_WINDOW_SETTING);
    return KILN_OK;
}

static int64_t setting(const kn_ints *list, int index, int64_t fallback) {
    return list->count ? list->at[index] : fallback;
}

static kiln_status resolve_axis(const kn_window_attrs *attrs, kn_window_axis *axis) {
    int64_t extent = (axis->kernel - 1) * axis->dilation + 1;
    if (attrs->auto_pad != KN_PAD_EXPLICIT)
        axis->pad_begin = axis->pad_end = 0;
    bool same = attrs->auto_pad == KN_PAD_SAME_UPPER || attrs->auto_pad == KN_PAD_SAME_LOWER;
    if (axis->input < 0) {
        bool keeps_size = same || axis->pad_begin + axis->pad_end == extent - 1;
        axis->output = axis->stride == 1 && keeps_size ? axis->input : KN_DIM_UNKNOWN;
        return KILN_OK;
    }
    if (same) {
        axis->output = kn_ceil_div(axis->input, axis->stride);
        int64_t total = KN_MAX((axis->output - 1) * axis->stride + extent - axis->input, 0);
        axis->pad_begin = (total + (attrs->auto_pad == KN_PAD_SAME_LOWER)) / 2;
        axis->pad_end = total - axis->pad_begin;
        return KILN_OK;
    }
    int64_t padded = axis->input + axis->pad_begin + axis->pad_end;
    bool round_up = attrs->ceil_mode && attrs->auto_pad == KN_PAD_EXPLICIT;
    int64_t slack = padded - extent + (round_up ? axis->stride - 1 : 0);
    /* ONNX Runtime and Paddle let a pool's only window overhang by less than a stride, and real
     * models rely on it. Only convolutions have groups. */
    if (!attrs->group && !round_up && axis->input > 0 && slack > -axis->stride)
        slack = KN_MAX(slack, 0);
    KN_REQUIRE(slack >= 0, KILN_ERROR_TYPE,
               "a window of %" PRId64 " does not fit a padded input of %" PRId64
               "; use a larger input",
               extent, padded);
    axis->output = slack / axis->stride + 1;
    if (round_up && kn_window_position(axis, axis->output - 1, 0) >= axis->input)
        axis->output--; /* it would start in the trailing padding */
    return KILN_OK;
}

/* All but each axis's `output`, and any automatic padding. */
static kiln_status read_settings(const kn_window_attrs *attrs, const kn_type *input,
                                 const int64_t *kernel, kn_window *window) {
    int count = input->rank - 2;
    KN_REQUIRE(count >= 1 && count <= KN_WINDOW_AXES, KILN_ERROR_TYPE,
               "the input %s must have a batch, channels and one to three spatial dimensions",
               kn_type_text(input, NULL).text);
    KN_TRY(check_list("kernel_shape", &attrs->kernel_shape, count, 1));
    KN_TRY(check_list("strides", &attrs->strides, count, 1));
    KN_TRY(check_list("dilations", &attrs->dilations, count, 1));
    KN_TRY(check_list("pads", &attrs->pads, 2 * count, 0));
    for (int i = 0; i < KN_WINDOW_AXES; i++)
        window->axes[i] = kn_whole_axis(1);
    for (int i = 0; i < count; i++) {
        KN_REQUIRE(kernel[i] >= 1 && kernel[i] == setting(&attrs->kernel_shape, i, kernel[i]),
                   KILN_ERROR_TYPE, "the kernel must have a fixed size that fits `kernel_shape`");
        kn_window_axis *axis = &window->axes[KN_WINDOW_AXES - count + i];
        *axis = (kn_window_axis){
            .input = input->dims[2 + i],
            .kernel = kernel[i],
            .stride = setting(&attrs->strides, i, 1),
            .dilation = setting(&attrs->dilations, i, 1),
            .pad_begin = setting(&attrs->pads, i, 0),
            .pad_end = setting(&attrs->pads, count + i, 0),
        };
    }
    return KILN_OK;
}

kiln_status kn_window_resolve(const kn_window_attrs *attrs, const kn_type *input,
                              const int64_t *kernel, kn_window *window) {
    KN_TRY(read_settings(attrs, input, kernel, window));
    for (int i = KN_WINDOW_AXES + 2 - input->rank; i < KN_WINDOW_AXES; i++)
        KN_TRY(resolve_axis(attrs, &window->axes[i]));
    return KILN_OK;
}

/* `wanted` is the size of the result, or 0 to work it out. */
static kiln_status transpose_axis(int64_t auto_pad, int64_t extra, int64_t wanted,
                                  kn_window_axis *axis) {
    int64_t extent = (axis->kernel - 1) * axis->dilation + 1;
    bool same = auto_pad == KN_PAD_SAME_UPPER || auto_pad == KN_PAD_SAME_LOWER;
    if (auto_pad != KN_PAD_EXPLICIT)
        axis->pad_begin = axis->pad_end = 0;
    axis->output = axis->input;
    if (axis->output < 0) {
        bool keeps_size = same || axis->pad_begin + axis->pad_end == extent + extra - 1;
        axis->input = wanted                            ? wanted
                      : axis->stride == 1 && keeps_size ? axis->output
                                                        : KN_DIM_UNKNOWN;
        return KILN_OK;
    }
    int64_t reach = (axis->output - 1) * axis->stride + extent;
    axis->input = reach + extra - axis->pad_begin - axis->pad_end;
    if (wanted || same) {
        axis->input = wanted ? wanted : axis->output * axis->stride;
        int64_t total = KN_MAX(reach + extra - axis->input, 0);
        axis->pad_begin = (total + (auto_pad != KN_PAD_SAME_UPPER)) / 2;
    }
    axis->pad_end = reach - axis->pad_begin - axis->input;
    KN_REQUIRE(axis->input > 0, KILN_ERROR_TYPE,
               "the padding leaves nothing of an input of %" PRId64 "; use a larger input",
               axis->output);
    return KILN_OK;
}

kiln_status kn_window_resolve_transposed(const kn_window_attrs *attrs, const kn_type *input,
                                         const int64_t *kernel, kn_window *window) {
    KN_TRY(read_settings(attrs, input, kernel, window));
    int count = input->rank - 2;
    kn_ints shape = attrs->output_shape;
    if (shape.count == input->rank) { /* some exporters list the batch and the channels too */
        shape.count = count;
        for (int i = 0; i < count; i++)
            shape.at[i] = shape.at[i + 2];
    }
    KN_TRY(check_list("output_shape", &shape, count, 1));
    KN_TRY(check_list("output_padding", &attrs->output_padding, count, 0));
    for (int i = 0; i < count; i++)
        KN_TRY(transpose_axis(attrs->auto_pad, setting(&attrs->output_padding, i, 0),
                              setting(&shape, i, 0), &window->axes[KN_WINDOW_AXES - count + i]));
    return KILN_OK;
}

kn_type kn_window_output(const kn_window *window, const kn_type *input) {
    kn_type output = *input;
    for (int i = 2; i < input->rank; i++)
        output.dims[i] = window->axes[KN_WINDOW_AXES - input->rank + i].output;
    return output;
}

kn_range kn_steps_inside(int64_t start, int64_t step, int64_t count, int64_t size) {
    int64_t end = start < size ? KN_MIN(kn_ceil_div(size - start, step), count) : 0;
    int64_t begin = start < 0 ? kn_ceil_div(-start, step) : 0;
    return (kn_range){KN_MIN(begin, end), end};
}

int64_t kn_window_divisor(const kn_window_axis *axis, int64_t output, bool count_padding) {
    kn_range taps = count_padding
                        ? kn_steps_inside(output * axis->stride, axis->dilation, axis->kernel,
                                          axis->pad_begin + axis->input + axis->pad_end)
                        : kn_window_taps(axis, output);
    return taps.end - taps.begin;
}
