#include "model/export_check.h"

kiln_status kn_export_format(const char *path, const kiln_export_options *options,
                             const kn_format **format) {
    KN_TRY(kn_format_for_path(path, format));
    const char *for_graphs = options->expect   ? "--expect"
                             : options->opset  ? "--opset"
                             : options->fp16   ? "--fp16"
                             : options->sample ? "--sample"
                                               : NULL;
    KN_REQUIRE(!options->expect || !options->skip_verify, KILN_ERROR_ARGUMENT,
               "--expect is part of the check, so it cannot go with --no-verify");
    KN_REQUIRE(!options->sample || !options->skip_verify || options->fp16, KILN_ERROR_ARGUMENT,
               "--sample is for the check and for --fp16, so it does nothing with --no-verify");
    KN_REQUIRE((*format)->write_graph || !for_graphs, KILN_ERROR_ARGUMENT,
               "%s would hold weights alone, so %s does not apply", path, for_graphs);
    KN_REQUIRE(!options->opset || *format == &kn_onnx_format, KILN_ERROR_ARGUMENT,
               "%s would be %s, so --opset does not apply", path, (*format)->description);
    return KILN_OK;
}

kiln_status kiln_export_check(const char *path, const kiln_export_options *options,
                              bool *weights_alone) {
    KN_REQUIRE_ARGUMENT(weights_alone);
    *weights_alone = false;
    KN_REQUIRE_ARGUMENT(path);
    kiln_export_options given;
    const kn_format *format;
    KN_TRY(kn_options_read(&given, sizeof given, options));
    KN_TRY(kn_export_format(path, &given, &format));
    *weights_alone = !format->write_graph;
    return KILN_OK;
}
