#include "zoo/dataset.h"

void kn_measure_dataset(kn_design *design, int option) {
    if (design->origin->conventions == &kn_mindspore_conventions &&
        design->values[KN_OPTION_CLASSES] == 10)
        kn_design_offer(design, option, KN_DATASET_CIFAR10);
}

kn_picture kn_dataset_picture(const kn_design *design, int option) {
    static const char cifar10[] = KN_UNCROPPED_PREPROCESSING(
        "\"mean\": [0.4914, 0.4822, 0.4465], \"std\": [0.2023, 0.1994, 0.2010]");
    bool is_cifar10 = design->values[option] == KN_DATASET_CIFAR10;
    return (kn_picture){design->family->image_size,
                        is_cifar10 ? cifar10 : design->origin->preprocessing};
}
