#include "formats/wire/protobuf.h"

#include "base/util.h"

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5, ENCODING_MASK = 7 };

static void skip(kn_bytes *bytes, size_t size) {
    bytes->data += size;
    bytes->size -= size;
}

static kn_pb_fault take_varint(kn_bytes *bytes, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        if (bytes->size == 0)
            return KN_PB_TRUNCATED;
        uint8_t byte = bytes->data[0];
        skip(bytes, 1);
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return KN_PB_SOUND;
    }
    return KN_PB_MALFORMED;
}

static kn_pb_fault take_number(kn_bytes *bytes, uint32_t tag, uint64_t *value) {
    uint32_t encoding = tag & ENCODING_MASK;
    if (encoding == VARINT || encoding == BYTES)
        return take_varint(bytes, value);
    if (encoding != FIXED32 && encoding != FIXED64)
        return KN_PB_MALFORMED;
    size_t size = encoding == FIXED32 ? 4 : 8;
    if (bytes->size < size)
        return KN_PB_TRUNCATED;
    *value = kn_little_endian(bytes->data, size);
    skip(bytes, size);
    return KN_PB_SOUND;
}

static kn_pb_fault take_field(kn_pb_reader *reader) {
    uint64_t tag;
    reader->tag = 0;
    reader->bytes = (kn_bytes){reader->rest.data, 0};
    kn_pb_fault fault = take_varint(&reader->rest, &tag);
    if (fault)
        return fault;
    if (tag <= ENCODING_MASK || tag > UINT32_MAX)
        return KN_PB_MALFORMED;
    reader->tag = (uint32_t)tag;
    fault = take_number(&reader->rest, reader->tag, &reader->value);
    if (fault || (tag & ENCODING_MASK) != BYTES)
        return fault;
    reader->bytes = (kn_bytes){reader->rest.data, KN_MIN(reader->value, reader->rest.size)};
    skip(&reader->rest, reader->bytes.size);
    return reader->bytes.size == reader->value ? KN_PB_SOUND : KN_PB_TRUNCATED;
}

bool kn_pb_next(kn_pb_reader *reader) {
    if (reader->fault || reader->rest.size == 0)
        return false;
    reader->fault = take_field(reader);
    return !reader->fault;
}

kiln_status kn_pb_status(const kn_pb_reader *reader) {
    KN_REQUIRE(!reader->fault, KILN_ERROR_FORMAT, "the file is damaged: a protobuf field %s",
               reader->fault == KN_PB_TRUNCATED ? "runs past the end of its message"
                                                : "is malformed");
    return KILN_OK;
}

kiln_status kn_pb_text(const kn_pb_reader *reader, kn_arena *arena, const char **text) {
    KN_REQUIRE(!memchr(reader->bytes.data, 0, reader->bytes.size), KILN_ERROR_FORMAT,
               "the file is damaged: a name or other text has a zero byte in it");
    const char *copy =
        kn_arena_strndup(arena, (const char *)reader->bytes.data, reader->bytes.size);
    if (!copy)
        return KILN_ERROR_MEMORY;
    *text = copy;
    return KILN_OK;
}

bool kn_pb_next_number(kn_pb_numbers *numbers, uint64_t *value) {
    kn_pb_reader *field = &numbers->fields;
    while (numbers->packed.size == 0) {
        if (!kn_pb_next(field))
            return false;
        if (field->tag == numbers->tag) {
            *value = field->value;
            return true;
        }
        if (field->tag == KN_PB_BYTES(numbers->tag >> 3))
            numbers->packed = field->bytes;
    }
    field->fault = take_number(&numbers->packed, numbers->tag, value);
    return !field->fault;
}

kiln_status kn_pb_read_ints(kn_bytes message, uint32_t tag, int64_t *values, size_t capacity,
                            size_t *count) {
    kn_pb_numbers numbers = {{message}, tag};
    uint64_t value;
    for (*count = 0; kn_pb_next_number(&numbers, &value); ++*count)
        if (*count < capacity)
            values[*count] = (int64_t)value;
    return kn_pb_status(&numbers.fields);
}
