#include "formats/wire/pickle.h"

kn_bytes kn_py_name_in(const kn_py *global, const char *module) {
    if (kn_py_is(global, KN_PY_GLOBAL)) {
        const kn_py *home = global->items.items[0];
        if (kn_py_equals(home, module) ||
            (kn_py_equals(home, "__builtin__") && strcmp(module, "builtins") == 0))
            return global->items.items[1]->bytes;
    }
    return (kn_bytes){(const uint8_t *)"", 0};
}

bool kn_py_calls(const kn_py *object, const char *module, const char *name) {
    return kn_bytes_equal(kn_py_name_in(kn_py_callee(object), module), name);
}

kn_py *kn_py_get(const kn_py *dict, const char *key) {
    for (size_t i = 0; dict && dict->has_keys && i < dict->items.count; i += 2)
        if (kn_py_equals(dict->items.items[i], key))
            return dict->items.items[i + 1];
    return NULL;
}

bool kn_py_size(const kn_py *object, int64_t *size) {
    *size = kn_py_is(object, KN_PY_INT) ? object->integer : -1;
    return *size >= 0;
}

bool kn_py_sizes(const kn_py *object, int64_t *sizes, size_t capacity, int64_t *count) {
    if (!kn_py_is_sequence(object))
        return false;
    *count = (int64_t)object->items.count;
    for (size_t i = 0; i < object->items.count && i < capacity; i++)
        if (!kn_py_size(object->items.items[i], &sizes[i]))
            return false;
    return true;
}
