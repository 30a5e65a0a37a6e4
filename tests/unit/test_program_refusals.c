/* Programs that are wrong, and what is said of them. */
#include "program_checks.h"

/* A dense layer that does not fit. */

CODE(misfit) {
    kiln_scope_enter(net, "head");
    kiln_value *x =
        kiln_relu(kiln_conv2d(in[0], "conv", KILN_CONV(.channels = 64, .kernel = 3, .padding = 1)));
    x = kiln_dense(kiln_flatten(x), "fc", KILN_DENSE(.features = 10, .in_features = 64));
    kiln_scope_leave(net);
    return x;
}

CODE(call_misfit) {
    kiln_value *network = FUNCTION(net, misfit);
    assert_non_null(network);
    return CALL(network, in[0]);
}

static void a_misfit_is_built_and_fails_when_called(void **state) {
    (void)state;
    program source = {"misfit", call_misfit, NULL, 1, {{KILN_FLOAT32, "1,3,224,224"}}};
    check_refused(
        &source, TUNED_NET, &(run){{random_tensor("1,3,224,224", 1)}}, KILN_ERROR_TYPE,
        "layer 'head.fc': the input is float32[1,3211264], and the layer takes float32[1,64]");
}

/* Recursion that is not a loop. */

static kiln_code factorial;

CODE(multiply_after) {
    return kiln_mul(in[0], CALL(FUNCTION(net, factorial), kiln_sub(in[0], kiln_integer(net, 1))));
}

CODE(factorial) {
    return kiln_if(kiln_less(kiln_integer(net, 1), in[0]), CLOSURE(net, multiply_after, in[0]),
                   CLOSURE(net, identity, in[0]));
}

static kiln_code lengthen;

CODE(lengthen_again) {
    kiln_value *longer = kiln_concat(KILN_VALUES(in[0], in[1]), 0);
    return CALL(CLOSURE(net, lengthen, in[0]), longer);
}

CODE(lengthen) {
    return kiln_if(kiln_less(kiln_integer(net, 0), in[0]),
                   CLOSURE(net, lengthen_again, in[0], in[1]), CLOSURE(net, identity, in[0]));
}

CODE(call_lengthen) {
    return CALL(CLOSURE(net, lengthen, in[0]), in[0]);
}

static void other_recursion_is_refused(void **state) {
    (void)state;
    check_refused(&(program){"", factorial, NULL, 1, {SCALAR(KILN_INT32)}}, PLAIN_NET,
                  &(run){{INT(5)}}, KILN_ERROR_UNSUPPORTED,
                  "'factorial' calls itself with (int32[]), and goes on");
    check_refused(&(program){"", call_lengthen, NULL, 1, {{KILN_INT32, "1"}}}, PLAIN_NET,
                  &(run){{tensor_of(KILN_INT32, "1", 5)}}, KILN_ERROR_TYPE,
                  "'lengthen' is called with (int32[1]), and calls itself with (int32[2])");
}

/* Types that disagree. */

CODE(uneven_branches) {
    kiln_scope_enter(net, "gate");
    kiln_value *result =
        kiln_if(in[0], CLOSURE(net, identity, in[1]), CLOSURE(net, identity, in[2]));
    kiln_scope_leave(net);
    return result;
}

CODE(uneven_loop) {
    return kiln_while(CLOSURE(net, identity, in[0]), CLOSURE(net, identity, in[2]), in[1]);
}

CODE(uneven_assignment) {
    return kiln_assign(filled_parameter(net, "p", KILN_INT32, "2", 0), in[2]);
}

CODE(numeric_condition) {
    return kiln_if(in[1], CLOSURE(net, identity, in[1]), CLOSURE(net, identity, in[1]));
}

CODE(call_a_tensor) {
    return CALL(in[1], in[2]);
}

static void types_that_disagree_are_named(void **state) {
    (void)state;
    const struct {
        kiln_code *code;
        way first; /* an eager net sees only the branch that it takes */
        const char *text;
    } cases[] = {
        {uneven_branches, REFERENCE,
         "'gate.if' (If): one branch gives int32[2] and the other int32[2,2]"},
        {uneven_loop, PLAIN_NET,
         "'while' (While): a value enters the loop as int32[2] and comes round as int32[2,2]"},
        {uneven_assignment, PLAIN_NET, "parameter 'p' is int32[2], and is assigned int32[2,2]"},
        {numeric_condition, PLAIN_NET, "the condition is int32[2], and must be a single bool"},
        {call_a_tensor, PLAIN_NET, "int32[2] is called, and is not a function"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        program source = {"",
                          cases[i].code,
                          NULL,
                          3,
                          {SCALAR(KILN_BOOL), {KILN_INT32, "2"}, {KILN_INT32, "2,2"}}};
        check_refused(&source, cases[i].first, &(run){{tensor_of(KILN_BOOL, "", 1), Y, MATRIX}},
                      KILN_ERROR_TYPE, cases[i].text);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_misfit_is_built_and_fails_when_called),
        cmocka_unit_test(other_recursion_is_refused),
        cmocka_unit_test(types_that_disagree_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
