#include "hub/digest.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

#include "base/util.h"

#define BLOCK_SIZE ((size_t)64)

/* The first 32 fractional bits of the cube roots of the first 64 primes. */
static const uint32_t sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotate_right(uint32_t word, int bits) {
    return word >> bits | word << (32 - bits);
}

static void load_block(uint32_t *words, const uint8_t *block) {
    memcpy(words, block, BLOCK_SIZE);
    for (int i = 0; i < 16; i++)
        words[i] = __builtin_bswap32(words[i]);
}

static void sha1_compress(uint32_t *state, const uint8_t *blocks, size_t count) {
    for (; count; count--, blocks += BLOCK_SIZE) {
        uint32_t w[80];
        load_block(w, blocks);
        for (int i = 16; i < 80; i++)
            w[i] = rotate_right(w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16], 31);

        uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
        for (int i = 0; i < 80; i++) {
            uint32_t mixed = i < 20   ? ((b & c) | (~b & d)) + 0x5a827999
                             : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                             : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
                                      : (b ^ c ^ d) + 0xca62c1d6;
            uint32_t next = rotate_right(a, 27) + mixed + e + w[i];
            e = d, d = c, c = rotate_right(b, 2), b = a, a = next;
        }
        state[0] += a, state[1] += b, state[2] += c, state[3] += d, state[4] += e;
    }
}

static void sha256_compress(uint32_t *state, const uint8_t *blocks, size_t count) {
    for (; count; count--, blocks += BLOCK_SIZE) {
        uint32_t w[64];
        load_block(w, blocks);
        for (int i = 16; i < 64; i++) {
            uint32_t x = w[i - 15], y = w[i - 2];
            w[i] = w[i - 16] + (rotate_right(x, 7) ^ rotate_right(x, 18) ^ x >> 3) + w[i - 7] +
                   (rotate_right(y, 17) ^ rotate_right(y, 19) ^ y >> 10);
        }

        uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
        uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
        for (int i = 0; i < 64; i++) {
            uint32_t t1 = h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) +
                          ((e & f) ^ (~e & g)) + sha256_constants[i] + w[i];
            uint32_t t2 = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) +
                          ((a & b) ^ (a & c) ^ (b & c));
            h = g, g = f, f = e, e = d + t1, d = c, c = b, b = a, a = t1 + t2;
        }
        state[0] += a, state[1] += b, state[2] += c, state[3] += d;
        state[4] += e, state[5] += f, state[6] += g, state[7] += h;
    }
}

#ifdef __x86_64__
static bool has_sha_instructions(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_SHA);
}

/* The instructions keep the state as (a, b, e, f) and (c, d, g, h), from the top lane down, and
 * take four words of the schedule at a time. */
__attribute__((target("sha,ssse3"))) static void
sha256_compress_x86(uint32_t *state, const uint8_t *blocks, size_t count) {
    const __m128i swap_bytes = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    uint32_t lanes[8] = {state[5], state[4], state[1], state[0],
                         state[7], state[6], state[3], state[2]};
    __m128i abef = _mm_loadu_si128((const __m128i *)lanes);
    __m128i cdgh = _mm_loadu_si128((const __m128i *)lanes + 1);
    for (; count; count--, blocks += BLOCK_SIZE) {
        __m128i abef_before = abef, cdgh_before = cdgh, w[16];
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++) {
            if (i < 4) {
                w[i] = _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)blocks + i), swap_bytes);
            } else {
                __m128i partial = _mm_add_epi32(_mm_sha256msg1_epu32(w[i - 4], w[i - 3]),
                                                _mm_alignr_epi8(w[i - 1], w[i - 2], 4));
                w[i] = _mm_sha256msg2_epu32(partial, w[i - 1]);
            }
            __m128i wk =
                _mm_add_epi32(w[i], _mm_loadu_si128((const __m128i *)sha256_constants + i));
            cdgh = _mm_sha256rnds2_epu32(cdgh, abef, wk);
            abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_srli_si128(wk, 8));
        }
        abef = _mm_add_epi32(abef, abef_before);
        cdgh = _mm_add_epi32(cdgh, cdgh_before);
    }
    _mm_storeu_si128((__m128i *)lanes, abef);
    _mm_storeu_si128((__m128i *)lanes + 1, cdgh);
    state[0] = lanes[3], state[1] = lanes[2], state[2] = lanes[7], state[3] = lanes[6];
    state[4] = lanes[1], state[5] = lanes[0], state[6] = lanes[5], state[7] = lanes[4];
}
#endif

kn_digest kn_sha1(void) {
    return (kn_digest){.compress = sha1_compress,
                       .state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0},
                       .words = 5};
}

kn_digest kn_git_blob_sha1(uint64_t size) {
    char header[32];
    int length = snprintf(header, sizeof header, "blob %" PRIu64, size);
    kn_digest digest = kn_sha1();
    kn_digest_update(&digest, header, (size_t)length + 1); /* the terminator is part of it */
    return digest;
}

kn_digest kn_sha256_portable(void) {
    return (kn_digest){.compress = sha256_compress,
                       .state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f,
                                 0x9b05688c, 0x1f83d9ab, 0x5be0cd19},
                       .words = 8};
}

kn_digest kn_sha256(void) {
    kn_digest digest = kn_sha256_portable();
#ifdef __x86_64__
    if (has_sha_instructions())
        digest.compress = sha256_compress_x86;
#endif
    return digest;
}

void kn_digest_update(kn_digest *digest, const void *data, size_t size) {
    const uint8_t *bytes = data;
    while (size) {
        size_t held = digest->size % BLOCK_SIZE, taken;
        if (held == 0 && size >= BLOCK_SIZE) {
            taken = size - size % BLOCK_SIZE;
            digest->compress(digest->state, bytes, taken / BLOCK_SIZE);
        } else {
            taken = KN_MIN(size, BLOCK_SIZE - held);
            memcpy(digest->pending + held, bytes, taken);
            if (held + taken == BLOCK_SIZE)
                digest->compress(digest->state, digest->pending, 1);
        }
        digest->size += taken;
        bytes += taken;
        size -= taken;
    }
}

void kn_digest_finish(kn_digest *digest, char hex[KN_SHA256_DIGITS + 1]) {
    static const uint8_t padding[BLOCK_SIZE] = {0x80};
    uint64_t bits = __builtin_bswap64(digest->size * 8);
    kn_digest_update(digest, padding, BLOCK_SIZE - (digest->size + sizeof bits) % BLOCK_SIZE);
    kn_digest_update(digest, &bits, sizeof bits);
    for (size_t i = 0; i < digest->words; i++)
        snprintf(hex + 8 * i, 9, "%08" PRIx32, digest->state[i]);
}
