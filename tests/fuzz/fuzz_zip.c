/* PyTorch's and NumPy's zip archives. A listing is packed, and an archive has its checksums put
 * right, so that they stop no change. */
#include <zlib.h>

#include "formats/wire/zip.h"
#include "weights.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    return fuzz_is_listing(data, size) ? fuzz_mutate_pickle(data, size, room, seed)
                                       : LLVMFuzzerMutate(data, size, room);
}

static void pack(kn_bytes listing, kn_buffer *archive) {
    kn_writer file;
    kn_zip_writer zip = {&file};
    kn_arena arena = {0};
    kn_file *packed;
    kiln_status status = kn_writer_open(&file, fuzz_path_of("packed.zip").text);
    for (kn_bytes name, contents; !status && fuzz_next_member(&listing, &name, &contents);) {
        const char *text = kn_arena_strndup(&arena, (const char *)name.data, name.size);
        status = text ? kn_zip_add(&zip, text, contents, (kn_bytes){0}) : KILN_ERROR_MEMORY;
    }
    if (status || kn_zip_finish(&zip) || kn_writer_flush(&file) || kn_writer_map(&file, &packed))
        fuzz_fail("cannot pack an archive: %s", kiln_last_error());
    kn_buffer_append(archive, packed->data, packed->size);
    kn_file_release(packed);
    kn_arena_free(&arena);
    kn_zip_free(&zip);
    kn_writer_close(&file);
}

/* Overwrites the checksum in the next record that holds the entry's. Gives where to go on. */
static size_t repair(kn_file *file, kn_zip_entry *entry, size_t at) {
    enum { CRC_AT = 16 };
    kn_bytes bytes = kn_file_bytes(file);
    while (at < bytes.size && !(KN_BYTES_AT(bytes, at, KN_ZIP_CENTRAL) &&
                                kn_bytes_match(bytes, at + CRC_AT, &entry->crc, 4)))
        at++;
    kiln_tensor *contents;
    entry->unchecked = true;
    if (at < bytes.size && kn_zip_extract(file, entry, &contents) == KILN_OK) {
        uint32_t crc = (uint32_t)crc32_z(0, contents->data, entry->size);
        memcpy((uint8_t *)bytes.data + at + CRC_AT, &crc, sizeof crc);
        kiln_tensor_release(contents);
    }
    return at + 1;
}

static void repair_all(kn_buffer *archive) {
    kn_file file = {.data = (uint8_t *)archive->data, .size = archive->size, .references = 1};
    kn_arena arena = {0};
    kn_zip_entries entries;
    if (archive->data && kn_zip_list(&file, &arena, &entries) == KILN_OK)
        for (size_t i = 0, at = 0; i < entries.count; i++)
            at = repair(&file, &entries.items[i], at);
    kn_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kn_buffer archive = {0};
    if (fuzz_is_listing(data, size)) {
        pack((kn_bytes){data, size}, &archive);
    } else {
        kn_buffer_append(&archive, data, size);
        if (crc32_z(0, data, size) % 16) /* the rest reach the refusal */
            repair_all(&archive);
    }
    fuzz_weights("model.zip", archive.data, archive.size);
    kn_buffer_free(&archive);
    return 0;
}
