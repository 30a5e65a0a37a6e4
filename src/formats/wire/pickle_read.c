/* The pickle reader's second half: the stack machine. It never recurses. */
#include <inttypes.h>

#include "base/map.h"
#include "formats/wire/pickle_scan.h"

enum { HIGHEST_PROTOCOL = 5 };

typedef struct machine {
    kn_arena *arena;
    kn_pickle *pickle;
    kn_py_list stack, memo;
    /* Picklers number the memo in order, but an optimiser may leave gaps. An index beyond the count
     * of opcodes so far is kept here, by its digits, so that a gap costs nothing. */
    kn_map far_memo;
    KN_VECTOR(size_t) marks; /* heights of the stack; nothing below the last can be taken */
} machine;

static size_t floor_of(const machine *self) {
    return self->marks.count ? self->marks.items[self->marks.count - 1] : 0;
}

/* Takes the top `count` objects, which stay readable until the next push. */
static kiln_status pop(machine *self, size_t count, kn_py_list *taken) {
    KN_REQUIRE_PICKLE(self->stack.count - floor_of(self) >= count, "uses a value that it lacks");
    self->stack.count -= count;
    *taken = (kn_py_list){count ? self->stack.items + self->stack.count : NULL, count, count};
    return KILN_OK;
}

static kiln_status pop_to_mark(machine *self, kn_py_list *taken) {
    KN_REQUIRE_PICKLE(self->marks.count, "closes a list that it never opened");
    KN_TRY(pop(self, self->stack.count - floor_of(self), taken));
    self->marks.count--;
    return KILN_OK;
}

static kiln_status peek(machine *self, kn_py **top) {
    KN_REQUIRE_PICKLE(self->stack.items && self->stack.count > floor_of(self),
                      "uses a value that it lacks");
    *top = self->stack.items[self->stack.count - 1];
    return KILN_OK;
}

static kiln_status push(machine *self, kn_py value) {
    kn_py *object = kn_arena_copy(self->arena, &value, sizeof value);
    return object ? KN_PUSH(self->arena, &self->stack, object) : KILN_ERROR_MEMORY;
}

static kiln_status push_container(machine *self, kn_py_kind kind, kn_py_list items) {
    bool has_keys = kind == KN_PY_DICT;
    KN_REQUIRE_PICKLE(!has_keys || items.count % 2 == 0, "has a key without a value");
    if (items.count) {
        items.items = kn_arena_copy(self->arena, items.items, items.count * sizeof *items.items);
        if (!items.items)
            return KILN_ERROR_MEMORY;
    }
    return push(self, (kn_py){kind, has_keys, .items = items});
}

/* Stands for the number of objects down to the last mark. */
#define MARKED SIZE_MAX

static kiln_status pop_some(machine *self, size_t count, kn_py_list *taken) {
    return count == MARKED ? pop_to_mark(self, taken) : pop(self, count, taken);
}

static kiln_status collect(machine *self, kn_py_kind kind, size_t count) {
    kn_py_list items;
    KN_TRY(pop_some(self, count, &items));
    return push_container(self, kind, items);
}

/* Adds the top objects to the container beneath them. */
static kiln_status extend(machine *self, size_t count, bool has_keys) {
    kn_py_list items;
    kn_py *target;
    KN_TRY(pop_some(self, count, &items));
    KN_TRY(peek(self, &target));
    if (target->kind == KN_PY_CALL && target->items.count == 0)
        target->has_keys = has_keys;
    KN_REQUIRE_PICKLE(target->has_keys == has_keys &&
                          (has_keys || target->kind == KN_PY_LIST || target->kind == KN_PY_CALL),
                      "adds to something that is no container");
    KN_REQUIRE_PICKLE(!has_keys || items.count % 2 == 0, "has a key without a value");
    for (size_t i = 0; i < items.count; i++)
        KN_TRY(KN_PUSH(self->arena, &target->items, items.items[i]));
    return KILN_OK;
}

static kiln_status stack_global(machine *self) {
    kn_py_list names;
    KN_TRY(pop(self, 2, &names));
    KN_REQUIRE_PICKLE(kn_py_is_string(names.items[0]) && kn_py_is_string(names.items[1]),
                      "has a global without a name");
    return push_container(self, KN_PY_GLOBAL, names);
}

static kiln_status push_global(machine *self, const kn_pickle_op *op) {
    KN_TRY(push(self, (kn_py){KN_PY_TEXT, .bytes = op->bytes}));
    KN_TRY(push(self, (kn_py){KN_PY_TEXT, .bytes = op->second}));
    return stack_global(self);
}

/* From the top `count` objects: a callee, its arguments, and perhaps keywords, which are dropped.
 */
static kiln_status record_call(machine *self, size_t count) {
    kn_py_list parts;
    KN_TRY(pop(self, count, &parts));
    return push(self, (kn_py){KN_PY_CALL, .callee = parts.items[0], .arguments = parts.items[1]});
}

/* An instance of one of Python 2's classic classes. */
static kiln_status record_instance(machine *self, const kn_pickle_op *op) {
    kn_py_list parts;
    KN_TRY(pop_to_mark(self, &parts));
    if (op->code == KN_PICKLE_INST)
        KN_TRY(push_global(self, op));
    else
        KN_TRY(push(self, (kn_py){KN_PY_OPAQUE}));
    KN_TRY(push(self, (kn_py){KN_PY_TUPLE}));
    return record_call(self, 2);
}

static kiln_status record_persistent(machine *self) {
    kn_py_list id;
    KN_TRY(pop(self, 1, &id));
    KN_TRY(push(self, (kn_py){KN_PY_PERSISTENT, .arguments = id.items[0]}));
    return KN_PUSH(self->arena, &self->pickle->persistent,
                   self->stack.items[self->stack.count - 1]);
}

static kiln_status build(machine *self) {
    kn_py_list state;
    kn_py *target;
    KN_TRY(pop(self, 1, &state));
    KN_TRY(peek(self, &target));
    target->state = state.items[0];
    return KILN_OK;
}

static kiln_status remember(machine *self, uint64_t index) {
    kn_py *top;
    KN_TRY(peek(self, &top));
    if (index > self->pickle->opcode_count) {
        const char *key = kn_arena_printf(self->arena, "%" PRIu64, index);
        return key ? kn_map_put(&self->far_memo, self->arena, key, top) : KILN_ERROR_MEMORY;
    }
    while (self->memo.count <= index)
        KN_TRY(KN_PUSH(self->arena, &self->memo, NULL));
    self->memo.items[index] = top;
    return KILN_OK;
}

static kiln_status recall(machine *self, uint64_t index) {
    kn_py *object = index < self->memo.count ? self->memo.items[index] : NULL;
    if (!object) {
        char key[24];
        (void)snprintf(key, sizeof key, "%" PRIu64, index);
        object = kn_map_get(&self->far_memo, key);
    }
    KN_REQUIRE_PICKLE(object, "refers to a value that it never made");
    return KN_PUSH(self->arena, &self->stack, object);
}

static kiln_status step(machine *self, const kn_pickle_op *op) {
    kn_py_list dropped;
    kn_py *top;
    switch (op->code) {
    case KN_PICKLE_PROTO:
        KN_REQUIRE(op->number <= HIGHEST_PROTOCOL, KILN_ERROR_UNSUPPORTED,
                   "pickle protocol %d is not supported; save with protocol 4", (int)op->number);
        return KILN_OK;
    case KN_PICKLE_FRAME: /* a hint for buffering */
    case KN_PICKLE_READONLY_BUFFER:
        return KILN_OK;
    case KN_PICKLE_NEXT_BUFFER:
        return kn_fail(KILN_ERROR_UNSUPPORTED,
                       "the pickle's buffers are stored elsewhere; save it with protocol 4");
    case KN_PICKLE_MARK:
        return KN_PUSH(self->arena, &self->marks, self->stack.count);
    case KN_PICKLE_POP:
        return pop_some(self, self->stack.count > floor_of(self) ? 1 : MARKED, &dropped);
    case KN_PICKLE_POP_MARK:
        return pop_to_mark(self, &dropped);
    case KN_PICKLE_DUP:
        KN_TRY(peek(self, &top));
        return KN_PUSH(self->arena, &self->stack, top);
    case KN_PICKLE_MEMOIZE:
        return remember(self, self->memo.count);
    case KN_PICKLE_PUT:
    case KN_PICKLE_BINPUT:
    case KN_PICKLE_LONG_BINPUT:
        return remember(self, (uint64_t)op->number);
    case KN_PICKLE_GET:
    case KN_PICKLE_BINGET:
    case KN_PICKLE_LONG_BINGET:
        return recall(self, (uint64_t)op->number);

    case KN_PICKLE_NONE:
        return push(self, (kn_py){KN_PY_NONE});
    case KN_PICKLE_NEWTRUE:
    case KN_PICKLE_NEWFALSE:
        return push(self, (kn_py){KN_PY_INT, .integer = op->code == KN_PICKLE_NEWTRUE});
    case KN_PICKLE_INT:
    case KN_PICKLE_BININT:
    case KN_PICKLE_BININT1:
    case KN_PICKLE_BININT2:
    case KN_PICKLE_LONG:
    case KN_PICKLE_LONG1:
    case KN_PICKLE_LONG4:
        return push(self, op->has_number ? (kn_py){KN_PY_INT, .integer = op->number}
                                         : (kn_py){KN_PY_OPAQUE});
    case KN_PICKLE_FLOAT:
    case KN_PICKLE_BINFLOAT:
    case KN_PICKLE_EXT1:
    case KN_PICKLE_EXT2:
    case KN_PICKLE_EXT4:
        return push(self, (kn_py){KN_PY_OPAQUE});
    case KN_PICKLE_UNICODE:
    case KN_PICKLE_BINUNICODE:
    case KN_PICKLE_BINUNICODE8:
    case KN_PICKLE_SHORT_BINUNICODE:
        return push(self, (kn_py){KN_PY_TEXT, .bytes = op->bytes});
    case KN_PICKLE_STRING:
    case KN_PICKLE_BINSTRING:
    case KN_PICKLE_SHORT_BINSTRING:
    case KN_PICKLE_BINBYTES:
    case KN_PICKLE_BINBYTES8:
    case KN_PICKLE_SHORT_BINBYTES:
    case KN_PICKLE_BYTEARRAY8:
        return push(self, (kn_py){KN_PY_BYTES, .bytes = op->bytes});

    case KN_PICKLE_EMPTY_TUPLE:
        return collect(self, KN_PY_TUPLE, 0);
    case KN_PICKLE_TUPLE1:
    case KN_PICKLE_TUPLE2:
    case KN_PICKLE_TUPLE3:
        return collect(self, KN_PY_TUPLE, (size_t)op->code - KN_PICKLE_TUPLE1 + 1);
    case KN_PICKLE_TUPLE:
        return collect(self, KN_PY_TUPLE, MARKED);
    case KN_PICKLE_EMPTY_LIST:
    case KN_PICKLE_EMPTY_SET:
        return collect(self, KN_PY_LIST, 0);
    case KN_PICKLE_LIST:
    case KN_PICKLE_FROZENSET:
        return collect(self, KN_PY_LIST, MARKED);
    case KN_PICKLE_EMPTY_DICT:
        return collect(self, KN_PY_DICT, 0);
    case KN_PICKLE_DICT:
        return collect(self, KN_PY_DICT, MARKED);
    case KN_PICKLE_APPEND:
        return extend(self, 1, false);
    case KN_PICKLE_APPENDS:
    case KN_PICKLE_ADDITEMS:
        return extend(self, MARKED, false);
    case KN_PICKLE_SETITEM:
        return extend(self, 2, true);
    case KN_PICKLE_SETITEMS:
        return extend(self, MARKED, true);

    case KN_PICKLE_GLOBAL:
        return push_global(self, op);
    case KN_PICKLE_STACK_GLOBAL:
        return stack_global(self);
    case KN_PICKLE_REDUCE:
    case KN_PICKLE_NEWOBJ:
        return record_call(self, 2);
    case KN_PICKLE_NEWOBJ_EX:
        return record_call(self, 3);
    case KN_PICKLE_INST:
    case KN_PICKLE_OBJ:
        return record_instance(self, op);
    case KN_PICKLE_BUILD:
        return build(self);
    case KN_PICKLE_PERSID:
        KN_TRY(push(self, (kn_py){KN_PY_TEXT, .bytes = op->bytes}));
        return record_persistent(self);
    case KN_PICKLE_BINPERSID:
        return record_persistent(self);
    default:
        return kn_fail(KILN_ERROR_FORMAT,
                       "the file is damaged: its pickle has the unknown opcode 0x%02X", op->code);
    }
}

kiln_status kn_pickle_read(kn_bytes *input, kn_arena *arena, kn_pickle *pickle) {
    machine self = {arena, pickle};
    for (*pickle = (kn_pickle){0};; pickle->opcode_count++) {
        kn_pickle_op op;
        KN_TRY(kn_pickle_scan(input, arena, &op));
        if (op.code == KN_PICKLE_STOP)
            break;
        KN_TRY(step(&self, &op));
    }
    KN_REQUIRE_PICKLE(self.stack.count == 1 && self.marks.count == 0, "stops too early");
    return peek(&self, &pickle->root);
}
