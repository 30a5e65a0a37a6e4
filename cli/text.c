#include "text.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "escape.h"
#include "output.h"

PRINTF_LIKE(2) static void append(short_text *result, const char *format, ...) {
    size_t used = strlen(result->text);
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(result->text + used, sizeof result->text - used, format, arguments);
    va_end(arguments);
    if (used + (size_t)length < sizeof result->text)
        return;
    size_t cut = sizeof result->text - sizeof "...";
    while (cut > 0 && (result->text[cut] & 0xC0) == 0x80) /* never inside a character */
        cut--;
    /* The dots fill the text, so that nothing more is appended. */
    memset(result->text + cut, '.', sizeof result->text - 1 - cut);
}

/* Three significant digits and an SI prefix. */
static short_text scaled(double number, const char *unit) {
    short_text result = {""};
    if (number < 999.5) {
        append(&result, "%.0f%s%s", number, *unit ? " " : "", unit);
        return result;
    }
    const char *prefix = "kMGTPE";
    for (number /= 1000; number >= 999.5 && prefix[1]; prefix++)
        number /= 1000;
    append(&result, "%.*f %c%s", number < 9.995 ? 2 : number < 99.95, number, *prefix, unit);
    return result;
}

short_text bytes_text(double bytes) {
    return scaled(bytes, "B");
}

short_text quantity_text(const json_t *number) {
    return json_is_number(number) ? scaled(json_number_value(number), "") : (short_text){"-"};
}

static short_text scalar_text(const json_t *value) {
    short_text result = {""};
    if (json_is_string(value))
        append(&result, "%s", json_string_value(value));
    else if (json_is_integer(value))
        append(&result, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        append(&result, "%g", json_real_value(value));
    else
        append(&result, "%s", json_is_true(value) ? "true" : json_is_false(value) ? "false" : "?");
    return result;
}

short_text shape_text(const json_t *shape) {
    if (!json_is_array(shape))
        return (short_text){"?"};
    short_text result = {"["};
    for (size_t i = 0; i < json_array_size(shape); i++)
        append(&result, "%s%s", i ? ", " : "", scalar_text(json_array_get(shape, i)).text);
    append(&result, "]");
    return result;
}

short_text value_text(const json_t *value) {
    if (!json_is_object(value))
        return json_is_array(value) ? shape_text(value) : scalar_text(value);
    short_text result = {""};
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        append(&result, "%s%s=%s", *result.text ? " " : "", key, value_text(member).text);
    }
    return result;
}

json_t *adopt_json(char *text) {
    json_t *document = json_loads(text, JSON_ALLOW_NUL, NULL);
    kiln_string_free(text);
    return must(document);
}

json_t *text_json(const char *text) {
    if (!text)
        return json_null();
    static const char replacement[] = "\xEF\xBF\xBD";
    char *clean = must(calloc(strlen(text) + 1, strlen(replacement)));
    for (char *end = clean; *text;) {
        uint32_t code;
        size_t length = utf8_decode(text, &code);
        end = length ? mempcpy(end, text, length) : stpcpy(end, replacement);
        text += length ? length : 1;
    }
    json_t *value = json_string(clean);
    free(clean);
    return must(value);
}

json_t *number_json(double number) {
    return isfinite(number) ? must(json_real(number)) : json_null();
}

json_t *tensor_json(const char *name, const kiln_tensor *tensor) {
    json_t *shape = must(json_array());
    for (int axis = 0; axis < kiln_tensor_rank(tensor); axis++)
        append_item(shape, json_integer(kiln_tensor_dims(tensor)[axis]));
    return must(json_pack("{so ss so}", "name", text_json(name), "dtype",
                          kiln_dtype_name(kiln_tensor_dtype(tensor)), "shape", shape));
}

void append_item(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0)
        must(NULL);
}

void set_field(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0)
        must(NULL);
}

const char *string_field(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double number_field(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}
