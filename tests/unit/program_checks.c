#include "program_checks.h"

#include <string.h>

void release_all(kiln_tensor *const *list) {
    while (*list)
        kiln_tensor_release(*list++);
}

void check_way(const program *source, way how, const run *runs, size_t count, kiln_dict *seen) {
    runner self;
    assert_ok(open_runner(source, how, &self));
    for (size_t i = 0; i < count; i++) {
        kiln_dict *outputs;
        assert_ok(run_once(&self, runs[i].inputs, &outputs));
        size_t k = 0;
        for (; runs[i].outputs[k]; k++)
            require(kiln_dict_tensor(outputs, k) &&
                        kn_tensor_error(kiln_dict_tensor(outputs, k), runs[i].outputs[k]) == 0,
                    "%s, %s: output %zu of run %zu is wrong", source->name, way_names[how], k, i);
        assert_int_equal(kiln_dict_count(outputs), k);
        if (seen)
            note_run(seen, (int)i, runs[i].inputs, source->input_count, outputs);
        kiln_dict_free(outputs);
    }
    close_runner(&self);
}

void check_runs(const program *source, const run *runs, size_t count) {
    kiln_dict *seen;
    kiln_model *model;
    assert_ok(kiln_dict_create(&seen));
    for (way how = 0; how < WAYS; how++)
        check_way(source, how, runs, count, how ? NULL : seen);
    assert_ok(record_program(source, &model));
    export_for_others(model, source->name, seen);
    kiln_model_free(model);
    kiln_dict_free(seen);
    for (size_t i = 0; i < count; i++) {
        release_all(runs[i].inputs);
        release_all(runs[i].outputs);
    }
}

void check_refused(const program *source, way first, const run *given, kiln_status expected,
                   const char *text) {
    for (way how = first; how < WAYS; how++) {
        runner self;
        kiln_dict *outputs;
        kiln_status status = open_runner(source, how, &self);
        assert_fails(status == KILN_OK ? run_once(&self, given->inputs, &outputs) : status,
                     expected, text);
        close_runner(&self);
    }
    release_all(given->inputs);
}

size_t count_in_graph(const program *source, const char *text) {
    kiln_model *model;
    char *graph;
    assert_ok(record_program(source, &model));
    assert_ok(kiln_model_graph(model, NULL, &graph));
    size_t count = 0;
    for (const char *found = graph; (found = strstr(found, text)); found++)
        count++;
    kiln_string_free(graph);
    kiln_model_free(model);
    return count;
}

kiln_value *identity(kiln_net *net, void *context, kiln_value *const *arguments, size_t count) {
    (void)net;
    (void)context;
    (void)count;
    return arguments[0];
}
