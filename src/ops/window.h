/* The geometry of a sliding window, which convolution and pooling share. */
#ifndef KN_OPS_WINDOW_H
#define KN_OPS_WINDOW_H

#include "ops/op.h"

#define KN_WINDOW_AXES 3

/* One spatial axis with defaults and automatic padding worked out. Output position `o` reads the
 * input at o * stride - pad_begin + tap * dilation, for each tap below `kernel`. */
typedef struct kn_window_axis {
    int64_t input, output; /* dynamic if the input's size is */
    int64_t kernel, stride, dilation, pad_begin, pad_end;
} kn_window_axis;

/* Depth, height and width. Axes that the tensor lacks come first and have size 1. */
typedef struct kn_window {
    kn_window_axis axes[KN_WINDOW_AXES];
} kn_window;

typedef struct kn_range {
    int64_t begin, end;
} kn_range;

/* `kernel` has a size for each spatial axis of `input`. */
kiln_status kn_window_resolve(const kn_window_attrs *attrs, const kn_type *input,
                              const int64_t *kernel, kn_window *window);
/* The window of the convolution that a ConvTranspose of `input` is the transpose of. So each axis's
 * `output` is the size of `input`, and its `input` is the size of the result. `pad_end` is negative
 * where the result goes on past the last tap. */
kiln_status kn_window_resolve_transposed(const kn_window_attrs *attrs, const kn_type *input,
                                         const int64_t *kernel, kn_window *window);
/* `input` with its spatial sizes replaced by the window's outputs. */
kn_type kn_window_output(const kn_window *window, const kn_type *input);

/* A window that covers the whole axis. */
static inline kn_window_axis kn_whole_axis(int64_t size) {
    return (kn_window_axis){.input = size, .output = 1, .kernel = size, .stride = 1, .dilation = 1};
}

/* The steps i in [0, count) for which start + i * step lies in [0, size). */
kn_range kn_steps_inside(int64_t start, int64_t step, int64_t count, int64_t size);

static inline int64_t kn_window_position(const kn_window_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride - axis->pad_begin + tap * axis->dilation;
}

/* The taps of an output position that fall on the input rather than on padding. */
static inline kn_range kn_window_taps(const kn_window_axis *axis, int64_t output) {
    return kn_steps_inside(kn_window_position(axis, output, 0), axis->dilation, axis->kernel,
                           axis->input);
}

/* How many taps an average divides by. Declared padding may count; the overhang that ceil_mode
 * adds never does. */
int64_t kn_window_divisor(const kn_window_axis *axis, int64_t output, bool count_padding);

extern const char *const kn_auto_pad_names[];

/* The attribute rows that every windowed operator has. */
// clang-format off
#define KN_WINDOW_ATTRS                                                                            \
    {KN_ATTR("auto_pad", CHOICE, window.auto_pad), .choices = kn_auto_pad_names},                  \
    {KN_ATTR("dilations", INTS, window.dilations)},                                                \
    {KN_ATTR("pads", INTS, window.pads)},                                                          \
    {KN_ATTR("strides", INTS, window.strides)}
#define KN_CONV_ATTRS                                                                              \
    KN_WINDOW_ATTRS,                                                                               \
    {KN_ATTR("kernel_shape", INTS, window.kernel_shape)},                                          \
    {KN_ATTR("group", INT, window.group)}
// clang-format on

#endif
