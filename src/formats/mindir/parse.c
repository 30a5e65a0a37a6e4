/* From protobuf messages to the structs of model.h. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "formats/mindir/model.h"

/* mind_ir_version: that of MindSpore 2.5 to 2.10. */
enum { NEWEST_FORMAT = 3 };

typedef struct parser {
    kn_mindir_model *model;
    kn_arena *arena;
} parser;

static kiln_status new_item(const parser *self, kn_mindir_role role, kn_mindir_item **item) {
    *item = kn_arena_copy(self->arena, &(kn_mindir_item){role, "", "", self->model->items.count},
                          sizeof **item);
    return *item ? KN_PUSH(self->arena, &self->model->items, *item) : KILN_ERROR_MEMORY;
}

/* A constant may be defined twice; MindSpore keeps the later one. */
static kiln_status define(const parser *self, kn_mindir_item *item) {
    const kn_mindir_item *earlier = kn_map_get(&self->model->ids, item->id);
    if (!*item->id)
        return KN_MINDIR_DAMAGED("a graph, node, input or weight has no name");
    if (earlier && (earlier->role != KN_MINDIR_CONSTANT || item->role != KN_MINDIR_CONSTANT))
        return KN_MINDIR_DAMAGED("'%s' is defined twice", item->id);
    return kn_map_put(&self->model->ids, self->arena, item->id, item);
}

/* Inputs and weights are named "graph:name". */
static const char *without_graph(const char *id) {
    const char *colon = strchr(id, ':');
    return colon && colon[1] ? colon + 1 : id;
}

static kiln_status add_attribute(const parser *self, kn_bytes message, kn_mindir_item *item) {
    kn_mindir_attribute attribute = {"", message};
    bool is_type = false, is_old = false;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_ATTRIBUTE_NAME) {
            KN_TRY(kn_pb_text(&field, self->arena, &attribute.name));
        } else if (field.tag == MINDIR_ATTRIBUTE_LAYOUT) {
            is_old = true;
            is_type = KN_BYTES_AT(field.bytes, 0, "shape:");
        }
    }
    KN_TRY(kn_pb_status(&field));
    if (item->role == KN_MINDIR_NODE && (is_old ? is_type : strcmp(attribute.name, "shape") == 0)) {
        item->declared = message;
        return KILN_OK;
    }
    return KN_PUSH(self->arena, &item->attributes, attribute);
}

static kiln_status parse_primitive(const parser *self, kn_bytes message) {
    kn_mindir_item *primitive;
    KN_TRY(new_item(self, KN_MINDIR_PRIMITIVE, &primitive));
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_PRIMITIVE_NAME)
            KN_TRY(kn_pb_text(&field, self->arena, &primitive->id));
        else if (field.tag == MINDIR_PRIMITIVE_OP)
            KN_TRY(kn_pb_text(&field, self->arena, &primitive->op));
        else if (field.tag == MINDIR_PRIMITIVE_ATTRIBUTE)
            KN_TRY(add_attribute(self, field.bytes, primitive));
    }
    KN_TRY(kn_pb_status(&field));
    if (!primitive->op)
        return KN_MINDIR_DAMAGED("primitive '%s' has no operator", primitive->id);
    return define(self, primitive);
}

/* "Default/layer1/conv-Conv2d/Conv2D-op7" is layer1/conv-Conv2d. */
static kiln_status label_node(const parser *self, const char *scope, kn_mindir_item *node) {
    if (strncmp(scope, MINDIR_ROOT_SCOPE, strlen(MINDIR_ROOT_SCOPE)) == 0)
        scope += strlen(MINDIR_ROOT_SCOPE);
    const char *last = strrchr(scope, '/');
    if (last && last > scope && strstr(last, "-op"))
        node->label = kn_arena_strndup(self->arena, scope, (size_t)(last - scope));
    else
        node->label = *scope ? scope : without_graph(node->id);
    return node->label ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status parse_node(const parser *self, kn_bytes message, kn_mindir_graph *graph) {
    kn_mindir_item *node;
    KN_TRY(new_item(self, KN_MINDIR_NODE, &node));
    const char *scope = "", *input;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_NODE_INPUT) {
            KN_TRY(kn_pb_text(&field, self->arena, &input));
            KN_TRY(KN_PUSH(self->arena, &node->input_ids, input));
        } else if (field.tag == MINDIR_NODE_OUTPUT && !*node->id) {
            KN_TRY(kn_pb_text(&field, self->arena, &node->id));
        } else if (field.tag == MINDIR_NODE_OP) {
            KN_TRY(kn_pb_text(&field, self->arena, &node->op));
        } else if (field.tag == MINDIR_NODE_SCOPE) {
            KN_TRY(kn_pb_text(&field, self->arena, &scope));
        } else if (field.tag == MINDIR_NODE_ATTRIBUTE) {
            KN_TRY(add_attribute(self, field.bytes, node));
        }
    }
    KN_TRY(kn_pb_status(&field));
    if (!node->op)
        return KN_MINDIR_DAMAGED("node '%s' has no operator", node->id);
    KN_TRY(label_node(self, scope, node));
    if (strcmp(node->op, "Constant") == 0) {
        if (!node->attributes.count)
            return KN_MINDIR_DAMAGED("constant '%s' has no value", node->id);
        node->role = KN_MINDIR_CONSTANT;
        KN_TRY_IN(kn_mindir_parse_value(self->model->file, node->attributes.items[0].message,
                                        self->arena, &node->value),
                  "constant '%s'", node->id);
    } else {
        node->graph = graph;
        node->slot = graph->slot_count++;
        KN_TRY(KN_PUSH(self->arena, &graph->nodes, node));
    }
    return define(self, node);
}

static kiln_status parse_input(const parser *self, kn_bytes message, kn_mindir_graph *graph) {
    kn_mindir_item *input;
    KN_TRY(new_item(self, KN_MINDIR_INPUT, &input));
    kn_file *file = self->model->file;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_PORT_NAME)
            KN_TRY(kn_pb_text(&field, self->arena, &input->id));
        else if (field.tag == MINDIR_PORT_TENSOR && !input->value)
            KN_TRY(kn_mindir_parse_tensor(file, field.bytes, self->arena, &input->value));
        else if (field.tag == MINDIR_PORT_TYPE)
            KN_TRY(kn_mindir_parse_value(file, field.bytes, self->arena, &input->value));
    }
    KN_TRY(kn_pb_status(&field));
    input->label = without_graph(input->id);
    input->graph = graph;
    input->slot = graph->slot_count++;
    KN_TRY(KN_PUSH(self->arena, &graph->inputs, input));
    return define(self, input);
}

static kiln_status parse_output(const parser *self, kn_bytes message, kn_mindir_graph *graph) {
    const char *id = "";
    kn_pb_reader field = {message};
    while (kn_pb_next(&field))
        if (field.tag == MINDIR_PORT_NAME)
            KN_TRY(kn_pb_text(&field, self->arena, &id));
    KN_TRY(kn_pb_status(&field));
    return KN_PUSH(self->arena, &graph->output_ids, id);
}

static kiln_status parse_parameter(const parser *self, kn_file *file, kn_bytes message) {
    kn_mindir_item *parameter;
    KN_TRY(new_item(self, KN_MINDIR_PARAMETER, &parameter));
    KN_TRY(kn_mindir_parse_tensor(file, message, self->arena, &parameter->value));
    parameter->id = parameter->value->tensor->name;
    parameter->label = without_graph(parameter->id);
    KN_TRY(KN_PUSH(self->arena, &self->model->parameters, parameter));
    return define(self, parameter);
}

static kiln_status parse_graph(const parser *self, kn_bytes message) {
    kn_mindir_graph *graph = kn_arena_alloc(self->arena, 1, sizeof *graph);
    if (!graph)
        return KILN_ERROR_MEMORY;
    KN_TRY(new_item(self, KN_MINDIR_GRAPH, &graph->item));
    graph->item->graph = graph;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_GRAPH_NAME)
            KN_TRY(kn_pb_text(&field, self->arena, &graph->item->id));
        else if (field.tag == MINDIR_GRAPH_NODE)
            KN_TRY(parse_node(self, field.bytes, graph));
        else if (field.tag == MINDIR_GRAPH_PARAMETER)
            KN_TRY(parse_parameter(self, self->model->file, field.bytes));
        else if (field.tag == MINDIR_GRAPH_INPUT)
            KN_TRY(parse_input(self, field.bytes, graph));
        else if (field.tag == MINDIR_GRAPH_OUTPUT)
            KN_TRY(parse_output(self, field.bytes, graph));
    }
    KN_TRY(kn_pb_status(&field));
    if (!graph->output_ids.count)
        return KN_MINDIR_DAMAGED("graph '%s' has no output", graph->item->id);
    graph->item->label = graph->item->id;
    KN_TRY(KN_PUSH(self->arena, &self->model->graphs, graph));
    return define(self, graph->item);
}

static kiln_status parse_user_info(const parser *self, kn_bytes message) {
    kn_property entry = {"", ""};
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        /* Users keep anything here, and what is not text is of no use to us. */
        if (memchr(field.bytes.data, 0, field.bytes.size))
            return KILN_OK;
        if (field.tag == MINDIR_ENTRY_KEY)
            KN_TRY(kn_pb_text(&field, self->arena, &entry.key));
        else if (field.tag == MINDIR_ENTRY_VALUE)
            KN_TRY(kn_pb_text(&field, self->arena, &entry.value));
    }
    KN_TRY(kn_pb_status(&field));
    return KN_PUSH(self->arena, &self->model->user_info, entry);
}

/* MindSpore 1.2 to 1.5 split NAME_graph.mindir differently: it has no parameters at all, and each
 * of NAME_variables/data_0, data_1... is a graph of nothing else. */
static kiln_status parse_old_data_files(const parser *self) {
    const char *path = self->model->file->path;
    if (self->model->parameters.count || !kn_path_has_extension(path, MINDIR_SPLIT_SUFFIX))
        return KILN_OK;
    int stem = (int)(strlen(path) - strlen(MINDIR_SPLIT_SUFFIX));
    for (size_t i = 0;; i++) {
        const char *whole = kn_arena_printf(self->arena, "%.*s_variables/data_%zu", stem, path, i);
        if (!whole)
            return KILN_ERROR_MEMORY;
        struct stat about;
        if (stat(whole, &about) != 0 && (errno == ENOENT || errno == ENOTDIR))
            return KILN_OK;
        kn_file *file;
        KN_TRY(kn_file_map_beside(self->model->file, whole + (kn_path_name(path) - path), &file));
        KN_TRY(kn_arena_defer(self->arena, kn_file_release, file));
        kn_pb_reader field = {kn_file_bytes(file)};
        while (kn_pb_next(&field))
            if (field.tag == MINDIR_GRAPH_PARAMETER)
                KN_TRY_IN(parse_parameter(self, file, field.bytes), "%s", whole);
        KN_TRY_IN(kn_pb_status(&field), "%s", whole);
    }
}

static kiln_status parse_header(const parser *self, kn_bytes *main_graph) {
    const char *release = "", *writer = "";
    kn_pb_reader field = {kn_file_bytes(self->model->file)};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_MODEL_RELEASE)
            KN_TRY(kn_pb_text(&field, self->arena, &release));
        else if (field.tag == MINDIR_MODEL_PRODUCER_VERSION)
            KN_TRY(kn_pb_text(&field, self->arena, &writer));
        else if (field.tag == MINDIR_MODEL_GRAPH)
            *main_graph = field.bytes;
        KN_REQUIRE(field.tag != MINDIR_MODEL_LITTLE_ENDIAN || field.value, KILN_ERROR_FORMAT,
                   "the file is big-endian; export it again on a little-endian machine");
        KN_REQUIRE(field.tag != MINDIR_MODEL_FORMAT_VERSION || field.value <= NEWEST_FORMAT,
                   KILN_ERROR_FORMAT,
                   "the file is of MindIR version %" PRIu64 ", and netkiln knows those up to %d; "
                   "export it from MindSpore 2.10 or earlier",
                   field.value, NEWEST_FORMAT);
    }
    KN_TRY(kn_pb_status(&field));
    if (!main_graph->size)
        return KN_MINDIR_DAMAGED("it has no graph");
    self->model->producer =
        *writer ? writer : kn_arena_printf(self->arena, "MindSpore %s", release);
    return self->model->producer ? KILN_OK : KILN_ERROR_MEMORY;
}

kiln_status kn_mindir_parse(kn_file *file, kn_arena *arena, kn_mindir_model *model) {
    *model = (kn_mindir_model){file};
    parser self = {model, arena};
    kn_bytes main_graph = {0};
    KN_TRY(parse_header(&self, &main_graph));
    KN_TRY(parse_graph(&self, main_graph));
    for (kn_pb_reader field = {kn_file_bytes(file)}; kn_pb_next(&field);) {
        if (field.tag == MINDIR_MODEL_FUNCTION)
            KN_TRY(parse_graph(&self, field.bytes));
        else if (field.tag == MINDIR_MODEL_PRIMITIVE)
            KN_TRY(parse_primitive(&self, field.bytes));
        else if (field.tag == MINDIR_MODEL_USER_INFO)
            KN_TRY(parse_user_info(&self, field.bytes));
    }
    KN_TRY(parse_old_data_files(&self));
    return kn_mindir_link(model, arena);
}
