/* Models: open one from any source, look at it, export it. */
#ifndef NETKILN_MODEL_H
#define NETKILN_MODEL_H

#include "netkiln/tensor.h"

/* A network with its weights. Immutable, so threads may share it. */
typedef struct kiln_model kiln_model;

/* Called while a file downloads. `total` is 0 where the size is unknown, and `file` is lent until
 * the callback returns. */
typedef void kiln_progress_fn(void *context, const char *file, uint64_t done, uint64_t total);

/* Which to take from a checkpoint that holds both the weights and their moving average. */
typedef enum kiln_weights {
    KILN_WEIGHTS_AUTO = 0, /* the average where there is one */
    KILN_WEIGHTS_EMA = 1,
    KILN_WEIGHTS_PLAIN = 2,
} kiln_weights;

typedef struct kiln_open_options {
    size_t struct_size;
    /* The zoo network that a checkpoint holds, where the checkpoint cannot tell. */
    const char *arch;
    /* That network's options, each "KEY=VALUE"; the list ends with NULL. */
    const char *const *settings;
    /* Input shapes, each "[NAME=]N,3,224,224", where a word is a dynamic dimension; the list ends
     * with NULL. */
    const char *const *shapes;
    /* Fixes the first dimension of every input. */
    int64_t batch;
    kiln_progress_fn *progress;
    void *progress_context;
    kiln_weights weights;
    /* Changes to a checkpoint's names, made in this order: tensors to leave out, prefixes to
     * remove, and prefixes to replace, each "OLD=NEW". Every list ends with NULL. */
    const char *const *drop_prefixes;
    const char *const *strip_prefixes;
    const char *const *renames;
    /* How pictures become the input, in place of what the model carries: each "KEY=VALUE", with the
     * keys of docs/images.md. The list ends with NULL. */
    const char *const *preprocessing;
    /* A file of class names: one on each line, or a .json file with an array of them. */
    const char *labels;
} kiln_open_options;

/* `source` is a model file, a checkpoint, a folder holding one, "hf:OWNER/NAME[@REVISION]", or
 * "zoo:NAME" for seeded weights. Files are mapped: do not overwrite them in place while the model
 * or a plan of it lives. */
KILN_API kiln_status kiln_model_open(const char *source, const kiln_open_options *options,
                                     kiln_model **model);
KILN_API void kiln_model_free(kiln_model *model);

/* One input or output. The library owns it, and may append fields. */
typedef struct kiln_port {
    const char *name;
    kiln_dtype dtype;
    int rank;
    const int64_t *dims;          /* -1 where dynamic */
    const char *const *dim_names; /* NULL where fixed or unnamed */
} kiln_port;

KILN_API size_t kiln_model_input_count(const kiln_model *model);
KILN_API size_t kiln_model_output_count(const kiln_model *model);
/* These four return NULL past the last index. */
KILN_API const kiln_port *kiln_model_input(const kiln_model *model, size_t index);
KILN_API const kiln_port *kiln_model_output(const kiln_model *model, size_t index);
/* The name of a class in the first output. */
KILN_API const char *kiln_model_label(const kiln_model *model, size_t index);
/* What the user should know about how the model was opened: what was stripped, ignored or
 * assumed, and whether the weights are seeded. */
KILN_API const char *kiln_model_note(const kiln_model *model, size_t index);

/* Decodes a JPEG or PNG file and prepares it as the model says, as a batch of one. It fails for
 * a model that carries no preprocessing. */
KILN_API kiln_status kiln_model_read_image(const kiln_model *model, const char *path,
                                           kiln_tensor **tensor);

/* Describes a source as a JSON document. It also succeeds for a checkpoint that fits no network
 * and for a model with unsupported operators, and says so in the document. */
KILN_API kiln_status kiln_inspect(const char *source, const kiln_open_options *options,
                                  char **json);

typedef struct kiln_graph_options {
    size_t struct_size;
    bool dot;    /* in Graphviz's DOT language */
    bool passes; /* and again after each pass of an export */
} kiln_graph_options;

/* The graph with its types, for people to read; the layout may change between releases. */
KILN_API kiln_status kiln_model_graph(const kiln_model *model, const kiln_graph_options *options,
                                      char **text);

/* Lists the zoo's networks and their options as a JSON document. */
KILN_API kiln_status kiln_zoo_list(char **json);

typedef struct kiln_export_options {
    size_t struct_size;
    /* A .npz file with inputs, and the outputs that the original framework gave for them, each
     * under its name in the model. The written file must reproduce them. */
    const char *expect;
    int opset;   /* ONNX only; 17 by default */
    int threads; /* for the check */
    bool skip_verify;
    /* The largest error against `expect`, for a framework that computed in lower precision: that of
     * the other checks by default, which is 1e-4 in float32, and none if negative. */
    double expect_tolerance;
    /* Writes weights and arithmetic as float16, between float32 inputs and outputs. Layers that
     * would overflow stay in float32, and the report lists them. The check then allows an error of
     * 1e-2, with a cosine of at least 0.999. */
    bool fp16;
    /* A .npz file with real inputs, each under its name in the model. The file is checked, and
     * the ranges for `fp16` are measured, on these in place of seeded noise. */
    const char *sample;
} kiln_export_options;

/* Finds what is wrong with `path`'s extension or with the options, before a source is downloaded
 * or opened; it touches no file. `*weights_alone` tells whether the format holds no graph, so that
 * kiln_export_weights can write it. */
KILN_API kiln_status kiln_export_check(const char *path, const kiln_export_options *options,
                                       bool *weights_alone);

/* Writes the format that the extension names to a temporary file, reads that back, runs it beside
 * `model`, and only then renames it to `path`. Outputs that differ give KILN_ERROR_MISMATCH.
 * `report`, if not NULL, receives a JSON document that says what was written and checked. */
KILN_API kiln_status kiln_model_export(const kiln_model *model, const char *path,
                                       const kiln_export_options *options, char **report);

/* Opens `source` and exports its weights alone, as kiln_model_export does. It also takes a
 * checkpoint that fits no network, whose weights it writes unwrapped but otherwise as stored. */
KILN_API kiln_status kiln_export_weights(const char *source, const kiln_open_options *open_options,
                                         const char *path, const kiln_export_options *options,
                                         char **report);

typedef struct kiln_compare_options {
    size_t struct_size;
    /* In the first model's order; seeded noise by default. */
    kiln_tensor *const *inputs;
    size_t input_count;
    int threads;
    /* The largest error that counts as agreement: 1e-4 by default, and none if negative. */
    double tolerance;
} kiln_compare_options;

/* Runs both models on the same inputs. The JSON document gives the error of each output of
 * `second` against `first` and, if they differ, the first layer that diverges. Outputs that differ
 * are an answer and not a failure: read the field "agree". */
KILN_API kiln_status kiln_model_compare(const kiln_model *first, const kiln_model *second,
                                        const kiln_compare_options *options, char **report);

#endif
