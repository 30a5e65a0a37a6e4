/* Closures, recursion and what they compute on, with values worked out by hand. */
#include <string.h>

#include "base/memory.h"
#include "program_checks.h"

/* Closures. */

CODE(call_and_add) {
    return kiln_add(kiln_call(CALL(FUNCTION(net, identity), in[0]), NULL, 0), in[1]);
}

CODE(two_closures) {
    kiln_value *free_variable = CLOSURE(net, identity, in[0]);
    kiln_value *first = CLOSURE(net, call_and_add, free_variable, kiln_real(net, 20));
    kiln_value *second = CLOSURE(net, call_and_add, free_variable, kiln_real(net, 15));
    return kiln_add(kiln_call(first, NULL, 0), kiln_call(second, NULL, 0));
}

static void closures_over_the_same_code_stay_distinct(void **state) {
    (void)state;
    program source = {"two_closures", two_closures, NULL, 1, {SCALAR(KILN_FLOAT32)}};
    check_runs(&source, (run[]){{{REAL(5)}, {REAL(45)}}}, 1);
    assert_int_equal(count_in_graph(&source, "\nfunction call_and_add"), 2);
}

CODE(pair) {
    return TUPLE(net, in[0], in[1]);
}

CODE(apply) {
    return CALL(in[0], in[1]);
}

CODE(polymorphic) {
    kiln_value *with_x = CLOSURE(net, pair, in[0]), *higher = FUNCTION(net, apply);
    kiln_value *first = CALL(higher, with_x, in[1]);
    return TUPLE(net, first, CALL(higher, with_x, in[2]));
}

static void one_function_takes_two_shapes(void **state) {
    (void)state;
    program source = {"polymorphic",
                      polymorphic,
                      NULL,
                      3,
                      {SCALAR(KILN_INT32), {KILN_INT32, "2"}, {KILN_INT32, "2,2"}}};
    check_runs(&source, (run[]){{{INT(1), Y, MATRIX}, {INT(1), Y, INT(1), MATRIX}}}, 1);
    kiln_model *model;
    assert_ok(record_program(&source, &model));
    assert_string_equal(kiln_model_output(model, 2)->name, "out.1.0");
    kiln_model_free(model);
}

CODE(product) {
    return kiln_mul(in[0], in[1]);
}

CODE(three_calls) {
    kiln_value *scale = kiln_partial(FUNCTION(net, product), in, 1);
    kiln_value *twice = CALL(scale, CALL(scale, in[1]));
    return TUPLE(net, twice, CALL(scale, in[2]));
}

static void there_is_one_copy_for_each_type(void **state) {
    (void)state;
    program source = {"copies",
                      three_calls,
                      NULL,
                      3,
                      {SCALAR(KILN_INT32), {KILN_INT32, "2"}, {KILN_INT32, "2,2"}}};
    check_runs(
        &source,
        (run[]){{{INT(3), Y, MATRIX},
                 {tensor_of(KILN_INT32, "2", 9, 18), tensor_of(KILN_INT32, "2,2", 6, 6, 9, 9)}}},
        1);
    assert_int_equal(count_in_graph(&source, "= Call product"), 3);
    assert_int_equal(count_in_graph(&source, "\nfunction product"), 2);
}

CODE(sum) {
    return kiln_add(in[0], in[1]);
}

CODE(make_adder) {
    return CLOSURE(net, sum, kiln_mul(in[0], in[0]));
}

CODE(choose_and_call) {
    kiln_value *adder = CALL(FUNCTION(net, make_adder), in[0]);
    kiln_value *chosen = kiln_if(kiln_less(in[0], in[1]), CLOSURE(net, identity, adder),
                                 CLOSURE(net, identity, CLOSURE(net, product, in[0])));
    return CALL(chosen, in[1]);
}

static void functions_are_returned_and_chosen(void **state) {
    (void)state;
    program source = {
        "chosen", choose_and_call, NULL, 2, {SCALAR(KILN_FLOAT32), SCALAR(KILN_FLOAT32)}};
    check_runs(&source, (run[]){{{REAL(3), REAL(4)}, {REAL(13)}}, {{REAL(3), REAL(2)}, {REAL(6)}}},
               2);
}

/* Recursion. */

static kiln_code gcd;

CODE(gcd_again) {
    return CALL(FUNCTION(net, gcd), in[1], OP(net, "Mod", NULL, in[0], in[1]));
}

CODE(gcd) {
    return kiln_if(kiln_less(kiln_integer(net, 0), in[1]), CLOSURE(net, gcd_again, in[0], in[1]),
                   CLOSURE(net, identity, in[0]));
}

CODE(call_gcd) {
    return kiln_call(FUNCTION(net, gcd), in, count);
}

static const program euclid = {"gcd", call_gcd, NULL, 2, {SCALAR(KILN_INT32), SCALAR(KILN_INT32)}};

static void tail_recursion_becomes_a_loop(void **state) {
    (void)state;
    check_runs(&euclid, (run[]){{{INT(1071), INT(462)}, {INT(21)}}, {{INT(5), INT(0)}, {INT(5)}}},
               2);
    assert_int_equal(count_in_graph(&euclid, "= While("), 1);
    assert_int_equal(count_in_graph(&euclid, "= If("), 0);
}

/* Operands and results. */

CODE(mixtures) {
    kiln_value *half = kiln_cast(in[1], KILN_FLOAT16), *small = kiln_cast(in[0], KILN_INT8);
    kiln_value *items[] = {kiln_add(in[0], in[1]), kiln_mul(in[0], kiln_real(net, 0.5)),
                           kiln_add(half, kiln_real(net, 1)),
                           kiln_add(small, kiln_cast(in[0], KILN_UINT8)),
                           kiln_add(kiln_less(in[1], in[0]), in[0])};
    return kiln_tuple(net, items, KN_COUNT_OF(items));
}

CODE(overflowing_literal) {
    return kiln_add(kiln_cast(in[0], KILN_UINT8), kiln_integer(net, 256));
}

static void operands_are_promoted(void **state) {
    (void)state;
    program source = {"promotion", mixtures, NULL, 2, {SCALAR(KILN_INT32), SCALAR(KILN_FLOAT32)}};
    check_runs(&source,
               (run[]){{{INT(3), REAL(0.25)},
                        {REAL(3.25), REAL(1.5), tensor_of(KILN_FLOAT16, "", 1.25),
                         tensor_of(KILN_INT16, "", 6), INT(4)}}},
               1);
    check_refused(&(program){"", overflowing_literal, NULL, 1, {SCALAR(KILN_INT32)}}, PLAIN_NET,
                  &(run){{INT(1)}}, KILN_ERROR_TYPE, "uint8 cannot hold 256");
}

CODE(halves) {
    return OP(net, "Split", "{\"num_outputs\": 2}", in[0]);
}

CODE(misspelt) {
    return OP(net, "Split", "{\"axes\": 0}", in[0]);
}

static void several_results_come_as_a_tuple(void **state) {
    (void)state;
    program source = {"split", halves, NULL, 1, {{KILN_INT32, "2"}}};
    check_runs(&source,
               (run[]){{{Y}, {tensor_of(KILN_INT32, "1", 1), tensor_of(KILN_INT32, "1", 2)}}}, 1);
    source.define = misspelt;
    check_refused(&source, PLAIN_NET, &(run){{Y}}, KILN_ERROR_ARGUMENT,
                  "Split: there is no attribute `axes`");
}

/* x.reshape(x.shape[0], x.shape[1] * 2, -1) */
CODE(computed_reshape) {
    kiln_value *batch = OP(net, "Shape", "{\"end\": 1}", in[0]);
    kiln_value *channels = OP(net, "Shape", "{\"start\": 1, \"end\": 2}", in[0]);
    kiln_value *rest = kiln_sub(kiln_sub(channels, channels), kiln_integer(net, 1));
    kiln_value *doubled = kiln_mul(channels, kiln_integer(net, 2));
    return OP(net, "Reshape", NULL, in[0], kiln_concat(KILN_VALUES(batch, doubled, rest), 0));
}

static void shape_arithmetic_folds_around_named_dimensions(void **state) {
    (void)state;
    program source = {"reshape", computed_reshape, NULL, 1, {{KILN_FLOAT32, "N,3,H,W"}}};
    check_runs(&source,
               (run[]){{{random_tensor("2,3,4,5", 1)}, {random_tensor("2,6,10", 1)}},
                       {{random_tensor("1,3,2,7", 2)}, {random_tensor("1,6,7", 2)}}},
               2);
    kiln_model *model;
    char *text;
    assert_ok(record_program(&source, &model));
    assert_ok(kiln_model_graph(model, KILN_OPTIONS(kiln_graph_options, .passes = true), &text));
    assert_non_null(strstr(text, "float32[N,6,?] = Reshape(%in0, [0, 6, -1])"));
    assert_null(strstr(strstr(text, "after fold_constants"), "Shape("));
    kiln_string_free(text);
    kiln_model_free(model);
}

/* Where a shortcut would be wrong. */

static kiln_value *list(kiln_net *net, int64_t number) {
    kiln_tensor *tensor = tensor_of(KILN_INT64, "1", (double)number);
    kiln_value *value = kiln_constant(net, tensor);
    kiln_tensor_release(tensor);
    return value;
}

static kiln_code shorten;

CODE(shorten_again) {
    kiln_value *rest = OP(net, "Slice", NULL, in[1], list(net, 1), list(net, 100));
    return CALL(CLOSURE(net, shorten, in[0]), rest);
}

/* Drops elements from in[1] while it is as long as in[0]. */
CODE(shorten) {
    kiln_value *is_whole =
        OP(net, "Equal", NULL, OP(net, "Shape", NULL, in[0]), OP(net, "Shape", NULL, in[1]));
    return kiln_if(is_whole, CLOSURE(net, shorten_again, in[0], in[1]),
                   CLOSURE(net, identity, in[1]));
}

CODE(shrinking) {
    return CALL(CLOSURE(net, shorten, in[0]), kiln_add(in[0], in[0]));
}

CODE(tenth_element) {
    return OP(net, "Gather", NULL, list(net, 7), kiln_integer(net, 10));
}

CODE(as_five) {
    return OP(net, "Gather", NULL, OP(net, "Reshape", NULL, in[0], list(net, 5)),
              kiln_integer(net, 0));
}

CODE(untaken_faults) {
    kiln_value *first = OP(net, "Gather", NULL, in[0], kiln_integer(net, 0));
    kiln_value *never = kiln_less(first, kiln_integer(net, 0)),
               *wide = kiln_cast(first, KILN_INT64);
    kiln_value *one = kiln_if(never, FUNCTION(net, tenth_element), CLOSURE(net, identity, wide));
    return TUPLE(net, one,
                 kiln_if(never, CLOSURE(net, as_five, in[0]), CLOSURE(net, identity, first)));
}

CODE(unsqueeze) {
    return OP(net, "Unsqueeze", NULL, in[0], in[1]);
}

CODE(two_axes) {
    kiln_value *row = CALL(FUNCTION(net, unsqueeze), in[0], list(net, 0));
    kiln_value *column = CALL(FUNCTION(net, unsqueeze), in[0], list(net, 1));
    assert_int_equal(kiln_value_dim(row, 0) * kiln_value_dim(column, 1), 1);
    return TUPLE(net, row, column);
}

CODE(assigned_weight) {
    kiln_value *weight = filled_parameter(net, "fc.weight", KILN_FLOAT32, "1,1", 1);
    kiln_assign(weight, kiln_add(weight, weight));
    return kiln_dense(in[0], "fc", KILN_DENSE(.features = 1, .no_bias = true));
}

static void shortcuts_check_their_conditions(void **state) {
    (void)state;
    program source = {"shrinking", shrinking, NULL, 1, {{KILN_INT32, "N"}}};
    check_runs(&source,
               (run[]){{{tensor_of(KILN_INT32, "3", 1, 2, 3)}, {tensor_of(KILN_INT32, "2", 4, 6)}}},
               1);
    source.define = untaken_faults;
    run untaken = {{Y}, {tensor_of(KILN_INT64, "", 1), INT(1)}};
    for (way how = 0; how < WAYS; how++)
        check_way(&source, how, &untaken, 1, NULL);
    release_all(untaken.inputs);
    release_all(untaken.outputs);
    source.name = "axes";
    source.define = two_axes;
    check_runs(
        &source,
        (run[]){{{Y}, {tensor_of(KILN_INT32, "1,2", 1, 2), tensor_of(KILN_INT32, "2,1", 1, 2)}}},
        1);
#define ONE_BY_ONE(number) tensor_of(KILN_FLOAT32, "1,1", number)
    source = (program){"weight", assigned_weight, NULL, 1, {{KILN_FLOAT32, "1,1"}}};
    check_runs(&source,
               (run[]){{{ONE_BY_ONE(3)}, {ONE_BY_ONE(6)}}, {{ONE_BY_ONE(3)}, {ONE_BY_ONE(12)}}}, 2);
}

static size_t allocations, allocation_to_fail;

static bool count_allocation(size_t size) {
    (void)size;
    return ++allocations != allocation_to_fail;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    kiln_tensor *inputs[] = {INT(12), INT(8), NULL};
    const way ways[] = {TUNED_NET, FAST};
    for (size_t i = 0; i < KN_COUNT_OF(ways); i++) {
        kiln_status status = KILN_ERROR_MEMORY;
        for (allocation_to_fail = 1; status != KILN_OK; allocation_to_fail++) {
            runner self;
            kiln_dict *outputs = NULL;
            allocations = 0;
            kn_alloc_set_hook(count_allocation);
            status = open_runner(&euclid, ways[i], &self);
            if (status == KILN_OK)
                status = run_once(&self, inputs, &outputs);
            kn_alloc_set_hook(NULL);
            require(status == KILN_OK || status == KILN_ERROR_MEMORY, "%s", kiln_last_error());
            kiln_dict_free(outputs);
            close_runner(&self);
        }
        assert_true(allocation_to_fail > 10);
    }
    release_all(inputs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(closures_over_the_same_code_stay_distinct),
        cmocka_unit_test(one_function_takes_two_shapes),
        cmocka_unit_test(there_is_one_copy_for_each_type),
        cmocka_unit_test(functions_are_returned_and_chosen),
        cmocka_unit_test(tail_recursion_becomes_a_loop),
        cmocka_unit_test(operands_are_promoted),
        cmocka_unit_test(several_results_come_as_a_tuple),
        cmocka_unit_test(shape_arithmetic_folds_around_named_dimensions),
        cmocka_unit_test(shortcuts_check_their_conditions),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
