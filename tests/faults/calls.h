/* The calls by which the library changes files, each of which can be made to go wrong. */
#ifndef TESTS_FAULTS_CALLS_H
#define TESTS_FAULTS_CALLS_H

#include <stdbool.h>

typedef struct mishap {
    int call;   /* it strikes just before this one, counting from 1; never if 0 */
    int signal; /* is raised; if 0, the call fails with ENOSPC */
    bool lasts; /* and so do all later calls that need room */
    bool lacks_nameless_files;
    void (*before_reading)(const char *path);
} mishap;

/* Starts counting afresh. */
void plan_mishap(mishap plan);
bool mishap_has_struck(void);

#endif
