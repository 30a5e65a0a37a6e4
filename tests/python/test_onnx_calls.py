"""Functions of the C API become ONNX local functions, which ONNX Runtime runs."""

import ctypes
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import numpy as np
import onnx
import pytest
from onnx_support import assert_agree, run_ort, try_run

FLOAT32, BOOL = 1, 9
CODE = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p, ctypes.POINTER(c_void_p), c_size_t)


class ExportOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("expect", c_char_p), ("opset", ctypes.c_int),
                ("threads", ctypes.c_int))  # fmt: skip


def values(*items):
    return (c_void_p * len(items))(*items), c_size_t(len(items))


class Net:
    def __init__(self, library):
        self.library, self.handle, self.alive = library, c_void_p(), []
        self.check("net_create", None, byref(self.handle))

    def check(self, name, *arguments):
        message = ctypes.CFUNCTYPE(c_char_p)(("kiln_last_error", self.library))
        assert self.library[f"kiln_{name}"](*arguments) == 0, message()

    def value(self, name, *arguments):
        call = self.library[f"kiln_{name}"]
        call.restype = c_void_p
        return c_void_p(call(*arguments))

    def weight(self, array):
        tensor, dims = c_void_p(), (c_int64 * array.ndim)(*array.shape)
        data = c_void_p(array.ctypes.data)
        self.check("tensor_wrap", FLOAT32, array.ndim, dims, data, None, None, byref(tensor))
        return self.value("weight", self.handle, b"w", tensor)

    def op(self, op, *inputs):
        return self.value("op", self.handle, op, *values(*inputs), None)

    def function(self, name, body):
        code = CODE(lambda _net, _context, items, count: body(*items[:count]).value)
        self.alive.append(code)
        return self.value("function", self.handle, name, code, None, *values())

    def call(self, function, *arguments):
        return self.value("call", function, *values(*arguments))


@pytest.mark.parametrize("opset", [11, 17])
def test_one_function_for_each_body_and_one_copy_of_its_weight(netkiln, library, tmp_path, opset):
    rng = np.random.default_rng(0)
    weight, x = (rng.standard_normal(shape).astype(np.float32) for shape in [(12, 12), (2, 12)])
    net = Net(library)
    w = net.weight(weight)
    turned = net.function(b"dense", lambda v: net.op(b"MatMul", v, net.op(b"Transpose", w)))
    block = net.function(b"my.block", lambda v: net.op(b"Tanh", net.call(turned, v)))
    given = net.value("input", net.handle, b"x", FLOAT32, b"N,12")
    flag = net.value("input", net.handle, b"c", BOOL, b"")
    twice = net.call(block, net.call(block, given))
    again = net.function(b"again", lambda: net.call(turned, twice))
    result = net.value("if", flag, again, net.function(b"same", lambda: twice))
    net.value("output", net.handle, b"y", result)
    model, path = c_void_p(), tmp_path / "calls.onnx"
    net.check("net_finish", net.handle, byref(model))
    options = ExportOptions(ctypes.sizeof(ExportOptions), opset=opset)
    net.check("model_export", model, bytes(path), byref(options), None)
    library.kiln_model_free(model)
    library.kiln_net_free(net.handle)

    onnx.checker.check_model(path, full_check=True)
    written = onnx.load(path)
    assert [function.name for function in written.functions] == ["dense", "my_block"]
    assert len(written.graph.initializer) == 1
    expected = np.tanh(np.tanh(x @ weight.T) @ weight.T)
    for flag, y in [(False, expected), (True, expected @ weight.T)]:
        feeds = {"x": x, "c": np.array(flag)}
        assert_agree(run_ort(path, feeds), {"y": y})
        assert_agree(try_run(netkiln, path, feeds, tmp_path), {"y": y})
