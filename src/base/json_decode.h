/* JSON text to Jansson's values. Jansson's own parser overlooks a failed allocation, and then drops
 * a letter from a string or reads past its buffer. */
#ifndef KN_BASE_JSON_DECODE_H
#define KN_BASE_JSON_DECODE_H

#include <jansson.h>

#include "base/status.h"

/* Accepts what json_loadb does with JSON_REJECT_DUPLICATES: one object or array, in UTF-8, with no
 * NUL in a string and no number out of range. It nests up to KN_MAX_JSON_DEPTH. */
kiln_status kn_json_decode(const char *text, size_t size, json_t **root);

#endif
