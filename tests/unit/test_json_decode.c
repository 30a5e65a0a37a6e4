/* The JSON parser accepts what Jansson's does, with the same values. */
#include <stdlib.h>
#include <string.h>

#include "base/json_decode.h"
#include "base/limits.h"
#include "support.h"

static const char *const documents[] = {
    " {\"a\": [1, -0, 10.5e-3, 1E+2, -0.0, true, false, null], \"b\": {\"a\": {}}, \"\": []}\r\n",
    "[\"\\\"\\\\\\/\\b\\f\\n\\r\\t\\u0041\\u00e9\\u732B\\ud83d\\ude00\\u0001\", \"é猫😀\x7F\"]",
    "[9223372036854775807,-9223372036854775808,1.7e308,1e-400,4.9e-324,0.1]",
    "{\"key\":{\"kez\":\"value\",\"key\":2},\"ke\\u007a\":[[],[[1]]]}",
};

static size_t accepted;

/* On a copy of exactly that size, so that a sanitizer sees a read past the end. */
static void compare(const char *text, size_t size) {
    char *copy = malloc(size ? size : 1);
    require(copy, "out of memory");
    json_t *ours, *theirs = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
    kiln_status status = kn_json_decode(memcpy(copy, text, size), size, &ours);
    /* Jansson overlooks a NUL after a number or a word. */
    bool is_valid = theirs && !memchr(text, 0, size);
    require(is_valid ? json_equal(ours, theirs) : status == KILN_ERROR_FORMAT && !ours,
            "status %d for %.*s", status, (int)size, text);
    accepted += is_valid;
    json_decref(ours);
    json_decref(theirs);
    free(copy);
}

static void every_cut_and_changed_byte_reads_as_in_jansson(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(documents); i++) {
        char text[128];
        size_t size = strlen(documents[i]), before = accepted;
        compare(documents[i], size);
        assert_int_equal(accepted, before + 1);
        for (size_t at = 0; at < size; at++) {
            compare(documents[i], at);
            memcpy(text, documents[i], size);
            for (int byte = 0; byte < 256; byte++) {
                text[at] = (char)byte;
                compare(text, size);
            }
        }
    }
}

static void a_fault_is_placed(void **state) {
    (void)state;
    json_t *root;
#define DECODE(text) kn_json_decode(text, strlen(text), &root)
    assert_fails(DECODE("{\n \"猫\": 1,\n \"猫\": 2}"), KILN_ERROR_FORMAT,
                 "line 3, column 2: duplicate object key '猫'");
    assert_fails(DECODE("[\"猫\" 1]"), KILN_ERROR_FORMAT, "line 1, column 6: ',' or ']'");
    assert_fails(DECODE("[1, "), KILN_ERROR_FORMAT, "ends too soon");
    char deep[KN_MAX_JSON_DEPTH + 2] = {0};
    memset(deep, '[', sizeof deep - 1);
    assert_fails(DECODE(deep), KILN_ERROR_UNSUPPORTED, "nests more than");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cut_and_changed_byte_reads_as_in_jansson),
        cmocka_unit_test(a_fault_is_placed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
