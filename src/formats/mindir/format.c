#include "formats/detect.h"
#include "formats/formats.h"

const kn_format kn_mindir_format = {"mindir", "a MindSpore MindIR model",
                                    "netkiln does not read that format; export the model as ONNX",
                                    .matches = kn_is_mindir};
