/* Parameters, and loops that run long, with values worked out by hand. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "program_checks.h"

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

static size_t allocations;

static bool count_allocation(size_t size) {
    (void)size;
    allocations++;
    return true;
}

static void a_compiled_loop_allocates_nothing_once_warm(void **state) {
    (void)state;
    runner self;
    kiln_tensor *inputs[] = {INT(10), INT(1), INT(20), INT(1), INT(5000), INT(1), NULL};
    assert_ok(open_runner(&counting, FAST, &self));
    assert_ok(kiln_session_run(self.session, inputs, 2));
    assert_ok(kiln_session_run(self.session, inputs + 2, 2));
    allocations = 0;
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_assigns_and_zero_trips_do_not),
        cmocka_unit_test(state_belongs_to_the_session),
        cmocka_unit_test(a_parameter_starts_from_the_checkpoint),
        cmocka_unit_test(a_compiled_loop_allocates_nothing_once_warm),
        cmocka_unit_test(an_eager_loop_lets_go_of_each_trip),
        cmocka_unit_test(an_endless_loop_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
