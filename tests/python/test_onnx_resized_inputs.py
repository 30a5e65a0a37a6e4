"""Operators that are spelled in others must not bake in the sizes that `--shape` replaces."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_support import assert_agree, run_ort, try_run

CORNERS = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
SCALES = [None, np.float32([1, 1, 1.5, 1.5])]
AFFINE = [np.float32([1, 2]), np.float32([3, 4])]
# The operator, opset, other inputs, attributes, declared shape and replaced shape.
CASES = [
    ("Size", 17, [], {}, (1, 3), (4, 3)),
    ("Resize", 13, SCALES, CORNERS, (1, 1, 5, 5), (2, 1, 5, 5)),
    ("Resize", 13, SCALES, CORNERS, (1, 1, 4, 4), (1, 1, 5, 5)),
    ("Softmax", 11, [], {}, (1, 3, 1, 1), (1, 3, 2, 2)),
    ("Softmax", 11, [], {}, (1, 3, 2, 4), (1, 3, 4, 2)),
    ("Softmax", 11, [], {"axis": 0}, (2, 3), (3, 2)),
    ("Hardmax", 13, [], {}, (2, 3), (2, 7)),
    ("GroupNormalization", 21, AFFINE, {"num_groups": 1}, (1, 2, 2, 4), (3, 2, 4, 2)),
    ("SpaceToDepth", 13, [], {"blocksize": 2}, (1, 2, 2, 4), (1, 2, 4, 2)),
    ("CenterCropPad", 18, [np.int64([2, 2])], {"axes": [2, 3]}, (1, 1, 4, 4), (1, 1, 6, 6)),
    ("ReverseSequence", 17, [np.int64([2])], {}, (3, 1, 2), (5, 1, 2)),
    ("EyeLike", 17, [], {}, (2, 2), (3, 3)),
    ("STFT", 17, [np.array(2), None, np.array(4)], {}, (1, 8, 1), (1, 16, 1)),
    ("Einsum", 17, [np.eye(2, dtype="f")], {"equation": "abc,cd->abd"}, (2, 3, 2), (3, 2, 2)),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_another_shape_gives_what_a_file_of_that_shape_does(netkiln, tmp_path, case):
    op, opset, constants, attributes, declared, replaced = case
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    weights = [numpy_helper.from_array(v, n) for n, v in zip(names, constants, strict=True) if n]

    def save(name, shape):
        node = helper.make_node(op, ["x", *names], ["y"], **attributes)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
        y = helper.make_empty_tensor_value_info("y")
        graph = helper.make_graph([node], "graph", [x], [y], weights)
        opsets = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), tmp_path / name)
        return tmp_path / name

    feeds = {"x": np.random.default_rng(0).standard_normal(replaced, np.float32)}
    shape = ",".join(map(str, replaced))
    actual = try_run(netkiln, save("declared.onnx", declared), feeds, tmp_path, "--shape", shape)
    assert_agree(actual, run_ort(save("replaced.onnx", replaced), feeds))
