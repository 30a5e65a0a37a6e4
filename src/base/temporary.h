/* The files behind a kn_writer, and what becomes of them when a process dies.
 *
 * A temporary file has no name if the file system allows that, and gets one only for the instant
 * before it is renamed. The name is ".netkiln-PID-N.tmp", directly in the main file's folder, where
 * the command removes it when it is interrupted. Its writer holds a lock on it, so that a later one
 * can tell the abandoned ones. */
#ifndef KN_BASE_TEMPORARY_H
#define KN_BASE_TEMPORARY_H

#include "base/file.h"

/* Sets the `temporary_path`, `is_nameless` and `stream` of `file`. */
kiln_status kn_temporary_create(kn_writer *file, const char *main_path);
/* Gives a nameless file a temporary name. */
kiln_status kn_temporary_name(kn_writer *file, const char *main_path);
/* Removes what dead processes left in the folder of a main file that has just been created. */
void kn_temporary_sweep(const kn_writer *main_file);

/* The failure for an errno. */
kiln_status kn_write_failure(const kn_writer *file, int error);

#endif
