/* A model's graph as text, or as a drawing. */
#include "base/util.h"
#include "graph/print.h"
#include "model/model.h"
#include "netkiln/program.h"
#include "passes/passes.h"

static const struct {
    const char *title;
    kn_pass *run;
} passes[] = {
    {"after fold_constants", kn_fold_constants},
    {"after fold_batch_norm", kn_fold_batch_norm},
};

static kiln_status show(const kn_graph *graph, const char *title, const kiln_graph_options *options,
                        kn_buffer *text) {
    if (options->dot)
        return kn_graph_draw(graph, options->passes ? title : "", text);
    if (options->passes)
        kn_buffer_printf(text, "%s// %s\n", text->size ? "\n" : "", title);
    return kn_graph_print(graph, text);
}

static kiln_status show_all(const kn_graph *graph, const kiln_graph_options *options,
                            kn_arena *arena, kn_buffer *text) {
    KN_TRY(show(graph, "after specialize", options, text));
    for (size_t i = 0; options->passes && i < KN_COUNT_OF(passes); i++) {
        kn_graph *next;
        KN_TRY(passes[i].run(graph, &next));
        KN_TRY(kn_arena_defer(arena, kn_graph_release, next));
        KN_TRY(show(next, passes[i].title, options, text));
        graph = next;
    }
    return KILN_OK;
}

kiln_status kiln_model_graph(const kiln_model *model, const kiln_graph_options *options,
                             char **text) {
    KN_REQUIRE_ARGUMENT(text);
    *text = NULL;
    KN_REQUIRE_ARGUMENT(model);
    kiln_graph_options given;
    KN_TRY(kn_options_read(&given, sizeof given, options));
    kn_arena arena = {0};
    kn_buffer buffer = {0};
    kiln_status status = show_all(model->graph, &given, &arena, &buffer);
    kn_arena_free(&arena);
    if (status == KILN_OK)
        *text = buffer.data;
    else
        kn_buffer_free(&buffer);
    return status;
}
