/* The stated limits on what a file or a caller may ask for. Each is far above what real models
 * need, is checked before the work that it bounds, and is named by the message that refuses.
 * docs/reliability.md lists them. The limit on memory depends on the machine: see budget.h. */
#ifndef KN_BASE_LIMITS_H
#define KN_BASE_LIMITS_H

#include <stdint.h>

/* Tensors */

#define KN_MAX_RANK 8
/* The most elements in a tensor, and so the largest dimension. It leaves room to add dimensions,
 * and to count bytes, without overflow. */
#define KN_MAX_ELEMENTS ((int64_t)1 << 40)
/* In one checkpoint, or one kiln_dict. */
#define KN_MAX_TENSORS 2000000

/* Graphs */

/* In one graph, with those of its bodies. */
#define KN_MAX_NODES 2000000
/* Nodes that come from expanding calls. A few functions that each call the next twice make a tiny
 * file reach this, so it is lower. */
#define KN_MAX_INLINED_NODES 500000
/* What constant folding may read and write in all; see passes/fold_cost.h. Nothing is refused: the
 * rest is left for a run to compute. */
#define KN_FOLDED_PER_BYTE 64
#define KN_FREE_FOLDED_BYTES (32 << 20)
/* Of one node. */
#define KN_MAX_OUTPUTS 65536
/* Over all closures, which may nest so that their free variables grow with the square of the
 * file's size. */
#define KN_MAX_CAPTURES (1 << 22)
/* A window's size, stride, dilation or padding, so that no product with a dimension overflows. */
#define KN_MAX_WINDOW_SETTING ((int64_t)1 << 20)

/* Nesting. Code recurses this far, so these also bound the stack. */

/* Branches, loops and function bodies. */
#define KN_MAX_NESTING 64
#define KN_MAX_CALL_DEPTH 256
/* Tuples and closures in a program. */
#define KN_MAX_TERM_DEPTH 256
/* Tuples in a node's attribute. */
#define KN_MAX_ATTRIBUTE_DEPTH 32
/* Dicts, lists and objects in a checkpoint. */
#define KN_MAX_PICKLE_DEPTH 200
/* A Paddle program takes several levels for each of KN_MAX_NESTING. */
#define KN_MAX_JSON_DEPTH 1024

/* Headers */

/* Of a safetensors file, whose own library sets this figure, or of a NumPy array. */
#define KN_MAX_HEADER_BYTES 100000000
/* Any other JSON document: a Paddle program, a shard index, a configuration. */
#define KN_MAX_JSON_BYTES 2000000000
/* The hub's list of a repository's files: room for some hundred thousand names. */
#define KN_MAX_LISTING_BYTES (16 << 20)

/* What a file may grow to when it is read: a multiple of its size, and a constant. */

/* By inflating a zip archive. Weights barely shrink; the constant is for arrays of zeros. */
#define KN_INFLATED_PER_BYTE 100
#define KN_FREE_INFLATED_BYTES (256 << 20)
/* The same for the pickle in a PyTorch archive, where each byte can make an object of a hundred. */
#define KN_PICKLE_PER_BYTE 2
#define KN_FREE_PICKLE_BYTES (1 << 20)
/* By copying views, which may share stored elements or repeat them with a stride of 0. */
#define KN_COPIES_PER_BYTE 4
#define KN_FREE_COPY_BYTES (64 << 20)

/* Pictures */

/* Room for a 200-megapixel photograph. The limit on a side bounds the resize filter's tables. */
#define KN_IMAGE_MAX_PIXELS ((int64_t)1 << 28)
#define KN_IMAGE_MAX_SIDE 1000000
/* Of a progressive JPEG. Encoders write about ten, and each one visits the whole picture. */
#define KN_JPEG_MAX_SCANS 500
/* The longest side of an input, or of the box that a picture is resized to. */
#define KN_PREPROCESS_MAX_SIDE 16384

/* Running */

#define KN_MAX_THREADS 1024

#endif
