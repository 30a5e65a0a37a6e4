/* Paddle's programs and AIR files under damage and failing allocations. */
#include "damage.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/memory.h"
#include "formats/formats.h"

static const char *const programs[] = {TEST_DATA "/paddle/sample.json",
                                       TEST_DATA "/paddle/sample.pdmodel"};

/* Under its real path, so that its weights are found. */
static kn_file *copy_of(const char *path) {
    kn_file *mapped;
    assert_ok(kn_file_map(path, &mapped));
    kn_file *file = file_of(mapped->data, mapped->size);
    file->path = (char *)path;
    kn_file_release(mapped);
    return file;
}

/* One change to every other byte, where flip_everywhere would take too long. */
static void change_bytes(kn_file *file) {
    uint8_t *bytes = (uint8_t *)file->data;
    size_t refused = 0;
    assert_ok(read_all(file));
    for (size_t at = 0; at < file->size; at += 2) {
        uint8_t mask = (uint8_t)(1u << at % 3);
        bytes[at] ^= mask;
        kiln_status status = read_all(file);
        bytes[at] ^= mask;
        require(status != KILN_ERROR_MEMORY, "byte %zu: %s", at, kiln_last_error());
        refused += status != KILN_OK;
    }
    assert_true(refused > file->size / 40);
}

/* What follows the graph in a protobuf file says nothing about it. */
static void cut_everywhere(kn_file *whole) {
    size_t unseen = 0;
    for (size_t size = 1; size < whole->size; size += 5) {
        kn_file *file = file_of(whole->data, size);
        file->path = whole->path;
        unseen += read_all(file) == KILN_OK;
        free_file(file);
    }
    assert_true(unseen <= 8);
}

static void check(kn_file *file) {
    change_bytes(file);
    cut_everywhere(file);
    starve_reader(file);
    free_file(file);
}

static void a_damaged_program_is_read_or_refused(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(programs); i++)
        check(copy_of(programs[i]));
}

static kiln_status write_air(const kn_graph *graph, const char *path) {
    kn_writer writer;
    kiln_status status = kn_writer_open(&writer, path);
    if (status == KILN_OK)
        status = kn_write_graph(graph, &(kn_write_options){0}, &writer);
    if (status == KILN_OK)
        status = kn_writer_commit(&writer);
    kn_writer_close(&writer);
    return status;
}

static void air_survives_damage_and_failing_allocations(void **state) {
    (void)state;
    char path[] = "sample-XXXXXX.air";
    assert_int_equal(close(mkstemps(path, 4)), 0);
    kn_file *source = copy_of(programs[0]);
    kn_graph *graph;
    assert_ok(kn_read_graph(source, &graph));
    kiln_status status = KILN_ERROR_MEMORY;
    for (int allowed = 0; status == KILN_ERROR_MEMORY; allowed++) {
        allocations_left = allowed;
        kn_alloc_set_hook(fail_one);
        status = write_air(graph, path);
        kn_alloc_set_hook(NULL);
    }
    assert_ok(status);
    kn_graph_release(graph);
    free_file(source);
    kn_file *file = copy_of(path);
    assert_int_equal(unlink(path), 0);
    check(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_damaged_program_is_read_or_refused),
        cmocka_unit_test(air_survives_damage_and_failing_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
