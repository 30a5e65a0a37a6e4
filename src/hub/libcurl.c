#include "hub/libcurl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static bool find_functions(void *library, kn_curl *curl) {
#define FIND(name)                                                                                 \
    curl->name = (__typeof__(curl->name))dlsym(library, "curl_" #name);                            \
    if (!curl->name)                                                                               \
        return false;
    KN_CURL_FUNCTIONS(FIND)
#undef FIND
    return true;
}

kiln_status kn_curl_load(const char *const *libraries, kn_curl *curl) {
    char reason[256] = "";
    for (; *libraries; libraries++) {
        void *library = dlopen(*libraries, RTLD_NOW | RTLD_LOCAL);
        if (library && find_functions(library, curl)) {
            CURLcode code = curl->global_init(CURL_GLOBAL_DEFAULT);
            KN_REQUIRE(code == CURLE_OK, KILN_ERROR_DOWNLOAD, "libcurl cannot start: %s",
                       curl->easy_strerror(code));
            return KILN_OK;
        }
        const char *error = dlerror();
        if (error && !*reason)
            snprintf(reason, sizeof reason, "%s", error);
        if (library)
            dlclose(library);
    }
    return kn_fail(KILN_ERROR_DOWNLOAD,
                   "downloads need libcurl 7.62 or later, which cannot be loaded (%s); install it "
                   "(libcurl4 on Debian and Ubuntu), or give the path of a local model",
                   reason);
}

kiln_status kn_curl_get(const kn_curl **curl) {
    static const char *const libraries[] = {"libcurl.so.4", "libcurl-gnutls.so.4", NULL};
    /* Not pthread_once: a service should recover once libcurl has been installed. */
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static kn_curl functions;
    static bool loaded;

    pthread_mutex_lock(&mutex);
    kiln_status status = loaded ? KILN_OK : kn_curl_load(libraries, &functions);
    loaded = status == KILN_OK;
    pthread_mutex_unlock(&mutex);
    *curl = &functions;
    return status;
}
