#include "inputs.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "destination.h"
#include "text.h"

/* Takes `problem`. */
static void append_file(input_list *list, const char *path, char *problem) {
    if (list->count == list->capacity) {
        list->capacity = list->capacity ? 2 * list->capacity : 16;
        list->files = must(reallocarray(list->files, list->capacity, sizeof *list->files));
    }
    list->files[list->count++] = (input_file){must(strdup(path)), problem};
}

static bool has_image_extension(const char *name) {
    return has_extension(name, ".jpg") || has_extension(name, ".jpeg") ||
           has_extension(name, ".png");
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

/* By bytes, so that the order is the same in every locale. */
static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

/* Links to folders are not followed, since they can form a loop. */
static void add_folder(input_list *list, const char *folder, size_t *skipped) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, compare_names);
    if (count < 0) {
        append_file(list, folder, formatted("cannot list %s: %s", folder, strerror(errno)));
        return;
    }
    const char *separator = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        char *path = formatted("%s%s%s", folder, separator, entries[i]->d_name);
        struct stat info;
        if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode))
            add_folder(list, path, skipped);
        else if (has_image_extension(entries[i]->d_name))
            append_file(list, path, NULL);
        else
            ++*skipped;
        free(path);
        free(entries[i]);
    }
    free(entries);
}

void add_input(input_list *list, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISDIR(info.st_mode)) {
        append_file(list, path, NULL);
        return;
    }
    size_t before = list->count, skipped = 0;
    add_folder(list, path, &skipped);
    if (list->count == before)
        append_file(list, path, formatted("the folder %s holds no .jpg, .jpeg or .png file", path));
    else if (skipped)
        note("%s: skipped %zu file%s not named .jpg, .jpeg or .png", path, skipped,
             plural(skipped));
}

void free_inputs(input_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->files[i].path);
        free(list->files[i].problem);
    }
    free(list->files);
}

typedef enum file_kind { IMAGE, ARRAYS } file_kind;

static exit_status recognise(const char *path, file_kind *kind) {
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode)) /* opening a pipe could wait forever */
        return FAIL(EXIT_BAD_INPUT, "cannot read %s: it is not a regular file", path);
    FILE *file = fopen(path, "rb");
    if (!file)
        return FAIL(EXIT_BAD_INPUT, "cannot open %s: %s", path, strerror(errno));
    char start[6] = {0};
    size_t size = fread(start, 1, sizeof start, file);
    fclose(file);
    if (size == 0)
        return FAIL(EXIT_BAD_INPUT, "%s is empty", path);
    *kind = memcmp(start, "\x93NUMPY", 6) == 0 || memcmp(start, "PK", 2) == 0 ? ARRAYS : IMAGE;
    return EXIT_DONE;
}

/* NumPy makes float64 unless told otherwise, so that one type is converted. The session refuses
 * any other mismatch. */
static exit_status adopt_array(engine *self, size_t index, kiln_tensor *array, const char *path) {
    const kiln_port *port = kiln_model_input(self->model, index);
    bool narrower =
        port->dtype == KILN_FLOAT32 || port->dtype == KILN_FLOAT16 || port->dtype == KILN_BFLOAT16;
    if (kiln_tensor_dtype(array) != KILN_FLOAT64 || !narrower) {
        self->inputs[index] = kiln_tensor_retain(array);
        return EXIT_DONE;
    }
    note("%s: converted float64 to %s for input '%s'", path, kiln_dtype_name(port->dtype),
         port->name);
    return check(kiln_tensor_cast(array, port->dtype, &self->inputs[index]));
}

static short_text array_names(const kiln_dict *arrays) {
    json_t *names = must(json_array());
    for (size_t i = 0; i < kiln_dict_count(arrays); i++)
        append_item(names, text_json(kiln_dict_name(arrays, i)));
    short_text text = value_text(names);
    json_decref(names);
    return text;
}

static exit_status adopt_arrays(engine *self, const kiln_dict *arrays, const char *path) {
    size_t count = kiln_dict_count(arrays);
    if (count == 1 && !*kiln_dict_name(arrays, 0)) {
        if (self->input_count != 1)
            return FAIL(EXIT_BAD_INPUT,
                        "%s holds one array, but the model has %zu inputs: "
                        "give a .npz file keyed by input name",
                        path, self->input_count);
        return adopt_array(self, 0, kiln_dict_tensor(arrays, 0), path);
    }
    for (size_t i = 0; i < self->input_count; i++) {
        const char *name = kiln_model_input(self->model, i)->name;
        kiln_tensor *array = kiln_dict_find(arrays, name);
        if (!array)
            return FAIL(EXIT_BAD_INPUT, "%s has no array named after the input '%s'; it holds %s",
                        path, name, array_names(arrays).text);
        TRY(adopt_array(self, i, array, path));
    }
    if (count > self->input_count)
        note("%s: ignored %zu array%s named after no input", path, count - self->input_count,
             plural(count - self->input_count));
    return EXIT_DONE;
}

exit_status load_input(engine *self, const input_file *file) {
    engine_clear_inputs(self);
    if (file->problem)
        return FAIL(EXIT_BAD_INPUT, "%s", file->problem);
    file_kind kind;
    TRY(recognise(file->path, &kind));
    if (kind == IMAGE && self->input_count != 1)
        return FAIL(EXIT_BAD_INPUT, "%s: the model has %zu inputs, so it needs a .npz file",
                    file->path, self->input_count);
    if (kind == IMAGE)
        return check(kiln_model_read_image(self->model, file->path, &self->inputs[0]));
    kiln_dict *arrays;
    TRY(check(kiln_dict_load(file->path, &arrays)));
    exit_status status = adopt_arrays(self, arrays, file->path);
    kiln_dict_free(arrays);
    return status;
}
