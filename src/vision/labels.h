/* The class names of ImageNet-1k, for checkpoints that carry none. NOTICE credits them. */
#ifndef KN_VISION_LABELS_H
#define KN_VISION_LABELS_H

#define KN_IMAGENET_CLASSES 1000

/* In the order of the sorted WordNet ids, which is that of timm's and torchvision's outputs. */
extern const char *const kn_imagenet_labels[KN_IMAGENET_CLASSES];

#endif
