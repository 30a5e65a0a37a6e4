/* VGG (Simonyan and Zisserman, 2014), with and without batch norm. */
#include <math.h>

#include "base/util.h"
#include "nn/adaptive_pool.h"
#include "zoo/classic.h"

#define STAGES 5
#define REDUCTION (1 << STAGES)
#define CHANNELS 512 /* of the last stage */
#define GRID 7       /* the side of its output for an input of 224 */
#define HIDDEN 4096

enum { IMAGE_SIZE = KN_OPTION_OWN, HAS_BIAS, DATASET };

typedef struct variant {
    int convolutions[STAGES];
    bool has_norm;
} variant;

typedef struct layout {
    /* Its layers are numbered in one sequence, which counts activations and pools too. */
    const char *body;
    bool bias_is_optional;
    kn_dense_head head;
    kiln_value *(*finish)(const kn_design *design, kiln_value *x);
} layout;

static kiln_value *pooled_head(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    return kn_apply_dense_head(design, kn_adaptive_avg_pool2d(x, GRID, GRID), &names->head,
                               (const int64_t[]){(int64_t)CHANNELS * GRID * GRID, HIDDEN, HIDDEN});
}

/* With no pool, the first dense layer is as wide as the images that it was trained on. */
static kiln_value *sized_head(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    int64_t grid = (int64_t)design->values[IMAGE_SIZE] / REDUCTION;
    return kn_apply_dense_head(design, x, &names->head,
                               (const int64_t[]){CHANNELS * grid * grid, HIDDEN, HIDDEN});
}

/* The hidden layers slide over a larger image and are averaged; only a smaller one is pooled. */
static kiln_value *convolutional_head(const kn_design *design, kiln_value *x) {
    const char *const *names = ((const layout *)design->origin->layout)->head.names;
    int64_t height = kiln_value_dim(x, 2), width = kiln_value_dim(x, 3);
    x = kn_adaptive_avg_pool2d(x, KN_MAX(height, GRID), KN_MAX(width, GRID));
    for (int i = 0; i < 2; i++)
        x = design->origin->activation(kiln_conv2d(
            x, names[i], KILN_CONV(.channels = HIDDEN, .kernel = i ? 1 : GRID, .bias = true)));
    return kn_classify(design, x, names[2]);
}

static const layout torchvision_layout = {
    .body = "features.$n",
    .head = {{"classifier.0", "classifier.3", "classifier.6"}},
    .finish = pooled_head,
};

static const layout timm_layout = {
    .body = "features.$n",
    .head = {{"pre_logits.fc1", "pre_logits.fc2", "head.fc"}},
    .finish = convolutional_head,
};

static const layout mindspore_layout = {
    .body = "layers.$n",
    .bias_is_optional = true,
    .head = {{"classifier.0", "classifier.3", "classifier.6"}},
    .finish = sized_head,
};

static kn_name body_layer(const layout *names, int number) {
    return kn_place_name(names->body, (kn_block_place){.serial = number});
}

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    const variant *shape = design->network->variant;
    bool bias = !names->bias_is_optional || design->values[HAS_BIAS] != 0;
    int number = 0;
    for (int stage = 0; stage < STAGES; stage++, number++) {
        int64_t width = KN_MIN(64 << stage, CHANNELS);
        for (int i = 0; i < shape->convolutions[stage]; i++, number++) {
            x = kiln_conv2d(x, body_layer(names, number++).text,
                            KILN_CONV(.channels = width, .kernel = 3, .padding = 1, .bias = bias));
            if (shape->has_norm)
                x = kiln_batch_norm(x, body_layer(names, number++).text, design->origin->epsilon);
            x = design->origin->activation(x);
        }
        x = kiln_max_pool2d(x, KILN_POOL(.kernel = 2));
    }
    return names->finish(design, x);
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    const kn_conventions *leaves = design->origin->conventions;
    kn_name stem = body_layer(names, 0);
    kn_measure_ends(design, checkpoint, stem.text, names->head.names[2]);
    kn_measure_dataset(design, DATASET);
    if (names->bias_is_optional)
        kn_design_offer(design, HAS_BIAS, kn_has_weight(checkpoint, stem.text, leaves->bias));
    if (names->finish == sized_head) {
        int64_t features = kn_measure(checkpoint, names->head.names[0], leaves->weight, 1);
        kn_design_offer(design, IMAGE_SIZE, REDUCTION * round(sqrt((double)features / CHANNELS)));
    }
}

static kn_picture picture(const kn_design *design) {
    /* The model zoo gives CIFAR-10's statistics in reverse, and its checkpoints learnt them so. */
    static const char cifar10[] = KN_UNCROPPED_PREPROCESSING(
        "\"mean\": [0.4465, 0.4822, 0.4914], \"std\": [0.2010, 0.1994, 0.2023]");
    bool is_cifar10 = design->values[DATASET] == KN_DATASET_CIFAR10;
    return (kn_picture){(int)design->values[IMAGE_SIZE],
                        is_cifar10 ? cifar10 : design->origin->preprocessing};
}

static const kn_option options[] = {
    KN_COMMON_OPTIONS(1000, 3),
    {"image_size", "side of the input, which also sizes mindspore's first dense layer", 224,
     REDUCTION, 4096, true},
    KN_FLAG_OPTION("has_bias", "gives mindspore's convolutions the bias that the others' have",
                   false),
    KN_DATASET_OPTION,
    {NULL},
};

static const kn_origin origins[] = {
    {"torchvision", &kn_torch_conventions, &torchvision_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_TORCHVISION_PREPROCESSING},
    /* timm's weights are torchvision's, and keep their filter. */
    {"timm", &kn_torch_conventions, &timm_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_TORCHVISION_PREPROCESSING},
    {"paddle", &kn_paddle_conventions, &torchvision_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_PADDLE_PREPROCESSING},
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_MINDSPORE_SQUASHING},
    {NULL},
};

static const kn_network networks[] = {
    {"vgg11", &(const variant){{1, 1, 2, 2, 2}}},
    {"vgg13", &(const variant){{2, 2, 2, 2, 2}}},
    {"vgg16", &(const variant){{2, 2, 3, 3, 3}}},
    {"vgg19", &(const variant){{2, 2, 4, 4, 4}}},
    {"vgg11_bn", &(const variant){{1, 1, 2, 2, 2}, true}},
    {"vgg13_bn", &(const variant){{2, 2, 2, 2, 2}, true}},
    {"vgg16_bn", &(const variant){{2, 2, 3, 3, 3}, true}},
    {"vgg19_bn", &(const variant){{2, 2, 4, 4, 4}, true}},
    {NULL},
};

const kn_family kn_family_vgg = {
    .name = "vgg",
    .description = "VGG image classifiers, with and without batch norm",
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
    .picture = picture,
    .depends_on_size = true,
};
