/* Recipes for the constants that the device holds. */
#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "cuda/lower/lowering.h"

uint64_t kn_cuda_hash(const void *data, size_t size) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return hash;
}

static const char *key_of(kn_arena *arena, const kn_cuda_constant *constant, const kn_view *view) {
    kn_buffer key = {0};
    kn_buffer_printf(&key, "%s", kn_type_text(&view->type, NULL).text);
    for (int i = 0; i < view->type.rank; i++)
        kn_buffer_printf(&key, " %" PRId64, view->strides[i]);
    if (constant->scales) {
        size_t size = (size_t)constant->type.dims[constant->scaled_axis] * sizeof(float);
        kn_buffer_printf(&key, " times %d %" PRIx64, constant->scaled_axis,
                         kn_cuda_hash(constant->scales, size));
    }
    if (constant->data != constant->owner->data)
        kn_buffer_printf(&key, " list %" PRIx64,
                         kn_cuda_hash(constant->data, kn_type_bytes(&constant->type)));
    const char *copy = kn_buffer_status(&key) == KILN_OK ? kn_arena_strdup(arena, key.data) : NULL;
    kn_buffer_free(&key);
    return copy;
}

static kiln_status add(kn_cuda_lowering *lowering, kn_cuda_constant constant, kn_view *view) {
    kn_program *program = lowering->program;
    KN_TRY(kn_program_add_slot(program, (kn_slot){KN_SLOT_CONSTANT, kn_type_bytes(&view->type)},
                               &view->slot));
    constant.slot = view->slot;
    constant.stored = view->type.dtype;
    memcpy(constant.strides, view->strides, sizeof constant.strides);
    constant.key = key_of(&program->arena, &constant, view);
    return constant.key ? KN_PUSH(&program->arena, &lowering->result->constants, constant)
                        : KILN_ERROR_MEMORY;
}

kiln_status kn_cuda_add_constant(kn_cuda_lowering *lowering, kiln_tensor *tensor,
                                 const float *scales, int scaled_axis, kn_view *view) {
    kn_cuda_constant constant = {.owner = tensor,
                                 .type = tensor->type,
                                 .data = tensor->data,
                                 .scales = scales,
                                 .scaled_axis = scaled_axis};
    return add(lowering, constant, view);
}

kiln_status kn_cuda_add_list(kn_cuda_lowering *lowering, kiln_tensor *owner, kiln_dtype dtype,
                             const void *data, int64_t count, kiln_dtype stored, kn_view *view) {
    kn_type type = {dtype, 1, {count}};
    *view = (kn_view){.type = {stored, 1, {count}}, .strides = {1}};
    if (!owner) {
        KN_TRY(kn_tensor_from(&type, data, &owner));
        KN_TRY(kn_tensor_give(&lowering->program->arena, owner));
    }
    return add(lowering, (kn_cuda_constant){.owner = owner, .type = type, .data = data}, view);
}

static void copy_element(const kn_cuda_constant *constant, size_t from, float scale, void *target,
                         int64_t to) {
    kiln_dtype dtype = constant->type.dtype;
    if (dtype == constant->stored && !constant->scales) {
        size_t size = kiln_dtype_size(dtype);
        memcpy((char *)target + (size_t)to * size, (const char *)constant->data + from * size,
               size);
        return;
    }
    float value =
        scale * (dtype == KILN_FLOAT32 ? ((const kn_unaligned_float *)constant->data)[from]
                                       : (float)kn_load_real(dtype, constant->data, from));
    if (constant->stored == KILN_FLOAT16)
        ((uint16_t *)target)[to] = kn_float16_from_float(value);
    else
        ((float *)target)[to] = value;
}

void kn_cuda_constant_fill(const kn_cuda_constant *constant, void *target) {
    const kn_type *type = &constant->type;
    size_t count = kn_type_count(type);
    kn_view view = {.type = *type};
    memcpy(view.strides, constant->strides, sizeof view.strides);
    kn_order plain = kn_plain_order(type->rank);
    if (count * kiln_dtype_size(constant->stored) < constant->slot->size)
        memset(target, 0, constant->slot->size);
    if (!constant->scales && type->dtype == constant->stored && kn_view_is_packed(&view, &plain)) {
        memcpy(target, constant->data, kn_type_bytes(type));
        return;
    }
    int64_t index[KN_MAX_RANK] = {0}, to = 0;
    for (size_t from = 0; from < count; from++) {
        float scale = constant->scales ? constant->scales[index[constant->scaled_axis]] : 1;
        copy_element(constant, from, scale, target, to);
        for (int axis = type->rank; axis-- > 0;) {
            to += constant->strides[axis];
            if (++index[axis] < type->dims[axis])
                break;
            to -= constant->strides[axis] * index[axis];
            index[axis] = 0;
        }
    }
}
