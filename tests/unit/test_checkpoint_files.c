/* The frameworks' own files under damage, and pickles that no pickler would write. */
#include "damage.h"

#include <glob.h>
#include <string.h>

#include "base/buffer.h"
#include "formats/formats.h"

static kn_file *copy_of(const char *path) {
    kn_file *mapped;
    assert_ok(kn_file_map(path, &mapped));
    kn_file *file = file_of(mapped->data, mapped->size);
    kn_file_release(mapped);
    return file;
}

static void for_each_file(void (*check)(kn_file *file)) {
    glob_t found;
    assert_int_equal(glob(TEST_DATA "/checkpoints/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        kn_file *file = copy_of(found.gl_pathv[i]);
        check(file);
        free_file(file);
    }
    globfree(&found);
}

static size_t count_tensors(kn_file *file) {
    kiln_dict *weights;
    assert_ok(kn_read_weights(file, &weights));
    size_t count = kiln_dict_count(weights);
    kiln_dict_free(weights);
    return count;
}

/* Two cuts cannot be seen: between the entries of a .ckpt, and in the zeros that end a tar. */
static void truncate_everywhere(kn_file *whole) {
    const kn_format *format = kn_format_of(whole);
    size_t count = count_tensors(whole), end = whole->size, unseen = 0;
    while (whole->data[end - 1] == 0 && memcmp(whole->data, "././@Pax", 8) == 0)
        end--;
    for (size_t size = 1; size < end; size++) {
        kn_file *file = file_of(whole->data, size);
        if (read_all(file) == KILN_OK)
            unseen++;
        else if (kn_format_of(file) == format)
            require(strstr(kiln_last_error(), "truncated"), "%zu: %s", size, kiln_last_error());
        else
            require(size < (end == whole->size ? 64 : 1536), "%zu: %s", size, kiln_last_error());
        free_file(file);
    }
    assert_true(unseen <= (strcmp(format->name, "ckpt") == 0 ? count + 1 : 0));
}

static void a_file_cut_at_any_length_is_called_truncated(void **state) {
    (void)state;
    for_each_file(truncate_everywhere);
}

static void a_changed_byte_is_read_or_refused(void **state) {
    (void)state;
    for_each_file(flip_everywhere);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for_each_file(starve_reader);
}

static void the_trailer_catches_every_changed_byte(void **state) {
    (void)state;
    kn_file *file = copy_of(TEST_DATA "/checkpoints/mindspore_crc.ckpt");
    uint8_t *bytes = (uint8_t *)file->data;
    for (size_t at = 0; at < file->size; at++) {
        bytes[at] ^= 1;
        require(read_all(file) != KILN_OK, "byte %zu", at);
        bytes[at] ^= 1;
    }
    free_file(file);
}

static void weights_stay_in_the_file(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {TEST_DATA "/checkpoints/torch_zip.pth", "state_dict.part"},
        {TEST_DATA "/checkpoints/torch_legacy.pth", "state_dict.part"},
        {TEST_DATA "/checkpoints/torch_tar.pth", "part"},
        {TEST_DATA "/checkpoints/paddle_4.pdparams", "bfloat16"},
        {TEST_DATA "/checkpoints/paddle_nested.pdparams", "model.float32"},
        {TEST_DATA "/checkpoints/mindspore_crc.ckpt", "float32"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        kn_file *file = copy_of(cases[i][0]);
        kiln_dict *weights;
        assert_ok(kn_read_weights(file, &weights));
        uintptr_t data = (uintptr_t)kiln_tensor_data(kiln_dict_find(weights, cases[i][1]));
        require(data - (uintptr_t)file->data < file->size, "%s was copied", cases[i][0]);
        kiln_dict_free(weights);
        free_file(file);
    }
}

/* Protocol 0, as Python 2 wrote it: the uint8 array [1, 10]. */
#define ARRAY                                                                                      \
    "cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(L2L\ntcnumpy\n"   \
    "dtype\n(S'u1'\nI0\nI1\ntRI00\nS'\\x01\\n'\ntb"

static kn_file *repeated(const char *start, const char *middle, int count, const char *end) {
    kn_buffer text = {0};
    kn_buffer_printf(&text, "\x80\x02%s", start);
    for (int i = 0; i < count; i++)
        kn_buffer_printf(&text, "%s", middle);
    kn_buffer_printf(&text, "%s.", end);
    assert_ok(kn_buffer_status(&text));
    kn_file *file = file_of(text.data, text.size);
    kn_buffer_free(&text);
    return file;
}

static void the_text_opcodes_are_read_and_survive_damage(void **state) {
    (void)state;
    kn_file *file = repeated("(dp0\nV\\u5c42\xE9\n" ARRAY "p1\nsI-3\n(lg1\naF0.5\nag0\nasS'old'\n"
                             "(imodule\nClass\n(dS'w'\ng1\nsbs",
                             "", 0, "");
    kiln_dict *weights;
    assert_ok(kn_read_weights(file, &weights));
    assert_int_equal(kiln_dict_count(weights), 3);
    assert_string_equal(kiln_dict_name(weights, 0), "层é");
    assert_string_equal(kiln_dict_name(weights, 1), "-3.0");
    assert_memory_equal(kiln_tensor_data(kiln_dict_find(weights, "old.w")), "\1\n", 2);
    kiln_dict_free(weights);
    flip_everywhere(file);
    starve_reader(file);
    free_file(file);
}

static void check_refused(kn_file *file, kiln_status status, const char *text) {
    assert_fails(read_all(file), status, text);
    free_file(file);
}

static void nesting_and_sharing_are_bounded(void **state) {
    (void)state;
    const char *wrap = "\x85", *twice = "2\x86"; /* x = (x,) and x = (x, x) */
    check_refused(repeated(ARRAY, wrap, 100000, ""), KILN_ERROR_UNSUPPORTED, "nested more than");
    check_refused(repeated(ARRAY, twice, 100, ""), KILN_ERROR_UNSUPPORTED, "too many names");
    check_refused(repeated("", "(", 100000, "N"), KILN_ERROR_FORMAT, "stops too early");
    check_refused(repeated("Nr\xFF\xFF\xFF\xFF", "", 0, ""), KILN_ERROR_FORMAT, "no tensors");

    kn_file *file = repeated("N", twice, 100, ARRAY "\x86");
    assert_int_equal(count_tensors(file), 1);
    free_file(file);
    file = repeated(ARRAY, twice, 10, "");
    assert_int_equal(count_tensors(file), 1024);
    free_file(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_cut_at_any_length_is_called_truncated),
        cmocka_unit_test(a_changed_byte_is_read_or_refused),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(the_trailer_catches_every_changed_byte),
        cmocka_unit_test(weights_stay_in_the_file),
        cmocka_unit_test(the_text_opcodes_are_read_and_survive_damage),
        cmocka_unit_test(nesting_and_sharing_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
