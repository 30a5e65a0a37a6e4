/* A 64-bit length, that many bytes of JSON, and the tensors' elements back to back. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/util.h"
#include "formats/weights/weights.h"
#include "formats/wire/bytes.h"

enum { LENGTH_SIZE = 8 };
#define METADATA_KEY "__metadata__"

static const char *const dtype_names[] = {
    [KILN_FLOAT32] = "F32",   [KILN_FLOAT16] = "F16", [KILN_FLOAT64] = "F64", [KILN_BOOL] = "BOOL",
    [KILN_BFLOAT16] = "BF16", [KILN_INT8] = "I8",     [KILN_INT16] = "I16",   [KILN_INT32] = "I32",
    [KILN_INT64] = "I64",     [KILN_UINT8] = "U8",    [KILN_UINT16] = "U16",  [KILN_UINT32] = "U32",
    [KILN_UINT64] = "U64",
};

typedef struct entry {
    const char *name;
    kn_type type;
    uint64_t begin, end;
} entry;

static kiln_status parse_dtype(const char *name, kiln_dtype *dtype) {
    KN_REQUIRE(name, KILN_ERROR_FORMAT, "its `dtype` is missing or is not a string");
    for (size_t i = 0; i < KN_COUNT_OF(dtype_names); i++) {
        *dtype = (kiln_dtype)i;
        if (dtype_names[i] && strcmp(dtype_names[i], name) == 0)
            return KILN_OK;
    }
    return kn_fail(KILN_ERROR_UNSUPPORTED,
                   "element type %s is not supported; save it as F32, F16 or BF16", name);
}

/* Whether `list` is an array of sizes. Stores the first `capacity`. */
static bool parse_sizes(const json_t *list, int64_t *sizes, size_t capacity) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
        if (i < capacity)
            sizes[i] = json_integer_value(item);
    }
    return json_is_array(list);
}

static kiln_status parse_entry(const json_t *object, entry *item) {
    const json_t *shape = json_object_get(object, "shape");
    const json_t *offsets = json_object_get(object, "data_offsets");
    int64_t dims[KN_MAX_RANK], range[2] = {0};
    kiln_dtype dtype;
    KN_TRY(parse_dtype(json_string_value(json_object_get(object, "dtype")), &dtype));
    KN_REQUIRE(parse_sizes(shape, dims, KN_MAX_RANK), KILN_ERROR_FORMAT,
               "its `shape` is not a list of sizes");
    KN_REQUIRE(json_array_size(offsets) == 2 && parse_sizes(offsets, range, 2) &&
                   range[0] <= range[1],
               KILN_ERROR_FORMAT, "its `data_offsets` are not a beginning and an end");
    KN_TRY(kn_type_make(dtype, (int64_t)json_array_size(shape), dims, &item->type));
    item->begin = (uint64_t)range[0];
    item->end = (uint64_t)range[1];
    KN_REQUIRE(item->end - item->begin == kn_type_bytes(&item->type), KILN_ERROR_FORMAT,
               "%s takes %zu bytes, but its `data_offsets` span %" PRIu64,
               kn_type_text(&item->type, NULL).text, kn_type_bytes(&item->type),
               item->end - item->begin);
    return KILN_OK;
}

static kiln_status check_metadata(json_t *metadata) {
    KN_REQUIRE(json_is_object(metadata) || json_is_null(metadata), KILN_ERROR_FORMAT,
               "`" METADATA_KEY "` is not an object");
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        KN_REQUIRE(json_is_string(value), KILN_ERROR_FORMAT,
                   "'%s' in `" METADATA_KEY "` is not a string", key);
    }
    return KILN_OK;
}

static int by_range(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* The tensors must cover the data exactly. Sorts `entries`. */
static kiln_status check_layout(entry *entries, size_t count, size_t start, size_t file_size) {
    uint64_t covered = 0;
    qsort(entries, count, sizeof *entries, by_range);
    for (size_t i = 0; i < count; i++) {
        KN_REQUIRE(entries[i].begin == covered, KILN_ERROR_FORMAT,
                   "the file is damaged: tensor '%s' %s", entries[i].name,
                   entries[i].begin < covered ? "overlaps another" : "has a gap before it");
        covered = entries[i].end;
    }
    KN_REQUIRE(start + covered <= file_size, KILN_ERROR_FORMAT,
               "the file is truncated: it has %zu of %" PRIu64 " bytes; copy or download it again",
               file_size, start + covered);
    KN_REQUIRE(start + covered == file_size, KILN_ERROR_FORMAT,
               "the file is damaged: %" PRIu64 " bytes follow the last tensor",
               file_size - start - covered);
    return KILN_OK;
}

static kiln_status parse_header(const kn_file *file, kn_arena *arena, json_t **header,
                                size_t *start) {
    uint64_t size = file->size < LENGTH_SIZE ? 0 : kn_little_endian(file->data, LENGTH_SIZE);
    KN_REQUIRE(size <= KN_MAX_HEADER_BYTES, KILN_ERROR_FORMAT,
               "the file is damaged: its header claims %" PRIu64 " bytes, and the limit is %d",
               size, KN_MAX_HEADER_BYTES);
    KN_REQUIRE(kn_bytes_hold(kn_file_bytes(file), LENGTH_SIZE, size), KILN_ERROR_FORMAT,
               "the file is truncated: it ends inside its header; copy or download it again");
    *start = LENGTH_SIZE + size;
    kiln_status status = kn_json_parse(arena, file->data + LENGTH_SIZE, size, header);
    if (status == KILN_ERROR_FORMAT)
        kn_error_prepend("the safetensors header is damaged");
    return status;
}

static kiln_status read_tensors(kn_file *file, kn_arena *arena, kiln_dict *weights) {
    json_t *header, *value;
    size_t start, count = 0;
    KN_TRY(parse_header(file, arena, &header, &start));
    entry *entries = kn_arena_alloc(arena, json_object_size(header), sizeof *entries);
    if (!entries)
        return KILN_ERROR_MEMORY;
    const char *name;
    json_object_foreach(header, name, value) {
        if (strcmp(name, METADATA_KEY) == 0) {
            KN_TRY(check_metadata(value));
            continue;
        }
        entries[count].name = name;
        KN_TRY_IN(parse_entry(value, &entries[count++]), "tensor '%s'", name);
    }

    entry *sorted = kn_arena_copy(arena, entries, count * sizeof *entries);
    if (!sorted)
        return KILN_ERROR_MEMORY;
    KN_TRY(check_layout(sorted, count, start, file->size));
    for (const entry *item = entries; item < entries + count; item++) {
        kiln_tensor *tensor;
        KN_TRY(kn_tensor_map(&item->type, file, file->data + start + item->begin, &tensor));
        KN_TRY(kn_dict_give(weights, item->name, tensor));
    }
    return KILN_OK;
}

kiln_status kn_safetensors_read(kn_file *file, kiln_dict *weights) {
    kn_arena arena = {0};
    kiln_status status = read_tensors(file, &arena, weights);
    kn_arena_free(&arena);
    return status;
}

/* Wider elements are written first, which keeps every tensor aligned without the gaps that the
 * format forbids. The header has the same order, because MindSpore's loader insists on it. */
enum { WIDEST = 8 };

static json_t *describe(const kn_type *type, uint64_t begin) {
    uint64_t end = begin + kn_type_bytes(type);
    json_t *shape = json_array();
    for (int i = 0; i < type->rank; i++)
        kn_json_append(&shape, json_integer(type->dims[i]));
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", dtype_names[type->dtype], "shape", shape,
                     "data_offsets", (json_int_t)begin, (json_int_t)end);
}

static kiln_status fill_header(const kiln_dict *weights, json_t *header) {
    uint64_t begin = 0;
    for (size_t width = WIDEST; width; width /= 2) {
        for (size_t i = 0; i < kiln_dict_count(weights); i++) {
            const char *name = kiln_dict_name(weights, i);
            const kn_type *type = &kiln_dict_tensor(weights, i)->type;
            if (kiln_dtype_size(type->dtype) != width)
                continue;
            KN_REQUIRE(strcmp(name, METADATA_KEY) != 0, KILN_ERROR_UNSUPPORTED,
                       "safetensors reserves the name '" METADATA_KEY "'; rename that tensor");
            KN_TRY(kn_require_utf8(name));
            KN_REQUIRE(json_object_set_new(header, name, describe(type, begin)) == 0,
                       KILN_ERROR_MEMORY, "out of memory");
            begin += kn_type_bytes(type);
        }
    }
    return KILN_OK;
}

static kiln_status write_header(const char *text, kn_writer *writer) {
    size_t length = strlen(text);
    uint64_t size = (uint64_t)kn_round_up((int64_t)length, WIDEST);
    KN_REQUIRE(size <= KN_MAX_HEADER_BYTES, KILN_ERROR_UNSUPPORTED,
               "the names take more than the 100 MB that safetensors allows; write .npz instead");
    kn_writer_write(writer, &size, LENGTH_SIZE);
    kn_writer_write(writer, text, length);
    kn_writer_write(writer, "       ", size - length);
    return KILN_OK;
}

kiln_status kn_safetensors_write(const kiln_dict *weights, kn_writer *writer) {
    json_t *header = json_object();
    kiln_status status = header ? fill_header(weights, header) : KILN_OK;
    if (status != KILN_OK) {
        json_decref(header);
        return status;
    }
    char *text;
    KN_TRY(kn_json_finish(header, &text));
    status = write_header(text, writer);
    kn_free(text);
    KN_TRY(status);
    for (size_t width = WIDEST; width; width /= 2) {
        for (size_t i = 0; i < kiln_dict_count(weights); i++) {
            const kiln_tensor *tensor = kiln_dict_tensor(weights, i);
            if (kiln_dtype_size(tensor->type.dtype) != width)
                continue;
            kn_writer_write(writer, tensor->data, kn_type_bytes(&tensor->type));
            kn_tensor_evict(tensor);
        }
    }
    return KILN_OK;
}
