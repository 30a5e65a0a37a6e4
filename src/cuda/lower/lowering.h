/* Turning a graph into launches.
 *
 * A computed value is a strided view of a slot. So channels-last is only a choice of strides, and a
 * transposition, a slice or a broadcast costs nothing. An elementwise node is not computed where it
 * stands: it is left pending, and becomes part of the kernel that reads it, or of one of its own if
 * a reader needs it in memory. */
#ifndef KN_CUDA_LOWER_LOWERING_H
#define KN_CUDA_LOWER_LOWERING_H

#include "base/util.h"
#include "cuda/launch.h"
#include "tensor/view.h"

typedef struct kn_cuda_home {
    kn_view view, copy; /* the second is in another order or element type */
    kn_view reserved;   /* its part of a concatenation, for its producer to write into */
    bool is_image;      /* it is expected to be channels-last */
    /* For a pending value: the size of its expression, and how it would best be stored. */
    int cost;
    kn_order order;
    bool is_narrow;
} kn_cuda_home;

typedef struct kn_cuda_lowering {
    kn_program *program;
    kn_cuda_program *result;
    kiln_precision precision;
    bool has_long_indices;
    const kn_uses *uses;
    kn_cuda_home *homes; /* by value id */
    bool *lowered;       /* by node id */
    kn_arena scratch;
} kn_cuda_lowering;

/* A family's lowering claims the node, or leaves it alone, for the CPU. It sees only nodes with a
 * result that is not empty and, except for Concat, no empty first input. */
typedef kiln_status kn_cuda_rule(kn_cuda_lowering *lowering, const kn_node *node);
kn_cuda_rule kn_cuda_lower_elementwise, kn_cuda_lower_conv, kn_cuda_lower_conv_transpose,
    kn_cuda_lower_gemm, kn_cuda_lower_matmul, kn_cuda_lower_pool, kn_cuda_lower_reduction,
    kn_cuda_lower_arg_extreme, kn_cuda_lower_softmax, kn_cuda_lower_normalization,
    kn_cuda_lower_reshape, kn_cuda_lower_strides, kn_cuda_lower_concat, kn_cuda_lower_gather,
    kn_cuda_lower_pad, kn_cuda_lower_tile, kn_cuda_lower_depth_to_space, kn_cuda_lower_resize;

/* Sets `reserved` for the inputs of concatenations. */
kiln_status kn_cuda_reserve_concatenations(kn_cuda_lowering *lowering);

static inline kn_cuda_home *kn_cuda_home_of(const kn_cuda_lowering *lowering,
                                            const kn_value *value) {
    return &lowering->homes[value->id];
}

static inline void kn_cuda_claim(kn_cuda_lowering *lowering, const kn_node *node) {
    lowering->lowered[node->id] = true;
}

static inline bool kn_cuda_is_pending(const kn_cuda_lowering *lowering, const kn_value *value) {
    const kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    return home->cost > 0 && !home->view.slot;
}

static inline bool kn_cuda_is_available(const kn_cuda_lowering *lowering, const kn_value *value) {
    const kn_cuda_home *home = kn_cuda_home_of(lowering, value);
    return kn_value_known(value) || home->view.slot || home->cost > 0;
}

/* An axis of the node's first input, counted from the front. */
static inline int kn_cuda_axis(const kn_node *node, int64_t axis) {
    return (int)(axis < 0 ? axis + node->inputs[0]->type.rank : axis);
}

/* How the operands of a layer are stored. */
static inline kiln_dtype kn_cuda_layer_storage(const kn_cuda_lowering *lowering) {
    return lowering->precision == KILN_PRECISION_FP16 ? KILN_FLOAT16 : KILN_FLOAT32;
}

/* Below this many elements, an index with a window's or a padding's margin fits in 32 bits. */
static inline void kn_cuda_widen_indices_for(kn_cuda_lowering *lowering, const kn_type *type) {
    if (kn_type_count(type) >= 1 << 29)
        lowering->has_long_indices = true;
}

/* Whether every input but the first is known or is left out. */
bool kn_cuda_has_known_parameters(const kn_node *node);

/* Adds a step for a copy of `launch`, and touches all that it names. */
kiln_status kn_cuda_add_launch(kn_cuda_lowering *lowering, const char *name, const char *kernel,
                               const kn_cuda_launch *launch);

/* Views; these are in views.c. */

kn_cuda_place kn_view_place(const kn_view *view);

/* How a result is stored: in its own type, or as float16 if it `is_narrow` and that was asked for.
 */
kiln_dtype kn_cuda_storage(const kn_cuda_lowering *lowering, const kn_value *value, bool is_narrow);
/* How an available value lies in memory, or would. */
kn_order kn_cuda_order(const kn_cuda_lowering *lowering, const kn_value *value);
bool kn_cuda_is_narrow(const kn_cuda_lowering *lowering, const kn_value *value);

/* Gives a packed view a slot in the arena. */
kiln_status kn_cuda_allocate(kn_cuda_lowering *lowering, kn_view *view);
/* Room for a value that is about to be computed: its reserved view, or else a packed one. */
kiln_status kn_cuda_write(kn_cuda_lowering *lowering, const kn_value *value, const kn_order *order,
                          kiln_dtype stored, kn_view *view);
/* An available value in memory, however it lies. This and the next may add a launch. */
kiln_status kn_cuda_read(kn_cuda_lowering *lowering, const kn_value *value, kn_view *view);
/* The same, packed and aligned. */
kiln_status kn_cuda_read_as(kn_cuda_lowering *lowering, const kn_value *value,
                            const kn_order *order, kiln_dtype stored, kn_view *view);
/* Whether that would need no launch. */
bool kn_cuda_is_held_as(const kn_cuda_lowering *lowering, const kn_value *value,
                        const kn_order *order, kiln_dtype stored);

/* Constants; these are in constants.c. */

/* Gives the packed `view` a slot that holds `tensor`, times `scales` along an axis unless that is
 * NULL. Where the view is the longer, the rest is zero. */
kiln_status kn_cuda_add_constant(kn_cuda_lowering *lowering, kiln_tensor *tensor,
                                 const float *scales, int scaled_axis, kn_view *view);
/* A list that was worked out from `owner`; if that is NULL, only this program has it. `data` must
 * live as long as the program. */
kiln_status kn_cuda_add_list(kn_cuda_lowering *lowering, kiln_tensor *owner, kiln_dtype dtype,
                             const void *data, int64_t count, kiln_dtype stored, kn_view *view);

#endif
