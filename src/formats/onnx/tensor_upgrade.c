/* Reading the operators of tensor algebra that the graph lacks, or spells in another way. */
#include "formats/onnx/translate.h"

static kiln_status read_cast(kn_onnx_draft *self) {
    KN_TRY(kn_onnx_check_dtype((uint64_t)self->attrs.to));
    return kn_onnx_add(self);
}

static kiln_status read_dropout(kn_onnx_draft *self) {
    const kn_value *training = kn_onnx_input(self, 2);
    KN_REQUIRE(!training || (training->constant && kn_type_count(&training->type) == 1 &&
                             kn_load_int(training->type.dtype, training->constant->data, 0) == 0),
               KILN_ERROR_UNSUPPORTED, "`training_mode` is not a constant false, and %s",
               KN_ONNX_NOT_FOR_TRAINING);
    self->outputs[0] = self->inputs[0];
    return KILN_OK;
}

static kiln_status read_split(kn_onnx_draft *self) {
    self->attrs.split.count = self->output_count;
    return kn_onnx_add(self);
}

const kn_onnx_reading kn_onnx_tensor_readings[] = {
    {"Cast", read_cast},
    {"Dropout", read_dropout, 1, 3},
    {"Split", read_split},
    {0},
};
