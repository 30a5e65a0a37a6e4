/* From a node of a file to nodes of the graph, by what the file's opset says it means. */
#include "formats/onnx/opsets.h"

#include "base/util.h"

enum { SOFTMAX_ON_ONE_AXIS = 13, BATCH_NORM_WITH_MODE = 14 };

typedef struct draft {
    kn_graph *graph;
    const kn_onnx_node *node;
    int opset;
    const kn_op *op;
    kn_attrs attrs;
    kn_value **inputs;
    int input_count;
} draft;

static bool is_dropout(const char *op) {
    return strcmp(op, "Dropout") == 0;
}

bool kn_onnx_is_supported(const char *op) {
    return kn_op_find(op) || is_dropout(op) || strcmp(op, "Constant") == 0;
}

static kiln_status require_kind(const kn_onnx_attribute *attribute, kn_onnx_kind kind) {
    static const char *const names[] = {[ONNX_KIND_FLOAT] = "a float",
                                        [ONNX_KIND_INT] = "an integer",
                                        [ONNX_KIND_STRING] = "a string",
                                        [ONNX_KIND_INTS] = "a list of integers"};
    KN_REQUIRE(attribute->kind == kind, KILN_ERROR_FORMAT, "attribute `%s` must be %s",
               attribute->name, names[kind]);
    return KILN_OK;
}

static kiln_status read_ints(const kn_onnx_attribute *attribute, kn_ints *list) {
    size_t count;
    KN_TRY(require_kind(attribute, ONNX_KIND_INTS));
    KN_TRY(kn_pb_read_ints(attribute->message, ONNX_ATTRIBUTE_INTS, list->at, KN_MAX_RANK, &count));
    KN_REQUIRE(count <= KN_MAX_RANK, KILN_ERROR_UNSUPPORTED,
               "attribute `%s` has %zu values, and the limit is %d", attribute->name, count,
               KN_MAX_RANK);
    list->count = (int)count;
    return KILN_OK;
}

static kiln_status read_choice(const kn_onnx_attribute *attribute, const char *const *choices,
                               int64_t *choice) {
    KN_TRY(require_kind(attribute, ONNX_KIND_STRING));
    if (attribute->string.size == 0) /* some exporters' way to leave the default */
        return KILN_OK;
    for (*choice = 0; choices[*choice]; ++*choice)
        if (kn_bytes_equal(attribute->string, choices[*choice]))
            return KILN_OK;
    return kn_fail(KILN_ERROR_UNSUPPORTED, "attribute `%s` cannot be '%.*s'", attribute->name,
                   (int)KN_MIN(attribute->string.size, 64), (const char *)attribute->string.data);
}

static kiln_status read_field(const kn_onnx_attribute *attribute, const kn_attr *attr,
                              kn_attrs *attrs) {
    void *field = kn_attr_field(attr, attrs);
    switch (attr->kind) {
    case KN_ATTR_INT:
        *(int64_t *)field = attribute->integer;
        return require_kind(attribute, ONNX_KIND_INT);
    case KN_ATTR_FLOAT:
        *(float *)field = attribute->real;
        return require_kind(attribute, ONNX_KIND_FLOAT);
    case KN_ATTR_INTS:
        return read_ints(attribute, field);
    case KN_ATTR_CHOICE:
        return read_choice(attribute, attr->choices, field);
    }
    return KILN_OK;
}

/* A constant named after the node and its part in it. */
static kiln_status add_constant(const draft *self, const char *role, const kn_type *type,
                                const void *data, kn_value **value) {
    const char *name = kn_arena_printf(&self->graph->arena, "%s.%s", self->node->name, role);
    return name ? kn_graph_add_data(self->graph, name, type, data, value) : KILN_ERROR_MEMORY;
}

static kiln_status add_ints(const draft *self, const char *role, const kn_ints *list,
                            kn_value **value) {
    return add_constant(self, role, &(kn_type){KILN_INT64, 1, {list->count}}, list->at, value);
}

static kiln_status move_to_input(draft *self, const kn_onnx_attribute *attribute,
                                 const kn_onnx_moved *move) {
    KN_REQUIRE(self->inputs[0], KILN_ERROR_FORMAT, "its first input is missing");
    kn_value **input = &self->inputs[move->input];
    self->input_count = KN_MAX(self->input_count, move->input + 1);
    if (move->kind == ONNX_KIND_INTS) {
        kn_ints list;
        KN_TRY(read_ints(attribute, &list));
        return add_ints(self, move->name, &list, input);
    }
    kn_type scalar = {self->inputs[0]->type.dtype};
    uint64_t element;
    KN_TRY(require_kind(attribute, ONNX_KIND_FLOAT));
    kn_store_real(scalar.dtype, &element, 0, attribute->real);
    return add_constant(self, move->name, &scalar, &element, input);
}

static kiln_status read_attribute(draft *self, const kn_onnx_attribute *attribute) {
    const char *op = self->node->op, *name = attribute->name;
    const kn_attr *attr = kn_op_find_attr(self->op, name);
    if (attr && self->opset >= kn_onnx_since(op, name))
        return read_field(attribute, attr, &self->attrs);
    const kn_onnx_moved *move = kn_onnx_moved_by_name(op, name, self->opset);
    if (move)
        return move_to_input(self, attribute, move);
    const kn_onnx_inert *inert = kn_onnx_find_inert(op, name, self->opset);
    KN_REQUIRE(inert, KILN_ERROR_UNSUPPORTED, "attribute `%s` is not known at opset %d", name,
               self->opset);
    if (!inert->otherwise)
        return KILN_OK;
    KN_TRY(require_kind(attribute, ONNX_KIND_INT));
    KN_REQUIRE(attribute->integer == inert->value, KILN_ERROR_UNSUPPORTED,
               "`%s` asks for %s, which netkiln does not support", name, inert->otherwise);
    return KILN_OK;
}

static const kn_onnx_attribute *find_attribute(const kn_onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->attributes.count; i++)
        if (strcmp(node->attributes.items[i].name, name) == 0)
            return &node->attributes.items[i];
    return NULL;
}

static kiln_status read_attributes(draft *self) {
    const kn_onnx_node *node = self->node;
    for (int i = 1; i < KN_MIN(self->input_count, KN_ONNX_MOVED_INPUTS); i++) {
        const kn_onnx_moved *move = kn_onnx_moved_by_input(node->op, i, self->opset);
        KN_REQUIRE(!move, KILN_ERROR_FORMAT, "`%s` must be an attribute at opset %d", move->name,
                   self->opset);
    }
    for (size_t i = 0; i < node->attributes.count; i++) {
        const kn_onnx_attribute *attribute = &node->attributes.items[i];
        KN_REQUIRE(find_attribute(node, attribute->name) == attribute, KILN_ERROR_FORMAT,
                   "attribute `%s` is given twice", attribute->name);
        KN_TRY(read_attribute(self, attribute));
    }
    for (const kn_attr *attr = self->op->attrs; attr && attr->name; attr++)
        KN_REQUIRE(!attr->required || find_attribute(node, attr->name), KILN_ERROR_FORMAT,
                   "attribute `%s` is missing", attr->name);
    return KILN_OK;
}

#define NOT_FOR_TRAINING "netkiln does not train: export the model in evaluation mode"

static kiln_status check_dropout(const draft *self) {
    KN_REQUIRE(self->inputs[0] && self->input_count <= 3, KILN_ERROR_FORMAT,
               "it must have one to three inputs");
    const kn_value *training = self->inputs[2];
    if (!training)
        return KILN_OK;
    KN_REQUIRE(training->constant && kn_type_count(&training->type) == 1 &&
                   kn_load_int(training->type.dtype, training->constant->data, 0) == 0,
               KILN_ERROR_UNSUPPORTED, "`training_mode` is not a constant false, and %s",
               NOT_FOR_TRAINING);
    return KILN_OK;
}

/* Before it had an attribute for that, a batch norm with more outputs was in training mode. */
static kiln_status check_old_batch_norm(const kn_onnx_node *node) {
    for (size_t i = 1; i < node->outputs.count; i++)
        KN_REQUIRE(!*node->outputs.items[i], KILN_ERROR_UNSUPPORTED,
                   "its extra outputs ask for training mode, and %s", NOT_FOR_TRAINING);
    return KILN_OK;
}

static kiln_status prepare(draft *self) {
    const kn_onnx_node *node = self->node;
    int since = kn_onnx_since(node->op, NULL);
    KN_REQUIRE(self->opset >= since, KILN_ERROR_FORMAT,
               "the operator needs opset %d, and the file has opset %d", since, self->opset);
    KN_TRY(read_attributes(self));
    if (is_dropout(node->op))
        return check_dropout(self);
    if (self->op == &kn_op_batch_norm && self->opset < BATCH_NORM_WITH_MODE)
        return check_old_batch_norm(node);
    if (self->op == &kn_op_cast)
        return kn_onnx_check_dtype((uint64_t)self->attrs.to);
    return KILN_OK;
}

static kiln_status add(const draft *self, const kn_op *op, const kn_attrs *attrs, kn_value *first,
                       kn_value *second, kn_value **result) {
    return kn_graph_add_node(self->graph, self->node->name, op, attrs,
                             (kn_value *[]){first, second}, 2, result);
}

/* Merges the axes from `axis` on, normalises along that one, and restores the shape. Zeros in a
 * new shape copy the leading dimensions, so those may be dynamic. */
static kiln_status add_merged_softmax(const draft *self, int axis, kn_value **result) {
    kn_value *x = self->inputs[0], *shape, *merged, *normalised;
    int64_t span = kn_type_span(&x->type, axis, x->type.rank);
    kn_ints dims = {axis + 1};
    dims.at[axis] = span < 0 ? -1 : span;
    KN_TRY(add_ints(self, "merged_shape", &dims, &shape));
    KN_TRY(add(self, &kn_op_reshape, NULL, x, shape, &merged));
    KN_TRY(add(self, self->op, &(kn_attrs){.axis = axis}, merged, NULL, &normalised));
    if (span < 0) {
        KN_TRY(add(self, &kn_op_shape, NULL, x, NULL, &shape));
    } else {
        for (dims.count = axis; dims.count < x->type.rank; dims.count++)
            dims.at[dims.count] = x->type.dims[dims.count];
        KN_TRY(add_ints(self, "shape", &dims, &shape));
    }
    return add(self, &kn_op_reshape, NULL, normalised, shape, result);
}

/* Softmax and LogSoftmax used to work on all the axes from `axis` on, taken together. */
static kiln_status add_old_softmax(draft *self, kn_value **outputs) {
    if (!find_attribute(self->node, "axis"))
        self->attrs.axis = 1;
    const kn_type *x = self->input_count == 1 && self->inputs[0] ? &self->inputs[0]->type : NULL;
    if (x && self->attrs.axis >= -x->rank && self->attrs.axis < x->rank) {
        int axis = (int)(self->attrs.axis < 0 ? self->attrs.axis + x->rank : self->attrs.axis);
        if (kn_type_span(x, axis + 1, x->rank) != 1 && kn_type_span(x, 0, x->rank) != 0)
            return add_merged_softmax(self, axis, outputs);
    }
    return kn_graph_add_node(self->graph, self->node->name, self->op, &self->attrs, self->inputs,
                             self->input_count, outputs);
}

kiln_status kn_onnx_upgrade(kn_graph *graph, const kn_onnx_node *node, int opset, kn_value **inputs,
                            kn_value **outputs) {
    const kn_op *op = is_dropout(node->op) ? &kn_op_identity : kn_op_find(node->op);
    draft self = {graph, node, opset, op, kn_op_defaults(op), inputs, (int)node->inputs.count};
    KN_TRY_IN(prepare(&self), KN_NODE_FORMAT, node->name, node->op);
    if (is_dropout(node->op)) {
        outputs[0] = inputs[0];
        return KILN_OK;
    }
    if ((op == &kn_op_softmax || op == &kn_op_log_softmax) && opset < SOFTMAX_ON_ONE_AXIS)
        return add_old_softmax(&self, outputs);
    const kn_node *added;
    KN_TRY(kn_graph_append(graph, node->name, op, &self.attrs, inputs, self.input_count, &added));
    for (size_t i = 0; i < KN_MIN(node->outputs.count, (size_t)added->output_count); i++)
        outputs[i] = added->outputs[i];
    return KILN_OK;
}
