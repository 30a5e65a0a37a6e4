#include "subjects.h"

#include "base/map.h"

CODE(define_convolutions) {
    kiln_value *x =
        kiln_conv2d(in[0], "stem", KILN_CONV(.channels = 16, .kernel = 3, .padding = 1));
    x = kiln_relu(kiln_batch_norm(x, "bn", 1e-5f));
    kiln_value *y = kiln_relu6(kiln_conv2d(x, "expand", KILN_CONV(.channels = 32, .kernel = 1)));
    y = kiln_conv2d(y, "depthwise",
                    KILN_CONV(.channels = 32, .groups = 32, .kernel = 3, .padding = 1));
    y = kiln_conv2d(kiln_relu6(y), "project", KILN_CONV(.channels = 16, .kernel = 1, .bias = true));
    x = kiln_concat(KILN_VALUES(kiln_add(x, y), OP(net, "HardSwish", NULL, x)), 1);
    x = kiln_max_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2, .padding = 1));
    return kiln_dense(kiln_flatten(kiln_global_avg_pool(x)), "fc", KILN_DENSE(.features = 4));
}

const program convolutions = {
    "convolutions", define_convolutions, NULL, 1, {{KILN_FLOAT32, "N,8,H,W"}}};

CODE(define_classifier) {
    kiln_value *x = kiln_conv2d(in[0], "conv", KILN_CONV(.channels = 8, .kernel = 3));
    x = kiln_max_pool2d(kiln_relu(kiln_batch_norm(x, "bn", 1e-5f)), KILN_POOL(.kernel = 2));
    return kiln_softmax(kiln_dense(kiln_flatten(x), "fc", KILN_DENSE(.features = 20)), 1);
}

const program classifier = {"classifier", define_classifier, NULL, 1, {{KILN_FLOAT32, "N,2,6,6"}}};

/* Made once and kept, because a definition must not depend on anything that changes. */
static kiln_value *weight(kiln_net *net, const char *name, const char *shape, kiln_tensor **kept) {
    if (!*kept) {
        *kept = random_tensor(shape, kn_hash_string(name));
        float *elements = (*kept)->data;
        for (size_t i = 0; i < kiln_tensor_count(*kept); i++)
            elements[i] /= 4;
    }
    return kiln_weight(net, name, *kept);
}

CODE(define_attention) {
    static kiln_tensor *kept[3];
    kiln_value *x = OP(net, "LayerNormalization", NULL, in[0], weight(net, "scale", "8", &kept[0]));
    kiln_value *query = OP(net, "MatMul", NULL, x, weight(net, "query", "8,8", &kept[1]));
    kiln_value *keys = OP(net, "Transpose", "{\"perm\": [0, 2, 1]}", x);
    kiln_value *scores = kiln_mul(OP(net, "MatMul", NULL, query, keys), kiln_real(net, 0.35));
    x = kiln_add(in[0], OP(net, "MatMul", NULL, kiln_softmax(scores, -1), x));
    return OP(net, "Gelu", NULL, OP(net, "MatMul", NULL, x, weight(net, "out", "8,8", &kept[2])));
}

const program attention = {"attention", define_attention, NULL, 1, {{KILN_FLOAT32, "N,T,8"}}};

CODE(layer) {
    static kiln_tensor *kept;
    return OP(net, "Tanh", NULL, OP(net, "MatMul", NULL, in[0], weight(net, "w", "16,16", &kept)));
}

CODE(squash) {
    return kiln_sigmoid(in[0]);
}

static kiln_value *total(kiln_net *net, kiln_value *x) {
    return OP(net, "ReduceSum", "{\"keepdims\": 0}", x);
}

CODE(has_trips_left) {
    return kiln_less(kiln_item(in[0], 0), kiln_real(net, 2.5));
}

CODE(trip) {
    kiln_value *number = kiln_item(in[0], 0), *x = kiln_item(in[0], 1);
    x = kiln_if(kiln_less(number, kiln_real(net, 1.5)), CLOSURE(net, layer, x),
                CLOSURE(net, squash, x));
    return TUPLE(net, kiln_add(number, kiln_real(net, 1)), x);
}

/* The count starts near 0, at a number that no pass can know. */
CODE(define_looping) {
    kiln_value *start = kiln_mul(OP(net, "Tanh", NULL, total(net, in[0])), kiln_real(net, 0.25));
    kiln_value *end =
        kiln_while(FUNCTION(net, has_trips_left), FUNCTION(net, trip), TUPLE(net, start, in[0]));
    return CALL(FUNCTION(net, layer), kiln_item(end, 1));
}

const program looping = {"looping", define_looping, NULL, 1, {{KILN_FLOAT32, "N,16"}}};

CODE(define_stateful) {
    static kiln_tensor *zero;
    zero = zero ? zero : tensor_of(KILN_FLOAT32, "", 0);
    kiln_value *runs = kiln_parameter(net, "runs", zero);
    return kiln_add(define_looping(net, context, in, count),
                    kiln_assign(runs, kiln_add(runs, kiln_real(net, 1))));
}

const program stateful = {"stateful", define_stateful, NULL, 1, {{KILN_FLOAT32, "N,16"}}};

kiln_tensor *input_for(const program *subject, int variant) {
    char shape[64];
    if (subject == &convolutions)
        (void)snprintf(shape, sizeof shape, "%d,8,%d,%d", 1 + variant % 2, 1 + variant / 2 % 7 * 2,
                       1 + variant / 14 * 3);
    else if (subject == &attention)
        (void)snprintf(shape, sizeof shape, "%d,%d,8", 1 + variant % 4, 1 + variant / 4);
    else
        (void)snprintf(shape, sizeof shape, "%d,16", 1 + variant);
    return random_tensor(shape, (uint64_t)variant + 1);
}

kiln_tensor *expected_output(const kiln_model *model, kiln_mode mode, kiln_tensor *input) {
    runner alone;
    run_model(model, mode, &alone);
    assert_ok(kiln_session_run(alone.session, &input, 1));
    kiln_tensor *output = kiln_tensor_retain(kiln_session_output(alone.session, 0));
    close_runner(&alone);
    return output;
}
