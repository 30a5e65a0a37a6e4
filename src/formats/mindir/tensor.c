/* Types and elements of tensors, which lie in the model's file or in one beside it. */
#include <inttypes.h>

#include "base/util.h"
#include "formats/mindir/model.h"

enum { SECOND_FLOAT64 = 17 };

static const kiln_dtype by_id[] = {
    [30] = KILN_BOOL,     [32] = KILN_INT8,    [33] = KILN_INT16,   [34] = KILN_INT32,
    [35] = KILN_INT64,    [37] = KILN_UINT8,   [38] = KILN_UINT16,  [39] = KILN_UINT32,
    [40] = KILN_UINT64,   [42] = KILN_FLOAT16, [43] = KILN_FLOAT32, [44] = KILN_FLOAT64,
    [45] = KILN_BFLOAT16,
};

int64_t kn_mindir_type_id(kiln_dtype dtype) {
    int64_t id = KN_COUNT_OF(by_id) - 1;
    while (id && by_id[id] != dtype)
        id--;
    return id;
}

kiln_dtype kn_mindir_dtype_of_id(int64_t id) {
    return id >= 0 && id < (int64_t)KN_COUNT_OF(by_id) ? by_id[id] : KILN_DTYPE_NONE;
}

static kiln_dtype dtype_of(uint64_t number) {
    if (number == SECOND_FLOAT64)
        return KILN_FLOAT64;
    return number < SECOND_FLOAT64 ? (kiln_dtype)number : KILN_DTYPE_NONE;
}

kiln_status kn_mindir_dtype(uint64_t number, kiln_dtype *dtype) {
    static const char *const lacking[] = {
        [8] = "string", [14] = "complex64", [15] = "complex128", [18] = "qint4x2"};
    *dtype = dtype_of(number);
    if (kiln_dtype_size(*dtype))
        return KILN_OK;
    if (number < KN_COUNT_OF(lacking) && lacking[number])
        return kn_fail(KILN_ERROR_UNSUPPORTED, "element type %s is not supported", lacking[number]);
    return kn_fail(KILN_ERROR_UNSUPPORTED, "element type %" PRIu64 " is not supported", number);
}

kn_type kn_mindir_declared_type(const kn_mindir_value *value) {
    if (value->kind != KN_MINDIR_TENSOR)
        return (kn_type){KILN_DTYPE_NONE, KN_RANK_UNKNOWN};
    const kn_mindir_tensor *tensor = value->tensor;
    kn_type type = {dtype_of(tensor->dtype), KN_RANK_UNKNOWN};
    if (tensor->rank > KN_MAX_RANK)
        return type;
    for (size_t i = 0; i < tensor->rank; i++) {
        if (tensor->dims[i] < KN_DIM_UNKNOWN || tensor->dims[i] > KN_MAX_ELEMENTS)
            return type;
        type.dims[i] = tensor->dims[i];
    }
    type.rank = (int)tensor->rank;
    return type;
}

static kiln_status map_data_file(kn_mindir_model *model, const char *location, kn_arena *arena,
                                 kn_file **file) {
    *file = kn_map_get(&model->data_files, location);
    if (*file)
        return KILN_OK;
    KN_TRY(kn_file_map_beside(model->file, location, file));
    KN_TRY(kn_arena_defer(arena, kn_file_release, *file));
    KN_REQUIRE((*file)->size >= MINDIR_DATA_ALIGNMENT && (*file)->data[0] == 1, KILN_ERROR_FORMAT,
               "%s does not start as a file of little-endian MindIR weights does", (*file)->path);
    return kn_map_put(&model->data_files, arena, location, *file);
}

kiln_status kn_mindir_load_tensor(kn_mindir_model *model, const kn_mindir_tensor *source,
                                  kn_arena *arena, kiln_tensor **tensor) {
    kiln_dtype dtype;
    kn_type type;
    KN_REQUIRE(!source->compression, KILN_ERROR_UNSUPPORTED,
               "it is compressed, as MindSpore Lite's converter does; use the file from before");
    KN_TRY(kn_mindir_dtype(source->dtype, &dtype));
    KN_TRY(kn_type_make(dtype, (int64_t)source->rank, source->dims, &type));
    kn_file *file = source->file;
    kn_bytes bytes = source->raw;
    if (source->location && !bytes.size) {
        KN_TRY(map_data_file(model, source->location, arena, &file));
        KN_REQUIRE(kn_bytes_hold(kn_file_bytes(file), source->offset, source->length),
                   KILN_ERROR_FORMAT,
                   "it lies past the end of %s, which is truncated or belongs to another model",
                   file->path);
        bytes = (kn_bytes){file->data + source->offset, source->length};
    }
    if (bytes.size != kn_type_bytes(&type))
        return KN_MINDIR_DAMAGED("%s has %zu bytes", kn_type_text(&type, NULL).text, bytes.size);
    KN_TRY(bytes.size ? kn_tensor_map(&type, file, bytes.data, tensor)
                      : kn_tensor_new(&type, tensor));
    return kn_tensor_give(arena, *tensor);
}
