#include "tensor/tensor.h"

#include <string.h>

#include "base/memory.h"
#include "base/random.h"

static kiln_status make(const kn_type *type, void *data, void (*release)(void *owner), void *owner,
                        kiln_tensor **tensor) {
    *tensor = kn_alloc(1, sizeof **tensor);
    if (!*tensor)
        return KILN_ERROR_MEMORY;
    **tensor = (kiln_tensor){.type = *type, .data = data, .release = release, .owner = owner};
    atomic_init(&(*tensor)->references, 1);
    return KILN_OK;
}

/* As `make`, for a reference to `owner` that would otherwise leak on failure. */
static kiln_status make_owning(const kn_type *type, void *data, void (*release)(void *owner),
                               void *owner, kiln_tensor **tensor) {
    kiln_status status = make(type, data, release, owner, tensor);
    if (status != KILN_OK)
        release(owner);
    return status;
}

static void release_tensor(void *tensor) {
    kiln_tensor_release(tensor);
}

kiln_status kn_tensor_new(const kn_type *type, kiln_tensor **tensor) {
    *tensor = NULL;
    void *data = kn_alloc_aligned(kn_type_bytes(type));
    if (!data) {
        kn_error_append(" for %s", kn_type_text(type, NULL).text);
        return KILN_ERROR_MEMORY;
    }
    return make_owning(type, data, kn_free, data, tensor);
}

kiln_status kn_tensor_from(const kn_type *type, const void *data, kiln_tensor **tensor) {
    KN_TRY(kn_tensor_new(type, tensor));
    kn_convert(type->dtype, data, type->dtype, (*tensor)->data, kn_type_count(type));
    return KILN_OK;
}

kiln_status kn_tensor_map(const kn_type *type, kn_file *file, const void *data,
                          kiln_tensor **tensor) {
    return make_owning(type, (void *)data, kn_file_release, kn_file_retain(file), tensor);
}

kiln_status kn_tensor_view(const kn_type *type, kiln_tensor *base, kiln_tensor **tensor) {
    if (base->release == kn_file_release)
        return kn_tensor_map(type, base->owner, base->data, tensor);
    /* A view of a view holds the original, so that releasing never recurses deeply. */
    kiln_tensor *owner = base->release == release_tensor ? base->owner : base;
    return make_owning(type, base->data, release_tensor, kiln_tensor_retain(owner), tensor);
}

void kn_copy_strided(const kn_type *type, const void *source, const int64_t *strides,
                     void *target) {
    int64_t size = (int64_t)kiln_dtype_size(type->dtype), index[KN_MAX_RANK] = {0}, offset = 0;
    char *next = target;
    for (size_t left = kn_type_count(type); left > 0; left--, next += size) {
        if (size == 4) /* a constant size becomes one move */
            memcpy(next, (const char *)source + offset * 4, 4);
        else
            memcpy(next, (const char *)source + offset * size, (size_t)size);
        for (int axis = type->rank - 1; axis >= 0; axis--) {
            if (++index[axis] < type->dims[axis]) {
                offset += strides[axis];
                break;
            }
            offset -= strides[axis] * (index[axis] - 1);
            index[axis] = 0;
        }
    }
}

kiln_status kn_tensor_gather(const kn_type *type, const void *data, const int64_t *strides,
                             kiln_tensor **tensor) {
    KN_TRY(kn_tensor_new(type, tensor));
    kn_copy_strided(type, data, strides, (*tensor)->data);
    return KILN_OK;
}

static bool is_aligned(kiln_dtype dtype, const void *data) {
    return ((uintptr_t)data & (kiln_dtype_size(dtype) - 1)) == 0;
}

kiln_status kn_tensor_aligned(kiln_tensor *tensor, kiln_tensor **aligned) {
    if (!is_aligned(tensor->type.dtype, tensor->data))
        return kn_tensor_from(&tensor->type, tensor->data, aligned);
    *aligned = kiln_tensor_retain(tensor);
    return KILN_OK;
}

kiln_status kn_tensor_give(kn_arena *arena, kiln_tensor *tensor) {
    return kn_arena_defer(arena, release_tensor, tensor);
}

void kn_tensor_evict(const kiln_tensor *tensor) {
    /* A small one shares its pages with its neighbours, which would only bring them back. */
    if (tensor->release == kn_file_release && kn_type_bytes(&tensor->type) >= 4096)
        kn_file_evict(tensor->owner, tensor->data, kn_type_bytes(&tensor->type));
}

static kiln_status type_from_caller(kiln_dtype dtype, int rank, const int64_t *dims,
                                    kiln_tensor **tensor, kn_type *type) {
    KN_REQUIRE(tensor, KILN_ERROR_ARGUMENT, "the place for the new tensor is NULL");
    *tensor = NULL;
    KN_REQUIRE(dims || rank <= 0, KILN_ERROR_ARGUMENT, "the new tensor's dimensions are NULL");
    return kn_type_make(dtype, rank, dims, type);
}

kiln_status kiln_tensor_create(kiln_dtype dtype, int rank, const int64_t *dims,
                               kiln_tensor **tensor) {
    kn_type type;
    KN_TRY(type_from_caller(dtype, rank, dims, tensor, &type));
    KN_TRY(kn_tensor_new(&type, tensor));
    memset((*tensor)->data, 0, kn_type_bytes(&type));
    return KILN_OK;
}

kiln_status kiln_tensor_wrap(kiln_dtype dtype, int rank, const int64_t *dims, void *data,
                             void (*release)(void *context), void *context, kiln_tensor **tensor) {
    kn_type type;
    KN_TRY(type_from_caller(dtype, rank, dims, tensor, &type));
    KN_REQUIRE_ARGUMENT(data);
    KN_REQUIRE(is_aligned(dtype, data), KILN_ERROR_ARGUMENT, "%s data must be aligned to %zu bytes",
               kiln_dtype_name(dtype), kiln_dtype_size(dtype));
    return make(&type, data, release, context, tensor);
}

kiln_status kiln_tensor_random(kiln_dtype dtype, int rank, const int64_t *dims, uint64_t seed,
                               kiln_tensor **tensor) {
    const float square_root_of_3 = 1.7320508f;
    kn_type type;
    KN_TRY(type_from_caller(dtype, rank, dims, tensor, &type));
    KN_TRY(kn_tensor_new(&type, tensor));
    kn_random random = {seed};
    void *data = (*tensor)->data;
    for (size_t i = 0, count = kn_type_count(&type); i < count; i++) {
        float value = kn_random_signed(&random) * square_root_of_3;
        if (dtype == KILN_FLOAT32)
            ((float *)data)[i] = value;
        else
            kn_store_real(dtype, data, i, kn_dtype_is_float(dtype) ? value : (float)(value >= 0));
    }
    return KILN_OK;
}

kiln_status kiln_tensor_cast(kiln_tensor *tensor, kiln_dtype dtype, kiln_tensor **result) {
    KN_REQUIRE_ARGUMENT(result);
    *result = NULL;
    KN_REQUIRE_ARGUMENT(tensor);
    if (tensor->type.dtype == dtype) {
        *result = kiln_tensor_retain(tensor);
        return KILN_OK;
    }
    kn_type type;
    KN_TRY(kn_type_make(dtype, tensor->type.rank, tensor->type.dims, &type));
    KN_TRY(kn_tensor_new(&type, result));
    kn_convert(tensor->type.dtype, tensor->data, dtype, (*result)->data, kn_type_count(&type));
    return KILN_OK;
}

kiln_tensor *kiln_tensor_retain(kiln_tensor *tensor) {
    if (tensor)
        atomic_fetch_add(&tensor->references, 1);
    return tensor;
}

void kiln_tensor_release(kiln_tensor *tensor) {
    if (!tensor || atomic_fetch_sub(&tensor->references, 1) > 1)
        return;
    if (tensor->release)
        tensor->release(tensor->owner);
    kn_free(tensor);
}

kiln_dtype kiln_tensor_dtype(const kiln_tensor *tensor) {
    return tensor ? tensor->type.dtype : KILN_DTYPE_NONE;
}

int kiln_tensor_rank(const kiln_tensor *tensor) {
    return tensor ? tensor->type.rank : 0;
}

const int64_t *kiln_tensor_dims(const kiln_tensor *tensor) {
    return tensor ? tensor->type.dims : NULL;
}

size_t kiln_tensor_count(const kiln_tensor *tensor) {
    return tensor ? kn_type_count(&tensor->type) : 0;
}

void *kiln_tensor_data(const kiln_tensor *tensor) {
    return tensor ? tensor->data : NULL;
}
