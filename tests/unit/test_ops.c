/* Reference kernels and type rules against hand arithmetic. The Python tests compare every
 * operator with ONNX Runtime. */
#include <math.h>

#include "kernel_sets.h"
#include "support.h"
#include "tensor/compare.h"

static void expect_result(const kn_op *op, const kn_attrs *attrs, kiln_tensor **inputs, int count,
                          kiln_tensor *expected) {
    kiln_tensor *actual;
    assert_ok(kn_op_evaluate(op, attrs, inputs, count, &actual));
    assert_true(kn_tensor_error(actual, expected) < 1e-6);
    for (int i = 0; i < count; i++)
        kiln_tensor_release(inputs[i]);
    kiln_tensor_release(actual);
    kiln_tensor_release(expected);
}

static void average_pool_counts_padding_but_not_overhang(void **state) {
    (void)state;
    kn_attrs attrs = {.window = {.kernel_shape = {2, {3, 3}},
                                 .strides = {2, {2, 2}},
                                 .pads = {4, {1, 1, 1, 1}},
                                 .ceil_mode = 1,
                                 .count_include_pad = 1}};
    kiln_tensor *x =
        tensor_of(KILN_FLOAT32, "1,1,4,4", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16);
    expect_result(
        &kn_op_average_pool, &attrs, &x, 1,
        tensor_of(KILN_FLOAT32, "1,1,3,3", 14.0 / 9, 30.0 / 9, 2, 57.0 / 9, 11, 6, 4.5, 7.5, 4));
}

static void same_padding_puts_the_odd_pixel_where_it_says(void **state) {
    (void)state;
    for (int lower = 0; lower < 2; lower++) {
        kn_attrs attrs = {.window = {.auto_pad = KN_PAD_SAME_UPPER + lower, .group = 1}};
        kiln_tensor *inputs[] = {tensor_of(KILN_FLOAT32, "1,1,3", 1, 2, 3),
                                 tensor_of(KILN_FLOAT32, "1,1,2", 10, 1)};
        expect_result(&kn_op_conv, &attrs, inputs, 2,
                      lower ? tensor_of(KILN_FLOAT32, "1,1,3", 1, 12, 23)
                            : tensor_of(KILN_FLOAT32, "1,1,3", 12, 23, 30));
    }
}

static void integer_division_truncates_and_never_traps(void **state) {
    (void)state;
    kiln_tensor *inputs[] = {tensor_of(KILN_INT64, "3", 7, -7, -0x1p63),
                             tensor_of(KILN_INT64, "3", 2, 2, -1)};
    kiln_tensor *by_zero[] = {inputs[0], tensor_of(KILN_INT64, "", 0)}, *result;
    assert_fails(kn_op_evaluate(&kn_op_div, NULL, by_zero, 2, &result), KILN_ERROR_TYPE, "by zero");
    kiln_tensor_release(by_zero[1]);
    expect_result(&kn_op_div, NULL, inputs, 2, tensor_of(KILN_INT64, "3", 3, -3, -0x1p63));
}

static kn_value *add_dynamic_input(sketch *s, const char *shape) {
    kn_type type = {KILN_FLOAT32};
    kn_value *value;
    assert_ok(kn_shape_parse(shape, &s->graph->symbols, &s->graph->arena, &type));
    assert_ok(kn_graph_add_input(s->graph, shape, &type, &value));
    return value;
}

static void expect_type(const sketch *s, const kn_value *value, const char *text) {
    assert_string_equal(kn_type_text(&value->type, &s->graph->symbols).text, text);
}

static kn_value *reshaped(sketch *s, kn_value *x, double rows, double columns) {
    return APPLY(s, reshape, NULL, x, add_tensor(s, tensor_of(KILN_INT64, "2", rows, columns)));
}

static void names_survive_where_they_can(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_value *x = add_dynamic_input(&s, "N,4,H,6");
    kn_window_attrs padded = {.pads = {4, {1, 1, 1, 1}}};
    expect_type(&s, add_conv(&s, x, 8, 3, 3, padded), "float32[N,8,H,6]");
    expect_type(&s, add_conv(&s, x, 8, 3, 3, (kn_window_attrs){0}), "float32[N,8,?,4]");
    expect_type(&s, reshaped(&s, x, 0, -1), "float32[N,?]");
    kn_value *pooled = APPLY(&s, global_average_pool, NULL, x);
    expect_type(&s, APPLY(&s, flatten, NULL, pooled), "float32[N,4]");
    expect_type(&s, reshaped(&s, pooled, -1, 4), "float32[N,4]");
    expect_type(&s, reshaped(&s, pooled, 0, -1), "float32[N,4]");
    expect_type(&s, reshaped(&s, pooled, -1, 2), "float32[?,2]");
    expect_type(&s, APPLY(&s, mul, NULL, pooled, x), "float32[N,4,H,6]");
    sketch_end(&s);
}

#define LIST(s, shape, ...) add_tensor(s, tensor_of(KILN_INT64, shape, __VA_ARGS__))

static void names_survive_cutting_and_padding(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_value *x = add_dynamic_input(&s, "N,8,W");
    kn_value *ends = LIST(&s, "3", 0x1p62, -1, 5);
    expect_type(&s, APPLY(&s, slice, NULL, x, LIST(&s, "3", 0, 2, 0), ends), "float32[N,5,?]");
    expect_type(&s, APPLY(&s, pad, NULL, x, LIST(&s, "6", 0, 1, 1, 0, 2, 0)), "float32[N,11,?]");
    expect_type(&s, APPLY(&s, tile, NULL, x, LIST(&s, "3", 1, 2, 2)), "float32[N,16,?]");
    expect_type(&s, APPLY(&s, expand, NULL, x, LIST(&s, "4", 2, 1, 1, 7)), "float32[2,N,8,7]");
    expect_type(&s, APPLY(&s, reduce_max, NULL, x, LIST(&s, "1", -1)), "float32[N,8,1]");
    expect_type(&s, APPLY(&s, non_zero, NULL, x), "int64[3,?]");
    sketch_end(&s);
}

static void names_pass_through_shapes(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_value *x = add_dynamic_input(&s, "N,T,12"), *shape = APPLY(&s, shape, NULL, x);
    kn_value *leading = APPLY(&s, gather, NULL, shape, LIST(&s, "2", 0, 1));
    kn_value *heads = APPLY(&s, concat, NULL, leading, LIST(&s, "2", -1, 4));
    expect_type(&s, APPLY(&s, reshape, NULL, x, heads), "float32[N,T,3,4]");
    expect_type(&s, APPLY(&s, constant_of_shape, NULL, leading), "float32[N,T]");
    expect_type(&s, APPLY(&s, expand, NULL, add_dynamic_input(&s, "1"), shape), "float32[N,T,12]");
    kn_value *length = APPLY(&s, gather, NULL, shape, LIST(&s, "", 1));
    expect_type(&s, APPLY(&s, range, NULL, LIST(&s, "", 0), length, LIST(&s, "", 1)), "int64[T]");
    sketch_end(&s);
}

static void a_mismatch_names_the_node_and_both_types(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_value *inputs[] = {add_dynamic_input(&s, "N,100"), add_noise(&s, FLOATS(64, 10), 1, 0)}, *y;
    assert_fails(kn_graph_add_node(s.graph, "head.fc", &kn_op_gemm, NULL, inputs, 2, &y),
                 KILN_ERROR_TYPE,
                 "node 'head.fc' (Gemm): the input float32[N,100] has 100 features, but "
                 "float32[64,10] takes 64");
    assert_fails(kn_graph_add_node(s.graph, "sum", &kn_op_add, NULL, inputs, 1, &y),
                 KILN_ERROR_TYPE, "input 1 is missing");
    assert_int_equal(s.graph->nodes.count, 0);
    sketch_end(&s);
}

static void half_precision_round_trips_and_rounds_to_even(void **state) {
    (void)state;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        float value = kn_float16_to_float((uint16_t)bits);
        assert_true(isnan(value) || kn_float16_from_float(value) == bits);
    }
    assert_true(kn_float16_to_float(0x7BFF) == 65504 && kn_float16_to_float(1) == 0x1p-24f);
    assert_int_equal(kn_float16_from_float(2049), 0x6800); /* halfway: down to 2048 */
    assert_int_equal(kn_float16_from_float(2051), 0x6802); /* halfway: up to 2052 */
    assert_int_equal(kn_float16_from_float(65520), 0x7C00);
    assert_int_equal(kn_bfloat16_from_float(257), 0x4380);
    assert_int_equal(kn_bfloat16_from_float(259), 0x4382);
}

static double error_between(kiln_tensor *actual, kiln_tensor *expected) {
    double error = kn_tensor_error(actual, expected);
    kiln_tensor_release(actual);
    kiln_tensor_release(expected);
    return error;
}

#define PAIR(a, b) tensor_of(KILN_FLOAT32, "2", a, b)

static void the_error_measure_lets_nothing_slip(void **state) {
    (void)state;
    assert_true(error_between(PAIR(1.5, -4), PAIR(1, -4)) == 0.125);
    assert_true(error_between(PAIR(NAN, 2), PAIR(NAN, 4)) == 0.5);
    assert_true(isinf(error_between(PAIR(NAN, 1), PAIR(1, 1))));
    assert_true(isinf(error_between(PAIR(1, 1), PAIR(INFINITY, 1))));
    assert_true(isinf(error_between(PAIR(1e-30, 0), PAIR(0, 0))));
    assert_true(isinf(error_between(PAIR(1, 1), tensor_of(KILN_FLOAT32, "1,2", 1, 1))));
    assert_true(isinf(
        error_between(tensor_of(KILN_INT32, "", 1000001), tensor_of(KILN_INT32, "", 1000000))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(average_pool_counts_padding_but_not_overhang),
        cmocka_unit_test(same_padding_puts_the_odd_pixel_where_it_says),
        cmocka_unit_test(integer_division_truncates_and_never_traps),
        cmocka_unit_test(names_survive_where_they_can),
        cmocka_unit_test(names_survive_cutting_and_padding),
        cmocka_unit_test(names_pass_through_shapes),
        cmocka_unit_test(a_mismatch_names_the_node_and_both_types),
        cmocka_unit_test(half_precision_round_trips_and_rounds_to_even),
        cmocka_unit_test(the_error_measure_lets_nothing_slip),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
