/* Usage: programs gcd|stateful FILE. Writes a model that an example in the docs takes for given. */
#include <netkiln/netkiln.h>

#include <stdio.h>
#include <string.h>

/* `in` is the tuple (a, b). */
static kiln_value *goes_on(kiln_net *net, void *context, kiln_value *const *in, size_t count) {
    (void)context, (void)count;
    return kiln_less(kiln_integer(net, 0), kiln_item(in[0], 1));
}

static kiln_value *step(kiln_net *net, void *context, kiln_value *const *in, size_t count) {
    (void)context, (void)count;
    kiln_value *a = kiln_item(in[0], 0), *b = kiln_item(in[0], 1);
    return kiln_tuple(net, KILN_VALUES(b, kiln_op(net, "Mod", KILN_VALUES(a, b), NULL)));
}

static void define_gcd(kiln_net *net) {
    kiln_value *a = kiln_input(net, "a", KILN_INT32, ""), *b = kiln_input(net, "b", KILN_INT32, "");
    kiln_value *pair = kiln_while(kiln_function(net, "goes_on", goes_on, NULL, NULL, 0),
                                  kiln_function(net, "step", step, NULL, NULL, 0),
                                  kiln_tuple(net, KILN_VALUES(a, b)));
    kiln_output(net, "gcd", kiln_item(pair, 0));
}

static void define_stateful(kiln_net *net, kiln_tensor *zero) {
    kiln_value *p = kiln_parameter(net, "p", zero), *x = kiln_input(net, "x", KILN_FLOAT32, "1");
    kiln_output(net, "y", kiln_relu(kiln_assign(p, kiln_add(p, x))));
}

int main(int argc, char **argv) {
    kiln_net *net;
    kiln_tensor *zero;
    kiln_model *model;
    if (argc != 3 || kiln_net_create(NULL, &net) ||
        kiln_tensor_create(KILN_FLOAT32, 1, (int64_t[]){1}, &zero))
        return 1;
    if (strcmp(argv[1], "gcd") == 0)
        define_gcd(net);
    else
        define_stateful(net, zero);
    if (!kiln_net_finish(net, &model) && !kiln_model_export(model, argv[2], NULL, NULL))
        return 0;
    fprintf(stderr, "%s\n", kiln_last_error());
    return 1;
}
