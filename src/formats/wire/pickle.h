/* Python's pickle, protocols 0 to 5, read as data. Nothing is imported or called: a global is a
 * name, and a call is a record of its callee and arguments, for the caller to interpret or ignore.
 * Time and memory are linear in the input. The result may share objects and hold cycles. */
#ifndef KN_FORMATS_WIRE_PICKLE_H
#define KN_FORMATS_WIRE_PICKLE_H

#include "base/arena.h"
#include "formats/wire/bytes.h"

/* The opcodes, under Python's names. */
enum {
    KN_PICKLE_MARK = '(',
    KN_PICKLE_EMPTY_TUPLE = ')',
    KN_PICKLE_STOP = '.',
    KN_PICKLE_POP = '0',
    KN_PICKLE_POP_MARK = '1',
    KN_PICKLE_DUP = '2',
    KN_PICKLE_BINBYTES = 'B',
    KN_PICKLE_SHORT_BINBYTES = 'C',
    KN_PICKLE_FLOAT = 'F',
    KN_PICKLE_BINFLOAT = 'G',
    KN_PICKLE_INT = 'I',
    KN_PICKLE_BININT = 'J',
    KN_PICKLE_BININT1 = 'K',
    KN_PICKLE_LONG = 'L',
    KN_PICKLE_BININT2 = 'M',
    KN_PICKLE_NONE = 'N',
    KN_PICKLE_PERSID = 'P',
    KN_PICKLE_BINPERSID = 'Q',
    KN_PICKLE_REDUCE = 'R',
    KN_PICKLE_STRING = 'S',
    KN_PICKLE_BINSTRING = 'T',
    KN_PICKLE_SHORT_BINSTRING = 'U',
    KN_PICKLE_UNICODE = 'V',
    KN_PICKLE_BINUNICODE = 'X',
    KN_PICKLE_EMPTY_LIST = ']',
    KN_PICKLE_APPEND = 'a',
    KN_PICKLE_BUILD = 'b',
    KN_PICKLE_GLOBAL = 'c',
    KN_PICKLE_DICT = 'd',
    KN_PICKLE_APPENDS = 'e',
    KN_PICKLE_GET = 'g',
    KN_PICKLE_BINGET = 'h',
    KN_PICKLE_INST = 'i',
    KN_PICKLE_LONG_BINGET = 'j',
    KN_PICKLE_LIST = 'l',
    KN_PICKLE_OBJ = 'o',
    KN_PICKLE_PUT = 'p',
    KN_PICKLE_BINPUT = 'q',
    KN_PICKLE_LONG_BINPUT = 'r',
    KN_PICKLE_SETITEM = 's',
    KN_PICKLE_TUPLE = 't',
    KN_PICKLE_SETITEMS = 'u',
    KN_PICKLE_EMPTY_DICT = '}',
    KN_PICKLE_PROTO = 0x80,
    KN_PICKLE_NEWOBJ,
    KN_PICKLE_EXT1,
    KN_PICKLE_EXT2,
    KN_PICKLE_EXT4,
    KN_PICKLE_TUPLE1,
    KN_PICKLE_TUPLE2,
    KN_PICKLE_TUPLE3,
    KN_PICKLE_NEWTRUE,
    KN_PICKLE_NEWFALSE,
    KN_PICKLE_LONG1,
    KN_PICKLE_LONG4,
    KN_PICKLE_SHORT_BINUNICODE,
    KN_PICKLE_BINUNICODE8,
    KN_PICKLE_BINBYTES8,
    KN_PICKLE_EMPTY_SET,
    KN_PICKLE_ADDITEMS,
    KN_PICKLE_FROZENSET,
    KN_PICKLE_NEWOBJ_EX,
    KN_PICKLE_STACK_GLOBAL,
    KN_PICKLE_MEMOIZE,
    KN_PICKLE_FRAME,
    KN_PICKLE_BYTEARRAY8,
    KN_PICKLE_NEXT_BUFFER,
    KN_PICKLE_READONLY_BUFFER,
};

typedef enum kn_py_kind {
    KN_PY_NONE,
    KN_PY_INT,    /* bool too */
    KN_PY_OPAQUE, /* a value that no reader needs: a float, an integer beyond 64 bits */
    KN_PY_TEXT,   /* UTF-8, unchecked */
    KN_PY_BYTES,  /* and Python 2's str */
    KN_PY_TUPLE,
    KN_PY_LIST, /* and sets */
    KN_PY_DICT,
    KN_PY_GLOBAL,
    KN_PY_CALL,       /* a function's result or a class's instance */
    KN_PY_PERSISTENT, /* a reference to something outside the pickle */
} kn_py_kind;

typedef struct kn_py kn_py;
typedef KN_VECTOR(kn_py *) kn_py_list;

/* Fields that a kind does not use are zero. */
struct kn_py {
    kn_py_kind kind;
    bool has_keys; /* keys and values alternate in `items`: a dict, or a call that was given some */
    int64_t integer;
    kn_bytes bytes;   /* text or bytes, in the input where they can be */
    kn_py_list items; /* of a container or a call; a global's module and name */
    kn_py *callee;
    kn_py *arguments; /* a call's tuple, or a persistent id */
    kn_py *state;     /* what BUILD gave a call, or NULL */
    void *note;       /* for the caller */
};

typedef struct kn_pickle {
    kn_py *root;
    kn_py_list persistent; /* every KN_PY_PERSISTENT, reachable or not */
    size_t opcode_count;
} kn_pickle;

/* Takes one pickle from the front of `input`. The objects belong to `arena`. */
kiln_status kn_pickle_read(kn_bytes *input, kn_arena *arena, kn_pickle *pickle);

/* All that follows takes NULL for an object, and answers NULL or false, so that calls can chain. */

static inline bool kn_py_is(const kn_py *object, kn_py_kind kind) {
    return object && object->kind == kind;
}

/* Text, or the bytes that stand for it in a file from Python 2. */
static inline bool kn_py_is_string(const kn_py *object) {
    return kn_py_is(object, KN_PY_TEXT) || kn_py_is(object, KN_PY_BYTES);
}

static inline bool kn_py_equals(const kn_py *object, const char *text) {
    return kn_py_is_string(object) && kn_bytes_equal(object->bytes, text);
}

static inline bool kn_py_is_sequence(const kn_py *object) {
    return kn_py_is(object, KN_PY_TUPLE) || kn_py_is(object, KN_PY_LIST);
}

/* An element of a tuple or list. */
static inline kn_py *kn_py_item(const kn_py *object, size_t index) {
    return kn_py_is_sequence(object) && index < object->items.count ? object->items.items[index]
                                                                    : NULL;
}

static inline kn_py *kn_py_argument(const kn_py *call, size_t index) {
    return kn_py_is(call, KN_PY_CALL) ? kn_py_item(call->arguments, index) : NULL;
}

static inline kn_py *kn_py_callee(const kn_py *call) {
    return kn_py_is(call, KN_PY_CALL) ? call->callee : NULL;
}

/* A global's name, if it is in `module`; otherwise empty. */
kn_bytes kn_py_name_in(const kn_py *global, const char *module);
/* Whether `object` is the result of module.name(...). "builtins" matches Python 2's spelling. */
bool kn_py_calls(const kn_py *object, const char *module, const char *name);
/* A dict's value, by a linear search. */
kn_py *kn_py_get(const kn_py *dict, const char *key);
/* Whether `object` is an integer of 0 or more. */
bool kn_py_size(const kn_py *object, int64_t *size);
/* Whether `object` is a tuple or list of sizes. Stores the first `capacity`, and counts all. */
bool kn_py_sizes(const kn_py *object, int64_t *sizes, size_t capacity, int64_t *count);

#endif
