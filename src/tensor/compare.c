#include "tensor/compare.h"

#include <math.h>
#include <string.h>

double kn_tensor_error(const kiln_tensor *actual, const kiln_tensor *expected) {
    const kn_type *type = &expected->type;
    if (!kn_type_equal(&actual->type, type))
        return INFINITY;
    if (memcmp(actual->data, expected->data, kn_type_bytes(type)) == 0)
        return 0;
    if (!kn_dtype_is_float(type->dtype))
        return INFINITY;

    double difference = 0, magnitude = 0;
    for (size_t i = 0, count = kn_type_count(type); i < count; i++) {
        double a = kn_load_real(type->dtype, actual->data, i);
        double b = kn_load_real(type->dtype, expected->data, i);
        if (isfinite(a) && isfinite(b)) {
            difference = fmax(difference, fabs(a - b));
            magnitude = fmax(magnitude, fabs(b));
        } else if (a != b && !(isnan(a) && isnan(b))) {
            return INFINITY;
        }
    }
    if (difference == 0)
        return 0;
    return magnitude > 0 ? difference / magnitude : INFINITY;
}
