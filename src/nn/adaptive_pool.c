/* ONNX has no adaptive pool. Windows that tile the image are an AveragePool. Any others are still
 * separable, so they are a product with a small constant matrix on each side, which every runtime
 * has. Unlike a pool, a product spreads a NaN or an infinity over its whole channel. */
#include "nn/adaptive_pool.h"

enum { HEIGHT = 2, WIDTH = 3 };

static kiln_status check(const kiln_value *x) {
    const kn_type *type = &x->type;
    KN_REQUIRE(type->rank == 4 && type->dims[HEIGHT] > 0 && type->dims[WIDTH] > 0 &&
                   type->dims[HEIGHT] <= INT32_MAX && type->dims[WIDTH] <= INT32_MAX,
               KILN_ERROR_TYPE, "an adaptive pool needs images of a fixed height and width");
    return KILN_OK;
}

/* [size, n] to multiply rows from the left, or [n, size] to multiply columns from the right. */
static kiln_value *window_matrix(kiln_value *x, int axis, int64_t size) {
    kiln_net *net = x->net;
    int64_t n = x->type.dims[axis];
    float *shares = kn_arena_alloc(&net->arena, (size_t)(n * size), sizeof *shares);
    if (!shares) {
        kn_net_keep(net, KILN_ERROR_MEMORY);
        return NULL;
    }
    for (int64_t i = 0; i < size; i++) {
        int64_t begin = i * n / size, end = ((i + 1) * n + size - 1) / size;
        for (int64_t k = 0; k < n; k++)
            shares[axis == HEIGHT ? i * n + k : k * size + i] =
                k >= begin && k < end ? 1 / (float)(end - begin) : 0;
    }
    if (axis == HEIGHT)
        return kn_net_data(net, "avgpool.row_shares", &(kn_type){KILN_FLOAT32, 2, {size, n}},
                           shares);
    return kn_net_data(net, "avgpool.column_shares", &(kn_type){KILN_FLOAT32, 2, {n, size}},
                       shares);
}

static kiln_value *pool_axis(kiln_value *x, int axis, int64_t size) {
    if (!x || x->type.dims[axis] == size)
        return x;
    kiln_value *matrix = window_matrix(x, axis, size);
    if (axis == HEIGHT)
        return kn_net_apply(x->net, "avgpool.rows", &kn_op_matmul, NULL,
                            (kiln_value *[]){matrix, x}, 2);
    return kn_net_apply(x->net, "avgpool.columns", &kn_op_matmul, NULL, (kiln_value *[]){x, matrix},
                        2);
}

kiln_value *kn_adaptive_avg_pool2d(kiln_value *x, int64_t height, int64_t width) {
    if (!x || !kn_net_keep(x->net, check(x)))
        return NULL;
    int64_t rows = x->type.dims[HEIGHT], columns = x->type.dims[WIDTH];
    if (rows == height && columns == width)
        return x;
    if (rows % height == 0 && columns % width == 0)
        return kiln_avg_pool2d(
            x, KILN_POOL(.kernel = (int)(rows / height), .kernel_w = (int)(columns / width)));
    return pool_axis(pool_axis(x, WIDTH, width), HEIGHT, height);
}
