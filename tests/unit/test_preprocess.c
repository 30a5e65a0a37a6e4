#include "support.h"

#include <string.h>

#include "base/memory.h"
#include "vision/labels.h"
#include "vision/preprocess.h"

/* As released. Exported files hold this text, so it must be read for ever. */
static const char version_1[] =
    "{\"version\": 1, \"color\": \"RGB\", \"resize\": {\"height\": 256, \"width\": 256, "
    "\"fit\": \"cover\", \"interpolation\": \"bilinear\"}, \"center_crop\": {\"height\": 224, "
    "\"width\": 224}, \"divide_by\": 255, \"mean\": [0.485, 0.456, 0.406], "
    "\"std\": [0.229, 0.224, 0.225], \"layout\": \"NCHW\", \"crop_pct\": 0.875}";

typedef struct refusal {
    const char *json;
    kiln_status status;
    const char *cause;
} refusal;

static kiln_status from_timm(const char *text, kn_preprocess *preprocess) {
    json_t *config = json_loads(text, JSON_DECODE_ANY, NULL);
    require(config, "not JSON: %s", text);
    kiln_status status = kn_preprocess_from_timm(config, preprocess);
    json_decref(config);
    return status;
}

/* Reads version_1 with the keys of `changes` replaced, or removed where they are null. */
static kiln_status from_changed(const char *changes, kn_preprocess *preprocess) {
    json_t *root = json_loads(version_1, 0, NULL), *patch = json_loads(changes, 0, NULL);
    require(patch, "not JSON: %s", changes);
    const char *key;
    json_t *value;
    json_object_foreach(patch, key, value) {
        if (json_is_null(value))
            json_object_del(root, key);
        else
            json_object_set(root, key, value);
    }
    json_decref(patch);
    char *text;
    assert_ok(kn_json_finish(root, &text));
    kiln_status status = kn_preprocess_from_json(text, preprocess);
    kn_free(text);
    return status;
}

/* Also after a trip through the text. */
static void assert_json(kn_preprocess preprocess, const char *expected) {
    for (int trip = 0; trip < 2; trip++) {
        char *text;
        assert_ok(kn_preprocess_to_json(&preprocess, &text));
        require(strstr(text, expected), "%s lacks %s", text, expected);
        assert_ok(kn_preprocess_from_json(text, &preprocess));
        kn_free(text);
    }
}

static void the_metadata_keeps_its_form(void **state) {
    (void)state;
    assert_json(kn_preprocess_torchvision(), version_1);
    kn_preprocess read;
    assert_ok(from_changed("{\"comment\": \"unknown keys pass\"}", &read));
    assert_json(read, version_1);
    assert_ok(from_changed("{\"crop_pct\": null, \"mean\": [0.5]}", &read));
    assert_json(read, "[0.5, 0.5, 0.5], \"std\": [0.229, 0.224, 0.225], \"layout\": \"NCHW\"}");
}

static void bad_metadata_is_refused(void **state) {
    (void)state;
    static const refusal cases[] = {
        {"{\"version\": null}", KILN_ERROR_FORMAT, "`version`"},
        {"{\"version\": 2}", KILN_ERROR_UNSUPPORTED, "version 2"},
        {"{\"color\": \"HSV\"}", KILN_ERROR_UNSUPPORTED, "\"gray\" or \"BGR\""},
        {"{\"color\": \"gray\"}", KILN_ERROR_FORMAT, "`mean` must be a list of one number"},
        {"{\"resize\": 256}", KILN_ERROR_FORMAT, "`resize.height`"},
        {"{\"resize\": {\"height\": 1, \"width\": 16385}}", KILN_ERROR_FORMAT, "`resize.width`"},
        {"{\"resize\": {\"height\": 1, \"width\": 1}}", KILN_ERROR_FORMAT, "`fit`"},
        {"{\"center_crop\": {\"height\": 0}}", KILN_ERROR_FORMAT, "`center_crop.height`"},
        {"{\"center_crop\": {\"height\": 1.5}}", KILN_ERROR_FORMAT, "`center_crop.height`"},
        {"{\"divide_by\": 1}", KILN_ERROR_FORMAT, "`divide_by`"},
        {"{\"mean\": [0, 0]}", KILN_ERROR_FORMAT, "`mean`"},
        {"{\"mean\": [0, \"0\", 0]}", KILN_ERROR_FORMAT, "`mean`"},
        {"{\"mean\": [1e300]}", KILN_ERROR_FORMAT, "`mean`"},
        {"{\"std\": [1, 1, 0]}", KILN_ERROR_FORMAT, "`std` holds 0"},
        {"{\"layout\": \"CHWN\"}", KILN_ERROR_UNSUPPORTED, "`layout`"},
        {"{\"crop_pct\": -1}", KILN_ERROR_FORMAT, "`crop_pct`"},
    };
    kn_preprocess read;
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++)
        assert_fails(from_changed(cases[i].json, &read), cases[i].status, cases[i].cause);
    assert_fails(kn_preprocess_from_json("{", &read), KILN_ERROR_FORMAT, KN_PREPROCESS_KEY);
    assert_fails(kn_preprocess_from_json("[]", &read), KILN_ERROR_FORMAT, "JSON object");
}

static void timm_configs_are_read(void **state) {
    (void)state;
    static const char defaults[] = "256, \"fit\": \"cover\", \"interpolation\": \"bicubic\"}, "
                                   "\"center_crop\": {\"height\": 224, \"width\": 224}";
    static const char *const cases[][2] = {
        {"null", defaults},
        {"{\"crop_pct\": 0, \"crop_mode\": null, \"interpolation\": \"\", \"std\": []}", defaults},
        {"{\"crop_pct\": 0.95, \"test_crop_pct\": 1}", "{\"height\": 235, \"width\": 235,"},
        {"{\"crop_mode\": \"border\"}", "\"contain\""},
        {"{\"input_size\": [3, 256, 192], \"crop_mode\": \"squash\"}",
         "292, \"width\": 219, \"fit\": \"stretch\", \"interpolation\": \"bicubic\""},
        {"{\"input_size\": [3, 256, 192]}", "\"cover\", \"interpolation\": \"bilinear\""},
        {"{\"input_size\": [1, 28, 28], \"mean\": [0.1], \"std\": [2]}", "[0.1], \"std\": [2.0]"},
    };
    kn_preprocess read;
    assert_ok(kn_preprocess_from_timm(NULL, &read));
    assert_json(read, defaults);
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        assert_ok(from_timm(cases[i][0], &read));
        assert_json(read, cases[i][1]);
    }
}

static void bad_timm_configs_are_refused(void **state) {
    (void)state;
    static const refusal cases[] = {
        {"[]", KILN_ERROR_FORMAT, "`pretrained_cfg`"},
        {"{\"input_size\": 224}", KILN_ERROR_FORMAT, "`input_size`"},
        {"{\"input_size\": [4, 8, 8]}", KILN_ERROR_UNSUPPORTED, "4 channels"},
        {"{\"input_size\": [3, 8, -8]}", KILN_ERROR_FORMAT, "`input_size[2]`"},
        {"{\"input_size\": [1, 8, 8]}", KILN_ERROR_FORMAT, "`mean`"},
        {"{\"interpolation\": \"lanczos\"}", KILN_ERROR_UNSUPPORTED, "\"lanczos\""},
        {"{\"crop_mode\": \"edge\"}", KILN_ERROR_UNSUPPORTED, "\"squash\" or \"border\""},
        {"{\"crop_pct\": 1e-300}", KILN_ERROR_UNSUPPORTED, "`crop_pct`"},
        {"{\"crop_pct\": 225}", KILN_ERROR_UNSUPPORTED, "`crop_pct`"},
    };
    kn_preprocess read;
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++)
        assert_fails(from_timm(cases[i].json, &read), cases[i].status, cases[i].cause);
}

static void another_size_keeps_the_crop(void **state) {
    (void)state;
    kn_preprocess read;
    assert_ok(from_timm("{\"crop_pct\": 0.95}", &read));
    assert_fails(kn_preprocess_adapt(&read, 288, 0), KILN_ERROR_UNSUPPORTED, "side of 0");
    assert_fails(kn_preprocess_adapt(&read, 288, 16384), KILN_ERROR_UNSUPPORTED, "17246");
    assert_int_equal(read.height, 224);

    kn_preprocess proportional = read;
    proportional.crop_pct = 0;
    assert_ok(kn_preprocess_adapt(&proportional, 288, 448));
    assert_json(proportional, "{\"height\": 302, \"width\": 470,");
    assert_ok(kn_preprocess_adapt(&read, 288, -1));
    assert_json(read, "{\"height\": 303, \"width\": 235,");
    assert_json(read, "{\"height\": 288, \"width\": 224}");
}

static void the_labels_are_in_order(void **state) {
    (void)state;
    assert_string_equal(kn_imagenet_labels[0], "tench");
    assert_string_equal(kn_imagenet_labels[285], "Egyptian cat");
    assert_string_equal(kn_imagenet_labels[999], "toilet tissue");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_metadata_keeps_its_form),
        cmocka_unit_test(bad_metadata_is_refused),
        cmocka_unit_test(timm_configs_are_read),
        cmocka_unit_test(bad_timm_configs_are_refused),
        cmocka_unit_test(another_size_keeps_the_crop),
        cmocka_unit_test(the_labels_are_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
