#include "graph/print.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "graph/control.h"

typedef struct printer {
    kn_buffer *text;
    kn_arena arena;
    KN_VECTOR(const kn_graph *) functions; /* each is printed once, after the graph */
} printer;

/* One graph or body. */
typedef struct block {
    printer *printer;
    const kn_graph *graph;
    int depth;
    kn_map owners; /* for each name, the first value to have it */
} block;

static void print_escaped(kn_buffer *buffer, const char *text) {
    for (size_t length; *text; text += length ? length : 1) {
        length = kn_printable_length(text);
        if (!length)
            kn_buffer_printf(buffer, "\\x%02x", (unsigned char)*text);
        else if (*text == '"' || *text == '\\')
            kn_buffer_printf(buffer, "\\%c", *text);
        else
            kn_buffer_append(buffer, text, length);
    }
}

const char *kn_body_role(const kn_node *node, int index) {
    if (node->op->code == KN_OP_IF)
        return index ? "else" : "then";
    return node->op->code == KN_OP_WHILE ? "do" : "call";
}

static void print_name(kn_buffer *text, const char *name) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:-";
    const char *quote = *name && !name[strspn(name, plain)] ? "" : "\"";
    kn_buffer_printf(text, "%s", quote);
    print_escaped(text, name);
    kn_buffer_printf(text, "%s", quote);
}

static void print_type(const block *self, const kn_type *type) {
    kn_buffer_printf(self->printer->text, ": ");
    print_escaped(self->printer->text, kn_type_text(type, &self->graph->symbols).text);
}

static void print_elements(kn_buffer *text, const kiln_tensor *tensor) {
    kiln_dtype dtype = tensor->type.dtype;
    kn_buffer_printf(text, "%s", tensor->type.rank ? "[" : "");
    for (size_t i = 0; i < kn_type_count(&tensor->type); i++) {
        kn_buffer_printf(text, "%s", i ? ", " : "");
        if (kn_dtype_is_float(dtype))
            kn_buffer_printf(text, "%g", kn_load_real(dtype, tensor->data, i));
        else if (dtype == KILN_BOOL)
            kn_buffer_printf(text, "%s", kn_load_int(dtype, tensor->data, i) ? "true" : "false");
        else
            kn_buffer_printf(text, "%" PRId64, kn_load_int(dtype, tensor->data, i));
    }
    kn_buffer_printf(text, "%s", tensor->type.rank ? "]" : "");
}

/* A short constant is shown as it is, any other as @name with its type, and the rest as %name. */
static void print_value(const block *self, const kn_value *value, bool with_type) {
    kn_buffer *text = self->printer->text;
    if (!value) {
        kn_buffer_printf(text, "_");
    } else if (value->constant && value->type.rank <= 1 &&
               kn_type_count(&value->type) <= KN_MAX_RANK) {
        print_elements(text, value->constant);
    } else {
        kn_buffer_printf(text, "%s", value->constant ? "@" : "%");
        print_name(text, value->name);
        if (!value->constant && kn_map_get(&self->owners, value->name) != value)
            kn_buffer_printf(text, "#%zu", value->id);
        if (with_type || value->constant)
            print_type(self, &value->type);
    }
}

static void print_values(const block *self, kn_value *const *values, size_t count,
                         bool with_types) {
    for (size_t i = 0; i < count; i++) {
        kn_buffer_printf(self->printer->text, "%s", i ? ", " : "");
        print_value(self, values[i], with_types);
    }
}

static void start_line(const block *self, const char *words) {
    kn_buffer_printf(self->printer->text, "%*s%s", 2 * self->depth + 2, "", words);
}

static void print_attributes(kn_buffer *text, const kn_node *node) {
    for (const kn_attr *attr = node->op->attrs; attr && attr->name; attr++) {
        if (!attr->required && kn_attr_equal(attr, &node->attrs, &node->op->defaults))
            continue;
        kn_buffer_printf(text, " %s=", attr->name);
        print_escaped(text, kn_attr_text(attr, &node->attrs).text);
    }
}

/* Copies of one function share its name, so each gets its number too. */
static kiln_status print_function_name(printer *self, const kn_graph *function) {
    size_t number = 0;
    while (number < self->functions.count && self->functions.items[number] != function)
        number++;
    print_name(self->text, function->name);
    kn_buffer_printf(self->text, "#%zu", number + 1);
    return number < self->functions.count ? KILN_OK
                                          : KN_PUSH(&self->arena, &self->functions, function);
}

static kiln_status print_block(printer *owner, const kn_graph *graph, int depth);

static kiln_status print_node(const block *self, const kn_node *node) {
    kn_buffer *text = self->printer->text;
    bool is_call = node->op->code == KN_OP_CALL;
    start_line(self, "");
    print_values(self, node->outputs, (size_t)node->output_count, true);
    kn_buffer_printf(text, " = %s%s", node->op->name, is_call ? " " : "");
    if (is_call)
        KN_TRY(print_function_name(self->printer, kn_node_body(node, 0)));
    kn_buffer_printf(text, "(");
    print_values(self, node->inputs, (size_t)node->input_count, false);
    kn_buffer_printf(text, ")");
    print_attributes(text, node);
    kn_buffer_printf(text, "\n");
    for (int i = 0; !is_call && i < kn_node_body_count(node); i++) {
        start_line(self, "  ");
        kn_buffer_printf(text, "%s ", kn_body_role(node, i));
        KN_TRY(print_block(self->printer, kn_node_body(node, i), self->depth + 2));
    }
    return KILN_OK;
}

static kiln_status print_block(printer *owner, const kn_graph *graph, int depth) {
    block self = {owner, graph, depth};
    for (size_t i = 0; i < graph->values.count; i++) {
        kn_value *value = graph->values.items[i];
        if (!value->constant && !kn_map_get(&self.owners, value->name))
            KN_TRY(kn_map_put(&self.owners, &owner->arena, value->name, value));
    }
    size_t inputs = kn_graph_plain_inputs(graph), outputs = kn_graph_plain_outputs(graph);
    kn_buffer_printf(owner->text, "(");
    print_values(&self, graph->inputs.items, inputs, true);
    kn_buffer_printf(owner->text, ")\n");
    for (size_t i = 0; i < graph->states.count; i++) {
        start_line(&self, "state ");
        print_value(&self, graph->inputs.items[inputs + i], true);
        kn_buffer_printf(owner->text, "\n");
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        KN_TRY(print_node(&self, graph->nodes.items[i]));
    for (size_t i = 0; i < graph->states.count; i++) {
        start_line(&self, "assign ");
        print_value(&self, graph->inputs.items[inputs + i], false);
        kn_buffer_printf(owner->text, " = ");
        print_value(&self, graph->outputs.items[outputs + i].value, false);
        kn_buffer_printf(owner->text, "\n");
    }
    start_line(&self, "return");
    for (size_t i = 0; i < outputs; i++) {
        kn_buffer_printf(owner->text, "%s", i ? ", " : " ");
        print_value(&self, graph->outputs.items[i].value, false);
    }
    kn_buffer_printf(owner->text, "\n");
    return KILN_OK;
}

static kiln_status print_all(printer *self, const kn_graph *graph) {
    kn_buffer_printf(self->text, "graph ");
    print_name(self->text, graph->name);
    KN_TRY(print_block(self, graph, 0));
    for (size_t i = 0; i < self->functions.count; i++) {
        kn_buffer_printf(self->text, "\nfunction ");
        KN_TRY(print_function_name(self, self->functions.items[i]));
        KN_TRY(print_block(self, self->functions.items[i], 0));
    }
    return kn_buffer_status(self->text);
}

kiln_status kn_graph_print(const kn_graph *graph, kn_buffer *text) {
    printer self = {text};
    kiln_status status = print_all(&self, graph);
    kn_arena_free(&self.arena);
    return status;
}
