/* One definition of a small network, used three ways: run eagerly, compiled, and exported.
 *
 *     small_net [OUTPUT.onnx [WEIGHTS.safetensors]]
 *
 * Without a weights file the weights are seeded. */
#include <netkiln/netkiln.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kiln_value *small_net(kiln_value *x) {
    x = kiln_conv2d(x, "conv", KILN_CONV(.channels = 16, .kernel = 3, .padding = 1));
    x = kiln_relu(kiln_batch_norm(x, "bn", 1e-5f));
    x = kiln_max_pool2d(x, KILN_POOL(.kernel = 2));
    return kiln_dense(kiln_flatten(x), "fc", KILN_DENSE(.features = 10));
}

static void check(kiln_status status) {
    if (status != KILN_OK) {
        (void)fprintf(stderr, "small_net: %s\n", kiln_last_error());
        exit(1);
    }
}

static kiln_net *new_net(const kiln_dict *weights, const kiln_plan_options *eager) {
    kiln_net *net;
    check(kiln_net_create(
        KILN_OPTIONS(kiln_net_options, .weights = weights, .seed = weights ? 0 : 7, .eager = eager),
        &net));
    return net;
}

static void print(const char *title, const kiln_tensor *logits) {
    const float *values = kiln_tensor_data(logits);
    printf("%-9s", title);
    for (size_t i = 0; i < kiln_tensor_count(logits); i++)
        printf(" %8.5f", values[i]);
    printf("\n");
}

int main(int argc, char **argv) {
    kiln_dict *weights = NULL;
    if (argc > 2)
        check(kiln_dict_load(argv[2], &weights));
    kiln_tensor *image;
    check(kiln_tensor_random(KILN_FLOAT32, 4, (int64_t[]){1, 3, 32, 32}, 1, &image));

    /* Eagerly: each call computes its result at once. */
    kiln_net *net = new_net(weights, KILN_OPTIONS(kiln_plan_options, .device = "cpu"));
    kiln_tensor *eager;
    check(kiln_net_read(net, small_net(kiln_feed(net, image)), false, &eager));
    kiln_net_free(net);
    print("eager", eager);

    /* Recorded: the same calls make a model, here with a dynamic batch. */
    net = new_net(weights, NULL);
    kiln_output(net, "logits", small_net(kiln_input(net, "image", KILN_FLOAT32, "N,3,32,32")));
    kiln_model *model;
    check(kiln_net_finish(net, &model));
    kiln_net_free(net);

    /* Compiled: the exact mode promises the eager result to the bit. */
    kiln_plan *plan;
    kiln_session *session;
    check(kiln_plan_create(model, KILN_OPTIONS(kiln_plan_options, .mode = KILN_MODE_EXACT), &plan));
    check(kiln_session_create(plan, &session));
    check(kiln_session_run(session, &image, 1));
    const kiln_tensor *compiled = kiln_session_output(session, 0);
    print("compiled", compiled);
    bool agree = memcmp(kiln_tensor_data(eager), kiln_tensor_data(compiled),
                        kiln_tensor_count(eager) * sizeof(float)) == 0;
    puts(agree ? "The two are identical." : "The two differ.");

    /* Exported: the file appears only after it has been read back and checked. */
    if (argc > 1) {
        check(kiln_model_export(model, argv[1], NULL, NULL));
        printf("Wrote and verified %s.\n", argv[1]);
    }

    kiln_session_free(session);
    kiln_plan_release(plan);
    kiln_model_free(model);
    kiln_tensor_release(eager);
    kiln_tensor_release(image);
    kiln_dict_free(weights);
    return agree ? 0 : 1;
}
