/* Requests to the hub, over a connection that is kept between them. Redirects are followed here and
 * not by libcurl, because the hub describes a large file in the redirect itself, and so that one
 * place decides who sees the token. */
#ifndef KN_HUB_HTTP_H
#define KN_HUB_HTTP_H

#include "hub/settings.h"

typedef struct kn_http kn_http;

/* Header values hold printable ASCII only, and are "" if absent. Numbers are -1 if absent. */
enum { KN_HTTP_VALUE_SIZE = 256 };
typedef struct kn_http_reply {
    int status; /* 0 if no answer came */
    char commit[KN_HTTP_VALUE_SIZE];
    char etag[KN_HTTP_VALUE_SIZE], linked_etag[KN_HTTP_VALUE_SIZE];
    char error_code[KN_HTTP_VALUE_SIZE], error_message[KN_HTTP_VALUE_SIZE];
    int64_t length, linked_size;
    int64_t range_start;
    int64_t retry_after; /* seconds */
    bool transient;      /* the request failed, and may succeed if repeated */
} kn_http_reply;

/* Receives the body of a 200 or 206 reply, piece by piece. A failure ends the request. */
typedef kiln_status kn_http_sink(void *context, const kn_http_reply *reply, const void *data,
                                 size_t size);

/* Loads libcurl and checks the endpoint. The client belongs to the arena. */
kiln_status kn_http_open(kn_arena *arena, const kn_hub_settings *settings, kn_http **http);
/* The endpoint's scheme, host and port: the part of it that is safe to show. */
const char *kn_http_origin(const kn_http *http);

/* These make one attempt. An HTTP status from 400 up is a failure, and `reply` is filled in either
 * way. HEAD stops at a redirect that describes the file; GET asks for the bytes from `offset` on.
 */
kiln_status kn_http_head(kn_http *http, const char *url, kn_http_reply *reply);
kiln_status kn_http_get(kn_http *http, const char *url, int64_t offset, kn_http_sink *sink,
                        void *context, kn_http_reply *reply);

/* After the `failures`th failure in a row: if it is worth repeating, waits and returns true. */
enum { KN_HTTP_ATTEMPTS = 5 };
bool kn_http_back_off(const kn_http_reply *reply, int failures);
void kn_hub_sleep(double seconds);

/* Takes one line of a reply's head into `reply`. A status line starts it afresh. */
void kn_http_parse_header(kn_http_reply *reply, const char *line, size_t size);

#endif
