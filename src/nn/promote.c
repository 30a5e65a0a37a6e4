/* Literals, and the element type that operands of different types are brought to. The rules are
 * stated in docs/programs.md. */
#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "nn/net.h"

static kiln_value *literal(kiln_net *net, kiln_dtype dtype, const void *data, double real) {
    kiln_value *value = kn_net_data(net, "number", &(kn_type){dtype}, data);
    if (value) {
        value->is_literal = true;
        value->real = real;
    }
    return value;
}

kiln_value *kiln_real(kiln_net *net, double number) {
    float rounded;
    kn_store_real(KILN_FLOAT32, &rounded, 0, number);
    return literal(net, KILN_FLOAT32, &rounded, number);
}

kiln_value *kiln_integer(kiln_net *net, int64_t number) {
    return literal(net, KILN_INT64, &number, (double)number);
}

/* The first operand that takes part; -1 if the operator does not promote. */
static int first_promoted(const kn_op *op) {
    static const char *const names[] = {"Add",  "Sub",         "Mul",     "Div",           "Mod",
                                        "Pow",  "Min",         "Max",     "Clip",          "Equal",
                                        "Less", "LessOrEqual", "Greater", "GreaterOrEqual"};
    for (size_t i = 0; i < KN_COUNT_OF(names); i++)
        if (strcmp(op->name, names[i]) == 0)
            return 0;
    return strcmp(op->name, "Where") == 0 ? 1 : -1;
}

/* Nothing, then bool, integers and floats. */
static int category(kiln_dtype dtype) {
    return !dtype ? 0 : dtype == KILN_BOOL ? 1 : kn_dtype_is_float(dtype) ? 3 : 2;
}

static bool is_unsigned(kiln_dtype dtype) {
    return dtype == KILN_UINT8 || dtype == KILN_UINT16 || dtype == KILN_UINT32 ||
           dtype == KILN_UINT64;
}

static kiln_status widen(kiln_dtype *common, kiln_dtype other) {
    kiln_dtype a = *common, b = other;
    if (category(a) != category(b) || a == b) {
        *common = category(a) > category(b) ? a : b;
        return KILN_OK;
    }
    if (kiln_dtype_size(a) < kiln_dtype_size(b) ||
        (kiln_dtype_size(a) == kiln_dtype_size(b) && is_unsigned(b))) {
        a = other;
        b = *common;
    }
    if (kn_dtype_is_float(a) || !is_unsigned(a) || is_unsigned(b)) {
        *common = kiln_dtype_size(a) == kiln_dtype_size(b) ? KILN_FLOAT32 : a;
        return KILN_OK;
    }
    KN_REQUIRE(a != KILN_UINT64, KILN_ERROR_TYPE,
               "no integer type holds both uint64 and %s; cast one", kiln_dtype_name(b));
    *common = a == KILN_UINT8 ? KILN_INT16 : a == KILN_UINT16 ? KILN_INT32 : KILN_INT64;
    return KILN_OK;
}

static kiln_status convert(kiln_net *net, kiln_value **operand, kiln_dtype dtype) {
    const kiln_value *from = *operand;
    uint64_t element = 0;
    if (!from->is_literal) {
        *operand = kiln_cast(*operand, dtype);
        return kiln_net_status(net);
    }
    if (kn_dtype_is_float(dtype)) {
        kn_store_real(dtype, &element, 0, from->real);
    } else {
        int64_t number = kn_load_int(KILN_INT64, from->tensor->data, 0);
        kn_store_int(dtype, &element, 0, number);
        KN_REQUIRE(kn_load_int(dtype, &element, 0) == number &&
                       (number >= 0 || !is_unsigned(dtype)),
                   KILN_ERROR_TYPE, "%s cannot hold %" PRId64, kiln_dtype_name(dtype), number);
    }
    *operand = kn_net_data(net, "number", &(kn_type){dtype}, &element);
    return kiln_net_status(net);
}

kiln_status kn_net_promote(kiln_net *net, const kn_op *op, kiln_value **operands, int count) {
    int first = first_promoted(op);
    kiln_dtype of_tensors = KILN_DTYPE_NONE, of_literals = KILN_DTYPE_NONE;
    for (int i = first; first >= 0 && i < count; i++)
        if (operands[i])
            KN_TRY(widen(operands[i]->is_literal ? &of_literals : &of_tensors,
                         operands[i]->type.dtype));
    kiln_dtype common = category(of_literals) > category(of_tensors) ? of_literals : of_tensors;
    for (int i = first; first >= 0 && i < count; i++)
        if (operands[i] && operands[i]->type.dtype != common)
            KN_TRY(convert(net, &operands[i], common));
    return KILN_OK;
}
