/* The CUDA back end's C interface, on the fake driver. */
#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "caller.h"
#include "graph/builder.h"
#include "nn/device.h"
#include "support.h"
#include "tensor/compare.h"

static kn_value *weights(kn_builder *b, const char *shape) {
    kiln_tensor *tensor = random_tensor(shape, 7);
    kn_value *value = kn_build_data(b, &tensor->type, tensor->data);
    kiln_tensor_release(tensor);
    return value;
}

/* From x[N,4,5,5]: a layer for each library, a generated kernel and, if asked, a step on the CPU.
 */
static kn_graph *make_graph(bool leaves_gpu) {
    kn_builder b = {.name = "layer"};
    kn_type type = type_of(KILN_FLOAT32, "1,4,5,5");
    kn_value *x;
    type.dims[0] = KN_DIM_UNKNOWN;
    assert_ok(kn_graph_create("small", &b.graph));
    assert_ok(kn_graph_add_input(b.graph, "x", &type, &x));
    x = KN_BUILD(&b, &kn_op_conv, NULL, x, weights(&b, "4,4,3,3"), weights(&b, "4"));
    x = KN_BUILD(&b, &kn_op_relu, NULL, x);
    if (leaves_gpu)
        x = KN_BUILD(&b, &kn_op_cum_sum, NULL, x, kn_build_scalar(&b, KILN_INT64, 1));
    x = KN_BUILD(&b, &kn_op_flatten, NULL, x);
    x = KN_BUILD(&b, &kn_op_gemm, NULL, x, weights(&b, "36,3"));
    assert_ok(b.status);
    assert_ok(kn_graph_add_output(b.graph, "y", x));
    return b.graph;
}

static kiln_status open_plan(const kn_graph *graph, const char *device, kiln_plan **plan) {
    kiln_plan_options options;
    const kn_backend *backend;
    *plan = NULL;
    KN_TRY(kn_device_select(
        KILN_OPTIONS(kiln_plan_options, .device = device, .threads = 1, .expected_runs = 1),
        &options, &backend));
    return kn_plan_create(graph, backend, &options, plan);
}

typedef struct fixture {
    kn_graph *graph;
    kiln_plan *plan;
    kiln_session *gpu;
    kiln_tensor *inputs[2], *expected[2];
} fixture;

static fixture open_fixture(bool leaves_gpu) {
    fixture self = {make_graph(leaves_gpu)};
    kiln_session *cpu;
    assert_ok(open_plan(self.graph, "cpu", &self.plan));
    assert_ok(kiln_session_create(self.plan, &cpu));
    kiln_plan_release(self.plan);
    for (int i = 0; i < 2; i++) {
        self.inputs[i] = random_tensor("2,4,5,5", 1 + (uint64_t)i);
        assert_ok(kiln_session_run(cpu, &self.inputs[i], 1));
        self.expected[i] = kiln_tensor_retain(kiln_session_output(cpu, 0));
    }
    kiln_session_free(cpu);
    assert_ok(open_plan(self.graph, "cuda", &self.plan));
    assert_ok(kiln_session_create(self.plan, &self.gpu));
    return self;
}

static void close_fixture(fixture *self) {
    for (int i = 0; i < 2; i++) {
        kiln_tensor_release(self->inputs[i]);
        kiln_tensor_release(self->expected[i]);
    }
    kiln_session_free(self->gpu);
    kiln_plan_release(self->plan);
    kn_graph_release(self->graph);
}

static bool agrees(const fixture *self, int which, const kiln_tensor *actual) {
    return actual && kn_tensor_error(actual, self->expected[which]) <= KN_FLOAT32_TOLERANCE;
}

/* The second stream is waited for first, and the two share the session's memory. */
static void runs_on_two_streams_keep_their_order(void **state) {
    (void)state;
    for (int leaves_gpu = 0; leaves_gpu < 2; leaves_gpu++) {
        fixture self = open_fixture(leaves_gpu);
        CUstream streams[2] = {open_stream(), NULL};
        kiln_device_array inputs[2], outputs[2];
        for (int i = 0; i < 2; i++) {
            inputs[i] = send_tensor(self.inputs[i], streams[i]);
            outputs[i] = new_array(1000);
        }
        for (int i = 0; i < 4; i++)
            assert_ok(kiln_session_enqueue(self.gpu, &inputs[i % 2], 1, &outputs[i % 2], 1,
                                           streams[i % 2]));
        for (int i = 2; i-- > 0;) {
            kiln_tensor *actual = receive_tensor(&outputs[i], streams[i]);
            assert_true(agrees(&self, i, actual));
            kiln_tensor_release(actual);
        }
        for (int i = 0; i < 2; i++) {
            free_array(&inputs[i]);
            free_array(&outputs[i]);
        }
        close_fixture(&self);
        close_stream(streams[0]);
    }
}

static void bad_arrays_are_named(void **state) {
    (void)state;
    fixture self = open_fixture(false);
    CUstream stream = open_stream();
    kiln_device_array input = send_tensor(self.inputs[0], stream), output = new_array(24), bad;
#define ENQUEUE(in, out) kiln_session_enqueue(self.gpu, in, 1, out, 1, stream)
    bad = (kiln_device_array){0};
    assert_fails(ENQUEUE(&input, &bad), KILN_ERROR_ARGUMENT, "output 0 is too small");
    assert_true(bad.dtype == KILN_FLOAT32 && bad.rank == 2 && bad.dims[0] == 2 && bad.dims[1] == 3);
    bad = input;
    bad.data = self.inputs[0]->data;
    assert_fails(ENQUEUE(&bad, &output), KILN_ERROR_ARGUMENT, "input 0: it is not in a GPU's");
    bad = input;
    bad.size--;
    assert_fails(ENQUEUE(&bad, &output), KILN_ERROR_ARGUMENT, "takes 800 bytes, and there are 799");
    bad = input;
    bad.dims[1] = 3;
    assert_fails(ENQUEUE(&bad, &output), KILN_ERROR_TYPE, "'x'");
    assert_fails(kiln_session_enqueue(self.gpu, &input, 1, &output, 2, stream), KILN_ERROR_ARGUMENT,
                 "number 1 and 1, not 1 and 2");

    CUgraph graph;
    DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    assert_fails(ENQUEUE(&input, &output), KILN_ERROR_UNSUPPORTED, "being captured");
    DRIVER(cuStreamEndCapture, stream, &graph);
    DRIVER(cuGraphDestroy, graph);
    assert_ok(ENQUEUE(&input, &output));

    kiln_plan *plan;
    kiln_session *cpu;
    assert_ok(open_plan(self.graph, "cpu", &plan));
    assert_ok(kiln_session_create(plan, &cpu));
    assert_fails(kiln_session_enqueue(cpu, &input, 1, &output, 1, stream), KILN_ERROR_UNSUPPORTED,
                 "needs a plan for 'cuda'");
    kiln_session_free(cpu);
    kiln_plan_release(plan);
    free_array(&input);
    free_array(&output);
    close_fixture(&self);
    close_stream(stream);
}

static void *run_many(void *context) {
    const fixture *self = context;
    kiln_session *session;
    bool is_right = kiln_session_create(self->plan, &session) == KILN_OK;
    for (int i = 0; is_right && i < 20; i++)
        is_right = kiln_session_run(session, &self->inputs[i % 2], 1) == KILN_OK &&
                   agrees(self, i % 2, kiln_session_output(session, 0));
    kiln_session_free(session);
    return is_right ? context : NULL;
}

static void threads_share_a_plan(void **state) {
    (void)state;
    fixture self = open_fixture(true);
    pthread_t threads[3];
    setenv("FAKE_CUDA_DAWDLE", "20000", 1);
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many, &self), 0);
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
    unsetenv("FAKE_CUDA_DAWDLE");
    close_fixture(&self);
}

static void a_session_outlives_exhausted_memory(void **state) {
    (void)state;
    fixture self = open_fixture(false);
    kiln_tensor *large = random_tensor("3000,4,5,5", 1);
    setenv("FAKE_CUDA_MEMORY", "1000000", 1);
    for (int i = 0; i < 3; i++) {
        assert_ok(kiln_session_run(self.gpu, self.inputs, 1));
        assert_true(agrees(&self, 0, kiln_session_output(self.gpu, 0)));
        assert_fails(kiln_session_run(self.gpu, &large, 1), KILN_ERROR_MEMORY, "out of GPU memory");
    }
    unsetenv("FAKE_CUDA_MEMORY");
    kiln_tensor_release(large);
    close_fixture(&self);
}

static long allocations, failing;

static bool allow(size_t size) {
    (void)size;
    return ++allocations != failing;
}

static void a_replay_allocates_nothing(void **state) {
    (void)state;
    fixture self = open_fixture(true);
    for (int i = 0; i < 3; i++) {
        allocations = failing = 0;
        kn_alloc_set_hook(allow);
        kiln_status status = kiln_session_run(self.gpu, self.inputs, 1);
        kn_alloc_set_hook(NULL);
        assert_ok(status);
    }
    assert_int_equal(allocations, 0);
    close_fixture(&self);
}

/* The fake aborts at the exit if any of its objects is left. */
static void every_allocation_can_fail(void **state) {
    (void)state;
    fixture self = open_fixture(true);
    for (failing = 1, allocations = 1; allocations >= failing - 1; failing++) {
        kiln_plan *plan;
        kiln_session *session = NULL;
        allocations = 0;
        kn_alloc_set_hook(allow);
        kiln_status status = open_plan(self.graph, "cuda", &plan);
        if (status == KILN_OK)
            status = kiln_session_create(plan, &session);
        for (int i = 0; status == KILN_OK && i < 2; i++)
            status = kiln_session_run(session, &self.inputs[i], 1);
        kn_alloc_set_hook(NULL);
        require(status == KILN_OK ? agrees(&self, 1, kiln_session_output(session, 0))
                                  : status == KILN_ERROR_MEMORY,
                "allocation %ld: status %d, %s", failing, (int)status, kiln_last_error());
        kiln_session_free(session);
        kiln_plan_release(plan);
    }
    assert_true(failing > 50);
    close_fixture(&self);
}

int main(void) {
    char cache[] = P_tmpdir "/netkiln-cache-XXXXXX", command[sizeof cache + 16];
    if (!mkdtemp(cache) || setenv("KILN_CUDA_CACHE", cache, 1) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_on_two_streams_keep_their_order),
        cmocka_unit_test(bad_arrays_are_named),
        cmocka_unit_test(threads_share_a_plan),
        cmocka_unit_test(a_session_outlives_exhausted_memory),
        cmocka_unit_test(a_replay_allocates_nothing),
        cmocka_unit_test(every_allocation_can_fail),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    (void)snprintf(command, sizeof command, "rm -r %s", cache);
    return system(command) != 0 || failed;
}
