/* What the translators of MindSpore's operators share.
 *
 * A Python number is a tensor of rank 0 here. A tuple is a tuple of terms or, where its length may
 * vary, a tensor of rank 1. As with kn_builder, whose status they use, the functions below do
 * nothing after a failure and give harmless results, so a translator needs no checks between. */
#ifndef KN_FORMATS_MINDIR_READING_H
#define KN_FORMATS_MINDIR_READING_H

#include "formats/mindir/model.h"
#include "formats/mindir/spell.h"
#include "functions/specialize.h"

typedef struct kn_ms_reader {
    kn_mindir_model model;
    kn_arena arena;
    kn_graph *draft;
    kn_specializer *specializer;
    kn_term **terms; /* by item index: of constants and parameters, once they are needed */
    kn_term *none, *monad;
    size_t expanded; /* see expansion.h */
} kn_ms_reader;

/* One node being translated. */
typedef struct kn_ms_call {
    kn_builder b;
    kn_ms_reader *reader;
    const kn_mindir_item *node;
    const struct kn_ms_operator *row;
    kn_term *const *arguments;
    size_t count;
    kn_term *result; /* a translator sets this if its result is not a tensor */
} kn_ms_call;

typedef kn_value *kn_ms_translator(kn_ms_call *call);

typedef struct kn_ms_operator {
    const char *name; /* NULL ends a table */
    /* The parameters in order, as in "x bias data_format|format". Those past a node's last input
     * are looked for among its attributes, under any of their names. So one row serves the releases
     * before and after the operator's settings became inputs. */
    const char *parameters;
    kn_ms_translator *translate;
    const kn_op *op; /* for a translator that serves several rows */
    bool assigns;    /* to its first input */
} kn_ms_operator;

extern const kn_ms_operator kn_ms_program_operators[], kn_ms_math_operators[],
    kn_ms_shape_operators[], kn_ms_window_operators[], kn_ms_layer_operators[];

/* NULL if there is none. */
const kn_ms_operator *kn_ms_find_operator(const char *name);
kiln_status kn_ms_term_of(kn_ms_reader *reader, const char *name, const kn_mindir_value *value,
                          kn_term **term);

/* Remembers a failure; whether there has been none. */
bool kn_ms_keep(kn_ms_call *call, kiln_status status);

/* A parameter by its first name. One that is missing or None gives NULL, or `fallback`. */
kn_term *kn_ms_term(kn_ms_call *call, const char *name);
kn_value *kn_ms_optional(kn_ms_call *call, const char *name);
/* These three fail without it. A list is int64, and may be given as one number. */
kn_value *kn_ms_tensor(kn_ms_call *call, const char *name);
kn_value *kn_ms_list(kn_ms_call *call, const char *name);
const kn_term *kn_ms_tuple(kn_ms_call *call, const char *name);
/* These need the value to be known. */
int64_t kn_ms_int(kn_ms_call *call, const char *name, int64_t fallback);
double kn_ms_real(kn_ms_call *call, const char *name, double fallback);
/* Empty if it is missing. */
kn_ints kn_ms_ints(kn_ms_call *call, const char *name);
/* The place in `choices`, such as "pad same valid", of a string in any letter case; a number is
 * taken as that place. */
int kn_ms_choice(kn_ms_call *call, const char *name, const char *choices, int fallback);
kiln_dtype kn_ms_dtype(kn_ms_call *call, const char *name, kiln_dtype fallback);
/* What the parameter `format` says. */
bool kn_ms_is_channels_last(kn_ms_call *call);
/* An axis of `x`, from 0. */
int kn_ms_axis(kn_ms_call *call, const char *name, const kn_value *x, int fallback);

/* A tensor, a variable as it stands, or a tuple of numbers as a list. */
kn_value *kn_ms_read(kn_ms_call *call, const kn_term *term);
kn_term *kn_ms_wrap(kn_ms_call *call, kn_value *value);
/* Makes the result a tuple, and gives NULL for the translator to return. A NULL item stands for a
 * result that only training needs. */
kn_value *kn_ms_results(kn_ms_call *call, kn_value *const *values, size_t count);
#define KN_MS_RESULTS(call, ...)                                                                   \
    kn_ms_results(call, (kn_value *[]){__VA_ARGS__}, KN_COUNT_OF(((kn_value *[]){__VA_ARGS__})))
/* Zeroed memory that lasts as long as the reader; NULL after a failure. */
void *kn_ms_allocate(kn_ms_call *call, size_t count, size_t size);

/* Translators that several tables use. */

/* The row's operator on the parameter `x`. */
kn_value *kn_ms_unary(kn_ms_call *call);
/* Converts two operands to the element type that MindSpore computes them in. */
void kn_ms_promote(kn_builder *b, kn_value **x, kn_value **y);

#endif
