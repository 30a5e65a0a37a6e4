#include "similarity.h"

#include <math.h>

#include "text.h"

static double dot(const kiln_tensor *a, const kiln_tensor *b) {
    const double *left = kiln_tensor_data(a), *right = kiln_tensor_data(b);
    double sum = 0;
    for (size_t i = 0; i < kiln_tensor_count(a); i++)
        sum += left[i] * right[i];
    return sum;
}

static exit_status measure(similarity *self, kiln_tensor *embedding, const char *path,
                           json_t *document) {
    if (kiln_tensor_rank(embedding) > 1 && kiln_tensor_dims(embedding)[0] != 1)
        return FAIL(EXIT_BAD_INPUT, "%s: --similarity needs a batch of one for each input", path);
    double length = sqrt(dot(embedding, embedding));
    if (!isfinite(length) || length == 0)
        return FAIL(EXIT_BAD_INPUT, "%s: the output is %s, so it has no cosine", path,
                    length == 0 ? "all zeros" : "not finite");
    if (!self->first) {
        *self = (similarity){kiln_tensor_retain(embedding), path};
        return EXIT_DONE;
    }
    if (kiln_tensor_count(embedding) != kiln_tensor_count(self->first))
        return FAIL(EXIT_BAD_INPUT, "%s gives %zu values and %s gives %zu, so they have no cosine",
                    self->first_path, kiln_tensor_count(self->first), path,
                    kiln_tensor_count(embedding));
    double cosine = dot(embedding, self->first) / length / sqrt(dot(self->first, self->first));
    set_field(document, "similarity", number_json(fmax(-1, fmin(1, cosine))));
    return EXIT_DONE;
}

exit_status measure_similarity(similarity *self, const engine *source, const char *path,
                               json_t *document) {
    kiln_tensor *embedding;
    TRY(check(kiln_tensor_cast(source->outputs[0], KILN_FLOAT64, &embedding)));
    exit_status status = measure(self, embedding, path, document);
    kiln_tensor_release(embedding);
    return status;
}
