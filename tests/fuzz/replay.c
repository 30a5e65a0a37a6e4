/* In place of libFuzzer: gives a target each file, or each file in each folder, that is named. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "harness.h"

static int replayed;

static int replay(const char *path, const struct stat *info, int kind) {
    if (kind == FTW_D)
        return 0;
    size_t size = kind == FTW_F ? (size_t)info->st_size : 0;
    FILE *file = fopen(path, "rb");
    uint8_t *data = malloc(size ? size : 1);
    if (!file || !data || fread(data, 1, size, file) != size || fclose(file))
        fuzz_fail("cannot read %s", path);
    (void)fprintf(stderr, "%s\n", path);
    (void)LLVMFuzzerTestOneInput(data, size);
    free(data);
    replayed++;
    return 0;
}

int main(int count, char **arguments) {
    if (setenv("KILN_FUZZ_THOROUGH", "1", 1))
        return 1;
    for (int i = 1; i < count; i++)
        if (ftw(arguments[i], replay, 4))
            fuzz_fail("cannot read %s", arguments[i]);
    (void)printf("replayed %d inputs\n", replayed);
    return replayed ? 0 : 1;
}
