/* Paddle's inference models: a program, and its weights in a file beside it. */
#ifndef KN_FORMATS_PADDLE_PADDLE_H
#define KN_FORMATS_PADDLE_PADDLE_H

#include "formats/formats.h"

kiln_status kn_paddle_read(kn_file *file, kn_graph **graph);
kiln_status kn_paddle_outline(kn_file *file, kn_arena *arena, kn_outline *outline);

#endif
