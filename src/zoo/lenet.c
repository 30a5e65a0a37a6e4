/* LeNet-5 (LeCun et al., 1998) as the frameworks teach it, with ReLU and max pooling. */
#include "zoo/classic.h"

typedef struct layout {
    int image_size;
    const char *convolutions[2];
    int first_kernel, first_padding; /* either way, the first convolution gives 28x28 */
    bool bias;
    kn_dense_head head;
} layout;

static const layout mindspore_layout = {
    .image_size = 32,
    .convolutions = {"conv1", "conv2"},
    .first_kernel = 5,
    .head = {{"fc1", "fc2", "fc3"}},
};

static const layout paddle_layout = {
    .image_size = 28,
    .convolutions = {"features.0", "features.3"},
    .first_kernel = 3,
    .first_padding = 1,
    .bias = true,
    .head = {{"fc.0", "fc.1", "fc.2"}, .is_linear = true},
};

static kiln_value *stage(const kn_design *design, kiln_value *x, const char *name,
                         const kiln_conv_options *conv) {
    x = design->origin->activation(kiln_conv2d(x, name, conv));
    return kiln_max_pool2d(x, KILN_POOL(.kernel = 2));
}

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    x = stage(design, x, names->convolutions[0],
              KILN_CONV(.channels = 6, .kernel = names->first_kernel,
                        .padding = names->first_padding, .bias = names->bias));
    x = stage(design, x, names->convolutions[1],
              KILN_CONV(.channels = 16, .kernel = 5, .bias = names->bias));
    return kn_apply_dense_head(design, x, &names->head, (const int64_t[]){400, 120, 84});
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    kn_measure_ends(design, checkpoint, names->convolutions[0], names->head.names[2]);
}

static kn_picture picture(const kn_design *design) {
    const layout *names = design->origin->layout;
    return (kn_picture){names->image_size, design->origin->preprocessing};
}

static const kn_option options[] = {KN_COMMON_OPTIONS(10, 1), {NULL}};

#define GREY(mean, std)                                                                            \
    KN_UNCROPPED_PREPROCESSING("\"input_size\": [1, 28, 28], \"mean\": [" #mean "], "              \
                               "\"std\": [" #std "]")

static const kn_origin origins[] = {
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 0, KN_PAD_EXPLICIT, kiln_relu,
     GREY(0.1307, 0.3081)},
    {"paddle", &kn_paddle_conventions, &paddle_layout, 0, KN_PAD_EXPLICIT, kiln_relu,
     GREY(0.5, 0.5)},
    {NULL},
};

static const kn_network networks[] = {{"lenet5"}, {NULL}};

const kn_family kn_family_lenet = {
    .name = "lenet",
    .description = "LeNet-5 classifier of handwritten digits",
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
    .picture = picture,
};
