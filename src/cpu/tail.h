/* The nodes after a layer that its kernel can do as well: a batch normalisation, folded into the
 * weights, and then a residual sum and an activation, applied to sums that are still in registers.
 * The last two give the same bits as they do alone. */
#ifndef KN_CPU_TAIL_H
#define KN_CPU_TAIL_H

#include "cpu/lowering.h"

typedef struct kn_tail {
    const kn_node *norm, *sum, *activation; /* each may be NULL */
    const kn_value *residual;               /* the other input of `sum` */
    const kn_value *result;
} kn_tail;

/* A kn_sink whose addresses are not known until a run. */
typedef struct kn_outlet {
    kn_place output, residual;
    kn_activation activation;
} kn_outlet;

/* Looks ahead from the result of `node`, and changes nothing. */
kn_tail kn_find_tail(const kn_lowering *lowering, const kn_node *node, bool has_weights);

/* Claims `node` and its tail, for a result that goes no further than the next kernel. */
kiln_status kn_claim_tail(kn_lowering *lowering, const kn_node *node, const kn_tail *tail,
                          kn_activation *activation);
/* Claims them, and makes room for the result as an image. `input` is the image that
 * the kernel reads. */
kiln_status kn_open_outlet(kn_lowering *lowering, const kn_node *node, const kn_tail *tail,
                           kn_place input, kn_outlet *outlet);

/* Whether kn_activation can express the node. */
bool kn_is_activation(const kn_node *node);
/* For such a node, whose rows have so many channels. */
kiln_status kn_make_activation(kn_lowering *lowering, const kn_node *node, int64_t channels,
                               kn_activation *activation);

/* Whether `part` has the size of `whole` along `axis` and 1 along the others, once broadcast. */
bool kn_spans_only_axis(const kn_type *part, const kn_type *whole, int axis);

static inline kn_sink kn_outlet_sink(const kn_outlet *outlet, const kn_frame *frame) {
    return (kn_sink){kn_place_address(frame, outlet->output), outlet->output.stride,
                     kn_place_address(frame, outlet->residual), outlet->residual.stride,
                     outlet->activation};
}

#endif
