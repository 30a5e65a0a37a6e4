/* Finding a mistyped destination before the work, which may be long. */
#ifndef CLI_DESTINATION_H
#define CLI_DESTINATION_H

#include "output.h"

/* In any letter case. */
bool has_extension(const char *path, const char *extension);
/* Refuses a path where no file can be written. */
exit_status check_destination(const char *path);

#endif
