#include "table.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "escape.h"
#include "text.h"

/* A longer cell pushes the rest of its own row aside, and does not widen the whole column. */
enum { WIDEST_COLUMN = 56 };

void table_cell(table *self, const char *format, ...) {
    if (self->count == self->capacity) {
        self->capacity = self->capacity ? 2 * self->capacity : 64;
        self->cells = must(reallocarray(self->cells, self->capacity, sizeof *self->cells));
    }
    va_list arguments;
    va_start(arguments, format);
    char *text = format_list(format, arguments);
    va_end(arguments);
    self->cells[self->count++] = for_terminal(text);
    free(text);
}

void table_row(table *self, const char *const *cells) {
    for (const char *column = self->alignment; *column; column++)
        table_cell(self, "%s", *cells++);
}

static int width_of(const char *text) {
    int columns = INT_MAX;
    fit_columns(text, &columns);
    return columns;
}

static void print_row(const table *self, char *const *cells, const int *widths) {
    char *line = formatted("%*s", self->indent, "");
    for (size_t i = 0; self->alignment[i]; i++) {
        int room = widths[i] - width_of(cells[i]);
        int padding = room > 0 ? room : 0, before = self->alignment[i] == 'r' ? padding : 0;
        char *longer = formatted("%s%*s%s%*s  ", line, before, "", cells[i], padding - before, "");
        free(line);
        line = longer;
    }
    int length = (int)strlen(line);
    while (length > 0 && line[length - 1] == ' ')
        length--;
    print_line("%.*s", length, line);
    free(line);
}

void table_print(table *self) {
    size_t columns = strlen(self->alignment);
    int *widths = must(calloc(columns, sizeof *widths));
    for (size_t i = 0; i < self->count; i++) {
        int width = width_of(self->cells[i]);
        if (width > widths[i % columns] && width <= WIDEST_COLUMN)
            widths[i % columns] = width;
    }
    for (size_t i = 0; i + columns <= self->count; i += columns)
        print_row(self, self->cells + i, widths);
    for (size_t i = 0; i < self->count; i++)
        free(self->cells[i]);
    free(self->cells);
    free(widths);
    *self = (table){.alignment = self->alignment, .indent = self->indent};
}

void table_port_list(table *self, const char *heading, const json_t *ports) {
    for (size_t i = 0; i < json_array_size(ports); i++) {
        const json_t *port = json_array_get(ports, i);
        table_cell(self, "%s", heading);
        table_cell(self, "%s: %s %s", string_field(port, "name"), string_field(port, "dtype"),
                   shape_text(json_object_get(port, "shape")).text);
    }
}

void table_ports(table *self, const json_t *document) {
    table_port_list(self, "input", json_object_get(document, "inputs"));
    table_port_list(self, "output", json_object_get(document, "outputs"));
}
