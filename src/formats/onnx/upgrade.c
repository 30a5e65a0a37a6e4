/* From a node of a file to nodes of the graph, by what the file's opset says it means. */
#include "formats/onnx/translate.h"

static const kn_onnx_reading *find_reading(const char *op) {
    const kn_onnx_reading *tables[] = {kn_onnx_tensor_readings, kn_onnx_layer_readings};
    for (size_t i = 0; i < KN_COUNT_OF(tables); i++)
        for (const kn_onnx_reading *row = tables[i]; row->op; row++)
            if (*row->op == *op && strcmp(row->op, op) == 0)
                return row;
    return NULL;
}

bool kn_onnx_is_supported(const char *op) {
    return kn_op_find(op) || find_reading(op) || strcmp(op, "Constant") == 0;
}

static bool lists_word(const char *words, const char *word) {
    while (words && *words) {
        size_t length = strcspn(words, " ");
        if (length == strlen(word) && memcmp(words, word, length) == 0)
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

/* A list of any length, which kn_ints could not hold. */
static kiln_status add_list(kn_graph *graph, const char *name, const kn_onnx_attribute *attribute,
                            kn_value **value) {
    size_t count;
    KN_REQUIRE(attribute->kind == ONNX_KIND_INTS, KILN_ERROR_FORMAT,
               "attribute `%s` must be a list of integers", attribute->name);
    KN_TRY(kn_pb_read_ints(attribute->message, ONNX_ATTRIBUTE_INTS, NULL, 0, &count));
    int64_t *list = kn_arena_alloc(&graph->arena, count, sizeof *list);
    if (!list)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_pb_read_ints(attribute->message, ONNX_ATTRIBUTE_INTS, list, count, &count));
    return kn_graph_add_data(graph, name, &(kn_type){KILN_INT64, 1, {(int64_t)count}}, list, value);
}

static kiln_status move_to_input(kn_onnx_draft *self, const kn_onnx_attribute *attribute,
                                 const kn_onnx_moved *move) {
    KN_REQUIRE(self->inputs[0], KILN_ERROR_FORMAT, "its first input is missing");
    kn_graph *graph = self->b.graph;
    kn_value **input = &self->inputs[move->input];
    const char *name = kn_arena_printf(&graph->arena, "%s.%s", self->node->name, move->name);
    if (!name)
        return KILN_ERROR_MEMORY;
    self->input_count = KN_MAX(self->input_count, move->input + 1);
    if (move->kind == ONNX_KIND_INTS)
        return add_list(graph, name, attribute, input);
    if (move->kind == ONNX_KIND_INT) {
        int64_t integer = 0;
        KN_TRY(kn_onnx_read_attribute(attribute, &(kn_attr){move->name, KN_ATTR_INT}, &integer));
        return kn_graph_add_data(graph, name, &(kn_type){KILN_INT64, 1, {1}}, &integer, input);
    }
    float real = 0;
    KN_TRY(kn_onnx_read_attribute(attribute, &(kn_attr){move->name, KN_ATTR_FLOAT}, &real));
    kn_scalar scalar = kn_scalar_of(self->inputs[0]->type.dtype, real);
    return kn_graph_add_data(graph, name, &(kn_type){scalar.dtype}, &scalar.bits, input);
}

static kiln_status read_attribute(kn_onnx_draft *self, const kn_onnx_reading *reading,
                                  const kn_onnx_attribute *attribute) {
    const char *op = self->node->op, *name = attribute->name;
    const kn_attr *attr = self->op ? kn_op_find_attr(self->op, name) : NULL;
    if (self->opset >= kn_onnx_since(op, name)) {
        if (reading && lists_word(reading->attributes, name))
            return KILN_OK;
        if (attr && !attr->internal)
            return kn_onnx_read_attribute(attribute, attr, kn_attr_field(attr, &self->attrs));
    }
    const kn_onnx_moved *move = kn_onnx_moved_by_name(op, name, self->opset);
    if (move)
        return move_to_input(self, attribute, move);
    KN_REQUIRE(kn_onnx_find_inert(op, name, self->opset), KILN_ERROR_UNSUPPORTED,
               "attribute `%s` is not known at opset %d", name, self->opset);
    return KILN_OK;
}

static kiln_status read_attributes(kn_onnx_draft *self, const kn_onnx_reading *reading) {
    const kn_onnx_node *node = self->node;
    for (int i = 1; i < KN_MIN(self->input_count, KN_ONNX_MOVED_INPUTS + 1); i++) {
        const kn_onnx_moved *move = kn_onnx_moved_by_input(node->op, i, self->opset);
        KN_REQUIRE(!move, KILN_ERROR_FORMAT, "`%s` must be an attribute at opset %d", move->name,
                   self->opset);
    }
    for (size_t i = 0; i < node->attributes.count; i++) {
        const kn_onnx_attribute *attribute = &node->attributes.items[i];
        KN_REQUIRE(kn_onnx_find_attribute(node, attribute->name) == attribute, KILN_ERROR_FORMAT,
                   "attribute `%s` is given twice", attribute->name);
        KN_TRY(read_attribute(self, reading, attribute));
    }
    for (const kn_attr *attr = self->op ? self->op->attrs : NULL; attr && attr->name; attr++) {
        if (attr->internal || kn_onnx_find_attribute(node, attr->name))
            continue;
        KN_REQUIRE(!attr->required, KILN_ERROR_FORMAT, "attribute `%s` is missing", attr->name);
        const kn_onnx_old_default *old =
            kn_onnx_find_old_default(node->op, attr->name, self->opset);
        if (old)
            *(int64_t *)kn_attr_field(attr, &self->attrs) = old->value;
    }
    return KILN_OK;
}

static kiln_status check_inputs(const kn_onnx_draft *self, const kn_onnx_reading *reading) {
    KN_REQUIRE(self->input_count <= reading->max_inputs, KILN_ERROR_TYPE,
               "it has %d inputs, and takes at most %d", self->input_count, reading->max_inputs);
    int required = reading->max_inputs == KN_VARIADIC ? self->input_count : 0;
    for (int i = 0; i < reading->min_inputs || i < required; i++)
        KN_REQUIRE(kn_onnx_input(self, i), KILN_ERROR_TYPE, "input %d is missing", i);
    return KILN_OK;
}

kiln_status kn_onnx_add(kn_onnx_draft *self) {
    kn_value *first = kn_build(&self->b, self->op, &self->attrs, self->inputs, self->input_count);
    KN_TRY(self->b.status);
    for (int i = 0; i < KN_MIN(self->output_count, first->producer->output_count); i++)
        self->outputs[i] = first->producer->outputs[i];
    return KILN_OK;
}

static kiln_status translate(kn_onnx_draft *self) {
    const kn_onnx_reading *reading = find_reading(self->node->op);
    KN_REQUIRE(reading || self->op, KILN_ERROR_UNSUPPORTED, "the operator is not supported");
    int since = kn_onnx_since(self->node->op, NULL);
    KN_REQUIRE(self->opset >= since, KILN_ERROR_FORMAT,
               "the operator needs opset %d, and the file has opset %d", since, self->opset);
    if (self->op)
        self->attrs = kn_op_defaults(self->op);
    KN_TRY(read_attributes(self, reading));
    if (!reading)
        return kn_onnx_add(self);
    if (reading->max_inputs)
        KN_TRY(check_inputs(self, reading));
    KN_TRY(reading->read(self));
    return self->b.status;
}

/* The graph names the node in the message of a type rule, and nothing else does. */
static bool message_names(const kn_onnx_node *node) {
    const char *message = kiln_last_error(), *start = "node '";
    size_t length = strlen(node->name);
    return strncmp(message, start, strlen(start)) == 0 &&
           strncmp(message + strlen(start), node->name, length) == 0;
}

kiln_status kn_onnx_upgrade(kn_graph *graph, const kn_onnx_node *node, int opset, kn_value **inputs,
                            kn_value **outputs) {
    kn_onnx_draft self = {
        .b = {graph, node->name},
        .node = node,
        .opset = opset,
        .op = kn_op_find(node->op),
        .inputs = inputs,
        .input_count = (int)node->inputs.count,
        .outputs = outputs,
        .output_count = (int)KN_MIN(node->outputs.count, INT32_MAX),
    };
    kiln_status status = translate(&self);
    if (status != KILN_OK && !message_names(node))
        kn_error_prepend(KN_NODE_FORMAT, node->name, node->op);
    return status;
}
