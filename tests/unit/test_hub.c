/* The parts of the hub client that need no server. tests/python/test_hub.py has the rest. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

#include "hub/digest.h"
#include "hub/http.h"
#include "hub/libcurl.h"
#include "hub/names.h"

static void check_digest(kn_digest digest, const char *text, int repeats, const char *expected) {
    char hex[KN_SHA256_DIGITS + 1];
    for (int i = 0; i < repeats; i++)
        kn_digest_update(&digest, text, strlen(text));
    kn_digest_finish(&digest, hex);
    assert_string_equal(hex, expected);
}

static void digests_match_the_published_vectors(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int repeats;
        const char *sha1, *sha256;
    } cases[] = {
        {"", 1, "da39a3ee5e6b4b0d3255bfef95601890afd80709",
         "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
        {"abc", 1, "a9993e364706816aba3e25717850c26c9cd0d89d",
         "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
        {"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 1,
         "84983e441c3bd26ebaae4aa1f95129e5e54670f1",
         "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
        {"aaaaaaaaaa", 100000, "34aa973cd4c4daa4f61eeb2bdbad27316534016f",
         "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        check_digest(kn_sha1(), cases[i].text, cases[i].repeats, cases[i].sha1);
        check_digest(kn_sha256(), cases[i].text, cases[i].repeats, cases[i].sha256);
        check_digest(kn_sha256_portable(), cases[i].text, cases[i].repeats, cases[i].sha256);
    }
    /* echo hello | git hash-object --stdin */
    check_digest(kn_git_blob_sha1(6), "hello\n", 1, "ce013625030ba8dba906f756967f9e9ca394464a");
}

/* The digest of the digests of bytes(range(n)) for n below 256, each fed in two pieces. */
static void check_every_length(kn_digest start, const char *expected) {
    uint8_t bytes[256];
    kn_digest all = start;
    for (size_t size = 0; size < sizeof bytes; size++) {
        char hex[KN_SHA256_DIGITS + 1];
        kn_digest one = start;
        bytes[size] = (uint8_t)size;
        kn_digest_update(&one, bytes, size / 5);
        kn_digest_update(&one, bytes + size / 5, size - size / 5);
        kn_digest_finish(&one, hex);
        kn_digest_update(&all, hex, strlen(hex));
    }
    check_digest(all, "", 0, expected);
}

static void digests_match_hashlib_at_every_length(void **state) {
    (void)state;
    const char *sha256 = "c6af0de529d59e462ef135e191c98cb5a7e18ca9d6e63e3d62c82afe131a25d4";
    check_every_length(kn_sha1(), "2d5679490290c8f8955507678f2a828376274bf5");
    check_every_length(kn_sha256(), sha256);
    check_every_length(kn_sha256_portable(), sha256);
}

static void sources_are_parsed(void **state) {
    (void)state;
    kn_arena arena = {0};
    kn_hub_source source;
    assert_ok(kn_hub_source_parse(&arena, "hf:timm/resnet18.a1_in1k", &source));
    assert_string_equal(source.owner, "timm");
    assert_string_equal(source.name, "resnet18.a1_in1k");
    assert_string_equal(source.revision, "main");
    assert_ok(kn_hub_source_parse(&arena, "hf:a-b/C_1@refs/pr/3", &source));
    assert_string_equal(source.name, "C_1");
    assert_string_equal(source.revision, "refs/pr/3");

    static const char *const refused[][2] = {
        {"hf:", "OWNER/NAME"},      {"hf:name", "OWNER/NAME"},  {"hf:a/", "OWNER/NAME"},
        {"hf:/b", "OWNER/NAME"},    {"hf:a/b/c", "OWNER/NAME"}, {"hf://a/b", "OWNER/NAME"},
        {"hf:a@b/c", "OWNER/NAME"}, {"hf:../b", "letters"},     {"hf:a/b--c", "letters"},
        {"hf:a/b c", "letters"},    {"hf:a/b?c", "letters"},    {"hf:a/b.", "letters"},
        {"hf:a/b@", "revision"},    {"hf:a/b@..", "revision"},  {"hf:a/b@x/../y", "revision"},
        {"hf:a/b@/x", "revision"},  {"hf:a/b@x/", "revision"},  {"hf:a/b@x\ny", "revision"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(refused); i++)
        assert_fails(kn_hub_source_parse(&arena, refused[i][0], &source), KILN_ERROR_ARGUMENT,
                     refused[i][1]);
    assert_string_equal(kn_hub_url_encode(&arena, "refs/pr 3#\xC3\xA9", ""),
                        "refs%2Fpr%203%23%C3%A9");
    assert_string_equal(kn_hub_url_encode(&arena, "onnx/a+b.onnx", "/"), "onnx/a%2Bb.onnx");
    kn_arena_free(&arena);
}

static void etags_become_plain_file_names(void **state) {
    (void)state;
    char etag[KN_HUB_ETAG_SIZE], too_long[KN_HUB_ETAG_SIZE + 1] = "";
    static const char *const accepted[] = {"ab-1", "\"ab-1\"", "W/\"ab-1\""};
    for (size_t i = 0; i < KN_COUNT_OF(accepted); i++) {
        assert_true(kn_hub_etag_parse(accepted[i], etag));
        assert_string_equal(etag, "ab-1");
    }
    memset(too_long, 'a', KN_HUB_ETAG_SIZE);
    const char *const refused[] = {"", "\"\"", "\"", "\"ab", "..", "a/b", "a.incomplete", too_long};
    for (size_t i = 0; i < KN_COUNT_OF(refused); i++)
        assert_false(kn_hub_etag_parse(refused[i], etag));
}

static void feed(kn_http_reply *reply, const char *line) {
    kn_http_parse_header(reply, line, strlen(line));
}

static void headers_are_parsed(void **state) {
    (void)state;
    kn_http_reply reply;
    feed(&reply, "HTTP/1.1 103 Early Hints\r\n");
    feed(&reply, "ETag: stale\r\n");
    feed(&reply, "HTTP/2 206 \r\n");
    feed(&reply, "x-linked-size:\t5000000000 \r\n");
    feed(&reply, "content-range: bytes 4294967296-4999999999/5000000000\r\n");
    feed(&reply, "Content-Length: 99999999999999999999\r\n");
    feed(&reply, "Retry-After: Fri, 31 Dec 1999 23:59:59 GMT\r\n");
    feed(&reply, "X-Error-Message: a\x1b[2Jb\r\n");
    feed(&reply, "\r\n");
    assert_int_equal(reply.status, 206);
    assert_string_equal(reply.etag, "");
    assert_int_equal(reply.linked_size, 5000000000);
    assert_int_equal(reply.range_start, 4294967296);
    assert_int_equal(reply.length, -1);
    assert_int_equal(reply.retry_after, -1);
    assert_string_equal(reply.error_message, "a?[2Jb");

    char line[1000] = "ETag: ";
    memset(line + 6, 'a', sizeof line - 6);
    kn_http_parse_header(&reply, line, sizeof line);
    assert_int_equal(strlen(reply.etag), KN_HTTP_VALUE_SIZE - 1);
}

static void timeouts_are_clamped(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int seconds;
    } cases[] = {{"30", 30}, {"1500000000", 600}, {"99999999999999999999999", 600},
                 {"0", 10},  {"-5", 10},          {"soon", 10},
                 {"", 10}};
    kn_arena arena = {0};
    setenv("HF_HUB_OFFLINE", "1", 1); /* so that no token is read */
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        kn_hub_settings settings;
        setenv("HF_HUB_ETAG_TIMEOUT", cases[i].text, 1);
        assert_ok(kn_hub_settings_read(&arena, &settings));
        assert_int_equal((int)settings.answer_timeout, cases[i].seconds);
    }
    kn_arena_free(&arena);
}

static void a_missing_libcurl_is_explained(void **state) {
    (void)state;
    kn_curl curl;
    assert_fails(kn_curl_load((const char *[]){"libcurl-absent.so.4", NULL}, &curl),
                 KILN_ERROR_DOWNLOAD, "install it");
    assert_non_null(strstr(kiln_last_error(), "libcurl-absent.so.4"));
    /* A library that loads and lacks the functions, as one that is too old would. */
    assert_fails(kn_curl_load((const char *[]){"libz.so.1", NULL}, &curl), KILN_ERROR_DOWNLOAD,
                 "7.62 or later");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(digests_match_the_published_vectors),
        cmocka_unit_test(digests_match_hashlib_at_every_length),
        cmocka_unit_test(sources_are_parsed),
        cmocka_unit_test(etags_become_plain_file_names),
        cmocka_unit_test(headers_are_parsed),
        cmocka_unit_test(timeouts_are_clamped),
        cmocka_unit_test(a_missing_libcurl_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
