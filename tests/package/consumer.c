/* A user's program, valid as C and as C++. It prints relu(2 x + 1) for x = -1 and 3, worked out by
 * a model that it defines, exports and opens again. */
#include <netkiln/netkiln.h>

#include <stdio.h>

/* The library has a function of this name too, and must keep to its own. */
#ifdef __cplusplus
extern "C"
#endif
    void *
    kn_alloc(size_t count, size_t size);
void *kn_alloc(size_t count, size_t size) {
    (void)count, (void)size;
    return NULL;
}

static kiln_status write_model(const char *path) {
    kiln_net *net = NULL;
    kiln_model *model = NULL;
    kiln_status status = kiln_net_create(NULL, &net);
    kiln_value *x = kiln_mul(kiln_input(net, "x", KILN_FLOAT32, "N"), kiln_real(net, 2));
    kiln_output(net, "y", kiln_relu(kiln_op(net, "Add", KILN_VALUES(x, kiln_real(net, 1)), NULL)));
    if (status == KILN_OK)
        status = kiln_net_finish(net, &model);
    if (status == KILN_OK)
        status =
            kiln_model_export(model, path, KILN_OPTIONS(kiln_export_options, .opset = 13), NULL);
    kiln_model_free(model);
    kiln_net_free(net);
    return status;
}

int main(int argc, char **argv) {
    float x[] = {-1, 3};
    const int64_t count = 2;
    const char *device = argc > 1 ? argv[1] : "cpu";
    kiln_model *model = NULL;
    kiln_plan *plan = NULL;
    kiln_session *session = NULL;
    kiln_tensor *input = NULL;
    bool failed =
        write_model("model.onnx") || kiln_model_open("model.onnx", NULL, &model) ||
        kiln_plan_create(model, KILN_OPTIONS(kiln_plan_options, .device = device), &plan) ||
        kiln_session_create(plan, &session) ||
        kiln_tensor_wrap(KILN_FLOAT32, 1, &count, x, NULL, NULL, &input) ||
        kiln_session_run(session, &input, 1);
    if (failed) {
        fprintf(stderr, "%s\n", kiln_last_error());
    } else {
        const float *y = (const float *)kiln_tensor_data(kiln_session_output(session, 0));
        printf("%s: %g %g\n", kiln_version(), y[0], y[1]);
    }
    kiln_tensor_release(input);
    kiln_session_free(session);
    kiln_plan_release(plan);
    kiln_model_free(model);
    return failed;
}
