/* JPEG through libjpeg-turbo. Left alone, that library prints, exits, and fills in with grey what a
 * damaged file lacks; the callbacks here turn all three into a status. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

/* Needs jpeglib.h first. */
#include <jerror.h>

#include "base/budget.h"
#include "base/util.h"
#include "vision/image.h"

/* Some cameras leave a few bytes between the end of the coded data and the next marker. */
#define MAX_STRAY_BYTES 8

typedef struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    const uint8_t *data;
    const uint8_t *exif; /* the first block, in `data`; or NULL */
    size_t exif_size;
    size_t budgeted;
    jmp_buf escape;
    kiln_status status;
} jpeg_reader;

static _Noreturn void escape(jpeg_reader *reader, kiln_status status) {
    reader->status = status;
    longjmp(reader->escape, 1);
}

static kiln_status describe_error(j_common_ptr common) {
    char text[JMSG_LENGTH_MAX];
    common->err->format_message(common, text);
    switch (common->err->msg_code) {
    case JERR_OUT_OF_MEMORY:
        return kn_fail(KILN_ERROR_MEMORY, "out of memory while decoding a JPEG");
    case JWRN_JPEG_EOF:
        return kn_fail(KILN_ERROR_FORMAT, "the JPEG is truncated");
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_IMAGE_TOO_BIG:
    case JERR_CONVERSION_NOTIMPL:
    case JERR_FRACT_SAMPLE_NOTIMPL:
        return kn_fail(KILN_ERROR_UNSUPPORTED,
                       "netkiln does not read this kind of JPEG (%s); convert it to PNG", text);
    default:
        return kn_fail(KILN_ERROR_FORMAT, "the JPEG is damaged (%s)", text);
    }
}

static void on_error(j_common_ptr common) {
    escape(common->client_data, describe_error(common));
}

/* Whether the `count` bytes just skipped are filler, and not data that a derailed decoder left. */
static bool skipped_filler(const jpeg_reader *reader, size_t count) {
    if (reader->jpeg.input_scan_number == 0 || count <= MAX_STRAY_BYTES)
        return true;
    const uint8_t *end = reader->jpeg.src->next_input_byte;
    if (count > (size_t)(end - reader->data))
        return false;
    for (const uint8_t *byte = end - count; byte < end; byte++)
        if (*byte != 0)
            return false;
    return true;
}

/* A warning is an error, except for the quirks of real cameras that lose no pixels. */
static void on_message(j_common_ptr common, int level) {
    int code = common->err->msg_code;
    bool is_trace = level >= 0;
    if (is_trace || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
        code == JWRN_NOT_SEQUENTIAL)
        return;
    if (code == JWRN_EXTRANEOUS_DATA &&
        skipped_filler(common->client_data, (size_t)common->err->msg_parm.i[0]))
        return;
    on_error(common);
}

static void on_progress(j_common_ptr common) {
    jpeg_reader *reader = common->client_data;
    if (reader->jpeg.input_scan_number > KN_JPEG_MAX_SCANS)
        escape(reader,
               kn_fail(KILN_ERROR_UNSUPPORTED, "the JPEG has more than %d scans; save it again",
                       KN_JPEG_MAX_SCANS));
}

/* In place of jpeg_save_markers, whose time grows with the square of the number of segments. */
static boolean on_app1(j_decompress_ptr jpeg) {
    jpeg_reader *reader = jpeg->client_data;
    struct jpeg_source_mgr *source = jpeg->src;
    const uint8_t *segment = source->next_input_byte; /* its length counts its own two bytes */
    size_t size = source->bytes_in_buffer < 2 ? 2 : (size_t)KN_MAX(segment[0] << 8 | segment[1], 2);
    if (size > source->bytes_in_buffer)
        ERREXIT(jpeg, JWRN_JPEG_EOF);
    if (!reader->exif && size >= 8 && memcmp(segment + 2, "Exif\0\0", 6) == 0) {
        reader->exif = segment + 2;
        reader->exif_size = size - 2;
    }
    source->next_input_byte += size;
    source->bytes_in_buffer -= size;
    return TRUE;
}

/* With several scans libjpeg keeps every coefficient, which takes up to twice the picture's size.
 */
static kiln_status budget_coefficients(jpeg_reader *reader) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    size_t size = 0;
    for (int c = 0; jpeg_has_multiple_scans(jpeg) && c < jpeg->num_components; c++)
        size += sizeof(JBLOCK) * jpeg->comp_info[c].width_in_blocks *
                jpeg->comp_info[c].height_in_blocks;
    KN_TRY(kn_budget_take(size));
    reader->budgeted = size;
    return KILN_OK;
}

/* Adobe's programs store the paper that each ink leaves bare, where others store the ink. */
static void cmyk_to_rgb(const uint8_t *cmyk, size_t width, bool adobe, uint8_t *rgb) {
    for (size_t x = 0; x < width; x++, cmyk += 4, rgb += 3) {
        int bare = adobe ? cmyk[3] : 255 - cmyk[3];
        for (int c = 0; c < 3; c++)
            rgb[c] = (uint8_t)(((adobe ? cmyk[c] : 255 - cmyk[c]) * bare + 127) / 255);
    }
}

static kiln_status read_picture(jpeg_reader *reader, size_t size, kn_image *image) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, reader->data, size);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(jpeg, TRUE);

    bool grey = jpeg->out_color_space == JCS_GRAYSCALE, cmyk = jpeg->out_color_space == JCS_CMYK;
    if (!grey && !cmyk)
        jpeg->out_color_space = JCS_RGB;
    KN_TRY(kn_image_create(jpeg->image_width, jpeg->image_height, grey ? 1 : 3, image));
    KN_TRY(budget_coefficients(reader));
    if (reader->exif)
        image->orientation = kn_exif_orientation(reader->exif, reader->exif_size);

    jpeg_start_decompress(jpeg);
    /* A component gets its table when its first scan starts. */
    for (int c = 0; c < jpeg->num_components; c++)
        KN_REQUIRE(jpeg->comp_info[c].quant_table, KILN_ERROR_FORMAT,
                   "the JPEG is damaged (a colour component has no data)");
    JSAMPROW inks =
        cmyk ? jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, image->width * 4) : NULL;
    for (size_t y = 0; y < image->height; y++) {
        JSAMPROW row = image->pixels + y * image->width * image->channels;
        jpeg_read_scanlines(jpeg, cmyk ? &inks : &row, 1);
        if (cmyk)
            cmyk_to_rgb(inks, image->width, jpeg->saw_Adobe_marker, row);
    }
    jpeg_finish_decompress(jpeg);
    return KILN_OK;
}

/* Apart from its caller, because a longjmp may clobber the locals of the function it lands in. */
static kiln_status read_or_escape(jpeg_reader *reader, size_t size, kn_image *image) {
    if (setjmp(reader->escape))
        return reader->status;
    return read_picture(reader, size, image);
}

kiln_status kn_jpeg_decode(const uint8_t *data, size_t size, kn_image *image) {
    jpeg_reader reader = {.data = data, .progress.progress_monitor = on_progress};
    reader.jpeg.client_data = &reader;
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    kiln_status status = read_or_escape(&reader, size, image);
    jpeg_destroy_decompress(&reader.jpeg);
    kn_budget_adjust(-(int64_t)reader.budgeted);
    return status;
}
