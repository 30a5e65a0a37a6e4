"""The structure of ONNX files: what is read, what is written and what is refused."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_support import MODES, Builder, assert_agree, export, run_ort, try_run


def test_every_spelling_of_a_constant(netkiln, tmp_path):
    b, expected = Builder(17), {}
    b.output("Relu", b.input(2))
    expected["Relu0"] = np.maximum(b.feeds["x0"], 0)
    for name in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]:
        array = np.array([[0, 1, -2], [100, -100, 1 << 33 if name[-1] == "8" else 7]]).astype(name)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        typed = helper.make_tensor(f"typed_{name}", dtype, array.shape, array)
        assert not typed.raw_data
        b.initializers.append(typed)
        b.outputs.append(typed.name)
        expected[typed.name] = array
        expected[b.output("Constant", value=numpy_helper.from_array(array))] = array
    expected[b.output("Constant", value_float=0.0)] = np.array(0, np.float32)
    expected[b.output("Constant", value_floats=[1.5, -2.0])] = np.array([1.5, -2], np.float32)
    expected[b.output("Constant", value_int=-3)] = np.array(-3)
    expected[b.output("Constant", value_ints=[4, -5])] = np.array([4, -5])
    path = b.save(tmp_path)
    assert_agree(try_run(netkiln, path, b.feeds, tmp_path), expected)
    assert_agree(run_ort(export(netkiln, path), b.feeds), expected)


def test_unsorted_nodes_and_weights_listed_as_inputs(netkiln, tmp_path):
    b = Builder(9)
    b.output("Tanh", b.node("Add", b.node("Relu", b.input(2, 3)), b.random(3)))
    b.nodes.reverse()
    b.inputs.append(helper.make_tensor_value_info("w0", TensorProto.FLOAT, [3]))
    b.initializers.append(helper.make_tensor("unused", TensorProto.STRING, [1], [b"text"]))
    path = b.save(tmp_path)
    assert_agree(try_run(netkiln, path, b.feeds, tmp_path), run_ort(path, b.feeds))


def test_placeholder_dimensions_need_not_be_equal(netkiln, tmp_path):
    b = Builder(13)
    b.output("Relu", b.feed(b.random(2, 3, 4, 5), ["?", "?", -1, None]))
    actual = try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path)
    assert_agree(actual, {"Relu0": np.maximum(b.feeds["x0"], 0)})


def test_outputs_that_are_inputs_constants_or_one_value(netkiln, tmp_path):
    b = Builder(17)
    x = b.input("batch", 3)
    y = b.output("Relu", x)
    b.output("Dropout", y)
    b.output("Dropout", x)
    b.outputs += [x, b.constant(b.random(2))]
    path = b.save(tmp_path)
    expected = run_ort(path, b.feeds)
    for mode in MODES:
        assert_agree(try_run(netkiln, path, b.feeds, tmp_path, "--mode", mode), expected)
    assert_agree(run_ort(export(netkiln, path), b.feeds), expected)


@pytest.mark.parametrize("opset", [None, *range(11, 22)])
def test_an_export_keeps_names_metadata_and_weights(netkiln, tmp_path, opset):
    b = Builder(17)
    weights = b.random(300, 70)
    b.output("Relu", b.node("MatMul", b.input("batch", 300), weights))
    for node in b.nodes:
        node.name = "层"
    model = b.model()
    helper.set_model_props(model, {"author": "é\nè", "empty": ""})
    onnx.save(model, tmp_path / "model.onnx")
    path = export(netkiln, tmp_path / "model.onnx", *(["--opset", opset] if opset else []))

    model = onnx.load(path)
    assert [item.version for item in model.opset_import] == [opset or 17]
    assert model.ir_version == helper.find_min_ir_version_for(model.opset_import)
    assert {item.key: item.value for item in model.metadata_props}.items() >= {
        ("author", "é\nè"),
        ("empty", ""),
    }
    assert [node.name for node in model.graph.node] == ["层", "层_2"]
    assert [helper.printable_value_info(port) for port in model.graph.output] == [
        "%Relu1[FLOAT, batchx70]"
    ]
    assert [tensor.name for tensor in model.graph.initializer] == ["w0"]
    assert path.read_bytes().index(weights.tobytes()) % 64 == 0


def dilated_average(b):
    b.output("AveragePool", b.input(1, 2, 7, 7), kernel_shape=[2, 2], dilations=[2, 2])


def computed_axes(b):
    b.output("ReduceMean", b.input(2, 3), b.feed(np.array([1])))


def literal_zero(b):
    b.output("Reshape", b.input(2, 0), np.array([0, 5]), allowzero=1)


@pytest.mark.parametrize(
    ("fill", "needed"),
    [(dilated_average, 19), (computed_axes, 18), (literal_zero, 14)],
)
def test_an_opset_that_is_too_old_names_one_that_works(netkiln, tmp_path, fill, needed):
    b = Builder(21)
    fill(b)
    path, target = b.save(tmp_path), tmp_path / "old.onnx"
    result = netkiln("export", path, "-o", target, "--opset", needed - 1, expect=1)
    assert f"ask for opset {needed}" in result.stderr
    assert not target.exists()
    exported = export(netkiln, path, "--opset", needed)
    assert_agree(run_ort(exported, b.feeds), run_ort(path, b.feeds))


def test_all_unsupported_operators_are_listed_at_once(netkiln, tmp_path):
    b = Builder(17)
    x = b.input(2)
    b.output("Unheard", b.node("Relu", b.node("Unheard", x)))
    b.output("Relu", x, domain="com.example")
    path = b.save(tmp_path)
    message = try_run(netkiln, path, b.feeds, tmp_path)
    assert "Unheard in '/Unheard0', '/Unheard2'" in message
    assert "com.example.Relu in '/Relu3'" in message
    document = json.loads(netkiln("inspect", path, "--json").stdout)
    assert [port["name"] for port in document["inputs"]] == ["x0"]
    assert len(document["unsupported"]) == 2


def test_dynamic_quantisation_may_mix_the_rows_of_a_batch(netkiln, tmp_path):
    b = Builder(17)
    q = b.node("DynamicQuantizeLinear", b.input("N", 8), extra_outputs=["scale", "zero"])
    b.output("DequantizeLinear", q, "scale", "zero")
    path = b.save(tmp_path)
    assert_agree(run_ort(export(netkiln, path), b.feeds), run_ort(path, b.feeds))


def batch_norm(b, **attributes):
    b.output("BatchNormalization", b.input(1, 2, 3), *[b.random(2)] * 4, **attributes)


def extra_output(b):
    b.output("Relu", b.input(4), extra_outputs=["mask"])
    b.outputs.append("mask")


def short_tensor(b):
    b.output("Add", b.input(2), b.random(2))
    b.initializers[0].raw_data = bytes(4)


def no_shape(b):
    b.output("Relu", b.input(2))
    b.inputs[0].type.tensor_type.ClearField("shape")


REFUSALS = [
    (17, lambda b: b.output("Relu", b.input(2), slope=1), "'/Relu0' (Relu): attribute `slope`"),
    (13, lambda b: b.output("Squeeze", b.input(1), axes=[0]), "`axes` is not known at opset 13"),
    (12, lambda b: b.output("Squeeze", b.input(1), np.array([0])), "must be an attribute"),
    (14, lambda b: b.output("Shape", b.input(1), start=1), "`start` is not known at opset 14"),
    (13, lambda b: b.output("HardSwish", b.input(1)), "needs opset 14"),
    (17, lambda b: b.output("Flatten", b.input(1), axis=1.0), "`axis` must be an integer"),
    (17, lambda b: b.output("Concat", b.input(1)), "`axis` is missing"),
    (17, lambda b: b.output("Cast", b.input(1), to=TensorProto.STRING), "string is not supported"),
    (17, lambda b: b.output("Relu", "absent"), "nothing defines 'absent'"),
    (17, lambda b: b.output("Relu", "Relu0"), "depends on its own result"),
    (17, lambda b: b.output("Relu", b.input(1), extra_outputs=["x0"]), "'x0' is defined twice"),
    (17, lambda b: b.output("Dropout", b.input(1), "", np.bool_(True)), "evaluation mode"),
    (6, lambda b: b.output("Relu", b.input(1)), "opset 6"),
    (99, lambda b: b.output("Relu", b.input(1)), "opset 99"),
    (9, lambda b: batch_norm(b, extra_outputs=["a", "b", "c", "d"]), "training mode"),
    (17, extra_output, "'mask' is an extra output of node '/Relu0'"),
    (17, short_tensor, "float32[2] has 4 bytes"),
    (17, no_shape, "input 'x0': the file must give it a shape"),
]


@pytest.mark.parametrize(("opset", "fill", "message"), REFUSALS)
def test_refusals_name_the_cause(netkiln, tmp_path, opset, fill, message):
    b = Builder(opset)
    fill(b)
    assert message in try_run(netkiln, b.save(tmp_path), b.feeds, tmp_path)


def test_a_truncated_model_is_called_truncated(netkiln, tmp_path):
    b = Builder(17)
    b.output("Add", b.input(2), b.random(2))
    path = b.save(tmp_path)
    whole = path.read_bytes()
    opsets = len(b.model().opset_import[0].SerializeToString()) + 2
    for size in [2, 20, len(whole) - opsets, len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "truncated" in try_run(netkiln, path, b.feeds, tmp_path)


SAMPLES_REFUSED = {"super_resolution.onnx": ["opset 1,"]}


def noise_for(port):
    declared = port.type.tensor_type
    shape = [
        dim.dim_value if dim.dim_value > 0 else 64 if axis else 2
        for axis, dim in enumerate(declared.shape.dim)
    ]
    return Builder(0).random(*shape).astype(helper.tensor_dtype_to_np_dtype(declared.elem_type))


def test_real_models_match_onnx_runtime_or_are_refused_by_name(netkiln, samples, tmp_path):
    paths = sorted(samples.glob("*.onnx"))
    assert samples / "mnist_cntk.onnx" in paths
    for path in paths:
        if path.name in SAMPLES_REFUSED:
            message = try_run(netkiln, path, {}, tmp_path)
            assert all(word in message for word in SAMPLES_REFUSED[path.name]), message
            assert json.loads(netkiln("inspect", path, "--json").stdout)["tensors"]
            continue
        graph = onnx.load(path).graph
        weights = {tensor.name for tensor in graph.initializer}
        feeds = {port.name: noise_for(port) for port in graph.input if port.name not in weights}
        expected = run_ort(path, feeds)
        if "fp16" in path.name:
            actual = try_run(netkiln, path, feeds, tmp_path)
            for name, array in expected.items():
                np.testing.assert_allclose(actual[name], array, 0, 1e-2 * np.abs(array).max())
            continue
        exact = expected
        if "yunet" in path.name:  # its scores are near 1e-6, where ONNX Runtime's Sigmoid is coarse
            exact = dict(zip(expected, ReferenceEvaluator(str(path)).run(None, feeds), strict=True))
        for mode in MODES:
            assert_agree(try_run(netkiln, path, feeds, tmp_path, "--mode", mode), exact)
        (tmp_path / path.name).symlink_to(path.resolve())
        assert_agree(run_ort(export(netkiln, tmp_path / path.name), feeds), expected)
