/* What lets tests see inside arenas, which otherwise hide many allocations in one block. */
#ifndef KN_BASE_TESTING_H
#define KN_BASE_TESTING_H

#include <stdbool.h>
#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#define KN_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#define KN_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#else
#define KN_ADDRESS_SANITIZER 0
#endif

/* `hook` is asked before each allocation from an arena, KN_PUSH and kn_map_put, even where there is
 * room already, and fails it by returning false. Set it only while no other thread is in the
 * library. */
void kn_arena_set_hook(bool (*hook)(size_t size));
/* Asks that hook, and sets the message if it refuses. */
bool kn_arena_grants(size_t size);

#endif
