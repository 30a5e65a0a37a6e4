/* The public functions that load and save a dictionary of tensors. */
#include "formats/formats.h"
#include "formats/weights/weights.h"

static kiln_status copy_aligned(const kiln_dict *source, kiln_dict *target) {
    for (size_t i = 0; i < kiln_dict_count(source); i++) {
        kiln_tensor *aligned;
        KN_TRY(kn_tensor_aligned(kiln_dict_tensor(source, i), &aligned));
        KN_TRY(kn_dict_give(target, kiln_dict_name(source, i), aligned));
    }
    return KILN_OK;
}

kiln_status kiln_dict_load(const char *path, kiln_dict **dict) {
    KN_REQUIRE_ARGUMENT(dict);
    *dict = NULL;
    KN_REQUIRE_ARGUMENT(path);
    kn_file *file;
    KN_TRY(kn_file_map(path, &file));
    kiln_dict *mapped;
    kiln_status status = kn_read_weights(file, &mapped);
    kn_file_release(file);
    if (status == KILN_OK)
        status = kiln_dict_create(dict);
    if (status == KILN_OK)
        status = copy_aligned(mapped, *dict);
    kiln_dict_free(mapped);
    if (status != KILN_OK) {
        kiln_dict_free(*dict);
        *dict = NULL;
    }
    return status;
}

kiln_status kiln_dict_save(const kiln_dict *dict, const char *path) {
    KN_REQUIRE_ARGUMENT(dict);
    KN_REQUIRE_ARGUMENT(path);
    kn_writer writer;
    kiln_status status = kn_writer_open(&writer, path);
    if (status == KILN_OK)
        status = kn_write_weights(dict, &writer);
    if (status == KILN_OK)
        status = kn_writer_commit(&writer);
    kn_writer_close(&writer);
    return status;
}
