#include "base/memory.h"
#include "base/util.h"
#include "formats/wire/pickle_scan.h"
#include "weights.h"

enum { MOST_OPCODES = 16384, LONGEST_PIECE = 1024 };

/* Where each opcode starts, and where the last one ends. */
static size_t places[MOST_OPCODES + 1];

/* From the start, or from some header of protocol 2, as in an archive. Gives the count. */
static size_t find_opcodes(uint64_t *dice, const uint8_t *data, size_t size) {
    size_t from = fuzz_roll(dice, 2) ? fuzz_roll(dice, size) : 0, count = 0;
    bool is_bare = !fuzz_is_listing(data, size) && from == 0;
    const uint8_t *header = memmem(data + from, size - from, "\x80\x02", 2);
    header = header ? header : memmem(data, size, "\x80\x02", 2);
    places[0] = header && !is_bare ? (size_t)(header - data) : 0;
    kn_bytes rest = {data + places[0], size - places[0]};
    kn_arena arena = {0};
    kn_pickle_op op;
    kn_alloc_set_hook(NULL);
    while (count < MOST_OPCODES && kn_pickle_scan(&rest, &arena, &op) == KILN_OK)
        places[++count] = size - rest.size;
    kn_arena_free(&arena);
    return count;
}

static size_t spell_integer(uint64_t *dice, const kn_pickle_op *old, uint8_t *piece) {
    int64_t value = fuzz_edge_integer(dice, old->number);
    bool is_byte = value >= 0 && value <= UINT8_MAX;
    piece[0] = is_byte ? KN_PICKLE_BININT1 : KN_PICKLE_LONG1;
    piece[1] = is_byte ? (uint8_t)value : sizeof value;
    memcpy(piece + 2, &value, sizeof value);
    return is_byte ? 2 : 2 + sizeof value;
}

static size_t spell_string(uint64_t *dice, const kn_pickle_op *old, uint8_t *piece) {
    uint32_t size = (uint32_t)KN_MIN(old->bytes.size, LONGEST_PIECE - 5);
    piece[0] = fuzz_roll(dice, 4) ? KN_PICKLE_BINUNICODE : KN_PICKLE_BINBYTES;
    piece[5] = 'a';
    if (size)
        memcpy(piece + 5, old->bytes.data, size);
    size = (uint32_t)LLVMFuzzerMutate(piece + 5, KN_MAX(size, 1), LONGEST_PIECE - 5);
    memcpy(piece + 1, &size, sizeof size);
    return 5 + size;
}

/* Something of the same kind as the opcode `old`, or else a value or a step of another kind. */
static size_t spell_other(uint64_t *dice, kn_bytes old, uint8_t *piece) {
    static const char bare[] = "N)]}\x85\x86\x87\x88"
                               "02abs(teuRQ\x81\x94";
    kn_arena arena = {0};
    kn_pickle_op op = {0};
    (void)kn_pickle_scan(&old, &arena, &op);
    size_t size = 1;
    if (!fuzz_roll(dice, 8)) {
        piece[0] = KN_PICKLE_BINGET;
        piece[size++] = (uint8_t)fuzz_roll(dice, 64);
    } else if (op.has_number && fuzz_roll(dice, 8)) {
        size = spell_integer(dice, &op, piece);
    } else if (op.bytes.size && fuzz_roll(dice, 8)) {
        size = spell_string(dice, &op, piece);
    } else {
        piece[0] = (uint8_t)bare[fuzz_roll(dice, sizeof bare - 1)];
    }
    kn_arena_free(&arena);
    return size;
}

size_t fuzz_mutate_pickle(uint8_t *data, size_t size, size_t room, unsigned seed) {
    uint64_t dice = seed;
    size_t count = size && fuzz_roll(&dice, 3) ? find_opcodes(&dice, data, size) : 0;
    if (count < 2)
        return LLVMFuzzerMutate(data, size, room);
    size_t first = fuzz_roll(&dice, count), begin = places[first], end = places[first + 1];
    uint8_t piece[LONGEST_PIECE];
    size_t length = 0, choice = fuzz_roll(&dice, 8);
    if (choice == 0) { /* drops a few opcodes */
        size_t last = first + 1 + fuzz_roll(&dice, 4);
        end = places[KN_MIN(last, count)];
    } else if (choice <= 2) { /* copies some from elsewhere */
        size_t from = fuzz_roll(&dice, count), to = from + 1 + fuzz_roll(&dice, choice * 20 - 19);
        length = KN_MIN(places[KN_MIN(to, count)] - places[from], sizeof piece);
        memcpy(piece, data + places[from], length);
    } else {
        length = spell_other(&dice, (kn_bytes){data + begin, end - begin}, piece);
    }
    if (choice && !fuzz_roll(&dice, 4))
        end = begin;
    size_t new_size = size - (end - begin) + length;
    if (new_size > room)
        return LLVMFuzzerMutate(data, size, room);
    memmove(data + begin + length, data + end, size - end);
    memcpy(data + begin, piece, length);
    return new_size;
}
