/* Zip archives, zip64 included. */
#ifndef KN_FORMATS_WIRE_ZIP_H
#define KN_FORMATS_WIRE_ZIP_H

#include "base/buffer.h"
#include "formats/wire/bytes.h"
#include "tensor/tensor.h"

#define KN_ZIP_LOCAL "PK\3\4"
#define KN_ZIP_CENTRAL "PK\1\2"
#define KN_ZIP_END "PK\5\6"
#define KN_ZIP_END64 "PK\6\6"
#define KN_ZIP_LOCATOR "PK\6\7"

/* The sizes of the records, without their names and extra fields. */
enum {
    KN_ZIP_LOCAL_SIZE = 30,
    KN_ZIP_CENTRAL_SIZE = 46,
    KN_ZIP_END_SIZE = 22,
    KN_ZIP_END64_SIZE = 56,
    KN_ZIP_LOCATOR_SIZE = 20,
};

typedef struct kn_zip_entry {
    const char *name;
    kn_bytes packed; /* in the file */
    uint64_t size;   /* once extracted */
    uint32_t crc;
    uint16_t method, flags;
    bool unchecked; /* the caller sets it if `crc` means nothing */
} kn_zip_entry;

typedef KN_VECTOR(kn_zip_entry) kn_zip_entries;

/* The name of the first entry, from the start of the file alone; empty if there is none. */
kn_bytes kn_zip_first_name(const kn_file *file);
/* Whether an entry's name ends so. False if the directory is damaged. */
bool kn_zip_has_suffix(const kn_file *file, const char *suffix);
/* Reads the central directory into `arena`. */
kiln_status kn_zip_list(const kn_file *file, kn_arena *arena, kn_zip_entries *entries);
/* An entry's bytes as a uint8 tensor, with their CRC checked: mapped if they are stored, inflated
 * otherwise. */
kiln_status kn_zip_extract(kn_file *file, const kn_zip_entry *entry, kiln_tensor **contents);

/* Start from {file}. Entries are stored, aligned to 64 and undated, so that they can be mapped and
 * the same contents give the same file. */
typedef struct kn_zip_writer {
    kn_writer *file;
    kn_buffer directory;
    uint64_t count;
} kn_zip_writer;

/* An entry that holds `head` and then `body`. */
kiln_status kn_zip_add(kn_zip_writer *zip, const char *name, kn_bytes head, kn_bytes body);
kiln_status kn_zip_finish(kn_zip_writer *zip);
void kn_zip_free(kn_zip_writer *zip);

#endif
