#include "support.h"

#include <stdlib.h>
#include <string.h>

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void check_failure(kiln_status actual, kiln_status expected, const char *text, const char *file,
                   int line) {
    if (actual != expected || !strstr(kiln_last_error(), text))
        fail_at(file, line, "expected status %d with \"%s\", got %d with \"%s\"", expected, text,
                actual, actual == KILN_OK ? "" : kiln_last_error());
}

kn_type type_of(kiln_dtype dtype, const char *shape) {
    kn_arena arena = {0};
    kn_symbols symbols = {0};
    kn_type type = {.dtype = dtype};
    assert_ok(kn_shape_parse(shape, &symbols, &arena, &type));
    kn_arena_free(&arena);
    return type;
}

kiln_tensor *random_tensor(const char *shape, uint64_t seed) {
    kn_type type = type_of(KILN_FLOAT32, shape);
    kiln_tensor *tensor;
    assert_ok(kiln_tensor_random(KILN_FLOAT32, type.rank, type.dims, seed, &tensor));
    return tensor;
}

kiln_tensor *tensor_from_values(kiln_dtype dtype, const char *shape, const double *values,
                                size_t count) {
    kn_type type = type_of(dtype, shape);
    require(kn_type_count(&type) == count, "%zu values do not fill [%s]", count, shape);
    kiln_tensor *tensor;
    assert_ok(kn_tensor_new(&type, &tensor));
    kn_convert(KILN_FLOAT64, values, dtype, tensor->data, count);
    return tensor;
}

kiln_status open_lone_session(const kiln_model *model, kiln_mode mode, kiln_session **session) {
    kiln_plan *plan;
    *session = NULL;
    KN_TRY(kiln_plan_create(model, KILN_OPTIONS(kiln_plan_options, .mode = mode, .threads = 1),
                            &plan));
    kiln_status status = kiln_session_create(plan, session);
    kiln_plan_release(plan);
    return status;
}
