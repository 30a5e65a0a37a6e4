/* What every C test includes. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"
#include "netkiln/netkiln.h"
#include "tensor/tensor.h"

/* cmocka's failures leave by longjmp but are not declared so; this tells the static analyser. */
_Noreturn void fail_at(const char *file, int line, const char *format, ...) KN_PRINTF(3);
#define require(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))

#define assert_ok(call) require((call) == KILN_OK, "%s failed: %s", #call, kiln_last_error())

/* The call fails with `status` and a message that contains `text`. */
#define assert_fails(call, status, text) check_failure(call, status, text, __FILE__, __LINE__)
void check_failure(kiln_status actual, kiln_status expected, const char *text, const char *file,
                   int line);

/* From a shape such as "2,3". */
kn_type type_of(kiln_dtype dtype, const char *shape);
kiln_tensor *random_tensor(const char *shape, uint64_t seed);
/* The values are converted to `dtype`, and their number must fit the shape. */
#define tensor_of(dtype, shape, ...)                                                               \
    tensor_from_values(dtype, shape, (const double[]){__VA_ARGS__},                                \
                       sizeof((const double[]){__VA_ARGS__}) / sizeof(double))
kiln_tensor *tensor_from_values(kiln_dtype dtype, const char *shape, const double *values,
                                size_t count);

/* A session of one thread, which alone holds its plan. It is NULL after a failure. */
kiln_status open_lone_session(const kiln_model *model, kiln_mode mode, kiln_session **session);

#endif
