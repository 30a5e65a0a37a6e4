/* PNG through libpng, reduced to 8-bit grey or RGB. */
#include <png.h>
#include <string.h>

#include "base/memory.h"
#include "vision/image.h"

/* A chunk is a length, a name, its data and a checksum. */
enum { SIGNATURE_SIZE = 8, CHUNK_HEADER_SIZE = 8, CHUNK_OVERHEAD = 12 };

typedef struct png_reader {
    png_structp png;
    png_infop info;
    const uint8_t *next;
    size_t left;
    bool out_of_memory;
} png_reader;

static void on_error(png_structp png, const char *text) {
    const png_reader *reader = png_get_error_ptr(png);
    if (!reader->out_of_memory)
        kn_error_set("the PNG is damaged (%s)", text);
    png_longjmp(png, 1);
}

/* A failed checksum of the pixels is only a warning once the last row is out. Surplus data after
 * that row is harmless, and so are faults in other chunks that libpng can pass over. */
static void on_warning(png_structp png, const char *text) {
    if (strncmp(text, "IDAT", 4) == 0 && !strcasestr(text, "too much") &&
        !strcasestr(text, "extra"))
        on_error(png, text);
}

static void *on_allocate(png_structp png, png_alloc_size_t size) {
    png_reader *reader = png_get_mem_ptr(png);
    void *block = kn_alloc(size, 1);
    reader->out_of_memory |= !block;
    return block;
}

static void on_free(png_structp png, void *block) {
    (void)png;
    kn_free(block);
}

static void on_read(png_structp png, png_bytep target, size_t size) {
    png_reader *reader = png_get_io_ptr(png);
    if (size > reader->left)
        png_error(png, "it ends early");
    memcpy(target, reader->next, size);
    reader->next += size;
    reader->left -= size;
}

/* Finds a truncation before any work is done, and the eXIf chunk on either side of the pixels. */
static kiln_status survey_chunks(const uint8_t *data, size_t size, kn_orientation *orientation) {
    KN_REQUIRE(size < SIGNATURE_SIZE || png_sig_cmp(data, 0, SIGNATURE_SIZE) == 0,
               KILN_ERROR_FORMAT, "the PNG is damaged (its line ends were converted, as if text)");
    for (size_t at = SIGNATURE_SIZE; at + CHUNK_OVERHEAD <= size;) {
        const uint8_t *chunk = data + at;
        size_t length = png_get_uint_32(chunk);
        at += CHUNK_OVERHEAD + length;
        if (at <= size && memcmp(chunk + 4, "eXIf", 4) == 0)
            *orientation = kn_exif_orientation(chunk + CHUNK_HEADER_SIZE, length);
        if (at <= size && memcmp(chunk + 4, "IEND", 4) == 0)
            return KILN_OK;
    }
    return kn_fail(KILN_ERROR_FORMAT, "the PNG is truncated");
}

static kiln_status read_picture(png_reader *reader, kn_image *image) {
    png_structp png = reader->png;
    png_set_read_fn(png, reader, on_read);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    /* kn_image_create has the limits, and the better message. */
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Text and colour profiles are never inflated: they can be any size, and nothing uses them. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, reader->info);

    bool colour = png_get_color_type(png, reader->info) & PNG_COLOR_MASK_COLOR;
    KN_TRY(kn_image_create(png_get_image_width(png, reader->info),
                           png_get_image_height(png, reader->info), colour ? 3 : 1, image));
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader->info);
    size_t row_size = image->width * image->channels;
    KN_REQUIRE(png_get_rowbytes(png, reader->info) == row_size, KILN_ERROR_UNSUPPORTED,
               "this build of libpng cannot reduce the picture to 8-bit grey or RGB");

    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + y * row_size, NULL);
    png_read_end(png, NULL);
    return KILN_OK;
}

/* Apart from its caller, because a longjmp may clobber the locals of the function it lands in. */
static kiln_status read_or_escape(png_reader *reader, kn_image *image) {
    if (setjmp(png_jmpbuf(reader->png)))
        return reader->out_of_memory ? KILN_ERROR_MEMORY : KILN_ERROR_FORMAT;
    return read_picture(reader, image);
}

kiln_status kn_png_decode(const uint8_t *data, size_t size, kn_image *image) {
    kn_orientation orientation = {0};
    KN_TRY(survey_chunks(data, size, &orientation));
    png_reader reader = {.next = data, .left = size};
    reader.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning,
                                          &reader, on_allocate, on_free);
    reader.info = png_create_info_struct(reader.png);
    kiln_status status = reader.info ? read_or_escape(&reader, image)
                                     : kn_fail(KILN_ERROR_MEMORY, "out of memory starting libpng");
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    image->orientation = orientation;
    return status;
}
