/* Loops, branches, closures and state, with values worked out by hand, in every way of running. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "programs.h"
#include "tensor/compare.h"

/* Lists of tensors that end with NULL. check_runs releases them. */
typedef struct run {
    kiln_tensor *inputs[MOST_INPUTS + 1], *outputs[7];
} run;

#define INT(number) tensor_of(KILN_INT32, "", number)
#define REAL(number) tensor_of(KILN_FLOAT32, "", number)
#define SCALAR(dtype)                                                                              \
    { dtype, "" }

static void release_all(kiln_tensor *const *list) {
    while (*list)
        kiln_tensor_release(*list++);
}

static void check_way(const program *source, way how, const run *runs, size_t count,
                      kiln_dict *seen) {
    runner self;
    assert_ok(open_runner(source, how, &self));
    for (size_t i = 0; i < count; i++) {
        kiln_dict *outputs;
        assert_ok(run_once(&self, runs[i].inputs, &outputs));
        size_t k = 0;
        for (; runs[i].outputs[k]; k++)
            require(kiln_dict_tensor(outputs, k) &&
                        kn_tensor_error(kiln_dict_tensor(outputs, k), runs[i].outputs[k]) == 0,
                    "%s, %s: output %zu of run %zu is wrong", source->name, way_names[how], k, i);
        assert_int_equal(kiln_dict_count(outputs), k);
        if (seen)
            note_run(seen, (int)i, runs[i].inputs, source->input_count, outputs);
        kiln_dict_free(outputs);
    }
    close_runner(&self);
}

/* The runs follow each other in one session. */
static void check_runs(const program *source, const run *runs, size_t count) {
    kiln_dict *seen;
    kiln_model *model;
    assert_ok(kiln_dict_create(&seen));
    for (way how = 0; how < WAYS; how++)
        check_way(source, how, runs, count, how ? NULL : seen);
    assert_ok(record_program(source, &model));
    export_for_others(model, source->name, seen);
    kiln_model_free(model);
    kiln_dict_free(seen);
    for (size_t i = 0; i < count; i++) {
        release_all(runs[i].inputs);
        release_all(runs[i].outputs);
    }
}

/* In the ways from `first` on, the program fails with `text`. */
static void check_refused(const program *source, way first, const run *given, kiln_status expected,
                          const char *text) {
    for (way how = first; how < WAYS; how++) {
        runner self;
        kiln_dict *outputs;
        kiln_status status = open_runner(source, how, &self);
        assert_fails(status == KILN_OK ? run_once(&self, given->inputs, &outputs) : status,
                     expected, text);
        close_runner(&self);
    }
    release_all(given->inputs);
}

static size_t count_in_graph(const program *source, const char *text) {
    kiln_model *model;
    char *graph;
    assert_ok(record_program(source, &model));
    assert_ok(kiln_model_graph(model, NULL, &graph));
    size_t count = 0;
    for (const char *found = graph; (found = strstr(found, text)); found++)
        count++;
    kiln_string_free(graph);
    kiln_model_free(model);
    return count;
}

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

/* An assignment in a loop. The value that goes round is (x, out). */

CODE(first_is_less) {
    return kiln_less(kiln_item(in[1], 0), in[0]);
}

CODE(count_and_assign) {
    return TUPLE(net, kiln_add(kiln_item(in[2], 0), kiln_integer(net, 1)),
                 kiln_assign(in[0], in[1]));
}

CODE(assign_in_while) {
    kiln_value *parameter = filled_parameter(net, "global_step", KILN_FLOAT32, context, 1);
    kiln_value *last =
        kiln_while(CLOSURE(net, first_is_less, in[1]),
                   CLOSURE(net, count_and_assign, parameter, in[2]), TUPLE(net, in[0], in[2]));
    return TUPLE(net, kiln_item(last, 1), parameter);
}

static const program assigning = {
    "assign_in_while",
    assign_in_while,
    "1024,512",
    3,
    {SCALAR(KILN_INT32), SCALAR(KILN_INT32), {KILN_FLOAT32, "1024,512"}}};

static kiln_tensor *ones(void) {
    kiln_tensor *tensor = random_tensor("1024,512", 1);
    for (size_t i = 0; i < kiln_tensor_count(tensor); i++)
        ((float *)tensor->data)[i] = 1;
    return tensor;
}

static void a_loop_assigns_and_zero_trips_do_not(void **state) {
    (void)state;
#define Z(seed) random_tensor("1024,512", seed)
    run runs[] = {{{INT(3), INT(1), Z(1)}, {Z(1), ones()}},
                  {{INT(1), INT(3), Z(2)}, {Z(2), Z(2)}},
                  {{INT(3), INT(3), Z(3)}, {Z(3), Z(2)}}};
    check_runs(&assigning, runs, KN_COUNT_OF(runs));
}

static void assert_state(const kiln_session *session, const kiln_tensor *expected) {
    kiln_dict *held;
    assert_ok(kiln_session_state(session, &held));
    assert_int_equal(kiln_dict_count(held), 1);
    assert_true(kn_tensor_error(kiln_dict_find(held, "global_step"), expected) == 0);
    kiln_dict_free(held);
}

static void state_belongs_to_the_session(void **state) {
    (void)state;
    kiln_model *model;
    kiln_plan *plan;
    kiln_session *first, *second;
    kiln_dict *saved, *wrong;
    kiln_tensor *inputs[] = {INT(1), INT(3), Z(1), ones(), NULL};
    assert_ok(record_program(&assigning, &model));
    assert_int_equal(kiln_model_input_count(model), 3);
    assert_ok(kiln_plan_create(model, NULL, &plan));
    assert_ok(kiln_session_create(plan, &first));
    assert_ok(kiln_session_run(first, inputs, 3));
    assert_null(kiln_session_output(first, 2));
    assert_ok(kiln_session_create(plan, &second));
    assert_state(first, inputs[2]);
    assert_state(second, inputs[3]);

    assert_ok(kiln_session_state(first, &saved));
    assert_ok(kiln_session_set_state(second, saved));
    assert_ok(kiln_session_set_state(first, NULL));
    assert_state(first, inputs[3]);
    assert_state(second, inputs[2]);

    assert_ok(kiln_dict_add(saved, "other", inputs[0]));
    assert_fails(kiln_session_set_state(first, saved), KILN_ERROR_WEIGHTS, "parameter 'other'");
    assert_ok(kiln_dict_create(&wrong));
    assert_ok(kiln_dict_add(wrong, "global_step", inputs[0]));
    assert_fails(kiln_session_set_state(first, wrong), KILN_ERROR_TYPE, "is assigned int32[]");
    assert_state(first, inputs[3]);
    kiln_dict_free(saved);
    kiln_dict_free(wrong);
    kiln_session_free(first);
    kiln_session_free(second);
    kiln_plan_release(plan);
    kiln_model_free(model);
    release_all(inputs);
}

CODE(increment_parameter) {
    kiln_value *parameter = filled_parameter(net, "steps", KILN_INT32, "2", 0);
    return kiln_assign(parameter, kiln_add(parameter, in[0]));
}

/* The file is mapped read-only, so a write to it would crash. */
static void a_parameter_starts_from_the_checkpoint(void **state) {
    (void)state;
    char folder[] = "/tmp/netkiln-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/state.safetensors", folder);
    kiln_tensor *tensors[] = {tensor_of(KILN_INT32, "2", 10, 20), INT(1),
                              tensor_of(KILN_INT32, "2", 12, 22), NULL};
    kiln_dict *weights;
    assert_ok(kiln_dict_create(&weights));
    assert_ok(kiln_dict_add(weights, "steps", tensors[0]));
    assert_ok(kiln_dict_save(weights, path));
    kiln_dict_free(weights);
    assert_ok(kiln_dict_load(path, &weights));

    kiln_net *net;
    kiln_model *model;
    runner self;
    assert_ok(kiln_net_create(KILN_OPTIONS(kiln_net_options, .weights = weights), &net));
    kiln_output(net, "out",
                CALL(FUNCTION(net, increment_parameter), kiln_input(net, "x", KILN_INT32, "")));
    assert_ok(kiln_net_finish(net, &model));
    run_model(model, KILN_MODE_FAST, &self);
    for (int i = 0; i < 2; i++)
        assert_ok(kiln_session_run(self.session, tensors + 1, 1));
    assert_true(kn_tensor_error(kiln_session_output(self.session, 0), tensors[2]) == 0);
    assert_true(kn_tensor_error(kiln_dict_find(weights, "steps"), tensors[0]) == 0);
    close_runner(&self);
    kiln_model_free(model);
    kiln_net_free(net);
    kiln_dict_free(weights);
    release_all(tensors);
    assert_int_equal(unlink(path) | rmdir(folder), 0);
}

/* Closures. */

CODE(identity) {
    return in[0];
}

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

#define Y tensor_of(KILN_INT32, "2", 1, 2)
#define MATRIX tensor_of(KILN_INT32, "2,2", 2, 2, 3, 3)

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

/* Long loops. This one counts up by in[1], in a parameter too, and so is endless for a step of 0.
 */

CODE(is_below) {
    return kiln_less(in[1], in[0]);
}

CODE(step_up) {
    return kiln_assign(filled_parameter(net, "reached", KILN_INT32, "", 0), kiln_add(in[1], in[0]));
}

CODE(count_up) {
    kiln_value *reached = filled_parameter(net, "reached", KILN_INT32, "", 0);
    return kiln_while(CLOSURE(net, is_below, in[0]), CLOSURE(net, step_up, in[1]), reached);
}

static const program counting = {
    "count", count_up, NULL, 2, {SCALAR(KILN_INT32), SCALAR(KILN_INT32)}};

static size_t allocations, allocation_to_fail;

static bool count_allocation(size_t size) {
    (void)size;
    return ++allocations != allocation_to_fail;
}

static void a_compiled_loop_allocates_nothing_once_warm(void **state) {
    (void)state;
    runner self;
    kiln_tensor *inputs[] = {INT(10), INT(1), INT(20), INT(1), INT(5000), INT(1), NULL};
    assert_ok(open_runner(&counting, FAST, &self));
    assert_ok(kiln_session_run(self.session, inputs, 2));
    assert_ok(kiln_session_run(self.session, inputs + 2, 2));
    allocations = allocation_to_fail = 0;
    kn_alloc_set_hook(count_allocation);
    assert_ok(kiln_session_run(self.session, inputs + 4, 2));
    kn_alloc_set_hook(NULL);
    assert_int_equal(allocations, 0);
    assert_true(kn_tensor_error(kiln_session_output(self.session, 0), inputs[4]) == 0);
    close_runner(&self);
    release_all(inputs);
}

/* Each trip feeds a tensor of its own, and notes how many of those are alive. */
typedef struct census {
    int alive, most, trips;
    float element;
} census;

static void note_release(void *context) {
    ((census *)context)->alive--;
}

CODE(add_counted) {
    census *tensors = context;
    kiln_tensor *one;
    assert_ok(
        kiln_tensor_wrap(KILN_FLOAT32, 0, NULL, &tensors->element, note_release, tensors, &one));
    tensors->alive++;
    tensors->trips++;
    tensors->most = KN_MAX(tensors->most, tensors->alive);
    kiln_value *fed = kiln_feed(net, one);
    kiln_tensor_release(one);
    return kiln_add(in[0], fed);
}

static kiln_code climb;

CODE(climb_again) {
    return CALL(kiln_function(net, "climb", climb, context, in, 1),
                add_counted(net, context, in + 1, 1));
}

CODE(climb) {
    return kiln_if(kiln_less(in[1], in[0]),
                   kiln_function(net, "again", climb_again, context, in, 2),
                   CLOSURE(net, identity, in[1]));
}

CODE(loop_and_recurse) {
    kiln_value *body = kiln_function(net, "body", add_counted, context, NULL, 0);
    kiln_value *half = kiln_while(CLOSURE(net, is_below, in[0]), body, kiln_real(net, 0));
    return CALL(kiln_function(net, "climb", climb, context, in + 1, 1), half);
}

static void an_eager_loop_lets_go_of_each_trip(void **state) {
    (void)state;
    census tensors = {.element = 1};
    program source = {"", loop_and_recurse, &tensors, 2};
    run only = {{REAL(1000), REAL(2000)}, {REAL(2000)}};
    check_way(&source, TUNED_NET, &only, 1, NULL);
    assert_int_equal(tensors.trips, 2000);
    assert_int_equal(tensors.most, 1);
    release_all(only.inputs);
    release_all(only.outputs);
}

typedef struct canceller {
    runner *target;
    atomic_bool is_done;
} canceller;

/* A cancel before the run starts does nothing, so this one keeps at it. */
static void *keep_cancelling(void *context) {
    canceller *self = context;
    while (!atomic_load(&self->is_done)) {
        kiln_session_cancel(self->target->session);
        kiln_net_cancel(self->target->net);
        usleep(1000);
    }
    return NULL;
}

static void an_endless_loop_can_be_cancelled(void **state) {
    (void)state;
    kiln_tensor *inputs[] = {INT(3), INT(0), INT(5), INT(2), INT(6), NULL};
    for (way how = 0; how < WAYS; how++) {
        runner self;
        kiln_dict *outputs;
        pthread_t thread;
        canceller other = {&self};
        assert_ok(open_runner(&counting, how, &self));
        assert_int_equal(pthread_create(&thread, NULL, keep_cancelling, &other), 0);
        assert_fails(run_once(&self, inputs, &outputs), KILN_ERROR_CANCELLED, "cancelled");
        atomic_store(&other.is_done, true);
        pthread_join(thread, NULL);
        assert_ok(run_once(&self, inputs + 2, &outputs));
        assert_true(kn_tensor_error(kiln_dict_tensor(outputs, 0), inputs[4]) == 0);
        kiln_dict_free(outputs);
        close_runner(&self);
    }
    release_all(inputs);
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
        cmocka_unit_test(a_misfit_is_built_and_fails_when_called),
        cmocka_unit_test(a_loop_assigns_and_zero_trips_do_not),
        cmocka_unit_test(state_belongs_to_the_session),
        cmocka_unit_test(a_parameter_starts_from_the_checkpoint),
        cmocka_unit_test(closures_over_the_same_code_stay_distinct),
        cmocka_unit_test(one_function_takes_two_shapes),
        cmocka_unit_test(there_is_one_copy_for_each_type),
        cmocka_unit_test(functions_are_returned_and_chosen),
        cmocka_unit_test(tail_recursion_becomes_a_loop),
        cmocka_unit_test(other_recursion_is_refused),
        cmocka_unit_test(types_that_disagree_are_named),
        cmocka_unit_test(operands_are_promoted),
        cmocka_unit_test(shortcuts_check_their_conditions),
        cmocka_unit_test(several_results_come_as_a_tuple),
        cmocka_unit_test(shape_arithmetic_folds_around_named_dimensions),
        cmocka_unit_test(a_compiled_loop_allocates_nothing_once_warm),
        cmocka_unit_test(an_eager_loop_lets_go_of_each_trip),
        cmocka_unit_test(an_endless_loop_can_be_cancelled),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
