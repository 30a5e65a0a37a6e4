#include "nn/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "cpu/cpu.h"
#include "runtime/plugin.h"

#define CUDA_PLUGIN "libnetkiln_cuda.so"

static const kn_plugin_host host = {
    kiln_last_error,  kn_error_set, kn_error_prepend, kn_error_append, kn_alloc,
    kn_alloc_aligned, kn_realloc,   kn_free,          kn_pool_run,
};

/* Beside the file that holds this code: the shared library, or a program that links statically. */
static kiln_status find_plugin(char path[PATH_MAX + sizeof CUDA_PLUGIN]) {
    Dl_info info;
    struct link_map *map = NULL;
    bool is_shared = dladdr1(&host, &info, (void **)&map, RTLD_DL_LINKMAP) && map && *map->l_name;
    const char *own = is_shared ? map->l_name : "/proc/self/exe";
    KN_REQUIRE(realpath(own, path), KILN_ERROR_DEVICE,
               "the CUDA back end is looked for beside '%s', which cannot be found", own);
    memcpy(strrchr(path, '/') + 1, CUDA_PLUGIN, sizeof CUDA_PLUGIN);
    KN_REQUIRE(access(path, F_OK) == 0, KILN_ERROR_UNSUPPORTED,
               "this netkiln has no CUDA back end, since there is no '%s'; build netkiln where the "
               "CUDA toolkit and cuDNN are installed, or use 'cpu'",
               path);
    return KILN_OK;
}

static kiln_status load_plugin(const kn_backend **backend) {
    static const kn_plugin_stamp stamp = KN_PLUGIN_STAMP;
    char path[PATH_MAX + sizeof CUDA_PLUGIN];
    KN_TRY(find_plugin(path));
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    KN_REQUIRE(library, KILN_ERROR_DEVICE, "the CUDA back end cannot be loaded: %s", dlerror());
    const kn_plugin *plugin = dlsym(library, KN_PLUGIN_SYMBOL);
    if (!plugin || memcmp(&plugin->stamp, &stamp, sizeof stamp) != 0) {
        dlclose(library);
        return kn_fail(KILN_ERROR_DEVICE,
                       "'%s' belongs to another build of netkiln; install the two together", path);
    }
    *backend = plugin->connect(&host);
    return KILN_OK;
}

/* It is never unloaded. A failure is not remembered, so that installing it is enough. */
static kiln_status cuda_backend(const kn_backend **backend) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static const kn_backend *loaded;
    pthread_mutex_lock(&mutex);
    kiln_status status = loaded ? KILN_OK : load_plugin(&loaded);
    *backend = loaded;
    pthread_mutex_unlock(&mutex);
    return status;
}

static bool names(const char *device, const char *kind) {
    size_t length = strlen(kind);
    return strncasecmp(device, kind, length) == 0 && (!device[length] || device[length] == ':');
}

kiln_status kn_device_select(const kiln_plan_options *given, kiln_plan_options *options,
                             const kn_backend **backend) {
    KN_TRY(kn_options_read(options, sizeof *options, given));
    const char *device = options->device ? options->device : "cpu";
    KN_REQUIRE((unsigned)options->precision <= KILN_PRECISION_FP16, KILN_ERROR_ARGUMENT,
               "%d is not a precision", (int)options->precision);
    if (names(device, "cuda")) {
        KN_TRY_IN(cuda_backend(backend), "device '%s' is not available", device);
        return KILN_OK;
    }
    KN_REQUIRE(!names(device, "ascend"), KILN_ERROR_UNSUPPORTED,
               "netkiln exports for Ascend and does not run on it: export a .air or .mindir file "
               "for Ascend's own tools, or run on 'cpu' or 'cuda'");
    KN_REQUIRE(strcmp(device, "cpu") == 0, KILN_ERROR_UNSUPPORTED,
               "there is no device '%s'; use 'cpu', 'cuda' or 'cuda:N'", device);
    KN_REQUIRE(options->precision == KILN_PRECISION_FP32, KILN_ERROR_UNSUPPORTED,
               "the CPU computes in fp32 only; tf32 and fp16 need the device 'cuda'");
    *backend = &kn_cpu_backend;
    return KILN_OK;
}
