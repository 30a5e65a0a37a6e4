#include "weights.h"

#include <unistd.h>
#include <zlib.h>

#include "base/budget.h"
#include "base/util.h"
#include "model/unwrap.h"
#include "netkiln/netkiln.h"
#include "tensor/tensor.h"

#define MIB ((size_t)1 << 20)
/* Above what limits.h lets an input of 64 KiB inflate to and copy. */
#define MEMORY_TO_READ (256 * MIB)

bool fuzz_is_listing(const uint8_t *data, size_t size) {
    return KN_BYTES_AT(((kn_bytes){data, size}), 0, FUZZ_SIDE_MARK);
}

bool fuzz_next_member(kn_bytes *listing, kn_bytes *name, kn_bytes *contents) {
    if (!fuzz_is_listing(listing->data, listing->size))
        return false;
    const uint8_t *start = listing->data + strlen(FUZZ_SIDE_MARK);
    size_t left = listing->size - strlen(FUZZ_SIDE_MARK), size = fuzz_main_size(start, left);
    const uint8_t *line_end = memchr(start, '\n', size);
    *name = (kn_bytes){start, line_end ? (size_t)(line_end - start) : size};
    size_t skipped = KN_MIN(name->size + 1, size);
    *contents = (kn_bytes){start + skipped, size - skipped};
    *listing = (kn_bytes){start + size, left - size};
    return true;
}

static bool succeeds(kiln_status status) {
    if (status != KILN_OK && !*kiln_last_error())
        fuzz_fail("status %d came without a message", (int)status);
    return status == KILN_OK;
}

static volatile uLong checksum;

/* Gives the bytes in all. Views can repeat a small file to gigabytes, so past the first few
 * megabytes only the ends of each tensor are read. */
static size_t read_tensors(const kiln_dict *dict) {
    size_t total = 0;
    for (size_t i = 0; i < kiln_dict_count(dict); i++) {
        const kiln_tensor *tensor = kiln_dict_tensor(dict, i);
        const uint8_t *bytes = tensor->data;
        size_t size = kn_type_bytes(&tensor->type);
        if ((uintptr_t)bytes % kiln_dtype_size(tensor->type.dtype))
            fuzz_fail("tensor '%s' is not aligned", kiln_dict_name(dict, i));
        total += size;
        if (size)
            checksum = bytes[0] + bytes[size - 1];
        if (total > 4 * MIB)
            continue;
        checksum = crc32_z(0, bytes, size);
        for (size_t at = 0; tensor->type.dtype == KILN_BOOL && at < size; at++)
            if (bytes[at] > 1)
                fuzz_fail("tensor '%s' holds the boolean %d", kiln_dict_name(dict, i), bytes[at]);
    }
    return total;
}

/* A writer may refuse, but what it writes must read back the same. */
static void write_and_compare(const kiln_dict *dict, const char *name) {
    fuzz_path path = fuzz_path_of(name);
    if (!succeeds(kiln_dict_save(dict, path.text)))
        return;
    kiln_dict *again;
    if (kiln_dict_load(path.text, &again) != KILN_OK)
        fuzz_fail("netkiln cannot read what it wrote: %s", kiln_last_error());
    if (kiln_dict_count(again) != kiln_dict_count(dict))
        fuzz_fail("%s has another number of tensors", name);
    for (size_t i = 0; i < kiln_dict_count(dict); i++) {
        const kiln_tensor *a = kiln_dict_tensor(dict, i);
        const kiln_tensor *b = kiln_dict_find(again, kiln_dict_name(dict, i));
        if (!b || !kn_type_equal(&a->type, &b->type) ||
            memcmp(a->data, b->data, kn_type_bytes(&a->type)) != 0)
            fuzz_fail("tensor '%s' changed in %s", kiln_dict_name(dict, i), name);
    }
    kiln_dict_free(again);
    (void)unlink(path.text);
}

/* Trying the tensors on one network takes a hundred times as long as reading them, and on the whole
 * zoo a thousand times. So most inputs stop after the first step of opening, which is unwrapping.
 */
static void open_as_model(const kiln_dict *dict, const char *path, uLong dice) {
    kiln_open_options options = {sizeof options};
    kn_notes notes = {0};
    kiln_dict *unwrapped = NULL;
    (void)succeeds(kn_unwrap(dict, &options, &notes, &unwrapped));
    kiln_dict_free(unwrapped);
    kn_arena_free(&notes.arena);

    options.arch = dice / 256 % 32 ? "mobilenet_v1" : NULL;
    if (fuzz_is_thorough() || dice % 128 == 0) {
        kiln_model *model;
        (void)succeeds(kiln_model_open(path, &options, &model));
        kiln_model_free(model);
    }
    if (fuzz_is_thorough() || dice % 256 == 1) {
        char *json;
        (void)succeeds(kiln_inspect(path, &options, &json));
        kiln_string_free(json);
    }
}

static void use(const kiln_dict *dict, const char *path, uLong dice) {
    static const char *const copies[] = {"copy.safetensors", "copy.npz", "copy.pdparams",
                                         "copy.ckpt"};
    bool is_small = read_tensors(dict) <= MIB && kiln_dict_count(dict) <= 1000;
    for (size_t i = 0; is_small && i < KN_COUNT_OF(copies); i++) {
        fuzz_expect_memory_below(MEMORY_TO_READ);
        if (fuzz_is_thorough() || dice % 8 == i)
            write_and_compare(dict, copies[i]);
    }
    fuzz_ration_memory(4 * MIB, MEMORY_TO_READ);
    open_as_model(dict, path, dice / 8);
}

void fuzz_weights(const char *name, const void *data, size_t size) {
    fuzz_path path = fuzz_write(name, data, size);
    int64_t held = kn_budget_held();
    kiln_dict *dict;
    fuzz_expect_memory_below(MEMORY_TO_READ);
    if (succeeds(kiln_dict_load(path.text, &dict)))
        use(dict, path.text, crc32_z(0, data, size));
    kiln_dict_free(dict);
    if (kn_budget_held() != held)
        fuzz_fail("the count of memory moved by %lld bytes", (long long)(kn_budget_held() - held));
    fuzz_expect_memory_below(MEMORY_TO_READ); /* for the target's own buffers, next time */
}
