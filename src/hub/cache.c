#include "hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/digest.h"

kiln_status kn_hub_cache_init(kn_arena *arena, const kn_hub_settings *settings,
                              const kn_hub_source *source, kn_hub_cache *cache) {
    const char *root = settings->cache, *owner = source->owner, *name = source->name;
    *cache = (kn_hub_cache){
        .arena = arena,
        .folder = kn_arena_printf(arena, "%s/models--%s--%s", root, owner, name),
        .locks = kn_arena_printf(arena, "%s/.locks/models--%s--%s", root, owner, name),
        .no_symlinks = settings->no_symlinks,
    };
    return cache->folder && cache->locks ? KILN_OK : KILN_ERROR_MEMORY;
}

int64_t kn_hub_file_size(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) ? file.st_size : -1;
}

kiln_status kn_hub_write_failure(const char *path) {
    return kn_fail(KILN_ERROR_IO, "cannot write %s: %s; HF_HUB_CACHE chooses another folder", path,
                   strerror(errno));
}

/* `path` is cut at each slash in turn, and is whole again afterwards. */
static kiln_status make_parents(char *path) {
    kiln_status status = KILN_OK;
    for (char *slash = path; status == KILN_OK && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, 0777) != 0 && errno != EEXIST)
            status = kn_hub_write_failure(path);
        *slash = '/';
    }
    return status;
}

static kiln_status write_file(const char *path, const void *data, size_t size) {
    kn_writer writer;
    kiln_status status = kn_writer_open(&writer, path);
    if (status == KILN_OK) {
        kn_writer_write(&writer, data, size);
        status = kn_writer_commit(&writer);
    }
    kn_writer_close(&writer);
    return status;
}

static kiln_status write_if_possible(char *path, const char *text) {
    if (!path)
        return KILN_ERROR_MEMORY;
    kiln_status status = make_parents(path);
    if (status == KILN_OK)
        status = write_file(path, text, strlen(text));
    return status == KILN_ERROR_IO ? KILN_OK : status;
}

static char *ref_path(const kn_hub_cache *cache, const char *revision) {
    return kn_arena_printf(cache->arena, "%s/refs/%s", cache->folder, revision);
}

static char *snapshot_path(const kn_hub_cache *cache, const char *commit, const char *name) {
    return kn_arena_printf(cache->arena, "%s/snapshots/%s/%s", cache->folder, commit, name);
}

const char *kn_hub_cache_name(const kn_hub_cache *cache, const char *commit, const char *path) {
    return path + strlen(cache->folder) + strlen("/snapshots/") + strlen(commit) + 1;
}

static char *missing_path(const kn_hub_cache *cache, const char *commit, const char *name) {
    return kn_arena_printf(cache->arena, "%s/.no_exist/%s/%s", cache->folder, commit, name);
}

/* A ref that is unreadable or damaged counts as absent, and the next download replaces it. */
static kiln_status read_ref(const kn_hub_cache *cache, const char *revision, const char **commit) {
    const size_t room = KN_SHA1_DIGITS + sizeof "\r\n";
    const char *path = ref_path(cache, revision);
    char *text = kn_arena_alloc(cache->arena, room + 1, 1);
    if (!path || !text)
        return KILN_ERROR_MEMORY;
    *commit = NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return KILN_OK;
    if (read(descriptor, text, room) > 0) {
        text[strcspn(text, "\r\n")] = '\0';
        *commit = kn_hub_is_commit(text) ? text : NULL;
    }
    close(descriptor);
    return KILN_OK;
}

kiln_status kn_hub_cache_resolve(const kn_hub_cache *cache, const char *revision,
                                 const char **commit) {
    *commit = revision;
    if (!kn_hub_is_commit(revision))
        KN_TRY(read_ref(cache, revision, commit));
    if (!*commit)
        return KILN_OK;
    const char *snapshot = snapshot_path(cache, *commit, "");
    if (!snapshot)
        return KILN_ERROR_MEMORY;
    if (access(snapshot, F_OK) != 0)
        *commit = NULL;
    return KILN_OK;
}

kiln_status kn_hub_cache_find(const kn_hub_cache *cache, const char *commit, const char *name,
                              const char **path, bool *known) {
    const char *snapshot = snapshot_path(cache, commit, name);
    const char *missing = missing_path(cache, commit, name);
    if (!snapshot || !missing)
        return KILN_ERROR_MEMORY;
    *path = kn_hub_file_size(snapshot) >= 0 ? snapshot : NULL;
    *known = *path || kn_hub_file_size(missing) >= 0;
    return KILN_OK;
}

kiln_status kn_hub_cache_set_ref(const kn_hub_cache *cache, const char *revision,
                                 const char *commit) {
    if (kn_hub_is_commit(revision))
        return KILN_OK;
    const char *old;
    KN_TRY(read_ref(cache, revision, &old));
    if (old && strcmp(old, commit) == 0)
        return KILN_OK;
    return write_if_possible(ref_path(cache, revision), commit);
}

kiln_status kn_hub_cache_set_missing(const kn_hub_cache *cache, const char *commit,
                                     const char *name) {
    char *path = missing_path(cache, commit, name);
    return path && kn_hub_file_size(path) >= 0 ? KILN_OK : write_if_possible(path, "");
}

kiln_status kn_hub_cache_prepare(const kn_hub_cache *cache, const char *commit, const char *name,
                                 const char *etag, kn_hub_slot *slot) {
    kn_arena *arena = cache->arena;
    char *blob = kn_arena_printf(arena, "%s/blobs/%s", cache->folder, etag);
    char *partial = kn_arena_printf(arena, "%s/blobs/%s.incomplete", cache->folder, etag);
    char *lock = kn_arena_printf(arena, "%s/%s.lock", cache->locks, etag);
    char *snapshot = snapshot_path(cache, commit, name);
    char *target = kn_arena_printf(arena, "../../blobs/%s", etag);
    for (const char *slash = strchr(name, '/'); target && slash; slash = strchr(slash + 1, '/'))
        target = kn_arena_printf(arena, "../%s", target);
    if (!blob || !partial || !lock || !snapshot || !target)
        return KILN_ERROR_MEMORY;
    *slot = (kn_hub_slot){blob, partial, lock, snapshot, target};
    KN_TRY(make_parents(blob));
    KN_TRY(make_parents(lock));
    return make_parents(snapshot);
}

kiln_status kn_hub_cache_try_lock(const kn_hub_slot *slot, int *lock) {
    const int flags = O_CREAT | O_CLOEXEC | O_NOFOLLOW;
    *lock = open(slot->lock, O_RDWR | flags, 0664);
    if (*lock < 0 && errno == EACCES) /* another user's, in a shared cache */
        *lock = open(slot->lock, O_RDONLY | flags, 0664);
    if (*lock < 0)
        return kn_hub_write_failure(slot->lock);
    (void)fchmod(*lock, 0664); /* whatever the umask, so that the group can lock it too */

    /* Where the file system has no locks, go ahead: download.c does not rely on them. Some Python
     * clients remove the file on release, and a lock on a removed file excludes nobody. */
    struct stat file;
    bool busy = flock(*lock, LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || errno == EINTR);
    if (busy || (fstat(*lock, &file) == 0 && file.st_nlink == 0)) {
        close(*lock);
        *lock = -1;
    }
    return KILN_OK;
}

void kn_hub_cache_unlock(int lock) {
    flock(lock, LOCK_UN); /* closing is not enough if a forked child shares the descriptor */
    close(lock);
}

kiln_status kn_hub_cache_publish(const kn_hub_cache *cache, const kn_hub_slot *slot, bool fresh) {
    if (kn_hub_file_size(slot->snapshot) >= 0)
        return KILN_OK;
    unlink(slot->snapshot); /* a link whose blob was deleted */
    if (!cache->no_symlinks && (symlink(slot->link_target, slot->snapshot) == 0 || errno == EEXIST))
        return KILN_OK;

    /* Without links, the snapshot holds the contents itself. */
    if (fresh)
        return rename(slot->blob, slot->snapshot) == 0 ? KILN_OK
                                                       : kn_hub_write_failure(slot->snapshot);
    kn_file *blob;
    KN_TRY(kn_file_map(slot->blob, &blob));
    kiln_status status = write_file(slot->snapshot, blob->data, blob->size);
    kn_file_release(blob);
    return status;
}
