/* What VGG, AlexNet and LeNet share: a head of three dense layers on a flattened image, and the two
 * data sets on which MindSpore's model zoo trains the first two. */
#ifndef KN_ZOO_CLASSIC_H
#define KN_ZOO_CLASSIC_H

#include "zoo/family.h"

typedef struct kn_dense_head {
    const char *names[3];
    bool is_linear; /* no activation between the layers */
    /* The first two layers' inputs are halved, by dropout that scales at inference. */
    bool halves;
} kn_dense_head;

/* Flattens `x`, which must give widths[0] features, and unless the design has no classes applies
 * layers of widths[1], widths[2] and that many. */
kiln_value *kn_apply_dense_head(const kn_design *design, kiln_value *x, const kn_dense_head *head,
                                const int64_t widths[3]);

enum { KN_DATASET_IMAGENET, KN_DATASET_CIFAR10 };
#define KN_DATASET_OPTION                                                                          \
    KN_WORD_OPTION("dataset", "whose preprocessing to use; cifar10 is that of MindSpore's zoo",    \
                   "imagenet", "cifar10")

/* Offers CIFAR-10 for the option `dataset` if MindSpore's network has ten classes. */
void kn_measure_dataset(kn_design *design, int option);

/* For these two networks, MindSpore's scripts stretch a picture to 256x256 before they crop it. */
#define KN_STRETCHED_PREPROCESSING                                                                 \
    "{\"interpolation\": \"bilinear\", \"crop_pct\": 0.875, \"crop_mode\": \"squash\"}"
/* The whole picture, stretched to the input's size. `keys` give at least the mean and deviation. */
#define KN_UNCROPPED_PREPROCESSING(keys)                                                           \
    "{\"interpolation\": \"bilinear\", \"crop_pct\": 1, \"crop_mode\": \"squash\", " keys "}"

#endif
