/* Reading a reply's head, and deciding whether to ask again. */
#include "hub/http.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/util.h"

enum { MAX_RETRY_AFTER = 60 };
#define FIRST_DELAY 0.25

/* The digits that start `text`, which `end` must follow; otherwise -1. */
static int64_t number(const char *text, char end) {
    size_t digits = strspn(text, "0123456789");
    return digits >= 1 && digits <= 18 && text[digits] == end ? strtoll(text, NULL, 10) : -1;
}

/* Values reach the user's terminal, so control characters and other bytes become '?'. */
static void clean(const char *text, size_t size, char value[KN_HTTP_VALUE_SIZE]) {
    while (size && (*text == ' ' || *text == '\t'))
        text++, size--;
    while (size && text[size - 1] && strchr(" \t\r\n", text[size - 1]))
        size--;
    size = KN_MIN(size, KN_HTTP_VALUE_SIZE - 1);
    for (size_t i = 0; i < size; i++)
        value[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    value[size] = '\0';
}

static bool header(const char *line, size_t size, const char *name,
                   char value[KN_HTTP_VALUE_SIZE]) {
    size_t length = strlen(name);
    if (size < length || strncasecmp(line, name, length) != 0)
        return false;
    clean(line + length, size - length, value);
    return true;
}

void kn_http_parse_header(kn_http_reply *reply, const char *line, size_t size) {
    char value[KN_HTTP_VALUE_SIZE];
    if (header(line, size, "HTTP/", value)) {
        *reply =
            (kn_http_reply){.length = -1, .linked_size = -1, .range_start = -1, .retry_after = -1};
        const char *code = strchr(value, ' ');
        if (code && strspn(code + 1, "0123456789") == 3)
            reply->status = (int)strtol(code, NULL, 10);
    } else if (header(line, size, "Content-Length:", value)) {
        reply->length = number(value, '\0');
    } else if (header(line, size, "X-Linked-Size:", value)) {
        reply->linked_size = number(value, '\0');
    } else if (header(line, size, "Retry-After:", value)) {
        reply->retry_after = number(value, '\0');
    } else if (header(line, size, "Content-Range:", value)) {
        reply->range_start = strncasecmp(value, "bytes ", 6) == 0 ? number(value + 6, '-') : -1;
    } else {
        header(line, size, "X-Repo-Commit:", reply->commit);
        header(line, size, "ETag:", reply->etag);
        header(line, size, "X-Linked-Etag:", reply->linked_etag);
        header(line, size, "X-Error-Code:", reply->error_code);
        header(line, size, "X-Error-Message:", reply->error_message);
    }
}

void kn_hub_sleep(double seconds) {
    struct timespec left = {.tv_sec = (time_t)seconds};
    left.tv_nsec = (long)((seconds - (double)left.tv_sec) * 1e9);
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

bool kn_http_back_off(const kn_http_reply *reply, int failures) {
    if (!reply->transient || failures >= KN_HTTP_ATTEMPTS || reply->retry_after > MAX_RETRY_AFTER)
        return false;
    /* The clock's low digits spread out the workers of a job, which tend to fail together. */
    double jitter = (double)((uint64_t)(kn_clock_seconds() * 1e6) % 256) / 1024;
    double delay =
        reply->retry_after >= 0 ? (double)reply->retry_after : FIRST_DELAY * (1 << (failures - 1));
    kn_hub_sleep(delay * (1 + jitter));
    return true;
}
