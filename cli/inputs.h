/* The INPUT operands of `run`: from paths to tensors. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "source.h"

typedef struct input_file {
    char *path;
    /* For a folder that gave no images, why; otherwise NULL. It is reported in its turn. */
    char *problem;
} input_file;

typedef struct input_list {
    input_file *files;
    size_t count, capacity;
} input_list;

/* Adds a file, or the images in a folder and its subfolders in the order of their names. */
void add_input(input_list *list, const char *path);
void free_inputs(input_list *list);

/* Fills the engine's inputs from an image, a .npy or a .npz file, told apart by content. */
exit_status load_input(engine *self, const input_file *file);

#endif
