/* Memory does not grow with the number of runs. */
#include <stdlib.h>
#include <unistd.h>

#include "base/testing.h"
#include "heap.h"
#include "runtime/schedule.h"
#include "subjects.h"

enum { RUNS = 100000, FEW_SHAPES = 4, MANY_SHAPES = KN_ROUTINE_SCHEDULES + 2 };

static size_t requested;

static bool count_request(size_t size) {
    (void)size;
    requested++;
    return true;
}

static long resident_kib(void) {
    char line[128] = "", *second;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && !fgets(line, sizeof line, file))
        line[0] = '\0';
    if (file)
        (void)fclose(file);
    (void)strtol(line, &second, 10);
    return strtol(second, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

static void run_rounds(runner *self, kiln_tensor **inputs, int shapes, int rounds) {
    for (int i = 0; i < rounds * shapes; i++) {
        kiln_dict *outputs = NULL;
        assert_ok(self->session ? kiln_session_run(self->session, &inputs[i % shapes], 1)
                                : run_once(self, &inputs[i % shapes], &outputs));
        kiln_dict_free(outputs);
    }
}

/* A way that allocates on each run is slow, and gets fewer runs unless $KILN_ALL_FAULTS is set. The
 * allocator may round the same request differently, so then it gets four bytes for each run,
 * where the smallest leak would be sixteen. */
static void check_flat(const program *subject, way how, int shapes, bool allocates) {
    int runs = getenv("KILN_ALL_FAULTS")           ? RUNS
               : allocates || KN_ADDRESS_SANITIZER ? RUNS / 50
                                                   : RUNS;
    runner self;
    kiln_tensor *inputs[MANY_SHAPES];
    assert_ok(open_runner(subject, how, &self));
    for (int i = 0; i < shapes; i++)
        inputs[i] = input_for(subject, i);
    run_rounds(&self, inputs, shapes, 3);
    long resident = resident_kib();
    size_t before = heap_live_bytes();
    requested = 0;
    heap_set_hook(count_request);
    run_rounds(&self, inputs, shapes, (int)kn_ceil_div(runs, shapes));
    heap_set_hook(NULL);
    size_t after = heap_live_bytes();
    print_message("%s, %s, %d shapes, %d runs: heap %zu to %zu bytes, resident %ld to %ld KiB\n",
                  subject->name, way_names[how], shapes, runs, before, after, resident,
                  resident_kib());
    require(allocates || !requested, "%zu allocations in warm runs", requested);
    require(after <= before + (allocates ? 4 * (size_t)runs : 0), "the heap has grown");
    for (int i = 0; i < shapes; i++)
        kiln_tensor_release(inputs[i]);
    close_runner(&self);
}

static void warm_runs_allocate_nothing(void **state) {
    (void)state;
    check_flat(&convolutions, FAST, FEW_SHAPES, false);
    check_flat(&attention, EXACT, FEW_SHAPES, false);
    check_flat(&stateful, FAST, FEW_SHAPES, false);
}

/* Taken in turn, more shapes than a plan keeps make every run compile and evict. */
static void endless_shapes_do_not_grow_the_plan(void **state) {
    (void)state;
    check_flat(&convolutions, FAST, MANY_SHAPES, true);
    check_flat(&stateful, FAST, MANY_SHAPES, true);
}

static void eager_runs_give_back_what_they_take(void **state) {
    (void)state;
    check_flat(&convolutions, TUNED_NET, FEW_SHAPES, true);
    check_flat(&stateful, TUNED_NET, FEW_SHAPES, true);
    check_flat(&stateful, EAGER, FEW_SHAPES, true);
    check_flat(&stateful, REFERENCE, FEW_SHAPES, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warm_runs_allocate_nothing),
        cmocka_unit_test(endless_shapes_do_not_grow_the_plan),
        cmocka_unit_test(eager_runs_give_back_what_they_take),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
