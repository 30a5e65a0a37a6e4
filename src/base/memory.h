/* The library's only allocator. On failure each function sets the error message and returns NULL,
 * so its caller just returns KILN_ERROR_MEMORY. Every block counts against budget.h. */
#ifndef KN_BASE_MEMORY_H
#define KN_BASE_MEMORY_H

#include "base/status.h"

/* A cache line, and the widest vector. */
#define KN_ALIGNMENT 64

/* Zeroed. The product is checked for overflow. */
void *kn_alloc(size_t count, size_t size);
/* Not zeroed, and aligned to KN_ALIGNMENT; a large block asks for huge pages. */
void *kn_alloc_aligned(size_t size);
/* On failure `block` is left as it was. */
void *kn_realloc(void *block, size_t size);
char *kn_strdup(const char *text);
void kn_free(void *block);

/* For tests: `hook` is asked before every allocation, and fails it by returning false. Set it only
 * while no other thread is in the library. */
void kn_alloc_set_hook(bool (*hook)(size_t size));

#endif
