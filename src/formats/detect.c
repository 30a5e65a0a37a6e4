#include "formats/detect.h"

#include <strings.h>

#include "base/util.h"
#include "formats/air/schema.h"
#include "formats/onnx/schema.h"
#include "formats/weights/npy.h"
#include "formats/wire/tar.h"
#include "formats/wire/zip.h"

#define STARTS_WITH(file, literal) KN_BYTES_AT(kn_file_bytes(file), 0, literal)

static bool is_text(kn_bytes bytes) {
    for (size_t i = 0; i < bytes.size; i++)
        if (bytes.data[i] < ' ')
            return false;
    return true;
}

/* What follows a byte-order mark and blank space. */
static kn_bytes text_of(const kn_file *file) {
    size_t at = STARTS_WITH(file, "\xEF\xBB\xBF") ? 3 : 0;
    while (at < file->size && file->data[at] && strchr(" \t\r\n", file->data[at]))
        at++;
    return (kn_bytes){file->data + at, file->size - at};
}

/* Moves to the next field, even one that the file cuts short, and says whether it has this tag. */
static bool next_is(kn_pb_reader *field, uint32_t tag) {
    field->tag = 0;
    (void)kn_pb_next(field);
    return field->fault != KN_PB_MALFORMED && field->tag == tag;
}

/* Protobuf has no magic number, so this asks that the fields before the graph be a ModelProto's. */
bool kn_is_onnx(const kn_file *file) {
    const uint64_t implausible_version = 128;
    kn_pb_reader field = {kn_file_bytes(file)};
    if (!next_is(&field, ONNX_MODEL_IR_VERSION) || field.value >= implausible_version)
        return false;
    while (!field.fault && field.rest.size) {
        (void)kn_pb_next(&field);
        switch (field.tag) {
        case ONNX_MODEL_GRAPH:
            return true;
        case ONNX_MODEL_PRODUCER_NAME:
            if (!is_text(field.bytes))
                return false;
            break;
        case ONNX_MODEL_PRODUCER_VERSION:
        case ONNX_MODEL_DOMAIN:
        case ONNX_MODEL_VERSION:
        case ONNX_MODEL_DOC_STRING:
        case ONNX_MODEL_OPSET:
        case ONNX_MODEL_METADATA:
        case ONNX_MODEL_FUNCTION:
            break;
        default:
            return false;
        }
    }
    return field.fault != KN_PB_MALFORMED;
}

bool kn_is_safetensors(const kn_file *file) {
    return KN_BYTES_AT(kn_file_bytes(file), 4, "\0\0\0\0{");
}

bool kn_is_npy(const kn_file *file) {
    return STARTS_WITH(file, KN_NPY_MAGIC);
}

bool kn_is_npz(const kn_file *file) {
    kn_bytes name = kn_zip_first_name(file);
    bool cut_before_name =
        STARTS_WITH(file, KN_ZIP_LOCAL) && file->size <= KN_ZIP_LOCAL_SIZE + name.size;
    return kn_bytes_end_with(name, ".npy") || cut_before_name || STARTS_WITH(file, KN_ZIP_END);
}

bool kn_is_empty(const kn_file *file) {
    return file->size == 0;
}

/* Too short to show even the first byte of a safetensors header, and not a whole pickle, as that of
 * an empty dict is. */
bool kn_is_stub(const kn_file *file) {
    return file->size <= 8 && !(kn_is_pickle(file) && kn_bytes_end_with(kn_file_bytes(file), "."));
}

bool kn_is_lfs_pointer(const kn_file *file) {
    return STARTS_WITH(file, "version https://git-lfs");
}

bool kn_is_html(const kn_file *file) {
    static const char *const openings[] = {"<!doctype html", "<html", "<head", "<body", "<!--"};
    kn_bytes text = text_of(file);
    for (size_t i = 0; i < KN_COUNT_OF(openings); i++) {
        size_t length = strlen(openings[i]);
        if (text.size >= length && strncasecmp((const char *)text.data, openings[i], length) == 0)
            return true;
    }
    return false;
}

bool kn_is_json(const kn_file *file) {
    kn_bytes text = text_of(file);
    return KN_BYTES_AT(text, 0, "{") && !memchr(text.data, 0, KN_MIN(text.size, 256));
}

bool kn_is_jpeg(const kn_file *file) {
    return STARTS_WITH(file, "\xFF\xD8\xFF");
}

bool kn_is_png(const kn_file *file) {
    return STARTS_WITH(file, "\x89PNG\r\n\x1A\n");
}

bool kn_is_gzip(const kn_file *file) {
    return STARTS_WITH(file, "\x1F\x8B\x08");
}

bool kn_is_tar(const kn_file *file) {
    return kn_tar_has_header(kn_file_bytes(file), 0);
}

bool kn_is_hdf5(const kn_file *file) {
    return STARTS_WITH(file, "\x89HDF\r\n\x1A\n");
}

bool kn_is_gguf(const kn_file *file) {
    return STARTS_WITH(file, "GGUF");
}

bool kn_is_tflite(const kn_file *file) {
    return KN_BYTES_AT(kn_file_bytes(file), 4, "TFL3");
}

bool kn_is_zip(const kn_file *file) {
    return STARTS_WITH(file, KN_ZIP_LOCAL);
}

/* The PROTO opcode and a protocol from 2 to 5. Earlier protocols have no header, so they are known
 * by how a dict begins. */
bool kn_is_pickle(const kn_file *file) {
    if (file->size >= 2 && file->data[0] == 0x80)
        return file->data[1] >= 2 && file->data[1] <= 5;
    return STARTS_WITH(file, "(dp0\n") || STARTS_WITH(file, "(dp1\n") ||
           STARTS_WITH(file, "}q\0") || STARTS_WITH(file, "}q\1") ||
           STARTS_WITH(file, "ccollections\nOrderedDict\n");
}

bool kn_is_torch(const kn_file *file) {
    /* The older format begins with a pickled magic number, in a frame from protocol 4 on. */
    static const char magic[] = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
    if (kn_is_pickle(file))
        return memmem(file->data, KN_MIN(file->size, 32), magic, sizeof magic - 1) != NULL;
    if (kn_is_tar(file))
        return kn_tar_find(kn_file_bytes(file), "sys_info").data != NULL;
    /* The first entry's name is all that a truncated archive has. */
    kn_bytes name = kn_zip_first_name(file);
    return STARTS_WITH(file, "L119547037146038801333356L\n") ||
           kn_bytes_end_with(name, "/data.pkl") || kn_bytes_end_with(name, "/data/0") ||
           kn_zip_has_suffix(file, "/.data/serialization_id") || kn_zip_has_suffix(file, "/data/0");
}

bool kn_is_torchscript(const kn_file *file) {
    return kn_zip_has_suffix(file, "/constants.pkl");
}

bool kn_is_torch_export(const kn_file *file) {
    return kn_zip_has_suffix(file, "/archive_format") ||
           kn_zip_has_suffix(file, "serialized_exported_program.json");
}

bool kn_is_shard_index(const kn_file *file) {
    static const char key[] = "\"weight_map\"";
    return kn_is_json(file) && memmem(file->data, KN_MIN(file->size, 1 << 20), key, sizeof key - 1);
}

/* A version string, and then the producer's name. */
bool kn_is_mindir(const kn_file *file) {
    kn_pb_reader field = {kn_file_bytes(file)};
    return next_is(&field, KN_PB_BYTES(1)) && next_is(&field, KN_PB_BYTES(2)) &&
           kn_bytes_equal(field.bytes, "MindSpore");
}

/* A list of entries, each a name and a tensor whose type is spelled out after its dimensions. */
bool kn_is_mindspore_checkpoint(const kn_file *file) {
    kn_pb_reader list = {kn_file_bytes(file)};
    if (!next_is(&list, KN_PB_BYTES(1)))
        return false;
    kn_pb_reader entry = {list.bytes};
    if (!next_is(&entry, KN_PB_BYTES(1)))
        return false;
    /* Any name will do if the rest follows. A file that ends before that needs a likely one. */
    bool is_cut = list.fault == KN_PB_TRUNCATED && is_text(entry.bytes);
    if (entry.rest.size == 0)
        return is_cut;
    if (!next_is(&entry, KN_PB_BYTES(2)))
        return entry.tag == KN_PB_BYTES(3) && KN_BYTES_AT(entry.bytes, 0, "\x0A"); /* a map */
    kn_pb_reader tensor = {entry.bytes};
    while (next_is(&tensor, KN_PB_VARINT(1)))
        continue;
    return tensor.tag == KN_PB_BYTES(2) ? is_text(tensor.bytes) : is_cut && tensor.rest.size == 0;
}

/* A stage number, and then strategies or layouts, each a name and a message. */
bool kn_is_mindspore_strategy(const kn_file *file) {
    kn_pb_reader field = {kn_file_bytes(file)};
    if (!next_is(&field, KN_PB_VARINT(1)) ||
        (!next_is(&field, KN_PB_BYTES(2)) && field.tag != KN_PB_BYTES(3)))
        return false;
    kn_pb_reader item = {field.bytes};
    return next_is(&item, KN_PB_BYTES(1)) && is_text(item.bytes) && next_is(&item, KN_PB_BYTES(2));
}

/* One magic number for each of AES-GCM, AES-CBC and SM4-CBC. */
bool kn_is_mindspore_encrypted(const kn_file *file) {
    return KN_BYTES_AT(kn_file_bytes(file), 1, "\x5E\x3A\x7F") && file->data[0] >= 0xD8 &&
           file->data[0] <= 0xDA;
}

/* Perhaps a name and versions, and then a graph that begins with its name or with an operator. */
bool kn_is_air(const kn_file *file) {
    static const uint32_t header[] = {AIR_MODEL_NAME, AIR_MODEL_VERSION, AIR_MODEL_CUSTOM_VERSION};
    kn_pb_reader model = {kn_file_bytes(file)};
    bool is_graph = next_is(&model, AIR_MODEL_GRAPH);
    for (size_t i = 0; i < KN_COUNT_OF(header); i++)
        if (model.tag == header[i])
            is_graph = next_is(&model, AIR_MODEL_GRAPH);
    kn_pb_reader graph = {model.bytes};
    if (!is_graph || !next_is(&graph, AIR_GRAPH_NAME))
        return is_graph && graph.tag == AIR_GRAPH_OP;
    return is_text(graph.bytes) && (graph.rest.size == 0 || next_is(&graph, AIR_GRAPH_OP) ||
                                    graph.tag == AIR_GRAPH_INPUT || graph.tag == AIR_GRAPH_OUTPUT);
}

/* Either JSON, or a list of blocks of which the first has index 0 and parent -1. */
bool kn_is_paddle_program(const kn_file *file) {
    static const char key[] = "\"base_code\"";
    if (kn_is_json(file))
        return memmem(file->data, KN_MIN(file->size, 32), key, sizeof key - 1) != NULL;
    kn_pb_reader program = {kn_file_bytes(file)};
    if (!next_is(&program, KN_PB_BYTES(1)))
        return false;
    kn_pb_reader block = {program.bytes};
    return next_is(&block, KN_PB_VARINT(1)) && block.value == 0 &&
           next_is(&block, KN_PB_VARINT(2)) && block.value == UINT64_MAX;
}

/* Two versions and a count, all zero; then the length of a short message that starts with a type.
 */
bool kn_is_paddle_parameters(const kn_file *file) {
    static const uint8_t zeros[16];
    kn_bytes bytes = kn_file_bytes(file);
    return kn_bytes_match(bytes, 0, zeros, sizeof zeros) && KN_BYTES_AT(bytes, 17, "\0\0\0\x08");
}
