/* Reading files under damage and failing allocations. */
#ifndef TESTS_DAMAGE_H
#define TESTS_DAMAGE_H

#include "support.h"

/* A file on the heap, where a sanitizer sees a read past the end. The test keeps one reference. */
kn_file *file_of(const void *data, size_t size);
void free_file(kn_file *file);

/* Reads whatever the file holds, down to the last element of each tensor. */
kiln_status read_all(kn_file *file);
/* With any one bit or byte changed, the file is read or is refused by name. */
void flip_everywhere(kn_file *file);

/* A hook for kn_alloc_set_hook that fails the allocation after `allocations_left` more. */
extern int allocations_left;
bool fail_one(size_t size);
/* Fails each allocation of read_all in turn. */
void starve_reader(kn_file *file);

#endif
