/* The nodes after a layer that its kernel can do as well: batch normalisation and arithmetic with a
 * constant for each channel, folded into the weights, and then a residual sum and an activation.
 * The last two give the same bits as they do alone. */
#ifndef KN_CPU_TAIL_H
#define KN_CPU_TAIL_H

#include "cpu/idioms.h"

typedef struct kn_tail {
    const kn_node *head; /* the layer itself; NULL if there is only an activation */
    const kn_node *folds[KN_MAX_FOLDS], *sum, *activation; /* each may be NULL */
    const kn_idiom *spelling;                              /* if it ends in `activation` */
    const kn_value *residual; /* the other input of `sum`, or its one row */
    const kn_value *result;
    int axis; /* of the channels */
} kn_tail;

/* What a kernel can take besides an activation that treats all channels alike. */
enum {
    KN_TAKES_CHANNELS = 1, /* a residual, and slopes for each channel */
    KN_TAKES_SHIFTS = 2,
    KN_TAKES_SCALES = 4,
};

/* A kn_sink whose addresses are not known until a run. */
typedef struct kn_outlet {
    kn_place output, residual;
    kn_activation activation;
} kn_outlet;

/* Looks ahead from the result of `head`, and changes nothing. */
kn_tail kn_find_tail(const kn_lowering *lowering, const kn_node *head, int axis, unsigned takes);

/* Claims the nodes, for a kernel whose rows have so many channels. */
kiln_status kn_claim_tail(kn_lowering *lowering, const kn_tail *tail, int64_t channels,
                          kn_activation *activation);
/* Claims them, and makes room for the result as lines of channels. `input` is what the kernel
 * reads. */
kiln_status kn_open_outlet(kn_lowering *lowering, const kn_tail *tail, kn_place input,
                           kn_outlet *outlet);

/* Whether kn_activation can express the node, with slopes for each channel only if `of_image`. */
bool kn_is_activation(const kn_node *node, bool of_image);

/* Whether `part` has the size of `whole` along `axis` and 1 along the others, once broadcast. */
bool kn_spans_only_axis(const kn_type *part, const kn_type *whole, int axis);

/* A function of one or two operands, and a tail that takes nothing. It is in broadcast.c. */
kiln_status kn_add_broadcast(kn_lowering *lowering, const char *name, kn_map_kind kind,
                             const kn_value *const operands[2], const kn_tail *tail);

static inline kn_sink kn_outlet_sink(const kn_outlet *outlet, const kn_frame *frame) {
    return (kn_sink){kn_place_address(frame, outlet->output), outlet->output.stride,
                     kn_place_address(frame, outlet->residual), outlet->residual.stride,
                     outlet->activation};
}

#endif
