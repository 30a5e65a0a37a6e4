/* Decoding pictures on other threads, ahead of the runs that need them. */
#ifndef CLI_PREFETCH_H
#define CLI_PREFETCH_H

#include "inputs.h"

typedef struct prefetcher prefetcher;

/* At most `ahead` pictures wait to be taken. The model and the list must outlive it. */
prefetcher *prefetch_start(const kiln_model *model, const input_list *list, int threads,
                           size_t ahead);
/* The next file's tensor, which the caller releases. It is NULL for anything but a good picture;
 * load_input then reads that file, or says what is wrong with it. */
kiln_tensor *prefetch_take(prefetcher *self);
void prefetch_stop(prefetcher *self);

#endif
