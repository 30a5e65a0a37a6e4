#include "base/json_decode.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/util.h"

enum { END = -1 };

typedef struct decoder {
    const char *start, *next, *end;
    kn_buffer tokens; /* a stack: the key of each open object, and then the token being read */
    int depth;
} decoder;

static kiln_status refuse(const decoder *self, const char *problem) {
    size_t line = 1, column = 1;
    for (const char *at = self->start; at < self->next; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xC0) != 0x80);
    }
    return kn_fail(KILN_ERROR_FORMAT, "invalid JSON at line %zu, column %zu: %s", line, column,
                   self->next < self->end ? problem : "it ends too soon");
}

static kiln_status out_of_memory(void) {
    return kn_fail(KILN_ERROR_MEMORY, "out of memory while reading JSON");
}

static kiln_status give(json_t *made, json_t **value) {
    *value = made;
    return made ? KILN_OK : out_of_memory();
}

static int peek(const decoder *self) {
    return self->next < self->end ? (unsigned char)*self->next : END;
}

static bool take(decoder *self, int wanted) {
    bool is_there = peek(self) == wanted;
    self->next += is_there;
    return is_there;
}

static void skip_space(decoder *self) {
    while (take(self, ' ') || take(self, '\n') || take(self, '\t') || take(self, '\r'))
        continue;
}

static bool take_mark(decoder *self, int wanted) {
    skip_space(self);
    return take(self, wanted);
}

static bool take_word(decoder *self, const char *word) {
    size_t length = strlen(word);
    bool is_there =
        (size_t)(self->end - self->next) >= length && memcmp(self->next, word, length) == 0;
    self->next += is_there ? length : 0;
    return is_there;
}

static bool take_digits(decoder *self) {
    const char *first = self->next;
    while (peek(self) >= '0' && peek(self) <= '9')
        self->next++;
    return self->next > first;
}

static bool take_code_unit(decoder *self, uint32_t *unit) {
    *unit = 0;
    for (int i = 0; i < 4; i++, self->next++) {
        int digit = peek(self), letter = digit | 0x20;
        bool is_digit = digit >= '0' && digit <= '9';
        if (!is_digit && (letter < 'a' || letter > 'f'))
            return false;
        *unit = *unit << 4 | (uint32_t)(is_digit ? digit - '0' : letter - 'a' + 10);
    }
    return true;
}

static void append_utf8(kn_buffer *text, uint32_t code) {
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4] = {(uint8_t)(leads[more] | code >> 6 * more)};
    for (int i = 1; i <= more; i++)
        bytes[i] = (uint8_t)(0x80 | (code >> 6 * (more - i) & 0x3F));
    kn_buffer_append(text, bytes, (size_t)more + 1);
}

static kiln_status read_escape(decoder *self) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; letters[i]; i++)
        if (take(self, letters[i])) {
            kn_buffer_append(&self->tokens, &meanings[i], 1);
            return KILN_OK;
        }
    uint32_t code, low;
    if (!take(self, 'u') || !take_code_unit(self, &code))
        return refuse(self, "an unknown escape");
    if (code >> 10 == 0xD800 >> 10 && take_word(self, "\\u") && take_code_unit(self, &low) &&
        low >> 10 == 0xDC00 >> 10)
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    if (!code || code >> 11 == 0xD800 >> 11)
        return refuse(self, code ? "half of a surrogate pair" : "a NUL in a string");
    append_utf8(&self->tokens, code);
    return KILN_OK;
}

/* Of a character that stands for itself in a string, or 0. */
static size_t literal_length(const decoder *self) {
    int lead = peek(self);
    if (lead < 0x80)
        return lead >= ' ' && lead != '"' && lead != '\\';
    char character[5] = {0};
    uint32_t code;
    memcpy(character, self->next, KN_MIN((size_t)(self->end - self->next), sizeof character - 1));
    return kn_utf8_decode(character, &code);
}

/* From after the opening quote. Pushes the text and a terminator onto the tokens. */
static kiln_status read_string(decoder *self) {
    for (;;) {
        const char *first = self->next;
        for (size_t length; (length = literal_length(self));)
            self->next += length;
        kn_buffer_append(&self->tokens, first, (size_t)(self->next - first));
        if (take(self, '"'))
            break;
        if (!take(self, '\\'))
            return refuse(self, peek(self) < ' ' ? "a control character in a string"
                                                 : "a byte that is not UTF-8");
        KN_TRY(read_escape(self));
    }
    kn_buffer_append(&self->tokens, "", 1);
    return kn_buffer_status(&self->tokens);
}

/* The program's locale may write the decimal point otherwise. */
static kiln_status convert_real(const char *digits, double *number) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return out_of_memory();
    *number = strtod_l(digits, NULL, plain);
    freelocale(plain);
    return KILN_OK;
}

static kiln_status read_number(decoder *self, json_t **value) {
    const char *first = self->next;
    take(self, '-');
    if (!take(self, '0') && !take_digits(self))
        return refuse(self, "a value is expected");
    const char *whole_end = self->next;
    bool is_sound = !take(self, '.') || take_digits(self);
    if (is_sound && (take(self, 'e') || take(self, 'E'))) {
        (void)(take(self, '+') || take(self, '-'));
        is_sound = take_digits(self);
    }
    if (!is_sound)
        return refuse(self, "a digit is expected");
    size_t top = self->tokens.size;
    kn_buffer_append(&self->tokens, first, (size_t)(self->next - first));
    KN_TRY(kn_buffer_status(&self->tokens));
    const char *digits = self->tokens.data + top;
    if (self->next == whole_end) {
        errno = 0;
        long long integer = strtoll(digits, NULL, 10);
        if (errno != ERANGE)
            return give(json_integer(integer), value);
    } else {
        double real;
        KN_TRY(convert_real(digits, &real));
        if (isfinite(real))
            return give(json_real(real), value);
    }
    self->next = first;
    return refuse(self, "a number is too large");
}

/* After a failure `*value` is NULL or is for the caller to release. */
static kiln_status read_value(decoder *self, json_t **value);

static kiln_status read_item(decoder *self, json_t *array) {
    json_t *item;
    kiln_status status = read_value(self, &item);
    if (status != KILN_OK) {
        json_decref(item);
        return status;
    }
    return json_array_append_new(array, item) == 0 ? KILN_OK : out_of_memory();
}

static kiln_status read_member(decoder *self, json_t *object) {
    size_t key = self->tokens.size;
    if (!take_mark(self, '"'))
        return refuse(self, "a key in quotes is expected");
    const char *quote = self->next - 1;
    KN_TRY(read_string(self));
    if (json_object_get(object, self->tokens.data + key)) {
        self->next = quote;
        kiln_status status = refuse(self, "duplicate object key");
        kn_error_append(" '%s'", self->tokens.data + key);
        return status;
    }
    if (!take_mark(self, ':'))
        return refuse(self, "':' is expected");
    json_t *member;
    kiln_status status = read_value(self, &member);
    self->tokens.size = key;
    if (status != KILN_OK) {
        json_decref(member);
        return status;
    }
    return json_object_set_new_nocheck(object, self->tokens.data + key, member) == 0
               ? KILN_OK
               : out_of_memory();
}

static kiln_status read_container(decoder *self, bool is_object, json_t **value) {
    KN_REQUIRE(++self->depth <= KN_MAX_JSON_DEPTH, KILN_ERROR_UNSUPPORTED,
               "the JSON nests more than %d deep, which is the limit", KN_MAX_JSON_DEPTH);
    KN_TRY(give(is_object ? json_object() : json_array(), value));
    for (bool is_first = true; !take_mark(self, is_object ? '}' : ']'); is_first = false) {
        if (!is_first && !take(self, ','))
            return refuse(self, is_object ? "',' or '}' is expected" : "',' or ']' is expected");
        KN_TRY(is_object ? read_member(self, *value) : read_item(self, *value));
    }
    self->depth--;
    return KILN_OK;
}

static kiln_status read_value(decoder *self, json_t **value) {
    *value = NULL;
    if (take_mark(self, '{'))
        return read_container(self, true, value);
    if (take(self, '['))
        return read_container(self, false, value);
    if (take_word(self, "true"))
        return give(json_true(), value);
    if (take_word(self, "false"))
        return give(json_false(), value);
    if (take_word(self, "null"))
        return give(json_null(), value);
    size_t top = self->tokens.size;
    if (take(self, '"')) {
        KN_TRY(read_string(self));
        KN_TRY(give(json_string_nocheck(self->tokens.data + top), value));
    } else {
        KN_TRY(read_number(self, value));
    }
    self->tokens.size = top;
    return KILN_OK;
}

static kiln_status read_document(decoder *self, json_t **root) {
    skip_space(self);
    if (peek(self) != '{' && peek(self) != '[')
        return refuse(self, "'{' or '[' is expected");
    KN_TRY(read_value(self, root));
    skip_space(self);
    return peek(self) == END ? KILN_OK : refuse(self, "there is text after the end");
}

kiln_status kn_json_decode(const char *text, size_t size, json_t **root) {
    decoder self = {text, text, text + size};
    *root = NULL;
    kiln_status status = read_document(&self, root);
    kn_buffer_free(&self.tokens);
    if (status != KILN_OK) {
        json_decref(*root);
        *root = NULL;
    }
    return status;
}
