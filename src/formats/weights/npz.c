/* A zip archive with one entry, NAME.npy, for each array. */
#include "formats/weights/npy.h"
#include "formats/weights/weights.h"
#include "formats/wire/zip.h"

#define SUFFIX ".npy"

static kiln_status read_array(kn_file *file, const kn_zip_entry *entry, kn_arena *arena,
                              kiln_dict *weights) {
    size_t length = strlen(entry->name);
    KN_REQUIRE(kn_bytes_end_with((kn_bytes){(const uint8_t *)entry->name, length}, SUFFIX),
               KILN_ERROR_FORMAT, "a .npz archive may hold only " SUFFIX " files");
    const char *name = kn_arena_strndup(arena, entry->name, length - strlen(SUFFIX));
    if (!name)
        return KILN_ERROR_MEMORY;
    kiln_tensor *contents, *array;
    KN_TRY(kn_zip_extract(file, entry, &contents));
    kiln_status status = kn_npy_decode(contents, &array);
    kiln_tensor_release(contents);
    KN_TRY(status);
    return kn_dict_give(weights, name, array);
}

static kiln_status read_arrays(kn_file *file, kn_arena *arena, kiln_dict *weights) {
    kn_zip_entries entries;
    KN_TRY(kn_zip_list(file, arena, &entries));
    for (size_t i = 0; i < entries.count; i++)
        KN_TRY_IN(read_array(file, &entries.items[i], arena, weights), "entry '%s'",
                  entries.items[i].name);
    return KILN_OK;
}

kiln_status kn_npz_read(kn_file *file, kiln_dict *weights) {
    kn_arena arena = {0};
    kiln_status status = read_arrays(file, &arena, weights);
    kn_arena_free(&arena);
    return status;
}

static kiln_status write_arrays(const kiln_dict *weights, kn_arena *arena, kn_zip_writer *zip) {
    for (size_t i = 0; i < kiln_dict_count(weights); i++) {
        const char *name = kiln_dict_name(weights, i);
        const kiln_tensor *tensor = kiln_dict_tensor(weights, i);
        kn_npy_header header;
        KN_TRY(kn_require_utf8(name));
        KN_TRY_IN(kn_npy_make_header(&tensor->type, &header), "tensor '%s'", name);
        const char *entry = kn_arena_printf(arena, "%s" SUFFIX, name);
        if (!entry)
            return KILN_ERROR_MEMORY;
        KN_TRY(kn_zip_add(zip, entry, (kn_bytes){header.data, header.size},
                          (kn_bytes){tensor->data, kn_type_bytes(&tensor->type)}));
        kn_tensor_evict(tensor);
    }
    return kn_zip_finish(zip);
}

kiln_status kn_npz_write(const kiln_dict *weights, kn_writer *writer) {
    kn_arena arena = {0};
    kn_zip_writer zip = {writer};
    kiln_status status = write_arrays(weights, &arena, &zip);
    kn_zip_free(&zip);
    kn_arena_free(&arena);
    return status;
}
