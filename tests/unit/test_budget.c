/* The limit on memory: the cap, the machine's room, and the count behind both. */
#include <ftw.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/budget.h"
#include "base/headroom.h"
#include "base/json.h"
#include "base/memory.h"
#include "support.h"

#define MIB ((int64_t)1 << 20)

static kiln_status status_of(const void *block) {
    return block ? KILN_OK : KILN_ERROR_MEMORY;
}

static int lift_cap(void **state) {
    (void)state;
    kn_budget_set_cap(NULL);
    return 0;
}

static void sizes_read_well(void **state) {
    (void)state;
    assert_string_equal(kn_size_text(0).text, "0 bytes");
    assert_string_equal(kn_size_text(1023).text, "1023 bytes");
    assert_string_equal(kn_size_text(1536).text, "1.5 KiB");
    assert_string_equal(kn_size_text(512 * MIB).text, "512 MiB");
    assert_string_equal(kn_size_text(5000000000).text, "4.7 GiB");
    assert_string_equal(kn_size_text(UINT64_MAX).text, "16 EiB");
}

static void the_cap_has_several_spellings(void **state) {
    (void)state;
    const char *good[] = {"2097152", "2048k", "2M", "2MB", "2Mi", "2MiB", "2mb"};
    for (size_t i = 0; i < KN_COUNT_OF(good); i++) {
        kn_budget_set_cap(good[i]);
        assert_ok(kn_budget_take(2 * MIB));
        assert_fails(kn_budget_take(1), KILN_ERROR_MEMORY, "of the 2 MiB that KILN_MAX_MEMORY");
        kn_budget_adjust(-2 * MIB);
    }
    const char *bad[] = {"0", "-1", "M", "1.5G", "2 G", "2X", "2GG", "lots"};
    for (size_t i = 0; i < KN_COUNT_OF(bad); i++) {
        kn_budget_set_cap(bad[i]);
        assert_fails(status_of(kn_alloc(1, 1)), KILN_ERROR_MEMORY, "KILN_MAX_MEMORY is not a size");
    }
    kn_budget_set_cap("99999999999999999999999999T");
    assert_ok(kn_budget_take(0));
}

static void every_kind_of_block_is_counted_and_given_back(void **state) {
    (void)state;
    kn_budget_set_cap("4M");
    void *zeroed = kn_alloc(MIB, 1), *aligned = kn_alloc_aligned(MIB);
    char *grown = kn_realloc(kn_strdup("kept"), MIB);
    require(zeroed && aligned && grown, "%s", kiln_last_error());
    const char *refusal = "3 MiB in use of the 4 MiB that KILN_MAX_MEMORY allows: cannot allocate";
    assert_fails(status_of(kn_alloc(2, MIB)), KILN_ERROR_MEMORY, refusal);
    assert_fails(status_of(kn_alloc_aligned(2 * MIB)), KILN_ERROR_MEMORY, "allocate 2 MiB");
    assert_fails(status_of(kn_realloc(grown, 3 * MIB)), KILN_ERROR_MEMORY, refusal);
    assert_string_equal(grown, "kept");
    kn_free(kn_realloc(grown, 16));
    kn_free(zeroed);
    kn_free(aligned);
    assert_int_equal(kn_budget_held(), 0);
}

static void *take_all(void *taken) {
    while (kn_budget_take(1024) == KILN_OK)
        *(int64_t *)taken += 1024;
    return NULL;
}

static void threads_share_the_cap(void **state) {
    (void)state;
    kn_budget_set_cap("32M");
    pthread_t threads[4];
    int64_t taken[KN_COUNT_OF(threads)] = {0}, total = 0;
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, take_all, &taken[i]), 0);
    for (size_t i = 0; i < KN_COUNT_OF(threads); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        total += taken[i];
    }
    assert_int_equal(total, 32 * MIB);
    kn_budget_adjust(-total);
    assert_int_equal(kn_budget_held(), 0);
}

/* Nothing is allocated here, as nothing is written to blocks that the kernel has only promised. */
static void the_machine_bounds_one_request_and_many(void **state) {
    (void)state;
    assert_fails(status_of(kn_alloc_aligned((size_t)1 << 47)), KILN_ERROR_MEMORY,
                 "cannot allocate 128 TiB");
    assert_fails(status_of(kn_alloc(SIZE_MAX, 2)), KILN_ERROR_MEMORY, " free of the ");
    int64_t total = 0, limit = kn_headroom_measure("/proc", "/nowhere", 0).limit;
    while (total <= 2 * limit && kn_budget_take(4 * MIB) == KILN_OK)
        total += 4 * MIB;
    kn_budget_adjust(-total);
    assert_in_range(total, 4 * MIB, limit);
    assert_non_null(strstr(kiln_last_error(), "cannot allocate 4 MiB"));
}

static void json_is_counted_before_it_is_parsed(void **state) {
    (void)state;
    char text[30001] = "[";
    for (size_t at = 1; at < sizeof text; at++)
        text[at] = "{},"[(at - 1) % 3];
    text[sizeof text - 1] = ']';
    kn_arena arena = {0};
    json_t *root;
    kn_budget_set_cap("1M");
    assert_fails(kn_json_parse(&arena, text, sizeof text, &root), KILN_ERROR_MEMORY,
                 "KILN_MAX_MEMORY");
    kn_budget_set_cap("4M");
    assert_ok(kn_json_parse(&arena, text, sizeof text, &root));
    assert_int_equal(json_array_size(root), 10000);
    kn_arena_free(&arena);
    assert_int_equal(kn_budget_held(), 0);
}

/* With NULL for `text`, makes a folder. */
static void put(const char *path, const char *text) {
    FILE *file = text ? fopen(path, "w") : NULL;
    require(text ? file && fputs(text, file) >= 0 && fclose(file) == 0 : mkdir(path, 0700) == 0,
            "cannot make %s", path);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void expect_room(int64_t held, int64_t free, int64_t limit, bool is_cgroup) {
    kn_headroom room = kn_headroom_measure(".", ".", held);
    assert_int_equal(room.free, free);
    assert_int_equal(room.limit, limit);
    assert_int_equal(room.is_cgroup, is_cgroup);
}

static void the_tightest_of_machine_and_cgroups_wins(void **state) {
    (void)state;
    char folder[] = "/tmp/netkiln-headroom-XXXXXX";
    require(mkdtemp(folder) && chdir(folder) == 0, "cannot make a folder");
    assert_true(kn_headroom_measure(".", ".", 0).free > 0);
    put("meminfo", "MemTotal: 1000 kB\nMemFree: 10 kB\nMemAvailable: 600 kB\n"
                   "SwapTotal: 200 kB\nSwapFree: 100 kB\n");
    put("self", NULL);
    put("self/status", "Name:\tRssAnon:9\nRssAnon:\t 2 kB\nVmSwap:\t 1 kB\n");
    expect_room(3072, 716800, 1228800, false);
    expect_room(5000, 716800 - (5000 - 3072), 1228800, false);

    put("self/cgroup", "0::/pod/app\n");
    put("pod", NULL);
    put("pod/app", NULL);
    put("pod/app/memory.max", "max\n");
    put("pod/memory.max", "500000\n");
    put("pod/memory.current", "400000\n");
    put("pod/memory.stat", "anon 1\ninactive_file 20000\nactive_file 3000\nslab_reclaimable 400\n");
    expect_room(0, 123400, 500000, true);
    expect_room(1000000, 0, 500000, true);

    /* In a container the path is the host's, and the mount's root holds the limit. */
    put("self/cgroup", "4:memory:/docker/abc\n3:cpu:/\n");
    put("memory", NULL);
    put("memory/memory.limit_in_bytes", "9223372036854771712\n");
    expect_room(0, 716800, 1228800, false);
    put("memory/memory.limit_in_bytes", "300000\n");
    put("memory/memory.usage_in_bytes", "290000\n");
    put("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 5000\ntotal_active_file 600\n");
    expect_room(0, 15600, 300000, true);
    assert_int_equal(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_well),
        cmocka_unit_test_teardown(the_cap_has_several_spellings, lift_cap),
        cmocka_unit_test_teardown(every_kind_of_block_is_counted_and_given_back, lift_cap),
        cmocka_unit_test_teardown(threads_share_the_cap, lift_cap),
        cmocka_unit_test(the_machine_bounds_one_request_and_many),
        cmocka_unit_test_teardown(json_is_counted_before_it_is_parsed, lift_cap),
        cmocka_unit_test(the_tightest_of_machine_and_cgroups_wins),
    };
    return cmocka_run_group_tests(tests, lift_cap, NULL);
}
