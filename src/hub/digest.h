/* The two checksums that the hub names its files by.
 *
 * They are written here because every library that has them is a cryptography library: a program
 * that embeds netkiln would have to link one even if it never downloads, and which one libcurl
 * brings along differs between systems. Both are short and frozen (FIPS 180-4), and they handle no
 * secrets. */
#ifndef KN_HUB_DIGEST_H
#define KN_HUB_DIGEST_H

#include <stddef.h>
#include <stdint.h>

/* Lengths in hexadecimal digits. */
enum { KN_SHA1_DIGITS = 40, KN_SHA256_DIGITS = 64 };

typedef struct kn_digest {
    void (*compress)(uint32_t *state, const uint8_t *blocks, size_t count);
    uint32_t state[8];
    size_t words;        /* of `state` */
    uint64_t size;       /* bytes so far */
    uint8_t pending[64]; /* the last size % 64 of them */
} kn_digest;

kn_digest kn_sha1(void);
/* SHA-1 as git applies it to a file of `size` bytes. */
kn_digest kn_git_blob_sha1(uint64_t size);
/* Uses the processor's SHA instructions where it has them. */
kn_digest kn_sha256(void);
/* Never does, so that tests reach both. */
kn_digest kn_sha256_portable(void);

void kn_digest_update(kn_digest *digest, const void *data, size_t size);
/* Writes lower-case digits and a terminator. */
void kn_digest_finish(kn_digest *digest, char hex[KN_SHA256_DIGITS + 1]);

#endif
