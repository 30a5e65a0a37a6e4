/* Networks as programs: any operator, tuples, functions, branches, loops and state. Like the layers
 * of net.h, each call works in an eager and in a recording net, and passes a failure on as NULL. */
#ifndef NETKILN_PROGRAM_H
#define NETKILN_PROGRAM_H

#include "netkiln/net.h"

#ifdef __cplusplus
extern "C++" {
#include <initializer_list>
}
#endif

/* Operators. Where element types differ, arithmetic and comparisons promote as docs/programs.md
 * says. */

/* Numbers that take the element type of the tensor they meet; alone they are float32 and int64. */
KILN_API kiln_value *kiln_real(kiln_net *net, double number);
KILN_API kiln_value *kiln_integer(kiln_net *net, int64_t number);
/* A constant that exported files hold under `name`, which the open scopes do not prefix. */
KILN_API kiln_value *kiln_weight(kiln_net *net, const char *name, kiln_tensor *tensor);

KILN_API kiln_value *kiln_sub(kiln_value *a, kiln_value *b);
KILN_API kiln_value *kiln_less(kiln_value *a, kiln_value *b);
KILN_API kiln_value *kiln_cast(kiln_value *x, kiln_dtype dtype);

/* Any operator that docs/operators.md lists as the graph's own, by ONNX's name and with the inputs
 * and attributes of ONNX's opset 24. `attributes` is a JSON object, or NULL. An empty tuple leaves
 * an optional input out. Several results come as a tuple. */
KILN_API kiln_value *kiln_op(kiln_net *net, const char *op, kiln_value *const *inputs, size_t count,
                             const char *attributes);

/* Tuples, which nest. kiln_output names a tuple's tensors NAME.0, NAME.1.0 and so on. */

KILN_API kiln_value *kiln_tuple(kiln_net *net, kiln_value *const *items, size_t count);
KILN_API kiln_value *kiln_item(kiln_value *tuple, size_t index);
/* The two arguments for a list of values: kiln_tuple(net, KILN_VALUES(x, y)). */
#ifdef __cplusplus
#define KILN_VALUES(...)                                                                           \
    std::initializer_list<kiln_value *>{__VA_ARGS__}.begin(),                                      \
        sizeof(__extension__(kiln_value *[]){__VA_ARGS__}) / sizeof(kiln_value *)
#else
#define KILN_VALUES(...)                                                                           \
    (kiln_value *[]){__VA_ARGS__}, sizeof((kiln_value *[]){__VA_ARGS__}) / sizeof(kiln_value *)
#endif

/* The number of items of a tuple; -1 for any other value. */
KILN_API int64_t kiln_value_count(const kiln_value *value);
/* Of a tensor or a parameter; KILN_DTYPE_NONE and -1 for any other value. */
KILN_API kiln_dtype kiln_value_dtype(const kiln_value *value);
KILN_API int kiln_value_rank(const kiln_value *value);

/* Functions. */

/* `arguments` are the captured values, then those that kiln_partial bound, then the call's own. A
 * recording net may run the code several times for one call, or once for several, so it must
 * depend on nothing that changes. Values that it makes last only until it returns, apart from its
 * result. */
typedef kiln_value *kiln_code(kiln_net *net, void *context, kiln_value *const *arguments,
                              size_t count);

/* A closure over `captured`. `context` must stay valid for as long as the function can be called.
 */
KILN_API kiln_value *kiln_function(kiln_net *net, const char *name, kiln_code *code, void *context,
                                   kiln_value *const *captured, size_t count);
KILN_API kiln_value *kiln_partial(kiln_value *function, kiln_value *const *arguments, size_t count);
/* A function may call itself, directly or through others, as the last thing that it does. */
KILN_API kiln_value *kiln_call(kiln_value *function, kiln_value *const *arguments, size_t count);

/* Branches and loops. A condition is a bool tensor of one element. */

/* Calls one of two functions, with no further arguments. Both must give the same types. */
KILN_API kiln_value *kiln_if(kiln_value *condition, kiln_value *then_function,
                             kiln_value *else_function);
/* while (condition(value)) value = body(value); `value` is a tensor or a tuple, and keeps its
 * types. */
KILN_API kiln_value *kiln_while(kiln_value *condition, kiln_value *body, kiln_value *value);

/* State. */

/* A parameter that can be assigned. It starts as the net's weight of that name under the open
 * scopes, if there is one, and otherwise as `initial`, which gives its type either way. The same
 * name gives the same parameter. An operator reads it as it stands at that moment. */
KILN_API kiln_value *kiln_parameter(kiln_net *net, const char *name, kiln_tensor *initial);
/* What a parameter holds now, which later assignments do not change. */
KILN_API kiln_value *kiln_load(kiln_value *parameter);
/* Gives the value that was assigned. */
KILN_API kiln_value *kiln_assign(kiln_value *parameter, kiln_value *value);

/* The net as a whole. */

/* The net's first error, if it has one. */
KILN_API kiln_status kiln_net_status(const kiln_net *net);
/* Frees an eager net's values and forgets its error, ready for the next input. Parameters keep what
 * they hold, and weights stay packed. */
KILN_API kiln_status kiln_net_clear(kiln_net *net);
/* Makes an eager net fail with KILN_ERROR_CANCELLED at the next trip of a loop. Another thread or a
 * signal handler may call it. */
KILN_API void kiln_net_cancel(kiln_net *net);

#endif
