/* MindSpore's .ckpt: a protobuf list of named tensors, which may be longer than protobuf's 2 GiB,
 * and perhaps a checksum. */
#include <zlib.h>

#include "base/util.h"
#include "formats/weights/weights.h"
#include "formats/wire/protobuf.h"

enum {
    LIST_ENTRY = KN_PB_BYTES(1),
    ENTRY_NAME = KN_PB_BYTES(1),
    ENTRY_TENSOR = KN_PB_BYTES(2),
    ENTRY_MAP = KN_PB_BYTES(3),
    TENSOR_DIM = KN_PB_VARINT(1),
    TENSOR_TYPE = KN_PB_BYTES(2),
    TENSOR_CONTENT = KN_PB_BYTES(3),
};

/* The trailer is this mark and a big-endian CRC-32, in ten bytes, of all that precedes it. */
#define TRAILER_MARK "crc_num"
enum { TRAILER_SIZE = 17, MARK_SIZE = sizeof TRAILER_MARK - 1 };
/* Larger tensors are cut into adjacent entries, each with the whole shape. */
enum { PIECE_SIZE = 512 << 20, WORTH_EVICTING = 1 << 20 };

#define TRUNCATED "the file is truncated: it ends inside %s; copy or download it again"

/* The first of a type's names is the one written. */
static const struct {
    const char *name;
    kiln_dtype dtype;
} types[] = {
    {"Float32", KILN_FLOAT32}, {"Float16", KILN_FLOAT16}, {"BFloat16", KILN_BFLOAT16},
    {"Float64", KILN_FLOAT64}, {"Bool", KILN_BOOL},       {"Int8", KILN_INT8},
    {"Int16", KILN_INT16},     {"Int32", KILN_INT32},     {"Int64", KILN_INT64},
    {"UInt8", KILN_UINT8},     {"UInt16", KILN_UINT16},   {"UInt32", KILN_UINT32},
    {"UInt64", KILN_UINT64},   {"Uint8", KILN_UINT8},     {"Uint16", KILN_UINT16},
    {"Uint32", KILN_UINT32},   {"Uint64", KILN_UINT64},
};

/* Adjacent entries of one name. */
typedef struct run {
    const char *name;
    kn_type type; /* KILN_DTYPE_NONE for a string */
    KN_VECTOR(kn_bytes) pieces;
    size_t size;
} run;

typedef struct reader {
    kn_file *file;
    kn_arena arena;
    KN_VECTOR(run *) runs;
    kn_map by_name;
    run *latest;
} reader;

static kiln_status parse_tensor(kn_bytes message, kn_type *type, kn_bytes *content) {
    kn_bytes type_name = {0};
    kn_pb_reader field = {message};
    *content = (kn_bytes){0};
    while (kn_pb_next(&field)) {
        if (field.tag == TENSOR_TYPE)
            type_name = field.bytes;
        else if (field.tag == TENSOR_CONTENT)
            *content = field.bytes;
    }
    KN_TRY(kn_pb_status(&field));
    KN_REQUIRE(type_name.data && content->data, KILN_ERROR_FORMAT,
               "the file is damaged: the element type or the elements are missing");
    *type = (kn_type){KILN_DTYPE_NONE};
    if (kn_bytes_equal(type_name, "str"))
        return KILN_OK;
    int64_t dims[KN_MAX_RANK];
    size_t rank;
    KN_TRY(kn_pb_read_ints(message, TENSOR_DIM, dims, KN_MAX_RANK, &rank));
    if (rank == 1 && dims[0] == 0 && content->size) /* a scalar, up to MindSpore 2.2 */
        rank = 0;
    for (size_t i = 0; i < KN_COUNT_OF(types); i++)
        if (kn_bytes_equal(type_name, types[i].name))
            return kn_type_make(types[i].dtype, (int64_t)rank, dims, type);
    return kn_fail(KILN_ERROR_UNSUPPORTED,
                   "element type %.*s is not supported; save it as Float32, Float16 or BFloat16",
                   (int)KN_MIN(type_name.size, 32), (const char *)type_name.data);
}

/* A name that comes again, and not as the next piece, replaces the earlier tensor. */
static kiln_status add_piece(reader *self, const char *name, kn_bytes tensor) {
    kn_type type;
    kn_bytes content;
    KN_TRY(parse_tensor(tensor, &type, &content));
    run *target = kn_map_get(&self->by_name, name);
    if (!target) {
        target = kn_arena_alloc(&self->arena, 1, sizeof *target);
        if (!target)
            return KILN_ERROR_MEMORY;
        KN_TRY(KN_PUSH(&self->arena, &self->runs, target));
        KN_TRY(kn_map_put(&self->by_name, &self->arena, name, target));
    }
    if (target != self->latest)
        *target = (run){name, type};
    self->latest = target;
    KN_REQUIRE(kn_type_equal(&target->type, &type), KILN_ERROR_FORMAT,
               "the file is damaged: the pieces differ in element type or shape");
    target->size += content.size;
    return KN_PUSH(&self->arena, &target->pieces, content);
}

static kiln_status read_entry(reader *self, kn_bytes message) {
    const char *name = NULL;
    kn_pb_reader field = {message}, value = {0};
    while (kn_pb_next(&field)) {
        if (field.tag == ENTRY_NAME)
            KN_TRY(kn_pb_text(&field, &self->arena, &name));
        else if (field.tag == ENTRY_TENSOR || field.tag == ENTRY_MAP)
            value = field;
    }
    KN_TRY(kn_pb_status(&field));
    KN_REQUIRE(name && value.tag, KILN_ERROR_FORMAT,
               "the file is damaged: an entry has no name or no tensor");
    KN_REQUIRE(value.tag == ENTRY_TENSOR, KILN_ERROR_UNSUPPORTED,
               "'%s' is a MapParameter, a hash table, which is not supported; save the checkpoint "
               "without it",
               name);
    KN_TRY_IN(add_piece(self, name, value.bytes), "tensor '%s'", name);
    return KILN_OK;
}

/* `rest` is what follows the entries. The trailer is found this way, and not by looking at the last
 * bytes, because a tensor could end in its mark. */
static kiln_status check_trailer(const kn_file *file, kn_bytes rest) {
    if (rest.size == 0)
        return KILN_OK;
    KN_REQUIRE(rest.size <= TRAILER_SIZE &&
                   kn_bytes_match(rest, 0, TRAILER_MARK, KN_MIN(rest.size, MARK_SIZE)),
               KILN_ERROR_FORMAT, "the file is damaged: there is no entry at byte %zu",
               file->size - rest.size);
    KN_REQUIRE(rest.size == TRAILER_SIZE, KILN_ERROR_FORMAT, TRUNCATED, "its checksum");
    uint8_t expected[TRAILER_SIZE - MARK_SIZE] = {0};
    uLong crc = crc32_z(0, file->data, file->size - TRAILER_SIZE);
    for (size_t i = sizeof expected; crc; crc >>= 8)
        expected[--i] = (uint8_t)crc;
    KN_REQUIRE(kn_bytes_match(rest, MARK_SIZE, expected, sizeof expected), KILN_ERROR_FORMAT,
               "the file is damaged: it fails its checksum; copy or download it again");
    return KILN_OK;
}

static kiln_status assemble(reader *self, const run *item, kiln_tensor **tensor) {
    size_t size = kn_type_bytes(&item->type);
    KN_REQUIRE(item->size >= size || item != self->latest, KILN_ERROR_FORMAT, TRUNCATED,
               "this tensor");
    KN_REQUIRE(item->size == size, KILN_ERROR_FORMAT,
               "the file is damaged: %s takes %zu bytes, and %zu are stored",
               kn_type_text(&item->type, NULL).text, size, item->size);
    if (item->pieces.count == 1)
        return kn_tensor_map(&item->type, self->file, item->pieces.items[0].data, tensor);
    KN_TRY(kn_tensor_new(&item->type, tensor));
    char *next = (*tensor)->data;
    for (size_t i = 0; i < item->pieces.count; i++) {
        kn_bytes piece = item->pieces.items[i];
        memcpy(next, piece.data, piece.size);
        next += piece.size;
        if (piece.size >= WORTH_EVICTING)
            kn_file_evict(self->file, piece.data, piece.size);
    }
    return KILN_OK;
}

static kiln_status read_entries(reader *self, kiln_dict *weights) {
    kn_pb_reader list = {kn_file_bytes(self->file)};
    while (list.rest.size && list.rest.data[0] == LIST_ENTRY && kn_pb_next(&list))
        KN_TRY(read_entry(self, list.bytes));
    KN_REQUIRE(list.fault != KN_PB_TRUNCATED, KILN_ERROR_FORMAT, TRUNCATED, "a tensor");
    KN_TRY(kn_pb_status(&list));
    KN_TRY(check_trailer(self->file, list.rest));
    for (size_t i = 0; i < self->runs.count; i++) {
        const run *item = self->runs.items[i];
        if (!item->type.dtype)
            continue;
        kiln_tensor *tensor;
        KN_TRY_IN(assemble(self, item, &tensor), "tensor '%s'", item->name);
        KN_TRY(kn_dict_give(weights, item->name, tensor));
    }
    return KILN_OK;
}

kiln_status kn_ckpt_read(kn_file *file, kiln_dict *weights) {
    reader self = {file};
    kiln_status status = read_entries(&self, weights);
    kn_arena_free(&self.arena);
    return status;
}

static kiln_status write_piece(const char *name, const kn_type *type, kn_bytes content,
                               kn_writer *file) {
    size_t row = 0;
    while (row + 1 < KN_COUNT_OF(types) && types[row].dtype != type->dtype)
        row++;
    kn_pb_writer message = {0};
    kn_pb_mark entry = kn_pb_begin_pinned(&message, LIST_ENTRY);
    kn_pb_put_text(&message, ENTRY_NAME, name);
    kn_pb_mark tensor = kn_pb_begin_pinned(&message, ENTRY_TENSOR);
    if (type->rank == 0) /* the spelling of a scalar that every release reads */
        kn_pb_put_int(&message, TENSOR_DIM, 0);
    for (int axis = 0; axis < type->rank; axis++)
        kn_pb_put_int(&message, TENSOR_DIM, type->dims[axis]);
    kn_pb_put_text(&message, TENSOR_TYPE, types[row].name);
    kn_pb_borrow_unaligned(&message, TENSOR_CONTENT, content.data, content.size);
    kn_pb_end(&message, tensor);
    kn_pb_end(&message, entry);
    kiln_status status = kn_pb_send(&message, file);
    kn_pb_free(&message);
    return status;
}

/* There is no trailer, because MindSpore before 2.3 cannot read past one. */
kiln_status kn_ckpt_write(const kiln_dict *weights, kn_writer *writer) {
    KN_REQUIRE(kiln_dict_count(weights), KILN_ERROR_UNSUPPORTED,
               "MindSpore does not load a checkpoint without tensors; write .safetensors instead");
    for (size_t i = 0; i < kiln_dict_count(weights); i++) {
        const char *name = kiln_dict_name(weights, i);
        const kiln_tensor *tensor = kiln_dict_tensor(weights, i);
        size_t size = kn_type_bytes(&tensor->type);
        KN_TRY(kn_require_utf8(name));
        KN_REQUIRE(size, KILN_ERROR_UNSUPPORTED,
                   "tensor '%s': MindSpore does not store empty tensors; drop it, or write "
                   ".safetensors instead",
                   name);
        for (size_t done = 0; done < size; done += PIECE_SIZE) {
            kn_bytes piece = {(const uint8_t *)tensor->data + done,
                              KN_MIN(size - done, PIECE_SIZE)};
            KN_TRY(write_piece(name, &tensor->type, piece, writer));
        }
        kn_tensor_evict(tensor);
    }
    return KILN_OK;
}
