#include "kernel_sets.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "cpu/cpu.h"
#include "cpu/lowering.h"
#include "runtime/session.h"
#include "support.h"
#include "tensor/compare.h"

/* Well inside the promised 1e-4, since these graphs are only a few layers deep. */
#define TOLERANCE 3e-5

sketch sketch_begin(uint64_t seed) {
    sketch self = {.random = {seed}, .seed = seed, .weights = KILN_FLOAT32};
    assert_ok(kn_graph_create("sketch", &self.graph));
    return self;
}

void sketch_end(sketch *self) {
    for (int i = 0; i < MOST_INPUTS; i++)
        kiln_tensor_release(self->inputs[i]);
    kn_graph_release(self->graph);
}

int64_t pick(sketch *self, int64_t low, int64_t high) {
    return low + (int64_t)(kn_random_next(&self->random) % (uint64_t)(high - low + 1));
}

int64_t pick_from(sketch *self, const int64_t *choices, size_t count) {
    return choices[pick(self, 0, (int64_t)count - 1)];
}

kn_value *add_input(sketch *self, kn_type type) {
    size_t index = self->graph->inputs.count;
    kn_value *value;
    assert_ok(kiln_tensor_random(type.dtype, type.rank, type.dims, kn_random_next(&self->random),
                                 &self->inputs[index]));
    assert_ok(kn_graph_add_input(self->graph, (char[]){(char)('a' + index), 0}, &type, &value));
    return value;
}

kn_value *add_tensor(sketch *self, kiln_tensor *tensor) {
    kn_value *value;
    assert_ok(kn_graph_add_constant(self->graph, "constant", tensor, &value));
    kiln_tensor_release(tensor);
    return value;
}

kn_value *add_noise(sketch *self, kn_type type, float scale, float offset) {
    char *block = kn_alloc(kn_type_bytes(&type) + 1, 1);
    kiln_tensor *tensor;
    assert_ok(kiln_tensor_wrap(type.dtype, type.rank, type.dims, block, kn_free, block, &tensor));
    tensor->data = block + 1;
    for (size_t i = 0, count = kn_type_count(&type); i < count; i++)
        kn_store_real(type.dtype, tensor->data, i,
                      kn_random_signed(&self->random) * scale + offset);
    return add_tensor(self, tensor);
}

kn_value *add_node(sketch *self, const kn_op *op, const kn_attrs *attrs, kn_value *const *inputs,
                   int count) {
    kn_value *value;
    assert_ok(kn_graph_add_node(self->graph, op->name, op, attrs, inputs, count, &value));
    return value;
}

void add_output(sketch *self, kn_value *value) {
    char name[24];
    (void)snprintf(name, sizeof name, "%zu", self->graph->outputs.count);
    assert_ok(kn_graph_add_output(self->graph, name, value));
}

kn_value *add_weights(sketch *self, kn_type type, int64_t depth) {
    type.dtype = self->weights;
    return add_noise(self, type, sqrtf(3 / (float)depth), 0);
}

kn_value *add_conv(sketch *self, kn_value *x, int64_t outputs, int64_t kernel_h, int64_t kernel_w,
                   kn_window_attrs window) {
    window.group = KN_MAX(window.group, 1);
    int64_t inputs = x->type.dims[1] / window.group;
    kn_value *weights = add_weights(self, FLOATS(outputs, inputs, kernel_h, kernel_w),
                                    inputs * kernel_h * kernel_w);
    kn_value *bias = pick(self, 0, 2) ? add_noise(self, FLOATS(outputs), 0.5f, 0) : NULL;
    return APPLY(self, conv, &(kn_attrs){.window = window}, x, weights, bias);
}

kn_value *add_batch_norm(sketch *self, kn_value *x) {
    kn_type type = FLOATS(x->type.dims[1]);
    kn_value *inputs[5] = {x};
    for (int i = 1; i < 5; i++) /* scale, bias, mean, variance */
        inputs[i] = add_noise(self, type, 0.5f, i == 1 || i == 4 ? 1 : 0);
    return add_node(self, &kn_op_batch_norm, NULL, inputs, 5);
}

kn_value *add_number(sketch *self, double value) {
    return add_tensor(self, tensor_of(KILN_FLOAT32, "", value));
}

kn_value *add_ints(sketch *self, const int64_t *values, int count) {
    kiln_tensor *tensor;
    assert_ok(kn_tensor_from(&(kn_type){KILN_INT64, 1, {count}}, values, &tensor));
    return add_tensor(self, tensor);
}

kn_value *add_reshape(sketch *self, kn_value *x, kn_type type) {
    return APPLY(self, reshape, NULL, x, add_ints(self, type.dims, type.rank));
}

kn_value *add_transpose(sketch *self, kn_value *x, kn_ints perm) {
    return APPLY(self, transpose, &(kn_attrs){.perm = perm}, x);
}

kn_value *add_shuffled_input(sketch *self, kn_type type) {
    if (type.rank < 2 || pick(self, 0, 2) == 0)
        return add_input(self, type);
    kn_ints perm = {type.rank};
    for (int i = 0; i < type.rank; i++) {
        int64_t j = pick(self, 0, i);
        perm.at[i] = perm.at[j];
        perm.at[j] = i;
    }
    kn_type stored = type;
    for (int i = 0; i < type.rank; i++)
        stored.dims[perm.at[i]] = type.dims[i];
    return add_transpose(self, add_input(self, stored), perm);
}

kn_value *add_spelled_curve(sketch *self, kn_value *x, int64_t which) {
    kn_value *half = add_number(self, 0.5), *one = add_number(self, 1), *six = add_number(self, 6);
    kn_value *inner;
    if (which == 0)
        return APPLY(self, mul, NULL, x, APPLY(self, sigmoid, NULL, x));
    if (which == 1) {
        kn_attrs attrs = {.activation = {1.0f / 6, 0.5f}};
        return APPLY(self, mul, NULL, APPLY(self, hard_sigmoid, &attrs, x), x);
    }
    if (which == 2) {
        inner = APPLY(self, add, NULL, x, add_number(self, 3));
        inner = APPLY(self, clip, NULL, inner, add_number(self, 0), six);
        return APPLY(self, div, NULL, APPLY(self, mul, NULL, x, inner), six);
    }
    if (which <= 4) {
        inner = APPLY(self, erf, NULL, APPLY(self, div, NULL, x, add_number(self, sqrt(2))));
    } else {
        inner = which == 5 ? APPLY(self, pow, NULL, x, add_number(self, 3))
                           : APPLY(self, mul, NULL, x, APPLY(self, mul, NULL, x, x));
        inner = APPLY(self, mul, NULL, add_number(self, 0.044715), inner);
        inner = APPLY(self, add, NULL, x, inner);
        inner =
            APPLY(self, tanh, NULL, APPLY(self, mul, NULL, inner, add_number(self, 0.79788456)));
    }
    inner = APPLY(self, add, NULL, inner, one);
    return which % 2 ? APPLY(self, mul, NULL, APPLY(self, mul, NULL, x, inner), half)
                     : APPLY(self, mul, NULL, x, APPLY(self, mul, NULL, half, inner));
}

kn_value *add_spelled_norm(sketch *self, kn_value *x, int axis) {
    kn_attrs keep = {.reduce.keep_dims = 1};
    kn_value *axes = INTS(self, axis);
    kn_value *d = APPLY(self, sub, NULL, x, APPLY(self, reduce_mean, &keep, x, axes));
    kn_value *y = pick(self, 0, 1) ? APPLY(self, mul, NULL, d, d)
                                   : APPLY(self, pow, NULL, d, add_number(self, 2));
    y = APPLY(self, reduce_mean, &keep, y, axes);
    y = APPLY(self, sqrt, NULL, APPLY(self, add, NULL, y, add_number(self, 0.01)));
    y = APPLY(self, div, NULL, d, y);
    kn_type line = {KILN_FLOAT32, x->type.rank - axis, {x->type.dims[axis], 1, 1, 1}};
    if (pick(self, 0, 3))
        y = APPLY(self, mul, NULL, add_noise(self, line, 0.5f, 1), y);
    return pick(self, 0, 3) ? APPLY(self, add, NULL, y, add_noise(self, line, 0.5f, 0)) : y;
}

kn_value *add_any_activation(sketch *self, kn_value *x) {
    kn_type slopes = x->type;
    for (int axis = 0; axis < slopes.rank; axis++)
        slopes.dims[axis] = axis == 1 ? slopes.dims[axis] : 1;
    switch (pick(self, 0, 10)) {
    case 0:
        return APPLY(self, relu, NULL, x);
    case 1: {
        kn_value *low = add_tensor(self, tensor_of(KILN_FLOAT32, "", -0.5));
        return APPLY(self, clip, NULL, x, low, add_tensor(self, tensor_of(KILN_FLOAT32, "", 2)));
    }
    case 2:
        return APPLY(self, leaky_relu, &(kn_attrs){.activation.alpha = 0.3f}, x);
    case 3:
        return APPLY(self, prelu, NULL, x, add_noise(self, slopes, 1, 0));
    case 4:
        return APPLY(self, hard_swish, NULL, x);
    case 5:
        return APPLY(self, hard_sigmoid, NULL, x);
    case 6:
        return APPLY(self, sigmoid, NULL, x);
    case 7:
        return APPLY(self, gelu, &(kn_attrs){.approximate = pick(self, 0, 1)}, x);
    case 8:
        return add_spelled_curve(self, x, pick(self, 0, 1));
    default:
        return x;
    }
}

static const kn_kernels *chosen_kernels;
static int64_t chosen_cache_size;
static char kernels_used[4096]; /* by the latest run, as ",name,name" */

static kiln_status open_chosen(const kiln_plan_options *options, void **state) {
    KN_TRY(kn_cpu_open(chosen_kernels, options, state));
    if (chosen_cache_size)
        ((kn_cpu *)*state)->cache_size = chosen_cache_size;
    return KILN_OK;
}

static void note_kernels(const kn_program *program) {
    size_t length = 0;
    kernels_used[0] = '\0';
    for (size_t i = 0; program && i < program->steps.count && length < sizeof kernels_used; i++)
        length += (size_t)snprintf(kernels_used + length, sizeof kernels_used - length, ",%s",
                                   program->steps.items[i].kernel);
}

bool used_kernel(const char *name) {
    char wanted[64];
    (void)snprintf(wanted, sizeof wanted, ",%s", name);
    return strstr(kernels_used, wanted);
}

kiln_dict *run_sketch(const sketch *self, const kn_graph *graph, const kn_kernels *kernels,
                      kiln_mode mode, int threads) {
    kn_backend backend = kn_cpu_backend;
    chosen_kernels = kernels;
    chosen_cache_size = self->cache_size;
    if (kernels)
        backend.open = open_chosen;
    kiln_plan *plan;
    kiln_session *session;
    kiln_dict *outputs;
    assert_ok(kn_plan_create(graph, &backend,
                             &(kiln_plan_options){.mode = mode, .threads = threads}, &plan));
    assert_ok(kiln_session_create(plan, &session));
    assert_ok(kiln_session_run(session, self->inputs, graph->inputs.count));
    assert_ok(kiln_dict_create(&outputs));
    for (size_t i = 0; i < graph->outputs.count; i++)
        assert_ok(
            kiln_dict_add(outputs, graph->outputs.items[i].name, kiln_session_output(session, i)));
    note_kernels(kn_session_program(session));
    kiln_session_free(session);
    kiln_plan_release(plan);
    return outputs;
}

double largest_error(const kiln_dict *actual, const kiln_dict *expected) {
    double error = 0;
    for (size_t i = 0; i < kiln_dict_count(expected); i++)
        error = fmax(error,
                     kn_tensor_error(kiln_dict_tensor(actual, i), kiln_dict_tensor(expected, i)));
    return error;
}

static bool same_bits(const kiln_dict *a, const kiln_dict *b) {
    for (size_t i = 0; i < kiln_dict_count(a); i++) {
        const kiln_tensor *x = kiln_dict_tensor(a, i), *y = kiln_dict_tensor(b, i);
        if (!kn_type_equal(&x->type, &y->type) ||
            memcmp(x->data, y->data, kn_type_bytes(&x->type)) != 0)
            return false;
    }
    return true;
}

static void check_kernels(const sketch *self, const kn_kernels *kernels, const char *kernel,
                          const kiln_dict *expected) {
    kn_kernels restricted = *kernels;
    for (int i = 0; kernel && strstr(kernel, "Winograd") && i < KN_WINOGRAD_FORMS; i++)
        if (strcmp(restricted.winograd[i].name, kernel) != 0)
            restricted.winograd[i].down.taps = 0;
    kernels = &restricted;
    kiln_dict *eager = run_sketch(self, self->graph, kernels, KILN_MODE_EAGER, 1);
    kiln_dict *exact = run_sketch(self, self->graph, kernels, KILN_MODE_EXACT, 2);
    kiln_dict *threaded = run_sketch(self, self->graph, kernels, KILN_MODE_FAST, 3);
    kiln_dict *fast = run_sketch(self, self->graph, kernels, KILN_MODE_FAST, 1);
    const char *fault = !(largest_error(fast, expected) <= TOLERANCE)    ? "fast is wrong"
                        : !(largest_error(eager, expected) <= TOLERANCE) ? "eager is wrong"
                        : !same_bits(exact, eager)                       ? "exact is not eager"
                        : !same_bits(threaded, fast)                     ? "threads matter"
                        : kernel && !used_kernel(kernel)                 ? "a kernel was not used"
                                                                         : NULL;
    require(!fault, "seed %" PRIu64 ", %s: %s (errors %g fast, %g eager; kernels%s)", self->seed,
            kernels->isa, fault, largest_error(fast, expected), largest_error(eager, expected),
            kernels_used);
    kiln_dict_free(eager);
    kiln_dict_free(exact);
    kiln_dict_free(threaded);
    kiln_dict_free(fast);
}

/* Those that the processor runs, and the stand-in if AVX-512 is not among them. KILN_TEST_ISA keeps
 * only the real set of that name. The runs under an emulator look for the printed lines. */
const kn_kernels *const *sets_to_check(void) {
    static const kn_kernels *sets[KN_MAX_KERNEL_SETS + 2];
    if (sets[0])
        return sets;
    const kn_kernels *supported[KN_MAX_KERNEL_SETS + 1], **next = sets;
    kn_cpu_supported_kernels(supported);
    const char *only = getenv("KILN_TEST_ISA");
    for (const kn_kernels **kernels = supported; *kernels; kernels++) {
        if (!only || strcmp(only, (*kernels)->isa) == 0) {
            *next++ = *kernels;
            print_message("checking the %s kernels\n", (*kernels)->isa);
        }
    }
    require(sets[0], "KILN_TEST_ISA is '%s', which this processor does not run", only);
    if (!only && strcmp(sets[0]->isa, emulated_avx512_kernels.isa) != 0) {
        *next = &emulated_avx512_kernels;
        print_message("checking the AVX-512 source over stand-in intrinsics\n");
    }
    return sets;
}

void check_sketch(sketch *self, const char *kernel) {
    kiln_dict *expected = run_sketch(self, self->graph, NULL, KILN_MODE_REFERENCE, 1);
    for (const kn_kernels *const *kernels = sets_to_check(); *kernels; kernels++)
        check_kernels(self, *kernels, kernel, expected);
    kiln_dict_free(expected);
    sketch_end(self);
}
