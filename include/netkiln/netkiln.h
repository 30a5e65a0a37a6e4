/* netkiln: from a checkpoint to a verified model file and a fast answer.
 *
 * Conventions of the whole API:
 * - A call that can fail returns a kiln_status, and kiln_last_error() then names the cause. The
 *   library never aborts, exits or prints.
 * - A handle returned through a `**` parameter is the caller's, to release or free; it is NULL
 *   after a failure. A pointer returned directly is lent, and lives as long as its owner.
 * - Releasing or freeing NULL does nothing.
 * - An options struct begins with its own size, so that it can grow. Zero is every other field's
 *   default, and a NULL struct means all defaults. In C, KILN_OPTIONS fills in the size. */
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
