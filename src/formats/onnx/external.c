#include "formats/onnx/external.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"

/* Engines map large tensors one by one, and Windows maps only at multiples of 64 KiB. */
enum { MAPPED_TENSOR = 1 << 20, MAPPING_UNIT = 1 << 16, LOCATION_EXTERNAL = 1 };

static kiln_status parse_size(const char *key, const char *text, uint64_t *size) {
    char *end;
    errno = 0;
    *size = strtoull(text, &end, 10);
    KN_REQUIRE(*text >= '0' && *text <= '9' && !*end && !errno, KILN_ERROR_FORMAT,
               "the file is damaged: the %s of its external data is '%s'", key, text);
    return KILN_OK;
}

static kiln_status parse_entry(kn_bytes message, kn_arena *arena, kn_onnx_location *location) {
    const char *key = "", *value = "";
    kn_pb_reader field = {message};
    while (kn_pb_next(&field))
        if (field.tag == ONNX_PROPERTY_KEY || field.tag == ONNX_PROPERTY_VALUE)
            KN_TRY(kn_pb_text(&field, arena, field.tag == ONNX_PROPERTY_KEY ? &key : &value));
    KN_TRY(kn_pb_status(&field));
    if (strcmp(key, "location") == 0)
        location->file = value;
    if (strcmp(key, "offset") == 0)
        return parse_size(key, value, &location->offset);
    if (strcmp(key, "length") != 0)
        return KILN_OK;
    location->has_length = true;
    return parse_size(key, value, &location->length);
}

kiln_status kn_onnx_parse_location(const kn_onnx_tensor *tensor, kn_arena *arena,
                                   kn_onnx_location *location) {
    *location = (kn_onnx_location){""};
    for (kn_pb_reader field = {tensor->message}; kn_pb_next(&field);)
        if (field.tag == ONNX_TENSOR_EXTERNAL_DATA)
            KN_TRY(parse_entry(field.bytes, arena, location));
    KN_REQUIRE(*location->file, KILN_ERROR_FORMAT,
               "the file is damaged: its external data has no location");
    return KILN_OK;
}

kiln_status kn_onnx_load_external(const kn_file *model, const kn_onnx_tensor *source,
                                  kn_arena *arena, kn_map *side_files, kiln_tensor **tensor) {
    kn_type type;
    kn_onnx_location location;
    KN_TRY(kn_onnx_check_dtype(source->dtype));
    KN_TRY(kn_type_make(kn_onnx_dtype(source->dtype), (int64_t)source->rank, source->dims, &type));
    KN_TRY(kn_onnx_parse_location(source, arena, &location));
    kn_file *file = kn_map_get(side_files, location.file);
    if (!file) {
        KN_TRY(kn_file_map_beside(model, location.file, &file));
        KN_TRY(kn_arena_defer(arena, kn_file_release, file));
        KN_TRY(kn_map_put(side_files, arena, location.file, file));
    }
    size_t size = kn_type_bytes(&type);
    KN_REQUIRE(!location.has_length || location.length == size, KILN_ERROR_FORMAT,
               "the file is damaged: %s has %" PRIu64 " bytes", kn_type_text(&type, NULL).text,
               location.length);
    KN_REQUIRE(location.offset <= file->size && size <= file->size - location.offset,
               KILN_ERROR_FORMAT,
               "%s ends before this tensor does, so it is truncated or from another model; copy or "
               "download it again",
               file->path);
    return kn_tensor_map(&type, file, file->data + location.offset, tensor);
}

void kn_onnx_put_property(kn_pb_writer *out, uint32_t tag, const char *key, const char *value) {
    kn_pb_mark mark = kn_pb_begin(out, tag);
    kn_pb_put_text(out, ONNX_PROPERTY_KEY, key);
    kn_pb_put_text(out, ONNX_PROPERTY_VALUE, value);
    kn_pb_end(out, mark);
}

static void put_size(kn_pb_writer *out, const char *key, uint64_t size) {
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, size);
    kn_onnx_put_property(out, ONNX_TENSOR_EXTERNAL_DATA, key, text);
}

void kn_onnx_put_external(kn_pb_writer *out, kn_writer *side, const kiln_tensor *tensor) {
    static const char zeros[KN_ALIGNMENT];
    size_t size = kn_type_bytes(&tensor->type);
    kn_writer_write(side, zeros, -side->size % sizeof zeros);
    while (size >= MAPPED_TENSOR && side->size % MAPPING_UNIT)
        kn_writer_write(side, zeros, sizeof zeros);
    kn_onnx_put_property(out, ONNX_TENSOR_EXTERNAL_DATA, "location", side->name);
    put_size(out, "offset", side->size);
    put_size(out, "length", size);
    kn_pb_put_int(out, ONNX_TENSOR_LOCATION, LOCATION_EXTERNAL);
    kn_writer_write(side, tensor->data, size);
    kn_tensor_evict(tensor);
}
