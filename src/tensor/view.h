/* Strided views of a tensor's elements, and the arithmetic that moves none of them. */
#ifndef KN_TENSOR_VIEW_H
#define KN_TENSOR_VIEW_H

#include "tensor/type.h"

/* The offset and the strides count elements. A stride may be 0 or negative, and means nothing on an
 * axis of length 1. */
typedef struct kn_view {
    struct kn_slot *slot; /* the memory, which is only passed along here; NULL for none */
    int64_t offset, strides[KN_MAX_RANK];
    kn_type type; /* static, and with the element type as it is stored */
} kn_view;

/* Axes as they lie in memory, the outermost first. */
typedef struct kn_order {
    int axes[KN_MAX_RANK];
} kn_order;

kn_order kn_plain_order(int rank);
kn_order kn_channels_last_order(int rank);
/* From the longest stride to the shortest. A view that repeats elements has the plain order. */
kn_order kn_order_of(const kn_view *view);
/* The innermost axis that is longer than 1; -1 if there is none. */
int kn_innermost_axis(const kn_type *type, const kn_order *order);

/* Without a slot. */
kn_view kn_packed_view(const kn_type *shape, kiln_dtype stored, const kn_order *order);
bool kn_view_is_packed(const kn_view *view, const kn_order *order);

/* These keep the view's element type. */

/* Whether the same elements, of which there must be some, can be seen under another shape, and if
 * so that view. `reshaped` may be `view`. */
bool kn_view_reshape(const kn_view *view, const kn_type *shape, kn_view *reshaped);
kn_view kn_view_broadcast(const kn_view *view, const kn_type *shape);
/* Axis i of the result is the view's `axes[i]`. */
kn_view kn_view_permute(const kn_view *view, const int *axes);
/* `count` positions along `axis`, from `first` on. */
kn_view kn_view_part(const kn_view *view, int axis, int64_t first, int64_t count);

#endif
