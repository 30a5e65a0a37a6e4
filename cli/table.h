/* Aligned columns on standard output. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include "output.h"

typedef struct table {
    /* One letter for each column: 'l' or 'r'. */
    const char *alignment;
    int indent;
    char **cells;
    size_t count, capacity;
} table;

/* Appends one cell. Rows fill from left to right. */
void table_cell(table *self, const char *format, ...) PRINTF_LIKE(2);
/* Appends a whole row: one string for each column. */
void table_row(table *self, const char *const *cells);
#define TABLE_ROW(self, ...) table_row(self, (const char *const[]){__VA_ARGS__})
/* Prints the table and empties it. */
void table_print(table *self);

/* The `inputs` and `outputs` of a document, as rows of a table with two columns. */
void table_ports(table *self, const json_t *document);
void table_port_list(table *self, const char *heading, const json_t *ports);

#endif
