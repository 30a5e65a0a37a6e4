#include "programs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const way_names[WAYS] = {"plain net", "tuned net", "reference",
                                     "eager",     "exact",     "fast"};

enum { SEED = 7 };

kiln_status record_program(const program *source, kiln_model **model) {
    kiln_net *net;
    KN_TRY(kiln_net_create(KILN_OPTIONS(kiln_net_options, .seed = SEED), &net));
    kiln_value *inputs[MOST_INPUTS];
    for (size_t i = 0; i < source->input_count; i++) {
        char name[] = {'i', 'n', (char)('0' + i), 0};
        inputs[i] = kiln_input(net, name, source->inputs[i].dtype, source->inputs[i].shape);
    }
    kiln_output(net, "out", source->define(net, source->context, inputs, source->input_count));
    kiln_status status = kiln_net_finish(net, model);
    kiln_net_free(net);
    return status;
}

static kiln_status open_session(const kiln_model *model, kiln_mode mode, runner *self) {
    kiln_plan *plan;
    *self = (runner){.output_count = kiln_model_output_count(model)};
    KN_TRY(kiln_plan_create(model, KILN_OPTIONS(kiln_plan_options, .mode = mode, .threads = 1),
                            &plan));
    kiln_status status = kiln_session_create(plan, &self->session);
    kiln_plan_release(plan);
    return status;
}

void run_model(const kiln_model *model, kiln_mode mode, runner *self) {
    assert_ok(open_session(model, mode, self));
}

kiln_status open_runner(const program *source, way how, runner *self) {
    static const kiln_mode modes[WAYS] = {KILN_MODE_REFERENCE, KILN_MODE_EAGER, KILN_MODE_REFERENCE,
                                          KILN_MODE_EAGER,     KILN_MODE_EXACT, KILN_MODE_FAST};
    *self = (runner){source};
    if (how <= TUNED_NET) {
        const kiln_plan_options *eager =
            KILN_OPTIONS(kiln_plan_options, .mode = modes[how], .threads = 1);
        return kiln_net_create(KILN_OPTIONS(kiln_net_options, .seed = SEED, .eager = eager),
                               &self->net);
    }
    kiln_model *model;
    KN_TRY(record_program(source, &model));
    kiln_status status = open_session(model, modes[how], self);
    self->program = source;
    kiln_model_free(model);
    return status;
}

void close_runner(runner *self) {
    kiln_net_free(self->net);
    kiln_session_free(self->session);
}

static kiln_status append(kiln_dict *outputs, kiln_tensor *tensor) {
    char name[32];
    (void)snprintf(name, sizeof name, "%zu", kiln_dict_count(outputs));
    return kiln_dict_add(outputs, name, tensor);
}

static kiln_status read_all(kiln_net *net, kiln_value *value, kiln_dict *outputs) {
    for (int64_t i = 0; i < kiln_value_count(value); i++)
        KN_TRY(read_all(net, kiln_item(value, (size_t)i), outputs));
    if (kiln_value_count(value) >= 0)
        return KILN_OK;
    kiln_tensor *tensor;
    KN_TRY(kiln_net_read(net, value, false, &tensor));
    kiln_status status = append(outputs, tensor);
    kiln_tensor_release(tensor);
    return status;
}

static kiln_status run_into(runner *self, kiln_tensor *const *inputs, kiln_dict *outputs) {
    const program *source = self->program;
    if (self->session) {
        KN_TRY(kiln_session_run(self->session, inputs, source->input_count));
        for (size_t i = 0; i < self->output_count; i++)
            KN_TRY(append(outputs, kiln_session_output(self->session, i)));
        return KILN_OK;
    }
    kiln_value *fed[MOST_INPUTS];
    KN_TRY(kiln_net_clear(self->net));
    for (size_t i = 0; i < source->input_count; i++)
        fed[i] = kiln_feed(self->net, inputs[i]);
    return read_all(self->net, source->define(self->net, source->context, fed, source->input_count),
                    outputs);
}

kiln_status run_once(runner *self, kiln_tensor *const *inputs, kiln_dict **outputs) {
    KN_TRY(kiln_dict_create(outputs));
    kiln_status status = run_into(self, inputs, *outputs);
    if (status != KILN_OK) {
        kiln_dict_free(*outputs);
        *outputs = NULL;
    }
    return status;
}

kiln_value *filled_parameter(kiln_net *net, const char *name, kiln_dtype dtype, const char *shape,
                             double fill) {
    kn_type type = type_of(dtype, shape);
    kiln_tensor *initial;
    if (kn_tensor_new(&type, &initial) != KILN_OK)
        return kiln_parameter(net, name, NULL);
    for (size_t i = 0; i < kn_type_count(&type); i++)
        kn_store_real(dtype, initial->data, i, fill);
    kiln_value *parameter = kiln_parameter(net, name, initial);
    kiln_tensor_release(initial);
    return parameter;
}

void note_run(kiln_dict *runs, int run, kiln_tensor *const *inputs, size_t count,
              const kiln_dict *outputs) {
    char name[64];
    for (size_t i = 0; i < count + kiln_dict_count(outputs); i++) {
        bool is_input = i < count;
        (void)snprintf(name, sizeof name, "%s%zu.%d", is_input ? "in" : "out",
                       is_input ? i : i - count, run);
        assert_ok(
            kiln_dict_add(runs, name, is_input ? inputs[i] : kiln_dict_tensor(outputs, i - count)));
    }
}

void export_for_others(const kiln_model *model, const char *name, const kiln_dict *runs) {
    const char *folder = getenv("KILN_EXPORT_TO"), *extensions = getenv("KILN_EXPORT_AS");
    if (!folder || !extensions)
        return;
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s.npz", folder, name);
    assert_ok(kiln_dict_save(runs, path));
    for (const char *next = extensions; *next; next += strspn(next, " ")) {
        int length = (int)strcspn(next, " ");
        (void)snprintf(path, sizeof path, "%s/%s%.*s", folder, name, length, next);
        require(kiln_model_export(model, path, NULL, NULL) == KILN_OK, "%s: %s", name,
                kiln_last_error());
        next += length;
    }
}
