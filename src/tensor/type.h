/* The type of a value: its element type, and a shape whose dimensions may be named. */
#ifndef KN_TENSOR_TYPE_H
#define KN_TENSOR_TYPE_H

#include "base/arena.h"
#include "base/limits.h"
#include "base/map.h"
#include "tensor/dtype.h"

/* A dimension is a size if it is 0 or more. KN_DIM_UNKNOWN is any size. Below that it is a symbol:
 * a name in a kn_symbols table, which stands for the same size wherever it appears. */
#define KN_DIM_UNKNOWN (-1)

typedef struct kn_type {
    kiln_dtype dtype;
    int rank;
    int64_t dims[KN_MAX_RANK];
} kn_type;

/* The type of a tensor, from numbers that may come from a file: every one of them is checked. */
kiln_status kn_type_make(kiln_dtype dtype, int64_t rank, const int64_t *dims, kn_type *type);
/* Refuses a type whose known dimensions multiply to more than KN_MAX_ELEMENTS. */
kiln_status kn_type_check_size(const kn_type *type);

bool kn_type_is_static(const kn_type *type);
bool kn_type_equal(const kn_type *a, const kn_type *b);
/* The product of the dimensions from `first` up to `end`. A lone symbol among ones comes back as
 * it is; any other product that is not a size is KN_DIM_UNKNOWN. */
int64_t kn_type_span(const kn_type *type, int first, int end);
/* These two are for static types. */
size_t kn_type_count(const kn_type *type);
size_t kn_type_bytes(const kn_type *type);

/* Whether two dimensions can be the same size. If so, `*merged` is the one that says more. */
bool kn_dim_merge(int64_t a, int64_t b, int64_t *merged);

/* All zeros is an empty table. */
typedef struct kn_symbols {
    KN_VECTOR(const char *) names;
    kn_map dims;
} kn_symbols;

/* The dimension that `name` stands for, added if it is new. */
kiln_status kn_symbols_intern(kn_symbols *symbols, kn_arena *arena, const char *name, int64_t *dim);
/* NULL unless `dim` is a symbol of the table, which may itself be NULL. */
const char *kn_symbols_name(const kn_symbols *symbols, int64_t dim);
/* A symbol's place in `names`. */
static inline size_t kn_symbol_index(int64_t dim) {
    return (size_t)(KN_DIM_UNKNOWN - 1 - dim);
}

/* Reads "N,3,224,224" into the type's rank and dimensions. An empty string is a scalar's shape. */
kiln_status kn_shape_parse(const char *text, kn_symbols *symbols, kn_arena *arena, kn_type *type);

/* A type as "float32[N,3,224,224]", returned by value so that `kn_type_text(...).text` can be an
 * argument of kn_fail. Without `symbols`, every dynamic dimension reads "?". */
typedef struct kn_type_string {
    char text[256];
} kn_type_string;
kn_type_string kn_type_text(const kn_type *type, const kn_symbols *symbols);

#endif
