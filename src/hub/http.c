#include "hub/http.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/util.h"
#include "hub/libcurl.h"

enum { MAX_REDIRECTS = 10, MAX_CONNECT_SECONDS = 30, ORIGIN_SIZE = 320 };
#define RECEIVE_BUFFER_SIZE (256L * 1024)
#define MAX_IGNORED_BODY ((size_t)1 << 20)

struct kn_http {
    kn_arena *arena;
    const kn_hub_settings *settings;
    const kn_curl *curl;
    CURL *handle;
    struct curl_slist *plain_headers, *token_headers;
    char origin[ORIGIN_SIZE];
    char error[CURL_ERROR_SIZE];
    bool reached; /* some server has answered */
};

typedef struct request {
    kn_http *http;
    kn_http_reply *reply;
    kn_http_sink *sink; /* NULL for HEAD */
    void *context;
    int64_t offset;
    kiln_status sink_status;
    size_t ignored; /* bytes of the bodies of redirects and errors */
    double last_heard;
} request;

/* TLS libraries may write to a closed socket, and the signal would end the host program. libcurl's
 * own remedy changes the handler, which is not safe among threads. */
static sigset_t block_sigpipe(void) {
    sigset_t pipe, before;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, &before);
    return before;
}

static void restore_sigpipe(const sigset_t *before) {
    if (sigismember(before, SIGPIPE))
        return;
    sigset_t pipe;
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    sigtimedwait(&pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_UNBLOCK, &pipe, NULL);
}

/* "SCHEME://HOST[:PORT]", the port only if it is not the default; "" unless the URL is http or
 * https. libcurl parses it, so this is the host that libcurl would connect to. */
static kiln_status origin_of(const kn_curl *curl, const char *url, char origin[ORIGIN_SIZE]) {
    char *scheme = NULL, *host = NULL, *port = NULL;
    CURLU *parsed = curl->url();
    KN_REQUIRE(parsed, KILN_ERROR_MEMORY, "out of memory in libcurl");
    origin[0] = '\0';
    if (!curl->url_set(parsed, CURLUPART_URL, url, 0) &&
        !curl->url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
        !curl->url_get(parsed, CURLUPART_HOST, &host, 0) &&
        !curl->url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT)) {
        bool secure = strcasecmp(scheme, "https") == 0;
        bool usual = strcmp(port, secure ? "443" : "80") == 0;
        if ((!secure && strcasecmp(scheme, "http") != 0) ||
            snprintf(origin, ORIGIN_SIZE, "%s://%s%s%s", secure ? "https" : "http", host,
                     usual ? "" : ":", usual ? "" : port) >= ORIGIN_SIZE)
            origin[0] = '\0';
    }
    curl->free(scheme);
    curl->free(host);
    curl->free(port);
    curl->url_cleanup(parsed);
    return KILN_OK;
}

static bool is_secure(const char *origin) {
    return strncmp(origin, "https:", 6) == 0;
}

static void close_client(void *object) {
    kn_http *http = object;
    sigset_t signals = block_sigpipe();
    http->curl->easy_cleanup(http->handle);
    restore_sigpipe(&signals);
    http->curl->slist_free_all(http->plain_headers);
    http->curl->slist_free_all(http->token_headers);
}

static kiln_status add_header(const kn_curl *curl, struct curl_slist **list, const char *line) {
    struct curl_slist *longer = curl->slist_append(*list, line);
    KN_REQUIRE(longer, KILN_ERROR_MEMORY, "out of memory in libcurl");
    *list = longer;
    return KILN_OK;
}

kiln_status kn_http_open(kn_arena *arena, const kn_hub_settings *settings, kn_http **http) {
    const kn_curl *curl;
    KN_TRY(kn_curl_get(&curl));
    kn_http *self = kn_arena_alloc(arena, 1, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    *self = (kn_http){.arena = arena, .settings = settings, .curl = curl};
    KN_TRY(origin_of(curl, settings->endpoint, self->origin));
    KN_REQUIRE(*self->origin, KILN_ERROR_DOWNLOAD,
               "HF_ENDPOINT must be an http or https URL, such as https://huggingface.co");

    KN_TRY(kn_arena_defer(arena, close_client, self));
    self->handle = curl->easy_init();
    KN_REQUIRE(self->handle, KILN_ERROR_MEMORY, "out of memory in libcurl");
    /* Sizes, ranges and ETags must be those of the file, not of a compressed form of it. */
    static const char identity[] = "Accept-Encoding: identity";
    KN_TRY(add_header(curl, &self->plain_headers, identity));
    KN_TRY(add_header(curl, &self->token_headers, identity));
    if (settings->token) {
        const char *line = kn_arena_printf(arena, "Authorization: Bearer %s", settings->token);
        if (!line)
            return KILN_ERROR_MEMORY;
        KN_TRY(add_header(curl, &self->token_headers, line));
    }
    *http = self;
    return KILN_OK;
}

const char *kn_http_origin(const kn_http *http) {
    return http->origin;
}

static size_t on_header(char *line, size_t one, size_t size, void *object) {
    request *self = object;
    kn_http_parse_header(self->reply, line, one * size);
    self->http->reached = true;
    self->last_heard = kn_clock_seconds();
    return size;
}

static size_t on_body(char *data, size_t one, size_t size, void *object) {
    request *self = object;
    if (self->sink && (self->reply->status == 200 || self->reply->status == 206))
        self->sink_status = self->sink(self->context, self->reply, data, one * size);
    else
        self->ignored += size;
    self->last_heard = kn_clock_seconds();
    return self->sink_status == KILN_OK && self->ignored <= MAX_IGNORED_BODY ? size : 0;
}

/* libcurl's own low-speed limit works on an average, and so notices a stall seconds late. */
static int on_tick(void *object, curl_off_t expected, curl_off_t received, curl_off_t to_send,
                   curl_off_t sent) {
    (void)expected, (void)received, (void)to_send, (void)sent;
    const request *self = object;
    return kn_clock_seconds() - self->last_heard > self->http->settings->stall_timeout;
}

static CURLcode configure(request *self, const char *url, bool with_token) {
    kn_http *http = self->http;
    const kn_hub_settings *settings = http->settings;
    CURLcode code = CURLE_OK;
#define SET(option, value)                                                                         \
    (code = code ? code : http->curl->easy_setopt(http->handle, option, value))
    http->curl->easy_reset(http->handle);
    SET(CURLOPT_URL, url);
    SET(CURLOPT_HTTPHEADER, with_token ? http->token_headers : http->plain_headers);
    SET(CURLOPT_USERAGENT, "netkiln/" KN_VERSION);
    SET(CURLOPT_ERRORBUFFER, http->error);
    SET(CURLOPT_NOSIGNAL, 1L);
    SET(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    SET(CURLOPT_CONNECTTIMEOUT, (long)KN_MIN(settings->answer_timeout, MAX_CONNECT_SECONDS));
    SET(CURLOPT_HEADERFUNCTION, on_header);
    SET(CURLOPT_HEADERDATA, self);
    SET(CURLOPT_WRITEFUNCTION, on_body);
    SET(CURLOPT_WRITEDATA, self);
    if (settings->ca_file)
        SET(CURLOPT_CAINFO, settings->ca_file);
    if (settings->ca_folder) /* not every TLS library takes a folder */
        (void)http->curl->easy_setopt(http->handle, CURLOPT_CAPATH, settings->ca_folder);
    if (!self->sink) {
        SET(CURLOPT_NOBODY, 1L);
        SET(CURLOPT_TIMEOUT, (long)settings->answer_timeout);
        return code;
    }
    SET(CURLOPT_NOPROGRESS, 0L);
    SET(CURLOPT_XFERINFOFUNCTION, on_tick);
    SET(CURLOPT_XFERINFODATA, self);
    (void)http->curl->easy_setopt(http->handle, CURLOPT_BUFFERSIZE, RECEIVE_BUFFER_SIZE);
    if (self->offset) {
        char range[32];
        snprintf(range, sizeof range, "%" PRId64 "-", self->offset);
        SET(CURLOPT_RANGE, range);
    }
    return code;
#undef SET
}

/* A server that has never answered is not asked again, so that being offline costs one attempt. */
static kiln_status transport_failure(const request *self, const char *origin, CURLcode code) {
    const kn_http *http = self->http;
    const char *detail = *http->error ? http->error : http->curl->easy_strerror(code);
    const char *advice = "check the network, the proxy settings and HF_ENDPOINT";
    switch (code) {
    case CURLE_OUT_OF_MEMORY:
        return kn_fail(KILN_ERROR_MEMORY, "out of memory in libcurl");
    case CURLE_ABORTED_BY_CALLBACK:
        self->reply->transient = true;
        return kn_fail(KILN_ERROR_DOWNLOAD,
                       "%s sent nothing for %.0f s; try again, or raise HF_HUB_DOWNLOAD_TIMEOUT",
                       origin, http->settings->stall_timeout);
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        self->reply->transient = true;
        return kn_fail(KILN_ERROR_DOWNLOAD, "the connection to %s broke (%s); try again", origin,
                       detail);
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
        advice = "install ca-certificates, or set SSL_CERT_FILE to the certificates to trust";
        break;
    case CURLE_OPERATION_TIMEDOUT:
        advice = "check the network, or raise HF_HUB_ETAG_TIMEOUT";
        self->reply->transient = http->reached;
        break;
    default:
        self->reply->transient = http->reached;
        break;
    }
    return kn_fail(KILN_ERROR_DOWNLOAD, "cannot reach %s (%s); %s", origin, detail, advice);
}

static kiln_status status_failure(kn_http_reply *reply, const char *origin) {
    reply->transient = reply->status == 408 || reply->status == 429 || reply->status >= 500;
    kn_error_set("%s answered HTTP %d", origin, reply->status);
    if (*reply->error_message)
        kn_error_append(" (%s)", reply->error_message);
    if (reply->transient && reply->retry_after > 0)
        kn_error_append("; try again in %" PRId64 " s", reply->retry_after);
    else if (reply->transient)
        kn_error_append("; try again later");
    return KILN_ERROR_DOWNLOAD;
}

static bool is_hub(const kn_http *http, const char *origin) {
    return strcasecmp(origin, http->origin) == 0;
}

static kiln_status exchange(request *self, const char *url, const char *origin) {
    kn_http *http = self->http;
    *self->reply = (kn_http_reply){.retry_after = -1};
    self->last_heard = kn_clock_seconds();
    http->error[0] = '\0';
    CURLcode code = configure(self, url, is_hub(http, origin));
    if (code == CURLE_OK) {
        sigset_t signals = block_sigpipe();
        code = http->curl->easy_perform(http->handle);
        restore_sigpipe(&signals);
    }
    KN_TRY(self->sink_status);
    if (self->reply->status >= 400)
        return status_failure(self->reply, origin);
    return code == CURLE_OK ? KILN_OK : transport_failure(self, origin, code);
}

static kiln_status follow(request *self, const char *url) {
    kn_http *http = self->http;
    const kn_http_reply *reply = self->reply;
    char origin[ORIGIN_SIZE], next[ORIGIN_SIZE];
    memcpy(origin, http->origin, sizeof origin);
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        KN_TRY(exchange(self, url, origin));
        if (reply->status == 200 || reply->status == 206)
            return KILN_OK;

        char *location = NULL;
        http->curl->easy_getinfo(http->handle, CURLINFO_REDIRECT_URL, &location);
        if (!location)
            return status_failure(self->reply, origin);
        KN_TRY(origin_of(http->curl, location, next));
        KN_REQUIRE(*next, KILN_ERROR_DOWNLOAD,
                   "%s redirects to an address that is not http or https", origin);
        KN_REQUIRE(is_secure(next) || !is_secure(origin), KILN_ERROR_DOWNLOAD,
                   "%s redirects to %s, which is not encrypted", origin, next);
        if (!self->sink && *reply->commit &&
            (*reply->linked_etag || (*reply->etag && !is_hub(http, next))))
            return KILN_OK;

        url = kn_arena_strdup(http->arena, location);
        if (!url)
            return KILN_ERROR_MEMORY;
        memcpy(origin, next, sizeof origin);
    }
    return kn_fail(KILN_ERROR_DOWNLOAD, "%s redirects more than %d times; check HF_ENDPOINT",
                   http->origin, MAX_REDIRECTS);
}

kiln_status kn_http_head(kn_http *http, const char *url, kn_http_reply *reply) {
    return follow(&(request){.http = http, .reply = reply}, url);
}

kiln_status kn_http_get(kn_http *http, const char *url, int64_t offset, kn_http_sink *sink,
                        void *context, kn_http_reply *reply) {
    request get = {
        .http = http, .reply = reply, .sink = sink, .context = context, .offset = offset};
    return follow(&get, url);
}
