/* The model behind netkiln/model.h: a graph, and what is known about it. */
#ifndef KN_MODEL_MODEL_H
#define KN_MODEL_MODEL_H

#include "base/notes.h"
#include "graph/graph.h"
#include "model/sources.h"
#include "netkiln/net.h"

/* Metadata that exported files carry, beside KN_PREPROCESS_KEY. */
#define KN_LABELS_KEY "netkiln.labels" /* a JSON array of strings */
#define KN_SEEDED_KEY "netkiln.seeded" /* "true" */

struct kiln_model {
    kn_arena arena;
    kn_graph *graph;
    kiln_dict *weights; /* those that layers took, by their names; NULL for a model file */
    kn_notes notes;
    kn_sources sources;
    kiln_port *inputs, *outputs;
    KN_VECTOR(const char *) labels;
};

/* An empty model. Give it a graph, then seal it. */
kiln_status kn_model_create(kiln_model **model);
/* Reads the ports, the labels and the seeded mark out of the graph. */
kiln_status kn_model_seal(kiln_model *model);
/* Takes the graph and the weights out of a net, and marks the graph if they are seeded. */
kiln_status kn_model_adopt(kiln_model *model, kiln_net *net);

bool kn_model_is_seeded(const kiln_model *model);
/* The layers' weights, or a model file's constants. They are the model's or the arena's. */
kiln_status kn_model_weights(const kiln_model *model, kn_arena *arena, const kiln_dict **weights);

/* Gives an empty model the graph of a model file, at the options' `shapes` and `batch`. */
kiln_status kn_model_read(kiln_model *model, kn_file *file, const kiln_open_options *options);
/* Applies those two options to a model that has a graph and is not yet sealed. */
kiln_status kn_model_reshape(kiln_model *model, const kiln_open_options *options);
/* And likewise `preprocessing` and `labels`. */
kiln_status kn_model_annotate(kiln_model *model, const kiln_open_options *options);

/* Takes a kiln_dict; the parameter's type lets it serve as a cleanup. */
void kn_dict_cleanup(void *dict);

#endif
