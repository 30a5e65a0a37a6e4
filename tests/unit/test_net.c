/* Defining networks through the public API. */
#include "support.h"

#include <math.h>
#include <string.h>

#include "nn/layers.h"
#include "tensor/compare.h"

#define EAGER KILN_OPTIONS(kiln_plan_options, .threads = 2)

static kiln_net *new_net(const kiln_dict *weights, const kiln_plan_options *eager) {
    kiln_net *net;
    assert_ok(kiln_net_create(
        KILN_OPTIONS(kiln_net_options, .weights = weights, .seed = !weights, .eager = eager),
        &net));
    return net;
}

static kiln_tensor *run_model(const kiln_model *model, kiln_mode mode, kiln_tensor *input) {
    kiln_plan *plan;
    kiln_session *session;
    assert_ok(kiln_plan_create(model, KILN_OPTIONS(kiln_plan_options, .mode = mode), &plan));
    assert_ok(kiln_session_create(plan, &session));
    assert_ok(kiln_session_run(session, &input, 1));
    kiln_tensor *output = kiln_tensor_retain(kiln_session_output(session, 0));
    kiln_session_free(session);
    kiln_plan_release(plan);
    return output;
}

static void add(kiln_dict *dict, const char *name, kiln_tensor *tensor) {
    assert_ok(kiln_dict_add(dict, name, tensor));
    kiln_tensor_release(tensor);
}

/* Releases `expected`. */
static void assert_reads(kiln_value *value, kiln_tensor *expected) {
    kiln_tensor *actual;
    assert_ok(kiln_net_read(kiln_value_net(value), value, true, &actual));
    double error = kn_tensor_error(actual, expected);
    require(error <= 1e-6, "%s has error %g", kn_type_text(&actual->type, NULL).text, error);
    kiln_tensor_release(actual);
    kiln_tensor_release(expected);
}

static kiln_value *feed(kiln_net *net, kiln_tensor *tensor) {
    kiln_value *value = kiln_feed(net, tensor);
    kiln_tensor_release(tensor);
    return value;
}

static kiln_value *every_layer(kiln_value *x) {
    kiln_net *net = kiln_value_net(x);
    x = kiln_conv2d(x, "stem", KILN_CONV(.channels = 24, .kernel = 3, .padding = 1, .bias = true));
    x = kiln_prelu(kiln_batch_norm(x, "bn", 1e-3f), "act");
    x = kiln_max_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2, .ceil_mode = true));
    for (int i = 0; i < 2; i++) {
        kiln_scope_enter(net, "blocks.%d", i);
        kiln_value *y = kiln_conv2d(
            x, "conv",
            KILN_CONV(.channels = 24, .kernel = 3, .padding = 2, .dilation = 2, .groups = 4));
        x = kiln_relu6(kiln_add(x, kiln_batch_norm(y, "bn", 1e-5f)));
        kiln_scope_leave(net);
    }
    x = kiln_mul(x, kiln_sigmoid(kiln_global_avg_pool(x)));
    kiln_value *wide = kiln_conv2d(
        x, "wide", KILN_CONV(.channels = 5, .kernel = 1, .kernel_w = 3, .padding_w = 1));
    kiln_value *pooled = kiln_avg_pool2d(x, KILN_POOL(.kernel = 3, .stride = 1, .padding = 1));
    kiln_value *branches[] = {kiln_op(net, "HardSwish", &wide, 1, NULL),
                              kiln_op(net, "LeakyRelu", &pooled, 1, "{\"alpha\": 0.1}")};
    x = kiln_flatten(kiln_relu(kiln_concat(branches, 2, 1)));
    x = kiln_dense(x, "fc1", KILN_DENSE(.features = 20, .no_bias = true));
    x = kiln_op(net, "Tanh", KILN_VALUES(x), NULL);
    x = kiln_prelu(kiln_batch_norm(x, "bn1d", 1e-5f), "act1d");
    return kiln_softmax(kiln_dense(x, "fc2", KILN_DENSE(.features = 7, .in_features = 20)), -1);
}

static void eager_equals_exact_to_the_bit(void **state) {
    (void)state;
    kiln_tensor *input = random_tensor("3,3,14,13", 1), *eager;
    kiln_net *net = new_net(NULL, EAGER);
    assert_ok(kiln_net_read(net, every_layer(kiln_feed(net, input)), false, &eager));
    kiln_net_free(net);

    net = new_net(NULL, NULL);
    kiln_output(net, "y", every_layer(kiln_input(net, "x", KILN_FLOAT32, "N,3,14,13")));
    kiln_model *model, *again;
    assert_ok(kiln_net_finish(net, &model));
    assert_fails(kiln_net_finish(net, &again), KILN_ERROR_ARGUMENT, "can only be freed");
    kiln_net_free(net);
    const kiln_port *port = kiln_model_output(model, 0);
    assert_true(port->rank == 2 && port->dims[0] == -1 && port->dims[1] == 7);
    assert_string_equal(port->dim_names[0], "N");
    assert_non_null(strstr(kiln_model_note(model, 0), "seeded"));

    for (kiln_mode mode = KILN_MODE_FAST; mode <= KILN_MODE_REFERENCE; mode++) {
        kiln_tensor *output = run_model(model, mode, input);
        if (mode == KILN_MODE_EXACT || mode == KILN_MODE_EAGER)
            assert_memory_equal(output->data, eager->data, kn_type_bytes(&eager->type));
        assert_true(kn_tensor_error(output, eager) <= KN_FLOAT32_TOLERANCE);
        kiln_tensor_release(output);
    }
    kiln_model_free(model);
    kiln_tensor_release(eager);
    kiln_tensor_release(input);
}

static void layers_agree_with_hand_arithmetic(void **state) {
    (void)state;
    kiln_dict *weights;
    assert_ok(kiln_dict_create(&weights));
    add(weights, "conv.weight", tensor_of(KILN_BFLOAT16, "1,1,2,1", 1, 10));
    add(weights, "conv.bias", tensor_of(KILN_FLOAT16, "1", 0.5));
    add(weights, "act.weight", tensor_of(KILN_FLOAT64, "2", 0.5, 2));
    kiln_net *net = new_net(weights, EAGER);
    kiln_value *x = feed(net, tensor_of(KILN_FLOAT32, "1,1,4,4", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
                                        12, 13, 14, 15, 16));
    assert_reads(
        kiln_avg_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2, .padding = 1, .ceil_mode = true,
                                     .count_padding = true)),
        tensor_of(KILN_FLOAT32, "1,1,3,3", 14. / 9, 30. / 9, 2, 57. / 9, 11, 6, 4.5, 7.5, 4));
    assert_reads(kiln_max_pool2d(x, KILN_POOL(.kernel = 4, .kernel_w = 2)),
                 tensor_of(KILN_FLOAT32, "1,1,1,2", 14, 16));
    assert_reads(
        kiln_conv2d(x, "conv",
                    KILN_CONV(.channels = 1, .kernel = 2, .kernel_w = 1, .stride = 4, .stride_w = 3,
                              .padding = 1, .padding_w = KILN_NO_PADDING, .bias = true)),
        tensor_of(KILN_FLOAT32, "1,1,2,2", 10.5, 40.5, 13.5, 16.5));
    /* The same weights again, with the odd pixel of padding at the end. */
    assert_reads(kn_conv2d(x, "conv",
                           KILN_CONV(.channels = 1, .kernel = 2, .kernel_w = 1, .stride = 3),
                           KN_PAD_SAME_UPPER),
                 tensor_of(KILN_FLOAT32, "1,1,2,2", 51, 84, 13, 16));
    x = feed(net, tensor_of(KILN_FLOAT32, "1,2,1,2", -2, 7, -3, 1));
    assert_reads(kiln_prelu(x, "act"), tensor_of(KILN_FLOAT32, "1,2,1,2", -1, 7, -6, 1));
    assert_reads(kiln_relu6(x), tensor_of(KILN_FLOAT32, "1,2,1,2", 0, 6, 0, 1));
    kiln_tensor *two = tensor_of(KILN_FLOAT32, "", 2);
    assert_reads(kiln_mul(x, kiln_constant(net, two)),
                 tensor_of(KILN_FLOAT32, "1,2,1,2", -4, 14, -6, 2));
    kiln_tensor_release(two);
    kiln_net_free(net);
    kiln_dict_free(weights);
}

static void conventions_rename_and_transpose(void **state) {
    (void)state;
    static const kn_conventions other = {
        "w", "b", "gamma", "beta", "mean", "var", .dense_is_transposed = true};
    kiln_dict *weights, *bound;
    assert_ok(kiln_dict_create(&weights));
    add(weights, "fc.w", tensor_of(KILN_FLOAT32, "2,2", 1, 2, 3, 4));
    add(weights, "fc.b", tensor_of(KILN_FLOAT32, "2", 0, 1));
    kiln_net *net;
    assert_ok(kn_net_create(&(kn_net_setup){"other", &other, weights}, &net));
    kiln_value *x = kiln_input(net, "x", KILN_FLOAT32, "1,2");
    kiln_output(net, "y", kiln_dense(x, "fc", KILN_DENSE(.features = 2)));
    bound = net->binder.bound;
    assert_ptr_equal(kiln_dict_find(bound, "fc.w"), kiln_dict_find(weights, "fc.w")); /* no copy */
    kiln_model *model;
    assert_ok(kiln_net_finish(net, &model));
    kiln_net_free(net);
    kiln_dict_free(weights);

    kiln_tensor *input = tensor_of(KILN_FLOAT32, "1,2", 1, 10);
    kiln_tensor *output = run_model(model, KILN_MODE_FAST, input);
    const float *y = output->data;
    assert_true(y[0] == 31 && y[1] == 43);
    kiln_tensor_release(output);
    kiln_tensor_release(input);
    kiln_model_free(model);
}

static kiln_value *two_dense(kiln_value *x) {
    x = kiln_relu(kiln_dense(x, "a", KILN_DENSE(.features = 3)));
    return kiln_dense(x, "b", KILN_DENSE(.features = 1));
}

static void faults_in_weights_come_together(void **state) {
    (void)state;
    static const char faults[] = "the weights do not fit the network:\n"
                                 "  2 missing: a.weight, b.bias\n"
                                 "  1 misshapen: net.b.weight is float32[3,1] instead of "
                                 "float32[1,3]\n"
                                 "  1 extra: net.c.weight";
    kiln_dict *weights;
    assert_ok(kiln_dict_create(&weights));
    add(weights, "net.a.bias", random_tensor("3", 1));
    add(weights, "net.b.weight", random_tensor("3,1", 2));
    add(weights, "net.c.weight", random_tensor("1", 3));

    kiln_net *net = new_net(weights, NULL);
    kiln_output(net, "y", two_dense(kiln_input(net, "x", KILN_FLOAT32, "N,2")));
    kiln_model *model;
    assert_fails(kiln_net_finish(net, &model), KILN_ERROR_WEIGHTS, faults);
    assert_null(model);
    kiln_net_free(net);

    net = new_net(weights, EAGER);
    kiln_value *x = feed(net, random_tensor("1,2", 4));
    kiln_tensor *tensor;
    assert_fails(kiln_net_read(net, x, false, &tensor), KILN_ERROR_WEIGHTS, "3 extra");
    kiln_value *y = two_dense(x);
    assert_fails(kiln_net_read(net, y, false, &tensor), KILN_ERROR_WEIGHTS, faults);
    assert_fails(kiln_net_read(net, y, true, &tensor), KILN_ERROR_WEIGHTS, "2 missing");
    kiln_net_free(net);
    kiln_dict_free(weights);
}

/* Finishes a recording net whose input is `x`, and whose output is the given expression. */
#define assert_refused(expression, status, text)                                                   \
    do {                                                                                           \
        kiln_net *net = new_net(NULL, NULL);                                                       \
        kiln_value *x = kiln_input(net, "x", KILN_FLOAT32, "N,4,8,W");                             \
        kiln_output(net, "y", kiln_relu(expression));                                              \
        kiln_scope_leave(net); /* a second error, which must not replace the first */              \
        kiln_model *model;                                                                         \
        assert_fails(kiln_net_finish(net, &model), status, text);                                  \
        kiln_net_free(net);                                                                        \
    } while (0)

static void the_first_error_is_kept(void **state) {
    (void)state;
    const kiln_conv_options *point = KILN_CONV(.channels = 2, .kernel = 1);
    assert_refused(x, KILN_ERROR_ARGUMENT, "no scope is open");
    assert_refused(kiln_conv2d(x, "c", NULL), KILN_ERROR_ARGUMENT, "layer 'c': `channels`");
    assert_refused(kiln_conv2d(x, NULL, point), KILN_ERROR_ARGUMENT, "needs a name");
    assert_refused(kiln_conv2d(x, "c", KILN_CONV(.channels = 6, .kernel = 1, .groups = 3)),
                   KILN_ERROR_TYPE, "3 groups do not divide 4");
    assert_refused(kiln_conv2d(x, "c", KILN_CONV(.channels = 1, .kernel = 1, .in_channels = 3)),
                   KILN_ERROR_TYPE, "float32[N,4,8,W], and the layer takes float32[N,3,8,W]");
    assert_refused(kiln_conv2d(x, "c", KILN_CONV(.channels = 1, .kernel = 9)), KILN_ERROR_TYPE,
                   "'c'");
    assert_refused(kiln_conv2d(x, "c", KILN_CONV(.channels = INT64_MAX, .kernel = 1)),
                   KILN_ERROR_UNSUPPORTED, "too large");
    assert_refused(kiln_conv2d(kiln_conv2d(x, "c", point), "c", point), KILN_ERROR_WEIGHTS,
                   "two layers use 'c.weight'");
    assert_refused(kiln_dense(x, "d", KILN_DENSE(.features = 1)), KILN_ERROR_TYPE, "kiln_flatten");
    assert_refused(kiln_dense(kiln_flatten(x), "d", KILN_DENSE(.features = 1)), KILN_ERROR_TYPE,
                   "needs a fixed size");
    assert_refused(kiln_batch_norm(x, "n", NAN), KILN_ERROR_ARGUMENT, "`epsilon`");
    assert_refused(kiln_max_pool2d(x, NULL), KILN_ERROR_ARGUMENT, "`kernel`");
    assert_refused(kiln_add(NULL, x), KILN_ERROR_ARGUMENT, "input 0 is NULL");
    assert_refused(kiln_concat(&x, 0, 1), KILN_ERROR_ARGUMENT, "output 'y' is NULL");

    kiln_net *other = new_net(NULL, NULL);
    kiln_value *foreign = kiln_input(other, "x", KILN_FLOAT32, "1");
    assert_refused(kiln_add(x, foreign), KILN_ERROR_ARGUMENT, "another net");
    kiln_net_free(other);
}

static void a_missing_device_is_an_error(void **state) {
    (void)state;
    kiln_net *net;
    const kiln_plan_options *gpu = KILN_OPTIONS(kiln_plan_options, .device = "cuda");
    assert_fails(kiln_net_create(KILN_OPTIONS(kiln_net_options, .eager = gpu), &net),
                 KILN_ERROR_UNSUPPORTED, "no CUDA back end");
    assert_null(net);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eager_equals_exact_to_the_bit),
        cmocka_unit_test(layers_agree_with_hand_arithmetic),
        cmocka_unit_test(conventions_rename_and_transpose),
        cmocka_unit_test(faults_in_weights_come_together),
        cmocka_unit_test(the_first_error_is_kept),
        cmocka_unit_test(a_missing_device_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
