"""Seeding a Paddle network, and saving it as an inference model in either encoding."""

import contextlib
import math
import warnings
from unittest import mock

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper

IS_PADDLE_2 = paddle.__version__.startswith("2.")


def seeded_weight(name, shape, gain=2):
    """By Paddle's internal names, in which w_0 of a list is a scale and w_2 a variance."""
    rng = np.random.default_rng([len(name), *name.encode()])
    noise = rng.random(shape, np.float32) * 2 - 1
    if len(shape) > 1:
        inputs = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        return noise * np.float32(math.sqrt(3 * gain / inputs))
    return noise / 5 + (".w_0" in name or ".w_2" in name)


def seeded(make, gain=2):
    with paddle.utils.unique_name.guard():
        paddle.nn.initializer.set_global_initializer(paddle.nn.initializer.Constant())
        try:
            network = make()
        finally:
            paddle.nn.initializer.set_global_initializer(None)
    for tensor in network.state_dict().values():
        tensor.set_value(seeded_weight(tensor.name, tuple(tensor.shape), gain))
    network.eval()
    return network


def forward(network, x):
    with paddle.no_grad():
        results = network(paddle.to_tensor(x))
    return [y.numpy() for y in (results if isinstance(results, list) else [results])]


def old_operator(name, **attributes):
    def append(*inputs, **_):
        helper = LayerHelper(name)
        result = helper.create_variable_for_type_inference(inputs[0].dtype)
        slots = dict(zip("XY", [x for x in inputs if hasattr(x, "dtype")], strict=False))
        helper.append_op(type=name, inputs=slots, outputs={"Out": result}, attrs=attributes)
        return result

    return append


@contextlib.contextmanager
def old_encoding(network):
    """Paddle 3.3 still writes a .pdmodel, but many of its functions can no longer be traced into
    one. This restores those that the OCR networks use."""
    for layer in network.sublayers():
        if hasattr(layer, "_dropout_state"):
            layer._dropout_state.get_tensor().set(np.zeros(1, np.uint8), paddle.CPUPlace())
    with (
        paddle.pir_utils.DygraphOldIrGuard(),
        mock.patch.object(paddle._C_ops, "matmul", old_operator("matmul_v2")),
        mock.patch.object(paddle._C_ops, "sigmoid", old_operator("sigmoid")),
        mock.patch.object(paddle._C_ops, "gelu", old_operator("gelu", approximate=False)),
    ):
        yield


def save(network, shape, path):
    """The suffix of `path` chooses the encoding. The network cannot run eagerly afterwards."""
    needs_guard = path.suffix == ".pdmodel" and not IS_PADDLE_2
    encoding = old_encoding(network) if needs_guard else contextlib.nullcontext()
    with encoding, warnings.catch_warnings(action="ignore"):
        spec = [paddle.static.InputSpec(shape, name="x")]
        traced = paddle.jit.to_static(network, input_spec=spec, full_graph=True)
        paddle.jit.save(traced, str(path.with_suffix("")))
    assert path.exists()
    return path


def predict(path, inputs):
    """What Paddle's own predictor makes of a saved model."""
    config = paddle.inference.Config(str(path), str(path.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    predictor = paddle.inference.create_predictor(config)
    for x in inputs:
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
        predictor.run()
        names = predictor.get_output_names()
        yield [predictor.get_output_handle(name).copy_to_cpu() for name in names]
