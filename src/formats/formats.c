#include "formats/formats.h"

#include "base/util.h"
#include "formats/air/air.h"
#include "formats/detect.h"
#include "formats/shards.h"
#include "formats/weights/weights.h"

#define FORMAT(...) (&(const kn_format){__VA_ARGS__})

#define CONVERT "netkiln does not read that format; export the model as ONNX"
#define SAVE_STATE_DICT "load it in PyTorch, and save its state_dict() or export it as ONNX"
#define FETCH_AGAIN "copy or download it again"

/* The first row that matches wins. Safetensors leads because it begins with a length, which can
 * look like any short magic number; formats that are known only by their layout come late. */
static const kn_format *const formats[] = {
    FORMAT("safetensors", "a safetensors checkpoint", .extension = ".safetensors",
           .matches = kn_is_safetensors, .read_weights = kn_safetensors_read,
           .write_weights = kn_safetensors_write),
    FORMAT("npz", "an archive of NumPy arrays", .extension = ".npz", .matches = kn_is_npz,
           .read_weights = kn_npz_read, .write_weights = kn_npz_write),
    FORMAT("npy", "a NumPy array", .extension = ".npy", .matches = kn_is_npy,
           .read_weights = kn_npy_read, .write_weights = kn_npy_write),
    FORMAT("mindspore-strategy", "a MindSpore parallel-strategy file",
           "it holds no weights; name the checkpoint that was saved with it",
           .matches = kn_is_mindspore_strategy),
    &kn_onnx_format,
    FORMAT("jpeg", "a JPEG image", .is_image = true, .matches = kn_is_jpeg),
    FORMAT("png", "a PNG image", .is_image = true, .matches = kn_is_png),
    FORMAT("empty", "empty", FETCH_AGAIN, .matches = kn_is_empty),
    FORMAT("stub", "only a few bytes long", "it is probably truncated, so " FETCH_AGAIN,
           .matches = kn_is_stub),
    FORMAT("lfs-pointer", "a Git LFS pointer", "run `git lfs pull` to fetch the real file",
           .matches = kn_is_lfs_pointer),
    FORMAT("html", "an HTML page", "download the file itself and not the page that shows it",
           .matches = kn_is_html),
    FORMAT("torchscript", "a TorchScript archive", SAVE_STATE_DICT, .matches = kn_is_torchscript),
    FORMAT("torch-export", "a torch.export archive", SAVE_STATE_DICT,
           .matches = kn_is_torch_export),
    FORMAT("pytorch", "a PyTorch checkpoint", .extension = ".pth", .matches = kn_is_torch,
           .other_extensions = (const char *const[]){".pt", ".bin", ".pth.tar", NULL},
           .read_weights = kn_torch_read),
    FORMAT("pdparams", "a Paddle checkpoint or another Python pickle", .extension = ".pdparams",
           .matches = kn_is_pickle, .read_weights = kn_pdparams_read,
           .write_weights = kn_pdparams_write),
    FORMAT("zip", "a zip archive", "unpack it first", .matches = kn_is_zip),
    FORMAT("gzip", "a gzip archive", "unpack it first", .matches = kn_is_gzip),
    FORMAT("tar", "a tar archive", "unpack it first", .matches = kn_is_tar),
    FORMAT("hdf5", "an HDF5 file (such as a Keras model)", CONVERT, .matches = kn_is_hdf5),
    FORMAT("gguf", "a GGUF file", CONVERT, .matches = kn_is_gguf),
    FORMAT("tflite", "a TensorFlow Lite model", CONVERT, .matches = kn_is_tflite),
    FORMAT("mindspore-encrypted", "an encrypted MindSpore file",
           "load it in MindSpore with its key, and save it without one",
           .matches = kn_is_mindspore_encrypted),
    &kn_mindir_format,
    &kn_paddle_format,
    &kn_pdiparams_format,
    &kn_air_format,
    FORMAT("ckpt", "a MindSpore checkpoint", .extension = ".ckpt",
           .matches = kn_is_mindspore_checkpoint, .read_weights = kn_ckpt_read,
           .write_weights = kn_ckpt_write),
    FORMAT("sharded", "the index of a sharded checkpoint", .extension = ".index.json",
           .matches = kn_is_shard_index, .read_weights = kn_shards_read),
    FORMAT("json", "a JSON document", .matches = kn_is_json),
};

static const kn_format unknown = {"unknown", "in an unknown format"};

const kn_format *kn_format_of(const kn_file *file) {
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++)
        if (formats[i]->matches(file))
            return formats[i];
    return &unknown;
}

const kn_format *kn_format_named(const char *path) {
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++) {
        if (formats[i]->extension && kn_path_has_extension(path, formats[i]->extension))
            return formats[i];
        for (const char *const *other = formats[i]->other_extensions; other && *other; other++)
            if (kn_path_has_extension(path, *other))
                return formats[i];
    }
    return &unknown;
}

static bool writes(const kn_format *format) {
    return format->write_graph || format->write_weights;
}

static bool writes_graphs(const kn_format *format) {
    return format->write_graph;
}

static bool writes_weights(const kn_format *format) {
    return format->write_weights;
}

static kiln_status find_writer(const char *path, bool (*suits)(const kn_format *format),
                               const kn_format **format) {
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++) {
        *format = formats[i];
        if (suits(*format) && kn_path_has_extension(path, formats[i]->extension))
            return KILN_OK;
    }
    *format = NULL;
    kn_error_set("cannot write %s: the extension chooses the format, and must be one of", path);
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++)
        if (suits(formats[i]))
            kn_error_append(" %s", formats[i]->extension);
    return KILN_ERROR_UNSUPPORTED;
}

kiln_status kn_format_for_path(const char *path, const kn_format **format) {
    return find_writer(path, writes, format);
}

kiln_status kn_format_refuse(const kn_file *file, const char *wanted) {
    const kn_format *format = kn_format_of(file);
    if (format->advice)
        return kn_fail(KILN_ERROR_FORMAT, "%s is %s: %s", file->path, format->description,
                       format->advice);
    if (format != &unknown)
        return kn_fail(KILN_ERROR_FORMAT, "%s is %s, not %s", file->path, format->description,
                       wanted);
    kn_error_set("%s is not %s: its contents match none of", file->path, wanted);
    for (size_t i = 0; i < KN_COUNT_OF(formats); i++)
        if (formats[i]->read_graph || formats[i]->read_weights)
            kn_error_append(" %s", formats[i]->extension);
    return KILN_ERROR_FORMAT;
}

kiln_status kn_read_graph(kn_file *file, kn_graph **graph) {
    const kn_format *format = kn_format_of(file);
    *graph = NULL;
    if (!format->read_graph)
        return kn_format_refuse(file, "a model");
    KN_TRY_IN(format->read_graph(file, graph), "%s", file->path);
    return KILN_OK;
}

kiln_status kn_read_input(const kn_file *file, kn_graph *graph, const char *name,
                          const kn_type *declared, kn_value **value) {
    const kn_value *asked = file->asked ? kn_map_get(&file->asked->input_names, name) : NULL;
    kn_type type = asked ? asked->type : *declared;
    for (int axis = 0; asked && axis < type.rank; axis++) {
        const char *symbol = kn_symbols_name(&file->asked->symbols, type.dims[axis]);
        if (symbol)
            KN_TRY(kn_symbols_intern(&graph->symbols, &graph->arena, symbol, &type.dims[axis]));
    }
    return kn_graph_add_input(graph, name, &type, value);
}

kiln_status kn_read_outline(kn_file *file, kn_arena *arena, kn_outline *outline) {
    const kn_format *format = kn_format_of(file);
    *outline = (kn_outline){.producer = ""};
    if (!format->read_outline)
        return kn_format_refuse(file, "a model");
    KN_TRY_IN(format->read_outline(file, arena, outline), "%s", file->path);
    return KILN_OK;
}

kiln_status kn_read_weights(kn_file *file, kiln_dict **weights) {
    const kn_format *format = kn_format_of(file);
    *weights = NULL;
    if (!format->read_weights)
        return kn_format_refuse(file, "a file of tensors");
    KN_TRY(kiln_dict_create(weights));
    kiln_status status = format->read_weights(file, *weights);
    if (status != KILN_OK) {
        kn_error_prepend("%s", file->path);
        kiln_dict_free(*weights);
        *weights = NULL;
    }
    return status;
}

kiln_status kn_write_graph(const kn_graph *graph, kn_write_options *options, kn_writer *writer) {
    const kn_format *format;
    KN_TRY(find_writer(writer->path, writes_graphs, &format));
    KN_TRY_IN(format->write_graph(graph, options, writer), "cannot write %s", writer->path);
    return kn_writer_flush(writer);
}

kiln_status kn_write_weights(const kiln_dict *weights, kn_writer *writer) {
    const kn_format *format;
    KN_TRY(find_writer(writer->path, writes_weights, &format));
    KN_TRY_IN(format->write_weights(weights, writer), "cannot write %s", writer->path);
    return kn_writer_flush(writer);
}
