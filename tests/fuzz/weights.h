/* What the targets for files of tensors share. */
#ifndef TESTS_FUZZ_WEIGHTS_H
#define TESTS_FUZZ_WEIGHTS_H

#include "base/buffer.h"
#include "formats/wire/bytes.h"
#include "mutate.h"

/* Loads a file and reads every tensor, writes them in another format and reads them back, and
 * opens the file as a model. */
void fuzz_weights(const char *name, const void *data, size_t size);

/* An archive's offsets and checksums would stop most changes, so an input may instead list the
 * members for the target to pack: each is FUZZ_SIDE_MARK, a name on one line, and the contents. */
bool fuzz_is_listing(const uint8_t *data, size_t size);
/* Takes the next member from the front of a listing. */
bool fuzz_next_member(kn_bytes *listing, kn_bytes *name, kn_bytes *contents);

/* Changes whole opcodes of some pickle in the input. Suits LLVMFuzzerCustomMutator. */
size_t fuzz_mutate_pickle(uint8_t *data, size_t size, size_t room, unsigned seed);

#endif
