/* A node's inputs and attributes, by the names of its operator's parameters. */
#include <inttypes.h>
#include <strings.h>

#include "formats/mindir/reading.h"

bool kn_ms_keep(kn_ms_call *call, kiln_status status) {
    if (call->b.status == KILN_OK)
        call->b.status = status;
    return call->b.status == KILN_OK;
}

void *kn_ms_allocate(kn_ms_call *call, size_t count, size_t size) {
    void *memory = call->b.status ? NULL : kn_arena_alloc(&call->reader->arena, count, size);
    kn_ms_keep(call, memory ? KILN_OK : KILN_ERROR_MEMORY);
    return memory;
}

static bool is_word(const char *word, const char *name) {
    size_t length = strcspn(word, " |");
    return strlen(name) == length && strncasecmp(word, name, length) == 0;
}

/* The place of `name` among words that spaces part, and the word itself; -1 if it is absent. */
static int find_word(const char *words, const char *name, const char **word) {
    for (int place = 0; *words; place++) {
        *word = words;
        if (is_word(words, name))
            return place;
        words += strcspn(words, " ");
        words += *words == ' ';
    }
    return -1;
}

static kn_term *find_attribute(kn_ms_call *call, const char *names) {
    const kn_mindir_attributes *attributes = &call->node->attributes;
    kn_ms_reader *reader = call->reader;
    for (;; names++) {
        for (size_t i = 0; i < attributes->count; i++) {
            if (!is_word(names, attributes->items[i].name))
                continue;
            kn_mindir_value *value;
            kn_term *term;
            bool is_read = kn_ms_keep(call, kn_mindir_parse_value(reader->model.file,
                                                                  attributes->items[i].message,
                                                                  &reader->arena, &value)) &&
                           kn_ms_keep(call, kn_ms_term_of(reader, call->b.name, value, &term));
            return is_read ? term : NULL;
        }
        names += strcspn(names, " |");
        if (*names != '|')
            return NULL;
    }
}

kn_term *kn_ms_term(kn_ms_call *call, const char *name) {
    if (call->b.status)
        return NULL;
    const char *names = name;
    int place = find_word(call->row->parameters, name, &names);
    kn_term *term = place >= 0 && (size_t)place < call->count ? call->arguments[place] : NULL;
    if (!term || term == call->reader->monad)
        term = find_attribute(call, place < 0 ? name : names);
    return term == call->reader->none ? NULL : term;
}

/* A tuple of known numbers becomes one constant, and any other is joined when the graph runs. */
static kn_value *join_items(kn_ms_call *call, const kn_term *tuple) {
    kn_builder *b = &call->b;
    kn_value **items = kn_ms_allocate(call, tuple->count, sizeof *items);
    if (!items || !tuple->count)
        return kn_build_ints(b, (int64_t[]){0}, 0);
    kiln_dtype dtype = KILN_INT64;
    for (size_t i = 0; i < tuple->count; i++) {
        items[i] = kn_ms_read(call, tuple->items[i]);
        if (kn_dtype_is_float(items[i]->type.dtype))
            dtype = KILN_FLOAT32;
    }
    for (size_t i = 0; i < tuple->count; i++)
        items[i] = kn_spell_flat(b, kn_build_cast(b, items[i], dtype));
    return kn_spell_settled(b, kn_build_joined(b, 0, items, (int)tuple->count));
}

kn_value *kn_ms_read(kn_ms_call *call, const kn_term *term) {
    kn_value *value;
    if (call->b.status)
        return kn_spell_nothing(&call->b);
    if (term->kind == KN_TERM_TUPLE)
        return join_items(call, term);
    if (kn_ms_keep(call, kn_specializer_read(call->reader->specializer, term, &value)))
        return value;
    return kn_spell_nothing(&call->b);
}

kn_value *kn_ms_optional(kn_ms_call *call, const char *name) {
    kn_term *term = kn_ms_term(call, name);
    return term ? kn_ms_read(call, term) : NULL;
}

kn_value *kn_ms_tensor(kn_ms_call *call, const char *name) {
    kn_value *value = kn_ms_optional(call, name);
    return value ? value : KN_SPELL_FAIL(&call->b, KILN_ERROR_FORMAT, "`%s` is missing", name);
}

kn_value *kn_ms_list(kn_ms_call *call, const char *name) {
    kn_builder *b = &call->b;
    kn_value *list = kn_build_cast(b, kn_ms_tensor(call, name), KILN_INT64);
    return kn_spell_settled(b, kn_spell_flat(b, list));
}

const kn_term *kn_ms_tuple(kn_ms_call *call, const char *name) {
    static const kn_term empty = {KN_TERM_TUPLE};
    const kn_term *term = kn_ms_term(call, name);
    if (term && term->kind == KN_TERM_TUPLE)
        return term;
    KN_SPELL_FAIL(&call->b, KILN_ERROR_FORMAT, "`%s` must be a tuple", name);
    return &empty;
}

/* NULL if it is missing, and after a failure. */
static const kiln_tensor *known_numbers(kn_ms_call *call, const char *name, size_t least,
                                        size_t most) {
    const kn_value *value = kn_ms_optional(call, name);
    if (!value || call->b.status)
        return NULL;
    const kiln_tensor *known = kn_value_known(value);
    if (!known)
        KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, "a computed `%s` is not supported", name);
    else if (kn_type_count(&known->type) < least || kn_type_count(&known->type) > most)
        KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, "`%s` cannot hold %zu numbers", name,
                      kn_type_count(&known->type));
    return call->b.status ? NULL : known;
}

/* Settings are small, so translators may add and multiply them. */
static int64_t load_setting(kn_ms_call *call, const char *name, const kiln_tensor *known,
                            size_t index) {
    int64_t number = kn_load_int(known->type.dtype, known->data, index);
    if (number >= INT32_MIN && number <= INT32_MAX)
        return number;
    KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, "`%s` is %" PRId64 ", which is out of range",
                  name, number);
    return 1;
}

int64_t kn_ms_int(kn_ms_call *call, const char *name, int64_t fallback) {
    const kiln_tensor *known = known_numbers(call, name, 1, 1);
    return known ? load_setting(call, name, known, 0) : fallback;
}

double kn_ms_real(kn_ms_call *call, const char *name, double fallback) {
    const kiln_tensor *known = known_numbers(call, name, 1, 1);
    return known ? kn_load_real(known->type.dtype, known->data, 0) : fallback;
}

kn_ints kn_ms_ints(kn_ms_call *call, const char *name) {
    const kiln_tensor *known = known_numbers(call, name, 0, KN_MAX_RANK);
    kn_ints list = {known ? (int)kn_type_count(&known->type) : 0};
    for (int i = 0; i < list.count; i++)
        list.at[i] = load_setting(call, name, known, (size_t)i);
    return list;
}

static const kn_mindir_value *opaque_value(const kn_term *term, kn_mindir_kind kind) {
    const kn_mindir_value *value = term && term->kind == KN_TERM_OPAQUE ? term->context : NULL;
    return value && value->kind == kind ? value : NULL;
}

int kn_ms_choice(kn_ms_call *call, const char *name, const char *choices, int fallback) {
    const kn_mindir_value *string = opaque_value(kn_ms_term(call, name), KN_MINDIR_STRING);
    const char *word;
    int64_t count = 1;
    for (word = choices; *word; word++)
        count += *word == ' ';
    int64_t place =
        string ? find_word(choices, string->text, &word) : kn_ms_int(call, name, fallback);
    if (place >= 0 && place < count)
        return (int)place;
    if (string)
        KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED, "`%s` is %s, and must be one of: %s", name,
                      string->text, choices);
    else
        KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED,
                      "`%s` is number %" PRId64 ", and must be one of: %s", name, place, choices);
    return fallback;
}

kiln_dtype kn_ms_dtype(kn_ms_call *call, const char *name, kiln_dtype fallback) {
    const kn_term *term = kn_ms_term(call, name);
    const kn_mindir_value *type = opaque_value(term, KN_MINDIR_TENSOR);
    kiln_dtype dtype = fallback;
    if (type) {
        kn_ms_keep(call, kn_mindir_dtype(type->tensor->dtype, &dtype));
    } else if (term) {
        int64_t id = kn_ms_int(call, name, 0);
        if (!kn_mindir_dtype_of_id(id))
            KN_SPELL_FAIL(&call->b, KILN_ERROR_UNSUPPORTED,
                          "the element type with id %" PRId64 " is not supported", id);
        else
            dtype = kn_mindir_dtype_of_id(id);
    }
    return dtype;
}

bool kn_ms_is_channels_last(kn_ms_call *call) {
    enum { NCDHW = 14 };
    const kn_term *format = kn_ms_term(call, "format");
    if (format && format->kind == KN_TERM_TENSOR && kn_ms_int(call, "format", 0) == NCDHW)
        return false;
    return kn_ms_choice(call, "format", "NCHW NHWC NCDHW", 0) == 1;
}

int kn_ms_axis(kn_ms_call *call, const char *name, const kn_value *x, int fallback) {
    return kn_build_axis(&call->b, kn_ms_int(call, name, fallback), x);
}

kn_term *kn_ms_wrap(kn_ms_call *call, kn_value *value) {
    kn_term *term;
    if (value && !call->b.status &&
        kn_ms_keep(call, kn_term_tensor(&call->reader->arena, value, &term)))
        return term;
    return call->reader->none;
}

kn_value *kn_ms_results(kn_ms_call *call, kn_value *const *values, size_t count) {
    kn_term **items = kn_ms_allocate(call, count, sizeof *items);
    for (size_t i = 0; items && i < count; i++)
        items[i] = kn_ms_wrap(call, values[i]);
    if (!call->b.status)
        kn_ms_keep(call, kn_term_tuple(&call->reader->arena, items, count, &call->result));
    return NULL;
}
