/* Finding a file whose name has passed through a system that ignores letter case. */
#ifndef KN_BASE_ANY_CASE_H
#define KN_BASE_ANY_CASE_H

#include "base/arena.h"

/* The first `length` bytes of `path`, and then `ending`, such as ".pdiparams" or "config.json". If
 * no file has that name and just one has it with the ending in another case, that one is given.
 * NULL if memory runs out. */
const char *kn_path_in_any_case(kn_arena *arena, const char *path, size_t length,
                                const char *ending);

#endif
