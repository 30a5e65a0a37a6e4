#include "nn/device.h"

#include <string.h>

#include "cpu/cpu.h"

kiln_status kn_device_select(const kiln_plan_options *given, kiln_plan_options *options,
                             const kn_backend **backend) {
    KN_TRY(kn_options_read(options, sizeof *options, given));
    const char *device = options->device ? options->device : "cpu";
    KN_REQUIRE(
        strcmp(device, "cuda") != 0 && strncmp(device, "cuda:", 5) != 0, KILN_ERROR_UNSUPPORTED,
        "device '%s' is not available: this netkiln has no CUDA back end; use 'cpu'", device);
    KN_REQUIRE(strcmp(device, "cpu") == 0, KILN_ERROR_UNSUPPORTED,
               "there is no device '%s'; use 'cpu'", device);
    *backend = &kn_cpu_backend;
    return KILN_OK;
}
