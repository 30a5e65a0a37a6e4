#include "formats/shards.h"

#include <string.h>

#include "base/json.h"
#include "formats/formats.h"

typedef struct contents {
    json_t *weight_map; /* from a tensor's name to its shard's */
    kn_shard_names names;
    kn_map shards; /* from a shard's name to its tensors, once they are read */
} contents;

static kiln_status parse_index(const kn_file *file, kn_arena *arena, contents *index) {
    json_t *root, *value;
    kiln_status status = kn_json_parse(arena, file->data, file->size, &root);
    if (status == KILN_ERROR_FORMAT)
        kn_error_prepend("the index is damaged or truncated");
    KN_TRY(status);
    *index = (contents){json_object_get(root, "weight_map")};
    KN_REQUIRE(json_is_object(index->weight_map), KILN_ERROR_FORMAT,
               "its `weight_map` is not an object");
    const char *tensor;
    json_object_foreach(index->weight_map, tensor, value) {
        const char *name = json_string_value(value);
        KN_REQUIRE(name, KILN_ERROR_FORMAT, "the shard of tensor '%s' is not a string", tensor);
        KN_REQUIRE(!strpbrk(name, "/\\") && name[strspn(name, ".")], KILN_ERROR_FORMAT,
                   "the shard '%s' is not a plain file name; shards must lie beside their index",
                   name);
        if (kn_map_get(&index->shards, name))
            continue;
        KN_TRY(kn_map_put(&index->shards, arena, name, value));
        KN_TRY(KN_PUSH(arena, &index->names, name));
    }
    return KILN_OK;
}

kiln_status kn_list_shards(const kn_file *index, kn_arena *arena, kn_shard_names *names) {
    contents parsed;
    KN_TRY_IN(parse_index(index, arena, &parsed), "%s", index->path);
    *names = parsed.names;
    return KILN_OK;
}

static void free_dict(void *dict) {
    kiln_dict_free(dict);
}

/* The path is not resolved: in the hub's cache, the index and the shards are links side by side. */
static kiln_status read_shard(const kn_file *index, const char *name, kn_arena *arena,
                              kiln_dict **shard) {
    const char *slash = strrchr(index->path, '/');
    const char *path = kn_arena_printf(arena, "%.*s%s", slash ? (int)(slash - index->path) + 1 : 0,
                                       index->path, name);
    if (!path)
        return KILN_ERROR_MEMORY;
    kn_file *file;
    kiln_status status = kn_file_map(path, &file);
    if (status == KILN_ERROR_IO)
        kn_error_append("; every shard must lie beside the index");
    KN_TRY(status);
    KN_TRY(kn_arena_defer(arena, kn_file_release, file));
    KN_REQUIRE(kn_format_of(file)->read_weights != kn_shards_read, KILN_ERROR_FORMAT,
               "the shard %s is itself an index", path);
    KN_TRY(kn_read_weights(file, shard));
    return kn_arena_defer(arena, free_dict, *shard);
}

static kiln_status read_shards(const kn_file *file, kn_arena *arena, kiln_dict *weights) {
    contents index;
    KN_TRY(parse_index(file, arena, &index));
    for (size_t i = 0; i < index.names.count; i++) {
        const char *name = index.names.items[i];
        kiln_dict *shard;
        KN_TRY(read_shard(file, name, arena, &shard));
        KN_TRY(kn_map_put(&index.shards, arena, name, shard));
        for (size_t j = 0; j < kiln_dict_count(shard); j++)
            KN_TRY_IN(kiln_dict_add(weights, kiln_dict_name(shard, j), kiln_dict_tensor(shard, j)),
                      "%s", name);
    }
    const char *tensor;
    json_t *value;
    json_object_foreach(index.weight_map, tensor, value) {
        const char *name = json_string_value(value);
        KN_REQUIRE(kiln_dict_find(kn_map_get(&index.shards, name), tensor), KILN_ERROR_FORMAT,
                   "tensor '%s' is not in %s; the index and the shards are from different saves",
                   tensor, name);
    }
    return KILN_OK;
}

kiln_status kn_shards_read(kn_file *index, kiln_dict *weights) {
    kn_arena arena = {0};
    kiln_status status = read_shards(index, &arena, weights);
    kn_arena_free(&arena);
    return status;
}
