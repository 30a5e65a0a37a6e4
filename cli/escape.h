/* Text from files stays text: one function for each place where it can end up. Each result is the
 * caller's to free. docs/cli.md gives the rules. */
#ifndef CLI_ESCAPE_H
#define CLI_ESCAPE_H

#include <jansson.h>
#include <stdint.h>

/* With \xNN for each byte of broken UTF-8, and of what would act on a terminal, reorder the text
 * around it, or hide. A second pass changes nothing. */
char *for_terminal(const char *text);
/* One quoted field, which no spreadsheet takes for a formula. It keeps tabs and line breaks. */
char *for_csv(const char *text);
/* The whole document on one line, in printable ASCII. */
char *for_json(const json_t *document);

/* The length of the well-formed UTF-8 character at `text`, or 0. */
size_t utf8_decode(const char *text, uint32_t *code);
/* How many bytes of `text`, which is from for_terminal, fit into `*columns` columns. It leaves
 * there the columns that they take: two for a Chinese character, none for a combining accent. */
size_t fit_columns(const char *text, int *columns);

#endif
