/* The improved ResNet of ArcFace (Deng et al., 2019), which turns an aligned face into an
 * embedding. insightface's IResNet and MindSpore's face ResNet are both this network, with other
 * names, depths and options.
 *
 * Unlike a classifier's ResNet, it has the block of two convolutions at every depth, with the
 * stride in the second and no activation after the sum; every stage halves the size; and the head
 * flattens the last map, which ties the weights to one input size. */
#ifndef KN_ZOO_FACE_H
#define KN_ZOO_FACE_H

#include "zoo/family.h"

#define KN_FACE_STAGES 4
#define KN_FACE_SIZE 112

/* The whole picture, which is expected to be an aligned face, as RGB from -1 to 1. */
#define KN_FACE_PREPROCESSING                                                                      \
    "{\"input_size\": [3, 112, 112], \"interpolation\": \"bilinear\", \"crop_pct\": 1.0, "         \
    "\"crop_mode\": \"squash\", \"mean\": [0.5, 0.5, 0.5], \"std\": [0.5, 0.5, 0.5]}"

/* Both families' options begin with these rows. */
enum { KN_FACE_EMB_SIZE = KN_OPTION_OWN, KN_FACE_OPTION_OWN };
#define KN_FACE_OPTIONS(emb_size)                                                                  \
    {"classes", "always 0: the output is an embedding", 0, 0, 0, true},                            \
        {"in_channels", "channels of the input", 3, 1, 1 << 12, true}, {                           \
        "emb_size", "length of the embedding", emb_size, 1, 1 << 14, true                          \
    }

/* A network's `variant`. */
typedef struct kn_face_depth {
    int blocks[KN_FACE_STAGES];
} kn_face_depth;

/* An origin's `layout`. */
typedef struct kn_face_layout {
    const char *block, *activation; /* the activation is within the block's scope */
    const char *shortcut;           /* the scope of the next */
    kn_unit shortcut_unit;
    const char *map_norm, *dense, *embedding_norm;
} kn_face_layout;

/* The parts that a network may be without. */
typedef struct kn_face_parts {
    bool leading_norms; /* before each block's branch, and before the head */
    bool prelu;         /* in place of the origin's activation */
    bool excitation;    /* squeeze-and-excitation at the end of each branch */
    bool embedding_norm;
} kn_face_parts;

kiln_value *kn_face_define(const kn_design *design, kiln_value *x, kn_face_parts parts);
/* Offers the options in KN_FACE_OPTIONS. */
void kn_face_measure(kn_design *design, kn_checkpoint *checkpoint);
/* Names the output "embedding". */
void kn_face_ends(const kn_design *design, kn_ends *ends);

#endif
