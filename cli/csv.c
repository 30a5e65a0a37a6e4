#include "csv.h"

#include <inttypes.h>
#include <stdlib.h>

#include "escape.h"
#include "text.h"

void print_csv_header(void) {
    print_record("input,output,index,label,value,error");
}

static void print_ranking(const char *input, const char *output, const json_t *best) {
    for (size_t i = 0; i < json_array_size(best); i++) {
        const json_t *entry = json_array_get(best, i);
        char *label = for_csv(string_field(entry, "label"));
        print_record("%s,%s,%.0f,%s,%.9g,", input, output, number_field(entry, "index"), label,
                     number_field(entry, "probability"));
        free(label);
    }
}

static exit_status print_elements(const char *input, const char *output, kiln_tensor *tensor) {
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    kiln_tensor *doubles;
    TRY(check(kiln_tensor_cast(tensor, KILN_FLOAT64, &doubles)));
    int digits = dtype == KILN_FLOAT32 || kiln_dtype_size(dtype) < 4 ? 9 : 17;
    for (size_t i = 0; i < kiln_tensor_count(tensor); i++) {
        if (dtype == KILN_INT64)
            print_record("%s,%s,%zu,,%" PRId64 ",", input, output, i,
                         ((int64_t *)kiln_tensor_data(tensor))[i]);
        else
            print_record("%s,%s,%zu,,%.*g,", input, output, i, digits,
                         ((double *)kiln_tensor_data(doubles))[i]);
    }
    kiln_tensor_release(doubles);
    return EXIT_DONE;
}

exit_status print_csv(const engine *source, const json_t *document) {
    char *input = for_csv(string_field(document, "input")),
         *error = for_csv(string_field(document, "error"));
    const json_t *top = json_object_get(document, "top");
    exit_status status = EXIT_DONE;
    if (*error)
        print_record("%s,,,,,%s", input, error);
    for (size_t i = 0; !*error && status == EXIT_DONE && i < source->output_count; i++) {
        char *output = for_csv(kiln_model_output(source->model, i)->name);
        for (size_t row = 0; i == 0 && row < json_array_size(top); row++)
            print_ranking(input, output, json_array_get(top, row));
        if (i > 0 || !json_array_size(top))
            status = print_elements(input, output, source->outputs[i]);
        free(output);
    }
    free(input);
    free(error);
    return status;
}
