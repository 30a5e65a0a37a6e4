#include "formats/paddle/program.h"

#include <stdlib.h>

#include "base/util.h"
#include "formats/detect.h"
#include "formats/wire/protobuf.h"
#include "formats/wire/words.h"

static const struct {
    kiln_dtype dtype;
    int number;
    const char *short_name;
} dtypes[] = {
    {KILN_BOOL, 0, "bool"},      {KILN_INT16, 1, "i16"},   {KILN_INT32, 2, "i32"},
    {KILN_INT64, 3, "i64"},      {KILN_FLOAT16, 4, "f16"}, {KILN_FLOAT32, 5, "f32"},
    {KILN_FLOAT64, 6, "f64"},    {KILN_UINT8, 20, "ui8"},  {KILN_INT8, 21, "i8"},
    {KILN_BFLOAT16, 22, "bf16"},
};

kiln_dtype kn_paddle_dtype_numbered(int64_t number) {
    for (size_t i = 0; i < KN_COUNT_OF(dtypes); i++)
        if (dtypes[i].number == number)
            return dtypes[i].dtype;
    return KILN_DTYPE_NONE;
}

kiln_dtype kn_paddle_dtype_named(const char *name) {
    for (size_t i = 0; i < KN_COUNT_OF(dtypes); i++)
        if (strcmp(dtypes[i].short_name, name) == 0 ||
            strcmp(kiln_dtype_name(dtypes[i].dtype), name) == 0)
            return dtypes[i].dtype;
    return KILN_DTYPE_NONE;
}

kiln_status kn_paddle_parse_type(const void *message, size_t size, kn_type *type) {
    enum { DTYPE = KN_PB_VARINT(1), DIMS = KN_PB_VARINT(2) };
    kn_bytes bytes = {message, size};
    int64_t number = -1;
    size_t count;
    *type = (kn_type){0};
    KN_TRY(kn_pb_read_ints(bytes, DTYPE, &number, 1, &count));
    KN_TRY(kn_pb_read_ints(bytes, DIMS, type->dims, KN_MAX_RANK, &count));
    type->dtype = kn_paddle_dtype_numbered(number);
    type->rank = count <= KN_MAX_RANK ? (int)count : KN_RANK_UNKNOWN;
    for (int i = 0; i < type->rank; i++)
        type->dims[i] = KN_MAX(type->dims[i], KN_DIM_UNKNOWN);
    return KILN_OK;
}

kn_paddle_number kn_paddle_real(double value) {
    kn_paddle_number number = {.real = value};
    kn_store_real(KILN_INT64, &number.whole, 0, value);
    return number;
}

const kn_paddle_attr *kn_paddle_find_attr(const kn_paddle_op *op, const char *names) {
    for (kn_bytes name; kn_next_word(&names, '|', &name);)
        for (size_t i = 0; i < op->attrs.count; i++)
            if (kn_bytes_equal(name, op->attrs.items[i].name))
                return &op->attrs.items[i];
    return NULL;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const kn_declared *)a)->name, ((const kn_declared *)b)->name);
}

static int by_column(const void *a, const void *b) {
    const kn_paddle_port *left = a, *right = b;
    int order = (left->column > right->column) - (left->column < right->column);
    return order ? order : by_name(&left->declared, &right->declared);
}

static void sort_ports(kn_paddle_ports *ports) {
    if (ports->count)
        qsort(ports->items, ports->count, sizeof *ports->items, by_column);
}

/* A program may declare one parameter twice. */
static void sort_parameters(kn_paddle_program *program) {
    kn_declared *items = program->parameters.items;
    if (!program->parameters.count)
        return;
    qsort(items, program->parameters.count, sizeof *items, by_name);
    size_t kept = 1;
    for (size_t i = 1; i < program->parameters.count; i++)
        if (by_name(&items[i], &items[kept - 1]) != 0)
            items[kept++] = items[i];
    program->parameters.count = kept;
}

kiln_status kn_paddle_parse(const kn_file *file, kn_arena *arena, kn_paddle_program *program) {
    *program = (kn_paddle_program){.is_json = kn_is_json(file)};
    KN_TRY(
        (program->is_json ? kn_paddle_parse_json : kn_paddle_parse_protobuf)(file, arena, program));
    sort_ports(&program->inputs);
    sort_ports(&program->outputs);
    sort_parameters(program);
    return KILN_OK;
}
