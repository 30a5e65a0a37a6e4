/* A .pdiparams file: tensors back to back, without names, in the order of their sorted names. */
#include "base/any_case.h"
#include "formats/paddle/program.h"
#include "formats/wire/bytes.h"

#define OTHER_MODEL "; it belongs to another model"

static kiln_status take(kn_bytes *rest, uint64_t size, const uint8_t **data) {
    KN_REQUIRE(size <= rest->size, KILN_ERROR_FORMAT,
               "the file ends too soon; it is truncated, or belongs to another model");
    *data = rest->data;
    *rest = (kn_bytes){rest->data + size, rest->size - size};
    return KILN_OK;
}

static kiln_status take_number(kn_bytes *rest, size_t size, uint64_t *value) {
    const uint8_t *data;
    KN_TRY(take(rest, size, &data));
    *value = kn_little_endian(data, size);
    return KILN_OK;
}

static kiln_status take_sized(kn_bytes *rest, size_t length_size, kn_bytes *bytes) {
    uint64_t size;
    KN_TRY(take_number(rest, length_size, &size));
    bytes->size = size;
    return take(rest, size, &bytes->data);
}

static kiln_status take_version(kn_bytes *rest) {
    uint64_t version;
    KN_TRY(take_number(rest, 4, &version));
    KN_REQUIRE(version == 0, KILN_ERROR_FORMAT,
               "no tensor starts here; the file is damaged, or is not what paddle.jit.save wrote");
    return KILN_OK;
}

static kiln_status take_type(kn_bytes *rest, kn_type *type) {
    uint64_t levels;
    kn_bytes bytes;
    KN_TRY(take_version(rest));
    KN_TRY(take_number(rest, 8, &levels));
    for (; levels; levels--) /* the offsets of sequences, which weights do not use */
        KN_TRY(take_sized(rest, 8, &bytes));
    KN_TRY(take_version(rest));
    KN_TRY(take_sized(rest, 4, &bytes));
    kn_type stored;
    KN_TRY(kn_paddle_parse_type(bytes.data, bytes.size, &stored));
    KN_REQUIRE(stored.dtype, KILN_ERROR_UNSUPPORTED, "its element type is not supported");
    return kn_type_make(stored.dtype, stored.rank, stored.dims, type);
}

static bool fits(const kn_type *stored, const kn_type *declared) {
    bool same = stored->dtype == declared->dtype && stored->rank == declared->rank;
    for (int i = 0; same && i < stored->rank; i++)
        same = declared->dims[i] < 0 || stored->dims[i] == declared->dims[i];
    return same;
}

static kiln_status take_tensor(kn_file *file, kn_bytes *rest, const kn_type *declared,
                               kiln_tensor **tensor) {
    kn_type type;
    const uint8_t *data;
    KN_TRY(take_type(rest, &type));
    KN_REQUIRE(fits(&type, declared), KILN_ERROR_WEIGHTS,
               "the file has %s where the graph needs %s" OTHER_MODEL,
               kn_type_text(&type, NULL).text, kn_type_text(declared, NULL).text);
    KN_TRY(take(rest, kn_type_bytes(&type), &data));
    return kn_tensor_map(&type, file, data, tensor);
}

/* Paddle 1 named the pair `model` and `params`, or `__model__` and `__params__`. */
static const char *weights_name(const kn_file *model, kn_arena *arena) {
    const char *name = kn_path_name(model->path), *dot = strrchr(name, '.');
    if (strcmp(name, "model") == 0 || strcmp(name, "__model__") == 0)
        return *name == '_' ? "__params__" : "params";
    size_t stem = dot ? (size_t)(dot - model->path) : strlen(model->path);
    const char *path = kn_path_in_any_case(arena, model->path, stem, ".pdiparams");
    return path ? kn_path_name(path) : NULL;
}

kiln_status kn_paddle_load_parameters(const kn_file *model, const kn_paddle_program *program,
                                      kn_arena *arena, kiln_tensor ***tensors) {
    size_t count = program->parameters.count;
    const char *name = weights_name(model, arena);
    *tensors = kn_arena_alloc(arena, count, sizeof **tensors);
    if (!name || !*tensors)
        return KILN_ERROR_MEMORY;
    if (count == 0)
        return KILN_OK; /* and Paddle wrote no file */
    kn_file *file;
    kiln_status status = kn_file_map_beside(model, name, &file);
    KN_REQUIRE(status == KILN_OK || status == KILN_ERROR_MEMORY, KILN_ERROR_WEIGHTS,
               "it holds the graph alone, and needs its weights beside it as %s: %s", name,
               kiln_last_error());
    KN_TRY(status);
    KN_TRY(kn_arena_defer(arena, kn_file_release, file));

    kn_bytes rest = kn_file_bytes(file);
    KN_REQUIRE(!KN_BYTES_AT(rest, 0, "version https://git-lfs"), KILN_ERROR_WEIGHTS,
               "%s is a Git LFS pointer: run `git lfs pull` to fetch the real file", name);
    for (size_t i = 0; i < count; i++) {
        const kn_declared *parameter = &program->parameters.items[i];
        KN_TRY_IN(take_tensor(file, &rest, &parameter->type, &(*tensors)[i]), "%s: weight '%s'",
                  name, parameter->name);
        KN_TRY(kn_tensor_give(arena, (*tensors)[i]));
    }
    KN_REQUIRE(rest.size == 0, KILN_ERROR_WEIGHTS,
               "%s has %zu bytes after the graph's last weight" OTHER_MODEL, name, rest.size);
    return KILN_OK;
}
