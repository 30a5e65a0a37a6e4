/* kiln_op: an operator by its name, with its attributes in JSON. */
#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "nn/net.h"

static kiln_status read_integer(const json_t *json, int64_t *integer) {
    KN_REQUIRE(json_is_integer(json) || json_is_boolean(json), KILN_ERROR_ARGUMENT,
               "it must be an integer");
    *integer = json_is_true(json) ? 1 : json_integer_value(json);
    return KILN_OK;
}

static kiln_status read_float(const json_t *json, float *real) {
    KN_REQUIRE(json_is_number(json), KILN_ERROR_ARGUMENT, "it must be a number");
    kn_store_real(KILN_FLOAT32, real, 0, json_number_value(json));
    return KILN_OK;
}

static kiln_status read_choice(const json_t *json, const char *const *choices, int64_t *choice) {
    for (*choice = 0; json_is_string(json) && choices[*choice]; ++*choice)
        if (strcmp(choices[*choice], json_string_value(json)) == 0)
            return KILN_OK;
    kn_error_set("it must be one of");
    for (; *choices; choices++)
        kn_error_append(" \"%s\"", *choices);
    return KILN_ERROR_ARGUMENT;
}

static kiln_status read_list(const json_t *json, const kn_attr *attr, void *field) {
    KN_REQUIRE(json_is_array(json) && json_array_size(json) <= KN_MAX_RANK, KILN_ERROR_ARGUMENT,
               "it must be an array of at most %d values", KN_MAX_RANK);
    kn_ints *ints = field;
    kn_floats *floats = field;
    *(attr->kind == KN_ATTR_FLOATS ? &floats->count : &ints->count) = (int)json_array_size(json);
    for (size_t i = 0; i < json_array_size(json); i++) {
        const json_t *item = json_array_get(json, i);
        KN_TRY_IN(attr->kind == KN_ATTR_FLOATS ? read_float(item, &floats->at[i])
                  : attr->kind == KN_ATTR_INTS ? read_integer(item, &ints->at[i])
                                               : read_choice(item, attr->choices, &ints->at[i]),
                  "value %zu", i);
    }
    return KILN_OK;
}

static kiln_status read_text(const json_t *json, kn_text *text) {
    KN_REQUIRE(json_is_string(json) && json_string_length(json) < sizeof text->at,
               KILN_ERROR_ARGUMENT, "it must be a string of under %zu bytes", sizeof text->at);
    memcpy(text->at, json_string_value(json), json_string_length(json) + 1);
    return KILN_OK;
}

static kiln_status read_scalar(const json_t *json, kn_scalar *scalar) {
    KN_REQUIRE(json_is_number(json) || json_is_boolean(json), KILN_ERROR_ARGUMENT,
               "it must be a number, true or false");
    if (json_is_integer(json))
        *scalar = (kn_scalar){KILN_INT64, (uint64_t)json_integer_value(json)};
    else if (json_is_real(json))
        *scalar = kn_scalar_of(KILN_FLOAT32, json_real_value(json));
    else
        *scalar = kn_scalar_of(KILN_BOOL, json_is_true(json));
    return KILN_OK;
}

static kiln_status read_attribute(const json_t *json, const kn_attr *attr, kn_attrs *attrs) {
    void *field = kn_attr_field(attr, attrs);
    switch (attr->kind) {
    case KN_ATTR_INT:
        return read_integer(json, field);
    case KN_ATTR_FLOAT:
        return read_float(json, field);
    case KN_ATTR_CHOICE:
        return read_choice(json, attr->choices, field);
    case KN_ATTR_TEXT:
        return read_text(json, field);
    case KN_ATTR_SCALAR:
        return read_scalar(json, field);
    default:
        return read_list(json, attr, field);
    }
}

static kiln_status read_attributes(kn_arena *arena, const kn_op *op, const char *text,
                                   kn_attrs *attrs) {
    json_t *object = NULL, *json;
    const char *key;
    if (text) {
        KN_TRY(kn_json_parse(arena, text, strlen(text), &object));
        KN_REQUIRE(json_is_object(object), KILN_ERROR_ARGUMENT,
                   "the attributes must be a JSON object");
    }
    json_object_foreach(object, key, json) {
        const kn_attr *attr = kn_op_find_attr(op, key);
        KN_REQUIRE(attr && !attr->internal, KILN_ERROR_ARGUMENT, "there is no attribute `%s`", key);
        KN_TRY_IN(read_attribute(json, attr, attrs), "attribute `%s`", key);
    }
    for (const kn_attr *attr = op->attrs; attr && attr->name; attr++)
        KN_REQUIRE(!attr->required || json_object_get(object, attr->name), KILN_ERROR_ARGUMENT,
                   "attribute `%s` is missing", attr->name);
    return KILN_OK;
}

static kiln_status look_up(const char *name, const char *attributes, size_t count, const kn_op **op,
                           kn_attrs *attrs) {
    KN_REQUIRE(name && count < INT32_MAX, KILN_ERROR_ARGUMENT, "kiln_op: `op` is NULL");
    *op = kn_op_find(name);
    KN_REQUIRE(*op, KILN_ERROR_UNSUPPORTED, "kiln_op: '%s' is not one of the graph's operators",
               name);
    *attrs = kn_op_defaults(*op);
    kn_arena scratch = {0};
    kiln_status status = read_attributes(&scratch, *op, attributes, attrs);
    kn_arena_free(&scratch);
    KN_TRY_IN(status, "%s", name);
    return KILN_OK;
}

kiln_value *kiln_op(kiln_net *net, const char *op, kiln_value *const *inputs, size_t count,
                    const char *attributes) {
    const kn_op *found = NULL;
    kn_attrs attrs;
    if (!kn_net_is_sound(net) ||
        !kn_net_keep(net, look_up(op, attributes, count, &found, &attrs)) ||
        !kn_net_keep(net, kn_net_check_values(net, op, inputs, count)))
        return NULL;
    if (found == &kn_op_split) /* a file tells this by the outputs that it lists */
        attrs.split.count = count > 1 && kiln_value_rank(inputs[1]) == 1
                                ? kiln_value_dim(inputs[1], 0)
                                : attrs.split.num_outputs;
    char name[64] = "";
    for (size_t i = 0; op[i] && i + 1 < sizeof name; i++)
        name[i] = (char)tolower((unsigned char)op[i]);
    return kn_net_apply(net, name, found, &attrs, inputs, (int)count);
}
