/* The cosine between the first input's embedding and each later one's, for `run --similarity`. */
#ifndef CLI_SIMILARITY_H
#define CLI_SIMILARITY_H

#include "source.h"

/* Begins as all zeros. */
typedef struct similarity {
    kiln_tensor *first; /* float64; NULL until the first input has run */
    const char *first_path;
} similarity;

/* Takes the first output of the engine's latest run. The first input's is kept; for a later one,
 * the document gains the field `similarity`. */
exit_status measure_similarity(similarity *self, const engine *source, const char *path,
                               json_t *document);

#endif
