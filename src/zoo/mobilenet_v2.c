/* MobileNetV2 (Sandler et al., 2018). */
#include "base/util.h"
#include "zoo/dataset.h"
#include "zoo/multiplier.h"

enum {
    OPTION_WIDTH = KN_OPTION_OWN,
    OPTION_PART,
    OPTION_ACTIVATION,
    OPTION_DROPOUT,
    OPTION_DATASET
};
enum { WHOLE, BACKBONE, HEAD };
enum { NONE, SOFTMAX, SIGMOID };

#define STEM_CHANNELS 32
#define LAST_CHANNELS 1280
#define TOTAL_STRIDE 32

static const struct stage {
    int expansion, channels, blocks, stride;
} stages[] = {
    {1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2},  {6, 64, 4, 2},
    {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1},
};
#define STAGES ((int)KN_COUNT_OF(stages))

typedef struct block_layout {
    kn_unit expand, depthwise, project;
} block_layout;

typedef struct layout {
    kn_unit stem;
    const char *block;         /* the scope of the next two */
    block_layout first, later; /* the first block does not expand */
    kn_unit last;
    const char *backbone[6]; /* how the names of all the above begin; ends with NULL */
    const char *head, *head_after_dropout; /* the second only where it differs */
} layout;

static const layout torchvision_layout = {
    .stem = {"features.0.0", "features.0.1"},
    .block = "features.$N.conv",
    .first = {.depthwise = {"0.0", "0.1"}, .project = {"1", "2"}},
    .later = {{"0.0", "0.1"}, {"1.0", "1.1"}, {"2", "3"}},
    .last = {"features.18.0", "features.18.1"},
    .backbone = {"features."},
    .head = "classifier.1",
};

static const layout timm_layout = {
    .stem = {"conv_stem", "bn1"},
    .block = "blocks.$s.$i",
    .first = {.depthwise = {"conv_dw", "bn1"}, .project = {"conv_pw", "bn2"}},
    .later = {{"conv_pw", "bn1"}, {"conv_dw", "bn2"}, {"conv_pwl", "bn3"}},
    .last = {"conv_head", "bn2"},
    .backbone = {"conv_stem.", "bn1.", "blocks.", "conv_head.", "bn2."},
    .head = "classifier",
};

#define MINDSPORE_BACKBONE                                                                         \
    .stem = {"features.0.features.0", "features.0.features.1"}, .block = "features.$N.conv",       \
    .first = {.depthwise = {"0.features.0", "0.features.1"}, .project = {"1", "2"}},               \
    .later = {{"0.features.0", "0.features.1"}, {"1.features.0", "1.features.1"}, {"2", "3"}},     \
    .last = {"features.18.features.0", "features.18.features.1"}, .backbone = {"features."}

static const layout mindspore_layout = {MINDSPORE_BACKBONE, .head = "dense"};
static const layout mindspore2021_layout = {MINDSPORE_BACKBONE, .head = "head.1",
                                            .head_after_dropout = "head.2"};

/* The last convolution grows with the width, but never shrinks. */
static int64_t scale_last(int channels, double width) {
    return kn_scale_to_eights(channels, KN_MAX(1, width));
}

static const char *head_name(const kn_design *design) {
    const layout *names = design->origin->layout;
    bool has_moved = design->values[OPTION_DROPOUT] != 0 && names->head_after_dropout;
    return has_moved ? names->head_after_dropout : names->head;
}

static kiln_value *block(const kn_design *design, kiln_value *x, kn_block_place place) {
    const layout *names = design->origin->layout;
    const block_layout *units = place.stage ? &names->later : &names->first;
    const struct stage *stage = &stages[place.stage];
    kiln_net *net = kiln_value_net(x);
    int stride = place.index == 0 ? stage->stride : 1;
    int64_t inner = kiln_value_dim(x, 1) * stage->expansion;
    int64_t outer = kn_scale_to_eights(stage->channels, design->values[OPTION_WIDTH]);
    bool is_residual = stride == 1 && outer == kiln_value_dim(x, 1);

    kiln_scope_enter(net, "%s", kn_place_name(names->block, place).text);
    kiln_value *y = x;
    if (stage->expansion > 1)
        y = kn_conv_norm_act(design, y, units->expand, KILN_CONV(.channels = inner, .kernel = 1));
    y = kn_conv_norm_act(
        design, y, units->depthwise,
        KILN_CONV(.channels = inner, .kernel = 3, .stride = stride, .groups = inner));
    y = kn_conv_norm(design, y, units->project, KILN_CONV(.channels = outer, .kernel = 1),
                     place.index > 0 ? KN_GAIN_RESIDUAL : KN_GAIN_LINEAR);
    if (is_residual)
        y = kiln_add(y, x);
    kiln_scope_leave(net);
    return y;
}

static kiln_value *backbone(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    double width = design->values[OPTION_WIDTH];
    x = kn_conv_norm_act(
        design, x, names->stem,
        KILN_CONV(.channels = kn_scale_to_eights(STEM_CHANNELS, width), .kernel = 3, .stride = 2));
    for (kn_block_place place = {0}; place.stage < STAGES; place.stage++)
        for (place.index = 0; place.index < stages[place.stage].blocks; place.index++) {
            x = block(design, x, place);
            place.serial++;
        }
    return kn_conv_norm_act(design, x, names->last,
                            KILN_CONV(.channels = scale_last(LAST_CHANNELS, width), .kernel = 1));
}

/* It belongs to the dense layer, and is left out with it. */
static int last_activation(const kn_design *design) {
    return design->values[KN_OPTION_CLASSES] > 0 ? (int)design->values[OPTION_ACTIVATION] : NONE;
}

static kiln_value *head(const kn_design *design, kiln_value *x) {
    x = kn_classify(design, x, head_name(design));
    int activation = last_activation(design);
    return activation == SOFTMAX ? kiln_softmax(x, 1) : activation == SIGMOID ? kiln_sigmoid(x) : x;
}

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    kiln_net *net = kiln_value_net(x);
    if (!net)
        return NULL;
    switch ((int)design->values[OPTION_PART]) {
    case BACKBONE: {
        x = backbone(design, x);
        kn_name scope;
        (void)snprintf(scope.text, sizeof scope.text, "%s.", head_name(design));
        kn_binder_leave_out(&net->binder, scope.text);
        return x;
    }
    case HEAD:
        x = head(design, x);
        for (const char *const *scope = names->backbone; *scope; scope++)
            kn_binder_leave_out(&net->binder, *scope);
        return x;
    default:
        return head(design, backbone(design, x));
    }
}

static void adjust_ends(const kn_design *design, kn_ends *ends) {
    int part = (int)design->values[OPTION_PART];
    if (part == BACKBONE)
        ends->output = "features";
    else if (last_activation(design) != NONE)
        ends->output = "probabilities";
    if (part != HEAD)
        return;
    ends->takes_pictures = false;
    ends->channels = (int)scale_last(LAST_CHANNELS, design->values[OPTION_WIDTH]);
    ends->height = (ends->height - 1) / TOTAL_STRIDE + 1;
    ends->width = (ends->width - 1) / TOTAL_STRIDE + 1;
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    const kn_conventions *leaves = design->origin->conventions;
    if (names->head_after_dropout)
        kn_design_offer(design, OPTION_DROPOUT,
                        kn_has_weight(checkpoint, names->head_after_dropout, leaves->weight));
    kn_measure_ends(design, checkpoint, names->stem.conv, head_name(design));
    kn_measure_dataset(design, OPTION_DATASET);

    int64_t last = kn_measure(checkpoint, names->last.conv, leaves->weight, 0);
    if (!last) /* a head on its own */
        last =
            kn_measure(checkpoint, head_name(design), leaves->weight, !leaves->dense_is_transposed);
    kn_scaled_layer layers[STAGES + 2] = {
        [STAGES] = {kn_scale_to_eights, STEM_CHANNELS,
                    kn_measure(checkpoint, names->stem.conv, leaves->weight, 0)},
        [STAGES + 1] = {scale_last, LAST_CHANNELS, last},
    };
    bool has_backbone =
        layers[STAGES].seen || kn_has_weight(checkpoint, names->last.conv, leaves->weight);
    if (!has_backbone && design->values[OPTION_PART] != HEAD)
        return;
    for (kn_block_place place = {0}; place.stage < STAGES;
         place.serial += stages[place.stage++].blocks) {
        char layer[2 * sizeof(kn_name)];
        (void)snprintf(layer, sizeof layer, "%s.%s", kn_place_name(names->block, place).text,
                       (place.stage ? names->later : names->first).project.conv);
        layers[place.stage] = (kn_scaled_layer){kn_scale_to_eights, stages[place.stage].channels,
                                                kn_measure(checkpoint, layer, leaves->weight, 0)};
    }
    kn_offer_width(design, OPTION_WIDTH, layers, KN_COUNT_OF(layers));
}

static kn_picture picture(const kn_design *design) {
    return kn_dataset_picture(design, OPTION_DATASET);
}

static const kn_option options[] = {
    KN_COMMON_OPTIONS(1000, 3),
    KN_WIDTH_OPTION,
    KN_WORD_OPTION("part", "whole; backbone, which gives a feature map; or head, which takes one",
                   "whole", "backbone", "head"),
    KN_WORD_OPTION("activation", "after the head: none, softmax or sigmoid", "none", "softmax",
                   "sigmoid"),
    KN_FLAG_OPTION("has_dropout", "renames the head in MindSpore's older layouts; no other effect",
                   false),
    KN_DATASET_OPTION,
    {NULL},
};

/* What MindSpore 1.0 saved when it trained on Ascend. */
static const kn_conventions ascend_conventions = {KN_MINDSPORE_LEAVES,
                                                  .grouped_filter = KN_FILTER_DEPTHWISE_ROW};

static const kn_origin origins[] = {
    {"torchvision", &kn_torch_conventions, &torchvision_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     KN_TORCHVISION_PREPROCESSING},
    {"timm", &kn_torch_conventions, &timm_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     KN_TIMM_PREPROCESSING},
    {"paddle", &kn_paddle_conventions, &torchvision_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     KN_PADDLE_PREPROCESSING},
    {"mindspore", &kn_mindspore_conventions, &mindspore_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     KN_MINDSPORE_SQUASHING},
    {"mindspore2021", &kn_mindspore_conventions, &mindspore2021_layout, 1e-5f, KN_PAD_EXPLICIT,
     kiln_relu6, KN_MINDSPORE_SQUASHING},
    {"mindspore2020", &ascend_conventions, &mindspore2021_layout, 1e-5f, KN_PAD_EXPLICIT,
     kiln_relu6, KN_MINDSPORE_SQUASHING},
    {NULL},
};

static const kn_network networks[] = {
    {"mobilenet_v2"},
    {"mobilenetv2_035", .settings = {"origin=timm", "width=0.35"}, .origins = "timm"},
    {"mobilenetv2_050", .settings = {"origin=timm", "width=0.5"}, .origins = "timm"},
    {"mobilenetv2_075", .settings = {"origin=timm", "width=0.75"}, .origins = "timm"},
    {"mobilenetv2_100", .settings = {"origin=timm", "width=1"}, .origins = "timm"},
    {"mobilenetv2_140", .settings = {"origin=timm", "width=1.4"}, .origins = "timm"},
    {NULL},
};

const kn_family kn_family_mobilenet_v2 = {
    .name = "mobilenet_v2",
    .description = "MobileNetV2 image classifiers",
    .image_size = 224,
    .options = options,
    .origins = origins,
    .networks = networks,
    .define = define,
    .measure = measure,
    .picture = picture,
    .adjust_ends = adjust_ends,
};
