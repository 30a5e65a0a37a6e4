/* Seeded weights, the export's check, and running out of memory on the way to a file. */
#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "cpu/cpu.h"
#include "model/model.h"
#include "model/verify.h"
#include "runtime/eager.h"

static double root_mean_square(const kiln_tensor *tensor) {
    const float *values = tensor->data;
    size_t count = kn_type_count(&tensor->type);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sqrt(sum / (double)count);
}

static void check_activations(const char *source) {
    kiln_model *model;
    assert_ok(kiln_model_open(source, NULL, &model));
    const kn_graph *graph = model->graph;
    kn_arena arena = {0};
    kiln_tensor **tensors = kn_arena_alloc(&arena, graph->values.count, sizeof *tensors);
    const kn_uses *uses = kn_graph_uses(graph, &arena);
    require(tensors && uses, "out of memory");
    tensors[graph->inputs.items[0]->id] = random_tensor("1,3,96,96", 1);
    kn_eager *eager;
    assert_ok(
        kn_eager_create(&kn_cpu_backend, KILN_OPTIONS(kiln_plan_options, .threads = 1), &eager));

    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        kn_eager_input inputs[5];
        for (int k = 0; k < node->input_count; k++) {
            kiln_tensor *constant = node->inputs[k]->constant;
            inputs[k] = (kn_eager_input){constant ? constant : tensors[node->inputs[k]->id],
                                         constant != NULL};
        }
        const kn_value *output = node->outputs[0];
        assert_ok(kn_eager_apply(eager, node->name, node->op, &node->attrs, inputs,
                                 node->input_count, &tensors[output->id]));
        /* The end of a residual branch is small on purpose, but must not vanish. */
        const kn_node *reader = kn_sole_reader(output, uses);
        double least = reader && reader->op == &kn_op_add ? 0.08 : 0.25;
        double size = root_mean_square(tensors[output->id]);
        require(size >= least && size <= 4, "%s: %s has size %g", source, node->name, size);
    }
    for (size_t i = 0; i < graph->values.count; i++)
        kiln_tensor_release(tensors[i]);
    kn_eager_free(eager);
    kn_arena_free(&arena);
    kiln_model_free(model);
}

static void seeded_activations_stay_near_unit_size(void **state) {
    (void)state;
    check_activations("zoo:resnet18");
    check_activations("zoo:resnet152");
    check_activations("zoo:resnext50_32x4d");
    check_activations("zoo:mobilenet_v2");
}

static kiln_status small_model(uint64_t seed, const char *shape, kiln_model **model) {
    kiln_net *net;
    *model = NULL;
    KN_TRY(kiln_net_create(KILN_OPTIONS(kiln_net_options, .seed = seed), &net));
    kiln_value *x = kiln_input(net, "x", KILN_FLOAT32, shape);
    x = kiln_conv2d(x, "conv", KILN_CONV(.channels = 4, .kernel = 3));
    x = kiln_flatten(kiln_relu6(kiln_batch_norm(x, "bn", 1e-5f)));
    kiln_output(net, "y", kiln_dense(x, "fc", KILN_DENSE(.features = 2)));
    kiln_status status = kiln_net_finish(net, model);
    kiln_net_free(net);
    return status;
}

static kiln_status verify_against(uint64_t seed, const char *shape) {
    kiln_model *source, *written;
    assert_ok(small_model(1, "N,2,5,5", &source));
    assert_ok(small_model(seed, shape, &written));
    kn_arena arena = {0};
    kn_notes notes = {0};
    kiln_status status =
        kn_verify(&(kn_verifier){&arena, source->graph, 1, &notes}, written->graph);
    kn_arena_free(&arena);
    kiln_model_free(source);
    kiln_model_free(written);
    return status;
}

static void the_check_catches_a_wrong_file(void **state) {
    (void)state;
    assert_ok(verify_against(1, "N,2,5,5"));
    assert_fails(verify_against(2, "N,2,5,5"), KILN_ERROR_MISMATCH, "differs from the source's");
    assert_fails(verify_against(1, "1,2,5,5"), KILN_ERROR_MISMATCH, "in name or shape");
}

static long allocations_left;

static bool fail_once(size_t size) {
    (void)size;
    return allocations_left-- != 0;
}

static kiln_status define_and_export(const char *path) {
    kiln_model *model;
    char *report;
    unlink(path);
    KN_TRY(small_model(1, "N,2,5,5", &model));
    kiln_status status =
        kiln_model_export(model, path, KILN_OPTIONS(kiln_export_options, .threads = 1), &report);
    kiln_model_free(model);
    assert_int_equal(report != NULL, status == KILN_OK);
    assert_int_equal(access(path, F_OK) == 0, status == KILN_OK);
    kiln_string_free(report);
    return status;
}

static kiln_status inspect(const char *source) {
    char *json;
    kiln_status status = kiln_inspect(source, NULL, &json);
    kiln_string_free(json);
    return status;
}

static kiln_status compare_two_seeds(const char *shape) {
    kiln_model *first = NULL, *second = NULL;
    char *report = NULL;
    kiln_status status = small_model(1, shape, &first);
    if (status == KILN_OK)
        status = small_model(2, shape, &second);
    if (status == KILN_OK)
        status = kiln_model_compare(first, second, KILN_OPTIONS(kiln_compare_options, .threads = 1),
                                    &report);
    require(status != KILN_OK || strstr(report, "\"matched_by\""), "no divergence in %s", report);
    kiln_string_free(report);
    kiln_model_free(first);
    kiln_model_free(second);
    return status;
}

static kiln_status unwrap_in_place(const char *path) {
    static const char *const names[] = {"state_dict.net.a._orig_mod.w",
                                        "state_dict.net.b.w",
                                        "ema.a._orig_mod.w",
                                        "ema.b.w",
                                        "moments.w",
                                        "accum.w",
                                        "meta.w"};
    kiln_dict *dict;
    KN_TRY(kiln_dict_create(&dict));
    kiln_tensor *tensor = NULL;
    kiln_status status = kiln_tensor_create(KILN_FLOAT32, 1, (int64_t[]){2}, &tensor);
    for (size_t i = 0; status == KILN_OK && i < KN_COUNT_OF(names); i++)
        status = kiln_dict_add(dict, names[i], tensor);
    if (status == KILN_OK)
        status = kiln_dict_save(dict, path);
    kiln_tensor_release(tensor);
    kiln_dict_free(dict);
    KN_TRY(status);
    const char *const renames[] = {"b=c", NULL};
    return kiln_export_weights(path, KILN_OPTIONS(kiln_open_options, .renames = renames), path,
                               NULL, NULL);
}

/* Fails each allocation in turn; or, where there are too many for that, ever fewer of them. */
static void fail_allocations(kiln_status (*job)(const char *path), const char *path, bool all) {
    kiln_status status;
    long doomed = 0;
    do {
        allocations_left = doomed;
        kn_alloc_set_hook(fail_once);
        status = job(path);
        kn_alloc_set_hook(NULL);
        require(status == KILN_OK || status == KILN_ERROR_MEMORY, "allocation %ld: %s", doomed,
                kiln_last_error());
        doomed += all ? 1 : 1 + doomed / 4;
    } while (allocations_left < 0);
    assert_ok(status);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    char folder[] = "netkiln-test-XXXXXX", graph[64], weights[64];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(graph, sizeof graph, "%s/out.onnx", folder);
    (void)snprintf(weights, sizeof weights, "%s/out.safetensors", folder);
    fail_allocations(define_and_export, graph, true);
    fail_allocations(inspect, graph, true);
    fail_allocations(define_and_export, weights, true);
    fail_allocations(inspect, weights, false); /* which fit no network */
    fail_allocations(unwrap_in_place, weights, false);
    fail_allocations(compare_two_seeds, "N,2,5,5", true);

    kiln_model *model;
    assert_ok(kiln_model_open("zoo:mobilenetv2_035", NULL, &model));
    assert_ok(kiln_model_export(model, weights, NULL, NULL));
    kiln_model_free(model);
    fail_allocations(inspect, weights, false);
    unlink(graph);
    unlink(weights);
    assert_int_equal(rmdir(folder), 0); /* so no temporary file was left */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(seeded_activations_stay_near_unit_size),
        cmocka_unit_test(the_check_catches_a_wrong_file),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
