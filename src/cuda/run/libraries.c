#include "cuda/run/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

typedef struct symbol {
    const char *name;
    size_t offset;
} symbol;

#define TEXT(name) #name
#define SYMBOL(name) {TEXT(name), offsetof(kn_cuda_api, name)},

static kiln_status find_symbols(void *library, const char *file, const symbol *symbols,
                                kn_cuda_api *api) {
    for (; symbols->name; symbols++) {
        void *address = dlsym(library, symbols->name);
        KN_REQUIRE(address, KILN_ERROR_DEVICE, "%s has no %s, so it is too old for CUDA %d", file,
                   symbols->name, CUDA_VERSION / 1000);
        memcpy((char *)api + symbols->offset, &address, sizeof address);
    }
    return KILN_OK;
}

kiln_status kn_cuda_load_driver(kn_cuda_api *api) {
    static const symbol symbols[] = {KN_DRIVER_FUNCTIONS(SYMBOL){0}};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    KN_REQUIRE(library, KILN_ERROR_DEVICE,
               "there is no NVIDIA driver (%s); install one or, in a container, pass the GPU in",
               dlerror());
    return find_symbols(library, "the NVIDIA driver", symbols, api);
}

typedef struct search {
    char folder[PATH_MAX]; /* where the latest library was found */
    char reason[512];      /* of the first failure since then */
} search;

/* In `folder`, or on the loader's path if that is NULL. */
static void *open_in(search *self, const char *folder, const char *file) {
    char path[PATH_MAX + NAME_MAX];
    (void)snprintf(path, sizeof path, "%s%s%s", folder ? folder : "", folder ? "/" : "", file);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (library || !*self->reason)
        (void)snprintf(self->reason, sizeof self->reason, "%s", library ? "" : dlerror());
    return library;
}

static void *find_library(search *self, const char *file) {
    const char *folders = secure_getenv("KILN_CUDA_PATH");
    void *library = NULL;
    if (!folders || !*folders) {
        folders = "/usr/local/cuda/lib64";
        library = open_in(self, NULL, file);
        if (library && dlinfo(library, RTLD_DI_ORIGIN, self->folder) != 0)
            *self->folder = 0;
    }
    for (size_t length; !library && *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        (void)snprintf(self->folder, sizeof self->folder, "%.*s", (int)length, folders);
        library = length ? open_in(self, self->folder, file) : NULL;
    }
    return library;
}

static kiln_status load(search *self, const char *title, const char *stem, int major,
                        const symbol *symbols, kn_cuda_api *api) {
    char file[64];
    (void)snprintf(file, sizeof file, "%s.so.%d", stem, major);
    void *library = find_library(self, file);
    KN_REQUIRE(library, KILN_ERROR_DEVICE,
               "%s %d cannot be loaded (%s); install it, or list its folder in KILN_CUDA_PATH",
               title, major, self->reason);
    return find_symbols(library, file, symbols, api);
}

/* A file that the latest library opens by name when it is first used. Once loaded, it is found. */
static kiln_status load_part(search *self, const char *title, const char *file) {
    KN_REQUIRE((*self->folder && open_in(self, self->folder, file)) || open_in(self, NULL, file),
               KILN_ERROR_DEVICE, "a part of %s cannot be loaded (%s); install all of it", title,
               self->reason);
    return KILN_OK;
}

/* NVRTC does not look for its builtins in its own folder. cuDNN aborts without its first part, and
 * without the others quietly offers no engine. It is last, because it looks for the other two
 * libraries by name, and then finds these. */
kiln_status kn_cuda_load_libraries(kn_cuda_api *api) {
    static const symbol nvrtc[] = {KN_NVRTC_FUNCTIONS(SYMBOL){0}};
    static const symbol cublas[] = {KN_CUBLAS_FUNCTIONS(SYMBOL){0}};
    static const symbol cudnn[] = {KN_CUDNN_FUNCTIONS(SYMBOL){0}};
    static const char *const cudnn_parts[] = {"graph", "heuristic", "engines_precompiled"};
    search self = {0};
    char part[64];
    int major = 0, minor = 0;
    KN_TRY(load(&self, "NVRTC", "libnvrtc", CUDA_VERSION / 1000, nvrtc, api));
    (void)api->nvrtcVersion(&major, &minor);
    (void)snprintf(part, sizeof part, "libnvrtc-builtins.so.%d.%d", major, minor);
    KN_TRY(load_part(&self, "NVRTC", part));
    KN_TRY(load(&self, "cuBLASLt", "libcublasLt", CUBLAS_VER_MAJOR, cublas, api));
    KN_TRY(load(&self, "cuDNN", "libcudnn", CUDNN_MAJOR, cudnn, api));
    for (size_t i = 0; i < KN_COUNT_OF(cudnn_parts); i++) {
        (void)snprintf(part, sizeof part, "libcudnn_%s.so.%d", cudnn_parts[i], CUDNN_MAJOR);
        KN_TRY(load_part(&self, "cuDNN", part));
    }
    return KILN_OK;
}

kiln_status kn_driver_status(const kn_cuda_api *api, CUresult result, const char *call) {
    if (result == CUDA_SUCCESS)
        return KILN_OK;
    KN_REQUIRE(result != CUDA_ERROR_OUT_OF_MEMORY, KILN_ERROR_MEMORY, "out of GPU memory in %s",
               call);
    const char *name = NULL, *text = NULL;
    (void)api->cuGetErrorName(result, &name);
    (void)api->cuGetErrorString(result, &text);
    return kn_fail(KILN_ERROR_DEVICE, "%s failed with %s (%d): %s", call, name ? name : "an error",
                   (int)result, text ? text : "the driver has no text for it");
}

kiln_status kn_cudnn_status(const kn_cuda_api *api, cudnnStatus_t result, const char *call) {
    if (result == CUDNN_STATUS_SUCCESS)
        return KILN_OK;
    KN_REQUIRE(result != CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED, KILN_ERROR_MEMORY,
               "out of GPU memory in %s", call);
    char detail[512] = "";
    api->cudnnGetLastErrorString(detail, sizeof detail);
    for (char *next = detail; (next = strchr(next, '\n'));)
        *next = ' ';
    /* With another status, so that it does not pass for the refusal of one layer. */
    KN_REQUIRE(
        result != CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED &&
            result != CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH,
        KILN_ERROR_UNSUPPORTED,
        "a part of cuDNN is missing or of another version (%s%s%s); install all of one version",
        api->cudnnGetErrorString(result), *detail ? ": " : "", detail);
    return kn_fail(KILN_ERROR_DEVICE, "%s failed with %s%s%s", call,
                   api->cudnnGetErrorString(result), *detail ? ": " : "", detail);
}

kiln_status kn_cublas_status(const kn_cuda_api *api, cublasStatus_t result, const char *call) {
    KN_REQUIRE(result != CUBLAS_STATUS_ALLOC_FAILED, KILN_ERROR_MEMORY, "out of GPU memory in %s",
               call);
    KN_REQUIRE(result == CUBLAS_STATUS_SUCCESS, KILN_ERROR_DEVICE, "%s failed with %s", call,
               api->cublasLtGetStatusName(result));
    return KILN_OK;
}
