#include "scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/map.h"

enum { OPEN_FOLDERS = 8 };

static char scratch[64];

/* In memory where that is possible, because each export waits for the disk. */
int enter_scratch(void **state) {
    (void)state;
    (void)snprintf(scratch, sizeof scratch, "%s/netkiln-test-XXXXXX",
                   access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

int leave_scratch(void **state) {
    (void)state;
    empty_folder(scratch);
    return chdir("/") || rmdir(scratch);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind;
    return place->level ? remove(path) : 0;
}

void empty_folder(const char *path) {
    (void)mkdir(path, 0700);
    require(nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0, "cannot empty %s",
            path);
}

void write_file(const char *path, const void *data, size_t size) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    require(descriptor >= 0 && write(descriptor, data, size) == (ssize_t)size, "cannot write %s",
            path);
    close(descriptor);
}

static contents found;

static int add_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info;
    if (!place->level)
        return 0;
    uLong sum = 1;
    int descriptor = kind == FTW_F ? open(path, O_RDONLY) : -1;
    unsigned char piece[16384];
    for (ssize_t size; descriptor >= 0 && (size = read(descriptor, piece, sizeof piece)) > 0;)
        sum = crc32(sum, piece, (uInt)size);
    if (descriptor >= 0)
        close(descriptor);
    found.entries++;
    found.checksum += (kn_hash_string(path) | 1) * (sum + 1);
    return 0;
}

contents contents_of(const char *folder) {
    found = (contents){0};
    require(nftw(folder, add_entry, OPEN_FOLDERS, FTW_PHYS) == 0, "cannot list %s", folder);
    return found;
}

size_t open_descriptors(void) {
    size_t count = 0;
    for (int descriptor = 0; descriptor < 64; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}
