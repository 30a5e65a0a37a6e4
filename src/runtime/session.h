/* What the profiler needs from a session. */
#ifndef KN_RUNTIME_SESSION_H
#define KN_RUNTIME_SESSION_H

#include "runtime/interpreter.h"
#include "runtime/plan.h"

/* kiln_session_run, with a watcher that may be NULL. */
kiln_status kn_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                           kn_watcher *watcher);
/* That of the latest run, if it was all one program; otherwise NULL. */
const kn_program *kn_session_program(const kiln_session *session);
const kn_device *kn_session_device(const kiln_session *session);
const kn_graph *kn_session_graph(const kiln_session *session);
/* Checks the inputs, of which it reads only the types. `*program` is the one that does all of a run
 * on them; NULL if a run has several stages, or states. */
kiln_status kn_session_prepare(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                               const kn_program **program, kn_executor **executor);

#endif
