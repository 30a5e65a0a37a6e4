#include "formats/wire/protobuf.h"

#include "base/memory.h"

enum { MAX_VARINT = 10, PINNED_LENGTH = 5 };

typedef struct loan {
    size_t offset;
    const void *data;
    size_t size;
} loan;

/* Takes at least `width` bytes: a varint may have leading zeros. */
static size_t encode(uint64_t value, size_t width, uint8_t bytes[MAX_VARINT]) {
    size_t size = 0;
    for (; value >= 0x80 || size + 1 < width; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size] = (uint8_t)value;
    return size + 1;
}

static size_t varint_size(uint64_t value) {
    uint8_t bytes[MAX_VARINT];
    return encode(value, 1, bytes);
}

static void put_varint(kn_pb_writer *writer, uint64_t value, size_t width) {
    uint8_t bytes[MAX_VARINT];
    kn_buffer_append(&writer->copied, bytes, encode(value, width, bytes));
}

void kn_pb_put_int(kn_pb_writer *writer, uint32_t tag, int64_t value) {
    put_varint(writer, tag, 1);
    put_varint(writer, (uint64_t)value, 1);
}

void kn_pb_put_float(kn_pb_writer *writer, uint32_t tag, float value) {
    put_varint(writer, tag, 1);
    kn_buffer_append(&writer->copied, &value, sizeof value);
}

void kn_pb_put_bytes(kn_pb_writer *writer, uint32_t tag, const void *data, size_t size) {
    kn_pb_put_int(writer, tag, (int64_t)size);
    kn_buffer_append(&writer->copied, data, size);
}

void kn_pb_put_text(kn_pb_writer *writer, uint32_t tag, const char *text) {
    kn_pb_put_bytes(writer, tag, text, strlen(text));
}

void kn_pb_borrow(kn_pb_writer *writer, uint32_t tag, const void *data, size_t size,
                  uint32_t padding_tag) {
    char spaces[KN_ALIGNMENT];
    memset(spaces, ' ', sizeof spaces);
    uint64_t unpadded =
        kn_pb_size(writer) + varint_size(padding_tag) + 1 + varint_size(tag) + varint_size(size);
    kn_pb_put_bytes(writer, padding_tag, spaces, -unpadded % KN_ALIGNMENT);
    kn_pb_borrow_unaligned(writer, tag, data, size);
}

void kn_pb_borrow_unaligned(kn_pb_writer *writer, uint32_t tag, const void *data, size_t size) {
    kn_pb_put_int(writer, tag, (int64_t)size);
    kn_buffer_append(&writer->loans, &(loan){writer->copied.size, data, size}, sizeof(loan));
    writer->borrowed_size += size;
}

kn_pb_mark kn_pb_begin(kn_pb_writer *writer, uint32_t tag) {
    put_varint(writer, tag, 1);
    return (kn_pb_mark){writer->copied.size, kn_pb_size(writer), false};
}

kn_pb_mark kn_pb_begin_pinned(kn_pb_writer *writer, uint32_t tag) {
    put_varint(writer, tag, 1);
    put_varint(writer, 0, PINNED_LENGTH);
    return (kn_pb_mark){writer->copied.size, kn_pb_size(writer), true};
}

void kn_pb_end(kn_pb_writer *writer, kn_pb_mark mark) {
    uint8_t length[MAX_VARINT];
    uint64_t size = kn_pb_size(writer) - mark.start;
    size_t width = encode(size, mark.pinned ? PINNED_LENGTH : 1, length);
    if (!mark.pinned)
        kn_buffer_append(&writer->copied, length, width);
    if (writer->copied.failed)
        return;
    char *contents = writer->copied.data + mark.offset;
    if (mark.pinned) {
        memcpy(contents - PINNED_LENGTH, length, PINNED_LENGTH);
    } else {
        memmove(contents + width, contents, size);
        memcpy(contents, length, width);
    }
}

uint64_t kn_pb_size(const kn_pb_writer *writer) {
    return writer->copied.size + writer->borrowed_size;
}

kiln_status kn_pb_send(const kn_pb_writer *writer, kn_writer *file) {
    KN_TRY(kn_buffer_status(&writer->copied));
    KN_TRY(kn_buffer_status(&writer->loans));
    const char *copied = kn_buffer_text(&writer->copied);
    size_t sent = 0;
    for (size_t at = 0; at < writer->loans.size; at += sizeof(loan)) {
        loan next;
        memcpy(&next, writer->loans.data + at, sizeof next);
        kn_writer_write(file, copied + sent, next.offset - sent);
        kn_writer_write(file, next.data, next.size);
        sent = next.offset;
    }
    kn_writer_write(file, copied + sent, writer->copied.size - sent);
    return KILN_OK;
}

void kn_pb_free(kn_pb_writer *writer) {
    kn_buffer_free(&writer->copied);
    kn_buffer_free(&writer->loans);
    writer->borrowed_size = 0;
}
