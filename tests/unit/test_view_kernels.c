/* The kernels that work on views, and the operators that only make views, against the reference on
 * seeded shapes, for each instruction set. */
#include <float.h>
#include <math.h>

#include "kernel_sets.h"
#include "support.h"

static kn_type pick_type(sketch *s, int least_rank) {
    kn_type type = {KILN_FLOAT32, (int)pick(s, least_rank, 4)};
    for (int axis = 0; axis < type.rank; axis++)
        type.dims[axis] = pick(s, 1, 4);
    if (type.rank)
        type.dims[pick(s, 0, type.rank - 1)] = PICK(s, 1, 6, 8, 15, 16, 17, 33, 50);
    return type;
}

static kn_value *add_any_reshape(sketch *s, kn_value *x) {
    int64_t left = (int64_t)kn_type_count(&x->type);
    kn_type type = {KILN_FLOAT32, (int)pick(s, 1, 5)};
    for (int axis = 0; axis < type.rank; left /= type.dims[axis++]) {
        int64_t size = axis + 1 == type.rank ? left : pick(s, 1, 6);
        while (left % size)
            size--;
        type.dims[axis] = size;
    }
    return add_reshape(s, x, type);
}

static kn_value *add_any_pad(sketch *s, kn_value *x) {
    int64_t pads[2 * KN_MAX_RANK];
    for (int i = 0; i < 2 * x->type.rank; i++)
        pads[i] = PICK(s, 0, 0, 0, 0, 1, 2);
    return APPLY(s, pad, &(kn_attrs){.mode = pick(s, 0, 3)}, x, add_ints(s, pads, 2 * x->type.rank),
                 pick(s, 0, 1) ? add_number(s, 0.75) : NULL);
}

static kn_value *add_any_movement(sketch *s, kn_value *x) {
    const int rank = x->type.rank;
    const int64_t axis = pick(s, 0, rank - 1), size = x->type.dims[axis];
    const int64_t at = pick(s, 0, size - 1), step = PICK(s, 1, 1, 2, -1, -2);
    kn_ints perm = {rank};
    kn_type wide = x->type;
    kn_value *parts[2];
    switch (pick(s, 0, 7)) {
    case 0:
        for (int i = 0; i < rank; i++)
            perm.at[i] = (i + axis) % rank;
        return add_transpose(s, x, perm);
    case 1:
        return APPLY(s, slice, NULL, x, INTS(s, at), INTS(s, step * 1000), INTS(s, axis),
                     INTS(s, step));
    case 2:
        return APPLY(s, gather, &(kn_attrs){.axis = axis}, x,
                     rank > 1 ? add_tensor(s, tensor_of(KILN_INT64, "", (double)(at - size)))
                              : INTS(s, at));
    case 3:
        wide.dims[axis] = size == 1 ? 3 : size;
        return APPLY(s, expand, NULL, x, add_ints(s, wide.dims, rank));
    case 4:
        assert_ok(kn_graph_add_node(s->graph, "split", &kn_op_split,
                                    &(kn_attrs){.split = {axis, 2}},
                                    (kn_value *[]){x, INTS(s, at, size - at)}, 2, parts));
        add_output(s, parts[0]);
        return parts[1];
    case 5:
        return APPLY(s, concat, &(kn_attrs){.axis = axis - rank}, x, APPLY(s, neg, NULL, x));
    case 6:
        return add_any_pad(s, x);
    default:
        return add_any_reshape(s, x);
    }
}

static void chains_of_movements(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 500; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_shuffled_input(&s, pick_type(&s, 1));
        for (int64_t left = pick(&s, 1, 4); left > 0; left--)
            x = add_any_movement(&s, x);
        add_output(&s, x);
        check_sketch(&s, NULL);
    }
}

static void copies_of_many_blocks(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 6; seed++) {
        sketch s = sketch_begin(seed);
        kn_value *x = add_shuffled_input(&s, FLOATS(2, 37, 600));
        add_output(&s, x);
        add_output(&s, APPLY(&s, sub, NULL, x, add_shuffled_input(&s, FLOATS(37, 600))));
        check_sketch(&s, "elementwise");
    }
}

static void depth_to_space(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 30; seed++) {
        sketch s = sketch_begin(seed);
        kn_attrs attrs = {.blocks = {pick(&s, 2, 3), pick(&s, 0, 1)}};
        int64_t channels = attrs.blocks.size * attrs.blocks.size * PICK(&s, 1, 3, 9);
        kn_value *x = add_shuffled_input(&s, FLOATS(2, channels, 3, 5));
        add_output(&s, APPLY(&s, depth_to_space, &attrs, x));
        check_sketch(&s, "copy");
    }
}

static kn_value *add_broadcast_input(sketch *s, kn_type type) {
    kn_type part = {KILN_FLOAT32, (int)pick(s, 0, 8)};
    part.rank = KN_MIN(part.rank, type.rank);
    for (int axis = 0; axis < part.rank; axis++)
        part.dims[axis] = pick(s, 0, 2) ? type.dims[axis + type.rank - part.rank] : 1;
    return add_shuffled_input(s, part);
}

static void broadcasting(void **state) {
    (void)state;
    const kn_op *const ops[] = {&kn_op_add, &kn_op_sub, &kn_op_mul,
                                &kn_op_div, &kn_op_max, &kn_op_min};
    for (uint64_t seed = 1; seed <= 300; seed++) {
        sketch s = sketch_begin(seed);
        kn_type type = pick_type(&s, 0);
        kn_value *a = add_broadcast_input(&s, type), *b = add_broadcast_input(&s, type);
        kn_value *y = add_node(&s, ops[seed % KN_COUNT_OF(ops)], NULL, (kn_value *[]){a, b}, 2);
        add_output(&s, pick(&s, 0, 1) ? y : APPLY(&s, leaky_relu, NULL, y));
        check_sketch(&s, "elementwise");
    }
}

static void curves_are_accurate_over_their_whole_range(void **state) {
    (void)state;
    const struct {
        const kn_op *op;
        int64_t approximate;
        double relative, absolute;
    } cases[] = {
        {&kn_op_exp, 0, 3e-7, 2 * FLT_MIN},
        {&kn_op_tanh, 0, 1e-6, 0},
        {&kn_op_erf, 0, 1.5e-6, 0},
        {&kn_op_gelu, 0, 1e-6, 3e-7},
        {&kn_op_gelu, 0, 1e-4, 16 * FLT_MIN},
        {&kn_op_gelu, 1, 1e-6, 1e-7},
        {&kn_op_sqrt, 0, 0, 0},
        {&kn_op_reciprocal, 0, 0, 0},
        {&kn_op_abs, 0, 0, 0},
        {&kn_op_neg, 0, 0, 0},
    };
    const float special[] = {0, INFINITY, -INFINITY, NAN, 1e30f, -1e30f, 88.7f, 88.8f, -87.3f};
    enum { COUNT = 6001 };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        sketch s = sketch_begin(i);
        kn_value *input = add_input(&s, FLOATS(COUNT));
        add_output(&s, add_node(&s, cases[i].op, &(kn_attrs){.approximate = cases[i].approximate},
                                &input, 1));
        float *x = s.inputs[0]->data;
        for (size_t j = 0; j < COUNT; j++)
            x[j] = j < KN_COUNT_OF(special) ? special[j] : 100 * powf((float)j / 3000 - 1, 5);
        kiln_dict *expected = run_sketch(&s, s.graph, NULL, KILN_MODE_REFERENCE, 1);
        for (const kn_kernels *const *kernels = sets_to_check(); *kernels; kernels++) {
            kiln_dict *actual = run_sketch(&s, s.graph, *kernels, KILN_MODE_FAST, 1);
            assert_true(used_kernel("elementwise"));
            const float *a = kiln_dict_tensor(actual, 0)->data;
            const float *b = kiln_dict_tensor(expected, 0)->data;
            for (size_t j = 0; j < COUNT; j++)
                require(isfinite(b[j]) ? fabsf(a[j] - b[j]) <=
                                             cases[i].relative * fabsf(b[j]) + cases[i].absolute
                                       : a[j] == b[j] || (isnan(a[j]) && isnan(b[j])),
                        "%s: %s(%g) is %.9g, not %.9g", (*kernels)->isa, cases[i].op->name, x[j],
                        a[j], b[j]);
            kiln_dict_free(actual);
        }
        kiln_dict_free(expected);
        sketch_end(&s);
    }
}

static void softmax(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 150; seed++) {
        sketch s = sketch_begin(seed);
        kn_type type = seed % 30 ? pick_type(&s, 1) : FLOATS(2, 2500);
        kn_attrs attrs = {.axis = pick(&s, -type.rank, type.rank - 1)};
        kn_value *x = add_shuffled_input(&s, type);
        x = APPLY(&s, mul, NULL, x, add_number(&s, (double)PICK(&s, 1, 1, 200)));
        add_output(&s, add_node(&s, seed % 4 ? &kn_op_softmax : &kn_op_log_softmax, &attrs, &x, 1));
        check_sketch(&s, "softmax");
    }
}

/* The offset must cost no accuracy. */
static void normalisations(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 150; seed++) {
        sketch s = sketch_begin(seed);
        kn_type type = seed % 25 ? pick_type(&s, 3) : FLOATS(1, 2, 2500);
        kn_value *x = add_shuffled_input(&s, type);
        x = APPLY(&s, add, NULL, x, add_number(&s, (double)PICK(&s, 0, 10000)));
        bool by_instance = seed % 3 == 0;
        int axis = (int)pick(&s, 0, type.rank - 1);
        kn_type line = {KILN_FLOAT32, type.rank - axis};
        for (int i = 0; i < line.rank; i++)
            line.dims[i] = type.dims[axis + i];
        kn_attrs attrs = {.layer_norm = {axis, 1e-3f}};
        line = by_instance ? FLOATS(type.dims[1]) : line;
        kn_value *scale = add_noise(&s, line, 0.5f, 1), *shift = add_noise(&s, line, 0.5f, 0);
        add_output(&s, by_instance ? APPLY(&s, instance_normalization, NULL, x, scale, shift)
                                   : APPLY(&s, layer_normalization, &attrs, x, scale,
                                           pick(&s, 0, 2) ? shift : NULL));
        check_sketch(&s, by_instance ? "instance norm" : "layer norm");
    }
}

static void reductions(void **state) {
    (void)state;
    const kn_op *const ops[] = {&kn_op_reduce_sum, &kn_op_reduce_mean, &kn_op_reduce_max,
                                &kn_op_reduce_min};
    for (uint64_t seed = 1; seed <= 200; seed++) {
        sketch s = sketch_begin(seed);
        kn_type type = seed % 33 ? pick_type(&s, 1) : FLOATS(2, 2500);
        int64_t axes[KN_MAX_RANK];
        int count = 0;
        for (int axis = 0; axis < type.rank; axis++)
            if (pick(&s, 0, 1))
                axes[count++] = axis;
        kn_value *x = APPLY(&s, add, NULL, add_shuffled_input(&s, type), add_number(&s, 1));
        if (seed % 5 == 0)
            *(float *)s.inputs[0]->data = NAN;
        const kn_op *op = ops[seed % KN_COUNT_OF(ops)];
        add_output(&s, add_node(&s, op, &(kn_attrs){.reduce.keep_dims = pick(&s, 0, 1)},
                                (kn_value *[]){x, count ? add_ints(&s, axes, count) : NULL}, 2));
        check_sketch(&s, op == &kn_op_reduce_mean ? NULL : "reduction");
        assert_false(used_kernel("Reduce"));
    }
}

static void resizing(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 150; seed++) {
        sketch s = sketch_begin(seed);
        int64_t channels = PICK(&s, 1, 3, 8, 19), height = pick(&s, 1, 9), width = pick(&s, 1, 9);
        kn_value *x = add_input(&s, FLOATS(2, channels, height, width));
        if (pick(&s, 0, 1))
            x = add_conv(&s, x, channels, 1, 1, (kn_window_attrs){0});
        kn_attrs attrs = kn_op_defaults(&kn_op_resize);
        attrs.resize.mode = pick(&s, KN_RESIZE_NEAREST, KN_RESIZE_CUBIC);
        attrs.resize.coordinates = pick(&s, KN_RESIZE_HALF_PIXEL, KN_RESIZE_ASYMMETRIC);
        attrs.resize.antialias = pick(&s, 0, 1);
        attrs.resize.exclude_outside = pick(&s, 0, 1);
        height = pick(&s, 3, 14);
        kn_value *y = APPLY(&s, resize, &attrs, x, NULL, NULL,
                            INTS(&s, 2, channels, height, pick(&s, 3, 20)));
        add_output(&s, pick(&s, 0, 1) ? y : APPLY(&s, concat, &(kn_attrs){.axis = 1}, y, y));
        check_sketch(&s, "resize");
    }
}

static void transposed_convolutions(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= 100; seed++) {
        sketch s = sketch_begin(seed);
        int64_t inputs = PICK(&s, 1, 5, 16, 70), outputs = PICK(&s, 1, 3, 8, 17);
        kn_window_attrs window = {{2}, {2}, {2}, {4}, .group = 1, .output_padding = {2}};
        for (int i = 0; i < 2; i++) {
            window.kernel_shape.at[i] = pick(&s, 1, 4);
            window.strides.at[i] = pick(&s, 1, 3);
            window.dilations.at[i] = PICK(&s, 1, 1, 2);
            window.pads.at[i] = pick(&s, 0, (window.kernel_shape.at[i] - 1) / 2);
            window.pads.at[2 + i] = pick(&s, 0, (window.kernel_shape.at[i] - 1) / 2);
            window.output_padding.at[i] = pick(&s, 0, window.strides.at[i] - 1);
        }
        const int64_t *kernel = window.kernel_shape.at;
        kn_value *x = add_input(&s, FLOATS(2, inputs, 3, pick(&s, 1, 5)));
        kn_value *weights = add_weights(&s, FLOATS(inputs, outputs, kernel[0], kernel[1]), inputs);
        kn_value *bias = pick(&s, 0, 1) ? add_noise(&s, FLOATS(outputs), 0.5f, 0) : NULL;
        kn_value *y = APPLY(&s, conv_transpose, &(kn_attrs){.window = window}, x, weights, bias);
        if (pick(&s, 0, 1))
            y = APPLY(&s, add, NULL, y, add_input(&s, y->type));
        add_output(&s, add_any_activation(&s, y));
        check_sketch(&s, "transposed convolution");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chains_of_movements),
        cmocka_unit_test(copies_of_many_blocks),
        cmocka_unit_test(depth_to_space),
        cmocka_unit_test(broadcasting),
        cmocka_unit_test(curves_are_accurate_over_their_whole_range),
        cmocka_unit_test(softmax),
        cmocka_unit_test(normalisations),
        cmocka_unit_test(reductions),
        cmocka_unit_test(resizing),
        cmocka_unit_test(transposed_convolutions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
