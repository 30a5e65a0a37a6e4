/* What a family of networks is made of: one definition, a row for each named network, and a row
 * for each origin that says how that framework's version is named and where it really differs. */
#ifndef KN_ZOO_FAMILY_H
#define KN_ZOO_FAMILY_H

#include "nn/layers.h"

/* What the user may set as KEY=VALUE. A design holds it as a number: a flag as 0 or 1, and a word
 * as its index. */
typedef struct kn_option {
    const char *name, *description;
    double initial, least, most;
    bool is_whole, is_flag;
    const char *const *words; /* ends with NULL */
} kn_option;

/* Takes true or false, also as 1 or 0. */
#define KN_FLAG_OPTION(name, description, initial)                                                 \
    { name, description, initial, .is_flag = true }
/* Takes one of the words; the first is the default. */
#define KN_WORD_OPTION(name, description, ...)                                                     \
    {                                                                                              \
        name, description, .words = (const char *const[]) {                                        \
            __VA_ARGS__, NULL                                                                      \
        }                                                                                          \
    }

/* Every family's options begin with these rows; its own follow from KN_OPTION_OWN. */
enum { KN_OPTION_CLASSES, KN_OPTION_IN_CHANNELS, KN_OPTION_OWN, KN_MAX_OPTIONS = 12 };
#define KN_COMMON_OPTIONS(classes, channels)                                                       \
    {                                                                                              \
        "classes", "outputs of the head; 0 leaves it out and gives the features",                  \
        classes,   0,                                                                              \
        1 << 20,   true},                                                                          \
    {                                                                                              \
        "in_channels", "channels of the input", channels, 1, 1 << 12, true                         \
    }

/* Origins are named "torchvision", "timm", "mindspore" and "paddle". An older layout of the same
 * network adds its year, as in "paddle2021". */
typedef struct kn_origin {
    const char *name;
    const kn_conventions *conventions;
    const void *layout; /* the family's own table of names and differences */
    float epsilon;
    int auto_pad; /* KN_PAD_... */
    kiln_value *(*activation)(kiln_value *x);
    /* What its checkpoints usually expect, as a timm `pretrained_cfg` object. */
    const char *preprocessing;
    /* Where an origin builds the family's networks in different ways, it has a row for each way,
     * next to each other, and this lists the row's networks, separated by spaces. */
    const char *networks;
} kn_origin;

#define KN_TIMM_PREPROCESSING "{\"interpolation\": \"bicubic\", \"crop_pct\": 0.875}"
#define KN_TORCHVISION_PREPROCESSING "{\"interpolation\": \"bilinear\", \"crop_pct\": 0.875}"
/* The evaluation transform of the ImageNet scripts in MindSpore's model zoo, and of Paddle's. */
#define KN_MINDSPORE_PREPROCESSING KN_TORCHVISION_PREPROCESSING
#define KN_PADDLE_PREPROCESSING KN_TORCHVISION_PREPROCESSING
/* Those of MindSpore's scripts that resize both sides to 256. */
#define KN_MINDSPORE_SQUASHING                                                                     \
    "{\"interpolation\": \"bilinear\", \"crop_pct\": 0.875, \"crop_mode\": \"squash\"}"

typedef struct kn_network {
    const char *name;
    const void *variant;     /* the family's own description, such as the depth of each stage */
    const char *settings[3]; /* the options that the name fixes; ends with NULL */
    /* The origins that have it, separated by spaces; NULL for all of the family's. */
    const char *origins;
} kn_network;

bool kn_network_has(const kn_network *network, const kn_origin *origin);

/* One network, with every choice made. */
typedef struct kn_design {
    const struct kn_family *family;
    const kn_network *network;
    const kn_origin *origin;
    double values[KN_MAX_OPTIONS];
    /* What was set, and so is not to be read from a checkpoint. */
    bool is_set[KN_MAX_OPTIONS], origin_is_set;
} kn_design;

/* What a network usually takes. */
typedef struct kn_picture {
    int size;
    const char *preprocessing; /* as in kn_origin */
} kn_picture;

/* What goes in and comes out. */
typedef struct kn_ends {
    int channels, height, width;
    bool takes_pictures;
    const char *output; /* its name */
} kn_ends;

typedef struct kn_family {
    const char *name, *description;
    int image_size;
    /* Each list ends with a row whose name is NULL. A network's default origin is the first
     * that has it. */
    const kn_option *options;
    const kn_origin *origins;
    const kn_network *networks;
    kiln_value *(*define)(const kn_design *design, kiln_value *x);
    /* Offers the options that the checkpoint's shapes suggest. They need not be right: the design
     * is then checked against every tensor. */
    void (*measure)(kn_design *design, kn_checkpoint *checkpoint);
    /* Where that depends on the design; it replaces `image_size` and the origin's preprocessing. */
    kn_picture (*picture)(const kn_design *design);
    /* Other sizes of input need other layers, so the network is defined at the size asked for. */
    bool depends_on_size;
    /* May be NULL. Changes the ends that a classifier has: pictures in, and "logits" out, or
     * without classes "features". */
    void (*adjust_ends)(const kn_design *design, kn_ends *ends);
    /* May be NULL. Once a checkpoint fits, notes what it left open and what was assumed. */
    kiln_status (*explain)(const kn_design *design, kn_checkpoint *checkpoint, kn_notes *notes);
} kn_family;

static inline kn_picture kn_design_picture(const kn_design *design) {
    const kn_family *family = design->family;
    return family->picture ? family->picture(design)
                           : (kn_picture){family->image_size, design->origin->preprocessing};
}

#define KN_FAMILY(name) extern const kn_family kn_family_##name;
#include "zoo/families.inc"
#undef KN_FAMILY

/* For definitions. */

/* The names of a convolution and of the batch norm after it. */
typedef struct kn_unit {
    const char *conv, *norm;
} kn_unit;

/* Seeded gains, as kn_batch_norm takes them, for a unit that feeds an activation, one that does
 * not, and one that ends a residual branch. */
#define KN_GAIN_ACTIVATED 1.0f
#define KN_GAIN_LINEAR 0.75f
#define KN_GAIN_RESIDUAL 0.125f

/* A convolution that keeps the size but for its stride, and a batch norm. */
kiln_value *kn_conv_norm(const kn_design *design, kiln_value *x, kn_unit unit,
                         const kiln_conv_options *options, float gain);
/* The same, and the origin's activation. */
kiln_value *kn_conv_norm_act(const kn_design *design, kiln_value *x, kn_unit unit,
                             const kiln_conv_options *options);
/* A global average, and unless the design has no classes a dense layer. */
kiln_value *kn_classify(const kn_design *design, kiln_value *x, const char *name);

/* Where a block stands; each number counts from 0. */
typedef struct kn_block_place {
    int stage, index; /* the index is within the stage */
    int serial;       /* among all blocks */
} kn_block_place;

typedef struct kn_name {
    char text[128];
} kn_name;

/* Fills in a pattern such as "layer$S.$i": $s, $i and $n are the stage, index and serial, and $S,
 * $I and $N the same counted from 1. */
kn_name kn_place_name(const char *pattern, kn_block_place place);

/* For `measure`. */

/* A dimension of the tensor "LAYER.LEAF"; 0 if it has none such, or is not there. */
int64_t kn_measure(kn_checkpoint *checkpoint, const char *layer, const char *leaf, int axis);
/* Takes the value unless the option was set. A number is also passed over if it is out of range or
 * 0, which is how a missing tensor measures. */
void kn_design_offer(kn_design *design, int option, double value);
/* Whether the tensor "LAYER.LEAF" is there. */
bool kn_has_weight(kn_checkpoint *checkpoint, const char *layer, const char *leaf);
/* Offers the common options, from the first convolution and the last dense layer. */
void kn_measure_ends(kn_design *design, kn_checkpoint *checkpoint, const char *stem,
                     const char *head);

#endif
