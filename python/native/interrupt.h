/* Ctrl-C during a run. Python handles a signal only once the main thread is back from C, which an
 * endless loop never is. So for the length of a run, a handler in front of Python's cancels it. */
#ifndef NETKILN_PYTHON_INTERRUPT_H
#define NETKILN_PYTHON_INTERRUPT_H

#include "netkiln/session.h"

/* Call it once. False if there is no memory. */
bool interrupt_prepare(void);

/* Only the main thread may call these two, in pairs. */
void interrupt_listen(kiln_session *session);
void interrupt_stop_listening(void);

/* A run forgets a cancellation from before it began, so ask this just before. */
bool interrupt_was_heard(void);

#endif
