#include "tensor/type.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

kiln_status kn_type_make(kiln_dtype dtype, int64_t rank, const int64_t *dims, kn_type *type) {
    KN_REQUIRE(kiln_dtype_size(dtype), KILN_ERROR_UNSUPPORTED, "element type %d is not supported",
               (int)dtype);
    KN_REQUIRE(rank >= 0 && rank <= KN_MAX_RANK, KILN_ERROR_UNSUPPORTED,
               "a tensor has %" PRId64 " dimensions, and the limit is %d", rank, KN_MAX_RANK);
    *type = (kn_type){.dtype = dtype, .rank = (int)rank};
    for (int i = 0; i < rank; i++) {
        KN_REQUIRE(dims[i] >= 0, KILN_ERROR_TYPE, "a tensor has the negative dimension %" PRId64,
                   dims[i]);
        type->dims[i] = dims[i];
    }
    return kn_type_check_size(type);
}

kiln_status kn_type_check_size(const kn_type *type) {
    /* Zeros are left out, so that the product of any subset of the dimensions is safe too. */
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++) {
        bool overflow = type->dims[i] > 0 && __builtin_mul_overflow(count, type->dims[i], &count);
        KN_REQUIRE(!overflow && count <= KN_MAX_ELEMENTS, KILN_ERROR_UNSUPPORTED,
                   "%s is too large: the limit is 2^40 elements", kn_type_text(type, NULL).text);
    }
    return KILN_OK;
}

bool kn_type_is_static(const kn_type *type) {
    for (int i = 0; i < type->rank; i++)
        if (type->dims[i] < 0)
            return false;
    return true;
}

bool kn_type_equal(const kn_type *a, const kn_type *b) {
    return a->dtype == b->dtype && a->rank == b->rank &&
           memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

int64_t kn_type_span(const kn_type *type, int first, int end) {
    int64_t size = 1, dynamic = 0;
    for (int i = first; i < end; i++) {
        if (type->dims[i] >= 0)
            size *= type->dims[i];
        else
            dynamic = dynamic ? KN_DIM_UNKNOWN : type->dims[i];
    }
    if (!dynamic || size == 0)
        return size;
    return size == 1 ? dynamic : KN_DIM_UNKNOWN;
}

size_t kn_type_count(const kn_type *type) {
    return (size_t)kn_type_span(type, 0, type->rank);
}

size_t kn_type_bytes(const kn_type *type) {
    return kn_type_count(type) * kiln_dtype_size(type->dtype);
}

bool kn_dim_merge(int64_t a, int64_t b, int64_t *merged) {
    *merged = a >= 0 || (b < 0 && a != KN_DIM_UNKNOWN) ? a : b;
    return a < 0 || b < 0 || a == b;
}

kiln_status kn_symbols_intern(kn_symbols *symbols, kn_arena *arena, const char *name,
                              int64_t *dim) {
    int64_t *known = kn_map_get(&symbols->dims, name);
    if (!known) {
        char *copy = kn_arena_strdup(arena, name);
        known = kn_arena_alloc(arena, 1, sizeof *known);
        if (!copy || !known)
            return KILN_ERROR_MEMORY;
        *known = KN_DIM_UNKNOWN - 1 - (int64_t)symbols->names.count;
        KN_TRY(KN_PUSH(arena, &symbols->names, copy));
        KN_TRY(kn_map_put(&symbols->dims, arena, copy, known));
    }
    *dim = *known;
    return KILN_OK;
}

const char *kn_symbols_name(const kn_symbols *symbols, int64_t dim) {
    bool named = symbols && dim < KN_DIM_UNKNOWN && kn_symbol_index(dim) < symbols->names.count;
    return named ? symbols->names.items[kn_symbol_index(dim)] : NULL;
}

static kiln_status parse_dim(const char *text, size_t length, kn_symbols *symbols, kn_arena *arena,
                             int64_t *dim) {
    for (; length && *text == ' '; length--)
        text++;
    while (length && text[length - 1] == ' ')
        length--;
    char *word = kn_arena_strndup(arena, text, length);
    if (!word)
        return KILN_ERROR_MEMORY;
    if (length && strspn(word, "0123456789") == length) {
        *dim = strtoll(word, NULL, 10);
        return KILN_OK;
    }
    bool is_name = isalpha((unsigned char)word[0]) || word[0] == '_';
    for (size_t i = 1; i < length; i++)
        is_name = is_name && (isalnum((unsigned char)word[i]) || word[i] == '_');
    KN_REQUIRE(is_name, KILN_ERROR_ARGUMENT,
               "'%s' is neither a size nor a name; write a shape like N,3,224,224", word);
    return kn_symbols_intern(symbols, arena, word, dim);
}

kiln_status kn_shape_parse(const char *text, kn_symbols *symbols, kn_arena *arena, kn_type *type) {
    type->rank = 0;
    for (const char *next = *text ? text : NULL; next;) {
        KN_REQUIRE(type->rank < KN_MAX_RANK, KILN_ERROR_ARGUMENT,
                   "shape '%s' has more than %d dimensions", text, KN_MAX_RANK);
        size_t length = strcspn(next, ",");
        KN_TRY_IN(parse_dim(next, length, symbols, arena, &type->dims[type->rank++]), "shape '%s'",
                  text);
        next = next[length] ? next + length + 1 : NULL;
    }
    return kn_type_check_size(type);
}

/* At most 24 bytes, and no part of a character. */
static int shown_length(const char *name) {
    int length = (int)strnlen(name, 24);
    while (length > 0 && (name[length] & 0xC0) == 0x80)
        length--;
    return length;
}

kn_type_string kn_type_text(const kn_type *type, const kn_symbols *symbols) {
    kn_type_string result; /* with names cut to 24 bytes, the longest type fits */
    char *next = result.text, *end = result.text + sizeof result.text;
    next += snprintf(next, (size_t)(end - next), "%s[", kiln_dtype_name(type->dtype));
    for (int i = 0; i < type->rank; i++) {
        const char *comma = i ? "," : "", *name = kn_symbols_name(symbols, type->dims[i]);
        if (type->dims[i] >= 0)
            next += snprintf(next, (size_t)(end - next), "%s%" PRId64, comma, type->dims[i]);
        else
            next += snprintf(next, (size_t)(end - next), "%s%.*s", comma,
                             name ? shown_length(name) : 1, name ? name : "?");
    }
    (void)snprintf(next, (size_t)(end - next), "]");
    return result;
}
