"""ONNX files small enough that a test can work out their results by hand."""

import onnx
from onnx import TensorProto, helper


def port(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save(path, nodes, inputs, outputs):
    graph = helper.make_graph(nodes, "tiny", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path)
    return path


def unary(path, op, shape, output="y", dtype=TensorProto.FLOAT):
    node = helper.make_node(op, ["x"], [output], name="only")
    return save(path, [node], [port("x", shape, dtype)], [port(output, shape, dtype)])


def sum_and_difference(path):
    """Inputs a and b; outputs sum and difference, which is not their alphabetical order."""
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Sub", ["a", "b"], ["difference"]),
    ]
    a, b, total, difference = (port(name, ["N", 2]) for name in ("a", "b", "sum", "difference"))
    return save(path, nodes, [a, b], [total, difference])
