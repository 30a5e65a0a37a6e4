/* The lock saves bandwidth, but on some network file systems it excludes nobody. So every writer
 * puts each byte at its own offset in the partial file, where two of them do each other no harm,
 * and the checksum is taken from the disk afterwards and not from the stream. */
#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/util.h"
#include "hub/digest.h"

#define PROGRESS_INTERVAL 0.05
#define LOCK_INTERVAL 0.1
#define READ_SIZE ((size_t)256 * 1024)

typedef struct download {
    kn_http *http;
    const kn_hub_file *file;
    kn_hub_slot slot;
    kiln_progress_fn *progress;
    void *progress_context;
    double last_report;
    int descriptor; /* of the partial file */
    int64_t offset; /* of the next byte */
    int64_t total;  /* -1 while unknown */
    bool in_body;   /* the current reply has delivered bytes */
    bool resumed;   /* the bytes come from more than one reply */
    bool oversized;
} download;

bool kn_hub_has_checksum(const kn_hub_file *file) {
    return kn_hub_is_hex(file->etag, KN_SHA256_DIGITS) || kn_hub_is_hex(file->etag, KN_SHA1_DIGITS);
}

/* `done` reaches the total only in report_end, once the file is in the cache. */
static void report(download *self, int64_t done) {
    double now = kn_clock_seconds();
    if (!self->progress || done == self->total || now - self->last_report < PROGRESS_INTERVAL)
        return;
    self->last_report = now;
    self->progress(self->progress_context, self->file->name, (uint64_t)done,
                   (uint64_t)KN_MAX(self->total, 0));
}

static void report_end(const download *self) {
    if (!self->progress || self->last_report == 0)
        return;
    int64_t size = kn_hub_file_size(self->slot.snapshot);
    if (size >= 0)
        self->progress(self->progress_context, self->file->name, (uint64_t)size, (uint64_t)size);
}

/* Reads rather than maps: the file may be large, and another process may shorten it. */
static kiln_status verify(const kn_hub_file *file, int descriptor, bool *intact) {
    int64_t size = lseek(descriptor, 0, SEEK_END);
    *intact = size >= 0 && (file->size < 0 || size == file->size);
    if (!*intact || !kn_hub_has_checksum(file))
        return KILN_OK;

    char *buffer = kn_alloc(READ_SIZE, 1);
    if (!buffer)
        return KILN_ERROR_MEMORY;
    kn_digest digest =
        strlen(file->etag) == KN_SHA256_DIGITS ? kn_sha256() : kn_git_blob_sha1((uint64_t)size);
    ssize_t count;
    for (int64_t at = 0; (count = pread(descriptor, buffer, READ_SIZE, at)) > 0; at += count)
        kn_digest_update(&digest, buffer, (size_t)count);
    int error = errno;
    kn_free(buffer);
    KN_REQUIRE(count == 0, KILN_ERROR_IO, "cannot read the download back: %s", strerror(error));

    char hex[KN_SHA256_DIGITS + 1];
    kn_digest_finish(&digest, hex);
    *intact = strcmp(hex, file->etag) == 0;
    return KILN_OK;
}

static kiln_status begin_body(download *self, const kn_http_reply *reply) {
    if (reply->status == 200) { /* the whole file, even if a range was asked for */
        self->offset = 0;
        self->total = self->file->size >= 0 ? self->file->size : reply->length;
    }
    KN_REQUIRE(reply->status == 200 || reply->range_start == self->offset, KILN_ERROR_DOWNLOAD,
               "the server sent another part of the file than was asked for");
    self->resumed = self->offset > 0;
    self->in_body = true;
    return KILN_OK;
}

static kiln_status store(void *context, const kn_http_reply *reply, const void *data, size_t size) {
    download *self = context;
    if (!self->in_body)
        KN_TRY(begin_body(self, reply));
    self->oversized = self->total >= 0 && (int64_t)size > self->total - self->offset;
    KN_REQUIRE(!self->oversized, KILN_ERROR_DOWNLOAD,
               "the server sent more than the %" PRId64 " bytes that it announced", self->total);
    for (const char *bytes = data; size;) {
        ssize_t count = pwrite(self->descriptor, bytes, size, self->offset);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return kn_hub_write_failure(self->slot.partial);
        bytes += count;
        size -= (size_t)count;
        self->offset += count;
    }
    report(self, self->offset);
    return KILN_OK;
}

static kiln_status attempt(download *self, kn_http_reply *reply) {
    self->in_body = false;
    kiln_status status = kn_http_get(self->http, self->file->url, self->offset, store, self, reply);
    bool range_failed = reply->status == 416 || (reply->status == 206 && !self->in_body &&
                                                 reply->range_start != self->offset);
    if (status == KILN_ERROR_DOWNLOAD && range_failed && self->offset) {
        self->offset = 0;
        reply->transient = true;
    }
    KN_TRY(status);
    reply->transient = self->offset < self->total;
    KN_REQUIRE(!reply->transient, KILN_ERROR_DOWNLOAD,
               "the server sent %" PRId64 " of %" PRId64 " bytes; try again", self->offset,
               self->total);
    return KILN_OK;
}

/* Only failures that bring the download no further count, so a poor connection gets there. */
static kiln_status transfer(download *self) {
    int64_t furthest = self->offset;
    for (int failures = 1; self->offset != self->total; failures++) {
        kn_http_reply reply;
        report(self, self->offset);
        kiln_status status = attempt(self, &reply);
        if (status != KILN_ERROR_DOWNLOAD)
            return status;
        if (self->offset > furthest) {
            furthest = self->offset;
            failures = 1;
        }
        if (!kn_http_back_off(&reply, failures))
            return status;
    }
    return KILN_OK;
}

static kiln_status fill_partial(download *self, bool *intact) {
    /* Without a checksum, nothing would show that an earlier run's bytes belong to this file. */
    self->offset = kn_hub_has_checksum(self->file) ? lseek(self->descriptor, 0, SEEK_END) : 0;
    if (self->offset < 0 || (self->total >= 0 && self->offset > self->total))
        self->offset = 0;
    self->resumed = self->offset > 0;
    KN_TRY(transfer(self));
    if (ftruncate(self->descriptor, self->offset) != 0 || fsync(self->descriptor) != 0)
        return kn_hub_write_failure(self->slot.partial);
    return verify(self->file, self->descriptor, intact);
}

/* Afterwards the partial file is there only if it is worth resuming. */
static kiln_status download_blob(download *self, bool *intact) {
    const char *partial = self->slot.partial;
    const int flags = O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW;
    self->descriptor = open(partial, flags, 0666);
    if (self->descriptor < 0 && errno == EACCES) { /* another user's, in a shared cache */
        unlink(partial);
        self->descriptor = open(partial, flags, 0666);
    }
    if (self->descriptor < 0)
        return kn_hub_write_failure(partial);
    kiln_status status = fill_partial(self, intact);
    close(self->descriptor);

    if (status == KILN_OK ? !*intact : self->oversized || kn_hub_file_size(partial) == 0)
        unlink(partial);
    KN_TRY(status);
    if (*intact && rename(partial, self->slot.blob) != 0 &&
        (errno != ENOENT || kn_hub_file_size(self->slot.blob) < 0))
        return kn_hub_write_failure(self->slot.blob);
    return KILN_OK;
}

static kiln_status add_locked(download *self, const kn_hub_cache *cache) {
    if (kn_hub_file_size(self->slot.snapshot) >= 0) /* the lock's last holder added it */
        return KILN_OK;

    bool intact = false;
    int blob = open(self->slot.blob, O_RDONLY | O_CLOEXEC);
    if (blob >= 0) { /* another commit has the same contents */
        kiln_status status = verify(self->file, blob, &intact);
        close(blob);
        KN_TRY(status);
    }
    if (!intact)
        KN_TRY(download_blob(self, &intact));
    if (!intact && self->resumed) /* the earlier part may be the damaged one */
        KN_TRY(download_blob(self, &intact));
    KN_REQUIRE(intact, KILN_ERROR_DOWNLOAD,
               "the download does not match its checksum %s and was discarded; try again, and "
               "check any proxy or mirror in between",
               self->file->etag);
    return kn_hub_cache_publish(cache, &self->slot, blob < 0);
}

/* The wait has no limit: the holder has its own stall timeout, and its lock dies with it. */
static kiln_status wait_for_lock(download *self, int *lock) {
    for (;;) {
        KN_TRY(kn_hub_cache_try_lock(&self->slot, lock));
        if (*lock >= 0)
            return KILN_OK;
        int64_t done = kn_hub_file_size(self->slot.partial);
        report(self, done < 0 || (self->total >= 0 && done > self->total) ? 0 : done);
        kn_hub_sleep(LOCK_INTERVAL);
    }
}

kiln_status kn_hub_download(kn_http *http, const kn_hub_cache *cache, const kn_hub_file *file,
                            kiln_progress_fn *progress, void *progress_context, const char **path) {
    download self = {.http = http,
                     .file = file,
                     .progress = progress,
                     .progress_context = progress_context,
                     .total = file->size};
    KN_TRY(kn_hub_cache_prepare(cache, file->commit, file->name, file->etag, &self.slot));
    int lock;
    KN_TRY(wait_for_lock(&self, &lock));
    kiln_status status = add_locked(&self, cache);
    kn_hub_cache_unlock(lock);
    KN_TRY(status);
    report_end(&self);
    *path = self.slot.snapshot;
    return KILN_OK;
}
