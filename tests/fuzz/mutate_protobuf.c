/* Changes one field of a protobuf message, and repairs the lengths of the messages around it. It
 * knows no schema: bytes that parse as a message are taken for one. */
#include <string.h>

#include "base/util.h"
#include "mutate.h"

#define MOST_FIELDS 16384
#define MOST_DEPTH 24
#define ROOM 65536
#define NONE SIZE_MAX

enum { VARINT = 0, FIXED64 = 1, BYTES = 2, FIXED32 = 5 };

typedef struct field {
    size_t start, payload, end; /* offsets */
    uint64_t tag;
    uint32_t path; /* a hash of the tags that lead to it, so that equal paths mean the same */
    size_t parent;
    bool is_message;
} field;

typedef struct message {
    const uint8_t *data;
    size_t size, count;
    field fields[MOST_FIELDS];
} message;

/* Bytes that do not fit are dropped, which makes one more kind of damage. */
typedef struct buffer {
    size_t size;
    uint8_t data[ROOM];
} buffer;

static void put(buffer *to, const void *data, size_t size) {
    size = KN_MIN(size, ROOM - to->size);
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

static void put_varint(buffer *to, uint64_t value) {
    for (; value > 127; value >>= 7)
        put(to, &(uint8_t){(uint8_t)(value | 128)}, 1);
    put(to, &(uint8_t){(uint8_t)value}, 1);
}

static void put_range(buffer *to, const message *from, size_t start, size_t end) {
    put(to, from->data + start, end - start);
}

static void put_field(buffer *to, uint64_t tag, const buffer *payload) {
    put_varint(to, tag);
    if (tag % 8 == BYTES)
        put_varint(to, payload->size);
    put(to, payload->data, payload->size);
}

static bool take_varint(const uint8_t *data, size_t *at, size_t end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        *value |= (uint64_t)(data[*at] & 127) << shift;
        if (data[(*at)++] < 128)
            return true;
    }
    return false;
}

static bool take_field(const uint8_t *data, size_t at, size_t end, field *taken) {
    uint64_t length = 0, ignored;
    taken->start = at;
    if (!take_varint(data, &at, end, &taken->tag) || taken->tag < 8 || taken->tag >> 14)
        return false;
    uint64_t kind = taken->tag % 8;
    if (kind == BYTES && !take_varint(data, &at, end, &length))
        return false;
    taken->payload = at;
    if (kind == FIXED32 || kind == FIXED64)
        length = kind == FIXED32 ? 4 : 8;
    else if (kind != BYTES && (kind != VARINT || !take_varint(data, &at, end, &ignored)))
        return false;
    taken->end = at + length;
    return length <= end - at;
}

static bool is_text(const uint8_t *data, size_t at, size_t end) {
    while (at < end && data[at] >= ' ' && data[at] <= '~')
        at++;
    return at == end;
}

static bool list_fields(message *self, size_t at, size_t end, size_t parent, int depth) {
    while (at < end) {
        size_t index = self->count;
        field *next = &self->fields[index];
        if (index == MOST_FIELDS || !take_field(self->data, at, end, next))
            return false;
        self->count++;
        next->parent = parent;
        next->path = (parent == NONE ? 1 : self->fields[parent].path) * 65599 + (uint32_t)next->tag;
        next->is_message = next->tag % 8 == BYTES && depth < MOST_DEPTH &&
                           !is_text(self->data, next->payload, next->end) &&
                           list_fields(self, next->payload, next->end, index, depth + 1);
        if (!next->is_message)
            self->count = index + 1;
        at = next->end;
    }
    return true;
}

/* Whatever follows the last whole field, such as a side file, stays as it is. */
static bool parse(message *self, const uint8_t *data, size_t size) {
    self->data = data;
    self->size = size;
    self->count = 0;
    (void)list_fields(self, 0, fuzz_main_size(data, size), NONE, 0);
    return self->count && size <= ROOM;
}

/* Writes the message with `fields` in the place of `old`. It gives 0 if that does not fit. */
static size_t replace(const message *self, const field *old, buffer *fields, uint8_t *result,
                      size_t room) {
    static buffer around;
    const field whole = {.end = self->size};
    for (;;) {
        const field *parent = old->parent == NONE ? &whole : &self->fields[old->parent];
        around.size = 0;
        put_range(&around, self, parent->payload, old->start);
        put(&around, fields->data, fields->size);
        put_range(&around, self, old->end, parent->end);
        if (parent == &whole)
            break;
        fields->size = 0;
        put_field(fields, parent->tag, &around);
        old = parent;
    }
    if (around.size > room)
        return 0;
    memcpy(result, around.data, around.size);
    return around.size;
}

/* A field with the same path, or else NULL. */
static const field *find_alike(uint64_t *dice, const message *self, uint32_t path) {
    const field *found = NULL;
    for (size_t i = 0, seen = 0; i < self->count; i++)
        if (self->fields[i].path == path && !fuzz_roll(dice, ++seen))
            found = &self->fields[i];
    return found;
}

/* Names outnumber sizes and attributes, and matter less. */
static const field *pick(uint64_t *dice, const message *self) {
    const field *picked = &self->fields[fuzz_roll(dice, self->count)];
    if (picked->tag % 8 == BYTES && is_text(self->data, picked->payload, picked->end))
        return &self->fields[fuzz_roll(dice, self->count)];
    return picked;
}

/* Changes, drops or repeats one of the varints that fill the field. */
static void change_varints(uint64_t *dice, const message *self, const field *old, buffer *payload) {
    uint64_t value;
    size_t count = 0;
    for (size_t at = old->payload; take_varint(self->data, &at, old->end, &value);)
        count++;
    size_t chosen = fuzz_roll(dice, count), how = old->tag % 8 == VARINT ? 2 : fuzz_roll(dice, 6);
    for (size_t at = old->payload, i = 0; take_varint(self->data, &at, old->end, &value); i++) {
        if (i != chosen || how == 1)
            put_varint(payload, value);
        if (i == chosen && how != 0)
            put_varint(payload, (uint64_t)fuzz_edge_integer(dice, (int64_t)value));
    }
}

static void change_payload(uint64_t *dice, const message *self, const field *old, buffer *payload) {
    bool is_bytes = old->tag % 8 == BYTES;
    size_t how = is_bytes && is_text(self->data, old->payload, old->end) ? 0 : fuzz_roll(dice, 6);
    if (old->tag % 8 == VARINT || (is_bytes && how == 1)) {
        change_varints(dice, self, old, payload);
        return;
    }
    put_range(payload, self, old->payload, old->end);
    if (is_bytes && how == 0)
        payload->size = fuzz_roll(dice, 8) ? LLVMFuzzerMutate(payload->data, payload->size,
                                                              KN_MIN(payload->size + 8, ROOM))
                                           : 0;
    else
        fuzz_change_element(dice, payload->data, payload->size);
}

static void change_field(uint64_t *dice, const message *self, const field *old, buffer *fields) {
    static buffer payload;
    payload.size = 0;
    const field *other = find_alike(dice, self, old->path);
    switch (fuzz_roll(dice, old->is_message ? 6 : 16)) {
    case 0: /* dropped */
        break;
    case 1: /* repeated */
        for (size_t times = fuzz_roll(dice, 4) ? 2 : 9; times; times--)
            put_range(fields, self, old->start, old->end);
        break;
    case 2: /* joined by one like it */
        put_range(fields, self, old->start, old->end);
        put_range(fields, self, other->start, other->end);
        break;
    case 3: /* replaced by one like it */
        put_range(fields, self, other->start, other->end);
        break;
    case 4: /* joined by a number in a field that may be new */
        put_range(fields, self, old->start, old->end);
        put_varint(fields, 8 * (1 + fuzz_roll(dice, 24)) + VARINT);
        put_varint(fields, (uint64_t)fuzz_edge_integer(dice, 0));
        break;
    case 5: /* given another number, or the contents of any field of its kind */
        other = &self->fields[fuzz_roll(dice, self->count)];
        if (other->tag % 8 != old->tag % 8 || fuzz_roll(dice, 2))
            other = old;
        put_range(&payload, self, other->payload, other->end);
        put_field(fields, other != old ? old->tag : 8 * (1 + fuzz_roll(dice, 24)) + old->tag % 8,
                  &payload);
        break;
    case 6:
    case 7: /* a name is best replaced by another: from anywhere, so that edges move */
        other = &self->fields[fuzz_roll(dice, self->count)];
        if (other->tag % 8 == old->tag % 8 && !other->is_message) {
            put_range(&payload, self, other->payload, other->end);
            put_field(fields, old->tag, &payload);
            break;
        }
        __attribute__((fallthrough));
    default:
        change_payload(dice, self, old, &payload);
        put_field(fields, old->tag, &payload);
    }
}

/* Makes every varint in such fields that has one value take another, as when a size that several
 * tensors share becomes 0. Only one-byte values are swapped, so no length changes. */
static bool change_all_alike(uint64_t *dice, const message *self, const field *old, uint8_t *data) {
    if (old->tag % 8 != VARINT || old->end - old->payload != 1)
        return false;
    uint8_t from = data[old->payload], to = (uint8_t)fuzz_roll(dice, fuzz_roll(dice, 2) ? 3 : 18);
    for (const field *next = self->fields; next < self->fields + self->count; next++)
        if (next->path == old->path && data[next->payload] == from)
            data[next->payload] = to;
    return true;
}

static message ours, theirs;
static buffer changed;

size_t fuzz_mutate_protobuf(uint8_t *data, size_t size, size_t room, unsigned seed) {
    uint64_t dice = seed;
    size_t new_size = fuzz_mutate_blindly(&dice, data, size, room);
    if (!new_size && parse(&ours, data, size)) {
        const field *old = pick(&dice, &ours);
        if (size <= room && !fuzz_roll(&dice, 4) && change_all_alike(&dice, &ours, old, data))
            return size;
        changed.size = 0;
        change_field(&dice, &ours, old, &changed);
        new_size = replace(&ours, old, &changed, data, room);
    }
    return new_size ? new_size : LLVMFuzzerMutate(data, size, room);
}

/* One of the other message's fields replaces one like it, or joins a message like its own. */
size_t fuzz_cross_protobuf(const uint8_t *data, size_t size, const uint8_t *other,
                           size_t other_size, uint8_t *result, size_t room, unsigned seed) {
    uint64_t dice = seed;
    if (!parse(&ours, data, size) || !parse(&theirs, other, other_size))
        return 0;
    const field *given = &theirs.fields[fuzz_roll(&dice, theirs.count)];
    const field *old = fuzz_roll(&dice, 3) ? find_alike(&dice, &ours, given->path) : NULL;
    changed.size = 0;
    if (!old && given->parent != NONE) {
        const field *host = find_alike(&dice, &ours, theirs.fields[given->parent].path);
        if (host && host->is_message) {
            old = host + 1;
            put_range(&changed, &ours, old->start, old->end);
        }
    }
    put_range(&changed, &theirs, given->start, given->end);
    return old ? replace(&ours, old, &changed, result, room) : 0;
}
