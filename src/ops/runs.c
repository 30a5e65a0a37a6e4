#include "ops/runs.h"

#include <math.h>

/* Drops the axes of size 1, and merges neighbours that every array crosses without a jump. */
static kn_walk begin(const kn_type *shape, int64_t strides[KN_MOST_WALKED][KN_MAX_RANK],
                     int64_t longest) {
    kn_walk walk = {.longest = longest, .total = (int64_t)kn_type_count(shape), .dims = {1}};
    for (int axis = 0; axis < shape->rank && walk.total; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim == 1)
            continue;
        bool merges = walk.rank > 0;
        for (int i = 0; merges && i < KN_MOST_WALKED; i++)
            merges = walk.strides[walk.rank - 1][i] == strides[i][axis] * dim;
        if (merges)
            walk.dims[walk.rank - 1] *= dim;
        else
            walk.dims[walk.rank++] = dim;
        for (int i = 0; i < KN_MOST_WALKED; i++)
            walk.step[i] = walk.strides[walk.rank - 1][i] = strides[i][axis];
    }
    walk.rank = KN_MAX(walk.rank, 1);
    return walk;
}

kn_walk kn_walk_strided(const kn_type *shape, const int64_t *strides, int64_t longest) {
    int64_t all[KN_MOST_WALKED][KN_MAX_RANK] = {{0}};
    memcpy(all[0], strides, (size_t)shape->rank * sizeof *strides);
    return begin(shape, all, longest);
}

kn_walk kn_walk_inputs(const kn_call *call) {
    int64_t all[KN_MOST_WALKED][KN_MAX_RANK] = {{0}};
    for (int i = 0; i < KN_MIN(call->input_count, KN_MOST_WALKED); i++)
        kn_broadcast_strides(&call->inputs[i].type, &call->outputs[0].type, all[i]);
    return begin(&call->outputs[0].type, all, KN_RUN);
}

bool kn_walk_next(kn_walk *walk) {
    int last = walk->rank - 1;
    int64_t move = walk->length;
    walk->position += move;
    for (int axis = last; axis >= 0; axis--, move = 1) {
        bool wraps = walk->index[axis] + move == walk->dims[axis];
        if (wraps)
            move = -walk->index[axis];
        walk->index[axis] += move;
        for (int i = 0; i < KN_MOST_WALKED; i++)
            walk->offset[i] += move * walk->strides[axis][i];
        if (!wraps)
            break;
    }
    if (walk->position == walk->total) {
        walk->position = walk->length = 0;
        return false;
    }
    walk->length = KN_MIN(walk->dims[last] - walk->index[last], walk->longest);
    return true;
}

void kn_dense_strides(const kn_type *type, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = type->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= type->dims[axis];
    }
}

void kn_broadcast_strides(const kn_type *from, const kn_type *to, int64_t *strides) {
    int added = to->rank - from->rank;
    kn_dense_strides(from, strides + added);
    for (int axis = 0; axis < to->rank; axis++)
        if (axis < added || from->dims[axis - added] == 1)
            strides[axis] = 0;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type */
#define LOAD_EACH(type, expression)                                                                \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type element;                                                                              \
        memcpy(&element, (const char *)x->data + (offset + i * step) * (int64_t)sizeof element,    \
               sizeof element);                                                                    \
        run[i] = (expression);                                                                     \
    }                                                                                              \
    break

#define STORE_EACH(type, expression)                                                               \
    for (int64_t i = 0; i < count; i++) {                                                          \
        type element = (type)(expression);                                                         \
        memcpy(target + (offset + i) * (int64_t)sizeof element, &element, sizeof element);         \
    }                                                                                              \
    break
/* NOLINTEND(bugprone-macro-parentheses) */

void kn_load_real_run(const kn_operand *x, int64_t offset, int64_t step, int64_t count,
                      double *run) {
    switch (x->type.dtype) {
    case KILN_FLOAT32:
        LOAD_EACH(float, element);
    case KILN_FLOAT16:
        LOAD_EACH(uint16_t, kn_float16_to_float(element));
    case KILN_INT64:
        LOAD_EACH(int64_t, (double)element);
    case KILN_INT32:
        LOAD_EACH(int32_t, element);
    case KILN_UINT8:
        LOAD_EACH(uint8_t, element);
    case KILN_BOOL:
        LOAD_EACH(uint8_t, element != 0);
    default:
        for (int64_t i = 0; i < count; i++)
            run[i] = kn_operand_real(x, (size_t)(offset + i * step));
    }
}

void kn_load_int_run(const kn_operand *x, int64_t offset, int64_t step, int64_t count,
                     int64_t *run) {
    switch (x->type.dtype) {
    case KILN_INT64:
        LOAD_EACH(int64_t, element);
    case KILN_INT32:
        LOAD_EACH(int32_t, element);
    case KILN_UINT8:
        LOAD_EACH(uint8_t, element);
    case KILN_BOOL:
        LOAD_EACH(uint8_t, element != 0);
    default:
        for (int64_t i = 0; i < count; i++)
            run[i] = kn_operand_int(x, (size_t)(offset + i * step));
    }
}

void kn_store_real_run(const kn_operand *y, int64_t offset, int64_t count, const double *run) {
    char *target = y->data;
    switch (y->type.dtype) {
    case KILN_FLOAT32:
        STORE_EACH(float, run[i]);
    case KILN_FLOAT16:
        STORE_EACH(uint16_t, kn_float16_from_float((float)run[i]));
    case KILN_BOOL:
        STORE_EACH(uint8_t, run[i] != 0);
    case KILN_INT64:
        STORE_EACH(uint64_t, fabs(run[i]) < 0x1p63 ? (uint64_t)(int64_t)run[i]
                                                   : kn_scalar_of(KILN_INT64, run[i]).bits);
    case KILN_INT32:
        STORE_EACH(uint32_t, fabs(run[i]) < 0x1p31 ? (uint64_t)(int64_t)run[i]
                                                   : kn_scalar_of(KILN_INT32, run[i]).bits);
    case KILN_UINT8:
        STORE_EACH(uint8_t, run[i] > 0 ? KN_MIN(run[i], UINT8_MAX) : 0);
    default:
        for (int64_t i = 0; i < count; i++)
            kn_operand_set(y, (size_t)(offset + i), run[i]);
    }
}

void kn_store_int_run(const kn_operand *y, int64_t offset, int64_t count, const int64_t *run) {
    char *target = y->data;
    switch (y->type.dtype) {
    case KILN_INT64:
        STORE_EACH(int64_t, run[i]);
    case KILN_INT32:
        STORE_EACH(uint32_t, run[i]);
    case KILN_UINT8:
        STORE_EACH(uint8_t, run[i]);
    case KILN_BOOL:
        STORE_EACH(uint8_t, run[i] != 0);
    default:
        for (int64_t i = 0; i < count; i++)
            kn_store_int(y->type.dtype, target, (size_t)(offset + i), run[i]);
    }
}

static inline void copy_each(char *target, const char *source, int64_t step, int64_t count,
                             int64_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(target + i * size, source + i * step * size, (size_t)size);
}

void kn_copy_run(void *target, const void *source, int64_t step, int64_t count, size_t size) {
    if (step == 1)
        memcpy(target, source, (size_t)count * size);
    else if (size == 4) /* a constant size becomes one move */
        copy_each(target, source, step, count, 4);
    else if (size == 8)
        copy_each(target, source, step, count, 8);
    else if (size == 2)
        copy_each(target, source, step, count, 2);
    else
        copy_each(target, source, step, count, 1);
}

void kn_copy_walk(void *target, const kn_type *shape, const kn_operand *x, int64_t offset,
                  const int64_t *strides) {
    int64_t size = (int64_t)kiln_dtype_size(x->type.dtype);
    for (kn_walk w = kn_walk_strided(shape, strides, INT64_MAX); kn_walk_next(&w);)
        kn_copy_run((char *)target + w.position * size,
                    (const char *)x->data + (offset + w.offset[0]) * size, w.step[0], w.length,
                    (size_t)size);
}
