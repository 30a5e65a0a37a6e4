/* The kinds of value that an attribute can hold. */
#ifndef KN_OPS_ATTR_KINDS_H
#define KN_OPS_ATTR_KINDS_H

#include "tensor/type.h"

/* A short list. An empty one stands for the operator's default. */
typedef struct kn_ints {
    int count;
    int64_t at[KN_MAX_RANK];
} kn_ints;

typedef struct kn_floats {
    int count;
    float at[KN_MAX_RANK];
} kn_floats;

/* A short string with its terminator. */
typedef struct kn_text {
    char at[128];
} kn_text;

/* A tensor of one element, which lies in the low bytes of `bits`; the rest are zero. */
typedef struct kn_scalar {
    kiln_dtype dtype;
    uint64_t bits;
} kn_scalar;

kn_scalar kn_scalar_of(kiln_dtype dtype, double value);

typedef enum kn_attr_kind {
    KN_ATTR_INT,     /* int64_t */
    KN_ATTR_FLOAT,   /* float */
    KN_ATTR_INTS,    /* kn_ints */
    KN_ATTR_CHOICE,  /* int64_t: an index into `choices`, and a string in files */
    KN_ATTR_FLOATS,  /* kn_floats */
    KN_ATTR_CHOICES, /* kn_ints: indices into `choices`, and strings in files */
    KN_ATTR_TEXT,    /* kn_text */
    KN_ATTR_SCALAR,  /* kn_scalar */
} kn_attr_kind;

typedef struct kn_attr {
    const char *name; /* NULL ends a list */
    kn_attr_kind kind;
    bool required;
    bool internal; /* files do not carry it: it follows from a node's outputs, for example */
    size_t offset; /* in kn_attrs */
    const char *const *choices; /* ends with NULL */
} kn_attr;

#endif
