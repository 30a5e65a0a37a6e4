"""Building small ONNX models, and running them in netkiln and in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

MODES = ["fast", "exact", "eager", "reference"]


class Builder:
    """A model in the making. Arrays given to `node` become initializers."""

    def __init__(self, opset):
        self.opset = opset
        self.rng = np.random.default_rng(opset)
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self.feeds = {}

    def random(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def feed(self, array, shape=None):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape or array.shape))
        return name

    def input(self, *shape):
        """Seeded noise. A named dimension gets the size 3."""
        return self.feed(self.random(*(3 if isinstance(d, str) else d for d in shape)), shape)

    def constant(self, array):
        name = f"w{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op, *inputs, extra_outputs=(), **attributes):
        name = f"{op}{len(self.nodes)}"
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [name, *extra_outputs]
        self.nodes.append(helper.make_node(op, names, outputs, f"/{name}", **attributes))
        return name

    def output(self, op, *inputs, **attributes):
        self.outputs.append(self.node(op, *inputs, **attributes))
        return self.outputs[-1]

    def with_axes(self, op, since, x, axes, **attributes):
        """A node whose axes are an input from opset `since` on, and an attribute before."""
        if self.opset >= since:
            return self.node(op, x, np.array(axes, np.int64), **attributes)
        return self.node(op, x, axes=axes, **attributes)

    def model(self):
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, folder):
        onnx.save(self.model(), folder / "model.onnx")
        return folder / "model.onnx"


def run_ort(path, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def try_run(netkiln, path, feeds, folder, *options):
    """The outputs, or the message of a refusal."""
    np.savez(folder / "in.npz", **feeds)
    result = netkiln(
        "run", path, folder / "in.npz", "-o", folder / "out.npz", *options, expect=None
    )
    assert result.returncode in (0, 1), result.stderr
    if result.returncode:
        return result.stderr
    with np.load(folder / "out.npz") as archive:
        return dict(archive)


def assert_agree(actual, expected):
    """netkiln's promise: max |a - b| / max |b| is at most 1e-4, and integers are equal."""
    assert not isinstance(actual, str), actual
    assert list(actual) == list(expected)
    for name, array in expected.items():
        bound = 1e-4 * float(np.abs(array).max(initial=0)) if array.dtype.kind == "f" else 0
        if bound:
            np.testing.assert_allclose(actual[name], array, 0, bound, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], array, name, strict=True)


def export(netkiln, source, *options):
    """Exports beside `source`, and has the result checked by ONNX."""
    target = source.with_name("exported.onnx")
    netkiln("export", source, "-o", target, *options)
    onnx.checker.check_model(target, full_check=True)
    return target
