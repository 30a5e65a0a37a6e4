#include "ops/attrs.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

kn_scalar kn_scalar_of(kiln_dtype dtype, double value) {
    kn_scalar scalar = {dtype};
    kn_store_real(dtype, &scalar.bits, 0, value);
    return scalar;
}

static bool same_items(int count, int other_count, const void *a, const void *b, size_t size) {
    return count == other_count && memcmp(a, b, (size_t)count * size) == 0;
}

bool kn_attr_equal(const kn_attr *attr, const kn_attrs *a, const kn_attrs *b) {
    const void *left = kn_attr_field(attr, a), *right = kn_attr_field(attr, b);
    switch (attr->kind) {
    case KN_ATTR_FLOAT:
        return *(const float *)left == *(const float *)right;
    case KN_ATTR_INTS:
    case KN_ATTR_CHOICES: {
        const kn_ints *x = left, *y = right;
        return same_items(x->count, y->count, x->at, y->at, sizeof *x->at);
    }
    case KN_ATTR_FLOATS: {
        const kn_floats *x = left, *y = right;
        return same_items(x->count, y->count, x->at, y->at, sizeof *x->at);
    }
    case KN_ATTR_TEXT:
        return strcmp(left, right) == 0;
    case KN_ATTR_SCALAR: {
        const kn_scalar *x = left, *y = right;
        return x->dtype == y->dtype && x->bits == y->bits;
    }
    default:
        return *(const int64_t *)left == *(const int64_t *)right;
    }
}

KN_PRINTF(2) static void append(kn_attr_string *string, const char *format, ...) {
    size_t used = strlen(string->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(string->text + used, sizeof string->text - used, format, arguments);
    va_end(arguments);
}

static void append_int(kn_attr_string *string, const kn_attr *attr, int64_t value) {
    if (attr->choices)
        append(string, "%s", attr->choices[value]);
    else
        append(string, "%" PRId64, value);
}

kn_attr_string kn_attr_text(const kn_attr *attr, const kn_attrs *attrs) {
    kn_attr_string string = {""};
    const void *field = kn_attr_field(attr, attrs);
    const kn_ints *ints = field;
    const kn_floats *floats = field;
    const kn_scalar *scalar = field;
    switch (attr->kind) {
    case KN_ATTR_INT:
    case KN_ATTR_CHOICE:
        append_int(&string, attr, *(const int64_t *)field);
        break;
    case KN_ATTR_FLOAT:
        append(&string, "%g", (double)*(const float *)field);
        break;
    case KN_ATTR_INTS:
    case KN_ATTR_CHOICES:
        append(&string, "[");
        for (int i = 0; i < ints->count; i++) {
            append(&string, "%s", i ? "," : "");
            append_int(&string, attr, ints->at[i]);
        }
        append(&string, "]");
        break;
    case KN_ATTR_FLOATS:
        append(&string, "[");
        for (int i = 0; i < floats->count; i++)
            append(&string, "%s%g", i ? "," : "", (double)floats->at[i]);
        append(&string, "]");
        break;
    case KN_ATTR_TEXT:
        append(&string, "%s", (const char *)field);
        break;
    case KN_ATTR_SCALAR:
        append(&string, "%s(%g)", kiln_dtype_name(scalar->dtype),
               kn_load_real(scalar->dtype, &scalar->bits, 0));
        break;
    }
    return string;
}
