"""Making, reshaping, joining and assigning tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netkiln import _apply
from netkiln._apply import apply, integers
from netkiln._errors import Error
from netkiln._parameter import Parameter
from netkiln._tensor import Axes, Tensor, as_tensor


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Error(f"a tensor of rank {rank} has no axis {axis}", "type")
    return axis % rank


def cast(input: Any, dtype: DTypeLike) -> Tensor:
    if not isinstance(input, Tensor):
        return Tensor(input, dtype)
    return _apply.cast(input, np.dtype(dtype))


def shape(input_x: Any) -> tuple[Any, ...]:
    return as_tensor(input_x).shape


def reshape(input: Any, shape: Any) -> Tensor:
    sizes = shape if isinstance(shape, tuple | list) else ()
    has_zero = any(isinstance(size, int) and size == 0 for size in sizes)
    return apply("Reshape", input, integers(shape), allowzero=has_zero or None)


def flatten(input: Any, *, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    x = as_tensor(input)
    if x.ndim < 2:
        return reshape(x, (-1,))
    first, last = _axis(start_dim, x.ndim), _axis(end_dim, x.ndim)
    if (first, last) == (1, x.ndim - 1):
        return apply("Flatten", x, axis=1)
    joined = x._dims[first : last + 1]
    size = -1 if None in joined else math.prod(joined)
    # To ONNX a 0 keeps that dimension, dynamic or not.
    return apply("Reshape", x, integers([*[0] * first, size, *x.shape[last + 1 :]]))


def transpose(input: Any, input_perm: Sequence[int]) -> Tensor:
    x = as_tensor(input)
    return apply("Transpose", x, perm=[_axis(a, x.ndim) for a in input_perm] or None)


def swapaxes(input: Any, axis0: int, axis1: int) -> Tensor:
    order = list(range(as_tensor(input).ndim))
    order[axis0], order[axis1] = order[axis1], order[axis0]
    return transpose(input, order)


def squeeze(input: Any, axis: Axes = None) -> Tensor:
    x = as_tensor(input)
    if axis is None or axis == ():
        axis = [place for place, size in enumerate(x._dims) if size == 1]
    return Tensor(x) if axis == [] else apply("Squeeze", x, integers(axis))


def expand_dims(input_x: Any, axis: int) -> Tensor:
    return apply("Unsqueeze", input_x, integers(axis))


def broadcast_to(input: Any, shape: Sequence[Any]) -> Tensor:
    """A size of -1 keeps the input's."""
    sizes = [1 if isinstance(size, int) and size == -1 else size for size in shape]
    result = apply("Expand", input, integers(sizes))
    # Expand also stretches the shape to fit the input.
    if result.ndim != len(shape) or any(
        isinstance(asked, int) and asked != -1 and size not in (None, asked)
        for asked, size in zip(shape, result._dims, strict=True)
    ):
        dims = tuple(as_tensor(input)._dims)
        raise Error(f"a tensor of the shape {dims} cannot be broadcast to {tuple(shape)}", "type")
    return result


def tile(input: Any, dims: Sequence[Any]) -> Tensor:
    x = as_tensor(input)
    if len(dims) > x.ndim:
        x = apply("Unsqueeze", x, integers(range(len(dims) - x.ndim)))
    return apply("Tile", x, integers([*[1] * (x.ndim - len(dims)), *dims]))


def concat(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    return apply("Concat", *tensors, axis=axis)


def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    return concat([expand_dims(x, axis) for x in _apply.operands(*tensors)], axis)


def split(
    tensor: Any, split_size_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[Tensor, ...]:
    sizes = split_size_or_sections
    if isinstance(sizes, int):
        whole, rest = divmod(int(as_tensor(tensor).shape[axis]), sizes)
        sizes = [sizes] * whole + [rest] * (rest > 0)
    x, ends = as_tensor(tensor), list(itertools.accumulate(sizes))
    if x._dims[axis] not in (None, sum(sizes)):
        raise Error(f"the parts {list(sizes)} do not add up to {x._dims[axis]}", "type")
    spans = zip([0, *ends], ends, strict=False)
    return tuple(apply("Slice", x, [start], [end], [axis]) for start, end in spans)


def gather(input_params: Any, input_indices: Any, axis: int) -> Tensor:
    return apply("Gather", input_params, input_indices, axis=axis)


def pad(input_x: Any, padding: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    """`padding` holds pairs of before and after, beginning with the last axis."""
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    x = _apply.in_precision(as_tensor(input_x))
    if mode not in modes or len(padding) % 2 or len(padding) > 2 * x.ndim:
        raise Error(f"cannot pad a tensor of rank {x.ndim} by {padding} in the mode {mode!r}")
    padding = [*padding, *[0] * (2 * x.ndim - len(padding))]
    pads = integers(list(itertools.chain(padding[-2::-2], padding[::-2])))
    return apply("Pad", x, pads, None if value is None else cast(value, x.dtype), mode=modes[mode])


def full(size: Any, fill_value: Any, *, dtype: DTypeLike | None = None) -> Tensor:
    return apply("Expand", Tensor(fill_value, dtype), integers(size))


def zeros(size: Any, dtype: DTypeLike | None = None) -> Tensor:
    return full(size, 0.0, dtype=dtype)


def ones(shape: Any, dtype: DTypeLike | None = None) -> Tensor:
    return full(shape, 1.0, dtype=dtype)


def zeros_like(input: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    return zeros(input.shape, input.dtype if dtype is None else dtype)


def ones_like(input: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    return ones(input.shape, input.dtype if dtype is None else dtype)


def arange(
    start: Any = 0, end: Any = None, step: Any = 1, *, dtype: DTypeLike | None = None
) -> Tensor:
    bounds = (0, start, step) if end is None else (start, end, step)
    result = apply("Range", *_apply.operands(*bounds))
    return result if dtype is None else cast(result, dtype)


def assign(variable: Parameter, value: Any) -> Tensor:
    """Gives the value that was assigned. In a graph the parameter becomes a state."""
    if not isinstance(variable, Parameter):
        raise TypeError(f"only a Parameter can be assigned, not a {type(variable).__name__}")
    new = cast(value, variable.dtype)
    if not new.ndim and variable.ndim:
        new = broadcast_to(new, variable.shape)
    if new._dims != variable._dims:
        shapes = f"{list(variable._dims)}, not {list(new._dims)}"
        raise Error(f"'{variable.name}' has the shape {shapes}", "type")
    variable._replace(new)
    return new


def assign_add(variable: Parameter, value: Any) -> Tensor:
    return assign(variable, Tensor(variable) + value)


def assign_sub(variable: Parameter, value: Any) -> Tensor:
    return assign(variable, Tensor(variable) - value)
