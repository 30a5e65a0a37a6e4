/* Lists of names in one string, which keep the rows of operator tables short. */
#ifndef KN_FORMATS_WIRE_WORDS_H
#define KN_FORMATS_WIRE_WORDS_H

#include "formats/wire/bytes.h"

/* Takes the next word from `*list`, which ends at its terminator or, for any other separator, also
 * at a space. So "a|b c" holds the words "a|b" and "c", and the first holds "a" and "b". */
static inline bool kn_next_word(const char **list, char separator, kn_bytes *word) {
    size_t size = *list ? strcspn(*list, (const char[]){' ', separator, 0}) : 0;
    *word = (kn_bytes){(const uint8_t *)*list, size};
    if (size)
        *list += size + ((*list)[size] == separator);
    return size > 0;
}

/* Of a list separated by spaces; empty past its end. */
static inline kn_bytes kn_word_at(const char *list, size_t index) {
    kn_bytes word;
    while (kn_next_word(&list, ' ', &word) && index)
        index--;
    return word;
}

static inline bool kn_has_word(const char *list, kn_bytes wanted) {
    for (kn_bytes word; kn_next_word(&list, ' ', &word);)
        if (word.size == wanted.size && kn_bytes_match(word, 0, wanted.data, wanted.size))
            return true;
    return false;
}

#endif
