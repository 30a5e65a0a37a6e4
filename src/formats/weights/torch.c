/* torch.save's zip archive, and the run of pickles that it wrote before 1.6. */
#include "formats/weights/torch.h"

#include "formats/weights/weights.h"
#include "formats/wire/tar.h"
#include "formats/wire/zip.h"

enum { LEGACY_VERSION = 1001 };

/* `*storage` is NULL for the other kind of reference, which is to a class's source text. */
static kiln_status declare_storage(kn_pickled *self, const kn_py *reference, kn_storage **storage) {
    const kn_py *id = reference->arguments;
    *storage = NULL;
    if (!kn_py_equals(kn_py_item(id, 0), "storage"))
        return KILN_OK;
    return kn_storage_intern(self, kn_py_item(id, 2), &(kn_storage){kn_py_item(id, 1)}, storage);
}

/* Five pickles: a magic number, a version, facts on the machine, the object, and the keys of the
 * storages. Then those storages, little-endian on any machine. */
static kiln_status read_legacy(kn_pickled *self, kiln_dict *weights) {
    enum { MAGIC, VERSION, MACHINE, OBJECT, KEYS, PICKLE_COUNT };
    kn_bytes input = kn_file_bytes(self->file);
    kn_pickle pickles[PICKLE_COUNT];
    for (int i = 0; i < PICKLE_COUNT; i++)
        KN_TRY(kn_pickle_read(&input, self->arena, &pickles[i]));
    const kn_py *keys = pickles[KEYS].root;
    KN_REQUIRE_TORCH(pickles[VERSION].root->integer == LEGACY_VERSION && kn_py_is_sequence(keys),
                     "its header is malformed");
    kn_storage *storage;
    for (size_t i = 0; i < pickles[OBJECT].persistent.count; i++)
        KN_TRY(declare_storage(self, pickles[OBJECT].persistent.items[i], &storage));
    for (size_t i = 0; i < keys->items.count; i++) {
        KN_TRY(kn_storage_find(self, keys->items.items[i], &storage));
        KN_TRY(kn_storage_take(self, &input, storage));
    }
    return kn_pickled_flatten(self, &pickles[OBJECT], weights);
}

typedef struct archive {
    kn_pickled *source;
    kn_map entries; /* by their names below the archive's one folder */
} archive;

static kiln_status list_entries(archive *self) {
    kn_arena *arena = self->source->arena;
    kn_zip_entries entries;
    KN_TRY(kn_zip_list(self->source->file, arena, &entries));
    for (size_t i = 0; i < entries.count; i++) {
        kn_zip_entry *entry = &entries.items[i];
        /* torch.serialization.set_crc32_options(False) leaves zeros. */
        entry->unchecked = entry->crc == 0;
        const char *slash = strchr(entry->name, '/');
        if (slash)
            KN_TRY(kn_map_put(&self->entries, arena, slash + 1, entry));
    }
    return KILN_OK;
}

static kiln_status extract(archive *self, const char *name, kiln_tensor **contents) {
    const kn_zip_entry *entry = kn_map_get(&self->entries, name);
    KN_REQUIRE(entry, KILN_ERROR_FORMAT, "the file is damaged: the archive lacks '%s'", name);
    KN_TRY_IN(kn_zip_extract(self->source->file, entry, contents), "entry '%s'", entry->name);
    if (entry->size > entry->packed.size)
        self->source->copy_allowance += entry->size - entry->packed.size;
    return kn_tensor_give(self->source->arena, *contents);
}

static kn_bytes bytes_of(const kiln_tensor *contents) {
    return (kn_bytes){contents->data, kn_type_bytes(&contents->type)};
}

static kiln_status read_storage(archive *self, const kn_py *reference, bool big_endian) {
    kn_storage *storage;
    KN_TRY(declare_storage(self->source, reference, &storage));
    if (!storage || storage->bytes)
        return KILN_OK;
    kn_torch_key key;
    KN_TRY(kn_torch_key_of(kn_py_item(reference->arguments, 2), &key));
    char name[sizeof "data/" + sizeof key.text];
    (void)snprintf(name, sizeof name, "data/%s", key.text);
    storage->big_endian = big_endian;
    return extract(self, name, &storage->bytes);
}

static kiln_status read_zip(kn_pickled *source, kiln_dict *weights) {
    archive self = {source};
    kiln_tensor *contents;
    KN_TRY(list_entries(&self));
    bool big_endian = false;
    if (kn_map_get(&self.entries, "byteorder")) {
        KN_TRY(extract(&self, "byteorder", &contents));
        big_endian = kn_bytes_equal(bytes_of(contents), "big");
    }
    const kn_zip_entry *pickled = kn_map_get(&self.entries, "data.pkl");
    KN_REQUIRE(!pickled || pickled->size <= (uint64_t)source->file->size * KN_PICKLE_PER_BYTE +
                                                KN_FREE_PICKLE_BYTES,
               KILN_ERROR_UNSUPPORTED,
               "its pickle unpacks to more than the limit of %d times the archive's size and %d "
               "MiB; use the file as torch.save wrote it, without compression",
               KN_PICKLE_PER_BYTE, KN_FREE_PICKLE_BYTES >> 20);
    KN_TRY(extract(&self, "data.pkl", &contents));
    kn_bytes input = bytes_of(contents);
    kn_pickle pickle;
    KN_TRY(kn_pickle_read(&input, source->arena, &pickle));
    for (size_t i = 0; i < pickle.persistent.count; i++)
        KN_TRY(read_storage(&self, pickle.persistent.items[i], big_endian));
    return kn_pickled_flatten(source, &pickle, weights);
}

kiln_status kn_torch_read(kn_file *file, kiln_dict *weights) {
    kn_arena arena = {0};
    kn_map storages = {0};
    kn_pickled source = kn_pickled_start(file, &arena);
    source.decode = kn_torch_decode;
    source.context = &storages;
    kn_bytes bytes = kn_file_bytes(file);
    kiln_status status = KN_BYTES_AT(bytes, 0, KN_ZIP_LOCAL)   ? read_zip(&source, weights)
                         : kn_tar_find(bytes, "sys_info").data ? kn_torch_read_tar(&source, weights)
                                                               : read_legacy(&source, weights);
    kn_arena_free(&arena);
    return status;
}
