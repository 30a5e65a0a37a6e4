/* Serialising a graph as a ModelDef. */
#include <inttypes.h>

#include "formats/air/operators.h"
#include "formats/wire/words.h"

/* A tensor of this many bytes is aligned, and goes from its own memory straight to the file. */
enum { LARGE_TENSOR = 256 };

typedef struct exporter {
    kn_graph *graph;
    kn_arena arena;
    kn_pb_writer out;
    kn_air_draft *drafts; /* by node id */
    const char **edges;   /* by value id: "producer:index", once the producer is written */
    kn_map names;         /* those taken, each with the last suffix tried on it */
    int64_t op_count;
} exporter;

typedef struct port {
    const char *name;
    const kn_type *type; /* NULL for an optional input that is left out */
    bool is_optional;
} port;

typedef KN_VECTOR(port) ports;

/* An open entry of a map of attributes, and its value. */
typedef struct entry {
    kn_pb_mark whole, value;
} entry;

static entry begin_entry(kn_pb_writer *out, uint32_t tag, const char *key, bool pinned) {
    kn_pb_mark (*begin)(kn_pb_writer *, uint32_t) = pinned ? kn_pb_begin_pinned : kn_pb_begin;
    kn_pb_mark whole = begin(out, tag);
    kn_pb_put_text(out, AIR_ENTRY_KEY, key);
    return (entry){whole, begin(out, AIR_ENTRY_VALUE)};
}

static void end_entry(kn_pb_writer *out, entry open) {
    kn_pb_end(out, open.value);
    kn_pb_end(out, open.whole);
}

typedef struct list {
    entry open;
    kn_pb_mark items;
} list;

static list begin_list(kn_pb_writer *out, uint32_t tag, const char *key, int kind) {
    list begun = {begin_entry(out, tag, key, false)};
    begun.items = kn_pb_begin(out, AIR_ATTR_LIST);
    if (kind != AIR_PORT_LIST)
        kn_pb_put_int(out, AIR_LIST_KIND, kind);
    return begun;
}

static void end_list(kn_pb_writer *out, list begun) {
    kn_pb_end(out, begun.items);
    end_entry(out, begun.open);
}

static void put_attr(kn_pb_writer *out, uint32_t tag, const kn_air_attr *attr) {
    if (attr->kind == AIR_ATTR_LIST) {
        list begun = begin_list(out, tag, attr->name, AIR_INT_LIST);
        for (int i = 0; i < attr->ints.count; i++)
            kn_pb_put_int(out, AIR_LIST_INT, attr->ints.at[i]);
        end_list(out, begun);
        return;
    }
    entry open = begin_entry(out, tag, attr->name, false);
    if (attr->kind == AIR_ATTR_TEXT)
        kn_pb_put_text(out, attr->kind, attr->text);
    else if (attr->kind == AIR_ATTR_FLOAT)
        kn_pb_put_float(out, attr->kind, attr->real);
    else
        kn_pb_put_int(out, attr->kind, attr->whole);
    end_entry(out, open);
}

static void put_text_attr(kn_pb_writer *out, uint32_t tag, const char *name, const char *text) {
    put_attr(out, tag, &(kn_air_attr){name, AIR_ATTR_TEXT, .text = text});
}

static void put_descriptor(kn_pb_writer *out, uint32_t tag, const char *name, const kn_type *type) {
    const char *layout = !type             ? "FORMAT_RESERVED"
                         : type->rank == 4 ? "NCHW"
                         : type->rank == 5 ? "NCDHW"
                                           : "ND";
    const kn_air_dtype *dtype = kn_air_dtype_of(type ? type->dtype : KILN_DTYPE_NONE);
    kn_air_attr origin = {"origin_shape", AIR_ATTR_LIST, .ints.count = type ? type->rank : 0};
    kn_pb_mark mark = kn_pb_begin(out, tag);
    kn_pb_put_text(out, AIR_DESC_NAME, name);
    kn_pb_put_int(out, AIR_DESC_DTYPE, dtype->in_descriptor);
    kn_pb_mark shape = kn_pb_begin(out, AIR_DESC_SHAPE);
    for (int i = 0; i < origin.ints.count; i++) {
        origin.ints.at[i] = KN_MAX(type->dims[i], KN_DIM_UNKNOWN);
        kn_pb_put_int(out, AIR_SHAPE_DIM, origin.ints.at[i]);
    }
    kn_pb_end(out, shape);
    kn_pb_put_text(out, AIR_DESC_LAYOUT, layout);
    put_text_attr(out, AIR_DESC_ATTR, "origin_format", layout);
    if (type) {
        put_attr(out, AIR_DESC_ATTR, &origin);
        put_attr(out, AIR_DESC_ATTR, &(kn_air_attr){"origin_shape_initialized", AIR_ATTR_BOOL, 1});
        put_text_attr(out, AIR_DESC_ATTR, "origin_data_type", dtype->name);
    }
    kn_pb_put_int(out, AIR_DESC_HAS_OUT_ATTR, 1);
    kn_pb_put_text(out, AIR_DESC_DEVICE_TYPE, "NPU");
    kn_pb_put_int(out, AIR_DESC_REAL_DIM_COUNT, origin.ints.count);
    kn_pb_end(out, mark);
}

/* GraphEngine finds a port's name in two lists, and TorchAir in the descriptor. */
static void put_ports(kn_pb_writer *out, const port *items, size_t count, bool are_inputs) {
    if (count == 0)
        return;
    list begun = begin_list(out, AIR_OP_ATTR, are_inputs ? "_input_name_key" : "_output_name_key",
                            AIR_PORT_LIST);
    for (size_t i = 0; i < count; i++)
        kn_pb_put_text(out, AIR_LIST_TEXT, items[i].name);
    end_list(out, begun);
    begun = begin_list(out, AIR_OP_ATTR, are_inputs ? "_input_name_value" : "_output_name_value",
                       AIR_PORT_LIST);
    for (size_t i = 0; i < count; i++)
        kn_pb_put_int(out, AIR_LIST_INT, (int64_t)i);
    end_list(out, begun);
    if (items[count - 1].is_optional) { /* those come last */
        begun = begin_list(out, AIR_OP_ATTR, "_opt_input", AIR_PORT_LIST);
        for (size_t i = 0; i < count; i++)
            if (items[i].is_optional)
                kn_pb_put_text(out, AIR_LIST_TEXT, items[i].name);
        end_list(out, begun);
    }
    for (size_t i = 0; i < count; i++)
        put_descriptor(out, are_inputs ? AIR_OP_INPUT_DESC : AIR_OP_OUTPUT_DESC, items[i].name,
                       items[i].type);
}

/* Takes `wanted`, or else the first of wanted_2, wanted_3... that is free. */
static kiln_status claim(exporter *self, const char *wanted, const char **name) {
    size_t *suffix = kn_map_get(&self->names, wanted);
    for (*name = wanted; suffix && kn_map_get(&self->names, *name);) {
        *name = kn_arena_printf(&self->arena, "%s_%zu", wanted, ++*suffix);
        if (!*name)
            return KILN_ERROR_MEMORY;
    }
    suffix = kn_arena_copy(&self->arena, &(size_t){1}, sizeof *suffix);
    return suffix ? kn_map_put(&self->names, &self->arena, *name, suffix) : KILN_ERROR_MEMORY;
}

/* Opens an operator, and gives the edges by which others name its results. */
static kiln_status begin_op(exporter *self, const char *wanted, const char *type, bool pinned,
                            const char **edges, int count, kn_pb_mark *mark) {
    const char *name;
    KN_TRY(claim(self, *wanted ? wanted : type, &name));
    for (int i = 0; i < count; i++) {
        edges[i] = kn_arena_printf(&self->arena, "%s:%d", name, i);
        if (!edges[i])
            return KILN_ERROR_MEMORY;
    }
    *mark = (pinned ? kn_pb_begin_pinned : kn_pb_begin)(&self->out, AIR_GRAPH_OP);
    kn_pb_put_text(&self->out, AIR_OP_NAME, name);
    kn_pb_put_text(&self->out, AIR_OP_TYPE, type);
    kn_pb_put_int(&self->out, AIR_OP_HAS_OUT_ATTR, 1);
    kn_pb_put_int(&self->out, AIR_OP_ID, self->op_count++);
    return KILN_OK;
}

static kiln_status put_input(exporter *self, size_t index) {
    const kn_value *input = self->graph->inputs.items[index];
    kn_pb_writer *out = &self->out;
    kn_pb_mark mark;
    KN_REQUIRE(*input->name, KILN_ERROR_UNSUPPORTED, "AIR needs a name for every input");
    KN_TRY(begin_op(self, input->name, "Data", false, &self->edges[input->id], 1, &mark));
    kn_pb_put_text(out, AIR_OP_INPUT, "");
    put_attr(out, AIR_OP_ATTR, &(kn_air_attr){"index", AIR_ATTR_INT, (int64_t)index});
    put_ports(out, &(port){"x", &input->type}, 1, true);
    put_ports(out, &(port){"y", &input->type}, 1, false);
    kn_pb_end(out, mark);
    kn_pb_put_text(out, AIR_GRAPH_INPUT, self->edges[input->id]);
    return KILN_OK;
}

static kiln_status put_constant(exporter *self, const kn_value *value) {
    kn_pb_writer *out = &self->out;
    size_t size = kn_type_bytes(&value->type);
    bool large = size >= LARGE_TENSOR;
    const char *name = kn_arena_printf(&self->arena, "%s_const", value->name);
    kn_pb_mark mark;
    if (!name)
        return KILN_ERROR_MEMORY;
    KN_TRY(begin_op(self, name, "Const", large, &self->edges[value->id], 1, &mark));
    put_ports(out, &(port){"y", &value->type}, 1, false);
    entry open = begin_entry(out, AIR_OP_ATTR, "value", large);
    kn_pb_mark tensor = (large ? kn_pb_begin_pinned : kn_pb_begin)(out, AIR_ATTR_TENSOR);
    put_descriptor(out, AIR_TENSOR_DESC, "", &value->type);
    if (large) /* Of two values for one field the last counts, so the first can be padding. */
        kn_pb_borrow(out, AIR_TENSOR_DATA, value->constant->data, size, AIR_TENSOR_DATA);
    else
        kn_pb_put_bytes(out, AIR_TENSOR_DATA, value->constant->data, size);
    kn_pb_end(out, tensor);
    end_entry(out, open);
    kn_pb_end(out, mark);
    return KILN_OK;
}

static kiln_status list_ports(exporter *self, const char *names, kn_value *const *values, int count,
                              ports *listed) {
    for (kn_bytes word; kn_next_word(&names, ' ', &word);) {
        bool is_optional = kn_bytes_end_with(word, "?"), repeats = kn_bytes_end_with(word, "*");
        int length = (int)word.size - (is_optional || repeats);
        for (int i = 0; i < (repeats ? count : 1); i++) {
            const kn_value *value = (int)listed->count < count ? values[listed->count] : NULL;
            const char *stem = (const char *)word.data;
            const char *name = repeats ? kn_arena_printf(&self->arena, "%.*s%d", length, stem, i)
                                       : kn_arena_strndup(&self->arena, stem, (size_t)length);
            if (!name)
                return KILN_ERROR_MEMORY;
            KN_TRY(KN_PUSH(&self->arena, listed,
                           (port){name, value ? &value->type : NULL, is_optional}));
        }
    }
    return KILN_OK;
}

static kiln_status put_widening(exporter *self, const kn_value *value, const kn_type *narrow) {
    kn_pb_writer *out = &self->out;
    const char *source = self->edges[value->id];
    kn_pb_mark mark;
    KN_TRY(begin_op(self, value->producer->name, "Cast", false, &self->edges[value->id], 1, &mark));
    kn_pb_put_text(out, AIR_OP_INPUT, source);
    int64_t wide = kn_air_dtype_of(value->type.dtype)->in_attribute;
    put_attr(out, AIR_OP_ATTR, &(kn_air_attr){"dst_type", AIR_ATTR_INT, wide});
    put_ports(out, &(port){"x", narrow}, 1, true);
    put_ports(out, &(port){"y", &value->type}, 1, false);
    kn_pb_end(out, mark);
    return KILN_OK;
}

static kiln_status put_node(exporter *self, const kn_air_draft *draft) {
    const kn_node *node = draft->node;
    kn_pb_writer *out = &self->out;
    for (int i = 0; i < draft->input_count; i++)
        if (draft->inputs[i] && !self->edges[draft->inputs[i]->id])
            KN_TRY(put_constant(self, draft->inputs[i]));
    ports inputs = {0}, outputs = {0};
    KN_TRY(list_ports(self, draft->row->inputs, draft->inputs, draft->input_count, &inputs));
    KN_TRY(list_ports(self, draft->row->outputs, node->outputs, node->output_count, &outputs));
    kn_type narrow = node->outputs[node->output_count - 1]->type;
    narrow.dtype = KILN_INT32;
    if (draft->row->has_int32_indices && outputs.count == 2)
        outputs.items[1].type = &narrow;

    kn_pb_mark mark; /* A node's results have consecutive ids. */
    KN_TRY(begin_op(self, node->name, draft->row->type, false, &self->edges[node->outputs[0]->id],
                    node->output_count, &mark));
    for (size_t i = 0; i < inputs.count; i++)
        kn_pb_put_text(out, AIR_OP_INPUT,
                       inputs.items[i].type ? self->edges[draft->inputs[i]->id] : "");
    for (size_t i = 0; i < draft->attrs.count; i++)
        put_attr(out, AIR_OP_ATTR, &draft->attrs.items[i]);
    put_ports(out, inputs.items, inputs.count, true);
    put_ports(out, outputs.items, outputs.count, false);
    kn_pb_end(out, mark);
    return draft->row->has_int32_indices ? put_widening(self, node->outputs[1], &narrow) : KILN_OK;
}

static void put_names(kn_pb_writer *out, const kn_graph *graph) {
    list begun = begin_list(out, AIR_GRAPH_ATTR, AIR_OUTPUT_NAMES, AIR_TEXT_LIST);
    for (size_t i = 0; i < graph->outputs.count; i++)
        kn_pb_put_text(out, AIR_LIST_TEXT, graph->outputs.items[i].name);
    end_list(out, begun);
    begun = begin_list(out, AIR_GRAPH_ATTR, AIR_DIMENSION_NAMES, AIR_TEXT_LIST);
    for (size_t i = 0; i < graph->inputs.count; i++) {
        const kn_type *type = &graph->inputs.items[i]->type;
        for (int axis = 0; axis < type->rank; axis++) {
            const char *symbol = kn_symbols_name(&graph->symbols, type->dims[axis]);
            if (type->dims[axis] < 0)
                kn_pb_put_text(out, AIR_LIST_TEXT, symbol ? symbol : "");
        }
    }
    end_list(out, begun);
    begun = begin_list(out, AIR_GRAPH_ATTR, AIR_METADATA, AIR_TEXT_LIST);
    for (size_t i = 0; i < graph->metadata.count; i++) {
        kn_pb_put_text(out, AIR_LIST_TEXT, graph->metadata.items[i].key);
        kn_pb_put_text(out, AIR_LIST_TEXT, graph->metadata.items[i].value);
    }
    end_list(out, begun);
}

/* A file is recognised by a name that is text. */
static const char *graph_name(const kn_graph *graph) {
    const char *end = graph->name;
    while ((unsigned char)*end >= ' ')
        end++;
    return end > graph->name && !*end ? graph->name : "graph";
}

static kiln_status put_model(exporter *self) {
    /* What GraphEngine gives every model that it saves before compiling it. */
    static const char *const totals[] = {"memory_size", "p2p_memory_size", "stream_num",
                                         "event_num",   "label_num",       "weight_size"};
    const kn_graph *graph = self->graph;
    kn_pb_writer *out = &self->out;
    self->edges = kn_arena_alloc(&self->arena, graph->values.count, sizeof *self->edges);
    if (!self->edges)
        return KILN_ERROR_MEMORY;
    kn_pb_mark mark = kn_pb_begin_pinned(out, AIR_MODEL_GRAPH);
    kn_pb_put_text(out, AIR_GRAPH_NAME, graph_name(graph));
    for (size_t i = 0; i < graph->inputs.count; i++)
        KN_TRY(put_input(self, i));
    for (size_t i = 0; i < graph->nodes.count; i++)
        KN_TRY(put_node(self, &self->drafts[i]));
    for (size_t i = 0; i < graph->outputs.count; i++)
        kn_pb_put_text(out, AIR_GRAPH_OUTPUT, self->edges[graph->outputs.items[i].value->id]);
    put_names(out, graph);
    kn_pb_end(out, mark);
    for (size_t i = 0; i < KN_COUNT_OF(totals); i++)
        put_attr(out, AIR_MODEL_ATTR, &(kn_air_attr){totals[i], AIR_ATTR_INT});
    put_text_attr(out, AIR_MODEL_ATTR, "target_type", "MINI");
    KN_REQUIRE(kn_pb_size(out) <= KN_PB_MAX_SIZE, KILN_ERROR_UNSUPPORTED,
               "the model takes %" PRIu64 " bytes, and netkiln writes AIR files of at most 2 GB; "
               "use --fp16, or export ONNX, which Huawei's compiler also takes",
               kn_pb_size(out));
    return KILN_OK;
}

static kiln_status write_lowered(exporter *self, kn_writer *writer) {
    KN_TRY(kn_air_draft_all(self->graph, &self->arena, &self->drafts));
    KN_TRY(put_model(self));
    KN_TRY(KN_NOTE(&writer->notes,
                   "the file was not tried on Huawei's compiler (atc --framework=1); if that "
                   "refuses it, export ONNX with --opset 11 to 21 and use atc --framework=5"));
    return kn_pb_send(&self->out, writer);
}

kiln_status kn_air_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer) {
    (void)options;
    KN_REQUIRE(graph->states.count == 0, KILN_ERROR_UNSUPPORTED,
               "the model assigns to '%s', and netkiln writes no states to AIR; export it as "
               ".mindir",
               graph->inputs.items[kn_graph_plain_inputs(graph)]->name);
    exporter self = {0};
    KN_TRY(kn_air_lower(graph, &self.graph));
    kiln_status status = write_lowered(&self, writer);
    kn_pb_free(&self.out);
    kn_arena_free(&self.arena);
    kn_graph_release(self.graph);
    return status;
}
