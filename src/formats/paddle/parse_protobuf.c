/* The ProgramDesc message of a .pdmodel. */
#include "formats/paddle/program.h"
#include "formats/wire/protobuf.h"

enum {
    PROGRAM_BLOCK = KN_PB_BYTES(1),
    BLOCK_VARIABLE = KN_PB_BYTES(3),
    BLOCK_OP = KN_PB_BYTES(4),
    VARIABLE_NAME = KN_PB_BYTES(1),
    VARIABLE_TYPE = KN_PB_BYTES(2),
    VARIABLE_PERSISTABLE = KN_PB_VARINT(3),
    TYPE_DENSE = KN_PB_BYTES(3),
    DENSE_DESC = KN_PB_BYTES(1),
    OP_OPERAND = KN_PB_BYTES(1),
    OP_RESULT = KN_PB_BYTES(2),
    OP_TYPE = KN_PB_BYTES(3),
    OP_ATTR = KN_PB_BYTES(4),
    SLOT_NAME = KN_PB_BYTES(1),
    SLOT_VARIABLE = KN_PB_BYTES(2),
    ATTR_NAME = KN_PB_BYTES(1),
    ATTR_INT = KN_PB_VARINT(3),
    ATTR_FLOAT = KN_PB_FIXED32(4),
    ATTR_STRING = KN_PB_BYTES(5),
    ATTR_INTS = KN_PB_VARINT(6),
    ATTR_FLOATS = KN_PB_FIXED32(7),
    ATTR_BOOL = KN_PB_VARINT(10),
    ATTR_BOOLS = KN_PB_VARINT(11),
    ATTR_LONG = KN_PB_VARINT(13),
    ATTR_LONGS = KN_PB_VARINT(15),
    ATTR_DOUBLES = KN_PB_FIXED64(16),
    ATTR_VARIABLE = KN_PB_BYTES(17),
    ATTR_VARIABLES = KN_PB_BYTES(18),
    ATTR_DOUBLE = KN_PB_FIXED64(19),
    ATTR_SCALAR = KN_PB_BYTES(20),
    ATTR_SCALARS = KN_PB_BYTES(21),
    SCALAR_BOOL = KN_PB_VARINT(2),
    SCALAR_LONG = KN_PB_VARINT(3),
    SCALAR_DOUBLE = KN_PB_FIXED64(4),
};

static kiln_status push_name(const kn_pb_reader *field, kn_arena *arena, kn_paddle_names *names) {
    const char *name;
    KN_TRY(kn_pb_text(field, arena, &name));
    return KN_PUSH(arena, names, name);
}

/* The tag's encoding tells an integer, a float and a double apart. */
static kn_paddle_number decode_number(uint32_t tag, uint64_t bits) {
    uint32_t number = tag >> 3;
    double real;
    memcpy(&real, &bits, sizeof real);
    if (tag == KN_PB_VARINT(number))
        return kn_paddle_whole((int64_t)bits);
    return kn_paddle_real(tag == KN_PB_FIXED32(number) ? kn_pb_float(bits) : real);
}

static kiln_status push_numbers(kn_bytes message, const uint32_t *tags, kn_arena *arena,
                                kn_paddle_attr *attr) {
    for (; *tags; tags++) {
        kn_pb_numbers numbers = {{message}, *tags};
        for (uint64_t bits; kn_pb_next_number(&numbers, &bits);)
            KN_TRY(KN_PUSH(arena, &attr->numbers, decode_number(*tags, bits)));
        KN_TRY(kn_pb_status(&numbers.fields));
    }
    return KILN_OK;
}

static kiln_status parse_attr(kn_bytes message, kn_arena *arena, kn_paddle_op *op) {
    static const uint32_t plain[] = {ATTR_INT,     ATTR_FLOAT,  ATTR_INTS, ATTR_FLOATS,
                                     ATTR_BOOL,    ATTR_BOOLS,  ATTR_LONG, ATTR_LONGS,
                                     ATTR_DOUBLES, ATTR_DOUBLE, 0};
    static const uint32_t scalar[] = {SCALAR_BOOL, SCALAR_LONG, SCALAR_DOUBLE, 0};
    kn_paddle_attr attr = {""};
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == ATTR_NAME || field.tag == ATTR_STRING)
            KN_TRY(kn_pb_text(&field, arena, field.tag == ATTR_NAME ? &attr.name : &attr.text));
        else if (field.tag == ATTR_VARIABLE || field.tag == ATTR_VARIABLES)
            KN_TRY(push_name(&field, arena, &attr.variables));
        else if (field.tag == ATTR_SCALAR || field.tag == ATTR_SCALARS)
            KN_TRY(push_numbers(field.bytes, scalar, arena, &attr));
    }
    KN_TRY(push_numbers(message, plain, arena, &attr));
    return KN_PUSH(arena, &op->attrs, attr);
}

static kiln_status parse_slot(kn_bytes message, kn_arena *arena, kn_paddle_slots *slots) {
    kn_paddle_slot slot = {""};
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == SLOT_NAME)
            KN_TRY(kn_pb_text(&field, arena, &slot.name));
        else if (field.tag == SLOT_VARIABLE)
            KN_TRY(push_name(&field, arena, &slot.variables));
    }
    KN_TRY(kn_pb_status(&field));
    return slot.variables.count ? KN_PUSH(arena, slots, slot) : KILN_OK;
}

static kiln_status add_port(const kn_paddle_op *op, const kn_paddle_slots *slots, kn_arena *arena,
                            const kn_map *types, kn_paddle_ports *ports) {
    KN_REQUIRE(slots->count, KILN_ERROR_FORMAT, "the file is damaged: a %s names no variable",
               op->type);
    const char *name = slots->items[0].variables.items[0];
    const kn_type *type = kn_map_get(types, name);
    const kn_paddle_attr *column = kn_paddle_find_attr(op, "col");
    kn_paddle_port port = {{name, type ? *type : (kn_type){.rank = KN_RANK_UNKNOWN}}, name};
    port.column = column && column->numbers.count ? column->numbers.items[0].whole : 0;
    return KN_PUSH(arena, ports, port);
}

/* Operators have no names, so each goes by its main result. */
static const char *name_of(const kn_paddle_op *op) {
    for (size_t i = 0; i < op->results.count; i++) {
        const kn_paddle_slot *slot = &op->results.items[i];
        if (strcmp(slot->name, "Out") == 0 || strcmp(slot->name, "Y") == 0)
            return slot->variables.items[0];
    }
    return op->results.count ? op->results.items[0].variables.items[0] : op->type;
}

static kiln_status parse_op(kn_bytes message, kn_arena *arena, kn_paddle_program *program) {
    kn_paddle_op op = {""};
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == OP_TYPE)
            KN_TRY(kn_pb_text(&field, arena, &op.type));
        else if (field.tag == OP_OPERAND || field.tag == OP_RESULT)
            KN_TRY(parse_slot(field.bytes, arena,
                              field.tag == OP_OPERAND ? &op.operands : &op.results));
        else if (field.tag == OP_ATTR)
            KN_TRY(parse_attr(field.bytes, arena, &op));
    }
    KN_TRY(kn_pb_status(&field));
    if (strcmp(op.type, "feed") == 0)
        return add_port(&op, &op.results, arena, &program->types, &program->inputs);
    if (strcmp(op.type, "fetch") == 0)
        return add_port(&op, &op.operands, arena, &program->types, &program->outputs);
    op.name = name_of(&op);
    return KN_PUSH(arena, &program->ops, op);
}

/* Narrows `*message` to its field with that tag; its data is NULL if there is none. */
static kiln_status descend(kn_bytes *message, uint32_t tag) {
    kn_pb_reader field = {*message};
    *message = (kn_bytes){0};
    while (kn_pb_next(&field))
        if (field.tag == tag)
            *message = field.bytes;
    return kn_pb_status(&field);
}

static kiln_status parse_variable(kn_bytes message, kn_arena *arena, kn_paddle_program *program) {
    kn_declared variable = {""};
    bool is_persistable = false;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == VARIABLE_NAME)
            KN_TRY(kn_pb_text(&field, arena, &variable.name));
        else if (field.tag == VARIABLE_PERSISTABLE)
            is_persistable = field.value;
    }
    KN_TRY(descend(&message, VARIABLE_TYPE));
    KN_TRY(descend(&message, TYPE_DENSE));
    KN_TRY(descend(&message, DENSE_DESC));
    if (!message.data)
        return KILN_OK; /* not a tensor, like the lists of feeds and fetches */
    KN_TRY(kn_paddle_parse_type(message.data, message.size, &variable.type));
    kn_type *type = kn_arena_copy(arena, &variable.type, sizeof *type);
    if (!type)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_map_put(&program->types, arena, variable.name, type));
    return is_persistable ? KN_PUSH(arena, &program->parameters, variable) : KILN_OK;
}

typedef kiln_status item_parser(kn_bytes message, kn_arena *arena, kn_paddle_program *program);

static kiln_status parse_each(kn_bytes block, uint32_t tag, item_parser *parse, kn_arena *arena,
                              kn_paddle_program *program) {
    kn_pb_reader field = {block};
    while (kn_pb_next(&field))
        if (field.tag == tag)
            KN_TRY(parse(field.bytes, arena, program));
    return kn_pb_status(&field);
}

/* The blocks after the first are the bodies of control flow, which is refused where it is used. */
kiln_status kn_paddle_parse_protobuf(const kn_file *file, kn_arena *arena,
                                     kn_paddle_program *program) {
    kn_pb_reader field = {kn_file_bytes(file)};
    for (bool is_first = true; kn_pb_next(&field);) {
        if (field.tag != PROGRAM_BLOCK)
            continue;
        KN_TRY(parse_each(field.bytes, BLOCK_VARIABLE, parse_variable, arena, program));
        if (is_first)
            KN_TRY(parse_each(field.bytes, BLOCK_OP, parse_op, arena, program));
        is_first = false;
    }
    return kn_pb_status(&field);
}
