/* The decoders on every truncation and every damaged byte of small files. Each attempt gets a heap
 * copy of exactly its size, so that AddressSanitizer sees a read past the end. Whether the pixels
 * are right is for tests/python/test_images.py. */
#include "support.h"

#include <png.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <jpeglib.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/random.h"
#include "vision/preprocess.h"

#define WIDTH 19
#define HEIGHT 11

/* Orientation 6, big-endian. */
static const uint8_t exif[] = "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0";

static uint8_t noise[HEIGHT][WIDTH * 8];

enum { JPEG_COUNT = 4, FILE_COUNT = 7 };
static kn_buffer files[FILE_COUNT];

static void start_jpeg(struct jpeg_compress_struct *jpeg, J_COLOR_SPACE space, int components) {
    jpeg->image_width = WIDTH;
    jpeg->image_height = HEIGHT;
    jpeg->in_color_space = space;
    jpeg->input_components = components;
    jpeg_set_defaults(jpeg);
    jpeg->optimize_coding = TRUE;
}

/* Has `scan_count` scans from `scans`, or the library's usual progression if that is NULL. */
static kn_buffer make_jpeg(J_COLOR_SPACE space, int components, bool progressive,
                           const jpeg_scan_info *scans, int scan_count) {
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    unsigned char *data = NULL;
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &data, &size);
    start_jpeg(&jpeg, space, components);
    if (progressive)
        jpeg_simple_progression(&jpeg);
    if (scans) {
        jpeg.scan_info = scans;
        jpeg.num_scans = scan_count;
    }
    jpeg_start_compress(&jpeg, TRUE);
    jpeg_write_marker(&jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    for (int y = 0; y < HEIGHT; y++)
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){noise[y]}, 1);
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    kn_buffer file = {0};
    kn_buffer_append(&file, data, size);
    free(data);
    return file;
}

static void append_png(png_structp png, png_bytep data, size_t size) {
    kn_buffer_append(png_get_io_ptr(png), data, size);
}

static kn_buffer make_png(int colour, int depth, int interlace) {
    kn_buffer file = {0};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, &file, append_png, NULL);
    png_set_IHDR(png, info, WIDTH, HEIGHT, depth, colour, interlace, 0, 0);
    if (colour == PNG_COLOR_TYPE_PALETTE)
        png_set_PLTE(png, info, (png_const_colorp)noise, 1 << depth);
    png_write_info(png, info);
    png_write_chunk(png, (png_const_bytep) "eXIf", exif + 6, sizeof exif - 6);
    for (int pass = png_set_interlace_handling(png); pass > 0; pass--)
        for (int y = 0; y < HEIGHT; y++)
            png_write_row(png, noise[y]);
    png_write_end(png, NULL);
    png_destroy_write_struct(&png, &info);
    return file;
}

static int make_files(void **state) {
    (void)state;
    kn_random random = {1};
    for (size_t i = 0; i < sizeof noise; i++)
        ((uint8_t *)noise)[i] = (uint8_t)kn_random_next(&random);
    files[0] = make_jpeg(JCS_RGB, 3, false, NULL, 0);
    files[1] = make_jpeg(JCS_RGB, 3, true, NULL, 0);
    files[2] = make_jpeg(JCS_GRAYSCALE, 1, false, NULL, 0);
    files[3] = make_jpeg(JCS_CMYK, 4, true, NULL, 0);
    files[4] = make_png(PNG_COLOR_TYPE_RGBA, 16, PNG_INTERLACE_NONE);
    files[5] = make_png(PNG_COLOR_TYPE_PALETTE, 4, PNG_INTERLACE_ADAM7);
    files[6] = make_png(PNG_COLOR_TYPE_GRAY, 1, PNG_INTERLACE_NONE);
    return 0;
}

static int free_files(void **state) {
    (void)state;
    for (size_t i = 0; i < FILE_COUNT; i++)
        kn_buffer_free(&files[i]);
    return 0;
}

static uint8_t *exact_copy(const void *data, size_t size) {
    uint8_t *copy = kn_alloc(size, 1);
    require(copy, "out of memory");
    return memcpy(copy, data, size);
}

static kiln_status try_decode(const void *data, size_t size) {
    uint8_t *copy = exact_copy(data, size);
    kn_image image;
    kiln_status status = kn_image_decode(copy, size, &image);
    require((status == KILN_OK) == (image.pixels != NULL), "a failure must leave no picture");
    kn_image_free(&image);
    kn_free(copy);
    return status;
}

static void whole_files_decode(void **state) {
    (void)state;
    for (size_t i = 0; i < FILE_COUNT; i++) {
        kn_image image;
        assert_ok(kn_image_decode((const uint8_t *)files[i].data, files[i].size, &image));
        assert_int_equal(kn_image_upright_width(&image), HEIGHT);
        assert_int_equal(kn_image_upright_height(&image), WIDTH);
        kn_image_free(&image);
    }
}

static void every_truncation_is_refused(void **state) {
    (void)state;
    assert_fails(try_decode("", 0), KILN_ERROR_FORMAT, "empty");
    assert_fails(try_decode("words", 5), KILN_ERROR_FORMAT, "not a JPEG or PNG");
    for (size_t i = 0; i < FILE_COUNT; i++)
        for (size_t size = 1; size < files[i].size; size++)
            assert_fails(try_decode(files[i].data, size), KILN_ERROR_FORMAT,
                         size < 4 ? "JPEG" : "truncated");
}

static void a_damaged_byte_is_survived_and_in_png_always_noticed(void **state) {
    (void)state;
    static const uint8_t masks[] = {0x01, 0x10, 0xFF};
    for (size_t i = 0; i < FILE_COUNT; i++) {
        uint8_t *data = exact_copy(files[i].data, files[i].size);
        for (size_t at = 0; at < files[i].size; at++)
            for (size_t m = 0; m < KN_COUNT_OF(masks); m++) {
                data[at] ^= masks[m];
                kiln_status status = try_decode(data, files[i].size);
                require(status == KILN_ERROR_FORMAT || status == KILN_ERROR_UNSUPPORTED ||
                            (status == KILN_OK && i < JPEG_COUNT),
                        "file %zu, byte %zu: status %d", i, at, status);
                data[at] ^= masks[m];
            }
        kn_free(data);
    }
}

static void a_cut_exif_block_reads_as_upright(void **state) {
    (void)state;
    for (size_t size = 0; size <= sizeof exif; size++) {
        uint8_t *copy = exact_copy(exif, size);
        assert_int_equal(kn_exif_orientation(copy, size).transpose, size == sizeof exif);
        kn_free(copy);
    }
}

static void a_jpeg_that_lacks_a_component_is_refused(void **state) {
    (void)state;
    const jpeg_scan_info scans[] = {{1, {0}, 0, 63}, {1, {1}, 0, 63}, {1, {2}, 0, 63}};
    kn_buffer file = make_jpeg(JCS_RGB, 3, false, scans, 3);
    assert_ok(try_decode(file.data, file.size));
    size_t last_scan = file.size - 2;
    while (memcmp(file.data + last_scan, "\xFF\xDA", 2) != 0)
        last_scan--;
    memcpy(file.data + last_scan, file.data + file.size - 2, 2); /* the end marker */
    assert_fails(try_decode(file.data, last_scan + 2), KILN_ERROR_FORMAT, "component");
    kn_buffer_free(&file);
}

static void a_jpeg_may_have_500_scans(void **state) {
    (void)state;
    /* Each coefficient in eight scans of one bit. */
    static jpeg_scan_info scans[64 * 8];
    for (int i = 0; i < 64 * 8; i++) {
        int bit = 7 - i % 8;
        scans[i] = (jpeg_scan_info){1, {0}, i / 8, i / 8, bit == 7 ? 0 : bit + 1, bit};
    }
    kn_buffer most = make_jpeg(JCS_GRAYSCALE, 1, false, scans, 500);
    kn_buffer too_many = make_jpeg(JCS_GRAYSCALE, 1, false, scans, 501);
    assert_ok(try_decode(most.data, most.size));
    assert_fails(try_decode(too_many.data, too_many.size), KILN_ERROR_UNSUPPORTED, "500 scans");
    kn_buffer_free(&most);
    kn_buffer_free(&too_many);
}

static int allocations_left;

static bool fail_one_allocation(size_t size) {
    (void)size;
    return allocations_left-- != 0;
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    kn_preprocess preprocess = kn_preprocess_torchvision();
    for (size_t i = 0; i < FILE_COUNT; i++) {
        char path[] = "picture-XXXXXX";
        int descriptor = mkstemp(path);
        assert_int_equal(write(descriptor, files[i].data, files[i].size), files[i].size);
        close(descriptor);
        kiln_tensor *tensor = NULL;
        int failures = 0;
        for (; !tensor; failures++) {
            allocations_left = failures;
            kn_alloc_set_hook(fail_one_allocation);
            kiln_status status = kn_preprocess_file(&preprocess, path, &tensor);
            kn_alloc_set_hook(NULL);
            if (!tensor)
                assert_fails(status, KILN_ERROR_MEMORY, "out of memory");
        }
        assert_true(failures > 5);
        kiln_tensor_release(tensor);
        unlink(path);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whole_files_decode),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(a_damaged_byte_is_survived_and_in_png_always_noticed),
        cmocka_unit_test(a_cut_exif_block_reads_as_upright),
        cmocka_unit_test(a_jpeg_that_lacks_a_component_is_refused),
        cmocka_unit_test(a_jpeg_may_have_500_scans),
        cmocka_unit_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, make_files, free_files);
}
