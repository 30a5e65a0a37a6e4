"""Operators as objects: made with their attributes in `__init__`, and called in `construct`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from netkiln._apply import apply
from netkiln._errors import Error
from netkiln._tensor import Axes, Tensor
from netkiln.ops import _array, _math, _nn
from netkiln.ops._nn import Sizes


class Primitive:
    """The base of every operator class."""

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """It changes an argument of the constructor. Any other name is a hint for MindSpore's
        compiler, as `shard` is, and changes no result."""
        is_layout = name in ("data_format", "format") and value != "NCHW"
        if name in vars(self):
            setattr(self, name, value)
        elif is_layout or name in inspect.signature(type(self)).parameters:
            raise Error(f"cannot set {name} of {self} to {value!r}", "unsupported")
        return self

    def shard(self, *strategies: Any, **named: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Prim[{type(self).__name__}]"


class _Plain(Primitive):
    _function: ClassVar[Callable[..., Any]]

    def __call__(self, *inputs: Any) -> Any:
        return type(self)._function(*inputs)


def _plain(name: str, function: Callable[..., Any]) -> type[_Plain]:
    return type(name, (_Plain,), {"_function": function, "__module__": __name__})


Abs = _plain("Abs", _math.abs)
Neg = _plain("Neg", _math.neg)
Floor = _plain("Floor", _math.floor)
Exp = _plain("Exp", _math.exp)
Log = _plain("Log", _math.log)
Sqrt = _plain("Sqrt", _math.sqrt)
Rsqrt = _plain("Rsqrt", _math.rsqrt)
Square = _plain("Square", _math.square)
Erf = _plain("Erf", _math.erf)
Tanh = _plain("Tanh", _math.tanh)
Sigmoid = _plain("Sigmoid", _math.sigmoid)
LogicalNot = _plain("LogicalNot", _math.logical_not)
LogicalAnd = _plain("LogicalAnd", _math.logical_and)
LogicalOr = _plain("LogicalOr", _math.logical_or)
Add = _plain("Add", _math.add)
Sub = _plain("Sub", _math.sub)
Mul = _plain("Mul", _math.mul)
Div = _plain("Div", _math.div)
RealDiv = _plain("RealDiv", _math.real_div)
FloorDiv = _plain("FloorDiv", _math.floor_div)
FloorMod = _plain("FloorMod", _math.floor_mod)
Pow = _plain("Pow", _math.pow)
Maximum = _plain("Maximum", _math.maximum)
Minimum = _plain("Minimum", _math.minimum)
Equal = _plain("Equal", _math.equal)
NotEqual = _plain("NotEqual", _math.not_equal)
Less = _plain("Less", _math.less)
LessEqual = _plain("LessEqual", _math.less_equal)
Greater = _plain("Greater", _math.greater)
GreaterEqual = _plain("GreaterEqual", _math.greater_equal)
Select = _plain("Select", _math.where)
Cast = _plain("Cast", _array.cast)
Shape = _plain("Shape", _array.shape)
Reshape = _plain("Reshape", _array.reshape)
Flatten = _plain("Flatten", lambda x: apply("Flatten", x, axis=1))
Transpose = _plain("Transpose", _array.transpose)
ExpandDims = _plain("ExpandDims", _array.expand_dims)
Tile = _plain("Tile", _array.tile)
Gather = _plain("Gather", _array.gather)
Zeros = _plain("Zeros", _array.zeros)
Ones = _plain("Ones", _array.ones)
ZerosLike = _plain("ZerosLike", _array.zeros_like)
OnesLike = _plain("OnesLike", _array.ones_like)
Assign = _plain("Assign", _array.assign)
AssignAdd = _plain("AssignAdd", _array.assign_add)
AssignSub = _plain("AssignSub", _array.assign_sub)
BiasAdd = _plain("BiasAdd", _nn.bias_add)
ReLU = _plain("ReLU", _nn.relu)
ReLU6 = _plain("ReLU6", _nn.relu6)
PReLU = _plain("PReLU", _nn.prelu)
HSwish = _plain("HSwish", _nn.hardswish)
HSigmoid = _plain("HSigmoid", _nn.hardsigmoid)


class _Reduce(_Plain):
    def __init__(self, keep_dims: bool = False) -> None:
        self.keep_dims = keep_dims

    def __call__(self, x: Any, axis: Axes = ()) -> Any:
        return type(self)._function(x, axis, self.keep_dims)


class ReduceSum(_Reduce):
    _function = _math.reduce_sum


class ReduceMean(_Reduce):
    _function = _math.mean


class ReduceMax(_Reduce):
    _function = _math.amax


class ReduceMin(_Reduce):
    _function = _math.amin


class ReduceProd(_Reduce):
    _function = _math.reduce_prod


class Concat(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def __call__(self, tensors: Sequence[Any]) -> Tensor:
        return _array.concat(tensors, self.axis)


class Stack(Primitive):
    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def __call__(self, tensors: Sequence[Any]) -> Tensor:
        return _array.stack(tensors, self.axis)


class Squeeze(Primitive):
    def __init__(self, axis: Axes = ()) -> None:
        self.axis = axis

    def __call__(self, x: Any) -> Tensor:
        return _array.squeeze(x, self.axis)


class Softmax(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Any) -> Tensor:
        return _nn.softmax(x, self.axis)


class LogSoftmax(Primitive):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Any) -> Tensor:
        return _nn.log_softmax(x, self.axis)


class GeLU(Primitive):
    def __call__(self, x: Any) -> Tensor:
        return _nn.gelu(x, "tanh")


class Split(Primitive):
    def __init__(self, axis: int = 0, output_num: int = 1) -> None:
        self.axis, self.output_num = axis, output_num

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        size, rest = divmod(int(x.shape[self.axis]), self.output_num)
        if rest:
            raise Error(
                f"cannot split {x.shape[self.axis]} into {self.output_num} equal parts", "type"
            )
        return _array.split(x, [size] * self.output_num, self.axis)


class Pad(Primitive):
    def __init__(self, paddings: Sequence[Sequence[int]]) -> None:
        self.paddings = paddings

    def __call__(self, x: Any) -> Tensor:
        return _array.pad(x, [size for pair in reversed(self.paddings) for size in pair])


class MatMul(Primitive):
    def __init__(self, transpose_a: bool = False, transpose_b: bool = False) -> None:
        self.transpose_a, self.transpose_b = transpose_a, transpose_b

    def __call__(self, a: Any, b: Any) -> Tensor:
        return apply("Gemm", a, b, transA=self.transpose_a, transB=self.transpose_b)


class BatchMatMul(MatMul):
    def __call__(self, a: Any, b: Any) -> Tensor:
        a = _array.swapaxes(a, -1, -2) if self.transpose_a else a
        return _math.matmul(a, _array.swapaxes(b, -1, -2) if self.transpose_b else b)


class Conv2D(Primitive):
    def __init__(
        self,
        out_channel: int,
        kernel_size: Sizes,
        mode: int = 1,
        pad_mode: str = "valid",
        pad: Sizes = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        group: int = 1,
    ) -> None:
        self.out_channel, self.kernel_size = out_channel, kernel_size
        self._options = (stride, pad_mode, pad, dilation, group)

    def __call__(self, x: Any, weight: Any) -> Tensor:
        return _nn.convolve(x, weight, None, *self._options)


class _Pool(Primitive):
    _op: ClassVar[str]

    def __init__(self, kernel_size: Sizes = 1, strides: Sizes = 1, pad_mode: str = "valid") -> None:
        self.kernel_size, self.strides, self.pad_mode = kernel_size, strides, pad_mode

    def __call__(self, x: Any) -> Tensor:
        return _nn.pool(self._op, x, 2, self.kernel_size, self.strides, self.pad_mode)


class MaxPool(_Pool):
    _op = "MaxPool"


class AvgPool(_Pool):
    _op = "AveragePool"
