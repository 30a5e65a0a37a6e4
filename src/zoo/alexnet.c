/* AlexNet as the frameworks ship it, after Krizhevsky (2014): one tower, and no local response
 * normalisation. */
#include "nn/adaptive_pool.h"
#include "zoo/classic.h"

#define CONVOLUTIONS 5
#define GRID 6 /* the side of the last pool's output */
#define HIDDEN 4096

enum { DATASET = KN_OPTION_OWN };

typedef struct layout {
    const char *convolutions[CONVOLUTIONS];
    int64_t widths[CONVOLUTIONS];
    bool pools_to_grid; /* without that, only inputs of about 224 fit the head */
    kn_dense_head head;
} layout;

static const layout torchvision_layout = {
    .convolutions = {"features.0", "features.3", "features.6", "features.8", "features.10"},
    .widths = {64, 192, 384, 256, 256},
    .pools_to_grid = true,
    .head = {{"classifier.1", "classifier.4", "classifier.6"}},
};

static const layout paddle_layout = {
    .convolutions = {"_conv1._conv", "_conv2._conv", "_conv3", "_conv4", "_conv5._conv"},
    .widths = {64, 192, 384, 256, 256},
    .head = {{"_fc6", "_fc7", "_fc8"}, .halves = true},
};

static const layout mindspore_layout = {
    .convolutions = {"conv1", "conv2", "conv3", "conv4", "conv5"},
    .widths = {64, 128, 192, 256, 256},
    .head = {{"fc1", "fc2", "fc3"}},
};

static const struct step {
    int kernel, stride, padding;
    bool pools;
} steps[CONVOLUTIONS] = {{11, 4, 2, true}, {5, 1, 2, true}, {3, 1, 1}, {3, 1, 1}, {3, 1, 1, true}};

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    for (int i = 0; i < CONVOLUTIONS; i++) {
        x = kn_conv2d(x, names->convolutions[i],
                      KILN_CONV(.channels = names->widths[i], .kernel = steps[i].kernel,
                                .stride = steps[i].stride, .padding = steps[i].padding,
                                .bias = true),
                      design->origin->auto_pad);
        x = design->origin->activation(x);
        if (steps[i].pools)
            x = kiln_max_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2));
    }
    if (names->pools_to_grid)
        x = kn_adaptive_avg_pool2d(x, GRID, GRID);
    int64_t features = names->widths[CONVOLUTIONS - 1] * GRID * GRID;
    return kn_apply_dense_head(design, x, &names->head,
                               (const int64_t[]){features, HIDDEN, HIDDEN});
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    kn_measure_ends(design, checkpoint, names->convolutions[0], names->head.names[2]);
    kn_measure_dataset(design, DATASET);
}

static kn_picture picture(const kn_design *design) {
    static const char cifar10[] = KN_UNCROPPED_PREPROCESSING(
        "\"mean\": [0.4914, 0.4822, 0.4465], \"std\": [0.2023, 0.1994, 0.2010]");
    if (design->values[DATASET] == KN_DATASET_CIFAR10)
        return (kn_picture){227, cifar10};
    return (kn_picture){224, design->origin->preprocessing};
}

static const kn_option options[] = {KN_COMMON_OPTIONS(1000, 3), KN_DATASET_OPTION, {NULL}};

static const kn_origin origins[] = {
    {"torchvision", &kn_torch_conventions, &torchvision_layout, 0, KN_PAD_EXPLICIT, kiln_relu,
     KN_TORCHVISION_PREPROCESSING},
    {"paddle", &kn_paddle_conventions, &paddle_layout, 0, KN_PAD_EXPLICIT, kiln_relu,
     KN_PADDLE_PREPROCESSING},
    /* Its later versions take NHWC pixels and normalise them first, with no stored weight. Here
     * that is part of the preprocessing, as in its earlier ones. */
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 0, KN_PAD_SAME_UPPER, kiln_relu,
     KN_MINDSPORE_SQUASHING},
    {NULL},
};

static const kn_network networks[] = {{"alexnet"}, {NULL}};

const kn_family kn_family_alexnet = {
    .name = "alexnet",
    .description = "AlexNet image classifier",
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
    .picture = picture,
    .depends_on_size = true,
};
