/* Calls, branches and loops in an eager net. Each call and each trip keeps its values in an arena
 * of its own, so memory does not grow as a loop runs. The rules of recursion are the specializer's,
 * so that what runs eagerly also compiles. */
#ifndef KN_NN_EAGER_CONTROL_H
#define KN_NN_EAGER_CONTROL_H

#include "nn/net.h"

/* These mirror kn_specialize_call, kn_specialize_if and kiln_while. */
kiln_status kn_eager_call(kiln_net *net, const kiln_value *function, kiln_value *const *arguments,
                          size_t count, kiln_value **result);
kiln_status kn_eager_if(kiln_net *net, const char *name, kiln_value *condition,
                        kiln_value *const sides[2], kiln_value **result);
kiln_status kn_eager_while(kiln_net *net, const char *name, const kiln_value *condition,
                           const kiln_value *body, kiln_value *value, kiln_value **result);

/* Fails if a recursive call's result is waiting to be returned. */
kiln_status kn_eager_require_no_pending(const kiln_net *net);

#endif
