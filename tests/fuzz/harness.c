#include "harness.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"

void fuzz_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)fputs("FINDING: ", stderr);
    (void)vfprintf(stderr, format, arguments);
    (void)fputc('\n', stderr);
    va_end(arguments);
    abort();
}

bool fuzz_is_thorough(void) {
    return getenv("KILN_FUZZ_THOROUGH");
}

size_t fuzz_main_size(const uint8_t *data, size_t size) {
    const uint8_t *mark = size ? memmem(data, size, FUZZ_SIDE_MARK, strlen(FUZZ_SIDE_MARK)) : NULL;
    return mark ? (size_t)(mark - data) : size;
}

/* Files. */

static char folder[768];

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    (void)nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

fuzz_path fuzz_path_of(const char *name) {
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(folder, sizeof folder, "%s/netkiln-fuzz-XXXXXX", parent ? parent : "/tmp");
        if (!mkdtemp(folder) || atexit(remove_folder))
            fuzz_fail("cannot make %s: %s", folder, strerror(errno));
    }
    fuzz_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

fuzz_path fuzz_write(const char *name, const void *data, size_t size) {
    fuzz_path path = fuzz_path_of(name);
    if (strchr(name, '/')) {
        fuzz_path parent = path;
        *strrchr(parent.text, '/') = 0;
        (void)mkdir(parent.text, 0700);
    }
    /* Some file systems write a file to disk at once if it was truncated. */
    (void)unlink(path.text);
    int file = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || (size && write(file, data, size) != (ssize_t)size) || close(file))
        fuzz_fail("cannot write %s: %s", path.text, strerror(errno));
    return path;
}

/* The linker sends the library's calls of mmap and munmap here, so that the rest of a file's last
 * page can be poisoned. The weak functions are there only under AddressSanitizer. */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): not our names */
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *start, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t size);
__typeof__(mmap) __real_mmap, __wrap_mmap;
__typeof__(munmap) __real_munmap, __wrap_munmap;

static size_t rest_of_page(size_t size) {
    return -size % (size_t)sysconf(_SC_PAGESIZE);
}

void *__wrap_mmap(void *place, size_t size, int protection, int flags, int file, off_t offset) {
    char *start = __real_mmap(place, size, protection, flags, file, offset);
    if (__asan_poison_memory_region && start != MAP_FAILED && file >= 0)
        __asan_poison_memory_region(start + size, rest_of_page(size));
    return start;
}

int __wrap_munmap(void *start, size_t size) {
    if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region((char *)start + size, rest_of_page(size));
    return __real_munmap(start, size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Memory. */

static struct {
    size_t largest, left;
    bool is_promised;
} ration;

static bool grant(size_t size) {
    bool fits = size <= ration.largest && size <= ration.left;
    if (!fits && ration.is_promised)
        fuzz_fail("a small input asks for too much memory: %zu bytes, with %zu left of %zu", size,
                  ration.left, ration.largest);
    ration.left -= fits ? size : 0;
    return fits;
}

void fuzz_ration_memory(size_t largest, size_t bytes) {
    ration.largest = largest;
    ration.left = bytes;
    ration.is_promised = false;
    kn_alloc_set_hook(grant);
}

void fuzz_expect_memory_below(size_t bytes) {
    fuzz_ration_memory(bytes, bytes);
    ration.is_promised = true;
}
