/* Large graphs, and small programs that could cost much. Nothing is timed: the tests count memory
 * and calls, and use sizes that no exponential cost could finish. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/testing.h"
#include "graph/builder.h"
#include "graph/control.h"
#include "passes/passes.h"
#include "program_checks.h"
#include "runtime/program.h"
#include "runtime/spares.h"

static int64_t held_before, most_held;

static bool note_memory(size_t size) {
    most_held = KN_MAX(most_held, kn_budget_held() + (int64_t)size - held_before);
    return true;
}

static void start_weighing(void) {
    held_before = kn_budget_held();
    most_held = 0;
    kn_alloc_set_hook(note_memory);
}

static double megabytes_at_most(void) {
    kn_alloc_set_hook(NULL);
    return (double)most_held / 1e6;
}

/* One graph that is long, wide, full of weights and full of branches. */

enum { LENGTH = 2000, STACK_SIZE = (KN_ADDRESS_SANITIZER ? 256 : 128) << 10 };

CODE(negate) {
    return OP(net, "Neg", NULL, in[0]);
}

CODE(add_one) {
    return kiln_add(in[0], kiln_real(net, 1));
}

/* For x and true: x + (x + 1) + ... + (x + LENGTH - 1), and then LENGTH / 10 more. */
static kiln_status record_large(kiln_model **model) {
    kiln_net *net;
    KN_TRY(kiln_net_create(NULL, &net));
    kiln_value *values[LENGTH], *x = kiln_input(net, "x", KILN_FLOAT32, "N,1");
    kiln_value *condition = kiln_input(net, "condition", KILN_BOOL, "");
    for (int i = 0; i < LENGTH; i++) {
        kiln_tensor *one = tensor_of(KILN_FLOAT32, "1,1", 1);
        values[i] = x;
        x = kiln_add(OP(net, "MatMul", NULL, x, kiln_constant(net, one)), kiln_real(net, 1));
        kiln_tensor_release(one);
    }
    x = values[LENGTH - 1];
    for (int i = LENGTH - 1; i-- > 0;)
        x = kiln_add(x, values[i]);
    for (int i = 0; i < LENGTH / 10; i++)
        x = kiln_if(condition, CLOSURE(net, add_one, x), CLOSURE(net, negate, x));
    kiln_output(net, "y", x);
    kiln_status status = kiln_net_finish(net, model);
    kiln_net_free(net);
    return status;
}

static kiln_status run_large(const kiln_model *model, kiln_mode mode) {
    kiln_session *session;
    KN_TRY(open_lone_session(model, mode, &session));
    kiln_tensor *inputs[] = {tensor_of(KILN_FLOAT32, "1,1", 1), tensor_of(KILN_BOOL, "", 1), NULL};
    const int expected = LENGTH * (LENGTH + 1) / 2 + LENGTH / 10;
    kiln_status status = kiln_session_run(session, inputs, 2);
    if (status == KILN_OK && *(float *)kiln_session_output(session, 0)->data != (float)expected)
        status = kn_fail(KILN_ERROR_MISMATCH, "mode %d gives a wrong sum", (int)mode);
    kiln_session_free(session);
    release_all(inputs);
    return status;
}

static kiln_status use_large(const kiln_model *model, const char *folder) {
    for (int mode = 0; mode <= KILN_MODE_REFERENCE; mode++)
        KN_TRY(run_large(model, (kiln_mode)mode));
    for (int i = 0; i < 2; i++) {
        char path[64];
        (void)snprintf(path, sizeof path, "%s/large.%s", folder, i ? "mindir" : "onnx");
        KN_TRY(kiln_model_export(model, path, NULL, NULL));
        (void)unlink(path);
    }
    return KILN_OK;
}

/* Gives NULL, or a copy of the message. */
static void *work_on_large(void *folder) {
    kiln_model *model = NULL;
    kiln_status status = record_large(&model);
    if (status == KILN_OK)
        status = use_large(model, folder);
    kiln_model_free(model);
    return status == KILN_OK ? NULL : kn_strdup(kiln_last_error());
}

static void a_large_graph_needs_only_a_small_stack(void **state) {
    (void)state;
    char folder[] = "/tmp/netkiln-XXXXXX";
    pthread_attr_t attributes;
    pthread_t thread;
    void *message;
    assert_non_null(mkdtemp(folder));
    assert_int_equal(pthread_attr_init(&attributes), 0);
    assert_int_equal(pthread_attr_setstacksize(&attributes, STACK_SIZE), 0);
    assert_int_equal(pthread_create(&thread, &attributes, work_on_large, folder), 0);
    assert_int_equal(pthread_join(thread, &message), 0);
    pthread_attr_destroy(&attributes);
    require(!message, "%s", (char *)message);
    assert_int_equal(rmdir(folder), 0);
}

/* The runtime's books. */

static size_t end_of(const kn_slot *slot) {
    return slot->place + (size_t)kn_round_up((int64_t)slot->size, KN_ALIGNMENT);
}

static void each_slot_gets_the_lowest_place_that_is_free(void **state) {
    (void)state;
    kn_random random = {1};
    for (int trial = 0; trial < 20; trial++) {
        kn_program planned = {0};
        for (size_t i = 0; i < 200; i++) {
            kn_slot *added, slot = {KN_SLOT_ARENA, 1 + kn_random_next(&random) % 1000,
                                    .first_step = i / 2, .touched = true};
            slot.last_step = slot.first_step + kn_random_next(&random) % (size_t)(1 + 3 * trial);
            assert_ok(kn_program_add_slot(&planned, slot, &added));
        }
        assert_ok(kn_program_plan_memory(&planned));
        size_t top = 0;
        for (size_t i = 0; i < planned.slots.count; i++) {
            kn_slot wanted = *planned.slots.items[i];
            wanted.place = 0;
            for (size_t k = 0; k < i;) {
                const kn_slot *other = planned.slots.items[k++];
                if (other->last_step >= wanted.first_step && other->place < end_of(&wanted) &&
                    wanted.place < end_of(other)) {
                    wanted.place = end_of(other);
                    k = 0;
                }
            }
            assert_int_equal(planned.slots.items[i]->place, wanted.place);
            top = KN_MAX(top, end_of(&wanted));
        }
        assert_int_equal(planned.arena_size, top);
        kn_arena_free(&planned.arena);
    }
}

static void spares_stay_in_proportion_to_those_alive(void **state) {
    (void)state;
    enum { ALIVE = 1000 };
    kn_spares spares = {0};
    kiln_tensor *held[ALIVE] = {0};
    kn_random random = {1};
    for (int i = 0; i < 100 * ALIVE; i++) {
        kiln_tensor **place = &held[kn_random_next(&random) % ALIVE];
        kiln_tensor_release(*place);
        assert_ok(kn_spares_take(&spares, &(kn_type){KILN_FLOAT32}, place));
        assert_int_equal(atomic_load(&(*place)->references), 2);
    }
    assert_true(spares.all.count <= 2 * ALIVE + 1);
    for (int i = 0; i < ALIVE; i++)
        kiln_tensor_release(held[i]);
    kn_spares_free(&spares);
}

/* Programs that would double with each level. `context` points into `levels`, and so tells how many
 * are left. */

static char levels[64];
static int traces;

static kiln_value *deeper(kiln_net *net, kiln_code *code, void *context) {
    return kiln_function(net, "deeper", code, (char *)context - 1, NULL, 0);
}

CODE(go_on_halved) {
    return CALL(in[0], kiln_mul(in[1], kiln_real(net, 0.5)));
}

CODE(go_on_raised) {
    kiln_value *raises = filled_parameter(net, "raises", KILN_INT32, "", 0);
    kiln_assign(raises, kiln_add(raises, kiln_integer(net, 1)));
    return CALL(in[0], kiln_add(in[1], kiln_real(net, 3)));
}

CODE(branch_to_the_rest) {
    if (context == levels)
        return TUPLE(net, in[0], filled_parameter(net, "raises", KILN_INT32, "", 0));
    kiln_value *rest = deeper(net, branch_to_the_rest, context);
    return kiln_if(kiln_less(kiln_real(net, 4), in[0]), CLOSURE(net, go_on_halved, rest, in[0]),
                   CLOSURE(net, go_on_raised, rest, in[0]));
}

static void branches_that_go_on_alike_share_the_rest(void **state) {
    (void)state;
    enum { BRANCHES = 40 };
    float x = 100;
    int raises = 0;
    for (int i = 0; i < BRANCHES; i++) {
        raises += x <= 4;
        x = x > 4 ? x * 0.5f : x + 3;
    }
    program source = {
        "shared_rest", branch_to_the_rest, levels + BRANCHES, 1, {SCALAR(KILN_FLOAT32)}};
    check_runs(
        &source,
        (run[]){{{REAL(100)}, {REAL(x), INT(raises)}}, {{REAL(100)}, {REAL(x), INT(2 * raises)}}},
        2);
}

CODE(is_zero) {
    return kiln_less(in[0], kiln_integer(net, 1));
}

/* Each loop makes one trip, which counts itself. */
CODE(nested_trip) {
    traces++;
    kiln_value *trips = filled_parameter(net, "trips", KILN_INT64, "", 0);
    kiln_assign(trips, kiln_add(trips, kiln_integer(net, 1)));
    if (context != levels)
        kiln_while(FUNCTION(net, is_zero), deeper(net, nested_trip, context), in[0]);
    return kiln_add(in[0], kiln_integer(net, 1));
}

CODE(nested_loops) {
    nested_trip(net, context, in, count);
    return filled_parameter(net, "trips", KILN_INT64, "", 0);
}

static void nested_loops_are_traced_once(void **state) {
    (void)state;
    program source = {"", nested_loops, levels + 40, 1, {SCALAR(KILN_INT64)}};
    run only = {{tensor_of(KILN_INT64, "", 0)}, {tensor_of(KILN_INT64, "", 41)}};
    traces = 0;
    check_way(&source, FAST, &only, 1, NULL);
    assert_int_equal(traces, 41);
    check_way(&source, PLAIN_NET, &only, 1, NULL);
    check_way(&source, REFERENCE, &only, 1, NULL);
    release_all(only.inputs);
    release_all(only.outputs);
}

CODE(add_own_parameter) {
    kiln_value *own = filled_parameter(net, "p", KILN_FLOAT32, "", 1);
    return kiln_assign(own, kiln_add(own, in[0]));
}

CODE(many_functions) {
    kiln_value *x = in[0];
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < 1000; i++) {
            kiln_scope_enter(net, "%d", i);
            if (pass)
                x = CALL(FUNCTION(net, add_own_parameter), x);
            else
                filled_parameter(net, "p", KILN_FLOAT32, "", 1);
            kiln_scope_leave(net);
        }
    }
    return x;
}

static void a_function_pays_only_for_its_own_parameters(void **state) {
    (void)state;
    program source = {"", many_functions, NULL, 1, {SCALAR(KILN_FLOAT32)}};
    kiln_model *model;
    start_weighing();
    assert_ok(record_program(&source, &model));
    double megabytes = megabytes_at_most();
    kiln_model_free(model);
    require(megabytes < 30, "recording took %.0f MB", megabytes);
    run only = {{REAL(5)}, {REAL(1005)}};
    check_way(&source, FAST, &only, 1, NULL);
    release_all(only.inputs);
    release_all(only.outputs);
}

CODE(call_twice) {
    if (context == levels)
        return kiln_relu(in[0]);
    kiln_value *rest = deeper(net, call_twice, context);
    return CALL(rest, CALL(rest, in[0]));
}

CODE(pair_up) {
    kiln_value *tuple = in[0];
    for (int i = 0; i < 60; i++)
        tuple = TUPLE(net, tuple, tuple);
    return tuple;
}

static void what_does_double_is_refused(void **state) {
    (void)state;
    program source = {"", call_twice, levels + 40, 1, {SCALAR(KILN_FLOAT32)}};
    start_weighing();
    check_refused(&source, REFERENCE, &(run){{REAL(1)}}, KILN_ERROR_UNSUPPORTED,
                  "expand to more than 500000 nodes");
    source.define = pair_up;
    check_refused(&source, PLAIN_NET, &(run){{REAL(1)}}, KILN_ERROR_UNSUPPORTED,
                  "holds more than 4194304 values");
    assert_true(megabytes_at_most() < 5);
}

/* Graphs. */

static kn_builder new_graph(void) {
    kn_builder b = {NULL, "node"};
    assert_ok(kn_graph_create("graph", &b.graph));
    return b;
}

static void the_nodes_of_bodies_count_towards_the_limit(void **state) {
    (void)state;
    kn_builder b = new_graph();
    assert_ok(kn_graph_add_output(b.graph, "y", kn_build_scalar(&b, KILN_FLOAT32, 0)));
    int depth = 0;
    for (; b.status == KILN_OK; depth++) {
        kn_graph *body = b.graph;
        b = new_graph();
        kn_value *y = KN_BUILD(&b, &kn_op_if, (&(kn_attrs){.control = {{body, body}}}),
                               kn_build_scalar(&b, KILN_BOOL, 1));
        kn_graph_release(body);
        if (b.status == KILN_OK)
            assert_ok(kn_graph_add_output(b.graph, "y", y));
    }
    assert_fails(b.status, KILN_ERROR_UNSUPPORTED, "more than 2000000 nodes");
    assert_int_equal(depth, 21); /* the first with 2^depth - 1 nodes too many */
    kn_graph_release(b.graph);
}

/* Gives a list that each loop, from the outermost in, starts afresh and lengthens. */
static kn_value *add_growing_loop(kn_builder *outer, int depth) {
    kn_builder b = new_graph();
    kn_value *list;
    assert_ok(
        kn_graph_add_input(b.graph, "list", &(kn_type){KILN_INT64, 1, {KN_DIM_UNKNOWN}}, &list));
    kn_value *more = depth ? add_growing_loop(&b, depth - 1) : KN_BUILD_INTS(&b, 1);
    assert_ok(kn_graph_add_output(b.graph, "go", kn_build_scalar(&b, KILN_BOOL, 0)));
    assert_ok(kn_graph_add_output(b.graph, "list", KN_BUILD(&b, &kn_op_concat, NULL, list, more)));
    assert_ok(b.status);
    list = KN_BUILD(outer, &kn_op_while, (&(kn_attrs){.control = {{b.graph}, 1}}),
                    kn_build_scalar(outer, KILN_BOOL, 1), KN_BUILD_INTS(outer, 1));
    assert_ok(outer->status);
    kn_graph_release(b.graph);
    return list;
}

static void nested_loops_whose_sizes_vary_are_rewritten(void **state) {
    (void)state;
    kn_builder b = new_graph();
    kn_graph *folded;
    assert_ok(kn_graph_add_output(b.graph, "y", add_growing_loop(&b, 50)));
    assert_ok(kn_fold_constants(b.graph, &folded));
    assert_int_equal(folded->nesting, 51);
    assert_int_equal(folded->outputs.items[0].value->type.dims[0], KN_DIM_UNKNOWN);
    kn_graph_release(folded);
    kn_graph_release(b.graph);
}

/* Folds three times over, as an export may, and gives the number of nodes that are left. */
static size_t left_after_folding(kn_builder b, kn_value *result, double megabytes) {
    assert_ok(b.status);
    assert_ok(kn_graph_add_output(b.graph, "y", result));
    start_weighing();
    for (int i = 0; i < 3; i++) {
        kn_graph *source = b.graph;
        assert_ok(kn_fold_constants(source, &b.graph));
        kn_graph_release(source);
    }
    double taken = megabytes_at_most();
    size_t left = b.graph->nodes.count;
    kn_graph_release(b.graph);
    require(taken < megabytes, "folding took %.0f MB", taken);
    return left;
}

static kn_value *ones(kn_builder *b, int64_t rows, int64_t columns) {
    return KN_BUILD(b, &kn_op_expand, NULL, kn_build_scalar(b, KILN_FLOAT32, 1),
                    KN_BUILD_INTS(b, rows, columns));
}

static void folding_stays_in_proportion_to_the_constants(void **state) {
    (void)state;
    const int64_t huge = 1 << 30;
    kn_builder b = new_graph();
    kn_value *one = kn_build_scalar(&b, KILN_INT64, 1);
    kn_value *parts[] = {
        KN_BUILD(&b, &kn_op_expand, NULL, one, KN_BUILD_INTS(&b, huge)),
        KN_BUILD(&b, &kn_op_tile, NULL, KN_BUILD_INTS(&b, 1), KN_BUILD_INTS(&b, huge)),
        KN_BUILD(&b, &kn_op_range, NULL, one, kn_build_scalar(&b, KILN_INT64, (double)huge), one),
        kn_build_cast(&b, KN_BUILD(&b, &kn_op_constant_of_shape, NULL, KN_BUILD_INTS(&b, huge)),
                      KILN_INT64),
    };
    kn_value *y = kn_build(&b, &kn_op_concat, NULL, parts, KN_COUNT_OF(parts));
    assert_int_equal(left_after_folding(b, y, 1), 6);

    b = new_graph(); /* each of these is modest */
    y = ones(&b, 1000, 1000);
    for (int i = 0; i < 1000; i++)
        y = KN_BUILD(&b, &kn_op_neg, NULL, y);
    assert_true(left_after_folding(b, y, 40) > 990);

    b = new_graph(); /* and so are these, but not their product's arithmetic */
    y = ones(&b, 1000, 1000);
    y = KN_BUILD(&b, &kn_op_matmul, NULL, y, y);
    assert_int_equal(left_after_folding(b, y, 10), 1);

    b = new_graph(); /* a mask for attention */
    y = KN_BUILD(&b, &kn_op_trilu, NULL, ones(&b, 512, 512));
    assert_int_equal(left_after_folding(b, y, 10), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_graph_needs_only_a_small_stack),
        cmocka_unit_test(each_slot_gets_the_lowest_place_that_is_free),
        cmocka_unit_test(spares_stay_in_proportion_to_those_alive),
        cmocka_unit_test(branches_that_go_on_alike_share_the_rest),
        cmocka_unit_test(nested_loops_are_traced_once),
        cmocka_unit_test(a_function_pays_only_for_its_own_parameters),
        cmocka_unit_test(what_does_double_is_refused),
        cmocka_unit_test(the_nodes_of_bodies_count_towards_the_limit),
        cmocka_unit_test(nested_loops_whose_sizes_vary_are_rewritten),
        cmocka_unit_test(folding_stays_in_proportion_to_the_constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
