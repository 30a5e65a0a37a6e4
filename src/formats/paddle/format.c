#include "formats/detect.h"
#include "formats/paddle/paddle.h"

const kn_format kn_paddle_format = {"paddle",
                                    "a Paddle inference model",
                                    .extension = ".pdmodel",
                                    .matches = kn_is_paddle_program,
                                    .read_graph = kn_paddle_read,
                                    .read_outline = kn_paddle_outline};

const kn_format kn_pdiparams_format = {
    "pdiparams", "the weights of a Paddle inference model",
    "they have no names without their graph, which is the .json or .pdmodel file that was saved "
    "beside them",
    .matches = kn_is_paddle_parameters};
