/* A profile as a Chrome trace, which Perfetto and chrome://tracing open. */
#ifndef CLI_TRACE_H
#define CLI_TRACE_H

#include "output.h"

/* Refuses a path that cannot take a trace, before any time is spent on measuring. */
exit_status check_trace_path(const char *path);
/* `profile` is from kiln_session_profile. The file appears whole or not at all. */
exit_status write_trace(const char *path, const char *source, const json_t *profile);

#endif
