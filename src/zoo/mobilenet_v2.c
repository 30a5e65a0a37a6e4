/* MobileNetV2 (Sandler et al., 2018). */
#include "base/util.h"
#include "zoo/family.h"

enum { OPTION_WIDTH = KN_OPTION_OWN };

#define STEM_CHANNELS 32
#define LAST_CHANNELS 1280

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
    const char *head;
} layout;

static const layout torchvision_layout = {
    .stem = {"features.0.0", "features.0.1"},
    .block = "features.$N.conv",
    .first = {.depthwise = {"0.0", "0.1"}, .project = {"1", "2"}},
    .later = {{"0.0", "0.1"}, {"1.0", "1.1"}, {"2", "3"}},
    .last = {"features.18.0", "features.18.1"},
    .head = "classifier.1",
};

static const layout timm_layout = {
    .stem = {"conv_stem", "bn1"},
    .block = "blocks.$s.$i",
    .first = {.depthwise = {"conv_dw", "bn1"}, .project = {"conv_pw", "bn2"}},
    .later = {{"conv_pw", "bn1"}, {"conv_dw", "bn2"}, {"conv_pwl", "bn3"}},
    .last = {"conv_head", "bn2"},
    .head = "classifier",
};

/* To the nearest multiple of 8, or the next one up if that would lose over a tenth. */
static int64_t scaled(int channels, double width) {
    double exact = channels * width;
    int64_t rounded = KN_MAX(8, (int64_t)(exact + 4) / 8 * 8);
    return (double)rounded < 0.9 * exact ? rounded + 8 : rounded;
}

static int64_t last_channels(double width) {
    return scaled(LAST_CHANNELS, KN_MAX(1, width));
}

static kiln_value *block(const kn_design *design, kiln_value *x, kn_place place) {
    const layout *names = design->origin->layout;
    const block_layout *units = place.stage ? &names->later : &names->first;
    const struct stage *stage = &stages[place.stage];
    kiln_net *net = kiln_value_net(x);
    int stride = place.index == 0 ? stage->stride : 1;
    int64_t inner = kiln_value_dim(x, 1) * stage->expansion;
    int64_t outer = scaled(stage->channels, design->values[OPTION_WIDTH]);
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

static kiln_value *define(const kn_design *design, kiln_value *x) {
    const layout *names = design->origin->layout;
    double width = design->values[OPTION_WIDTH];
    x = kn_conv_norm_act(
        design, x, names->stem,
        KILN_CONV(.channels = scaled(STEM_CHANNELS, width), .kernel = 3, .stride = 2));
    for (kn_place place = {0}; place.stage < STAGES; place.stage++)
        for (place.index = 0; place.index < stages[place.stage].blocks; place.index++) {
            x = block(design, x, place);
            place.serial++;
        }
    x = kn_conv_norm_act(design, x, names->last,
                         KILN_CONV(.channels = last_channels(width), .kernel = 1));
    return kn_classify(design, x, names->head);
}

/* The output channels of each stage, the stem and the last convolution. */
typedef struct widths {
    int64_t stages[STAGES], stem, last;
} widths;

static int agreement(const widths *seen, double width) {
    int count = (seen->stem == scaled(STEM_CHANNELS, width)) + (seen->last == last_channels(width));
    for (int i = 0; i < STAGES; i++)
        count += seen->stages[i] == scaled(stages[i].channels, width);
    return count;
}

/* Rounding hides the multiplier, so this takes the roundest one that explains the most. */
static double likeliest_width(const widths *seen, double most) {
    static const int steps[] = {4, 20, 100, 1000};
    double best = 1;
    int best_count = agreement(seen, best);
    for (size_t i = 0; i < KN_COUNT_OF(steps); i++)
        for (int step = 1; step <= most * steps[i] && best_count < STAGES + 2; step++) {
            double width = (double)step / steps[i];
            int count = agreement(seen, width);
            if (count > best_count) {
                best = width;
                best_count = count;
            }
        }
    return best;
}

static void measure(kn_design *design, kn_checkpoint *checkpoint) {
    const layout *names = design->origin->layout;
    const char *leaf = design->origin->conventions->weight;
    kn_measure_ends(design, checkpoint, names->stem.conv, names->head);

    widths seen = {.stem = kn_measure(checkpoint, names->stem.conv, leaf, 0),
                   .last = kn_measure(checkpoint, names->last.conv, leaf, 0)};
    if (design->is_set[OPTION_WIDTH] || (!seen.stem && !seen.last))
        return;
    for (kn_place place = {0}; place.stage < STAGES; place.serial += stages[place.stage++].blocks) {
        char layer[2 * sizeof(kn_name)];
        (void)snprintf(layer, sizeof layer, "%s.%s", kn_place_name(names->block, place).text,
                       (place.stage ? names->later : names->first).project.conv);
        seen.stages[place.stage] = kn_measure(checkpoint, layer, leaf, 0);
    }
    kn_design_offer(design, OPTION_WIDTH,
                    likeliest_width(&seen, design->family->options[OPTION_WIDTH].most));
}

static const kn_option options[] = {
    KN_COMMON_OPTIONS(1000, 3),
    {"width", "multiplies the channels of every layer", 1, 0.01, 8},
    {NULL},
};

static const kn_origin origins[] = {
    {"torchvision", &kn_torch_conventions, &torchvision_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     KN_TORCHVISION_PREPROCESSING},
    {"timm", &kn_torch_conventions, &timm_layout, 1e-5f, KN_PAD_EXPLICIT, kiln_relu6,
     KN_TIMM_PREPROCESSING},
    {NULL},
};

static const kn_network networks[] = {
    {"mobilenet_v2"},
    {"mobilenetv2_035", .settings = {"origin=timm", "width=0.35"}},
    {"mobilenetv2_050", .settings = {"origin=timm", "width=0.5"}},
    {"mobilenetv2_075", .settings = {"origin=timm", "width=0.75"}},
    {"mobilenetv2_100", .settings = {"origin=timm", "width=1"}},
    {"mobilenetv2_140", .settings = {"origin=timm", "width=1.4"}},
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
};
