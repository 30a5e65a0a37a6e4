/* An export meets a full disk, Ctrl-C or SIGKILL before each call that changes a file. The model at
 * the destination is then the old one or the new one, whole, and nothing piles up beside it. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "calls.h"
#include "scratch.h"
#include "subjects.h"

typedef struct target {
    const char *path;
    bool is_split;
} target;

static const target targets[] = {
    {"out/a.onnx", true}, {"out/a.mindir", true}, {"out/a.onnx"},
    {"out/a.mindir"},     {"out/a.air"},          {"out/a.safetensors"},
    {"out/a.ckpt"},       {"out/a.pdparams"},     {"out/a.npz"},
};

enum { OLD, NEW };
static kiln_model *models[2];

static kiln_status export_to(const target *to, int which) {
    if (to->is_split ? setenv("KILN_SPLIT_BYTES", "1", 1) : unsetenv("KILN_SPLIT_BYTES"))
        return KILN_ERROR_MEMORY;
    return kiln_model_export(models[which], to->path,
                             KILN_OPTIONS(kiln_export_options, .skip_verify = true), NULL);
}

typedef struct outcomes {
    contents of[2];
} outcomes;

static outcomes learn(const target *to) {
    outcomes right;
    for (int which = OLD; which <= NEW; which++) {
        empty_folder("out");
        assert_ok(export_to(to, which));
        right.of[which] = contents_of("out");
    }
    assert_int_equal(right.of[OLD].entries > 1, to->is_split);
    assert_int_not_equal(right.of[OLD].checksum, right.of[NEW].checksum);
    return right;
}

/* And nothing else. */
static bool holds(const outcomes *right, int which) {
    return contents_of("out").checksum == right->of[which].checksum;
}

static void start_from_old(const target *to) {
    empty_folder("out");
    assert_ok(export_to(to, OLD));
}

/* What a reader does first. */
static void touch(const char *path) {
    kn_file *file;
    assert_ok(kn_file_map(path, &file));
    kn_file_release(file);
}

static void check_full_disk(const target *to, mishap plan) {
    outcomes right = learn(to);
    int failures = 0;
    for (bool struck = true; struck;) {
        start_from_old(to);
        plan.call++;
        plan_mishap(plan);
        kiln_status status = export_to(to, NEW);
        struck = mishap_has_struck();
        plan_mishap((mishap){0});
        if (status != KILN_OK)
            assert_fails(status, KILN_ERROR_IO, "cannot write out/a");
        /* On a disk that stays full, even the renames that undo the damage may fail. */
        if (plan.lasts && status != KILN_OK && strstr(kiln_last_error(), "the old files are in"))
            touch(to->path);
        require(holds(&right, status == KILN_OK ? NEW : OLD), "%s, full at call %d: %s", to->path,
                plan.call, kiln_last_error());
        failures += status != KILN_OK;
    }
    assert_true(failures >= 4);
}

static void a_full_disk_leaves_the_old_model(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(targets); i++) {
        check_full_disk(&targets[i], (mishap){0});
        check_full_disk(&targets[i], (mishap){.lasts = true});
        check_full_disk(&targets[i], (mishap){.lacks_nameless_files = true});
    }
}

static pid_t start_export(const target *to, int which, mishap plan) {
    pid_t child = fork();
    require(child >= 0, "cannot fork");
    if (child > 0)
        return child;
    (void)signal(SIGINT, SIG_DFL);
    plan_mishap(plan);
    _exit(export_to(to, which) != KILN_OK);
}

/* Whether the signal came before the end. */
static bool finish_export(pid_t child, int signal) {
    int status;
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    int came = WIFSIGNALED(status) ? WTERMSIG(status) : WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
    require(status == 0 || (came && came == signal), "the export ended with status %#x", status);
    return came;
}

static size_t count_matches(const char *pattern) {
    glob_t found;
    size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static bool has_nameless_files(void) {
    kn_writer writer;
    assert_ok(kn_writer_open(&writer, "probe"));
    bool is_nameless = writer.is_nameless;
    kn_writer_close(&writer);
    return is_nameless;
}

static void need_nameless_files(void) {
    if (has_nameless_files())
        return;
    print_message("skipped: this file system has no nameless files, or /proc is not mounted\n");
    skip();
}

/* With no handler, as in a program that embeds the library. */
static void ctrl_c_leaves_one_model_and_nothing_else(void **state) {
    (void)state;
    need_nameless_files();
    for (const target *to = targets; to < targets + KN_COUNT_OF(targets); to++) {
        outcomes right = learn(to);
        mishap plan = {.signal = SIGINT};
        for (bool struck = true; struck;) {
            start_from_old(to);
            plan.call++;
            struck = finish_export(start_export(to, NEW, plan), SIGINT);
            require(holds(&right, NEW) || (struck && holds(&right, OLD)), "%s, Ctrl-C at call %d",
                    to->path, plan.call);
        }
        assert_true(plan.call > 4);
    }
}

/* Opens a writer on the destination, as the next export does, and writes nothing. */
static void begin_another_export(const target *to) {
    kn_writer writer;
    assert_ok(kn_writer_open(&writer, to->path));
    kn_writer_close(&writer);
}

static void a_kill_leaves_one_model_and_the_next_export_tidies_up(void **state) {
    (void)state;
    need_nameless_files();
    for (const target *to = targets; to < targets + KN_COUNT_OF(targets); to++) {
        outcomes right = learn(to);
        mishap plan = {.signal = SIGKILL};
        int untidy = 0;
        for (bool struck = true; struck;) {
            start_from_old(to);
            plan.call++;
            struck = finish_export(start_export(to, NEW, plan), SIGKILL);
            untidy += count_matches("out/.netkiln-*") > 0;
            require(to->is_split || access(to->path, F_OK) == 0, "%s is gone", to->path);
            touch(to->path);
            begin_another_export(to);
            require(holds(&right, NEW) || (struck && holds(&right, OLD)), "%s, killed at call %d",
                    to->path, plan.call);
        }
        if (!to->is_split) /* only between getting a name and the rename */
            assert_int_equal(untidy, 1);
    }
}

/* The second export finds what the first left, and is killed at each point of its own. */
static void a_kill_while_tidying_up_loses_nothing(void **state) {
    (void)state;
    need_nameless_files();
    const target *to = &targets[1];
    outcomes right = learn(to);
    mishap first = {.signal = SIGKILL};
    for (bool is_halfway = false; !is_halfway;) { /* until the new weights lie there alone */
        start_from_old(to);
        first.call++;
        assert_true(finish_export(start_export(to, NEW, first), SIGKILL));
        is_halfway = count_matches("out/.netkiln-*.old/*/data_0") && count_matches("out/*/data_0");
    }
    for (mishap second = {1, SIGKILL}; second.call < 10; second.call++) {
        start_from_old(to);
        assert_true(finish_export(start_export(to, NEW, first), SIGKILL));
        assert_true(finish_export(start_export(to, NEW, second), SIGKILL));
        begin_another_export(to);
        require(holds(&right, OLD), "killed at calls %d and %d", first.call, second.call);
    }
}

static void age_temporaries(void) {
    glob_t found;
    assert_int_equal(glob("out/.netkiln-*.tmp", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        assert_int_equal(utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[2]){{1}, {1}}, 0),
                         0);
    globfree(&found);
}

static void on_a_network_disk_only_old_and_abandoned_files_are_swept(void **state) {
    (void)state;
    const target *to = &targets[2];
    outcomes right = learn(to);
    assert_true(finish_export(start_export(to, OLD, (mishap){3, SIGKILL, false, true}), SIGKILL));
    plan_mishap((mishap){.lacks_nameless_files = true});
    kn_writer alive;
    assert_ok(kn_writer_open(&alive, "out/other"));
    assert_int_equal(count_matches("out/.netkiln-*.tmp"), 2);
    age_temporaries();
    begin_another_export(to);
    assert_int_equal(count_matches("out/.netkiln-*.tmp"), 1);
    assert_int_equal(access(alive.temporary_path, F_OK), 0);
    kn_writer_close(&alive);
    plan_mishap((mishap){0});
    assert_true(holds(&right, NEW));
}

/* Returns once the child has ended or waits for a lock. */
static void await_end_or_lock(pid_t child) {
    char waiter[32];
    (void)snprintf(waiter, sizeof waiter, " WRITE %d ", (int)child);
    for (bool waits = false; !waits; usleep(500)) {
        siginfo_t ended = {0};
        if (waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid)
            return;
        char line[256];
        FILE *locks = fopen("/proc/locks", "r");
        waits = !locks;
        while (!waits && fgets(line, sizeof line, locks))
            waits = strstr(line, "->") && strstr(line, waiter);
        if (locks)
            (void)fclose(locks);
    }
}

/* One stands still at each point in turn while the other goes as far as it can. */
static void two_exports_to_one_path_never_mix_their_files(void **state) {
    (void)state;
    need_nameless_files();
    if (!count_matches("/proc/locks")) {
        print_message("skipped: without /proc/locks, nothing shows that a process waits\n");
        skip();
    }
    for (const target *to = targets; to->is_split; to++) {
        outcomes right = learn(to);
        for (mishap plan = {1, SIGSTOP};; plan.call++) {
            start_from_old(to);
            pid_t first = start_export(to, NEW, plan);
            if (!finish_export(first, SIGSTOP))
                break;
            pid_t second = start_export(to, OLD, (mishap){0});
            await_end_or_lock(second);
            assert_int_equal(kill(first, SIGCONT), 0);
            finish_export(first, 0);
            finish_export(second, 0);
            require(holds(&right, OLD) || holds(&right, NEW), "%s, overtaken at call %d", to->path,
                    plan.call);
        }
    }
}

static void overtake_the_reader(const char *path) {
    if (!kn_path_has_extension(path, ".data"))
        return;
    plan_mishap((mishap){0});
    assert_ok(export_to(&targets[0], NEW));
}

static void a_reader_never_gets_one_graph_with_anothers_weights(void **state) {
    (void)state;
    kiln_model *model;
    start_from_old(&targets[0]);
    plan_mishap((mishap){.before_reading = overtake_the_reader});
    assert_fails(kiln_model_open(targets[0].path, NULL, &model), KILN_ERROR_IO, "was replaced");
}

/* They differ in graph and in weights. */
static int make_models(void **state) {
    program wider = classifier;
    wider.inputs[0].shape = "N,2,8,8";
    assert_ok(record_program(&classifier, &models[OLD]));
    assert_ok(record_program(&wider, &models[NEW]));
    return enter_scratch(state);
}

static int free_models(void **state) {
    kiln_model_free(models[OLD]);
    kiln_model_free(models[NEW]);
    return leave_scratch(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_disk_leaves_the_old_model),
        cmocka_unit_test(ctrl_c_leaves_one_model_and_nothing_else),
        cmocka_unit_test(a_kill_leaves_one_model_and_the_next_export_tidies_up),
        cmocka_unit_test(a_kill_while_tidying_up_loses_nothing),
        cmocka_unit_test(on_a_network_disk_only_old_and_abandoned_files_are_swept),
        cmocka_unit_test(two_exports_to_one_path_never_mix_their_files),
        cmocka_unit_test(a_reader_never_gets_one_graph_with_anothers_weights),
    };
    return cmocka_run_group_tests(tests, make_models, free_models);
}
