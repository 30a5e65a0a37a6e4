#include "formats/detect.h"
#include "formats/formats.h"

const kn_format kn_paddle_format = {"paddle", "a Paddle inference model",
                                    "netkiln does not read that format; export the model as ONNX",
                                    .matches = kn_is_paddle_program};

const kn_format kn_pdiparams_format = {
    "pdiparams", "the weights of a Paddle inference model",
    "netkiln does not read that format; export the model as ONNX",
    .matches = kn_is_paddle_parameters};
