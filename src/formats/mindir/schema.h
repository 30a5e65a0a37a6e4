/* The fields and enumerations of MindSpore's mind_ir.proto that netkiln uses. */
#ifndef KN_FORMATS_MINDIR_SCHEMA_H
#define KN_FORMATS_MINDIR_SCHEMA_H

#include "formats/wire/protobuf.h"
#include "netkiln/tensor.h"

enum {
    MINDIR_MODEL_IR_VERSION = KN_PB_BYTES(1),
    MINDIR_MODEL_PRODUCER = KN_PB_BYTES(2),
    MINDIR_MODEL_PRODUCER_VERSION = KN_PB_BYTES(3),
    MINDIR_MODEL_RELEASE = KN_PB_BYTES(5), /* model_version, which holds MindSpore's */
    MINDIR_MODEL_GRAPH = KN_PB_BYTES(7),
    MINDIR_MODEL_FUNCTION = KN_PB_BYTES(8),
    MINDIR_MODEL_LITTLE_ENDIAN = KN_PB_VARINT(10),
    MINDIR_MODEL_PRIMITIVE = KN_PB_BYTES(12),
    MINDIR_MODEL_FORMAT_VERSION = KN_PB_VARINT(13),
    MINDIR_MODEL_USER_INFO = KN_PB_BYTES(14),

    MINDIR_ENTRY_KEY = KN_PB_BYTES(1),
    MINDIR_ENTRY_VALUE = KN_PB_BYTES(2),

    MINDIR_GRAPH_NODE = KN_PB_BYTES(1),
    MINDIR_GRAPH_NAME = KN_PB_BYTES(2),
    MINDIR_GRAPH_PARAMETER = KN_PB_BYTES(3),
    MINDIR_GRAPH_INPUT = KN_PB_BYTES(5),
    MINDIR_GRAPH_OUTPUT = KN_PB_BYTES(6),

    MINDIR_NODE_INPUT = KN_PB_BYTES(1),
    MINDIR_NODE_OUTPUT = KN_PB_BYTES(2),
    MINDIR_NODE_NAME = KN_PB_BYTES(3),
    MINDIR_NODE_OP = KN_PB_BYTES(4),
    MINDIR_NODE_ATTRIBUTE = KN_PB_BYTES(5),
    MINDIR_NODE_SCOPE = KN_PB_BYTES(7), /* domain */

    MINDIR_PRIMITIVE_NAME = KN_PB_BYTES(1),
    MINDIR_PRIMITIVE_OP = KN_PB_BYTES(2),
    MINDIR_PRIMITIVE_ATTRIBUTE = KN_PB_BYTES(3),

    MINDIR_PORT_NAME = KN_PB_BYTES(1),
    MINDIR_PORT_TENSOR = KN_PB_BYTES(2),
    MINDIR_PORT_TYPE = KN_PB_BYTES(5), /* attr_info: of anything but a tensor */

    MINDIR_ATTRIBUTE_NAME = KN_PB_BYTES(1),
    MINDIR_ATTRIBUTE_FLOAT = KN_PB_FIXED32(2),
    MINDIR_ATTRIBUTE_INT = KN_PB_VARINT(3),
    MINDIR_ATTRIBUTE_DOUBLE = KN_PB_FIXED64(4),
    MINDIR_ATTRIBUTE_STRING = KN_PB_BYTES(5),
    MINDIR_ATTRIBUTE_FLOATS = KN_PB_FIXED32(8),
    MINDIR_ATTRIBUTE_DOUBLES = KN_PB_FIXED64(9),
    MINDIR_ATTRIBUTE_INTS = KN_PB_VARINT(10),
    MINDIR_ATTRIBUTE_STRINGS = KN_PB_BYTES(11),
    MINDIR_ATTRIBUTE_TENSORS = KN_PB_BYTES(12),
    MINDIR_ATTRIBUTE_LAYOUT = KN_PB_BYTES(15), /* ref_attr_name: only the old encoding has it */
    MINDIR_ATTRIBUTE_KIND = KN_PB_VARINT(16),
    MINDIR_ATTRIBUTE_VALUES = KN_PB_BYTES(17),

    MINDIR_TENSOR_DIMS = KN_PB_VARINT(1),
    MINDIR_TENSOR_DTYPE = KN_PB_VARINT(2),
    MINDIR_TENSOR_NAME = KN_PB_BYTES(7),
    MINDIR_TENSOR_DOC_STRING = KN_PB_BYTES(8),
    MINDIR_TENSOR_RAW_DATA = KN_PB_BYTES(9),
    MINDIR_TENSOR_EXTERNAL = KN_PB_BYTES(12),
    MINDIR_TENSOR_REF_KEY = KN_PB_BYTES(13),
    MINDIR_TENSOR_COMPRESSION = KN_PB_VARINT(16),

    MINDIR_EXTERNAL_LOCATION = KN_PB_BYTES(1),
    MINDIR_EXTERNAL_OFFSET = KN_PB_VARINT(2),
    MINDIR_EXTERNAL_LENGTH = KN_PB_VARINT(3),
};

/* An attribute's kind. Those up to 16 are element types, numbered as kiln_dtype is. */
enum {
    MINDIR_KIND_STRING = 8,
    MINDIR_KIND_TENSORS = 19,
    MINDIR_KIND_TUPLE = 20,
    MINDIR_KIND_LIST = 21,
    MINDIR_KIND_MEMORY_MONAD = 23,
    MINDIR_KIND_IO_MONAD = 24,
    MINDIR_KIND_NONE = 25,
    MINDIR_KIND_FUNCTION = 27,
    MINDIR_KIND_ANY_FUNCTION = 29,
    MINDIR_KIND_SCALAR = 39,
};

/* MindSpore's TypeId, which stands for an element type among an operator's inputs since 2.3. */
int64_t kn_mindir_type_id(kiln_dtype dtype);
/* KILN_DTYPE_NONE for one that netkiln lacks. */
kiln_dtype kn_mindir_dtype_of_id(int64_t id);

/* In an op_type, what comes before the name of a primitive, a graph or a value. */
#define MINDIR_REFERENCE "REF::"
/* What MindSpore puts before every scope. */
#define MINDIR_ROOT_SCOPE "Default/"
/* How the name of a split export ends. */
#define MINDIR_SPLIT_SUFFIX "_graph.mindir"
/* A file of split weights starts with this many bytes, and aligns each tensor to as many. */
#define MINDIR_DATA_ALIGNMENT 64

/* MindIR names neither outputs nor dynamic dimensions. This entry of user_info does, as
 * {"inputs": [{"name": "x", "shape": ["N", 3]}], "outputs": [{"name": "y"}]}. */
#define KN_MINDIR_PORTS_KEY "netkiln.ports"

#endif
