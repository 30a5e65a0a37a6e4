#include "damage.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "formats/formats.h"

kn_file *file_of(const void *data, size_t size) {
    kn_file *file = malloc(sizeof *file);
    uint8_t *copy = malloc(size ? size : 1);
    require(file && copy, "out of memory");
    *file = (kn_file){.data = memcpy(copy, data, size), .size = size, .path = "sample"};
    atomic_init(&file->references, 1);
    return file;
}

void free_file(kn_file *file) {
    assert_int_equal(atomic_load(&file->references), 1);
    kn_arena_free(&file->notes.arena);
    free((void *)file->data);
    free(file);
}

static volatile uLong checksum;

static void touch(const kiln_tensor *tensor) {
    if (tensor)
        checksum = crc32_z(0, tensor->data, kn_type_bytes(&tensor->type));
}

kiln_status read_all(kn_file *file) {
    if (!kn_format_of(file)->read_graph) {
        kiln_dict *weights;
        KN_TRY(kn_read_weights(file, &weights));
        for (size_t i = 0; i < kiln_dict_count(weights); i++)
            touch(kiln_dict_tensor(weights, i));
        kiln_dict_free(weights);
        return KILN_OK;
    }
    kn_arena arena = {0};
    kn_outline outline;
    kiln_status status = kn_read_outline(file, &arena, &outline);
    kn_arena_free(&arena);
    KN_TRY(status);
    kn_graph *graph;
    KN_TRY(kn_read_graph(file, &graph));
    for (size_t i = 0; i < graph->values.count; i++)
        touch(graph->values.items[i]->constant);
    kn_graph_release(graph);
    return KILN_OK;
}

/* Deep in a run of zeros, which is most of a tar archive. */
static bool is_padding(const kn_file *file, size_t at) {
    static const uint8_t zeros[32];
    return at >= sizeof zeros &&
           memcmp(file->data + at + 1 - sizeof zeros, zeros, sizeof zeros) == 0;
}

void flip_everywhere(kn_file *file) {
    static const uint8_t masks[] = {1, 2, 4, 8, 16, 32, 64, 128, 255};
    uint8_t *bytes = (uint8_t *)file->data;
    size_t refused = 0, tried = 0;
    for (size_t at = 0; at < file->size; at++) {
        if (is_padding(file, at))
            continue;
        tried++;
        for (size_t i = 0; i < KN_COUNT_OF(masks); i++) {
            bytes[at] ^= masks[i];
            kiln_status status = read_all(file);
            bytes[at] ^= masks[i];
            require(status != KILN_ERROR_MEMORY, "byte %zu: %s", at, kiln_last_error());
            require(status == KILN_OK || strstr(kiln_last_error(), "sample"),
                    "the message lacks the file's name: %s", kiln_last_error());
            refused += status != KILN_OK;
        }
    }
    assert_true(refused > tried);
}

int allocations_left;

bool fail_one(size_t size) {
    (void)size;
    return allocations_left-- != 0;
}

void starve_reader(kn_file *file) {
    for (int allowed = 0;; allowed++) {
        allocations_left = allowed;
        kn_alloc_set_hook(fail_one);
        kiln_status status = read_all(file);
        kn_alloc_set_hook(NULL);
        assert_int_equal(status, allocations_left < 0 ? KILN_ERROR_MEMORY : KILN_OK);
        if (status == KILN_OK)
            return;
    }
}
