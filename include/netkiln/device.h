/* Running on a GPU: what a plan does there, and runs on the caller's own device memory. A plan with
 * the device "cuda" or "cuda:N" needs none of this: kiln_session_run does the copying. */
#ifndef NETKILN_DEVICE_H
#define NETKILN_DEVICE_H

#include "netkiln/session.h"

/* A JSON document with the plan's "device", "isa" and "description", and two lists that grow as the
 * plan meets new input shapes: "cpu_operators", the nodes that leave the GPU because it has no
 * kernel for them, and "fallbacks", what runs there more slowly than it should, each with its
 * "reason". */
KILN_API kiln_status kiln_plan_describe(const kiln_plan *plan, char **json);

/* A dense row-major array in the memory of the plan's GPU, which stays the caller's. These are
 * passed in arrays, so the struct will never grow. */
typedef struct kiln_device_array {
    void *data;
    size_t size; /* the bytes at `data` */
    kiln_dtype dtype;
    int rank;
    int64_t dims[8];
} kiln_device_array;

/* Queues a run on `stream`, a CUstream or cudaStream_t of the device's primary context, and sets
 * the type and shape of each output. The arrays must stay valid until the stream has done the run.
 *
 * If an output is too small, the call fails with KILN_ERROR_ARGUMENT, having set the types and
 * shapes but written no element. The call waits for the stream where the host has a part in the
 * run: in a model with branches, loops, assigned parameters, operators on the CPU or indices to be
 * checked. */
KILN_API kiln_status kiln_session_enqueue(kiln_session *session, const kiln_device_array *inputs,
                                          size_t input_count, kiln_device_array *outputs,
                                          size_t output_count, void *stream);

#endif
