/* Faults that tools of this kind are known for, where only C can see them. The others are in
 * tests/python/test_pitfalls.py, and docs/reliability.md lists them all. */
#include <dirent.h>
#include <fenv.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/subnormals.h"
#include "kernel_sets.h"
#include "nn/adaptive_pool.h"
#include "support.h"
#include "tensor/compare.h"

enum { THREADS = 4, MOST_THREADS = 64 };

static kiln_session *session_of(const kiln_model *model, kiln_mode mode, int threads) {
    kiln_plan *plan;
    kiln_session *session;
    assert_ok(kiln_plan_create(
        model, KILN_OPTIONS(kiln_plan_options, .mode = mode, .threads = threads), &plan));
    assert_ok(kiln_session_create(plan, &session));
    kiln_plan_release(plan);
    return session;
}

static kiln_model *pooling_model(const char *shape) {
    kiln_net *net;
    kiln_model *model;
    assert_ok(kiln_net_create(KILN_OPTIONS(kiln_net_options, .seed = 1), &net));
    kiln_output(net, "y", kn_adaptive_avg_pool2d(kiln_input(net, "x", KILN_FLOAT32, shape), 7, 7));
    assert_ok(kiln_net_finish(net, &model));
    kiln_net_free(net);
    return model;
}

/* Element (r, c) is 3r² + c², so a window's mean follows from the means of the squares in it. */
static void adaptive_pooling_is_exact_in_every_format(void **state) {
    (void)state;
    /* The windows are 0-1, 1-3, 3-5, 5-6, 6-8, 8-10 and 10-11. */
    static const double means[] = {1 / 2., 14 / 3., 50 / 3., 61 / 2., 149 / 3., 245 / 3., 221 / 2.};
    static const char *const extensions[] = {"onnx", "mindir", "air"};
    kiln_tensor *input = random_tensor("1,1,12,12", 1), *expected = random_tensor("1,1,7,7", 1);
    for (int r = 0; r < 12; r++)
        for (int c = 0; c < 12; c++)
            ((float *)input->data)[12 * r + c] = (float)(3 * r * r + c * c);
    for (int i = 0; i < 49; i++)
        ((float *)expected->data)[i] = (float)(3 * means[i / 7] + means[i % 7]);
    char folder[] = "/tmp/netkiln-pitfalls-XXXXXX", path[64];
    require(mkdtemp(folder), "cannot make a folder");
    kiln_model *source = pooling_model("N,1,12,12"), *written;
    for (size_t i = 0; i < KN_COUNT_OF(extensions); i++) {
        (void)snprintf(path, sizeof path, "%s/m.%s", folder, extensions[i]);
        assert_ok(kiln_model_export(source, path, NULL, NULL));
        assert_ok(kiln_model_open(path, NULL, &written));
        kiln_session *session = session_of(written, KILN_MODE_FAST, 1);
        assert_ok(kiln_session_run(session, &input, 1));
        double error = kn_tensor_error(kiln_session_output(session, 0), expected);
        require(error <= 1e-6, "%s has error %g", extensions[i], error);
        kiln_session_free(session);
        kiln_model_free(written);
        assert_int_equal(unlink(path), 0);
    }
    assert_int_equal(rmdir(folder), 0);
    kiln_model_free(source);
    kiln_tensor_release(input);
    kiln_tensor_release(expected);
}

typedef struct roll_call {
    atomic_int present, flushing;
} roll_call;

/* Each task waits for the others, so each is on a thread of its own. */
static void answer(const void *context, int64_t index, int thread) {
    (void)index;
    (void)thread;
    roll_call *call = (roll_call *)context;
    volatile float tiny = 1e-40f, large = 1e30f;
    call->flushing += tiny * large == 0;
    for (call->present++; call->present < THREADS;)
        sched_yield();
}

static void every_thread_takes_subnormals_as_zero(void **state) {
    (void)state;
    kn_pool *pool;
    roll_call call = {0};
    assert_ok(kn_pool_create(THREADS, &pool));
    kn_pool_run(pool, THREADS, answer, &call);
    kn_pool_free(pool);
    assert_int_equal(call.flushing, KN_FLOAT_MODE_FLUSH ? THREADS : 0);
}

/* Unflushed, each product would be 1e-10. */
static void subnormal_weights_count_as_zero_in_every_tuned_mode(void **state) {
    (void)state;
    static const kiln_mode modes[] = {KILN_MODE_FAST, KILN_MODE_EXACT, KILN_MODE_EAGER};
    sketch s = sketch_begin(1);
    kn_value *y =
        add_conv(&s, add_input(&s, FLOATS(1, 16, 20, 20)), 16, 3, 3, (kn_window_attrs){0});
    add_output(&s, y);
    for (int k = 1; k < y->producer->input_count; k++) {
        float value = k == 1 ? 1e-40f : 0;
        kiln_tensor *weight = y->producer->inputs[k] ? y->producer->inputs[k]->constant : NULL;
        for (size_t i = 0; weight && i < kiln_tensor_count(weight); i++)
            memcpy((char *)weight->data + i * sizeof value, &value, sizeof value); /* misaligned */
    }
    for (size_t i = 0; i < kiln_tensor_count(s.inputs[0]); i++)
        ((float *)s.inputs[0]->data)[i] = 1e30f;
    for (size_t m = 0; KN_FLOAT_MODE_FLUSH && m < KN_COUNT_OF(modes); m++) {
        kiln_dict *outputs = run_sketch(&s, s.graph, NULL, modes[m], THREADS);
        const kiln_tensor *sums = kiln_dict_tensor(outputs, 0);
        for (size_t i = 0; i < kiln_tensor_count(sums); i++)
            require(((const float *)sums->data)[i] == 0, "mode %d, element %zu", modes[m], i);
        kiln_dict_free(outputs);
    }
    sketch_end(&s);
}

static void the_callers_rounding_survives_runs_and_failures(void **state) {
    (void)state;
    kiln_model *model = pooling_model("N,1,12,12");
    kiln_tensor *right = random_tensor("2,1,12,12", 1), *wrong = random_tensor("2,1,5,5", 1);
    for (kiln_mode mode = KILN_MODE_FAST; mode <= KILN_MODE_REFERENCE; mode++) {
        assert_int_equal(fesetround(FE_UPWARD), 0);
        kiln_session *session = session_of(model, mode, 2);
        assert_ok(kiln_session_run(session, &right, 1));
        assert_int_not_equal(kiln_session_run(session, &wrong, 1), KILN_OK);
        kiln_session_free(session);
        volatile float one = 1, tiny = 1e-40f, sum = one + tiny;
        assert_int_equal(fesetround(FE_TONEAREST), 0);
        assert_true(sum > 1); /* only if it rounds up, and the subnormal counts */
    }
    kiln_tensor_release(right);
    kiln_tensor_release(wrong);
    kiln_model_free(model);
}

static int list_threads(pid_t ids[MOST_THREADS]) {
    DIR *tasks = opendir("/proc/self/task");
    require(tasks, "cannot list the threads");
    int count = 0;
    for (const struct dirent *entry; count < MOST_THREADS && (entry = readdir(tasks));)
        if (entry->d_name[0] != '.')
            ids[count++] = (pid_t)strtol(entry->d_name, NULL, 10);
    closedir(tasks);
    return count;
}

static kiln_session *used_session(int threads) {
    kiln_model *model;
    assert_ok(kiln_model_open("zoo:lenet5", NULL, &model));
    kiln_session *session = session_of(model, KILN_MODE_FAST, threads);
    kiln_tensor *input = random_tensor("64,1,32,32", 1);
    assert_ok(kiln_session_run(session, &input, 1));
    kiln_tensor_release(input);
    kiln_model_free(model);
    return session;
}

static void one_cpu_gets_no_second_thread(void **state) {
    (void)state;
    pid_t ids[MOST_THREADS];
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int before = list_threads(ids);
    kiln_session *session = used_session(0);
    int after = list_threads(ids);
    kiln_session_free(session);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_true(after <= before);
}

static bool is_asleep(pid_t thread) {
    char path[64], letter = 0;
    (void)snprintf(path, sizeof path, "/proc/self/task/%d/stat", (int)thread);
    FILE *file = fopen(path, "r");
    require(file && fscanf(file, "%*s (%*[^)]) %c", &letter) == 1, "cannot read %s", path);
    (void)fclose(file);
    return letter == 'S';
}

/* A thread that spins or yields is never asleep, however busy the machine is. */
static void idle_workers_are_unpinned_and_asleep(void **state) {
    (void)state;
    pid_t ids[MOST_THREADS];
    cpu_set_t all, its;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    kiln_session *session = used_session(THREADS);
    int count = list_threads(ids);
    assert_true(count >= THREADS);
    for (int i = 0; i < count; i++) {
        assert_int_equal(sched_getaffinity(ids[i], sizeof its, &its), 0);
        assert_true(CPU_EQUAL(&all, &its));
        for (int tries = 0; ids[i] != getpid() && !is_asleep(ids[i]); tries++) {
            require(tries < 6000, "a worker stays awake");
            usleep(10000);
        }
    }
    kiln_session_free(session);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(adaptive_pooling_is_exact_in_every_format),
        cmocka_unit_test(every_thread_takes_subnormals_as_zero),
        cmocka_unit_test(subnormal_weights_count_as_zero_in_every_tuned_mode),
        cmocka_unit_test(the_callers_rounding_survives_runs_and_failures),
        cmocka_unit_test(one_cpu_gets_no_second_thread),
        cmocka_unit_test(idle_workers_are_unpinned_and_asleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
