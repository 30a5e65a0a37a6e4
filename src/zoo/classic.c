#include "zoo/classic.h"

static kiln_value *halve(kiln_value *x) {
    if (!x)
        return NULL;
    return kiln_mul(x,
                    kn_net_data(x->net, "dropout.keep", &(kn_type){KILN_FLOAT32}, &(float){0.5f}));
}

kiln_value *kn_apply_dense_head(const kn_design *design, kiln_value *x, const kn_dense_head *head,
                                const int64_t widths[3]) {
    int64_t classes = (int64_t)design->values[KN_OPTION_CLASSES];
    x = kiln_flatten(x);
    if (!classes)
        return x;
    for (int i = 0; i < 2; i++) {
        x = kiln_dense(head->halves ? halve(x) : x, head->names[i],
                       KILN_DENSE(.in_features = widths[i], .features = widths[i + 1]));
        if (!head->is_linear)
            x = design->origin->activation(x);
    }
    return kiln_dense(x, head->names[2], KILN_DENSE(.features = classes));
}
