#include "formats/wire/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/memory.h"
#include "base/util.h"

enum { STORED = 0, DEFLATED = 8, ENCRYPTED_FLAG = 1, ZIP64_EXTRA = 1 };
/* Deflate's best: a match of 258 bytes in two bits. */
enum { MAX_EXPANSION = 1032 };

#define REQUIRE_SOUND(condition, what)                                                             \
    KN_REQUIRE(condition, KILN_ERROR_FORMAT, "the zip archive is damaged: %s", what)

kn_bytes kn_zip_first_name(const kn_file *file) {
    kn_bytes bytes = kn_file_bytes(file);
    if (!KN_BYTES_AT(bytes, 0, KN_ZIP_LOCAL) || bytes.size < KN_ZIP_LOCAL_SIZE)
        return (kn_bytes){bytes.data, 0};
    size_t length = kn_little_endian(bytes.data + 26, 2);
    return (kn_bytes){bytes.data + KN_ZIP_LOCAL_SIZE,
                      KN_MIN(length, bytes.size - KN_ZIP_LOCAL_SIZE)};
}

/* The end record is followed only by a comment of up to 65,535 bytes. */
static kiln_status find_end(kn_bytes bytes, size_t *end) {
    for (size_t after = 0; after <= UINT16_MAX && after + KN_ZIP_END_SIZE <= bytes.size; after++) {
        *end = bytes.size - KN_ZIP_END_SIZE - after;
        if (KN_BYTES_AT(bytes, *end, KN_ZIP_END) &&
            kn_little_endian(bytes.data + *end + 20, 2) <= after)
            return KILN_OK;
    }
    return kn_fail(KILN_ERROR_FORMAT, "the file is truncated: the directory at the end of the zip "
                                      "archive is missing; copy or download it again");
}

static kiln_status find_directory(kn_bytes bytes, kn_bytes *directory, uint64_t *count) {
    size_t end;
    KN_TRY(find_end(bytes, &end));
    uint64_t disk = kn_little_endian(bytes.data + end + 4, 2);
    uint64_t size = kn_little_endian(bytes.data + end + 12, 4);
    uint64_t offset = kn_little_endian(bytes.data + end + 16, 4);
    *count = kn_little_endian(bytes.data + end + 10, 2);
    if (end >= KN_ZIP_LOCATOR_SIZE &&
        KN_BYTES_AT(bytes, end - KN_ZIP_LOCATOR_SIZE, KN_ZIP_LOCATOR)) {
        uint64_t end64 = kn_little_endian(bytes.data + end - KN_ZIP_LOCATOR_SIZE + 8, 8);
        REQUIRE_SOUND(kn_bytes_hold(bytes, end64, KN_ZIP_END64_SIZE) &&
                          KN_BYTES_AT(bytes, end64, KN_ZIP_END64),
                      "its zip64 record is missing");
        disk = kn_little_endian(bytes.data + end64 + 16, 4);
        *count = kn_little_endian(bytes.data + end64 + 32, 8);
        size = kn_little_endian(bytes.data + end64 + 40, 8);
        offset = kn_little_endian(bytes.data + end64 + 48, 8);
    }
    KN_REQUIRE(disk == 0, KILN_ERROR_UNSUPPORTED,
               "the zip archive is split over several files; join them first");
    REQUIRE_SOUND(kn_bytes_hold(bytes, offset, size), "its directory lies outside the file");
    *directory = (kn_bytes){bytes.data + offset, size};
    return KILN_OK;
}

/* Each of the three numbers that did not fit in 32 bits is in the zip64 field, in this order. */
static kiln_status widen(kn_bytes extra, uint64_t *size, uint64_t *packed_size, uint64_t *offset) {
    uint64_t *numbers[] = {size, packed_size, offset};
    for (size_t at = 0; kn_bytes_hold(extra, at, 4);) {
        uint64_t id = kn_little_endian(extra.data + at, 2);
        size_t next = at + 4 + kn_little_endian(extra.data + at + 2, 2);
        at += 4;
        for (size_t i = 0; id == ZIP64_EXTRA && i < KN_COUNT_OF(numbers); i++) {
            if (*numbers[i] != UINT32_MAX)
                continue;
            REQUIRE_SOUND(at + 8 <= KN_MIN(next, extra.size), "a zip64 field is too short");
            *numbers[i] = kn_little_endian(extra.data + at, 8);
            at += 8;
        }
        at = next;
    }
    return KILN_OK;
}

static kiln_status find_data(kn_bytes bytes, uint64_t offset, kn_bytes name, uint64_t size,
                             kn_bytes *data) {
    REQUIRE_SOUND(kn_bytes_hold(bytes, offset, KN_ZIP_LOCAL_SIZE) &&
                      KN_BYTES_AT(bytes, offset, KN_ZIP_LOCAL),
                  "an entry is not where its directory says");
    uint64_t name_size = kn_little_endian(bytes.data + offset + 26, 2);
    uint64_t extra_size = kn_little_endian(bytes.data + offset + 28, 2);
    offset += KN_ZIP_LOCAL_SIZE;
    REQUIRE_SOUND(name_size == name.size && kn_bytes_match(bytes, offset, name.data, name.size) &&
                      !memchr(name.data, 0, name.size),
                  "an entry has another name than its directory says");
    offset += name_size + extra_size;
    REQUIRE_SOUND(kn_bytes_hold(bytes, offset, size), "an entry runs past the end of the file");
    *data = (kn_bytes){bytes.data + offset, size};
    return KILN_OK;
}

/* Takes one record from the front of `directory`. */
static kiln_status take_record(kn_bytes *directory, kn_bytes *name, size_t *extra_size) {
    const uint8_t *record = directory->data;
    REQUIRE_SOUND(directory->size >= KN_ZIP_CENTRAL_SIZE &&
                      KN_BYTES_AT(*directory, 0, KN_ZIP_CENTRAL),
                  "its directory is malformed");
    *name = (kn_bytes){record + KN_ZIP_CENTRAL_SIZE, kn_little_endian(record + 28, 2)};
    *extra_size = kn_little_endian(record + 30, 2);
    size_t size = KN_ZIP_CENTRAL_SIZE + name->size + *extra_size + kn_little_endian(record + 32, 2);
    REQUIRE_SOUND(size <= directory->size, "its directory is malformed");
    *directory = (kn_bytes){record + size, directory->size - size};
    return KILN_OK;
}

bool kn_zip_has_suffix(const kn_file *file, const char *suffix) {
    kn_bytes directory, name;
    uint64_t count;
    size_t extra_size;
    if (!KN_BYTES_AT(kn_file_bytes(file), 0, KN_ZIP_LOCAL) ||
        find_directory(kn_file_bytes(file), &directory, &count) != KILN_OK)
        return false;
    while (directory.size && take_record(&directory, &name, &extra_size) == KILN_OK)
        if (kn_bytes_end_with(name, suffix))
            return true;
    return false;
}

static kiln_status read_entry(kn_bytes bytes, kn_bytes *directory, kn_arena *arena,
                              kn_zip_entry *entry) {
    const uint8_t *record = directory->data;
    kn_bytes name;
    size_t extra_size;
    KN_TRY(take_record(directory, &name, &extra_size));
    *entry = (kn_zip_entry){
        .name = kn_arena_strndup(arena, (const char *)name.data, name.size),
        .flags = (uint16_t)kn_little_endian(record + 8, 2),
        .method = (uint16_t)kn_little_endian(record + 10, 2),
        .crc = (uint32_t)kn_little_endian(record + 16, 4),
        .size = kn_little_endian(record + 24, 4),
    };
    if (!entry->name)
        return KILN_ERROR_MEMORY;
    uint64_t packed_size = kn_little_endian(record + 20, 4);
    uint64_t offset = kn_little_endian(record + 42, 4);
    KN_TRY(
        widen((kn_bytes){name.data + name.size, extra_size}, &entry->size, &packed_size, &offset));
    return find_data(bytes, offset, name, packed_size, &entry->packed);
}

kiln_status kn_zip_list(const kn_file *file, kn_arena *arena, kn_zip_entries *entries) {
    kn_bytes bytes = kn_file_bytes(file), directory;
    uint64_t count, packed_total = 0;
    uint64_t room = (uint64_t)bytes.size * KN_INFLATED_PER_BYTE + KN_FREE_INFLATED_BYTES;
    *entries = (kn_zip_entries){0};
    KN_TRY(find_directory(bytes, &directory, &count));
    while (directory.size) {
        kn_zip_entry entry;
        KN_TRY(read_entry(bytes, &directory, arena, &entry));
        /* Entries that share bytes would let a small file cost any amount of time and memory. */
        packed_total += entry.packed.size;
        REQUIRE_SOUND(packed_total <= bytes.size, "its entries overlap");
        KN_REQUIRE(entry.size <= room, KILN_ERROR_UNSUPPORTED,
                   "the archive declares more than the limit of %d times its size and %d MiB when "
                   "unpacked; save it without compression",
                   KN_INFLATED_PER_BYTE, KN_FREE_INFLATED_BYTES >> 20);
        room -= entry.size;
        KN_TRY(KN_PUSH(arena, entries, entry));
    }
    REQUIRE_SOUND(entries->count == count, "its directory has the wrong number of entries");
    return KILN_OK;
}

static void *zlib_alloc(void *context, unsigned count, unsigned size) {
    (void)context;
    return kn_alloc(count, size);
}

static void zlib_free(void *context, void *block) {
    (void)context;
    kn_free(block);
}

static kiln_status inflate_into(kn_bytes packed, uint8_t *target, size_t size) {
    z_stream stream = {
        .next_in = packed.data, .next_out = target, .zalloc = zlib_alloc, .zfree = zlib_free};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK) { /* zlib takes its sizes in 32 bits */
        stream.avail_in = (uInt)KN_MIN(packed.size - stream.total_in, UINT32_MAX);
        stream.avail_out = (uInt)KN_MIN(size - stream.total_out, UINT32_MAX);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    bool whole = result == Z_STREAM_END && stream.total_out == size;
    (void)inflateEnd(&stream);
    if (result == Z_MEM_ERROR) /* kn_alloc has left the message */
        return KILN_ERROR_MEMORY;
    REQUIRE_SOUND(whole, "the compressed data is invalid");
    return KILN_OK;
}

static kiln_status unpack(kn_file *file, const kn_zip_entry *entry, kiln_tensor **contents) {
    bool stored = entry->method == STORED;
    KN_REQUIRE(!(entry->flags & ENCRYPTED_FLAG), KILN_ERROR_UNSUPPORTED,
               "the entry is encrypted; unpack the archive with its password first");
    KN_REQUIRE(stored || entry->method == DEFLATED, KILN_ERROR_UNSUPPORTED,
               "zip compression method %d is not supported; use deflate or none", entry->method);
    REQUIRE_SOUND(stored ? entry->size == entry->packed.size
                         : entry->size / MAX_EXPANSION <= entry->packed.size,
                  "the entry declares an impossible size");
    kn_type type;
    KN_TRY(kn_type_make(KILN_UINT8, 1, (int64_t[]){(int64_t)entry->size}, &type));
    if (stored) {
        KN_TRY(kn_tensor_map(&type, file, entry->packed.data, contents));
    } else {
        KN_TRY(kn_tensor_new(&type, contents));
        KN_TRY(inflate_into(entry->packed, (*contents)->data, entry->size));
    }
    REQUIRE_SOUND(entry->unchecked || crc32_z(0, (*contents)->data, entry->size) == entry->crc,
                  "the entry fails its checksum");
    return KILN_OK;
}

kiln_status kn_zip_extract(kn_file *file, const kn_zip_entry *entry, kiln_tensor **contents) {
    *contents = NULL;
    kiln_status status = unpack(file, entry, contents);
    if (status != KILN_OK) {
        kiln_tensor_release(*contents);
        *contents = NULL;
    }
    return status;
}
