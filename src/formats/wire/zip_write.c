#include "formats/wire/zip.h"

#include <zlib.h>

#include "base/memory.h"
#include "base/util.h"

enum {
    VERSION = 20,
    VERSION_ZIP64 = 45,
    UTF8_FLAG = 0x800,
    FIRST_DAY = 0x21, /* 1 January 1980 */
    ZIP64_EXTRA = 1,
    ALIGNMENT_EXTRA = 0xD935, /* as Android's zipalign writes it */
    ALIGNMENT_EXTRA_SIZE = 6,
};

typedef struct entry {
    kn_bytes name;
    uint64_t size, offset;
    uint32_t crc;
    bool wide; /* its sizes and offset are in a zip64 field */
} entry;

static void put(kn_buffer *buffer, uint64_t value, size_t size) {
    kn_buffer_append(buffer, &value, size);
}

/* What the local header and the directory's record have in common. */
static void put_description(kn_buffer *buffer, const entry *item, size_t extra_size) {
    put(buffer, item->wide ? VERSION_ZIP64 : VERSION, 2);
    put(buffer, UTF8_FLAG, 2);
    put(buffer, 0, 4); /* stored, at midnight */
    put(buffer, FIRST_DAY, 2);
    put(buffer, item->crc, 4);
    put(buffer, item->wide ? UINT32_MAX : item->size, 4);
    put(buffer, item->wide ? UINT32_MAX : item->size, 4);
    put(buffer, item->name.size, 2);
    put(buffer, extra_size, 2);
}

static void put_zip64_extra(kn_buffer *buffer, const entry *item, size_t extra_size) {
    if (!extra_size)
        return;
    put(buffer, ZIP64_EXTRA, 2);
    put(buffer, extra_size - 4, 2);
    kn_buffer_append(buffer, (uint64_t[]){item->size, item->size, item->offset}, extra_size - 4);
}

static void put_local_header(kn_buffer *buffer, const entry *item) {
    static const char zeros[KN_ALIGNMENT];
    size_t zip64_size = item->wide ? 4 + 2 * 8 : 0;
    size_t extra_size = zip64_size + ALIGNMENT_EXTRA_SIZE;
    size_t padding =
        -(item->offset + KN_ZIP_LOCAL_SIZE + item->name.size + extra_size) % KN_ALIGNMENT;
    kn_buffer_append(buffer, KN_ZIP_LOCAL, 4);
    put_description(buffer, item, extra_size + padding);
    kn_buffer_append(buffer, item->name.data, item->name.size);
    put_zip64_extra(buffer, item, zip64_size);
    put(buffer, ALIGNMENT_EXTRA, 2);
    put(buffer, 2 + padding, 2);
    put(buffer, KN_ALIGNMENT, 2);
    kn_buffer_append(buffer, zeros, padding);
}

static void put_record(kn_buffer *buffer, const entry *item) {
    size_t zip64_size = item->wide ? 4 + 3 * 8 : 0;
    kn_buffer_append(buffer, KN_ZIP_CENTRAL, 4);
    put(buffer, VERSION_ZIP64, 2);
    put_description(buffer, item, zip64_size);
    put(buffer, 0, 4); /* no comment, first disk */
    put(buffer, 0, 6); /* no attributes */
    put(buffer, item->wide ? UINT32_MAX : item->offset, 4);
    kn_buffer_append(buffer, item->name.data, item->name.size);
    put_zip64_extra(buffer, item, zip64_size);
}

kiln_status kn_zip_add(kn_zip_writer *zip, const char *name, kn_bytes head, kn_bytes body) {
    entry item = {
        .name = {(const uint8_t *)name, strlen(name)},
        .size = head.size + body.size,
        .offset = zip->file->size,
        .crc = (uint32_t)crc32_z(0, head.data, head.size),
    };
    KN_REQUIRE(item.name.size <= UINT16_MAX, KILN_ERROR_UNSUPPORTED,
               "a name has %zu bytes, and a zip archive allows 65535", item.name.size);
    if (body.size) /* zlib starts afresh when it is given NULL */
        item.crc = (uint32_t)crc32_z(item.crc, body.data, body.size);
    item.wide = item.size >= UINT32_MAX || item.offset >= UINT32_MAX;

    kn_buffer header = {0};
    put_local_header(&header, &item);
    kiln_status status = kn_buffer_status(&header);
    kn_writer_write(zip->file, header.data, header.size);
    kn_buffer_free(&header);
    KN_TRY(status);
    kn_writer_write(zip->file, head.data, head.size);
    kn_writer_write(zip->file, body.data, body.size);
    put_record(&zip->directory, &item);
    zip->count++;
    return KILN_OK;
}

static void put_zip64_end(kn_buffer *buffer, uint64_t count, uint64_t size, uint64_t offset) {
    kn_buffer_append(buffer, KN_ZIP_END64, 4);
    put(buffer, KN_ZIP_END64_SIZE - 12, 8);
    put(buffer, VERSION_ZIP64, 2);
    put(buffer, VERSION_ZIP64, 2);
    put(buffer, 0, 8); /* all on the first disk */
    kn_buffer_append(buffer, (uint64_t[]){count, count, size, offset}, 4 * sizeof(uint64_t));
    kn_buffer_append(buffer, KN_ZIP_LOCATOR, 4);
    put(buffer, 0, 4);
    put(buffer, offset + size, 8);
    put(buffer, 1, 4); /* disks */
}

kiln_status kn_zip_finish(kn_zip_writer *zip) {
    kn_buffer *tail = &zip->directory;
    uint64_t size = tail->size, offset = zip->file->size;
    if (zip->count >= UINT16_MAX || size >= UINT32_MAX || offset >= UINT32_MAX)
        put_zip64_end(tail, zip->count, size, offset);
    kn_buffer_append(tail, KN_ZIP_END, 4);
    put(tail, 0, 4); /* all on the first disk */
    put(tail, KN_MIN(zip->count, UINT16_MAX), 2);
    put(tail, KN_MIN(zip->count, UINT16_MAX), 2);
    put(tail, KN_MIN(size, UINT32_MAX), 4);
    put(tail, KN_MIN(offset, UINT32_MAX), 4);
    put(tail, 0, 2); /* no comment */
    KN_TRY(kn_buffer_status(tail));
    kn_writer_write(zip->file, tail->data, tail->size);
    return KILN_OK;
}

void kn_zip_free(kn_zip_writer *zip) {
    kn_buffer_free(&zip->directory);
}
