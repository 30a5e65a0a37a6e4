/* MobileNetV1 (Howard et al., 2017). */
#include "base/util.h"
#include "zoo/dataset.h"
#include "zoo/multiplier.h"

enum { OPTION_WIDTH = KN_OPTION_OWN, OPTION_DATASET };

#define STEM_CHANNELS 32
#define BLOCKS 13

/* Every stage but the first halves the size in its first block. */
static const struct stage {
    int channels, blocks;
} stages[] = {{64, 1}, {128, 2}, {256, 2}, {512, 6}, {1024, 2}};
#define STAGES ((int)KN_COUNT_OF(stages))

typedef struct layout {
    kn_unit stem;
    /* The scope of the next two: a pattern, or where no pattern will do a list. */
    const char *block, *const *blocks;
    kn_unit depthwise, pointwise; /* patterns whose serial counts convolutions, the stem too */
    const char *head;
    kn_scaling *scaling;
} layout;

static const layout timm_layout = {
    .stem = {"conv_stem", "bn1"},
    .block = "blocks.$s.$i",
    .depthwise = {"conv_dw", "bn1"},
    .pointwise = {"conv_pw", "bn2"},
    .head = "classifier",
    .scaling = kn_scale_to_eights,
};

static const char *const paddle_blocks[BLOCKS] = {
    "conv2_1", "conv2_2", "conv3_1", "conv3_2", "conv4_1", "conv4_2", "conv5_1",
    "conv5_2", "conv5_3", "conv5_4", "conv5_5", "conv5_6", "conv6",
};

static const layout paddle_layout = {
    .stem = {"conv1.0", "conv1.1"},
    .blocks = paddle_blocks,
    .depthwise = {"_depthwise_conv.0", "_depthwise_conv.1"},
    .pointwise = {"_pointwise_conv.0", "_pointwise_conv.1"},
    .head = "fc",
    .scaling = kn_scale_down,
};

static const layout paddle2021_layout = {
    .stem = {"conv1._conv", "conv1._norm_layer"},
    .blocks = paddle_blocks,
    .depthwise = {"_depthwise_conv._conv", "_depthwise_conv._norm_layer"},
    .pointwise = {"_pointwise_conv._conv", "_pointwise_conv._norm_layer"},
    .head = "fc",
    .scaling = kn_scale_down,
};

/* The model zoo has no multiplier; one added to it would most simply truncate. */
static const layout mindspore_layout = {
    .stem = {"network.0.0", "network.0.1"},
    .block = "network",
    .depthwise = {"$n.0", "$n.1"},
    .pointwise = {"$n.0", "$n.1"},
    .head = "fc",
    .scaling = kn_scale_down,
};

static kn_name block_name(const layout *names, kn_block_place place) {
    return kn_place_name(names->blocks ? names->blocks[place.serial] : names->block, place);
}

static kn_block_place depthwise_place(kn_block_place block) {
    return (kn_block_place){.serial = 2 * block.serial + 1};
}

static kn_block_place pointwise_place(kn_block_place block) {
    return (kn_block_place){.serial = 2 * block.serial + 2};
}

static kiln_value *unit(const kn_design *design, kiln_value *x, kn_unit patterns,
                        kn_block_place place, const kiln_conv_options *options) {
    kn_name conv = kn_place_name(patterns.conv, place), norm = kn_place_name(patterns.norm, place);
    return kn_conv_norm_act(design, x, (kn_unit){conv.text, norm.text}, options);
}

static kiln_value *block(const kn_design *design, kiln_value *x, kn_block_place place) {
    const layout *names = design->origin->layout;
    kiln_net *net = kiln_value_net(x);
    int stride = place.stage > 0 && place.index == 0 ? 2 : 1;
    int64_t inner = kiln_value_dim(x, 1);
    int64_t outer = names->scaling(stages[place.stage].channels, design->values[OPTION_WIDTH]);

    kiln_scope_enter(net, "%s", block_name(names, place).text);
    x = unit(design, x, names->depthwise, depthwise_place(place),
             KILN_CONV(.channels = inner, .kernel = 3, .stride = stride, .groups = inner));
    x = unit(design, x, names->pointwise, pointwise_place(place),
             KILN_CONV(.channels = outer, .kernel = 1));
    kiln_scope_leave(net);
    return x;
}

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    int64_t channels = names->scaling(STEM_CHANNELS, design->values[OPTION_WIDTH]);
    x = kn_conv_norm_act(design, x, names->stem,
                         KILN_CONV(.channels = channels, .kernel = 3, .stride = 2));
    for (kn_block_place place = {0}; place.stage < STAGES; place.stage++)
        for (place.index = 0; place.index < stages[place.stage].blocks; place.index++) {
            x = block(design, x, place);
            place.serial++;
        }
    return kn_classify(design, x, names->head);
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    const char *leaf = design->origin->conventions->weight;
    kn_measure_ends(design, checkpoint, names->stem.conv, names->head);
    kn_measure_dataset(design, OPTION_DATASET);

    kn_scaled_layer layers[STAGES + 1];
    layers[STAGES] = (kn_scaled_layer){names->scaling, STEM_CHANNELS,
                                       kn_measure(checkpoint, names->stem.conv, leaf, 0)};
    for (kn_block_place place = {0}; place.stage < STAGES;
         place.serial += stages[place.stage++].blocks) {
        char layer[2 * sizeof(kn_name)];
        (void)snprintf(layer, sizeof layer, "%s.%s", block_name(names, place).text,
                       kn_place_name(names->pointwise.conv, pointwise_place(place)).text);
        layers[place.stage] = (kn_scaled_layer){names->scaling, stages[place.stage].channels,
                                                kn_measure(checkpoint, layer, leaf, 0)};
    }
    kn_offer_width(design, OPTION_WIDTH, layers, KN_COUNT_OF(layers));
}

static kn_picture picture(const kn_design *design) {
    return kn_dataset_picture(design, OPTION_DATASET);
}

static const kn_option options[] = {
    KN_COMMON_OPTIONS(1000, 3), KN_WIDTH_OPTION, KN_DATASET_OPTION, {NULL}};

/* All of timm's trained weights for this family expect values from -1 to 1. */
#define TIMM_PREPROCESSING                                                                         \
    "{\"interpolation\": \"bicubic\", \"crop_pct\": 0.875, \"mean\": [0.5, 0.5, 0.5], "            \
    "\"std\": [0.5, 0.5, 0.5]}"

static const kn_origin origins[] = {
    {"timm", &kn_torch_conventions, &timm_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     TIMM_PREPROCESSING},
    {"paddle", &kn_paddle_conventions, &paddle_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_PADDLE_PREPROCESSING},
    {"paddle2021", &kn_paddle_conventions, &paddle2021_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu,
     KN_PADDLE_PREPROCESSING},
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 1e-5f, KN_PAD_SAME_UPPER,
     kiln_relu6, KN_MINDSPORE_PREPROCESSING},
    {NULL},
};

static const kn_network networks[] = {
    {"mobilenet_v1"},
    {"mobilenetv1_100", .settings = {"origin=timm", "width=1"}, .origins = "timm"},
    {"mobilenetv1_125", .settings = {"origin=timm", "width=1.25"}, .origins = "timm"},
    {NULL},
};

const kn_family kn_family_mobilenet_v1 = {
    .name = "mobilenet_v1",
    .description = "MobileNetV1 image classifiers",
    .image_size = 224,
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
    .picture = picture,
};
