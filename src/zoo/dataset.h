/* MindSpore's model zoo trains its classifiers on ImageNet or on CIFAR-10, and prepares the
 * pictures of each differently. */
#ifndef KN_ZOO_DATASET_H
#define KN_ZOO_DATASET_H

#include "zoo/family.h"

enum { KN_DATASET_IMAGENET, KN_DATASET_CIFAR10 };
#define KN_DATASET_OPTION                                                                          \
    KN_WORD_OPTION("dataset", "whose preprocessing to use; cifar10 is that of MindSpore's zoo",    \
                   "imagenet", "cifar10")

/* Offers CIFAR-10 for the option `dataset` if MindSpore's network has ten classes. */
void kn_measure_dataset(kn_design *design, int option);
/* The origin's picture, or the one that the ResNet and MobileNet scripts make of CIFAR-10's. */
kn_picture kn_dataset_picture(const kn_design *design, int option);

/* The whole picture, stretched to the input's size. `keys` give at least the mean and deviation. */
#define KN_UNCROPPED_PREPROCESSING(keys)                                                           \
    "{\"interpolation\": \"bilinear\", \"crop_pct\": 1, \"crop_mode\": \"squash\", " keys "}"

#endif
