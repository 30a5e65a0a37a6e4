#include "results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "table.h"
#include "text.h"

enum { DEFAULT_TOP = 5, MOST_VALUES_SHOWN = 16 };

typedef struct ranked {
    double score;
    size_t index;
} ranked;

static bool is_float(kiln_dtype dtype) {
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT64 || dtype == KILN_FLOAT16 ||
           dtype == KILN_BFLOAT16;
}

/* `values` is `output` as doubles. Integers come from `output` itself, where they are exact. */
static json_t *element_json(const kiln_tensor *output, const double *values, size_t index) {
    kiln_dtype dtype = kiln_tensor_dtype(output);
    if (dtype == KILN_INT64)
        return json_integer(((const int64_t *)kiln_tensor_data(output))[index]);
    if (is_float(dtype) || values[index] > 0x1p53)
        return number_json(values[index]);
    return json_integer((json_int_t)values[index]);
}

static json_t *summarise(const char *name, const kiln_tensor *output, const double *values) {
    size_t count = kiln_tensor_count(output), finite = 0, low = 0, high = 0;
    double sum = 0;
    json_t *shown = count <= MOST_VALUES_SHOWN ? must(json_array()) : json_null();
    for (size_t i = 0; i < count; i++) {
        if (count <= MOST_VALUES_SHOWN)
            append_item(shown, element_json(output, values, i));
        if (!isfinite(values[i]))
            continue;
        low = !finite || values[i] < values[low] ? i : low;
        high = !finite || values[i] > values[high] ? i : high;
        sum += values[i];
        finite++;
    }
    json_t *summary = tensor_json(name, output);
    set_field(summary, "min", finite ? element_json(output, values, low) : json_null());
    set_field(summary, "max", finite ? element_json(output, values, high) : json_null());
    set_field(summary, "mean", finite ? number_json(sum / (double)finite) : json_null());
    set_field(summary, "non_finite", json_integer((json_int_t)(count - finite)));
    set_field(summary, "values", shown);
    return summary;
}

size_t class_count(const kiln_tensor *output) {
    int rank = kiln_tensor_rank(output);
    const int64_t *dims = kiln_tensor_dims(output);
    if (rank == 0 || !kiln_tensor_count(output) || !is_float(kiln_tensor_dtype(output)))
        return 0;
    for (int axis = 2; axis < rank; axis++)
        if (dims[axis] != 1)
            return 0;
    int64_t classes = dims[rank > 1];
    return classes > 1 ? (size_t)classes : 0;
}

bool labels_fit(const kiln_model *model, size_t classes) {
    return kiln_model_label(model, classes - 1) && !kiln_model_label(model, classes);
}

/* The margin admits a softmax that was rounded to 16 bits. */
static bool are_probabilities(const double *values, size_t rows, size_t classes) {
    for (size_t row = 0; row < rows; row++) {
        double sum = 0;
        for (size_t i = 0; i < classes; i++, values++) {
            if (!(*values >= 0 && *values <= 1))
                return false;
            sum += *values;
        }
        if (fabs(sum - 1) > 5e-3)
            return false;
    }
    return true;
}

static int compare_ranked(const void *a, const void *b) {
    const ranked *left = a, *right = b;
    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    return left->index < right->index ? -1 : 1;
}

static json_t *rank_row(const kiln_model *model, const double *scores, size_t classes, size_t top,
                        bool needs_softmax) {
    ranked *order = must(calloc(classes, sizeof *order));
    for (size_t i = 0; i < classes; i++)
        order[i] = (ranked){scores[i], i};
    qsort(order, classes, sizeof *order, compare_ranked);
    double sum = 0;
    for (size_t i = 0; needs_softmax && i < classes; i++)
        sum += exp(scores[i] - order[0].score);

    json_t *best = must(json_array());
    for (size_t i = 0; i < top && i < classes; i++) {
        double share = needs_softmax ? exp(order[i].score - order[0].score) / sum : order[i].score;
        const char *label =
            labels_fit(model, classes) ? kiln_model_label(model, order[i].index) : NULL;
        append_item(best, json_pack("{sI so so}", "index", (json_int_t)order[i].index, "label",
                                    text_json(label), "probability", number_json(share)));
    }
    free(order);
    return best;
}

/* One list for each row of the batch; null if the output does not hold class scores. An embedding
 * has the shape of logits, so the shape alone is not enough. */
static json_t *rank_classes(const kiln_model *model, const kiln_tensor *output,
                            const double *values, int top) {
    size_t classes = class_count(output), count = kiln_tensor_count(output);
    if (!classes)
        return json_null();
    for (size_t i = 0; i < count; i++)
        if (isnan(values[i]) || values[i] == INFINITY) /* minus infinity masks a class */
            return json_null();
    const char *name = kiln_model_output(model, 0)->name;
    /* A sigmoid's do not sum to 1, so only the name tells. */
    bool probabilities =
        strcmp(name, "probabilities") == 0 || are_probabilities(values, count / classes, classes);
    if (!top && !probabilities && !kiln_model_label(model, 0) && !strcasestr(name, "logit"))
        return json_null();
    json_t *rows = must(json_array());
    for (size_t start = 0; start < count; start += classes)
        append_item(rows, rank_row(model, values + start, classes, top ? (size_t)top : DEFAULT_TOP,
                                   !probabilities));
    return rows;
}

exit_status describe_results(const engine *self, int top, json_t *document) {
    json_t *outputs = json_array();
    set_field(document, "outputs", outputs);
    for (size_t i = 0; i < kiln_model_output_count(self->model); i++) {
        kiln_tensor *output = self->outputs[i], *doubles;
        TRY(check(kiln_tensor_cast(output, KILN_FLOAT64, &doubles)));
        const double *values = kiln_tensor_data(doubles);
        append_item(outputs, summarise(kiln_model_output(self->model, i)->name, output, values));
        if (i == 0)
            set_field(document, "top", rank_classes(self->model, output, values, top));
        kiln_tensor_release(doubles);
    }
    return EXIT_DONE;
}

static void print_ranking(const json_t *best, int indent) {
    table rows = {.alignment = "rl", .indent = indent};
    for (size_t i = 0; i < json_array_size(best); i++) {
        const json_t *entry = json_array_get(best, i);
        const char *label = string_field(entry, "label");
        table_cell(&rows, "%.2f%%", 100 * number_field(entry, "probability"));
        if (*label)
            table_cell(&rows, "%s (%.0f)", label, number_field(entry, "index"));
        else
            table_cell(&rows, "class %.0f", number_field(entry, "index"));
    }
    table_print(&rows);
}

static void print_summary(const json_t *output) {
    print_line("  %s: %s %s", string_field(output, "name"), string_field(output, "dtype"),
               shape_text(json_object_get(output, "shape")).text);
    if (json_array_size(json_object_get(output, "values")))
        print_line("    values %s", value_text(json_object_get(output, "values")).text);
    else if (json_is_number(json_object_get(output, "min")))
        print_line("    min %s, max %s, mean %s", value_text(json_object_get(output, "min")).text,
                   value_text(json_object_get(output, "max")).text,
                   value_text(json_object_get(output, "mean")).text);
    if (number_field(output, "non_finite") > 0)
        print_line("    NaN or infinite: %.0f", number_field(output, "non_finite"));
}

void print_results(const json_t *document) {
    print_line("%s", string_field(document, "input"));
    const json_t *top = json_object_get(document, "top");
    size_t rows = json_array_size(top);
    for (size_t row = 0; row < rows; row++) {
        if (rows > 1)
            print_line("  row %zu", row);
        print_ranking(json_array_get(top, row), rows > 1 ? 4 : 2);
    }
    const json_t *outputs = json_object_get(document, "outputs");
    for (size_t i = rows ? 1 : 0; i < json_array_size(outputs); i++)
        print_summary(json_array_get(outputs, i));
}
