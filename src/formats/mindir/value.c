/* Attributes, in the encoding of MindSpore 1.7 and later and in the one before it. */
#include "formats/mindir/model.h"

typedef struct decoder {
    kn_file *file;
    kn_arena *arena;
} decoder;

/* Yields the numbers, strings or tensors of one attribute in turn. */
typedef struct payload {
    uint64_t kind;
    kn_pb_numbers numbers;
    kn_pb_reader others;
} payload;

static kiln_status new_value(kn_arena *arena, kn_mindir_kind kind, kn_mindir_value **value) {
    *value = kn_arena_copy(arena, &(kn_mindir_value){kind}, sizeof **value);
    return *value ? KILN_OK : KILN_ERROR_MEMORY;
}

static kiln_status parse_external(kn_bytes message, kn_arena *arena, kn_mindir_tensor *tensor) {
    kn_pb_reader field = {message};
    tensor->location = "";
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_EXTERNAL_LOCATION)
            KN_TRY(kn_pb_text(&field, arena, &tensor->location));
        else if (field.tag == MINDIR_EXTERNAL_OFFSET)
            tensor->offset = field.value;
        else if (field.tag == MINDIR_EXTERNAL_LENGTH)
            tensor->length = field.value;
    }
    return kn_pb_status(&field);
}

kiln_status kn_mindir_parse_tensor(kn_file *file, kn_bytes message, kn_arena *arena,
                                   kn_mindir_value **value) {
    KN_TRY(new_value(arena, KN_MINDIR_TENSOR, value));
    kn_mindir_tensor *tensor = (*value)->tensor = kn_arena_alloc(arena, 1, sizeof *tensor);
    if (!tensor)
        return KILN_ERROR_MEMORY;
    *tensor = (kn_mindir_tensor){"", .file = file};
    KN_TRY(kn_pb_read_ints(message, MINDIR_TENSOR_DIMS, tensor->dims, KN_MAX_RANK, &tensor->rank));
    for (kn_pb_reader field = {message}; kn_pb_next(&field);) {
        if (field.tag == MINDIR_TENSOR_NAME) {
            KN_TRY(kn_pb_text(&field, arena, &tensor->name));
        } else if (field.tag == MINDIR_TENSOR_DTYPE) {
            tensor->dtype = field.value;
        } else if (field.tag == MINDIR_TENSOR_COMPRESSION) {
            tensor->compression = field.value;
        } else if (field.tag == MINDIR_TENSOR_EXTERNAL) {
            KN_TRY(parse_external(field.bytes, arena, tensor));
        } else if (field.tag == MINDIR_TENSOR_RAW_DATA) {
            tensor->raw = field.bytes;
            tensor->has_raw = true;
        }
    }
    return KILN_OK;
}

static bool next_field(kn_pb_reader *reader, uint32_t tag) {
    while (kn_pb_next(reader))
        if (reader->tag == tag)
            return true;
    return false;
}

static bool is_number(uint64_t kind) {
    return kind < MINDIR_KIND_TENSORS && kiln_dtype_size((kiln_dtype)kind);
}

static payload open_payload(kn_bytes message, uint64_t kind) {
    uint32_t tag = kind == KILN_FLOAT32   ? MINDIR_ATTRIBUTE_FLOATS
                   : kind == KILN_FLOAT64 ? MINDIR_ATTRIBUTE_DOUBLES
                                          : MINDIR_ATTRIBUTE_INTS;
    return (payload){kind, {{message}, tag}, {message}};
}

/* Items of a tuple lie in the repeated fields, and a lone value in the single ones. */
static kiln_status take_number(const decoder *self, payload *from, kn_mindir_value **value) {
    uint32_t single = from->kind == KILN_FLOAT32   ? MINDIR_ATTRIBUTE_FLOAT
                      : from->kind == KILN_FLOAT64 ? MINDIR_ATTRIBUTE_DOUBLE
                                                   : MINDIR_ATTRIBUTE_INT;
    uint64_t bits;
    if (!kn_pb_next_number(&from->numbers, &bits)) {
        KN_TRY(kn_pb_status(&from->numbers.fields));
        if (!next_field(&from->others, single))
            return KN_MINDIR_DAMAGED("an attribute lacks its number");
        bits = from->others.value;
    }
    KN_TRY(new_value(self->arena, KN_MINDIR_NUMBER, value));
    (*value)->dtype = (kiln_dtype)from->kind;
    (*value)->integer = (int64_t)bits;
    if (from->kind == KILN_FLOAT32)
        (*value)->real = kn_pb_float(bits);
    else if (from->kind == KILN_FLOAT64)
        memcpy(&(*value)->real, &bits, sizeof bits);
    return KILN_OK;
}

static kiln_status take_string(const decoder *self, payload *from, kn_mindir_value **value) {
    KN_TRY(new_value(self->arena, KN_MINDIR_STRING, value));
    (*value)->text = "";
    while (kn_pb_next(&from->others))
        if (from->others.tag == MINDIR_ATTRIBUTE_STRING ||
            from->others.tag == MINDIR_ATTRIBUTE_STRINGS)
            return kn_pb_text(&from->others, self->arena, &(*value)->text);
    return KILN_OK;
}

static kiln_status take(const decoder *self, payload *from, kn_mindir_value **value) {
    if (is_number(from->kind))
        return take_number(self, from, value);
    if (from->kind == MINDIR_KIND_STRING)
        return take_string(self, from, value);
    if (from->kind == MINDIR_KIND_TENSORS && next_field(&from->others, MINDIR_ATTRIBUTE_TENSORS))
        return kn_mindir_parse_tensor(self->file, from->others.bytes, self->arena, value);
    return new_value(self->arena, KN_MINDIR_OTHER, value);
}

static bool skip_prefix(const char **text, const char *prefix) {
    bool is_there = strncmp(*text, prefix, strlen(prefix)) == 0;
    *text += is_there ? strlen(prefix) : 0;
    return is_there;
}

/* The old encoding spells the structure, as in "Tuple[value1,Tuple[value2,value3,],],", and lists
 * the leaves flat. */
static kiln_status decode_layout(const decoder *self, const char **layout, payload *from, int depth,
                                 kn_mindir_value **value) {
    if (!skip_prefix(layout, "Tuple[") && !skip_prefix(layout, "List[")) {
        *layout += strcspn(*layout, ",]");
        return take(self, from, value);
    }
    if (depth == KN_MAX_ATTRIBUTE_DEPTH)
        return KN_MINDIR_DAMAGED("an attribute's tuples nest more than %d deep",
                                 KN_MAX_ATTRIBUTE_DEPTH);
    KN_TRY(new_value(self->arena, KN_MINDIR_TUPLE, value));
    while (!skip_prefix(layout, "]")) {
        if (!**layout)
            return KN_MINDIR_DAMAGED("an attribute's tuple does not end");
        if (skip_prefix(layout, ","))
            continue;
        kn_mindir_value *item;
        KN_TRY(decode_layout(self, layout, from, depth + 1, &item));
        KN_TRY(KN_PUSH(self->arena, &(*value)->items, item));
    }
    return KILN_OK;
}

static kiln_status decode_old(const decoder *self, kn_bytes message, uint64_t kind,
                              const char *layout, kn_mindir_value **value) {
    if (strcmp(layout, "none") == 0)
        return new_value(self->arena, KN_MINDIR_NONE, value);
    if (skip_prefix(&layout, "Monad:"))
        return new_value(self->arena, KN_MINDIR_MONAD, value);
    if (skip_prefix(&layout, "tensor:") || skip_prefix(&layout, "type:") ||
        skip_prefix(&layout, "shape:"))
        kind = MINDIR_KIND_TENSORS;
    else if (!skip_prefix(&layout, "scalar:"))
        return new_value(self->arena, KN_MINDIR_OTHER, value);
    payload from = open_payload(message, kind);
    return decode_layout(self, &layout, &from, 0, value);
}

static kiln_status decode(const decoder *self, kn_bytes message, int depth,
                          kn_mindir_value **value) {
    uint64_t kind = 0;
    const char *layout = NULL;
    kn_pb_reader field = {message};
    while (kn_pb_next(&field)) {
        if (field.tag == MINDIR_ATTRIBUTE_KIND)
            kind = field.value;
        else if (field.tag == MINDIR_ATTRIBUTE_LAYOUT)
            KN_TRY(kn_pb_text(&field, self->arena, &layout));
    }
    KN_TRY(kn_pb_status(&field));
    if (layout)
        return decode_old(self, message, kind, layout, value);
    if (kind == MINDIR_KIND_NONE)
        return new_value(self->arena, KN_MINDIR_NONE, value);
    if (kind == MINDIR_KIND_MEMORY_MONAD || kind == MINDIR_KIND_IO_MONAD)
        return new_value(self->arena, KN_MINDIR_MONAD, value);
    if (kind != MINDIR_KIND_TUPLE && kind != MINDIR_KIND_LIST) {
        payload from =
            open_payload(message, kind == MINDIR_KIND_SCALAR ? MINDIR_KIND_TENSORS : kind);
        KN_TRY(take(self, &from, value));
        if (kind == MINDIR_KIND_SCALAR && (*value)->tensor)
            (*value)->tensor->rank = 0; /* the file says [0] */
        return KILN_OK;
    }
    if (depth == KN_MAX_ATTRIBUTE_DEPTH)
        return KN_MINDIR_DAMAGED("an attribute's tuples nest more than %d deep",
                                 KN_MAX_ATTRIBUTE_DEPTH);
    KN_TRY(new_value(self->arena, KN_MINDIR_TUPLE, value));
    for (field = (kn_pb_reader){message}; next_field(&field, MINDIR_ATTRIBUTE_VALUES);) {
        kn_mindir_value *item;
        KN_TRY(decode(self, field.bytes, depth + 1, &item));
        KN_TRY(KN_PUSH(self->arena, &(*value)->items, item));
    }
    return KILN_OK;
}

kiln_status kn_mindir_parse_value(kn_file *file, kn_bytes attribute, kn_arena *arena,
                                  kn_mindir_value **value) {
    return decode(&(decoder){file, arena}, attribute, 0, value);
}
