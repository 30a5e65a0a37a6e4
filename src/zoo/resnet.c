/* ResNet (He et al., 2015) with the stride in the 3x3 convolution, which is known as v1.5, and its
 * grouped and widened kin: ResNeXt (Xie et al., 2016) and Wide ResNet (Zagoruyko et al., 2016). */
#include "zoo/dataset.h"

enum { OPTION_DATASET = KN_OPTION_OWN };

#define STAGES 4

typedef struct variant {
    int blocks[STAGES];
    /* The groups of a bottleneck's 3x3 convolution, and the channels of each in the first stage.
     * Both are 0 for the basic block. */
    int64_t groups, group_width;
} variant;

typedef struct layout {
    kn_unit stem;
    const char *block; /* the scope of the next two */
    kn_unit units[3], shortcut;
    const char *head;
    int pool_pad;        /* KN_PAD_... */
    float basic_epsilon; /* in the basic block's branch, where it is not the origin's */
} layout;

static const layout torch_layout = {
    .stem = {"conv1", "bn1"},
    .block = "layer$S.$i",
    .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    .shortcut = {"downsample.0", "downsample.1"},
    .head = "fc",
};

static const layout paddle2021_layout = {
    .stem = {"conv._conv", "conv._batch_norm"},
    .block = "bb_$s_$i",
    .units = {{"conv0._conv", "conv0._batch_norm"},
              {"conv1._conv", "conv1._batch_norm"},
              {"conv2._conv", "conv2._batch_norm"}},
    .shortcut = {"short._conv", "short._batch_norm"},
    .head = "out",
};

/* The model zoo pads with zeros before the pool, which after a ReLU is the pool's own padding. */
static const layout mindspore_basic_layout = {
    .stem = {"conv1", "bn1"},
    .block = "layer$S.$i",
    .units = {{"conv1", "bn1d"}, {"conv2", "bn2d"}},
    .shortcut = {"down_sample_layer.0", "down_sample_layer.1"},
    .head = "end_point",
    .basic_epsilon = 1e-4f,
};

static const layout mindspore_bottleneck_layout = {
    .stem = {"conv1", "bn1"},
    .block = "layer$S.$i",
    .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    .shortcut = {"down_sample_layer.0", "down_sample_layer.1"},
    .head = "end_point",
    .pool_pad = KN_PAD_SAME_UPPER,
};

static const layout mindspore_resnext_layout = {
    .stem = {"backbone.conv", "backbone.bn"},
    .block = "backbone.layer$S.$i",
    .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    .shortcut = {"down_sample.conv", "down_sample.bn"},
    .head = "head.fc",
    .pool_pad = KN_PAD_SAME_UPPER,
};

static kiln_value *basic_unit(const kn_design *design, kiln_value *x, kn_unit unit, int stage,
                              int stride, float gain) {
    const kn_origin *origin = design->origin;
    const layout *names = origin->layout;
    x = kn_conv2d(
        x, unit.conv,
        KILN_CONV(.channels = (int64_t)64 << stage, .kernel = 3, .stride = stride, .padding = 1),
        origin->auto_pad);
    return kn_batch_norm(x, unit.norm,
                         names->basic_epsilon > 0 ? names->basic_epsilon : origin->epsilon, gain);
}

static kiln_value *basic_branch(const kn_design *design, kiln_value *x, int stage, int stride) {
    const layout *names = design->origin->layout;
    x = design->origin->activation(
        basic_unit(design, x, names->units[0], stage, stride, KN_GAIN_ACTIVATED));
    return basic_unit(design, x, names->units[1], stage, 1, KN_GAIN_RESIDUAL);
}

static kiln_value *bottleneck_branch(const kn_design *design, kiln_value *x, int stage,
                                     int stride) {
    const layout *names = design->origin->layout;
    const variant *shape = design->network->variant;
    int64_t inner = shape->groups * shape->group_width << stage, outer = (int64_t)256 << stage;
    x = kn_conv_norm_act(design, x, names->units[0], KILN_CONV(.channels = inner, .kernel = 1));
    x = kn_conv_norm_act(
        design, x, names->units[1],
        KILN_CONV(.channels = inner, .kernel = 3, .stride = stride, .groups = shape->groups));
    return kn_conv_norm(design, x, names->units[2], KILN_CONV(.channels = outer, .kernel = 1),
                        KN_GAIN_RESIDUAL);
}

static kiln_value *block(const kn_design *design, kiln_value *x, kn_block_place place) {
    const layout *names = design->origin->layout;
    const variant *shape = design->network->variant;
    kiln_net *net = kiln_value_net(x);
    int stride = place.stage > 0 && place.index == 0 ? 2 : 1;

    kiln_scope_enter(net, "%s", kn_place_name(names->block, place).text);
    kiln_value *y = shape->groups ? bottleneck_branch(design, x, place.stage, stride)
                                  : basic_branch(design, x, place.stage, stride);
    int64_t width = kiln_value_dim(y, 1);
    if (stride > 1 || width != kiln_value_dim(x, 1))
        x = kn_conv_norm(design, x, names->shortcut,
                         KILN_CONV(.channels = width, .kernel = 1, .stride = stride),
                         KN_GAIN_LINEAR);
    x = design->origin->activation(kiln_add(y, x));
    kiln_scope_leave(net);
    return x;
}

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    const variant *shape = design->network->variant;
    x = kn_conv_norm_act(design, x, names->stem,
                         KILN_CONV(.channels = 64, .kernel = 7, .stride = 2));
    x = kn_max_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2, .padding = 1), names->pool_pad);
    for (kn_block_place place = {0}; place.stage < STAGES; place.stage++)
        for (place.index = 0; place.index < shape->blocks[place.stage]; place.index++) {
            x = block(design, x, place);
            place.serial++;
        }
    return kn_classify(design, x, names->head);
}

static const char mindspore_preprocessing[] = KN_MINDSPORE_PREPROCESSING;

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    kn_measure_ends(design, checkpoint, names->stem.conv, names->head);
    /* The model zoo has a CIFAR-10 recipe for neither ResNet-101 nor ResNeXt. */
    if (design->origin->preprocessing == mindspore_preprocessing)
        kn_measure_dataset(design, OPTION_DATASET);
}

static kn_picture picture(const kn_design *design) {
    return kn_dataset_picture(design, OPTION_DATASET);
}

static const kn_option options[] = {KN_COMMON_OPTIONS(1000, 3), KN_DATASET_OPTION, {NULL}};

/* The model zoo's script for ResNet-101 has statistics of its own. */
#define MINDSPORE_101_PREPROCESSING                                                                \
    "{\"interpolation\": \"bilinear\", \"crop_pct\": 0.875, \"mean\": [0.475, 0.451, 0.392], "     \
    "\"std\": [0.275, 0.267, 0.278]}"

/* On Ascend, the model zoo's ResNeXt builds a grouped convolution from plain ones. */
static const kn_conventions ascend_conventions = {KN_MINDSPORE_LEAVES,
                                                  .grouped_filter = KN_FILTER_PER_GROUP};

static const kn_origin origins[] = {
    {"torchvision", &kn_torch_conventions, &torch_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_TORCHVISION_PREPROCESSING},
    {"timm", &kn_torch_conventions, &torch_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_TIMM_PREPROCESSING},
    {"paddle", &kn_paddle_conventions, &torch_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_PADDLE_PREPROCESSING},
    {"paddle2021", &kn_paddle_conventions, &paddle2021_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_PADDLE_PREPROCESSING,
     "resnext50_32x4d resnext50_64x4d resnext101_32x4d resnext101_64x4d resnext152_32x4d "
     "resnext152_64x4d"},
    {"mindspore", &kn_mindspore_conventions, &mindspore_basic_layout, 1e-5f, KN_PAD_EXPLICIT,
     kiln_relu, mindspore_preprocessing, "resnet18 resnet34"},
    {"mindspore", &kn_mindspore_conventions, &mindspore_bottleneck_layout, 1e-4f, KN_PAD_SAME_UPPER,
     kiln_relu, mindspore_preprocessing, "resnet50 resnet152"},
    {"mindspore", &kn_mindspore_conventions, &mindspore_bottleneck_layout, 1e-4f, KN_PAD_SAME_UPPER,
     kiln_relu, MINDSPORE_101_PREPROCESSING, "resnet101"},
    {"mindspore", &kn_mindspore_conventions, &mindspore_resnext_layout, 1e-5f, KN_PAD_EXPLICIT,
     kiln_relu, KN_MINDSPORE_SQUASHING, "resnext50_32x4d resnext101_64x4d"},
    {"mindspore_ascend", &ascend_conventions, &mindspore_resnext_layout, 1e-5f, KN_PAD_EXPLICIT,
     kiln_relu, KN_MINDSPORE_SQUASHING, "resnext50_32x4d resnext101_32x4d"},
    {NULL},
};

static const kn_network networks[] = {
    {"resnet18", &(const variant){{2, 2, 2, 2}}},
    {"resnet34", &(const variant){{3, 4, 6, 3}}},
    {"resnet50", &(const variant){{3, 4, 6, 3}, 1, 64}},
    {"resnet101", &(const variant){{3, 4, 23, 3}, 1, 64}},
    {"resnet152", &(const variant){{3, 8, 36, 3}, 1, 64}},
    {"resnext50_32x4d", &(const variant){{3, 4, 6, 3}, 32, 4}},
    {"resnext50_64x4d", &(const variant){{3, 4, 6, 3}, 64, 4}, .origins = "paddle paddle2021"},
    {"resnext101_32x4d", &(const variant){{3, 4, 23, 3}, 32, 4}},
    {"resnext101_32x8d", &(const variant){{3, 4, 23, 3}, 32, 8}, .origins = "torchvision timm"},
    {"resnext101_64x4d", &(const variant){{3, 4, 23, 3}, 64, 4}},
    {"resnext152_32x4d", &(const variant){{3, 8, 36, 3}, 32, 4}, .origins = "paddle paddle2021"},
    {"resnext152_64x4d", &(const variant){{3, 8, 36, 3}, 64, 4}, .origins = "paddle paddle2021"},
    {"wide_resnet50_2", &(const variant){{3, 4, 6, 3}, 1, 128}},
    {"wide_resnet101_2", &(const variant){{3, 4, 23, 3}, 1, 128}},
    {NULL},
};

const kn_family kn_family_resnet = {
    .name = "resnet",
    .description = "ResNet v1.5, ResNeXt and Wide ResNet image classifiers",
    .image_size = 224,
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
    .picture = picture,
};
