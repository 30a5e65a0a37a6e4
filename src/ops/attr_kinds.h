/* The kinds of value that an attribute can hold. */
#ifndef KN_OPS_ATTR_KINDS_H
#define KN_OPS_ATTR_KINDS_H

#include "tensor/type.h"

/* A short list. An empty one stands for the operator's default. */
typedef struct kn_ints {
    int count;
    int64_t at[KN_MAX_RANK];
} kn_ints;

typedef enum kn_attr_kind {
    KN_ATTR_INT,    /* int64_t */
    KN_ATTR_FLOAT,  /* float */
    KN_ATTR_INTS,   /* kn_ints */
    KN_ATTR_CHOICE, /* int64_t: an index into `choices`, and a string in files */
} kn_attr_kind;

typedef struct kn_attr {
    const char *name; /* NULL ends a list */
    kn_attr_kind kind;
    size_t offset;              /* in kn_attrs */
    const char *const *choices; /* ends with NULL */
    bool required;
} kn_attr;

#endif
