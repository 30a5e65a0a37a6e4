/* Label files, and names in another letter case, when memory runs out. What they give otherwise is
 * in tests/python/test_user_files.py. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/any_case.h"
#include "base/memory.h"
#include "support.h"
#include "vision/label_file.h"

static size_t allocations_left;

static bool fail_once(size_t size) {
    (void)size;
    return allocations_left-- != 0;
}

static kiln_status read_names(const char *path, kn_arena *arena, kn_notes *notes, json_t **list) {
    kn_file *file;
    const char *found = kn_path_in_any_case(arena, path, strlen(path) - strlen(".txt"), ".Txt");
    KN_TRY(found ? kn_file_map(found, &file) : KILN_ERROR_MEMORY);
    KN_TRY(kn_arena_defer(arena, kn_file_release, file));
    return kn_label_file_read(file, 2, arena, notes, list);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    static const char text[] = "1 cat\r\n\r\n2 dog";
    char path[] = "/tmp/netkiln-names-XXXXXX.txt";
    int descriptor = mkstemps(path, (int)strlen(".txt"));
    require(descriptor >= 0 && write(descriptor, text, strlen(text)) > 0, "cannot write %s", path);
    close(descriptor);
    kiln_status status = KILN_ERROR_MEMORY;
    size_t allowed = 0;
    for (; status == KILN_ERROR_MEMORY; allowed++) {
        kn_arena arena = {0};
        kn_notes notes = {0};
        json_t *list = NULL;
        allocations_left = allowed;
        kn_alloc_set_hook(fail_once);
        status = read_names(path, &arena, &notes, &list);
        kn_alloc_set_hook(NULL);
        if (status == KILN_OK) {
            assert_string_equal(kn_label_at(list, 1), "2 dog");
            assert_int_equal(notes.lines.count, 2); /* the blank line, and the numbers */
        }
        kn_arena_free(&notes.arena);
        kn_arena_free(&arena);
    }
    assert_int_equal(unlink(path), 0);
    assert_ok(status);
    assert_true(allowed > 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
