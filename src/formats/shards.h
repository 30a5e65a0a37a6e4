/* A checkpoint in several files, such as model-00001-of-00003.safetensors. Its index, a JSON file
 * beside them, has the format "sharded" and reads like any other file of tensors. */
#ifndef KN_FORMATS_SHARDS_H
#define KN_FORMATS_SHARDS_H

#include "tensor/tensor.h"

typedef KN_VECTOR(const char *) kn_shard_names;

/* The files that an index names, each once. They are plain names, with no folder in them. */
kiln_status kn_list_shards(const kn_file *index, kn_arena *arena, kn_shard_names *names);

/* The function behind the row in formats.c. */
kiln_status kn_shards_read(kn_file *index, kiln_dict *weights);

#endif
