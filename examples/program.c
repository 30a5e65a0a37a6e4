/* A network as a program: it refines its input until the result is small enough, and counts its
 * steps in a parameter that lasts between runs. */
#include <stdio.h>

#include <netkiln/netkiln.h>

/* `in` is (x). */
static kiln_value *is_large(kiln_net *net, void *context, kiln_value *const *in, size_t count) {
    (void)context, (void)count;
    kiln_value *largest = kiln_op(net, "ReduceMax", in, 1, "{\"keepdims\": 0}");
    return kiln_less(kiln_real(net, 1), largest);
}

/* `in` is (steps, x), the first captured. */
static kiln_value *halve(kiln_net *net, void *context, kiln_value *const *in, size_t count) {
    (void)context, (void)count;
    kiln_assign(in[0], kiln_add(in[0], kiln_integer(net, 1)));
    return kiln_mul(in[1], kiln_real(net, 0.5));
}

static kiln_status define(kiln_net *net, kiln_tensor *zero, kiln_model **model) {
    kiln_value *steps = kiln_parameter(net, "steps", zero);
    kiln_value *x = kiln_input(net, "x", KILN_FLOAT32, "N");
    x = kiln_while(kiln_function(net, "is_large", is_large, NULL, NULL, 0),
                   kiln_function(net, "halve", halve, NULL, KILN_VALUES(steps)), x);
    kiln_output(net, "x", x);
    kiln_output(net, "total", steps);
    return kiln_net_finish(net, model);
}

int main(void) {
    float elements[] = {3, 12};
    kiln_tensor *zero = NULL, *input = NULL;
    kiln_net *net = NULL;
    kiln_model *model = NULL;
    kiln_plan *plan = NULL;
    kiln_session *session = NULL;
    bool failed = kiln_tensor_create(KILN_INT32, 0, NULL, &zero) ||
                  kiln_tensor_wrap(KILN_FLOAT32, 1, (int64_t[]){2}, elements, NULL, NULL, &input) ||
                  kiln_net_create(NULL, &net) || define(net, zero, &model) ||
                  kiln_plan_create(model, NULL, &plan) || kiln_session_create(plan, &session);
    for (int run = 0; !failed && run < 2; run++) {
        failed = kiln_session_run(session, &input, 1);
        if (failed)
            break;
        const float *x = kiln_tensor_data(kiln_session_output(session, 0));
        const int32_t *steps = kiln_tensor_data(kiln_session_output(session, 1));
        printf("%g %g after %d steps in all\n", x[0], x[1], *steps);
    }
    if (failed)
        fprintf(stderr, "%s\n", kiln_last_error());
    kiln_session_free(session);
    kiln_plan_release(plan);
    kiln_model_free(model);
    kiln_net_free(net);
    kiln_tensor_release(input);
    kiln_tensor_release(zero);
    return failed;
}
