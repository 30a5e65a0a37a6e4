#include "formats/detect.h"
#include "formats/onnx/onnx.h"

const kn_format kn_onnx_format = {"onnx",
                                  "an ONNX model",
                                  .extension = ".onnx",
                                  .matches = kn_is_onnx,
                                  .read_graph = kn_onnx_read,
                                  .read_outline = kn_onnx_outline,
                                  .write_graph = kn_onnx_write,
                                  .list_side_files = kn_onnx_list_side_files};
