/* Each spelling against the reference kernel of the operator that it stands for. */
#include "base/memory.h"
#include "passes/decompose.h"
#include "support.h"
#include "tensor/compare.h"

/* An input is noise of some type and shape. */
typedef struct operand {
    const char *shape;
    kiln_dtype dtype;    /* float32 by default */
    double scale, shift; /* a scale of 0 stands for 4 */
} operand;

typedef struct example {
    const kn_op *op;
    operand inputs[5];
    const kn_attrs *attrs;
} example;

#define IMAGE                                                                                      \
    { "2,3,4,5" }
#define POSITIVE(shape)                                                                            \
    { shape, KILN_FLOAT32, 0.01, 0.125 }
#define BYTES(shape, dtype)                                                                        \
    { shape, dtype, 40, 20 }
#define ATTRS(...) (&(const kn_attrs){__VA_ARGS__})

static const example examples[] = {
    {&kn_op_batch_norm, {IMAGE, {"3"}, {"3"}, {"3"}, POSITIVE("3")}},
    {&kn_op_celu, {IMAGE}, ATTRS(.activation.alpha = 0.5f)},
    {&kn_op_clip, {IMAGE, {"", KILN_FLOAT32, 0.1, -1}, POSITIVE("1")}},
    {&kn_op_clip, {BYTES("7", KILN_INT8), BYTES("", KILN_INT8)}},
    {&kn_op_clip, {IMAGE}},
    {&kn_op_dequantize_linear, {BYTES("2,3,4", KILN_INT8), POSITIVE("3"), BYTES("3", KILN_INT8)}},
    {&kn_op_dequantize_linear,
     {BYTES("2,5", KILN_UINT8), POSITIVE("2,3")},
     ATTRS(.quantize = {-1, 2})},
    {&kn_op_elu, {IMAGE}},
    {&kn_op_flatten, {IMAGE}, ATTRS(.axis = -2)},
    {&kn_op_flatten, {IMAGE}, ATTRS(.axis = 0)},
    {&kn_op_flatten, {{"3,2,0"}}, ATTRS(.axis = 1)},
    {&kn_op_gelu, {IMAGE}},
    {&kn_op_gelu, {IMAGE}, ATTRS(.approximate = KN_GELU_TANH)},
    {&kn_op_gemm, {{"3,2"}, {"4,3"}, {"4"}}, ATTRS(.gemm = {0.5f, 2, 1, 1})},
    {&kn_op_global_average_pool, {IMAGE}},
    {&kn_op_hard_sigmoid, {IMAGE}},
    {&kn_op_hard_swish, {IMAGE}},
    {&kn_op_instance_normalization, {IMAGE, {"3"}, {"3"}}},
    {&kn_op_layer_normalization, {IMAGE, {"4,5"}, {"5"}}, ATTRS(.layer_norm = {2, 0.1f})},
    {&kn_op_leaky_relu, {IMAGE}},
    {&kn_op_log_softmax, {{"2,3,4", KILN_FLOAT32, 100}}, ATTRS(.axis = 1)},
    {&kn_op_lp_pool,
     {IMAGE},
     ATTRS(.window = {.kernel_shape = {2, {2, 3}}, .pads = {4, {1, 1, 0, 1}}, .p = 3})},
    {&kn_op_lrn, {{"2,5,3"}}, ATTRS(.lrn = {4, 0.3f, 0.75f, 2})},
    {&kn_op_matmul_integer,
     {BYTES("2,3,4", KILN_UINT8), BYTES("4,5", KILN_INT8), BYTES("3", KILN_UINT8),
      BYTES("5", KILN_INT8)}},
    {&kn_op_prelu, {IMAGE, {"3,1,1"}}},
    {&kn_op_quantize_linear, {{"2,3,40", KILN_FLOAT32, 30}, POSITIVE("3"), BYTES("3", KILN_INT8)}},
    {&kn_op_quantize_linear, {{"99", KILN_FLOAT32, 50}, POSITIVE("")}},
    {&kn_op_relu, {IMAGE}},
    {&kn_op_selu, {IMAGE}},
    {&kn_op_sigmoid, {{"50", KILN_FLOAT32, 100}}},
    {&kn_op_softmax, {{"2,3,4", KILN_FLOAT32, 100}}},
    {&kn_op_softplus, {IMAGE}},
    {&kn_op_softplus, {{"50", KILN_FLOAT32, 200}}},
    {&kn_op_thresholded_relu, {IMAGE}},
};

static kiln_tensor *noise(const operand *spec, uint64_t seed) {
    kiln_tensor *real = random_tensor(spec->shape, seed), *result;
    for (size_t i = 0; i < kn_type_count(&real->type); i++) {
        double value = kn_load_real(KILN_FLOAT32, real->data, i);
        kn_store_real(KILN_FLOAT32, real->data, i,
                      value * (spec->scale != 0 ? spec->scale : 4) + spec->shift);
    }
    assert_ok(kiln_tensor_cast(real, spec->dtype ? spec->dtype : KILN_FLOAT32, &result));
    kiln_tensor_release(real);
    return result;
}

/* One node, whose first input has no known size if `dynamic`. The tensors belong to the graph. */
static kn_graph *graph_of(const example *self, bool dynamic, kiln_tensor **tensors) {
    kn_graph *graph;
    kn_value *inputs[5] = {0}, *result;
    assert_ok(kn_graph_create("example", &graph));
    for (int i = 0; i < 5 && self->inputs[i].shape; i++) {
        tensors[i] = noise(&self->inputs[i], (uint64_t)i + 1);
        assert_ok(kn_tensor_give(&graph->arena, tensors[i]));
        kn_type type = tensors[i]->type;
        /* A computed 0 would tell Reshape to copy a dimension, so such a spelling fails to run. */
        bool is_empty = kn_type_count(&type) == 0;
        for (int axis = 0; dynamic && i == 0 && !is_empty && axis < type.rank; axis++)
            type.dims[axis] = KN_DIM_UNKNOWN;
        assert_ok(kn_graph_add_input(graph, (char[]){(char)('a' + i), 0}, &type, &inputs[i]));
    }
    assert_ok(kn_graph_add_node(graph, "node", self->op, self->attrs, inputs, 5, &result));
    assert_ok(kn_graph_add_output(graph, "y", result));
    return graph;
}

/* By the reference kernels. The result belongs to `arena`. */
static kiln_tensor *evaluate(const kn_graph *graph, kiln_tensor **inputs, kn_arena *arena) {
    kiln_tensor **tensors = kn_arena_alloc(arena, graph->values.count, sizeof *tensors);
    require(tensors, "out of memory");
    for (size_t i = 0; i < graph->values.count; i++)
        tensors[i] = graph->values.items[i]->constant;
    for (size_t i = 0; i < graph->inputs.count; i++)
        tensors[graph->inputs.items[i]->id] = inputs[i];
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        kiln_tensor *operands[5] = {0}, **result = &tensors[node->outputs[0]->id];
        for (int k = 0; k < node->input_count; k++)
            operands[k] = node->inputs[k] ? tensors[node->inputs[k]->id] : NULL;
        assert_ok(kn_op_evaluate(node->op, &node->attrs, operands, node->input_count, result));
        assert_ok(kn_tensor_give(arena, *result));
    }
    return tensors[graph->outputs.items[0].value->id];
}

/* All but one operator, or none if that is NULL. */
static bool keeps_others(const kn_node *node, void *op) {
    return op && node->op != op;
}

static void spellings_agree_with_the_kernels(void **state) {
    (void)state;
    for (size_t i = 0; i < 4 * KN_COUNT_OF(examples); i++) {
        const example *self = &examples[i / 4];
        void *unwanted = i & 1 ? NULL : (void *)self->op;
        kiln_tensor *inputs[5] = {0};
        kn_graph *source = graph_of(self, i & 2, inputs), *spelled;
        assert_ok(kn_decompose(source, keeps_others, unwanted, &spelled));
        for (size_t k = 0; k < spelled->nodes.count; k++) {
            const kn_node *node = spelled->nodes.items[k];
            require(node->op != self->op && (unwanted || !kn_can_decompose(node)), "%s leaves %s",
                    self->op->name, node->op->name);
        }
        kn_arena arena = {0};
        double error =
            kn_tensor_error(evaluate(spelled, inputs, &arena), evaluate(source, inputs, &arena));
        require(error < 2e-6, "%s, example %zu, has an error of %g", self->op->name, i / 4, error);
        kn_arena_free(&arena);
        kn_graph_release(source);
        kn_graph_release(spelled);
    }
}

/* A pool's only window may be larger than its padded input, and an average then has fewer taps. */
static void an_overhanging_lp_pool_has_no_spelling(void **state) {
    (void)state;
    const example overhanging = {
        &kn_op_lp_pool,
        {{"1,2,2,5"}},
        ATTRS(.window = {.kernel_shape = {2, {3, 3}}, .strides = {2, {2, 2}}, .p = 2})};
    kiln_tensor *inputs[5] = {0};
    kn_graph *source = graph_of(&overhanging, false, inputs), *spelled;
    assert_ok(kn_decompose(source, keeps_others, NULL, &spelled));
    kn_arena arena = {0};
    double error =
        kn_tensor_error(evaluate(spelled, inputs, &arena), evaluate(source, inputs, &arena));
    require(error < 2e-6, "it has an error of %g", error);
    assert_false(kn_can_decompose(source->nodes.items[0]));
    kn_arena_free(&arena);
    kn_graph_release(source);
    kn_graph_release(spelled);
}

static int allocations_left;

static bool count_down(size_t size) {
    (void)size;
    return allocations_left-- != 0;
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(examples); i++) {
        kiln_tensor *inputs[5];
        kn_graph *source = graph_of(&examples[i], true, inputs), *spelled = NULL;
        for (int allowed = 0; !spelled; allowed++) {
            allocations_left = allowed;
            kn_alloc_set_hook(count_down);
            kiln_status status =
                kn_decompose(source, keeps_others, (void *)examples[i].op, &spelled);
            kn_alloc_set_hook(NULL);
            assert_int_equal(status, spelled ? KILN_OK : KILN_ERROR_MEMORY);
        }
        kn_graph_release(source);
        kn_graph_release(spelled);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_agree_with_the_kernels),
        cmocka_unit_test(an_overhanging_lp_pool_has_no_spelling),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
