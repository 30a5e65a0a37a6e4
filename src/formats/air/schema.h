/* The fields of GraphEngine's ModelDef message that netkiln reads or writes. */
#ifndef KN_FORMATS_AIR_SCHEMA_H
#define KN_FORMATS_AIR_SCHEMA_H

#include "formats/wire/protobuf.h"

enum {
    AIR_MODEL_NAME = KN_PB_BYTES(1),
    AIR_MODEL_VERSION = KN_PB_VARINT(2),
    AIR_MODEL_CUSTOM_VERSION = KN_PB_BYTES(3),
    AIR_MODEL_GRAPH = KN_PB_BYTES(7),
    AIR_MODEL_ATTR = KN_PB_BYTES(11),

    AIR_GRAPH_NAME = KN_PB_BYTES(1),
    AIR_GRAPH_INPUT = KN_PB_BYTES(4),
    AIR_GRAPH_OUTPUT = KN_PB_BYTES(5),
    AIR_GRAPH_OP = KN_PB_BYTES(6),
    AIR_GRAPH_ATTR = KN_PB_BYTES(11),

    AIR_OP_NAME = KN_PB_BYTES(1),
    AIR_OP_TYPE = KN_PB_BYTES(2),
    AIR_OP_INPUT = KN_PB_BYTES(5),
    AIR_OP_ATTR = KN_PB_BYTES(10),
    AIR_OP_HAS_OUT_ATTR = KN_PB_VARINT(20),
    AIR_OP_ID = KN_PB_VARINT(21),
    AIR_OP_INPUT_DESC = KN_PB_BYTES(33),
    AIR_OP_OUTPUT_DESC = KN_PB_BYTES(34),

    AIR_DESC_NAME = KN_PB_BYTES(1),
    AIR_DESC_DTYPE = KN_PB_VARINT(2),
    AIR_DESC_SHAPE = KN_PB_BYTES(3),
    AIR_DESC_LAYOUT = KN_PB_BYTES(4),
    AIR_DESC_ATTR = KN_PB_BYTES(5),
    AIR_DESC_HAS_OUT_ATTR = KN_PB_VARINT(9),
    AIR_DESC_DEVICE_TYPE = KN_PB_BYTES(14),
    AIR_DESC_REAL_DIM_COUNT = KN_PB_VARINT(16),
    AIR_SHAPE_DIM = KN_PB_VARINT(1),

    AIR_TENSOR_DESC = KN_PB_BYTES(1),
    AIR_TENSOR_DATA = KN_PB_BYTES(2),

    AIR_ENTRY_KEY = KN_PB_BYTES(1),
    AIR_ENTRY_VALUE = KN_PB_BYTES(2),

    AIR_ATTR_LIST = KN_PB_BYTES(1),
    AIR_ATTR_TEXT = KN_PB_BYTES(2),
    AIR_ATTR_INT = KN_PB_VARINT(3),
    AIR_ATTR_FLOAT = KN_PB_FIXED32(4),
    AIR_ATTR_BOOL = KN_PB_VARINT(5),
    AIR_ATTR_TENSOR = KN_PB_BYTES(12),
    AIR_ATTR_DTYPE = KN_PB_VARINT(15),

    AIR_LIST_TEXT = KN_PB_BYTES(2),
    AIR_LIST_INT = KN_PB_VARINT(3),
    AIR_LIST_KIND = KN_PB_VARINT(20),
};

/* The values of AIR_LIST_KIND. GraphEngine drops a list without one, but for the names of ports. */
enum { AIR_PORT_LIST, AIR_TEXT_LIST, AIR_INT_LIST };

/* Attributes of the graph, each a list of strings, for what AIR has no place of its own. */
#define AIR_OUTPUT_NAMES "netkiln.output_names"
#define AIR_DIMENSION_NAMES "netkiln.dimension_names" /* of the inputs' dynamic ones, in order */
#define AIR_METADATA "netkiln.metadata"               /* key, value, key, value... */

#endif
