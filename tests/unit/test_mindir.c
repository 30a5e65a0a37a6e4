/* MindIR under damage and failing allocations. tests/python/test_mindir.py checks the results. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "damage.h"
#include "formats/formats.h"

static const char *const paths[] = {
    TEST_DATA "/mindir/AssignInWhile_2_10.mindir",
    TEST_DATA "/mindir/Classifier_2_0.mindir",
    TEST_DATA "/mindir/Classifier_2_10.mindir",
    TEST_DATA "/mindir/Recurrent_2_10.mindir",
};

static kn_file *load(const char *path) {
    kn_file *mapped;
    assert_ok(kn_file_map(path, &mapped));
    kn_file *file = file_of(mapped->data, mapped->size);
    kn_file_release(mapped);
    return file;
}

/* The files are too long for flip_everywhere. KILN_TEST_SEEDS tries more places. */
static void a_damaged_file_is_read_or_refused(void **state) {
    (void)state;
    const char *asked = getenv("KILN_TEST_SEEDS");
    size_t count = asked ? strtoul(asked, NULL, 10) : 400;
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_file *file = load(paths[i]);
        uint8_t *bytes = (uint8_t *)file->data;
        size_t refused = 0;
        for (size_t trial = 0; trial < count; trial++) {
            size_t at = trial * 7919 % file->size;
            uint8_t mask = (uint8_t)(1u << (trial + trial / file->size) % 8);
            bytes[at] ^= mask;
            kiln_status status = read_all(file);
            bytes[at] ^= mask;
            require(status != KILN_ERROR_MEMORY, "byte %zu: %s", at, kiln_last_error());
            refused += status != KILN_OK;
        }
        assert_true(refused > count / 4);
        free_file(file);
    }
}

static void any_allocation_of_the_reader_may_fail(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_file *file = load(paths[i]);
        starve_reader(file);
        free_file(file);
    }
}

/* Gives the file's bytes, unless `file` is NULL, and leaves nothing on disk. */
static kiln_status write_out(const kn_graph *graph, uint64_t split_above, kn_file **file) {
    char folder[] = "/tmp/netkiln-mindir-XXXXXX", path[64];
    require(mkdtemp(folder), "cannot make a folder");
    (void)snprintf(path, sizeof path, "%s/model.mindir", folder);
    kn_writer writer;
    kiln_status status = kn_writer_open(&writer, path);
    if (status == KILN_OK)
        status = kn_write_graph(graph, &(kn_write_options){.split_above = split_above}, &writer);
    if (status == KILN_OK && file)
        *file = load(writer.temporary_path);
    kn_writer_close(&writer);
    assert_int_equal(rmdir(folder), 0);
    return status;
}

static kn_graph *graph_of(const char *path) {
    kn_file *file;
    kn_graph *graph;
    assert_ok(kn_file_map(path, &file));
    assert_ok(kn_read_graph(file, &graph));
    kn_file_release(file);
    return graph;
}

static void any_allocation_of_the_writer_may_fail(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_graph *graph = graph_of(paths[i]);
        allocations_left = -1;
        for (int doomed = 0; allocations_left < 0; doomed += 1 + doomed / 50) {
            allocations_left = doomed;
            kn_alloc_set_hook(fail_one);
            kiln_status status = write_out(graph, i % 2, NULL);
            kn_alloc_set_hook(NULL);
            require(status == (allocations_left < 0 ? KILN_ERROR_MEMORY : KILN_OK),
                    "allocation %d: %s", doomed, kiln_last_error());
        }
        kn_graph_release(graph);
    }
}

static void no_part_of_a_written_file_passes_for_a_model(void **state) {
    (void)state;
    kn_graph *graph = graph_of(paths[0]);
    kn_file *file = NULL;
    assert_ok(write_out(graph, 0, &file));
    kn_graph_release(graph);
    assert_ok(read_all(file));
    while (file->size-- > 0)
        assert_int_equal(read_all(file), KILN_ERROR_FORMAT);
    free_file(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_damaged_file_is_read_or_refused),
        cmocka_unit_test(any_allocation_of_the_reader_may_fail),
        cmocka_unit_test(any_allocation_of_the_writer_may_fail),
        cmocka_unit_test(no_part_of_a_written_file_passes_for_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
