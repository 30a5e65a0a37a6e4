#include "formats/wire/pickle_scan.h"

typedef enum operand {
    BARE,
    UNSIGNED, /* of `width` bytes */
    SIGNED,
    COUNTED, /* a length of `width` bytes, and that many more */
    COUNTED_INTEGER,
    LINE,
    TWO_LINES,
    DECIMAL_LINE,
    QUOTED_LINE,
    UNICODE_LINE,
} operand;

static const struct {
    uint8_t operand, width;
} layouts[256] = {
    [KN_PICKLE_PROTO] = {UNSIGNED, 1},
    [KN_PICKLE_FRAME] = {UNSIGNED, 8},
    [KN_PICKLE_BININT1] = {UNSIGNED, 1},
    [KN_PICKLE_BININT2] = {UNSIGNED, 2},
    [KN_PICKLE_BININT] = {SIGNED, 4},
    [KN_PICKLE_BINFLOAT] = {UNSIGNED, 8},
    [KN_PICKLE_BINGET] = {UNSIGNED, 1},
    [KN_PICKLE_BINPUT] = {UNSIGNED, 1},
    [KN_PICKLE_LONG_BINGET] = {UNSIGNED, 4},
    [KN_PICKLE_LONG_BINPUT] = {UNSIGNED, 4},
    [KN_PICKLE_EXT1] = {UNSIGNED, 1},
    [KN_PICKLE_EXT2] = {UNSIGNED, 2},
    [KN_PICKLE_EXT4] = {UNSIGNED, 4},
    [KN_PICKLE_LONG1] = {COUNTED_INTEGER, 1},
    [KN_PICKLE_LONG4] = {COUNTED_INTEGER, 4},
    [KN_PICKLE_SHORT_BINSTRING] = {COUNTED, 1},
    [KN_PICKLE_BINSTRING] = {COUNTED, 4},
    [KN_PICKLE_SHORT_BINBYTES] = {COUNTED, 1},
    [KN_PICKLE_BINBYTES] = {COUNTED, 4},
    [KN_PICKLE_BINBYTES8] = {COUNTED, 8},
    [KN_PICKLE_BYTEARRAY8] = {COUNTED, 8},
    [KN_PICKLE_SHORT_BINUNICODE] = {COUNTED, 1},
    [KN_PICKLE_BINUNICODE] = {COUNTED, 4},
    [KN_PICKLE_BINUNICODE8] = {COUNTED, 8},
    [KN_PICKLE_FLOAT] = {LINE},
    [KN_PICKLE_PERSID] = {LINE},
    [KN_PICKLE_GLOBAL] = {TWO_LINES},
    [KN_PICKLE_INST] = {TWO_LINES},
    [KN_PICKLE_INT] = {DECIMAL_LINE},
    [KN_PICKLE_LONG] = {DECIMAL_LINE},
    [KN_PICKLE_GET] = {DECIMAL_LINE},
    [KN_PICKLE_PUT] = {DECIMAL_LINE},
    [KN_PICKLE_STRING] = {QUOTED_LINE},
    [KN_PICKLE_UNICODE] = {UNICODE_LINE},
};

static kiln_status take(kn_bytes *input, uint64_t size, kn_bytes *taken) {
    KN_REQUIRE(size <= input->size, KILN_ERROR_FORMAT,
               "the file is truncated: it ends inside its pickle; copy or download it again");
    *taken = (kn_bytes){input->data, size};
    *input = (kn_bytes){input->data + size, input->size - size};
    return KILN_OK;
}

static kiln_status take_line(kn_bytes *input, kn_bytes *line) {
    const uint8_t *end = memchr(input->data, '\n', input->size);
    KN_TRY(take(input, end ? (uint64_t)(end - input->data) + 1 : UINT64_MAX, line));
    line->size--;
    return KILN_OK;
}

static void read_signed(kn_pickle_op *op) {
    size_t size = op->bytes.size;
    op->has_number = size <= 8;
    if (size == 0 || size > 8)
        return;
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    op->number = (int64_t)((kn_little_endian(op->bytes.data, size) ^ sign) - sign);
}

static kiln_status read_decimal(kn_pickle_op *op) {
    bool negative = KN_BYTES_AT(op->bytes, 0, "-");
    size_t end = op->bytes.size - kn_bytes_end_with(op->bytes, "L");
    KN_REQUIRE_PICKLE(end > negative, "has a malformed number");
    op->has_number = true;
    for (size_t at = negative; at < end; at++) {
        int digit = op->bytes.data[at] - '0';
        KN_REQUIRE_PICKLE(digit >= 0 && digit <= 9, "has a malformed number");
        if (__builtin_mul_overflow(op->number, 10, &op->number) ||
            __builtin_add_overflow(op->number, negative ? -digit : digit, &op->number))
            op->has_number = false;
    }
    return KILN_OK;
}

/* `digits` hexadecimal digits at `*at`, which moves past them. */
static kiln_status read_hex(kn_bytes text, size_t *at, size_t digits, uint32_t *value) {
    KN_REQUIRE_PICKLE(kn_bytes_hold(text, *at, digits), "has a malformed escape");
    for (*value = 0; digits > 0; digits--) {
        unsigned byte = text.data[(*at)++], letter = (byte | 0x20) - 'a';
        KN_REQUIRE_PICKLE(byte - '0' < 10 || letter < 6, "has a malformed escape");
        *value = *value << 4 | (letter < 6 ? letter + 10 : byte - '0');
    }
    return KILN_OK;
}

/* Python 2's repr of a str. */
static kiln_status unquote(kn_arena *arena, kn_bytes *text) {
    KN_REQUIRE_PICKLE(text->size >= 2 && text->data[0] == text->data[text->size - 1] &&
                          (text->data[0] == '\'' || text->data[0] == '"'),
                      "has a string without quotes");
    kn_bytes inner = {text->data + 1, text->size - 2};
    uint8_t *plain = kn_arena_alloc(arena, inner.size, 1);
    if (!plain)
        return KILN_ERROR_MEMORY;
    size_t size = 0;
    for (size_t at = 0; at < inner.size;) {
        uint32_t byte = inner.data[at++];
        if (byte == '\\' && at < inner.size) {
            byte = inner.data[at++];
            if (byte == 'x')
                KN_TRY(read_hex(inner, &at, 2, &byte));
            else
                byte = byte == 'n' ? '\n' : byte == 'r' ? '\r' : byte == 't' ? '\t' : byte;
        }
        plain[size++] = (uint8_t)byte;
    }
    *text = (kn_bytes){plain, size};
    return KILN_OK;
}

static size_t put_utf8(uint32_t point, uint8_t *target) {
    static const uint8_t leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        target[i] = (uint8_t)(0x80 | (point & 0x3F));
    target[0] = (uint8_t)(leads[size] | point);
    return size;
}

/* From Latin-1 with \u and \U escapes to UTF-8, which is at most twice as long. */
static kiln_status unescape(kn_arena *arena, kn_bytes *text) {
    uint8_t *utf8 = kn_arena_alloc(arena, text->size, 2);
    if (!utf8)
        return KILN_ERROR_MEMORY;
    size_t size = 0;
    for (size_t at = 0; at < text->size;) {
        uint32_t point = text->data[at++];
        if (point == '\\' && at < text->size && (text->data[at] | 0x20) == 'u') {
            size_t digits = text->data[at++] == 'u' ? 4 : 8;
            KN_TRY(read_hex(*text, &at, digits, &point));
        }
        size += put_utf8(point, utf8 + size);
    }
    *text = (kn_bytes){utf8, size};
    return KILN_OK;
}

kiln_status kn_pickle_scan(kn_bytes *input, kn_arena *arena, kn_pickle_op *op) {
    kn_bytes code;
    KN_TRY(take(input, 1, &code));
    *op = (kn_pickle_op){.code = code.data[0]};
    operand kind = layouts[op->code].operand;
    size_t width = layouts[op->code].width;
    if (kind == BARE)
        return KILN_OK;
    KN_TRY(width ? take(input, width, &op->bytes) : take_line(input, &op->bytes));
    if (kind == COUNTED || kind == COUNTED_INTEGER)
        KN_TRY(take(input, kn_little_endian(op->bytes.data, width), &op->bytes));
    switch (kind) {
    case UNSIGNED:
        op->has_number = true;
        op->number = (int64_t)kn_little_endian(op->bytes.data, width);
        return KILN_OK;
    case SIGNED:
    case COUNTED_INTEGER:
        read_signed(op);
        return KILN_OK;
    case TWO_LINES:
        return take_line(input, &op->second);
    case DECIMAL_LINE:
        return read_decimal(op);
    case QUOTED_LINE:
        return unquote(arena, &op->bytes);
    case UNICODE_LINE:
        return unescape(arena, &op->bytes);
    default:
        return KILN_OK;
    }
}
