/* Eight threads on one model or one plan. `make tsan` runs this under ThreadSanitizer. A thread
 * counts its faults and does not assert, because cmocka is for one thread. */
#include <pthread.h>
#include <string.h>

#include "runtime/schedule.h"
#include "subjects.h"

enum { THREADS = 8, SHAPES = KN_ROUTINE_SCHEDULES + 6, WORKERS = 3 };

typedef struct crowd {
    kiln_model *model;
    kiln_plan *plan;
    kiln_mode mode;
    int shapes;
    kiln_tensor *inputs[SHAPES], *outputs[SHAPES];
    pthread_barrier_t start;
    atomic_int arrivals, faults;
} crowd;

static bool runs_right(const crowd *self, kiln_session *session, int shape) {
    if (kiln_session_set_state(session, NULL) != KILN_OK ||
        kiln_session_run(session, &self->inputs[shape], 1) != KILN_OK)
        return false;
    const kiln_tensor *ours = kiln_session_output(session, 0), *right = self->outputs[shape];
    return kn_type_equal(&ours->type, &right->type) &&
           memcmp(ours->data, right->data, kn_type_bytes(&right->type)) == 0;
}

/* All begin on a cold plan, in pairs at the same shape. Then they drift through more shapes than
 * the plan keeps, so that one evicts the schedule that another is running. The last to finish frees
 * the plan. */
static void *use_the_plan(void *argument) {
    crowd *self = argument;
    int number = self->arrivals++;
    kiln_session *session;
    self->faults += kiln_session_create(self->plan, &session) != KILN_OK;
    pthread_barrier_wait(&self->start);
    if (number == 0)
        kiln_plan_release(self->plan);
    for (int i = 0; session && i < self->shapes; i++) {
        self->faults += !runs_right(self, session, (number / 2 * 17 + i) % self->shapes);
        char *json = NULL;
        if (i == number)
            self->faults += kiln_plan_describe(self->plan, &json) != KILN_OK;
        kiln_string_free(json);
    }
    kiln_session_free(session);
    return NULL;
}

/* Plans of one model share its graph and weights. */
static void *use_the_model(void *argument) {
    crowd *self = argument;
    int number = self->arrivals++;
    kiln_plan *plan;
    kiln_session *session = NULL;
    char *report = NULL;
    pthread_barrier_wait(&self->start);
    const kiln_plan_options *options =
        KILN_OPTIONS(kiln_plan_options, .mode = self->mode, .threads = 2);
    self->faults += kiln_plan_create(self->model, options, &plan) != KILN_OK ||
                    kiln_session_create(plan, &session) != KILN_OK ||
                    !runs_right(self, session, number % self->shapes);
    const kiln_compare_options *comparing =
        KILN_OPTIONS(kiln_compare_options, .inputs = self->inputs, .input_count = 1, .threads = 1);
    self->faults += kiln_model_compare(self->model, self->model, comparing, &report) != KILN_OK ||
                    !strstr(report, "\"agree\": true");
    kiln_string_free(report);
    kiln_session_free(session);
    kiln_plan_release(plan);
    return NULL;
}

static void gather(const program *subject, kiln_mode mode, int shapes, void *(*work)(void *)) {
    crowd self = {.mode = mode, .shapes = shapes};
    assert_ok(record_program(subject, &self.model));
    for (int i = 0; i < shapes; i++) {
        self.inputs[i] = input_for(subject, i);
        self.outputs[i] = expected_output(self.model, mode, self.inputs[i]);
    }
    if (work == use_the_plan)
        assert_ok(kiln_plan_create(
            self.model, KILN_OPTIONS(kiln_plan_options, .mode = mode, .threads = WORKERS),
            &self.plan));
    pthread_t threads[THREADS];
    assert_int_equal(pthread_barrier_init(&self.start, NULL, THREADS), 0);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &self), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&self.start);
    require(!self.faults, "%s in mode %d: %d faults", subject->name, mode, self.faults);
    for (int i = 0; i < shapes; i++) {
        kiln_tensor_release(self.inputs[i]);
        kiln_tensor_release(self.outputs[i]);
    }
    kiln_model_free(self.model);
}

static const program *const subjects[] = {&convolutions, &attention, &stateful};

static void threads_pack_run_and_evict_on_one_plan(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(subjects); i++)
        for (kiln_mode mode = KILN_MODE_FAST; mode <= KILN_MODE_REFERENCE; mode++)
            gather(subjects[i], mode, mode == KILN_MODE_FAST ? SHAPES : THREADS, use_the_plan);
}

static void threads_plan_and_compare_one_model(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(subjects); i++)
        gather(subjects[i], KILN_MODE_FAST, 2, use_the_model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_pack_run_and_evict_on_one_plan),
        cmocka_unit_test(threads_plan_and_compare_one_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
