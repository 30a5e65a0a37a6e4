/* ResNet (He et al., 2015) with the stride in the 3x3 convolution, which is known as v1.5, and its
 * grouped and widened kin: ResNeXt (Xie et al., 2016) and Wide ResNet (Zagoruyko et al., 2016). */
#include "zoo/family.h"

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
} layout;

static const layout torch_layout = {
    .stem = {"conv1", "bn1"},
    .block = "layer$S.$i",
    .units = {{"conv1", "bn1"}, {"conv2", "bn2"}, {"conv3", "bn3"}},
    .shortcut = {"downsample.0", "downsample.1"},
    .head = "fc",
};

static kiln_value *basic_branch(const kn_design *design, kiln_value *x, int stage, int stride) {
    const layout *names = design->origin->layout;
    int64_t width = (int64_t)64 << stage;
    x = kn_conv_norm_act(design, x, names->units[0],
                         KILN_CONV(.channels = width, .kernel = 3, .stride = stride));
    return kn_conv_norm(design, x, names->units[1], KILN_CONV(.channels = width, .kernel = 3),
                        KN_GAIN_RESIDUAL);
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

static kiln_value *block(const kn_design *design, kiln_value *x, kn_place place) {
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
    x = kiln_max_pool2d(x, KILN_POOL(.kernel = 3, .stride = 2, .padding = 1));
    for (kn_place place = {0}; place.stage < STAGES; place.stage++)
        for (place.index = 0; place.index < shape->blocks[place.stage]; place.index++) {
            x = block(design, x, place);
            place.serial++;
        }
    return kn_classify(design, x, names->head);
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    kn_measure_ends(design, checkpoint, names->stem.conv, names->head);
}

static const kn_option options[] = {KN_COMMON_OPTIONS(1000, 3), {NULL}};

static const kn_origin origins[] = {
    {"torchvision", &kn_torch_conventions, &torch_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_TORCHVISION_PREPROCESSING},
    {"timm", &kn_torch_conventions, &torch_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_TIMM_PREPROCESSING},
    {NULL},
};

static const kn_network networks[] = {
    {"resnet18", &(const variant){{2, 2, 2, 2}}},
    {"resnet34", &(const variant){{3, 4, 6, 3}}},
    {"resnet50", &(const variant){{3, 4, 6, 3}, 1, 64}},
    {"resnet101", &(const variant){{3, 4, 23, 3}, 1, 64}},
    {"resnet152", &(const variant){{3, 8, 36, 3}, 1, 64}},
    {"resnext50_32x4d", &(const variant){{3, 4, 6, 3}, 32, 4}},
    {"resnext101_32x4d", &(const variant){{3, 4, 23, 3}, 32, 4}},
    {"resnext101_32x8d", &(const variant){{3, 4, 23, 3}, 32, 8}},
    {"resnext101_64x4d", &(const variant){{3, 4, 23, 3}, 64, 4}},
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
};
