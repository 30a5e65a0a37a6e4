/* Every way through the library with one allocation failing; sweep.h says what must hold. */
#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "given_models.h"
#include "scratch.h"
#include "subjects.h"
#include "sweep.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define OPEN(...) KILN_OPTIONS(kiln_open_options, __VA_ARGS__)
#define EXPORT(...) KILN_OPTIONS(kiln_export_options, .threads = 1, __VA_ARGS__)

static void write_text(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

static kiln_status take_text(kiln_status status, char *const *text) {
    require((*text != NULL) == (status == KILN_OK), "status %d with text %p", status,
            (void *)*text);
    result_text(*text);
    kiln_string_free(*text);
    return status;
}

static kiln_model *model_of(const program *subject) {
    kiln_model *model;
    assert_ok(record_program(subject, &model));
    return model;
}

static void save(const program *subject, const char *path, bool is_split) {
    kiln_model *model = model_of(subject);
    assert_int_equal(is_split ? setenv("KILN_SPLIT_BYTES", "1", 1) : 0, 0);
    assert_ok(kiln_model_export(model, path, EXPORT(.skip_verify = true), NULL));
    assert_int_equal(unsetenv("KILN_SPLIT_BYTES"), 0);
    kiln_model_free(model);
}

/* Loading */

static kiln_status load_tensors(const job *self) {
    kiln_dict *dict;
    KN_TRY(kiln_dict_load(self->name, &dict));
    result_dict(dict);
    kiln_dict_free(dict);
    return KILN_OK;
}

static void weights_are_loaded(void **state) {
    (void)state;
    for (const char *const *path = LIST("w.safetensors", "w.ckpt", "w.pdparams", "w.npz"); *path;
         path++) {
        save(&classifier, *path, false);
        sweep((job){*path, load_tensors});
    }
#define CHECKPOINT(name) TEST_DATA "/checkpoints/" name
    for (const char *const *path =
             LIST(CHECKPOINT("mindspore_crc.ckpt"), CHECKPOINT("mindspore_split.ckpt"),
                  CHECKPOINT("paddle_2.pdparams"), CHECKPOINT("paddle_nested.pdparams"),
                  CHECKPOINT("paddle_split.pdparams"), CHECKPOINT("torch_legacy.pth"),
                  CHECKPOINT("torch_tar.pth"), CHECKPOINT("torch_zip.pth"),
                  TEST_DATA "/paddle/sample_output.npy", TEST_DATA "/mindir/Recurrent_2_10.npz");
         *path; path++)
        sweep((job){*path, load_tensors});
    kiln_dict *shard;
    kiln_tensor *tensor = random_tensor("3", 1);
    assert_ok(kiln_dict_create(&shard));
    assert_ok(kiln_dict_add(shard, "w", tensor));
    assert_ok(kiln_dict_save(shard, "shard.safetensors"));
    kiln_dict_free(shard);
    kiln_tensor_release(tensor);
    write_text("w.index.json", "{\"weight_map\": {\"w\": \"shard.safetensors\"}}");
    sweep((job){"w.index.json", load_tensors});
}

static kiln_status inspect(const job *self) {
    char *json;
    return take_text(kiln_inspect(self->name, self->context, &json), &json);
}

static void model_files_are_inspected(void **state) {
    (void)state;
    save(&classifier, "plain.onnx", false);
    save(&stateful, "split.onnx", true);
    save(&classifier, "split.mindir", true);
    save(&classifier, "plain.air", false);
    for (const char *const *path =
             LIST("plain.onnx", "split.onnx", "split.mindir", "plain.air",
                  TEST_DATA "/paddle/sample.json", TEST_DATA "/paddle/sample.pdmodel",
                  TEST_DATA "/mindir/Classifier_2_0.mindir",
                  TEST_DATA "/mindir/AssignInWhile_2_0.mindir",
                  TEST_DATA "/mindir/Closures_2_10.mindir", TEST_DATA "/mindir/Unsupported.mindir");
         *path; path++)
        sweep((job){*path, inspect});
    sweep((job){"split.onnx", inspect, .context = OPEN(.batch = 2)});
    sweep((job){"plain.onnx", inspect, .context = OPEN(.shapes = LIST("in0=B,2,6,6"))});
    sweep((job){"plain.onnx", inspect, .context = OPEN(.shapes = LIST("1,2,9,9")),
                .expected = KILN_ERROR_TYPE});
}

static kiln_status list_zoo(const job *self) {
    (void)self;
    char *json;
    return take_text(kiln_zoo_list(&json), &json);
}

/* As a trainer saves it: wrapped, with a moving average and the optimiser's state. */
static void save_training_checkpoint(const char *plain_path, const char *path) {
    kiln_dict *plain, *wrapped;
    assert_ok(kiln_dict_load(plain_path, &plain));
    assert_ok(kiln_dict_create(&wrapped));
    for (const char *const *prefix = LIST("state_dict.module.", "ema.", "moments."); *prefix;
         prefix++)
        for (size_t i = 0; i < kiln_dict_count(plain); i++) {
            char name[128];
            (void)snprintf(name, sizeof name, "%s%s", *prefix, kiln_dict_name(plain, i));
            assert_ok(kiln_dict_add(wrapped, name, kiln_dict_tensor(plain, i)));
        }
    assert_ok(kiln_dict_save(wrapped, path));
    kiln_dict_free(plain);
    kiln_dict_free(wrapped);
}

#define COMMIT "0123456789abcdef0123456789abcdef01234567"
#define REPOSITORY "cache/models--acme--tiny"
#define SNAPSHOT REPOSITORY "/snapshots/" COMMIT

static void checkpoints_are_recognised(void **state) {
    (void)state;
    for (const char *const *folder =
             LIST("cache", REPOSITORY, REPOSITORY "/refs", REPOSITORY "/snapshots", SNAPSHOT);
         *folder; folder++)
        assert_int_equal(mkdir(*folder, 0700), 0);
    const kiln_open_options *two_classes = OPEN(.settings = LIST("classes=2"));
    assert_ok(kiln_export_weights("zoo:lenet5", two_classes, SNAPSHOT "/lenet.ckpt", NULL, NULL));
    save_training_checkpoint(SNAPSHOT "/lenet.ckpt", "trained.ckpt");
    save(&classifier, "unknown.npz", false);
    write_text("labels.json", "[\"a label that outgrows a small buffer\", \"猫\"]");
    write_text("labels.txt", "cat\r\ndog\r\n");
    sweep((job){"zoo", list_zoo});
    sweep((job){"zoo:lenet5", inspect, .context = OPEN(.batch = 2)});
    sweep((job){"trained.ckpt", inspect, .context = OPEN(.labels = "labels.json")});
    sweep((job){"trained.ckpt", inspect,
                .context = OPEN(.arch = "lenet5", .drop_prefixes = LIST("ema."),
                                .renames = LIST("state_dict.module.=net."), .labels = "labels.txt",
                                .preprocessing = LIST("mean=0.5", "std=0.25"))});
    sweep((job){"unknown.npz", inspect});

    write_text(SNAPSHOT "/config.json", "{\"architecture\": \"lenet5\", \"num_classes\": 2, "
                                        "\"label_names\": [\"cat\", \"dog\"]}");
    write_text(REPOSITORY "/refs/main", COMMIT);
    sweep((job){SNAPSHOT, inspect});
    assert_int_equal(setenv("HF_HUB_OFFLINE", "1", 1) || setenv("HF_HUB_CACHE", "cache", 1) ||
                         setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1),
                     0);
    sweep((job){"hf:acme/tiny", inspect});
}

static kiln_status read_picture(const job *self) {
    kiln_tensor *tensor;
    KN_TRY(kiln_model_read_image(self->context, self->name, &tensor));
    result_tensor(tensor);
    kiln_tensor_release(tensor);
    return KILN_OK;
}

static void pictures_are_read(void **state) {
    (void)state;
    static const uint8_t pixels[5][7][3] = {{{255}}, {{0, 255}}, {{0, 0, 255}}};
    png_image picture = {NULL, PNG_IMAGE_VERSION, 7, 5, PNG_FORMAT_RGB};
    assert_true(png_image_write_to_file(&picture, "tiny.png", 0, pixels, 0, NULL));
    kiln_model *model;
    assert_ok(kiln_model_open("zoo:lenet5", NULL, &model));
    sweep((job){"tiny.png", read_picture, .context = model});
    sweep((job){TEST_DATA "/../../examples/cat.jpg", read_picture, .context = model});
    kiln_model_free(model);
}

/* Defining, compiling and running */

static kiln_status define_and_print(const job *self) {
    kiln_model *model;
    char *text;
    KN_TRY(record_program(self->context, &model));
    kiln_status status = take_text(
        kiln_model_graph(model, KILN_OPTIONS(kiln_graph_options, .passes = true), &text), &text);
    if (status == KILN_OK)
        status = take_text(
            kiln_model_graph(model, KILN_OPTIONS(kiln_graph_options, .dot = true), &text), &text);
    kiln_model_free(model);
    return status;
}

static const program *const subjects[] = {&convolutions, &attention, &stateful};

static void programs_are_defined(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(subjects); i++)
        sweep((job){subjects[i]->name, define_and_print, .context = subjects[i]});
}

typedef struct trial {
    const program *subject;
    kiln_model *model;
    kiln_mode mode;
    kiln_tensor *inputs[2];
} trial;

/* A step that fails is tried again on the same objects, and must then work. So the whole gives the
 * right result, or else some object was left damaged. */
#define INSIST(call)                                                                               \
    do {                                                                                           \
        kiln_status first_try = (call);                                                            \
        if (first_try == KILN_OK)                                                                  \
            break;                                                                                 \
        end_scarcity();                                                                            \
        assert_fails(first_try, KILN_ERROR_MEMORY, "memory");                                      \
        assert_ok(call);                                                                           \
    } while (0)

static kiln_status plan_and_run(const job *self) {
    const trial *given = self->context;
    kiln_plan *plan;
    kiln_session *session;
    kiln_dict *states;
    char *json;
    INSIST(kiln_plan_create(
        given->model, KILN_OPTIONS(kiln_plan_options, .mode = given->mode, .threads = 2), &plan));
    INSIST(kiln_session_create(plan, &session));
    for (int i = 0; i < 2; i++) {
        INSIST(kiln_session_run(session, &given->inputs[i], 1));
        result_tensor(kiln_session_output(session, 0));
    }
    INSIST(kiln_session_state(session, &states));
    result_dict(states);
    kiln_dict_free(states);
    INSIST(take_text(kiln_plan_describe(plan, &json), &json));
    kiln_session_free(session);
    kiln_plan_release(plan);
    return KILN_OK;
}

/* The times differ from run to run, so only the status is judged. */
static kiln_status profile(const job *self) {
    const trial *given = self->context;
    runner compiled;
    char *json;
    KN_TRY(open_runner(given->subject, FAST, &compiled));
    kiln_status status = kiln_session_profile(compiled.session, given->inputs, 1, 1, &json);
    kiln_string_free(json);
    close_runner(&compiled);
    return status;
}

static kiln_status run_eager_net(const job *self) {
    const trial *given = self->context;
    runner eager;
    kiln_dict *outputs;
    INSIST(open_runner(given->subject, given->mode == KILN_MODE_EAGER ? TUNED_NET : PLAIN_NET,
                       &eager));
    INSIST(run_once(&eager, given->inputs, &outputs));
    /* An eager net assigns as it goes, so a second try counts a second run. */
    if (given->subject != &stateful)
        result_dict(outputs);
    kiln_dict_free(outputs);
    close_runner(&eager);
    return KILN_OK;
}

static void sweep_modes(const program *subject, kiln_model *model) {
    trial given = {subject, model, .inputs = {input_for(subject, 26), input_for(subject, 1)}};
    for (; given.mode <= KILN_MODE_REFERENCE; given.mode++) {
        sweep((job){subject->name, plan_and_run, .context = &given});
        if (given.mode == KILN_MODE_EAGER && subject == &convolutions)
            forget_failed_calls(); /* a recording net is only freed after a failure */
        if (given.mode >= KILN_MODE_EAGER)
            sweep((job){subject->name, run_eager_net, .context = &given});
    }
    if (subject == &stateful)
        sweep((job){"profile", profile, .context = &given});
    kiln_tensor_release(given.inputs[0]);
    kiln_tensor_release(given.inputs[1]);
    kiln_model_free(model);
}

static void models_run_in_every_mode_and_recover(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(subjects); i++)
        sweep_modes(subjects[i], model_of(subjects[i]));
    sweep_modes(&looping, model_of(&looping));
}

static kiln_status compare(const job *self) {
    kiln_model *const *models = self->context;
    char *report;
    const kiln_compare_options *options = KILN_OPTIONS(kiln_compare_options, .threads = 1);
    return take_text(kiln_model_compare(models[0], models[1], options, &report), &report);
}

static void models_are_compared(void **state) {
    (void)state;
    kiln_model *models[] = {model_of(&looping), model_of(&stateful), model_of(&classifier), NULL};
    assert_ok(kiln_model_export(models[2], "half.onnx", EXPORT(.fp16 = true), NULL));
    assert_ok(kiln_model_open("half.onnx", NULL, &models[3]));
    sweep((job){"compare programs", compare, .context = models});
    sweep((job){"compare layers", compare, .context = models + 2});
    for (size_t i = 0; i < KN_COUNT_OF(models); i++)
        kiln_model_free(models[i]);
}

/* Exporting */

typedef struct shipment {
    kiln_model *model; /* NULL to convert the weights of `source` */
    const char *source;
    const kiln_export_options *options;
} shipment;

static kiln_status export(const job *self) {
    const shipment *given = self->context;
    char *report;
    return take_text(given->model
                         ? kiln_model_export(given->model, self->name, given->options, &report)
                         : kiln_export_weights(given->source, NULL, self->name, NULL, &report),
                     &report);
}

static void sweep_export(const program *subject, const char *path,
                         const kiln_export_options *options) {
    shipment given = {model_of(subject), NULL, options};
    empty_folder("out");
    sweep((job){path, export, take_exported, &given});
    kiln_model_free(given.model);
}

static void save_example(const char *path) {
    kiln_model *model = model_of(&classifier);
    kiln_tensor *input = random_tensor("2,2,6,6", 1);
    kiln_tensor *output = expected_output(model, KILN_MODE_REFERENCE, input);
    kiln_dict *example;
    assert_ok(kiln_dict_create(&example));
    assert_ok(kiln_dict_add(example, "in0", input));
    assert_ok(kiln_dict_add(example, "out", output));
    assert_ok(kiln_dict_save(example, path));
    kiln_dict_free(example);
    kiln_tensor_release(input);
    kiln_tensor_release(output);
    kiln_model_free(model);
}

static void graphs_are_exported(void **state) {
    (void)state;
    save_example("example.npz");
    sweep_export(&classifier, "out/a.onnx",
                 EXPORT(.expect = "example.npz", .sample = "example.npz", .opset = 13));
    sweep_export(&classifier, "out/a.air", EXPORT());
    sweep_export(&attention, "out/b.onnx", EXPORT());
    sweep_export(&stateful, "out/c.mindir", EXPORT());
    assert_int_equal(setenv("KILN_SPLIT_BYTES", "1", 1), 0);
    sweep_export(&classifier, "out/d.mindir", EXPORT(.fp16 = true));
    sweep_export(&stateful, "out/e.onnx", EXPORT(.fp16 = true));
    assert_int_equal(unsetenv("KILN_SPLIT_BYTES"), 0);
}

static void weights_are_exported(void **state) {
    (void)state;
    for (const char *const *path =
             LIST("out/a.safetensors", "out/a.ckpt", "out/a.pdparams", "out/a.npz");
         *path; path++)
        sweep_export(&classifier, *path, NULL);
    assert_ok(kiln_export_weights("zoo:lenet5", NULL, "lenet.ckpt", NULL, NULL));
    for (const char *const *source = LIST("lenet.ckpt", TEST_DATA "/checkpoints/torch_zip.pth",
                                          TEST_DATA "/paddle/sample.json");
         *source; source++)
        sweep((job){"out/b.safetensors", export, take_exported, &(shipment){.source = *source}});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_loaded),
        cmocka_unit_test(model_files_are_inspected),
        cmocka_unit_test(checkpoints_are_recognised),
        cmocka_unit_test(pictures_are_read),
        cmocka_unit_test(programs_are_defined),
        cmocka_unit_test(models_run_in_every_mode_and_recover),
        cmocka_unit_test(models_are_compared),
        cmocka_unit_test(graphs_are_exported),
        cmocka_unit_test(weights_are_exported),
    };
    const struct CMUnitTest given[] = {cmocka_unit_test(given_models_are_run_and_exported)};
    bool reads_paths = argc > 1 && strcmp(argv[1], "--models") == 0;
    if (argc > 1 && !reads_paths) /* such as "weights_*" */
        cmocka_set_test_filter(argv[1]);
    int failures = reads_paths ? cmocka_run_group_tests(given, enter_scratch, leave_scratch)
                               : cmocka_run_group_tests(tests, enter_scratch, leave_scratch);
    return finish_sweeps() || failures;
}
