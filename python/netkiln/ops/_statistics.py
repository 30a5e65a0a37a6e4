"""Moments, norms and normalisations."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln._apply import apply, in_precision
from netkiln._errors import Error
from netkiln._tensor import Axes, Tensor, as_tensor
from netkiln.ops import _math


def var(input: Any, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    x: Tensor = _math._as_float(in_precision(as_tensor(input)))
    biased = _math.square(x - x.mean(axis, True)).mean(axis, keepdims)
    if not ddof:
        return biased
    axes = [axis] if isinstance(axis, int) else axis or range(x.ndim)
    count = math.prod(x.shape[each] for each in axes)
    return biased * (count / (count - ddof))


def std(input: Any, axis: Axes = None, ddof: int = 0, keepdims: bool = False) -> Tensor:
    return var(input, axis, ddof, keepdims).sqrt()


def cumsum(x: Any, axis: int, dtype: DTypeLike | None = None) -> Tensor:
    return apply("CumSum", x if dtype is None else Tensor(x, dtype), np.array(axis))


def max(input: Any, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The largest values and their positions. Without an axis the position is 0."""
    places = Tensor(0) if axis is None else _math.argmax(input, axis, keepdims)
    return _math.amax(input, axis, keepdims), places


def min(input: Any, axis: int | None = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    places = Tensor(0) if axis is None else _math._position("ArgMin", input, axis, keepdims)
    return _math.amin(input, axis, keepdims), places


def _typed(x: Tensor, given: Any, default: float, shape: Sequence[int]) -> Tensor:
    return Tensor(np.full(shape, default) if given is None else given, x.dtype)


def layer_norm(
    input: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Tensor:
    x = as_tensor(input)
    shape = [normalized_shape] if isinstance(normalized_shape, int) else normalized_shape
    affine = _typed(x, weight, 1, shape), _typed(x, bias, 0, shape)
    return apply("LayerNormalization", x, *affine, axis=-len(shape), epsilon=float(eps))


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    x = as_tensor(input)
    if x._dims[1] is not None and x._dims[1] % num_groups:
        raise Error(f"{num_groups} groups do not divide {x._dims[1]} channels", "type")
    groups = apply("Reshape", x, [0, num_groups, -1])  # to ONNX a 0 keeps that dimension
    neutral = _typed(x, None, 1, [num_groups]), _typed(x, None, 0, [num_groups])
    result = apply("InstanceNormalization", groups, *neutral, epsilon=float(eps)).reshape(x.shape)
    per_channel = (-1, *[1] * (x.ndim - 2))
    if weight is not None:
        result = result * Tensor(weight, x.dtype).reshape(per_channel)
    return result if bias is None else result + Tensor(bias, x.dtype).reshape(per_channel)
