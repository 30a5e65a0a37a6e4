/* What can be told about an export from its destination and options alone. */
#ifndef KN_MODEL_EXPORT_CHECK_H
#define KN_MODEL_EXPORT_CHECK_H

#include "formats/formats.h"
#include "netkiln/model.h"

/* The format that `path` names, if the options suit it and each other. */
kiln_status kn_export_format(const char *path, const kiln_export_options *options,
                             const kn_format **format);

#endif
