/* Protocol Buffers' wire format, without a schema. Reading copies nothing, and writing copies
 * everything except what it is told to borrow. */
#ifndef KN_FORMATS_WIRE_PROTOBUF_H
#define KN_FORMATS_WIRE_PROTOBUF_H

#include "base/arena.h"
#include "base/buffer.h"
#include "formats/wire/bytes.h"

/* A tag is a field's number and its encoding. Readers switch on whole tags, so a field in the wrong
 * encoding is an unknown field, as it is for Google's parsers. */
#define KN_PB_VARINT(number) ((number) << 3 | 0)
#define KN_PB_FIXED64(number) ((number) << 3 | 1)
#define KN_PB_BYTES(number) ((number) << 3 | 2)
#define KN_PB_FIXED32(number) ((number) << 3 | 5)

typedef enum kn_pb_fault { KN_PB_SOUND, KN_PB_TRUNCATED, KN_PB_MALFORMED } kn_pb_fault;

/* Walks the fields of one message: `kn_pb_reader field = {message}; while (kn_pb_next(&field))`,
 * and then kn_pb_status. */
typedef struct kn_pb_reader {
    kn_bytes rest;
    kn_pb_fault fault;
    uint32_t tag;
    uint64_t value; /* a varint, the bits of a fixed field, or the length that bytes declare */
    kn_bytes bytes; /* of a truncated field, as many as there are */
} kn_pb_reader;

/* False at the end of the message, and at a fault. */
bool kn_pb_next(kn_pb_reader *reader);
kiln_status kn_pb_status(const kn_pb_reader *reader);
/* The current field as a string in `arena`. One with a zero byte in it is refused. */
kiln_status kn_pb_text(const kn_pb_reader *reader, kn_arena *arena, const char **text);

/* Walks the elements of a repeated number, packed or not: `kn_pb_numbers list = {{message}, tag}`,
 * where `tag` is that of an element that is not packed. Faults go to `fields`. */
typedef struct kn_pb_numbers {
    kn_pb_reader fields;
    uint32_t tag;
    kn_bytes packed;
} kn_pb_numbers;

bool kn_pb_next_number(kn_pb_numbers *numbers, uint64_t *value);
/* Counts all the elements and stores the first `capacity`. */
kiln_status kn_pb_read_ints(kn_bytes message, uint32_t tag, int64_t *values, size_t capacity,
                            size_t *count);

static inline float kn_pb_float(uint64_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A message being built; all zeros is an empty one. Running out of memory is remembered, and
 * reported by kn_pb_send. */
typedef struct kn_pb_writer {
    kn_buffer copied;
    kn_buffer loans; /* what is borrowed, and where in `copied` it belongs */
    uint64_t borrowed_size;
} kn_pb_writer;

/* An open nested message. */
typedef struct kn_pb_mark {
    size_t offset;  /* of its contents, in `copied` */
    uint64_t start; /* of its contents, in the whole */
    bool pinned;
} kn_pb_mark;

void kn_pb_put_int(kn_pb_writer *writer, uint32_t tag, int64_t value);
void kn_pb_put_float(kn_pb_writer *writer, uint32_t tag, float value);
void kn_pb_put_bytes(kn_pb_writer *writer, uint32_t tag, const void *data, size_t size);
void kn_pb_put_text(kn_pb_writer *writer, uint32_t tag, const char *text);
/* Bytes that stay where they are until kn_pb_send. Every open message must be pinned. They are
 * aligned to 64 in the output by a string of spaces under `padding_tag`, a field of no effect. */
void kn_pb_borrow(kn_pb_writer *writer, uint32_t tag, const void *data, size_t size,
                  uint32_t padding_tag);
/* The same, for a message that has no field to spare. */
void kn_pb_borrow_unaligned(kn_pb_writer *writer, uint32_t tag, const void *data, size_t size);

kn_pb_mark kn_pb_begin(kn_pb_writer *writer, uint32_t tag);
/* A message whose length always takes five bytes, so that its contents never move. */
kn_pb_mark kn_pb_begin_pinned(kn_pb_writer *writer, uint32_t tag);
void kn_pb_end(kn_pb_writer *writer, kn_pb_mark mark);

/* The most that protobuf libraries read. Check kn_pb_size against it before sending. */
#define KN_PB_MAX_SIZE INT32_MAX

uint64_t kn_pb_size(const kn_pb_writer *writer);
kiln_status kn_pb_send(const kn_pb_writer *writer, kn_writer *file);
void kn_pb_free(kn_pb_writer *writer);

#endif
