/* The JSON in which Paddle 3 saves a program. Values have numbers there, and one value may be a
 * list of tensors. Here each tensor gets a name, and a number stands for a list of names. */
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/util.h"
#include "formats/paddle/program.h"

#define DAMAGED "the file is damaged: "

typedef struct parser {
    kn_arena *arena;
    kn_paddle_program *program;
    kn_map values; /* "%12" to kn_paddle_names */
} parser;

static const char *text_at(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static kiln_status key_of(parser *self, const json_t *value, const char **key) {
    const json_t *id = json_object_get(value, "%");
    KN_REQUIRE(json_is_integer(id), KILN_ERROR_FORMAT, DAMAGED "a value has no number");
    *key = kn_arena_printf(self->arena, "%%%lld", (long long)json_integer_value(id));
    return *key ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status define(parser *self, const json_t *value, const char *const *names,
                          size_t count) {
    const char *key;
    KN_TRY(key_of(self, value, &key));
    kn_paddle_names *list = kn_arena_alloc(self->arena, 1, sizeof *list);
    if (!list)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        KN_TRY(KN_PUSH(self->arena, list, names[i]));
    return kn_map_put(&self->values, self->arena, key, list);
}

static kn_type type_of(const json_t *value) {
    const json_t *parts = json_object_get(json_object_get(value, "TT"), "D");
    const json_t *dims = json_array_get(parts, 1);
    const char *element = strchr(text_at(json_array_get(parts, 0), "#"), '_'); /* "0.t_f32" */
    kn_type type = {kn_paddle_dtype_named(element ? element + 1 : ""), KN_RANK_UNKNOWN};
    if (json_is_array(dims) && json_array_size(dims) <= KN_MAX_RANK)
        type.rank = (int)json_array_size(dims);
    for (int i = 0; i < type.rank; i++)
        type.dims[i] = KN_MAX(json_integer_value(json_array_get(dims, i)), KN_DIM_UNKNOWN);
    return type;
}

/* A number, bare or with its kind. JSON has no NaN or infinity, so those are spelled out. */
static kiln_status push_number(parser *self, const json_t *item, kn_paddle_attr *attr) {
    const char *spelled = text_at(item, "VD");
    const json_t *data = json_is_object(item) ? json_object_get(item, "D") : item;
    if (json_is_array(data)) /* a Scalar: its type, and then its value */
        data = json_array_get(data, 1);
    kn_paddle_number number;
    if (*spelled)
        number = kn_paddle_real(*spelled == 'N' ? NAN : *spelled == '-' ? -INFINITY : INFINITY);
    else if (json_is_real(data))
        number = kn_paddle_real(json_real_value(data));
    else if (json_is_integer(data) || json_is_boolean(data))
        number = kn_paddle_whole(json_integer_value(data) + json_is_true(data));
    else
        return KILN_OK;
    return KN_PUSH(self->arena, &attr->numbers, number);
}

static kiln_status parse_attr(parser *self, const json_t *entry, kn_paddle_op *op) {
    const json_t *typed = json_object_get(entry, "AT"), *data = json_object_get(typed, "D");
    kn_paddle_attr attr = {text_at(entry, "N"), json_string_value(data)};
    if (!json_is_array(data))
        KN_TRY(push_number(self, typed, &attr));
    for (size_t i = 0; i < json_array_size(data); i++)
        KN_TRY(push_number(self, json_array_get(data, i), &attr));
    return KN_PUSH(self->arena, &op->attrs, attr);
}

static kiln_status parse_operand(parser *self, const json_t *value, kn_paddle_op *op) {
    const char *key;
    KN_TRY(key_of(self, value, &key));
    const kn_paddle_names *names = kn_map_get(&self->values, key);
    KN_REQUIRE(names || strcmp(key, "%0") == 0, KILN_ERROR_FORMAT, DAMAGED "nothing defines %s",
               key);
    kn_paddle_slot slot = {""};
    if (names)
        slot.variables = *names;
    return KN_PUSH(self->arena, &op->operands, slot);
}

static kiln_status parse_result(parser *self, const json_t *value, kn_paddle_op *op) {
    const json_t *type = json_object_get(value, "TT");
    bool is_list = strcmp(text_at(type, "#"), "0.t_vec") == 0;
    size_t count = is_list ? json_array_size(json_object_get(type, "D")) : 1;
    const char *key;
    KN_TRY(key_of(self, value, &key));
    kn_paddle_slot slot = {""};
    for (size_t i = 0; i < count; i++) {
        const char *name = is_list ? kn_arena_printf(self->arena, "%s.%zu", key, i) : key;
        KN_TRY(name ? KN_PUSH(self->arena, &slot.variables, name) : KILN_ERROR_MEMORY);
    }
    if (strcmp(key, "%0") != 0)
        KN_TRY(define(self, value, slot.variables.items, count));
    return KN_PUSH(self->arena, &op->results, slot);
}

/* Its attributes are positional. A recurrent layer's dropout state is declared but not saved. */
static kiln_status parse_parameter(parser *self, const json_t *entry) {
    const json_t *value = json_object_get(entry, "O");
    const json_t *persistable = json_array_get(json_object_get(entry, "OA"), 0);
    const char *name = json_string_value(json_array_get(json_object_get(entry, "A"), 3));
    KN_REQUIRE(name, KILN_ERROR_FORMAT, DAMAGED "a parameter has no name");
    KN_TRY(define(self, value, &name, 1));
    if (persistable ? !json_integer_value(persistable) : !!strstr(name, "__non_persistable"))
        return KILN_OK;
    return KN_PUSH(self->arena, &self->program->parameters, (kn_declared){name, type_of(value)});
}

static kiln_status add_port(parser *self, const kn_paddle_op *op, const json_t *value,
                            bool is_input) {
    kn_paddle_ports *ports = is_input ? &self->program->inputs : &self->program->outputs;
    const kn_paddle_attr *name = kn_paddle_find_attr(op, "name");
    const kn_paddle_attr *column = kn_paddle_find_attr(op, "col");
    KN_REQUIRE(name && name->text, KILN_ERROR_FORMAT, DAMAGED "an input or output has no name");
    kn_paddle_port port = {{name->text, type_of(value)}, name->text, (int64_t)ports->count};
    if (column && column->numbers.count)
        port.column = column->numbers.items[0].whole;
    if (is_input) {
        KN_TRY(define(self, value, &name->text, 1));
    } else {
        KN_REQUIRE(op->operands.count == 1 && op->operands.items[0].variables.count == 1,
                   KILN_ERROR_UNSUPPORTED, "output '%s' is not one tensor", name->text);
        port.variable = op->operands.items[0].variables.items[0];
    }
    return KN_PUSH(self->arena, ports, port);
}

/* combine makes a list, split takes one apart, and slice picks from one. */
static kiln_status regroup(parser *self, const kn_paddle_op *op, const json_t *results) {
    bool combines = strcmp(op->type, "0.combine") == 0;
    kn_paddle_names all = {0};
    for (size_t i = 0; i < op->operands.count; i++) {
        const kn_paddle_names *names = &op->operands.items[i].variables;
        KN_REQUIRE(!combines || names->count == 1, KILN_ERROR_FORMAT,
                   DAMAGED "a list holds something other than tensors");
        KN_REQUIRE(combines || i == 0, KILN_ERROR_FORMAT, DAMAGED "two lists are split at once");
        if (combines)
            KN_TRY(KN_PUSH(self->arena, &all, names->items[0]));
        else
            all = *names;
    }
    if (combines)
        return define(self, json_array_get(results, 0), all.items, all.count);
    const kn_paddle_attr *index = kn_paddle_find_attr(op, "index");
    size_t first = index && index->numbers.count ? (size_t)index->numbers.items[0].whole : 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        KN_REQUIRE(first + i < all.count, KILN_ERROR_FORMAT, DAMAGED "a list is too short");
        KN_TRY(define(self, json_array_get(results, i), &all.items[first + i], 1));
    }
    return KILN_OK;
}

static kiln_status parse_op(parser *self, const json_t *entry) {
    kn_paddle_op op = {text_at(entry, "#")};
    if (strcmp(op.type, "p") == 0)
        return parse_parameter(self, entry);
    const json_t *attrs = json_object_get(entry, "A"), *operands = json_object_get(entry, "I");
    const json_t *results = json_object_get(entry, "O");
    for (size_t i = 0; i < json_array_size(attrs); i++)
        KN_TRY(parse_attr(self, json_array_get(attrs, i), &op));
    for (size_t i = 0; i < json_array_size(operands); i++)
        KN_TRY(parse_operand(self, json_array_get(operands, i), &op));
    bool is_input = strcmp(op.type, "1.data") == 0 || strcmp(op.type, "1.feed") == 0;
    if (is_input || strcmp(op.type, "1.fetch") == 0)
        return add_port(self, &op, json_array_get(results, 0), is_input);
    if (strcmp(op.type, "0.combine") == 0 || strcmp(op.type, "0.split") == 0 ||
        strcmp(op.type, "0.slice") == 0)
        return regroup(self, &op, results);

    for (size_t i = 0; i < json_array_size(results); i++)
        KN_TRY(parse_result(self, json_array_get(results, i), &op));
    if (strncmp(op.type, "1.", 2) == 0) /* the dialect of Paddle's own operators */
        op.type += 2;
    const kn_paddle_attr *layer = kn_paddle_find_attr(&op, "struct_name");
    op.name = kn_arena_printf(self->arena, "%s%s.%zu", layer && layer->text ? layer->text : "",
                              op.type, self->program->ops.count);
    return op.name ? KN_PUSH(self->arena, &self->program->ops, op) : KILN_ERROR_MEMORY;
}

static const json_t *first_of(const json_t *object, const char *key) {
    return json_array_get(json_object_get(object, key), 0);
}

kiln_status kn_paddle_parse_json(const kn_file *file, kn_arena *arena, kn_paddle_program *program) {
    json_t *root;
    KN_TRY(kn_json_parse(arena, file->data, file->size, &root));
    const json_t *region = first_of(json_object_get(root, "program"), "regions");
    const json_t *ops = json_object_get(first_of(region, "blocks"), "ops");
    KN_REQUIRE(json_is_array(ops), KILN_ERROR_FORMAT, DAMAGED "it has no list of operators");
    parser self = {arena, program};
    for (size_t i = 0; i < json_array_size(ops); i++)
        KN_TRY_IN(parse_op(&self, json_array_get(ops, i)), "operator %zu", i);
    return KILN_OK;
}
