/* File formats, as the rest of the library sees them: one table row each. Messages from these
 * functions name the file. */
#ifndef KN_FORMATS_FORMATS_H
#define KN_FORMATS_FORMATS_H

#include "formats/unsupported.h"
#include "graph/graph.h"

/* An input, output or weight as a file declares it. The element type may be one that netkiln
 * lacks, and the rank is KN_RANK_UNKNOWN where the file gives no shape that netkiln can hold. */
typedef struct kn_declared {
    const char *name;
    kn_type type;
} kn_declared;

#define KN_RANK_UNKNOWN (-1)

/* What a model file says of itself, whether or not its graph can be built. */
typedef struct kn_outline {
    kn_symbols symbols; /* names the dimensions of the inputs and outputs */
    KN_VECTOR(kn_declared) inputs, outputs, tensors;
    kn_unsupported unsupported;
    size_t node_count;
    int opset;
    const char *producer; /* "" if the file does not say */
} kn_outline;

typedef KN_VECTOR(const char *) kn_side_names;

typedef struct kn_write_options {
    int opset; /* ONNX: 0 asks for the default, and the writer leaves here the one it used */
    uint64_t split_above; /* if not 0, replaces the size at which weights go into side files */
} kn_write_options;

/* Whether `size` bytes are too many for one file of a format whose own limit is `limit`. */
static inline bool kn_must_split(const kn_write_options *options, uint64_t size, uint64_t limit) {
    return size > limit || (options->split_above && size > options->split_above);
}

/* A function is NULL where netkiln cannot do that with the format. A format holds a graph if it
 * has `read_graph`, and weights alone if it has `read_weights`. Call them through the functions
 * below. */
typedef struct kn_format {
    const char *name;        /* for JSON: "onnx", "safetensors", "npz", "jpeg" */
    const char *description; /* completes "the file is ...": "an ONNX model" */
    const char *advice;      /* the way out for a format that cannot be read; may be NULL */
    const char *extension;   /* of formats that can be read or written */
    const char *const *other_extensions; /* in common use too; NULL, or a list that ends so */
    bool is_image;
    bool (*matches)(const kn_file *file);
    kiln_status (*read_graph)(kn_file *file, kn_graph **graph);
    kiln_status (*read_outline)(kn_file *file, kn_arena *arena, kn_outline *outline);
    kiln_status (*read_weights)(kn_file *file, kiln_dict *weights);
    kiln_status (*write_graph)(const kn_graph *graph, kn_write_options *options, kn_writer *writer);
    kiln_status (*write_weights)(const kiln_dict *weights, kn_writer *writer);
    /* The files that a model names, for a download to fetch too. The names are not checked. */
    kiln_status (*list_side_files)(const kn_file *file, kn_arena *arena, kn_side_names *names);
} kn_format;

/* The formats of models are described in their own folders. */
extern const kn_format kn_onnx_format, kn_mindir_format, kn_paddle_format, kn_pdiparams_format;

/* By content. Never NULL: the last resort is the format "unknown", which has no functions. */
const kn_format *kn_format_of(const kn_file *file);
/* By extension, for a file whose content is out of reach. Never NULL, as above. */
const kn_format *kn_format_named(const char *path);
/* The format that the extension names, which has `write_graph` or `write_weights`. The error for
 * any other extension lists those that can be written. */
kiln_status kn_format_for_path(const char *path, const kn_format **format);
/* Always fails, saying what the file is instead of `wanted`, such as "a model or a checkpoint". */
kiln_status kn_format_refuse(const kn_file *file, const char *wanted);

/* These three recognise the format themselves, and refuse a file of the wrong kind. */

/* Weights stay in the mapped file, which the graph retains. Operators that netkiln lacks give
 * KILN_ERROR_UNSUPPORTED, and the message lists them all. */
kiln_status kn_read_graph(kn_file *file, kn_graph **graph);
/* Everything in the outline belongs to `arena`. */
kiln_status kn_read_outline(kn_file *file, kn_arena *arena, kn_outline *outline);
/* In the file's order. Unlike those of kiln_dict_load, the tensors may be unaligned. */
kiln_status kn_read_weights(kn_file *file, kiln_dict **weights);

/* For readers, in place of kn_graph_add_input. If `file->asked` is set, its input of that name
 * gives the type. So a reader may turn fixed sizes into constants: for other sizes it runs again.
 */
kiln_status kn_read_input(const kn_file *file, kn_graph *graph, const char *name,
                          const kn_type *declared, kn_value **value);

/* These two write the format that the writer's path names, and flush. The caller commits. */
kiln_status kn_write_graph(const kn_graph *graph, kn_write_options *options, kn_writer *writer);
kiln_status kn_write_weights(const kiln_dict *weights, kn_writer *writer);

#endif
