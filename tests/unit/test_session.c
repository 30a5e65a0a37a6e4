/* Plans and sessions: shapes, ownership, threads, forks and the floating-point mode. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/subnormals.h"
#include "cpu/cpu.h"
#include "kernel_sets.h"
#include "runtime/session.h"
#include "support.h"
#include "tensor/compare.h"

/* Two convolutions and a sum, over float32[N,8,H,H]. */
static kiln_plan *make_plan(kiln_mode mode, int threads) {
    sketch s = sketch_begin(1);
    kn_type type = {KILN_FLOAT32};
    kn_value *x;
    assert_ok(kn_shape_parse("N,8,H,H", &s.graph->symbols, &s.graph->arena, &type));
    assert_ok(kn_graph_add_input(s.graph, "x", &type, &x));
    kn_window_attrs same = {.auto_pad = KN_PAD_SAME_UPPER};
    kn_value *y = APPLY(&s, relu, NULL, add_batch_norm(&s, add_conv(&s, x, 32, 3, 3, same)));
    add_output(&s, APPLY(&s, add, NULL, add_conv(&s, y, 8, 3, 3, same), x));
    kiln_plan *plan;
    assert_ok(kn_plan_create(s.graph, &kn_cpu_backend,
                             &(kiln_plan_options){.mode = mode, .threads = threads}, &plan));
    sketch_end(&s);
    return plan;
}

static kiln_session *make_session(kiln_mode mode, int threads) {
    kiln_plan *plan = make_plan(mode, threads);
    kiln_session *session;
    assert_ok(kiln_session_create(plan, &session));
    kiln_plan_release(plan);
    return session;
}

static kiln_tensor *run_and_keep(kiln_session *session, kiln_tensor *input) {
    assert_ok(kiln_session_run(session, &input, 1));
    return kiln_tensor_retain(kiln_session_output(session, 0));
}

static size_t allocations, allocations_allowed;

static bool count_allocation(size_t size) {
    (void)size;
    return allocations++ < allocations_allowed;
}

static void watch_allocations(size_t allowed) {
    allocations = 0;
    allocations_allowed = allowed;
    kn_alloc_set_hook(count_allocation);
}

static void a_shape_already_seen_allocates_nothing(void **state) {
    (void)state;
    kiln_session *session = make_session(KILN_MODE_FAST, 2);
    kiln_tensor *inputs[] = {random_tensor("1,8,9,9", 1), random_tensor("3,8,20,20", 2)};
    for (int i = 0; i < 6; i++) {
        if (i == 2)
            watch_allocations(0);
        assert_ok(kiln_session_run(session, &inputs[i % 2], 1));
        assert_int_equal(kiln_tensor_count(kiln_session_output(session, 0)),
                         kiln_tensor_count(inputs[i % 2]));
    }
    kn_alloc_set_hook(NULL);
    assert_int_equal(allocations, 0);
    kiln_tensor_release(inputs[0]);
    kiln_tensor_release(inputs[1]);
    kiln_session_free(session);
}

static void every_failed_allocation_is_an_error_and_the_session_recovers(void **state) {
    (void)state;
    kiln_tensor *input = random_tensor("1,8,5,5", 1);
    for (kiln_mode mode = KILN_MODE_FAST; mode <= KILN_MODE_REFERENCE; mode++) {
        kiln_session *session = make_session(mode, 1);
        kiln_tensor *expected = run_and_keep(session, input);
        kiln_session_free(session);
        kiln_status status = KILN_ERROR_MEMORY;
        for (size_t allowed = 0; status != KILN_OK; allowed++) {
            session = make_session(mode, 1);
            watch_allocations(allowed);
            status = kiln_session_run(session, &input, 1);
            kn_alloc_set_hook(NULL);
            if (status != KILN_OK) {
                assert_fails(status, KILN_ERROR_MEMORY, "out of memory");
                assert_null(kiln_session_output(session, 0));
            }
            assert_ok(kiln_session_run(session, &input, 1));
            assert_true(kn_tensor_error(kiln_session_output(session, 0), expected) == 0);
            kiln_session_free(session);
        }
        kiln_tensor_release(expected);
    }
    kiln_tensor_release(input);
}

static void more_shapes_than_the_plan_keeps(void **state) {
    (void)state;
    kiln_session *fast = make_session(KILN_MODE_FAST, 1),
                 *plain = make_session(KILN_MODE_REFERENCE, 1);
    for (int i = 0; i < KN_ROUTINE_SCHEDULES + 20; i++) {
        kiln_tensor *input;
        int64_t dims[] = {i % (KN_ROUTINE_SCHEDULES + 10), 8, 2, 2}; /* an empty batch too */
        assert_ok(kiln_tensor_random(KILN_FLOAT32, 4, dims, 1, &input));
        assert_ok(kiln_session_run(fast, &input, 1));
        assert_ok(kiln_session_run(plain, &input, 1));
        assert_true(kn_tensor_error(kiln_session_output(fast, 0), kiln_session_output(plain, 0)) <
                    1e-5);
        kiln_tensor_release(input);
    }
    kiln_session_free(fast);
    kiln_session_free(plain);
}

static void exact_rows_do_not_depend_on_the_batch(void **state) {
    (void)state;
    kiln_session *session = make_session(KILN_MODE_EXACT, 2);
    kiln_tensor *batch = random_tensor("3,8,11,11", 1), *all = run_and_keep(session, batch);
    kn_type type = type_of(KILN_FLOAT32, "1,8,11,11");
    for (size_t i = 0, size = kn_type_bytes(&type); i < 3; i++) {
        kiln_tensor *row;
        assert_ok(kn_tensor_from(&type, (char *)batch->data + i * size, &row));
        assert_ok(kiln_session_run(session, &row, 1));
        assert_memory_equal(kiln_session_output(session, 0)->data, (char *)all->data + i * size,
                            size);
        kiln_tensor_release(row);
    }
    kiln_tensor_release(all);
    kiln_tensor_release(batch);
    kiln_session_free(session);
}

static void an_output_can_be_kept_or_fed_back(void **state) {
    (void)state;
    kiln_session *session = make_session(KILN_MODE_FAST, 1);
    kiln_tensor *input = random_tensor("1,8,6,6", 1), *once = run_and_keep(session, input);
    kiln_tensor *twice = run_and_keep(session, once);
    assert_true(kn_tensor_error(once, twice) > 0.1);

    assert_ok(kiln_session_run(session, &input, 1));
    kiln_tensor *borrowed = kiln_session_output(session, 0);
    assert_true(kn_tensor_error(borrowed, once) == 0);
    assert_ok(kiln_session_run(session, &borrowed, 1));
    assert_true(kn_tensor_error(kiln_session_output(session, 0), twice) == 0);
    kiln_tensor_release(input);
    kiln_tensor_release(once);
    kiln_tensor_release(twice);
    kiln_session_free(session);
}

static void wrong_inputs_are_named(void **state) {
    (void)state;
    kiln_session *session = make_session(KILN_MODE_FAST, 1);
    kiln_tensor *channels = random_tensor("1,3,6,6", 1), *oblong = random_tensor("1,8,6,7", 1);
    assert_fails(kiln_session_run(session, &channels, 1), KILN_ERROR_TYPE,
                 "input 'x' is float32[1,3,6,6], but the model takes float32[N,8,H,H]");
    assert_fails(kiln_session_run(session, &oblong, 1), KILN_ERROR_TYPE, "dimension H is 6");
    assert_fails(kiln_session_run(session, NULL, 0), KILN_ERROR_TYPE, "takes 1 input");
    assert_fails(kiln_session_run(session, NULL, 1), KILN_ERROR_ARGUMENT, "is NULL");
    kiln_tensor_release(channels);
    kiln_tensor_release(oblong);
    kiln_session_free(session);
}

typedef struct sharer {
    kiln_plan *plan;
    kiln_tensor *input, *output;
    pthread_t thread;
} sharer;

static void *run_own_session(void *argument) {
    sharer *self = argument;
    kiln_session *session;
    kiln_status status = kiln_session_create(self->plan, &session);
    for (int i = 0; i < 20 && status == KILN_OK; i++)
        status = kiln_session_run(session, &self->input, 1);
    self->output = kiln_tensor_retain(kiln_session_output(session, 0));
    kiln_session_free(session);
    return NULL;
}

static void threads_share_a_plan(void **state) {
    (void)state;
    kiln_plan *plan = make_plan(KILN_MODE_FAST, 2);
    sharer sharers[8];
    for (int i = 0; i < 8; i++) {
        sharers[i] = (sharer){plan, random_tensor(i % 2 ? "2,8,17,17" : "1,8,24,24", (uint64_t)i)};
        assert_int_equal(pthread_create(&sharers[i].thread, NULL, run_own_session, &sharers[i]), 0);
    }
    kiln_session *alone = make_session(KILN_MODE_FAST, 1);
    for (int i = 0; i < 8; i++) {
        pthread_join(sharers[i].thread, NULL);
        require(sharers[i].output, "thread %d has no output", i);
        assert_ok(kiln_session_run(alone, &sharers[i].input, 1));
        assert_true(kn_tensor_error(sharers[i].output, kiln_session_output(alone, 0)) == 0);
        kiln_tensor_release(sharers[i].input);
        kiln_tensor_release(sharers[i].output);
    }
    kiln_session_free(alone);
    kiln_plan_release(plan);
}

static void a_forked_child_runs_and_frees_a_session(void **state) {
    (void)state;
    if (getenv("KILN_TEST_QEMU")) {
        print_message("skipped: qemu-user 7.2 aborts when a forked child starts a thread\n");
        skip();
    }
    kiln_session *used = make_session(KILN_MODE_FAST, 3), *unused = make_session(KILN_MODE_FAST, 3);
    kiln_tensor *input = random_tensor("2,8,40,40", 1), *expected = run_and_keep(used, input);
    assert_ok(kiln_session_run(unused, &input, 1));
    pid_t child = fork();
    if (child == 0) {
        alarm(60); /* a hang fails the test */
        bool right = kiln_session_run(used, &input, 1) == KILN_OK &&
                     kn_tensor_error(kiln_session_output(used, 0), expected) == 0;
        kiln_session_free(used);
        kiln_session_free(unused);
        _exit(!right);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(kiln_session_run(used, &input, 1));
    kiln_tensor_release(input);
    kiln_tensor_release(expected);
    kiln_session_free(used);
    kiln_session_free(unused);
}

static void subnormals_are_flushed_on_every_thread_and_the_mode_is_restored(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_value *x = add_input(&s, FLOATS(1, 16, 200, 200));
    add_output(&s, APPLY(&s, add, NULL, x, x));
    for (size_t i = 0; i < kiln_tensor_count(s.inputs[0]); i++)
        ((float *)s.inputs[0]->data)[i] = 1e-40f;
    kiln_dict *outputs = run_sketch(&s, s.graph, NULL, KILN_MODE_FAST, 3);
    const kiln_tensor *sum = kiln_dict_tensor(outputs, 0);
    for (size_t i = 0; KN_FLOAT_MODE_FLUSH && i < kiln_tensor_count(sum); i++)
        assert_int_equal(((const uint32_t *)sum->data)[i], 0);
    volatile float tiny = 1e-40f;
    assert_true(tiny + tiny > tiny);
    kiln_dict_free(outputs);
    sketch_end(&s);
}

static void memory_is_reused_along_a_chain(void **state) {
    (void)state;
    sketch s = sketch_begin(1);
    kn_value *x = add_input(&s, FLOATS(1, 16, 8, 8));
    for (int i = 0; i < 20; i++)
        x = add_conv(&s, x, 16, 1, 1, (kn_window_attrs){0});
    add_output(&s, x);
    kiln_plan *plan;
    kiln_session *session;
    assert_ok(kn_plan_create(s.graph, &kn_cpu_backend, &(kiln_plan_options){0}, &plan));
    assert_ok(kiln_session_create(plan, &session));
    assert_ok(kiln_session_run(session, s.inputs, 1));
    assert_int_equal(kn_session_program(session)->arena_size, 2 * kn_type_bytes(&x->type));
    kiln_session_free(session);
    kiln_plan_release(plan);
    sketch_end(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shape_already_seen_allocates_nothing),
        cmocka_unit_test(every_failed_allocation_is_an_error_and_the_session_recovers),
        cmocka_unit_test(more_shapes_than_the_plan_keeps),
        cmocka_unit_test(exact_rows_do_not_depend_on_the_batch),
        cmocka_unit_test(an_output_can_be_kept_or_fed_back),
        cmocka_unit_test(wrong_inputs_are_named),
        cmocka_unit_test(threads_share_a_plan),
        cmocka_unit_test(a_forked_child_runs_and_frees_a_session),
        cmocka_unit_test(subnormals_are_flushed_on_every_thread_and_the_mode_is_restored),
        cmocka_unit_test(memory_is_reused_along_a_chain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
