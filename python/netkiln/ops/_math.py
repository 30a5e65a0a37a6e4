"""Arithmetic, comparisons and reductions. Any operand may be a number or a NumPy array."""

import builtins
from collections.abc import Callable
from typing import Any

import numpy as np

from netkiln import _apply
from netkiln._apply import apply, elementwise, integers, operands
from netkiln._tensor import Axes, Tensor, as_tensor


def _is_float(*values: Any) -> bool:
    return builtins.any(x.dtype.kind == "f" for x in operands(*values))


def _as_float(x: Any) -> Any:
    if _is_float(x):
        return x
    return _apply.with_weakness(_apply.as_type(x, np.dtype(np.float32)), _apply.is_weak(x))


def _unary(op: str, prepare: Callable[[Any], Any] = lambda x: x) -> Callable[[Any], Tensor]:
    def function(input: Any) -> Tensor:
        return elementwise(op, prepare(input))

    return function


def _binary(op: str) -> Callable[[Any, Any], Tensor]:
    def function(input: Any, other: Any) -> Tensor:
        return elementwise(op, input, other)

    return function


abs = _unary("Abs")
neg = _unary("Neg")
sign = _unary("Sign")
floor = _unary("Floor")
ceil = _unary("Ceil")
round = _unary("Round")
exp = _unary("Exp", _as_float)
log = _unary("Log", _as_float)
sqrt = _unary("Sqrt", _as_float)
reciprocal = _unary("Reciprocal", _as_float)
sin = _unary("Sin", _as_float)
cos = _unary("Cos", _as_float)
erf = _unary("Erf", _as_float)
tanh = _unary("Tanh", _as_float)
sigmoid = _unary("Sigmoid", _as_float)
logical_not = _unary("Not")

add = _binary("Add")
sub = _binary("Sub")
mul = _binary("Mul")
maximum = _binary("Max")
minimum = _binary("Min")
equal = _binary("Equal")
less = _binary("Less")
less_equal = _binary("LessOrEqual")
greater = _binary("Greater")
greater_equal = _binary("GreaterOrEqual")
logical_and = _binary("And")
logical_or = _binary("Or")


def square(input: Any) -> Tensor:
    return mul(input, input)


def rsqrt(input: Any) -> Tensor:
    return reciprocal(sqrt(input))


def pow(input: Any, exponent: Any) -> Tensor:
    # Python's own integers give a float where the exponent is negative.
    are_numbers = _apply.is_weak(input) and _apply.is_weak(exponent)
    if _is_float(exponent) or (are_numbers and (isinstance(exponent, Tensor) or exponent < 0)):
        input = _as_float(input)
    return elementwise("Pow", input, exponent)


def div(input: Any, other: Any) -> Tensor:
    """Integers give float32."""
    return elementwise("Div", input if _is_float(other) else _as_float(input), other)


def real_div(x: Any, y: Any) -> Tensor:
    """Integers are divided as in C."""
    return elementwise("Div", x, y)


def floor_mod(x: Any, y: Any) -> Tensor:
    """With the sign of `y`, as in Python."""
    if not _is_float(x, y):
        return elementwise("Mod", x, y)
    rest = elementwise("Mod", x, y, fmod=1)
    has_wrong_sign = logical_and(not_equal(rest, 0), not_equal(less(rest, 0), less(y, 0)))
    return _apply.with_weakness(where(has_wrong_sign, add(rest, y), rest), _apply.is_weak(rest))


def floor_div(x: Any, y: Any) -> Tensor:
    if _is_float(x, y):
        return floor(div(x, y))
    # Taking the remainder off first could overflow.
    quotient = real_div(x, y)
    went_up = logical_and(not_equal(mul(quotient, y), x), not_equal(less(x, 0), less(y, 0)))
    floored = where(went_up, sub(quotient, 1), quotient)
    return _apply.with_weakness(floored, _apply.is_weak(quotient))


def not_equal(input: Any, other: Any) -> Tensor:
    return logical_not(equal(input, other))


def _bitwise(op: str) -> Callable[[Any, Any], Tensor]:
    def function(input: Any, other: Any) -> Tensor:
        are_bool = builtins.all(x.dtype.kind == "b" for x in operands(input, other))
        return elementwise(op if are_bool else f"Bitwise{op}", input, other)

    return function


bitwise_and = _bitwise("And")
bitwise_or = _bitwise("Or")
bitwise_xor = _bitwise("Xor")


def where(condition: Any, input: Any, other: Any) -> Tensor:
    return apply("Where", condition, *operands(input, other))


def clamp(input: Any, min: Any = None, max: Any = None) -> Tensor:
    bounds = [bound for bound in (min, max) if bound is not None]
    x, *typed = operands(input, *bounds)
    if builtins.any(bound.ndim or bound.dtype != x.dtype for bound in typed):
        x = x if min is None else maximum(x, min)
        return x if max is None else minimum(x, max)
    return apply("Clip", x, None if min is None else typed[0], None if max is None else typed[-1])


def matmul(input: Any, other: Any) -> Tensor:
    return apply("MatMul", input, other)


def _reduce(op: str, x: Any, axis: Axes, keep: bool) -> Tensor:
    """No axis, or an empty tuple, means every axis."""
    axes = None if axis is None or (isinstance(axis, tuple | list) and not axis) else integers(axis)
    return apply(op, x, axes, keepdims=bool(keep))


def reduce_sum(x: Any, axis: Axes = None, keep: bool = False) -> Tensor:
    return _reduce("ReduceSum", x, axis, keep)


def reduce_prod(x: Any, axis: Axes = None, keep: bool = False) -> Tensor:
    return _reduce("ReduceProd", x, axis, keep)


def _widened(input: Any) -> Tensor:
    x = as_tensor(input)
    return x.astype(np.int64) if x.dtype.kind != "f" and x.dtype.itemsize < 8 else x


def sum(input: Any, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """Integers and booleans give int64, here and in `prod`."""
    return reduce_sum(_widened(input), dim, keepdim)


def mean(x: Any, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    return _reduce("ReduceMean", x, axis, keep_dims)


def prod(input: Any, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    return reduce_prod(_widened(input), axis, keep_dims)


def amax(input: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("ReduceMax", input, axis, keepdims)


def amin(input: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("ReduceMin", input, axis, keepdims)


def any(input: Any, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    return sum(as_tensor(input).astype(bool), axis, keep_dims) > 0


def all(input: Any, axis: Axes = None, keep_dims: bool = False) -> Tensor:
    return logical_not(any(logical_not(as_tensor(input).astype(bool)), axis, keep_dims))


def _position(op: str, x: Any, axis: int | None, keep: bool) -> Tensor:
    if axis is None:
        return apply(op, as_tensor(x).reshape(-1), axis=0, keepdims=False)
    return apply(op, x, axis=axis, keepdims=bool(keep))


def argmax(input: Any, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return _position("ArgMax", input, dim, keepdim)


def argmin(input: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """It gives int32, as MindSpore's does, where `argmax` gives int64."""
    return _position("ArgMin", input, axis, keepdims).astype(np.int32)


def clip_by_value(x: Any, clip_value_min: Any = None, clip_value_max: Any = None) -> Tensor:
    return clamp(x, clip_value_min, clip_value_max)
