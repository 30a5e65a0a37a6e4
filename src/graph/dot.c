/* Drawing a graph. Each body is a box, and the edges carry the types. Constants are left out. */
#include "base/text.h"
#include "graph/control.h"
#include "graph/print.h"

typedef struct drawing {
    kn_buffer *text;
    size_t blocks;
} drawing;

/* Graphviz gives up on very long strings and very wide boxes. */
enum { MOST_CHARACTERS = 256 };

/* Inside a label, Graphviz expands both backslashes and HTML's entities. What cannot be shown is
 * drawn as \xNN. */
static void put_text(kn_buffer *buffer, const char *text) {
    for (size_t count = 0, length; *text && count < MOST_CHARACTERS; count++) {
        length = kn_printable_length(text);
        if (!length)
            kn_buffer_printf(buffer, "\\\\x%02x", (unsigned char)*text);
        else if (*text == '"' || *text == '\\')
            kn_buffer_printf(buffer, "\\%c", *text);
        else if (*text == '&')
            kn_buffer_printf(buffer, "&amp;");
        else
            kn_buffer_append(buffer, text, length);
        text += length ? length : 1;
    }
    if (*text)
        kn_buffer_printf(buffer, "...");
}

static void label(const drawing *self, const char *first, const char *second) {
    kn_buffer_printf(self->text, "label=\"");
    put_text(self->text, first);
    kn_buffer_printf(self->text, "%s", *second ? "\\n" : "");
    put_text(self->text, second);
    kn_buffer_printf(self->text, "\"");
}

static void draw_shape(const drawing *self, size_t block, char kind, size_t id, const char *first,
                       const char *second) {
    kn_buffer_printf(self->text, "  b%zu%c%zu [%s", block, kind, id,
                     kind == 'n' ? "" : "shape=ellipse, ");
    label(self, first, second);
    kn_buffer_printf(self->text, "];\n");
}

static void draw_edge(const drawing *self, const kn_graph *graph, size_t block,
                      const kn_value *from, char kind, size_t id) {
    if (!from || from->constant)
        return;
    kn_buffer_printf(self->text, "  b%zu%c%zu -> b%zu%c%zu [", block, from->producer ? 'n' : 'i',
                     from->producer ? from->producer->id : from->id, block, kind, id);
    label(self, kn_type_text(&from->type, &graph->symbols).text, "");
    kn_buffer_printf(self->text, "];\n");
}

static void draw_block(drawing *self, const kn_graph *graph) {
    size_t block = self->blocks++;
    for (size_t i = 0; i < graph->inputs.count; i++)
        draw_shape(self, block, 'i', graph->inputs.items[i]->id, graph->inputs.items[i]->name,
                   i < kn_graph_plain_inputs(graph) ? "" : "state");
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const kn_node *node = graph->nodes.items[i];
        draw_shape(self, block, 'n', node->id, node->op->name, node->name);
        for (int j = 0; j < node->input_count; j++)
            draw_edge(self, graph, block, node->inputs[j], 'n', node->id);
        for (int j = 0; j < kn_node_body_count(node); j++) {
            size_t inner = self->blocks;
            kn_buffer_printf(self->text, "  subgraph cluster%zu {\n  ", inner);
            label(self, node->name, kn_body_role(node, j));
            kn_buffer_printf(self->text, ";\n");
            draw_block(self, kn_node_body(node, j));
            kn_buffer_printf(self->text,
                             "  }\n  b%zuo0 -> b%zun%zu [style=dashed, ltail=cluster%zu];\n", inner,
                             block, node->id, inner);
        }
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        draw_shape(self, block, 'o', i, graph->outputs.items[i].name, "");
        draw_edge(self, graph, block, graph->outputs.items[i].value, 'o', i);
    }
}

kiln_status kn_graph_draw(const kn_graph *graph, const char *title, kn_buffer *text) {
    drawing self = {text};
    kn_buffer_printf(text, "digraph {\n  compound=true;\n  labelloc=t;\n  node [shape=box];\n  ");
    label(&self, graph->name, title);
    kn_buffer_printf(text, ";\n");
    draw_block(&self, graph);
    kn_buffer_printf(text, "}\n");
    return kn_buffer_status(text);
}
