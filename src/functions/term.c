#include "functions/term.h"

#include <stdio.h>
#include <string.h>

#include "base/util.h"

static kiln_status make(kn_arena *arena, kn_term draft, kn_term **term) {
    *term = kn_arena_copy(arena, &draft, sizeof draft);
    return *term ? KILN_OK : KILN_ERROR_MEMORY;
}

/* Makes `draft`, with `more` after its items. */
static kiln_status extend(kn_arena *arena, kn_term draft, kn_term *const *more, size_t count,
                          kn_term **term) {
    kn_term **items = kn_arena_alloc(arena, draft.count + count, sizeof *items);
    if (!items)
        return KILN_ERROR_MEMORY;
    for (size_t i = 0; i < draft.count; i++)
        items[i] = draft.items[i];
    for (size_t i = 0; i < count; i++) {
        if (more[i]->kind == KN_TERM_PENDING)
            return kn_fail_not_tail_call(more[i]->items[0], NULL);
        items[draft.count++] = more[i];
        draft.depth = KN_MAX(draft.depth, more[i]->depth + 1);
        draft.size += more[i]->size + 1;
    }
    KN_REQUIRE(draft.depth <= KN_MAX_TERM_DEPTH, KILN_ERROR_UNSUPPORTED,
               "tuples and closures nest more than %d deep", KN_MAX_TERM_DEPTH);
    KN_REQUIRE(draft.size <= KN_MAX_CAPTURES, KILN_ERROR_UNSUPPORTED,
               "a tuple or a closure holds more than %d values at all depths, which is the limit",
               KN_MAX_CAPTURES);
    draft.items = items;
    return make(arena, draft, term);
}

kiln_status kn_term_tensor(kn_arena *arena, kn_value *value, kn_term **term) {
    return make(arena, (kn_term){KN_TERM_TENSOR, .type = value->type, .recorded = value}, term);
}

kiln_status kn_term_tuple(kn_arena *arena, kn_term *const *items, size_t count, kn_term **term) {
    return extend(arena, (kn_term){KN_TERM_TUPLE}, items, count, term);
}

kiln_status kn_term_opaque(kn_arena *arena, void *context, kn_term **term) {
    return make(arena, (kn_term){KN_TERM_OPAQUE, .context = context}, term);
}

kiln_status kn_term_function(kn_arena *arena, const char *name, kn_code *code, void *context,
                             kn_term *const *captured, size_t count, kn_term **term) {
    kn_term draft = {KN_TERM_FUNCTION, .name = kn_arena_strdup(arena, name), .captured = count,
                     .code = code, .context = context};
    return draft.name ? extend(arena, draft, captured, count, term) : KILN_ERROR_MEMORY;
}

kiln_status kn_term_partial(kn_arena *arena, const kn_term *function, kn_term *const *arguments,
                            size_t count, kn_term **term) {
    if (function->kind == KN_TERM_PENDING)
        return kn_fail_not_tail_call(function->items[0], NULL);
    KN_REQUIRE(function->kind == KN_TERM_FUNCTION, KILN_ERROR_TYPE,
               "%s is called, and is not a function", kn_term_text(function, NULL).text);
    return extend(arena, *function, arguments, count, term);
}

kiln_status kn_term_map(kn_term_mapper *mapper, kn_term *term, kn_term **mapped) {
    *mapped = term;
    if (term->kind == KN_TERM_TENSOR || term->kind == KN_TERM_VARIABLE)
        return mapper->leaf(mapper, mapped);
    if (term->kind != KN_TERM_TUPLE &&
        (term->kind != KN_TERM_FUNCTION || !mapper->enters_functions))
        return KILN_OK;
    for (size_t i = 0; i < term->count; i++) {
        kn_term *item;
        KN_TRY(kn_term_map(mapper, term->items[i], &item));
        if (item != term->items[i] && *mapped == term)
            KN_TRY(extend(mapper->arena, *term, NULL, 0, mapped));
        if (item != term->items[i])
            ((kn_term **)(*mapped)->items)[i] = item;
    }
    return KILN_OK;
}

/* Compares all but the items, and the elements of tensors. */
static bool same_frame(const kn_term *a, const kn_term *b) {
    return a->kind == b->kind && a->count == b->count && a->captured == b->captured &&
           a->code == b->code && a->context == b->context && a->variable == b->variable;
}

/* Code that runs again makes its numbers again, so small constants are compared by value. */
static bool same_elements(const kn_term *a, const kn_term *b) {
    if (a->recorded == b->recorded && (a->recorded || a->tensor == b->tensor))
        return true;
    const kiln_tensor *x = a->recorded ? a->recorded->constant : a->is_constant ? a->tensor : NULL;
    const kiln_tensor *y = b->recorded ? b->recorded->constant : b->is_constant ? b->tensor : NULL;
    return x && y && kn_type_equal(&x->type, &y->type) && kn_type_count(&x->type) <= KN_MAX_RANK &&
           memcmp(x->data, y->data, kn_type_bytes(&x->type)) == 0;
}

bool kn_terms_identical(const kn_term *a, const kn_term *b) {
    if (a == b)
        return true;
    if (!same_frame(a, b))
        return false;
    if (a->kind == KN_TERM_TENSOR)
        return a->is_literal == b->is_literal && (!a->is_literal || a->real == b->real) &&
               same_elements(a, b);
    for (size_t i = 0; i < a->count; i++)
        if (!kn_terms_identical(a->items[i], b->items[i]))
            return false;
    return true;
}

bool kn_calls_alike(const kn_term *a, const kn_term *b, kn_types_test *test) {
    bool alike = same_frame(a, b);
    for (size_t i = 0; alike && i < a->count; i++)
        alike = i < a->captured ? kn_terms_identical(a->items[i], b->items[i])
                                : kn_terms_alike(a->items[i], b->items[i], test);
    return alike;
}

bool kn_terms_alike(const kn_term *a, const kn_term *b, kn_types_test *test) {
    if (a->kind == KN_TERM_TENSOR && b->kind == KN_TERM_TENSOR)
        return test(&a->type, &b->type);
    return a->kind == KN_TERM_TUPLE ? kn_calls_alike(a, b, test) : kn_terms_identical(a, b);
}

static uint64_t mix(uint64_t hash, uint64_t more) {
    hash = (hash ^ more) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

static uint64_t hash_tensor(const kn_term *term, bool by_identity) {
    const kiln_tensor *constant = term->recorded ? term->recorded->constant : NULL;
    bool is_short = constant && kn_type_count(&constant->type) <= KN_MAX_RANK;
    if (by_identity && !is_short)
        return (uintptr_t)term->recorded;
    uint64_t hash = term->type.dtype;
    for (int axis = 0; axis < term->type.rank; axis++)
        hash = mix(hash, (uint64_t)term->type.dims[axis]);
    for (size_t i = 0; by_identity && i < kn_type_bytes(&constant->type); i++)
        hash = mix(hash, ((const unsigned char *)constant->data)[i]);
    return hash;
}

static uint64_t hash_term(const kn_term *term, bool by_identity, int levels) {
    if (term->kind == KN_TERM_TENSOR)
        return hash_tensor(term, by_identity);
    uint64_t hash = mix((uintptr_t)term->context, term->variable);
    for (size_t i = 0; levels && i < term->count; i++)
        hash = mix(hash, hash_term(term->items[i], by_identity || term->kind != KN_TERM_TUPLE,
                                   levels - 1));
    return hash;
}

uint64_t kn_call_hash(const kn_term *call) {
    uint64_t hash = 0;
    for (size_t i = 0; i < call->count; i++)
        hash = mix(hash, hash_term(call->items[i], i < call->captured, 2));
    return hash;
}

static void append(kn_type_string *string, const char *text) {
    size_t length = strlen(string->text);
    (void)snprintf(string->text + length, sizeof string->text - length, "%s", text);
}

static void describe(kn_type_string *string, const kn_term *term, const kn_symbols *symbols) {
    if (term->kind == KN_TERM_TENSOR || term->kind == KN_TERM_VARIABLE) {
        append(string, kn_type_text(&term->type, symbols).text);
    } else if (term->kind == KN_TERM_FUNCTION) {
        append(string, "function '");
        append(string, term->name);
        append(string, "'");
    } else if (term->kind == KN_TERM_TUPLE) {
        append(string, "(");
        for (size_t i = 0; i < term->count && strlen(string->text) + 1 < sizeof string->text; i++) {
            append(string, i ? ", " : "");
            describe(string, term->items[i], symbols);
        }
        append(string, ")");
    } else {
        append(string, term->kind == KN_TERM_OPAQUE ? "a value that is not a tensor"
                                                    : "the result of a recursive call");
    }
}

kn_type_string kn_term_text(const kn_term *term, const kn_symbols *symbols) {
    kn_type_string string = {""};
    describe(&string, term, symbols);
    return string;
}

static kn_type_string arguments_text(const kn_term *call, const kn_symbols *symbols) {
    kn_term tuple = {KN_TERM_TUPLE, .items = call->items + call->captured,
                     .count = call->count - call->captured};
    return kn_term_text(&tuple, symbols);
}

void kn_explain_not_tail_call(const kn_term *call, const kn_symbols *symbols) {
    kn_error_set("function '%s' calls itself with %s, and goes on after that call; recursion "
                 "becomes a loop only if the call's result is returned at once",
                 call->name, arguments_text(call, symbols).text);
}

void kn_explain_too_deep(const kn_term *call, const kn_term *earlier, const kn_symbols *symbols) {
    if (!earlier)
        kn_error_set("function '%s': calls nest more than %d deep", call->name, KN_MAX_CALL_DEPTH);
    else
        kn_error_set(
            "function '%s' is called with %s, and calls itself with %s; recursion becomes a "
            "loop only if the types and the captured values stay the same",
            call->name, arguments_text(earlier, symbols).text, arguments_text(call, symbols).text);
}
