#include "tensor/view.h"

#include <stdlib.h>

kn_order kn_plain_order(int rank) {
    kn_order order = {0};
    for (int i = 0; i < rank; i++)
        order.axes[i] = i;
    return order;
}

kn_order kn_channels_last_order(int rank) {
    kn_order order = kn_plain_order(rank);
    for (int i = 1; i < rank; i++)
        order.axes[i] = i + 1 < rank ? i + 1 : 1;
    return order;
}

kn_order kn_order_of(const kn_view *view) {
    kn_order order = kn_plain_order(view->type.rank);
    for (int i = 0; i < view->type.rank; i++)
        if (view->strides[i] == 0 && view->type.dims[i] > 1)
            return order;
    for (int i = 1; i < view->type.rank; i++) {
        int j = i;
        for (; j > 0 && llabs(view->strides[order.axes[j - 1]]) < llabs(view->strides[i]); j--)
            order.axes[j] = order.axes[j - 1];
        order.axes[j] = i;
    }
    return order;
}

int kn_innermost_axis(const kn_type *type, const kn_order *order) {
    for (int i = type->rank; i-- > 0;)
        if (type->dims[order->axes[i]] > 1)
            return order->axes[i];
    return -1;
}

kn_view kn_packed_view(const kn_type *shape, kiln_dtype stored, const kn_order *order) {
    kn_view view = {.type = *shape};
    view.type.dtype = stored;
    int64_t stride = 1;
    for (int i = shape->rank; i-- > 0; stride *= shape->dims[order->axes[i]])
        view.strides[order->axes[i]] = stride;
    return view;
}

bool kn_view_is_packed(const kn_view *view, const kn_order *order) {
    kn_view packed = kn_packed_view(&view->type, view->type.dtype, order);
    for (int i = 0; i < view->type.rank; i++)
        if (view->type.dims[i] > 1 && view->strides[i] != packed.strides[i])
            return false;
    return true;
}

/* From the innermost axis outward, old axes that follow each other in memory form a run, out of
 * which the new axes are cut. */
bool kn_view_reshape(const kn_view *view, const kn_type *shape, kn_view *reshaped) {
    kn_view result = {view->slot, view->offset, .type = *shape};
    result.type.dtype = view->type.dtype;
    int old = view->type.rank;
    int64_t run = 1, stride = 1;
    for (int axis = shape->rank; axis-- > 0;) {
        while (run % shape->dims[axis] != 0) {
            if (old-- == 0)
                return false;
            if (view->type.dims[old] == 1)
                continue;
            if (run == 1)
                stride = view->strides[old];
            else if (view->strides[old] != stride * run)
                return false;
            run *= view->type.dims[old];
        }
        result.strides[axis] = stride;
        stride *= shape->dims[axis];
        run /= shape->dims[axis];
    }
    *reshaped = result;
    return true;
}

kn_view kn_view_broadcast(const kn_view *view, const kn_type *shape) {
    kn_view result = {view->slot, view->offset, .type = *shape};
    result.type.dtype = view->type.dtype;
    for (int i = 0; i < view->type.rank; i++)
        if (view->type.dims[i] > 1)
            result.strides[i + shape->rank - view->type.rank] = view->strides[i];
    return result;
}

kn_view kn_view_permute(const kn_view *view, const int *axes) {
    kn_view result = *view;
    for (int i = 0; i < view->type.rank; i++) {
        result.type.dims[i] = view->type.dims[axes[i]];
        result.strides[i] = view->strides[axes[i]];
    }
    return result;
}

kn_view kn_view_part(const kn_view *view, int axis, int64_t first, int64_t count) {
    kn_view part = *view;
    part.offset += first * view->strides[axis];
    part.type.dims[axis] = count;
    return part;
}
