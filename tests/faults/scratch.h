/* The working folder of a test program. */
#ifndef TESTS_FAULTS_SCRATCH_H
#define TESTS_FAULTS_SCRATCH_H

#include "support.h"

/* For cmocka: makes and enters an empty folder; leaves and removes it. */
int enter_scratch(void **state);
int leave_scratch(void **state);

/* Removes whatever is there, and makes the folder if it is not. */
void empty_folder(const char *path);
void write_file(const char *path, const void *data, size_t size);

/* Of everything in and below a folder. The checksum covers names and contents. */
typedef struct contents {
    size_t entries;
    uint64_t checksum;
} contents;
contents contents_of(const char *folder);

/* Of the first 64, which are the first to be used. */
size_t open_descriptors(void);

#endif
