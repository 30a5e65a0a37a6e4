/* The public functions that load and save a dictionary of tensors. */
#include <stdlib.h>

#include "base/util.h"
#include "formats/formats.h"

/* A caller's tensors are aligned, and their booleans are 0 or 1; a file's need be neither. NumPy
 * takes any other byte for true, and Pillow's masks hold 255. Many tensors may be views of the same
 * bytes, so those that overlap are mended together, and the cost stays linear in the file. */
typedef struct suspect {
    size_t index;
    size_t kind; /* the elements' size and their misalignment; only like kinds can share a copy */
    uint8_t *begin, *end;
} suspect;

static int by_kind_and_place(const void *left, const void *right) {
    const suspect *a = left, *b = right;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return ((uintptr_t)a->begin > (uintptr_t)b->begin) -
           ((uintptr_t)a->begin < (uintptr_t)b->begin);
}

static bool holds_only_bits(const uint8_t *bytes, size_t size) {
    uint8_t seen = 0;
    for (size_t i = 0; i < size; i++)
        seen |= bytes[i];
    return seen <= 1;
}

/* Replaces `count` tensors, which lie within `size` bytes of the first, by views of one copy. */
static kiln_status mend(kn_arena *arena, const suspect *run, size_t count, size_t size,
                        kiln_tensor **tensors) {
    bool is_bool = tensors[run->index]->type.dtype == KILN_BOOL;
    if (is_bool && holds_only_bits(run->begin, size))
        return KILN_OK;
    kiln_tensor *copy;
    KN_TRY(kn_tensor_from(&(kn_type){KILN_UINT8, 1, {(int64_t)size}}, run->begin, &copy));
    KN_TRY(kn_tensor_give(arena, copy));
    uint8_t *bytes = copy->data;
    for (size_t i = 0; is_bool && i < size; i++)
        bytes[i] = bytes[i] != 0;
    for (const suspect *item = run; item < run + count; item++) {
        kiln_tensor *view;
        KN_TRY(kn_tensor_view(&tensors[item->index]->type, copy, &view));
        view->data = bytes + (item->begin - run->begin);
        tensors[item->index] = view;
        KN_TRY(kn_tensor_give(arena, view));
    }
    return KILN_OK;
}

static kiln_status copy_mended(kn_arena *arena, const kiln_dict *source, kiln_dict *target) {
    size_t count = kiln_dict_count(source), found = 0;
    kiln_tensor **tensors = kn_arena_alloc(arena, count, sizeof(kiln_tensor *));
    suspect *suspects = kn_arena_alloc(arena, count, sizeof *suspects);
    if (!tensors || !suspects)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const kiln_tensor *tensor = tensors[i] = kiln_dict_tensor(source, i);
        uint8_t *begin = tensor->data;
        size_t width = kiln_dtype_size(tensor->type.dtype), shift = (uintptr_t)begin % width;
        if (shift || tensor->type.dtype == KILN_BOOL)
            suspects[found++] =
                (suspect){i, width + shift, begin, begin + kn_type_bytes(&tensor->type)};
    }
    qsort(suspects, found, sizeof *suspects, by_kind_and_place);
    for (const suspect *run = suspects, *next; run < suspects + found; run = next) {
        uintptr_t end = (uintptr_t)run->end;
        for (next = run + 1;
             next < suspects + found && next->kind == run->kind && (uintptr_t)next->begin < end;
             next++)
            end = KN_MAX(end, (uintptr_t)next->end);
        KN_TRY(mend(arena, run, (size_t)(next - run), end - (uintptr_t)run->begin, tensors));
    }
    for (size_t i = 0; i < count; i++)
        KN_TRY(kiln_dict_add(target, kiln_dict_name(source, i), tensors[i]));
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
    kn_arena arena = {0};
    if (status == KILN_OK)
        status = copy_mended(&arena, mapped, *dict);
    kn_arena_free(&arena);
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
