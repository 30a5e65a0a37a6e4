#include "base/memory.h"
#include "tensor/tensor.h"

typedef struct entry {
    const char *name;
    kiln_tensor *tensor;
} entry;

struct kiln_dict {
    kn_arena arena;
    KN_VECTOR(entry) entries;
    kn_map tensors;
};

kiln_status kiln_dict_create(kiln_dict **dict) {
    KN_REQUIRE_ARGUMENT(dict);
    *dict = kn_alloc(1, sizeof **dict);
    return *dict ? KILN_OK : KILN_ERROR_MEMORY;
}

void kiln_dict_free(kiln_dict *dict) {
    if (dict)
        kn_arena_free(&dict->arena);
    kn_free(dict);
}

kiln_status kiln_dict_add(kiln_dict *dict, const char *name, kiln_tensor *tensor) {
    KN_REQUIRE_ARGUMENT(dict);
    KN_REQUIRE_ARGUMENT(name);
    KN_REQUIRE_ARGUMENT(tensor);
    KN_REQUIRE(!kiln_dict_find(dict, name), KILN_ERROR_WEIGHTS, "two tensors are named '%s'", name);
    KN_REQUIRE(dict->entries.count < KN_MAX_TENSORS, KILN_ERROR_UNSUPPORTED,
               "there are more than %d tensors, which is the limit", KN_MAX_TENSORS);
    char *copy = kn_arena_strdup(&dict->arena, name);
    if (!copy)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_tensor_give(&dict->arena, kiln_tensor_retain(tensor)));
    KN_TRY(KN_PUSH(&dict->arena, &dict->entries, (entry){copy, tensor}));
    kiln_status status = kn_map_put(&dict->tensors, &dict->arena, copy, tensor);
    dict->entries.count -= status != KILN_OK;
    return status;
}

size_t kiln_dict_count(const kiln_dict *dict) {
    return dict ? dict->entries.count : 0;
}

const char *kiln_dict_name(const kiln_dict *dict, size_t index) {
    return index < kiln_dict_count(dict) ? dict->entries.items[index].name : NULL;
}

kiln_tensor *kiln_dict_tensor(const kiln_dict *dict, size_t index) {
    return index < kiln_dict_count(dict) ? dict->entries.items[index].tensor : NULL;
}

kiln_tensor *kiln_dict_find(const kiln_dict *dict, const char *name) {
    return dict && name ? kn_map_get(&dict->tensors, name) : NULL;
}
