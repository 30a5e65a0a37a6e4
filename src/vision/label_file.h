/* The user's file of class names; docs/cli.md gives the rules. A name's place is its class, so
 * whatever could move a name is refused or noted. */
#ifndef KN_VISION_LABEL_FILE_H
#define KN_VISION_LABEL_FILE_H

#include "base/file.h"
#include "base/json.h"

/* Gives a JSON array of strings, which belongs to the arena. `classes` is below 0 if it is not
 * known. Comparing the counts, and naming the file in an error, are left to the caller. */
kiln_status kn_label_file_read(const kn_file *file, int64_t classes, kn_arena *arena,
                               kn_notes *notes, json_t **list);

/* From a JSON array, or an object keyed by class number. NULL unless that class has a name. */
const char *kn_label_at(const json_t *labels, size_t index);

#endif
