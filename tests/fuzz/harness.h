/* What the fuzz targets share. A target is a file fuzz_NAME.c that defines LLVMFuzzerTestOneInput.
 * Any status is a fine answer to an input; a crash, a leak, a hang or a fuzz_fail is a finding. */
#ifndef TESTS_FUZZ_HARNESS_H
#define TESTS_FUZZ_HARNESS_H

#include "base/status.h"

/* libFuzzer's interface, for which Debian ships no C header. A target may define the mutators. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *result, size_t room, unsigned seed);

/* Reports a finding, and aborts. */
_Noreturn void fuzz_fail(const char *format, ...) KN_PRINTF(1);

typedef struct fuzz_path {
    char text[1024];
} fuzz_path;

/* A path in this process's own folder under TMPDIR, which is removed at exit. */
fuzz_path fuzz_path_of(const char *name);
/* Writes a file there; `name` may begin with one folder. When the library maps a file,
 * AddressSanitizer sees any read past its end. */
fuzz_path fuzz_write(const char *name, const void *data, size_t size);

/* From now on, it is a finding if the library asks for more than `bytes` in all. */
void fuzz_expect_memory_below(size_t bytes);
/* From now on, the library is refused any block above `largest`, and more than `bytes` in all. */
void fuzz_ration_memory(size_t largest, size_t bytes);

/* An input may hold two files: a model, this mark, and a file that lies beside the model. */
#define FUZZ_SIDE_MARK "\n--side file--\n"
/* The size of the first. */
size_t fuzz_main_size(const uint8_t *data, size_t size);

/* Opens a model file, and goes on to inspect, print, run and export it, as far as it is small. */
void fuzz_model(const char *name, const char *side_name, const uint8_t *data, size_t size);

/* Whether a target should try everything on an input, where it would otherwise pick by the input's
 * hash. A replay does, and so does a fuzzer if KILN_FUZZ_THOROUGH is set. */
bool fuzz_is_thorough(void);

#endif
