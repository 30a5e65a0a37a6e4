/* What a file says of itself, without building its graph. */
#include "formats/onnx/onnx.h"
#include "formats/onnx/opsets.h"

kiln_status kn_onnx_list_unsupported(const kn_onnx_model *model, kn_arena *arena,
                                     kn_outline *outline) {
    for (size_t i = 0; i < model->nodes.count; i++) {
        const kn_onnx_node *node = model->nodes.items[i];
        if (kn_onnx_is_supported(node->op))
            continue;
        bool is_function = kn_map_get(&model->function_names, node->op);
        KN_TRY(kn_unsupported_add(&outline->unsupported, arena, node->name, "%s%s", node->op,
                                  is_function ? " (a local function)" : ""));
    }
    return KILN_OK;
}

static kiln_status add_tensor(const char *name, const kn_onnx_tensor *tensor, kn_arena *arena,
                              kn_outline *outline) {
    kn_declared declared = {name, {kn_onnx_dtype(tensor->dtype), KN_RANK_UNKNOWN}};
    kn_type shape;
    if (kn_type_make(KILN_UINT8, (int64_t)tensor->rank, tensor->dims, &shape) == KILN_OK) {
        shape.dtype = declared.type.dtype;
        declared.type = shape;
    }
    return KN_PUSH(arena, &outline->tensors, declared);
}

/* Some exporters write every weight as a Constant node. */
static kiln_status list_tensors(const kn_onnx_model *model, kn_arena *arena, kn_outline *outline) {
    for (size_t i = 0; i < model->initializers.count; i++)
        KN_TRY(add_tensor(model->initializers.items[i]->name, model->initializers.items[i], arena,
                          outline));
    for (size_t i = 0; i < model->nodes.count; i++) {
        const kn_onnx_node *node = model->nodes.items[i];
        if (strcmp(node->op, "Constant") != 0 || node->outputs.count != 1)
            continue;
        kn_onnx_tensor tensor;
        kiln_status status = kn_onnx_parse_constant(node, arena, &tensor);
        if (status == KILN_ERROR_UNSUPPORTED)
            continue;
        KN_TRY_IN(status, KN_NODE_FORMAT, node->name, node->op);
        KN_TRY(add_tensor(node->outputs.items[0], &tensor, arena, outline));
    }
    return KILN_OK;
}

kiln_status kn_onnx_outline(kn_file *file, kn_arena *arena, kn_outline *outline) {
    kn_onnx_model model;
    KN_TRY(kn_onnx_parse(file, arena, &model));
    outline->symbols = model.symbols;
    outline->node_count = model.nodes.count;
    outline->opset = model.opset;
    outline->producer = model.producer;
    for (size_t i = 0; i < model.inputs.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->inputs, model.inputs.items[i]));
    for (size_t i = 0; i < model.outputs.count; i++)
        KN_TRY(KN_PUSH(arena, &outline->outputs, model.outputs.items[i]));
    KN_TRY(list_tensors(&model, arena, outline));
    return kn_onnx_list_unsupported(&model, arena, outline);
}
