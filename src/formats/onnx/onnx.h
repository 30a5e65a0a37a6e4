/* ONNX files: the functions behind their row in formats.c. */
#ifndef KN_FORMATS_ONNX_ONNX_H
#define KN_FORMATS_ONNX_ONNX_H

#include "formats/formats.h"

kiln_status kn_onnx_read(kn_file *file, kn_graph **graph);
kiln_status kn_onnx_outline(kn_file *file, kn_arena *arena, kn_outline *outline);
kiln_status kn_onnx_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer);

/* The names of the files that hold the model's external data, relative to its folder. */
kiln_status kn_onnx_list_side_files(const kn_file *file, kn_arena *arena, kn_side_names *names);

#endif
