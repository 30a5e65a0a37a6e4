/* MindSpore's MindIR: the functions of its row in the format table. */
#ifndef KN_FORMATS_MINDIR_MINDIR_H
#define KN_FORMATS_MINDIR_MINDIR_H

#include "formats/formats.h"

kiln_status kn_mindir_read(kn_file *file, kn_graph **graph);
kiln_status kn_mindir_outline(kn_file *file, kn_arena *arena, kn_outline *outline);
kiln_status kn_mindir_write(const kn_graph *graph, kn_write_options *options, kn_writer *writer);

#endif
