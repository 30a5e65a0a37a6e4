#include "formats/detect.h"
#include "formats/mindir/mindir.h"

const kn_format kn_mindir_format = {"mindir",
                                    "a MindSpore MindIR model",
                                    .extension = ".mindir",
                                    .matches = kn_is_mindir,
                                    .read_graph = kn_mindir_read,
                                    .read_outline = kn_mindir_outline,
                                    .write_graph = kn_mindir_write};
