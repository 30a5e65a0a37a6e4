/* What narrowing and widening share. */
#include "passes/float16.h"

#include <stdio.h>
#include <string.h>

#include "graph/control.h"

bool kn_op_is_among(const kn_op *op, const char *names) {
    size_t length = strlen(op->name);
    for (const char *at = strstr(names, op->name); at; at = strstr(at + 1, op->name))
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

bool kn_graph_has_float16(const kn_graph *graph) {
    for (size_t i = 0; i < graph->values.count; i++)
        if (graph->values.items[i]->type.dtype == KILN_FLOAT16)
            return true;
    for (size_t i = 0; graph->nesting && i < graph->nodes.count; i++)
        for (int j = 0; j < kn_node_body_count(graph->nodes.items[i]); j++)
            if (kn_graph_has_float16(kn_node_body(graph->nodes.items[i], j)))
                return true;
    return false;
}

kn_value *kn_before_cast(const kn_value *value, kiln_dtype dtype) {
    const kn_node *cast = value->producer;
    bool fits = cast && cast->op->code == KN_OP_CAST && cast->inputs[0]->type.dtype == dtype;
    return fits ? cast->inputs[0] : NULL;
}

/* `made` has each Cast of the target under its input and type, and each converted constant under
 * its tensor. */
typedef struct key {
    char text[48];
} key;

static key key_of(const void *source, kiln_dtype dtype) {
    key result;
    (void)snprintf(result.text, sizeof result.text, "%p %d", source, (int)dtype);
    return result;
}

static kiln_status note_made(kn_rewriter *rewriter, const key *name, kn_value *value) {
    if (kn_map_get(&rewriter->made, name->text))
        return KILN_OK;
    const char *kept = kn_arena_strdup(&rewriter->scratch, name->text);
    return kept ? kn_map_put(&rewriter->made, &rewriter->scratch, kept, value) : KILN_ERROR_MEMORY;
}

static kiln_status add_cast(kn_rewriter *rewriter, kn_value *value, kiln_dtype dtype,
                            kn_value **result) {
    kn_graph *target = rewriter->target;
    for (; rewriter->noted < target->nodes.count; rewriter->noted++) {
        const kn_node *node = target->nodes.items[rewriter->noted];
        if (node->op->code != KN_OP_CAST)
            continue;
        key name = key_of(node->inputs[0], node->outputs[0]->type.dtype);
        KN_TRY(note_made(rewriter, &name, node->outputs[0]));
    }
    *result = kn_map_get(&rewriter->made, key_of(value, dtype).text);
    if (*result)
        return KILN_OK;
    const char *name =
        kn_arena_printf(&rewriter->scratch, "%s.%s", value->name, kiln_dtype_name(dtype));
    if (!name)
        return KILN_ERROR_MEMORY;
    return kn_graph_add_node(target, name, &kn_op_cast, &(kn_attrs){.to = dtype}, &value, 1,
                             result);
}

static kiln_status convert_tensor(kiln_tensor *source, kiln_dtype dtype, kiln_tensor **result) {
    if (source->type.dtype != KILN_FLOAT32 || dtype != KILN_FLOAT16)
        return kiln_tensor_cast(source, dtype, result);
    kn_type type = source->type;
    type.dtype = dtype;
    KN_TRY(kn_tensor_new(&type, result));
    const kn_unaligned_float *from = source->data;
    uint16_t *to = (*result)->data;
    for (size_t i = 0, count = kn_type_count(&type); i < count; i++)
        to[i] = kn_float16_from_float(from[i]);
    kn_tensor_evict(source);
    return KILN_OK;
}

kiln_status kn_convert_value(kn_rewriter *rewriter, kn_conversions *conversions, kn_value *value,
                             kiln_dtype dtype, kn_value **converted) {
    if (!value->constant)
        return add_cast(rewriter, value, dtype, converted);
    key name = key_of(value->constant, dtype);
    *converted = kn_map_get(&rewriter->made, name.text);
    if (*converted)
        return KILN_OK;
    kiln_tensor *tensor = kn_map_get(&conversions->tensors, name.text);
    if (!tensor) { /* the source is held too, or its address could come back as another's */
        kn_arena *arena = &conversions->arena;
        const char *kept = kn_arena_strdup(arena, name.text);
        KN_TRY(kept ? kn_tensor_give(arena, kiln_tensor_retain(value->constant))
                    : KILN_ERROR_MEMORY);
        KN_TRY(convert_tensor(value->constant, dtype, &tensor));
        KN_TRY(kn_tensor_give(arena, tensor));
        KN_TRY(kn_map_put(&conversions->tensors, arena, kept, tensor));
    }
    KN_TRY(kn_graph_add_constant(rewriter->target, value->name, tensor, converted));
    return note_made(rewriter, &name, *converted);
}

kiln_status kn_rewrite_retyped(kn_rewriter *rewriter, const kn_node *node,
                               kn_value *const *inputs) {
    const kn_node *added;
    KN_TRY(kn_graph_append(rewriter->target, node->name, node->op, &node->attrs, inputs,
                           node->input_count, &added));
    for (int i = 0; i < node->output_count; i++) {
        const kn_value *old = node->outputs[i];
        kn_value *result = added->outputs[i];
        KN_TRY(kn_graph_rename(rewriter->target, result, old->name));
        if (result->type.dtype != old->type.dtype)
            KN_TRY(add_cast(rewriter, result, old->type.dtype, &result));
        kn_rewrite_map(rewriter, old, result);
    }
    return KILN_OK;
}

kiln_status kn_rewrite_and_sweep(const kn_graph *source, kn_rule *rule, void *context,
                                 kn_graph **target) {
    kn_graph *draft;
    *target = NULL;
    KN_TRY(kn_rewrite(source, &(kn_rewrite_options){rule, context}, &draft));
    kiln_status status = kn_rewrite(draft, &(kn_rewrite_options){0}, target);
    kn_graph_release(draft);
    return status;
}
