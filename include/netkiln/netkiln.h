/* netkiln: from a checkpoint to a verified model file and a fast answer. Include this header alone;
 * declarations may move between the others.
 *
 * These rules hold for every function, except where its own comment says otherwise.
 *
 * Errors
 * - A call that can fail returns a kiln_status, and kiln_last_error() then names the cause. The
 *   library never aborts, exits or prints.
 *
 * Ownership
 * - Arguments stay the caller's. What a call needs afterwards, it copies or retains.
 * - What comes back through a `**` parameter is the caller's, to release or free; it is NULL after
 *   a failure. Releasing or freeing NULL does nothing.
 * - A pointer that is returned directly is lent, and lives as long as the handle that it came from.
 *
 * Threads
 * - There is nothing to initialise, and any thread may make any call.
 * - Any number of threads may pass the same handle to `const` parameters at once. A call that takes
 *   a handle without `const` needs it to itself.
 * - Callbacks run on the thread that made the call.
 * - Opening a source, making a plan and exporting read the environment: no setenv meanwhile.
 *
 * Options
 * - An options struct begins with its own size, so that later releases can append fields and still
 *   run programs that were compiled before. Zero is every other field's default, and a NULL struct
 *   means all defaults. KILN_OPTIONS fills in the size. */
#ifndef NETKILN_NETKILN_H
#define NETKILN_NETKILN_H

#include "netkiln/device.h"
#include "netkiln/model.h"
#include "netkiln/net.h"
#include "netkiln/program.h"
#include "netkiln/session.h"
#include "netkiln/status.h"
#include "netkiln/tensor.h"

#endif
