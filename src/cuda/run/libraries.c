#include "cuda/run/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* `folders` are separated by colons. `reason` receives the first failure's. */
static void *open_in(const char *folders, const char *file, char *reason, size_t size) {
    for (size_t length; *folders; folders += length + (folders[length] == ':')) {
        length = strcspn(folders, ":");
        char path[PATH_MAX];
        (void)snprintf(path, sizeof path, "%.*s/%s", (int)length, folders, file);
        void *library = length ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
        if (library)
            return library;
        if (length && !*reason)
            (void)snprintf(reason, size, "%s", dlerror());
    }
    return NULL;
}

static kiln_status load(const char *title, const char *stem, int major, const symbol *symbols,
                        kn_cuda_api *api) {
    char file[64], reason[512] = "";
    (void)snprintf(file, sizeof file, "%s.so.%d", stem, major);
    const char *folders = secure_getenv("KILN_CUDA_PATH");
    void *library = NULL;
    if (!folders || !*folders) {
        folders = "/usr/local/cuda/lib64";
        library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
        if (!library)
            (void)snprintf(reason, sizeof reason, "%s", dlerror());
    }
    if (!library)
        library = open_in(folders, file, reason, sizeof reason);
    KN_REQUIRE(library, KILN_ERROR_DEVICE,
               "%s %d cannot be loaded (%s); install it, or list its folder in KILN_CUDA_PATH",
               title, major, reason);
    return find_symbols(library, file, symbols, api);
}

/* NVRTC opens this part of itself by name when it first compiles, and does not look in its own
 * folder. Once loaded, it is found. If it is not there, NVRTC's error names it. */
static void load_builtins(const kn_cuda_api *api) {
    Dl_info info;
    int major, minor;
    if (!dladdr((void *)api->nvrtcVersion, &info) || !strrchr(info.dli_fname, '/') ||
        api->nvrtcVersion(&major, &minor) != NVRTC_SUCCESS)
        return;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%.*s/libnvrtc-builtins.so.%d.%d",
                   (int)(strrchr(info.dli_fname, '/') - info.dli_fname), info.dli_fname, major,
                   minor);
    (void)dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

kiln_status kn_cuda_load_libraries(kn_cuda_api *api) {
    static const symbol nvrtc[] = {KN_NVRTC_FUNCTIONS(SYMBOL){0}};
    static const symbol cublas[] = {KN_CUBLAS_FUNCTIONS(SYMBOL){0}};
    static const symbol cudnn[] = {KN_CUDNN_FUNCTIONS(SYMBOL){0}};
    /* cuDNN is last, because it looks for the other two by name, and then finds these. */
    KN_TRY(load("NVRTC", "libnvrtc", CUDA_VERSION / 1000, nvrtc, api));
    load_builtins(api);
    KN_TRY(load("cuBLASLt", "libcublasLt", CUBLAS_VER_MAJOR, cublas, api));
    return load("cuDNN", "libcudnn", CUDNN_MAJOR, cudnn, api);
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
