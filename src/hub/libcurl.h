/* libcurl, loaded at the first request, so that a program that never downloads does not need it. */
#ifndef KN_HUB_LIBCURL_H
#define KN_HUB_LIBCURL_H

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#include "base/status.h"

/* The URL functions are the youngest: libcurl has had them since 7.62. */
#define KN_CURL_FUNCTIONS(X)                                                                       \
    X(global_init)                                                                                 \
    X(easy_init)                                                                                   \
    X(easy_cleanup)                                                                                \
    X(easy_reset)                                                                                  \
    X(easy_setopt)                                                                                 \
    X(easy_perform)                                                                                \
    X(easy_getinfo)                                                                                \
    X(easy_strerror)                                                                               \
    X(slist_append)                                                                                \
    X(slist_free_all)                                                                              \
    X(url)                                                                                         \
    X(url_cleanup)                                                                                 \
    X(url_set)                                                                                     \
    X(url_get)                                                                                     \
    X(free)

typedef struct kn_curl {
#define KN_CURL_MEMBER(name) __typeof__(curl_##name) *(name);
    KN_CURL_FUNCTIONS(KN_CURL_MEMBER)
#undef KN_CURL_MEMBER
} kn_curl;

/* The process's one copy, which is never unloaded. Any thread may ask. */
kiln_status kn_curl_get(const kn_curl **curl);

/* Loads the first usable one of `libraries`; the list ends with NULL. */
kiln_status kn_curl_load(const char *const *libraries, kn_curl *curl);

#endif
