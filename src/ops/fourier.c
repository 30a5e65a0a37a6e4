/* The discrete Fourier transform. A last axis of 1 holds real numbers, and one of 2 complex ones.
 */
#include <math.h>

#include "base/memory.h"
#include "ops/rules.h"
#include "ops/sums.h"

enum { X, LENGTH, AXIS };

/* `*value` stays as it is if the input is left out. */
static kiln_status read_integer(const kn_call *call, int input, int64_t *value, bool *known) {
    const kn_operand *operand = &call->inputs[input];
    *known = !kn_call_has(call, input) || operand->data;
    if (!kn_call_has(call, input))
        return KILN_OK;
    KN_REQUIRE(!kn_dtype_is_float(operand->type.dtype) &&
                   kn_type_span(&operand->type, 0, operand->type.rank) == 1,
               KILN_ERROR_TYPE, "input %d must be one integer, not %s", input,
               KN_INPUT_TEXT(call, input));
    if (operand->data)
        *value = kn_load_int(operand->type.dtype, operand->data, 0);
    return KILN_OK;
}

/* `*axis` is -1, and `*length` negative, until they are known. */
static kiln_status resolve(const kn_call *call, int *axis, int64_t *length) {
    const kn_type *x = &call->inputs[X].type;
    KN_REQUIRE(kn_dtype_is_float(x->dtype) && x->rank >= 2 && x->dims[x->rank - 1] <= 2 &&
                   x->dims[x->rank - 1] != 0,
               KILN_ERROR_TYPE,
               "the input %s must be floating-point, with a last dimension of 1 or 2",
               KN_INPUT_TEXT(call, X));
    int64_t asked = -2;
    bool known;
    *axis = -1;
    *length = KN_DIM_UNKNOWN;
    KN_TRY(read_integer(call, AXIS, &asked, &known));
    if (!known)
        return KILN_OK;
    KN_TRY(kn_resolve_axis(asked, x->rank, axis));
    KN_REQUIRE(*axis < x->rank - 1, KILN_ERROR_TYPE, "the last axis cannot be transformed");
    int64_t size = x->dims[*axis];
    bool halved = call->attrs->dft.inverse && call->attrs->dft.onesided;
    *length = halved ? 2 * (size - 1) : size;
    KN_TRY(read_integer(call, LENGTH, length, &known));
    if (!known || (size < 0 && !kn_call_has(call, LENGTH))) {
        *length = known && !halved ? size : KN_DIM_UNKNOWN;
        return KILN_OK;
    }
    KN_REQUIRE(*length > 0 && *length <= KN_MAX_ELEMENTS, KILN_ERROR_TYPE,
               "a length of %" PRId64 " is out of range", *length);
    return KILN_OK;
}

static kiln_status infer_dft(const kn_call *call) {
    bool inverse = call->attrs->dft.inverse, onesided = call->attrs->dft.onesided;
    int axis;
    int64_t length;
    KN_TRY(resolve(call, &axis, &length));
    kn_type *y = &call->outputs[0].type;
    *y = call->inputs[X].type;
    if (axis < 0)
        KN_TRY(kn_infer_unknown_dims(call, y->rank));
    else
        y->dims[axis] = !onesided || inverse ? length
                        : length < 0         ? KN_DIM_UNKNOWN
                                             : length / 2 + 1;
    y->dims[y->rank - 1] = onesided && inverse ? 1 : 2;
    return KILN_OK;
}

typedef struct number {
    double re, im;
} number;

/* Transforms the `count` numbers that lie `step` apart in `in`, by splitting off the smallest
 * factor. `roots` has the count * step roots of unity, and `spare` room for `count` numbers. */
static void transform(const number *in, int64_t count, int64_t step, const number *roots,
                      number *spare, number *out) {
    if (count == 1) {
        *out = *in;
        return;
    }
    int64_t factor = 2;
    while (count % factor)
        factor = factor * factor > count ? count : factor + 1;
    int64_t part = count / factor;
    for (int64_t i = 0; i < factor; i++)
        transform(in + i * step, part, step * factor, roots, spare, out + i * part);
    for (int64_t k = 0; k < part; k++) {
        for (int64_t i = 0; i < factor; i++)
            spare[i] = out[i * part + k];
        for (int64_t target = k; target < count; target += part) {
            number sum = {0};
            for (int64_t i = 0, turn = 0; i < factor; i++) {
                number root = roots[turn * step];
                sum.re += spare[i].re * root.re - spare[i].im * root.im;
                sum.im += spare[i].re * root.im + spare[i].im * root.re;
                turn += turn + target < count ? target : target - count;
            }
            out[target] = sum;
        }
    }
}

static kiln_status reference_dft(const kn_call *call) {
    const kn_operand *x = &call->inputs[X], *y = &call->outputs[0];
    bool inverse = call->attrs->dft.inverse, halved = inverse && call->attrs->dft.onesided;
    int axis, last = x->type.rank - 1;
    int64_t length;
    KN_TRY(resolve(call, &axis, &length));
    KN_REQUIRE(axis >= 0 && length > 0, KILN_ERROR_ARGUMENT, "the axis or the length is missing");
    number *roots = kn_alloc((size_t)length, 4 * sizeof *roots);
    if (!roots)
        return KILN_ERROR_MEMORY;
    number *in = roots + length, *out = in + length, *spare = out + length;
    for (int64_t i = 0; i < length; i++) {
        double angle = (inverse ? 2 : -2) * acos(-1) * (double)i / (double)length;
        roots[i] = (number){cos(angle), sin(angle)};
    }
    int64_t inner = kn_type_span(&x->type, axis + 1, last), given = x->type.dims[axis],
            made = y->type.dims[axis];
    double scale = inverse ? 1 / (double)length : 1;
    for (int64_t line = 0, lines = kn_type_span(&x->type, 0, axis) * inner; line < lines; line++) {
        for (int64_t i = 0; i < length; i++) {
            bool mirrored = halved && i > length / 2;
            int64_t from = mirrored ? length - i : i;
            double parts[2] = {0};
            if (from < given)
                kn_load_reals(
                    x, ((line / inner * given + from) * inner + line % inner) * x->type.dims[last],
                    x->type.dims[last], parts);
            in[i] = (number){parts[0] * scale, parts[1] * (mirrored ? -scale : scale)};
        }
        transform(in, length, 1, roots, spare, out);
        for (int64_t i = 0; i < made; i++)
            kn_store_reals(y, ((line / inner * made + i) * inner + line % inner) * (halved ? 1 : 2),
                           halved ? 1 : 2, (double[]){out[i].re, out[i].im});
    }
    kn_free(roots);
    return KILN_OK;
}

const kn_op kn_op_dft = {
    .code = KN_OP_DFT,
    .name = "DFT",
    KN_ARITY(1, 3),
    .attrs =
        KN_ATTRS({KN_ATTR("inverse", INT, dft.inverse)}, {KN_ATTR("onesided", INT, dft.onesided)}),
    .infer = infer_dft,
    .reference = reference_dft,
};
