/* The pickle reader's first half: from bytes to opcodes and their operands. */
#ifndef KN_FORMATS_WIRE_PICKLE_SCAN_H
#define KN_FORMATS_WIRE_PICKLE_SCAN_H

#include "formats/wire/pickle.h"

typedef struct kn_pickle_op {
    uint8_t code;
    bool has_number; /* false for an integer beyond 64 bits */
    int64_t number;
    kn_bytes bytes;  /* a string with its escapes undone, or a global's module */
    kn_bytes second; /* a global's name */
} kn_pickle_op;

#define KN_REQUIRE_PICKLE(condition, what)                                                         \
    KN_REQUIRE(condition, KILN_ERROR_FORMAT, "the file is damaged: its pickle %s", what)

/* Takes one opcode from the front of `input`. Only protocol 0's strings need the arena. */
kiln_status kn_pickle_scan(kn_bytes *input, kn_arena *arena, kn_pickle_op *op);

#endif
