/* Characters, in text whose origin is not trusted. */
#ifndef KN_BASE_TEXT_H
#define KN_BASE_TEXT_H

#include "base/status.h"

/* The length of the well-formed UTF-8 character at `text`, or 0. It reads past no terminator. */
size_t kn_utf8_decode(const char *text, uint32_t *code);

/* The length of the character at `text` if it can be shown as it is. It is 0 for broken UTF-8, and
 * for what would act on a terminal, reorder the text around it, or hide. */
size_t kn_printable_length(const char *text);

#endif
