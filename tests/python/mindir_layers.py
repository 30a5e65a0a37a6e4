"""ONNX models whose layers MindSpore has no direct operator for, on fixed and dynamic sizes."""

import numpy as np
import onnx
import onnx.parser
import seeded
from onnx import numpy_helper
from onnx_support import Builder, run_ort


def ort_runs(path, batches):
    """ONNX Runtime's outputs for the file's one input."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    (name,) = (port.name for port in graph.input if port.name not in weights)
    return [([x], list(run_ort(path, {name: x}).values())) for x in batches]


def pools(model, x):
    for ceil_mode in (0, 1):
        for kernel, stride, pads in [(3, 2, [1] * 4), (2, 3, [0, 1, 1, 0]), (4, 2, [2, 0, 1, 3])]:
            window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads}
            model.output("MaxPool", x, ceil_mode=ceil_mode, **window)
            for counts in (0, 1):
                model.output(
                    "AveragePool", x, ceil_mode=ceil_mode, count_include_pad=counts, **window
                )
    for op in ("MaxPool", "AveragePool"):
        model.output(op, x, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER")


def convolutions(model, x):
    w = model.random(2, 2, 3, 2)
    model.output("Conv", x, w, strides=[2, 3], auto_pad="SAME_UPPER")
    model.output("Conv", x, w, model.random(2), pads=[2, 0, 1, 1], dilations=[2, 1])
    model.output("ConvTranspose", x, w, model.random(2), strides=[2, 2])
    model.output(
        "ConvTranspose", x, w, strides=[3, 2], pads=[1, 0, 2, 1], output_padding=[2, 1], group=2
    )
    for mode in ("nearest", "linear"):
        model.output("Resize", x, "", np.array([1, 1, 2, 3], "f4"), mode=mode)


def products(model, x):
    rows = model.node("Reshape", x, np.array([0, -1, 2]))
    model.output("MatMul", rows, model.random(2, 5))
    model.output("MatMul", model.random(3, 2), model.node("Transpose", rows, perm=[0, 2, 1]))
    model.output("MatMul", x, model.node("Transpose", x, perm=[0, 1, 3, 2]))
    model.output("MatMul", model.node("Unsqueeze", rows, np.array([1])), model.random(3, 2, 2))
    model.output("Reshape", x, np.array([0, 0, -1]))
    model.output("Expand", model.random(2, 1, 1), model.node("Shape", x))


def loop_that_stacks(model, x):
    body = onnx.parser.parse_graph(
        """body (int64 trip, bool go, float[N,2,H,W] v)
            => (bool again, float[N,2,H,W] w, float[N,2,H,W] s) {
            again = Identity(go)
            w = Mul(v, scale)
            s = Neg(w)
        }"""
    )
    model.initializers.append(numpy_helper.from_array(model.random(2, 1, 1), "scale"))
    model.output("Loop", np.array(3), "", x, body=body, extra_outputs=["stacked"])
    model.outputs.append("stacked")


def recurrent(model, x):
    steps = model.node("ReduceMean", x, np.array([3]), keepdims=0)
    steps = model.node("Transpose", steps, perm=[2, 0, 1])
    weights = [model.random(2, 12, 2), model.random(2, 12, 3), model.random(2, 24)]
    model.output(
        "LSTM", steps, *weights, direction="bidirectional", hidden_size=3, extra_outputs=["h", "c"]
    )
    model.outputs += ["h", "c"]


BUILDERS = [pools, convolutions, products, loop_that_stacks, recurrent]


def export(netkiln, build, folder):
    """Gives each MindIR file with its runs, as inputs and the outputs of ONNX Runtime."""
    model = Builder(19)
    build(model, model.input("N", 2, "H", "W"))
    source = model.save(folder)
    runs = ort_runs(source, map(seeded.images, [(1, 2, 7, 8), (3, 2, 10, 9)]))
    cases = []
    for kind, options, own in (("any", [], runs), ("fixed", ["--shape=1,2,7,8"], runs[:1])):
        path = folder / f"{build.__name__}_{kind}.mindir"
        netkiln("export", source, "-o", path, "--no-verify", *options)
        cases.append((path, own))
    return cases
