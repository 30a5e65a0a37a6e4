/* Numbers, shapes and names as people read them, and the way into and out of JSON. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include <jansson.h>
#include <time.h>

#include "netkiln/netkiln.h"

/* Returned by value, so that several can be arguments of one call. Longer text ends in dots. */
typedef struct short_text {
    char text[512];
} short_text;

/* "46.8 MB" */
short_text bytes_text(double bytes);
/* "11.7 M"; "-" for a JSON null. */
short_text quantity_text(const json_t *number);
/* "[N, 3, 224, 224]", from a shape as docs/json.md gives it. */
short_text shape_text(const json_t *shape);
/* A value for display, with an object as "key=value key=value". */
short_text value_text(const json_t *value);

static inline const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}

/* Parses and frees a document that the library returned. */
json_t *adopt_json(char *text);
/* A JSON string with U+FFFD for broken UTF-8; null for NULL. */
json_t *text_json(const char *text);
/* Null for what JSON cannot hold: NaN and the infinities. */
json_t *number_json(double number);
/* {"name", "dtype", "shape"} */
json_t *tensor_json(const char *name, const kiln_tensor *tensor);
/* These two take the reference to `value`. */
void append_item(json_t *array, json_t *value);
void set_field(json_t *object, const char *key, json_t *value);

/* "" and 0 where the field is null. */
const char *string_field(const json_t *object, const char *key);
double number_field(const json_t *object, const char *key);

static inline double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#endif
