/* The export transaction with side files, and programs in ONNX under damage and scarce memory. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "damage.h"

static char folder[] = "netkiln-test-XXXXXX";

static int enter_folder(void **state) {
    (void)state;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int leave_folder(void **state) {
    (void)state;
    return chdir("..") || rmdir(folder);
}

static void assert_nothing_is_left(void) {
    assert_int_equal(leave_folder(NULL), 0);
    assert_int_equal(mkdir(folder, 0700) || chdir(folder), 0);
}

static void assert_holds(const char *path, const char *text) {
    kn_file *file;
    assert_ok(kn_file_map(path, &file));
    assert_int_equal(file->size, strlen(text));
    assert_memory_equal(file->data, text, file->size);
    kn_file_release(file);
}

/* The main file, and then each side file, all with the same contents. */
static void stage(kn_writer *writer, const char *text, const char *const *sides) {
    assert_ok(kn_writer_open(writer, "graph"));
    kn_writer_write(writer, text, strlen(text));
    for (kn_writer *side; *sides; sides++) {
        assert_ok(kn_writer_add_side(writer, *sides, &side));
        kn_writer_write(side, text, strlen(text));
    }
    assert_ok(kn_writer_flush(writer));
}

static void a_staged_model_sees_its_own_side_files_alone(void **state) {
    (void)state;
    kn_writer writer;
    stage(&writer, "old", (const char *[]){"data", "other", NULL});
    assert_ok(kn_writer_commit(&writer));
    kn_writer_close(&writer);

    kn_file *model, *side;
    stage(&writer, "newer", (const char *[]){"data", NULL});
    assert_ok(kn_writer_map(&writer, &model));
    assert_ok(kn_file_map_beside(model, "data", &side));
    assert_int_equal(side->size, 5);
    kn_file_release(side);
    assert_fails(kn_file_map_beside(model, "other", &side), KILN_ERROR_IO, "was not written");
    kn_file_release(model);
    kn_writer_close(&writer);
    assert_holds("data", "old");
    assert_int_equal(unlink("graph") || unlink("data") || unlink("other"), 0);
    assert_nothing_is_left();
}

static void a_commit_that_fails_halfway_puts_the_old_files_back(void **state) {
    (void)state;
    kn_writer writer;
    stage(&writer, "old", (const char *[]){"data", NULL});
    assert_ok(kn_writer_commit(&writer));
    kn_writer_close(&writer);

    stage(&writer, "new", (const char *[]){"data", "made/data_0", "too/deep/data_1", NULL});
    assert_fails(kn_writer_commit(&writer), KILN_ERROR_IO, "cannot write too/deep/data_1");
    kn_writer_close(&writer);
    assert_holds("graph", "old");
    assert_holds("data", "old");
    assert_int_equal(unlink("graph") || unlink("data"), 0);
    assert_nothing_is_left();
}

static kiln_value *is_early(kiln_net *net, void *context, kiln_value *const *arguments,
                            size_t count) {
    (void)context;
    (void)count;
    return kiln_less(kiln_item(arguments[0], 0), kiln_integer(net, 2));
}

static kiln_value *layer(kiln_net *net, void *weight, kiln_value *const *arguments, size_t count) {
    (void)count;
    return kiln_op(net, "MatMul", KILN_VALUES(arguments[0], kiln_weight(net, "w", weight)), NULL);
}

static kiln_value *trip(kiln_net *net, void *context, kiln_value *const *arguments, size_t count) {
    (void)context;
    (void)count;
    kiln_value *x = kiln_call(arguments[0], KILN_VALUES(kiln_item(arguments[2], 1)));
    kiln_value *number = kiln_sub(kiln_item(arguments[2], 0), kiln_integer(net, -1));
    return kiln_tuple(net, KILN_VALUES(number, kiln_assign(arguments[1], x)));
}

/* A loop that calls a function with a weight, and assigns a parameter. */
static kiln_model *program(int64_t width) {
    kiln_net *net;
    kiln_model *model;
    kiln_tensor *weight, *initial;
    assert_ok(kiln_tensor_random(KILN_FLOAT32, 2, (int64_t[]){width, width}, 1, &weight));
    assert_ok(kiln_tensor_random(KILN_FLOAT32, 1, &width, 2, &initial));
    assert_ok(kiln_net_create(NULL, &net));
    kiln_value *last = kiln_parameter(net, "last", initial);
    kiln_value *start =
        kiln_tuple(net, KILN_VALUES(kiln_input(net, "n", KILN_INT64, ""), kiln_load(last)));
    kiln_value *dense = kiln_function(net, "layer", layer, weight, NULL, 0);
    kiln_value *end =
        kiln_while(kiln_function(net, "is_early", is_early, NULL, NULL, 0),
                   kiln_function(net, "trip", trip, NULL, KILN_VALUES(dense, last)), start);
    kiln_output(net, "y", kiln_call(dense, KILN_VALUES(kiln_item(end, 1))));
    assert_ok(kiln_net_finish(net, &model));
    kiln_net_free(net);
    kiln_tensor_release(weight);
    kiln_tensor_release(initial);
    return model;
}

static void any_allocation_of_a_split_float16_export_may_fail(void **state) {
    (void)state;
    kiln_model *model = program(24);
    assert_int_equal(setenv("KILN_SPLIT_BYTES", "1", 1), 0);
    allocations_left = -1;
    for (int doomed = 0; allocations_left < 0; doomed += 1 + doomed / 50) {
        allocations_left = doomed;
        kn_alloc_set_hook(fail_one);
        kiln_status status = kiln_model_export(
            model, "a.onnx", KILN_OPTIONS(kiln_export_options, .threads = 1, .fp16 = true), NULL);
        kn_alloc_set_hook(NULL);
        require(status == KILN_OK || (status == KILN_ERROR_MEMORY && allocations_left < 0),
                "allocation %d: %s", doomed, kiln_last_error());
        if (status == KILN_OK)
            assert_int_equal(unlink("a.onnx") || unlink("a.onnx.data"), 0);
        assert_nothing_is_left();
    }
    assert_int_equal(unsetenv("KILN_SPLIT_BYTES"), 0);
    kiln_model_free(model);
}

static void a_damaged_program_is_read_or_refused(void **state) {
    (void)state;
    kiln_model *model = program(2);
    assert_ok(kiln_model_export(model, "a.onnx", NULL, NULL));
    kiln_model_free(model);
    kn_file *mapped;
    assert_ok(kn_file_map("a.onnx", &mapped));
    kn_file *file = file_of(mapped->data, mapped->size);
    kn_file_release(mapped);
    assert_int_equal(unlink("a.onnx"), 0);
    starve_reader(file);
    flip_everywhere(file);
    kn_arena_free(&file->notes.arena);
    free_file(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_staged_model_sees_its_own_side_files_alone),
        cmocka_unit_test(a_commit_that_fails_halfway_puts_the_old_files_back),
        cmocka_unit_test(any_allocation_of_a_split_float16_export_may_fail),
        cmocka_unit_test(a_damaged_program_is_read_or_refused),
    };
    return cmocka_run_group_tests(tests, enter_folder, leave_folder);
}
