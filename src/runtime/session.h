/* What the profiler needs from a session. */
#ifndef KN_RUNTIME_SESSION_H
#define KN_RUNTIME_SESSION_H

#include "runtime/plan.h"

/* kiln_session_run. `seconds`, if not NULL, receives the time of each step of the program. */
kiln_status kn_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t count,
                           double *seconds);
/* That of the latest run; NULL in the reference mode. */
const kn_program *kn_session_program(const kiln_session *session);
const kn_device *kn_session_device(const kiln_session *session);

#endif
