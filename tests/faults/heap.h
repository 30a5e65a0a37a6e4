/* The process's malloc, replaced, so that Jansson's, libjpeg's and the C library's allocations can
 * fail and be counted along with netkiln's own. */
#ifndef TESTS_FAULTS_HEAP_H
#define TESTS_FAULTS_HEAP_H

#include <stdbool.h>
#include <stddef.h>

/* `hook` is asked before each allocation, and fails it by returning false. */
void heap_set_hook(bool (*hook)(size_t size));
/* The bytes that are allocated and not yet freed. */
size_t heap_live_bytes(void);

#endif
