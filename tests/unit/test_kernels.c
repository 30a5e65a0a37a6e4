/* Every tuned kernel against its reference, on seeded shapes, for each instruction set. */
#include <float.h>
#include <math.h>

#include "base/subnormals.h"
#include "kernel_sets.h"
#include "support.h"

/* Below, at and above the width of every vector and every panel. */
static int64_t pick_channels(sketch *s) {
    return PICK(s, 1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 48, 49, 63,
                64, 65, 70);
}

/* Attributes for a window that fits `x`, whose size is in `kernel_shape`. */
static kn_window_attrs pick_window(sketch *s, const kn_value *x) {
    kn_window_attrs window = {{2}, {2}, {2}, {4}};
    for (int i = 0; i < 2; i++) {
        int64_t kernel = PICK(s, 1, 2, 3, 3, 3, 5, 7), dilation = PICK(s, 1, 1, 1, 2);
        if ((kernel - 1) * dilation >= x->type.dims[2 + i])
            kernel = 1;
        window.kernel_shape.at[i] = kernel;
        window.dilations.at[i] = dilation;
        window.strides.at[i] = PICK(s, 1, 1, 2, 2, 3);
        window.pads.at[i] = pick(s, 0, kernel - 1);
        window.pads.at[2 + i] = pick(s, 0, kernel - 1);
    }
    window.auto_pad = PICK(s, 0, 0, 0, 0, KN_PAD_SAME_UPPER, KN_PAD_SAME_LOWER, KN_PAD_VALID);
    return window;
}

static kn_value *add_image(sketch *s, int64_t channels, int64_t largest_side) {
    int64_t batch = pick(s, 1, 2), height = pick(s, 1, largest_side / 2);
    return add_input(s, FLOATS(batch, channels, height, pick(s, 1, largest_side)));
}

/* Any of the nodes that a layer can absorb, and the output. */
static void finish_layer(sketch *s, kn_value *y) {
    if (pick(s, 0, 1))
        y = add_batch_norm(s, y);
    if (pick(s, 0, 1))
        y = APPLY(s, add, NULL, y, add_input(s, y->type));
    add_output(s, add_any_activation(s, y));
}

static void add_any_conv(sketch *s, kn_value *x, int64_t outputs, int64_t groups) {
    kn_window_attrs window = pick_window(s, x);
    window.group = groups;
    finish_layer(
        s, add_conv(s, x, outputs, window.kernel_shape.at[0], window.kernel_shape.at[1], window));
}

static void every_tile_edge_of_the_product(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 17; rows++) {
        for (int64_t columns = 1; columns <= 130; columns += columns < 66 ? 1 : 16) {
            sketch s = sketch_begin((uint64_t)(rows * 1000 + columns));
            kn_value *x = add_input(&s, FLOATS(1, pick(&s, 2, 9), 1, rows));
            finish_layer(&s, add_conv(&s, x, columns, 1, 1, (kn_window_attrs){0}));
            check_sketch(&s, "matrix product");
        }
    }
}

static void convolutions(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 150; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_image(&s, PICK(&s, 1, 3, 3, 4, 7, 16, 30), 16);
        s.cache_size = seed % 2 ? 0 : 4 << 10;
        add_any_conv(&s, x, pick_channels(&s), 1);
        check_sketch(&s, NULL);
    }
}

/* Below, at and above one stretch and two, in one tap or several, and in rows of panels. */
static void long_sums(void **state) {
    (void)state;
    const int64_t depths[] = {64, 128, 129, 256, 257, 512, 515};
    for (uint64_t seed = 0; seed < 3 * KN_COUNT_OF(depths); seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_image(&s, depths[seed / 3], seed % 3 ? 6 : 2);
        add_any_conv(&s, x, seed % 3 ? PICK(&s, 5, 17, 33) : 260, 1);
        check_sketch(&s, NULL);
    }
}

/* Floats near 2^20 are 1/8 apart, so a term of 1/32 is lost if it is added to the bias alone. */
static void a_large_bias_does_not_swallow_the_terms(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        sketch s = sketch_begin(1);
        int64_t rows = variant & 1 ? 30 : 1, depth = 512, terms = depth / 4;
        kn_value *x = add_input(&s, FLOATS(rows, depth));
        for (int64_t i = 0; i < rows * depth; i++)
            ((float *)s.inputs[0]->data)[i] = i % 4 == 0 ? 1.0f : 0.0f;
        x = variant & 2 ? APPLY(&s, relu, NULL, x) : x;
        kn_attrs attrs = {.gemm = {1, 1}};
        add_output(&s, APPLY(&s, gemm, &attrs, x, add_noise(&s, FLOATS(depth, 512), 0, 1.0f / 32),
                             add_noise(&s, FLOATS(512), 0, 1 << 20)));
        for (const kn_kernels *const *set = sets_to_check(); *set; set++) {
            kiln_dict *result = run_sketch(&s, s.graph, *set, KILN_MODE_FAST, 1);
            assert_true(((float *)kiln_dict_tensor(result, 0)->data)[0] ==
                        (1 << 20) + (float)terms / 32);
            kiln_dict_free(result);
        }
        sketch_end(&s);
    }
}

static void grouped_convolutions(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 150; seed++) {
        sketch s = sketch_begin(seed);
        int64_t groups = pick(&s, 2, 6), inputs = PICK(&s, 1, 2, 3, 4, 4, 8, 16);
        int64_t outputs = pick(&s, 0, 1) ? inputs : PICK(&s, 2, 4, 5, 17);
        add_any_conv(&s, add_image(&s, groups * inputs, 12), groups * outputs, groups);
        check_sketch(&s, NULL);
    }
}

static void depthwise_convolutions(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 250; seed++) {
        sketch s = sketch_begin(seed);
        int64_t channels = pick_channels(&s);
        add_any_conv(&s, add_image(&s, channels, 24), channels, channels);
        check_sketch(&s, "depthwise");
    }
}

/* The commonest filter has kernels that take several rows at once. */
static void depthwise_three_by_three(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        sketch s = sketch_begin(seed);
        int64_t channels = pick_channels(&s), stride = pick(&s, 1, 2);
        kn_window_attrs window = {.strides = {2, {stride, stride}}, .pads = {4}, .group = channels};
        for (int side = 0; side < 4; side++)
            window.pads.at[side] = PICK(&s, 0, 1, 1, 1, 3);
        kn_value *x =
            add_input(&s, FLOATS(pick(&s, 1, 2), channels, pick(&s, 3, 20), pick(&s, 3, 45)));
        finish_layer(&s, add_conv(&s, x, channels, 3, 3, window));
        check_sketch(&s, "depthwise");
    }
}

static void narrow_groups(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 90; seed++) {
        sketch s = sketch_begin(seed);
        int64_t size = 4 << seed % 3, groups = pick(&s, 2, 5), stride = pick(&s, 1, 2);
        kn_window_attrs window = {
            .strides = {2, {stride, stride}}, .pads = {4, {1, 1, 1, 1}}, .group = groups};
        finish_layer(&s,
                     add_conv(&s, add_image(&s, groups * size, 16), groups * size, 3, 3, window));
        check_sketch(&s, size == 4 ? "grouped" : NULL);
    }
}

/* Every overhang of a tile (for the largest patches, along each axis), channels that fill no
 * vector, one to three bands of outputs, and for the last seed several batches of tiles. */
static void check_winograd_form(const kn_winograd_form *form) {
    bool is_large = kn_winograd_points(form) > 36;
    int64_t tile = form->across.tile, overhangs = is_large ? tile : form->down.tile * tile;
    for (int64_t i = 0; i <= overhangs; i++) {
        sketch s = sketch_begin((uint64_t)i);
        s.cache_size = 64 << 10;
        int64_t side = (form->down.tile * tile >= 16 ? 11 + tile : 11) + (i == overhangs ? 10 : 0);
        side += is_large && i == overhangs ? 4 * (tile - 4) : 0;
        int64_t height = side + (is_large ? (5 * i + 2) % tile : i / tile), width = side + i % tile;
        kn_window_attrs window = {.pads = {4}};
        for (int j = 0; j < 4; j++) {
            int64_t same = (j % 2 ? form->across : form->down).taps / 2;
            window.pads.at[j] = i % 3 ? same : pick(&s, same > 0 ? same - 1 : 0, same + 1);
        }
        int64_t channels = (form->down.taps * form->across.taps > 3 ? 40 : 70) + i;
        kn_value *x = add_input(&s, FLOATS(1 + (i % 4 == 0), channels, height, width));
        x = pick(&s, 0, 1) ? add_batch_norm(&s, x) : x;
        int64_t outputs = (const int64_t[]){135, 45, 64, 70}[(i + i / 4) % 4];
        finish_layer(&s, add_conv(&s, x, outputs, form->down.taps, form->across.taps, window));
        check_sketch(&s, form->name);
    }
}

static void winograd_convolutions(void **state) {
    (void)state;
    for (int i = 0; i < KN_WINOGRAD_FORMS; i++)
        check_winograd_form(&kn_kernels_generic.winograd[i]);
    sketch s = sketch_begin(1); /* few tiles, and bands enough for each thread to have several */
    s.cache_size = 64 << 10;
    kn_value *x = add_input(&s, FLOATS(1, 40, 9, 11));
    finish_layer(&s, add_conv(&s, x, 450, 3, 3, (kn_window_attrs){.pads = {4, {1, 1, 1, 1}}}));
    check_sketch(&s, "Winograd F(2x2,3x3)");
}

/* With even and odd sizes, and with activations and windows that must not be fused. */
static void winograd_with_a_pool(void **state) {
    (void)state;
    const char *forms[] = {"Winograd F(2x2,3x3)", "Winograd F(4x4,3x3)", "Winograd F(6x6,3x3)",
                           "Winograd F(4x7,3x3)"};
    for (uint64_t seed = 0; seed < 28; seed++) {
        sketch s = sketch_begin(seed);
        int64_t height = pick(&s, 18, 25), kind = (int64_t)seed / 4;
        kn_value *x = add_input(&s, FLOATS(1 + (kind == 1), 35, height, pick(&s, 18, 25)));
        x = add_conv(&s, x, PICK(&s, 45, 70), 3, 3, (kn_window_attrs){.pads = {4, {1, 1, 1, 1}}});
        if (kind == 4)
            x = APPLY(&s, leaky_relu, &(kn_attrs){.activation.alpha = -0.5f}, x);
        else if (kind > 0)
            x = APPLY(&s, relu, NULL, x);
        kn_attrs pool = {.window = {.kernel_shape = {2, {2, 2}},
                                    .strides = {2, {2, kind == 5 ? 1 : 2}},
                                    .ceil_mode = kind == 6}};
        add_output(&s, APPLY(&s, max_pool, &pool, x));
        if (seed == 0) {
            kiln_dict_free(run_sketch(&s, s.graph, NULL, KILN_MODE_FAST, 1));
            assert_false(used_kernel("max pool"));
        }
        check_sketch(&s, forms[seed % 4]);
    }
}

/* A ReLU of a new input, which leaves about `percent` of its elements above zero. */
static kn_value *add_rectified(sketch *s, kn_type type, int64_t percent) {
    kn_value *x = add_input(s, type);
    float *data = s->inputs[s->graph->inputs.count - 1]->data;
    for (size_t i = 0; i < kn_type_count(&type); i++)
        data[i] = pick(s, 0, 99) < percent ? fabsf(data[i]) : -1;
    return APPLY(s, relu, NULL, x);
}

/* Whole and partial slices and bands, one block and several, and inputs too dense to skip in. */
static void convolutions_that_skip_zeros(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 24; seed++) {
        sketch s = sketch_begin(seed);
        bool is_pointwise = seed % 3;
        int64_t inputs = PICK(&s, 64, 66, 78, 128, 150), side = seed % 8 == 1 ? 14 : 9;
        int64_t batch = pick(&s, 1, 2), kernel = is_pointwise ? 1 : PICK(&s, 1, 2, 3);
        kn_value *x = add_rectified(&s, FLOATS(batch, inputs, side, side + 1),
                                    PICK(&s, 0, 5, 30, 30, 30, 50, 100));
        if (seed % 5 == 0) /* which leaves gaps between its pixels */
            add_output(&s, APPLY(&s, concat, &(kn_attrs){.axis = 1}, x, x));
        kn_window_attrs window = {.strides = {2, {2, 2}}, .auto_pad = KN_PAD_SAME_LOWER};
        finish_layer(&s, add_conv(&s, x, PICK(&s, 128, 190, 192, 256), kernel, kernel,
                                  is_pointwise ? (kn_window_attrs){0} : window));
        check_sketch(&s, is_pointwise ? "matrix product, skips zeros" : "direct, skips zeros");
    }
    for (int64_t outputs = 13; outputs <= 340; outputs += 11) { /* each band, whole or not */
        sketch s = sketch_begin((uint64_t)outputs);
        kn_value *x = add_rectified(&s, FLOATS(1, outputs % 5 ? 70 : 71, 5, 6), 30);
        finish_layer(&s, add_conv(&s, x, outputs, 1, 1, (kn_window_attrs){0}));
        check_sketch(&s, "matrix product");
    }
}

/* Panels of 16 and 24 columns, whole or not, which the widest vectors take two inputs at a time. */
static void narrow_pointwise_layers(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        sketch s = sketch_begin(seed);
        s.weights = seed % 7 ? KILN_FLOAT32 : KILN_FLOAT16;
        int64_t groups = seed % 5 ? 1 : 2, inputs = PICK(&s, 2, 6, 32, 33, 144, 512);
        int64_t outputs = PICK(&s, 3, 15, 16, 17, 23, 24, 65, 72, 80, 120);
        kn_value *x = add_input(&s, FLOATS(1, groups * inputs, pick(&s, 1, 3), pick(&s, 1, 9)));
        finish_layer(&s,
                     add_conv(&s, x, groups * outputs, 1, 1, (kn_window_attrs){.group = groups}));
        check_sketch(&s, "matrix product");
    }
}

static void strips_that_skip_zeros(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 4; seed++) {
        sketch s = sketch_begin(seed);
        s.cache_size = 200 << 10;
        bool expands = seed % 2;
        kn_value *x = add_rectified(&s, FLOATS(1, expands ? 70 : 128, 8, 53), seed < 2 ? 30 : 90);
        kn_window_attrs plain = {0};
        if (expands)
            x = APPLY(&s, relu, NULL, add_conv(&s, x, 128, 1, 1, plain));
        x = add_conv(&s, x, 128, 3, 3,
                     (kn_window_attrs){.group = 128, .auto_pad = KN_PAD_SAME_UPPER});
        x = APPLY(&s, relu, NULL,
                  APPLY(&s, batch_norm, NULL, x, add_noise(&s, FLOATS(128), 0, 1),
                        add_noise(&s, FLOATS(128), 0, seed < 2 ? -0.5f : 1),
                        add_noise(&s, FLOATS(128), 0, 0), add_noise(&s, FLOATS(128), 0, 1)));
        finish_layer(&s, add_conv(&s, x, expands ? 128 : 190, 1, 1, plain));
        check_sketch(&s, expands ? "fused inverted residual" : "fused separable");
    }
}

/* Near the threshold, rows choose for themselves in a fused step and together in another. So the
 * layers must be grouped alike for any number of threads. */
static void threads_do_not_regroup_layers(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 4; seed++) {
        sketch s = sketch_begin(seed);
        s.cache_size = 256 << 10;
        kn_window_attrs plain = {0}, each = {.pads = {4, {1, 1, 1, 1}}, .group = 384};
        kn_value *x = add_input(&s, FLOATS(1, 64, 10, 14));
        x = add_conv(&s, APPLY(&s, relu, NULL, add_conv(&s, x, 384, 1, 1, plain)), 384, 3, 3, each);
        x = APPLY(&s, relu, NULL, APPLY(&s, add, NULL, x, add_number(&s, 0.1)));
        add_output(&s, add_conv(&s, x, 64, 1, 1, plain));
        check_sketch(&s, "fused");
    }
}

/* The sweeps cannot see that weights are passed over, but an infinite one shows it. */
static void only_fast_skips_the_weights_of_zeros(void **state) {
    (void)state;
    for (int64_t rows = 1; rows <= 30; rows += 29) {
        sketch s = sketch_begin(1);
        kn_value *x = add_rectified(&s, FLOATS(rows, 64), 0);
        add_output(&s, APPLY(&s, matmul, NULL, x, add_noise(&s, FLOATS(64, 512), 0, INFINITY)));
        kiln_dict *fast = run_sketch(&s, s.graph, NULL, KILN_MODE_FAST, 1);
        kiln_dict *exact = run_sketch(&s, s.graph, NULL, KILN_MODE_EXACT, 1);
        assert_true(((float *)kiln_dict_tensor(fast, 0)->data)[0] == 0);
        assert_true(isnan(((float *)kiln_dict_tensor(exact, 0)->data)[0]));
        kiln_dict_free(fast);
        kiln_dict_free(exact);
        sketch_end(&s);
    }
}

/* Flattened images or not, with either type of weights, and up to several lists of rows. */
static void dense_layers_that_skip_zeros(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 16; seed++) {
        sketch s = sketch_begin(seed);
        s.weights = seed & 1 ? KILN_FLOAT16 : KILN_FLOAT32;
        int64_t channels = seed == 6 ? 150 : pick_channels(&s), side = seed & 2 ? 3 : 1;
        int64_t outputs = seed == 9 ? 4200 : PICK(&s, 512, 513, 543, 600);
        kn_value *x = add_rectified(&s, FLOATS(1, channels, side, side), seed == 6 ? 90 : 50);
        x = APPLY(&s, flatten, NULL, x);
        int64_t inputs = x->type.dims[1];
        kn_attrs attrs = {.gemm = {seed % 7 == 3 ? 0.5f : 1, 1, 0, (int64_t)seed >> 2 & 1}};
        kn_type type = attrs.gemm.trans_b ? FLOATS(outputs, inputs) : FLOATS(inputs, outputs);
        kn_value *weights = add_weights(&s, type, inputs);
        finish_layer(&s, APPLY(&s, gemm, &attrs, x, weights, add_noise(&s, FLOATS(outputs), 1, 0)));
        check_sketch(&s, seed & 1 && attrs.gemm.alpha == 1 ? "row sum, float16" : "row sum");
    }
}

static void dense_layers_with_float16_weights(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        sketch s = sketch_begin(seed);
        s.weights = KILN_FLOAT16;
        int64_t rows = seed % 3 ? pick(&s, 2, 14) : 1, channels = pick_channels(&s);
        int64_t outputs = pick_channels(&s) + (seed % 4 ? 0 : 260), side = seed % 5 ? 1 : 2;
        kn_value *x = APPLY(&s, flatten, NULL, add_input(&s, FLOATS(rows, channels, side, side)));
        int64_t inputs = x->type.dims[1];
        kn_attrs attrs = {.gemm = {1, 2, 0, (int64_t)seed % 2}};
        kn_type type = attrs.gemm.trans_b ? FLOATS(outputs, inputs) : FLOATS(inputs, outputs);
        kn_value *weights = add_weights(&s, type, inputs);
        finish_layer(&s, APPLY(&s, gemm, &attrs, x, weights, add_noise(&s, FLOATS(outputs), 1, 0)));
        check_sketch(&s, "matrix product, float16");
    }
}

static void convolutions_with_float16_weights(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        sketch s = sketch_begin(seed);
        s.weights = KILN_FLOAT16;
        int64_t groups = PICK(&s, 1, 1, 3, 20), inputs = groups == 20 ? 1 : PICK(&s, 3, 4, 17);
        int64_t outputs = groups > 1 ? groups * inputs : pick_channels(&s);
        if (seed < 2)
            finish_layer(&s, add_conv(&s, add_input(&s, FLOATS(1, 43, 18, 18)), 70, 3, 3,
                                      (kn_window_attrs){0}));
        else
            add_any_conv(&s, add_image(&s, groups * inputs, 12), outputs, groups);
        check_sketch(&s, seed < 2 ? "Winograd F(4x4,3x3)" : NULL);
    }
}

static kn_value *add_cast(sketch *s, kn_value *x, kiln_dtype to) {
    return APPLY(s, cast, &(kn_attrs){.to = to}, x);
}

static void casts_to_float16_and_back(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 30; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_image(&s, pick_channels(&s), 10);
        kn_attrs one_pixel = {.window.kernel_shape = {2, {1, 1}}};
        if (seed % 2) /* which leaves it channels-last, and rounds nothing */
            x = APPLY(&s, max_pool, &one_pixel, x);
        kn_value *narrow = add_cast(&s, x, KILN_FLOAT16),
                 *wide = add_cast(&s, narrow, KILN_FLOAT32);
        add_output(&s, seed % 5 ? wide : APPLY(&s, concat, &(kn_attrs){.axis = 1}, wide, x));
        if (seed % 3 == 0)
            add_output(&s, narrow);
        check_sketch(&s, seed % 3 ? "round to float16" : "cast");
    }
}

/* Every float16, and the float32 values at and beside each tie between two of them. */
static void float16_conversion_is_exact(void **state) {
    (void)state;
    uint64_t mode = kn_flush_subnormals();
    for (const kn_kernels *const *set = sets_to_check(); *set; set++) {
        for (unsigned bits = 0; bits <= 0xFFFF; bits++) {
            kn_half half = (kn_half)bits, narrowed[4];
            float value, expected = kn_float16_to_float(half);
            (*set)->widen(&half, &value, 1);
            assert_true(isnan(expected)
                            ? isnan(value)
                            : value == expected && !signbit(value) == !signbit(expected));
            if (!isfinite(value))
                continue;
            float next = kn_float16_to_float((kn_half)(bits + 1));
            float tie = (value + (isinf(next) ? copysignf(65536, next) : next)) / 2;
            float values[] = {value, tie, nextafterf(tie, 0), nextafterf(tie, 2 * tie)};
            (*set)->narrow(values, narrowed, 4);
            kn_half wanted[] = {half, (kn_half)(bits + bits % 2), half, (kn_half)(bits + 1)};
            assert_memory_equal(narrowed, wanted, sizeof wanted);
        }
    }
    kn_float_mode_set(mode);
}

static kn_value *add_norm_and_clamp(sketch *s, kn_value *x) {
    x = pick(s, 0, 1) ? add_batch_norm(s, x) : x;
    return pick(s, 0, 2) ? APPLY(s, relu, NULL, x) : APPLY(s, leaky_relu, NULL, x);
}

static void layers_fused_over_strips(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 80; seed++) {
        sketch s = sketch_begin(seed);
        s.cache_size = seed % 3 ? 10 << 10 : 44 << 10; /* strips of one row, and of several */
        bool expands = seed % 4;
        int64_t wide = PICK(&s, 20, 24, 28), narrow = expands ? pick(&s, 2, 4) : wide;
        int64_t batch = pick(&s, 1, 2), height = pick(&s, 31, 36);
        kn_value *input = add_input(&s, FLOATS(batch, narrow, height, pick(&s, 17, 23))),
                 *x = input;
        kn_window_attrs same = {.auto_pad = KN_PAD_SAME_LOWER};
        int64_t kernel = PICK(&s, 1, 1, 3), stride = pick(&s, 1, 2);
        if (expands)
            x = add_norm_and_clamp(&s, add_conv(&s, x, wide, kernel, kernel, same));
        same.strides = (kn_ints){2, {stride, stride}};
        same.group = seed % 5 ? wide : wide / 4;
        kernel = seed % 5 ? PICK(&s, 1, 3, 3, 4, 5) : 3;
        x = add_norm_and_clamp(&s, add_conv(&s, x, wide, kernel, kernel, same));
        x = add_conv(&s, x, expands ? narrow : 17, 1, 1, (kn_window_attrs){0});
        finish_layer(&s, expands && stride == 1 ? APPLY(&s, add, NULL, x, input) : x);
        check_sketch(&s, expands ? "fused inverted residual" : "fused separable");
    }
}

/* Weights that span several cache blocks, with more pixels than weights and with fewer. */
static void layers_larger_than_the_cache(void **state) {
    (void)state;
    const int64_t cases[][3] = {{700, 410, 3}, {290, 130, 13}}; /* inputs, outputs, side */
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        sketch s = sketch_begin(i);
        kn_value *x = add_input(&s, FLOATS(1, cases[i][0], cases[i][2], cases[i][2]));
        finish_layer(&s, add_conv(&s, x, cases[i][1], 1, 1, (kn_window_attrs){0}));
        check_sketch(&s, "matrix product");
    }
}

static void one_dimensional_windows(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_attrs attrs = {.window = {.kernel_shape = {1, {3}}, .pads = {2, {1, 2}}, .group = 1}};
    kn_value *x = add_input(&s, FLOATS(2, 5, 19));
    x = APPLY(&s, conv, &attrs, x, add_noise(&s, FLOATS(9, 5, 3), 0.5f, 0));
    add_output(&s, APPLY(&s, max_pool, &attrs, x));
    check_sketch(&s, "direct");
}

static void dense_layers(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 150; seed++) {
        sketch s = sketch_begin(seed);
        int64_t rows = seed % 3 ? pick(&s, 2, 10) : 1, inputs = pick_channels(&s),
                outputs = pick_channels(&s) + (seed % 5 ? 3 : 260);
        kn_attrs attrs = {.gemm = {seed % 3 ? 1 : 0.5f, seed % 5 ? 1 : 2, 0, pick(&s, 0, 1)}};
        kn_type type = attrs.gemm.trans_b ? FLOATS(outputs, inputs) : FLOATS(inputs, outputs);
        kn_value *weights = add_noise(&s, type, 1 / sqrtf((float)inputs), 0);
        if (!attrs.gemm.trans_b && seed % 2) {
            add_output(&s,
                       APPLY(&s, matmul, NULL, add_input(&s, FLOATS(2, rows, inputs)), weights));
        } else {
            kn_value *bias = add_noise(&s, seed % 4 ? FLOATS(outputs) : FLOATS(1), 1, 0);
            finish_layer(&s, APPLY(&s, gemm, &attrs, add_input(&s, FLOATS(rows, inputs)), weights,
                                   seed % 7 ? bias : NULL));
        }
        check_sketch(&s, "matrix product");
    }
}

static void dense_layers_over_flattened_images(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 30; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *image = add_batch_norm(&s, add_image(&s, pick(&s, 2, 20), 6));
        if (seed % 3 == 0) /* which leaves gaps between its pixels */
            add_output(&s, APPLY(&s, concat, &(kn_attrs){.axis = 1}, image, image));
        kn_value *flat = APPLY(&s, flatten, NULL, image);
        int64_t inputs = flat->type.dims[1], outputs = pick_channels(&s) + 3;
        kn_attrs attrs = {.gemm = {1, 1, 0, (int64_t)seed % 2}};
        kn_type type = attrs.gemm.trans_b ? FLOATS(outputs, inputs) : FLOATS(inputs, outputs);
        finish_layer(
            &s, APPLY(&s, gemm, &attrs, flat, add_noise(&s, type, 1 / sqrtf((float)inputs), 0)));
        check_sketch(&s, kn_type_span(&image->type, 2, 4) > 1 ? "direct" : "matrix product");
    }
}

/* Element by element, since the largest error of a tensor says nothing about its tiny values. */
static void sigmoid_is_accurate_over_its_whole_range(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    add_output(&s, APPLY(&s, sigmoid, NULL, add_input(&s, FLOATS(4001))));
    float *x = s.inputs[0]->data;
    for (int i = 0; i < 4001; i++)
        x[i] = i % 4000 ? (float)(i - 2000) * 0.0503f : (float)(i - 2000) * INFINITY;
    kiln_dict *outputs = run_sketch(&s, s.graph, NULL, KILN_MODE_FAST, 1);
    const float *y = kiln_dict_tensor(outputs, 0)->data;
    for (int i = 0; i < 4001; i++) {
        double expected = 1 / (1 + exp(-(double)x[i]));
        require(fabs(y[i] - expected) <= 4e-7 * expected + FLT_MIN, "sigmoid(%g) is %g", x[i],
                y[i]);
    }
    kiln_dict_free(outputs);
    check_sketch(&s, "elementwise");
}

static void pools(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_image(&s, pick_channels(&s) + (seed % 10 ? 0 : 130), 16);
        kn_attrs attrs = {.window = pick_window(&s, x)};
        attrs.window.ceil_mode = pick(&s, 0, 1);
        attrs.window.count_include_pad = pick(&s, 0, 1);
        add_output(&s, APPLY(&s, max_pool, &attrs, x));
        add_output(&s, APPLY(&s, average_pool, &attrs, x));
        add_output(&s, APPLY(&s, global_average_pool, NULL, x));
        add_output(&s, APPLY(&s, reduce_mean, &(kn_attrs){.reduce.keep_dims = (int64_t)seed % 2}, x,
                             add_tensor(&s, tensor_of(KILN_INT64, "2", -1, 2))));
        check_sketch(&s, "global average");
    }
}

static void a_long_average_stays_accurate(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    add_output(&s, APPLY(&s, global_average_pool, NULL, add_input(&s, FLOATS(1, 1, 200000))));
    for (int i = 0; i < 200000; i++)
        ((float *)s.inputs[0]->data)[i] = 0.1f;
    check_sketch(&s, NULL);
}

static void broadcast_arithmetic(void **state) {
    (void)state;
    const kn_op *ops[] = {&kn_op_add, &kn_op_sub, &kn_op_mul, &kn_op_div};
    for (uint64_t seed = 0; seed < 300; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_image(&s, pick_channels(&s), 10);
        if (pick(&s, 0, 1)) /* which leaves it channels-last */
            x = add_batch_norm(&s, x);
        kn_type type = {KILN_FLOAT32, (int)PICK(&s, 0, 1, 3, 4, 4, 4)};
        int64_t kept = PICK(&s, 0, 1, 4, 4, 12, 15, 15, 6); /* a bit for each axis, from the last */
        for (int i = 0; i < type.rank; i++)
            type.dims[type.rank - 1 - i] = kept >> i & 1 ? x->type.dims[3 - i] : 1;
        kn_value *other = pick(&s, 0, 1) ? add_noise(&s, type, 1, 2) : add_input(&s, type);
        kn_value *inputs[] = {x, other, x};
        /* Dividing by a computed value near zero would only magnify its rounding error. */
        bool swapped = pick(&s, 0, 1) && !(ops[seed % 4] == &kn_op_div && x->producer);
        finish_layer(&s, add_node(&s, ops[seed % 4], NULL, inputs + swapped, 2));
        check_sketch(&s, NULL);
    }
}

/* Tuned kernels must neither hide a NaN nor spread it further than the reference does. */
static void a_nan_goes_where_the_reference_puts_it(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_input(&s, FLOATS(1, 20, 6, 9));
        ((float *)s.inputs[0]->data)[pick(&s, 0, 20 * 6 * 9 - 1)] = NAN;
        kn_attrs attrs = {.window = pick_window(&s, x)};
        add_output(&s, APPLY(&s, max_pool, &attrs, x));
        add_output(&s, add_any_activation(&s, x));
        kn_window_attrs window = {.group = PICK(&s, 5, 20), .auto_pad = KN_PAD_SAME_UPPER};
        add_output(&s, APPLY(&s, relu, NULL, add_conv(&s, x, 20, 3, 3, window)));
        check_sketch(&s, NULL);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_edge_of_the_product),
        cmocka_unit_test(convolutions),
        cmocka_unit_test(long_sums),
        cmocka_unit_test(a_large_bias_does_not_swallow_the_terms),
        cmocka_unit_test(grouped_convolutions),
        cmocka_unit_test(depthwise_convolutions),
        cmocka_unit_test(depthwise_three_by_three),
        cmocka_unit_test(narrow_groups),
        cmocka_unit_test(winograd_convolutions),
        cmocka_unit_test(winograd_with_a_pool),
        cmocka_unit_test(convolutions_that_skip_zeros),
        cmocka_unit_test(narrow_pointwise_layers),
        cmocka_unit_test(strips_that_skip_zeros),
        cmocka_unit_test(threads_do_not_regroup_layers),
        cmocka_unit_test(only_fast_skips_the_weights_of_zeros),
        cmocka_unit_test(dense_layers_that_skip_zeros),
        cmocka_unit_test(dense_layers_with_float16_weights),
        cmocka_unit_test(convolutions_with_float16_weights),
        cmocka_unit_test(casts_to_float16_and_back),
        cmocka_unit_test(float16_conversion_is_exact),
        cmocka_unit_test(layers_fused_over_strips),
        cmocka_unit_test(layers_larger_than_the_cache),
        cmocka_unit_test(one_dimensional_windows),
        cmocka_unit_test(dense_layers),
        cmocka_unit_test(dense_layers_over_flattened_images),
        cmocka_unit_test(sigmoid_is_accurate_over_its_whole_range),
        cmocka_unit_test(pools),
        cmocka_unit_test(a_long_average_stays_accurate),
        cmocka_unit_test(broadcast_arithmetic),
        cmocka_unit_test(a_nan_goes_where_the_reference_puts_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
