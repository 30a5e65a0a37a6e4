/* What VGG, AlexNet and LeNet share: a head of three dense layers on a flattened image. */
#ifndef KN_ZOO_CLASSIC_H
#define KN_ZOO_CLASSIC_H

#include "zoo/dataset.h"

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

#endif
